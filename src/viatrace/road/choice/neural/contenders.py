"""The predicted route: of a policy's likely routes, the one expected to be nearest the one taken.

The single likeliest route may have little chance, and share little with the rest. A score, learned
from routes that the start had not seen, weighs probability against being short.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from viatrace.arrays import Floats, Ints, run_of, starts_of
from viatrace.road.choice.metrics import edit_shares
from viatrace.road.choice.models.choice_sets import distinct_sets
from viatrace.road.choice.neural import driving
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.choice.runs import best_of, log_shares
from viatrace.road.routing.routes import Routes

DRAWS = 32  # for each trip, beside its likeliest route
# The score's terms are ln P, kilometres, minutes at free flow, and links.
LIKELIEST = np.array([1.0, 0, 0, 0])
RIDGE = 0.1  # in ED summed over the routes, for a squared weight on a term in standard units
CHECKS = 5  # folds of the cross-validation that must bear a score out


class Contenders(NamedTuple):
    """The distinct likely routes of each trip, trip after trip."""

    routes: Routes
    start: Ints  # (trips + 1,)
    terms: Floats  # (routes, terms)

    @classmethod
    def draw(
        cls, environment: Environment, likeliest: Routes, policy: driving.Policy
    ) -> "Contenders":
        trips, graph = likeliest.trips, environment.mdp.network.graph
        draws = np.full(len(trips), DRAWS)
        drawn = driving.draw_many(
            environment, trips, policy, draws, driving.draw_keys(environment.mdp, trips, draws)
        )
        routes = Routes.join([likeliest, drawn])
        trip = np.append(np.arange(len(trips)), run_of(starts_of(draws)))
        arrived = np.flatnonzero(routes.sizes)
        routes, start = distinct_sets(routes.take(arrived), trip[arrived])
        sizes = routes.total(graph.length_m) / 1000, routes.total(graph.free_s) / 60, routes.sizes
        terms = np.column_stack([driving.log_probability(environment, routes, policy), *sizes])
        return cls(routes, start, terms)

    def best(self, score: Floats) -> Ints:
        """The row of each trip's route with the highest score."""
        return best_of(self.terms @ score, self.start)

    def learn(self, taken: Routes) -> tuple[Floats, float] | None:
        """The score that comes nearest these routes, and by how much ED it beats the likeliest
        route in cross-validation. None, unless that is more than a standard error."""
        trip, weight = run_of(self.start), taken.weight
        error = edit_shares(self.routes, taken, trip)
        check, gain = np.arange(len(taken)) * CHECKS // len(taken), error[self.best(LIKELIEST)]
        for part in range(CHECKS):
            score = self._fit(error * (weight * (check != part))[trip])
            gain -= (check == part) * error[self.best(score)]
        if not clear_gain(gain, weight):
            return None
        return self._fit(error * weight[trip]), float(np.average(gain, weights=weight))

    def _fit(self, error: Floats) -> Floats:
        """Minimise the expected error of a route drawn by the score's logit."""
        trip, first = run_of(self.start), self.start[:-1]
        centred = (
            self.terms - (np.add.reduceat(self.terms, first) / np.diff(self.start)[:, None])[trip]
        )
        spread = centred.std(axis=0) + 1e-9
        standard, plain = centred / spread, LIKELIEST * spread

        def loss(change: Floats) -> tuple[float, Floats]:
            chance = np.exp(log_shares(standard @ (plain + change), self.start))
            risk = np.add.reduceat(chance * error, first)
            slope = (chance * (error - risk[trip])) @ standard
            return risk.sum() + RIDGE * change @ change, slope + 2 * RIDGE * change

        return (plain + minimize(loss, 0 * plain, jac=True, method="L-BFGS-B").x) / spread


def clear_gain(gain: Floats, weight: Floats, errors: float = 1.0) -> bool:
    """Whether a weighted mean is above zero by more than so many standard errors."""
    mean = np.average(gain, weights=weight)
    return bool(mean * weight.sum() > errors * np.linalg.norm(weight * (gain - mean)) + 1e-9)
