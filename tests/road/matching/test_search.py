"""The fast kernels against brute force."""

import itertools

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from tests.road.matching.builders import PLANE, grid, match, pieces, trace
from viatrace import road
from viatrace.road.matching.hmm import roads as layout
from viatrace.road.matching.hmm.anchors import ANCHOR
from viatrace.road.matching.hmm.candidates import find_candidates
from viatrace.road.matching.hmm.costs import COSTS


@pytest.fixture(scope="module")
def city():
    return road.read_network(road.demo_city())


@pytest.mark.parametrize("cells", [layout.MAX_CELLS, 7], ids=["flat", "wrapped"])
def test_candidates_are_exactly_the_links_in_reach(city, cells, monkeypatch):
    monkeypatch.setattr(layout, "MAX_CELLS", cells)
    rng, shapes = np.random.default_rng(0), city.shapes
    anchors = np.zeros(60, ANCHOR)
    anchors["x"], anchors["y"] = rng.uniform(-2600, 2600, (2, 60))
    anchors["reach_m"] = rng.uniform(10, 250, 60)
    start, found = find_candidates(layout.lay_out(city, COSTS), anchors)
    link = np.repeat(np.arange(len(city)), np.diff(shapes.start))
    lines = shapely.linestrings(shapes.x, shapes.y, indices=link)
    for anchor, low, high in zip(anchors, start[:-1], start[1:], strict=True):
        point, mine = (
            shapely.Point(anchor["x"], anchor["y"]),
            np.sort(found[low:high], order="link"),
        )
        near = np.flatnonzero(shapely.distance(lines, point) <= anchor["reach_m"])
        assert mine["link"].tolist() == near.tolist()
        distance_m = np.hypot(mine["left_m"], mine["ahead_m"])
        assert distance_m == pytest.approx(shapely.distance(lines[near], point), abs=0.01)
        assert mine["offset_m"] == pytest.approx(
            shapely.line_locate_point(lines[near], point), abs=0.01
        )


@given(st.lists(st.integers(0, 59), min_size=2, max_size=4, unique=True))
def test_the_route_between_far_apart_fixes_is_the_cheapest(stops):
    """Exact fixes mid-link on one-way streets leave only the route between them to be chosen."""
    network = grid(6, 200, oneway=True)
    roads, graph = layout.prepare(network), network.graph
    link_cost = roads.links["rate"] * roads.links["length_m"]
    costs = csr_array(
        (
            roads.turns["cost"] + link_cost[graph.turns.target],
            (graph.turns.source, graph.turns.target),
        )
    )
    costs.resize(len(network), len(network))
    least = sum(dijkstra(costs, indices=a)[b] for a, b in itertools.pairwise(stops))
    middles = shapely.get_coordinates(
        shapely.centroid(shapely.from_wkb(network.links["geometry"].to_numpy()[stops]))
    )
    found = match(trace(np.stack(PLANE.to_metres(*middles.T.copy()), 1), 240), network)
    if least == np.inf:
        assert len(pieces(found)) > 1 or found.summary["tally"]["matched"] < len(stops)
    elif found.summary["tally"]["matched"] == len(stops):
        route = network.index_of(found.routes["links"][0])
        assert costs[route[:-1], route[1:]].sum() == pytest.approx(least, rel=1e-4)
