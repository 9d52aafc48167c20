"""A trained network as a matcher: its probabilities steer the HMM's search, then place fixes."""

from dataclasses import dataclass

import numpy as np
from torch import nn

from viatrace.arrays import Flags, Records
from viatrace.road.matching.hmm.anchors import Anchors
from viatrace.road.matching.hmm.matcher import weigh
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.hmm.viterbi import decode
from viatrace.road.matching.neural.design import Design
from viatrace.road.matching.neural.evidence import Beliefs, LinkGraph
from viatrace.road.matching.neural.features import gather_evidence
from viatrace.road.matching.neural.fitting import link_probabilities
from viatrace.road.matching.neural.links import describe_links
from viatrace.road.matching.neural.pinning import at_rest, pin_fixes
from viatrace.road.matching.neural.steering import ODDS_POWER, steer
from viatrace.road.matching.neural.timing.course import lay_course
from viatrace.road.matching.neural.traces import Trace, read_trace
from viatrace.road.matching.paths import Paths
from viatrace.road.matching.protocol import Matcher
from viatrace.road.network.arrays import Graph
from viatrace.road.traces.trips import Traces


@dataclass
class NeuralMatcher(Matcher):
    wrong_ways = True

    model: nn.Module
    design: Design
    # The last graph that was seen, described. Mending the map makes another.
    described: tuple[Graph, LinkGraph] | None = None

    @property
    def trim_sigmas(self) -> float:
        """Timing has weighed the end links, so one that it gives a fix is kept."""
        return 0.0 if self.design.timing else 0.5

    def paths(self, roads: Roads, trips: Traces, noise: Records) -> tuple[Anchors, Paths]:
        """The connected paths that agree best with the network, with an anchor for each fix."""
        anchors, candidates = weigh(roads, trips, noise)
        resting = at_rest(anchors, noise)
        still = _held_still(trips, anchors.items, resting)
        trace = read_trace(still, noise, roads.costs, self.design.long_steps)
        trace.timed[np.repeat(resting, anchors.items["fixes"])] = False
        beliefs = self.beliefs(roads, trace)
        steer(beliefs, self.design, noise, anchors, resting, candidates, len(roads.links))
        paths = decode(roads, anchors, candidates, roads.costs)
        paths.legs["odds"] **= ODDS_POWER
        course = lay_course(roads, trace, anchors, paths) if self.design.timing else None
        return pin_fixes(beliefs, trips, anchors, resting, paths, course)

    def beliefs(self, roads: Roads, trace: Trace) -> Beliefs:
        evidence, listed = gather_evidence(roads, trace, self.design.shortlist)
        stretches = np.arange(len(evidence.stretch_start) - 1)
        probability = link_probabilities(self.model, evidence, self._graph(roads), stretches)
        return Beliefs(listed.start, listed.entries, probability)

    def _graph(self, roads: Roads) -> LinkGraph:
        last = self.described
        if last is None or last[0] is not roads.graph:
            last = self.described = roads.graph, describe_links(roads)
        return last[1]


def _held_still(trips: Traces, anchors: Records, resting: Flags) -> Traces:
    """Fixes at rest moved to their mean, or the network would follow their wandering."""
    fixes, moved = trips.fixes.copy(), np.repeat(resting, anchors["fixes"])
    for name in ("x", "y"):
        fixes[name][moved] = np.repeat(anchors[name][resting], anchors["fixes"][resting])
    return trips._replace(fixes=fixes)
