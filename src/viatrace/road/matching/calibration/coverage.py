"""Refusing GPS that does not belong on the map, with the likely cause."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.coordinates import (
    SHIFTED_DATUMS,
    from_wgs84,
    in_china,
    is_projected,
    is_shifted_datum,
    to_wgs84,
)
from viatrace.io.tables import Source, Table
from viatrace.io.tables.columns import plain
from viatrace.progress import track
from viatrace.road.matching.hmm.candidates import distance_to_road
from viatrace.road.matching.hmm.roads import Roads, prepare
from viatrace.road.network.arrays import Network, Projection
from viatrace.road.traces.read import read_fixes
from viatrace.settings import Settings

SAMPLE_FIXES = 400
NEAR_M = 300.0
# Another datum is blamed if it brings the fixes this many times nearer to the roads, and the
# gain is too large to be luck in a small sample.
NEARER = 2.0
LEAST_GAIN_M = 6.0
LEAST_FIXES = 5
MOST_FAULTS = 5  # that one message mends


def checked_batches(gps: Source, network: Network, settings: Settings) -> Iterator[pl.DataFrame]:
    """The input's batches. It is refused if it is in another datum, or none of it is on the map.

    Where options would mend it, one message gives all that it needs.
    """
    try:
        yield from track(_checked(gps, network, settings), "Reading GPS")
    except MissingOptionError as fault:
        raise _with_later_fixes(fault, gps, network, settings) from None


def _checked(
    gps: Source, network: Network, settings: Settings, first_only: bool = False
) -> Iterator[pl.DataFrame]:
    roads, projection = prepare(network, wrong_ways=True), network.projection
    refusal, found = None, False
    assert projection is not None
    for batch in islice(read_fixes(gps, network, settings), 1 if first_only else None):
        if not found:
            lon, lat = batch.frame["lon"].to_numpy(), batch.frame["lat"].to_numpy()
            _check_datum(roads, projection, lon, lat, batch.name, settings)
            found = bool((_distance_m(roads, projection, *_spread(roads, lon, lat)) < NEAR_M).any())
            if not found:
                refusal = refusal or _elsewhere(roads, projection, batch, settings)
        yield batch.frame
    if refusal and not found:
        raise refusal


def _with_later_fixes(
    fault: MissingOptionError, gps: Source, network: Network, settings: Settings
) -> MissingOptionError:
    """Try a fix on the start of the input, and add those for the faults that it uncovers."""
    for _ in range(MOST_FAULTS):
        fix: dict[str, Any] = dict(fault.fix)
        fix["columns"] = {**settings.columns, **fix.get("columns", {})}
        try:
            list(_checked(gps, network, replace(settings, **fix), first_only=True))
        except MissingOptionError as later:
            if later.fix.items() <= fault.fix.items():
                break  # it is for the network, which is not read again here
            fault = fault.joined(later)
        except InputError:  # the user meets that one in its turn
            break
        else:
            break
    return fault


def _check_datum(
    roads: Roads, projection: Projection, lon: Floats, lat: Floats, name: str, settings: Settings
) -> None:
    """In China, maps and fixes are often some 500 m apart, which lands fixes on wrong streets."""
    if not in_china(np.array(projection.lon), np.array(projection.lat)):
        return
    lon, lat = _spread(roads, lon, lat)
    if len(lon) < LEAST_FIXES:
        return
    crs = settings.crs
    # A projection that was given for the map must stay, once the option names the fixes' datum.
    kept = {"network_crs": crs} if is_projected(crs) and not settings.network_crs else {}
    stated = plain(crs) if crs and is_shifted_datum(crs) else None
    written = from_wgs84(lon, lat, stated) if stated else (lon, lat)
    # The datum to blame, the option that mends it, and where the fixes would then lie.
    remedies: list[tuple[str, dict[str, Any], tuple[Floats, Floats]]] = [
        (datum, {"crs": datum, **kept}, to_wgs84(*written, datum))
        for datum in SHIFTED_DATUMS
        if datum != stated
    ]
    for datum in SHIFTED_DATUMS:
        undo: Any = {"crs": None} if stated == datum else {"network_crs": datum}
        remedies.append((datum, undo, from_wgs84(lon, lat, datum)))

    def typical_m(lon: Floats, lat: Floats) -> float:
        return float(np.median(_distance_m(roads, projection, lon, lat)))

    given_m, moved_m = typical_m(lon, lat), [typical_m(*moved) for _, _, moved in remedies]
    best = int(np.argmin(np.round(moved_m)))  # moving the map back is nearly the same: it is last
    if given_m > max(NEARER * moved_m[best], moved_m[best] + LEAST_GAIN_M):
        datum, fix, _ = remedies[best]
        raise MissingOptionError(
            f"{name}: the fixes and the network are not in one datum; one seems to be in "
            f"{'BD-09' if datum == 'bd09' else 'GCJ-02'}. The fixes lie about {given_m:.0f} m from "
            f"the roads, and {moved_m[best]:.0f} m once that is mended.",
            fix,
        )


def _elsewhere(
    roads: Roads, projection: Projection, batch: Table, settings: Settings
) -> InputError:
    """The error for fixes of which none is near a road."""
    lon, lat = batch.frame["lon"].to_numpy(), batch.frame["lat"].to_numpy()
    known = np.isfinite(lon + lat)
    if not known.any():
        return InputError(f"{batch.name}: no row has a readable lon and lat. Check those columns.")
    if len(_spread(roads, lat, lon)[0]):
        return MissingOptionError(
            f"{batch.name}: longitude and latitude are swapped: the fixes lie on the network only "
            "the other way round.",
            _swap(batch.headers, settings),
        )
    return InputError(
        f"{batch.name}: no fix is near the network. The fixes lie around lon "
        f"{np.median(lon[known]):.3f}, lat {np.median(lat[known]):.3f}, and the network around "
        f"lon {projection.lon:.2f}, lat {projection.lat:.2f}. Is the GPS from another city? Give "
        f"a network that covers it, or {option('crs')} if the coordinates are not WGS 84."
    )


def _swap(headers: Mapping[str, str], settings: Settings) -> dict[str, Any]:
    """The option that exchanges the axes."""
    lon, lat = headers.get("lon"), headers.get("lat")
    if settings.lat_first or lon == lat:
        return {"lat_first": None if settings.lat_first else True}
    names = [name.strip() for name in (settings.header or "").split(",")]
    if lon in names and lat in names:
        return {"header": ",".join({lon: lat, lat: lon}.get(name) or name for name in names)}
    return {"columns": {"lon": lat, "lat": lon}}


def _spread(roads: Roads, lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
    """An even sample of the distinct fixes in or just outside the network's bounds."""
    west, south, east, north = roads.bounds
    margin = 0.02  # degrees, which is more than any datum's shift
    between = (lon > west - margin) & (lon < east + margin)
    inside = np.flatnonzero(between & (lat > south - margin) & (lat < north + margin))
    some = inside[:: max(1, len(inside) // SAMPLE_FIXES)]
    distinct = np.unique(lon[some] + 1j * lat[some])
    return distinct.real.copy(), distinct.imag.copy()


def _distance_m(roads: Roads, projection: Projection, lon: Floats, lat: Floats) -> Floats:
    x, y = projection.to_metres(lon, lat)
    return distance_to_road(roads, x, y, NEAR_M)
