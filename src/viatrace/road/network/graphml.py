"""Networks saved by OSMnx as GraphML."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from viatrace.errors import InputError
from viatrace.io.tables import read_table
from viatrace.io.tables.values import to_numbers
from viatrace.io.tables.xml import elements
from viatrace.road.network.build import SourceLinks
from viatrace.road.network.link_columns import link_schema
from viatrace.road.network.link_table import directed_links
from viatrace.road.network.osm import osm_link_ids
from viatrace.road.network.profiles import Profile
from viatrace.settings import Settings

Record = dict[str, str | None]


def read_graphml(path: Path, settings: Settings, profile: Profile) -> SourceLinks:
    """Each edge is a directed link, named like those of an OSM extract."""
    graph, nodes, edges = _parse(path)
    if edges.is_empty() or not {"x", "y"} <= set(nodes.columns):
        raise InputError(
            f"{path.name}: needs edges, and nodes with x and y, as osmnx.save_graphml writes them."
        )
    edges = edges.rename(
        {"source": "from_node", "target": "to_node", "length": "length_m"}, strict=False
    )
    way = pl.col("osmid").str.extract(r"(-?\d+)") if "osmid" in edges else pl.lit(None)
    edges = edges.with_columns(link_id=osm_link_ids(way.fill_null("0")))
    undirected = graph.get("edgedefault") == "undirected"
    edges = edges.drop("id", strict=False).with_columns(key=pl.lit("0"))
    # In a directed graph, a two-way street is already two edges. `oneway` still splits its lanes.
    if not undirected and "highway" not in edges:
        edges = edges.drop("oneway", strict=False)
    if undirected and {"from", "to"} <= set(edges.columns):
        edges = edges.with_columns(from_node="from", to_node="to").drop("from", "to")
    table = read_table(edges.with_columns(directed=not undirected), link_schema(), settings)
    origins = [origin._replace(name=path.name) for origin in table.origins]
    table = replace(table, name=path.name, crs=graph.get("crs"), origins=origins)
    places = pl.DataFrame(
        {"node": nodes["id"], "lon": to_numbers(nodes["x"]), "lat": to_numbers(nodes["y"])}
    )
    if "elevation" in nodes:
        places = places.with_columns(z=to_numbers(nodes["elevation"]))
    if "highway" in nodes:
        places = places.with_columns(signal=nodes["highway"] == "traffic_signals")
    found = directed_links(table, settings, profile, places)
    ids = osm_link_ids(pl.col("link_id").str.extract(r"^([^:]+)"))
    return found._replace(links=found.links.with_columns(link_id=ids, source_id=ids))


def _parse(path: Path) -> tuple[Record, pl.DataFrame, pl.DataFrame]:
    names: dict[str | None, str] = {}
    records: dict[str, list[Record]] = {"graph": [], "node": [], "edge": []}
    for kind, element in elements(path):
        if kind == "key":
            names[element.get("id")] = element.get("attr.name", "")
        elif kind in records:
            data = {names.get(d.get("key"), ""): d.text for d in element.iterfind("{*}data")}
            records[kind].append(data | element.attrib)
            element.clear()
    nodes, edges = (
        pl.DataFrame(records[kind], infer_schema_length=None) for kind in ("node", "edge")
    )
    return next(iter(records["graph"]), {}), nodes, edges
