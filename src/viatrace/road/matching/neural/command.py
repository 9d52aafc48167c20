"""`train_matcher`: its options are checked before PyTorch is imported."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Unpack

from viatrace.errors import InputError, require_extra
from viatrace.road.matching.neural.design import FOLDS, Design, Plan, Schedule
from viatrace.settings import Options, Settings

if TYPE_CHECKING:
    from viatrace.io.tables import Source
    from viatrace.road.matching.neural.folder import TrainedMatcher
    from viatrace.road.network import Network


def train_matcher(
    network: "Network | Source",
    *,
    matcher: str = "stgm",
    like: "Source | None" = None,
    trips: int = Plan.trips,
    epochs: int = Schedule.epochs,
    learning_rates: Sequence[float] | None = None,
    widths: Sequence[int] | None = None,
    folds: int | None = None,
    **options: Unpack[Options],
) -> "TrainedMatcher":
    """Train "stgm" or "bilstm" on simulated trips. Save it, and give `match` its folder.

    `like` is GPS whose sampling and noise the simulation copies. Given several learning rates or
    widths, it takes the best by chronological cross-validation over `folds` folds (5 by default).
    With `workdir`, an interrupted call resumes from its last epoch.
    """
    settings = Settings(**options)
    choices = [
        (Design(matcher, width), Schedule(rate, epochs=epochs))
        for width, rate in product(
            widths or [Design.width], learning_rates or [Schedule.learning_rate]
        )
    ]
    if folds is None:
        folds = FOLDS if len(choices) > 1 else 0
    if len(choices) > 1 and not folds:
        raise InputError("Choosing among learning rates or widths needs --folds of 2 or more.")
    plan = Plan(tuple(choices), trips, folds)
    for module in ("torch", "safetensors"):
        require_extra("neural", module, "Training a matcher")

    from viatrace.road.matching.neural.training import Sample, train
    from viatrace.road.network import read_network

    network = read_network(network, **options)
    return train(
        network, plan, settings, None if like is None else Sample.of(like, network, settings)
    )
