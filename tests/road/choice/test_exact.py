"""The sparse solution against dense linear algebra and listed routes."""

from collections import Counter
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import shortest_path

from tests.road.choice.builders import trips_of
from viatrace.road.choice.exact.factors import DivergenceError
from viatrace.road.choice.exact.pattern import find_pattern
from viatrace.road.choice.exact.solution import Solution, link_values, plan_batch
from viatrace.road.network.turns import make_turns
from viatrace.road.routing.shortest import can_arrive, penalised_routes

seeds = st.integers(0, 10_000)


def random_case(seed, links=14):
    """Random turns, with loops and islands; utilities that converge; every trip that can arrive."""
    rng = np.random.default_rng(seed)
    turns = make_turns(links, *np.nonzero(rng.random((links, links)) < rng.uniform(0.08, 0.3)))
    utility = -np.log(np.diff(turns.start)[turns.source]) - rng.uniform(0.1, 2, len(turns.source))
    trips = trips_of(*np.divmod(np.arange(links**2), links))
    return turns, utility, trips.take(np.flatnonzero(can_arrive(turns, trips)))


def solve(turns, utility, trips):
    return Solution(plan_batch(turns, find_pattern(turns), trips), utility)


def dense_sums(turns, utility, destination):
    """The sum over routes from every link, and between any two, with the destination absorbing."""
    weight = turns.matrix(np.exp(utility)).toarray()
    weight[destination] = 0
    between = np.linalg.inv(np.eye(turns.links) - weight)
    return between[:, destination], between


def route_utilities(turns, utility, routes):
    route = np.repeat(np.arange(len(routes)), routes.sizes - 1)
    made = routes.turns_made(turns)
    assert (made >= 0).all()
    return np.bincount(route, utility[made], len(routes))


@pytest.mark.parametrize("stacked_ends", [1, 3, 100])
@given(seed=seeds)
def test_values_and_flows_equal_a_dense_solve_per_destination(seed, stacked_ends):
    turns, utility, trips = random_case(seed)
    weight = np.random.default_rng(seed).random(len(trips))
    values, flows = [], np.zeros(len(utility))
    for origin, destination, count in zip(trips.origin, trips.destination, weight, strict=True):
        sums, between = dense_sums(turns, utility, destination)
        values.append(np.log(sums[origin]))
        through = between[origin, turns.source] * np.exp(utility) * sums[turns.target]
        flows += count * through * (turns.source != destination) / sums[origin]
    with patch("viatrace.road.choice.exact.labels.STACKED_ENDS", stacked_ends):
        solution = solve(turns, utility, trips)
    np.testing.assert_allclose(solution.value, values, atol=1e-9)
    np.testing.assert_allclose(solution.turn_flows(weight), flows, atol=1e-8)


@given(seeds)
def test_each_trips_passes_of_a_link_are_its_flows_there(seed):
    turns, utility, trips = random_case(seed)
    solution = solve(turns, utility, trips)
    passes = np.array([solution.passes(link) for link in range(turns.links)])
    for trip, alone in enumerate(np.eye(len(trips))):
        flows = np.bincount(turns.target, solution.turn_flows(alone), turns.links) * 1.0
        flows[trips.origin[trip]] += 1
        np.testing.assert_allclose(passes[:, trip], flows, atol=1e-8)


@given(seeds)
def test_loopiness_and_its_gradient(seed):
    turns, utility, trips = random_case(seed)
    system = np.eye(turns.links) - turns.matrix(np.exp(utility)).toarray()
    solution = solve(turns, utility, trips)
    assert solution.loopiness == pytest.approx(-np.linalg.slogdet(system)[1], abs=1e-10)
    expected = np.exp(utility) * np.linalg.inv(system)[turns.target, turns.source]
    np.testing.assert_allclose(solution.turn_flows(np.zeros(len(trips)), 1.0), expected, atol=1e-10)


@given(seeds)
def test_link_values_for_whole_destinations(seed):
    turns, utility, _ = random_case(seed)
    pattern = find_pattern(turns)
    found = [link_values(turns, pattern, utility, destination) for destination in (3, 0)]
    expected = [dense_sums(turns, utility, destination)[0] for destination in (3, 0)]
    np.testing.assert_allclose(np.exp(found), expected, atol=1e-12)


@given(seeds)
def test_the_likeliest_route_has_the_greatest_utility(seed):
    turns, utility, trips = random_case(seed)
    potential = np.random.default_rng(seed).normal(size=turns.links)
    shaped = utility + potential[turns.target] - potential[turns.source]  # some are now positive
    routes = solve(turns, shaped, trips).likeliest()
    best = -shortest_path(turns.matrix(-utility))[trips.origin, trips.destination]
    np.testing.assert_array_equal(routes.trips.origin, trips.origin)
    np.testing.assert_array_equal(routes.trips.destination, trips.destination)
    np.testing.assert_allclose(route_utilities(turns, utility, routes), best, atol=1e-9)


@given(seeds)
def test_shortest_routes_and_reachability(seed):
    turns, _, _ = random_case(seed)
    cost = np.random.default_rng(seed).uniform(1, 5, turns.links)
    trips = trips_of(*np.divmod(np.arange(turns.links**2), turns.links))
    best = shortest_path(turns.matrix(cost[turns.target])).ravel()
    routes = penalised_routes(turns, cost, trips)
    found = np.where(routes.sizes > 0, routes.total(cost) - cost[trips.origin], np.inf)
    np.testing.assert_allclose(found, best)
    np.testing.assert_array_equal(can_arrive(turns, trips), np.isfinite(best))


def test_routes_are_drawn_with_their_probabilities():
    turns, utility, trips = random_case(5, links=20)
    trip = trips.take(np.full(20_000, np.argmin(solve(turns, utility, trips).value)))
    solution = solve(turns, utility, trip)
    drawn = solution.sample(np.random.default_rng(0))
    probability = np.exp(route_utilities(turns, utility, drawn) - solution.value)
    identity = drawn.identity()
    commonest = Counter(identity).most_common(3)
    assert len(commonest) == 3
    for route, count in commonest:
        assert count / len(drawn) == pytest.approx(probability[identity == route][0], abs=0.012)


def test_free_loops_are_refused():
    ring = make_turns(3, np.array([0, 1, 2]), np.array([1, 2, 0]))
    with pytest.raises(DivergenceError):
        solve(ring, np.array([0.5, -0.2, -0.2]), trips_of([0], [2]))


def test_sums_too_small_for_a_float_stay_exact():
    """C1: 300 links in a ring, at 9 units of utility each, is e to the −2,691."""
    links = np.arange(300)
    ring = make_turns(300, links, (links + 1) % 300)
    trips = trips_of([0, 5, 150, 7], [299, 3, 140, 9])
    utility = np.full(300, -9.0)
    solution = solve(ring, utility, trips)
    np.testing.assert_allclose(solution.value, -9.0 * np.array([299, 298, 290, 2]))
    assert solution.turn_flows(np.ones(4)).sum() == pytest.approx(299 + 298 + 290 + 2)
    assert solution.likeliest().sizes.tolist() == [300, 299, 291, 3]
    assert solution.sample(np.random.default_rng(0)).sizes.tolist() == [300, 299, 291, 3]
    values = link_values(ring, find_pattern(ring), utility, 299)
    np.testing.assert_allclose(values, -9.0 * (299 - links))
