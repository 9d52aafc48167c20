"""Single trips: their fixes over the matched route, and where that route is in doubt."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results import Match, Result
from viatrace.io.results.privacy import FEW, vehicle_of
from viatrace.io.results.wording import counted
from viatrace.report.account import MEANINGS
from viatrace.report.draw import Figure, Mark, Panel, View
from viatrace.report.draw.palette import BLUE, NAVY, ORANGE, ORANGES, SAND, SKY, solid
from viatrace.report.privacy import TRIM_M, is_shared
from viatrace.report.road import plane
from viatrace.report.road.plane import CityMap, Shapes, city_map, extent, map_panel
from viatrace.report.road.words import of_mode
from viatrace.report.source import ResultSource, find, public, require, some, stream

DOUBTFUL, BROKEN, TYPICAL = 25, 10, 5  # trips of each sort in the inspector
MOST_FIXES, ROUTE_VERTICES = 2_000, 4_000  # drawn of one trip
NEARBY_M = 250.0  # the roads drawn around it
TRIM_RADIUS_M = TRIM_M + 3  # places are rounded to the metre, and a step may cut a corner
STEP_M = 20.0  # a route is cut to this length, and each step shown or hidden whole

NOTABLE_SHARE = 0.05  # of a trip's fixes, left out
ARROWS, ARROW_GAP_M = 24, 80.0  # along one route, and the least between two
DOUBTS = {
    "rival": "another way fits the fixes nearly as well",
    "gap": "the fixes around it are far apart",
    "misfit": "the fixes lie far from it",
    "detour": "it is a long way round, against the rules or too fast",
    "left_out": "fixes were left unmatched",
    "end": "the trip may begin or end on another link",
}


@public
def trip_inspector(source: ResultSource, *, identify: bool = False) -> Figure:
    """Fixes over the matched route, for the least confident trips and a few typical ones."""
    result = find(source, Match)
    trips = _chosen_trips(result.scan("routes"), identify)
    wanted = pl.col("trip_id").is_in(trips["trip_id"].implode())
    columns = pl.col("^(trip_id|piece|links|length_m|confidence|doubt|geometry)$")
    routes = stream(result.scan("routes").filter(wanted).select(columns)).sort("piece")
    fixes = stream(readable(result).filter(wanted))
    city = city_map(result)
    fixes = city.plane.locate(fixes).sort("time", "lon", "lat")
    fixes = fixes.with_columns(
        end=_is_an_end().over("trip_id").fill_null(False),
        seconds=(pl.col("time") - pl.min("time")).dt.total_microseconds() / 1e6,
        Time=pl.col("time").dt.to_string("%H:%M:%S"),
        Outcome=pl.col("status").replace(MEANINGS),
    )
    links = city.links.select("link_id", metres=shapely.length(city.shapes))
    links = links.with_columns(shared=identify or is_shared(result, links))
    driven = routes.select("trip_id", link_id="links").explode("link_id")
    driven = driven.join(links, "link_id", maintain_order="left")
    routes, doubts = routes.drop_nulls("geometry"), _link_doubts(result, wanted, city)
    views: list[View] = []
    for trip in trips.iter_rows(named=True):
        own = pl.col("trip_id") == trip["trip_id"]
        route, own_fixes = routes.filter(own), fixes.filter(own)
        if not (trace := _shown_part(city, route, driven.filter(own), own_fixes, identify)):
            continue
        band, why = _doubtful(trace, doubts.filter(own), route)
        note = " ".join(filter(None, [_left_out(own_fixes), why]))
        panel = _trip_panel(city, band, _trip_marks(trace, identify))
        views.append(View([panel], [_trip_words(len(views) + 1, trip, identify)], note))
    require(views, "trip long enough to show without its ends")
    say = of_mode(result)
    trimmed = (
        ""
        if identify
        else f" A {say.vehicle} has one trip here, from the first link that {FEW} {say.vehicles} "
        f"use to the last, and with nothing within {TRIM_M:.0f} m of its ends."
    )
    return Figure(
        "Trip inspector",
        "The hardest trips come first, so this is the matching at its worst; the last few are "
        "typical. Confidence is the matcher's own estimate of the chance that the route is right, "
        f"to within a tenth of its length.{trimmed}{plane.credit(city.links)}",
        views,
        ["Trip"],
        origin=city.plane,
    )


def _trip_panel(city: CityMap, band: list[Mark], marks: list[Mark]) -> Panel:
    """A map of `_trip_marks`, over the roads around them."""
    route, matched, strays = (mark.rows["x", "y"].to_numpy() for mark in marks[:3])
    drawn = np.vstack([route[~np.isnan(route[:, 0])], matched])
    cells = np.unique((drawn / NEARBY_M).round(), axis=0) * NEARBY_M
    grey = city.roads_near(shapely.points(cells), 1.5 * NEARBY_M, 0.8)
    axes = extent(*np.vstack([drawn, _not_far(strays, drawn)]).T)
    return map_panel(axes, [grey, *band, *marks], 520)


def _not_far(points: Floats, route: Floats) -> Floats:
    """A fix on the other side of the world should not set the scale of the map."""
    low, high = route.min(axis=0), route.max(axis=0)
    more = max(np.ptp(route, axis=0).max() / 2, NEARBY_M)
    return points[((points > low - more) & (points < high + more)).all(axis=1)]


def readable(result: Result) -> pl.LazyFrame:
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


def _chosen_trips(routes: pl.LazyFrame, identify: bool) -> pl.DataFrame:
    long = trip_confidence(routes).filter(pl.col("length_m") > (0 if identify else 3 * TRIM_M))
    vehicles = routes.filter(piece=0).select("trip_id", vehicle=vehicle_of(routes))
    trips = stream(long.join(vehicles, "trip_id"))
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
        facts.append(counted(trip["breaks"], "break"))
    if identify:
        facts.append(f"{trip['trip_id']}, {trip['depart']:%Y-%m-%d %H:%M}")
    return f"{number}: {', '.join(facts)}"


class _ShownTrip(NamedTuple):
    """A trip's route in short steps, and what a page may show of it."""

    xy: Floats  # (vertices, 2)
    along_m: Floats  # (vertices,) without the breaks
    drawn: Flags  # (vertices - 1,) each step
    breaks: Floats  # (ends, 2)
    fixes: pl.DataFrame


def _shown_part(
    city: CityMap, route: pl.DataFrame, driven: pl.DataFrame, fixes: pl.DataFrame, identify: bool
) -> _ShownTrip | None:
    shared = np.flatnonzero(driven["shared"])
    if not (len(shared) and len(route) and len(fixes)):
        return None
    pieces = shapely.segmentize(city.plane.shapes(route["geometry"]), STEP_M)
    xy, piece = shapely.get_coordinates(pieces, return_index=True)
    joined, shown = np.diff(piece) == 0, np.ones(len(xy), bool)
    at, seconds = fixes["x", "y"].to_numpy(), fixes["seconds"].to_numpy()
    seen = np.ones(len(fixes), bool)
    along_m = np.append(0, np.cumsum(np.hypot(*np.diff(xy, axis=0).T) * joined))
    if not identify:
        ends = np.vstack([xy[[0, -1]], at[fixes["end"].to_numpy()]])
        metres = driven["metres"].to_numpy()
        head_m, tail_m = metres[: shared[0]].sum(), metres[shared[-1] + 1 :].sum()
        shown = (along_m >= head_m) & (along_m <= along_m[-1] - tail_m) & _clear_of(ends, xy)
        on_shared = seconds[fixes["link_id"].is_in(driven["link_id"][shared].implode()).arg_true()]
        seen = (seconds >= on_shared.min(initial=np.inf)) & (seconds <= on_shared.max(initial=0))
        seen &= _clear_of(ends, at)
    breaks = np.flatnonzero(~joined)[:, None] + (0, 1)
    drawn, kept = joined & shown[:-1] & shown[1:], np.flatnonzero(seen)
    if not drawn.any() or not len(kept):
        return None
    kept = kept[:: math.ceil(len(kept) / MOST_FIXES)]
    return _ShownTrip(xy, along_m, drawn, xy[breaks[shown[breaks]]], fixes[kept])


def _trip_marks(trace: _ShownTrip, identify: bool) -> list[Mark]:
    """The route, the matched fixes, the other fixes, then its direction, start and any breaks."""
    since_s = (pl.col("seconds") - pl.first("seconds")).round().alias("Seconds in")
    rows = trace.fixes.select(pl.col("x", "y").round(), "Time" if identify else since_s, "Outcome")
    # A fix against a one-way street has a link too, except in a result of format 1.
    matched = trace.fixes["link_id"].is_not_null()
    pieces = _lines(trace.xy, _first_passes(trace.xy, trace.drawn))
    gaps = pl.DataFrame(trace.breaks.round(), ["x", "y"], orient="row")
    return [
        plane.outline(pieces, solid(SKY, "Matched route"), 5, ROUTE_VERTICES),
        Mark("dots", rows.filter(matched), solid(NAVY, "Matched fix"), 5),
        Mark("dots", rows.filter(~matched), solid(ORANGE, "Fix left out"), 7),
        Mark("arrows", _arrows(trace), solid(BLUE, "Direction"), 11),
        Mark("rings", rows[:1, :2], solid(BLUE, "First fix shown"), 15),
        Mark("crosses", gaps, solid(ORANGES[4], "Break in the route"), 14),
    ]


def _arrows(trace: _ShownTrip) -> pl.DataFrame:
    """Evenly spaced along the steps that are drawn."""
    step = _first_passes(trace.xy, trace.drawn)
    so_far_m = np.cumsum(np.diff(trace.along_m)[step])
    gap_m = max(so_far_m[-1] / ARROWS, min(ARROW_GAP_M, so_far_m[-1]), 1)
    step = step[np.searchsorted(so_far_m, np.arange(gap_m / 2, so_far_m[-1], gap_m))]
    east, north = (trace.xy[step + 1] - trace.xy[step]).T
    x, y = ((trace.xy[step + 1] + trace.xy[step]) / 2).round().T
    return pl.DataFrame({"x": x, "y": y, "angle": np.arctan2(-east, north).round(2)})


def _link_doubts(result: Result, wanted: pl.Expr, city: CityMap) -> pl.DataFrame:
    """The trips' links in order, with their `metres`, `confidence`, `doubt` and street's `name`."""
    if (
        "traversals" not in result.tables
        or "doubt" not in result.scan("traversals").collect_schema()
    ):
        return pl.DataFrame(schema={"trip_id": pl.String, "doubt": pl.String})
    columns = "trip_id", "link_id", "metres", "confidence", pl.col("doubt").cast(pl.String)
    links = stream(result.scan("traversals").filter(wanted).select(columns))
    name = pl.col("name") if "name" in city.links else pl.lit(None)
    names = city.links.select("link_id", name=name.cast(pl.String))
    return links.join(names, "link_id", "left", maintain_order="left")


def _doubtful(
    trace: _ShownTrip, links: pl.DataFrame, route: pl.DataFrame
) -> tuple[list[Mark], str]:
    """A band under the doubtful links that are drawn, and a sentence on the worst stretch."""
    if not links["doubt"].count() or not links["metres"].sum():
        return [], _route_doubt(route)
    ends_m = links["metres"].cum_sum().to_numpy()
    middle_m = (trace.along_m[:-1] + trace.along_m[1:]) / 2 * ends_m[-1] / max(trace.along_m[-1], 1)
    link = np.searchsorted(ends_m[:-1], middle_m)
    step = _first_passes(trace.xy, trace.drawn & links["doubt"].is_not_null().to_numpy()[link])
    if not len(step):
        hidden = "Its doubtful links are in the part that is not shown."
        return [], f"{hidden} {_route_doubt(route)}".strip()
    steps = links[link[step]].with_columns(
        metres=np.diff(trace.along_m)[step],
        stretch=np.cumsum(np.diff(step, prepend=-2) > 1),
        link=link[step],
        why=pl.col("doubt").replace(DOUBTS),
    )
    line = steps.select(pl.struct("stretch", "link").rle_id()).to_series()
    rows = steps.filter(line.is_first_distinct()).select(
        (100 * pl.col("confidence")).round().alias("Chance that it was taken (%)"),
        Street="name",
        Doubt="why",
    )
    paths = plane.paths_of(_lines(trace.xy, step, line.to_numpy()), ROUTE_VERTICES)
    return [Mark("paths", rows, solid(SAND, "In doubt"), 14, paths=paths)], _worst_stretch(steps)


def _worst_stretch(steps: pl.DataFrame) -> str:
    """That with the most metres expected to be wrong."""
    wrong_m = pl.col("metres") * (1 - pl.col("confidence"))

    def chief(column: str) -> pl.Expr:
        return pl.col(column).sort_by(wrong_m.sum().over(column), column).drop_nulls().last()

    stretch = steps.filter(pl.col("stretch") == chief("stretch"))
    metres, wrong, name, why = stretch.select(
        pl.sum("metres"), wrong_m.sum().alias("wrong"), chief("name"), chief("why")
    ).row(0)
    where = f" around {name}" if name else ""
    return (
        f"The most doubtful stretch is {metres:,.0f} m{where}, at {1 - wrong / (metres or 1):.0%} "
        f"confidence: {why}. In doubt in all: {steps['metres'].sum():,.0f} m."
    )


def _left_out(fixes: pl.DataFrame) -> str:
    lost = fixes.filter(pl.col("status").is_in(["off_network", "outlier"]))
    if len(lost) < NOTABLE_SHARE * len(fixes):
        return ""
    return (
        f"{len(lost):,} of its {len(fixes):,} fixes fit no road or are strays, and were left out."
    )


def _route_doubt(route: pl.DataFrame) -> str:
    if "doubt" not in route or not route["doubt"].count():
        return ""
    wrong_m = pl.col("length_m") * (1 - pl.col("confidence"))
    doubt = route.drop_nulls("doubt").sort(wrong_m)["doubt"][-1]
    return f"The main doubt in the route: {DOUBTS[doubt]}."


def _clear_of(ends: Floats, places: Floats) -> Flags:
    return np.all([np.hypot(*(places - end).T) > TRIM_RADIUS_M for end in ends], axis=0)


def _first_passes(xy: Floats, drawn: Flags) -> Ints:
    """The drawn steps between vertices. A step that laps repeat is among them once."""
    steps = np.hstack([xy[:-1], xy[1:]])[drawn].round(1)
    return np.flatnonzero(drawn)[np.sort(np.unique(steps, axis=0, return_index=True)[1])]


def _lines(xy: Floats, step: Ints, line: Ints | None = None) -> Shapes:
    """Steps joined into lines: as numbered, or else wherever one follows another."""
    line = np.cumsum(np.diff(step, prepend=-2) > 1) - 1 if line is None else line
    return shapely.linestrings(xy[step[:, None] + (0, 1)].reshape(-1, 2), indices=line.repeat(2))


def _is_an_end() -> pl.Expr:
    """A trip's first and last fix, and in case those are strays, its first and last sound one."""
    time = pl.col("time")
    sound = time.filter(pl.col("status") != "outlier")
    return pl.any_horizontal(
        time == end for end in (time.min(), time.max(), sound.min(), sound.max())
    )
