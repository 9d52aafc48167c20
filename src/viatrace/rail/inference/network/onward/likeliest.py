"""Each open journey's likeliest destination, its likeliest route there, and its trains in turn."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.rail.inference.assignment import NO_FEASIBLE_TRAIN, NO_ROUTE, Itineraries
from viatrace.rail.inference.network.onward.backward import enter, route_chance
from viatrace.rail.inference.network.onward.stages import Stages
from viatrace.rail.inference.network.onward.steps import (
    REACH,
    SMALL_REST,
    Joining,
    Outlook,
    offer,
    riding_worth,
    serve,
    unseen,
    walk_on,
)
from viatrace.rail.inference.network.trellis import AGES, MetroModel
from viatrace.rail.inference.open_journeys import OpenJourneys


class Guesses(NamedTuple):
    """By journey."""

    destination: Ints  # or -1
    probability: Floats  # of that destination
    itineraries: Itineraries  # their probabilities include that of the destination


@kernel
def find_likeliest(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joinings: tuple[Joining, Joining],
    journeys: OpenJourneys,
    rest: Floats,
    guesses: Guesses,
) -> None:
    stations, joining = len(stages.origin_start) - 1, joinings[0]
    posterior, queue, found = np.zeros(stations), np.zeros((1, AGES)), guesses.itineraries
    chance = np.zeros(len(stages.route))
    for journey in np.argsort(journeys.origin, kind="mergesort"):  # for the cache
        pairs = journeys.origin[journey] * stations
        period = journeys.period[journey] % len(journeys.usual)
        for end in range(stations):
            posterior[end] = rest[journey] * journeys.usual[period, pairs + end]
        for own in range(journeys.prior_start[journey], journeys.prior_start[journey + 1]):
            posterior[journeys.destination[own]] += journeys.chance[own]
        if journeys.tap_in_s[journey] <= outlook.now_s:
            ways = stages.pair_start[pairs], stages.pair_start[pairs + stations]
            _weigh_routes(model, stages, outlook, joining, journeys, journey, ways, chance)
            for end in range(stations):
                ways = stages.pair_start[pairs + end], stages.pair_start[pairs + end + 1]
                posterior[end] *= _total(chance, ways)
        end, total = int(np.argmax(posterior)), posterior.sum()
        ways = stages.pair_start[pairs + end], stages.pair_start[pairs + end + 1]
        if total <= 0:
            served = stages.pair_start[pairs + stations] > stages.pair_start[pairs]
            found.status[journey] = NO_FEASIBLE_TRAIN if served else NO_ROUTE
            continue
        guesses.destination[journey], guesses.probability[journey] = end, posterior[end] / total
        _weigh_routes(model, stages, outlook, joining, journeys, journey, ways, chance)
        way = ways[0] + np.argmax(chance[ways[0] : ways[1]])
        head = stages.heads[way]
        enter(model, stages, outlook, joining, journeys, journey, stages.entrance[head])
        trains = _follow(model, stages, outlook, joinings, found, journey, head, queue)
        if trains <= 0 or chance[way] <= 0:
            found.status[journey] = NO_FEASIBLE_TRAIN
            continue
        found.route[journey] = stages.route[head]
        bound = guesses.probability[journey] * chance[way] / _total(chance, ways)
        found.probability[journey] = bound * trains
        found.on_train[journey] *= bound


@hot
def _total(chance: Floats, ways: tuple[int, int]) -> float:
    total = 0.0
    for way in range(ways[0], ways[1]):
        total += chance[way]
    return total


@hot
def _weigh_routes(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    journeys: OpenJourneys,
    journey: int,
    ways: tuple[int, int],
    chance: Floats,
) -> None:
    """Set the `chance` of a span of `stages.heads`, given the destination of each."""
    origin = journeys.origin[journey]
    for entrance in range(stages.origin_start[origin], stages.origin_start[origin + 1]):
        track = -1
        for way in range(ways[0], ways[1]):
            if stages.entrance[stages.heads[way]] == entrance:
                if track < 0:
                    track = enter(model, stages, outlook, joining, journeys, journey, entrance)
                chance[way] = route_chance(stages, outlook, joining, stages.heads[way], track)


@hot
def _follow(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joinings: tuple[Joining, Joining],
    found: Itineraries,
    journey: int,
    head: int,
    queue: Floats,
) -> float:
    """Write the likeliest train of each leg, given those before. Returns the chance of them all."""
    joining, after = joinings
    service, stage, leg, probability = model.service, head, 0, 1.0
    while stage >= 0:
        ride, first, count = stages.ride[stage], joining.span[0], joining.span[1]
        best, total, waited_s, missed, tried, taken = 0.0, 0.0, 0.0, 0.0, 0, -1
        for age in range(AGES):
            queue[0, age] = 0.0
        end = min(first + 4 * REACH, service.track_start[model.rides.board[ride] + 1])
        for place in range(first, end if count else first):
            if place < first + count:
                queue[0, 0] += joining.chance[place - first]
                waited_s += joining.waited_s[place - first]
            alight, tries, ends = offer(model, ride, place)
            there, boards, left, _ = serve(outlook, queue, 0, tries, service.leaving[place])
            if boards > 0:
                if stages.following[stage] >= 0 and service.arrival_s[alight] < outlook.now_s:
                    walk_on(model, stages, outlook, after, stage, place, alight)
                worth = riding_worth(model, stages, outlook, after, stage, place, alight)
                chance = boards * unseen(outlook, worth)
                total, tried = total + chance, tried + 1
                if chance > best:
                    best, taken = chance, place
                    found.board[journey, leg] = service.leaving[place]
                    found.alight[journey, leg] = alight
                    found.wait_s[journey, leg] = waited_s / there
                    found.missed[journey, leg] = missed / there
                    found.rank[journey] = found.rank[journey] if leg else tried
                waited_s, missed = waited_s * (1 - boards / there), missed * (1 - boards / there)
            missed += left
            if ends or (place + 1 >= first + count and there - boards < SMALL_REST):
                break
            gap_s = service.leaving_s[place + 1] - service.leaving_s[place]
            waited_s += (there - boards) * gap_s
        if taken < 0:
            return 0.0
        found.feasible[journey] = found.feasible[journey] if leg else tried
        probability *= best / total
        found.on_train[journey, leg] = probability
        if stages.following[stage] >= 0:
            walk_on(model, stages, outlook, joining, stage, taken, found.alight[journey, leg])
        stage, leg = stages.following[stage], leg + 1
    return probability
