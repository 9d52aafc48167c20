"""Fitted link and turn times, and the time of a route by them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from viatrace.arrays import Floats, Ints, run_of, totals
from viatrace.road.link_times.clock import ANY_ROW, HOUR_ROWS, QUARTERS, later, row_of, slot_of
from viatrace.road.network import Network
from viatrace.road.network.classes import class_ranks
from viatrace.road.routing.routes import Routes

HOP_S = 60.0  # a trip with less driving than this stands for less, in proportion
THIN_SHARE = 0.02  # of the usual passages in an hour


def _no_keys() -> Ints:
    return np.empty(0, np.int64)


def _no_values() -> Floats:
    return np.empty(0)


@dataclass(eq=False)
class LinkTimes:
    """Mean times on every link and turn of a network, driven or not. All fields are arrays.

    Times are those of a `factor` of 1. A key is (slot or hour row) × links + link, in rising order.
    """

    run_s: Floats  # (links,)
    wait_s: Floats  # (turns,) of the network's graph
    mean_s: Floats  # (links,) running, and the mean wait at the end
    least_s: Floats  # (links,) the least that is possible
    level: Floats  # (HOUR_ROWS,) the logarithm of the city's factor
    swing: Floats  # (HOUR_ROWS,) the same, from its mean
    ripple: Floats  # (SLOTS,) what each quarter hour adds to the level
    response: Floats  # (links,) to the swing, beyond the city's
    row: Ints  # (links,) in `local`; the last, of zeros, if it was never driven
    local: Floats  # (driven links + 1, HOUR_ROWS) logarithms
    passages: Floats  # (HOUR_ROWS,) that were fitted
    noise_s: Floats  # () the variance of a passage's time over its mean
    quarter_key: Ints = field(default_factory=_no_keys)
    quarter: Floats = field(default_factory=_no_values)  # logarithms
    end_share: Floats = field(default_factory=_no_values)  # (2, links) driven if first, if last
    stand_s: Floats = field(default_factory=_no_values)  # (2, links) and the time stood there
    stand_factor: Floats = field(default_factory=lambda: np.ones(HOUR_ROWS))  # by hour
    spread: Floats = field(default_factory=lambda: np.full((2, 3), np.nan))  # see intervals.py
    change_key: Ints = field(default_factory=_no_keys)
    change_s: Floats = field(default_factory=_no_values)  # that a scenario adds, by hour row

    def factor(self, link: Ints, slot: Ints | int) -> Floats:
        """What multiplies a link's running time and its waits, in a quarter hour."""
        slot = np.broadcast_to(slot, link.shape)
        hour = slot // QUARTERS
        logs = self._hourly_logs(link, hour) + self.ripple[slot]
        logs += look_up(self.quarter_key, self.quarter, slot * len(self.row) + link)
        factor = self._possible(link, logs)
        if (untimed := hour == ANY_ROW).any():
            factor[untimed] = self._any_time[link[untimed]]
        return factor

    def link_s(self, link: Ints, slot: Ints | int) -> Floats:
        """From entering a link to leaving it, by the usual turns."""
        return self.mean_s[link] * self.factor(link, slot)

    def hour_s(self, link: Ints, hour: Ints | int) -> Floats:
        """The same over a whole hour, given by its row."""
        factor = self._possible(link, self._hourly_logs(link, hour))
        if np.any(hour == ANY_ROW):
            factor = np.where(hour == ANY_ROW, self._any_time[link], factor)
        return self.mean_s[link] * factor

    def busy_hours(self, share: float = THIN_SHARE) -> Ints:
        """The rows of the hours with this share of the usual hour's passages."""
        usual = np.median(self.passages[self.passages > 0])
        return np.flatnonzero(self.passages >= share * usual)

    def along(self, network: Network, routes: Routes, share: Floats | None = None) -> Floats:
        """Seconds for each route, with the clock running on from its departure.

        `share` is the part of each link that is driven. By default, first and last links are
        driven as far as the fleet's were.
        """
        link, route = routes.links, run_of(routes.start)
        first, last = routes.start[:-1][routes.sizes > 0], ~routes.continues
        turn = np.where(last, -1, network.graph.turns.find(link, np.roll(link, -1)))
        stand_s = np.where(last, self.stand_s[1, link], 0.0)
        stand_s[first] += self.stand_s[0, link[first]]
        if share is None:
            share = np.where(last, self.end_share[1, link], 1.0)
            share[first] *= self.end_share[0, link[first]]
        stand_s *= self.stand_factor[row_of(routes.hour)][route]
        wait_s = np.where(turn >= 0, self.wait_s[turn], 0.0)
        wait_s[first] = 0  # it is part of the stand
        usual_s, time_s = share * self.run_s[link] + wait_s, np.zeros(len(link))
        stand_s *= np.minimum(totals(route, usual_s, len(routes)) / HOP_S, 1)[route]
        for _ in range(2):  # the first pass finds when each link is entered
            elapsed_s = np.cumsum(time_s) - time_s
            slot = slot_of(later(routes.hour[route], elapsed_s - elapsed_s[routes.start[route]]))
            key = slot // QUARTERS * len(self.row) + link
            time_s = usual_s * self.factor(link, slot) + stand_s
            time_s += share * look_up(self.change_key, self.change_s, key)
            time_s = np.maximum(time_s, 0)
        return totals(route, time_s, len(routes))

    def carried_to(self, old: Network, new: Network, known_link: Ints) -> "LinkTimes":
        """On another network. A new link has the pace of its class, and a new turn a usual wait."""
        known, old_rank, new_rank = known_link >= 0, class_ranks(old), class_ranks(new)

        def per_link(values: Floats, old_unit: Floats, new_unit: Floats) -> Floats:
            sums, units = (totals(old_rank, of, new_rank.max() + 1) for of in (values, old_unit))
            typical = np.where(units > 0, sums / np.maximum(units, 1e-9), sums.sum() / units.sum())
            rate = np.where(known, (values / old_unit)[known_link], typical[new_rank])
            return rate * new_unit

        by_time = np.maximum(old.graph.free_s, 1e-3), np.maximum(new.graph.free_s, 1e-3)
        by_count = np.ones(len(old)), np.ones(len(new))
        run_s, end_s = per_link(self.run_s, *by_time), per_link(self.mean_s - self.run_s, *by_count)
        source, target = (known_link[end] for end in new.graph.turns[1:])
        turn = np.where(target >= 0, old.graph.turns.find(source, target), -1)
        place = np.full(len(old), -1)
        place[known_link[known]] = np.flatnonzero(known)
        slot, link = np.divmod(self.quarter_key, len(old))
        key = np.where(place[link] >= 0, slot * len(new) + place[link], -1)
        order = np.argsort(key)[(key < 0).sum() :]
        return replace(
            self,
            run_s=run_s,
            wait_s=np.where(turn >= 0, self.wait_s[turn], end_s[new.graph.turns.source]),
            mean_s=run_s + end_s,
            least_s=per_link(self.least_s, *by_time),
            response=per_link(self.response, *by_count),
            row=np.where(known, self.row[known_link], -1),
            quarter_key=key[order],
            quarter=self.quarter[order],
            end_share=np.array([per_link(end, *by_count) for end in self.end_share]),
            stand_s=np.array([per_link(end, *by_count) for end in self.stand_s]),
        )

    def _hourly_logs(self, link: Ints, hour: Ints | int) -> Floats:
        city = self.level[hour] + self.response[link] * self.swing[hour]
        return city + self.local[self.row[link], hour]

    def _possible(self, link: Ints, logs: Floats) -> Floats:
        return np.maximum(np.exp(logs), self.least_s[link] / self.mean_s[link])

    @cached_property
    def _any_time(self) -> Floats:
        link, weight = np.arange(len(self.row)), self.passages / self.passages.sum()
        hours = np.flatnonzero(weight).tolist()
        return sum(weight[hour] * self.hour_s(link, hour) for hour in hours) / self.mean_s


def look_up(keys: Ints, values: Floats, wanted: Ints) -> Floats | float:
    """Zero where there is no such key."""
    if not len(keys):
        return 0.0
    place = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[place] == wanted, values[place], 0.0)
