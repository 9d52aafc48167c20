"""What a change does to riders: in all, through the day, and by station and line."""

import polars as pl

from viatrace.io.results import Replay, Result
from viatrace.io.results.privacy import FEW
from viatrace.report.chapter import ANY_CAVEAT, Page
from viatrace.report.draw import DataTable, Figure, Panel, View, charts
from viatrace.report.draw.charts import QUARTER_MIN
from viatrace.report.draw.figure import number_text
from viatrace.report.draw.page import Tile
from viatrace.report.draw.palette import BLUE, GREY, ORANGE, Scale, solid
from viatrace.report.rail.words import by_line, day_minutes, period, station_words
from viatrace.report.source import ResultSource, find, public, read, require, some, stream

ROWS = 15  # stations in a chart
MEASURES = {
    "passenger_hours": "Passenger-hours, gate to gate",
    "walking_hours": "of which walking",
    "waiting_hours": "of which waiting",
    "left_behind_hours": "of which left behind",
    "riding_hours": "of which on trains",
    "same_rider_hours": "Passenger-hours of those who travel before and after",
    "riders": "Riders",
    "unserved_riders": "Riders who cannot travel",
    "rerouted_riders": "Riders who take another route",
    "riders_worse_off": "Riders who lose over 5 minutes",
    "riders_better_off": "Riders who gain over 5 minutes",
    "left_behind": "Riders left behind at least once",
    "refusals": "Times that a full train refuses a rider",
    "train_hours": "Train-hours",
}
_SHARED = ((pl.col("riders") + pl.col("unserved")).sum() >= FEW).alias("shared")
_SIGNS = Scale("", [BLUE, ORANGE], ["Time saved", "Time lost"], edges=[0])


def replay_page(result: Result, identify: bool) -> Page:
    rows = result.scan("appraisal").collect().rows_by_key("measure", named=True, unique=True)
    tiles = []
    for name, words in {
        "same_rider_hours": "passenger-hours for the same riders",
        "refusals": "refusals by full trains",
        "unserved_riders": "riders who cannot travel",
    }.items():
        change, low, high = (_signed(rows[name][column]) for column in ("change", "low", "high"))
        tiles.append(Tile(change, words + f" ({low} to {high})" * (low != high)))
    changes = "; ".join(result.summary["changes"]) or "nothing"
    return Page(
        "The same riders on a changed metro",
        f"What was changed: {changes}.",
        tiles=tiles,
        doubts=[ANY_CAVEAT],
        period=period(result.scan("journeys"), "tap_in"),
        opening=[replay_by_time, replay_appraisal],
        sections={"Where it is felt": [replay_by_station, replay_crowding]},
    )


def _signed(value: float) -> str:
    digits = int(abs(value) < 10 and value != round(value))
    return number_text(value, f"+,.{digits}f") if round(value, digits) else "0"


@public
def replay_appraisal(source: ResultSource) -> Figure:
    """Riders' time and crowding, before and after a change."""
    headings = {"base": "Before", "scenario": "After", "change": "Change"}
    headings |= {"low": "Change, low", "high": "Change, high"}
    table = read(find(source, Replay), "appraisal").select(
        pl.col("measure").replace(MEASURES).alias("Measure"),
        *((pl.col(name).round() + 0.0).alias(words) for name, words in headings.items()),
    )
    return Figure(
        "Before and after",
        "Both are replays with the same random draws. Low and high bound a 90% interval. Hours "
        "leave out riders who cannot travel.",
        table=DataTable(table),
    )


@public
def replay_by_time(source: ResultSource) -> Figure:
    """The time that riders gain and lose, by when they enter."""
    effects = read(find(source, Replay), "effects")
    quarters = effects.group_by(start=day_minutes("period")).agg(_SHARED, value=pl.sum("change_h"))
    quarters = quarters.filter("shared").drop("shared")
    some(quarters.filter(pl.col("value") != 0), "change in riders' time")
    frame = quarters.sort("start").with_columns(
        _SIGNS.shade("value"),
        charts.FROM,
        pl.col("value").round(1).alias("Passenger-hours"),
    )
    x = charts.clock(frame["start"], QUARTER_MIN, "Time of entry")
    return Figure(
        "When time is gained and lost",
        "The change for those who enter in each quarter hour. The bars add up to the headline.",
        [View([charts.columns(frame, x, QUARTER_MIN, "Change (passenger-hours)", _SIGNS)])],
    )


@public
def replay_by_station(source: ResultSource) -> Figure:
    """The time that riders gain and lose, and those who cannot travel, by where they enter."""
    result = find(source, Replay)
    stations = (
        read(result, "effects").group_by("origin").agg(_SHARED, pl.sum("change_h", "unserved"))
    )
    stations = stations.with_columns(name=station_words(result, "origin")).sort("origin")
    views = []
    for column, label, scale in (
        ("change_h", "Change (passenger-hours)", _SIGNS),
        ("unserved", "Riders who cannot travel", solid(ORANGE)),
    ):
        size = pl.col(column).abs()
        top = stations.filter("shared", size >= 0.5).sort(-size, maintain_order=True).head(ROWS)
        if top.height:
            frame = top.select("name", scale.shade(column), value=column)
            views.append(View([charts.bars(frame, label, scale)], [label]))
    require(views, "change at any station")
    return Figure(
        "The stations whose riders feel it most",
        f"Up to {ROWS} stations, by where riders enter.",
        views,
        ["Show"],
    )


@public
def replay_crowding(source: ResultSource) -> Figure:
    """Riders left behind through the day, before and after a change."""
    platforms = find(source, Replay).scan("platforms")
    counts = pl.col("base_left_behind", "left_behind")
    cells = stream(platforms.group_by("line", start=day_minutes("period")).agg(counts.sum()))
    crowded = pl.sum_horizontal(counts).sum().over("line") >= 1
    lines = by_line(some(cells.filter(crowded), "riders left behind").sort("line"))
    x = charts.clock(cells["start"], QUARTER_MIN, "Time of boarding")
    views = []
    for key, part in (lines | {"All lines": cells}).items():
        part = part.group_by("start").agg(counts.sum().round(1)).sort("start")
        marks = []
        for column, scale in (
            ("base_left_behind", solid(GREY, "Before")),
            ("left_behind", solid(ORANGE, "After")),
        ):
            frame = part.select(
                charts.FROM,
                pl.col(column).alias("Left behind"),
                x=pl.col("start") + QUARTER_MIN / 2,
                y=column,
            )
            marks += charts.curve(frame, scale)
        y = charts.axis("Riders left behind", *part.select(counts))
        views.append(View([Panel(x, y, marks, 260)], [key]))
    return Figure(
        "Riders left behind, before and after",
        "Boardings in each quarter hour that came after being refused by a full train.",
        views,
        ["Show"],
    )
