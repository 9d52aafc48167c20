"""A match's trips, and the matrix that they make between zones."""

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, option
from viatrace.io.omx import Matrices
from viatrace.io.results.privacy import FEW, vehicle_of
from viatrace.io.tables import Source
from viatrace.road.network import Network
from viatrace.road.network.places import in_metres
from viatrace.road.network.zones import read_zone_shapes
from viatrace.road.travel_times.periods import Periods, with_clock
from viatrace.settings import Settings

BATCH_ROUTES = 20_000
EDGE_M = 50.0  # borders follow streets, and a matched end may fall in the sliver between two zones
LEAST_REACH_M = 1000.0  # of a zone that is given by its centre
MAX_OMX_ZONES = 5000
_MEANS = "time_s", "distance_m"


class Zones:
    """Polygons, or centres of which each has the places nearest to it."""

    def __init__(self, source: Source, network: Network, settings: Settings) -> None:
        table, shapes = read_zone_shapes(source, network, settings)
        self.ids, self.name, self.files = table.frame["zone_id"], table.name, table.files
        if (lost := np.flatnonzero(np.isnan(shapely.bounds(shapes)[:, 0]))).size:
            raise table.error(table.frame["row"][int(lost[0])], "the zone has no place on the map.")
        self.network, self.tree = network, shapely.STRtree(shapes)
        self.reach_m = EDGE_M
        if (shapely.area(shapes) == 0).all():  # centres reach as far as the loneliest lie apart
            apart_m = self.tree.query_nearest(shapes, return_distance=True, exclusive=True)[1]
            self.reach_m = max(apart_m.max(initial=0), LEAST_REACH_M)

    def at(self, lon_lat: Floats) -> Ints:
        """The zone of each place, or -1. Where zones overlap it is the first."""
        points = shapely.points(in_metres(self.network, *lon_lat.T))
        zone = np.full(len(points), len(self.ids))
        np.minimum.at(zone, *self.tree.query(points, "intersects"))
        rest = np.flatnonzero(zone == len(self.ids))
        place, near = self.tree.query_nearest(points[rest], self.reach_m)
        np.minimum.at(zone, rest[place], near)
        return np.where(zone < len(self.ids), zone, -1)


def read_trips(routes: pl.LazyFrame, periods: Periods, zones: Zones | None) -> pl.DataFrame:
    """A row for each trip, with its `status`, and with zones its `origin` and `destination`."""
    pieces = routes.select(
        pl.col("^(trip_id|depart|arrive|length_m|occupied)$"),
        *["geometry"] * (zones is not None),
        vehicle=vehicle_of(routes),
    )
    batches = pieces.collect_batches(chunk_size=BATCH_ROUTES)
    parts = [_with_zones(part, zones) if zones else part for part in batches if len(part)]
    if not parts:
        raise InputError("The match has no route. Give one in which trips were matched.")
    trips = pl.concat(parts).group_by("trip_id", maintain_order=True).agg(
        pl.col("^(depart|vehicle|occupied|origin)$").first(),
        pl.col("^(arrive|destination)$").last(),
        # A route with a break is shorter than its trip was.
        distance_m=pl.when(pl.len() == 1).then(pl.col("length_m").first()),
    )  # fmt: skip
    depart = pl.col("depart")
    status = (
        pl.when(depart.is_null())
        .then(pl.lit("untimed"))
        .when(periods.covers(pl.col("date")))
        .then(pl.lit("used"))
        .otherwise(pl.lit("other_days"))
    )
    trips = (
        with_clock(trips, "depart")
        .with_row_index("trip")
        .with_columns(
            status=status,
            used=status == "used",
            time_s=(pl.col("arrive") - depart).dt.total_milliseconds() / 1000,
            vehicle=pl.col("vehicle").rank("dense"),
        )
    )
    _check_days(trips, periods)
    return trips


def _with_zones(routes: pl.DataFrame, zones: Zones) -> pl.DataFrame:
    shapes = shapely.from_wkb(routes["geometry"].to_numpy())
    lon_lat, sizes = shapely.get_coordinates(shapes), shapely.get_num_coordinates(shapes)
    ends = np.cumsum(sizes) - sizes, np.cumsum(sizes) - 1
    origin, destination = (zones.at(lon_lat[end]) for end in ends)
    return routes.drop("geometry").with_columns(origin=origin, destination=destination)


def _check_days(trips: pl.DataFrame, periods: Periods) -> None:
    def span(dates: pl.Series) -> str:
        first, last = str(dates.min()), str(dates.max())
        return f"on {first}" if first == last else f"from {first} to {last}"

    if not trips["depart"].count():
        raise InputError("The match has no times. Match GPS that has a time for each fix.")
    used = trips.filter("used")["date"]
    if used.is_empty():
        raise InputError(f"{option('days')} leaves no trip. They were made {span(trips['date'])}.")
    if periods.split and (used >= periods.split).n_unique() < 2:
        raise InputError(
            f"{option('split', str(periods.split))} needs trips before that day, and on or after "
            f"it. These were made {span(used)}."
        )


def matrix_status(trips: pl.DataFrame, zones: Zones) -> pl.DataFrame:
    """From the trips of the chosen days: the `status` of each in the matrix."""
    outside = pl.min_horizontal("origin", "destination") < 0
    if trips.select(outside.all()).item():
        raise InputError(
            f"{zones.name}: no trip both begins and ends in a zone. Check that longitude and "
            f"latitude are not swapped, and {option('crs')}."
        )
    return trips.with_columns(
        status=pl.when(~pl.col("occupied"))
        .then(pl.lit("empty_cruising"))
        .when(outside)
        .then(pl.lit("outside_the_zones"))
        .otherwise("status")
    )


def matrix_table(trips: pl.DataFrame, zones: Zones, periods: Periods) -> pl.DataFrame:
    """From the trips that the matrix uses, which may say whether each is `selected`."""
    cell = periods.cell(pl.col("weekend"), pl.col("minute"))
    pairs = trips.group_by("origin", "destination", cell).agg(
        pl.col(*_MEANS).sort().mean().round(1),
        *[pl.col("selected").sum().alias("selected_trips")] * ("selected" in trips),
        trips=pl.len(),
        p50_s=pl.col("time_s").median().round(1),
        shared=pl.col("vehicle").n_unique() >= FEW,
    )
    ends = (pl.lit(zones.ids).gather(end).alias(f"{end}_zone") for end in ("origin", "destination"))
    return pairs.sort("origin", "destination", "cell").select(
        *ends, *periods.labels(), "trips", "time_s", "p50_s", "distance_m",
        pl.col("^(selected_trips|shared)$"),
    )  # fmt: skip


def matrices(trips: pl.DataFrame, zones: Zones) -> Matrices:
    """Over all periods: `trips`, and mean `time_s` and `distance_m`, NaN where there was none."""
    pairs = trips.group_by("origin", "destination").agg(
        pl.col(*_MEANS).sort().mean(), trips=pl.len()
    )
    values = {}
    for name in ("trips", *_MEANS):
        shape, blank = (len(zones.ids),) * 2, 0 if name == "trips" else np.nan
        values[name] = np.full(shape, blank, np.float32)
        values[name][pairs["origin"], pairs["destination"]] = pairs[name].to_numpy()
    return Matrices(zones.ids, values)
