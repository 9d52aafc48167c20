"""Maps of the links: flows, speeds, a model against what was observed, and a scenario."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags
from viatrace.io.results import (
    Calibration,
    Match,
    ModelComparison,
    Prediction,
    Result,
    Score,
    TrafficAssignment,
)
from viatrace.io.results.privacy import FEW
from viatrace.report.draw import Figure, Mark, View
from viatrace.report.draw.palette import (
    BLUE,
    BLUES,
    GREY,
    INK,
    LIGHT,
    NAVY,
    ORANGE,
    ORANGES,
    SAND,
    SKY,
    Scale,
    graded,
    round_edges,
    solid,
)
from viatrace.report.privacy import TRIM_M, is_shared
from viatrace.report.road import plane, words
from viatrace.report.road.counts import GEH
from viatrace.report.road.layers import DrawnLinks, MapLayer, drawn_links
from viatrace.report.road.plane import (
    MAP_LINKS,
    Plane,
    Shapes,
    credit,
    drawable,
    map_panel,
)
from viatrace.report.road.speeds import speed_layers
from viatrace.report.road.streets import link_words
from viatrace.report.source import ResultSource, find, load, public, read, some, stream

SMALL_MAP_LINKS = 8_000  # in each of several maps side by side
FAINTEST_FLOW = 1e-3  # of the largest: models give every link a little
WIDTHS = 0.9, 1.3, 1.9, 2.6, 3.6
SATURATION = graded(
    "Flow over capacity", [0.5, 0.85, 1, 1.25], [SKY, BLUE, SAND, ORANGE, ORANGES[4]], WIDTHS, ".0%"
)
DOUBT = graded(
    "90% interval, either way", [0.1, 0.25, 0.5], [BLUE, SKY, SAND, ORANGE], [2.2] * 4, ".0%"
)
_TITLES = {
    Prediction: "Predicted flows",
    TrafficAssignment: "Flows in equilibrium",
    Calibration: "Flows of all traffic",
}
_MARKED = pl.any_horizontal(False, pl.col("^(closed|selected|edited)$"))


@public
def network_map(source: ResultSource, *, identify: bool = False) -> Figure:
    """Trips and speeds on every link, with a model's flows or a scenario's change."""
    result = find(source, Match, *_TITLES)
    city = plane.city_map(result)
    links, shapes = city.links, city.shapes
    weight, say = _weight(links), words.of_mode(result)
    caption = "Each direction is drawn to the right of its street's centre line."
    if not identify:
        if isinstance(result, Match) or "shared" in links:
            shown = is_shared(result, links)
            caption += words.left_grey(result)
        elif isinstance(result, Prediction):
            shown = pl.Series(~_tell_tale(result, links, shapes))
            caption += f" Links with under {FEW} trips are left grey near the ends of trips."
        else:
            shown = weight >= FEW
            caption += f" Links with under {FEW} trips are left grey."
        weight = weight * (shown | links.with_columns(marked=_MARKED)["marked"])
    if (weight > 0).sum() > MAP_LINKS:
        caption += f" The {MAP_LINKS:,} busiest links are coloured."
    drawn = drawn_links(links, shapes, weight, MAP_LINKS, identify)
    grey = city.background(drawn.axes)
    layers = [*_flow_layers(drawn), *_count_layers(result, drawn), *speed_layers(result, drawn)]
    views = [
        View(
            [map_panel(drawn.axes, [grey, *layer.marks], 600)],
            (layer.name, layer.hour),
            layer.note,
            layer.usual,
            layer.table,
        )
        for layer in layers
    ]
    title = _TITLES.get(type(result), f"Where {say.goes}, and how fast")
    return Figure(
        title,
        caption + credit(links),
        views,
        ["Show", "Hour"],
        origin=city.plane,
        streets=city.streets(),
    )


def _weight(links: pl.DataFrame) -> pl.Series:
    flows = pl.max_horizontal(pl.col("^(trips|flow|base_flow|selected_flow)$")).cast(pl.Float64)
    weight = flows * (flows >= pl.min_horizontal(FAINTEST_FLOW * flows.max(), 0.5))
    return links.select(pl.when(_MARKED).then(flows.max() + 1).otherwise(weight)).to_series()


def _tell_tale(result: Result, links: pl.DataFrame, shapes: Shapes) -> Flags:
    """The little-used links near a predicted trip's end, which would lead to someone's door."""
    ends = pl.concat_list(pl.col("links").list.first(), pl.col("links").list.last())
    ids = stream(result.scan("routes").select(ends).explode("links").unique())["links"]
    tree = shapely.STRtree(shapes[links["link_id"].is_in(ids.implode()).to_numpy()])
    rare = np.flatnonzero(_weight(links).is_between(0, FEW, "none"))
    near = np.zeros(len(links), bool)
    near[rare[tree.query_nearest(shapes[rare], TRIM_M, all_matches=False)[0]]] = True
    return near


def _flow_layers(drawn: DrawnLinks) -> Iterator[MapLayer]:
    links = drawn.links

    def flows(column: str, title: str) -> Mark:
        scale = _flow_scale(title, links[column], 0.5 * links[column].dtype.is_integer())
        shown = pl.col(column) >= min(0.5, scale.edges[0] / 5)
        return drawn.mark(scale, pl.when(shown).then(scale.shade(column)), _tip(column, title))

    def marked(column: str, label: str) -> list[Mark]:
        """A cross or a ring on the middle of each link for which the column is true."""
        if column not in links:
            return []
        rows = links.select(*link_words(links, drawn.identify), **drawn.middles())
        rows = rows.filter(links[column])
        return [Mark("crosses" if column == "closed" else "rings", rows, solid(INK, label), 16)]

    closed = marked("closed", "Closed")
    if "change" in links:
        tips = _tip("base_flow", "Before"), _tip("flow", "After")
        change = _change(drawn, pl.col("change"), "Change in trips", *tips)
        yield MapLayer("Change in the scenario", [*_edited(drawn), change, *closed])
    if "trips" in links:
        yield MapLayer("Trips", [flows("trips", "Trips")])
    if "flow" in links:
        yield MapLayer("Predicted trips", [flows("flow", "Predicted trips"), *closed])
    if "saturation" in links:
        full = (100 * pl.col("saturation")).round().alias("Of capacity (%)")
        tips = _tip("flow", "Trips"), _tip("capacity", "Capacity")
        mark = drawn.mark(SATURATION, SATURATION.shade("saturation"), full, *tips)
        yield MapLayer("Flow over capacity", [mark, *closed])
    if "low" in links:
        either_way = (pl.col("high") - pl.col("low")) / 2 / pl.col("flow")
        ends = _tip("flow", "Trips"), _tip("low", "From"), _tip("high", "To")
        yield MapLayer("Doubt in the flow", [drawn.mark(DOUBT, DOUBT.shade(either_way), *ends)])
    if "base_flow" in links:
        yield MapLayer("Predicted trips before", [flows("base_flow", "Predicted trips")])
    if "selected_flow" in links:
        marks = [flows("selected_flow", "Predicted trips"), *marked("selected", "Selected")]
        yield MapLayer("Trips that use the selected links", marks)
    if "observed" in links:
        tips = _tip("observed", "Observed"), _tip("flow", "Predicted")
        error = _change(drawn, pl.col("flow") - pl.col("observed"), "Difference in trips", *tips)
        note = "Over all the trips that the model could use, most of which it learned from."
        yield MapLayer("Predicted less observed", [error], note=note)


def _edited(drawn: DrawnLinks) -> list[Mark]:
    """A band under the links that a scenario changes or adds."""
    if "edited" not in drawn.links or not drawn.links["edited"].any():
        return []
    x, y, start = drawn.paths
    edited = drawn.links["edited"].to_numpy()
    kept, ends = np.repeat(edited, np.diff(start)), np.cumsum(np.diff(start)[edited])
    band = pl.DataFrame(
        {"x": np.insert(x[kept], ends, np.nan), "y": np.insert(y[kept], ends, np.nan)}
    )
    return [Mark("curve", band, solid(GREY, "Changed or added"), 9)]


def _count_layers(result: Result, drawn: DrawnLinks) -> list[MapLayer]:
    if "counts" not in result.tables:
        return []
    places = drawn.links.select(
        "link_id", *link_words(drawn.links, drawn.identify), **drawn.middles()
    )
    counts = read(result, "counts").drop_nulls("held_out_geh").sort("held_out_geh")
    geh, flow = pl.col("held_out_geh"), _tip("held_out_flow", "Held out")
    counts = counts.select(
        "link_id", GEH.shade(geh), _tip("count", "Count"), flow, _tip(geh, "GEH")
    )
    rows = counts.join(places, "link_id", maintain_order="left").drop("link_id")
    return [MapLayer("Counts, each held out", [Mark("dots", rows, GEH, 11)])] * bool(len(rows))


def _flow_scale(title: str, flows: pl.Series, least: float = 0, thickness: float = 1) -> Scale:
    """Classes for flows from `least` up. A few very busy links do not set the top one."""
    top = flows.filter(flows > least).quantile(0.995) or 0
    edges = [edge for edge in round_edges(top) if edge > math.ceil(least)] or [2 * math.ceil(least)]
    return graded(title, edges, BLUES, [thickness * width for width in WIDTHS])


def _change(drawn: DrawnLinks, value: pl.Expr, title: str, *tips: pl.Expr) -> Mark:
    """Blue for fewer trips and orange for more."""
    largest = drawn.links.select(value.abs().max()).item() or 0
    small, _, _, large = round_edges(0.6 * largest)
    little, much = f"{small:,g} to {large:,g}", f"over {large:,g}"
    labels = [f"{much} fewer", f"{little} fewer", "little", f"{little} more", f"{much} more"]
    edges = -large, -small, small, large
    scale = Scale(
        title, [NAVY, SKY, LIGHT, SAND, ORANGES[3]], labels, [3.6, 2.2, 1, 2.2, 3.6], edges
    )
    return drawn.mark(scale, scale.shade(value), _tip(value, title), *tips)


def _tip(value: str | pl.Expr, label: str) -> pl.Expr:
    value = pl.col(value) if isinstance(value, str) else value
    return value.cast(pl.Float64).round(1).alias(label)


@public
def flow_maps(source: ResultSource, *, identify: bool = False) -> Figure:
    """Each model's flows beside the observed ones, for trips that it did not learn from."""
    whole = load(source)
    result = find(whole, Score, ModelComparison)
    links = drawable(read(result, "flows"))
    if not identify:
        links = links.filter(is_shared(whole if isinstance(whole, Match) else result, links))
    titles = {"observed": "Observed"} | words.model_flows(result, links)
    least = 0.5 if identify else FEW - 0.5
    busiest = links.select(pl.max_horizontal(*titles)).to_series()
    links = some(links.filter(busiest >= least), "link with enough trips to draw")
    origin = Plane.at(links["geometry"])
    shapes = origin.shapes(links["geometry"])
    drawn = drawn_links(links, shapes, busiest.filter(busiest >= least), SMALL_MAP_LINKS, identify)
    scale = _flow_scale("Trips", links["observed"], least, 0.7)
    columns = 2 if len(titles) in (2, 4) else 3
    panels = []
    for column, title in titles.items():
        shown = pl.when(pl.col(column) >= least)
        mark = drawn.mark(scale, shown.then(scale.shade(column)), shown.then(_tip(column, "Trips")))
        panels.append(map_panel(drawn.axes, [mark], 1000 // columns - 20, title))
    few = "1 trip" if identify else f"{FEW} trips or {words.of_mode(result).vehicles}"
    return Figure(
        "Observed and predicted flows",
        "The test trips, which no model learned from, and where each model sends the same trips. "
        "The closer a map is to the first, the better. The maps zoom together, and leave out links "
        f"with under {few}.{credit(links)}",
        [View(panels)],
        columns=columns,
        origin=origin,
    )
