"""Link times for route choice. Each period costs a factorisation, so like hours share one."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.road.choice.features.table import CONGESTION, Feature
from viatrace.road.link_times.clock import (
    ANY_ROW,
    DAY_ROWS,
    HOUR_ROWS,
    ROW_HOURS,
    hour_of_day,
    in_peak,
)
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.network import Network
from viatrace.road.network.classes import class_ranks
from viatrace.road.routing.routes import HOURS

DELAY = Feature("delay_min", CONGESTION, "a minute lost to congestion")

STATED_PERIODS = 6  # night, day, two peaks and their shoulders
FLEET_PERIODS = 4  # off-peak, two peaks and their shoulders
FULL_HOUR = 0.25  # of the usual passages, for an hour to shape a period
SAME_LEVEL = 0.05  # hours whose times differ by under 5% are the same to a driver
PEAK_ONLY = 0.75  # of the passages; trips that leave in a peak spill over its end


@dataclass(frozen=True)
class Congestion:
    period_of_hour: Ints  # (HOUR_ROWS,); if it stops short of the weekend, that is as a weekday
    slowness: Floats  # (periods, links) travel time over free-flow time
    calm: Floats | float = 1.0  # the slowness at which delay is zero: one for all, or (links,)

    def __post_init__(self) -> None:
        if len(period := self.period_of_hour) < HOUR_ROWS:
            object.__setattr__(self, "period_of_hour", np.append(period, period[:HOURS]))

    def carried_to(self, old: Network, new: Network, known_link: Ints) -> "Congestion":
        """On another network, where a link that is new gets the mean of its class."""
        old_rank, new_rank = class_ranks(old), class_ranks(new)
        known = np.vstack([self.slowness, np.broadcast_to(self.calm, len(old))])
        carried = known[:, known_link]
        for rank in np.unique(new_rank[known_link < 0]):
            alike = (old_rank == rank) | (rank not in old_rank)
            typical = known[:, alike].mean(axis=1, keepdims=True)
            carried[:, (known_link < 0) & (new_rank == rank)] = typical
        return replace(self, slowness=carried[:-1], calm=carried[-1])


def fleet_congestion(times: LinkTimes, network: Network) -> Congestion:
    """The fleet's times, averaged over periods. Delay is time beyond the quickest period's,
    or beyond free flow if it drove only in the peaks."""
    link, free_s = np.arange(len(network)), np.maximum(network.graph.free_s, 1e-3)
    seen, swing = times.busy_hours(FULL_HOUR), times.swing.copy()
    # A thin hour's passages may all be at one end of it, so its quarters say more.
    thin = np.setdiff1d(np.arange(HOUR_ROWS), seen)
    swing[thin] += times.ripple.reshape(HOUR_ROWS, -1).mean(1)[thin]
    # The peaks run opposite ways, so they stay apart.
    excess = np.maximum(swing, 0) * np.where(hour_of_day(np.arange(HOUR_ROWS)) < HOURS // 2, 1, -1)
    profile, weight = np.column_stack([swing, excess / 2]), times.passages[seen]
    most = min(FLEET_PERIODS, 2 + int(weight.sum()) // len(network))  # as many as the data bear
    period = merge_hours(profile[seen], weight, most, SAME_LEVEL)
    # Any other hour joins the period of the hour that is most like it.
    period_of_hour = period[((profile[:, None] - profile[seen]) ** 2).sum(2).argmin(1)]
    period_of_hour[seen] = period
    share = weight / np.bincount(period, weight)[period]
    slowness = np.zeros((period.max() + 1, len(network)))
    for hour, of_period, part in zip(seen.tolist(), period, share, strict=True):
        slowness[of_period] += part * times.hour_s(link, hour) / free_s
    calm = slowness[np.bincount(period, share * swing[seen]).argmin()]
    if in_peak(ROW_HOURS[seen]) @ weight >= PEAK_ONLY * weight.sum():
        calm = np.ones(len(network))  # no quiet hour was seen, so the map's speeds stand for one
    found = _with_any_hour(
        period_of_hour, slowness, np.average(slowness, 0, np.bincount(period, weight))
    )
    return replace(found, calm=calm)


def stated_congestion(speeds: pl.DataFrame, network: Network) -> Congestion:
    """From `link`, `hour` (its row) and `speed_kmh`, taken as true. The rest flows freely."""
    link, hour, slowness = stated_slowness(speeds, network)
    hourly = np.ones((HOUR_ROWS, len(network)))
    hourly[hour, link] = slowness
    stated, which = np.unique(link, return_inverse=True)
    hourly[ANY_ROW, stated] = np.bincount(which, slowness) / np.bincount(which)
    alike = np.array_equal(*hourly[DAY_ROWS])
    return hourly_congestion(hourly[: ANY_ROW + 1] if alike else hourly, STATED_PERIODS)


def stated_slowness(speeds: pl.DataFrame, network: Network) -> tuple[Ints, Ints, Floats]:
    """Each link and hour that has a speed, in order of hour and link, with its mean slowness."""
    link, hour = (speeds[name].to_numpy().astype(np.int64) for name in ("link", "hour"))
    slowness = network.links["speed_kmh"].to_numpy()[link] / speeds["speed_kmh"].to_numpy()
    cell, which = np.unique(hour * len(network) + link, return_inverse=True)
    hour, link = np.divmod(cell, len(network))
    return link, hour, np.bincount(which, slowness) / np.bincount(which)


def hourly_congestion(hourly: Floats, periods: int) -> Congestion:
    """From slowness by hour row and link, with at most so many periods."""
    timed = np.delete(hourly, ANY_ROW, 0)
    period = merge_hours(timed, np.ones(len(timed)), periods, 0.0)
    means = np.array([timed[period == p].mean(axis=0) for p in range(period.max() + 1)])
    return _with_any_hour(np.insert(period, ANY_ROW, 0), means, hourly[ANY_ROW])


def _with_any_hour(period_of_hour: Ints, slowness: Floats, any_hour: Floats) -> Congestion:
    """Add a period for the trips that have no departure time, unless the day has only one."""
    if len(slowness) == 1 and np.allclose(slowness[0], any_hour):
        return Congestion(period_of_hour, slowness)
    period_of_hour[ANY_ROW] = len(slowness)
    return Congestion(period_of_hour, np.vstack([slowness, any_hour]))


def merge_hours(profile: Floats, weight: Floats, most: int, same: float) -> Ints:
    """Ward's clustering of rows, down to `most` groups and on while two are within `same`."""
    group = np.arange(len(profile))
    profile, weight = profile.copy(), weight.copy()
    gap = np.array([((profile - row) ** 2).sum(axis=1) for row in profile])
    while len(alive := np.unique(group)) > 1:
        a, b = alive[np.array(np.triu_indices(len(alive), 1))]
        loss = gap[a, b] / (1 / weight[a] + 1 / weight[b])
        if len(alive) <= most:
            loss[gap[a, b] > same**2] = np.inf
        if np.isinf(loss.min()):
            break
        a, b = a[loss.argmin()], b[loss.argmin()]
        profile[a] += (profile[b] - profile[a]) * weight[b] / (weight[a] + weight[b])
        weight[a] += weight[b]
        gap[a] = gap[:, a] = ((profile - profile[a]) ** 2).sum(axis=1)
        group[group == b] = a
    return np.unique(group, return_inverse=True)[1]
