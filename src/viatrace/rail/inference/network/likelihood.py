"""The likelihood of one journey on one route, and its expectations, by forward and backward sums.

A route's stages are the gate and then each leg; a stage's candidates are the trains that fit the
taps. Walking along them, riders join the platform between departures, and at each one let the
train go, are refused by it, or board.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot
from viatrace.rail.inference.network.grid import LAST_S, WIDTH_S, locate, up_to
from viatrace.rail.timetable.arrays import Service, alighting, first_leaving
from viatrace.rail.timetable.rides import SAME_SPEED_S, Rides
from viatrace.rail.timetable.route_search import MAX_LEGS, MAX_ROUTES
from viatrace.rail.timetable.routes import Chains

# Riders are told apart by how many trains have refused them: none, one, or more. Those who have
# waited longest are nearest the doors.
AGES = 3
# Over an hour of the most frequent service.
MAX_CANDIDATES = 48
# Why a rider may let a train go by choice, given the next that serves the same ride.
REASONS = ("none", "other_line", "slower", "overtaken")
NO_REASON, OTHER_LINE, SLOWER, OVERTAKEN = range(len(REASONS))
# How many departures ahead that next train is looked for.
LOOK_AHEAD = 4
# No train beats its usual time by more than this share and these seconds.
QUICKEST_SHARE, QUICKEST_MARGIN_S = 0.7, 60.0
# One boarding rider times a train to no better than 15 s.
MAX_PULL = 1 / 15
# Columns of `Sums.calls`.
OFFERED, REFUSED, ALIGHTS, PULL, PRECISION, COLUMNS = 0, AGES, *range(2 * AGES, 2 * AGES + 4)


class MetroModel(NamedTuple):
    """The network and the parameters, as kernels read them. A row is one walk in one period."""

    service: Service
    rides: Rides
    chains: Chains
    platform: Ints  # by call
    row: Ints  # [walk, period]
    within: Floats  # [row, knot]: the chance that the walk appears no longer
    spent: Floats  # [row, knot]: the integral of its length up to there
    pull: Floats  # [row, bin]: the slope of its log density, as the train is made later
    precision: Floats  # by row: the mean square of that slope
    early_s: float  # how far below zero a walk may appear
    planned: bool  # whether delays are being inferred
    share: Floats  # by route
    refusal: Floats  # [call, age]
    let_go: Floats  # by platform * len(REASONS) + reason


class Sums(NamedTuple):
    """What the E-step adds up."""

    slope: Floats  # [row, knot]: of the log-likelihood, with respect to `within`
    routes: Floats  # by route: riders
    calls: Floats  # [call - first_call, column]
    choices: Floats  # [as `let_go`, 2]: trains seen, and let go
    first_call: int


class Rider(NamedTuple):
    """One journey. A slot is the place of one of its routes among them."""

    first_route: int
    routes: int
    period: int
    tap_in_s: float
    tap_out_s: float


class Trellis(NamedTuple):
    """Work space for one journey."""

    stage: Ints  # [route slot, stage]: its first candidate, and the end after the last stage
    latest: Ints  # by leg: the place in `service.leaving` of its last candidate
    route_likelihood: Floats  # by route slot
    board: Ints  # the rest are by candidate
    alight: Ints
    reason: Ints  # its place in `let_go`
    leaves_s: Floats
    arrives_s: Floats
    aboard: Floats  # the chance of riding it
    onward: Floats  # the density of the exit time, having ridden it
    joining: Floats  # the same, having reached the platform just before it
    pull: Floats  # the slope of the log-likelihood, as it is made to leave later
    waiting: Floats  # [candidate, age]: the chance of being there when it comes
    queue: Floats  # by age


def new_trellis() -> Trellis:
    size = MAX_ROUTES * (MAX_LEGS * MAX_CANDIDATES + 1) + 1
    return Trellis._make(
        [np.zeros((MAX_ROUTES, MAX_LEGS + 2), np.int64), np.zeros(MAX_LEGS, np.int64)]
        + [np.zeros(MAX_ROUTES)]
        + [np.zeros(size, np.int64) for _ in range(3)]
        + [np.zeros(size) for _ in range(6)]
        + [np.zeros((size, AGES)), np.zeros(AGES)]
    )


@hot
def list_candidates(model: MetroModel, trellis: Trellis, rider: Rider, slot: int) -> bool:
    """Fill a route's stages with the trains that fit between the taps; false if none does."""
    service, rides, chains = model.service, model.rides, model.chains
    route, tap_in_s = rider.first_route + slot, rider.tap_in_s
    first_leg = chains.leg_start[route]
    legs = chains.leg_start[route + 1] - first_leg
    limit_s = rider.tap_out_s
    for leg in range(legs - 1, -1, -1):
        ride = chains.ride[first_leg + leg]
        place = _last_to_arrive(
            service, rides, ride, tap_in_s - model.early_s, limit_s + model.early_s
        )
        if place < 0:
            return False
        trellis.latest[leg], limit_s = place, service.leaving_s[place]

    count = slot * (MAX_LEGS * MAX_CANDIDATES + 1)
    trellis.stage[slot, 0] = count
    trellis.arrives_s[count], trellis.aboard[count] = tap_in_s, model.share[route]
    count += 1
    earliest_s = tap_in_s
    for leg in range(legs):
        ride = chains.ride[first_leg + leg]
        trellis.stage[slot, leg + 1] = first = count
        place = trellis.latest[leg] + 1
        start = service.track_start[rides.board[ride]]
        while place > start and service.leaving_s[place - 1] > earliest_s - model.early_s:
            place -= 1
        earliest_s = np.inf
        while place <= trellis.latest[leg] and count - first < MAX_CANDIDATES:
            board = service.leaving[place]
            alight = alighting(service, board, rides.alight[ride])
            if alight >= 0:
                trellis.board[count], trellis.alight[count] = board, alight
                trellis.leaves_s[count] = service.leaving_s[place]
                trellis.arrives_s[count] = service.arrival_s[alight]
                reason = _reason(service, rides, ride, place, alight)
                trellis.reason[count] = model.platform[board] * len(REASONS) + reason
                earliest_s = min(earliest_s, service.arrival_s[alight])
                count += 1
            place += 1
        if count == first:
            return False
    trellis.stage[slot, legs + 1] = count
    return True


@hot
def _last_to_arrive(service: Service, rides: Rides, ride: int, after_s: float, by_s: float) -> int:
    """The place of a ride's last departure after one time that arrives by another, or -1."""
    track = rides.board[ride]
    leave_by_s = by_s - max(0.0, QUICKEST_SHARE * rides.quickest_s[ride] - QUICKEST_MARGIN_S)
    if leave_by_s <= after_s:
        return -1
    place = first_leaving(service, track, leave_by_s) - 1
    while place >= service.track_start[track] and service.leaving_s[place] > after_s:
        alight = alighting(service, service.leaving[place], rides.alight[ride])
        if alight >= 0 and service.arrival_s[alight] <= by_s:
            return place
        place -= 1
    return -1


@hot
def _reason(service: Service, rides: Rides, ride: int, place: int, alight: int) -> int:
    """Why a rider might rather wait for the train after this one."""
    if not rides.mixed[ride]:
        return NO_REASON
    reason = NO_REASON
    end = min(place + 1 + LOOK_AHEAD, service.track_start[rides.board[ride] + 1])
    for later in range(place + 1, end):
        other = alighting(service, service.leaving[later], rides.alight[ride])
        if other >= 0:
            lost_s = service.arrival_s[other] - service.arrival_s[alight]
            if lost_s <= 0:
                return OVERTAKEN
            if lost_s < service.leaving_s[later] - service.leaving_s[place] - SAME_SPEED_S:
                reason = SLOWER
            elif service.line[service.leaving[later]] != service.line[service.leaving[place]]:
                reason = max(reason, OTHER_LINE)
    return reason


@hot
def forward(model: MetroModel, trellis: Trellis, rider: Rider, slot: int) -> float:
    """The chance of the route times the density of the exit time on it."""
    chains, route = model.chains, rider.first_route + slot
    legs = chains.leg_start[route + 1] - chains.leg_start[route]
    for leg in range(legs):
        row = model.row[chains.walk[chains.leg_start[route] + leg], rider.period]
        before, first = trellis.stage[slot, leg], trellis.stage[slot, leg + 1]
        for age in range(AGES):
            trellis.queue[age] = 0.0
        reached = 0.0
        for train in range(first, trellis.stage[slot, leg + 2]):
            by_now = 0.0
            for source in range(before, first):
                walk_s = trellis.leaves_s[train] - trellis.arrives_s[source]
                by_now += trellis.aboard[source] * up_to(model.within, row, walk_s)
            trellis.queue[0] += max(by_now - reached, 0.0)
            reached = by_now
            for age in range(AGES):
                trellis.waiting[train, age] = trellis.queue[age]
            trellis.aboard[train] = depart(model, trellis, train)
    row = model.row[chains.exit_walk[route], rider.period]
    likelihood = 0.0
    for train in range(trellis.stage[slot, legs], trellis.stage[slot, legs + 1]):
        egress_s = rider.tap_out_s - trellis.arrives_s[train]
        bin = locate(egress_s)[0]
        density = (model.within[row, bin + 1] - model.within[row, bin]) / WIDTH_S[bin]
        trellis.onward[train] = density if -model.early_s <= egress_s < LAST_S else 0.0
        likelihood += trellis.aboard[train] * trellis.onward[train]
    return likelihood


@hot
def depart(model: MetroModel, trellis: Trellis, train: int) -> float:
    """Move the queue past one train, and return the part of it that boards."""
    tries = 1.0 - model.let_go[trellis.reason[train]]
    boards = 0.0
    for age in range(AGES - 1, -1, -1):
        trying = tries * trellis.queue[age]
        refused = trying * model.refusal[trellis.board[train], age]
        trellis.queue[age] -= trying
        trellis.queue[min(age + 1, AGES - 1)] += refused
        boards += trying - refused
    return boards


@hot
def backward(
    model: MetroModel, trellis: Trellis, sums: Sums, rider: Rider, slot: int, scale: float
) -> None:
    """Add a route's expectations to the sums. `scale` is the weight over the likelihood."""
    chains, route = model.chains, rider.first_route + slot
    legs = chains.leg_start[route + 1] - chains.leg_start[route]
    sums.routes[route] += scale * trellis.route_likelihood[slot]
    row = model.row[chains.exit_walk[route], rider.period]
    for train in range(trellis.stage[slot, legs], trellis.stage[slot, legs + 1]):
        if trellis.onward[train] > 0:
            bin = locate(rider.tap_out_s - trellis.arrives_s[train])[0]
            slope = scale * trellis.aboard[train] / WIDTH_S[bin]
            sums.slope[row, bin + 1] += slope
            sums.slope[row, bin] -= slope
            riders = scale * trellis.aboard[train] * trellis.onward[train]
            call = trellis.alight[train] - sums.first_call
            sums.calls[call, PULL] += riders * model.pull[row, bin]
            sums.calls[call, PRECISION] += riders * model.precision[row]
    for leg in range(legs - 1, -1, -1):
        before, first = trellis.stage[slot, leg], trellis.stage[slot, leg + 1]
        end = trellis.stage[slot, leg + 2]
        _board_backward(model, trellis, sums, first, end, scale)
        row = model.row[chains.walk[chains.leg_start[route] + leg], rider.period]
        for source in range(before, first):
            onward = 0.0
            for train in range(first, end):
                # Summed by parts: arriving by this train rather than only by the next gains this.
                gain = trellis.joining[train] - (
                    trellis.joining[train + 1] if train + 1 < end else 0.0
                )
                bin, part = locate(trellis.leaves_s[train] - trellis.arrives_s[source])
                low, high = model.within[row, bin], model.within[row, bin + 1]
                onward += gain * (low + part * (high - low))
                slope = scale * trellis.aboard[source] * gain
                sums.slope[row, bin] += slope * (1.0 - part)
                sums.slope[row, bin + 1] += slope * part
                if model.planned:
                    trellis.pull[train] += slope * (high - low) / WIDTH_S[bin]
            trellis.onward[source] = max(onward, 0.0)
        # Those who just caught a train, or just missed it, tell its time too.
        for train in range(first, end if model.planned else first):
            call = trellis.board[train] - sums.first_call
            pull = min(max(trellis.pull[train], -MAX_PULL), MAX_PULL)
            sums.calls[call, PULL] += pull
            sums.calls[call, PRECISION] += pull**2
            trellis.pull[train] = 0.0


@hot
def _board_backward(
    model: MetroModel, trellis: Trellis, sums: Sums, first: int, end: int, scale: float
) -> None:
    """Walk back along one leg's trains. `queue` holds the worth of still waiting, by age."""
    for age in range(AGES):
        trellis.queue[age] = 0.0
    for train in range(end - 1, first - 1, -1):
        reason, call = trellis.reason[train], trellis.board[train]
        let_go = model.let_go[reason]
        for age in range(AGES):
            refusal = model.refusal[call, age]
            passed = let_go * trellis.queue[age]
            refused = (1.0 - let_go) * refusal * trellis.queue[min(age + 1, AGES - 1)]
            offered = refused + (1.0 - let_go) * (1.0 - refusal) * trellis.onward[train]
            trellis.queue[age] = passed + offered
            there = scale * trellis.waiting[train, age]
            sums.calls[call - sums.first_call, OFFERED + age] += there * offered
            sums.calls[call - sums.first_call, REFUSED + age] += there * refused
            sums.choices[reason, 0] += there * (passed + offered)
            sums.choices[reason, 1] += there * passed
        trellis.joining[train] = trellis.queue[0]
        riders = scale * trellis.aboard[train] * trellis.onward[train]
        sums.calls[trellis.alight[train] - sums.first_call, ALIGHTS] += riders
