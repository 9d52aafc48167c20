"""Least costs from many origins to everywhere, by a customisable contraction hierarchy.

Links that may all go on the same ways end at one *vertex*: their node, unless a turn is banned
there. The order of elimination is found once. New costs then take one pass over its triangles, and
a group of origins one sweep up the order and one down.
"""

from typing import Any, NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, ranges, starts_of
from viatrace.jit import hot, kernel, step
from viatrace.road.choice.exact.pattern import find_pattern
from viatrace.road.network.arrays import Graph
from viatrace.road.network.centroids import LinkSets
from viatrace.road.network.turns import make_turns

LANES = 16  # origins swept together, which the processor handles as vectors


class Hierarchy(NamedTuple):
    """Vertex `v` has shortcuts `start[v] : start[v + 1]`, to and from later vertices."""

    start: Ints
    later: Ints  # (shortcuts,) rising within a vertex
    slot: Ints  # (arcs,) each arc's place among the upward shortcuts and then the downward
    arc_link: Ints
    vertex: Ints  # (links,) where each ends
    before_start: Ints  # (links + 1,) the vertices from which each link may be entered ...
    before: Ints
    into_start: Ints  # (vertices + 1,) and the links that end at each vertex
    into: Ints


def build_hierarchy(graph: Graph, closed: Flags) -> Hierarchy:
    turns = graph.lawful_turns(closed)
    links, nodes = turns.links, graph.nodes
    exits = np.diff(turns.start)
    free = exits == np.bincount(graph.tail[~closed], minlength=nodes)[graph.head]
    key = np.where(exits == 0, -1, np.where(free, graph.head, nodes + np.arange(links)))
    _, example, vertex = np.unique(key, return_index=True, return_inverse=True)
    tail = np.repeat(np.arange(len(example)), exits[example])
    link = turns.target[ranges(turns.start[example], exits[example])]
    onward = (exits[link] > 0) & (vertex[link] != tail)
    joined, arc = np.unique(tail[onward] * len(example) + vertex[link[onward]], return_inverse=True)
    pattern = find_pattern(make_turns(len(example), *np.divmod(joined, len(example))))
    vertex, tail = pattern.node[vertex], pattern.node[tail]
    arrays = (
        *(pattern.start, pattern.ancestor, pattern.slot[arc], link[onward], vertex),
        *(starts_of(np.bincount(link, minlength=links)), tail[np.argsort(link, kind="stable")]),
        *(starts_of(np.bincount(vertex)), np.argsort(vertex, kind="stable")),
    )
    # Unsigned indices spare the kernels a test for negative ones.
    unsigned: list[Any] = [array.astype(np.uint32) for array in arrays]
    return Hierarchy(*unsigned)


@kernel
def customise(hierarchy: Hierarchy, cost: Floats) -> Floats:
    """(2, shortcuts) the cost of each, upward and downward."""
    start, later = hierarchy.start, hierarchy.later
    both = np.full(2 * len(later), np.inf)
    for arc, slot in enumerate(hierarchy.slot):
        both[slot] = min(both[slot], cost[hierarchy.arc_link[arc]])
    up, down = both[: len(later)], both[len(later) :]
    for vertex in range(len(start) - 1):
        for low in range(start[vertex], start[vertex + 1]):
            across = np.int64(start[later[low]])
            for high in range(low + 1, start[vertex + 1]):
                while later[across] != later[high]:
                    across += 1
                up[across] = min(up[across], down[low] + up[high])
                down[across] = min(down[across], down[high] + up[low])
    return both.reshape(2, len(later))


@step
def sweep(
    hierarchy: Hierarchy,
    shortcuts: Floats,
    cost: Floats,
    first: LinkSets,
    origins: Ints,
    least: Floats,
) -> None:
    """Fill `least`, (vertices, LANES), with the costs from each origin's first links."""
    start, later = hierarchy.start, hierarchy.later
    reached, best = np.zeros(len(least), np.bool_), np.empty(least.shape[1])
    least.fill(np.inf)
    for lane, origin in enumerate(origins):
        for link in first.link[first.start[origin] : first.start[origin + 1]]:
            vertex = hierarchy.vertex[link]
            least[vertex, lane], reached[vertex] = min(least[vertex, lane], cost[link]), True
    for vertex in range(len(least)):
        if reached[vertex]:
            for k in range(start[vertex], start[vertex + 1]):
                reached[later[k]] = True
                _lower(least[later[k]], least[vertex], shortcuts[0, k])
    for vertex in range(len(least) - 1, -1, -1):
        best.fill(np.inf)
        for k in range(start[vertex], start[vertex + 1]):
            _lower(best, least[later[k]], shortcuts[1, k])
        _lower(least[vertex], best, 0.0)


@hot
def _lower(costs: Floats, others: Floats, added: float) -> None:
    for lane in range(len(costs)):
        offered = others[lane] + added
        costs[lane] = offered if offered < costs[lane] else costs[lane]


@hot
def cheapest_entry(hierarchy: Hierarchy, least: Floats, lane: int, link: int) -> tuple[float, int]:
    """The least cost to the start of a link, and the vertex from which it is then entered."""
    best, found = np.inf, 0
    for k in range(hierarchy.before_start[link], hierarchy.before_start[link + 1]):
        if least[hierarchy.before[k], lane] < best:
            best, found = least[hierarchy.before[k], lane], hierarchy.before[k]
    return best, found
