"""Why a fix was left unmatched: a stray one, a road missing from the map, or the wrong way."""

import numpy as np

from viatrace.arrays import Flags, Ints, Records, run_of
from viatrace.road.matching.hmm.anchors import ANCHOR
from viatrace.road.matching.hmm.candidates import find_candidates
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.traces.trips import Status, Traces

# Up to this many unmatched fixes in a row are strays, if they lie apart from the fixes around.
STRAY_FIXES = 3
AGAINST = -0.7  # cosine between the vehicle's direction and the link's


def give_reasons(roads: Roads, trips: Traces, points: Records, noise: Records) -> None:
    """Refine the status of the `OFF_NETWORK` points, in place."""
    off = np.flatnonzero(points["status"] == Status.OFF_NETWORK)
    if not len(off):
        return
    trip = np.searchsorted(trips.start, off, "right") - 1
    first, last = trips.start[trip], trips.start[trip + 1] - 1
    start = np.append(np.flatnonzero((np.diff(off, prepend=-2) > 1) | (off == first)), len(off))
    run = run_of(start)
    low, high = off[start[:-1]][run], off[start[1:] - 1][run]
    place = trips.fixes["x"] + 1j * trips.fixes["y"]
    before, after = place[np.maximum(low - 1, first)], place[np.minimum(high + 1, last)]
    # A stray is a spike: the way through it is much longer than the way past it.
    through_m = np.abs(place[off] - before) + np.abs(after - place[off])
    spike = (through_m > 1.3 * np.abs(after - before)) & (low > first) & (high < last)
    stray = (spike & (high - low < STRAY_FIXES)) | ((low == high) & (last - first > 1))
    moved = place[np.minimum(off + 1, last)] - place[np.maximum(off - 1, first)]
    wrong = _against_one_way(roads, trips.fixes.take(off), moved, noise["sigma_m"][trip]) & ~spike
    points["status"][off[stray]] = Status.OUTLIER
    points["status"][off[wrong]] = Status.WRONG_WAY


def _against_one_way(roads: Roads, fixes: Records, moved: Ints, sigma_m: Records) -> Flags:
    anchors = np.zeros(len(fixes), ANCHOR)
    anchors["x"], anchors["y"], anchors["reach_m"] = fixes["x"], fixes["y"], 8 + 2.5 * sigma_m
    start, near = find_candidates(roads, anchors)
    fix = run_of(start)
    along = (moved.real[fix] * near["ux"] + moved.imag[fix] * near["uy"]) / (
        np.abs(moved[fix]) + 1e-9
    )
    against, with_it = (
        np.bincount(fix, way, len(fixes)) > 0 for way in (along < AGAINST, along > -AGAINST)
    )
    return against & ~with_it
