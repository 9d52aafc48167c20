"""A demand: who travels from where to where, and the links that they start and end on."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, option
from viatrace.io.results import Account, Calibration, Finding, Result, caveat, describe_tally, note
from viatrace.io.results.privacy import vehicle_of
from viatrace.io.tables import Source, Table, files_on_disk
from viatrace.road.assignment.classes import Classes, find_classes, read_classes
from viatrace.road.assignment.places import (
    Access,
    connector_legs,
    face,
    has_ends,
    zone_legs,
    zone_streets,
)
from viatrace.road.assignment.trip_tables import (
    BY_LINK,
    BY_PLACE,
    BY_ZONE,
    TRIP_ENDS,
    ends_of_routes,
    read_trip_table,
    trip_rows,
)
from viatrace.road.choice.inputs.departures import with_departures
from viatrace.road.choice.inputs.observed import Observed, RouteSource
from viatrace.road.choice.inputs.route_lists import USED, as_result
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.specification.segments import Segments
from viatrace.road.choice.specification.trip_attributes import column_for, needs_empty_trips
from viatrace.road.link_times.clock import hours_of
from viatrace.road.network import Network
from viatrace.road.network.centroids import zone_numbers
from viatrace.road.network.places import degrees, in_metres
from viatrace.road.network.turns import Turns
from viatrace.road.network.zones import read_zone_shapes
from viatrace.road.routing.routes import DRIVER_COLUMNS, NO_HOUR, Trips
from viatrace.settings import Settings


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
        self._zone_files = files_on_disk(zones)
        self._attributes = [] if segments is None else segments.attributes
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
        self._stated = None if classes is None else read_classes(classes, settings)
        result = None if isinstance(source, Observed) else as_result(source)
        if isinstance(result, Calibration):
            source = self._calibrated(result)
            settings = Settings()  # the user's column names and formats are not for this frame
        elif isinstance(source, Observed | Result) or result is not None:
            empty = needs_empty_trips(self._attributes)
            source, about, self.route_tally, self.files = ends_of_routes(source, settings, empty)
            settings = Settings()
        else:
            self.files = files_on_disk(source)
        self.schema, table, self._notes = read_trip_table(
            source,
            timezone,
            settings,
            classes=self._stated,
            zoned=self.zones is not None,
            keep_others=bool(self._attributes),
        )
        self._keep(replace(table, frame=with_departures(table)), about)
        if self.on_own_zones and not own_zones:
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
        self.rows = trip_rows(self.table)

    def _keep(self, table: Table, about: pl.DataFrame | None = None) -> None:
        """Hold the table's own columns, and apart from them the attributes that are wanted."""
        frame, ours = table.frame, {"row", *(column.name for column in self.schema.columns)}
        self.table = replace(table, frame=frame.select(c for c in frame.columns if c in ours))
        if about is None:
            theirs = table.headers.get("class", "class")
            about = frame.with_columns(frame["class"].alias(theirs)) if "class" in frame else frame
        wanted = {column_for(name, about.columns) for name in self._attributes} | self._asked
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

    def with_rows(self, frame: pl.DataFrame) -> Self:
        """Other trips between links, or between the same zones, under our own column names."""
        other = copy(self)
        other.schema, other._stated = BY_ZONE if self.by_zone else BY_LINK, None
        other._keep(Table(frame.with_row_index("row"), self.table.name))
        other.rows, other.draws = trip_rows(other.table), None
        vars(other).pop("classes", None)
        return other

    @property
    def by_zone(self) -> bool:
        return self.schema is BY_ZONE

    @property
    def by_link(self) -> bool:
        return self.schema is BY_LINK

    @property
    def on_own_zones(self) -> bool:
        """Whether it runs between the network's own zones or nodes."""
        return self.by_zone and self.zones is None

    @cached_property
    def vehicle(self) -> Ints:
        """(rows,) a number for each one's vehicle. A row that names none has its own."""
        named = self.table.frame.lazy().select(pl.col("^vehicle_id$"), trip_id="row")
        return named.select(vehicle_of(named)).collect().to_series().to_numpy()

    @cached_property
    def classes(self) -> Classes:
        return find_classes(self.table, self._stated)

    @property
    def findings(self) -> list[Finding]:
        if self.by_zone and "trips" not in self.table.frame:
            text = "Each pair of zones counts as one trip. Name a column of trips with {fix}."
            return [caveat("one_trip_a_pair", text, fix=option("columns"))]
        tally = self.route_tally or {}
        if others := describe_tally(tally, besides=USED):
            return [note("routes_left_out", f"Routes left out of the trips: {others}.", **tally)]
        return self._notes

    def record(self, name: str, account: Account) -> None:
        """Its files under this name, those of its zones, and the tally of any routes."""
        account.inputs |= {name: self.files, "zones": self._zone_files}
        if self.route_tally is not None:
            account.tally["routes"] = self.route_tally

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
        if not (self.by_link or self.on_own_zones):
            origin, destination, placed = legs.origin, legs.destination, has_ends(legs)
            origin[placed], destination[placed] = face(mdp, origin[placed], destination[placed])
        return legs, row

    def legs(self, network: Network, turns: Turns) -> tuple[Trips, Ints]:
        """Each leg's ends on a network, -1 where one has no link; and the row of each leg."""
        frame, row = self.table.frame, np.arange(len(self.rows))
        if self.by_link:
            origin, destination = (network.index_of(frame[f"{e}_link"]) for e in TRIP_ENDS)
        elif self.schema is BY_PLACE:
            access = Access(network, turns)
            origin, destination = (self._snap(end, access) for end in TRIP_ENDS)
        elif self.on_own_zones:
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
        return "unknown_link" if self.by_link else "off_map"

    def refuse_if_lost(self, legs: Trips) -> None:
        """If no trip at all has both its ends, the file is for another network."""
        if has_ends(legs).any():
            return
        end = "origin" if legs.origin[0] < 0 else "destination"
        given = self.table.frame.select(f"^{end}_.*$").row(0)
        fix = (
            "Give link ids of the network that the trips are to use."
            if self.by_link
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
        for end in TRIP_ENDS:
            ids = self.table.frame[f"{end}_zone"]
            zone = ids.replace_strict(zones.frame["zone_id"], range(len(zones.frame)), default=None)
            if zone.has_nulls():
                row = zone.is_null().arg_true()[0]
                raise self.table.error(
                    row, f'zone "{ids[row] or ""}" is not in {zones.name}. Add it there.'
                )
            ends.append(zone.to_numpy())
        trips = self.rows["trips"].to_numpy()
        return zone_legs(zones.frame["zone_id"], links, np.array(ends), trips)
