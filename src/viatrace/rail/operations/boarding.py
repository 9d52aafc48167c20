"""Riders with given entry times, walks and routes queue on platforms, and board until trains fill.

Nothing here is random, and nothing depends on where the riders came from: a simulation draws them,
and they may as well be inferred from taps.
"""

from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.rail.timetable.arrays import Service, Timetable, alighting

# A rider gives up when no train, not even a full one, has come for this long. One who prefers a
# line takes any after this long.
PATIENCE_S, PICKY_S = 3_600, 480
# How many departures ahead a rider can see that a later train will arrive first.
FORESIGHT = 3
# Trains are run for this long after the last rider enters.
LAST_JOURNEY_S = 6 * 3_600
# Draws by which riders mingle. A prime, so that they repeat out of step with the trains.
LUCK_DRAWS = 100_003
# What sums of weights may be out by.
ROUNDING = 1e-6


class Riders(NamedTuple):
    """What riders set out to do. A leg is a walk, and a ride from one track to another."""

    tap_in_s: Floats  # by rider
    leg_start: Ints  # by rider: the span of legs, which is not empty
    walk_s: Floats  # by leg
    track: Ints  # by leg; -1 if no train goes that way
    target: Ints  # by leg: the track to alight at
    line: Ints  # by leg: the line that the rider prefers, or -1


class Boardings(NamedTuple):
    """Each train that a rider took, in order. A leg has several if its rider was tipped out."""

    leg: Ints
    board: Ints  # call
    alight: Ints  # call
    there_s: Floats  # when the rider reached the platform
    missed: Ints  # trains that left the rider behind
    left_s: Floats  # from the first of those until the rider left


class Travel(NamedTuple):
    boardings: Boardings
    """Those of riders who later gave up are among them."""
    arrival_s: Floats
    """By rider: when the last train arrived, or NaN for one who gave up."""
    left_behind: Floats
    """By call."""


def board_trains(
    timetable: Timetable,
    riders: Riders,
    *,
    turns_short: Flags | None = None,
    luck: Floats | None = None,
    weight: Floats | None = None,
) -> Travel:
    """Run the timetable's trains, with its capacities, through the riders.

    At a call that `turns_short`, all aboard are tipped out without warning, and wait there for the
    next train. Riders board in order of arrival, unless `luck` holds uniform draws to mingle by.
    Each takes the room of their `weight`, or else of one.
    """
    service, count, size = timetable.service, timetable.calls.height, len(riders.track)
    place = np.full(count, -1)
    place[service.leaving] = np.arange(len(service.leaving))
    ends = np.append([] if turns_short is None else np.flatnonzero(turns_short), count)
    calls = _Calls(
        timetable.track,
        timetable.run,
        timetable.capacity,
        place,
        ends[np.searchsorted(ends, np.arange(count), "right")].astype(np.int64),
        *np.zeros((2, count)),
    )
    firsts, lasts = riders.leg_start[:-1], riders.leg_start[1:] - 1
    last, there_s = np.zeros(size, bool), np.zeros(size)
    last[lasts], there_s[firsts] = True, riders.tap_in_s + riders.walk_s[firsts]
    legs = _Legs(
        riders.track.astype(np.int32),
        riders.target.astype(np.int32),
        riders.line.astype(np.int32),
        riders.walk_s.astype(np.float64, copy=False),
        last,
        np.ones(size) if weight is None else np.repeat(weight, np.diff(riders.leg_start)),
        np.full(size, float(PATIENCE_S)),
        there_s,
        np.zeros(size),
        *np.full((4, size), [[-1], [-1], [0], [-1]], np.int32),
    )
    order = np.flatnonzero(
        (service.departure_s >= riders.tap_in_s.min(initial=np.inf))
        & (service.departure_s < riders.tap_in_s.max(initial=0) + LAST_JOURNEY_S)
    )
    order = order[np.argsort(service.departure_s[order], kind="stable")]
    firsts = firsts[np.argsort(there_s[firsts], kind="stable")]
    luck = np.empty(0) if luck is None else luck
    tipped = _run_trains(service, calls, order, legs, firsts, luck)

    done = np.flatnonzero(legs.board >= 0)
    parts = np.array(tipped).reshape(-1, len(Boardings._fields))
    parts = parts[np.argsort(parts[:, 0], kind="stable")].T
    places = np.searchsorted(done, parts[0])
    whole = (getattr(legs, name)[done] if name != "leg" else done for name in Boardings._fields)
    boardings = Boardings._make(np.insert(b, places, a) for a, b in zip(parts, whole, strict=True))
    arrival_s = np.where(legs.board[lasts] >= 0, service.arrival_s[legs.alight[lasts]], np.nan)
    return Travel(boardings, arrival_s, calls.left_behind)


class _Legs(NamedTuple):
    """By leg: where it leads, and how far the rider has got."""

    track: Ints
    target: Ints
    line: Ints
    walk_s: Floats
    last: Flags
    weight: Floats
    patience_s: Floats
    there_s: Floats
    left_s: Floats  # until the rider boards, when they were first refused
    board: Ints  # the call, or -1
    alight: Ints
    missed: Ints
    behind: Ints  # the next leg in the same queue, or -1


class _Calls(NamedTuple):
    """By call."""

    track: Ints
    run: Ints
    capacity: Floats
    place: Ints  # in `service.leaving`, or -1
    farthest: Ints  # the next call at which a train turns short
    alighted: Floats
    left_behind: Floats


@kernel
def _run_trains(
    service: Service, calls: _Calls, order: Ints, legs: _Legs, firsts: Ints, luck: Floats
) -> list[tuple[int, int, int, float, int, float]]:
    """Make the calls in `order`, and return the `Boardings` that ended in a short turn.

    `firsts` are first legs, by time of reaching the platform.
    """
    tracks = len(service.track_start) - 1
    head, tail = np.full(tracks, -1, np.int64), np.empty(tracks, np.int64)
    load = np.zeros(calls.run[-1] + 1)
    walking, tipped = [(np.inf, -1)], [(0, 0, 0, 0.0, 0, 0.0)][:0]
    entered = draws = 0
    for call in order:
        now_s, track, run = service.departure_s[call], calls.track[call], calls.run[call]
        while entered < len(firsts) and legs.there_s[firsts[entered]] < now_s:
            heappush(walking, (legs.there_s[firsts[entered]], firsts[entered]))
            entered += 1
        while walking[0][0] < now_s:
            _join_queue(legs, head, tail, heappop(walking)[1])
        load[run] -= calls.alighted[call]
        if calls.place[call] < 0:
            continue
        keen, leg = 0.0, head[track]
        while leg >= 0 and len(luck):
            keen += legs.weight[leg] * _wants(service, calls, legs, leg, call)
            leg = legs.behind[leg]
        following, head[track] = head[track], -1
        while following >= 0:
            leg, following = following, np.int64(legs.behind[following])
            boards, weight = _wants(service, calls, legs, leg, call), legs.weight[leg]
            if boards:
                room = calls.capacity[call] - load[run]
                boards = room > max(weight - ROUNDING, ROUNDING)
                boards &= len(luck) == 0 or luck[draws % len(luck)] * keen < room
                if not legs.missed[leg]:
                    legs.left_s[leg] = now_s
                if not boards:
                    legs.patience_s[leg] = now_s - legs.there_s[leg] + PATIENCE_S
                legs.missed[leg] += not boards
                calls.left_behind[call] += weight * (not boards)
                keen, draws = keen - weight, draws + 1
            if not boards:
                if now_s - legs.there_s[leg] < legs.patience_s[leg]:
                    _join_queue(legs, head, tail, leg)
                continue
            wanted = alighting(service, call, legs.target[leg])
            alight = min(wanted, calls.farthest[call])
            load[run] += weight
            calls.alighted[alight] += weight
            legs.left_s[leg] = left_s = now_s - legs.left_s[leg]
            if alight < wanted:
                missed = int(np.int64(legs.missed[leg]))
                tipped.append((leg, call, alight, legs.there_s[leg], missed, left_s))
                legs.track[leg], legs.missed[leg] = calls.track[alight], 0
                legs.there_s[leg] = service.arrival_s[alight]
                heappush(walking, (legs.there_s[leg], leg))
                continue
            legs.board[leg], legs.alight[leg] = call, alight
            if not legs.last[leg]:
                legs.there_s[leg + 1] = service.arrival_s[alight] + legs.walk_s[leg + 1]
                heappush(walking, (legs.there_s[leg + 1], leg + 1))
    return tipped


@hot
def _join_queue(legs: _Legs, head: Ints, tail: Ints, leg: int) -> None:
    track = legs.track[leg]
    if track < 0:
        return
    if head[track] < 0:
        head[track] = leg
    else:
        legs.behind[tail[track]] = leg
    tail[track], legs.behind[leg] = leg, -1


@hot
def _wants(service: Service, calls: _Calls, legs: _Legs, leg: int, call: int) -> bool:
    """Whether a train serves the rider, is of a line they will take, and is not overtaken."""
    alight = alighting(service, call, legs.target[leg])
    waited_s = service.departure_s[call] - legs.there_s[leg]
    if alight < 0 or waited_s > legs.patience_s[leg]:
        return False
    if legs.line[leg] >= 0 and legs.line[leg] != service.line[call] and waited_s < PICKY_S:
        return False
    if alight > calls.farthest[call]:  # it never arrives, so nothing overtakes it
        return True
    first = calls.place[call] + 1
    for place in range(first, min(first + FORESIGHT, service.track_start[legs.track[leg] + 1])):
        later = service.leaving[place]
        other = alighting(service, later, legs.target[leg])
        if (
            0 <= other <= calls.farthest[later]
            and service.arrival_s[other] < service.arrival_s[alight]
        ):
            return False
    return True
