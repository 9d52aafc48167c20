"""A corridor's time through the day, its reliability, and its change at a date."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import polars as pl

from viatrace.io.results import Result, TravelTimes
from viatrace.io.results.privacy import FEW
from viatrace.io.results.wording import IN_MINUTES_S
from viatrace.report.draw import Figure, Mark, Panel, View, charts
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.figure import number_text
from viatrace.report.draw.page import Tile
from viatrace.report.draw.palette import BLUE, GREY, NAVY, ORANGE, SAND, SKY, solid
from viatrace.report.privacy import fewest_vehicles
from viatrace.report.road.streets import PLACE, street_table
from viatrace.report.road.words import of_mode
from viatrace.report.source import ResultSource, find, public, read, require, some

CHARTED = 40  # directions; the table has them all
TILES = 4
_KEYS = ["corridor", "direction"]
_TERMS = {
    "Travel time index": "the mean time over that in light traffic",
    "Planning time index": "the 95th percentile over the time in light traffic",
    "Buffer index": "the share of the mean time to add, to be on time in 19 trips of 20",
    "LOTTR": "the 80th percentile over the median; from 1.5, a road is counted unreliable",
}


def totals(result: Result, identify: bool, name: str = "corridor_totals") -> pl.DataFrame:
    """A table of directions, with each one's `title`."""
    title = pl.format("{} {}", "corridor" if identify else "label", "direction")
    return read(result, name).with_columns(title=title)


def _enough(identify: bool) -> pl.Expr:
    return pl.col("vehicles") >= fewest_vehicles(identify)


def _minutes(column: str) -> pl.Expr:
    return (pl.col(column) / 60).round(2)


def tiles(result: Result, identify: bool) -> list[Tile]:
    """The change on the first corridors, or else their median times."""
    if "corridor_totals" not in result.tables:
        return []
    if "changes" in result.tables:
        rows = totals(result, identify, "changes").filter(_enough(identify))
        rows = rows.drop_nulls("change_low").sort("changed", descending=True, maintain_order=True)
        if len(rows):
            return [_change_tile(row) for row in rows.head(TILES).iter_rows(named=True)]
    rows = totals(result, identify).filter(_enough(identify))
    return [_median_tile(row) for row in rows.drop_nulls("p50_s").head(TILES).iter_rows(named=True)]


def _median_tile(row: dict[str, Any]) -> Tile:
    """In the unit of the headline."""
    unit, per_s, spec = ("min", 1 / 60, ".1f") if row["p50_s"] >= IN_MINUTES_S else ("s", 1, ".0f")
    median, low, high = (f"{per_s * row[f'p50{end}_s']:{spec}}" for end in ("", "_low", "_high"))
    return Tile(f"{median} {unit}", f"median time, {row['title']} (95% interval {low} to {high})")


def _change_tile(row: dict[str, Any]) -> Tile:
    """The mean's change, unless only that of the typical time is clear."""
    typical = row["changed"] and row["change_low"] * row["change_high"] <= 0
    name, of = ("typical_change", "typical") if typical else ("change", "mean")
    change, low, high = (number_text(row[name + end], "+.1%") for end in ("", "_low", "_high"))
    verdict = "" if row["changed"] else ": no clear change"
    return Tile(change, f"in the {of} time, {row['title']} (95% interval {low} to {high}){verdict}")


def _each(result: Result, name: str, identify: bool) -> Iterator[tuple[str, pl.DataFrame]]:
    rows = read(result, name)
    for *key, title in totals(result, identify)[*_KEYS, "title"].head(CHARTED).iter_rows():
        yield title, rows.filter(**dict(zip(_KEYS, key, strict=True)))


@public
def corridor_times(source: ResultSource, *, identify: bool = False) -> Figure:
    """Each corridor's time through the day: the median, and the 85th and 95th percentiles."""
    result = find(source, TravelTimes)
    every, views = result.summary["settings"]["every"], []
    medians = dict(totals(result, identify)["title", "p50_s"].iter_rows())
    for title, rows in _each(result, "corridors", identify):
        rows = rows.filter(_enough(identify)).drop_nulls("mean_s")
        for (day_type,), cells in rows.partition_by("day_type", as_dict=True).items():
            panel = _day_panel(cells, every, medians[title])
            views.append(View([panel], (title, f"{day_type}s".capitalize())))
    require(views, "corridor with enough trips")
    return Figure(
        "Time through the day",
        "From the first junction to the last, by the period in which a trip joins the corridor. "
        "Periods with too few trips for percentiles show their mean."
        + f" Those with under {FEW} {of_mode(result).vehicles} are left out."
        * (not identify),
        views,
        ["Corridor", "Days"],
    )


def _day_panel(cells: pl.DataFrame, every: int, median_s: float | None) -> Panel:
    cells = cells.with_columns(start=(pl.col("period") * HOUR_MIN).round().cast(pl.Int32))
    x = charts.clock(cells["start"], every)
    starts = pl.DataFrame({"start": range(int(x.low), int(x.high), every)}, {"start": pl.Int32})
    cells = starts.join(cells, "start", "left", maintain_order="left")  # a gap breaks the lines
    middle = pl.col("start") + every / 2
    tips = charts.FROM, pl.col("trips").alias("Trips")
    bands = cells.drop_nulls("p50_s").select(
        x0=middle, x1=middle, y0=_minutes("p50_low_s"), y1=_minutes("p50_high_s")
    )
    light_min = cells.select(pl.max("free_flow_s") / 60).item()
    marks = [
        charts.rule(x, light_min, solid(GREY, "Light traffic")),
        Mark("segments", bands, solid(SKY, "95% interval of the median"), 7),
    ]
    if median_s is not None:  # the page's headline
        level = solid(BLUE, "Median of all periods")
        marks.append(charts.rule(x, median_s / 60, level, dashed=False))
    lines = ("p95_s", ORANGE, "95th percentile"), ("p85_s", SAND, "85th"), ("p50_s", NAVY, "Median")
    for column, colour, label in lines:
        points = cells.select(
            *tips, _minutes(column).alias("Minutes"), x=middle, y=_minutes(column)
        )
        if points["y"].count():
            marks += charts.curve(points, solid(colour, label))
    few = cells.filter(pl.col("p50_s").is_null()).drop_nulls("mean_s")
    means = few.select(*tips, _minutes("mean_s").alias("Minutes"), x=middle, y=_minutes("mean_s"))
    marks.append(Mark("rings", means, solid(GREY, "Mean of a few trips"), 7))
    tops = (cells[name] / 60 for name in ("p95_s", "p50_high_s", "mean_s", "free_flow_s"))
    return Panel(x, charts.axis("Minutes", *tops, [(median_s or 0) / 60]), marks, 340)


@public
def corridor_reliability(source: ResultSource, *, identify: bool = False) -> Figure:
    """Each corridor's percentiles and reliability indices, over all hours."""
    rows = totals(find(source, TravelTimes), identify).filter(_enough(identify))
    columns = {
        "Corridor": pl.col("title"),
        "km": pl.col("length_m") / 1000,
        "Trips": pl.col("trips"),
        "End to end": pl.col("whole_trips"),
        "Median": pl.col("p50_s") / 60,
        "95% from": pl.col("p50_low_s") / 60,
        "to": pl.col("p50_high_s") / 60,
        "85th": pl.col("p85_s") / 60,
        "95th": pl.col("p95_s") / 60,
    }
    indices = "travel_time_index", "planning_time_index", "buffer_index", "lottr"
    frame = some(rows, "corridor with enough trips").select(
        PLACE, **columns, **dict(zip(_TERMS, indices, strict=True))
    )
    formats = dict.fromkeys(
        ["km", "Median", "95% from", "to", "85th", "95th"], ".1f"
    ) | dict.fromkeys(_TERMS, ".2f")
    return Figure(
        "Reliability",
        "Minutes over all hours together: the median with its interval, then percentiles. "
        "The corridors table has each period's figures.",
        table=street_table(frame, formats | {"Buffer index": ".0%"}, terms=_TERMS),
    )


@public
def before_and_after(source: ResultSource, *, identify: bool = False) -> Figure:
    """Each day's time on a corridor, around the date that splits them."""
    result = find(source, TravelTimes)
    require(split := result.summary["settings"].get("split"), "date that splits its days")
    day, views = (pl.col("date") - date.fromisoformat(split)).dt.total_days(), []
    for title, days in _each(result, "corridor_days", identify):
        days = days.filter(identify or pl.col("shared")).select(
            *[pl.col("date").cast(pl.String).alias("Date")] * identify,
            pl.col("trips").alias("Trips"),
            x=day,
            y=pl.col("slowness") - 1,
        )
        if days.is_empty():
            continue
        y = charts.axis("Time, against the usual", days["y"], [-0.05, 0.05], kind="percent")
        marks = [
            charts.rule(-0.5, y, solid(GREY)),
            Mark("dots", days.filter(pl.col("x") < 0), solid(BLUE, "A day before"), 9),
            Mark("dots", days.filter(pl.col("x") >= 0), solid(ORANGE, "A day after"), 9),
        ]
        x = charts.axis(f"Days from {split}", days["x"], [-1, 1])
        views.append(View([Panel(x, y, marks)], [title]))
    require(views, "days with enough trips")
    return Figure(
        "Before and after",
        "Each day against what is usual, over all the days, for the same links and hours. A change "
        "is clear when the two groups lie further apart than days differ within them.",
        views,
        ["Corridor"],
    )
