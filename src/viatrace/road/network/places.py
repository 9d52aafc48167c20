"""A network's links, and other places, as shapes in its metres."""

from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from viatrace.arrays import Floats
from viatrace.errors import InputError
from viatrace.io.coordinates import fitting_crs, to_wgs84
from viatrace.io.tables import Table
from viatrace.road.network.arrays import Network
from viatrace.settings import Settings


def link_lines(network: Network) -> np.ndarray:
    """Each link as a Shapely line in the network's metres."""
    if network.shapes is None:
        raise InputError("The network has no geometry, so places must be given as link ids.")
    start, x, y, _ = network.shapes
    return shapely.linestrings(x, y, indices=np.repeat(np.arange(len(network)), np.diff(start)))


def in_metres(network: Network, lon: Floats, lat: Floats) -> Floats:
    """(places, 2) on the network's plane; NaN where a place is not on it."""
    if network.projection is None:
        raise InputError("The network has no geometry, so places must be given as link ids.")
    xy = np.column_stack(network.projection.to_metres(lon, lat))
    return np.where(np.isfinite(xy).all(axis=1, keepdims=True), xy, np.nan)


def degrees(table: Table, x: Floats, y: Floats, settings: Settings) -> tuple[Floats, Floats]:
    """A table's coordinates in WGS 84, with NaN for any that is missing or impossible."""
    lon, lat = to_wgs84(x, y, fitting_crs(x, y, table.crs, settings.crs, table.name, "crs"))
    possible = (np.abs(lon) <= 360) & (np.abs(lat) <= 90)
    return np.where(possible, lon, np.nan), np.where(possible, lat, np.nan)


def shapes_in_metres(
    shapes: np.ndarray, table: Table, network: Network, settings: Settings
) -> np.ndarray:
    """A table's shapes on the network's plane. One that is not on it becomes a point at NaN."""
    shapes = shapely.transform(
        shapes, lambda xy: in_metres(network, *degrees(table, xy[:, 0], xy[:, 1], settings))
    )
    shapes[~np.isfinite(shapely.bounds(shapes)).all(axis=1)] = shapely.Point(np.nan, np.nan)
    return shapes


def points_along(lines: np.ndarray, along_m: Floats) -> NDArray[Any]:
    """The place so far along each line, as east + i north; NaN for a line that is None."""
    bounds = shapely.bounds(shapely.line_interpolate_point(lines, np.maximum(along_m, 0)))
    return bounds[:, 0] + 1j * bounds[:, 1]


def headings(lines: np.ndarray, along_m: Floats) -> Floats:
    """Radians anticlockwise from east, over the ten metres about a place on each line."""
    return np.angle(points_along(lines, along_m + 5) - points_along(lines, along_m - 5))
