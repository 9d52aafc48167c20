"""Trains' runs from each station to the next on one day, by line and direction."""

import datetime
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl

from viatrace.io.results import Result
from viatrace.report.draw.charts import QUARTER_MIN
from viatrace.report.rail.words import (
    day_minutes,
    loads_as_run,
    service_day,
    station_words,
)
from viatrace.report.source import read, some, stream

MOST_HOPS = 300_000  # between two stations, in one chart: more than a day of the largest metros


class Way(NamedTuple):
    """One direction of a line."""

    keys: tuple[str, str]
    stations: pl.DataFrame
    """`station`, `name` and `at_min`, from the line's first station."""
    hops: pl.DataFrame


def day_hops(result: Result, day: datetime.date | str | None) -> tuple[pl.DataFrame, str]:
    """Every run of a train to its `next` station on one day, and words for that day."""
    loads, load = loads_as_run(result), pl.col("load")
    days = stream(loads.group_by(day=service_day("departure")).agg(load.sum().round(3)))
    days = some(days.drop_nulls().filter(load > 0), "riders").sort(-load, "day")
    chosen = datetime.date.fromisoformat(str(day or days["day"][0]))
    hops = hops_on(loads, chosen)
    which = "" if day else f", the busiest of the {len(days)} days"
    on_day = f" On {chosen}{which}." if day or len(days) > 1 else ""
    return some(hops, f"trains on {chosen}"), on_day


def hops_on(calls: pl.LazyFrame, day: datetime.date) -> pl.DataFrame:
    made = stream(calls.with_columns(day=service_day("departure")).filter(day=day))
    onward = pl.col("trip").shift(-1) == pl.col("trip")
    return (
        made.sort("trip", "call")
        .with_columns(
            next=pl.when(onward).then(pl.col("station").shift(-1)),
            left_min=day_minutes("departure"),
            run_min=(pl.col("arrival").shift(-1) - pl.col("departure")).dt.total_seconds() / 60,
            stand_min=pl.when(onward.shift(-1)).then(
                (pl.col("departure") - pl.col("arrival")).shift(-1).dt.total_seconds() / 60
            ),
        )
        .drop_nulls("next")
    )


def ways_of(result: Result, hops: pl.DataFrame) -> Iterator[Way]:
    """The directions that have riders, line by line from the one with the fullest train."""
    lines = (
        read(result, "lines")
        .sort("position")
        .with_columns(name=station_words(result), at_min=pl.col("run_s") / 60)
    )
    ranked = hops.with_columns(
        fullest=pl.col("load").max().over("line"),
        own=pl.col("load").max().over("line", "direction"),
    ).filter(pl.col("own") > 0)
    ranked = ranked.sort(
        -pl.col("fullest"), "line", -pl.col("own"), "direction", maintain_order=True
    )
    for way in ranked.head(MOST_HOPS).partition_by("line", "direction"):
        line, direction = way.select("line", "direction").row(0)
        stations = lines.filter(pl.col("line") == line).select("station", "name", "at_min")
        if len(stations) < 2:
            continue
        first, second, last = stations["name"][[0, 1, -1]]
        ends = stations["station"][[-1, 0] if direction == 0 else [0, -1]]
        closing = way.filter(station=ends[0], next=ends[1])
        termini = way.group_by("trip").agg(pl.col("next").last())  # a branch may be listed last
        heading = f"towards {termini.select(station_words(result, 'next').mode().min()).item()}"
        if len(closing) and len(stations) > 2:  # a ring: its first station is also its last
            at_min = pl.lit(stations["at_min"][-1] + closing["run_min"].median(), pl.Float64)
            stations = stations.vstack(stations.head(1).with_columns(at_min=at_min))
            heading = f"loop from {first} via {last if direction else second}"
        yield Way((line, heading), stations.reverse() if direction else stations, way)


def busiest_start(hops: pl.DataFrame, span_min: int) -> int:
    """The minute, on a quarter hour, from which one stretch carries most in `span_min`."""
    quarter = (pl.col("left_min") // QUARTER_MIN).cast(pl.Int32)
    spans = pl.concat(
        hops.select("station", "load", start=QUARTER_MIN * (quarter - k))
        for k in range(span_min // QUARTER_MIN)
    )
    carried = spans.group_by("start", "station").agg(pl.col("load").sum().round(6))
    return carried.sort("load", "start")["start"][-1]


def has_load_factors(result: Result, hops: pl.DataFrame) -> bool:
    """Loads are set against capacity unless some trains have none, or the taps are a sample."""
    known = "load_factor" in hops and not hops["load_factor"].null_count()
    return known and not result.summary["figures"]["sample"]
