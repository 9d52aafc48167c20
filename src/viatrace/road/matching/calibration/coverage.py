"""Refusing GPS that does not belong on the map, with the likely cause."""

import numpy as np

from viatrace.arrays import Floats
from viatrace.errors import InputError, option
from viatrace.io.coordinates import from_wgs84, in_china, to_wgs84
from viatrace.road.matching.hmm.candidates import distance_to_road
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.network.arrays import Projection

SAMPLE_FIXES = 400
NEAR_M = 300.0
# Another datum is blamed if it brings the fixes this many times nearer to the roads, and the
# gain is too large to be luck in a small sample.
NEARER = 2.0
LEAST_GAIN_M = 6.0
LEAST_FIXES = 5


def on_map(roads: Roads, projection: Projection, lon: Floats, lat: Floats) -> bool:
    """Whether any of the fixes is near a road."""
    return bool((_distance_m(roads, projection, *_spread(roads, lon, lat)) < NEAR_M).any())


def check_datum(
    roads: Roads, projection: Projection, lon: Floats, lat: Floats, name: str, crs: str | None
) -> None:
    """In China, maps and fixes are often some 500 m apart, which lands fixes on wrong streets."""
    if not in_china(np.array(projection.lon), np.array(projection.lat)):
        return
    lon, lat = _spread(roads, lon, lat)
    if len(lon) < LEAST_FIXES:
        return
    fixes = {option("crs", datum): to_wgs84(lon, lat, datum) for datum in ("gcj02", "bd09")}
    if crs is not None:
        fixes = {}
    for datum in ("gcj02", "bd09"):
        fix = f"no {option('crs', crs)}" if crs == datum else option("network_crs", datum)
        fixes[fix] = from_wgs84(lon, lat, datum)
    if crs in ("gcj02", "bd09"):
        other = "bd09" if crs == "gcj02" else "gcj02"
        fixes[option("crs", other)] = to_wgs84(*from_wgs84(lon, lat, crs), other)

    def typical_m(lon: Floats, lat: Floats) -> float:
        return float(np.median(_distance_m(roads, projection, lon, lat)))

    given_m = typical_m(lon, lat)
    best_m, fix = min((typical_m(*moved), fix) for fix, moved in fixes.items())
    if given_m > max(NEARER * best_m, best_m + LEAST_GAIN_M):
        datum = "BD-09" if "bd09" in fix else "GCJ-02"
        raise InputError(
            f"{name}: the fixes and the network are not in one datum; one seems to be in {datum}. "
            f"The fixes lie about {given_m:.0f} m from the roads, and {best_m:.0f} m with "
            f"{fix}. Run again with {fix}."
        )


def elsewhere(
    roads: Roads, projection: Projection, lon: Floats, lat: Floats, name: str
) -> InputError:
    """The error for fixes of which none is near a road."""
    known = np.isfinite(lon + lat)
    if not known.any():
        return InputError(f"{name}: no row has a readable lon and lat. Check those columns.")
    if on_map(roads, projection, lat, lon):
        return InputError(
            f"{name}: longitude and latitude are swapped: the fixes lie on the network only the "
            f"other way round. Swap the two headers, or give "
            f"{option('columns', {'lon': 'NAME', 'lat': 'NAME'})}."
        )
    return InputError(
        f"{name}: no fix is near the network. The fixes lie around lon "
        f"{np.median(lon[known]):.3f}, lat {np.median(lat[known]):.3f}, and the network around "
        f"lon {projection.lon:.2f}, lat {projection.lat:.2f}. Is the GPS from another city? Give "
        f"a network that covers it, or {option('crs')} if the coordinates are not WGS 84."
    )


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
    distance_m = distance_to_road(roads, x, y, NEAR_M / 10)
    far = distance_m >= NEAR_M / 10  # a wide search is slow, and most fixes do not need it
    distance_m[far] = distance_to_road(roads, x[far], y[far], NEAR_M)
    return distance_m
