"""The present moment: loads and queues now, and as forecast for half an hour."""

from dataclasses import replace

import polars as pl

from viatrace.io.results import Inference, Result
from viatrace.report.draw import Axis, DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.page import Tile
from viatrace.report.draw.palette import BLUE, INK, SKY, solid
from viatrace.report.rail.words import (
    day_minutes,
    interval_words,
    loads_as_run,
    now_minutes,
    platform_words,
    riders_word,
    station_words,
    tile_of,
    time_words,
)
from viatrace.report.source import ResultSource, find, public, read, require, some, stream

ROWS = 12
NOW, AHEAD = solid(BLUE, "Now"), solid(SKY, "Forecast")
_AT = time_words("time")
_TITLES = "Now", "Forecast: the most in the next half hour"


def _trains(result: Result) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each train as it last left a station, and where it will be fullest; the fullest first."""
    require(now_minutes(result) is not None, "forecast")
    loads, place = loads_as_run(result), station_words(result)
    calls = stream(loads.join(loads.filter("forecast"), "trip", "semi")).sort("trip", "call")
    onward = result.scan("trains").select("trip", pl.col("call") - 1, next="station")
    calls = stream(calls.lazy().join(onward, ["trip", "call"], maintain_order="left")).with_columns(
        value="load",
        time="departure",
        place=place,
        name=pl.format("{}, {} to {}", "line", place, station_words(result, "next")),
    )
    now = calls.filter(~pl.col("forecast")).unique("trip", keep="last")
    return _greatest(now, "trip"), _greatest(calls.filter("forecast"), "trip")


def _queues(result: Result) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each platform now, and when its queue will be longest; the longest first."""
    require("queues" in result.tables, "queues")
    rows = stream(result.scan("queues")).with_columns(value="waiting", name=platform_words(result))
    now, ahead = (rows.filter(forecast=later) for later in (False, True))
    return _greatest(now, "name"), _greatest(ahead, "name")


def _greatest(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """In the order of the headlines: among equals, the first to leave."""
    ranked = rows.filter(pl.col("value") >= 1).sort(-pl.col("value").round(), "time", key)
    return ranked.unique(key, keep="first", maintain_order=True)


def tiles(result: Result) -> list[Tile]:
    figures, found = result.summary["figures"], []
    if "travelling" in figures:
        found.append(
            Tile(f"{figures['travelling']:,.0f}", f"{riders_word(result).lower()} travelling now")
        )
    labels = (
        "on the fullest train now",
        "forecast on the fullest train",
        "in the longest queue now",
        "forecast in the longest queue",
    )
    for rows, label in zip((*_trains(result), *_queues(result)), labels, strict=True):
        found += tile_of(rows, "value", label)
    return found


def _side_by_side(now: pl.DataFrame, ahead: pl.DataFrame, label: str, *, timed: bool) -> View:
    """Bars with their intervals, on one scale. `timed` rows for now are named with their time."""
    x, panels = charts.axis(label, now["high"].head(ROWS), ahead["high"].head(ROWS)), []
    for rows, scale, title in zip((now, ahead), (NOW, AHEAD), _TITLES, strict=True):
        name = pl.format("{}, {}", "name", _AT) if timed or rows is ahead else pl.col("name")
        frame = rows.head(ROWS).select(
            name.alias("name"),
            "value",
            "low",
            "high",
            pl.col("value").round().alias(label),
            interval_words().alias("90% interval"),
        )
        if frame.height:
            bars = charts.bars(frame, label, scale, title=title)
            panels.append(replace(bars, x=x))
    require(panels, "riders now or in the next half hour")
    return View(panels)


def _table(now: pl.DataFrame, ahead: pl.DataFrame, key: str, **named: str) -> DataTable:
    """A row for each `key`, with its `named` columns, its figure now and its forecast."""
    keys = list(dict.fromkeys([key, *named.values()]))
    now = now.select(*keys, **_figures(now, "Now"))
    ahead = ahead.select(*keys, **_figures(ahead, "Forecast"), At=_AT)
    both = now.join(ahead, keys, "full", coalesce=True, maintain_order="right_left")
    return DataTable(both.select(**named).hstack(both.drop(keys)), bar="Forecast")


def _figures(rows: pl.DataFrame, when: str) -> dict[str, str]:
    place = {"Last left" if when == "Now" else "Fullest from": "place"} if "place" in rows else {}
    return place | {when: "value", f"{when}, low": "low", f"{when}, high": "high"}


@public
def trains_now(source: ResultSource, *, identify: bool = False) -> Figure:
    """The fullest trains now, and those forecast to be fullest in the next half hour."""
    result = find(source, Inference)
    now, ahead = _trains(result)
    view = _side_by_side(now, ahead, f"{riders_word(result)} aboard", timed=True)
    named = {"Train": "train_id"} if identify else {}
    return Figure(
        "The fullest trains, now and next",
        "Each train as it left its last station, and where it should be fullest, with 90% "
        "intervals. In the table, a blank is under one rider, or a train that has yet to start.",
        [view],
        table=_table(now, ahead, "trip", **named, Line="line"),
        columns=len(view.panels),
    )


@public
def queues_now(source: ResultSource) -> Figure:
    """The longest queues on platforms now, and those forecast for the next half hour."""
    result = find(source, Inference)
    now, ahead = _queues(result)
    view = _side_by_side(now, ahead, f"{riders_word(result)} waiting", timed=False)
    return Figure(
        "The longest queues, now and next",
        "Riders on each platform, with 90% intervals. A forecast is of the moment before a train "
        "takes them, when the queue is longest. In the table, a blank is under one rider.",
        [view],
        table=_table(now, ahead, "name", Platform="name"),
        columns=len(view.panels),
    )


@public
def queue_outlook(source: ResultSource) -> Figure:
    """A platform's queue now and as each of the next trains comes, with those it leaves behind."""
    result = find(source, Inference)
    longest = some(_queues(result)[1], "forecast queues").head(ROWS)
    rows = read(result, "queues").with_columns(name=platform_words(result), x=day_minutes("time"))
    label, views = f"{riders_word(result)} waiting", []
    x = Axis("Time of day", rows["x"].to_numpy().min() - 1, rows["x"].to_numpy().max() + 1, "clock")
    for name in longest["name"]:
        own = rows.filter(name=name)
        marks = [Mark("segments", own.select(x0="x", x1="x", y0="low", y1="high"), solid(INK), 1.2)]
        for later, scale in (False, NOW), (True, solid(SKY, "Forecast, as a train leaves")):
            refused = [pl.col("left_behind").round().alias("Who cannot board it")] * later
            points = own.filter(forecast=later).select(
                charts.clock_words(pl.col("x")).alias("At"),
                pl.col("waiting").round().alias(label),
                interval_words().alias("90% interval"),
                *refused,
                "x",
                y="waiting",
            )
            marks.append(Mark("dots", points, scale, 11))
        views.append(View([Panel(x, charts.axis(label, own["high"]), marks, 260)], [name]))
    return Figure(
        "A platform's next half hour",
        f"For the {len(views)} platforms with the longest queues ahead. Lines are 90% intervals.",
        views,
        ["Platform"],
    )
