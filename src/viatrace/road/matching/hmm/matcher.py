"""The default matcher: a hidden Markov model over anchors, decoded by one search a step."""

from dataclasses import dataclass

import numpy as np

from viatrace.arrays import Records
from viatrace.jit import kernel
from viatrace.road.matching.hmm.anchors import Anchors, find_anchors
from viatrace.road.matching.hmm.candidates import Candidates, find_candidates
from viatrace.road.matching.hmm.costs import Costs
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.hmm.viterbi import decode
from viatrace.road.matching.paths import Paths
from viatrace.road.matching.protocol import Matcher
from viatrace.road.traces.trips import Traces

# A heading this far from the road's (as 1 − cosine, here 60°) is as wrong as any.
WRONG_HEADING = 0.5


@dataclass(frozen=True)
class Hmm(Matcher):
    measures_noise = wrong_ways = learns_costs = True

    trim_sigmas: float = 2.6

    def paths(self, roads: Roads, trips: Traces, noise: Records) -> tuple[Anchors, Paths]:
        anchors, candidates = weigh(roads, trips, noise)
        return anchors, decode(roads, anchors, candidates, roads.costs)


def weigh(roads: Roads, trips: Traces, noise: Records) -> tuple[Anchors, Candidates]:
    """What the search goes by. A neural matcher adds its own costs to these."""
    anchors = find_anchors(trips, noise, roads.costs)
    candidates = find_candidates(roads, anchors.items)
    _weigh_motion(roads.links, anchors.items, candidates, roads.costs)
    return anchors, candidates


def make(name: str, job: object) -> Hmm:
    return Hmm()


@kernel
def _weigh_motion(links: Records, anchors: Records, candidates: Candidates, costs: Costs) -> None:
    """Cost each candidate by the vehicle's heading and speed, and by having a fix at all."""
    for index in range(len(anchors)):
        anchor = anchors[index]
        has_heading = anchor.heading_x != 0 or anchor.heading_y != 0
        for at in range(candidates.start[index], candidates.start[index + 1]):
            candidate = candidates.items[at]
            candidate.cost = costs.tunnel * links[candidate.link].covered
            if has_heading:
                askew = 1 - anchor.heading_x * candidate.ux - anchor.heading_y * candidate.uy
                candidate.cost += costs.heading * min(askew / WRONG_HEADING, 1.0)
            if not np.isnan(anchor.speed_ms):
                share = anchor.speed_ms * links[candidate.link].brisk_s
                candidate.cost += costs.fast_fix * min(max(share - 1, 0.0), 1.0)
