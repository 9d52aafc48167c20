"""Congestion from the fleet's own link times, which are few and noisy.

The quantity estimated is ln(time taken / free-flow time) by link and period. Each link is shrunk
to its class. Otherwise the links that the fleet avoids would look free, and drivers would seem to
seek delay; and noise would dilute the coefficient of delay.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.road.choice.features.congestion import Congestion, merge_hours, with_any_hour
from viatrace.road.choice.features.static import class_ranks
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS

MOST_PERIODS = 4  # off-peak, two peaks and their shoulders
SAME_LEVEL = 0.05  # hours whose times differ by under 5% are the same to a driver
THIN_SHARE = 0.02  # an hour with under this share of the usual traversals has no level of its own
SLOWNESS_RANGE = (1 / 3, 20.0)  # beyond these is a bad fix or a parked car
CLASS_PRIOR = 20.0  # links that a class needs before its own mean counts as much as the network's
# Traversals are weighted as for Student's noise, and twice over if they are slower than the rest,
# so that a stop to drop a fare is not taken for a jam.
FREEDOM = 3.0
ROUNDS = 8
LOWER_QUARTILE = 0.4506  # of the gap between two standard normal draws
USUAL_NOISE, LEAST_NOISE = 0.3, 0.02


def fleet_congestion(traversals: pl.DataFrame, network: Network) -> Congestion:
    """From `link`, `hour` and `taken_s`, sorted by link and time."""
    link, hour, taken_s = (traversals[name].to_numpy() for name in ("link", "hour", "taken_s"))
    logs = np.log(np.clip(taken_s / np.maximum(network.graph.free_s[link], 0.1), *SLOWNESS_RANGE))
    most = min(MOST_PERIODS, 2 + len(link) // len(network))  # as many as there is data for
    period_of_hour = _periods(link, hour, logs, most)
    shape = period_of_hour.max() + 1, len(network)
    cell = np.ravel_multi_index((period_of_hour[hour], link), shape)
    noise, rank = _noise(cell, logs), class_ranks(network)

    def by_cell(values: Floats) -> Floats:
        return np.bincount(cell, values, np.prod(shape)).reshape(shape) * 1.0

    medians = [np.median(logs[period_of_hour[hour] == period]) for period in range(shape[0])]
    estimate = np.repeat(np.array(medians)[:, None], len(network), axis=1)
    doubt = np.full(shape, USUAL_NOISE**2)  # the variance of the estimate
    for _ in range(ROUNDS):
        z = (logs - estimate.ravel()[cell]) / np.sqrt(noise**2 + doubt.ravel()[cell])
        weight = (1 + 1 / FREEDOM) / (1 + z**2 / FREEDOM) ** np.where(z > 0, 2, 1)
        counts = by_cell(weight)
        means = by_cell(weight * logs) / np.maximum(counts, 1e-300)
        typical = _class_means(means, counts, rank)
        shrunk, spread = _shrink(means - typical, counts / noise**2)
        estimate, doubt = typical + shrunk, spread / (1 + spread * counts / noise**2)
    slowness = np.exp(estimate)
    share = np.bincount(period_of_hour[hour])
    congestion = with_any_hour(period_of_hour, slowness, np.average(slowness, 0, share))
    calm = np.average(
        slowness, 1, np.bincount(link, network.graph.free_s[link], len(network)) + 1e-9
    )
    return replace(congestion, calm=float(calm.min()))


def _periods(link: Ints, hour: Ints, logs: Floats, most: int) -> Ints:
    """Group the hours by how slow the whole network is. Peaks run opposite ways, so stay apart."""
    usual = np.bincount(link, logs)[link] / np.bincount(link)[link]
    weight = np.bincount(hour, minlength=HOURS) * 1.0
    seen = np.flatnonzero(weight >= THIN_SHARE * np.median(weight[weight > 0]))
    level = np.bincount(hour, logs - usual, HOURS)[seen] / weight[seen]
    excess = np.maximum(level, 0)
    profile = np.column_stack([level, np.where(seen < HOURS // 2, excess, -excess) / 2])
    period = merge_hours(profile, weight[seen], most, SAME_LEVEL)
    # Into hours with no data, congestion fades by half each hour.
    apart = np.abs(np.arange(HOURS)[:, None] - seen)
    apart = np.minimum(apart, HOURS - apart)
    nearest, distance = apart.argmin(axis=1), apart.min(axis=1)
    of_period = np.bincount(period, level * weight[seen]) / np.bincount(period, weight[seen])
    faded = of_period.min() + (level[nearest] - of_period.min()) * 0.5**distance
    return np.where(
        distance > 0, np.abs(faded[:, None] - of_period).argmin(axis=1), period[nearest]
    )


def _noise(cell: Ints, logs: Floats) -> float:
    """The deviation of one traversal, from the smaller gaps between a link's successive ones."""
    gaps = np.abs(np.diff(logs))[np.diff(cell) == 0]
    if len(gaps) < CLASS_PRIOR:
        return USUAL_NOISE
    return max(float(np.quantile(gaps, 0.25)) / LOWER_QUARTILE, LEAST_NOISE)


def _class_means(means: Floats, counts: Floats, rank: Ints) -> Floats:
    """(periods, links): the mean over each link's class. A busy link counts as two quiet ones."""
    weight = counts / (counts + 1)
    overall = (weight * means).sum(axis=1) / weight.sum(axis=1)
    found = np.empty_like(means)
    for alike in (rank == level for level in np.unique(rank)):
        total = (weight * means)[:, alike].sum(axis=1) + CLASS_PRIOR * overall
        found[:, alike] = (total / (weight[:, alike].sum(axis=1) + CLASS_PRIOR))[:, None]
    return found


def _shrink(residual: Floats, precision: Floats) -> tuple[Floats, Floats]:
    """The posterior mean of each link's residuals, which are jointly normal over the periods and
    seen with the given precision; and their variance in each period, from the moments."""
    links = (precision > 0).any(axis=0)
    seen, precision = residual[:, links], precision[:, links]
    variance = 1 / np.maximum(precision, 1e-12)
    trust = 1 / (1 + variance / USUAL_NOISE**2)  # precise means say most about the true spread
    weighted = trust * seen
    moments = weighted @ weighted.T - np.diag((trust**2 * variance).sum(axis=1))
    spread, axes = np.linalg.eigh(moments / (trust @ trust.T + 1))
    covariance = axes * np.maximum(spread, 0) @ axes.T
    system = np.eye(len(seen)) + precision.T[:, :, None] * covariance
    solved = np.linalg.solve(system, (precision * seen).T[:, :, None])
    shrunk = np.zeros(residual.shape)
    shrunk[:, links] = covariance @ solved[:, :, 0].T
    return shrunk, np.diag(covariance)[:, None]
