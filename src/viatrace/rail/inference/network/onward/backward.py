"""Backward through the departures: the chance of not having left yet, from every state."""

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.rail.inference.network.onward.stages import Stages
from viatrace.rail.inference.network.onward.steps import (
    Joining,
    Outlook,
    cell,
    join,
    offer,
    riding_worth,
    unseen,
    waiting_worth,
    walk_on,
)
from viatrace.rail.inference.network.trellis import AGES, MetroModel
from viatrace.rail.inference.open_journeys import OpenJourneys

# Columns of what enters, by entrance and place.
MASS, WAITED_S, THERE_NOW = range(3)


@kernel
def look_back(
    model: MetroModel, stages: Stages, outlook: Outlook, joining: Joining, track: Ints, places: Ints
) -> None:
    """Fill `outlook.joined`. `places` are the window's departures until now, latest first."""
    waiting = np.ones((len(stages.ride), AGES))  # the worth of being there after a departure
    for place in places:
        call = model.service.leaving[place]
        for lane in range(track[call], len(stages.lane_start) - 1, len(outlook.first)):
            first, ride, walk = stages.lane_start[lane], -1, -1
            alight, tries, ends = -1, 0.0, False
            index = cell(stages, outlook, first, track[call], place) - first
            for stage in range(first, stages.lane_start[lane + 1]):
                if stages.ride[stage] != ride:
                    ride, walk = stages.ride[stage], -1
                    alight, tries, ends = offer(model, ride, place)
                worth = 0.0
                if alight >= 0:
                    if stages.walk[stage] != walk and stages.following[stage] >= 0:
                        walk = stages.walk[stage]
                        walk_on(model, stages, outlook, joining, stage, place, alight)
                    worth = riding_worth(model, stages, outlook, joining, stage, place, alight)
                for age in range(AGES):
                    stays = 0.0 if ends else waiting[stage, age]
                    refused = 0.0 if ends else waiting[stage, min(age + 1, AGES - 1)]
                    offered = worth + outlook.refusal[call, age] * (refused - worth)
                    waiting[stage, age] = stays + tries * (offered - stays)
                outlook.joined[index + stage] = waiting[stage, 0]


@kernel
def entrance_worths(stages: Stages, outlook: Outlook, usual: Floats, worths: Floats) -> None:
    """By entrance and place: the chance of going that way and being unseen since, for a rider
    who follows the `usual` shares, which are [period, head]."""
    for track in range(len(outlook.first)):
        for place in range(outlook.first[track], outlook.first[track] + outlook.size[track]):
            hour, period = outlook.hour[place], outlook.period[place] % len(usual)
            for head in range(stages.lane_start[track], stages.lane_start[track + 1]):
                worth = unseen(outlook, waiting_worth(stages, outlook, head, track, place))
                index = outlook.entrance_start[stages.entrance[head]] + place
                worths[index] += stages.share[hour, head] * usual[period, head] * worth


@hot
def enter(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    journeys: OpenJourneys,
    journey: int,
    entrance: int,
) -> int:
    """Fill `joining` with a journey's walk from the gates. Returns the track."""
    track, from_s = stages.entrance_track[entrance], journeys.tap_in_s[journey]
    row = model.row[stages.entrance_walk[entrance], journeys.period[journey]]
    join(model, joining, row, track, from_s, model.pace[journeys.kind[journey]], outlook.now_s)
    return track


@hot
def route_chance(
    stages: Stages, outlook: Outlook, joining: Joining, head: int, track: int
) -> float:
    """The chance of taking a route and being unseen since, after `enter` at its entrance."""
    chance = 0.0
    for k in range(joining.span[1]):
        place = joining.span[0] + k
        worth = unseen(outlook, waiting_worth(stages, outlook, head, track, place))
        chance += joining.chance[k] * stages.share[outlook.hour[place], head] * worth
    return chance


@kernel
def likelihoods(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    journeys: OpenJourneys,
    rest: Floats,
    worths: Floats,
) -> Floats:
    """By journey: the chance that no exit has been recorded. `rest` follows the usual shares."""
    found, stations = np.ones(len(rest)), len(stages.origin_start) - 1
    for journey in range(len(rest)):
        if journeys.tap_in_s[journey] > outlook.now_s:
            continue
        origin, total = journeys.origin[journey], 0.0
        for entrance in range(stages.origin_start[origin], stages.origin_start[origin + 1]):
            track = enter(model, stages, outlook, joining, journeys, journey, entrance)
            for k in range(joining.span[1]):
                index = outlook.entrance_start[entrance] + joining.span[0] + k
                total += rest[journey] * joining.chance[k] * worths[index]
            for own in range(journeys.prior_start[journey], journeys.prior_start[journey + 1]):
                pair = origin * stations + journeys.destination[own]
                for head in stages.heads[stages.pair_start[pair] : stages.pair_start[pair + 1]]:
                    if stages.entrance[head] == entrance:
                        chance = route_chance(stages, outlook, joining, head, track)
                        total += journeys.chance[own] * chance
        found[journey] = max(total, outlook.lost)
    return found


@kernel
def gather(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    journeys: OpenJourneys,
    weight: Floats,
    entering: Floats,
) -> None:
    """Add up riders by entrance and first departure, as if each took every entrance."""
    for journey in range(len(weight)):
        origin = journeys.origin[journey]
        if weight[journey] <= 0:
            continue
        for entrance in range(stages.origin_start[origin], stages.origin_start[origin + 1]):
            enter(model, stages, outlook, joining, journeys, journey, entrance)
            there = joining.there[0]
            for k in range(joining.span[1]):
                place = joining.span[0] + k
                index = outlook.entrance_start[entrance] + place
                entering[index, MASS] += weight[journey] * joining.chance[k]
                entering[index, WAITED_S] += weight[journey] * joining.waited_s[k]
                if model.service.leaving_s[place] > outlook.now_s:
                    entering[index, THERE_NOW] += weight[journey] * there
                    there = 0.0


@kernel
def finished(stages: Stages, outlook: Outlook, entering: Floats, riders: Floats) -> None:
    """By pair: how many of those `entering` would have left by now, had all gone there."""
    for track in range(len(outlook.first)):
        for place in range(outlook.first[track], outlook.first[track] + outlook.size[track]):
            for head in range(stages.lane_start[track], stages.lane_start[track + 1]):
                mass = entering[outlook.entrance_start[stages.entrance[head]] + place, MASS]
                left = 1.0 - waiting_worth(stages, outlook, head, track, place)
                riders[stages.pair[head]] += mass * stages.share[outlook.hour[place], head] * left
