"""Random effects on the logarithm of a mean time, fitted by quasi-Poisson backfitting.

A time's variance is taken as `noise_s` times its mean. Such a fit keeps the totals, as routes need.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.road.link_times.clock import HOUR_ROWS, PEAKS, day_type_of, hour_of_day
from viatrace.road.link_times.groups import Groups
from viatrace.road.routing.routes import HOURS

LONGEST_STEP = 1.0  # of Newton's method, in the logarithm
# A spread that adapts counts its usual value as so many groups, and stays in this range of it.
SPREAD_GROUPS, SPREAD_RANGE = 4, (0.15, 2.0)
PLAIN_DEVIATIONS = 3.5  # of the noise, beyond which a difference is no accident
# The city's level strays this far from a usual day, and remembers itself for about so many hours.
LEVEL_SPREAD, LEVEL_MEMORY_H = 0.1, 1.2
HOUR_JITTER, SLOT_JITTER = 0.07, 0.02  # so that it can follow a sudden change
# On that day the peaks and the daytime are slower than the rest, by a mean and a spread.
SHAPE_MEAN, SHAPE_SPREAD, PEAK_WIDTH_H, MIDDAY_H = 0.1, 0.2, 1.3, 13.5
SHARED_BY_DAY_TYPES = 0.5
# A trip's links are slow or quick together, so their total is this many times as noisy.
TRIP_NOISE = 4.0
FADE_H = 0.5  # the half-life of congestion after the last data of an evening
LINK_SPREAD = 0.15  # of one link about the level, so that a few links cannot speak for the city


class Effect:
    """One value for each group, with a normal prior of a given `spread`.

    If it `adapts`, the spread follows the data, and a group that plainly stands out is let go.
    """

    def __init__(self, group: Ints, size: int, spread: float, adapts: bool = False) -> None:
        self.group = group  # of each observation
        self.value: Floats = np.zeros(size)
        self.spread, self.usual_spread, self.adapts = spread, spread, adapts

    def update(
        self, seen_s: Floats, mean_s: Floats, noise_s: float, by: Floats | None = None
    ) -> Floats:
        """Take a Newton step, and return what it multiplies each observation's mean by.

        With `by`, the effect is a slope on it.
        """
        group, size = self.group, len(self.value)
        variance: Floats | float = self.spread**2
        # Curvature halfway to the observation keeps a long step from overshooting.
        if by is None:
            seen_s, mean_s = totals(group, seen_s, size), totals(group, mean_s, size)
            excess_s: Floats = seen_s - mean_s
            evidence_s: Floats = (seen_s + mean_s) / 2
            if self.adapts:
                variance = widened(self.spread, seen_s, mean_s * np.exp(-self.value), noise_s)
        else:
            excess_s = totals(group, (seen_s - mean_s) * by, size)
            evidence_s = totals(group, (seen_s + mean_s) * by**2, size) / 2
        prior_s = noise_s / variance
        step: Floats = (excess_s - prior_s * self.value) / (evidence_s + prior_s)
        step = step.clip(-LONGEST_STEP, LONGEST_STEP)
        self.value += step
        if self.adapts:  # MacKay's update
            freedom = (evidence_s / (evidence_s + prior_s)).sum() + SPREAD_GROUPS
            squares = (self.value**2).sum() + SPREAD_GROUPS * self.usual_spread**2
            ratio = np.sqrt(squares / freedom) / self.usual_spread
            self.spread = self.usual_spread * float(np.clip(ratio, *SPREAD_RANGE))
        return np.exp(step)[group] if by is None else np.exp(step[group] * by)


def widened(spread: float, seen_s: Floats, expected_s: Floats, noise_s: float) -> Floats:
    """Each group's prior variance: more than the spread's where it is far from what is expected."""
    seen_s, expected_s = seen_s + 1, expected_s + 1  # either may be zero
    beyond = np.log(seen_s / expected_s) ** 2 - PLAIN_DEVIATIONS**2 * noise_s / expected_s
    return np.maximum(spread**2, beyond)


def effects_of(
    groups: Groups, spreads: dict[str, float], rows: Ints, adapts: bool = False
) -> list[tuple[str, Ints, Effect]]:
    """Each effect's name, and the place in it of every link or turn."""
    effects = []
    for name, spread in spreads.items():
        for group in groups[name]:
            seen, places = occurring(group[rows], int(group.max()) + 1)
            place = places[group]
            effects.append((name, place, Effect(place[rows], int(seen.sum()) + 1, spread, adapts)))
    return effects


def occurring(group: Ints, groups: int) -> tuple[Flags, Ints]:
    """Which groups occur, and the place of each among them. The rest share a last place."""
    seen = np.zeros(groups, np.bool_)
    seen[group] = True
    return seen, np.where(seen, np.cumsum(seen, dtype=np.int32) - 1, np.int32(seen.sum()))


class LevelSums(NamedTuple):
    """Over the links, for each hour or slot."""

    seen_s: Floats
    mean_s: Floats  # expected at the present level
    squares: Floats  # of each link's expected time, which show how few links make up the total


def smooth_level(level: Floats, sums: LevelSums, noise_s: float, per_hour: int) -> Floats:
    """The city's log level in each hour or slot, as a Gaussian process round the clock."""
    seen_s, mean_s, squares = sums
    usual, prior = _level_prior(per_hour)
    seen = np.flatnonzero(seen_s * mean_s > 0)
    found = level[seen] + np.log(seen_s[seen] / mean_s[seen])
    doubt = (TRIP_NOISE * noise_s * mean_s + LINK_SPREAD**2 * squares)[seen] / mean_s[seen] ** 2
    system = prior[np.ix_(seen, seen)] + np.diag(doubt)
    level = usual + prior[:, seen] @ np.linalg.solve(system, found - usual[seen])
    return _faded(level, seen, per_hour)


def _faded(level: Floats, seen: Ints, per_hour: int) -> Floats:
    """Into an evening or night with no data, congestion fades to the quietest level seen."""
    row, part = np.divmod(np.arange(len(level)), per_hour)
    clock, quietest = hour_of_day(row) + part / per_hour, level[seen].min()
    apart = np.abs(clock[:, None] - clock[seen])
    apart = np.minimum(apart, HOURS - apart)
    apart[day_type_of(row)[:, None] != day_type_of(row[seen])] = np.inf
    faded = quietest + (level[seen[apart.argmin(1)]] - quietest) * 0.5 ** (apart.min(1) / FADE_H)
    late = (clock >= PEAKS[-1][1]) | (clock < PEAKS[0][0] - 1)
    return np.where(late, np.minimum(level, faded), level)


@cache
def _level_prior(per_hour: int) -> tuple[Floats, Floats]:
    """The mean and covariance of the level. Hours with no data follow the usual shape of a day."""
    row, part = np.divmod(np.arange(HOUR_ROWS * per_hour), per_hour)
    clock, weekend = hour_of_day(row) + (part + 0.5) / per_hour, day_type_of(row)
    apart = np.abs(np.sin(np.pi * (clock[:, None] - clock) / HOURS)) * HOURS / np.pi
    apart *= np.sqrt(3) / LEVEL_MEMORY_H
    days = np.where(weekend[:, None] == weekend, 1, SHARED_BY_DAY_TYPES)
    prior = LEVEL_SPREAD**2 * (1 + apart) * np.exp(-apart) * days
    peaks = sum(np.exp(-(((clock - sum(span) / 2) / PEAK_WIDTH_H) ** 2)) for span in PEAKS)
    daytime = np.tanh(2 * np.cos(2 * np.pi * (clock - MIDDAY_H) / HOURS) + 0.5) / 2
    shapes = np.array([peaks * (1 - weekend), daytime])
    prior += HOUR_JITTER**2 * (row[:, None] == row) + SLOT_JITTER**2 * np.eye(len(row))
    prior += 1 + SHAPE_SPREAD**2 * shapes.T @ shapes  # the 1 leaves the mean level free
    return SHAPE_MEAN * shapes.sum(0), prior
