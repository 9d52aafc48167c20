"""The parts that need no network: distances, the guide, features and the ways of driving."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

from tests.road.choice.builders import PLANTED, link_ids, routes_of, streets, trips_of
from viatrace.road.choice.exact.cost_to_go import CostToGo, cheapest_shortcuts, summed_shortcuts
from viatrace.road.choice.exact.pattern import find_pattern
from viatrace.road.choice.features.periods import hourly_congestion
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models.choice_sets import log_shares
from viatrace.road.choice.models.mixed import Mixed
from viatrace.road.choice.models.shortest import ShortestPath
from viatrace.road.choice.neural import driving
from viatrace.road.choice.neural.context import CONTEXT_FEATURES
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.network.turns import make_turns
from viatrace.road.routing.routes import Routes, Trips


def guided(steps):
    return steps.guided


def aimless(steps):
    return log_shares(np.zeros(len(steps.link)), steps.start)


def logit(mdp, *tastes):
    weights = np.array([[taste.get(name, 0.0) for name in mdp.features.names] for taste in tastes])
    return Mixed(weights, np.arange(1, len(tastes) + 1) / sum(range(len(tastes) + 1)))


def random_trips(links, count, seed=0):
    rng = np.random.default_rng(seed)
    return Trips(*rng.integers(links, size=(2, count)), rng.uniform(0, 24, count))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(2, 25), st.floats(0.03, 0.4))
def test_the_compass_equals_dijkstra_and_the_matrix_inverse(seed, links, density):
    rng = np.random.default_rng(seed)
    joined = rng.random((links, links)) < density
    joined[0, 1] = True
    turns = make_turns(links, *np.nonzero(joined))
    pattern, cost = find_pattern(turns), rng.uniform(3.5, 6, len(turns.source))
    goal, layer = np.arange(links), np.zeros(links, np.int64)
    cheapest, distance = cheapest_shortcuts(pattern, cost), dijkstra(turns.matrix(cost))
    sums = [np.linalg.inv(np.eye(links) - turns.matrix(np.exp(-k * cost))) for k in (1, 2)]
    cases = (
        (CostToGo(pattern, cheapest, goal, layer, 1), [distance]),
        (CostToGo(pattern, cheapest.reversed(), goal, layer, 1), [distance.T]),
        (CostToGo(pattern, summed_shortcuts(pattern, [-cost, -2 * cost]), goal, layer, 2), sums),
    )
    for compass, layers in cases:
        for _ in range(4):  # each reading starts from the chain that the last one left
            trip, link = rng.integers(links, size=(2, 3 * links))
            expected = np.column_stack([table[link, trip] for table in layers])
            np.testing.assert_allclose(compass.read(trip, link), expected, atol=1e-14)


def test_a_mixture_taken_turn_by_turn_is_the_mixture(village):
    slowness = np.ones((25, len(village)))
    slowness[6:18] = np.random.default_rng(0).uniform(1, 3, len(village))
    mdp = build_mdp(village, hourly_congestion(slowness, 4))
    model = logit(mdp, PLANTED | {"delay_min": -5}, PLANTED | {"left_turn": -3})
    routes = model.sample(mdp, random_trips(len(village), 200), np.random.default_rng(0))
    found = driving.log_probability(Environment(mdp, routes.hour, model), routes, guided)
    np.testing.assert_allclose(found, model.log_probability(mdp, routes), atol=1e-4)


def test_the_guide_stays_exact_where_sums_underflow():
    nodes = {f"{k}{side}": (200 * k, y) for k in range(60) for side, y in (("a", 0), ("b", 90))}
    roads = [(f"{k}{side}", f"{k + 1}{side}") for k in range(59) for side in "ab"]
    ladder = streets(nodes, roads + [(f"{k}a", f"{k}b") for k in range(60)])
    mdp, ids = build_mdp(ladder), ladder.links["link_id"]
    model = logit(mdp, {"length_km": -80.0})  # the whole way costs over 900
    trips = trips_of([ids.index_of("0a-1a")] * 5, [ids.index_of("58b-59b")] * 5)
    routes = model.sample(mdp, trips, np.random.default_rng(0))
    found = driving.log_probability(Environment(mdp, routes.hour, model), routes, guided)
    np.testing.assert_allclose(found, model.log_probability(mdp, routes), atol=2e-3)


def test_context_features_of_a_drive_round_the_block():
    nodes = {"O": (-100, 0), "A": (0, 0), "B": (0, 100), "C": (100, 100), "D": (100, 0)}
    nodes |= {"E": (300, 0), "X": (0, -100)}
    roads = [("O", "A"), ("A", "B"), ("B", "C"), ("C", "D"), ("A", "D"), ("D", "E")]
    network = streets(nodes, roads, one_way=[("A", "X")])
    route = routes_of([network.links["link_id"].index_of(k) for k in link_ids("O A B C D A D E")])
    route = Routes(route.start, route.links, np.array([6.0]))
    record = driving.follow(Environment(build_mdp(network), route.hour), route)
    rows = record.steps.options[record.taken, -len(CONTEXT_FEATURES) :]
    found = dict(zip([feature.name for feature in CONTEXT_FEATURES], rows.T, strict=True))
    expected = {
        "remaining_km": [0.4, 0.3, 0.2, 0.3, 0.2, 0],
        "remaining_links": [3, 2, 1, 2, 1, 0],
        "detour_km": [0.2, 0, 0, 0.2, 0, 0],
        "detour_links": [2, 0, 0, 2, 0, 0],
        "bearing": [0, 3 / 10**0.5, 1 / 5**0.5, -1, 1, 1],
        "arrival": [0, 0, 0, 0, 0, 1],
        "progress": [1 / 5, 2 / 5, 3 / 5, 4 / 7, 5 / 7, 1],
        "excess_km": [0, 0, 0, 0.2, 0.4, 0.4],
        "backtrack_km": [0, 0, 0, 0.2, 0.2, 0],
        "revisit": [0, 0, 0, 1, 1, 0],
        "hour_sine": [1] * 6,
        "hour_cosine": [0] * 6,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=2e-3, err_msg=name)
    minutes = np.cumsum(network.graph.free_s[route.links[1:]]) / 60
    np.testing.assert_allclose(found["travelled_min"], minutes, rtol=1e-5)
    # The dead end at X is never on offer.
    assert network.links["link_id"].index_of("A-X") not in record.steps.link


def test_drawn_routes_come_as_often_as_their_probability_says(village):
    mdp = build_mdp(village)
    model = logit(mdp, PLANTED, {"links": -1.4})  # the second class often loops
    trips, draws = trips_of([0, 7], [17, 7]), 20_000
    key = driving.scramble(np.arange(draws + 1))
    environment = Environment(mdp, trips.hour, model)
    drawn = driving.draw(environment, trips, guided, np.repeat([0, 1], [draws, 1]), key)
    assert drawn.take(np.array([draws])).links.tolist() == [7]
    drawn = drawn.take(np.arange(draws))
    _, first, count = np.unique(drawn.identity(), return_index=True, return_counts=True)
    expected = draws * np.exp(model.log_probability(mdp, drawn.take(first)))
    common = expected > 30
    assert common.sum() > 10
    assert (np.abs(count - expected) < 4 * np.sqrt(expected))[common].all()
    exact = model.assign(mdp, trips, np.array([1.0, 0]), np.zeros(len(village), bool), None)
    assert drawn.sizes.mean() == pytest.approx(exact.flow.sum(), rel=0.01)


def test_the_search_finds_the_likeliest_route_of_a_logit(village):
    mdp, trips = build_mdp(village), random_trips(len(village), 150)
    model = logit(mdp, PLANTED)
    shortest, best = (one.likeliest(mdp, trips) for one in (ShortestPath(), model))
    found = driving.improve(Environment(mdp, trips.hour, model), shortest, guided)
    chances = [model.log_probability(mdp, routes) for routes in (shortest, found, best)]
    assert (chances[0] < chances[2] - 0.01).mean() > 0.2
    np.testing.assert_allclose(chances[1], chances[2], atol=1e-4)


def test_a_roll_out_records_its_own_routes_and_stops_at_the_horizon(village):
    mdp, trips = build_mdp(village), trips_of(range(40), range(40, 80))
    environment = Environment(mdp, trips.hour)
    record, routes = driving.roll_out(environment, trips, aimless, np.random.default_rng(0))
    arrived = routes.trips.destination == trips.destination
    assert 0 < arrived.sum() == record.arrives.sum() < len(trips)
    assert (routes.sizes[~arrived] == 121).all()
    again = driving.follow(environment, routes, trips)
    for ours, theirs in zip([*record.steps, *record[1:]], [*again.steps, *again[1:]], strict=True):
        np.testing.assert_array_equal(ours, theirs)
