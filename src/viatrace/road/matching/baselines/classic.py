"""The road paper's two classic baselines, with parameters that follow the estimated noise.

FMM (Yang and Gidófalvi 2018) multiplies a Gaussian emission by straight-line over path distance.
It looks paths up in a table made beforehand; the same shortest paths are found here when needed.
ST-Matching (Lou et al. 2009) adds up the product of those two and a likeness of speeds.
"""

from dataclasses import dataclass

import numpy as np

from viatrace.arrays import Records, run_of
from viatrace.road.matching.baselines.pairwise import Rules, decode_pairwise
from viatrace.road.matching.hmm.anchors import Anchors, find_anchors, spikes
from viatrace.road.matching.hmm.candidates import find_candidates
from viatrace.road.matching.hmm.costs import EVERY_FIX
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.paths import Paths
from viatrace.road.matching.protocol import Matcher
from viatrace.road.traces.trips import Traces

# These scored best for both methods, over simulations at 5 to 30 s.
ERROR_SIGMAS = 5.0  # the width of the emission, as a multiple of the noise
BACK_SIGMAS = 8.0  # a step back along a link, up to this multiple of it, is taken as standing
CANDIDATES = 32
LEAST_NOISE_M = 5.0


@dataclass(frozen=True)
class Classic(Matcher):
    spatio_temporal: bool
    trim_sigmas: float = 2.0

    def paths(self, roads: Roads, trips: Traces, noise: Records) -> tuple[Anchors, Paths]:
        anchors = find_anchors(trips, noise, EVERY_FIX)
        items, trip = anchors.items, run_of(anchors.start)
        sigma_m = np.maximum(noise["sigma_m"], LEAST_NOISE_M)[trip]
        # Neither method can skip a fix, so spikes go first.
        items["reach_m"] *= ~spikes(items["x"], items["y"], trip, sigma_m)
        found = find_candidates(roads, items, CANDIDATES)
        distance_m = np.hypot(found.items["left_m"], found.items["ahead_m"])
        own = -0.5 * (distance_m / (ERROR_SIGMAS * sigma_m[run_of(found.start)])) ** 2
        own = np.exp(own) if self.spatio_temporal else own
        rules = Rules(own, BACK_SIGMAS * sigma_m, self.spatio_temporal)
        return anchors, decode_pairwise(roads, anchors, found, rules)


def make(name: str, job: object) -> Classic:
    return Classic(spatio_temporal=name == "st")
