"""Congestion by link and period. Each period costs a factorisation, so like hours share one."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.road.choice.features.static import class_ranks
from viatrace.road.choice.features.table import CONGESTION, Feature
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS

DELAY = Feature("delay_min", CONGESTION, "a minute lost to congestion")

STATED_PERIODS = 6  # night, day, two peaks and their shoulders


@dataclass(frozen=True)
class Congestion:
    period_of_hour: Ints  # (HOURS + 1,) the last is for trips with no departure time
    slowness: Floats  # (periods, links) travel time over free-flow time
    calm: float = 1.0  # the slowness of the fleet at its quickest time of day, where delay is zero

    def by_hour(self) -> Floats:
        return self.slowness[self.period_of_hour]

    def carried_to(self, old: Network, new: Network, known_link: Ints) -> "Congestion":
        """On another network, where a link that is new gets the mean of its class."""
        old_rank, new_rank = class_ranks(old), class_ranks(new)
        slowness = self.slowness[:, known_link]
        for rank in np.unique(new_rank[known_link < 0]):
            alike = (old_rank == rank) | (rank not in old_rank)
            typical = self.slowness[:, alike].mean(axis=1, keepdims=True)
            slowness[:, (known_link < 0) & (new_rank == rank)] = typical
        return replace(self, slowness=slowness)


def stated_congestion(
    speeds: pl.DataFrame, network: Network, base: Congestion | None = None
) -> Congestion:
    """From `link`, `hour` and `speed_kmh`, taken as true. What is not stated is as in `base`, or
    free-flowing. With a base this is a scenario, and only equal hours share a period."""
    link, hour = speeds["link"].to_numpy(), speeds["hour"].to_numpy()
    slowness = network.links["speed_kmh"].to_numpy()[link] / speeds["speed_kmh"].to_numpy()
    hourly = np.ones((HOURS + 1, len(network))) if base is None else base.by_hour()
    for rows, cell in ((hourly[:HOURS], hour * np.int64(len(network)) + link), (hourly[-1], link)):
        stated, which = np.unique(cell, return_inverse=True)
        rows.flat[stated] = np.bincount(which, slowness) / np.bincount(which)
    if base is None:
        return hourly_congestion(hourly, STATED_PERIODS)
    return replace(hourly_congestion(hourly, HOURS), calm=base.calm)


def hourly_congestion(hourly: Floats, periods: int) -> Congestion:
    """From slowness by hour and link, (HOURS + 1, links), with at most so many periods."""
    period = merge_hours(hourly[:HOURS], np.ones(HOURS), periods, 0.0)
    means = [hourly[:HOURS][period == p].mean(axis=0) for p in range(period.max() + 1)]
    return with_any_hour(period, np.array(means), hourly[-1])


def with_any_hour(period_of_hour: Ints, slowness: Floats, any_hour: Floats) -> Congestion:
    """Add a period for the trips that have no departure time, unless the day has only one."""
    if len(slowness) == 1 and np.allclose(slowness[0], any_hour):
        return Congestion(np.append(period_of_hour, 0), slowness)
    return Congestion(np.append(period_of_hour, len(slowness)), np.vstack([slowness, any_hour]))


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
