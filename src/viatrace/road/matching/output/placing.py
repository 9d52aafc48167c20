"""Placing each fix along its path, never backwards, which gives the time spent on every link."""

import math
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, Record, Records, record
from viatrace.jit import hot, kernel
from viatrace.road.matching.hmm.anchors import Anchors
from viatrace.road.matching.hmm.costs import Costs
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.output.trimming import trim
from viatrace.road.matching.paths import Paths
from viatrace.road.network.arrays import Shapes
from viatrace.road.traces.trips import Status, Traces

POINT = record(
    status=np.int8,
    link=np.int32,
    offset_m=np.float64,
    left_m=np.float32,  # from the road to the fix
    weight=np.float32,  # as evidence of noise: the fixes of one anchor share one vote
)
# A vehicle that stands this long, this little past a junction, is really queueing before it.
QUEUE_S = 8.0
STOP_LINE_M, QUEUE_SIGMAS = 7.0, 0.8
ROLLING_MS = 8.0  # the time to pass at this speed is not standing
# Between its neighbours, a fix strays from steady driving by this, times both steps' seconds.
SWAY_MS2 = 0.3


class Placed(NamedTuple):
    points: Records  # one per fix
    legs: Records


class _Piece(NamedTuple):
    """Scratch for the matched fixes of one piece."""

    fix: Ints
    along_m: Floats
    sigma_m: Floats  # zero for a fix that a matcher has placed itself
    pooled_m: Floats
    pooled: Ints


def place(roads: Roads, trips: Traces, anchors: Anchors, paths: Paths, trim_m: Floats) -> Placed:
    """Place the fixes of matched anchors. Per trip, end links driven under `trim_m` are dropped."""
    points = np.zeros(len(trips.fixes), POINT)
    points["status"], points["link"] = Status.OFF_NETWORK, -1
    longest = np.diff(trips.start).max(initial=0)
    piece = _Piece(*(np.empty(longest, kind) for kind in (np.int64, float, float, float, np.int64)))
    driven = np.ones(len(paths.legs), np.bool_)
    _place(
        roads.shapes,
        roads.links,
        trips.fixes,
        anchors.items,
        paths,
        trim_m,
        roads.costs,
        piece,
        points,
        driven,
    )
    parked = anchors.parked()
    if parked.any():
        driven &= ~parked[paths.legs["trip"]]
        still = np.repeat(parked, np.diff(trips.start))
        points["status"][still], points["link"][still] = Status.PARKED, -1
    return Placed(points, paths.legs.compress(driven))


@kernel
def _place(
    shapes: Shapes,
    links: Records,
    fixes: Records,
    anchors: Records,
    paths: Paths,
    trim_m: Floats,
    costs: Costs,
    piece: _Piece,
    points: Records,
    driven: Flags,
) -> None:
    legs, anchor, end = paths.legs, 0, 0
    while end < len(legs):
        first, end = end, _measure_piece(legs, end)
        count = 0
        while anchor < len(anchors) and paths.leg[anchor] < end:
            if paths.leg[anchor] >= 0:
                count = _project_anchor(
                    shapes, fixes, anchors, paths, anchor, first, end, piece, count, points
                )
            anchor += 1
        _smooth(fixes, piece, count)
        _never_backwards(piece, count)
        _hold_queues(fixes, legs, first, end, piece, count)
        begin_m, finish_m = piece.along_m[0], piece.along_m[count - 1]
        low, high = trim(legs, first, end, begin_m, finish_m, trim_m[legs[first].trip], costs)
        for leg in range(first, end):
            driven[leg] = low <= leg < high
        legs[low].trimmed_m = 0.0
        for leg in range(first, end):
            legs[low].trimmed_m += (legs[leg].to_m - legs[leg].from_m) * (not driven[leg])
        _assign_and_time(links, fixes, legs, low, high, piece, count, points)


@hot
def _measure_piece(legs: Records, first: int) -> int:
    leg, along_m = first, 0.0
    while leg == first or (leg < len(legs) and not legs[leg].begins):
        legs[leg].start_m = along_m - legs[leg].from_m
        along_m = legs[leg].start_m + legs[leg].to_m
        leg += 1
    return leg


@hot
def vertex_before(shapes: Shapes, link: int, offset_m: float) -> int:
    """The first vertex of the segment that holds a place on a link."""
    low, high = shapes.start[link], shapes.start[link + 1] - 2
    while low < high:
        middle = (low + high + 1) // 2
        if shapes.along_m[middle] <= offset_m:
            low = middle
        else:
            high = middle - 1
    return low


@hot
def _project_anchor(
    shapes: Shapes,
    fixes: Records,
    anchors: Records,
    paths: Paths,
    index: int,
    first: int,
    end: int,
    piece: _Piece,
    count: int,
    points: Records,
) -> int:
    """Find the nearest place to each of an anchor's fixes, on the path around the anchor."""
    anchor, legs, leg = anchors[index], paths.legs, paths.leg[index]
    centre_m = legs[leg].start_m + paths.offset_m[index]
    sigma_m = math.sqrt(anchor.white_m2 + anchor.drift_m2)
    for fix in range(anchor.first_fix, anchor.first_fix + anchor.fixes):
        from_anchor_m = math.sqrt((fixes[fix].x - anchor.x) ** 2 + (fixes[fix].y - anchor.y) ** 2)
        low_m = centre_m - 1.5 * from_anchor_m - 2 * sigma_m
        high_m = centre_m + 1.5 * from_anchor_m + sigma_m
        near = leg
        while near > first and legs[near].start_m + legs[near].from_m > low_m:
            near -= 1
        piece.fix[count], piece.along_m[count] = fix, centre_m
        _project_fix(shapes, fixes[fix], legs, near, end, low_m, high_m, piece, count, points[fix])
        points[fix].weight, piece.sigma_m[count] = 1 / anchor.fixes, math.sqrt(anchor.white_m2)
        if anchor.scatter_m2:  # a stand's fixes say nothing of the noise in motion, or of movement
            points[fix].weight, piece.along_m[count] = 0.0, centre_m
        count += 1
    return count


@hot
def _project_fix(
    shapes: Shapes,
    fix: Record,
    legs: Records,
    first: int,
    end: int,
    low_m: float,
    high_m: float,
    piece: _Piece,
    at: int,
    point: Record,
) -> None:
    least = np.inf
    for index in range(first, end):
        leg = legs[index]
        from_m, to_m = max(leg.from_m, low_m - leg.start_m), min(leg.to_m, high_m - leg.start_m)
        if leg.start_m + leg.from_m > high_m:
            break
        for vertex in range(
            vertex_before(shapes, leg.link, from_m), shapes.start[leg.link + 1] - 1
        ):
            begin_m, finish_m = shapes.along_m[vertex], shapes.along_m[vertex + 1]
            if begin_m > to_m:
                break
            if finish_m <= begin_m:
                continue
            ux = (shapes.x[vertex + 1] - shapes.x[vertex]) / (finish_m - begin_m)
            uy = (shapes.y[vertex + 1] - shapes.y[vertex]) / (finish_m - begin_m)
            dx, dy = fix.x - shapes.x[vertex], fix.y - shapes.y[vertex]
            ideal_m, left_m = begin_m + dx * ux + dy * uy, dy * ux - dx * uy
            on_m = min(max(ideal_m, begin_m, from_m), finish_m, to_m)
            if left_m**2 + (ideal_m - on_m) ** 2 < least:
                least = left_m**2 + (ideal_m - on_m) ** 2
                piece.along_m[at], point.left_m = leg.start_m + on_m, left_m


@hot
def _smooth(fixes: Records, piece: _Piece, count: int) -> None:
    """Draw each fix towards steady driving between its neighbours, as far as its noise warrants."""
    before_m = piece.along_m[0]
    for at in range(1, count - 1):
        since_s = fixes[piece.fix[at]].time_s - fixes[piece.fix[at - 1]].time_s
        until_s = fixes[piece.fix[at + 1]].time_s - fixes[piece.fix[at]].time_s
        steady_m = (before_m * until_s + piece.along_m[at + 1] * since_s) / (since_s + until_s)
        variance, before_m = piece.sigma_m[at] ** 2, piece.along_m[at]
        gain = variance / (1.5 * variance + (SWAY_MS2 * since_s * until_s) ** 2)
        piece.along_m[at] += gain * (steady_m - before_m)


@hot
def _hold_queues(
    fixes: Records, legs: Records, first: int, end: int, piece: _Piece, count: int
) -> None:
    """Keep a standing vehicle before the junction that it cannot be told from."""
    low = high = 0
    along_m, sigma_m = piece.along_m, piece.sigma_m
    for leg in range(first, end - 1):
        line_m = legs[leg].start_m + legs[leg].to_m
        while low < count and along_m[low] < line_m - STOP_LINE_M - QUEUE_SIGMAS * sigma_m[low]:
            low += 1
        while high < count and along_m[high] < line_m + STOP_LINE_M + QUEUE_SIGMAS * sigma_m[high]:
            high += 1
        if high - low < 2 or sigma_m[high - 1] == 0:
            continue
        near_s = fixes[piece.fix[high - 1]].time_s - fixes[piece.fix[low]].time_s
        middle_m = along_m[(low + high) // 2]
        nearest = middle_m - line_m <= (legs[leg + 1].to_m - legs[leg + 1].from_m) / 2
        if nearest and near_s >= QUEUE_S + 2 * QUEUE_SIGMAS * sigma_m[low] / ROLLING_MS:
            for at in range(low, high):
                along_m[at] = min(along_m[at], line_m)
            low = high


@hot
def _never_backwards(piece: _Piece, count: int) -> None:
    """The nearest rising sequence, by pooling adjacent violators."""
    pools = 0
    for at in range(count):
        mean_m, size = piece.along_m[at], 1
        while pools and piece.pooled_m[pools - 1] > mean_m:
            pools -= 1
            size += piece.pooled[pools]
            mean_m += (piece.pooled_m[pools] - mean_m) * piece.pooled[pools] / size
        piece.pooled_m[pools], piece.pooled[pools] = mean_m, size
        pools += 1
    at = 0
    for pool in range(pools):
        for _ in range(piece.pooled[pool]):
            piece.along_m[at] = piece.pooled_m[pool]
            at += 1


@hot
def _assign_and_time(
    links: Records,
    fixes: Records,
    legs: Records,
    first: int,
    end: int,
    piece: _Piece,
    count: int,
    points: Records,
) -> None:
    """Give each fix its link. Time between two fixes is shared out as free-flow time is."""
    for leg in range(first, end):
        legs[leg].fixes = 0
    leg, offset_m, time_s = first, legs[first].from_m, fixes[piece.fix[0]].time_s
    legs[first].enter_s = time_s
    for at in range(count):
        left, free_s, from_m = leg, 0.0, offset_m
        while leg + 1 < end and piece.along_m[at] > legs[leg].start_m + legs[leg].to_m + 1e-6:
            free_s += (legs[leg].to_m - from_m) / links[legs[leg].link].speed_ms
            legs[leg].leave_s = free_s  # since the last fix, until it is scaled below
            leg += 1
            from_m = legs[leg].from_m
        offset_m = min(max(piece.along_m[at] - legs[leg].start_m, from_m), legs[leg].to_m)
        free_s += (offset_m - from_m) / links[legs[leg].link].speed_ms
        now_s = fixes[piece.fix[at]].time_s
        for passed in range(left, leg):
            share = legs[passed].leave_s / max(free_s, 1e-9)
            legs[passed].leave_s = legs[passed + 1].enter_s = time_s + share * (now_s - time_s)
        point, time_s = points[piece.fix[at]], now_s
        point.status, point.link, point.offset_m = Status.MATCHED, legs[leg].link, offset_m
        legs[leg].fixes += 1
    legs[leg].leave_s = time_s
