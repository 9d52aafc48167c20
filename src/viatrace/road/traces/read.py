"""GPS as batches of fixes in WGS 84 and the network's local time."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from viatrace.io.coordinates import points_in_wgs84
from viatrace.io.tables import Column, Schema, Source, Table, pick_schema, read_batches
from viatrace.road.columns import id_column
from viatrace.road.network import Network
from viatrace.road.network.units import kmh_per_unit
from viatrace.road.traces.polylines import POLYLINES, read_polylines
from viatrace.settings import Settings

_ALIASES = {
    "speed": "speed_kmh speed_kph speed_mph speed_mps velocity gps_speed 速度 车速",
    "heading": "bearing course azimuth 方向角 航向 方位角",
    "occupied": "is_occupied occupancy hired open_status 载客状态 是否载客 载客",
    "accuracy": "accuracy_m horizontal_accuracy 精度 定位精度",
}
_MEASURES = [
    Column("lon", "number"),
    Column("lat", "number"),
    *(
        Column(name, "flag" if name == "occupied" else "number", False, aliases.split())
        for name, aliases in _ALIASES.items()
    ),
]


def _fixes(needed_id: str) -> Schema:
    ids = [id_column(name, required=name == needed_id) for name in ("trip_id", "vehicle_id")]
    return Schema("GPS", [Column("time", "time"), *ids, *_MEASURES])


def read_fixes(source: Source, network: Network, settings: Settings) -> Iterator[Table]:
    """Batches with `row`, `time`, `lon`, `lat` (null if unreadable), and a trip or vehicle id.

    They also have those of `speed`, `heading`, `occupied` and `accuracy` that the input has. A
    speed is converted to km/h where its header names another unit. A trip whose polyline is empty
    is one row, marked in the extra column `empty_polyline`.
    """
    schema = pick_schema(source, [_fixes("vehicle_id"), _fixes("trip_id"), POLYLINES], settings)
    if schema is POLYLINES:
        batches = read_polylines(source, network, settings)
    else:
        batches = read_batches(source, schema, settings, network.timezone)
    for table in batches:
        frame = points_in_wgs84(table, settings.crs)
        if "speed" in frame:
            frame = frame.with_columns(pl.col("speed") * kmh_per_unit(table.headers["speed"]))
        yield replace(table, frame=frame, crs=None)
