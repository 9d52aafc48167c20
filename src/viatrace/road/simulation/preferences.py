"""Routes of simulated drivers with known preferences."""

from collections.abc import Mapping

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, nearest, option
from viatrace.road.choice.exact.factors import DivergenceError
from viatrace.road.choice.features.periods import hourly_congestion
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS, Routes, Trips
from viatrace.road.routing.shortest import can_arrive


def draw_routes(
    network: Network,
    coefficients: Mapping[str, float],
    origins: Ints,
    destinations: Ints,
    hours: Floats | Ints,
    speeds: Floats | None,
    seed: int,
) -> Routes:
    """Draw one route per trip from a recursive logit that obeys the turn bans.

    `coefficients` are utilities per unit of the named features. `origins` and `destinations` are
    link indices, and `speeds` is km/h by hour and link, or None for free flow. The route of a trip
    that cannot arrive is empty.
    """
    free_kmh = network.links["speed_kmh"].to_numpy()
    slowness = free_kmh / (np.tile(free_kmh, (HOURS, 1)) if speeds is None else speeds)
    congestion = hourly_congestion(np.vstack([slowness, slowness.mean(axis=0)]), HOURS)
    mdp = build_mdp(network, congestion).without(network.graph.turn_banned)
    for name in coefficients:
        if name not in mdp.features.names:
            fix = nearest(name, mdp.features.names)
            raise InputError(f'{option("preferences")}: there is no feature "{name}" here. {fix}')
    weights = np.array([[coefficients.get(name, 0.0) for name in mdp.features.names]], np.float64)

    trips = Trips(origins, destinations, np.asarray(hours, np.float64) % HOURS)
    rows = np.flatnonzero(can_arrive(mdp.turns, trips))
    drivers = RecursiveLogit(weights, np.ones(1))
    try:
        drawn = drivers.sample(mdp, trips.take(rows), np.random.default_rng(seed))
    except DivergenceError:
        raise InputError(
            f"{option('preferences')}: these costs are so mild that routes would go round in "
            'circles for ever. Make "links", "u_turn" or "length_km" more negative.'
        ) from None
    return Routes.scatter([drawn], [rows], trips.hour)
