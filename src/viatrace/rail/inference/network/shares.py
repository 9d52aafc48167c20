"""Route shares: each pair's own, shrunk to a logit that all pairs share."""

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import kernel
from viatrace.rail.timetable.routes import Chains, RouteSet

# Utility per minute of a route's cost, per minute of walking, per change of trains beyond what
# the cost holds for it, and per use of another station's gates.
START_COEFFICIENTS = np.array([-0.3, 0.0, 0.0, 0.0])
# The prior on those, as a precision; and on a pair's shares, as so many riders.
PRIOR_PRECISION = 20.0
PAIR_RIDERS = 8.0
# No route that fits the taps is ruled out altogether.
MIN_SHARE = 1e-3


def route_features(routes: RouteSet, walk_s: Floats) -> Floats:
    """[route, column], relative to the pair's first route."""
    linked = (routes.walks["start_station"] != routes.walks["end_station"]).to_numpy() * 1.0
    features = np.empty((len(routes.cost_s), len(START_COEFFICIENTS)))
    _describe(routes.chains, routes.cost_s, walk_s, linked, features)
    return features


def logit(routes: RouteSet, features: Floats, coefficients: Floats) -> Floats:
    weight = np.exp((features @ coefficients).clip(-30, 30))
    return _as_shares(routes.chains.pair_start, weight)


def update_shares(
    routes: RouteSet, features: Floats, coefficients: Floats, riders: Floats
) -> tuple[Floats, Floats]:
    """One Newton step on the coefficients, then the shares of each route."""
    gradient = -PRIOR_PRECISION * (coefficients - START_COEFFICIENTS)
    curvature = PRIOR_PRECISION * np.eye(len(coefficients))
    usual, pair_start = logit(routes, features, coefficients), routes.chains.pair_start
    _add_slopes(pair_start, features, usual, riders, gradient, curvature)
    coefficients = coefficients + np.linalg.solve(curvature, gradient).clip(-0.3, 0.3)
    usual = np.maximum(logit(routes, features, coefficients), MIN_SHARE)
    return coefficients, _as_shares(pair_start, riders + PAIR_RIDERS * usual)


@kernel
def _describe(
    chains: Chains, cost_s: Floats, walk_s: Floats, linked: Floats, features: Floats
) -> None:
    for pair in range(len(chains.pair_start) - 1):
        first, end = chains.pair_start[pair], chains.pair_start[pair + 1]
        for route in range(first, end):
            first_leg, end_leg = chains.leg_start[route], chains.leg_start[route + 1]
            walking_s = walk_s[chains.exit_walk[route]]
            for leg in range(first_leg, end_leg):
                walking_s += walk_s[chains.walk[leg]]
            features[route, 0], features[route, 1] = cost_s[route] / 60, walking_s / 60
            features[route, 2] = end_leg - first_leg
            features[route, 3] = linked[chains.walk[first_leg]] + linked[chains.exit_walk[route]]
        for route in range(end - 1, first - 1, -1):
            for column in range(features.shape[1]):
                features[route, column] -= features[first, column]


@kernel
def _as_shares(pair_start: Ints, weight: Floats) -> Floats:
    """Scale the weights, in place, to add up to one over each pair's routes."""
    for pair in range(len(pair_start) - 1):
        total = 0.0
        for route in range(pair_start[pair], pair_start[pair + 1]):
            total += weight[route]
        for route in range(pair_start[pair], pair_start[pair + 1]):
            weight[route] /= total
    return weight


@kernel
def _add_slopes(
    pair_start: Ints,
    features: Floats,
    usual: Floats,
    riders: Floats,
    gradient: Floats,
    curvature: Floats,
) -> None:
    """Add the logit's first derivatives, and minus its second."""
    coefficients, mean = len(gradient), np.empty(len(gradient))
    for pair in range(len(pair_start) - 1):
        first, end, total = pair_start[pair], pair_start[pair + 1], 0.0
        mean[:] = 0.0
        for route in range(first, end):
            total += riders[route]
            for a in range(coefficients):
                mean[a] += usual[route] * features[route, a]
        for route in range(first, end if total else first):
            for a in range(coefficients):
                excess = features[route, a] - mean[a]
                gradient[a] += riders[route] * excess
                for b in range(coefficients):
                    curvature[a, b] += (
                        total * usual[route] * excess * (features[route, b] - mean[b])
                    )
