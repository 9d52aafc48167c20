"""How full the trains are: along each line through the day, at the peak, and at their fullest."""

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from viatrace.io.results import Inference, Result
from viatrace.report.draw import Axis, DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.charts import HOUR_MIN, clock_text
from viatrace.report.draw.palette import (
    BLUE,
    BLUES,
    GREY,
    INK,
    ORANGE,
    SAND,
    SKY,
    WASH,
    Scale,
    even_edges,
    graded,
    solid,
)
from viatrace.report.rail.words import (
    QUARTER_MIN,
    day_minutes,
    interval_words,
    loads_as_run,
    now_minutes,
    riders_word,
    service_day,
    so_far,
    station_words,
)
from viatrace.report.source import ResultSource, find, public, read, require, some, stream

MOST_HOPS = 300_000  # between two stations, in one chart: more than a day of the largest metros
FIRST_VIEW_MIN = 150  # the busiest of the day; a whole day would be a blur
INCIDENT_VIEW_MIN, PRESENT_VIEW_MIN = 90, 45
# Not "left behind", which counts a rider once however many trains were full.
REFUSED = "Could not board it"
FULLEST = 50
CAUTIONS = {"poor_fit": "The train times do not fit", "few_exits": "Exits are missing"}
LOAD_WIDTHS = 1.1, 1.5, 2, 2.6, 3.4
LOAD_FACTOR = graded(
    "Load, as a share of capacity",
    [0.25, 0.5, 0.75, 0.95],  # loads are capped just short of 1
    [BLUES[0], *BLUES[1:3], BLUES[4], ORANGE],
    LOAD_WIDTHS,
    ".0%",
)


class _Way(NamedTuple):
    """One direction of a line."""

    keys: tuple[str, str]
    stations: pl.DataFrame
    """`station`, `name` and `at_min`, from the line's first station."""
    hops: pl.DataFrame


def _hops(result: Result, day: datetime.date | str | None) -> tuple[pl.DataFrame, str]:
    """Every run of a train to its `next` station on one day, and words for that day."""
    loads = loads_as_run(result).with_columns(day=service_day("departure"))
    days = stream(loads.group_by("day").agg(pl.col("load").sum().round(3))).drop_nulls()
    days = some(days.filter(pl.col("load") > 0), "riders").sort(
        "load", "day", descending=[True, False]
    )
    chosen = datetime.date.fromisoformat(str(day or days["day"][0]))
    hops = _hops_on(loads, chosen)
    which = "" if day else f", the busiest of the {len(days)} days"
    on_day = f" On {chosen}{which}." if day or len(days) > 1 else ""
    return some(hops, f"trains on {chosen}"), on_day


def _hops_on(calls: pl.LazyFrame, day: datetime.date) -> pl.DataFrame:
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


def _ways(result: Result, hops: pl.DataFrame) -> Iterator[_Way]:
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
        yield _Way((line, heading), stations.reverse() if direction else stations, way)


@public
def time_distance(
    source: ResultSource, *, day: datetime.date | str | None = None, identify: bool = False
) -> Figure:
    """Every train of a line through one day, coloured by its load, beside those of the plan.

    Args:
        day: The service day; by default that of the worst incident, or else the busiest.
    """
    result = find(source, Inference)
    worst = (
        next(iter(result.scan("incidents").collect().to_dicts()), {})
        if "plan" in result.tables
        else {}
    )
    hops, on_day = _hops(result, day or worst.get("date"))
    worst = worst if worst.get("date") == hops["day"][0] else {}
    if "queues" in result.tables:
        worst = next(iter(stream(result.scan("queues").top_k(1, by="waiting")).to_dicts()), {})
    on_day = on_day if day or not worst or "days" in result.tables else ""
    hops = hops.with_columns(name=station_words(result))
    plan, now = _planned(result, hops["day"][0]), now_minutes(result)
    column, scale = _load_scale(result, hops)
    tips = [
        pl.col("name").alias("Leaving"),
        charts.clock_words(pl.col("left_min")).alias("At"),
        pl.col("load").round(1).alias(f"{riders_word(result)} aboard"),
        *[interval_words().alias("90% interval")] * ("low" in hops),
        *[pl.col("left_behind").round(1).alias(REFUSED)] * (hops["left_behind"].count() > 0),
        *[pl.when("forecast").then(pl.lit("yes")).alias("Forecast")] * (now is not None),
        *([pl.col("train_id").alias("Train")] if identify else []),
    ]
    views: list[View] = []
    for keys, stations, way in _ways(result, hops):
        top, bottom = stations["at_min"][[0, -1]]
        room = 0.02 * (bottom - top) or 1
        y = Axis(
            "Stations, spaced by running time",
            bottom + room,
            top - room,
            "names",
            dict(stations.select("at_min", "name").iter_rows()),
        )
        height = min(900, max(460, charts.AXIS_PX + 20 * len(stations)))
        marks = [] if now is None else _the_future(now, way, y)
        if "source" in way:
            recovered = pl.concat(_segments(way.filter(source="recovered"), stations))
            marks.append(
                Mark("segments", recovered, solid(SAND, "Recovered from the taps"), 8, 0.5)
            )
        if plan is not None:
            due = pl.concat(_segments(_planned_like(plan, way), stations))
            marks.append(Mark("segments", due, solid(GREY, "Planned"), 1, dashed=True))
        ran = _segments(way, stations, scale.shade(column), tips=tips)
        marks += [Mark("segments", rows, scale) for rows in ran]
        struck = (worst.get("line"), worst.get("direction")) == way.select("line", "direction").row(
            0
        )
        x = _first_hours(way, worst.get("start") if struck else None)
        if now is not None:
            x = replace(x, low=now - PRESENT_VIEW_MIN, high=now + PRESENT_VIEW_MIN / 1.4)
        view = View(
            [Panel(x, y, [mark for mark in marks if len(mark.rows)], height, zoom="x")], keys
        )
        views.insert(0 if struck else len(views), view)
    require(views, "trains with riders")
    return Figure(
        "Every train, and how full it is",
        "Each line is a train, running down the page as time passes to the right. The darker and "
        f"thicker it is, the more riders are aboard.{_recovered(result)}{on_day}"
        + " All in the shaded part is forecast."
        * (now is not None),
        views,
        ["Line", "Direction"],
    )


def _planned(result: Result, day: datetime.date) -> pl.DataFrame | None:
    """The plan's hops; with no plan, those that were given for trains that ran otherwise."""
    if "plan" in result.tables:
        return _hops_on(result.scan("plan"), day)
    if not result.summary["figures"].get("trains_changed", {}).get("any"):
        return None
    changed = (pl.col("change") != "repaired").any().over("trip")
    given = result.scan("trains").filter(changed, pl.col("given_departure").is_not_null())
    times = {name: f"given_{name}" for name in ("arrival", "departure")}
    return _hops_on(given.select("trip", "station", "line", call="given_departure", **times), day)


def _the_future(now_min: float, hops: pl.DataFrame, y: Axis) -> list[Mark]:
    end_min = max(hops.select((pl.col("left_min") + pl.col("run_min")).max()).item(), now_min)
    box = pl.DataFrame({"x0": now_min, "x1": end_min, "y0": y.high, "y1": y.low})
    return [
        Mark("boxes", box, solid(WASH, "Forecast")),
        Mark("segments", box.with_columns(x1="x0"), solid(INK, "Now"), 1.5),
    ]


def _segments(
    hops: pl.DataFrame, stations: pl.DataFrame, *shade: pl.Expr, tips: Sequence[pl.Expr] = ()
) -> list[pl.DataFrame]:
    """Trains standing at stations, and running between them."""
    # A ring's repeated station is at the top for trains that leave, and below for the others.
    leave, reach = (
        stations.unique("station", keep=keep, maintain_order=True) for keep in ("first", "last")
    )
    x1 = (pl.col("left_min") + pl.col("run_min")).round(2)
    y0 = pl.col("station").replace_strict(leave["station"], leave["at_min"], default=None)
    y1 = pl.col("next").replace_strict(reach["station"], reach["at_min"], default=None)
    return [
        hops.select(*shade, x0=x1, x1=(x1 + pl.col("stand_min")).round(2), y0=y1, y1=y1),
        hops.select(*tips, *shade, x0=pl.col("left_min").round(2), x1=x1, y0=y0, y1=y1),
    ]


def _planned_like(plan: pl.DataFrame, way: pl.DataFrame) -> pl.DataFrame:
    """The plan's hops along a line's direction, though the plan may name its lines otherwise."""
    along = plan.join(way, ["station", "next"], "semi", maintain_order="left")
    own = along.filter(line=way["line"][0])
    return own if own.height else along


def _recovered(result: Result) -> str:
    changed = result.summary["figures"].get("trains_changed", {}).get("any")
    return " Trains are drawn as the taps show that they ran." if changed else ""


def _load_scale(result: Result, hops: pl.DataFrame) -> tuple[str, Scale]:
    """Loads against capacity, unless some trains have none or the taps are only a sample."""
    known = "load_factor" in hops and not hops["load_factor"].null_count()
    if known and not result.summary["figures"]["sample"]:
        return "load_factor", LOAD_FACTOR
    edges = even_edges(hops.select(pl.max("load")).item())
    return "load", graded(f"{riders_word(result)} aboard", edges, BLUES, LOAD_WIDTHS)


def _first_hours(hops: pl.DataFrame, incident: datetime.datetime | None) -> Axis:
    """Those about an incident's start, or else the busiest."""
    start, span = _busiest(hops.with_columns(station=pl.lit("")), FIRST_VIEW_MIN), FIRST_VIEW_MIN
    if incident:
        began = pl.DataFrame({"start": [incident]}).select(day_minutes("start")).item()
        start, span = began - INCIDENT_VIEW_MIN / 4, INCIDENT_VIEW_MIN
    times = pl.col("left_min")
    first, last = hops.select(first=times.min(), last=(times + pl.col("run_min")).max()).row(0)
    return Axis("Time of day", max(first, start) - 1, min(last, start + span) + 1, "clock")


@public
def load_profile(source: ResultSource, *, day: datetime.date | str | None = None) -> Figure:
    """Riders carried from each station of a line, in that direction's busiest hour.

    Args:
        day: The service day; the busiest by default.
    """
    result = find(source, Inference)
    hops, on_day = _hops(result, day)
    hops, riders = some(so_far(hops), "trains yet"), riders_word(result)
    against_capacity = _load_scale(result, hops)[0] == "load_factor"
    views = []
    for keys, stations, way in _ways(result, hops):
        start = _busiest(way, HOUR_MIN)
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
        views.append(
            View([panel], keys, f"From {clock_text(start)} to {clock_text(start + HOUR_MIN)}.")
        )
    require(views, "trains with riders")
    return Figure(
        "Peak load profile",
        f"Riders along the line, in the hour when its busiest stretch carries most.{on_day}"
        + " The taps are a sample, so the true numbers are far higher."
        * result.summary["figures"]["sample"],
        views,
        ["Line", "Direction"],
    )


def _busiest(hops: pl.DataFrame, span_min: int) -> int:
    """The minute, on a quarter hour, from which one stretch carries most in `span_min`."""
    quarter = (pl.col("left_min") // QUARTER_MIN).cast(pl.Int32)
    spans = pl.concat(
        hops.select("station", "load", start=QUARTER_MIN * (quarter - k))
        for k in range(span_min // QUARTER_MIN)
    )
    carried = spans.group_by("start", "station").agg(pl.col("load").sum().round(6))
    return carried.sort("load", "start")["start"][-1]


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
        pl.col("departure").dt.to_string("%Y-%m-%d %H:%M" if days > 1 else "%H:%M").alias("At"),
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
