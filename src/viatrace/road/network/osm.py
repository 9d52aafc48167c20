"""Directed links from an OSM extract.

Ways are cut at junctions into pieces, each piece is taken in the directions open to the mode, and
pieces of one class that simply continue one another are merged into a link.
"""

from pathlib import Path

import numpy as np
import polars as pl

from viatrace.arrays import Floats, starts_of
from viatrace.errors import InputError
from viatrace.road.network import chains, osm_turns
from viatrace.road.network.build import SourceLinks
from viatrace.road.network.lines import Lines
from viatrace.road.network.osm_file import read_extract, tag, tags_of, unescape, way_nodes
from viatrace.road.network.osm_gaps import close_gaps
from viatrace.road.network.profiles import Profile, other_modes
from viatrace.road.network.profiles.profile import DIRECTIONS, is_set, lanes
from viatrace.road.network.signals import with_signals


def read_osm(files: list[Path], profile: Profile) -> SourceLinks:
    """The roads open to the mode, and their banned turns."""
    keys = ["highway", "barrier", "restriction:conditional", *osm_turns.keys(profile)]
    extract = read_extract(files, keys + ["crossing"] * profile.active)
    ways = _open_ways(extract.ways, profile)
    nodes, incomplete, border = _located_nodes(ways)
    if nodes.is_empty():
        raise InputError(
            f"{files[0].name}: has no road for {profile.words.users} with coordinates. "
            "Use an extract that holds highway ways together with their nodes."
            + other_modes(profile)
        )
    closed = way_nodes(extract.ways.join(ways, "id", "anti"))["node"]
    nodes, gaps = close_gaps(nodes, _runs(nodes), ways, pl.concat([border, closed]))
    restrictions = osm_turns.parse(extract.relations, profile)
    barriers = extract.nodes.filter(tag("barrier").is_not_null())
    stopped = barriers.filter(profile.is_blocked(tags_of(barriers)))["id"]
    stops = pl.concat([stopped, osm_turns.via_nodes(restrictions, ways, nodes)])
    pieces, lines = _cut_at_junctions(nodes, stops)
    pieces = chains.chained(_directed(pieces, ways), stops)
    links, lines = _merged(pieces, lines)
    if profile.active:
        links = with_signals(links, lines, _signals(extract.nodes))
    bans, outcomes = osm_turns.banned_turns(restrictions, stopped, pieces, links["link_id"])
    used = nodes["way"].n_unique()
    tally = {
        "used": used,
        profile.words.closed: extract.ways.height - ways.height,
        "outside_the_extract": ways.height - used,
    }
    summary = {
        "rows": extract.ways.height,
        "tally": tally,
        "repairs": {"ways_cut_at_missing_nodes": incomplete, "one_way_gaps_closed": gaps},
        "turn_restrictions": outcomes,
    }
    return SourceLinks(links, bans, summary)


def _open_ways(ways: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """The roads, with `along` and `against` saying which directions may be taken."""
    ways = ways.filter(tag("highway").is_in(list(profile.class_kmh)))
    read = tags_of(ways)
    ways = ways.with_columns(
        along=profile.is_open(read, "forward"), against=profile.is_open(read, "backward")
    )
    details = {
        f"{way}_{name}": value
        for way, direction in zip(("along", "against"), DIRECTIONS, strict=True)
        for name, value in profile.details(read, direction).items()
    }
    ways = ways.select(
        "id", "members", "along", "against",
        road_class=read("highway"),
        name=pl.coalesce(tag("name"), tag("ref")),
        bridge=is_set(read("bridge")),
        tunnel=is_set(read("tunnel")),
        along_kmh=profile.speed_kmh(read, "forward"),
        against_kmh=profile.speed_kmh(read, "backward"),
        along_lanes=lanes(read, "forward", pl.col("against")),
        against_lanes=lanes(read, "backward", pl.col("along")),
        **details,
    ).filter(pl.col("along") | pl.col("against"))  # fmt: skip
    return ways.with_columns(unescape(ways["name"]))


def _located_nodes(ways: pl.DataFrame) -> tuple[pl.DataFrame, int, pl.Series]:
    """Located nodes in runs of two or more, how many ways lack some, and those next to a gap."""
    nodes = way_nodes(ways)
    new_way = pl.col("way").ne_missing(pl.col("way").shift())
    nodes = nodes.filter(new_way | pl.col("node").ne_missing(pl.col("node").shift()))
    missing = pl.col("lon").is_null()
    incomplete = nodes.filter(missing)["way"].unique()
    way = pl.col("way")
    beside_gap = (missing.shift(step) & (way == way.shift(step)) for step in (1, -1))
    border = nodes.filter(pl.any_horizontal(beside_gap))["node"]
    nodes = nodes.with_columns(run=(new_way | missing).cum_sum()).filter(~missing)
    run = pl.col("run")
    nodes = nodes.filter((run == run.shift(1)) | (run == run.shift(-1)))
    return nodes, int(incomplete.is_in(nodes["way"].unique().implode()).sum()), border


def _runs(nodes: pl.DataFrame) -> Lines:
    sizes = nodes["run"].rle().struct["len"].to_numpy()
    return Lines(starts_of(sizes), nodes.select("lon", "lat").to_numpy(order="c"))


def _cut_at_junctions(nodes: pl.DataFrame, stops: pl.Series) -> tuple[pl.DataFrame, Lines]:
    node = nodes["node"]
    lines, first = _runs(nodes).cut((node.is_duplicated() | node.is_in(stops.implode())).to_numpy())
    pieces = pl.DataFrame(
        {
            "way": nodes["way"].gather(first),
            "first": node.gather(first),
            "last": node.gather(first + lines.sizes - 1),
            "length_m": lines.length_m(),
        }
    )
    return pieces.with_row_index("piece"), lines


def _directed(pieces: pl.DataFrame, ways: pl.DataFrame) -> pl.DataFrame:
    """One row for each direction in which a piece may be taken."""
    pieces = pieces.hstack(ways.drop("members")[pieces["way"]])
    directions = [
        pieces.filter(way).select(
            "piece", "length_m", "road_class", "name", "bridge", "tunnel",
            way_id="id", from_node=tail, to_node=head, backwards=pl.lit(way == "against"),
            speed_kmh=f"{way}_kmh", lanes=f"{way}_lanes",
            two_way=pl.col("along") & pl.col("against"), **_details(pieces, way),
        )
        for way, tail, head in (("along", "first", "last"), ("against", "last", "first"))
    ]  # fmt: skip
    return pl.concat(directions).sort("piece", "backwards")


def _details(pieces: pl.DataFrame, way: str) -> dict[str, pl.Expr]:
    """For cycling and walking. `kind` has both sides', so that both end at the same nodes."""
    if "along_facility" not in pieces:
        return {}
    other = "against" if way == "along" else "along"
    kind = pl.col(f"{way}_facility", f"{other}_facility", f"{way}_surface").fill_null("")
    return {
        "facility": pl.col(f"{way}_facility"),
        "surface": pl.col(f"{way}_surface"),
        "climb_m": pl.col(f"{way}_grade").clip(0).abs().fill_null(0) * pl.col("length_m"),
        "kind": pl.concat_str(kind, separator="/"),
    }


def _signals(nodes: pl.DataFrame) -> Floats:
    lit = (tag("highway") == "traffic_signals") | (tag("crossing") == "traffic_signals")
    lit |= tag("crossing:signals") == "yes"
    return nodes.filter(lit).select("lon", "lat").drop_nulls().to_numpy()


def _merged(pieces: pl.DataFrame, lines: Lines) -> tuple[pl.DataFrame, Lines]:
    drawn = lines.take(pieces["piece"].to_numpy().astype(np.int64), pieces["backwards"].to_numpy())
    links, joined = chains.merged(
        pieces.with_columns(pl.col("way_id").cast(pl.String)),
        drawn,
        pl.col("way_id").unique(maintain_order=True).alias("way_ids"),
        pl.col("^(facility|surface)$").first(),
        *[pl.col("climb_m").sum().round(2)]
        * ("climb_m" in pieces and pieces["climb_m"].max() != 0),
    )
    links = links.with_columns(
        pl.col("from_node", "to_node").cast(pl.String),
        joined.wkb(),
        link_id=osm_link_ids(pl.col("way_ids").list.first()),
    )
    return links, joined


def osm_link_ids(way: pl.Expr) -> pl.Expr:
    """WAY:FROM_NODE:TO_NODE, with ":2", ":3"... where several links share all three."""
    name = pl.format("{}:{}:{}", way, "from_node", "to_node")
    copy = pl.int_range(1, pl.len() + 1).over(name)
    return pl.when(copy == 1).then(name).otherwise(pl.format("{}:{}", name, copy))
