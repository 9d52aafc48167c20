"""The match's `map_faults`: where the traces contradict the map, and whether it was mended."""

import math

import numpy as np
import polars as pl
import shapely

from viatrace.io.results import Match, Result
from viatrace.io.results.privacy import FEW
from viatrace.io.results.wording import counted
from viatrace.report.draw import DataTable, Figure, Mark, View
from viatrace.report.draw.palette import BLUE, INK, ORANGE, SAND, Scale, solid
from viatrace.report.road import plane
from viatrace.report.road.plane import CityMap
from viatrace.report.road.traces import MOST_FIXES, TRIM_RADIUS_M, readable
from viatrace.report.road.words import of_mode
from viatrace.report.source import ResultSource, find, public, read, some, stream

FAULTS = {
    "one_way": "Against a one-way",
    "banned_turn": "A banned turn made",
    "missing_road": "A road is missing",
    "off_network": "Off the roads",
}
OFF_MAP = {"off_network": "No road fits", "wrong_way": "Against a one-way street"}
MAPPED, PLACE_M = 40, 150.0  # how many places have a map, and the size of one
MOST_OFF_MAP = 300_000  # fixes; beyond that, trips are sampled
_TERMS = {
    "Mended": "So many do it that the map was taken to be wrong. Models and predictions allow it.",
    "Off the roads": "Fixes find no road, but no route breaks: a car park or a drive, most often.",
}


@public
def off_map_places(source: ResultSource, *, identify: bool = False) -> Figure:
    """Where several vehicles find no road, go against a one-way street or make a banned turn."""
    result = find(source, Match)
    every, say = read(result, "map_faults"), of_mode(result)
    faults = every if identify else every.filter(_is_public(result))
    faults = some(faults, f"place where {FEW} {say.vehicles} contradict the map")
    city = plane.city_map(result)
    faults = city.plane.locate(faults).with_row_index("number", 1)
    faults = faults.with_columns(
        name=faults["name"].fill_null("near " + _streets_near(city, faults))
    )
    fixes = city.plane.locate(_stray_fixes(result, identify))
    views = [_place_view(city, fault, fixes) for fault in faults.head(MAPPED).iter_slices(1)]
    columns = {
        "Place": pl.col("number"),
        "Street": pl.col("name"),
        "Fault": pl.col("fault").replace(FAULTS),
        "Mended": pl.col("mended").replace_strict({True: "Yes", False: "No"}),
        "Trips": pl.col("trips"),
        say.vehicles.capitalize(): pl.col("vehicles"),
        "Latitude": pl.col("lat"),
        "Longitude": pl.col("lon"),
    }
    caption = "Each row is one link, turn or gap. Check those not mended against the map."
    if hidden := len(every) - len(faults):
        caption += (
            f" Left out, as they may show where somebody goes: {counted(hidden, 'more place')}. "
            "The map_faults table has all."
        )
    caption += f" The first {MAPPED} have a map here." * (len(faults) > MAPPED)
    formats = {"Latitude": ".5f", "Longitude": ".5f"}
    return Figure(
        "Where the traces contradict the map",
        caption + plane.credit(city.links),
        views,
        ["Place"],
        DataTable(
            faults.select(**columns), formats, "Trips", terms=_TERMS, places=faults["lon", "lat"]
        ),
        origin=city.plane,
    )


def _is_public(result: Result) -> pl.Expr:
    """With no vehicle ids, trips that keep ending off the roads may be one person going home."""
    routes = result.scan("routes").select(pl.col("^vehicle_id$").is_not_null().all())
    named = stream(routes).rows() == [(True,)]
    return (pl.col("vehicles") >= FEW) & ((pl.col("fault") != "off_network") | named)


def _streets_near(city: CityMap, places: pl.DataFrame) -> pl.Series:
    names = city.names(np.arange(len(city.links)))
    found = pl.repeat(None, len(places), dtype=pl.String, eager=True)
    if names is None:
        return found
    points = shapely.points(places["x", "y"].to_numpy())
    place, link = city.tree.query(points, "dwithin", 2 * PLACE_M)
    away_m = shapely.distance(points[place], city.shapes[link])
    near = pl.DataFrame({"place": place, "name": names.gather(link), "away_m": away_m})
    near = (
        near.drop_nulls()
        .sort("place", "away_m", "name")
        .filter(pl.col("place").is_first_distinct())
    )
    return found.scatter(near["place"], near["name"])


def _place_view(city: CityMap, fault: pl.DataFrame, fixes: pl.DataFrame) -> View:
    number, kind, name, x, y = fault["number", "fault", "name", "x", "y"].row(0)
    shape = city.plane.shapes(fault["geometry"])
    axes = plane.extent(*np.vstack([shapely.get_coordinates(shape), (x, y)]).T)
    marks = [city.roads_near(np.array([plane.around(axes, 1)]), 1, 2)]
    if kind != "off_network":
        label = "The gap" if kind == "missing_road" else "The link taken"
        marks.append(plane.outline(shape, solid(SAND, label), 8, MOST_FIXES))
    here = fixes.filter(((pl.col("x") - x) ** 2 + (pl.col("y") - y) ** 2).sqrt() <= PLACE_M)
    shade = pl.col("status").replace_strict({status: k for k, status in enumerate(OFF_MAP)})
    dots = here.gather_every(len(here) // MOST_FIXES + 1).select(
        pl.col("x", "y").round(), shade=shade.cast(pl.Int8)
    )
    marks += [
        Mark("dots", dots, Scale("Fixes", [ORANGE, BLUE], list(OFF_MAP.values())), 7, 0.8),
        Mark("rings", fault.select(pl.col("x", "y").round()), solid(INK, FAULTS[kind]), 18),
    ]
    return View([plane.map_panel(axes, marks, 360)], [f"{number}: {name}" if name else str(number)])


def _stray_fixes(result: Result, identify: bool) -> pl.DataFrame:
    count = sum(result.summary["tally"]["gps"].get(status, 0) for status in OFF_MAP)
    points = readable(result)
    if (one_in := math.ceil(count / MOST_OFF_MAP)) > 1:
        points = points.filter(pl.col("trip_id").hash(0) % one_in == 0)
    fixes = stream(points.filter(pl.col("status").is_in(list(OFF_MAP))))
    return (fixes if identify else _away_from_ends(fixes, points)).sort("lon", "lat", "status")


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
        return (east**2 + north**2).sqrt() * plane.METRES_PER_DEGREE > TRIM_RADIUS_M

    return fixes.join(stream(ends), on="trip_id").filter(far_from("first"), far_from("last"))
