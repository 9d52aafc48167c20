"""The groups of links, and of turns, that borrow from one another."""

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.road.network import Network
from viatrace.road.network.classes import MOTORWAY_RANK, class_ranks, movements

DISTRICT_M, BLOCK_M = 2400.0, 600.0

Groups = dict[str, list[Ints]]


def numbered(*keys: Ints) -> Ints:
    """A number from 0 for each combination of these keys."""
    joint = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        joint = joint * (int(np.ptp(key)) + 1) + (key - key.min())
    return np.unique(joint, return_inverse=True)[1]


def link_groups(network: Network) -> Groups:
    """Ways to group the links. Where one has two groupings they overlap, to leave no seams."""
    graph, links, rank = network.graph, network.links, class_ranks(network)
    fast, kind = (rank == MOTORWAY_RANK).astype(np.int64), _codes(links["road_class"])
    own = np.arange(len(network))
    groups = {
        "rank": [rank],
        "class": [kind],
        "limit": [numbered(kind, _codes(links["speed_kmh"].round()))],
        "node": [graph.tail, graph.head],
        "link": [own],
    }
    if network.shapes is None:
        return groups | {"district": [], "block": [], "street": []}
    tail, head = network.shapes.ends()

    def squares(side_m: float) -> list[Ints]:
        places = ((tail + head) / 2 / side_m + shift for shift in (0, 0.5 + 0.5j))
        return [numbered(fast, *np.floor([p.real, p.imag]).astype(np.int64)) for p in places]

    names = [pl.col(name).cast(pl.String) for name in ("name", "source_id") if name in links]
    street = _codes(links.select(pl.coalesce(*names, "link_id")).to_series())
    quadrants = (np.angle(head - tail) / (np.pi / 2) + shift for shift in (0, 0.5))
    districts = squares(DISTRICT_M)
    return groups | {
        "district": districts,
        "block": squares(BLOCK_M),
        # One direction of a street, within a district.
        "street": [
            numbered(street, district, np.floor(quadrant).astype(np.int64) % 4)
            for district, quadrant in zip(districts, quadrants, strict=True)
        ],
    }


def turn_groups(network: Network) -> Groups:
    """Ways to group the turns: by manoeuvre, by who gives way, by junction and by approach."""
    graph, rank = network.graph, class_ranks(network)
    _, source, target = graph.turns
    node = graph.head[source]
    top_rank = np.zeros(node.max(initial=0) + 1, np.int64)
    np.maximum.at(top_rank, node, rank[source])
    # The links that a turn may have to wait for: all that arrive, but itself and the oncoming one.
    arriving = np.bincount(graph.head)[node] - 1 - (graph.reverse[target] >= 0)
    rivals, minor = arriving.clip(0, 2), (rank[source] < top_rank[node]).astype(np.int64)
    kinds = [numbered(_codes(movements(network)), minor), numbered(rivals, rank[source])]
    if "signals" in network.links:
        lit = network.links["signals"].cast(pl.Float64, strict=False).fill_null(0).to_numpy() > 0
        kinds.append(numbered(lit[source] * 1, lit[target] * 1))
    return {
        "all": [np.zeros(len(node), np.int64)],
        "kind": kinds,
        "junction": [node],
        "approach": [source],
        "turn": [np.arange(len(node))],
    }


def _codes(values: pl.Series) -> Ints:
    return values.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()
