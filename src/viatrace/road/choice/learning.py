"""`learn`: fit a route choice model to observed routes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any, Literal

import numpy as np

from viatrace.errors import InputError, option, require_choice
from viatrace.io.results import Account, Finding, Model, headline, note
from viatrace.io.results.privacy import shared_dates
from viatrace.io.tables import Source
from viatrace.road.choice.city import City
from viatrace.road.choice.estimates import Estimates
from viatrace.road.choice.folder import FittedModel, pack_model
from viatrace.road.choice.goodness import goodness
from viatrace.road.choice.inputs.observed import (
    Observed,
    RouteSource,
    network_of,
    read_routes,
    require_routes,
)
from viatrace.road.choice.models import ModelName, is_neural, model_class
from viatrace.road.choice.models.protocol import ChoiceModel, Training
from viatrace.road.choice.specification.differences import segment_results
from viatrace.road.choice.specification.drafting import chosen_routes
from viatrace.road.choice.specification.file import (
    FREE,
    Specification,
    SpecSource,
    read_specification,
)
from viatrace.road.choice.specification.link_size import MOST_REPEATED, require_few_pairs
from viatrace.road.choice.survey import survey_city
from viatrace.road.choice.trip_times import with_intervals
from viatrace.road.choice.value_of_time import value_of_time
from viatrace.road.columns import road_settings
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS, Routes
from viatrace.settings import DateOrder, Mode, documented

# With fewer, there are more coefficients than routes.
LEAST_ROUTES = 20
HELD_OUT_SHARE = 0.2


@documented
def learn(
    routes: RouteSource,
    network: Network | Source,
    *,
    model: ModelName = "mixed",
    pois: Source | None = None,
    traffic: Source | None = None,
    features: str | Sequence[str] | None = None,
    spec: SpecSource | None = None,
    by: str | None = None,
    preset: Literal["paper"] | None = None,
    tuning: Mapping[str, float | str] | None = None,
    checkpoints: str | Path | None = None,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    network_crs: str | None = None,
    two_way: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    workdir: str | Path | None = None,
) -> Model:
    """Learn how drivers, riders or walkers choose their routes.

    Args:
        routes: A match or its folder, or a table of trip_id and link_id.
        network: The map that the routes are on.
        model: mixed, rlogit, psl or shortest; or the neural airl, gail, bc, dagger or dnn-psl.
        pois: Points of interest, in place of those in an OSM extract: a table, or Amap replies.
        traffic: Speeds by link and hour, in place of the fleet's: a table, or Amap replies.
        features: Only these features or groups; by default, all that the sources give.
        spec: A TOML file of your own features, interactions, constraints and weights.
        by: An attribute of the trips, such as fleet, peak or occupied. Each of its segments gets
            its own coefficients, and a test says whether they differ.
        preset: paper, to train a neural model with the road paper's settings.
        tuning: Values for settings that the model would choose itself.
        checkpoints: A folder in which a neural model saves its progress, and resumes from.
    """
    settings, features = road_settings(locals()), split_names(features)
    if checkpoints is None and settings.workdir is not None:
        checkpoints = Path(settings.workdir, "checkpoints")
    training = Training(settings, preset, Path(checkpoints) if checkpoints else None, tuning or {})
    _check_training(model, training)
    specified = read_specification(spec, by)
    check_specification(model, specified)
    network = network_of(routes, network, settings)
    observed = read_routes(routes, network, settings, empty=specified.needs_empty_trips)
    observed = chosen_routes(specified, observed)
    require_routes(observed, LEAST_ROUTES, "learn from")

    account = Account()
    account.add("network", network)
    account.add("routes", observed)
    account.inputs |= {"spec": specified.files} if specified.files else {}
    city = survey_city(network, observed, traffic, pois, features, settings, account, specified)
    training = specified_training(training, city, observed.routes)
    choice = model_class(model).fit(city.mdp, observed.routes, training)
    times = with_intervals(choice, city.mdp, observed, settings)
    estimates = Estimates.of(choice.tables, len(city.features))
    city = replace(city.with_estimates(estimates), times=times).holding(city.mdp)
    figures = _describe(city, observed)
    # These may name vehicles, so they are not among the settings, which reports show.
    figures |= {k: v for k, v in (("spec", specified.document), ("by", specified.by)) if v}
    if estimates is not None:
        choice = _with_results(choice, city, estimates, observed.routes)
    if fit := goodness(choice, city.mdp, observed.routes, settings):
        account.findings.append(fit.finding)
        figures |= fit._asdict()
    text = (
        "Learned the {model} model from {routes:,} routes, with {features} features on "
        "{links:,} links."
    )
    sizes = {"routes": len(observed), "features": len(city.features), "links": len(network)}
    summary = account.summary(
        settings.recorded(model=model, preset=preset, features=features, tuning=tuning),
        [headline("learned", text, model=model, **sizes), *choice.findings],
        **figures,
    )
    return pack_model(FittedModel(model, choice, city), summary, observed)


@documented
def hold_out(
    routes: RouteSource,
    network: Network | Source,
    *,
    share: float = HELD_OUT_SHARE,
    empty: bool = False,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    network_crs: str | None = None,
    two_way: str | None = None,
    seed: int = 0,
) -> tuple[Observed, Observed]:
    """Split routes into the earlier ones, to learn from, and the latest, to test on.

    Either serves as the routes or trips of any step on the same network. A model learned from the
    first sees no speed of the second. Routes with no times are split at random.

    Args:
        routes: A match or its folder, or a table of trip_id and link_id.
        network: The map that the routes are on.
        share: Of the routes, to test on.
        empty: Keep a taxi's trips with no fare too, for a model of hired and empty trips.
    """
    settings = road_settings(locals())
    if not 0 < share < 1:
        raise InputError(f"`share` must be between 0 and 1, not {share}.")
    observed = read_routes(routes, network_of(routes, network, settings), settings, empty=empty)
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
        raise InputError(
            f'{option("preset")}: the {model} model has no preset "{training.preset}". {known}.'
        )
    if training.tuning and not kind.tunable:
        raise InputError(f"`tuning`: the {model} model has nothing to tune. Leave it out.")
    for name in training.tuning:
        require_choice("tuning", name, kind.tunable)


def check_specification(model: str, spec: Specification) -> None:
    """Refuse, before any work, what this model cannot honour."""
    logits = f"Learn it with {option('model', 'rlogit')}, mixed or psl."
    if model == "shortest" and (spec.entries or spec.by):
        raise InputError(f"The shortest path has no coefficients to specify or segment. {logits}")
    if is_neural(model) and spec.by:
        raise InputError(f"The {model} model has no coefficients to differ by segment. {logits}")
    for entry in spec.entries:
        if entry.reference is not None and model not in ("rlogit", "mixed"):
            raise InputError(f"{entry.place}: only rlogit and mixed take link size. Remove it.")
        if is_neural(model) and (entry.by or entry.times or entry.bounds != FREE):
            raise InputError(
                f"{entry.place}: the {model} model takes features, but has no coefficients to fix, "
                f"sign or interact. {logits}"
            )


def specified_training(training: Training, city: City, routes: Routes) -> Training:
    """How to fit the city's features as they were specified."""
    require_few_pairs(city.mdp, routes.trips, MOST_REPEATED)
    return replace(training, bounds=city.design.bounds, specified=city.design.specified)


def _with_results(
    choice: ChoiceModel, city: City, estimates: Estimates, routes: Routes
) -> ChoiceModel:
    """With what its coefficients say of the segments, and of the value of time."""
    tables, found = segment_results(city.design, city.mdp.features.names, estimates, routes)
    worth, said = value_of_time(city, estimates)
    findings = [*found, *said, *choice.findings, *_weights(routes)]
    if city.design.segments is not None:
        findings += city.design.segments.unplaced(routes.trips)
    return replace(choice, tables=choice.tables | tables | worth, findings=findings)


def _weights(routes: Routes) -> list[Finding]:
    if not np.ptp(weight := routes.weight):
        return []
    text = "The routes are weighted, and tell as much as {effective:,.0f} of equal weight would."
    return [note("weighted", text, effective=float(weight.sum() ** 2 / (weight @ weight)))]


def _describe(city: City, observed: Observed) -> dict[str, Any]:
    groups: dict[str, list[str]] = {}
    for feature in city.features:
        groups.setdefault(feature.group, []).append(feature.name)
    periods = None if city.congestion is None else city.congestion.period_of_hour[:HOURS].tolist()
    dates = shared_dates(observed.trips.lazy())
    return {"routes": len(observed), "dates": dates, "features": groups, "period_of_hour": periods}


def split_names(names: str | Sequence[str] | None) -> list[str] | None:
    """Names given as a list, or with commas between them."""
    if names is None:
        return None
    text = names if isinstance(names, str) else ",".join(names)
    return [name.strip() for name in text.split(",") if name]
