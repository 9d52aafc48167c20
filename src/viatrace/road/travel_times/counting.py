"""One reading of a match's traversals, a partition at a time, into sums that the network bounds."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags
from viatrace.io.results.privacy import FEW
from viatrace.parallel import map_partitions
from viatrace.road.link_times.passages import CRAWL_MS, believable_s, whole_trips
from viatrace.road.network import Network
from viatrace.road.travel_times.periods import Periods, with_clock
from viatrace.road.travel_times.usual import TimeArrays, hour_of_week
from viatrace.settings import Settings

PARKED_S = 600.0  # beyond crawling a link: such a stay breaks a pass of a corridor
# `vehicles` has a bit for each vehicle. Past 64 some share one, which can only lower a count.
IS_SHARED = (pl.col("vehicles").bitwise_count_ones() >= FEW).alias("shared")
_KEYS = {"turns": ["turn", "cell"], "losses": ["link", "cell"], "selected": ["link"]}


class CountPlan(NamedTuple):
    """All that a partition is counted with."""

    network: Network
    usual: TimeArrays
    periods: Periods
    trips: pl.DataFrame  # `trip_id`, its number `trip`, `vehicle` and whether it is `used`
    watched: Flags  # links whose every time is kept
    selected: Flags


class Counts(NamedTuple):
    """Times are whole milliseconds, which add up to the same in any order."""

    turns: pl.DataFrame  # by `turn` and `cell`: `trips`, `wait_ms`, `vehicles`
    losses: pl.DataFrame  # the same by `link` and `cell`, with `lost_ms` and its `squares`
    selected: pl.DataFrame  # by `link`: `trips`, `vehicles`
    users: pl.DataFrame  # each `trip` that drove a selected link
    timed: pl.DataFrame  # the watched links, in driving order; `step` rises by 1 along a trip


def count(traversals: pl.LazyFrame, plan: CountPlan, settings: Settings) -> Counts:
    columns = "trip_id", "piece", "link_id", "enter", "leave", "full"
    partitions = whole_trips(traversals.select(columns))
    parts: dict[str, list[pl.DataFrame]] = {name: [] for name in Counts._fields}
    for counts in map_partitions(_count_partition, plan, partitions, settings, "Counting"):
        for name, frame in counts._asdict().items():
            parts[name].append(frame)
            # Adding up whenever the new rows outnumber the old keeps both time and memory linear.
            if name in _KEYS and sum(map(len, parts[name][1:])) > len(parts[name][0]):
                parts[name] = [_added(pl.concat(parts[name]), name)]
    whole = {name: pl.concat(frames) for name, frames in parts.items()}
    return Counts(**whole | {name: _added(whole[name], name) for name in _KEYS})


def _added(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    """One row for each key, in their order. It is several times quicker than `group_by`."""
    keys = _KEYS[name]
    key = rows[keys[0]].to_numpy().astype(np.int64) << 16
    key += rows["cell"].to_numpy() if "cell" in keys else 0
    order = np.argsort(key)
    first = np.flatnonzero(np.diff(key[order], prepend=-1))
    sums = {
        column.name: (np.bitwise_or if column.name == "vehicles" else np.add).reduceat(
            (values := column.to_numpy())[order], first, dtype=values.dtype
        )
        for column in rows.drop(keys)
    }
    return rows[keys][order[first]].with_columns(**sums)


def _count_partition(plan: CountPlan, rows: pl.DataFrame) -> Counts:
    network, usual, periods, trips, watched, selected = plan
    run = rows["trip_id"].rle()
    own = run.struct.unnest().join(
        trips, left_on="value", right_on="trip_id", how="left", maintain_order="left"
    )
    own = own["trip", "vehicle", "used"][np.repeat(np.arange(len(own)), own["len"])]
    link = network.index_of(rows["link_id"])
    same = (own["trip"] == own["trip"].shift(-1)) & (rows["piece"] == rows["piece"].shift(-1))
    goes_on = same.fill_null(False).to_numpy()
    rows = (
        with_clock(rows.hstack(own), "enter")
        .select(
            *("date", "weekend", "minute"),
            *own.columns,
            "full",
            link=link,
            turn=np.where(goes_on, network.graph.turns.find(link, np.roll(link, -1)), -1),
            step=(pl.int_range(pl.len()) + pl.col("piece")).cast(pl.Int32),
            taken_s=(pl.col("leave") - pl.col("enter")).dt.total_milliseconds() / 1000,
            covered=periods.covers(pl.col("date")),
            vehicles=pl.lit(2, pl.UInt64) ** (pl.col("vehicle") % 64),
            trips=pl.lit(1, pl.UInt32),
        )
        .filter(pl.col("link") >= 0)
    )
    users = rows.filter("used", selected[rows["link"]]).select(pl.col("trip").unique())
    through = rows.join(users, "trip", "semi").unique(["trip", "link"])

    rows = rows.filter("covered")
    link, hour = rows["link"].to_numpy(), rows.select(hour_of_week()).to_series().to_numpy()
    length_m = network.graph.length_m[link]
    lost_s = believable_s(rows["taken_s"].to_numpy(), length_m, network) - usual.running_s[link]
    longest_s = length_m / CRAWL_MS + PARKED_S
    rows = rows.with_columns(
        periods.cell(pl.col("weekend"), pl.col("minute")),
        pl.col("turn").cast(pl.Int32),
        wait_ms=np.rint(1000 * usual.wait_s[hour, link]).astype(np.int64),
        lost_ms=np.rint(1000 * lost_s).astype(np.int64),
        squares=np.rint(lost_s**2).astype(np.int64),
        kept=pl.Series(watched[link]) & (pl.col("taken_s") <= pl.Series(longest_s)),
    )
    sums = "cell", "trips", "wait_ms", "vehicles"
    timed = "trip", "step", "vehicle", "link", "turn", "date", "weekend", "minute"
    return Counts(
        _added(rows.filter(pl.col("turn") >= 0).select("turn", *sums), "turns"),
        _added(rows.filter("full").select("link", *sums, "lost_ms", "squares"), "losses"),
        _added(through["link", "trips", "vehicles"], "selected"),
        users,
        rows.filter("full", "kept").select(*timed, pl.col("taken_s").cast(pl.Float32)),
    )
