"""Maps of the links: flows, speeds, a model against what was observed, and a scenario."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats
from viatrace.io.results import (
    Calibration,
    Match,
    ModelComparison,
    Prediction,
    Result,
    Score,
    TrafficAssignment,
)
from viatrace.io.results.privacy import FEW, shared_links
from viatrace.io.results.wording import mode_of
from viatrace.report.draw import Axis, DataTable, Figure, Mark, Polylines, View
from viatrace.report.draw.charts import HOUR_MIN, clock_text
from viatrace.report.draw.palette import (
    BLUE,
    BLUES,
    GREY,
    INK,
    LIGHT,
    NAVY,
    ORANGE,
    ORANGES,
    PALE,
    SAND,
    SKY,
    Scale,
    graded,
    round_edges,
    solid,
)
from viatrace.report.privacy import TRIM_M, is_shared
from viatrace.report.road import plane, slowest, traffic, words
from viatrace.report.road.counts import GEH
from viatrace.report.road.plane import Plane, Shapes, credit, drawable, extent, map_panel
from viatrace.report.source import ResultSource, find, load, public, read, some, stream

# What a laptop redraws smoothly, and a page of 15 MB holds for each of 24 hours.
MAP_LINKS, SMALL_MAP_LINKS, GREY_LINKS = 50_000, 8_000, 80_000
ASIDE_M = 2.5  # parts the two directions of a street, once zoomed in
SATURDAY = 6
FAINTEST_FLOW = 1e-3  # of the largest: models give every link a little
WIDTHS = 0.9, 1.3, 1.9, 2.6, 3.6
SLOW_TO_FAST = ORANGES[4], ORANGE, SAND, SKY, BLUE
SPEED_EDGES_KMH = {"car": [15, 25, 35, 50], "bicycle": [8, 12, 16, 20], "foot": [2, 3, 4, 5]}
SPEED_WIDTHS = [2.6, 2.2, 1.7, 1.4, 1.5]
CONGESTION = Scale(
    "Speed, as a share of free flow",
    [SKY, SAND, ORANGE, ORANGES[4]],
    ["70% or more", "50 to 70%", "30 to 50%", "under 30%"],
    [1.2, 1.7, 2.3, 3],
)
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


@dataclass(frozen=True)
class _Drawn:
    """The links that a map colours, and their lines."""

    links: pl.DataFrame
    paths: Polylines
    axes: tuple[Axis, Axis]
    length_m: Floats
    identify: bool

    def mark(self, scale: Scale, shade: pl.Expr, *tips: pl.Expr | pl.Series) -> Mark:
        named = words.link_words(self.links, self.identify)
        rows = self.links.select(shade.alias("shade"), *named, *tips)
        return Mark("paths", rows, scale, paths=self.paths)

    def middles(self) -> dict[str, pl.Series]:
        x, y, start = self.paths
        one, other = (start[:-1] + start[1:] - 1) // 2, (start[:-1] + start[1:]) // 2
        return {"x": pl.Series(x[one] + x[other]) / 2, "y": pl.Series(y[one] + y[other]) / 2}


class _Layer(NamedTuple):
    name: str
    marks: list[Mark]
    note: str = ""
    hour: str = ""
    usual: bool = False
    table: DataTable | None = None


def _draw(
    links: pl.DataFrame, shapes: Shapes, weight: pl.Series, most: int, identify: bool
) -> _Drawn:
    """Keep the links of greatest weight, and none of no weight."""
    kept = ((weight > 0) & (weight.rank("ordinal", descending=True) <= most)).fill_null(False)
    links = some(links.filter(kept), "link with enough trips to draw")
    shapes = shapes[kept.to_numpy()]
    paths = plane.paths_of(shapes, most * plane.VERTICES_PER_LINK, ASIDE_M)
    weight = weight.filter(kept)
    if "change" in links and links["change"].abs().sum():  # open where the scenario tells
        weight = links["change"] ** 2
    weights = np.repeat(weight.to_numpy(), np.diff(paths.start))
    return _Drawn(links, paths, extent(paths.x, paths.y, weights), shapely.length(shapes), identify)


@public
def network_map(source: ResultSource, *, identify: bool = False) -> Figure:
    """Trips and speeds on every link, with a model's flows or a scenario's change."""
    result = find(source, Match, *_TITLES)
    city = plane.city_map(result)
    links, shapes = city.links, city.shapes
    weight, say = _weight(links), words.of_mode(result)
    caption = "Each direction is drawn to the right of its street's centre line."
    if not identify:
        shown = is_shared(result, links)
        if isinstance(result, Prediction) and "shared" not in links:
            shown = pl.Series(~_tell_tale(result, links, shapes))
            caption += f" Links with under {FEW} trips are left grey near the ends of trips."
        elif not isinstance(result, Match) and "shared" not in links:
            shown = weight >= FEW
            caption += f" Links with under {FEW} trips are left grey."
        else:
            caption += f" Links that under {FEW} {say.vehicles} use are left grey."
        weight = weight * (shown | links.with_columns(marked=_MARKED)["marked"])
    if (weight > 0).sum() > MAP_LINKS:
        caption += f" The {MAP_LINKS:,} busiest links are coloured."
    drawn = _draw(links, shapes, weight, MAP_LINKS, identify)
    nearby = np.sort(city.tree.query(plane.around(drawn.axes, 0.75)))
    grey = plane.roads(shapes[nearby], solid(PALE), 0.7, GREY_LINKS, city.names(nearby))
    views = [
        View(
            [map_panel(drawn.axes, [grey, *layer.marks], 600)],
            (layer.name, layer.hour),
            layer.note,
            layer.usual,
            layer.table,
        )
        for layer in (
            *_flow_layers(drawn),
            *_count_layers(result, drawn),
            *_speed_layers(result, drawn),
        )
    ]
    title = _TITLES.get(type(result), f"Where {say.goes}, and how fast")
    return Figure(title, caption + credit(links), views, ["Show", "Hour"], origin=city.plane)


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


def _flow_layers(drawn: _Drawn) -> Iterator[_Layer]:
    links = drawn.links

    def flows(column: str, title: str) -> Mark:
        scale = _flow_scale(title, links[column], 0.5 * links[column].dtype.is_integer())
        shown = pl.col(column) >= min(0.5, scale.edges[0] / 5)
        return drawn.mark(scale, pl.when(shown).then(scale.shade(column)), _tip(column, title))

    def marked(column: str, label: str) -> list[Mark]:
        """A cross or a ring on the middle of each link for which the column is true."""
        if column not in links:
            return []
        rows = links.select(*words.link_words(links, drawn.identify), **drawn.middles())
        rows = rows.filter(links[column])
        return [Mark("crosses" if column == "closed" else "rings", rows, solid(INK, label), 16)]

    closed = marked("closed", "Closed")
    if "change" in links:
        tips = _tip("base_flow", "Before"), _tip("flow", "After")
        change = _change(drawn, pl.col("change"), "Change in trips", *tips)
        yield _Layer("Change in the scenario", [*_edited(drawn), change, *closed])
    if "trips" in links:
        yield _Layer("Trips", [flows("trips", "Trips")])
    if "flow" in links:
        yield _Layer("Predicted trips", [flows("flow", "Predicted trips"), *closed])
    if "saturation" in links:
        full = (100 * pl.col("saturation")).round().alias("Of capacity (%)")
        tips = _tip("flow", "Trips"), _tip("capacity", "Capacity")
        mark = drawn.mark(SATURATION, SATURATION.shade("saturation"), full, *tips)
        yield _Layer("Flow over capacity", [mark, *closed])
    if "low" in links:
        either_way = (pl.col("high") - pl.col("low")) / 2 / pl.col("flow")
        ends = _tip("flow", "Trips"), _tip("low", "From"), _tip("high", "To")
        yield _Layer("Doubt in the flow", [drawn.mark(DOUBT, DOUBT.shade(either_way), *ends)])
    if "base_flow" in links:
        yield _Layer("Predicted trips before", [flows("base_flow", "Predicted trips")])
    if "selected_flow" in links:
        marks = [flows("selected_flow", "Predicted trips"), *marked("selected", "Selected")]
        yield _Layer("Trips that use the selected links", marks)
    if "observed" in links:
        tips = _tip("observed", "Observed"), _tip("flow", "Predicted")
        error = _change(drawn, pl.col("flow") - pl.col("observed"), "Difference in trips", *tips)
        note = "Over all the trips that the model could use, most of which it learned from."
        yield _Layer("Predicted less observed", [error], note)


def _edited(drawn: _Drawn) -> list[Mark]:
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


def _count_layers(result: Result, drawn: _Drawn) -> list[_Layer]:
    if "counts" not in result.tables:
        return []
    places = drawn.links.select(
        "link_id", *words.link_words(drawn.links, drawn.identify), **drawn.middles()
    )
    counts = read(result, "counts").drop_nulls("held_out_geh").sort("held_out_geh")
    geh, flow = pl.col("held_out_geh"), _tip("held_out_flow", "Held out")
    counts = counts.select(
        "link_id", GEH.shade(geh), _tip("count", "Count"), flow, _tip(geh, "GEH")
    )
    rows = counts.join(places, "link_id", maintain_order="left").drop("link_id")
    return [_Layer("Counts, each held out", [Mark("dots", rows, GEH, 11)])] * bool(len(rows))


def _flow_scale(title: str, flows: pl.Series, least: float = 0, thickness: float = 1) -> Scale:
    """Classes for flows from `least` up. A few very busy links do not set the top one."""
    top = flows.filter(flows > least).quantile(0.995) or 0
    edges = [edge for edge in round_edges(top) if edge > math.ceil(least)] or [2 * math.ceil(least)]
    return graded(title, edges, BLUES, [thickness * width for width in WIDTHS])


def _change(drawn: _Drawn, value: pl.Expr, title: str, *tips: pl.Expr) -> Mark:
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


def _speed_layers(result: Result, drawn: _Drawn) -> list[_Layer]:
    if "speeds" not in result.tables:
        return []
    places = drawn.links.select("link_id").with_row_index("place")
    speeds = stream(result.scan("speeds").join(places.lazy(), on="link_id"))
    days, routes = "hour", result.scan("routes")
    if "day_type" in speeds and len(speeds):  # one type of day: the one with more passages
        by_day = speeds.group_by("day_type").agg(pl.col("observations").sum())
        day = by_day.sort("observations", "day_type", descending=[True, False])["day_type"][0]
        speeds, days = speeds.filter(day_type=day), f"hour on {day}s"
        routes = routes.filter((pl.col("depart").dt.weekday() >= SATURDAY) == (day == "weekend"))
    speeds = speeds.with_columns(measured="observations")
    if not drawn.identify:  # where few were measured in an hour would be the route of those few
        left = pl.col("depart").dt.hour().cast(speeds["period"].dtype).alias("period")
        shared = shared_links(routes, by=[left]).with_columns(shared=True)
        busy = pl.col("period").is_in(traffic.hours(result, False)["hour"].to_list())
        speeds = speeds.filter(busy).join(shared, ["link_id", "period"], "left")
        speeds = speeds.with_columns(measured=pl.when("shared").then("observations"))
    mode = mode_of(result.summary)
    speed = graded("Speed (km/h)", SPEED_EDGES_KMH[mode], SLOW_TO_FAST, SPEED_WIDTHS)
    # A slow rider or walker is no sign of congestion.
    layers: dict[str, list[_Layer]] = {"Speed": []} | ({"Congestion": []} if mode == "car" else {})
    # Under 3 vehicles must look like none, or the solid lines would trace their routes.
    faint = "Borrowed from other links and hours"
    faint += f", or timed by under {FEW} {words.of_mode(result).vehicles}" * (not drawn.identify)
    own = pl.col("source") == "measured" if "source" in speeds else pl.col("observations") >= FEW
    speeds = speeds.with_columns(own=own & pl.col("measured").is_not_null())
    streets = drawn.links.select(
        traffic.street_names(drawn.links, drawn.identify), "geometry", length_m=drawn.length_m
    )
    hours = speeds.partition_by("period", as_dict=True)
    passages = {hour: known["observations"].sum() for (hour,), known in sorted(hours.items())}
    busiest = max(passages, key=passages.__getitem__, default=None)
    for hour in passages:
        known = hours[hour,]
        of_hour = places.join(known, on="place", how="left", maintain_order="left")
        tips = (
            of_hour["speed_kmh"].round().alias("Speed (km/h)"),
            of_hour["measured"].alias("Times measured"),
            (~of_hour["own"]).fill_null(False).alias("faint"),
        )
        span = f"{clock_text(hour * HOUR_MIN)} to {clock_text((hour + 1) * HOUR_MIN)}"
        note = f"From {passages[hour]:,} passages in this {days}."
        table = slowest.slowest_streets(streets.hstack(of_hour).filter("own"), span)
        shades = speed.shade(pl.lit(tips[0])), pl.lit(of_hour["congestion"])
        for name, scale, shade in zip(layers, (speed, CONGESTION), shades, strict=False):
            mark = replace(drawn.mark(scale, shade, *tips), faint=faint)
            layer = _Layer(name, [mark], note, span, hour == busiest)
            if table and scale is speed:
                layer = layer._replace(note=f"{note} {slowest.sentence(table)}", table=table)
            layers[name].append(layer)
    return [layer for found in layers.values() for layer in found]


@public
def flow_maps(source: ResultSource, *, identify: bool = False) -> Figure:
    """Each model's flows beside the observed ones, for trips that it did not learn from."""
    whole = load(source)
    result = find(whole, Score, ModelComparison)
    links = drawable(read(result, "flows"))
    if not identify:
        links = links.filter(is_shared(whole if isinstance(whole, Match) else result, links))
    titles = {"observed": "Observed"} | model_flows(result, links)
    least = 0.5 if identify else FEW - 0.5
    busiest = links.select(pl.max_horizontal(*titles)).to_series()
    links = some(links.filter(busiest >= least), "link with enough trips to draw")
    origin = Plane.at(links["geometry"])
    shapes = origin.shapes(links["geometry"])
    drawn = _draw(links, shapes, busiest.filter(busiest >= least), SMALL_MAP_LINKS, identify)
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


def model_flows(result: Result, flows: pl.DataFrame) -> dict[str, str]:
    """The columns of a score's or a comparison's `flows`, and the model of each."""
    models = {
        name: name.removeprefix("flow_") for name in flows.columns if name.startswith("flow_")
    }
    if "flow" in flows:
        models = {"flow": result.summary["model"]}
        if "shortest_flow" in flows and models["flow"] != "shortest":
            models["shortest_flow"] = "shortest"
    return {column: words.model_words(model) for column, model in models.items()}
