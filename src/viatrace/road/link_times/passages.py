"""What the estimator reads of a match: sums of passages, whose size the network bounds.

Times are added as whole tenths of a second, so the sums do not depend on how the rows are cut.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from viatrace.arrays import Flags, Floats, Ints
from viatrace.road.link_times.clock import HOUR_ROWS, QUARTERS, SLOTS, hours_of, row_of, slot_of
from viatrace.road.network import Network

BATCH_ROWS = 400_000
TICKS = 10  # in a second
# Time beyond crawling a link at walking pace and waiting this long is parking, not traffic.
CRAWL_MS, LONGEST_WAIT_S = 1.0, 120.0
CLOCK_S = 2.0  # whole seconds in the fixes' times can make a short link look this much quicker


class Passages(NamedTuple):
    """Timed traversals, in driving order."""

    link: Ints
    turn: Ints  # by which it is left, or -1
    hour: Floats  # of entry
    share: Floats  # of the link that is driven
    taken_s: Floats
    first: Flags  # of its piece of a trip
    last: Flags


class HourCells(NamedTuple):
    """The hours in which each link was passed."""

    link: Ints
    hour: Ints  # its row
    passages: Floats
    seen_s: Floats


def whole_trips(traversals: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """Batches of bounded size that cut no trip."""
    rest: list[pl.DataFrame] = []
    for batch in traversals.collect_batches(chunk_size=BATCH_ROWS):
        if len(rows := pl.concat([*rest, batch])):
            cut = len(rows) - rows["trip_id"].rle().struct["len"][-1]
            rest = [rows[cut:]]
            if cut:
                yield rows[:cut]
    yield from rest


def believable_s(taken_s: Floats, metres: Floats, network: Network) -> Floats:
    """Times held between the quickest that is possible and the longest that is traffic."""
    least_s = metres / network.profile.motion.top_speed_ms - CLOCK_S
    return taken_s.clip(least_s, metres / CRAWL_MS + LONGEST_WAIT_S)


def passages_of(rows: pl.DataFrame, network: Network) -> Passages:
    """From the traversals of whole trips, less any that are untimed or not in the network."""
    keys = pl.col("^(trip_id|piece)$")
    first = rows.select(pl.any_horizontal(keys.ne_missing(keys.shift()))).to_series().to_numpy()
    last, link = np.roll(first, -1), network.index_of(rows["link_id"])
    turn = np.where(last, -1, network.graph.turns.find(link, np.roll(link, -1)))
    taken_s = (rows["leave"] - rows["enter"]).dt.total_milliseconds().to_numpy() / 1000
    share = rows["metres"].to_numpy() / np.maximum(network.graph.length_m[link], 1e-9)
    columns = link, turn, hours_of(rows["enter"]), share.clip(0, 1), taken_s, first, last
    kept = (link >= 0) & (taken_s >= 0)
    return Passages._make(column[kept] for column in columns)


class TimeSums:
    """Counts and times by link and quarter hour, by turn, and at the ends of trips.

    Only links that are driven have a row by quarter hour, of 1.6 kB.
    """

    def __init__(self, network: Network) -> None:
        self.network, links = network, len(network)
        self.row = np.full(links, -1)
        self.link: Ints = np.empty(0, np.int64)  # of each row
        self.count, self.ticks = np.zeros((0, SLOTS), np.uint32), np.zeros((0, SLOTS), np.uint32)
        self.squares = np.zeros(links, np.int64)
        self.turns = np.zeros((2, len(network.graph.turns.target)), np.int64)  # count, ticks
        # Of first links and of last ones: count, ticks, and thousandths of the link.
        self.ends = np.zeros((2, 3, links), np.int64)
        self.end_hours = np.zeros((3, HOUR_ROWS), np.int64)  # count, ticks, and ticks in free flow

    def add(self, passages: Passages) -> None:
        link, turn, hour, share, taken_s, first, last = passages
        metres = share * self.network.graph.length_m[link]
        ticks = np.rint(TICKS * believable_s(taken_s, metres, self.network))
        ticks, thousandths = ticks.astype(np.int64), np.rint(1000 * share).astype(np.int64)
        for sums, end in zip(self.ends, (first & ~last, last & ~first), strict=True):
            for total, values in zip(sums, (np.ones_like(ticks), ticks, thousandths), strict=True):
                np.add.at(total, link[end], values[end])
        end = first ^ last
        free = np.rint(TICKS * share[end] * self.network.graph.free_s[link[end]]).astype(np.int64)
        for total, values in zip(
            self.end_hours, (np.ones_like(free), ticks[end], free), strict=True
        ):
            np.add.at(total, row_of(hour[end]), values)

        through = ~first & (turn >= 0)
        link, turn, ticks = link[through], turn[through], ticks[through]
        self._make_rows(link)
        cell = self.row[link] * SLOTS + slot_of(hour[through])
        np.add.at(self.count.reshape(-1), cell, np.uint32(1))
        np.add.at(self.ticks.reshape(-1), cell, ticks.astype(np.uint32))
        np.add.at(self.squares, link, ticks**2)
        np.add.at(self.turns[0], turn, 1)
        np.add.at(self.turns[1], turn, ticks)

    @property
    def driven(self) -> Ints:
        """The links that were driven from end to end, in order."""
        return np.sort(self.link)

    def hourly(self, sums: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """(driven links, HOUR_ROWS) of `count` or `ticks`."""
        return sums.reshape(-1, HOUR_ROWS, QUARTERS).sum(2, np.uint32)[self.row[self.driven]]

    def by_hour(self) -> HourCells:
        count, ticks = self.hourly(self.count), self.hourly(self.ticks)
        row, hour = seen = count.nonzero()
        return HourCells(self.driven[row], hour, count[seen] * 1.0, ticks[seen] / TICKS)

    def _make_rows(self, link: Ints) -> None:
        new = np.unique(link[self.row[link] < 0])
        self.row[new] = len(self.link) + np.arange(len(new))
        self.link = np.append(self.link, new)
        for sums in (self.count, self.ticks):
            sums.resize((len(self.link), SLOTS), refcheck=False)  # in place, with zeros


def sum_times(traversals: pl.LazyFrame, network: Network) -> TimeSums:
    sums = TimeSums(network)
    for rows in whole_trips(
        traversals.select(pl.col("^(trip_id|piece|link_id|enter|leave|metres)$"))
    ):
        sums.add(passages_of(rows, network))
    return sums
