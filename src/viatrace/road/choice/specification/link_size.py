"""Link size (Fosgerau, Frejinger and Karlström, 2013): a recursive logit's measure of overlap.

It is a link's expected flow from one trip between the same ends, under a reference model.
"""

from collections.abc import Mapping

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError
from viatrace.road.choice.exact.solution import Solution, plan_batch
from viatrace.road.choice.features.table import Feature, PairValues
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.mixture import link_flows
from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.road.routing.routes import NO_HOUR, Trips

LINK_SIZE = Feature("link_size", "overlap", "a link that all the other routes use too")
REFERENCE = {"time_min": -2.5, "left_turn": -1.0, "links": -0.4, "u_turn": -20, "banned_turn": -20}
LEAST_FLOW = 1e-7
# Each pair of ends costs a factorisation. These bound pairs × links: where they are solved again
# and again, as in a fit, and where they are solved a few times.
MOST_REPEATED, MOST_ONCE = 20_000_000, 100_000_000


class LinkSizes:
    """Found for each pair of ends when first asked for, on every turn of the network."""

    def __init__(self, mdp: Mdp, reference: Mapping[str, float]) -> None:
        coefficients = np.array([[reference.get(name, 0.0) for name in mdp.features.names]])
        model = RecursiveLogit(coefficients, np.ones(1)).suited_to(mdp)[0]
        self.turns, self.pattern, self.utility = mdp.turns, mdp.pattern, model.utility(mdp, 0)
        self.found: dict[int, tuple[Ints, Floats]] = {}

    @property
    def values(self) -> PairValues:
        return PairValues(self, self.turns.target)

    def __call__(self, pair: int) -> Floats:
        size = np.zeros(self.turns.links)
        if pair:
            if pair not in self.found:
                ends = np.array(divmod(pair - 1, self.turns.links))
                trip = Trips(ends[:1], ends[1:], np.array([NO_HOUR]))
                solution = Solution(plan_batch(self.turns, self.pattern, trip), self.utility)
                flow = link_flows(solution, np.ones(1))
                self.found[pair] = np.flatnonzero(flow > LEAST_FLOW), flow[flow > LEAST_FLOW]
            size[self.found[pair][0]] = self.found[pair][1]
        return size


def require_few_pairs(mdp: Mdp, trips: Trips, most: int) -> None:
    if not mdp.features.paired:
        return
    pairs, links = len(np.unique(mdp.context(trips))), mdp.turns.links
    if pairs * links > most:
        raise InputError(
            f"Link size solves the whole network for each pair of ends. On {links:,} links it "
            f"takes {most // links:,} pairs, and these trips have {pairs:,}. Cut the map to their "
            "area, or learn without link_size: the effects of the mixed model allow for overlap."
        )
