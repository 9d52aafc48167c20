"""The fleet's day, its busiest streets, and how sure its matching is."""

import polars as pl

from viatrace.io.results import Match, Result
from viatrace.io.results.privacy import FEW, vehicle_of
from viatrace.report.draw import Figure, Panel, View, charts
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.palette import BLUE, ORANGE, solid
from viatrace.report.privacy import fewest_vehicles, is_shared
from viatrace.report.road.streets import street_names, street_table
from viatrace.report.road.traces import trip_confidence
from viatrace.report.road.words import of_mode
from viatrace.report.source import ResultSource, find, public, some, stream

CONFIDENCE_EDGES = 0.5, 0.8, 0.9, 0.95, 0.99


def hours(result: Result, identify: bool) -> pl.DataFrame:
    """The `trips` that left in each `hour`, and their `speed_kmh`."""
    seconds = (pl.col("arrive") - pl.col("depart")).dt.total_seconds()
    routes = result.scan("routes")
    hourly = routes.group_by(hour=pl.col("depart").dt.hour().cast(pl.Int32)).agg(
        trips=(pl.col("piece") == 0).sum(),
        metres=pl.col("length_m").sum(),
        seconds=seconds.sum(),
        vehicles=vehicle_of(routes).n_unique(),
    )
    speed_kmh = (3.6 * pl.col("metres") / pl.col("seconds")).round(1)
    return (
        stream(hourly)
        .filter(pl.col("seconds") > 0, pl.col("vehicles") >= fewest_vehicles(identify))
        .select("hour", "trips", speed_kmh=speed_kmh)
        .sort("hour")
    )


@public
def speed_by_hour(source: ResultSource, *, identify: bool = False) -> Figure:
    """Trips and their mean speed, by the hour in which they left."""
    result = find(source, Match)
    hourly, say = some(hours(result, identify), "trips"), of_mode(result)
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
        f"The {say.fleet}'s day",
        "All days together. Speed is distance over time from door to door, so it includes stops."
        + f" Hours with under {FEW} {say.vehicles} are left out." * (not identify),
        [View([trips, speed])],
        columns=2,
    )


def street_totals(result: Result, identify: bool) -> pl.DataFrame:
    """Streets by the distance driven on them; with no names but `identify`, links."""
    links = (
        result.scan("links").select(pl.col("^(link_id|name|trips|length_m|geometry)$")).collect()
    )
    name = street_names(links, identify)
    return (
        links.with_columns(shown=identify or is_shared(result, links))
        .filter(pl.col("trips") > 0)
        .group_by(name, maintain_order=True)
        .agg(
            km=((pl.col("trips") * pl.col("length_m")).sum() / 1000).round(3),
            trips=pl.col("trips").max(),
            shown=pl.col("shown").any(),
            **({"geometry": pl.col("geometry").filter("shown")} if "geometry" in links else {}),
        )
        .drop_nulls("Street")
        .filter("shown")
        .drop("shown")
        .sort("km", descending=True, maintain_order=True)
    )


@public
def busiest_streets(source: ResultSource, *, identify: bool = False) -> Figure:
    """The streets on which the fleet drives furthest."""
    result = find(source, Match)
    found, say = some(street_totals(result, identify), "named streets"), of_mode(result)
    km = f"{say.travelled.capitalize()} ({say.vehicle}-km)"
    frame = found.rename({"km": km, "trips": "Trips on its busiest link"})
    return Figure(
        f"The {say.fleet}'s busiest streets",
        "Its own trips on all days, not all traffic. Streets that share a name are one row. A link "
        "is one direction between two junctions. For the slowest streets of any hour, show Speed "
        "on the map.",
        table=street_table(frame, bar=km),
    )


@public
def match_confidence(source: ResultSource) -> Figure:
    """How many trips were matched with each degree of confidence."""
    routes = find(source, Match).scan("routes")
    return Figure(
        "How sure the matching is",
        "Trips by the chance that their route is right, to within a tenth of its length.",
        [View([charts.bands(trip_confidence(routes), "confidence", CONFIDENCE_EDGES, "Trips")])],
        wide=False,
    )
