"""The one search, in each of its uses, against SciPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

from viatrace.jit import kernel
from viatrace.road.network.turns import make_turns
from viatrace.road.routing.dijkstra import cost_to, explore, new_tree, path_to
from viatrace.road.routing.routes import Trips
from viatrace.road.routing.shortest import penalised_routes

LINKS = 12


def tangle(seed):
    rng = np.random.default_rng(seed)
    turns = make_turns(LINKS, *np.nonzero(rng.random((LINKS, LINKS)) < 0.2))
    cost = rng.integers(1, 6, LINKS) * 1.0  # with many ties
    return turns, cost, dijkstra(turns.matrix(cost[turns.target]))


@kernel
def explored(turns, cost, source, limit, tree, paths):
    explore(turns, cost, source, -1, limit, tree)
    found = np.empty(len(cost))
    for link in range(len(cost)):
        found[link] = cost_to(tree, link)
        if found[link] < np.inf:
            path_to(tree, link, paths[link])
    return found


@given(st.integers(0, 10_000), st.sampled_from([0.0, 5.0, np.inf]))
def test_exploring_finds_every_link_that_starts_within_the_limit(seed, limit):
    turns, cost, to_end = tangle(seed)
    tree = new_tree(turns)
    for source in range(LINKS):  # on one tree, whose earlier searches must not show
        first = turns.target[turns.source == source]
        least = (cost[first, None] + to_end[first]).min(axis=0, initial=np.inf) - cost
        paths = np.full((LINKS, LINKS + 1), -1)
        found = explored(turns, cost, source, limit, tree, paths)
        assert found.tolist() == np.where(least <= limit, least, np.inf).tolist()
        for link in np.flatnonzero(found < np.inf):
            path = np.append(source, paths[link][paths[link] >= 0])
            assert (turns.find(path[:-1], path[1:]) >= 0).all()
            assert (path[-1], cost[path[1:-1]].sum()) == (link, found[link])


@given(st.integers(0, 10_000))
def test_routes_between_all_pairs_are_the_cheapest(seed):
    turns, cost, to_end = tangle(seed)
    origin, destination = np.divmod(np.arange(LINKS**2), LINKS)
    routes = penalised_routes(turns, cost, Trips(origin, destination, np.zeros(LINKS**2)))
    found = np.where(routes.sizes > 0, routes.total(cost) - cost[origin], np.inf)
    assert found == pytest.approx(to_end.ravel())
    assert (routes.turns_made(turns) >= 0).all()
