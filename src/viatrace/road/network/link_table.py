"""Directed links from a table or GIS layer of the user's own."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Ints
from viatrace.errors import InputError
from viatrace.io.results import Finding, caveat
from viatrace.io.tables import Source, Table, pick_schema, read_table
from viatrace.road.network import gradients, junctions, layouts, link_columns, table_lines
from viatrace.road.network.arrays import TableSource
from viatrace.road.network.attributes import attributes, checked_lengths, checked_speeds
from viatrace.road.network.build import SourceLinks
from viatrace.road.network.centroids import ends_at_centroid, with_centroids, with_ends_turned
from viatrace.road.network.directions import (
    AGAINST,
    ALONG,
    BOTH,
    CLOSED,
    direction_column,
    other_reading,
    row_directions,
)
from viatrace.road.network.lines import Lines
from viatrace.road.network.osmnx_edges import without_false_junctions
from viatrace.road.network.profiles import Profile, other_modes
from viatrace.road.network.signals import with_signal_nodes
from viatrace.road.network.table_tags import TableTags
from viatrace.road.network.vehicle_supply import with_capacities_facing, with_supply_names
from viatrace.settings import Settings

# With this share of lines drawn once each way, a line drawn only once is a one-way street.
DRAWN_BOTH_WAYS_SHARE = 0.2
SPHERE_ERROR = 0.01  # of a length, from taking the Earth for a sphere


def read_link_table(source: Source, settings: Settings, profile: Profile) -> SourceLinks:
    """Lines, or pairs of nodes, under ids of their own or OSMnx's `u`, `v` and `key`."""
    layers = [
        link_columns.link_schema("geometry"),
        link_columns.link_schema("from_node", "to_node"),
    ]
    table = read_table(source, pick_schema(source, layers, settings), settings)
    named = "link_id" in table.frame or {"from_node", "to_node", "key"} <= set(table.frame.columns)
    if not named and settings.columns.get("link_id") != "":
        raise link_columns.no_ids(f"{table.name}: has no column for link_id.", table)
    table, closed = layouts.with_osm2po_codes(table, profile)
    return directed_links(table, settings, profile, closed=closed)


@dataclass
class _Draft:
    """Rows on their way to being directed links. `rows` has `row`, its row in the table."""

    rows: pl.DataFrame
    lines: Lines | None = None
    heights: pl.DataFrame | None = None  # of the lines' vertices, as in `Relief`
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
    profile: Profile,
    places: pl.DataFrame | None = None,
    closed: Flags | None = None,
) -> SourceLinks:
    """`closed` rows are left out. `places` has `node`, `lon` and `lat`, for rows with no line, and
    perhaps each node's height `z`, its `zone`, and whether it has a `signal` or is a `centroid`."""
    table = replace(table, frame=link_columns.whole_nodes(table.frame))
    table = with_supply_names(table, settings)
    if profile.active:
        table = replace(table, frame=link_columns.with_active_names(table.frame))
    named_nodes = link_columns.has_nodes(table)
    tags, words = TableTags(table, profile), profile.words
    walking = profile.mode == "foot"  # for which no column of directions has to be understood
    stated = np.full(table.frame.height, BOTH) if walking else _directions(table, settings)
    directions = tags.directions(stated)
    rows = attributes(table, direction_column(table, settings.two_way))
    rows = layouts.without_bookkeeping(rows, table, profile, osm=tags.is_osm)
    rows = rows.with_columns(link_columns.link_ids(table), _direction=pl.Series(directions))
    draft = _Draft(link_columns.with_source_ids(rows, table))
    draft.drop(link_columns.repeated_rows(table, rows["link_id"]), "copy_of_another_row")
    shut = (directions == CLOSED) | (False if closed is None else closed)
    draft.drop(shut[draft.rows["row"]], words.closed)
    if draft.rows.is_empty():
        raise InputError(
            f"{table.name}: no row is open to {words.users}. Check its columns."
            + other_modes(profile)
        )
    draft.rows = with_centroids(draft.rows, table, places)
    shapes = table_lines.read_shapes(table)
    straight = shapely.is_missing(shapes).mean() > 0.5
    if named_nodes:
        table_lines.fill_from_nodes(shapes, table.frame, places)
    if not (named_nodes and shapely.is_missing(shapes).all()):
        _draw(draft, shapes, table, settings, profile, named_nodes=named_nodes)
    _settle_units(draft, table, profile, straight=straight)
    _connect(draft, table, named_nodes=named_nodes)
    guess, chosen = stated is None and not named_nodes, bool(settings.two_way)
    backwards = _direct(draft, table, tags, guess=guess, chosen=chosen)
    draft.rows = with_capacities_facing(draft.rows, backwards)
    if profile.active:
        relief = gradients.find_relief(rows, table, places, draft.heights)
        draft.rows = gradients.with_climbs(draft.rows, draft.lines, backwards, relief)
        draft.rows = with_signal_nodes(draft.rows, draft.lines, places)
        draft.findings += relief.findings
    else:
        draft.rows = gradients.with_grades_facing(draft.rows, backwards)
        if tags.is_osm and layouts.is_osmnx(table) and draft.lines is not None:
            left_out = table.frame.filter(shut)
            draft.rows, draft.lines = without_false_junctions(draft.rows, draft.lines, left_out)
    source = TableSource(table.name, other_reading(table, settings.two_way, stated), named_nodes)
    return _finished(draft, table, source)


def _directions(table: Table, settings: Settings) -> Ints | None:
    directions = row_directions(table, settings.two_way)
    if directions is None and "directed" in table.frame and table.frame["directed"].count():
        return np.where(table.frame["directed"].fill_null(True).to_numpy(), ALONG, BOTH)
    return directions


def _draw(
    draft: _Draft,
    shapes: Any,
    table: Table,
    settings: Settings,
    profile: Profile,
    *,
    named_nodes: bool,
) -> None:
    """Give each row its line, from the `shapes` of the table's rows, or drop it if it has none."""
    draft.drop(shapely.is_missing(shapes)[draft.rows["row"]], "no_geometry")
    if draft.rows.is_empty():
        raise InputError(
            f"{table.name}: no row open to {profile.words.users} has a line. Check its geometry."
        )
    shapes = shapes[draft.rows["row"]]
    if not named_nodes:
        shapes, whole = shapely.get_parts(shapes, return_index=True)
        draft.take(whole)
    drawn = draft.rows["row"].to_numpy()
    draft.lines = table_lines.in_wgs84(Lines.of(shapes), drawn, table, settings)
    if profile.active:
        draft.heights = gradients.vertex_heights(shapes, drawn, table, settings)


def _settle_units(draft: _Draft, table: Table, profile: Profile, *, straight: bool) -> None:
    drawn_m = draft.lines.length_m() if draft.lines and "length_m" in draft.rows else None
    draft.rows, finding = checked_speeds(draft.rows, table, drawn_m)
    draft.findings += [finding] if finding and not profile.active else []
    if "length_m" in draft.rows:
        stated, header = draft.rows["length_m"], table.headers["length_m"]
        metres, finding = checked_lengths(stated, header, drawn_m, straight=straight)
        if drawn_m is not None and layouts.is_osmnx(table):  # which measures on a sphere
            as_drawn = (metres / pl.Series(drawn_m) - 1).abs() < SPHERE_ERROR
            metres = metres.set(as_drawn.fill_null(False), None)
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
            raise link_columns.joined_by_geometry(
                f'{table.name}: "{table.headers["from_node"]}" and "{table.headers["to_node"]}" '
                "do not name junctions: lines that share a value end far apart."
            )
    else:
        draft.lines, whole = junctions.cut_at_junctions(draft.lines)
        draft.rows = _number_pieces(draft.rows[whole])
        draft.repairs["lines_cut_at_junctions"] = int((np.bincount(whole) > 1).sum())
        nodes = junctions.spot_numbers(draft.lines.ends())
        ids = pl.int_range(nodes.max() + 1, eager=True).cast(pl.String)
    junction = junctions.merged_nodes(draft.lines, nodes, named=named_nodes)
    if named_nodes:  # a centroid is often drawn on a junction, and is not that junction
        at = np.concatenate([ends_at_centroid(draft.rows, end) for end in ("from", "to")])
        apart = np.bincount(nodes, at) > 0
        junction = np.where(apart | apart[junction], np.arange(len(junction)), junction)
    draft.repairs["nodes_merged"] = int((junction != np.arange(len(junction))).sum())
    tail, head = junction[nodes].reshape(2, -1)
    draft.rows = draft.rows.with_columns(from_node=ids[tail], to_node=ids[head])


def _number_pieces(rows: pl.DataFrame) -> pl.DataFrame:
    """The pieces of a row that was cut become ID:1, ID:2..., and take their drawn lengths."""
    cut = pl.col("row").is_duplicated()
    piece = pl.format("{}:{}", "link_id", pl.int_range(1, pl.len() + 1).over("row"))
    return rows.with_columns(
        pl.col("^from_centroid$") & pl.col("row").is_first_distinct(),
        pl.col("^to_centroid$") & pl.col("row").is_last_distinct(),
        pl.when(~cut).then(pl.col("^(length_m|free_flow_s)$")),
        link_id=pl.when(cut).then(piece).otherwise("link_id"),
    )


def _direct(draft: _Draft, table: Table, tags: TableTags, *, guess: bool, chosen: bool) -> Flags:
    """One row for each direction; and which of them run against their row of the table.

    A two-way row whose other half is a row too is not doubled.
    """
    direction = draft.rows["_direction"].to_numpy()
    shared = direction == BOTH
    if guess or (direction == BOTH).any():
        tail, head = draft.nodes()[1].reshape(2, -1)
        twin = junctions.has_twin(tail, head, draft.lines)
        if guess and twin.mean() < DRAWN_BOTH_WAYS_SHARE:
            direction = np.full(len(direction), BOTH)
            text = "The network does not say which roads are one-way, so all are taken as two-way."
            draft.findings.append(caveat("all_two_way", text))
        if tags.is_osm and "directed" in table.frame and not (chosen or tags.profile.active):
            twin |= table.frame["directed"].fill_null(False).to_numpy()[draft.rows["row"]]
        # OSM's lanes count both directions even where each is a row; GMNS's never do.
        shared = (direction == BOTH) & (tags.is_osm | (~twin & ("directed" not in table.frame)))
        direction = np.where(twin & (direction == BOTH), ALONG, direction)
    if (direction == ALONG).all():
        draft.rows = tags.describe(draft.rows, direction == AGAINST, shared)
        return direction == AGAINST
    rows = np.repeat(np.arange(len(direction)), 1 + (direction == BOTH))
    second = np.diff(rows, prepend=-1) == 0
    backwards = second | (direction[rows] == AGAINST)
    draft.repairs["two_way_rows_doubled"] = int(second.sum())
    draft.take(rows, backwards)
    turned = pl.lit(pl.Series(backwards))
    draft.rows = tags.describe(draft.rows, backwards, shared[rows]).with_columns(
        link_id=pl.when(pl.Series(second)).then(pl.col("link_id") + ":r").otherwise("link_id"),
        from_node=pl.when(turned).then("to_node").otherwise("from_node"),
        to_node=pl.when(turned).then("from_node").otherwise("to_node"),
    )
    draft.rows = with_ends_turned(draft.rows, turned)
    return backwards


def _finished(draft: _Draft, table: Table, source: TableSource) -> SourceLinks:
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
        "table": source,
    }
    return SourceLinks(
        links.with_columns(draft.lines.wkb()) if draft.lines else links, None, summary
    )
