"""`map_faults`: where the fleet contradicts the map, whether or not that was mended."""

from typing import Any

import numpy as np
import polars as pl
import shapely
from scipy.spatial import KDTree

from viatrace.arrays import Floats
from viatrace.io.results import Finding, note
from viatrace.io.results.privacy import vehicle_of
from viatrace.io.tables.geometry import wkb_of
from viatrace.road.matching.calibration.mending import COUNTS, LEAST_TRIPS, MatchedTrips, breaches
from viatrace.road.network import Network
from viatrace.road.network.contraflow import UNMENDED
from viatrace.road.network.places import in_metres

PLACE_M = 75.0  # gaps whose middles are this near are at one place
LEAST_FIXES = 3  # of one trip at one place, to be more than noise
CELL_DEGREES = 0.002
MOST_GAPS = 200_000  # the first so many show every place that matters
_SCHEMA: dict[str, Any] = {
    "fault": pl.String,
    "mended": pl.Boolean,
    "name": pl.String,
    "from_link": pl.String,
    "link_id": pl.String,
    "trips": pl.Int64,
    "vehicles": pl.Int64,
    "complying_vehicles": pl.Int64,
    "lon": pl.Float64,
    "lat": pl.Float64,
    "geometry": pl.Binary,
}


def with_map_faults(tables: dict[str, Any], network: Network) -> dict[str, Any]:
    """A match's tables with `map_faults`, and with the links that only breaches drove marked."""
    links = tables["links"]
    if len(links) > len(network):
        links = links.clone().insert_column(
            -1, (pl.int_range(pl.len()) >= len(network)).alias(UNMENDED)
        )
    driven = MatchedTrips(tables["routes"].lazy(), tables["traversals"].lazy())
    gaps = _missing_roads(links, network, driven.routes)
    strays = _off_network(network, tables["points"].lazy(), driven, gaps)
    found = [_contradictions(links, network, driven), gaps, strays]
    faults = pl.concat([pl.DataFrame(schema=_SCHEMA), *found], how="diagonal_relaxed").cast(
        pl.Schema(_SCHEMA)
    )
    return tables | {
        "links": links,
        "map_faults": faults.sort("trips", descending=True, maintain_order=True),
    }


def describe_faults(faults: pl.DataFrame) -> list[Finding]:
    """What is not mended. The network's own findings say what is."""
    left, findings = faults.filter(~pl.col("mended"))["fault"], []
    if places := left.is_in(["missing_road", "off_network"]).sum():
        text = "Places where the map seems to lack a road: {places:,}. See the map_faults table."
        findings.append(note("missing_roads", text, places=places))
    if others := len(left) - places:
        text = (
            "One-way links and banned turns that several trips breach, but that stand as the map "
            "has them: {breached:,}. See the map_faults table."
        )
        findings.append(note("breached", text, breached=others))
    return findings


def _contradictions(links: pl.DataFrame, network: Network, driven: MatchedTrips) -> pl.DataFrame:
    if not network.mends and driven.is_lawful():
        return pl.DataFrame()
    bans = network.bans()
    found = breaches(links, bans, driven)
    lifted = bans.filter("mended") if "mended" in bans else bans.clear()
    found = found.join(
        lifted.select("from_link", link_id="to_link", lifted=True),
        on=["from_link", "link_id"],
        how="left",
        maintain_order="left",
    ).join(links.select(pl.col("^(link_id|name|geometry)$")), on="link_id", maintain_order="left")
    turn = found["from_link"].is_not_null()
    # A turn is where its link begins, and a one-way at its middle.
    lines = shapely.from_wkb(found["geometry"].to_numpy())
    points = shapely.line_interpolate_point(lines, np.where(turn, 0, 0.5), normalized=True)
    return found.select(
        pl.col("^(name|from_link|link_id|trips|vehicles|geometry)$"),
        fault=pl.when(turn).then(pl.lit("banned_turn")).otherwise(pl.lit("one_way")),
        mended=pl.when(turn)
        .then("lifted")
        .otherwise(network.index_of(found["link_id"]) >= 0)
        .fill_null(False),
        complying_vehicles="vehicles_round",
        lon=shapely.get_x(points),
        lat=shapely.get_y(points),
    )


def _missing_roads(links: pl.DataFrame, network: Network, routes: pl.LazyFrame) -> pl.DataFrame:
    """Places where several trips break, each drawn as its most central gap."""
    pieces = routes.filter(pl.col("pieces") > 1).head(MOST_GAPS)
    last = pl.col("links").list.last()
    frame = pieces.select("trip_id", "geometry", link_id=last, vehicle=vehicle_of(routes)).collect()
    before = np.flatnonzero((frame["trip_id"] == frame["trip_id"].shift(-1)).fill_null(False))
    if len(before) < LEAST_TRIPS:
        return pl.DataFrame()
    lines = shapely.from_wkb(frame["geometry"].to_numpy())
    left, joined = shapely.get_point(lines[before], -1), shapely.get_point(lines[before + 1], 0)
    ends = np.stack([shapely.get_coordinates(left), shapely.get_coordinates(joined)], 1)
    middle = ends.mean(1)
    places = _places(network, middle, frame[before])
    gap = places["place"].to_numpy()
    places = places.drop("place").with_columns(
        fault=pl.lit("missing_road"),
        mended=False,
        link_id=frame["link_id"].gather(before[gap]),
        lon=middle[gap, 0],
        lat=middle[gap, 1],
        geometry=wkb_of(shapely.linestrings(ends[gap])),
    )
    names = links.select(pl.col("^(link_id|name)$"))
    return places.join(names, on="link_id", how="left", maintain_order="left")


def _off_network(
    network: Network, points: pl.LazyFrame, driven: MatchedTrips, gaps: pl.DataFrame
) -> pl.DataFrame:
    """Other places where several trips find no road: mostly where they begin or end."""
    fixes = points.filter(status="off_network").select("trip_id", "lon", "lat").head(MOST_GAPS)
    place = pl.col("lon", "lat")
    visits = (
        fixes.collect(engine="streaming")
        .group_by("trip_id", (place // CELL_DEGREES).name.prefix("cell_"), maintain_order=True)
        .agg(place.median(), fixes=pl.len())
        .filter(pl.col("fixes") >= LEAST_FIXES)
    )
    if len(visits) and len(gaps):
        known, here = (
            in_metres(network, *f.select(place).to_numpy().T.copy()) for f in (gaps, visits)
        )
        visits = visits.filter(KDTree(known).query(here)[0] > 2 * PLACE_M)
    if len(visits) < LEAST_TRIPS:
        return pl.DataFrame()
    owners = (
        driven.vehicles().filter(pl.col("trip_id").is_in(visits["trip_id"].implode())).collect()
    )
    visits = visits.join(owners, "trip_id", "left", maintain_order="left")
    lon_lat = visits.select(place).to_numpy()
    places = _places(network, lon_lat, visits)
    middle = lon_lat[places["place"].to_numpy()]
    return places.drop("place").with_columns(
        fault=pl.lit("off_network"),
        mended=False,
        lon=middle[:, 0],
        lat=middle[:, 1],
        geometry=wkb_of(shapely.points(middle)),
    )


def _places(network: Network, lon_lat: Floats, visits: pl.DataFrame) -> pl.DataFrame:
    """The `trips` and `vehicles` at each `place` that enough visit, known by its central visit."""
    tree = KDTree(in_metres(network, *lon_lat.T.copy()))
    crowd = tree.query_ball_point(tree.data, PLACE_M, return_length=True)
    place = np.full(len(visits), -1)
    for visit in np.argsort(-crowd, kind="stable")[: (crowd >= LEAST_TRIPS).sum()]:
        if place[visit] < 0:
            near = np.array(tree.query_ball_point(tree.data[visit], PLACE_M))
            place[near[place[near] < 0]] = visit
    placed = visits.with_columns(place=place).filter(pl.col("place") >= 0)
    places = placed.group_by("place").agg(**COUNTS)
    return places.filter(pl.col("trips") >= LEAST_TRIPS).sort("place")
