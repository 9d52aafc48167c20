"""The exact log-likelihood of routes under a mixture of recursive logits, and its gradient.

Parameters are a matrix with one row per latent class: the coefficients, then any effects, then
the class's log-odds.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax

from viatrace.arrays import Floats, Ints
from viatrace.parallel import map_locally
from viatrace.road.choice.exact.factors import DivergenceError
from viatrace.road.choice.exact.solution import Batch, Solution
from viatrace.road.choice.mdp import Mdp
from viatrace.road.routing.routes import Routes
from viatrace.settings import Settings

# Cheap loops in a corner that no trip visits make the sums diverge with no warning from the
# likelihood. A barrier gives that warning: it counts as if this share of all the driving had been
# spread over every link, without a loop.
BARRIER_SHARE = 0.01
# Effects can make one loop all but free, and a class pays nothing for that if the trips that pass
# there are of other classes. So each class then bears at least this barrier, in trips a link.
EFFECTS_BARRIER = 0.3


class _Group(NamedTuple):
    context: int
    rows: Ints
    batch: Batch
    counts: csr_array  # (rows, turns)
    weight: Floats  # (rows,)


class _SolvedBatch(NamedTuple):
    solution: Solution
    log_probability: Floats  # (rows,)


class Likelihood:
    """`effects` is (turns, effects): how much of each effect goes into each turn's utility."""

    def __init__(self, mdp: Mdp, routes: Routes, effects: csr_array, settings: Settings) -> None:
        self.mdp, self.effects, self.routes = mdp, effects, len(routes)
        counts, weight = mdp.turn_counts(routes), routes.weight
        self.groups = [
            _Group(context, rows, batch, counts[rows], weight[rows])
            for context, rows, batch in mdp.batches(routes.trips)
        ]
        self.barrier = BARRIER_SHARE * counts.nnz / mdp.turns.links
        # Threads take whole groups if there are several, or else the classes of the only one.
        alone = replace(settings, workers=1)
        self._outer, self._inner = (settings, alone) if len(self.groups) > 1 else (alone, settings)

    def log_probability(self, parameters: Floats) -> Floats:
        """ln P of each route; −inf for all if the sums diverge."""
        found = np.full(self.routes, -np.inf)
        try:
            for group in self.groups:
                found[group.rows] = logsumexp(self._solve(parameters, group)[1], axis=0)
        except DivergenceError:
            found[:] = -np.inf
        return found

    def loss(self, parameters: Floats) -> tuple[float, Floats] | None:
        """Minus the log-likelihood, with the barrier, and its gradient; None if it diverges."""
        losses = map_locally(partial(self._group_loss, parameters), self.groups, self._outer)
        try:
            parts = list(losses)
        except DivergenceError:
            return None
        return sum(loss for loss, _ in parts), np.sum([gradient for _, gradient in parts], axis=0)

    def _solve(self, parameters: Floats, group: _Group) -> tuple[list[_SolvedBatch], Floats]:
        """Each class's solution, and (classes, rows) ln P(class and route)."""
        solved = list(map_locally(partial(self._solve_class, group), parameters, self._inner))
        log_share = parameters[:, -1:] - logsumexp(parameters[:, -1])
        return solved, np.array([one.log_probability for one in solved]) + log_share

    def _solve_class(self, group: _Group, row: Floats) -> _SolvedBatch:
        features = self.mdp.features
        coefficients, effects = np.split(row[:-1], [len(features.columns)])
        utility = features.weigh(coefficients, group.context) + self.effects @ effects
        solution = Solution(group.batch, utility)
        return _SolvedBatch(solution, group.counts @ utility - solution.value)

    def _group_loss(self, parameters: Floats, group: _Group) -> tuple[float, Floats]:
        solved, joint = self._solve(parameters, group)
        best = joint.max(axis=0)
        odds = np.exp(joint - best)
        total = odds.sum(axis=0)
        membership = group.weight * odds / total
        barrier = max(self.barrier / len(parameters), EFFECTS_BARRIER * bool(self.effects.shape[1]))
        barrier *= len(group.rows) / self.routes
        loss = barrier * sum(one.solution.loopiness for one in solved)
        loss -= (group.weight * (best + np.log(total))).sum()

        def gradient(latent: int) -> Floats:
            weight = membership[latent]
            excess = solved[latent].solution.turn_flows(weight, barrier) - weight @ group.counts
            by_odds = softmax(parameters[:, -1])[latent] * group.weight.sum() - weight.sum()
            by_coefficient = self.mdp.features.total(excess, group.context)
            return np.concatenate([by_coefficient, excess @ self.effects, [by_odds]])

        return loss, np.array(list(map_locally(gradient, range(len(parameters)), self._inner)))
