"""Where a fleet loses time, where its selected trips go, and its trips between zones."""

from collections.abc import Callable

import polars as pl

from viatrace.io.results import Result, TravelTimes
from viatrace.report.draw import DataTable, Figure, Mark, View, charts
from viatrace.report.draw.palette import (
    BLUES,
    NAVY,
    ORANGE,
    ORANGES,
    Scale,
    graded,
    round_edges,
    solid,
)
from viatrace.report.road import corridors, plane, words
from viatrace.report.road.plane import ASIDE_M, MAP_LINKS
from viatrace.report.road.streets import PLACE, link_words, one_spelling, street_table
from viatrace.report.source import ResultSource, find, public, read, require, some, stream

MAPPED_BOTTLENECKS = 100
WIDTHS = 2.0, 2.6, 3.4, 4.5, 6.0
_MOVEMENTS = {"thru": "Ahead", "left": "Left", "right": "Right", "uturn": "U-turn"}


def _shown(result: Result, name: str, identify: bool) -> pl.DataFrame:
    rows = result.scan(name).collect() if name in result.tables else pl.DataFrame({"shared": []})
    return rows if identify or rows.is_empty() else rows.filter("shared")


@public
def times_map(source: ResultSource, *, identify: bool = False) -> Figure:
    """The corridors, the worst bottlenecks, and the trips that use the selected links."""
    result = find(source, TravelTimes)
    city, layers = plane.city_map(result), {}

    def lines(rows: pl.DataFrame, scale: Scale, *columns: pl.Expr) -> Mark:
        shapes = city.plane.shapes(rows["geometry"])
        paths = plane.paths_of(shapes, MAP_LINKS * plane.VERTICES_PER_LINK, ASIDE_M)
        return Mark("paths", rows.select(columns), scale, 4, paths=paths)

    def shaded(rows: pl.DataFrame, value: pl.Expr, title: str, colours: tuple[str, ...]) -> Mark:
        edges = round_edges(rows.select(value.max()).item(), len(colours) - 1)
        scale, named = graded(title, edges, colours, WIDTHS), link_words(rows, identify)
        return lines(rows, scale, scale.shade(value), *named, value.round(1).alias(title))

    if "corridor_totals" in result.tables:
        rows = corridors.totals(result, identify)
        layers["Corridors"] = [
            lines(rows, solid(NAVY, "Corridor"), pl.col("title").alias("Corridor"))
        ]
    if len(rows := _shown(result, "bottlenecks", identify).head(MAPPED_BOTTLENECKS)):
        lost, title = _lost(rows)
        layers["Bottlenecks"] = [shaded(rows, lost("hours_lost"), title, ORANGES[1:])]
    if len(rows := _shown(result, "selected", identify)):
        rows = rows.sort("trips", descending=True, maintain_order=True).head(MAP_LINKS)
        marks = [shaded(rows, pl.col("trips"), "Trips", BLUES)]
        if len(chosen := rows.filter("selected")):
            scale = Scale("", [ORANGE], ["Selected"], [WIDTHS[-1] + 1])
            marks.append(lines(chosen, scale, *link_words(chosen, identify)))
        layers["Trips that use the selected links"] = marks
    require(layers, "link with enough trips to draw")
    paths = {name: marks[0].paths for name, marks in layers.items()}
    axes = {name: plane.extent(path.x, path.y) for name, path in paths.items() if path}
    grey = city.background(*axes.values())
    views = [
        View([plane.map_panel(axes[name], [grey, *layers[name]], 520)], [name]) for name in layers
    ]
    caption = "Hover over a line for its figures." + words.left_grey(result) * (not identify)
    return Figure(
        "On the map",
        caption + plane.credit(city.links),
        views,
        ["Show"],
        origin=city.plane,
        streets=city.streets(),
    )


def _lost(rows: pl.DataFrame) -> tuple[Callable[[str], pl.Expr], str]:
    """Columns of hours in the unit that suits the worst, and its heading."""
    scale, unit = (1, "Hours") if rows["hours_lost"][0] >= 1 else (60, "Minutes")
    return lambda name: pl.col(name) * scale, f"{unit} lost"


@public
def bottlenecks(source: ResultSource, *, identify: bool = False) -> Figure:
    """The links on which the fleet loses most time."""
    result = find(source, TravelTimes)
    rows = some(_shown(result, "bottlenecks", identify), "bottleneck with enough trips")
    lost, title = _lost(rows)
    hour = charts.clock_words((pl.col("worst_period") * charts.HOUR_MIN).round())
    figures = {
        "Length (m)": pl.col("length_m"),
        "Trips": pl.col("trips"),
        title: lost("hours_lost"),
        "At least": lost("low"),
        "At most": lost("high"),
        "Seconds a trip": pl.col("delay_s"),
        "Worst from": pl.format("{}s {}", "worst_day_type", hour),
    }
    if "corridor_totals" in result.tables:
        on = corridors.totals(result, identify).select("title", link_id="links").explode("link_id")
        on = on.unique("link_id", keep="first")
        figures["On the corridor"] = pl.col("link_id").replace_strict(
            on["link_id"], on["title"], default=None
        )
    return Figure(
        "Worst bottlenecks",
        "The worst of the whole map, a link to a row. "
        "Time beyond that of crossing the link in light traffic with no wait at its end, with its "
        f"95% interval. It is the {words.of_mode(result).fleet}'s loss, not that of all traffic.",
        table=street_table(
            rows.select(*link_words(rows, identify), PLACE, **figures),
            dict.fromkeys([title, "At least", "At most"], ",.1f"),
            bar=title,
        ),
    )


@public
def junction_delays(source: ResultSource, *, identify: bool = False) -> Figure:
    """The turns at which the fleet waits longest in all."""
    result = find(source, TravelTimes)
    waited = (pl.col("trips") * pl.col("delay_s")).sum().round(1)
    turns = result.scan("turns").group_by("from_link", "to_link", "movement")
    totals = turns.agg(pl.col("trips").sum(), pl.col("shared").any(), waited=waited)
    rows = some(stream(totals.filter(identify or pl.col("shared"))), "turn with enough trips")
    rows = rows.sort("waited", "from_link", "to_link", descending=True)
    used = pl.col("link_id").is_in(pl.concat([rows["from_link"], rows["to_link"]]).implode())
    links = stream(result.scan("links").filter(used))
    links = links.with_columns(name=one_spelling(links))
    rows = rows.join(
        links.select(PLACE, from_link="link_id"), "from_link", "left", maintain_order="left"
    )

    def street(end: str) -> pl.Expr:
        name = pl.col(end).replace_strict(links["link_id"], links["name"])
        return pl.coalesce(name, pl.col(end) if identify else pl.lit("(no name)"))

    figures = {
        "From": street("from_link"),
        "Turn": pl.col("movement").replace(_MOVEMENTS),
        "Into": street("to_link"),
        "Trips": pl.col("trips"),
        "Mean wait (s)": pl.col("waited") / pl.col("trips"),
        "Minutes in all": pl.col("waited") / 60,
    }
    return Figure(
        "Longest waits at junctions",
        f"The {words.of_mode(result).fleet}'s own waits over all hours, the greatest total first. "
        "The turns table has every turn in each period.",
        table=street_table(rows.select(PLACE, **figures), bar="Minutes in all"),
    )


@public
def zone_pairs(source: ResultSource, *, identify: bool = False) -> Figure:
    """The pairs of zones with most trips. It names them, so it needs `identify`."""
    require(identify, "zones that a public page may name")
    ends, trips = ["origin_zone", "destination_zone"], pl.col("trips")
    pairs = (
        read(find(source, TravelTimes), "matrix")
        .group_by(ends)
        .agg(trips.sum(), minutes=(trips * pl.col("time_s")).sum() / trips.sum() / 60)
    )
    rows = pairs.sort(-trips.cast(pl.Int64), *ends)
    caption = "The trips given, not all traffic. Over all hours, from door to door."
    caption += " The matrix table has every pair in each period."
    headings = dict(
        zip([*ends, "trips", "minutes"], ["From", "To", "Trips", "Mean minutes"], strict=True)
    )
    table = DataTable(rows.select(*headings).rename(headings), {"Mean minutes": ".1f"}, "Trips")
    return Figure("Busiest pairs of zones", caption, table=table)
