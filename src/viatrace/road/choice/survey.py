"""The city as a model first meets it: the sources of its features, and which it uses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from viatrace.errors import option
from viatrace.io.results import Account, Finding, note
from viatrace.io.tables import Source
from viatrace.road.choice.city import City, read_points, read_speeds
from viatrace.road.choice.features.active import ONLY_IF_NAMED
from viatrace.road.choice.features.periods import (
    DELAY,
    fleet_congestion,
    stated_congestion,
)
from viatrace.road.choice.features.static import (
    ordinary_driving,
)
from viatrace.road.choice.features.table import BUILT_ENVIRONMENT, CONGESTION
from viatrace.road.choice.inputs.observed import Observed
from viatrace.road.choice.mdp import Mdp, build_mdp
from viatrace.road.choice.specification.drafting import DesignDraft
from viatrace.road.choice.specification.file import Specification
from viatrace.road.link_times.fit import fit_times
from viatrace.road.network import Network
from viatrace.road.routing.routes import Routes
from viatrace.road.travel_times.traffic import own_speeds
from viatrace.settings import Settings


def survey_city(
    network: Network,
    observed: Observed,
    traffic: Source | None,
    pois: Source | None,
    features: Sequence[str] | None,
    settings: Settings,
    account: Account,
    spec: Specification | None = None,
) -> City:
    """Gather the sources of features for a model that will learn from these routes."""
    spec = spec or Specification()
    named = {*(features or ()), *spec.names}
    # Riders' and walkers' times differ by person, and not with the traffic.
    congested = not network.profile.active or bool({DELAY.name, CONGESTION} & named)
    congestion = times = speeds = None
    if traffic is not None:
        speeds = read_speeds(traffic, network, settings, account)
        congestion = stated_congestion(speeds, network)
    elif (traversals := observed.traversals()) is not None:
        times, speeds = fit_times(traversals, network), own_speeds(observed.match, network)
        congestion = fleet_congestion(times, network) if times and congested else None
    points = read_points(pois, network, settings, account)
    mdp = build_mdp(network, congestion, points)

    if not named:
        account.findings += _missing_groups(mdp, congested)
    if features is None and not spec.entries:
        unwanted = set(ONLY_IF_NAMED.split()) - ({DELAY.name} if traffic is not None else set())
        features = [
            n for n in mdp.features.names if not network.profile.active or n not in unwanted
        ]
    draft = DesignDraft(mdp, observed.routes, spec)
    draft.include(features or ())
    columns, design = draft.design()
    account.findings += draft.findings
    mdp = design.applied(mdp, columns)[0]
    minute = _average_minute(mdp, observed.routes)
    city = City(network, congestion, points, mdp.features.columns, minute)
    return replace(city, times=times, speeds=speeds, design=design).holding(mdp)


def _missing_groups(mdp: Mdp, congested: bool) -> Iterator[Finding]:
    groups = {feature.group for feature in mdp.features.columns}
    if congested and CONGESTION not in groups:
        text = f"Congestion is left out: learn from a match, or give {option('traffic')}."
        yield note(f"no_{CONGESTION}", text)
    if BUILT_ENVIRONMENT not in groups:
        text = f"The built environment is left out: give an OSM extract or {option('pois')}."
        yield note(f"no_{BUILT_ENVIRONMENT}", text)


def _average_minute(mdp: Mdp, routes: Routes) -> list[float]:
    entered = mdp.turns.target[routes.turns_made(mdp.turns)]  # as the features count them
    minutes = max(mdp.network.graph.free_s[entered].sum() / 60, 1e-9)
    totals = ordinary_driving(mdp.features.columns, mdp.pooled.route_features(routes))
    return (totals / minutes).tolist()
