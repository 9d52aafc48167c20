"""What happens in the stations: riders left behind, and their walks."""

from collections.abc import Collection

import polars as pl

from viatrace.io.results import Inference, Result
from viatrace.report.draw import DataTable, Figure, Mark, Panel, View, charts
from viatrace.report.draw.charts import QUARTER_MIN
from viatrace.report.draw.palette import NAVY, ORANGES, SKY, WASH, graded, round_edges, solid
from viatrace.report.rail.words import (
    by_line,
    day_minutes,
    platform_words,
    riders_word,
    service_day,
    so_far,
    station_words,
    time_words,
)
from viatrace.report.source import ResultSource, find, public, read, require, some, stream

FEWEST_ROWS = 5  # in the heat map, where platforms that leave nobody behind are otherwise left out
ROWS = 25  # in a chart
FEWEST_WALKERS = 10  # behind a walk time worth charting
WALKS = {"access": "Gate to platform", "egress": "Train to gate"}
_WALKERS = {"access": "Journeys in", "egress": "Journeys out"}
_LEFT_BEHIND = "Where and when riders are left behind"
NOBODY = 0.5  # expected riders
_PLATFORM = "station", "line", "direction", "towards"


@public
def left_behind(source: ResultSource) -> Figure:
    """Riders who could not board a train, by platform and quarter hour."""
    result = find(source, Inference)
    figures = result.summary["figures"]
    require(
        figures["left_behind_share"] is not None, "exits or capacity to show who is left behind"
    )
    platforms, left = so_far(result.scan("platforms")), pl.col("left_behind")
    days = stream(platforms.select(service_day("period").n_unique())).item()
    counted = pl.col("riders", "left_behind").sum()
    cells = stream(platforms.group_by(*_PLATFORM, start=day_minutes("period")).agg(counted))
    peak = pl.col("period").sort_by(-left, "period").first()
    totals = stream(platforms.group_by(_PLATFORM).agg(counted.round(6), peak, most=left.max()))
    totals = some(totals, "boardings").sort(-left, *_PLATFORM)
    totals = totals.with_columns(name=platform_words(result))
    modelled = " Modelled from the loads and the capacity: entries do not show it."
    modelled *= "entries_only" in figures
    if totals["left_behind"][0] < NOBODY:
        return Figure(_LEFT_BEHIND, f"No platform was found to leave riders behind.{modelled}")
    label = f"{riders_word(result)} left behind"
    edges = round_edges(cells.select(left.max()).item())
    scale = graded(f"{label} in a quarter hour", [min(1, edges[0] / 2), *edges], [WASH, *ORANGES])
    x = charts.clock(cells["start"], QUARTER_MIN, "Time of boarding")
    views, notable = [], (left >= 1) | (charts.row_number() < FEWEST_ROWS)
    for key, part in by_line(totals).items():
        worst = part.head(ROWS).filter(notable)
        rows = worst.select(*_PLATFORM, "name").with_row_index("row")
        frame = (
            cells.join(rows, _PLATFORM)
            .sort("row", "start")
            .select(
                "row",
                "start",
                scale.shade("left_behind"),
                pl.col("name").alias("Platform"),
                charts.FROM,
                left.round(1).alias("Left behind"),
                pl.col("riders").round(1).alias("Boarding"),
                (100 * left / pl.col("riders")).round().alias("Share (%)"),
            )
        )
        panel = charts.heat_map(frame, worst["name"].to_list(), x, QUARTER_MIN, scale)
        views.append(View([panel], [key]))
    table = totals.filter(notable).select(
        pl.col("name").alias("Platform"),
        left.alias(label),
        pl.col("riders").alias("Boarding"),
        (left / pl.col("riders")).alias("Share"),
        time_words("period", dated=days > 1).alias("Peak of their boarding"),
        pl.col("most").alias("Boarded then"),
    )
    return Figure(
        _LEFT_BEHIND,
        "Riders who were on the platform but boarded a later train, counted once there however "
        f"many trains left them. The chart has up to {ROWS} platforms, from the one with most. "
        "White means that nobody boarded." + modelled + f" All {days} days together." * (days > 1),
        views,
        ["Show"],
        DataTable(table, {"Share": ".1%"}, label),
    )


def _walks(result: Result, kinds: Collection[str], *keys: str) -> pl.DataFrame:
    """Walks pooled over their periods and all else but the `keys`, the longest first."""
    quantiles, riders = pl.col("p10_s", "p50_s", "p90_s"), pl.col("riders")
    walks = read(result, "walks").filter(pl.col("kind").is_in(kinds), riders > 0)
    return (
        some(walks, f"walks for {' or '.join(kinds)}")
        .group_by("kind", "station", *keys, maintain_order=True)
        .agg(
            ((quantiles * riders).sum() / riders.sum()).round(),
            riders.sum().round(3),
            slowest_s=pl.col("p50_s").filter(riders >= 1).max().round(),
        )
        .sort("p50_s", descending=True, maintain_order=True)
    )


@public
def walk_times(source: ResultSource) -> Figure:
    """How long riders take to walk between each station's gates and its trains."""
    result = find(source, Inference)
    walks = _walks(result, WALKS).with_columns(name=station_words(result))
    views, table = [], walks.select("station", Station="name").unique().sort("Station", "station")
    for kind, walk in WALKS.items():
        if len(own := walks.filter(kind=kind)):
            views.append(View([_ranges(own, "Station")], [walk]))
            own = own.select(
                "station",
                pl.col("p50_s").alias(f"{walk} (s)"),
                pl.col("riders").alias(_WALKERS[kind]),
            )
            table = table.join(own, on="station", how="left", maintain_order="left")
    return Figure(
        "Walks in each station",
        "The stations with the longest walks in and out, each averaged over its platforms. The "
        "table has every station's typical walk, and how many journeys that rests on.",
        views,
        ["Walk"],
        DataTable(table.drop("station")),
    )


@public
def transfer_times(source: ResultSource) -> Figure:
    """How long riders take to change from one line to another, at each station."""
    result = find(source, Inference)
    start, end = station_words(result), station_words(result, "to_station")
    place = pl.when(start == end).then(start).otherwise(pl.format("{} to {}", start, end))
    walks = _walks(result, ["transfer"], "to_station", "line", "to_line")
    walks = walks.with_columns(name=pl.format("{}, {} to {}", place, "line", "to_line"))
    table = walks.select(
        place.alias("Station"),
        pl.col("line").alias("From line"),
        pl.col("to_line").alias("To line"),
        pl.col("p50_s").alias("Typical (s)"),
        pl.col("p90_s").alias("Slowest tenth (s)"),
        pl.col("slowest_s").alias("Longest way (s)"),
        pl.col("riders").alias("Journeys"),
    )
    terms = {"Longest way (s)": "The typical walk of the slowest pair of directions, or period."}
    return Figure(
        "Changing from line to line",
        "The longest walks between platforms, without the wait. Time that riders lose in a queue "
        "or at a barrier on the way looks like walking. The table has every change.",
        [View([_ranges(walks, "Change")])],
        table=DataTable(table, {}, "Typical (s)", terms),
    )


def _ranges(walks: pl.DataFrame, what: str) -> Panel:
    known, row = walks.filter(pl.col("riders") >= FEWEST_WALKERS), charts.row_number()
    walks = (known if len(known) else walks).head(ROWS)
    spans = walks.select(x0="p10_s", x1="p90_s", y0=row, y1=row)
    middles = walks.select(
        pl.col("name").alias(what),
        pl.col("p50_s").alias("Typical (s)"),
        pl.col("p10_s").alias("Quickest tenth, under (s)"),
        pl.col("p90_s").alias("Slowest tenth, over (s)"),
        x="p50_s",
        y=row,
    )
    marks = [
        Mark("segments", spans, solid(SKY, "Eight riders in ten"), 6),
        Mark("dots", middles, solid(NAVY, "Typical (median)"), 9),
    ]
    x = charts.axis("Walk (seconds)", walks["p90_s"])
    return Panel(x, charts.rows_axis(walks["name"]), marks, charts.rows_height(len(walks)))
