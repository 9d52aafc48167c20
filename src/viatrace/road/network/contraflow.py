"""Mends to a map that a fleet contradicts: links added against one-ways, and bans lifted."""

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.road.network.arrays import Network
from viatrace.road.network.build import rebuilt
from viatrace.road.network.centroids import with_ends_turned
from viatrace.road.network.gradients import CLIMB, with_grades_facing
from viatrace.road.network.lines import reversed_wkb

AGAINST = "against_link_id"
"""The column that names the one-way link which an added link reverses."""
UNMENDED = "wrong_way"
"""In a match's links, it marks those that only breaches drove. They are no part of the network."""


def with_contraflow(network: Network, one_way: Ints) -> Network:
    """The network with a link `ID:r` against each of these, after its own links."""
    if not len(one_way):
        return network
    return rebuilt(network, links_with_contraflow(network, one_way), network.bans())


def links_with_contraflow(network: Network, one_way: Ints) -> pl.DataFrame:
    """The links table of `with_contraflow`."""
    if not len(one_way):
        return network.links
    links = network.links[one_way]
    added = links.with_columns(
        pl.col("link_id").alias(AGAINST),
        link_id=pl.col("link_id") + ":r",
        from_node="to_node",
        to_node="from_node",
        geometry=reversed_wkb(links["geometry"]),
    )
    added = with_ends_turned(added, pl.lit(True))
    if network.profile.active and CLIMB in added:  # what the one-way descends is not known
        added = added.with_columns(pl.lit(0, added[CLIMB].dtype).alias(CLIMB))
    both = pl.concat([network.links, added], how="diagonal_relaxed")
    return with_grades_facing(both, np.arange(len(both)) >= len(network))


def reversible(network: Network) -> Ints:
    """The one-way links that could be given a link against them. A connector is no street."""
    ids = network.links["link_id"]
    taken = ids.is_in(ids.filter(ids.str.ends_with(":r")).str.strip_suffix(":r").implode())
    return np.flatnonzero((network.graph.reverse < 0) & ~taken.to_numpy() & ~network.connectors)


def with_mends(network: Network, one_ways: pl.Series, turns: pl.DataFrame) -> Network:
    """The network with those of these one-ways made two-way, and of these bans lifted, that it has.

    `turns` has `from_link` and `to_link`. If nothing changes, it is the very same network.
    """
    rows: Ints = np.empty(0, np.int64)
    if len(one_ways) and network.shapes is not None:
        rows = np.intersect1d(network.index_of(one_ways), reversible(network))
    bans, key = network.bans(), pl.struct("from_link", "to_link")
    before = bans["mended"] if "mended" in bans else pl.lit(False)
    listed = key.is_in(turns.select(key).to_series().implode())
    if not len(rows) and not bans.select((listed & ~before).any()).item():
        return network
    links = links_with_contraflow(network, rows)
    return rebuilt(network, links, bans.with_columns(mended=listed | before))


def lawful_links(links: pl.DataFrame) -> pl.DataFrame:
    """A match's links without those that only breaches drove."""
    if AGAINST not in links or links.schema.get(UNMENDED) != pl.Boolean:
        return links
    links = links.filter(~pl.col(UNMENDED)).drop(UNMENDED)
    return links if links[AGAINST].count() else links.drop(AGAINST)


def mended_like(network: Network, links: pl.DataFrame, bans: pl.DataFrame | None) -> Network:
    """The network with the mends that another copy of it has, such as a match's."""
    links = lawful_links(links)
    one_ways = links[AGAINST].drop_nulls() if AGAINST in links else pl.Series(dtype=pl.String)
    lifted = bans.filter("mended") if bans is not None and "mended" in bans else None
    if lifted is None and one_ways.is_empty():
        return network
    return with_mends(network, one_ways, network.bans().clear() if lifted is None else lifted)
