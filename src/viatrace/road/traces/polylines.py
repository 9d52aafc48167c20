"""GPS stored as one row a trip, with its fixes in a polyline."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats, Ints, run_of, runs_and_places, starts_of
from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.tables import Column, Schema, Source, Table, first_rows, read_batches
from viatrace.io.tables.geometry import to_shapes
from viatrace.io.tables.values import ValueFault, is_given
from viatrace.io.tables.zones import TimeReader
from viatrace.road.columns import id_column
from viatrace.road.network import Network
from viatrace.road.traces.attributes import ATTRIBUTES, marked
from viatrace.settings import Settings

POLYLINES = Schema(
    "GPS",
    [
        Column(
            "polyline",
            "raw",
            aliases=["trajectory", "coordinates", "轨迹", "geometry", "wkt", "geom"],
        ),
        Column("time", "time", False, ["start_time", "depart", "开始时间"]),
        id_column("trip_id", "id", required=False),
        id_column("vehicle_id", required=False),
        Column("end_time", "time", False, ["arrive", "结束时间"]),
        Column("interval_s", "number", False, ["interval"]),
        Column("occupied", "flag", False),
        Column("times", "raw", False, ["coord_times", "timestamps", "point_times"]),
    ],
)
_NUMBER = r"(?-u:-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)"
_ENCODED = r"^[?-~]+$"  # Google's encoding has no digits
_EMPTY = r"^[\[\]() ]*$|EMPTY$"
_UNIX_TIME = r"(?-u:\b1\d{9}(?:\d{3})?(?:\.\d+)?\b)"  # no coordinate or height is as large


def read_polylines(source: Source, network: Network, settings: Settings) -> Iterator[Table]:
    """One row a fix. `row` then counts fixes, and a trip with none keeps one row of nulls."""
    row, clock = 0, TimeReader(settings.timezone, network.timezone, lambda: settings.date_order)
    schema = replace(_layout(source, settings), keep_others=True)
    for table in read_batches(source, schema, settings, network.timezone):
        trips = marked(table.frame, {"row", *(column.name for column in schema.columns)})
        sizes, xy = _vertices(trips["polyline"], network)
        empty = _is_empty(trips["polyline"])
        if not sizes.any() and not empty.all():
            raise table.error(
                trips["row"].filter(~empty)[0],
                f'"{table.headers["polyline"]}" is not a polyline, and nor is any value below it. '
                "Write it as [[lon, lat], [lon, lat]], as WKT, or in Google's encoding.",
            )
        trip = run_of(starts_of(np.maximum(sizes, 1)))
        places = np.full((len(trip), 2), np.nan)
        places[sizes[trip] > 0] = xy
        own = None if settings.interval_s else _own_times(table, sizes, clock)
        if "trip_id" not in trips or not trips["trip_id"].count():
            trips = trips.with_columns(trip_id=pl.col("row").cast(pl.String))
        labels = trips.select(
            pl.selectors.by_name("trip_id", "vehicle_id", "occupied", require_all=False), ATTRIBUTES
        )
        fixes = labels.with_columns(empty_polyline=empty)[trip].with_columns(
            row=np.arange(row, row + len(trip)),
            time=_even_times(table, sizes, network, settings) if own is None else own,
            lon=pl.Series(places[:, 0], nan_to_null=True),
            lat=pl.Series(places[:, 1], nan_to_null=True),
        )
        row += len(trip)
        # Times counted on from a start need no placing in a day or a repeated hour.
        headers = {ours: theirs for ours, theirs in table.headers.items() if ours != "date"}
        yield replace(table, frame=fixes, origins=(), headers=headers, dated=True, local_zone=None)


def _layout(source: Source, settings: Settings) -> Schema:
    """`POLYLINES`, in which a `timestamp` that lists every point's time is taken for `times`."""
    polyline, start, *rest, times = POLYLINES.columns
    first = first_rows(source, Schema("GPS", [polyline, replace(start, kind="raw")]), settings)
    if (
        "time" not in first.frame
        or not (_as_lists(first.frame["time"].head(100)).list.len() > 2).any()
    ):
        return POLYLINES
    return Schema("GPS", [polyline, *rest, replace(times, aliases=[first.headers["time"]])])


def _as_lists(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.List:
        return cells
    return cells.cast(pl.String).str.extract_all(r"[^\[\]{}()\"',;\s][^\[\]{}()\"',;]*")


def _own_times(table: Table, sizes: Ints, clock: TimeReader) -> pl.Series | None:
    """Each point's time, if a column lists them or the points carry Unix times."""
    trips = table.frame
    lines = trips["polyline"]
    if "times" in trips:
        listed = _as_lists(trips["times"])
    elif lines.dtype == pl.String and lines.head(100).str.contains(_UNIX_TIME).any():
        listed = lines.str.extract_all(_UNIX_TIME)
    elif lines.dtype == pl.Binary and shapely.has_m(to_shapes(lines.head(100))).any():
        wkt = shapely.to_wkt(to_shapes(lines), trim=False, output_dimension=4)
        listed = pl.Series(wkt.tolist(), dtype=pl.String).str.extract_all(_UNIX_TIME)
    else:
        return None
    counts = listed.list.len().fill_null(0).to_numpy()
    if not (listed.list.n_unique() > 1).any():
        return None
    if len(wrong := np.flatnonzero((counts != sizes) & (counts > 0) & (sizes > 0))):
        k = int(wrong[0])
        raise table.error(
            trips["row"][k], f"has {sizes[k]} points and {counts[k]} times. Give each one."
        )
    used = np.repeat(counts == sizes, counts)
    try:
        times = clock.read(listed.explode(empty_as_null=False, keep_nulls=False).filter(used), None)
    except ValueFault as fault:
        raise InputError(f"{table.name}, the times of its points: {fault}") from None
    timed = np.repeat((counts == sizes) & (sizes > 0), np.maximum(sizes, 1))
    return times.gather(pl.Series(np.cumsum(timed) - 1).scatter(np.flatnonzero(~timed), None))


def _even_times(table: Table, sizes: Ints, network: Network, settings: Settings) -> pl.Series:
    """Times at equal steps from each trip's start; null where a trip has no start and no step."""
    trips = table.frame
    started = "time" in trips and trips["time"].count() > 0
    if settings.interval_s is not None:
        interval_s = np.full(len(sizes), settings.interval_s)
    elif "interval_s" in trips:
        interval_s = trips["interval_s"].to_numpy()
    elif "end_time" in trips and started:
        duration_s = (trips["end_time"] - trips["time"]).dt.total_microseconds().to_numpy() / 1e6
        if not table.dated or "date" in table.headers:  # it may end after midnight
            duration_s = duration_s % 86_400
        interval_s = duration_s / np.maximum(sizes - 1, 1)
    elif started:
        raise MissingOptionError(
            f'{table.name}: "{table.headers["polyline"]}" holds each trip\'s points, but not their '
            "times.",
            {"interval_s": 15},
            "That is for points 15 seconds apart: put your own figure. To match without times, "
            f"give {option('columns', {'time': ''})} instead.",
        )
    else:
        interval_s = np.full(len(sizes), np.nan)
    trip, number = runs_and_places(np.maximum(sizes, 1))
    elapsed_s = number * np.where(interval_s >= 0, interval_s, np.nan)[trip]
    elapsed = (pl.Series(elapsed_s, nan_to_null=True) * 1e6).round().cast(pl.Int64)
    midnight = pl.Series([datetime(1970, 1, 1)]).dt.replace_time_zone(network.timezone)
    return (trips["time"][trip] if started else midnight) + elapsed.cast(pl.Duration("us"))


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
    shift = 5 * runs_and_places(np.diff(start))[1]
    zigzag = np.add.reduceat((codes & 31) << shift, start[:-1])
    steps = np.where(zigzag & 1, ~(zigzag >> 1), zigzag >> 1).reshape(-1, 2)
    total = np.cumsum(steps, axis=0)
    before = (total - steps)[np.repeat(starts_of(sizes)[:-1], sizes)]  # the earlier lines' total
    xy = (total - before)[:, ::-1]
    # Google keeps five decimals; Valhalla and OSRM's polyline6 keep six.
    centre = (network.projection.lon, network.projection.lat) if network.projection else (0, 0)
    typical = np.median(xy, axis=0)
    return sizes, xy / min((1e5, 1e6), key=lambda scale: np.abs(typical / scale - centre).sum())
