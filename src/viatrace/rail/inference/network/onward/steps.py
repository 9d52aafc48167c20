"""The steps of an open journey that every pass shares: a walk, a train's offer, and its worth.

They are those of `likelihood.py`. In place of the density of an exit time there is the chance of
not having left yet, which is called a state's worth.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot
from viatrace.rail.inference.network.candidates import reason_to_wait
from viatrace.rail.inference.network.grid import up_to
from viatrace.rail.inference.network.onward.stages import Stages
from viatrace.rail.inference.network.trellis import AGES, REASONS, MetroModel
from viatrace.rail.timetable.arrays import alighting, first_leaving

# A walk ends before one of so many departures. So small a rest is added to the last of them.
REACH, SMALL_REST = 12, 0.005
# Nobody waits longer than this for a train that goes their way.
PATIENCE_S = 3_600.0


class Outlook(NamedTuple):
    """What "nobody has left by `now_s`" says, over a window of each track's departures."""

    now_s: float
    lost: float  # the share of riders whose exit is never recorded
    period: Ints  # by place in `service.leaving`
    hour: Ints  # by place, as in `Stages.share`
    first: Ints  # by track: the first place in the window
    size: Ints  # by track: how many places it has
    offset: Ints  # by lane: its start in `joined`, which is [place, stage] for each
    joined: Floats  # the worth of reaching the platform just before a departure
    entrance_start: Ints  # by entrance: add a place, to index what is by entrance and place
    refusal: Floats  # [call, age]


class Joining(NamedTuple):
    """Work space: how one walk ends, by departure from the first that it may catch."""

    chance: Floats
    waited_s: Floats  # times the chance
    span: Ints  # the first place, and how many
    there: Floats  # one value: the chance of waiting now, and for the first train after now


def new_joining() -> Joining:
    return Joining(np.zeros(REACH), np.zeros(REACH), np.zeros(2, np.int64), np.zeros(1))


@hot
def join(
    model: MetroModel,
    joining: Joining,
    row: int,
    track: int,
    from_s: float,
    pace: float,
    now_s: float,
) -> None:
    """Spread a walk that begins at a time over the departures from a track."""
    service, rounding_s = model.service, model.rounding_s[row]
    first, count = first_leaving(service, track, from_s), 0
    reached = spent_s = joining.there[0] = 0.0
    before_s = from_s
    for place in range(first, min(first + REACH, service.track_start[track + 1])):
        leaves_s = service.leaving_s[place]
        if leaves_s - before_s > PATIENCE_S:
            break
        limit_s = rounding_s + (leaves_s - from_s - rounding_s) / pace
        chance = max(up_to(model.within, row, limit_s) - reached, 0.0)
        length_s = up_to(model.spent, row, limit_s) - spent_s
        if before_s <= now_s < leaves_s:
            so_far_s = rounding_s + (now_s - from_s - rounding_s) / pace
            joining.there[0] = max(up_to(model.within, row, so_far_s) - reached, 0.0)
        joining.chance[count] = chance
        joining.waited_s[count] = max(chance * limit_s - length_s, 0.0) * pace
        reached, spent_s, before_s = reached + chance, spent_s + length_s, leaves_s
        count += 1
        if reached > 1.0 - SMALL_REST or count == REACH:
            joining.chance[count - 1] += 1.0 - reached
            break
    joining.span[0], joining.span[1] = first, count


@hot
def offer(model: MetroModel, ride: int, place: int) -> tuple[int, float, bool]:
    """Where a departure sets down a ride's riders, or -1; the share of them who try it; and
    whether any who are left then give up."""
    service, rides, ends = model.service, model.rides, _hopeless(model, ride, place)
    call = service.leaving[place]
    alight = alighting(service, call, rides.alight[ride])
    if alight < 0:
        return -1, 0.0, ends
    if ends:  # nobody lets the last train go
        return alight, 1.0, ends
    reason = reason_to_wait(service, rides, ride, place, alight)
    return alight, 1.0 - model.let_go[model.platform[call] * len(REASONS) + reason], ends


@hot
def serve(
    outlook: Outlook, queue: Floats, stage: int, tries: float, call: int
) -> tuple[float, float, float, float]:
    """Move a row of a [stage, age] queue past a call.

    Returns how many were there, board, are left behind, and board after being left before.
    """
    there = boards = left = stranded = 0.0
    for age in range(AGES):
        there += queue[stage, age]
    for age in range(AGES - 1, -1, -1):
        trying = tries * queue[stage, age]
        refused = trying * outlook.refusal[call, age]
        queue[stage, age] -= trying
        queue[stage, min(age + 1, AGES - 1)] += refused
        boards, left = boards + trying - refused, left + refused
        stranded += (trying - refused) * (age > 0)
    return there, boards, left, stranded


@hot
def _hopeless(model: MetroModel, ride: int, place: int) -> bool:
    """Whether no train serves a ride soon enough after a departure."""
    service = model.service
    for later in range(place + 1, service.track_start[model.rides.board[ride] + 1]):
        if service.leaving_s[later] - service.leaving_s[place] > PATIENCE_S:
            break
        if alighting(service, service.leaving[later], model.rides.alight[ride]) >= 0:
            return False
    return True


@hot
def cell(stages: Stages, outlook: Outlook, stage: int, track: int, place: int) -> int:
    """The index in `joined` of a stage on its track; -1 outside the window."""
    step = place - outlook.first[track]
    if not 0 <= step < outlook.size[track]:
        return -1
    lane = track + len(outlook.first) * (stage >= len(stages.route))
    first = stages.lane_start[lane]
    return outlook.offset[lane] + step * (stages.lane_start[lane + 1] - first) + stage - first


@hot
def waiting_worth(stages: Stages, outlook: Outlook, stage: int, track: int, place: int) -> float:
    index = cell(stages, outlook, stage, track, place)
    return 1.0 if index < 0 else np.float64(outlook.joined[index])


@hot
def walk_on(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    stage: int,
    place: int,
    alight: int,
) -> None:
    """Fill `joining` with the change of trains after a stage's ride."""
    row = model.row[stages.walk[stage], outlook.period[place]]
    track = model.rides.board[stages.ride[stages.following[stage]]]
    from_s = max(model.service.arrival_s[alight], model.service.leaving_s[place])
    join(model, joining, row, track, from_s, 1.0, outlook.now_s)


@hot
def riding_worth(
    model: MetroModel,
    stages: Stages,
    outlook: Outlook,
    joining: Joining,
    stage: int,
    place: int,
    alight: int,
) -> float:
    """The worth of boarding. Before a change, `joining` must be as `walk_on` leaves it."""
    since_s, following = outlook.now_s - model.service.arrival_s[alight], stages.following[stage]
    if since_s <= 0:
        return 1.0
    if following < 0:
        row = model.row[stages.walk[stage], outlook.period[place]]
        # Exits that are cut to the minute only look early.
        return max(1.0 - up_to(model.within, row, since_s + model.rounding_s[row]), 0.0)
    worth, track = 0.0, model.rides.board[stages.ride[following]]
    for k in range(joining.span[1]):
        later = joining.span[0] + k
        worth += joining.chance[k] * waiting_worth(stages, outlook, following, track, later)
    return worth


@hot
def unseen(outlook: Outlook, worth: float) -> float:
    """The chance that no exit has been recorded."""
    return outlook.lost + (1.0 - outlook.lost) * worth
