"""A link table's columns, and the ids of its links and nodes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from viatrace.arrays import Flags
from viatrace.errors import MissingOptionError
from viatrace.io.tables import Column, Schema, Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import ValueFault, is_given, to_flags, to_numbers
from viatrace.road.columns import ID_ALIASES

_ALIASES = {
    "link_id": f"id gid link_no osm_id objectid fid 编号 {ID_ALIASES['link_id']}",
    "from_node": "from_node_id init_node from fnode f_node source u a_node a start_node "
    "snode snodeid 起点 起点编号 起始节点",
    "to_node": "to_node_id term_node to tnode t_node target v b_node b end_node enode enodeid "
    "终点 终点编号 终止节点",
    "road_class": "highway fclass facility_type road_type link_type_name class 道路等级 道路类型",
    "name": "road_name osm_name street_name street 道路名称 路名 名称",
    "oneway": "is_oneway 单行 单向",
    "speed_kmh": "speed_kph free_speed maxspeed speed_limit speed speed_mph "
    "speed_ms speed_mps kmh 限速 速度",
    "lanes": "num_lanes lane_count 车道数",
    "length_m": "length length_km length_ft length_mi km 长度",
    "geometry": "geom_way",
}
_KINDS: dict[str, Any] = dict.fromkeys(
    ("link_id", "from_node", "to_node", "key", "source_id"), "id"
)
_KINDS |= {"road_class": "text", "name": "text", "length_m": "number", "directed": "flag"}
_KINDS |= dict.fromkeys(("geometry", "oneway", "speed_kmh", "lanes"), "raw")
_ACTIVE_NAMES = {"facility": "facility", "surface": "surface", "climbm": "climb_m"}
_ACTIVE_NAMES |= dict.fromkeys(("signals", "signal", "trafficsignals"), "signals")
SHAPEFILE_NAME = 10  # characters
# What a result adds to its links table. As a feature of the network it would leak the routes.
RESULT_COLUMNS = ["trips"]


def link_schema(*required: str) -> Schema:
    """The link table's columns, of which the given ones must be there."""
    columns = []
    for name, kind in _KINDS.items():
        aliases = _ALIASES.get(name, "").split()
        cuts = (alias[:SHAPEFILE_NAME] for alias in aliases if len(alias) > SHAPEFILE_NAME)
        cut_short = [cut for cut in cuts if not cut.endswith("_")]  # that would be another name
        columns.append(Column(name, kind, name in required, aliases + cut_short))
    return Schema("NETWORK", columns, keep_others=True)


def no_ids(cause: str, table: Table) -> MissingOptionError:
    """An error that suggests a column of unique ids, or else numbering the rows."""
    own = (c for c in table.frame if c.name not in _KINDS and c.name.lower().endswith("id"))
    unique = next((c.name for c in own if not c.has_nulls() and c.is_unique().all()), "")
    effect = "That column is unique." if unique else "That numbers the rows, from 0."
    return MissingOptionError(cause, {"columns": {"link_id": unique}}, effect)


def joined_by_geometry(cause: str) -> MissingOptionError:
    """An error that suggests doing without the node columns."""
    fix = {"columns": {"from_node": "", "to_node": ""}}
    return MissingOptionError(cause, fix, "That joins the links by their geometry.")


@contextmanager
def faults_in(table: Table, header: str) -> Iterator[None]:
    """Have a fault in the column that is being read name its file and row."""
    try:
        yield
    except ValueFault as fault:
        raise table.error(fault.index, f'column "{header}": {fault}') from None


def numbers_if_all(cells: pl.Series) -> pl.Series | None:
    """The column as numbers, unless some cell holds anything else."""
    try:
        numbers = to_numbers(cells.alias("cell"))
    except ValueFault:
        return None
    return numbers.alias(cells.name) if numbers.count() == is_given(cells).sum() else None


def whole_nodes(frame: pl.DataFrame) -> pl.DataFrame:
    """Node ids without the ".0" that pandas gives one column or table and not another."""
    columns = frame.select(pl.col("^(from_node|to_node|node_id)$"))
    pointed = [ids.name for ids in columns if ids.head(1).str.ends_with(".0").any()]
    return frame.with_columns(pl.col(pointed).str.strip_suffix(".0"))


def with_active_names(frame: pl.DataFrame) -> pl.DataFrame:
    """The columns of cycling and walking under our names, with `signals` as a count."""
    theirs = {_ACTIVE_NAMES.get(plain(name)): name for name in frame.columns}
    frame = frame.rename(
        {name: ours for ours, name in theirs.items() if ours and ours not in frame}
    )
    if frame.schema.get("signals") in (pl.String, pl.Boolean):
        flags = to_flags(frame["signals"])
        if flags.count() == is_given(frame["signals"]).sum():
            return frame.with_columns(signals=flags.cast(pl.Float64))
    return frame


def has_nodes(table: Table) -> bool:
    frame = table.frame
    ends = [name for name in ("from_node", "to_node") if name in frame and frame[name].count()]
    if len(ends) < 2 and "geometry" in frame:
        return False
    for name in ("from_node", "to_node"):
        if frame[name].has_nulls():
            row = frame[name].is_null().arg_true()[0]
            fault = table.error(
                row, f'"{table.headers[name]}" is empty. Each link needs both nodes.'
            )
            drawn = "geometry" in frame and frame["geometry"].count()
            raise joined_by_geometry(str(fault)) if drawn else fault
    return True


def link_ids(table: Table) -> pl.Series:
    frame = table.frame
    # OSMnx's "osmid" is the way, which several edges share.
    if "link_id" not in frame or ("key" in frame and table.headers["link_id"] == "osmid"):
        parts = ("from_node", "to_node", "key") if "key" in frame else ("row",)
        return frame.select(link_id=pl.concat_str(parts, separator=":")).to_series()
    if frame["link_id"].has_nulls():
        row = frame["link_id"].is_null().arg_true()[0]
        raise table.error(row, f'"{table.headers["link_id"]}" is empty. Give each link an id.')
    return frame["link_id"]


def with_source_ids(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """A link is its own source, unless the table is a copy of a result's links."""
    if "source_id" in table.frame:
        sources = table.frame["source_id"]
        if rows.select(
            pl.col("link_id").str.starts_with(pl.lit(sources)).all(ignore_nulls=False)
        ).item():
            return rows.with_columns(sources).drop(RESULT_COLUMNS, strict=False)
    return rows.with_columns(source_id="link_id")


def repeated_rows(table: Table, ids: pl.Series) -> Flags:
    """Rows that repeat an earlier one exactly. Different links may not share an id."""
    again = ~ids.is_first_distinct()
    if again.any():
        same = table.frame.select(~pl.struct(pl.exclude("row")).is_first_distinct()).to_series()
        if (clash := again & ~same).any():
            row = clash.arg_true()[0]
            fault = table.error(row, f'link id "{ids[row]}" is used by an earlier, different row.')
            raise no_ids(str(fault), table)
    return again.to_numpy()
