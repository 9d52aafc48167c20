"""The classes of a logit, solved for one batch of trips. All that is asked of it shares that."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import logsumexp

from viatrace.arrays import Flags, Floats, Ints
from viatrace.road.choice.exact.solution import Batch, Solution, plan_batch
from viatrace.road.choice.features.table import period_in
from viatrace.road.choice.mdp import Mdp
from viatrace.road.routing.routes import Routes, Trips
from viatrace.road.routing.shortest import can_arrive

# The step of a numerical derivative of a value, in utility per typical link. It leaves 7 digits.
NUDGE = 1e-7
FEW_LINKS = 4  # up to which their passes are quicker to find one by one


class SolvedMixture:
    """Arrays have an entry for each trip of the batch, or for each link."""

    def __init__(
        self, mdp: Mdp, context: int, batch: Batch, share: Floats, utilities: Sequence[Floats]
    ) -> None:
        self.mdp, self.context, self.batch = mdp, context, batch
        self.share, self.utilities = share, utilities
        self.solutions = [Solution(batch, utility) for utility in utilities]

    @property
    def link_s(self) -> Floats:
        return self.mdp.time_s[period_in(self.context)]

    def joint_log_probability(self, routes: Routes) -> Floats:
        """(classes, trips) ln P(class and route), for a route of each trip."""
        counts = self.mdp.turn_counts(routes)
        classes = zip(self.utilities, self.solutions, strict=True)
        given_class = [counts @ utility - solution.value for utility, solution in classes]
        return np.minimum(given_class, 0.0) + np.log(self.share)[:, None]

    def log_probability(self, routes: Routes) -> Floats:
        found = logsumexp(self.joint_log_probability(routes), axis=0)
        return np.where(routes.sizes > 0, found, -np.inf)

    def likeliest(self, wanted: Flags) -> tuple[Routes, Floats]:
        """Of the likeliest routes of each class and of the average driver, the one that is most
        probable under the whole mixture, and its ln P. A trip that is not wanted has none."""
        solutions = self.solutions
        if len(solutions) > 1:
            average = np.average(self.utilities, axis=0, weights=self.share)
            solutions = [*solutions, Solution(self.batch, average)]
        candidates = [solution.likeliest(wanted) for solution in solutions]
        logs = np.array([self.log_probability(routes) for routes in candidates])
        best = logs.argmax(axis=0) * len(wanted) + np.arange(len(wanted))
        return Routes.join(candidates).take(best), logs.max(axis=0)

    def flows(self, weight: Floats) -> Floats:
        """Expected trips on each link."""
        classes = zip(self.share, self.solutions, strict=True)
        return np.sum([link_flows(solution, share * weight) for share, solution in classes], axis=0)

    def expected(self, per_link: Floats) -> Floats:
        """Each trip's expected total of a link attribute."""
        classes = zip(self.solutions, self.utilities, strict=True)
        return self.share @ np.array([expected_totals(*one, per_link) for one in classes])

    def avoiding(self, turns: Flags, able: Ints) -> Iterator[tuple[Solution, Floats]]:
        """For each class, the routes of the `able` trips that make none of these turns, and each
        trip's chance of being of that class and taking one. They choose as if those were closed."""
        if not len(able):
            return
        batch = plan_batch(self.batch.turns, self.batch.pattern, self.batch.trips.take(able))
        for share, utility, every in zip(self.share, self.utilities, self.solutions, strict=True):
            rest = Solution(batch, np.where(turns, -np.inf, utility))
            yield rest, share * np.exp(np.minimum(rest.value - every.value[able], 0.0))


def can_avoid(mdp: Mdp, trips: Trips, turns: Flags, first_links: Flags) -> Flags:
    """Whether each trip has a route without these turns, and starts on none of these links. With
    neither, there is nothing to avoid."""
    if not (turns.any() or first_links.any()):
        return np.zeros(len(trips), np.bool_)
    return can_arrive(mdp.turns.without(turns), trips) & ~first_links[trips.origin]


def link_flows(solution: Solution, weight: Floats) -> Floats:
    turns, _, trips = solution.batch[:3]
    # The flows are differences, which rounding can take a hair below zero.
    entering = np.maximum(np.bincount(turns.target, solution.turn_flows(weight), turns.links), 0)
    return entering + np.bincount(trips.origin, weight, turns.links)


def expected_totals(solution: Solution, utility: Floats, per_link: Floats) -> Floats:
    """Each trip's expected total of a link attribute: the slope of its value along it."""
    batch = solution.batch
    if 0 < len(links := np.flatnonzero(per_link)) <= FEW_LINKS:
        return per_link[links] @ np.array([solution.passes(link) for link in links.tolist()])
    nudge = NUDGE / max(np.abs(per_link).mean(), 1e-9)
    nudged = Solution(batch, utility - nudge * per_link[batch.turns.target])
    return (solution.value - nudged.value) / nudge + per_link[batch.trips.origin]
