"""The part of a network that matters to some trips. A map often covers far more than a fleet."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from viatrace.arrays import Flags
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.routing.routes import Routes

NEAR_M = 500.0
# Expected trips on a link, in all, below which leaving it out changes LP by about 0.0001.
LEAST_FLOW = 1e-4
WORTHWHILE_SHARE = 0.7  # a part with more of the turns than this is not worth a new ordering


def near_routes(mdp: Mdp, routes: Routes) -> Flags:
    """The links within a short drive of any of the routes."""
    length_m = mdp.turns.matrix(mdp.network.graph.length_m[mdp.turns.target] + 1)
    driven = np.unique(routes.links)
    return dijkstra(length_m, False, driven, limit=NEAR_M, min_only=True) <= NEAR_M


def within_reach(mdp: Mdp, routes: Routes, model: Logit) -> Flags:
    """The links that the model's drivers might use on the trips of these routes."""
    return model.suited_to(mdp)[0].flows(mdp, routes.trips) > LEAST_FLOW


def focused(mdp: Mdp, links: Flags) -> Mdp:
    """The process with only the turns among these links, unless that is nearly all of them."""
    inside = links[mdp.turns.source] & links[mdp.turns.target]
    return mdp if inside.mean() > WORTHWHILE_SHARE else mdp.without(~inside)
