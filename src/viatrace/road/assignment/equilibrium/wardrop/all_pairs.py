"""Skims between every pair of zones, along a cheapest route at given costs."""

import numpy as np

from viatrace.arrays import Flags, Floats
from viatrace.road.assignment.equilibrium.wardrop.hierarchy import LANES, build_hierarchy
from viatrace.road.assignment.equilibrium.wardrop.paths import (
    PairBlock,
    no_paths,
    path_search,
    renew,
    sums_along,
)
from viatrace.road.network.arrays import Graph
from viatrace.road.network.centroids import LinkSets


def cheapest_totals(
    graph: Graph, closed: Flags, ends: tuple[LinkSets, LinkSets], cost: Floats, per_link: Floats
) -> Floats:
    """(vectors, zones, zones) each link vector's total; NaN with no route, or within a zone."""
    first, last = (sets.without(closed) for sets in ends)
    search = path_search(build_hierarchy(graph, closed), first, last, cost)
    count = len(first.start) - 1
    sums = np.full((len(per_link), count**2), np.nan)
    for low in range(0, count, LANES):  # only so many origins' paths are held at once
        origins = np.arange(low, min(low + LANES, count))
        destinations = np.tile(np.arange(count), len(origins))
        start = np.arange(len(origins) + 1) * count
        block = PairBlock(origins, start, destinations, np.zeros(len(destinations)))
        trees = renew(search, block, no_paths(block))[0]
        pairs = low * count + np.flatnonzero(np.diff(trees.start))
        sums[:, pairs] = sums_along(trees.steps, per_link.T.copy())[trees.paths["last"]].T
    sums[:, :: count + 1] = np.nan
    return sums.reshape(-1, count, count)
