"""Anchors: the fixes of a trip, with those that noise cannot tell apart averaged into one.

That removes stops and the false loops they cause, and saves time.
"""

import math
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, Record, Records, record
from viatrace.jit import hot, kernel
from viatrace.road.matching.hmm.costs import Costs
from viatrace.road.matching.hmm.stands import next_stand
from viatrace.road.traces.filters import TRIP_GAP_S
from viatrace.road.traces.trips import Traces

# Per trip. `drift` is the share of the variance that persists, fading over `drift_s`.
NOISE = record(sigma_m=np.float64, drift=np.float64, drift_s=np.float64)
ANCHOR = record(
    x=np.float64,
    y=np.float64,
    time_s=np.float64,  # midway between its first and last fix
    span_s=np.float32,
    trace_m=np.float64,  # believable distance from the trip's start
    scatter_m2=np.float32,  # of a stand's fixes about it, in each axis; zero for other anchors
    silence=np.float32,  # cost of having been in the open for the fixes missed before it
    first_fix=np.int32,
    fixes=np.int32,
    white_m2=np.float32,  # variance of the error that is new in this anchor
    drift_m2=np.float32,
    drift_s=np.float32,
    reach_m=np.float32,  # how far away its road may be
    heading_x=np.float32,  # unit vector, or zero
    heading_y=np.float32,
    speed_ms=np.float32,  # as the receiver states it, or NaN
    peak_ms=np.float32,  # the fastest step around it; infinite if steps are too long to tell
    weight=np.float32,  # of the distance to a road, against the candidates' own costs
    step_s=np.float32,  # the longer of the steps to it and from it
    choices=np.int32,  # its candidates
    access=np.float32,  # share of an ordinary turn's cost that is waived on the way to it
    skip=np.float32,  # cost of leaving it unmatched
)
STANDING_MS, STATED_STEP_S = 0.5, 10.0
# A receiver's heading is noise below walking pace.
HEADING_MS = 2.0
# A step may be this much faster than both its neighbours, and still count as distance driven.
SURGE_MS = 8.0
LONGEST_STEP_S = 240.0
PEAK_STEPS, PEAK_STEP_S = 4, 20.0
# The way through a spike is this many times the way past it, plus a distance and some noise.
SPIKE_DETOUR, SPIKE_M, SPIKE_SIGMAS = 1.6, 100.0, 4.0


class Anchors(NamedTuple):
    start: Ints  # (trips + 1,)
    items: Records

    def parked(self) -> Flags:
        """The trips that are one long stand."""
        return (np.diff(self.start) == 1) & (self.items["span_s"][self.start[:-1]] >= TRIP_GAP_S)


def find_anchors(trips: Traces, noise: Records, costs: Costs) -> Anchors:
    """Group each trip's fixes, whose speeds are in metres a second, under anchors."""
    anchors = Anchors(np.zeros(len(trips.start), np.int64), np.zeros(len(trips.fixes), ANCHOR))
    _find_anchors(trips, noise, costs, anchors)
    return Anchors(anchors.start, anchors.items[: anchors.start[-1]])


def spikes(x: Floats, y: Floats, trip: Ints, sigma_m: Floats | float) -> Flags:
    """The fixes that lie far from both their neighbours."""
    place = x + 1j * y
    before, after = np.roll(place, 1), np.roll(place, -1)
    through_m, past_m = np.abs(place - before) + np.abs(after - place), np.abs(after - before)
    inside = (np.roll(trip, 1) == trip) & (np.roll(trip, -1) == trip)
    inside[[0, -1]] = False
    return inside & (through_m > SPIKE_DETOUR * past_m + SPIKE_M + SPIKE_SIGMAS * sigma_m)


@kernel
def _find_anchors(trips: Traces, noise: Records, costs: Costs, anchors: Anchors) -> None:
    fixes, items = trips.fixes, anchors.items
    for trip in range(len(noise)):
        within_m = max(costs.merge_m, costs.merge_sigmas * noise[trip].sigma_m)
        first = count = anchors.start[trip]
        for fix in range(trips.start[trip], trips.start[trip + 1]):
            new = items[count]
            new.x, new.y, new.first_fix, new.fixes = fixes[fix].x, fixes[fix].y, fix, 1
            new.time_s, new.scatter_m2 = fixes[fix].time_s, 0.0
            count += 1
            # A group's mean can settle next to the group before, after one stray fix parted them.
            while count > first + 1 and _together(
                items[count - 2], items[count - 1], fixes, within_m, costs
            ):
                _absorb(items[count - 2], items[count - 1])
                count -= 1
        if costs.merge_m:
            count = _merge_stands(items, first, count, costs)
        anchors.start[trip + 1] = count
        for anchor in range(first, count):
            _describe(items[anchor], fixes, noise[trip], costs)
        _measure_trace(items, first, count)
        _cost_skips(items, first, count, costs)
        if fixes[trips.start[trip]].untimed:
            for anchor in range(first, count):
                # A made-up time grows with the distance, so it would vouch for any spike.
                items[anchor].peak_ms, items[anchor].skip = np.inf, costs.untimed_skip
        else:
            _cost_silences(items, first, count, fixes, costs)


@hot
def apart_m(a: Record, b: Record) -> float:
    return math.sqrt((a.x - b.x) ** 2 + (a.y - b.y) ** 2)


@hot
def _together(a: Record, b: Record, fixes: Records, within_m: float, costs: Costs) -> bool:
    after, before = fixes[b.first_fix], fixes[b.first_fix - 1]
    if max(after.speed, before.speed) < STANDING_MS and not math.isnan(before.speed):
        # The receiver says that it stands. In a long step it may have moved up a queue.
        no_time = after.time_s - before.time_s <= STATED_STEP_S
        within_m = max(2 * within_m, 2 * costs.stand_m * no_time * (within_m > 0))
    return apart_m(a, b) < within_m


@hot
def _absorb(a: Record, b: Record) -> None:
    a.fixes += b.fixes
    a.x += (b.x - a.x) * b.fixes / a.fixes
    a.y += (b.y - a.y) * b.fixes / a.fixes
    a.time_s += (b.time_s - a.time_s) * b.fixes / a.fixes


@hot
def _merge_stands(items: Records, first: int, end: int, costs: Costs) -> int:
    """Make one anchor of each stand, and return where the anchors now end."""
    count = at = first
    while at < end:
        low, high = next_stand(items, at, end, costs)
        for anchor in range(at, high):
            if anchor > low:
                _absorb(items[count - 1], items[anchor])
            else:
                items[count] = items[anchor]
                count += 1
        at = high
    return count


@hot
def _describe(anchor: Record, fixes: Records, noise: Record, costs: Costs) -> None:
    last = anchor.first_fix + anchor.fixes - 1
    anchor.time_s = (fixes[anchor.first_fix].time_s + fixes[last].time_s) / 2
    anchor.span_s = fixes[last].time_s - fixes[anchor.first_fix].time_s
    middle = fixes[(anchor.first_fix + last) // 2]
    variance = scatter_m2 = 0.0
    for fix in range(anchor.first_fix, last + 1):
        accuracy = fixes[fix].accuracy  # relative to the fleet's
        variance += (noise.sigma_m * (accuracy if accuracy > 0 else 1.0)) ** 2 / anchor.fixes
        scatter_m2 += (fixes[fix].x - anchor.x) ** 2 + (fixes[fix].y - anchor.y) ** 2
    scatter_m2 /= 2 * anchor.fixes
    averaged = max(1 / anchor.fixes, costs.merged_floor)
    anchor.white_m2 = variance * (1 - noise.drift) * averaged + costs.map_error_m**2
    # Fixes that were merged only for being near each other scatter less than this.
    if scatter_m2 > variance + costs.merge_m**2 / 2:
        anchor.scatter_m2 = scatter_m2
        anchor.white_m2 += costs.stand_error * scatter_m2
    anchor.drift_m2, anchor.drift_s = variance * noise.drift, noise.drift_s
    sigma_m = math.sqrt(anchor.white_m2 + anchor.drift_m2)
    anchor.reach_m = (
        costs.reach_m + costs.reach_sigmas * sigma_m + costs.drift_reach_m * noise.drift
    )
    anchor.speed_ms, anchor.weight = middle.speed, 1.0
    moving = middle.speed > HEADING_MS or (math.isnan(middle.speed) and anchor.fixes <= 2)
    if moving and not math.isnan(middle.heading):
        anchor.heading_x = math.sin(math.radians(middle.heading))
        anchor.heading_y = math.cos(math.radians(middle.heading))


@hot
def _step_ms(items: Records, to: int, first: int, end: int) -> float:
    if to <= first or to >= end:
        return 0.0
    return apart_m(items[to - 1], items[to]) / (items[to].time_s - items[to - 1].time_s)


@hot
def _measure_trace(items: Records, first: int, end: int) -> None:
    for to in range(first + 1, end):
        for near in range(max(first + 1, to - PEAK_STEPS), min(end, to + PEAK_STEPS + 1)):
            items[to].peak_ms = max(items[to].peak_ms, _step_ms(items, near, first, end))
        if items[to].time_s - items[to - 1].time_s > PEAK_STEP_S + items[to].span_s:
            items[to].peak_ms = np.inf
        around_ms = max(_step_ms(items, to - 1, first, end), _step_ms(items, to + 1, first, end))
        speed_ms = _step_ms(items, to, first, end)
        if end - first > 2:
            speed_ms = min(speed_ms, around_ms + SURGE_MS)
        elapsed_s = items[to].time_s - items[to - 1].time_s
        items[to].trace_m = items[to - 1].trace_m + speed_ms * elapsed_s


@hot
def _gap_s(a: Record, b: Record) -> float:
    """From one anchor's last fix to the next one's first."""
    return max(b.time_s - a.time_s - (a.span_s + b.span_s) / 2, 0.0)


@hot
def _cost_silences(items: Records, first: int, end: int, fixes: Records, costs: Costs) -> None:
    """Fixes that are missed, at the rate of those around them, are evidence for a tunnel."""
    low, high = items[first].first_fix, items[end - 1].first_fix + items[end - 1].fixes - 1
    mean_s = (fixes[high].time_s - fixes[low].time_s) / (high - low)
    for anchor in range(first + 1, end if high > low + 1 else first):
        fix = items[anchor].first_fix
        before_s = fixes[fix - 1].time_s - fixes[max(fix - 2, low)].time_s
        after_s = fixes[min(fix + 1, high)].time_s - fixes[fix].time_s
        usual_s = min(mean_s, max(before_s, after_s, 1.0))
        missed = (fixes[fix].time_s - fixes[fix - 1].time_s) / usual_s - 1
        items[anchor].silence = min(costs.silence * missed, costs.most_silence) * (missed > 0.5)
        items[anchor].skip += items[anchor].silence  # or leaving it out would evade that


@hot
def _cost_skips(items: Records, first: int, end: int, costs: Costs) -> None:
    """The longer the steps around a fix, the further a true route may have strayed to reach it."""
    for anchor in range(first, end):
        before, after = items[max(anchor - 1, first)], items[min(anchor + 1, end - 1)]
        moving_s = after.time_s - before.time_s - items[anchor].span_s
        moving_s -= (before.span_s + after.span_s) / 2
        step_s = min(max(moving_s, 0.0) / 2, LONGEST_STEP_S)
        within_m = min(before.trace_m, items[end - 1].trace_m - items[anchor].trace_m)
        items[anchor].access = costs.access * (within_m < costs.access_m)
        items[anchor].step_s = max(_gap_s(before, items[anchor]), _gap_s(items[anchor], after))
        items[anchor].skip = costs.skip + costs.skip_second * step_s + costs.skip_square * step_s**2
