"""Networks in the General Modeling Network Specification: link.csv, node.csv and their kin."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from viatrace.arrays import Flags
from viatrace.io.tables import Column, Schema, Table, open_archive, read_table
from viatrace.io.tables.geometry import to_wkb
from viatrace.io.tables.sources import suffix
from viatrace.io.tables.text import File
from viatrace.io.tables.values import is_given, to_flags, to_numbers, to_text
from viatrace.road.network.build import SourceLinks
from viatrace.road.network.lines import reversed_wkb
from viatrace.road.network.link_columns import link_schema, whole_nodes
from viatrace.road.network.link_table import directed_links
from viatrace.road.network.profiles import BICYCLE, FOOT, PROFILES, Profile
from viatrace.road.network.units import METRES_PER, length_unit
from viatrace.settings import Settings


def _schema(name: str, ids: list[str], *others: Column) -> Schema:
    return Schema(f"GMNS {name}", [*(Column(id, "id") for id in ids), *others], allow_empty=True)


def _optional(*names: str) -> list[Column]:
    return [Column(name, "text", required=False) for name in names]


_SCHEMAS = {
    "config": _schema("config", [], *_optional("crs", "short_length", "long_length", "speed")),
    "node": _schema(
        "node",
        ["node_id"],
        Column("x_coord", "number"),
        Column("y_coord", "number"),
        *_optional("z_coord", "ctrl_type", "node_type", "zone_id", "is_centroid"),
    ),
    "geometry": _schema("geometry", ["geometry_id"], Column("geometry", "geometry")),
    "movement": _schema(
        "movement", ["node_id", "ib_link_id", "ob_link_id"], *_optional("allowed_uses")
    ),
    "use_group": _schema("use_group", ["use_group", "uses"]),
}
# A use of the user's own making might be any mode, so only links for known ones are left out.
_KNOWN_USES = r"none|bus.*|transit|rail.*|tram|lrt|truck.*|parking|"
_KNOWN_USES += "|".join(profile.uses for profile in PROFILES.values())


def gmns_files(path: Path) -> dict[str, File] | None:
    """The tables by name, if `path` is a GMNS folder or archive, or the link table in one."""
    beside: list[File]
    if suffix(path) == ".zip" and path.is_file():
        root = open_archive(path)
        beside = [root / name for name in root.root.namelist() if "__MACOSX" not in name]
    elif path.is_dir() or path.name.lower().startswith("link."):
        folder = path if path.is_dir() else path.parent
        beside = list(folder.iterdir()) if path.exists() else []
    else:
        return None
    files = {f.name.lower().split(".")[0]: f for f in beside if suffix(f) in (".csv", ".parquet")}
    known = {name: file for name, file in files.items() if name in ("link", *_SCHEMAS)}
    return known if {"link", "node"} <= known.keys() else None


def read_gmns(files: Mapping[str, File], settings: Settings, profile: Profile) -> SourceLinks:
    """The links open to the mode, and as bans the turns that the movement table leaves out."""
    table = read_table(files["link"], link_schema("link_id", "from_node", "to_node"), settings)
    plain_settings = replace(settings, columns={})
    frames = {
        name: whole_nodes(read_table(files[name], schema, plain_settings).frame)
        for name, schema in _SCHEMAS.items()
        if name in files
    }
    config = {cells.name: cells[0] for cells in frames.get("config", ()) if is_given(cells).any()}
    units = {"length_m": config.get("long_length"), "speed_kmh": config.get("speed")}
    headers = {
        ours: f"{theirs} ({units[ours]})" if units.get(ours) else theirs
        for ours, theirs in table.headers.items()
    }
    frame = _with_geometry(table, frames.get("geometry"))
    groups = frames.get("use_group")
    closed = _closed(frame, groups, profile)
    if profile is BICYCLE and (pushed := closed & ~_closed(frame, groups, FOOT)).any():
        frame = frame.with_columns(bicycle=pl.when(pl.Series(pushed)).then(pl.lit("dismount")))
        closed = closed & ~pushed
    if "lanes" in frame and not profile.active:
        # Those for motor traffic; 0 throughout means that they were not counted
        no_lanes = to_text(frame["lanes"]).str.contains(r"^0([.,]0*)?$").fill_null(False)
        closed = closed | (no_lanes.to_numpy() & (not no_lanes.all()))
    if "directed" not in frame:
        frame = frame.with_columns(directed=pl.lit(None, pl.Boolean))
    table = replace(table, frame=frame, headers=headers, crs=table.crs or config.get("crs"))
    places = _places(frames["node"], config.get("short_length", ""))
    links = directed_links(table, settings, profile, places, closed)
    if links.links.schema.get("capacity") == pl.Float64 and "lanes" in links.links:
        lanes = pl.col("lanes").fill_null(1).clip(1)  # GMNS states the capacity of one
        links = links._replace(links=links.links.with_columns(pl.col("capacity") * lanes))
    if "movement" not in frames or profile is FOOT:
        return links
    movements = frames["movement"].filter(~_closed(frames["movement"], groups, profile))
    bans = _unlisted_turns(links.links, movements)
    if profile is BICYCLE:  # a table of the turns between roads says nothing of the paths
        listed = links.links.filter(pl.col("source_id").is_in(movements["ob_link_id"].implode()))
        bans = bans.filter(pl.col("to_link").is_in(listed["link_id"].implode()))
    return links._replace(bans=bans)


def _places(nodes: pl.DataFrame, height_unit: str) -> pl.DataFrame:
    places = nodes.select(node="node_id", lon="x_coord", lat="y_coord")
    if "z_coord" in nodes:
        metres = METRES_PER[length_unit(height_unit) or "metres"]
        places = places.with_columns(z=to_numbers(nodes["z_coord"]) * metres)
    if "ctrl_type" in nodes:
        places = places.with_columns(signal=nodes["ctrl_type"].str.contains("(?i)^signal"))
    return places.with_columns(_zone_marks(nodes))


def _zone_marks(nodes: pl.DataFrame) -> list[pl.Series]:
    """Each node's `zone` and whether it is a `centroid`, if any is."""
    blank = pl.repeat(None, len(nodes), dtype=pl.String, eager=True)
    kind, flag, zone = (
        nodes.get_column(name, default=blank) for name in ("node_type", "is_centroid", "zone_id")
    )
    zone = zone.str.strip_suffix(".0").replace(["0", "-1"], None)
    centroid = (kind.str.contains("(?i)centroid") | to_flags(flag)).fill_null(False)
    # Many files mark centroids only by giving a few nodes their own number as a zone.
    if not centroid.any() and (zone == nodes["node_id"]).all() and 2 * zone.count() < len(zone):
        centroid = zone.is_not_null()
    marks = [zone.alias("zone")] * bool(zone.count())
    return marks + [centroid.alias("centroid")] * centroid.any()


def _with_geometry(table: Table, shapes: pl.DataFrame | None) -> pl.DataFrame:
    """Each link's own or shared line, drawn from its from-node."""
    frame = table.frame
    own = to_wkb(frame["geometry"]) if "geometry" in frame else pl.lit(None, pl.Binary)
    frame = frame.with_columns(geometry=own)
    if shapes is not None and "geometry_id" in frame:
        shapes = shapes.unique("geometry_id", keep="first")
        shared = to_text(frame["geometry_id"]).replace_strict(
            shapes["geometry_id"], shapes["geometry"], default=None, return_dtype=pl.Binary
        )
        frame = frame.with_columns(pl.col("geometry").fill_null(shared))
    if "dir_flag" in frame:
        backwards = to_text(frame["dir_flag"]).str.starts_with("-1").fill_null(False)
        lines = frame["geometry"]
        frame = frame.with_columns(reversed_wkb(lines).zip_with(backwards, lines).alias("geometry"))
    return frame.drop("geometry_id", "dir_flag", strict=False)


def _closed(frame: pl.DataFrame, groups: pl.DataFrame | None, profile: Profile) -> Flags:
    """Rows whose `allowed_uses` name only uses other than the mode."""
    members = {}
    if groups is not None:
        members = {group.lower(): uses for group, uses in groups.drop("row").drop_nulls().rows()}

    def closed(uses: str, depth: int = 0) -> bool:
        return all(
            closed(members[use], depth + 1)
            if use in members and depth < len(members)
            else bool(re.fullmatch(_KNOWN_USES, use)) and not re.fullmatch(profile.uses, use)
            for use in re.split(r"\s*[,;]\s*", uses.lower().strip(",; "))
        )

    if "allowed_uses" not in frame:
        return np.zeros(frame.height, np.bool_)
    uses = to_text(frame["allowed_uses"])
    shut = [value for value in uses.drop_nulls().unique() if closed(value)]
    return uses.is_in(shut).fill_null(False).to_numpy()


def _unlisted_turns(links: pl.DataFrame, movements: pl.DataFrame) -> pl.DataFrame:
    """Where a link has movements at a junction, its other turns there are banned."""
    entering = links.select(from_link="link_id", ib_link_id="source_id", node_id="to_node")
    leaving = links.select(to_link="link_id", ob_link_id="source_id", node_id="from_node")
    turns = entering.join(leaving, "node_id")
    key = ["node_id", "ib_link_id", "ob_link_id"]  # an undirected link has two junctions ahead
    listed = turns.join(movements, key, "semi")
    return turns.join(listed, "from_link", "semi").join(movements, key, "anti")
