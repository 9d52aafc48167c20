"""TRIPS: who travels from where to where, by link, by coordinates or by zone."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, option
from viatrace.io.results import Calibration, Finding, Result, caveat, describe_tally, note
from viatrace.io.tables import Column, Schema, Source, Table, files_on_disk, pick_schema, read_table
from viatrace.road.assignment.classes import CLASS_COLUMNS, Classes, find_classes, read_classes
from viatrace.road.assignment.matrices import read_matrix_file, read_square_matrix
from viatrace.road.assignment.places import Access, connector_legs, face, zone_legs, zone_streets
from viatrace.road.choice.inputs.common import DEPART, with_departures
from viatrace.road.choice.inputs.observed import Observed, RouteSource
from viatrace.road.choice.inputs.route_lists import (
    NO_CHOICE,
    USED,
    about_of,
    as_result,
    read_lists,
    tally_rows,
)
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.specification.segments import Segments
from viatrace.road.choice.specification.trip_attributes import column_for, needs_empty_trips
from viatrace.road.columns import id_column
from viatrace.road.link_times.clock import hours_of
from viatrace.road.network import Network
from viatrace.road.network.centroids import zone_numbers
from viatrace.road.network.places import degrees, in_metres
from viatrace.road.network.turns import Turns
from viatrace.road.network.zones import read_zone_shapes
from viatrace.road.routing.routes import DRIVER_COLUMNS, NO_HOUR, Trips
from viatrace.settings import Settings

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


_BY_LINK, _BY_PLACE, _BY_ZONE = _schema("link"), _schema("lon", "lat"), _schema("zone")


class Demand:
    """TRIPS, read once. On a network, a row is a *leg* between links; a zone pair is several."""

    def __init__(
        self,
        source: RouteSource,
        zones: Source | None,
        timezone: str | None,
        settings: Settings,
        *,
        classes: Source | None = None,
        own_zones: bool = False,
        segments: Segments | None = None,
        drivers: bool = False,
    ) -> None:
        """With `own_zones`, the network has centroids, so its zones need no shapes. `segments` are
        those of the model that will route it, and with `drivers` it asks who travels and when."""
        self.zones, self.settings, self._zone_settings = zones, settings, settings
        self.attributes = [] if segments is None else segments.attributes
        self._asked = {*DRIVER_COLUMNS} if drivers else set()
        about: pl.DataFrame | None = None
        self.route_tally: dict[str, int] | None = None
        """What became of a match's routes, of which only the usable ones are trips."""
        self.draws: Floats | None = None
        """(draws, rows) of the trips, if they were calibrated."""
        self.hours: float | None = None
        """The length of the period that the trips cover, if it is known."""
        self.periods: list[dict[str, Any]] = []
        """The `name`, `hours` and `clock` of each period that was calibrated."""
        self._shared: pl.Series | None = None
        self._notes: list[Finding] = []
        self._stated = None if classes is None else read_classes(classes, settings)
        result = None if isinstance(source, Observed) else as_result(source)
        if isinstance(result, Calibration):
            source = self._calibrated(result)
            settings = Settings()  # the user's column names and formats are not for this frame
        elif isinstance(source, Observed | Result) or result is not None:
            empty = needs_empty_trips(self.attributes)
            source, about, self.route_tally, self.files = _ends_of_routes(source, settings, empty)
            settings = Settings()
        else:
            self.files = files_on_disk(source)
        self.schema, table = self._read(source, timezone, settings)
        self._keep(replace(table, frame=with_departures(table)), about)
        if self.by_zone and self.zones is None and not own_zones:
            raise InputError(
                f"{table.name}: its trips run between zones. Give their shapes with "
                f"{option('zones')}, "
                "or name the columns origin_link and destination_link if they hold links."
            )
        if not self.by_zone and zones is not None:
            raise InputError(
                f"{option('zones')}: the trips have no origin_zone and destination_zone. Leave it "
                f"out, or name those columns with {option('columns')}."
            )
        self.rows = _rows(self.table)

    def _keep(self, table: Table, about: pl.DataFrame | None = None) -> None:
        """Hold the table's own columns, and apart from them the attributes that are wanted."""
        frame, ours = table.frame, {"row", *(column.name for column in self.schema.columns)}
        self.table = replace(table, frame=frame.select(c for c in frame.columns if c in ours))
        if about is None:
            theirs = table.headers.get("class", "class")
            about = frame.with_columns(frame["class"].alias(theirs)) if "class" in frame else frame
        wanted = {column_for(name, about.columns) for name in self.attributes} | self._asked
        found = [name for name in about.columns if name in wanted]
        self.about = about.select(found) if found else None

    def _calibrated(self, result: Calibration) -> pl.DataFrame:
        self.draws = result.scan("draws").collect().to_numpy().T.astype(np.float64)
        self.periods, self.files = result.summary["periods"], ()
        self.hours = self.periods[0]["hours"] if len(self.periods) == 1 else None
        if "shared" in result.flows:
            self._shared = result.flows.filter("shared")["link_id"]
        if self.zones is None and "zones" in result.tables:
            self.zones, self._zone_settings = result.scan("zones"), Settings()
        if result.folder is not None:
            self.files = (str(result.folder / result.summary["tables"]["demand"]["file"]),)
        return result.scan("demand").collect()

    def _read(
        self, source: Source, timezone: str | None, settings: Settings
    ) -> tuple[Schema, Table]:
        classes = None if self._stated is None else self._stated.frame["class"].to_list()
        if matrix := read_matrix_file(source, classes, settings):
            table, self._notes = matrix
            return _BY_ZONE, table
        layouts = [_BY_LINK, _BY_PLACE, _BY_ZONE]
        try:
            schema = pick_schema(source, layouts if self.zones is None else layouts[::-1], settings)
        except InputError:
            if (square := read_square_matrix(source, settings)) is None:
                raise
            return _BY_ZONE, square
        whole = replace(schema, keep_others=bool(self.attributes))
        return schema, read_table(source, whole, settings, timezone)

    def with_rows(self, frame: pl.DataFrame) -> Self:
        """Other trips between links, or between the same zones, under our own column names."""
        other = copy(self)
        other.schema, other._stated = _BY_ZONE if self.by_zone else _BY_LINK, None
        other._keep(Table(frame.with_row_index("row"), self.table.name))
        other.rows, other.draws = _rows(other.table), None
        vars(other).pop("classes", None)
        return other

    @property
    def by_zone(self) -> bool:
        return self.schema is _BY_ZONE

    @cached_property
    def classes(self) -> Classes:
        return find_classes(self.table, self._stated)

    @property
    def findings(self) -> list[Finding]:
        if self.schema is _BY_ZONE and "trips" not in self.table.frame:
            text = "Each pair of zones counts as one trip. Name a column of trips with {fix}."
            return [caveat("one_trip_a_pair", text, fix=option("columns"))]
        tally = self.route_tally or {}
        if others := describe_tally(tally, besides=USED):
            return [note("routes_left_out", f"Routes left out of the trips: {others}.", **tally)]
        return self._notes

    def with_fleet_shared(self, flows: pl.DataFrame) -> pl.DataFrame:
        """If it was calibrated from a fleet, add whether several vehicles drove each link."""
        if self._shared is None:
            return flows
        shared = pl.col("link_id").is_in(self._shared.implode())
        if "base_flow" in flows:
            # Traffic that a scenario sends down a quiet street is not that of the few who drove it.
            shared |= pl.col("flow") > 2 * pl.col("base_flow")
        return flows.select(pl.exclude("geometry"), shared.alias("shared"), pl.col("^geometry$"))

    def on(self, mdp: Mdp) -> tuple[Trips, Ints]:
        """As `legs`, with each place on a two-way street facing the way that suits its trip."""
        legs, row = self.legs(mdp.network, mdp.turns)
        if self.schema is _BY_PLACE or self.zones is not None:
            origin, destination = legs.origin, legs.destination
            placed = (origin >= 0) & (destination >= 0)
            origin[placed], destination[placed] = face(mdp, origin[placed], destination[placed])
        return legs, row

    def legs(self, network: Network, turns: Turns) -> tuple[Trips, Ints]:
        """Each leg's ends on a network, -1 where one has no link; and the row of each leg."""
        frame, row = self.table.frame, np.arange(len(self.rows))
        if self.schema is _BY_LINK:
            origin, destination = (network.index_of(frame[f"{e}_link"]) for e in _PREFIXES)
        elif self.schema is _BY_PLACE:
            access = Access(network, turns)
            origin, destination = (self._snap(end, access) for end in _PREFIXES)
        elif self.zones is None:
            zones, ends = self.network_zones(network)
            origin, destination, row = connector_legs(*network.zone_links(zones), ends)
        else:
            origin, destination, row = self._zone_legs(Access(network, turns))
        hour = hours_of(frame["depart"]) if "depart" in frame else np.full(len(frame), NO_HOUR)
        about = None if self.about is None else self.about[row]
        return Trips(origin, destination, hour[row], about), row

    def in_segments(self, mdp: Mdp, legs: Trips, row: Ints) -> tuple[Trips, Ints, list[Finding]]:
        """The legs with their segments. One that does not say becomes a leg for each."""
        if mdp.segments is None:
            return legs, row, []
        first = legs.take(np.flatnonzero(np.diff(row, prepend=-1)))
        mixed, leg = mdp.segments.mixed(legs)
        return mixed, row[leg], list(mdp.segments.unplaced(first, mixed=True))

    def zone_shapes(self, network: Network) -> tuple[Table, np.ndarray]:
        """The table of the zones that were given, and their shapes in the network's metres."""
        assert self.zones is not None
        return read_zone_shapes(self.zones, network, self._zone_settings)

    def network_zones(self, network: Network) -> tuple[pl.Series, Ints]:
        """The zones that the trips name, which must be the network's own, and (2, rows) those at
        the ends of each row."""
        ids = pl.concat(self.rows["origin_zone", "destination_zone"])
        zones = ids.unique().sort()
        if not network.has_zones(zones).all():
            first = int(network.has_zones(ids).argmin())
            what = "zone" if "from_zone" in network.links else "node"
            raise self.table.error(
                self.table.frame["row"][first % len(self.rows)],
                f'zone "{ids[first] or ""}" is not a {what} of the network. Check that they '
                f"belong together, or give the zones' shapes with {option('zones')}.",
            )
        return zones, zone_numbers(ids, zones).reshape(2, -1)

    @property
    def missing(self) -> str:
        """The status of a row with an end that has no link."""
        return "unknown_link" if self.schema is _BY_LINK else "off_map"

    def refuse_if_lost(self, legs: Trips) -> None:
        """If no trip at all has both its ends, the file is for another network."""
        if ((legs.origin >= 0) & (legs.destination >= 0)).any():
            return
        end = "origin" if legs.origin[0] < 0 else "destination"
        given = self.table.frame.select(f"^{end}_.*$").row(0)
        fix = (
            f"Give link ids of the model's own network, or of the one in {option('network')}."
            if self.schema is _BY_LINK
            else f"Check that longitude and latitude are not swapped, and {option('crs')}."
        )
        raise self.table.error(
            0,
            f'the {end} "{", ".join(map(str, given))}" is not on the network, and no other trip '
            f"has both ends on it. {fix}",
        )

    def _snap(self, end: str, access: Access) -> Ints:
        x, y = self.table.frame[f"{end}_lon", f"{end}_lat"].to_numpy().T
        xy = in_metres(access.network, *degrees(self.table, x, y, self.settings))
        return access.nearest(xy, access.main)

    def _zone_legs(self, access: Access) -> tuple[Ints, Ints, Ints]:
        zones, shapes = self.zone_shapes(access.network)
        links = zone_streets(shapes, access)
        ends = []
        for end in _PREFIXES:
            ids = self.table.frame[f"{end}_zone"]
            zone = ids.replace_strict(zones.frame["zone_id"], range(len(zones.frame)), default=None)
            if zone.has_nulls():
                row = zone.is_null().arg_true()[0]
                raise self.table.error(
                    row, f'zone "{ids[row] or ""}" is not in {zones.name}. Add it there.'
                )
            ends.append(zone.to_numpy())
        trips = self.rows["trips"].to_numpy()
        return zone_legs(zones.frame["zone_id"], links, links, np.array(ends), trips)


def _ends_of_routes(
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


def _rows(table: Table) -> pl.DataFrame:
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
