"""Candidates: the nearest point to an anchor on each link within its reach."""

import math
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints, Record, Records, record
from viatrace.jit import hot, kernel
from viatrace.road.matching.hmm.anchors import ANCHOR
from viatrace.road.matching.hmm.roads import CELL_M, SEGMENT_M, Grid, Roads

CANDIDATE = record(
    link=np.int32,
    offset_m=np.float32,
    ux=np.float32,  # the link's direction there
    uy=np.float32,
    left_m=np.float32,  # where the anchor is, seen from there
    ahead_m=np.float32,  # zero but at a link's ends and corners
    cost=np.float32,  # of any evidence other than distance
)
MAX_PER_ANCHOR = 256
USUAL_REACH_M = 30.0  # most fixes are this near a road, so a small search settles them


class Candidates(NamedTuple):
    start: Ints  # (anchors + 1,)
    items: Records


def find_candidates(roads: Roads, anchors: Records, most: int = MAX_PER_ANCHOR) -> Candidates:
    """Up to `most` links for each anchor: the nearest ones."""
    # Memory that is never written to is never taken from the system.
    room = len(anchors) * most + 2 * len(roads.links)
    found = Candidates(np.zeros(len(anchors) + 1, np.int64), np.empty(room, CANDIDATE))
    _find(roads.grid, roads.links, anchors, most, np.zeros(len(roads.links), np.int64), found)
    return Candidates(found.start, found.items[: found.start[-1]])


def links_near(
    roads: Roads, x: Floats, y: Floats, reach_m: float, most: int = MAX_PER_ANCHOR
) -> Candidates:
    """The same for bare points."""
    anchors = np.zeros(len(x), ANCHOR)
    anchors["x"], anchors["y"], anchors["reach_m"] = x, y, reach_m
    return find_candidates(roads, anchors, most)


def distance_to_road(roads: Roads, x: Floats, y: Floats, reach_m: float) -> Floats:
    """Metres from each point to the nearest road, or `reach_m` if that is less."""
    distance_m = np.full(len(x), float(reach_m))
    for within_m in sorted({min(USUAL_REACH_M, reach_m), reach_m}):
        far = np.flatnonzero(distance_m == reach_m)
        start, nearest = links_near(roads, x[far], y[far], within_m, 1)
        distance_m[far[np.diff(start) > 0]] = np.hypot(nearest["left_m"], nearest["ahead_m"])
    return distance_m


@kernel
def _find(
    grid: Grid, links: Records, anchors: Records, most: int, slot: Ints, found: Candidates
) -> None:
    for anchor in range(len(anchors)):
        first = found.start[anchor]
        end = _scan_cells(grid, anchors[anchor], slot, found.items, first)
        end = _add_reverses(links, found.items, first, end)
        if end > first + most:
            _nearest_first(found.items, first, end, most)
        found.start[anchor + 1] = min(end, first + most)


@hot
def _squared_m2(candidate: Record) -> float:
    """The squared distance between a candidate and its anchor."""
    return candidate.left_m**2 + candidate.ahead_m**2


@hot
def _scan_cells(grid: Grid, anchor: Record, slot: Ints, items: Records, first: int) -> int:
    """`slot` remembers where each link's candidate is, so that a nearer segment replaces it."""
    end, around_m = first, anchor.reach_m + SEGMENT_M / 2
    west = math.floor((anchor.x - around_m) / CELL_M)
    south = math.floor((anchor.y - around_m) / CELL_M)
    columns = min(grid.columns, math.floor((anchor.x + around_m) / CELL_M) - west + 1)
    rows = min(grid.rows, math.floor((anchor.y + around_m) / CELL_M) - south + 1)
    x, y, reach_m2 = np.float32(anchor.x), np.float32(anchor.y), anchor.reach_m * anchor.reach_m
    west %= grid.columns
    for row in range(south, south + rows):
        cell = row % grid.rows * grid.columns
        # The row's cells up to the grid's edge, then those that wrap round.
        for wrap in range(1 + (west + columns > grid.columns)):
            left = 0 if wrap else west
            right = min(grid.columns, west + columns - wrap * grid.columns)
            for index in range(grid.cell_start[cell + left], grid.cell_start[cell + right]):
                segment = grid.segments[index]
                dx, dy = x - segment.x, y - segment.y
                along_m = dx * segment.ux + dy * segment.uy
                left_m = dy * segment.ux - dx * segment.uy
                on_m = min(max(along_m, np.float32(0)), segment.length_m)
                distance_m2 = left_m * left_m + (along_m - on_m) * (along_m - on_m)
                if distance_m2 > reach_m2:
                    continue
                at = slot[segment.link]
                if not (first <= at < end and items[at].link == segment.link):
                    at = slot[segment.link] = end
                    end += 1
                elif distance_m2 >= _squared_m2(items[at]):
                    continue
                new = items[at]
                new.link, new.offset_m, new.cost = segment.link, segment.along_m + on_m, 0.0
                new.ux = segment.ux
                new.uy = segment.uy
                new.left_m = left_m
                new.ahead_m = along_m - on_m
    return end


@hot
def _add_reverses(links: Records, items: Records, first: int, end: int) -> int:
    for index in range(first, end):
        old = items[index]
        reverse = links[old.link].reverse
        if reverse >= 0 and links[reverse].reverse == old.link:
            new = items[end]
            new.link, new.cost = reverse, 0.0
            new.offset_m = max(0.0, links[reverse].length_m - old.offset_m)
            new.ux, new.uy, new.left_m, new.ahead_m = -old.ux, -old.uy, -old.left_m, -old.ahead_m
            end += 1
    return end


@hot
def _nearest_first(items: Records, first: int, end: int, most: int) -> None:
    for place in range(first, first + most):
        nearest = place
        for other in range(place + 1, end):
            if _squared_m2(items[other]) < _squared_m2(items[nearest]):
                nearest = other
        items[end] = items[place]
        items[place] = items[nearest]
        items[nearest] = items[end]
