"""TRIPS as a table: read from a file, a matrix, or the ends of routes."""

from dataclasses import replace

import polars as pl

from viatrace.errors import InputError
from viatrace.io.results import Finding, describe_tally
from viatrace.io.tables import Column, Schema, Source, Table, pick_schema, read_table
from viatrace.road.assignment.classes import CLASS_COLUMNS
from viatrace.road.assignment.matrices import read_matrix_file, read_square_matrix
from viatrace.road.choice.inputs.departures import DEPART
from viatrace.road.choice.inputs.observed import Observed, RouteSource
from viatrace.road.choice.inputs.route_lists import (
    NO_CHOICE,
    USED,
    about_of,
    read_lists,
    tally_rows,
)
from viatrace.road.columns import id_column
from viatrace.settings import Settings

TRIP_ENDS = "origin", "destination"
_PREFIXES = {
    "origin": ("origin", "o", "from", "start", "pickup", "起点"),
    "destination": ("destination", "dest", "d", "to", "end", "dropoff", "终点"),
}
_SUFFIXES = {
    "link": ("link", "link_id", "edge", "路段"),
    "lon": ("lon", "lng", "longitude", "x", "经度"),
    "lat": ("lat", "latitude", "y", "纬度"),
    "zone": ("zone", "zone_id", "taz", "小区", ""),
}


def _schema(*fields: str) -> Schema:
    ends = [
        Column(
            f"{end}_{field}",
            "number" if field in ("lon", "lat") else "id",
            aliases=[f"{prefix}_{suffix}" for prefix in prefixes for suffix in _SUFFIXES[field]],
        )
        for end, prefixes in _PREFIXES.items()
        for field in fields
    ]
    names = "weight", "demand", "volume", "count", "flow", "出行量"
    weight = Column("trips", "number", False, names, whole=True)
    ids = [id_column(name, required=False) for name in ("trip_id", "vehicle_id")]
    return Schema("TRIPS", [*ends, weight, *ids, DEPART, *CLASS_COLUMNS])


BY_LINK, BY_PLACE, BY_ZONE = _schema("link"), _schema("lon", "lat"), _schema("zone")


def read_trip_table(
    source: Source,
    timezone: str | None,
    settings: Settings,
    *,
    classes: Table | None,
    zoned: bool,
    keep_others: bool,
) -> tuple[Schema, Table, list[Finding]]:
    """Its layout, its rows, and what was chosen. If it is `zoned`, zones are looked for first."""
    names = None if classes is None else classes.frame["class"].to_list()
    if matrix := read_matrix_file(source, names, settings):
        return BY_ZONE, *matrix
    layouts = [BY_LINK, BY_PLACE, BY_ZONE]
    try:
        schema = pick_schema(source, layouts[::-1] if zoned else layouts, settings)
    except InputError:
        if (square := read_square_matrix(source, settings)) is None:
            raise
        return BY_ZONE, square, []
    table = read_table(source, replace(schema, keep_others=keep_others), settings, timezone)
    return schema, table, []


def ends_of_routes(
    source: RouteSource, settings: Settings, empty: bool
) -> tuple[pl.DataFrame, pl.DataFrame | None, dict[str, int], tuple[str, ...]]:
    """The usable routes' trips and attributes, the tally of all the routes, and their files.

    The links between a route's ends need not exist: a scenario's map may have lost some.
    """
    if isinstance(source, Observed):
        frame = source.trips.with_columns(source.routes.lists(source.link_ids))
        about, tally, files = source.routes.about, source.tally, source.files
    else:
        frame, files, name, _ = read_lists(source, None, settings, empty=empty)
        moves = pl.col("links").list.first() != pl.col("links").list.last()
        status = pl.when(moves).then(pl.lit(USED)).otherwise(pl.lit(NO_CHOICE))
        frame = frame.with_columns(pl.col("status").fill_null(status))
        frame, tally = frame.filter(status=USED), tally_rows(frame)
        about = about_of(frame)
        if not len(frame):
            raise InputError(
                f"{name} has no usable route, only {describe_tally(tally)}. Give other trips."
            )
    ends = frame.select(
        "trip_id",
        "vehicle_id",
        "depart",
        origin_link=pl.col("links").list.first(),
        destination_link=pl.col("links").list.last(),
    )
    return ends, about, tally, files


def trip_rows(table: Table) -> pl.DataFrame:
    """What results repeat of each row: `trip_id`, any zones, `depart`, `class` and `trips`."""
    frame = table.frame
    if len(bad := frame.filter(pl.all_horizontal(pl.col("^(origin|destination)_.*$").is_null()))):
        raise table.error(
            bad["row"][0], "it has no origin or destination. Remove it if it is a total."
        )
    weight = pl.col("trips") if "trips" in frame else pl.lit(1.0)
    bad = frame.filter(~weight.is_between(0, float("inf"), closed="left").fill_null(False))
    if len(bad):
        raise table.error(
            bad["row"][0], "its number of trips is missing or impossible. Give 0 or more."
        )
    trip_id = pl.col("trip_id" if "trip_id" in frame else "row").cast(pl.String)
    given = pl.col("^(origin_zone|destination_zone|depart|class)$")
    return frame.select(trip_id.alias("trip_id"), given, weight.alias("trips"))
