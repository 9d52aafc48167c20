"""The cheapest ways on from a link. They are cached, as one link is a candidate for many fixes."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Records, record
from viatrace.jit import hot
from viatrace.road.routing.heap import HEAP_ENTRY, pop, push

# From the end of the source link to the start of `link`.
WAY = record(
    link=np.int32,
    cost=np.float32,
    metres=np.float32,
    free_s=np.float32,
    turn_cost=np.float32,
    turns=np.int32,
)
_CACHED = record(era=np.int64, first=np.int32, end=np.int32, radius_m=np.float32)
_REACHED = record(search=np.int64, way=np.int32)
_COUNTS = record(era=np.int64, search=np.int64, ways=np.int64)
ROOM = 1 << 18
# Searching a little further than asked spares another search at the next fix.
SPARE_M = 40.0


class Ways(NamedTuple):
    items: Records
    cached: Records  # (links,) where each source's ways are, if its era is the present one
    reached: Records  # (links,)
    heap: Records
    counts: Records  # (1,)


def new_ways(links: int, turns: int) -> Ways:
    return Ways(
        items=np.empty(ROOM + links, WAY),
        cached=np.zeros(links, _CACHED),
        reached=np.zeros(links, _REACHED),
        heap=np.empty(turns + 2, HEAP_ENTRY),
        counts=np.zeros(1, _COUNTS),
    )


@hot
def forget(ways: Ways) -> None:
    """Begin a new era, so that one trip's ways do not depend on the trips before it."""
    ways.counts[0].era += 1
    ways.counts[0].ways = 0


@hot
def ways_from(
    links: Records, turns: Records, ways: Ways, source: int, radius_m: float
) -> tuple[int, int]:
    """The range of `ways.items` that has every link starting within `radius_m`, and some more."""
    cached, counts = ways.cached[source], ways.counts[0]
    if cached.era != counts.era or cached.radius_m < radius_m:
        if counts.ways >= ROOM:
            forget(ways)
        cached.era, cached.first, cached.radius_m = counts.era, counts.ways, radius_m + SPARE_M
        _search(links, turns, ways, source, cached.radius_m)
        cached.end = counts.ways
    return cached.first, cached.end


@hot
def _search(links: Records, turns: Records, ways: Ways, source: int, radius_m: float) -> None:
    """Dijkstra's search, by the HMM's costs of metres and turns."""
    counts, size = ways.counts[0], 0
    counts.search += 1
    link, cost, metres, free_s, turn_cost, count = source, 0.0, 0.0, 0.0, 0.0, 0
    while True:
        for turn in range(links[link].first_turn, links[link].end_turn):
            onto, added = turns[turn].onto, turns[turn].cost
            reached = ways.reached[onto]
            if reached.search != counts.search:
                reached.search, reached.way = counts.search, counts.ways
                counts.ways += 1
            elif ways.items[reached.way].cost <= np.float32(cost + added):
                continue
            way = ways.items[reached.way]
            way.link, way.cost, way.metres, way.free_s = onto, cost + added, metres, free_s
            way.turn_cost, way.turns = turn_cost + added, count + 1
            if metres + links[onto].length_m <= radius_m and size + 1 < len(ways.heap):
                size = push(ways.heap, size, float(way.cost), int(reached.way))
        while size and ways.heap[0].key > ways.items[ways.heap[0].item].cost:
            size = pop(ways.heap, size)  # a cheaper way has been found since
        if not size:
            return
        way = ways.items[ways.heap[0].item]
        size = pop(ways.heap, size)
        link, road = way.link, links[way.link]
        cost, metres = way.cost + road.rate * road.length_m, way.metres + road.length_m
        free_s = way.free_s + road.length_m / road.speed_ms
        turn_cost, count = way.turn_cost, way.turns
