"""Simulated riders queue on platforms and board trains until those are full."""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.rail.timetable.arrays import Service, alighting

# A rider gives up after waiting this long, and one who prefers a line takes any after this long.
PATIENCE_S, PICKY_S = 3_600, 480
# How many departures ahead a rider can see that a later train will arrive first.
FORESIGHT = 3


class Legs(NamedTuple):
    """Each rider's legs, in order, and then what became of them."""

    track: Ints
    target: Ints  # the track to alight at
    line: Ints  # the line that the rider prefers, or -1
    walk_s: Floats  # before the leg
    last: Flags
    there_s: Floats  # when the rider reached the platform; given for first legs
    board: Ints  # the call, or -1
    alight: Ints
    missed: Ints
    behind: Ints  # the next leg in the same queue, or -1


class Trainloads(NamedTuple):
    """By call."""

    track: Ints
    run: Ints
    capacity: Floats
    alighted: Ints
    left_behind: Ints


@kernel
def run_trains(
    service: Service,
    calls: Trainloads,
    order: Ints,
    place: Ints,
    legs: Legs,
    firsts: Ints,
    luck: Floats,
) -> None:
    """Make the calls in `order`. `place` is each call's in `service.leaving`, or -1.

    `firsts` are first legs by time of reaching the platform. Riders board in that order, unless
    `luck` holds uniform draws, by which they mingle.
    """
    tracks = len(service.track_start) - 1
    head, tail = np.empty(tracks, np.int64), np.empty(tracks, np.int64)
    for track in range(tracks):
        head[track] = -1
    load = np.zeros(calls.run[-1] + 1, np.int64)
    walking = [(np.inf, -1)]
    entered = draws = 0
    for call in order:
        now_s, track, run = service.departure_s[call], calls.track[call], calls.run[call]
        while entered < len(firsts) and legs.there_s[firsts[entered]] < now_s:
            heappush(walking, (legs.there_s[firsts[entered]], firsts[entered]))
            entered += 1
        while walking[0][0] < now_s:
            _join_queue(legs, head, tail, heappop(walking)[1])
        load[run] -= calls.alighted[call]
        if place[call] < 0:
            continue
        keen, leg = 0, head[track]
        while leg >= 0:
            keen += _wants(service, legs, leg, call, place[call])
            leg = legs.behind[leg]
        leg, head[track] = head[track], -1
        while leg >= 0:
            following = legs.behind[leg]
            if _wants(service, legs, leg, call, place[call]):
                room = calls.capacity[call] - load[run]
                draws += 1
                if room >= 1 and (len(luck) == 0 or luck[draws % len(luck)] * keen < room):
                    alight = alighting(service, call, legs.target[leg])
                    legs.board[leg], legs.alight[leg] = call, alight
                    load[run] += 1
                    calls.alighted[alight] += 1
                    if not legs.last[leg]:
                        legs.there_s[leg + 1] = service.arrival_s[alight] + legs.walk_s[leg + 1]
                        heappush(walking, (legs.there_s[leg + 1], leg + 1))
                else:
                    legs.missed[leg] += 1
                    calls.left_behind[call] += 1
                keen -= 1
            if legs.board[leg] < 0 and now_s - legs.there_s[leg] < PATIENCE_S:
                _join_queue(legs, head, tail, leg)
            leg = following


@hot
def _join_queue(legs: Legs, head: Ints, tail: Ints, leg: int) -> None:
    track = legs.track[leg]
    if head[track] < 0:
        head[track] = leg
    else:
        legs.behind[tail[track]] = leg
    tail[track], legs.behind[leg] = leg, -1


@hot
def _wants(service: Service, legs: Legs, leg: int, call: int, place: int) -> bool:
    """Whether a train serves the rider, is of a line they will take, and is not overtaken."""
    alight = alighting(service, call, legs.target[leg])
    waited_s = service.departure_s[call] - legs.there_s[leg]
    if alight < 0 or waited_s > PATIENCE_S:
        return False
    if legs.line[leg] >= 0 and legs.line[leg] != service.line[call] and waited_s < PICKY_S:
        return False
    for later in range(
        place + 1, min(place + 1 + FORESIGHT, service.track_start[legs.track[leg] + 1])
    ):
        other = alighting(service, service.leaving[later], legs.target[leg])
        if other >= 0 and service.arrival_s[other] < service.arrival_s[alight]:
            return False
    return True
