"""Walking times: two lognormals and a tail of lingerers, pooled over several levels.

Walks between the same halls (a station's platforms of one line) form a group, with one shape that
is shrunk to the network's. Each platform, and each period with riders enough, shifts that shape.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtr

from viatrace.arrays import Floats, Ints, totals
from viatrace.rail.inference.network.grid import BINS, KNOTS_S, MIDDLE_S, WIDTH_S, ZERO, blur
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.routes import ACCESS, EGRESS, TRANSFER, WALK_KINDS, RouteSet, walk_ends

# Short starts stick, and then explain slow walkers as riders left behind.
START_MEDIAN_S, START_SPREAD = 180.0, 0.6
MIN_SPREAD = 0.08
# Riders who stop on the way: their share at first and at most, and their time.
LINGER_SHARE, LINGER_RANGE = 0.02, (0.01, 0.06)
LINGER_MEDIAN_S, LINGER_SPREAD = 320.0, 0.9
# Priors, as so many riders who walk as the level above does.
MEDIAN_RIDERS, SPREAD_RIDERS, SHIFT_RIDERS, LINGER_RIDERS = 2.0, 10.0, 30.0, 100.0
# A history's walk counts as so many of today's riders.
HISTORY_RIDERS = 60.0
# Riders needed for a period's own shift, and for a group's second lognormal.
PERIOD_RIDERS, SECOND_PEAK_RIDERS = 300, 200
PARTS = 2
# Ways out that are typically shorter than this vary much in log time, and yet are not vague.
SHORT_S = 50.0
# Riders who are tipped out join the platform's queue evenly over this long.
TIPPING_S = 30.0
# No way out is more varied than this, in log time. If most seem so, the trains are wrong, and
# ways out are taken to be no longer and no more varied than the last two.
MAX_SPREAD, MAX_USUAL_SPREAD, PLAIN_MEDIAN_S, PLAIN_SPREAD = 0.6, 0.5, 80.0, 0.35
# Real ways out may be this varied. Those learned on the wrong trains are more so.
MAX_REAL_SPREAD = 0.7

_LOG_KNOTS = np.log(np.maximum(KNOTS_S[ZERO:], 1e-9))
_LOG_MIDDLE = np.log(MIDDLE_S[ZERO:])
_POWERS = np.stack([_LOG_MIDDLE**0, _LOG_MIDDLE, _LOG_MIDDLE**2], axis=1)
_LINGER = np.diff(ndtr((_LOG_KNOTS - np.log(LINGER_MEDIAN_S)) / LINGER_SPREAD))


@dataclass(frozen=True, eq=False)
class Pooling:
    """Which walks share parameters. The first rows are the walks themselves, in all periods."""

    row: Ints  # [walk, period]
    walk: Ints  # by row
    group: Ints  # by row
    kind: Ints  # by group
    stated: Floats  # by group: the log of the time that a link states, or NaN


class WalkTimes(NamedTuple):
    """In log seconds."""

    centre: Floats  # [part, group]
    spread: Floats  # [part, group]
    weight: Floats  # [part, group]
    shift: Floats  # by row
    doubt: Floats  # by group: the variance of its centre
    linger: Floats  # by kind
    riders: Floats  # by row


class Errors(NamedTuple):
    """What blurs a walk's apparent length."""

    noise_s: int
    entry_step_s: int
    exit_step_s: int

    def of(self, kind: int) -> Floats:
        if kind == TRANSFER:  # two trains' errors
            return blur(round(self.noise_s * 2**0.5), 0)
        return blur(self.noise_s, self.entry_step_s if kind == ACCESS else -self.exit_step_s)


def pool_walks(timetable: Timetable, routes: RouteSet, riders: Floats) -> Pooling:
    """`riders[walk, period]` is a rough count, which decides the periods that stand alone."""
    halls = timetable.platforms.group_by("track").agg(
        pl.col("station").first(), pl.col("line").unique().sort().str.join("\n")
    )
    hall = halls.sort("track").select(pl.struct("station", "line").rank("dense")).to_numpy()[:, 0]
    kind, start, end = (routes.walks[name].to_numpy() for name in ("kind", "start", "end"))
    # Staying on one track is no walk at all, unlike crossing to the other direction.
    stays = (kind == TRANSFER) & (start == end)
    keys = np.stack([kind, *walk_ends(kind, start, end, hall), stays])
    _, example, group = np.unique(keys, axis=1, return_index=True, return_inverse=True)

    busy = riders >= PERIOD_RIDERS
    busy &= riders.sum(axis=1, keepdims=True) - riders >= PERIOD_RIDERS
    row = np.repeat(np.arange(len(kind), dtype=np.int32)[:, None], riders.shape[1], axis=1)
    row[busy] = len(kind) + np.arange(busy.sum())
    walk = np.concatenate([np.arange(len(kind)), np.nonzero(busy)[0]])
    stated_s = routes.walks["walk_s"].clip(30).to_numpy()[example]
    return Pooling(row, walk, group[walk], kind[example], np.log(stated_s))


def start_walks(
    pooling: Pooling, median_s: float = START_MEDIAN_S, spread: float = START_SPREAD
) -> WalkTimes:
    groups, rows = len(pooling.kind), len(pooling.walk)
    return WalkTimes(
        np.tile(np.fmax(pooling.stated, np.log(median_s)), (PARTS, 1)),
        np.full((PARTS, groups), spread),
        np.stack([np.ones(groups), np.zeros(groups)]),
        np.zeros(rows),
        np.zeros(groups),
        np.full(len(WALK_KINDS), LINGER_SHARE),
        np.zeros(rows),
    )


def given_walks(pooling: Pooling, centre: Floats, spread: Floats) -> WalkTimes:
    """From a lognormal for each walk."""
    group, start = pooling.group[pooling.row[:, 0]], start_walks(pooling)
    sizes = np.bincount(group, minlength=len(pooling.kind)).clip(1)
    centre, spread = (np.bincount(group, values, len(sizes)) / sizes for values in (centre, spread))
    return start._replace(centre=np.tile(centre, (PARTS, 1)), spread=np.tile(spread, (PARTS, 1)))


def _group_riders(pooling: Pooling, walks: WalkTimes) -> Floats:
    return totals(pooling.group, walks.riders, len(pooling.kind))


def held_to(pooling: Pooling, walks: WalkTimes, known: WalkTimes) -> WalkTimes:
    """Today's walks, shrunk to those of a history."""
    riders = _group_riders(pooling, walks)
    own = riders / (riders + HISTORY_RIDERS)
    return walks._replace(
        centre=known.centre + own * (walks.centre - known.centre),
        spread=known.spread + own * (walks.spread - known.spread),
        doubt=own**2 * walks.doubt,
    )


def chances(pooling: Pooling, walks: WalkTimes) -> Floats:
    """[part, row, bin from zero]: the chance of each true length. The last part lingers."""
    group = pooling.group
    linger = walks.linger[pooling.kind[group]]
    parts = np.zeros((PARTS + 1, len(group), BINS - ZERO))
    for part in range(PARTS):
        rows = np.flatnonzero(walks.weight[part, group])
        own = group[rows]
        centre = walks.centre[part, own] + walks.shift[rows]
        spread = np.sqrt(walks.spread[part, own] ** 2 + walks.doubt[own])
        below = ndtr((_LOG_KNOTS - centre[:, None]) / spread[:, None])
        parts[part, rows] = np.diff(below) * (walks.weight[part, own] * (1 - linger[rows]))[:, None]
    parts[PARTS] = linger[:, None] * _LINGER
    return parts


def tabulate(pooling: Pooling, parts: Floats, errors: Errors) -> dict[str, Floats]:
    """The tables of apparent lengths that `MetroModel` holds."""
    true, kind = parts.sum(axis=0), pooling.kind[pooling.group]
    apparent = np.empty((len(kind), BINS))
    for each in range(len(WALK_KINDS)):
        apparent[kind == each] = true[kind == each] @ errors.of(each)
    # A floor far below the lingerers' density keeps slopes finite at the short end.
    pull = -np.gradient(np.log(apparent / WIDTH_S + 1e-5), MIDDLE_S, axis=1)
    within, spent = np.zeros((2, len(kind) + 1, BINS + 1))
    np.cumsum(apparent, axis=1, out=within[:-1, 1:])
    np.cumsum(apparent * MIDDLE_S, axis=1, out=spent[:-1, 1:])
    stays_s = KNOTS_S.clip(0, TIPPING_S)
    within[-1], spent[-1] = stays_s / TIPPING_S, stays_s**2 / (2 * TIPPING_S)
    rounding_s = np.array([errors.entry_step_s, 0, -errors.exit_step_s]) / 2
    return {
        "within": within,
        "spent": spent,
        "pull": pull,
        "precision": (apparent * pull**2).sum(axis=1),
        "rounding_s": np.append(rounding_s[kind], 0.0),
    }


def update_walks(
    pooling: Pooling, walks: WalkTimes, parts: Floats, errors: Errors, slope: Floats
) -> WalkTimes:
    """The M-step, from the slope of the log-likelihood with respect to the cumulative tables."""
    group, kind, groups = pooling.group, pooling.kind, len(pooling.kind)
    by_bin = np.maximum(np.cumsum(slope[:, :0:-1], axis=1)[:, ::-1], 0)
    true = np.empty(parts.shape[1:])
    for each in range(len(WALK_KINDS)):
        true[kind[group] == each] = by_bin[kind[group] == each] @ errors.of(each).T
    count, first, second = np.moveaxis((parts * true) @ _POWERS, 2, 0)  # each [part, row]
    riders = count.sum(axis=0)
    by_kind = [np.bincount(kind[group], n, len(WALK_KINDS)) for n in (count[PARTS], riders)]
    linger = (by_kind[0] + LINGER_RIDERS * LINGER_SHARE) / (by_kind[1] + LINGER_RIDERS)

    def by_group(values: Floats) -> Floats:
        return np.stack([np.bincount(group, part, groups) for part in values[:PARTS]])

    shift = walks.shift
    n, total = by_group(count), by_group(first - count * shift)
    squares = by_group(second - 2 * first * shift + count * shift**2)
    centre, variance, doubt = _one_lognormal(pooling, n.sum(0), total.sum(0), squares.sum(0))
    # Each of two parts is shrunk to that single lognormal.
    split = walks.weight[1] > 0
    prior = np.where(split, MEDIAN_RIDERS, 1e12)
    centres = (total + prior * centre) / (n + prior)
    scatter = np.maximum(squares - 2 * total * centres + n * centres**2, 0)
    prior = np.where(split, SPREAD_RIDERS, 1e12)
    spreads = np.sqrt((scatter + prior * variance) / (n + prior)).clip(MIN_SPREAD)
    weight = np.where(split, (n + 1) / (n.sum(axis=0) + PARTS), walks.weight)
    residual = (first[:PARTS] - count[:PARTS] * centres[:, group]).sum(axis=0)
    shift = residual / (count[:PARTS].sum(axis=0) + SHIFT_RIDERS)
    return WalkTimes(centres, spreads, weight, shift, doubt, linger.clip(*LINGER_RANGE), riders)


def _one_lognormal(
    pooling: Pooling, n: Floats, total: Floats, squares: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each group's centre, its variance, and the variance of that centre."""
    kind = pooling.kind

    def network(values: Floats, weights: Floats, start: float) -> Floats:
        sums = [np.bincount(kind, v, len(WALK_KINDS)) for v in (values * weights, weights)]
        return ((sums[0] + 0.01 * start) / (sums[1] + 0.01))[kind]

    mean = total / np.maximum(n, 1e-9)
    trust = n / (n + SPREAD_RIDERS)
    usual = network(mean, trust * np.isnan(pooling.stated), np.log(START_MEDIAN_S))
    # A stated link is the whole of a transfer, and comes on top of a walk to or from the gates.
    linked = np.where(
        kind == TRANSFER, pooling.stated, np.logaddexp(np.nan_to_num(pooling.stated), usual)
    )
    usual = np.where(np.isnan(pooling.stated), usual, linked)
    centre = (total + MEDIAN_RIDERS * usual) / (n + MEDIAN_RIDERS)
    scatter = np.maximum(squares - 2 * total * centre + n * centre**2, 0)
    usual_variance = network(scatter / np.maximum(n, 1e-9), trust, START_SPREAD**2)
    variance = (scatter + SPREAD_RIDERS * usual_variance) / (n + SPREAD_RIDERS)
    return centre, variance, variance / (n + MEDIAN_RIDERS)


def split_peaks(pooling: Pooling, walks: WalkTimes) -> WalkTimes:
    """Give busy exits a second lognormal: a platform often has a near way out and a far one."""
    riders = _group_riders(pooling, walks)
    split = (pooling.kind == EGRESS) & (riders >= SECOND_PEAK_RIDERS) & (walks.weight[1] == 0)
    apart = np.array([[-0.6], [0.6]]) * walks.spread  # with 0.8 of the spread, the same variance
    return walks._replace(
        centre=np.where(split, walks.centre + apart, walks.centre),
        spread=np.where(split, 0.8 * walks.spread, walks.spread),
        weight=np.where(split, 1 / PARTS, walks.weight),
    )


def _moments(walks: WalkTimes) -> tuple[Floats, Floats]:
    """By group: the mean and deviation of the log of its time."""
    centre = (walks.centre * walks.weight).sum(axis=0)
    variance = (walks.weight * (walks.spread**2 + (walks.centre - centre) ** 2)).sum(axis=0)
    return centre, np.sqrt(variance)


def vagueness(pooling: Pooling, walks: WalkTimes) -> float:
    """The mean spread of the ways out, which is wide if they were learned on the wrong trains."""
    centre, spread = _moments(walks)
    riders = _group_riders(pooling, walks) * (pooling.kind == EGRESS)
    short = centre @ riders < np.log(SHORT_S) * riders.sum()
    return 0.0 if short else float(spread @ riders / max(riders.sum(), 1e-9))


def narrowed(walks: WalkTimes) -> WalkTimes:
    """With no way out so vague that it would fit any trains at all."""
    centre, spread = _moments(walks)
    scale = np.minimum(MAX_SPREAD / spread, 1)
    return walks._replace(
        centre=centre + (walks.centre - centre) * scale, spread=walks.spread * scale
    )


def typical_s(pooling: Pooling, walks: WalkTimes) -> Floats:
    """By walk: the geometric mean of its length."""
    logs = (walks.centre * walks.weight).sum(axis=0)[pooling.group] + walks.shift
    return np.exp(logs[: len(pooling.row)])
