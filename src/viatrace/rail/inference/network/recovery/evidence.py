"""What the exits say for a train: the gain in log-likelihood from its surges, call by call."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.rail.inference.network.recovery.exits import EARLY_S, MINUTE_S, TICK_S, Exits

# A surge's size may stray from what its gap suggests as a gamma variable of this shape does.
SHAPE = 3.0
SIZING_STEPS = 4
# The sizes that a scan tries: these shares of the least, the middle and the most that is expected.
SMALL, LARGE = 0.45, 1.9
# Screening looks for a train at every so many ticks behind each, at this share of the usual size.
SCREEN_STRIDE, SCREEN_SIZE, SCREEN_PLACES = 4, 0.6, 75


class Stops(NamedTuple):
    """Calls of one run or of many. A surge's size is in seconds' worth of ready riders."""

    track: Ints
    time_s: Floats  # of arrival
    made: Flags
    least_s: Floats  # the size expected: from its own gap or the usual one, whichever is less
    most_s: Floats
    served: Floats  # the share of the track's riders who come from stations that it serves
    size_s: Floats
    gain: Floats

    def take(self, which: Ints | slice) -> "Stops":
        """A copy of some calls."""
        return Stops._make(column[which].copy() for column in self)


class Workspace(NamedTuple):
    visited: Flags  # by track: whether the train in hand has called there yet
    odds: Floats  # by entry of one surge


def new_workspace(exits: Exits) -> Workspace:
    return Workspace(np.zeros(len(exits.rate), np.bool_), np.zeros(np.diff(exits.start).max()))


@hot
def _first_after(exits: Exits, track: int, time_s: float) -> int:
    low, high = exits.start[track], exits.start[track + 1]
    while low < high:
        middle = (low + high) >> 1
        if exits.time_s[middle] < time_s:
            low = middle + 1
        else:
            high = middle
    return low


@hot
def surge(exits: Exits, track: int, first_s: float, last_s: float) -> range:
    """The entries that a train could explain, if it arrived between two times."""
    first = _first_after(exits, track, first_s + exits.reach_s[track, 0])
    return range(first, _first_after(exits, track, last_s + exits.reach_s[track, 1]))


@hot
def _part(exits: Exits, work: Workspace, entry: int, time_s: float) -> float:
    """What a second's worth of surge adds to an entry's ratio."""
    tick = int((exits.time_s[entry] - time_s + EARLY_S) / TICK_S)
    if not (work.visited[exits.board[entry]] and 0 <= tick < exits.density.shape[1]):
        return 0.0
    return exits.weight[entry] * exits.density[exits.row[entry], tick]


@hot
def _rate(exits: Exits, track: int, time_s: float) -> float:
    minute = int((time_s - exits.first_s) / MINUTE_S)
    return exits.rate[track, minute] if 0 <= minute < exits.rate.shape[1] else 0.0


@hot
def leave(work: Workspace, stops: Stops, first: int, end: int) -> None:
    for call in range(first, end):
        work.visited[stops.track[call]] = False


@kernel
def add_surges(
    exits: Exits, work: Workspace, stops: Stops, first: int, end: int, sign: float
) -> None:
    """Add one run's surges to the ratios, or take them away."""
    for call in range(first, end):
        if stops.made[call]:
            time_s, size_s = stops.time_s[call], sign * stops.size_s[call]
            for entry in surge(exits, stops.track[call], time_s, time_s):
                exits.ratio[exits.rider[entry]] += size_s * _part(exits, work, entry, time_s)
            work.visited[stops.track[call]] = True
    leave(work, stops, first, end)


@kernel
def weigh_surges(
    exits: Exits, work: Workspace, stops: Stops, first: int, end: int, resize: bool
) -> None:
    """Set the gain, and perhaps the size, of each surge of a run that is not in the ratios."""
    for call in range(first, end):
        stops.gain[call] = 0.0
        if not stops.made[call]:
            continue
        track, time_s, count = stops.track[call], stops.time_s[call], 0
        for entry in surge(exits, track, time_s, time_s):
            part = _part(exits, work, entry, time_s)
            if part > 0:
                work.odds[count] = part / exits.ratio[exits.rider[entry]]
                count += 1
        work.visited[track] = True
        least_s, most_s = stops.least_s[call], stops.most_s[call]
        rate, size_s = _rate(exits, track, time_s) * stops.served[call], np.sqrt(least_s * most_s)
        size_s = size_s if resize else stops.size_s[call]
        for _ in range(SIZING_STEPS * resize):
            riders = 0.0
            for k in range(count):
                riders += size_s * work.odds[k] / (1.0 + size_s * work.odds[k])
            expected_s = min(max(riders / (rate + 1e-12), least_s), most_s)
            size_s = (riders + SHAPE) / (rate + SHAPE / expected_s)
        gain = -rate * size_s - _misfit(size_s / min(max(size_s, least_s), most_s))
        for k in range(count):
            gain += np.log(1.0 + size_s * work.odds[k])
        stops.size_s[call], stops.gain[call] = size_s, gain
    leave(work, stops, first, end)


@hot
def _misfit(share: float) -> float:
    """The cost of a surge that is this share of the size expected."""
    return SHAPE * (share - 1.0 - np.log(share))


@kernel
def add_all(exits: Exits, work: Workspace, stops: Stops, run_start: Ints) -> None:
    for run in range(len(run_start) - 1):
        add_surges(exits, work, stops, run_start[run], run_start[run + 1], 1.0)


@kernel
def size_all(exits: Exits, work: Workspace, stops: Stops, run_start: Ints) -> None:
    """Fit each run's surges in turn, with all the others in the ratios."""
    for run in range(len(run_start) - 1):
        add_surges(exits, work, stops, run_start[run], run_start[run + 1], -1.0)
        weigh_surges(exits, work, stops, run_start[run], run_start[run + 1], True)
        add_surges(exits, work, stops, run_start[run], run_start[run + 1], 1.0)


@hot
def _spread(
    exits: Exits,
    work: Workspace,
    track: int,
    first_s: float,
    stride: int,
    sizes_s: Floats,
    logs: Floats,
) -> None:
    """[size, time]: the product of riders' gains, for a train at every `stride` ticks."""
    times = logs.shape[1]
    for size in range(len(sizes_s)):
        for time in range(times):
            logs[size, time] = 1.0
    for entry in surge(exits, track, first_s, first_s + times * stride * TICK_S):
        if not work.visited[exits.board[entry]]:
            continue
        row, tick = exits.row[entry], int((exits.time_s[entry] - first_s + EARLY_S) / TICK_S)
        low = max((tick - exits.span[row, 1]) // stride + 1, 0)
        high = min((tick - exits.span[row, 0]) // stride + 1, times)
        for size in range(len(sizes_s)):
            odds = sizes_s[size] * exits.weight[entry] / exits.ratio[exits.rider[entry]]
            for time in range(low, high):
                logs[size, time] *= 1.0 + odds * exits.density[row, tick - time * stride]


@kernel
def scan_times(exits: Exits, work: Workspace, stops: Stops, first_s: Floats, gains: Floats) -> None:
    """[call, tick]: roughly a run's gain at each time from `first_s`. It is not in the ratios."""
    products, sizes_s = np.empty((3, gains.shape[1])), np.empty(3)
    costs = -_misfit(SMALL), 0.0, -_misfit(LARGE)
    for call in range(len(first_s)):
        track, least_s, most_s = stops.track[call], stops.least_s[call], stops.most_s[call]
        sizes_s[0], sizes_s[1] = SMALL * least_s, np.sqrt(least_s * most_s)
        sizes_s[2] = LARGE * most_s
        _spread(exits, work, track, first_s[call], 1, sizes_s, products)
        work.visited[track] = True
        last_rate, empty = -1.0, 0.0
        for tick in range(gains.shape[1]):
            rate = _rate(exits, track, first_s[call] + tick * TICK_S) * stops.served[call]
            if rate != last_rate:
                last_rate, empty = rate, -SHAPE * np.log1p(rate * least_s / SHAPE)
            best = empty
            for size in range(3 if products[0, tick] > 1.0 else 0):
                riders = np.log(min(products[size, tick], 1e300))
                best = max(best, riders - rate * sizes_s[size] + costs[size])
            gains[call, tick] = best
    leave(work, stops, 0, len(first_s))


@kernel
def screen(exits: Exits, work: Workspace, stops: Stops, run_start: Ints) -> Floats:
    """[2, run]: the most gained on a stretch by dropping it, and by one at a fixed gap behind."""
    suspicion, size_s = np.zeros((2, len(run_start) - 1)), np.empty(1)
    step_s = SCREEN_STRIDE * TICK_S
    for run in range(len(run_start) - 1):
        first, end = run_start[run], run_start[run + 1]
        places = min(int(2.5 * stops.most_s[first:end].mean() / step_s) + 1, SCREEN_PLACES)
        products, running, absent = np.empty((1, places)), np.zeros(places), 0.0
        for call in range(first, end):
            if not stops.made[call]:
                continue
            track, first_s = stops.track[call], stops.time_s[call] + 2 * step_s
            size_s[0] = SCREEN_SIZE * stops.least_s[call]
            _spread(exits, work, track, first_s, SCREEN_STRIDE, size_s, products)
            work.visited[track] = True
            absent = max(absent - stops.gain[call], 0.0)
            suspicion[0, run] = max(suspicion[0, run], absent)
            for place in range(places):
                rate = _rate(exits, track, first_s + place * step_s) * stops.served[call]
                gain = np.log(min(products[0, place], 1e300)) - rate * size_s[0]
                running[place] = max(running[place] + gain, 0.0)
                suspicion[1, run] = max(suspicion[1, run], running[place])
        leave(work, stops, first, end)
    return suspicion


@kernel
def boarders(exits: Exits, work: Workspace, stops: Stops, leaves_s: Floats) -> Floats:
    """[(all, too late), call]: a placed run's direct riders from there, by when they entered."""
    counts, call_at = np.zeros((2, len(leaves_s))), np.zeros(len(work.visited), np.int64)
    for call in range(len(leaves_s)):
        if not stops.made[call]:
            continue
        time_s = stops.time_s[call]
        for entry in surge(exits, stops.track[call], time_s, time_s):
            part = _part(exits, work, entry, time_s)
            if part > 0 and not np.isnan(exits.entered_s[entry]):
                board = call_at[exits.board[entry]]
                chance = stops.size_s[call] * part / exits.ratio[exits.rider[entry]]
                counts[0, board] += chance
                counts[1, board] += chance * (exits.entered_s[entry] > leaves_s[board])
        work.visited[stops.track[call]], call_at[stops.track[call]] = True, call
    leave(work, stops, 0, len(leaves_s))
    return counts
