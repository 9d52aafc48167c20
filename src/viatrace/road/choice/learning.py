"""`learn`: fit a route choice model to observed routes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any, Unpack

from viatrace.errors import InputError, require_choice
from viatrace.io.tables import Source
from viatrace.road.choice.city import Account, City, survey_city
from viatrace.road.choice.features.congestion import DELAY
from viatrace.road.choice.folder import KIND, FittedModel, Model, pack_model
from viatrace.road.choice.inputs.common import listed
from viatrace.road.choice.inputs.observed import (
    Observed,
    RouteSource,
    network_of,
    read_routes,
    require_routes,
)
from viatrace.road.choice.models import model_class
from viatrace.road.choice.models.protocol import ChoiceModel, Training
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS
from viatrace.settings import Options, Settings

# With fewer, there are more coefficients than routes.
LEAST_ROUTES = 20
HELD_OUT_SHARE = 0.2


def learn(
    routes: RouteSource,
    network: Network | Source,
    *,
    model: str = "mixed",
    pois: Source | None = None,
    traffic: Source | None = None,
    features: str | Sequence[str] | None = None,
    preset: str | None = None,
    tuning: Mapping[str, Any] | None = None,
    checkpoints: str | Path | None = None,
    **options: Unpack[Options],
) -> Model:
    """Learn how drivers choose routes.

    `routes` is a match, its folder or a table. `features` names the features or groups to use; by
    default, all that the sources give. `tuning` fixes settings that the model would choose itself.
    A neural model saves its progress in `checkpoints`, and resumes from there.
    """
    settings, features = Settings(**options), listed(features)
    if checkpoints is None and settings.workdir is not None:
        checkpoints = Path(settings.workdir, "checkpoints")
    training = Training(settings, preset, Path(checkpoints) if checkpoints else None, tuning or {})
    _check_training(model, training)
    network = network_of(routes, network, options)
    observed = read_routes(routes, network, settings)
    require_routes(observed, LEAST_ROUTES, "learn from")

    account = Account()
    account.add_network(network)
    account.add_routes(observed)
    city = survey_city(network, observed, traffic, pois, features, settings, account)
    choice = model_class(model).fit(city.mdp, observed.routes, training)
    city = replace(city, knows_delay=_dislikes_delay(choice, city)).holding(city.mdp)
    headline = (
        f"Learned the {model} model from {len(observed):,} routes, with {len(city.features)} "
        f"features on {len(network):,} links."
    )
    own = {"model": model, "preset": preset, "features": features, "tuning": tuning}
    summary = account.summary(KIND, settings, own, [headline, *choice.findings])
    return pack_model(FittedModel(model, choice, city), summary | _describe(city, observed))


def hold_out(
    routes: RouteSource,
    network: Network | Source,
    *,
    share: float = HELD_OUT_SHARE,
    **options: Unpack[Options],
) -> tuple[Observed, Observed]:
    """Split routes into the earlier ones, to learn from, and the latest, to test on.

    Either serves as the routes or trips of any step on the same network. A model learned from the
    first sees no speed of the second. Routes with no times are split at random.
    """
    settings = Settings(**options)
    if not 0 < share < 1:
        raise InputError(f"The share to hold out must be between 0 and 1, not {share}.")
    observed = read_routes(routes, network_of(routes, network, options), settings)
    return observed.hold_out(share, settings.seed)


def learn_and_test(observed: Observed, seed: int) -> tuple[Observed, Observed]:
    """Hold out the usual share, if that leaves enough routes to learn from."""
    require_routes(observed, ceil(LEAST_ROUTES / (1 - HELD_OUT_SHARE)), "learn from and test on")
    return observed.hold_out(HELD_OUT_SHARE, seed)


def _check_training(model: str, training: Training) -> None:
    """Refuse, before any work, a model that is not installed or a setting that it lacks."""
    kind = model_class(model)
    if training.preset is not None and training.preset not in kind.presets:
        known = f"Choose from {', '.join(kind.presets)}" if kind.presets else "Leave it out"
        raise InputError(f'--preset: the {model} model has no preset "{training.preset}". {known}.')
    if training.tuning and not kind.tunable:
        raise InputError(f"tuning: the {model} model has nothing to tune. Leave it out.")
    for name in training.tuning:
        require_choice(f"tuning of the {model} model", name, kind.tunable)


def _dislikes_delay(choice: ChoiceModel, city: City) -> bool:
    """Whether delay is a feature, and any coefficient that it has is clearly below zero."""
    coefficients = choice.tables.get("coefficients")
    if DELAY not in city.features or coefficients is None:
        return DELAY in city.features
    return bool((coefficients.filter(feature=DELAY.name)["high"] < 0).any())


def _describe(city: City, observed: Observed) -> dict[str, Any]:
    groups: dict[str, list[str]] = {}
    for feature in city.features:
        groups.setdefault(feature.group, []).append(feature.name)
    periods = None if city.congestion is None else city.congestion.period_of_hour[:HOURS].tolist()
    return {"routes": len(observed), "features": groups, "period_of_hour": periods}
