"""GPS as batches of fixes in WGS 84 and the network's local time."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from viatrace.errors import MissingOptionError, option
from viatrace.io.coordinates import points_in_wgs84
from viatrace.io.tables import Column, Schema, Source, Table, first_rows, pick_schema, read_batches
from viatrace.io.tables.columns import match_columns
from viatrace.io.tables.guessing import SAMPLE_ROWS, look_of
from viatrace.road.columns import id_column
from viatrace.road.network import Network
from viatrace.road.network.units import kmh_per_unit
from viatrace.road.traces.attributes import AttributeFilter, marked
from viatrace.road.traces.clocks import with_clock_marks
from viatrace.road.traces.polylines import POLYLINES, read_polylines
from viatrace.settings import Settings

_ALIASES = {
    "speed": "speed_kmh speed_kph speed_mph speed_mps velocity gps_speed 速度 车速",
    "heading": "bearing course azimuth 方向角 航向 方位角",
    "occupied": "is_occupied occupancy hired open_status 载客状态 是否载客 载客",
    "accuracy": "accuracy_m horizontal_accuracy 精度 定位精度",
}
FIXES = Schema(
    "GPS",
    [
        Column("time", "time", required=False),
        id_column("vehicle_id", required=False),
        id_column("trip_id", required=False),
        Column("lon", "number"),
        Column("lat", "number"),
        *(
            Column(name, "flag" if name == "occupied" else "number", False, aliases.split())
            for name, aliases in _ALIASES.items()
        ),
    ],
)
_IDS = {"vehicle_id", "trip_id"}
_LIKE_AN_ID = re.compile(r"(?i:(?<![a-z])(id|no|number|code|imei|plate)$)|[a-z]I[Dd]$|号$")
# A column names vehicles if following each of its values in turn is this many times shorter.
_UNTANGLES = 3.0


def read_fixes(source: Source, network: Network, settings: Settings) -> Iterator[Table]:
    """Batches with `row`, `time`, `lon`, `lat` (null if unreadable), and a trip or vehicle id.

    They also have those of `speed`, `heading`, `occupied` and `accuracy` that the input has, and
    the marks of `with_clock_marks`. A speed is converted to km/h where its header names another
    unit. A trip whose polyline is empty is one row, marked in the extra column `empty_polyline`.
    Other columns that describe a trip or its vehicle come as marked attributes.
    """
    schema = _layout(source, settings)
    if schema is POLYLINES:
        batches = read_polylines(source, network, settings)
    else:
        whole = read_batches(source, replace(schema, keep_others=True), settings, network.timezone)
        ours = {"row", *(column.name for column in schema.columns)}
        batches = (replace(table, frame=marked(table.frame, ours)) for table in whole)
    of_trips = AttributeFilter()
    centre = (network.projection.lon, network.projection.lat) if network.projection else None
    for table in batches:
        frame = table.frame
        if settings.lat_first:
            frame = frame.with_columns(lon="lat", lat="lon")
        if "time" not in frame:
            frame = frame.with_columns(time=pl.lit(None, pl.Datetime("us", network.timezone)))
        frame = points_in_wgs84(replace(table, frame=of_trips(frame)), settings.crs, centre)
        if "speed" in frame:
            frame = frame.with_columns(pl.col("speed") * kmh_per_unit(table.headers["speed"]))
        yield with_clock_marks(replace(table, frame=frame, crs=None))


def _layout(source: Source, settings: Settings) -> Schema:
    """How to read this GPS. It may lack times and ids, but must not just call them otherwise."""
    named = {name for name, theirs in settings.columns.items() if theirs} - {"speed"}
    fixes = _requiring(named)  # a speed may be named for another input; these are the GPS's own
    if pick_schema(source, [fixes, POLYLINES], settings) is POLYLINES:
        return POLYLINES
    whole = [_requiring({*named, "time", name}) for name in ("vehicle_id", "trip_id")]
    if (schema := pick_schema(source, [*whole, fixes], settings)) is not fixes:
        return schema
    first = first_rows(source, fixes, settings)
    ours = {"row", *(column.name for column in fixes.columns)}
    others = [column for column in first.frame if column.name not in ours]
    others = [column for column in others if not column.dtype.is_nested()]
    lines = match_columns(first.frame.columns, POLYLINES.columns[:1], settings.columns)
    if lines and first.frame.columns[lines["polyline"]] not in ("geometry", "wkt", "geom"):
        return POLYLINES
    if "time" not in first.headers and settings.columns.get("time") != "":
        _refuse_unread_times(first, others)
    if _IDS & set(first.headers):
        return fixes
    theirs = None if settings.columns.get("vehicle_id") == "" else _vehicle_column(first, others)
    if theirs is None:
        return replace(fixes, from_file="vehicle_id")
    if theirs.lower() != "id":
        one = option("columns", {"vehicle_id": ""})
        raise MissingOptionError(
            f'{first.name}: no column is called vehicle_id, but "{theirs}" seems to name vehicles.',
            {"columns": {"vehicle_id": theirs}},
            f"If each file is one vehicle, give {one} instead.",
        )
    vehicle = id_column("vehicle_id", "id")
    return replace(fixes, columns=[vehicle if c.name == vehicle.name else c for c in fixes.columns])


def _requiring(names: set[str]) -> Schema:
    columns = [replace(c, required=c.required or c.name in names) for c in FIXES.columns]
    return replace(FIXES, columns=columns)


def _refuse_unread_times(first: Table, others: list[pl.Series]) -> None:
    for column in others:
        cells = [None if cell is None else str(cell) for cell in column.head(SAMPLE_ROWS)]
        if look_of(cells) == "time" and column.n_unique() > 1:
            raise MissingOptionError(
                f'{first.name}: no column is called time, but "{column.name}" holds times.',
                {"columns": {"time": column.name}},
                f"To match without times, give {option('columns', {'time': ''})} instead.",
            )


def _vehicle_column(first: Table, others: list[pl.Series]) -> str | None:
    """An unread column that tells several vehicles apart, by its name or by their movement."""
    order = "time" if "time" in first.frame else "row"

    def travelled(*keys: str) -> float:
        xy = first.frame.sort(*keys, order, "row").select("lon", "lat").drop_nulls().to_numpy()
        return float(np.minimum(np.hypot(*np.diff(xy, axis=0).T), 1e3).sum())

    repeating = [c for c in others if c.drop_nulls().n_unique() <= len(c) / 2 and c.count()]
    several = [column.name for column in repeating if column.drop_nulls().n_unique() > 1]
    shortest = min(several, key=travelled, default=None)
    if shortest is not None and _UNTANGLES * travelled(shortest) < travelled():
        return shortest
    named = [c.name for c in repeating if c.name.lower() == "id"] + several
    return next(filter(_LIKE_AN_ID.search, named), None)
