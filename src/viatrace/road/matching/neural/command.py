"""`train_matcher`: its options are checked before PyTorch is imported."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from viatrace.errors import InputError, option, require_torch
from viatrace.io.results import TrainedMatcher
from viatrace.io.tables import Source
from viatrace.road.columns import road_settings
from viatrace.road.matching.neural.design import FOLDS, Design, NeuralName, Plan, Schedule
from viatrace.road.network import Network, read_network
from viatrace.settings import DateOrder, Mode, documented


@documented
def train_matcher(
    network: Network | Source,
    *,
    matcher: NeuralName = "stgm",
    like: Source | None = None,
    trips: int = Plan.trips,
    epochs: int = Schedule.epochs,
    learning_rates: Sequence[float] | None = None,
    widths: Sequence[int] | None = None,
    folds: int | None = None,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    lat_first: bool = False,
    network_crs: str | None = None,
    two_way: str | None = None,
    interval_s: float | None = None,
    seed: int = 0,
    workdir: str | Path | None = None,
) -> TrainedMatcher:
    """Train a neural matcher on simulated trips. Its folder is then a matcher for a match.

    Given several learning rates or widths, it takes the best by cross-validation.

    Args:
        network: The map: an OSM extract, or a table or layer of links.
        matcher: stgm or bilstm.
        like: The GPS of a fleet whose sampling and noise to copy.
        trips: How many to simulate.
        epochs: At most; it stops when it no longer gains.
        learning_rates: Those to try; 0.001 by default.
        widths: Those to try; 128 by default.
        folds: Chronological folds; 5 by default, if there is a choice.
    """
    settings = road_settings(locals())
    choices = [
        (Design(matcher, width), Schedule(rate, epochs=epochs))
        for width, rate in product(
            widths or [Design.width], learning_rates or [Schedule.learning_rate]
        )
    ]
    if folds is None:
        folds = FOLDS if len(choices) > 1 else 0
    if len(choices) > 1 and not folds:
        raise InputError(
            f"Choosing among learning rates or widths needs {option('folds')} of 2 or more."
        )
    plan = Plan(tuple(choices), trips, folds)
    require_torch("Training a matcher")

    from viatrace.road.matching.neural.training import Sample, train

    network = settings.bind(read_network)(network)
    return train(
        network, plan, settings, None if like is None else Sample.of(like, network, settings)
    )
