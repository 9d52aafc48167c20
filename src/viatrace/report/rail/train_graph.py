"""The time-distance chart: every train of a line, coloured by its load."""

import datetime
from collections.abc import Sequence
from typing import Any

import polars as pl

from viatrace.io.results import Inference, Result
from viatrace.report.draw import Axis, Figure, Mark, Panel, View, charts
from viatrace.report.draw.palette import (
    BLUES,
    GREY,
    INK,
    ORANGE,
    SAND,
    WASH,
    Scale,
    even_edges,
    graded,
    solid,
)
from viatrace.report.rail.hops import (
    busiest_start,
    day_hops,
    has_load_factors,
    hops_on,
    ways_of,
)
from viatrace.report.rail.words import (
    REFUSED,
    day_minutes,
    interval_words,
    now_minutes,
    riders_word,
    station_words,
    time_words,
)
from viatrace.report.source import ResultSource, find, public, require, stream

FIRST_VIEW_MIN = 150  # the busiest of the day; a whole day would be a blur
INCIDENT_VIEW_MIN, PRESENT_VIEW_MIN = 90, 45
LOAD_WIDTHS = 1.1, 1.5, 2, 2.6, 3.4
LOAD_FACTOR = graded(
    "Load, as a share of capacity",
    [0.25, 0.5, 0.75, 0.95],  # loads are capped just short of 1
    [*BLUES[:3], BLUES[4], ORANGE],
    LOAD_WIDTHS,
    ".0%",
)


@public
def time_distance(
    source: ResultSource, *, day: datetime.date | str | None = None, identify: bool = False
) -> Figure:
    """Every train of a line through one day, coloured by its load, beside those of the plan.

    Args:
        day: The service day; by default that of the worst incident, or else the busiest.
    """
    result = find(source, Inference)
    incident = _worst_incident(result)
    hops, on_day = day_hops(result, day or incident.get("date"))
    incident = incident if incident.get("date") == hops["day"][0] else {}
    trouble = _worst_queue(result) or incident  # whose direction comes first
    on_day = on_day if day or not trouble or "days" in result.tables else ""
    hops = hops.with_columns(name=station_words(result))
    plan, now_min = _planned(result, hops["day"][0]), now_minutes(result)
    (column, scale), tips = _load_scale(result, hops), _tips(result, hops, identify)
    views: list[View] = []
    for keys, stations, way in ways_of(result, hops):
        troubled = all(trouble.get(key) == way[key][0] for key in ("line", "direction"))
        x = _first_hours(way, trouble.get("start") if troubled else None, now_min)
        y = _stations_axis(stations)
        marks = [] if now_min is None else _the_future(now_min, way, y)
        marks += _beneath(way, stations, plan)
        ran = _segments(way, stations, scale.shade(column), tips=tips)
        marks += [Mark("segments", rows, scale) for rows in ran]
        height = min(900, max(460, charts.AXIS_PX + 20 * len(stations)))
        panel = Panel(x, y, [mark for mark in marks if len(mark.rows)], height, zoom="x")
        views.insert(0 if troubled else len(views), View([panel], keys))
    require(views, "trains with riders")
    caption = (
        "Each line is a train, running down the page as time passes to the right. The darker and "
        "thicker it is, the more riders are aboard."
    )
    caption += " Trains are drawn as the taps show that they ran." * _were_changed(result) + on_day
    caption += " All in the shaded part is forecast." * (now_min is not None)
    return Figure("Every train, and how full it is", caption, views, ["Line", "Direction"])


def _worst_incident(result: Result) -> dict[str, Any]:
    rows = result.scan("incidents").collect().to_dicts() if "incidents" in result.tables else []
    return next(iter(rows), {})


def _worst_queue(result: Result) -> dict[str, Any]:
    """The longest, but one in the direction of the first hold that is named before any other."""
    if "queues" not in result.tables:
        return {}
    hold = next((finding.figures for finding in result.findings if finding.code == "held"), {})
    held = pl.col("line").eq_missing(hold.get("line"))
    held &= station_words(result, "towards").eq_missing(hold.get("towards"))
    return next(iter(stream(result.scan("queues").top_k(1, by=[held, "waiting"])).to_dicts()), {})


def _were_changed(result: Result) -> bool:
    """Whether the taps showed that any train did not run as given."""
    return bool(result.summary["figures"].get("trains_changed", {}).get("any"))


def _tips(result: Result, hops: pl.DataFrame, identify: bool) -> list[pl.Expr]:
    return [
        pl.col("name").alias("Leaving"),
        time_words("departure").alias("At"),
        pl.col("load").round(1).alias(f"{riders_word(result)} aboard"),
        *[interval_words().alias("90% interval")] * ("low" in hops),
        *[pl.col("left_behind").round(1).alias(REFUSED)] * (hops["left_behind"].count() > 0),
        *[pl.when("forecast").then(pl.lit("yes")).alias("Forecast")] * ("forecast" in hops),
        *[pl.col("train_id").alias("Train")] * identify,
    ]


def _stations_axis(stations: pl.DataFrame) -> Axis:
    top, bottom = stations["at_min"][[0, -1]]
    room = 0.02 * (bottom - top) or 1
    names = dict(stations.select("at_min", "name").iter_rows())
    return Axis("Stations, spaced by running time", bottom + room, top - room, "names", names)


def _beneath(way: pl.DataFrame, stations: pl.DataFrame, plan: pl.DataFrame | None) -> list[Mark]:
    """A band under the trains that were recovered, and the plan's trains."""
    marks = []
    if "source" in way:
        recovered = pl.concat(_segments(way.filter(source="recovered"), stations))
        marks.append(Mark("segments", recovered, solid(SAND, "Recovered from the taps"), 8, 0.5))
    if plan is not None:
        due = pl.concat(_segments(_planned_like(plan, way), stations))
        marks.append(Mark("segments", due, solid(GREY, "Planned"), 1, dashed=True))
    return marks


def _planned(result: Result, day: datetime.date) -> pl.DataFrame | None:
    """The plan's hops; with no plan, those that were given for trains that ran otherwise."""
    if "plan" in result.tables:
        return hops_on(result.scan("plan"), day)
    if not _were_changed(result):
        return None
    changed = (pl.col("change") != "repaired").any().over("trip")
    given = result.scan("trains").filter(changed, pl.col("given_departure").is_not_null())
    times = {name: f"given_{name}" for name in ("arrival", "departure")}
    return hops_on(given.select("trip", "station", "line", call="given_departure", **times), day)


def _planned_like(plan: pl.DataFrame, way: pl.DataFrame) -> pl.DataFrame:
    """The plan's hops along a line's direction, though the plan may name its lines otherwise."""
    along = plan.join(way, ["station", "next"], "semi", maintain_order="left")
    own = along.filter(line=way["line"][0])
    return own if own.height else along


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


def _load_scale(result: Result, hops: pl.DataFrame) -> tuple[str, Scale]:
    if has_load_factors(result, hops):
        return "load_factor", LOAD_FACTOR
    edges = even_edges(hops.select(pl.max("load")).item())
    return "load", graded(f"{riders_word(result)} aboard", edges, BLUES, LOAD_WIDTHS)


def _first_hours(
    hops: pl.DataFrame, incident: datetime.datetime | None, now_min: float | None
) -> Axis:
    """Those about now or about an incident's start, or else the busiest."""
    if now_min is not None:
        ends = now_min - PRESENT_VIEW_MIN, now_min + PRESENT_VIEW_MIN / 1.4
        return Axis("Time of day", *ends, "clock")
    start, span = (
        busiest_start(hops.with_columns(station=pl.lit("")), FIRST_VIEW_MIN),
        FIRST_VIEW_MIN,
    )
    if incident:
        began = pl.DataFrame({"start": [incident]}).select(day_minutes("start")).item()
        start, span = began - INCIDENT_VIEW_MIN / 4, INCIDENT_VIEW_MIN
    times = pl.col("left_min")
    first, last = hops.select(first=times.min(), last=(times + pl.col("run_min")).max()).row(0)
    return Axis("Time of day", max(first, start) - 1, min(last, start + span) + 1, "clock")
