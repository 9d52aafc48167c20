"""The riders of open journeys, and those about to enter, on the trains that the rest were on."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, totals
from viatrace.rail.inference.assignment import BOARDED, LEFT_BEHIND, VARIANCES, load_of
from viatrace.rail.inference.network.expectation import Explainer
from viatrace.rail.inference.network.onward.forward import Totals
from viatrace.rail.inference.network.onward.passes import FOLLOWED_S, Onward
from viatrace.rail.inference.network.onward.stages import Stages
from viatrace.rail.inference.open_journeys import OpenJourneys, open_journeys
from viatrace.rail.inference.present import demand, doubt
from viatrace.rail.inference.problem import Problem
from viatrace.rail.taps.blocks import Taps, load_taps
from viatrace.rail.times import HOUR_S, hours_at, minute_at
from viatrace.rail.timetable.arrays import Timetable

# Today's journeys correct the usual destinations in turn: those that entered between these times
# before now.
SPELLS_S = ((3 * HOUR_S, HOUR_S), (HOUR_S, 0))
# The share of riders whose exit is never recorded lies in this range.
LOST_RANGE = (2e-4, 0.3)
# It is learned from this guess, in so many steps.
START_LOST, LOST_STEPS = 0.01, 30
# Those about to enter do so in batches this far apart.
BATCH_S = 20
# Queues now are those for each track's next train, which leaves within this time.
NEXT_TRAIN_S = 1_800.0


class OpenRiders(NamedTuple):
    onward: Onward
    journeys: OpenJourneys
    """On the trains' clock, and with their usual shares."""
    totals: Totals
    travelling: Floats
    """By journey: the chance that its rider has not left."""
    coming: demand.Coming | None


def follow_open(
    problem: Problem, explainer: Explainer, stages: Stages, timetable: Timetable, flows: Floats
) -> OpenRiders:
    """`flows` are those of the finished journeys, whose riders have their room already."""
    assert problem.open is not None
    journeys, now_s = problem.open, problem.journeys.until_s
    journeys = journeys._replace(tap_in_s=journeys.tap_in_s + explainer.gate_s[journeys.origin])
    first_s = journeys.tap_in_s.min(initial=np.inf if now_s is None else now_s - HOUR_S) - 1
    room, refused = _room(problem, timetable, flows)
    onward = Onward(
        explainer.model,
        stages,
        timetable,
        first_s,
        journeys.tap_in_s.max() + FOLLOWED_S
        if now_s is None
        else now_s + max(problem.horizon_s, NEXT_TRAIN_S),
        -np.inf if now_s is None else now_s,
        LOST_RANGE[0] if problem.days.exits else 1.0,
        refused,
        room,
    )
    travelling: Floats = np.ones(len(journeys.origin))
    coming = batches = None
    if now_s is None and not len(journeys.usual):  # every destination is as likely as another
        journeys = journeys._replace(usual=np.ones((1, len(stages.pair_start) - 1)))
    if now_s is not None:
        finished = _finished_since(problem, min(first_s, now_s - SPELLS_S[0][0]))
        if problem.known is not None or not len(journeys.usual):
            journeys = journeys._replace(usual=_destinations(problem, onward, journeys, finished))
        if problem.days.exits:
            onward, travelling = _with_lost_exits(onward, journeys, finished)
        if problem.horizon_s:
            coming = _coming(problem, journeys, finished, now_s)
            batches = _in_batches(problem, journeys, coming, now_s)
    found = onward.carry(journeys if batches is None else _together(journeys, batches))
    to_enter = None if batches is None else onward.carry(batches, rationed=False)
    found.flows[:, VARIANCES] = doubt.variances(problem, onward, found, to_enter, coming)
    return OpenRiders(onward, journeys, found, travelling, coming)


def _room(problem: Problem, timetable: Timetable, flows: Floats) -> tuple[Floats, Floats]:
    """By call: the room left; and where that is unknown, the share of riders that it refused."""
    capacity = timetable.capacity / problem.expand
    if problem.sampled or problem.copied:  # a sample overfills some trains by chance
        capacity = np.full(len(capacity), np.inf)
    left = flows[:, LEFT_BEHIND]
    refused = left / (left + flows[:, BOARDED] + problem.mean_weight)
    return capacity - load_of(flows), refused * np.isinf(capacity)


def _finished_since(problem: Problem, since_s: float) -> Taps:
    blocks = map(load_taps, problem.journeys.blocks)
    return Taps.joined(taps.take(np.flatnonzero(taps.tap_in_s > since_s)) for taps in blocks)


def _destinations(
    problem: Problem, onward: Onward, journeys: OpenJourneys, finished: Taps
) -> Floats:
    """One row of usual shares: the history's at this time of day, adapted to today's exits."""
    routes, count, now_s = problem.routes, problem.timetable.stations.height, onward.now_s
    length = routes.of_cheapest(routes.cost_s, np.nan) / (HOUR_S / 2)
    usual = problem.known and problem.known.usual_day
    shares = demand.usual_shares(usual, minute_at(now_s, problem.timetable.zone), length)
    each, done = problem.mean_weight, open_journeys([finished])
    pair = finished.pair(count)
    for begins_s, ends_s in SPELLS_S if problem.days.exits else ():
        exposure = np.zeros(shares.shape)
        for entries in journeys, done:
            ago_s = now_s - entries.tap_in_s
            weight = entries.weight / each * (ago_s < begins_s) * (ago_s >= ends_s)
            early = entries.tap_in_s <= onward.from_s  # all of those have left
            exposure += totals(entries.origin, weight * early, count)[:, None]
            exposure += onward.finished(entries, weight * ~early).reshape(shares.shape)
        counts = totals(pair, weight, count**2).reshape(shares.shape) * (shares > 0)
        shares = demand.adapted(shares, counts, exposure, np.nan_to_num(length))
    return shares.reshape(1, -1)


def _with_lost_exits(
    onward: Onward, journeys: OpenJourneys, finished: Taps
) -> tuple[Onward, Floats]:
    """Learn by EM how many exits go unrecorded. Also each journey's chance of being no such one."""
    lost = onward.lost
    inside = ((onward.likelihoods(journeys) - lost) / (1 - lost)).clip(0, 1)
    entries, lost = len(inside) + np.count_nonzero(finished.tap_in_s > onward.from_s), START_LOST
    for _ in range(LOST_STEPS):
        lacking = (lost / (lost + (1 - lost) * inside)).sum()
        lost = float(np.clip(lacking / (entries + 1), *LOST_RANGE))
    return onward.losing(lost), inside / (lost + (1 - lost) * inside)


def _coming(
    problem: Problem, journeys: OpenJourneys, finished: Taps, now_s: float
) -> demand.Coming:
    count, past = problem.timetable.stations.height, demand.PAST_MINUTES
    origin, tap_in_s, weight = (
        np.concatenate([getattr(journeys, name), getattr(finished, name)])
        for name in ("origin", "tap_in_s", "weight")
    )
    minute = past - 1 - ((now_s - tap_in_s) // 60).clip(0).astype(np.int64)
    recent = minute >= 0
    cells = (origin * past + minute)[recent]
    entered = totals(cells, weight[recent] / problem.mean_weight, count * past)
    return demand.coming_entries(
        entered.reshape(count, past),
        problem.known and problem.known.usual_day,
        round(minute_at(now_s, problem.timetable.zone)),
        int(problem.horizon_s // 60),
        max(int(minute.min(initial=past - 1)), 0),
    )


def _in_batches(
    problem: Problem, journeys: OpenJourneys, coming: demand.Coming, now_s: float
) -> OpenJourneys:
    """Those who are expected to enter, bound where the open journeys usually are."""
    weight = np.repeat(coming.journeys, 60 // BATCH_S, axis=1) * BATCH_S / 60
    origin, batch = np.nonzero(weight)
    tap_in_s = now_s + (batch + 0.5) * BATCH_S
    hour = hours_at(tap_in_s, problem.timetable.zone)
    riders = weight[origin, batch] * problem.mean_weight
    kind = np.full(len(origin), np.bincount(journeys.kind, minlength=1).argmax())
    more = open_journeys([Taps(origin, origin, tap_in_s, tap_in_s, riders, hour, kind)])
    return more._replace(usual=journeys.usual)


def _together(journeys: OpenJourneys, more: OpenJourneys) -> OpenJourneys:
    """`more` have no priors of their own."""
    own = (np.concatenate(both) for both in zip(journeys[:5], more[:5], strict=True))
    start = np.pad(journeys.prior_start, (0, len(more.origin)), mode="edge")
    return OpenJourneys._make([*own, start, *journeys[6:]])
