"""An edited copy of a network, with what saving and reading a table of links loses put back."""

from pathlib import Path

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.io.tables.sources import OSM, suffix
from viatrace.road.network.arrays import Network
from viatrace.road.network.build import rebuilt
from viatrace.road.network.contraflow import AGAINST, UNMENDED, mended_like
from viatrace.road.network.likeness import same_links, shares_links
from viatrace.road.network.profiles.profile import is_set

# What rounding in a saved table can move a figure by, besides a thousandth of it.
ROUNDING = {"length_m": 0.5, "speed_kmh": 0.051}


def completed(copy: Network, own: Network) -> Network:
    """With the original's mends, and its turn bans if the copy has no way to state any."""
    known, bans = same_links(own, copy), own.bans()
    if shares_links(len(own), known):
        silent = copy.bans().is_empty() and not any(suffix(Path(f)) in OSM for f in copy.files)
        copy = rebuilt(copy, _restored(copy, own, known), bans if silent else copy.bans())
        known = same_links(own, copy)
    if not own.mends:
        return copy
    same = copy.links["link_id"].filter(known >= 0).implode()
    mends = own.links.filter(pl.col(AGAINST).is_in(same)) if AGAINST in own.links else own.links
    return mended_like(copy, mends, bans.filter(pl.col("from_link").is_in(same)))


def _restored(copy: Network, own: Network, known: Ints) -> pl.DataFrame:
    """The links, with the original's own figures wherever they differ only by the round trip."""
    links, was, same = copy.links, own.links[known.clip(0)], pl.Series(known >= 0)
    kept = {
        name: same & pl.Series(np.isclose(links[name], was[name], 1e-3, rounding))
        for name, rounding in ROUNDING.items()
    }
    if "geometry" in links and "geometry" in was:
        kept["geometry"] = same
    if copy.summary.get("repairs", {}).get("nodes_merged"):  # such as those across a bollard
        nodes = [pl.concat([of["from_node"], of["to_node"]]).implode() for of in (links, was)]
        for end in ("from_node", "to_node"):
            if (links[end] == was[end]).filter(same).mean() > 0.5:  # type: ignore[operator]
                kept[end] = same & ~was[end].is_in(nodes[0]) & links[end].is_in(nodes[1])
    links = links.with_columns(was[name].zip_with(mask, links[name]) for name, mask in kept.items())
    if UNMENDED not in links:
        return links
    # A match's links include those that only breaches drove.
    breach = is_set(pl.col(UNMENDED)) & pl.col("link_id").str.ends_with(":r") & ~same
    return links.filter(~breach).drop(UNMENDED)
