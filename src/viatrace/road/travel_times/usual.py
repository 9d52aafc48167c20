"""The estimator's tables as arrays over a network."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, totals
from viatrace.road.link_times.clock import DAY_TYPES
from viatrace.road.network import Network
from viatrace.road.routing.routes import HOURS


class TimeArrays(NamedTuple):
    time_s: Floats  # (hours of both day types, links), with the wait at the link's end
    wait_s: Floats  # the same shape: that wait, over all its turns
    free_s: Floats  # (links,) in light traffic
    running_s: Floats  # (links,) the same, with no wait
    turn_wait_s: Floats  # (turns,) over the day; NaN for a turn that was never made
    turn_factor: Floats  # (turns,) that wait, over the mean of its link's turns


def hour_of_week() -> pl.Expr:
    """The first index of `TimeArrays.time_s`, from the columns of `with_clock`."""
    return (pl.col("weekend").cast(pl.Int16) * HOURS + pl.col("minute") // 60).alias("hour")


def usual_times(speeds: pl.LazyFrame, waits: pl.DataFrame, network: Network) -> TimeArrays:
    """A link or an hour that `speeds` lacks is as much slower than its limit as the rest are."""
    graph, hour = network.graph, (pl.col("day_type") == DAY_TYPES[1]) * HOURS + pl.col("period")
    ids = network.links.lazy().select("link_id").with_row_index("link")
    values = pl.col("time_s", "wait_s", "delay_s").cast(pl.Float32)
    known = speeds.join(ids, "link_id").select("link", hour.cast(pl.Int8).alias("hour"), values)
    rows = known.collect(engine="streaming").sort("hour", "link")
    link, hours, time, wait, delay = (column.to_numpy() for column in rows)

    def link_mean(values: Floats) -> Floats:
        count = np.bincount(link, minlength=len(network))
        slowness = values.sum() / graph.free_s[link].sum()
        mean = totals(link, values, len(network)) / count.clip(1)
        return np.where(count > 0, mean, slowness * graph.free_s)

    def by_hour(values: Floats) -> Floats:
        table = np.tile(link_mean(values).astype(np.float32), (len(DAY_TYPES) * HOURS, 1))
        table[hours, link] = values
        return table

    free = time - delay
    running_s = link_mean(free * (1 - wait / time.clip(1e-6)))
    turn_times = _turn_waits(waits, network)
    return TimeArrays(
        by_hour(time).clip(1e-3), by_hour(wait), link_mean(free), running_s, *turn_times
    )


def _turn_waits(waits: pl.DataFrame, network: Network) -> tuple[Floats, Floats]:
    turns, wait, made = network.graph.turns, pl.col("wait_s"), pl.col("observations")
    mean = ((wait * made).sum() / made.sum()).over("from_link")
    waits = waits.with_columns(factor=(wait / mean).fill_nan(1.0))
    turn: Ints = turns.find(*(network.index_of(waits[end]) for end in ("from_link", "to_link")))
    wait_s, factor = np.full(len(turns.target), np.nan), np.ones(len(turns.target))
    wait_s[turn[turn >= 0]], factor[turn[turn >= 0]] = (
        waits["wait_s", "factor"].to_numpy()[turn >= 0].T
    )
    return wait_s, factor
