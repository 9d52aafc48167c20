"""Directed links from a table or GIS layer of the user's own."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Ints
from viatrace.errors import InputError, option
from viatrace.io.results import Finding, caveat
from viatrace.io.tables import Column, Schema, Source, Table, pick_schema, read_table
from viatrace.road.columns import ID_ALIASES
from viatrace.road.network import junctions, link_lines
from viatrace.road.network.attributes import attributes, checked_lengths
from viatrace.road.network.build import PATH_CLASSES, LinkSet
from viatrace.road.network.directions import AGAINST, ALONG, BOTH, CLOSED, row_directions
from viatrace.road.network.lines import Lines
from viatrace.settings import Settings

_ALIASES = {
    "link_id": f"id link_no osm_id objectid fid 编号 {ID_ALIASES['link_id']}",
    "from_node": "from_node_id from fnode f_node source u a_node a start_node snode snodeid "
    "起点 起点编号 起始节点",
    "to_node": "to_node_id to tnode t_node target v b_node b end_node enode enodeid "
    "终点 终点编号 终止节点",
    "road_class": "highway fclass facility_type road_type link_type_name class 道路等级 道路类型",
    "name": "road_name street_name street 道路名称 路名 名称",
    "oneway": "is_oneway 单行 单向",
    "speed_kmh": "speed_kph free_speed maxspeed speed_limit speed speed_mph 限速 速度",
    "lanes": "num_lanes lane_count 车道数",
    "length_m": "length length_km length_ft length_mi 长度",
}
_KINDS: dict[str, Any] = dict.fromkeys(
    ("link_id", "from_node", "to_node", "key", "source_id"), "id"
)
_KINDS |= {"road_class": "text", "name": "text", "length_m": "number", "directed": "flag"}
_KINDS |= dict.fromkeys(("geometry", "oneway", "speed_kmh", "lanes"), "raw")
# With this share of lines drawn once each way, a line drawn only once is a one-way street.
DRAWN_BOTH_WAYS_SHARE = 0.2
# What a result adds to its links table. As a feature of the network it would leak the routes.
RESULT_COLUMNS = ["trips"]


def link_schema(*required: str) -> Schema:
    """The link table's columns, of which the given ones must be there."""
    columns = [
        Column(name, kind, name in required, _ALIASES.get(name, "").split())
        for name, kind in _KINDS.items()
    ]
    return Schema("NETWORK", columns, keep_others=True)


def read_link_table(source: Source, settings: Settings) -> LinkSet:
    """Lines, or pairs of nodes, under ids of their own or OSMnx's `u`, `v` and `key`."""
    named = () if settings.columns.get("link_id") == "" else ("link_id",)
    layouts = [
        (*named, "geometry"),
        (*named, "from_node", "to_node"),
        ("from_node", "to_node", "key"),
    ]
    schema = pick_schema(source, [link_schema(*required) for required in layouts], settings)
    return directed_links(read_table(source, schema, settings), settings)


@dataclass
class _Draft:
    """Rows on their way to being directed links. `rows` has `row`, its row in the table."""

    rows: pl.DataFrame
    lines: Lines | None = None
    dropped: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)

    def take(self, rows: Ints, backwards: Flags | None = None) -> None:
        self.rows = self.rows[rows]
        self.lines = self.lines and self.lines.take(rows, backwards)

    def drop(self, unwanted: Flags, reason: str) -> None:
        if unwanted.any():
            self.dropped[reason] += self.rows["row"].filter(unwanted).n_unique()
            self.take(np.flatnonzero(~unwanted))

    def nodes(self) -> tuple[pl.Series, Ints]:
        """The node ids in order, and the number of every from-node and then every to-node."""
        ids = pl.concat([self.rows["from_node"], self.rows["to_node"]])
        return ids.unique().sort(), ids.rank("dense").to_numpy().astype(np.int64) - 1


def directed_links(
    table: Table,
    settings: Settings,
    places: pl.DataFrame | None = None,
    closed: Flags | None = None,
) -> LinkSet:
    """`places` has `node`, `lon` and `lat`, for rows with no line; `closed` rows are left out."""
    named_nodes = _has_nodes(table)
    directions = _directions(table, settings)
    rows = attributes(table, settings.two_way).with_columns(
        _ids(table), _direction=ALONG if directions is None else pl.Series(directions)
    )
    draft = _Draft(_with_source_ids(rows, table))
    shapes = link_lines.read_shapes(table)
    straight = shapely.is_missing(shapes).mean() > 0.5
    if named_nodes:
        link_lines.fill_from_nodes(shapes, table.frame, places)
    draft.drop(_copies(table, rows["link_id"]), "copy_of_another_row")
    shut = rows["_direction"].to_numpy() == CLOSED
    if "road_class" in rows:
        shut |= rows["road_class"].is_in(PATH_CLASSES).fill_null(False).to_numpy()
    draft.drop((shut if closed is None else shut | closed)[draft.rows["row"]], "not_drivable")
    if not (named_nodes and shapely.is_missing(shapes).all()):
        draft.drop(shapely.is_missing(shapes)[draft.rows["row"]], "no_geometry")
        if draft.rows.is_empty():
            raise InputError(f"{table.name}: no row is a line open to cars. Check its columns.")
        shapes = shapes[draft.rows["row"]]
        if not named_nodes:
            shapes, whole = shapely.get_parts(shapes, return_index=True)
            draft.take(whole)
        draft.lines = link_lines.in_wgs84(
            Lines.of(shapes), draft.rows["row"].to_numpy(), table, settings
        )
    _settle_lengths(draft, table, straight=straight)
    _connect(draft, table, named_nodes=named_nodes)
    _direct(draft, guess=directions is None and not named_nodes)

    links = draft.rows.drop("row", "_direction")
    if (clash := links["link_id"].is_duplicated()).any():
        raise table.error(
            draft.rows["row"].filter(clash)[0],
            f'link "{links["link_id"].filter(clash)[0]}" clashes with the id made for another '
            "row's reverse direction or piece. Rename it.",
        )
    summary = {
        "rows": table.frame.height,
        "tally": {"used": table.frame.height - draft.dropped.total(), **draft.dropped},
        "repairs": dict(+draft.repairs),
        "findings": draft.findings,
    }
    return LinkSet(links.with_columns(draft.lines.wkb()) if draft.lines else links, None, summary)


def _has_nodes(table: Table) -> bool:
    frame = table.frame
    ends = [name for name in ("from_node", "to_node") if name in frame and frame[name].count()]
    if len(ends) < 2 and "geometry" in frame:
        return False
    for name in ("from_node", "to_node"):
        if frame[name].has_nulls():
            raise table.error(
                frame[name].is_null().arg_true()[0],
                f'"{table.headers[name]}" is empty. Fill it in, or join links by their geometry '
                f"with {option('columns', {'from_node': '', 'to_node': ''})}.",
            )
    return True


def _directions(table: Table, settings: Settings) -> Ints | None:
    directions = row_directions(table, settings.two_way)
    if directions is None and "directed" in table.frame and table.frame["directed"].count():
        return np.where(table.frame["directed"].fill_null(True).to_numpy(), ALONG, BOTH)
    return directions


def _ids(table: Table) -> pl.Series:
    frame = table.frame
    # OSMnx's "osmid" is the way, which several edges share.
    if "link_id" not in frame or ("key" in frame and table.headers["link_id"] == "osmid"):
        made = (
            pl.format("{}:{}:{}", "from_node", "to_node", "key")
            if "key" in frame
            else pl.col("row")
        )
        return frame.select(link_id=made.cast(pl.String)).to_series()
    if frame["link_id"].has_nulls():
        row = frame["link_id"].is_null().arg_true()[0]
        raise table.error(row, f'"{table.headers["link_id"]}" is empty. Give each link an id.')
    return frame["link_id"]


def _with_source_ids(rows: pl.DataFrame, table: Table) -> pl.DataFrame:
    """A link is its own source, unless the table is a copy of a result's links."""
    if "source_id" in table.frame:
        sources = table.frame["source_id"]
        if rows.select(
            pl.col("link_id").str.starts_with(pl.lit(sources)).all(ignore_nulls=False)
        ).item():
            return rows.with_columns(sources).drop(RESULT_COLUMNS, strict=False)
    return rows.with_columns(source_id="link_id")


def _copies(table: Table, ids: pl.Series) -> Flags:
    """Rows that repeat an earlier one exactly. Different links may not share an id."""
    again = ~ids.is_first_distinct()
    if again.any():
        copies = table.frame.select(~pl.struct(pl.exclude("row")).is_first_distinct()).to_series()
        if (clash := again & ~copies).any():
            row = clash.arg_true()[0]
            raise table.error(
                row,
                f'link id "{ids[row]}" is used by an earlier, different row. Name a column of '
                f"unique ids with {option('columns', {'link_id': 'THEIRS'})}, or number the rows "
                f"with {option('columns', {'link_id': ''})}.",
            )
    return again.to_numpy()


def _settle_lengths(draft: _Draft, table: Table, *, straight: bool) -> None:
    if "length_m" in draft.rows:
        drawn_m = draft.lines.length_m() if draft.lines else None
        stated, header = draft.rows["length_m"], table.headers["length_m"]
        metres, finding = checked_lengths(stated, header, drawn_m, straight=straight)
        draft.rows = draft.rows.with_columns(length_m=metres)
        draft.findings += [finding] if finding else []
        if draft.lines is None and metres.has_nulls():
            row = draft.rows["row"].filter(metres.is_null())[0]
            raise table.error(row, f'"{header}" is not a length, and there is no line to measure.')
    elif draft.lines is None:
        draft.rows = draft.rows.with_columns(length_m=1.0)
        text = "The network has no geometry or lengths: each link counts as 1 m."
        draft.findings.append(caveat("no_lengths", text))


def _connect(draft: _Draft, table: Table, *, named_nodes: bool) -> None:
    """Set `from_node` and `to_node`, with every line drawn from one to the other."""
    if draft.lines is None:
        return
    if named_nodes:
        ids, nodes = draft.nodes()
        backwards = junctions.drawn_backwards(draft.lines, nodes)
        draft.repairs["lines_drawn_backwards"] = int(backwards.sum())
        if backwards.any():
            draft.lines = draft.lines.take(np.arange(len(backwards)), backwards)
        if junctions.are_scattered(draft.lines, nodes):
            raise InputError(
                f'{table.name}: "{table.headers["from_node"]}" and "{table.headers["to_node"]}" '
                "do not name junctions: lines that share a value end far apart. Join links by "
                f"their geometry with {option('columns', {'from_node': '', 'to_node': ''})}."
            )
    else:
        draft.lines, whole = junctions.cut_at_junctions(draft.lines)
        draft.rows = _number_pieces(draft.rows[whole])
        draft.repairs["lines_cut_at_junctions"] = int((np.bincount(whole) > 1).sum())
        nodes = junctions.spot_numbers(draft.lines.ends())
        ids = pl.int_range(nodes.max() + 1, eager=True).cast(pl.String)
    junction = junctions.merged_nodes(draft.lines, nodes, named=named_nodes)
    draft.repairs["nodes_merged"] = int((junction != np.arange(len(junction))).sum())
    tail, head = junction[nodes].reshape(2, -1)
    draft.rows = draft.rows.with_columns(from_node=ids[tail], to_node=ids[head])


def _number_pieces(rows: pl.DataFrame) -> pl.DataFrame:
    """The pieces of a row that was cut become ID:1, ID:2..., and take their drawn lengths."""
    cut = pl.col("row").is_duplicated()
    piece = pl.format("{}:{}", "link_id", pl.int_range(1, pl.len() + 1).over("row"))
    return rows.with_columns(
        pl.when(~cut).then(pl.col("^length_m$")),
        link_id=pl.when(cut).then(piece).otherwise("link_id"),
    )


def _direct(draft: _Draft, *, guess: bool) -> None:
    """One row for each direction. A two-way row whose other half is a row too is not doubled."""
    direction = draft.rows["_direction"].to_numpy()
    if guess or (direction == BOTH).any():
        tail, head = draft.nodes()[1].reshape(2, -1)
        twin = junctions.has_twin(tail, head, draft.lines)
        if guess and twin.mean() < DRAWN_BOTH_WAYS_SHARE:
            direction = np.full(len(direction), BOTH)
            text = "The network does not say which roads are one-way, so all are taken as two-way."
            draft.findings.append(caveat("all_two_way", text))
        direction = np.where(twin & (direction == BOTH), ALONG, direction)
    if (direction == ALONG).all():
        return
    rows = np.repeat(np.arange(len(direction)), 1 + (direction == BOTH))
    second = np.diff(rows, prepend=-1) == 0
    backwards = second | (direction[rows] == AGAINST)
    draft.repairs["two_way_rows_doubled"] = int(second.sum())
    draft.take(rows, backwards)
    turned = pl.lit(pl.Series(backwards))
    draft.rows = draft.rows.with_columns(
        link_id=pl.when(pl.Series(second)).then(pl.col("link_id") + ":r").otherwise("link_id"),
        from_node=pl.when(turned).then("to_node").otherwise("from_node"),
        to_node=pl.when(turned).then("from_node").otherwise("to_node"),
    )
