"""How full the trains are: along each line at its peak, and each at its fullest."""

import datetime
from dataclasses import replace

import polars as pl

from viatrace.io.results import Inference
from viatrace.report.draw import DataTable, Figure, Mark, View, charts
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.palette import (
    BLUE,
    ORANGE,
    SKY,
    Scale,
    solid,
)
from viatrace.report.rail.hops import (
    busiest_start,
    day_hops,
    has_load_factors,
    ways_of,
)
from viatrace.report.rail.words import (
    REFUSED,
    loads_as_run,
    now_minutes,
    riders_word,
    service_day,
    so_far,
    station_words,
    time_words,
)
from viatrace.report.source import ResultSource, find, public, require, some, stream

FULLEST = 50  # trains in the table
CAUTIONS = {"poor_fit": "The train times do not fit", "few_exits": "Exits are missing"}


@public
def load_profile(source: ResultSource, *, day: datetime.date | str | None = None) -> Figure:
    """Riders carried from each station of a line, in that direction's busiest hour.

    Args:
        day: The service day; the busiest by default.
    """
    result = find(source, Inference)
    hops, on_day = day_hops(result, day)
    hops, riders = some(so_far(hops), "trains yet"), riders_word(result)
    against_capacity = has_load_factors(result, hops)
    views = []
    for keys, stations, way in ways_of(result, hops):
        start = busiest_start(way, HOUR_MIN)
        carried = (
            way.filter(pl.col("left_min").is_between(start, start + HOUR_MIN, "left"))
            .group_by("station")
            .agg(pl.col("^(load|capacity)$").sum(), trains=pl.len())
        )
        profile = (
            stations.head(-1)
            .join(carried, on="station", how="left", maintain_order="left")
            .fill_null(0)
        )
        frame = profile.select(
            "name",
            value=pl.col("load").round(1),
            shade=(pl.col("load") == pl.max("load")).cast(pl.Int8),
            Leaving="name",
            Trains="trains",
            **{riders: pl.col("load").round()},
        )
        panel = charts.bars(
            frame,
            f"{riders} in the hour, on leaving the station",
            Scale("", [SKY, BLUE], ["Carried", "Busiest stretch"]),
        )
        if against_capacity:
            row = charts.row_number()
            limits = profile.select(x0="capacity", x1="capacity", y0=row - 0.5, y1=row + 0.5)
            high = max(panel.x.high, charts.axis("", limits["x0"]).high)
            limit = Mark("segments", limits, solid(ORANGE, "Capacity of the hour's trains"))
            panel = replace(panel, x=replace(panel.x, high=high), marks=[*panel.marks, limit])
        views.append(View([panel], keys, f"From {charts.clock_span(start, HOUR_MIN)}."))
    require(views, "trains with riders")
    return Figure(
        "Peak load profile",
        f"Riders along the line, in the hour when its busiest stretch carries most.{on_day}"
        + " The taps are a sample, so the true numbers are far higher."
        * result.summary["figures"]["sample"],
        views,
        ["Line", "Direction"],
    )


@public
def fullest_trains(source: ResultSource, *, identify: bool = False) -> Figure:
    """The trains with the most riders aboard, each where it was fullest."""
    result = find(source, Inference)
    loads = so_far(result.scan("loads")).filter(pl.col("load") > 0)
    fullest = stream(
        loads.group_by("trip")
        .agg(pl.col("load").max())
        .top_k(FULLEST, by=["load", "trip"], reverse=[False, True])
    )
    calls = stream(
        loads_as_run(result).filter(pl.col("trip").is_in(some(fullest, "riders")["trip"].implode()))
    )
    calls = calls.sort("trip", "call").with_columns(next=pl.col("station").shift(-1).over("trip"))
    calls = so_far(calls).sort(-pl.col("load"), "trip", "call")
    calls = calls.unique("trip", keep="first", maintain_order=True)
    aboard = f"{riders_word(result)} aboard"
    days = calls.select(service_day("departure").n_unique()).item()
    cautioned = "caution" in calls and calls["caution"].count()
    frame = calls.select(
        *([pl.col("train_id").alias("Train")] if identify else []),
        pl.col("line").alias("Line"),
        station_words(result).alias("Leaving"),
        station_words(result, "next").alias("Next stop"),
        time_words("departure", dated=days > 1).alias("At"),
        pl.col("load").alias(aboard),
        *[pl.col("low").alias("Low"), pl.col("high").alias("High")] * ("low" in calls),
        *[pl.col("load_factor").alias("Of capacity")] * ("load_factor" in calls),
        *[pl.col("left_behind").alias(REFUSED)] * (calls["left_behind"].count() > 0),
        *([pl.col("caution").replace(CAUTIONS).alias("Caution")] if cautioned else []),
    )
    return Figure(
        "The fullest trains" + " so far" * (now_minutes(result) is not None),
        "Each train once, on the stretch where it was fullest. Riders are expected numbers, so "
        "one train's figure is less sure than an hour's."
        + " Low and high bound a 90% interval."
        * ("low" in calls),
        table=DataTable(frame, {"Of capacity": ".0%"}, aboard),
    )
