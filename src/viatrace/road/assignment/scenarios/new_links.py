"""[[add]]: a new road between two junctions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats
from viatrace.errors import InputError, nearest
from viatrace.io.coordinates import fitting_crs, to_wgs84
from viatrace.road.network import Network
from viatrace.road.network.centroids import ENDS, ends_at_centroid
from viatrace.road.network.places import in_metres
from viatrace.road.network.profiles.active import ActiveProfile
from viatrace.road.network.profiles.profile import ABSENT
from viatrace.settings import Settings

# A line is drawn on to a junction this near its end: about half a block.
JOIN_M = 150.0
USUAL_CLASS = "tertiary"
_NUMBERS = "speed_kmh", "length_m", "lanes", "capacity", "toll", "alpha", "beta"


def new_links(
    values: Mapping[str, Any], number: int, network: Network, settings: Settings
) -> tuple[pl.DataFrame, float]:
    """The rows for the links table, and how far the line was drawn on to reach its junctions."""
    if not isinstance(one_way := values.get("oneway", False), bool):
        raise InputError(f"oneway must be true or false, not {one_way!r}.")
    line = _line(values["geometry"], network, settings) if "geometry" in values else None
    nodes, joined_m = [], 0.0
    for end, key in enumerate(("from_node", "to_node")):
        if key not in values and line is None:
            raise InputError('give geometry = "LINESTRING (…)", or from_node and to_node.')
        if key in values:
            nodes.append(_named_node(str(values[key]), network))
        else:
            assert line is not None
            nodes.append(_nearest_node(line[-end], ("start", "end")[end], network))
    if nodes[0] == nodes[1]:
        raise InputError("both its ends are at one junction. Draw it from one to another.")
    link_id = str(values.get("id", f"new:{number}"))
    row = {"link_id": link_id, "source_id": link_id, "road_class": _road_class(values, network)}
    row |= _facility(row["road_class"], network)
    row |= {"name": str(values["name"])} if "name" in values else {}
    row |= {"from_node": nodes[0], "to_node": nodes[1]}
    stated = {key: float(values[key]) for key in _NUMBERS if key in values}
    rows: list[dict[str, Any]] = [row | stated]
    rows.append(rows[0] | {"link_id": f"{link_id}:r", "from_node": nodes[1], "to_node": nodes[0]})
    if network.shapes is not None:
        ends = np.array([_place(node, network) for node in nodes])
        if line is not None:
            gaps = in_metres(network, *ends.T) - in_metres(network, *line[[0, -1]].T)
            joined_m = float(np.hypot(*gaps.T).max())
        points = ends if line is None else np.vstack([ends[0], line[1:-1], ends[1]])
        rows[0]["geometry"], rows[1]["geometry"] = (
            shapely.LineString(way).wkb for way in (points, points[::-1])
        )
    elif "length_m" not in values:
        raise InputError("the network has no geometry to measure it by. Give length_m.")
    for link in rows:
        link |= {
            f"{end}_zone": _zone(link[f"{end}_node"], network)
            for end in ENDS
            if f"{end}_zone" in network.links
        }
    return pl.DataFrame(rows[: 2 - one_way]), joined_m


def _facility(road_class: str, network: Network) -> dict[str, Any]:
    """For riders and walkers, what a mapped way of this class has: a cycleway counts as one."""
    if not isinstance(profile := network.profile, ActiveProfile):
        return {}
    tags = {"highway": pl.lit(road_class)}
    kind = profile.facility(lambda key: tags.get(key, ABSENT), "forward")
    return {"facility": pl.select(kind).item()}


def _zone(node: str, network: Network) -> str | None:
    """The zone whose trips begin and end at a node, if there is one."""
    links = network.links
    marked = (links.filter(pl.col(f"{end}_node") == node).select(f"^{end}_zone$") for end in ENDS)
    return next((zone for at in marked for column in at for zone in column.drop_nulls()), None)


def _line(text: object, network: Network, settings: Settings) -> Floats:
    """(vertices, 2) in degrees."""
    if network.shapes is None:
        raise InputError("the network has no geometry. Give from_node, to_node and length_m.")
    line = shapely.from_wkt(text, on_invalid="ignore") if isinstance(text, str) else text
    if isinstance(line, shapely.MultiLineString):
        line = shapely.line_merge(line)
    if not isinstance(line, shapely.LineString) or line.is_empty:
        raise InputError('its geometry is not one line. Write "LINESTRING (lon lat, lon lat)".')
    x, y = shapely.get_coordinates(line).T
    stated = settings.network_crs or settings.crs
    lon, lat = to_wgs84(x, y, fitting_crs(x, y, None, stated, "geometry", "network_crs"))
    if np.isnan(in_metres(network, lon, lat)).any():
        raise InputError("its geometry is far from the network. Write longitude before latitude.")
    return np.column_stack([lon, lat])


def _nearest_node(point: Floats, end: str, network: Network) -> str:
    assert network.shapes is not None
    x, y = in_metres(network, point[:1], point[1:])[0]
    away_m = np.abs(network.shapes.ends() - complex(x, y))
    for side, name in enumerate(ENDS):  # a centroid is no junction
        away_m[side, ends_at_centroid(network.links, name)] = np.inf
    side, link = np.unravel_index(away_m.argmin(), away_m.shape)
    node = str(network.links[("from_node", "to_node")[side]][int(link)])
    if (gap_m := away_m[side, link]) > JOIN_M:
        lon, lat = _place(node, network)
        fix = "Write longitude before latitude." if gap_m > 50_000 else "Draw it to a junction."
        raise InputError(
            f"its {end} is {gap_m:,.0f} m from the nearest junction, at {lon:.6f} {lat:.6f}, and "
            f"is joined only within {JOIN_M:.0f} m. {fix}"
        )
    return node


def _named_node(node: str, network: Network) -> str:
    if node not in network.links["from_node"] and node not in network.links["to_node"]:
        raise InputError(f'"{node}" is not a from_node or to_node of the network\'s links.')
    return node


def _place(node: str, network: Network) -> Floats:
    """A junction's longitude and latitude."""
    end = int(node not in network.links["from_node"])
    link = network.links[("from_node", "to_node")[end]].index_of(node)
    return shapely.get_coordinates(shapely.from_wkb(network.links["geometry"][link or 0]))[-end]


def _road_class(values: Mapping[str, Any], network: Network) -> str:
    given = str(values.get("road_class", USUAL_CLASS))
    own = network.links["road_class"].drop_nulls().unique().to_list()
    known = sorted({*own, *network.profile.class_kmh, USUAL_CLASS})
    if given not in known:
        raise InputError(f'road_class "{given}" is not known. {nearest(given, known)}')
    return given
