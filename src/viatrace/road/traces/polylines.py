"""GPS stored as one row a trip, with its fixes in a polyline."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats, Ints, run_of, starts_of
from viatrace.errors import InputError, option
from viatrace.io.tables import Column, Schema, Source, Table, read_batches
from viatrace.io.tables.geometry import to_shapes
from viatrace.io.tables.values import is_given
from viatrace.road.columns import id_column
from viatrace.road.network import Network
from viatrace.settings import Settings

POLYLINES = Schema(
    "GPS",
    [
        Column(
            "polyline",
            "raw",
            aliases=["trajectory", "coordinates", "轨迹", "geometry", "wkt", "geom"],
        ),
        Column("time", "time", aliases=["start_time", "depart", "开始时间"]),
        id_column("trip_id", "id", required=False),
        id_column("vehicle_id", required=False),
        Column("end_time", "time", False, ["arrive", "结束时间"]),
        Column("interval_s", "number", False, ["interval"]),
        Column("occupied", "flag", False),
    ],
)
_NUMBER = r"(?-u:-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"
_ENCODED = r"^[?-~]+$"  # Google's encoding has no digits
_EMPTY = r"^[\[\]() ]*$|EMPTY$"


def read_polylines(source: Source, network: Network, settings: Settings) -> Iterator[Table]:
    """One row a fix. `row` then counts fixes, and a trip with none keeps one row of nulls."""
    row = 0
    for table in read_batches(source, POLYLINES, settings, network.timezone):
        trips = table.frame
        sizes, xy = _vertices(trips["polyline"], network)
        empty = _is_empty(trips["polyline"])
        if not sizes.any() and not empty.all():
            raise table.error(
                trips["row"].filter(~empty)[0],
                f'"{table.headers["polyline"]}" is not a polyline, and nor is any value below it. '
                "Write it as [[lon, lat], [lon, lat]], as WKT, or in Google's encoding.",
            )
        rows = np.maximum(sizes, 1)
        trip, start = np.repeat(np.arange(len(rows)), rows), starts_of(rows)
        places = np.full((len(trip), 2), np.nan)
        places[sizes[trip] > 0] = xy
        interval_s = _intervals_s(table, sizes, settings)
        interval_s = np.where(interval_s >= 0, interval_s, np.nan)
        elapsed_s = (np.arange(len(trip)) - start[trip]) * interval_s[trip]
        elapsed = (pl.Series(elapsed_s, nan_to_null=True) * 1e6).round().cast(pl.Int64)
        if "trip_id" not in trips:
            trips = trips.with_columns(trip_id=pl.col("row").cast(pl.String))
        trips = trips.with_columns(empty_polyline=empty)
        fixes = trips.drop("polyline", "end_time", "interval_s", strict=False)[trip].with_columns(
            row=np.arange(row, row + len(trip)),
            time=pl.col("time") + elapsed.cast(pl.Duration("us")),
            lon=pl.Series(places[:, 0], nan_to_null=True),
            lat=pl.Series(places[:, 1], nan_to_null=True),
        )
        row += len(trip)
        yield replace(table, frame=fixes, origins=())


def _intervals_s(table: Table, sizes: Ints, settings: Settings) -> Floats:
    trips = table.frame
    if settings.interval_s is not None:
        return np.full(len(sizes), settings.interval_s)
    if "interval_s" in trips:
        return trips["interval_s"].to_numpy()
    if "end_time" in trips:
        duration_s = (trips["end_time"] - trips["time"]).dt.total_microseconds().to_numpy() / 1e6
        return duration_s / np.maximum(sizes - 1, 1)
    raise InputError(
        f'{table.name}: "{table.headers["polyline"]}" holds each trip\'s points, but not their '
        f"times. Give the seconds between points with {option('interval_s', 15)} or the like."
    )


def _is_empty(cells: pl.Series) -> pl.Series:
    """Trips with no points, as opposed to those whose points cannot be read."""
    if cells.dtype == pl.String:
        return ~is_given(cells) | cells.str.contains(_EMPTY)
    return cells.list.len().fill_null(0) == 0 if cells.dtype == pl.List else cells.is_null()


def _vertices(cells: pl.Series, network: Network) -> tuple[Ints, Floats]:
    """How many points each polyline has (0 if it cannot be read), and all their x and y."""
    if cells.dtype == pl.List and cells.dtype.inner in (pl.List, pl.Array):  # type: ignore[attr-defined]
        cells = cells.cast(pl.List(pl.List(pl.Float64)))
        return _pairs(cells.list.eval(pl.element().list.head(2).explode()))
    if cells.dtype == pl.String:
        first = cells.filter(~cells.str.contains(_EMPTY) & is_given(cells)).head(1)
        if len(first) and first.str.contains(_ENCODED).all():
            return _decoded(cells, network)
        if not first.str.contains(r"^\s*([A-Za-z{]|0[01][0-9A-Fa-f]{8})").any():
            return _pairs(_listed_numbers(cells, first.str.join("").item()))
    shapes = to_shapes(cells)
    return shapely.get_num_coordinates(shapes).astype(np.int64), shapely.get_coordinates(shapes)


def _listed_numbers(cells: pl.Series, example: str) -> pl.Series:
    """The first two numbers of each point. A third and fourth are a height or a time."""
    more = (" *, *" if re.match(r"\D*[\d.]+ *,", example) else " +") + _NUMBER
    # Names may put latitude first, and in a longer run of numbers no point has an end.
    unclear = cells.str.contains(f"[a-df-zA-DF-Z]|{_NUMBER}(?:{more}){{4}}").fill_null(False)
    pairs = cells.set(unclear, None).str.replace_all(f"({_NUMBER}{more})(?:{more})+", "${1}")
    return pairs.str.extract_all(_NUMBER).cast(pl.List(pl.Float64))


def _pairs(numbers: pl.Series) -> tuple[Ints, Floats]:
    counts = numbers.list.len().fill_null(0).to_numpy().astype(np.int64)
    whole = counts % 2 == 0
    flat = numbers.filter(whole).explode(empty_as_null=False, keep_nulls=False)
    return counts // 2 * whole, flat.to_numpy().reshape(-1, 2)


def _decoded(cells: pl.Series, network: Network) -> tuple[Ints, Floats]:
    """Google's encoded polylines: steps in latitude and longitude, five bits a character."""
    # In a sound one, an even number of characters end a value, the last among them.
    sound = cells.str.contains(r"^(?:(?:[_-~]{0,6}[?-^]){2})+$")
    text = cells.set(~sound.fill_null(False), "").fill_null("")
    sizes = text.str.count_matches("[?-^]").to_numpy().astype(np.int64) // 2
    if not sizes.any():
        return sizes, np.empty((0, 2))
    codes = np.frombuffer(text.str.join("").item().encode(), np.uint8).astype(np.int64) - 63
    start = np.concatenate([[0], np.flatnonzero(codes < 32) + 1])
    shift = 5 * (np.arange(len(codes)) - start[run_of(start)])
    zigzag = np.add.reduceat((codes & 31) << shift, start[:-1])
    steps = np.where(zigzag & 1, ~(zigzag >> 1), zigzag >> 1).reshape(-1, 2)
    total = np.cumsum(steps, axis=0)
    xy = (
        total
        - np.repeat((total - steps)[starts_of(sizes)[:-1][sizes > 0]], sizes[sizes > 0], axis=0)
    )[:, ::-1]
    # Google keeps five decimals; Valhalla and OSRM's polyline6 keep six.
    centre = (network.projection.lon, network.projection.lat) if network.projection else (0, 0)
    typical = np.median(xy, axis=0)
    return sizes, xy / min((1e5, 1e6), key=lambda scale: np.abs(typical / scale - centre).sum())
