"""The geometry of a link table as lines in WGS 84."""

from typing import Any

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Ints
from viatrace.errors import MissingOptionError, option
from viatrace.io.coordinates import fitting_crs, is_projected, is_shifted_datum, to_wgs84
from viatrace.io.tables import Table
from viatrace.io.tables.geometry import to_shapes
from viatrace.io.tables.values import is_given
from viatrace.road.network.lines import Lines
from viatrace.settings import Settings

_LINES = [shapely.GeometryType.LINESTRING, shapely.GeometryType.LINEARRING]
_MULTI = shapely.GeometryType.MULTILINESTRING


def read_shapes(table: Table) -> Any:
    """A Shapely line, or several, for each row; None where the row has no geometry."""
    if "geometry" not in table.frame:
        return np.full(table.frame.height, None)
    cells = table.frame["geometry"]
    shapes = to_shapes(cells)
    kinds = shapely.get_type_id(shapes)
    other = np.flatnonzero(~np.isin(kinds, [*_LINES, _MULTI]))
    wrong = other[is_given(cells[other]).to_numpy() & ~shapely.is_empty(shapes[other])]
    if len(wrong):
        row = int(wrong[0])
        found = f'"{str(cells[row])[:40]}"' if shapes[row] is None else f"a {shapes[row].geom_type}"
        raise table.error(
            row,
            f"the geometry is {found}, which is not a whole line. Each link needs a line of two "
            "points or more, such as LINESTRING (0 0, 1 1).",
        )
    shapes[shapely.is_empty(shapes)] = None
    several = (kinds == _MULTI) & (shapely.get_num_geometries(shapes) > 1)
    for directed in (True, False):
        shapes[several] = shapely.line_merge(shapes[several], directed=directed)
        several &= shapely.get_num_geometries(shapes) > 1
    shapes[shapely.is_empty(shapes)] = None
    return shapes


def fill_from_nodes(shapes: Any, frame: pl.DataFrame, places: pl.DataFrame | None) -> None:
    """Draw a straight line for rows with no geometry, where the places of both nodes are known.

    `places` has `node`, `lon` and `lat`; without it, the ends of the other lines serve.
    """
    missing = shapely.is_missing(shapes)
    if not missing.any() or (places is None and missing.all()):
        return
    if places is None:
        drawn, (lon, lat) = frame.filter(~missing), Lines.of(shapes[~missing]).ends().T
        nodes = pl.concat([drawn["from_node"], drawn["to_node"]])
        places = pl.DataFrame({"node": nodes, "lon": lon, "lat": lat})
    places = places.select("node", "lon", "lat").drop_nulls().unique("node", keep="first")
    ends = [
        frame.filter(missing).select(node=end).join(places, "node", "left", maintain_order="left")
        for end in ("from_node", "to_node")
    ]
    xy = np.stack([end.select("lon", "lat").to_numpy() for end in ends], axis=1)
    known = np.isfinite(xy).all(axis=(1, 2))
    shapes[np.flatnonzero(missing)[known]] = shapely.linestrings(xy[known])


def in_wgs84(lines: Lines, rows: Ints, table: Table, settings: Settings) -> Lines:
    """The lines in degrees. `rows` are their rows in the table."""
    x, y = lines.xy.T
    stated = None if is_shifted_datum(settings.crs) else settings.crs  # a shift is for points alone
    crs = settings.network_crs or fitting_crs(x, y, table.crs, stated, table.name, "network_crs")
    if crs and is_projected(crs) and np.abs(lines.xy).max() <= 180 and np.ptp(x) + np.ptp(y) < 20:
        raise MissingOptionError(
            f"{table.name}: its coordinates, such as {x[0]:g} {y[0]:g}, look like degrees, but "
            f"{crs[:40]} measures in lengths.",
            {"network_crs": "EPSG:4326"},
        )
    lon, lat = to_wgs84(x, y, crs)
    lon = np.where(lon > 180, lon - 360, lon)
    if (off := ~((np.abs(lon) <= 180) & (np.abs(lat) <= 90))).any():
        vertex = int(off.argmax())
        raise table.error(
            rows[np.searchsorted(lines.start, vertex, "right") - 1],
            f"the point {x[vertex]:g} {y[vertex]:g} is not on Earth. Longitude comes before "
            f"latitude; for other coordinates, name the system with {option('network_crs')}.",
        )
    return Lines(lines.start, np.column_stack([lon, lat])).without_doubled_vertices()
