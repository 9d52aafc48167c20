"""A recursive logit solved for one utility and a batch of trips.

A route ends when it first reaches its destination d. So the sum of exp(utility) over all routes
from o is G[o, d] / G[d, d], and its logarithm is the trip's *value*. The derivative of the value
by a turn's utility is the number of times that the trip is expected to make the turn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra

from viatrace.arrays import Flags, Floats, Ints
from viatrace.road.choice.exact.cost_to_go import (
    Columns,
    Shortcuts,
    new_columns,
    read_values,
    summed_shortcuts,
)
from viatrace.road.choice.exact.factors import (
    DivergenceError,
    Factors,
    blank_factors,
    factorise,
    weight_gradient,
)
from viatrace.road.choice.exact.labels import Labels, Pairs, add_gradient, find_entries, plan_pairs
from viatrace.road.choice.exact.pattern import Pattern
from viatrace.road.choice.exact.walks import draw_walks, likeliest_walks
from viatrace.road.network.turns import Turns
from viatrace.road.routing.dijkstra import new_tree
from viatrace.road.routing.routes import Routes, Trips

# Below this, terms that underflowed could matter, and the reciprocal could overflow.
LEAST_SUM = 1e-250


class Batch(NamedTuple):
    """Trips that can all arrive, prepared for solving under any utility."""

    turns: Turns
    pattern: Pattern
    trips: Trips
    pairs: Pairs  # each trip's (o, d), then each distinct (d, d)
    goal: Ints  # (trips,) the place of its (d, d) among the pairs


def plan_batch(turns: Turns, pattern: Pattern, trips: Trips) -> Batch:
    goals, goal = np.unique(trips.destination, return_inverse=True)
    pairs = plan_pairs(pattern, np.append(trips.origin, goals), np.append(trips.destination, goals))
    return Batch(turns, pattern, trips, pairs, goal + len(trips))


class _Factorised(NamedTuple):
    """One factorisation, and the trips for which it is accurate."""

    batch: Batch
    weight: Floats  # (turns,)
    factors: Factors
    entries: Floats  # (pairs,)
    labels: Labels
    solved: Ints  # places in the part's batch
    rows: Ints  # the same trips' places in the whole batch


class Solution:
    """Values, flows and routes for a batch. Raises `DivergenceError` if there are none."""

    def __init__(self, batch: Batch, utility: Floats) -> None:
        self.batch = batch
        self.value = np.empty(len(batch.trips))
        """The log-sum of each trip: ln P(route) = utility of the route − value."""
        self._parts: list[_Factorised] = []
        rows = self._solve(batch, np.arange(len(batch.trips)), utility, np.zeros(batch.turns.links))
        while len(rows):
            # These trips are so long that their sums underflow. Measuring utility against the
            # best route to one of their destinations rescues all that end anywhere near it.
            far = plan_batch(batch.turns, batch.pattern, batch.trips.take(rows))
            left = self._solve(far, rows, *_rebased(batch.turns, utility, far.trips.destination[0]))
            if len(left) == len(rows):
                raise DivergenceError
            rows = left

    @property
    def loopiness(self) -> float:
        """−ln det(I − M): near 0 when loops are dear, and infinite at the edge of divergence."""
        return -float(np.log(self._parts[0].factors.pivot).sum())

    def turn_flows(self, trip_weight: Floats, loopiness_weight: float = 0.0) -> Floats:
        """Expected trips on each turn, plus a multiple of the gradient of `loopiness`."""
        flows = np.zeros(len(self.batch.turns.source))
        for part in self._parts:
            _, pattern, _, pairs, goal = part.batch
            weight = trip_weight[part.rows]
            by_log = np.bincount(part.solved, weight, len(part.entries))
            by_log -= np.bincount(goal[part.solved], weight, len(part.entries))
            by_entry = np.divide(by_log, part.entries, np.zeros(len(by_log)), where=by_log != 0)
            slots, slope = blank_factors(pattern)
            if part is self._parts[0]:
                slope.pivot[:] = -loopiness_weight / part.factors.pivot
            add_gradient(pattern, part.factors, pairs, part.labels, by_entry, slope)
            flows += weight_gradient(pattern, part.factors, slots, slope) * part.weight
        return flows

    def passes(self, link: int) -> Floats:
        """How often each trip is expected to drive a link: (G[o, l] / G[o, d] − G[d, l] / G[d, d])
        G[l, d], or once if that is its last."""
        found = np.zeros(len(self.value))
        for part in self._parts:
            pattern, trips = part.batch.pattern, part.batch.trips.take(part.solved)
            shortcuts = _shortcuts(part.factors)
            ends = np.append(trips.origin, trips.destination)
            first, again = np.split(_column(pattern, shortcuts, link, ends), 2)
            onward = _column(pattern, shortcuts.reversed(), link, trips.destination)
            whole, laps = part.entries[part.solved], part.entries[part.batch.goal[part.solved]]
            passes = first * (onward / whole) - again * onward / laps
            found[part.rows] = np.where(trips.destination == link, 1.0, passes)
        return found

    def likeliest(self, wanted: Flags | None = None) -> Routes:
        """The route of a trip that is not `wanted` is empty."""
        return self._walk(likeliest_walks, new_tree(self.batch.turns), wanted)

    def sample(self, rng: np.random.Generator) -> Routes:
        return self._walk(draw_walks, int(rng.integers(2**31)))

    def _solve(self, batch: Batch, rows: Ints, utility: Floats, base: Floats) -> Ints:
        """Solve the trips whose sums are in range, and return the rows of the others."""
        with np.errstate(over="ignore"):
            weight = np.exp(utility)
        factors = factorise(batch.pattern, weight)
        if factors is None:
            raise DivergenceError
        entries, labels = find_entries(batch.pattern, factors, batch.pairs)
        sums = entries[: len(rows)]
        accurate = (sums > LEAST_SUM) & (sums < 1 / LEAST_SUM)
        solved = np.flatnonzero(accurate)
        trips = batch.trips.take(solved)
        shift = base[trips.origin] - base[trips.destination]
        self.value[rows[solved]] = np.log(sums[solved] / entries[batch.goal[solved]]) + shift
        self._parts.append(
            _Factorised(batch, weight, factors, entries, labels, solved, rows[solved])
        )
        return rows[~accurate]

    def _walk(
        self, walks: Callable[..., tuple[Ints, Ints]], last: Any, wanted: Flags | None = None
    ) -> Routes:
        turns, pattern, trips = self.batch[:3]
        found, places = [], []
        for part in self._parts:
            rows = part.rows if wanted is None else part.rows[wanted[part.rows]]
            rows = rows[np.argsort(trips.destination[rows], kind="stable")]
            ends = trips.origin[rows].astype(np.int32), trips.destination[rows].astype(np.int32)
            shortcuts, column = _shortcuts(part.factors), _whole_column(pattern)
            start, links = walks(turns, part.weight, pattern, shortcuts, *ends, column, last)
            found.append(Routes(start, links, trips.hour[rows]))
            places.append(rows)
        return Routes.scatter(found, places, trips.hour)


def link_values(turns: Turns, pattern: Pattern, utility: Floats, destination: int) -> Floats:
    """The value of every link for one destination, however far; −inf if it is cut off."""
    rebased, base = _rebased(turns, utility, destination)
    shortcuts = summed_shortcuts(pattern, [rebased])
    sums = _column(pattern, shortcuts, destination, np.arange(turns.links))
    with np.errstate(divide="ignore"):
        return np.log(sums / sums[destination]) + base


def _column(pattern: Pattern, shortcuts: Shortcuts, goal: int, links: Ints) -> Floats:
    """G[links, goal]."""
    order = np.arange(len(links))
    queries = 0 * order, 0 * order + goal, links.astype(np.int64), order
    return read_values(pattern, shortcuts, _whole_column(pattern), *queries)[:, 0]


def _shortcuts(factors: Factors) -> Shortcuts:
    return Shortcuts(factors.up[None], factors.down[None], factors.pivot[None], False)


def _whole_column(pattern: Pattern) -> Columns:
    """One column, to be aimed at one goal after another."""
    return new_columns(pattern, np.zeros(1, np.int64), 1, whole=True)


def _rebased(turns: Turns, utility: Floats, destination: int) -> tuple[Floats, Floats]:
    """Utility relative to `base`, about the best utility from each link to a destination."""
    base = -dijkstra(turns.matrix(np.maximum(-utility, 1e-9)).T, indices=destination)
    useful = np.isfinite(base[turns.target] + base[turns.source])
    rebased = np.full(len(utility), -np.inf)
    rebased[useful] = (utility + base[turns.target])[useful] - base[turns.source[useful]]
    return rebased, base
