"""Forward through the departures: expected riders queue, board while there is room, and change.

Queues hold riders as they would travel if nothing were known since they entered. Each is counted
with its chance of not having left yet, which makes the count that of the posterior.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints, starts_of
from viatrace.jit import hot, kernel
from viatrace.rail.inference.assignment import (
    ALIGHTED,
    BOARDED,
    LEFT_BEHIND,
    STRANDED,
    TRANSFERS,
    WAIT_S,
)
from viatrace.rail.inference.network.onward.backward import MASS, THERE_NOW, WAITED_S, enter
from viatrace.rail.inference.network.onward.stages import Stages
from viatrace.rail.inference.network.onward.steps import (
    REACH,
    Joining,
    Outlook,
    offer,
    riding_worth,
    serve,
    unseen,
    waiting_worth,
    walk_on,
)
from viatrace.rail.inference.network.trellis import AGES, MetroModel
from viatrace.rail.inference.open_journeys import OpenJourneys

# Fewer riders than this are not followed further.
NEGLIGIBLE = 1e-9
# No ride takes longer than this many times its usual time, and these seconds.
SLOWEST, SLOWEST_S = 1.5, 1_800.0


class Sources(NamedTuple):
    """Who comes through the gates."""

    journeys: OpenJourneys
    weight: Floats  # by journey: over its likelihood
    order: Ints  # those with a prior of their own, by time of entry
    entering: Floats  # the rest, as from `gather`
    usual: Floats  # [period, head]


class Rolling(NamedTuple):
    """The trains."""

    places: Ints  # in order of time
    track: Ints  # by call
    run: Ints  # by call
    room: Floats  # by call: for these riders; infinite if unknown
    aboard: Floats  # by run
    emptied: Ints  # by run: the first call whose alighters are still aboard


class Totals(NamedTuple):
    flows: Floats  # [call, FLOWS]
    crowd: Floats  # by call: riders waiting on its track as it leaves, whichever train they want
    waiting: Floats  # by track: riders there now
    routes: Floats  # by route: riders


class Platforms(NamedTuple):
    """Work space. Riders on their way to a lane are held in a ring of its next departures."""

    depth: Ints  # by lane
    offset: Ints  # by lane: its start in `coming`, which is [place % depth, stage] for each
    coming: Floats  # [..., (riders, their seconds of waiting by that departure)]
    next_place: Ints  # by track
    queue: Floats  # [stage, age]
    waited_s: Floats  # by stage: summed over its queue
    alight: Ints  # by stage, for the departure in hand
    tries: Floats
    worth: Floats
    keen: Floats  # by age


def new_platforms(model: MetroModel, stages: Stages) -> Platforms:
    service, sizes = model.service, np.diff(stages.lane_start)
    ahead_s = SLOWEST * model.rides.ride_s.max(initial=0) + SLOWEST_S
    depth, tracks = np.full(len(sizes), REACH), len(sizes) // 2
    for track, times_s in enumerate(np.split(service.leaving_s, service.track_start[1:-1])):
        ahead = np.searchsorted(times_s, times_s + ahead_s) - np.arange(len(times_s))
        depth[tracks + track] = max(min(REACH + ahead.max(initial=0), len(times_s)), 1)
    offset, count = starts_of(depth * sizes), len(stages.ride)
    return Platforms(
        depth,
        offset,
        np.zeros((offset[-1], 2), np.float32),
        service.track_start[:-1].copy(),
        np.zeros((count, AGES)),
        np.zeros(count),
        np.zeros(count, np.int64),
        np.zeros(count),
        np.zeros(count),
        np.zeros(AGES),
    )


@kernel
def run_trains(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    sources: Sources,
    trains: Rolling,
    platforms: Platforms,
    totals: Totals,
) -> None:
    """Fill the totals. Where room is known, `outlook.refusal` is set so that loads fit."""
    entered, tracks = 0, len(outlook.first)
    for place in trains.places[::-1]:
        platforms.next_place[trains.track[model.service.leaving[place]]] = place
    for place in trains.places:
        call, leaves_s = model.service.leaving[place], model.service.leaving_s[place]
        track, run = trains.track[call], trains.run[call]
        while entered < len(sources.order):
            if sources.journeys.tap_in_s[sources.order[entered]] >= leaves_s:
                break
            _admit(model, stages, outlook, joining, sources, platforms, totals, entered)
            entered += 1
        while trains.emptied[run] <= call:
            trains.aboard[run] -= totals.flows[trains.emptied[run], ALIGHTED]
            trains.emptied[run] += 1
        for age in range(AGES):
            platforms.keen[age] = 0.0
        for lane in range(track, 2 * tracks, tracks):
            _line_up(model, stages, outlook, joining, sources, platforms, totals, lane, place)
        if trains.room[call] < np.inf:
            room = trains.room[call] - trains.aboard[run]
            for age in range(AGES - 1, -1, -1):  # those who have waited longest board first
                keen = platforms.keen[age]
                outlook.refusal[call, age] = 1.0 - max(room, 0.0) / keen if keen > room else 0.0
                if keen <= NEGLIGIBLE:
                    outlook.refusal[call, age] = room <= 0
                room -= keen
        platforms.next_place[track] = place + 1
        for lane in range(track, 2 * tracks, tracks):
            _board(model, stages, outlook, joining, platforms, totals, lane, place)
        trains.aboard[run] += totals.flows[call, BOARDED]


@hot
def _slot(stages: Stages, platforms: Platforms, lane: int, place: int) -> int:
    """Add a stage to this for its index in `coming`."""
    first = stages.lane_start[lane]
    size = stages.lane_start[lane + 1] - first
    return platforms.offset[lane] + place % platforms.depth[lane] * size - first


@hot
def _admit(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    sources: Sources,
    platforms: Platforms,
    totals: Totals,
    number: int,
) -> None:
    """Send a journey towards each destination of its own prior."""
    journeys, journey, entrance, track = sources.journeys, sources.order[number], -1, 0
    stations = len(stages.origin_start) - 1
    for own in range(journeys.prior_start[journey], journeys.prior_start[journey + 1]):
        pair = journeys.origin[journey] * stations + journeys.destination[own]
        for way in range(stages.pair_start[pair], stages.pair_start[pair + 1]):
            head = stages.heads[way]
            if stages.entrance[head] != entrance:
                entrance = stages.entrance[head]
                track = enter(model, stages, outlook, joining, journeys, journey, entrance)
            there = joining.there[0]
            for k in range(joining.span[1]):
                place = joining.span[0] + k
                riders = sources.weight[journey] * journeys.chance[own]
                riders *= stages.share[outlook.hour[place], head]
                index = _slot(stages, platforms, track, place) + head
                platforms.coming[index, 0] += riders * joining.chance[k]
                platforms.coming[index, 1] += riders * joining.waited_s[k]
                if model.service.leaving_s[place] > outlook.now_s:
                    totals.waiting[track] += riders * there
                    there = 0.0


@hot
def _line_up(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    sources: Sources,
    platforms: Platforms,
    totals: Totals,
    lane: int,
    place: int,
) -> None:
    """Bring a lane's queues up to a departure, and count those who want it."""
    service, track = model.service, lane % len(outlook.first)
    leaves_s, slot = service.leaving_s[place], _slot(stages, platforms, lane, place)
    before_s = service.leaving_s[max(place - 1, service.track_start[track])]
    hour, period = outlook.hour[place], outlook.period[place] % len(sources.usual)
    ride, walk, alight, tries, ends, crowd = -1, -1, -1, 0.0, False, 0.0
    for stage in range(stages.lane_start[lane], stages.lane_start[lane + 1]):
        come = np.float64(platforms.coming[slot + stage, 0])
        waited_s = np.float64(platforms.coming[slot + stage, 1])
        platforms.coming[slot + stage, 0] = platforms.coming[slot + stage, 1] = 0.0
        stayed = 0.0
        for age in range(AGES):
            stayed += platforms.queue[stage, age]
        if lane == track:
            index = outlook.entrance_start[stages.entrance[stage]] + place
            share = stages.share[hour, stage] * sources.usual[period, stage]
            come += share * sources.entering[index, MASS]
            waited_s += share * sources.entering[index, WAITED_S]
            totals.waiting[track] += share * sources.entering[index, THERE_NOW]
        platforms.alight[stage] = -1
        if come + stayed <= NEGLIGIBLE:
            continue
        if before_s <= outlook.now_s < leaves_s:
            totals.waiting[track] += stayed
        platforms.queue[stage, 0] += come
        platforms.waited_s[stage] += waited_s + stayed * (leaves_s - before_s)
        crowd += (come + stayed) * unseen(
            outlook, waiting_worth(stages, outlook, stage, track, place)
        )
        if stages.ride[stage] != ride:
            ride, walk = stages.ride[stage], -1
            alight, tries, ends = offer(model, ride, place)
        if alight < 0:
            if ends:
                platforms.waited_s[stage] = 0.0
                for age in range(AGES):
                    platforms.queue[stage, age] = 0.0
            continue
        changes = stages.following[stage] >= 0 and service.arrival_s[alight] < outlook.now_s
        if changes and stages.walk[stage] != walk:
            walk = stages.walk[stage]
            walk_on(model, stages, outlook, joining, stage, place, alight)
        worth = unseen(outlook, riding_worth(model, stages, outlook, joining, stage, place, alight))
        platforms.alight[stage], platforms.worth[stage] = alight, worth
        platforms.tries[stage] = tries
        for age in range(AGES):
            platforms.keen[age] += platforms.queue[stage, age] * tries * worth
    totals.crowd[service.leaving[place]] += crowd


@hot
def _board(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    platforms: Platforms,
    totals: Totals,
    lane: int,
    place: int,
) -> None:
    """Move a lane's queues past a departure, and send those who board to their next platform."""
    tracks, call, flows = len(outlook.first), model.service.leaving[place], totals.flows
    ride = walk = -1
    for stage in range(stages.lane_start[lane], stages.lane_start[lane + 1]):
        alight, worth = platforms.alight[stage], platforms.worth[stage]
        if alight < 0:
            continue
        tries = platforms.tries[stage]
        there, boards, left, stranded = serve(outlook, platforms.queue, stage, tries, call)
        waited_s = platforms.waited_s[stage] * boards / there
        platforms.waited_s[stage] -= waited_s
        flows[call, BOARDED] += boards * worth
        flows[alight, ALIGHTED] += boards * worth
        flows[call, WAIT_S] += waited_s * worth
        flows[call, STRANDED] += stranded * worth
        if left > 0:
            stays = waiting_worth(stages, outlook, stage, lane % tracks, place + 1)
            flows[call, LEFT_BEHIND] += left * unseen(outlook, stays)
        if lane < tracks:
            totals.routes[stages.route[stage]] += boards * worth
        else:
            flows[call, TRANSFERS] += boards * worth
        following = stages.following[stage]
        if following < 0 or boards <= NEGLIGIBLE:
            continue
        if stages.walk[stage] != walk or stages.ride[stage] != ride:
            ride, walk = stages.ride[stage], stages.walk[stage]
            walk_on(model, stages, outlook, joining, stage, place, alight)
        track = model.rides.board[stages.ride[following]]
        totals.waiting[track] += boards * joining.there[0]
        last = platforms.next_place[track] + platforms.depth[tracks + track] - 1
        for k in range(joining.span[1]):
            later = min(joining.span[0] + k, last)
            index = _slot(stages, platforms, tracks + track, later) + following
            platforms.coming[index, 0] += boards * joining.chance[k]
            platforms.coming[index, 1] += boards * joining.waited_s[k]
