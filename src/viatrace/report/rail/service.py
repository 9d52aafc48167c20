"""The service against its plan: incidents, excess journey time, and day beside day."""

from dataclasses import replace

import polars as pl

from viatrace.io.results import Inference, Result
from viatrace.report.draw import DataTable, Figure, Mark, View, charts
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.page import Tile
from viatrace.report.draw.palette import BLUE, INK, ORANGE, SKY, Scale, solid
from viatrace.report.rail.words import day_minutes, station_words, time_words
from viatrace.report.source import ResultSource, find, public, read, require, some, stream

PARTS = {"wait": "Waiting", "ride": "Riding", "left_behind": "Left behind"}
PART_SCALE = Scale("", [SKY, BLUE, ORANGE], list(PARTS.values()))
MOST_INCIDENTS, MOST_PLACES = 10, 15
# A row with fewer riders is noise, and might be one person's.
MIN_RIDERS = 10
_MEANS = ["excess_s", *(f"excess_{part}_s" for part in PARTS), "buffer_s", "on_time_share"]


def tiles(result: Result) -> list[Tile]:
    """The worst incident's cost, and the share on time, if there was a plan."""
    figures, found = result.summary.get("performance", {}), []
    if figures.get("incidents"):
        worst = read(result, "incidents").row(0, named=True)
        which = "the incident" if figures["incidents"] == 1 else "the worst incident"
        label = f"passenger-hours lost to {which} ({worst['low']:,.0f} to {worst['high']:,.0f})"
        found.append(Tile(f"{worst['delay_h']:,.0f}", label))
    if figures.get("riders"):
        found.append(Tile(f"{figures['on_time_share']:.1%}", "of riders on time, to 5 minutes"))
    return found


@public
def incident_costs(source: ResultSource) -> Figure:
    """Each incident's passenger-hours with their interval, and where and when it was."""
    result = find(source, Inference)
    incidents = read(result, "incidents")
    start, place = time_words("start", dated="days" in result.tables), station_words(result)
    name = pl.format("{}. {} at {}, {}", "incident", "line", place, start)
    worst = incidents.head(MOST_INCIDENTS)
    panel = charts.bars(worst.select("low", "high", name=name, value="delay_h"), "Passenger-hours")
    # Any part that was a gain is taken off the others, so that a bar ends at its cost.
    lost = {part: pl.col(f"{part}_h").clip(0) for part in PARTS}
    parts = pl.concat(
        worst.select(
            name=name,
            value=lost[part] * pl.col("delay_h") / pl.sum_horizontal(lost.values()),
            shade=pl.lit(shade, pl.Int8),
            Part=pl.lit(words),
            Hours=f"{part}_h",
        )
        for shade, (part, words) in enumerate(PARTS.items())
    )
    marks = [*charts.stacked_bars(parts, "", PART_SCALE).marks, *panel.marks[1:]]
    table = incidents.select(
        pl.format("{} to {}", "line", station_words(result, "towards")).alias("Line"),
        pl.format("{} at {}", pl.col("kind").str.to_titlecase(), place).alias("Began as"),
        start.alias("From"),
        time_words("end").alias("Until"),
        pl.col("riders").alias("Delayed"),
        pl.col("over_5_min").alias("Over 5 min"),
        pl.col("over_15_min").alias("Over 15 min"),
        pl.col("delay_h").alias("Passenger-hours"),
        pl.col("low").alias("Low"),
        pl.col("high").alias("High"),
        pl.col("knock_on_h").clip(0).alias("On other lines"),
    )
    terms = {
        "Delayed": "Riders who lost over 2 minutes.",
        "On other lines": "Passenger-hours of being left behind there, which are in the cost.",
    }
    return Figure(
        "What each incident cost",
        "The time that riders lost, against the same riders on the plan's trains, with its 90% "
        "interval.",
        [View([replace(panel, marks=marks)])],
        table=DataTable(table, terms=terms),
    )


def _pooled(result: Result, level: str, *keys: pl.Expr, hourly: bool = False) -> pl.DataFrame:
    """Rows of `performance`, as means over the days."""
    require("performance" in result.tables, "plan")
    rows = result.scan("performance").filter(pl.col("period").is_null() != hourly, level=level)
    riders = pl.col("riders")
    means = (
        (pl.col(name) * riders).sum() / riders.filter(pl.col(name).is_not_null()).sum()
        for name in (*_MEANS, "crowded_s")
    )
    pooled = stream(rows.group_by(keys).agg(riders.sum(), *means)).fill_nan(None)
    return pooled.filter(riders >= MIN_RIDERS).sort(pooled.columns[: len(keys)])


@public
def excess_by_hour(source: ResultSource) -> Figure:
    """Time lost against the plan in each hour, waiting, riding and left behind."""
    result, start = find(source, Inference), day_minutes("period").alias("start")
    hours = pl.concat(
        [
            _pooled(result, "network", pl.col("level").alias("line"), start, hourly=True)
            .with_columns(line=pl.lit("All lines")),
            _pooled(result, "line", pl.col("line"), start, hourly=True),
        ]
    )  # fmt: skip
    x, views = charts.clock(some(hours, "hours with riders")["start"], HOUR_MIN), []
    for line in hours.partition_by("line"):
        parts = pl.concat(
            line.select(
                "start",
                value=pl.col(f"excess_{part}_s"),
                shade=pl.lit(shade, pl.Int8),
                From=charts.FROM,
                Part=pl.lit(words),
                Seconds=pl.col(f"excess_{part}_s").round(1),
            )
            for shade, (part, words) in enumerate(PARTS.items())
        )
        label = "Seconds lost by the mean rider"
        # Time lost is stacked upward, and time gained downward.
        lost, gained = (
            charts.columns(
                parts.filter((pl.col("value") >= 0) == up), x, HOUR_MIN, label, PART_SCALE
            )
            for up in (True, False)
        )
        marks = [*lost.marks, *gained.marks]
        y = charts.axis(label, *(mark.rows["y1"] for mark in marks), [10])
        views.append(View([replace(lost, y=y, marks=marks)], [line["line"][0]]))
    return Figure(
        "Excess journey time",
        "How much longer riders took than they would have on the plan's trains. Below zero they "
        "were quicker. A line's figures are for the part of each journey on that line.",
        views,
        ["Line"],
    )


@public
def line_performance(source: ResultSource) -> Figure:
    """Each line's excess journey time, buffer time, share on time and crowding."""
    lines = some(_pooled(find(source, Inference), "line", pl.col("line")), "lines with riders")
    crowded = [(pl.col("crowded_s") / 60).alias("Crowded (min)")] * (lines["crowded_s"].count() > 0)
    frame = lines.sort(-pl.col("excess_s"), "line").select(
        pl.col("line").alias("Line"),
        pl.col("riders").alias("Boardings"),
        pl.col("excess_s").alias("Excess (s)"),
        *(pl.col(f"excess_{part}_s").alias(words) for part, words in PARTS.items()),
        (pl.col("buffer_s") / 60).alias("Buffer (min)"),
        pl.col("on_time_share").alias("On time"),
        *crowded,
    )
    terms = {
        "Buffer (min)": "What to allow beyond the usual time, to be in time 19 journeys in 20.",
        "On time": "Riders who arrived no more than 5 minutes later than by the plan.",
        "Crowded (min)": "Time aboard trains at least 80% full.",
    }
    formats = {"Buffer (min)": ".1f", "Crowded (min)": ".1f", "On time": ".1%"}
    terms = {name: words for name, words in terms.items() if name in frame}
    return Figure(
        "Each line against its plan",
        "Means over each line's riders. Buffer time and being on time are of whole journeys.",
        table=DataTable(frame, formats, "Excess (s)", terms),
    )


@public
def worst_places(source: ResultSource) -> Figure:
    """The stations, and the pairs of stations, whose riders lost most time against the plan."""
    result = find(source, Inference)
    ends = (station_words(result, end) for end in ("origin", "destination"))
    kinds = {
        "station": ("Boarding at a station", station_words(result)),
        "pair": ("From one station to another", pl.format("{} to {}", *ends)),
    }
    views = []
    for level, (title, name) in kinds.items():
        frame = _pooled(result, level, name.alias("name")).select(
            "name",
            (100 * pl.col("on_time_share")).round(1).alias("On time (%)"),
            (pl.col("buffer_s") / 60).round(1).alias("Buffer (min)"),
            value=(pl.col("excess_s") * pl.col("riders") / 3600).round(2),
            Riders=pl.col("riders").round(),
        )
        worst = frame.filter(pl.col("value") >= 0.05).sort(-pl.col("value"), "name")
        if worst.height:
            panel = charts.bars(worst.head(MOST_PLACES), "Passenger-hours lost", spec=",.1f")
            views.append(View([panel], [title]))
    require(views, "time lost")
    return Figure(
        "Where riders lost most",
        "Excess journey time, summed over riders. A station's is of the rides that begin there.",
        views,
        ["Riders"],
    )


@public
def typical_days(source: ResultSource) -> Figure:
    """Each day's figures beside those of a typical day of its kind."""
    days = read(find(source, Inference), "days")
    measures = {
        "excess_s": ("Excess journey time (s)", 1, ",.0f"),
        "delay_h": ("Passenger-hours lost to incidents", 1, ",.0f"),
        "on_time_share": ("Riders on time", 1, ".1%"),
        "buffer_s": ("Buffer time (min)", 60, ".1f"),
        "riders": ("Riders", 1, ",.0f"),
    }
    views, row = [], charts.row_number()
    for column, (label, unit, spec) in measures.items():
        frame = days.select(
            name=pl.col("date").dt.to_string("%a %Y-%m-%d"), value=pl.col(column) / unit
        )
        panel = charts.bars(frame, label, solid(SKY, "The day"), spec=spec)
        typical = pl.col(f"typical_{column}") / unit
        ticks = days.select(x0=typical, x1=typical, y0=row - 0.45, y1=row + 0.45).drop_nulls()
        mark = Mark("segments", ticks, solid(INK, "A typical day of its kind"))
        views.append(View([replace(panel, marks=[*panel.marks, mark])], [label]))
    return Figure(
        "Each day beside a typical one",
        "Weekdays, Saturdays and Sundays are kinds. The typical day is the median of the others.",
        views,
        ["Measure"],
    )
