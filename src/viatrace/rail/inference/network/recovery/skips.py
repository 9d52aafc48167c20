"""Stops that trains passed: nobody left or boarded there, though riders did before and after."""

from collections.abc import Iterator

import numpy as np

from viatrace.arrays import Floats, Ints, totals
from viatrace.jit import kernel
from viatrace.rail.inference.network.recovery import evidence
from viatrace.rail.inference.network.recovery.day import ExitDay
from viatrace.rail.inference.network.recovery.evidence import SHAPE
from viatrace.rail.inference.network.recovery.exits import MINUTE_S, moving_mean

# In log-likelihood: the cost of a stretch of skipped calls, and of each call in it.
SKIPPING, SKIPPED = 16.0, 0.3
# A platform's usual riders are those of so many minutes before or after, whichever are fewer.
USUAL_MIN = 91
# Stops were made if so many boarded there, on average. Only the exit gates were shut.
BOARDERS = 0.4


def find_skips(day: ExitDay) -> Ints:
    """The calls that were not made: by train after train at one stop, or one train at several."""
    stops, order = day.stops, day.arrivals[0]
    usual, now = _rates(day) * stops.served * stops.least_s
    seen = np.maximum(stops.gain + SHAPE * np.log1p(now / SHAPE), 0)
    silence = SHAPE * np.log1p(usual / SHAPE) - 2 * seen - SKIPPED
    # The train must be seen to come out on the other side.
    gain = np.cumsum(stops.gain * (silence < 0))
    onward = gain[day.run_start[day.run + 1] - 1] - gain
    first = day.run_start[day.run] == np.arange(len(gain))
    silence[(onward <= 0) | first] = -1.0
    skips = [
        calls
        for along, group in ((order, stops.track), (np.arange(len(gain)), day.run))
        for calls in _stretches(along[stops.made[along]], group, silence)
        if _boarded(day, calls) < BOARDERS * len(calls)
    ]
    found = np.unique(np.concatenate([np.zeros(0, np.int64), *skips]))
    return found[(onward[found] > 0) & ~first[found]]


def _rates(day: ExitDay) -> Floats:
    """[(usual, now), call]: ready riders a second, at its track."""
    rate, half = day.exits.rate, USUAL_MIN // 2

    def usual(values: Floats) -> Floats:
        mean = moving_mean(np.pad(values, [(0, 0), (half, half)]), USUAL_MIN)
        return np.minimum(mean[:, : -2 * half], mean[:, 2 * half :])

    network = rate.sum(axis=0, keepdims=True)
    working = np.minimum(network / (usual(network) + 1e-12), 1)  # no taps at all show nothing
    minute = ((day.stops.time_s - day.exits.first_s) // MINUTE_S).astype(np.int64)
    at = day.stops.track, minute.clip(0, rate.shape[1] - 1)
    return np.stack([np.maximum(usual(rate) * working, rate)[at], rate[at]])


def _stretches(calls: Ints, group: Ints, scores: Floats) -> Iterator[Ints]:
    """The runs of consecutive calls of one group whose scores add up to a skip."""
    label = _label(group[calls], scores[calls])
    for each in np.flatnonzero(totals(label, scores[calls])[1:] > SKIPPING) + 1:
        yield calls[label == each]


@kernel
def _label(group: Ints, scores: Floats) -> Ints:
    """Number the stretches of greatest sum from 1, and the rest 0."""
    label, count = np.zeros(len(group), np.int64), 0
    first, total, best, marked = 0, 0.0, 0.0, 0
    for place in range(len(group)):
        if total <= max(best - SKIPPING, 0.0) or group[place] != group[first]:
            first, marked, total, best, count = place, place, 0.0, 0.0, count + 1
        total += scores[place]
        if total > best:
            label[marked : place + 1] = count
            best, marked = total, place + 1
    return label


def _boarded(day: ExitDay, calls: Ints) -> float:
    riders = 0.0
    for run in np.unique(day.run[calls]):
        first, end = day.run_start[run : run + 2]
        stops = day.stops.take(slice(first, end))
        counts = evidence.boarders(day.exits, day.work, stops, stops.time_s)[0]
        riders += counts[calls[day.run[calls] == run] - first].sum()
    return riders
