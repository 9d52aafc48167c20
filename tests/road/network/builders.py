"""Small maps in metres from an origin, for tests that read as a story."""

import numpy as np
import polars as pl
import shapely
from pyproj import Proj

ORIGIN = (10.0, 60.0)


def degrees(points, origin=ORIGIN):
    """(east, north) in metres as (lon, lat)."""
    plane = Proj(proj="aeqd", lon_0=origin[0], lat_0=origin[1], ellps="WGS84")
    return np.column_stack(plane(*np.array(points, float).T, inverse=True))


def line(*points, origin=ORIGIN):
    return shapely.to_wkt(shapely.LineString(degrees(points, origin)), rounding_precision=9)


def link_table(lines, **columns):
    """`lines` maps each link id to its points."""
    geometry = [line(*points) if points else None for points in lines.values()]
    return pl.DataFrame({"link_id": list(lines), "geometry": geometry, **columns})


def write_osm(folder, nodes, ways, relations=(), node_tags=None):
    """`ways` maps id to (nodes, tags); a relation is ("w1:from n2:via w3:to", tags)."""

    def tags(pairs):
        return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in pairs.items())

    def member(text):
        (letter, *digits), role = text.split(":")
        kind = "way" if letter == "w" else "node"
        return f'<member type="{kind}" ref="{"".join(digits)}" role="{role}"/>'

    text = [
        f'<node id="{id}" lon="{lon:.7f}" lat="{lat:.7f}">'
        f"{tags((node_tags or {}).get(id, {}))}</node>"
        for id, (lon, lat) in zip(nodes, degrees(list(nodes.values())), strict=True)
    ]
    for id, (refs, pairs) in ways.items():
        listed = "".join(f'<nd ref="{ref}"/>' for ref in refs)
        text.append(f'<way id="{id}">{listed}{tags({"highway": "residential"} | pairs)}</way>')
    for id, (members, pairs) in enumerate(relations, 1):
        listed = "".join(map(member, members.split()))
        text.append(
            f'<relation id="{id}">{listed}{tags({"type": "restriction"} | pairs)}</relation>'
        )
    path = folder / "map.osm"
    path.write_text(f'<?xml version="1.0"?><osm version="0.6">{"".join(text)}</osm>', "utf-8")
    return path


def ids(network):
    return set(network.links["link_id"])


def turns(network):
    """Every pair of link ids that connects."""
    link_ids, graph = network.links["link_id"], network.graph
    return set(zip(link_ids[graph.turns.source], link_ids[graph.turns.target], strict=True))


def bans(network):
    return set(network.bans().rows())
