"""Why a fix was left unmatched: a stray one, or a road missing from the map."""

import numpy as np

from viatrace.arrays import Records, run_of
from viatrace.road.traces.trips import Status, Traces

# Up to this many unmatched fixes in a row are strays, if they lie apart from the fixes around.
STRAY_FIXES = 3
STRAY_DETOUR = 1.3  # the way through one is this many times the way past it


def mark_strays(trips: Traces, points: Records) -> None:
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
    through_m = np.abs(place[off] - before) + np.abs(after - place[off])
    spike = (through_m > STRAY_DETOUR * np.abs(after - before)) & (low > first) & (high < last)
    stray = (spike & (high - low < STRAY_FIXES)) | ((low == high) & (last - first > 1))
    points["status"][off[stray]] = Status.OUTLIER
