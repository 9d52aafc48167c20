"""How the time over some links changed at a date: like for like, with days as the samples.

Each link is compared with itself in the same hour of the same type of day, so a fleet that shifts
its hours or its routes shows no change. Intervals come from leaving out one day at a time.

There are two measures. The mean counts every wait in full. The typical time is a robust mean of
each link's logarithms, which stops hardly move, so it shows a change from fewer trips.
"""

import numpy as np
import polars as pl
from scipy.special import stdtr

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.road.travel_times.reliability import LEAST_MEASURED, student

LEAST_DAYS_A_SIDE = 2
FALSE_ALARMS = 0.05  # the chance that a run claims any change, where there is none
MEASURES = "change", "typical_change"
CHANGE_FIGURES = [f"{measure}{end}" for measure in MEASURES for end in ("", "_low", "_high")]
# A link counts for half its time at this weight, which is 50 passages on each side. Without it, the
# noise of a quiet end would hide what the busy middle shows.
HALF_WEIGHT = 25.0
QUICKEST = 0.1  # of a link's usual time: less is an error of timing, with a wild logarithm
USUAL_SPREAD = 0.5  # in logarithms; a passage further than this from typical counts for little more


def change_across(timed: pl.DataFrame, usual_s: Floats) -> dict[str, float]:
    """From links timed, with `position`, `hour`, `date`, `after` and `taken_s`.

    `hour` tells day types apart, and `usual_s` is (hours, positions).
    """
    if timed.is_empty():
        return {}
    expected_s, seconds = expected_times(timed, usual_s), timed["taken_s"].cast(pl.Float64)
    values = timed.with_columns(seconds=seconds, log=_robust_logs(timed, usual_s))
    # Whole millionths add up to the same in any order.
    millionths = (pl.col("seconds", "log") * 1e6).round().cast(pl.Int64).sum() / 1e6
    daily = values.group_by("date", "after", "hour", "position").agg(pl.len(), millionths)
    daily = daily.filter(pl.col("after").n_unique().over("hour", "position") == 2)
    if daily.is_empty():
        return {}
    daily = daily.sort("date", "hour", "position").with_columns(
        day=pl.col("date").rank("dense") - 1, group=pl.struct("hour", "position").rank("dense") - 1
    )
    day, group, position, after = (
        daily[name].cast(pl.Int64).to_numpy() for name in ("day", "group", "position", "after")
    )
    own = np.zeros((3, 2, len(daily)))  # count, seconds and logarithms; before and after
    own[:, after, np.arange(len(daily))] = daily["len", "seconds", "log"].to_numpy().T
    sums, links = _sum_by(group, own, group.max() + 1), len(expected_s)
    link_of = np.zeros(sums.shape[-1], np.int64)
    link_of[group] = position
    weighted = _sum_by(link_of, _weighted(sums), links)
    seen = weighted[0] > 0
    if (compared := expected_s[seen].sum() / expected_s.sum()) < LEAST_MEASURED:
        return {}
    later, ratios = totals(day, after * 1.0) > 0, _log_ratios(weighted, expected_s)
    before_s = (weighted[1, seen] / weighted[0, seen]).sum() / compared
    figures = {"days_before": (~later).sum(), "days_after": later.sum(), "before_s": before_s}
    figures |= dict(zip(MEASURES, np.expm1(ratios), strict=True))
    figures |= {"after_s": before_s * np.exp(ratios[0]), "change_s": before_s * figures["change"]}
    if min(figures["days_before"], figures["days_after"]) < LEAST_DAYS_A_SIDE:
        return figures

    parts = _weighted(sums[..., group]) - _weighted(sums[..., group] - own)
    lost = _sum_by(day * links + position, parts, len(later) * links).reshape(4, -1, links)
    without, chances = _log_ratios(weighted[:, None] - lost, expected_s), []
    for name, ratio, each in zip(MEASURES, ratios, without, strict=True):
        error, freedom = _jackknife(each, later)
        ends = np.expm1(ratio + np.array([-1, 1]) * min(student(freedom) * error, 10))
        figures[f"{name}_low"], figures[f"{name}_high"] = ends
        chances.append(2 * stdtr(freedom, -abs(ratio) / error))
    figures |= {f"change_{end}_s": before_s * figures[f"change_{end}"] for end in ("low", "high")}
    return figures | {"p_value": min(2 * min(chances), max(chances))}  # Simes's, for either


def expected_times(timed: pl.DataFrame, usual_s: Floats) -> Floats:
    """By position, in the hours of these passages."""
    hours = np.bincount(timed["hour"], minlength=len(usual_s))
    return hours @ usual_s / hours.sum()


def _robust_logs(timed: pl.DataFrame, usual_s: Floats) -> Floats:
    """Pseudo-values, whose means make one step of an M-estimate of the logarithm of each time.

    Both sides are bounded alike, about the usual time and a first estimate of the change.
    """
    hour, position, after = (
        timed[name].cast(pl.Int64).to_numpy() for name in ("hour", "position", "after")
    )
    usual = usual_s[hour, position].astype(np.float64)
    excess = np.log(np.maximum(timed["taken_s"].to_numpy() / usual, QUICKEST))
    cell = np.ravel_multi_index((after, hour, position), shape := (2, *usual_s.shape))
    values = np.stack([np.ones(len(cell)), usual, excess])
    sums = _sum_by(cell, values, 2 * usual_s.size).reshape(3, *shape)
    weight, _, _, rise = _weighted(sums).sum(1)
    overall = rise.sum() / max(weight.sum(), 1e-9)
    first = after * ((rise + HALF_WEIGHT * overall) / (weight + HALF_WEIGHT))[position]
    rest = pl.DataFrame({"rest": excess - first, "position": position})
    centre = first + rest.select(pl.col("rest").median().over("position")).to_series().to_numpy()
    bounded = np.tanh((excess - centre) / USUAL_SPREAD)
    return np.log(usual) + centre + USUAL_SPREAD * bounded / max((1 - bounded**2).mean(), 0.1)


def _sum_by(index: Ints, values: Floats, size: int) -> Floats:
    """Along the last axis."""
    rows = [totals(index, row, size) for row in values.reshape(-1, len(index))]
    return np.reshape(rows, (*values.shape[:-1], size))


def _weighted(sums: Floats) -> Floats:
    """Each group's Mantel-Haenszel weight; and, times that, its mean before, its mean after, and
    the rise in its mean logarithm."""
    (before, after), (before_s, after_s), (log_before, log_after) = sums
    rise = log_after * before - log_before * after
    products = before * after, before_s * after, after_s * before, rise
    return np.stack(products) / (before + after).clip(1)


def _log_ratios(weighted: Floats, expected_s: Floats) -> Floats:
    """Of after to before, for each of MEASURES. The last axis of `weighted` is of links."""
    weight, before_s, after_s, rise = weighted
    divisor, half_rise = weight + HALF_WEIGHT, rise / weight.clip(1e-6) / 2
    counted_s = expected_s * weight / divisor
    after = np.stack([after_s / divisor, counted_s * np.exp(half_rise)])
    before = np.stack([before_s / divisor, counted_s * np.exp(-half_rise)])
    return np.log(after.sum(-1).clip(1e-9) / before.sum(-1).clip(1e-9))


def _jackknife(without: Floats, later: Flags) -> tuple[float, float]:
    """The standard error from the estimates `without` each day, and Welch's degrees of freedom."""
    sides = without[~later], without[later]
    freedoms = np.array([len(side) - 1 for side in sides])
    variances = freedoms * np.array([side.var() for side in sides]) + 1e-12
    return np.sqrt(variances.sum()), variances.sum() ** 2 / (variances**2 / freedoms).sum()


def is_clear(p_value: pl.Expr) -> pl.Expr:
    """Which of several comparisons show more than chance, by Benjamini and Hochberg's rule."""
    passes = p_value <= FALSE_ALARMS * p_value.rank("max") / p_value.count()
    return (p_value <= p_value.filter(passes).max()).fill_null(False)
