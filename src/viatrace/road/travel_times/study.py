"""`times`: a match in; corridors, junctions, bottlenecks, a matrix and exports out."""

import datetime as dt
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Ints
from viatrace.errors import InputError, option
from viatrace.io.omx import omx_bytes
from viatrace.io.results import Account, Match, Private, TravelTimes, note, tally_of
from viatrace.io.results.exports import Exports, Makers
from viatrace.io.results.privacy import shared_dates
from viatrace.io.tables import Source
from viatrace.io.tables.sources import OSM, suffix
from viatrace.road.columns import road_settings
from viatrace.road.link_times.tables import time_tables
from viatrace.road.network import Network, read_network
from viatrace.road.network.named_links import LinkChoice, find_links
from viatrace.road.travel_times import findings, link_tables
from viatrace.road.travel_times.corridor_tables import change_on, corridor_tables
from viatrace.road.travel_times.corridors import read_corridors
from viatrace.road.travel_times.counting import CountPlan, count
from viatrace.road.travel_times.exports import gmns_files, osm_segments, osrm_files
from viatrace.road.travel_times.periods import DayChoice, Periods, read_periods
from viatrace.road.travel_times.trips import (
    MAX_OMX_ZONES,
    Zones,
    matrices,
    matrix_status,
    matrix_table,
    read_trips,
)
from viatrace.road.travel_times.usual import usual_times
from viatrace.settings import documented

CONTROL_LINKS = 300  # the busiest, whose change across a date shows what the city as a whole did


@documented
def times(
    match: Match | str | Path,
    *,
    corridor: LinkChoice | None = None,
    days: DayChoice | None = None,
    split: dt.date | str | None = None,
    every: int = 60,
    zones: Source | None = None,
    select: LinkChoice | None = None,
    exports: bool = True,
    osm: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    crs: str | None = None,
    workers: int | None = None,
) -> TravelTimes:
    """Measure corridors' times and reliability, junctions, bottlenecks and the fleet's matrix.

    Args:
        match: A match or a whole run, or the folder of either.
        corridor: A table of lines, of links in order, or of streets with two points each; or a
            street's name.
        days: weekday, weekend, or dates such as 2025-03-18 and 2025-04-01..2025-04-30, with commas
            between; by default, all.
        split: The first day after a change, to compare before and after.
        every: Minutes in a period.
        zones: Polygons or centres, for a matrix of the trips between them.
        select: Links whose trips to trace: ids, OSM ways or street names, or their table.
        exports: Whether to write the speeds for OSRM and as GMNS, and the matrix as OMX.
        osm: The OSM extract, for OSRM's node ids, if it is not where the match read it.
    """
    settings, periods = road_settings(locals()), read_periods(days, split, every)
    match = Match.load(match) if isinstance(match, str | os.PathLike) else match
    if not isinstance(match, Match):
        raise InputError("Travel times are measured on a match. Give one, or its folder.")
    network = read_network(match)
    say, account = network.profile.words, Account(mode=network.mode)
    account.inputs["match"] = [str(match.folder)] if match.folder else []
    extracts = _extracts(match, osm) if exports else []
    selected, account.inputs["select"] = find_links(select, network, "select", settings)
    corridors, account.inputs["corridor"] = (
        ([], ()) if corridor is None else read_corridors(corridor, network, settings)
    )
    areas = None if zones is None else Zones(zones, network, settings)
    trips = read_trips(match.scan("routes"), periods, areas)
    account.tally["trips"] = tally_of(trips["status"])

    speeds, waits = _link_times(match, network, periods)
    watched = np.zeros(len(network), np.bool_)
    for each in corridors:
        watched[each.links] = True
    control = _busiest(match, network, watched) if periods.split else np.empty(0, np.int64)
    watched[control] = True
    known = trips["trip_id", "trip", "vehicle", "used"]
    plan = CountPlan(
        network, usual_times(speeds, waits, network), periods, known, watched, selected
    )
    counts = count(match.scan("traversals"), plan, settings)

    tables = corridor_tables(corridors, counts.timed, plan) if corridors else {}
    told = list(findings.corridor_findings(tables, periods, say)) if corridors else []
    if len(control):
        change = change_on(control, counts.timed, plan)
        told.append(findings.change_elsewhere(change, len(control), tables.get("changes"), periods))
    tables["bottlenecks"] = link_tables.bottlenecks_table(counts, plan)
    told += findings.bottleneck_findings(
        tables["bottlenecks"], tables.get("corridor_totals"), periods, say
    )
    trips, makers = trips.filter("used"), Makers()
    if select is not None:
        trips = trips.with_columns(selected=pl.col("trip").is_in(counts.users["trip"].implode()))
        tables["selected"] = link_tables.selected_table(counts, network, selected)
        told.append(findings.selected_finding(trips, say))
    if areas is not None:
        tables["matrix"], makers = _matrix(trips, areas, periods, account, exports=exports)
        told.append(findings.matrix_finding(tables["matrix"], len(trips), len(areas.ids)))
    told += findings.scope_findings(trips, say)
    told.sort(key=lambda finding: finding.role != "headline")

    links = link_tables.described(network, pl.Series(np.arange(len(network))))
    larger: dict[str, pl.DataFrame | pl.LazyFrame] = {
        "turns": link_tables.turns_table(counts, plan),
        "speeds": speeds.join(links.lazy(), "link_id", "left", maintain_order="left"),
        "links": links,
    }
    if exports:
        makers |= gmns_files(speeds, network) | _osrm(speeds, network, extracts, account)
    recorded = settings.recorded(**periods.recorded(), selected_links=int(selected.sum()) or None)
    scope = {"days": trips["date"].n_unique(), "dates": shared_dates(trips.lazy())}
    summary = account.summary(recorded, told, trips=len(trips), **scope)
    files = Exports(makers if exports else {})
    return TravelTimes(summary, tables | larger, keep=match, files=files)


def _matrix(
    trips: pl.DataFrame, zones: Zones, periods: Periods, account: Account, *, exports: bool
) -> tuple[pl.DataFrame, Makers]:
    """The `matrix` table, and its OMX file."""
    trips, makers = matrix_status(trips, zones), Makers()
    account.inputs["zones"], account.tally["matrix"] = zones.files, tally_of(trips["status"])
    used = trips.filter(status="used")
    if len(zones.ids) <= MAX_OMX_ZONES:
        makers["matrix.omx"] = lambda: omx_bytes(matrices(used, zones))
    elif exports:
        text = "There is no OMX file, which is for up to {most:,} zones."
        account.findings.append(note("no_omx", text, most=MAX_OMX_ZONES))
    return matrix_table(used, zones, periods), makers


def _link_times(
    match: Match, network: Network, periods: Periods
) -> tuple[pl.LazyFrame, pl.DataFrame]:
    """The match's own `speeds` and `waits`, unless it has none or they are of other dates too."""
    tables = match.tables
    if periods.spans or "waits" not in tables:
        tables = time_tables(
            match.scan("traversals").filter(periods.covers(pl.col("enter").dt.date())), network
        )
    speeds = tables["speeds"].lazy().filter(pl.col("day_type").is_in(periods.day_types))
    if speeds.head(1).collect().is_empty():
        raise InputError("No link was timed from end to end. Give a match with longer trips.")
    return speeds, tables["waits"].lazy().collect()


def _busiest(match: Match, network: Network, besides: Flags) -> Ints:
    used = match.scan("links").select("link_id", "trips").filter(pl.col("trips") > 0).collect()
    links = network.index_of(used.sort("trips", descending=True, maintain_order=True)["link_id"])
    return links[(links >= 0) & ~besides[links]][:CONTROL_LINKS]


def _extracts(match: Match, osm: str | Path | None) -> list[Path]:
    if osm is None:
        read = map(Path, match.summary.get("inputs", {}).get("network", ()))
        return [file for file in read if suffix(file) in OSM]
    if not (path := Path(osm).expanduser()).is_file() or suffix(path) not in OSM:
        raise InputError(f"{option('osm')}: {osm} is not an OSM extract. Check the path.")
    return [path]


def _osrm(speeds: pl.LazyFrame, network: Network, extracts: list[Path], account: Account) -> Makers:
    if not extracts:
        return {}
    driven = network.links.lazy().join(speeds.select(pl.col("link_id").unique()), "link_id", "semi")
    links = driven.select("link_id", "geometry").collect().sort("link_id")
    gone = [file for file in extracts if not file.is_file()]
    if gone or (segments := osm_segments(links, extracts)).is_empty():
        why = "is no longer there" if gone else "has none of the match's links"
        text = f"There are no speeds for OSRM, as {{file}} {why}. Give the map with {{fix}}."
        file = Private(str((gone or extracts)[0]), "the OSM extract")
        account.findings.append(note("no_osrm", text, file=file, fix=option("osm")))
        return {}
    account.inputs["osm"] = list(map(str, extracts))
    if lost := len(links) - segments["link_id"].n_unique():
        text = (
            "OSRM's files lack {lost:,} of the {links:,} links timed, which are not in the extract."
        )
        account.findings.append(note("osrm_lacks", text, lost=lost, links=len(links)))
    return osrm_files(speeds, segments)
