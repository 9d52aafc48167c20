"""The ways against one-way streets, which the search may take at a cost.

They are links after the network's own, made from its arrays alone.
"""

import numpy as np
import polars as pl

from viatrace.arrays import Ints, ranges
from viatrace.road.network.arrays import Graph, Network, Shapes
from viatrace.road.network.contraflow import reversible
from viatrace.road.network.turns import make_turns, meeting_pairs

# A faster one-way, or one of these classes, is one half of a divided road.
FASTEST_KMH = 70.0
DIVIDED = ["motorway", "motorway_link", "trunk", "trunk_link"]


def breachable(network: Network) -> Ints:
    """The one-way links that a vehicle may be found to drive against."""
    divided = (pl.col("speed_kmh") >= FASTEST_KMH) | pl.col("road_class").is_in(DIVIDED)
    one_way = reversible(network)
    return one_way[~network.links.select(divided.fill_null(False)).to_series().to_numpy()[one_way]]


def shapes_with(shapes: Shapes, against: Ints) -> Shapes:
    """The shapes, then those of `against` drawn from their other ends."""
    sizes, last = np.diff(shapes.start)[against], shapes.start[against + 1] - 1
    vertex = -ranges(-last, sizes)
    along_m = np.repeat(shapes.along_m[last], sizes) - shapes.along_m[vertex]
    return Shapes(
        np.append(shapes.start, shapes.start[-1] + np.cumsum(sizes)),
        np.append(shapes.x, shapes.x[vertex]),
        np.append(shapes.y, shapes.y[vertex]),
        np.append(shapes.along_m, along_m),
    )


def graph_with(graph: Graph, shapes: Shapes, against: Ints) -> Graph:
    """The graph with a link against each of these. `shapes` has them already."""
    own, added = len(graph.tail), len(graph.tail) + np.arange(len(against), dtype=np.int32)
    tail = np.append(graph.tail, graph.head[against])
    head = np.append(graph.head, graph.tail[against])
    reverse = np.append(graph.reverse, against.astype(np.int32))
    reverse[against] = added
    source, target = meeting_pairs(tail, head)
    new = np.maximum(source, target) >= own
    kept = new | (graph.turns.find(source, target) >= 0)  # it has none through a centroid
    source, target, new = source[kept], target[kept], new[kept]

    angle, back, banned = np.empty(len(new)), np.zeros_like(new), np.zeros_like(new)
    angle[~new], back[~new], banned[~new] = graph.turn_angle, graph.turn_back, graph.turn_banned
    back[new] = reverse[source[new]] == target[new]
    leave, arrive = _bearings(shapes)
    angle[new] = np.angle(leave[target[new]] * arrive[source[new]].conj())
    return Graph(
        np.append(graph.length_m, graph.length_m[against]),
        np.append(graph.free_s, graph.free_s[against]),
        tail,
        head,
        reverse,
        make_turns(len(tail), source, target),
        angle,
        back,
        banned,
    )


def _bearings(shapes: Shapes) -> tuple[np.ndarray, np.ndarray]:
    """The direction of each link's first and last segment, as east + i north."""
    place, first, last = shapes.x + 1j * shapes.y, shapes.start[:-1], shapes.start[1:] - 1
    return place[first + 1] - place[first], place[last] - place[last - 1]
