"""The road paper's two classic baselines, with parameters that follow the estimated noise.

FMM (Yang and Gidófalvi 2018) multiplies a Gaussian emission by straight-line over path distance.
It looks paths up in a table made beforehand; the same shortest paths are found here when needed.
ST-Matching (Lou et al. 2009) adds up the product of those two and a likeness of speeds.
"""

from dataclasses import dataclass

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, Records, run_of
from viatrace.road.matching.baselines.pairwise import Rules, decode_pairwise
from viatrace.road.matching.hmm.anchors import Anchors, find_anchors
from viatrace.road.matching.hmm.candidates import find_candidates
from viatrace.road.matching.hmm.costs import COSTS
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.paths import Paths
from viatrace.road.matching.protocol import Matcher
from viatrace.road.traces.trips import Traces

SPIKE_DETOUR, SPIKE_M, SPIKE_SIGMAS = 1.6, 100.0, 4.0
EVERY_FIX = COSTS._replace(merge_m=0.0, merge_sigmas=0.0)


@dataclass(frozen=True)
class Classic(Matcher):
    """The defaults scored best for both methods, over simulations at 5 to 30 s."""

    spatio_temporal: bool
    error_sigmas: float = 5.0
    """The width of the emission, as a multiple of the noise."""
    back_sigmas: float = 8.0
    """A step back along a link, up to this multiple of the noise, is taken as standing."""
    candidates: int = 32
    trim_sigmas: float = 2.0

    def paths(self, roads: Roads, trips: Traces, noise: Records) -> tuple[Anchors, Paths]:
        anchors = find_anchors(trips, noise, EVERY_FIX)
        sigma_m = np.maximum(noise["sigma_m"], 5.0)[run_of(anchors.start)]
        anchors.items["reach_m"] *= ~spikes(
            anchors.items["x"], anchors.items["y"], run_of(anchors.start), sigma_m
        )
        found = find_candidates(roads, anchors.items, self.candidates)
        distance_m = np.hypot(found.items["left_m"], found.items["ahead_m"])
        own = -0.5 * (distance_m / (self.error_sigmas * sigma_m[run_of(found.start)])) ** 2
        own = np.exp(own) if self.spatio_temporal else own
        rules = Rules(own, self.back_sigmas * sigma_m, self.spatio_temporal)
        return anchors, decode_pairwise(roads, anchors, found, rules)


def make(name: str, job: object) -> Classic:
    return Classic(spatio_temporal=name == "st")


def spikes(x: Floats, y: Floats, trip: Ints, sigma_m: Floats | float) -> Flags:
    """Fixes far from both neighbours. Neither method can skip a fix, so these go first."""
    place = x + 1j * y
    before, after = np.roll(place, 1), np.roll(place, -1)
    through_m, past_m = np.abs(place - before) + np.abs(after - place), np.abs(after - before)
    inside = (np.roll(trip, 1) == trip) & (np.roll(trip, -1) == trip)
    inside[[0, -1]] = False
    return inside & (through_m > SPIKE_DETOUR * past_m + SPIKE_M + SPIKE_SIGMAS * sigma_m)
