"""Legs that are planned once, and loaded under one set of link costs after another."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.parallel import map_partitions
from viatrace.road.assignment.equilibrium.preferences import Preferences
from viatrace.road.choice.exact.solution import Batch, Solution
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.mixture import expected_totals
from viatrace.road.routing.routes import Trips
from viatrace.road.routing.shortest import can_arrive
from viatrace.settings import Settings

R = TypeVar("R")

THREADED_LINKS = 2000  # on a smaller network, threads cost more than they save


class Loaded(NamedTuple):
    """Leading axes are those of the weights."""

    flow: Floats  # (..., links)
    turn_flow: Floats  # (..., turns)
    value: Floats  # (latent classes, legs) the log-sum of each leg; −inf if it does not arrive


class _BatchLegs(NamedTuple):
    group: int
    context: int
    legs: Ints
    same: Ints  # (legs,) the trip of the batch that each one is


class _Task(NamedTuple):
    batch: int
    utility: Floats  # (turns,)
    given: Floats  # (m, trips) weights, or (m, links) values to add up


class Loader:
    """A leg sees the times of its period, and the added costs of its `group`.

    Every loading may raise `DivergenceError`, if the costs make some loop pay.
    """

    def __init__(
        self,
        mdp: Mdp,
        legs: Trips,
        group: Ints | None,
        settings: Settings,
        closed: Flags,
    ) -> None:
        self.mdp, self.legs, self.settings, self.closed = mdp, legs, settings, closed
        self._shut = mdp.turns.touching(self.closed)
        self.group = np.zeros(len(legs), np.int64) if group is None else group
        self.arrives = can_arrive(mdp.turns.without(self._shut), legs) & ~self.closed[legs.origin]
        self._plans: list[_BatchLegs] = []
        self._batches: list[Batch] = []
        self.context = mdp.context(legs)
        context = np.unique(self.context, return_inverse=True)[1]
        key = (context * mdp.turns.links + legs.destination) * mdp.turns.links + legs.origin
        for number in np.unique(self.group[self.arrives]).tolist():
            members = np.flatnonzero(self.arrives & (self.group == number))
            _, first, same = np.unique(key[members], return_index=True, return_inverse=True)
            for of_context, rows, batch in mdp.batches(legs.take(members[first])):
                place = np.full(len(first), -1)
                place[rows] = np.arange(len(rows))
                inside = place[same] >= 0
                self._plans.append(
                    _BatchLegs(number, of_context, members[inside], place[same[inside]])
                )
                self._batches.append(batch)

    @property
    def work(self) -> float:
        """About the multiplications that one latent class's loading takes."""
        sizes, total = np.diff(self.mdp.pattern.start), 0.0
        for _, pattern, _, pairs, _ in self._batches:
            total += 3 * (sizes @ sizes + pairs.shared.sum())
            for side in (pairs.climbs, pairs.descents):
                total += 4 * sizes[side.nodes] @ pattern.depth[side.nodes]
        return total

    def load(
        self, prefs: Preferences, weight: Floats, cost_s: Floats, share: Floats | None = None
    ) -> Loaded:
        """Flows for `weight`: (legs,), or (m, legs) for several that share one solution.

        `cost_s` is added to each link: (links,) or (groups, links). `share` (latent classes, legs)
        takes the place of the classes' own shares.
        """
        turns, weights = self.mdp.turns, np.atleast_2d(weight)
        shape = len(prefs.price), len(self.legs)
        share = np.broadcast_to(prefs.logit.share[:, None] if share is None else share, shape)

        def given(plan: _BatchLegs, latent: int) -> Floats:
            own = weights[:, plan.legs] * share[latent, plan.legs]
            return np.array([totals(plan.same, of) for of in own])

        turn_flow, value = np.zeros((len(weights), len(turns.source))), np.full(shape, -np.inf)
        for plan, latent, (found, made) in self._each(_load, prefs, cost_s, given):
            value[latent, plan.legs] = found[plan.same]
            turn_flow += made
        # The flows are differences, which rounding can take a hair below zero.
        turn_flow = np.maximum(turn_flow, 0.0)
        first, starts = self.legs.origin[self.arrives], (weights * share.sum(0))[:, self.arrives]
        flow = np.array([totals(first, of, turns.links) for of in starts])
        flow += [totals(turns.target, of, turns.links) for of in turn_flow]
        if weight.ndim == 1:
            return Loaded(flow[0], turn_flow[0], value)
        return Loaded(flow, turn_flow, value)

    def totals(self, prefs: Preferences, cost_s: Floats, per_link: Floats) -> Floats:
        """(m, legs) each leg's expected total of each of (m, links); NaN if it does not arrive."""
        found = np.where(self.arrives, np.zeros((len(per_link), 1)), np.nan)
        for plan, latent, sums in self._each(_total, prefs, cost_s, lambda *_: per_link):
            found[:, plan.legs] += prefs.logit.share[latent] * sums[:, plan.same]
        return found

    def values(self, prefs: Preferences, cost_s: Floats) -> Floats:
        """`Loaded.value` alone, for a third of the work."""
        found = np.full((len(prefs.price), len(self.legs)), -np.inf)
        for plan, latent, value in self._each(_value, prefs, cost_s, lambda *_: np.empty(0)):
            found[latent, plan.legs] = value[plan.same]
        return found

    def on_one_thread(self) -> Self:
        """The same plans, for a caller that runs several loadings at once."""
        other = copy(self)
        other.settings = replace(self.settings, workers=1)
        return other

    def _each(
        self,
        function: Callable[[list[Batch], _Task], R],
        prefs: Preferences,
        cost_s: Floats,
        given: Callable[[_BatchLegs, int], Floats],
    ) -> Iterator[tuple[_BatchLegs, int, R]]:
        """What the function finds for each batch and latent class."""
        cases = [
            (k, plan, latent)
            for k, plan in enumerate(self._plans)
            for latent in range(len(prefs.price))
        ]
        tasks = (
            _Task(k, self._utility(prefs, cost_s, plan, latent), given(plan, latent))
            for k, plan, latent in cases
        )
        alone = len(cases) == 1 or self.mdp.turns.links < THREADED_LINKS
        settings = replace(self.settings, workers=1) if alone else self.settings
        solved = map_partitions(function, self._batches, tasks, settings)
        for (_, plan, latent), found in zip(cases, solved, strict=True):
            yield plan, latent, found

    def _utility(self, prefs: Preferences, cost_s: Floats, plan: _BatchLegs, latent: int) -> Floats:
        utility = np.where(self._shut, -np.inf, prefs.utility(self.mdp, plan.context)[latent])
        cost_s = cost_s if cost_s.ndim == 1 else cost_s[plan.group]
        price = prefs.price[latent] * prefs.relative_price(plan.context)
        return utility - price * cost_s[self.mdp.turns.target]


def _load(batches: list[Batch], task: _Task) -> tuple[Floats, Floats]:
    solution = Solution(batches[task.batch], task.utility)
    return solution.value, np.array([solution.turn_flows(weight) for weight in task.given])


def _total(batches: list[Batch], task: _Task) -> Floats:
    solution = Solution(batches[task.batch], task.utility)
    return np.array([expected_totals(solution, task.utility, values) for values in task.given])


def _value(batches: list[Batch], task: _Task) -> Floats:
    return Solution(batches[task.batch], task.utility).value
