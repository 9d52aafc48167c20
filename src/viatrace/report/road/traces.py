"""Fixes over the map: single trips, and the places where many traces leave the roads."""

import math
from typing import Any

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats
from viatrace.io.results import Match, Result
from viatrace.io.results.privacy import FEW, vehicle_of
from viatrace.report.account import MEANINGS
from viatrace.report.draw import DataTable, Figure, Mark, View
from viatrace.report.draw.palette import BLUE, LIGHT, NAVY, ORANGE, ORANGES, SKY, Scale, solid
from viatrace.report.privacy import TRIM_M, is_shared
from viatrace.report.road.plane import (
    METRES_PER_DEGREE,
    Plane,
    Shapes,
    around,
    credit,
    drawable,
    extent,
    map_panel,
    outline,
    roads,
)
from viatrace.report.source import ResultSource, find, require, some, stream

DOUBTFUL, BROKEN, TYPICAL = 25, 10, 5  # trips of each sort in the inspector
MOST_FIXES, ROUTE_VERTICES = 2_000, 4_000  # drawn of one trip
NEARBY_M, NEARBY_LINKS = 250.0, 2_500  # the roads drawn around it
# A circle is drawn as a polygon inside it, and places are rounded to the metre.
TRIM_RADIUS_M = TRIM_M + 3
STEP_M = 20.0  # a route is cut to this length, and each step shown or hidden whole

OFF_MAP = {"off_network": "No road fits", "wrong_way": "Against a one-way street"}
PLACES, PLACE_M = 15, 150.0  # how many are shown, and the size of one
MOST_OFF_MAP = 300_000  # fixes; beyond that, trips are sampled


class _Map:
    """A match's links, and a search for those near a shape."""

    def __init__(self, result: Result) -> None:
        wanted = pl.col("^(link_id|name|geometry)$")
        self.links = drawable(result.scan("links").select(wanted).collect())
        self.plane = Plane.at(self.links["geometry"])
        self.shapes = self.plane.shapes(self.links["geometry"])
        self.tree = shapely.STRtree(self.shapes)

    def roads_near(self, shapes: Shapes, metres: float, width: float) -> Mark:
        near = np.unique(self.tree.query(shapes, "dwithin", metres)[1])
        return roads(self.shapes[near], solid(LIGHT, "Road on the map"), width, NEARBY_LINKS)

    def street_near(self, place: shapely.Point) -> str | None:
        if "name" not in self.links:
            return None
        near = np.sort(self.tree.query(place, "dwithin", 2 * PLACE_M))
        near = near[np.argsort(shapely.distance(place, self.shapes[near]), kind="stable")]
        return next(iter(self.links["name"].gather(near).drop_nulls()), None)


def trip_inspector(source: ResultSource, *, identify: bool = False) -> Figure:
    """Fixes over the matched route, for the least confident trips and a few typical ones.

    Args:
        source: A result or its folder.
        identify: Show ids, dates, whole traces and what few vehicles did.
    """
    result = find(source, Match)
    trips = _chosen_trips(result.scan("routes"), identify)
    wanted = pl.col("trip_id").is_in(trips["trip_id"].implode())
    routes = stream(
        result.scan("routes").filter(wanted).select("trip_id", "piece", "links", "geometry")
    )
    fixes = stream(_readable(result).filter(wanted))
    city = _Map(result)
    fixes = city.plane.locate(fixes).sort("time", "lon", "lat")
    links = city.links.select("link_id", metres=shapely.length(city.shapes))
    links = links.with_columns(shared=identify or is_shared(result, links))
    views: list[View] = []
    for trip in trips.iter_rows(named=True):
        own = pl.col("trip_id") == trip["trip_id"]
        route = routes.filter(own).sort("piece").drop_nulls("geometry")
        driven = route.select(link_id=pl.col("links").explode(empty_as_null=False))
        driven = driven.join(links, "link_id", maintain_order="left")
        pieces = city.plane.shapes(route["geometry"])
        if marks := _trip_marks(pieces, driven, fixes.filter(own), identify):
            drawn = (
                pl.concat(mark.rows.select("x", "y") for mark in marks[:2]).drop_nans().to_numpy()
            )
            cells = np.unique((drawn / NEARBY_M).round(), axis=0) * NEARBY_M
            grey = city.roads_near(shapely.points(cells), 1.5 * NEARBY_M, 0.8)
            strays = marks[2].rows.select("x", "y").to_numpy()
            axes = extent(*np.vstack([drawn, _not_far(strays, drawn)]).T)
            panel = map_panel(axes, [grey, *marks], 520)
            views.append(View([panel], [_trip_words(len(views) + 1, trip, identify)]))
    require(views, "trip long enough to show without its ends")
    trimmed = (
        ""
        if identify
        else f" A vehicle has one trip here, from the first link that {FEW} vehicles use to the "
        f"last, and with nothing within {TRIM_M:.0f} m of its ends."
    )
    return Figure(
        "Trip inspector",
        "The hardest trips come first, so this is the matching at its worst; the last few are "
        "typical. Confidence is the matcher's own estimate of how much of the route is "
        f"right.{trimmed}{credit(city.links)}",
        views,
        ["Trip"],
    )


def _not_far(points: Floats, route: Floats) -> Floats:
    """A fix on the other side of the world should not set the scale of the map."""
    low, high = route.min(axis=0), route.max(axis=0)
    more = max(np.ptp(route, axis=0).max() / 2, NEARBY_M)
    return points[((points > low - more) & (points < high + more)).all(axis=1)]


def _readable(result: Result) -> pl.LazyFrame:
    points = result.scan("points").select("trip_id", "status", "time", "lon", "lat", "link_id")
    return points.filter(pl.col("status") != "unreadable").drop_nulls(
        pl.selectors.exclude("link_id")
    )


def trip_confidence(routes: pl.LazyFrame) -> pl.LazyFrame:
    """Each trip's `confidence` over its pieces, `length_m`, `breaks` and `depart`."""
    length_m = pl.col("length_m").sum()
    sure_m = (pl.col("confidence") * pl.col("length_m")).sum()
    trips = routes.group_by("trip_id").agg(
        length_m, sure_m.alias("sure_m"), pl.col("depart").min(),
        breaks=pl.len() - 1, stated=pl.col("confidence").count(),
    )  # fmt: skip
    confidence = pl.when(pl.col("stated") > 0).then(pl.col("sure_m") / pl.col("length_m"))
    return trips.select(
        "trip_id", "length_m", "breaks", "depart", confidence=confidence.fill_nan(None).round(9)
    )


def _vehicles(routes: pl.LazyFrame) -> pl.LazyFrame:
    return routes.filter(piece=0).select("trip_id", vehicle=vehicle_of(routes))


def _chosen_trips(routes: pl.LazyFrame, identify: bool) -> pl.DataFrame:
    long = trip_confidence(routes).filter(pl.col("length_m") > (0 if identify else 3 * TRIM_M))
    trips = stream(long.join(_vehicles(routes), "trip_id"))
    trips = some(trips, "trip long enough to show without its ends")
    trips = trips.sort("confidence", "breaks", "trip_id", descending=[False, True, False])
    place, broken = pl.int_range(pl.len()), pl.col("breaks") > 0
    typical = (place - pl.len() // 2).is_between(0, TYPICAL - 1)
    trips = trips.filter((place < DOUBTFUL) | (broken & (broken.cum_sum() <= BROKEN)) | typical)
    # Several trips to one door would ring it, and so show where it is.
    return trips if identify else trips.filter(pl.col("vehicle").is_first_distinct())


def _trip_words(number: int, trip: dict[str, Any], identify: bool) -> str:
    facts = [f"{trip['length_m'] / 1000:.1f} km"]
    if trip["confidence"] is not None:
        facts.insert(0, f"{trip['confidence']:.0%} confident")
    if trip["breaks"]:
        facts.append(f"{trip['breaks']} break{'s' * (trip['breaks'] > 1)}")
    if identify:
        facts.append(f"{trip['trip_id']}, {trip['depart']:%Y-%m-%d %H:%M}")
    return f"{number}: {', '.join(facts)}"


def _trip_marks(
    pieces: Shapes, driven: pl.DataFrame, fixes: pl.DataFrame, identify: bool
) -> list[Mark]:
    """The route, the matched fixes, the other fixes, then the start and any breaks."""
    if not driven["shared"].any() or not len(fixes):
        return []
    xy, piece = shapely.get_coordinates(shapely.segmentize(pieces, STEP_M), return_index=True)
    joined, shown = np.diff(piece) == 0, np.ones(len(xy), bool)
    if not identify:
        ends = np.vstack([xy[[0, -1]], fixes.filter(_is_an_end()).select("x", "y").to_numpy()])
        hidden = shapely.buffer(shapely.multipoints(ends), TRIM_RADIUS_M)
        along_m = np.append(0, np.cumsum(np.hypot(*np.diff(xy, axis=0).T) * joined))
        head_m, tail_m = (
            way["metres"].head(way["shared"].arg_true()[0]).sum() for way in (driven, driven[::-1])
        )
        shown = (along_m >= head_m) & (along_m <= along_m[-1] - tail_m)
        shown &= ~shapely.intersects_xy(hidden, xy)
        on_shared = pl.col("link_id").is_in(driven.filter("shared")["link_id"].implode())
        times = pl.col("time").filter(on_shared)
        fixes = fixes.filter(
            pl.col("time").is_between(times.min(), times.max()),
            ~shapely.intersects_xy(hidden, fixes.select("x", "y").to_numpy()),
        )
    breaks = np.flatnonzero(~joined)[:, None] + (0, 1)
    breaks = xy[breaks[shown[breaks]]]
    pieces = _lines(xy, joined & shown[:-1] & shown[1:])
    if not len(pieces) or not len(fixes):
        return []
    fixes = fixes.gather_every(math.ceil(len(fixes) / MOST_FIXES))
    when = (pl.col("time") - pl.col("time").min()).dt.total_seconds().alias("Seconds in")
    outcome = pl.col("status").replace(MEANINGS).alias("Outcome")
    rows = fixes.select(
        pl.col("x", "y").round(),
        pl.col("time").dt.to_string("%H:%M:%S").alias("Time") if identify else when,
        outcome,
    )
    matched = fixes["status"] == "matched"
    gaps = pl.DataFrame(breaks.round(), ["x", "y"], orient="row")
    return [
        outline(pieces, solid(SKY, "Matched route"), 5, ROUTE_VERTICES),
        Mark("dots", rows.filter(matched), solid(NAVY, "Matched fix"), 5),
        Mark("dots", rows.filter(~matched), solid(ORANGE, "Fix left out"), 7),
        Mark("rings", rows.head(1).select("x", "y"), solid(BLUE, "First fix shown"), 15),
        Mark("crosses", gaps, solid(ORANGES[4], "Break in the route"), 14),
    ]


def _lines(xy: Floats, drawn: Flags) -> Shapes:
    """The drawn steps between vertices, as lines. A step that laps repeat is in them once."""
    steps = pl.DataFrame(np.hstack([xy[:-1], xy[1:]])[drawn].round(1), orient="row")
    first = steps.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
    step = np.flatnonzero(drawn)[first]
    line = np.cumsum(np.diff(step, prepend=-2) > 1) - 1
    ends = xy[step[:, None] + (0, 1)].reshape(-1, 2)
    return shapely.linestrings(ends, indices=line.repeat(2)) if len(step) else np.empty(0)


def _is_an_end() -> pl.Expr:
    """A trip's first and last fix, and in case those are strays, its first and last sound one."""
    time = pl.col("time")
    sound = time.filter(pl.col("status") != "outlier")
    return pl.any_horizontal(
        time == end for end in (time.min(), time.max(), sound.min(), sound.max())
    )


def off_map_places(source: ResultSource, *, identify: bool = False) -> Figure:
    """Where the traces of several vehicles find no road, or run against a one-way street.

    Args:
        source: A result or its folder.
        identify: Show ids, dates, whole traces and what few vehicles did.
    """
    result = find(source, Match)
    count = sum(result.summary["tally"]["gps"].get(status, 0) for status in OFF_MAP)
    require(count, "fixes off the map")
    one_in = math.ceil(count / MOST_OFF_MAP)
    points = _readable(result)
    if one_in > 1:
        points = points.filter(pl.col("trip_id").hash(0) % one_in == 0)
    fixes = stream(points.filter(pl.col("status").is_in(list(OFF_MAP))))
    if identify:
        fixes = fixes.with_columns(vehicle="trip_id")
    else:  # the trips that have no route count as one vehicle
        owners = stream(_vehicles(result.scan("routes")))
        fixes = _away_from_ends(fixes, points).join(owners, "trip_id", "left")
    city = _Map(result)
    fixes = city.plane.locate(fixes.sort("lon", "lat", "trip_id", "status"))
    views, rows = [], []
    scale = Scale("Fixes", [ORANGE, BLUE], list(OFF_MAP.values()))
    for number, here in enumerate(_places(fixes), 1):
        x, y, lon, lat = here.select(pl.col("x", "y", "lon", "lat").median()).row(0)
        street = city.street_near(shapely.Point(x, y))
        problem = OFF_MAP[here["status"].mode().sort()[0]]
        rows.append((number, street, problem, here["trip_id"].n_unique(), len(here), lat, lon))
        shade = pl.col("status").replace_strict({name: k for k, name in enumerate(OFF_MAP)})
        dots = here.gather_every(math.ceil(len(here) / MOST_FIXES)).select(
            pl.col("x", "y").round(), shade=shade
        )
        axes = extent(np.array([x]), np.array([y]))
        grey = city.roads_near(np.array([around(axes, 1)]), 1, 2)
        panel = map_panel(axes, [grey, Mark("dots", dots, scale, 7, 0.8)], 360)
        views.append(View([panel], [f"{number}: near {street}" if street else str(number)]))
    require(views, f"place where {FEW} vehicles leave the map")
    headings = ["Place", "Near", "Mostly", "Trips", "Fixes", "Latitude", "Longitude"]
    frame = pl.DataFrame(rows, headings, orient="row")
    sampled = f" Counts are for one trip in {one_in}." if one_in > 1 else ""
    return Figure(
        "Where traces often leave the map",
        "The map may lack a road or a car park here, or have a one-way street the wrong way round. "
        f"Mending it will mend these trips.{sampled}{credit(city.links)}",
        views,
        ["Place"],
        DataTable(frame, {"Latitude": ".4f", "Longitude": ".4f"}, "Trips"),
    )


def _away_from_ends(fixes: pl.DataFrame, points: pl.LazyFrame) -> pl.DataFrame:
    theirs = points.filter(
        pl.col("trip_id").is_in(fixes["trip_id"].unique().implode()), pl.col("status") != "outlier"
    )
    place = pl.col("lon", "lat")
    ends = theirs.group_by("trip_id").agg(
        place.min_by("time").name.prefix("first_"), place.max_by("time").name.prefix("last_")
    )

    def far_from(end: str) -> pl.Expr:
        east = (pl.col("lon") - pl.col(f"{end}_lon")) * pl.col("lat").radians().cos()
        north = pl.col("lat") - pl.col(f"{end}_lat")
        return (east**2 + north**2).sqrt() * METRES_PER_DEGREE > TRIM_RADIUS_M

    return fixes.join(stream(ends), on="trip_id").filter(far_from("first"), far_from("last"))


def _places(fixes: pl.DataFrame) -> list[pl.DataFrame]:
    """The fixes around each of the grid cells that the most vehicles share, no fix twice."""
    cells = fixes.group_by(
        (pl.col("x", "y") // PLACE_M).name.prefix("cell_"), maintain_order=True
    ).agg(pl.col("x", "y").median(), trips=pl.col("vehicle").n_unique())
    cells = cells.sort("trips", descending=True, maintain_order=True).head(10 * PLACES)
    found = []
    for x, y in cells.select("x", "y").iter_rows():
        distance = ((pl.col("x") - x) ** 2 + (pl.col("y") - y) ** 2).sqrt()
        here = fixes.filter(distance <= PLACE_M)
        if here["vehicle"].n_unique() >= FEW:
            found.append(here)
            fixes = fixes.filter(distance > 2 * PLACE_M)
    return sorted(found, key=lambda here: -here["trip_id"].n_unique())[:PLACES]
