"""Trips that start or end on a closed street use the next open one."""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from viatrace.arrays import Flags, Floats, Ints
from viatrace.road.assignment.places import has_ends, node_distances
from viatrace.road.network import Network
from viatrace.road.network.turns import Turns
from viatrace.road.routing.routes import NO_HOUR, Trips
from viatrace.road.routing.shortest import penalised_routes

MOST_MOVED_M = 2000.0  # along the streets; a trip with no open street so near is not made
WALK_MS = 1.3  # which weighs a nearer street against a quicker drive
CANDIDATES = 6  # enough for every way out of the two nearest junctions
POCKET_LINKS = 20  # fewer links than this, cut off together, are no place to move a trip to
_CHUNK = 64  # searches at a time, each of which gives a distance to every node


class MovedTrips(NamedTuple):
    """How many trips start or end elsewhere, and by how many metres in all."""

    trips: float = 0.0
    total_m: float = 0.0

    @classmethod
    def of(cls, trips: Floats, moved_m: Floats) -> Self:
        return cls(float(trips @ (moved_m > 0)), float(trips @ moved_m))

    @property
    def walk_h(self) -> float:
        return self.total_m / WALK_MS / 3600


def moved_ends(
    base: Network, trips: Trips, network: Network, turns: Turns, closed: Flags
) -> tuple[Trips, Floats]:
    """The base's trips on an edited network with these open turns, and the metres that each moved.

    An end moves if its link is closed or gone, or is a one-way link that now leads nowhere or
    that nothing leads to. It is -1 if there is no open street near.
    """
    place = np.append(network.index_of(base.links["link_id"]), -1)
    lost = (place < 0) | closed[place]
    size, base_size = _part_sizes(turns), _part_sizes(base.graph.lawful_turns())
    one_way = np.append((base_size >= POCKET_LINKS) & (base.graph.reverse < 0), False)
    stranded = one_way & (size[place] == 1)
    usable = ~lost & (size[place] >= min(POCKET_LINKS, size.max()))
    ends = np.stack([trips.origin, trips.destination])
    placed = has_ends(trips)
    new, moved_m = np.where(lost[ends], -1, place[ends]), np.zeros(len(trips))
    if not len(rows := np.flatnonzero(placed & (lost | stranded)[ends].any(axis=0))):
        return Trips(new[0], new[1], trips.hour, trips.about), moved_m

    pairs, same = np.unique(ends[:, rows], axis=1, return_inverse=True)
    (starts, start_m), (stops, stop_m) = (
        _candidates(base, links, lost, stranded, usable[:-1], nodes)
        for links, nodes in zip(pairs, (base.graph.tail, base.graph.head), strict=True)
    )
    walk_m = (start_m[:, :, None] + stop_m[:, None, :]).reshape(len(starts), -1)
    origin = place[np.repeat(starts, CANDIDATES, axis=1)]
    destination = place[np.tile(stops, CANDIDATES)]
    near = np.isfinite(walk_m)
    options = Trips(origin[near], destination[near], np.full(near.sum(), NO_HOUR))
    free_s = network.graph.free_s
    routes = penalised_routes(turns, free_s, options)
    cost_s = walk_m / WALK_MS
    cost_s[near] += np.where(routes.sizes > 0, routes.total(free_s), np.inf)
    best = np.arange(len(cost_s)), cost_s.argmin(axis=1)
    arrives = np.isfinite(cost_s[best])[same]
    new[:, rows[arrives]] = np.stack([origin[best], destination[best]])[:, same[arrives]]
    moved_m[rows[arrives]] = walk_m[best][same[arrives]]
    return Trips(new[0], new[1], trips.hour, trips.about), moved_m


def _part_sizes(turns: Turns) -> Ints:
    """(links,) how many links each can both reach and be reached from."""
    _, part = connected_components(turns.matrix(np.ones(len(turns.source))), connection="strong")
    return np.bincount(part)[part]


def _candidates(
    base: Network, links: Ints, lost: Flags, stranded: Flags, usable: Flags, node: Ints
) -> tuple[Ints, Floats]:
    """(links, CANDIDATES) where each end could be, and the metres from its middle to that `node`.

    Infinite metres fill up a row. An end on an open link may stay there.
    """
    graph = base.graph
    distinct, same = np.unique(links, return_inverse=True)
    found = np.repeat(distinct[:, None], CANDIDATES, axis=1)
    away_m = np.full(found.shape, np.inf)
    away_m[~lost[distinct], 0] = 0.0
    moving = np.flatnonzero((lost | stranded)[distinct])
    streets = node_distances(base)
    for rows in np.array_split(moving, 1 + len(moving) // _CHUNK):
        link = distinct[rows]
        sources = np.append(graph.tail[link], graph.head[link])
        reach_m = dijkstra(streets, directed=False, indices=sources, limit=MOST_MOVED_M)
        for row, node_m in zip(rows, np.minimum(*np.split(reach_m, 2)), strict=True):
            near = np.flatnonzero(usable & np.isfinite(node_m)[node])
            first = int(not lost[distinct[row]])
            near = near[np.argsort(node_m[node[near]], kind="stable")[: CANDIDATES - first]]
            span = slice(first, first + len(near))
            found[row, span] = near
            away_m[row, span] = node_m[node[near]] + graph.length_m[distinct[row]] / 2
    return found[same], away_m[same]
