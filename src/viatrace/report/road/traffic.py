"""The fleet's day, its busiest streets, and the streets that a scenario changes."""

import polars as pl

from viatrace.io.results import Result
from viatrace.report.draw import charts
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.figure import DataTable, Figure, View
from viatrace.report.draw.marks import Panel
from viatrace.report.draw.palette import BLUE, ORANGE, solid
from viatrace.report.privacy import FEW_TRIPS
from viatrace.report.road import words
from viatrace.report.road.traces import trip_confidence
from viatrace.report.source import ResultSource, find, read, require, some, stream

STREETS = 100
CONFIDENCE_EDGES = 0.5, 0.8, 0.9, 0.95, 0.99


def hours(result: Result) -> pl.DataFrame:
    """The `trips` that left in each `hour`, and their `speed_kmh`."""
    seconds = (pl.col("arrive") - pl.col("depart")).dt.total_seconds()
    hourly = (
        result.scan("routes")
        .group_by(hour=pl.col("depart").dt.hour().cast(pl.Int32))
        .agg(
            trips=(pl.col("piece") == 0).sum(),
            metres=pl.col("length_m").sum(),
            seconds=seconds.sum(),
        )
    )
    speed_kmh = (3.6 * pl.col("metres") / pl.col("seconds")).round(1)
    return (
        stream(hourly)
        .filter(pl.col("seconds") > 0)
        .select("hour", "trips", speed_kmh=speed_kmh)
        .sort("hour")
    )


def speed_by_hour(source: ResultSource) -> Figure:
    """Trips and their mean speed, by the hour in which they left."""
    hourly = some(hours(find(source, words.RUN, words.MATCH)), "trips")
    start = pl.col("hour") * HOUR_MIN
    tips = (
        charts.clock_words(start).alias("From"),
        pl.col("trips").alias("Trips"),
        pl.col("speed_kmh").alias("Speed (km/h)"),
    )
    x = charts.clock(hourly["hour"] * HOUR_MIN, HOUR_MIN, "Hour of departure")
    trips = charts.columns(
        hourly.select(*tips, start=start, value="trips"), x, HOUR_MIN, "Trips", solid(BLUE)
    )
    line = charts.curve(hourly.select(*tips, x=start + HOUR_MIN / 2, y="speed_kmh"), solid(ORANGE))
    speed = Panel(x, charts.axis("Mean speed (km/h)", hourly["speed_kmh"]), line, trips.height)
    return Figure(
        "The fleet's day",
        "All days together. Speed is distance over time from door to door, so it includes stops.",
        [View([trips, speed])],
        columns=2,
    )


def streets(result: Result, identify: bool) -> pl.DataFrame:
    """Streets by the distance driven on them; with no names but `identify`, links."""
    links = result.scan("links").select(pl.col("^(link_id|name|trips|length_m)$")).collect()
    name = _street(links, identify)
    return (
        links.filter(pl.col("trips") > 0)
        .group_by(name, maintain_order=True)
        .agg(
            km=((pl.col("trips") * pl.col("length_m")).sum() / 1000).round(3),
            trips=pl.col("trips").max(),
        )
        .drop_nulls()
        .filter(pl.col("trips") >= (1 if identify else FEW_TRIPS))
        .sort("km", descending=True, maintain_order=True)
    )


def _street(links: pl.DataFrame, identify: bool) -> pl.Expr:
    names = [pl.col("name").cast(pl.String)] if "name" in links else []
    by_id = pl.when(pl.lit(identify)).then("Link " + pl.col("link_id"))
    return pl.coalesce(*names, by_id).alias("Street")


def busiest_streets(source: ResultSource, *, identify: bool = False) -> Figure:
    """The streets on which the fleet drives furthest."""
    found = some(streets(find(source, words.RUN, words.MATCH), identify), "named streets")
    frame = found.head(STREETS).rename(
        {"km": "Driven (vehicle-km)", "trips": "Trips on its busiest link"}
    )
    return Figure(
        "Busiest streets",
        "The fleet's own trips, not all traffic. A link is one direction between two junctions.",
        table=DataTable(frame, bar="Driven (vehicle-km)"),
    )


def changed_streets(source: ResultSource, *, identify: bool = False) -> Figure:
    """The streets that gain or lose most in a scenario, each by its most changed link."""
    flows = read(find(source, words.PREDICTION), "flows")
    require("change" in flows, "scenario")
    size = pl.col("change").abs()
    frame = (
        flows.filter(size >= 0.05)
        .sort(size, descending=True, maintain_order=True)
        .select(_street(flows, identify), Before="base_flow", After="flow", Change="change")
        .drop_nulls("Street")
        .unique("Street", keep="first", maintain_order=True)
    )
    return Figure(
        "Streets that change most",
        "Predicted trips on the link of each street that changes most.",
        table=DataTable(
            some(frame, "named street that changes").head(STREETS),
            {"Before": ",.1f", "After": ",.1f", "Change": "+,.1f"},
            "Change",
        ),
    )


def match_confidence(source: ResultSource) -> Figure:
    """How many trips were matched with each degree of confidence."""
    routes = find(source, words.RUN, words.MATCH).scan("routes")
    return Figure(
        "How sure the matching is",
        "Trips by the share of their route that the matcher expects to be right.",
        [View([charts.bands(trip_confidence(routes), "confidence", CONFIDENCE_EDGES, "Trips")])],
        wide=False,
    )
