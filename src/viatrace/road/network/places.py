"""A network's links, and other places, as shapes in its metres."""

import numpy as np
import shapely

from viatrace.arrays import Floats
from viatrace.errors import InputError
from viatrace.road.network.arrays import Network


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
