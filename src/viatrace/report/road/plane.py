"""Geometry in metres on a flat map, and the marks and panels that draw it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
import shapely
from numpy.typing import NDArray

from viatrace.arrays import Floats, Ints, run_of, starts_of
from viatrace.io.results import Result
from viatrace.report.draw import Axis, Mark, Panel, Polylines
from viatrace.report.draw.palette import LIGHT, PALE, Scale, solid
from viatrace.report.source import read, require, some

Shapes: TypeAlias = NDArray[Any]

METRES_PER_DEGREE = 111_195.0
DETAIL_M = 1.0  # finer bends than this are not drawn
SMALLEST_VIEW_M = 400.0
FAR = 0.03  # the share of traffic on each side that does not set a map's first view
VERTICES_PER_LINK = 4
# What a laptop redraws smoothly, and a page of 15 MB holds for each of 24 hours.
MAP_LINKS, GREY_LINKS = 50_000, 80_000
NEARBY_LINKS = 2_500  # around one trip or place
ASIDE_M = 2.5  # parts the two directions of a street, once zoomed in
OSM_CREDIT = " Map © OpenStreetMap contributors."
_OSM_LINK = r"^\d+:\d+:\d+"


@dataclass(frozen=True)
class Plane:
    """East and north from a point. That is true enough to draw a city or a region by."""

    lon: float
    lat: float

    @classmethod
    def at(cls, wkb: pl.Series) -> Self:
        """The plane around the middle one of these shapes."""
        lon, lat = shapely.get_coordinates(shapely.from_wkb(wkb[len(wkb) // 2]))[0]
        return cls(lon, lat)

    def project(self, lon_lat: Floats) -> Floats:
        """Both are (points, 2)."""
        degrees = (lon_lat - (self.lon, self.lat) + 180) % 360 - 180
        return degrees * METRES_PER_DEGREE * (np.cos(np.radians(self.lat)), 1.0)

    def shapes(self, wkb: pl.Series) -> Shapes:
        return shapely.transform(shapely.from_wkb(wkb.to_numpy()), self.project)

    def locate(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Add `x` and `y` to a frame that has `lon` and `lat`."""
        x, y = self.project(frame.select("lon", "lat").to_numpy()).T
        return frame.with_columns(x=pl.Series(x), y=pl.Series(y))


def drawable(links: pl.DataFrame) -> pl.DataFrame:
    """The links that have a geometry."""
    require("geometry" in links, "geometry")
    return some(links.drop_nulls("geometry"), "geometry")


class CityMap:
    """A result's links on their plane, and a search for those near a shape."""

    def __init__(self, links: pl.DataFrame) -> None:
        self.links = drawable(links)
        self.plane = Plane.at(self.links["geometry"])
        self.shapes = self.plane.shapes(self.links["geometry"])
        self.tree = shapely.STRtree(self.shapes)

    def names(self, index: Ints) -> pl.Series | None:
        """The streets of these links, if the map names any."""
        return self.links["name"].cast(pl.String).gather(index) if "name" in self.links else None

    def streets(self) -> list[str]:
        """Every name that it has, whether or not anyone went there."""
        names = self.names(np.arange(len(self.links)))
        return [] if names is None else names.drop_nulls().unique().sort().to_list()

    def background(self, *views: Sequence[Axis]) -> Mark:
        """The roads in and around the first views of a map of the city."""
        near = np.unique(self.tree.query([around(axes, 0.75) for axes in views])[1])
        return roads(self.shapes[near], solid(PALE), 0.7, GREY_LINKS, self.names(near))

    def roads_near(self, shapes: Shapes, metres: float, width: float) -> Mark:
        near = np.unique(self.tree.query(shapes, "dwithin", metres)[1])
        scale = solid(LIGHT, "Road on the map")
        return roads(self.shapes[near], scale, width, NEARBY_LINKS, self.names(near))


_MAPS: WeakKeyDictionary[Result, CityMap] = WeakKeyDictionary()


def city_map(result: Result) -> CityMap:
    """Made once, as several figures of a page draw it."""
    if result not in _MAPS:
        _MAPS[result] = CityMap(_link_values(result))
    return _MAPS[result]


def _link_values(result: Result) -> pl.DataFrame:
    if "links" not in result.tables:
        if "edits" not in result.tables:
            return read(result, "flows")
        edits = result.scan("edits").filter(pl.col("action") != "close").collect()
        ids = edits["link_ids"].explode(empty_as_null=False, keep_nulls=False)
        return read(result, "flows").with_columns(edited=pl.col("link_id").is_in(ids.implode()))
    links = result.scan("links").select(pl.col("^(link_id|name|road_class|trips|geometry)$"))
    if "flows" in result.tables:
        flows = result.scan("flows").select("link_id", "observed", "flow")
        links = links.join(flows, on="link_id", how="left", maintain_order="left")
    return links.collect()


def credit(links: pl.DataFrame) -> str:
    """What a caption owes to the makers of the map."""
    return OSM_CREDIT if links["link_id"].head(100).str.contains(_OSM_LINK).all() else ""


def paths_of(shapes: Shapes, vertices: int, aside_m: float = 0.0) -> Polylines:
    """Lines, simplified towards so many vertices in all, and moved `aside_m` to their right."""
    detail_m = DETAIL_M
    shapes = shapely.simplify(shapes, detail_m, preserve_topology=False)
    while shapely.get_num_coordinates(shapes).sum() > max(vertices, 3 * len(shapes)):
        detail_m *= 3
        shapes = shapely.simplify(shapes, detail_m, preserve_topology=False)
    start = starts_of(shapely.get_num_coordinates(shapes))
    place = shapely.get_coordinates(shapes) @ (1, 1j)
    if aside_m:
        at, line = np.arange(len(place)), run_of(start)
        onward = (
            place[np.minimum(at + 1, start[line + 1] - 1)] - place[np.maximum(at - 1, start[line])]
        )
        place = place - 1j * aside_m * onward / np.maximum(np.abs(onward), 1e-9)
    return Polylines(place.real.round(), place.imag.round(), start)


def outline(
    shapes: Shapes, scale: Scale, width: float, vertices: int, names: pl.Series | None = None
) -> Mark:
    """Many lines of one colour as a single interrupted curve, which is quick to draw."""
    parts, shape = shapely.get_parts(shapes, return_index=True)
    x, y, start = paths_of(parts, vertices)
    x, y = (np.insert(values, start[1:], np.nan) for values in (x, y))
    streets = {} if names is None else {"Street": names.gather(shape.repeat(np.diff(start) + 1))}
    return Mark("curve", pl.DataFrame({"x": x, "y": y, **streets}), scale, width)


def roads(
    shapes: Shapes, scale: Scale, width: float, most: int, names: pl.Series | None = None
) -> Mark:
    """The network in grey: a two-way street once, and of too many links the longest."""
    length_m = shapely.length(shapes)
    same = pl.DataFrame(np.column_stack([shapely.bounds(shapes), length_m]).round())
    distinct = np.flatnonzero(same.select(pl.struct(pl.all()).is_first_distinct()).to_series())
    longest = np.argsort(-length_m[distinct], kind="stable")[:most]
    kept = distinct[np.sort(longest)]
    names = None if names is None else names.gather(kept)
    return outline(shapes[kept], scale, width, most * VERTICES_PER_LINK, names)


def extent(x: Floats, y: Floats, weights: Floats | None = None) -> tuple[Axis, Axis]:
    """The axes of a map that holds all the points, or given weights, all but the outermost."""

    def span(values: Floats) -> Axis:
        low, high = float(np.nanmin(values)), float(np.nanmax(values))
        if weights is not None:
            core = np.quantile(values, [FAR, 1 - FAR], weights=weights, method="inverted_cdf")
            more = 0.2 * np.ptp(core)
            low, high = np.clip([core[0] - more, core[1] + more], low, high)
        half = max(0.53 * (high - low), SMALLEST_VIEW_M / 2)
        return Axis("", round((low + high) / 2 - half), round((low + high) / 2 + half), "hidden")

    return span(x), span(y)


def around(axes: Sequence[Axis], margin: float) -> shapely.Polygon:
    """The box of a map's axes, grown on each side by `margin` times its longer side."""
    x, y = axes
    more = margin * max(x.high - x.low, y.high - y.low)
    return shapely.box(x.low - more, y.low - more, x.high + more, y.high + more)


def map_panel(axes: Sequence[Axis], marks: Sequence[Mark], height: int, title: str = "") -> Panel:
    return Panel(axes[0], axes[1], marks, height, title, zoom="map")
