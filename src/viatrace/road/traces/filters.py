"""Kernels that drop impossible fixes and cut a vehicle's day into trips.

Each works on traces: runs of fixes sorted by time, given by their `start`.
"""

import math

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, Records
from viatrace.jit import hot, kernel
from viatrace.road.traces.trips import Status

NOISE_ALLOWANCE_M = 120.0
# A jump that the trace does not come back from is kept, for the matcher to bridge or break at.
# It counts as this many dropped fixes: so up to 4 wild fixes go at an end, and 8 in the middle.
JUMP_COST = 4.5
LOOK_BACK = 10
LEAP_FACTOR, LEAP_M = 3.0, 40.0
TRIP_GAP_S = 600.0
NAMED_TRIP_GAP_S = 3600.0  # trip numbers are often used again, the next day or shift


@kernel
def drop_impossible(start: Ints, fixes: Records, top_ms: float, status: Ints) -> None:
    """Give a status to frozen fixes, second fixes at one time, and those no vehicle could reach."""
    cost, before = np.empty(len(fixes)), np.empty(len(fixes), np.int64)
    usable = np.empty(len(fixes), np.int64)
    for trace in range(len(start) - 1):
        _mark_repeats(fixes, start[trace], start[trace + 1], top_ms, status)
        count = 0
        for fix in range(start[trace], start[trace + 1]):
            if status[fix] == Status.MATCHED:
                usable[count] = fix
                count += 1
        _keep_best_chain(fixes, usable, count, cost, before, top_ms, status)


@hot
def _apart_m(fixes: Records, a: int, b: int) -> float:
    return math.sqrt((fixes[a].x - fixes[b].x) ** 2 + (fixes[a].y - fixes[b].y) ** 2)


@hot
def _reachable(fixes: Records, a: int, b: int, top_ms: float) -> bool:
    elapsed_s = fixes[b].time_s - fixes[a].time_s
    return _apart_m(fixes, a, b) <= top_ms * elapsed_s + NOISE_ALLOWANCE_M


@hot
def _leaps(fixes: Records, fix: int) -> bool:
    """Whether the step to a fix is far faster than the next: no way to pull away from a stop."""
    onward_ms = _apart_m(fixes, fix, fix + 1) / (fixes[fix + 1].time_s - fixes[fix].time_s + 1e-3)
    usual_m = onward_ms * (fixes[fix].time_s - fixes[fix - 1].time_s)
    return _apart_m(fixes, fix - 1, fix) > LEAP_FACTOR * usual_m + LEAP_M


@hot
def _mark_repeats(fixes: Records, first: int, end: int, top_ms: float, status: Ints) -> None:
    """A repeated position is a standing vehicle, unless it ends with a leap: then it froze."""
    run = first
    for fix in range(first + 1, end):
        if _apart_m(fixes, fix - 1, fix) == 0:
            if fixes[fix].time_s == fixes[fix - 1].time_s:
                status[fix] = Status.DUPLICATE
            continue
        if (
            fix > run + 1
            and fix + 1 < end
            and _leaps(fixes, fix)
            and _reachable(fixes, run, fix, top_ms)
        ):
            for repeat in range(run + 1, fix):
                if status[repeat] == Status.MATCHED:
                    status[repeat] = Status.FROZEN
        run = fix


@hot
def _keep_best_chain(
    fixes: Records,
    usable: Ints,
    count: int,
    cost: Floats,
    before: Ints,
    top_ms: float,
    status: Ints,
) -> None:
    """Keep the chain of fixes with the fewest drops and jumps; of equal chains, the shortest."""
    last, least, earlier = -1, np.inf, -1
    for k in range(count):
        cost[k], before[k] = k, -1
        if k and fixes[usable[k - 1]].time_s < fixes[usable[k]].time_s:
            earlier = k - 1
        for j in range(earlier, max(earlier - LOOK_BACK, -1), -1):
            if k - j - 1 >= cost[k]:
                break
            through = cost[j] + (k - j - 1) + 1e-9 * _apart_m(fixes, usable[j], usable[k])
            through += 0.0 if _reachable(fixes, usable[j], usable[k], top_ms) else JUMP_COST
            if through < cost[k]:
                cost[k], before[k] = through, j
        if cost[k] + (count - 1 - k) < least:
            last, least = k, cost[k] + (count - 1 - k)
    for k in range(count - 1, -1, -1):
        if k == last:
            last = before[k]
            continue
        time_s = fixes[usable[k]].time_s
        twin = k > 0 and fixes[usable[k - 1]].time_s == time_s
        twin |= k + 1 < count and fixes[usable[k + 1]].time_s == time_s
        status[usable[k]] = Status.DUPLICATE if twin else Status.OUTLIER


@kernel
def cut_trips(
    start: Ints,
    cuttable: Flags,
    fixes: Records,
    occupied: Ints,
    parked_m: float,
    status: Ints,
    begins: Flags,
) -> None:
    """Mark the fix that begins each trip, and the fixes of a vehicle parked between two.

    A trace that is not `cuttable` is cut only by a long silence.
    `occupied` is 1, 0 or -1 (unknown); a flicker of one row is mended in place.
    """
    for trace in range(len(start) - 1):
        first, end = start[trace], start[trace + 1]
        begins[first] = True
        if not cuttable[trace]:
            for fix in range(first + 1, end):
                silent = fixes[fix].time_s - fixes[fix - 1].time_s >= NAMED_TRIP_GAP_S
                begins[fix] = silent and not fixes[fix].untimed
            _mark_idle_parts(fixes, first, end, parked_m, status, begins)
            continue
        for fix in range(first + 1, end):
            if fixes[fix].time_s - fixes[fix - 1].time_s >= TRIP_GAP_S:
                begins[fix] = True
            elif occupied[fix] != occupied[fix - 1]:
                if occupied[fix] < 0 or (fix + 1 < end and occupied[fix + 1] == occupied[fix - 1]):
                    occupied[fix] = occupied[fix - 1]
                else:
                    begins[fix] = occupied[fix - 1] >= 0
        _mark_parked(fixes, first, end, parked_m, status, begins)


@hot
def _mark_idle_parts(
    fixes: Records, first: int, end: int, within_m: float, status: Ints, begins: Flags
) -> None:
    """Where a silence cuts a named trip, a part that goes nowhere is no trip, if another does."""
    moves = False
    for marking in range(2):
        low = first
        while low < end:
            high, idle = low + 1, True
            while high < end and not begins[high]:
                idle &= _apart_m(fixes, low, high) <= within_m
                high += 1
            moves |= not idle
            if marking and moves and idle:
                for fix in range(low, high):
                    status[fix] = Status.PARKED
            low = high


@hot
def _mark_parked(
    fixes: Records, first: int, end: int, within_m: float, status: Ints, begins: Flags
) -> None:
    """Find long stands. One trip keeps a stand's first fix, and the next trip its last."""
    stand = first
    while stand < end:
        x, y, count, last, fix = fixes[stand].x, fixes[stand].y, 1, stand, stand + 1
        while fix < end and fix - last <= 3:  # noise may throw a fix or two outside
            if (fixes[fix].x - x) ** 2 + (fixes[fix].y - y) ** 2 <= within_m**2:
                count, last = count + 1, fix
                x, y = x + (fixes[fix].x - x) / count, y + (fixes[fix].y - y) / count
            fix += 1
        if fixes[last].time_s - fixes[stand].time_s >= TRIP_GAP_S:
            # The vehicle was still rolling in, or already out, while it neared or left the spot.
            while stand < last and _nearer(fixes, stand + 1, stand, x, y):
                stand += 1
            while stand < last and _nearer(fixes, last - 1, last, x, y):
                last -= 1
            for fix in range(stand + 1, last):
                status[fix] = Status.PARKED
            begins[last] = True
        stand = last + 1


@hot
def _nearer(fixes: Records, a: int, b: int, x: float, y: float) -> bool:
    close_in_time = abs(fixes[a].time_s - fixes[b].time_s) < TRIP_GAP_S
    a_m2 = (fixes[a].x - x) ** 2 + (fixes[a].y - y) ** 2
    b_m2 = (fixes[b].x - x) ** 2 + (fixes[b].y - y) ** 2
    return close_in_time and a_m2 < b_m2
