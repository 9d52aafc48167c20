"""The E-step: every journey of a block explained under one set of parameters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.parallel import map_partitions
from viatrace.rail.inference.assignment import (
    ALIGHTED,
    BOARDED,
    FLOWS,
    LEFT_BEHIND,
    NO_FEASIBLE_TRAIN,
    NO_ROUTE,
    UNEXPLAINED,
    VARIANCES,
    BlockAssignment,
    Itineraries,
    no_itineraries,
)
from viatrace.rail.inference.network.candidates import lay_route, lay_short_turns, list_candidates
from viatrace.rail.inference.network.decoding import (
    Backpointers,
    new_paths,
    trace_routes,
    write_itinerary,
)
from viatrace.rail.inference.network.likelihood import add_load_doubt, backward, forward
from viatrace.rail.inference.network.trellis import (
    AGES,
    ALIGHTS,
    COLUMNS,
    LOAD_DOUBT,
    MAX_SLOTS,
    OFFERED,
    QUEUED,
    REFUSAL_DOUBT,
    REFUSED,
    MetroModel,
    Rider,
    Sums,
    Trellis,
    new_trellis,
)
from viatrace.rail.taps.blocks import Block, Taps, load_taps
from viatrace.rail.times import HOUR_S, period_of
from viatrace.settings import Settings

# The density, per second of exit time, of journeys that the model does not describe: one in
# 5,000, spread over two hours. A journey less likely than this is left unexplained.
STRAY_DENSITY = 2e-4 / (2 * HOUR_S)
# A route with less of a journey's probability than this is left out of its expectations.
MIN_ROUTE = 1e-4
# A route is not even tried unless, at this density of exit time, it would rival those before it.
# So rare routes cost nothing, yet are there for the journeys that need them.
PEAK_DENSITY = 0.3
# Below this, prices may have made a journey look like a stray one, so it is also scored without.
PRICED_OUT = 1e3 * STRAY_DENSITY
# What a pass does.
SCORE, LEARN, DECODE = range(3)


class _JourneyArrays(NamedTuple):
    pair: Ints
    order: Ints  # by pair, so that one journey finds the last one's routes and walks in the cache
    period: Ints
    kind: Ints
    tap_in_s: Floats
    tap_out_s: Floats
    weight: Floats
    log_likelihood: Floats


@dataclass(frozen=True, eq=False)
class Explainer:
    """A model, with the corrections of the gates' clocks."""

    model: MetroModel
    gate_s: Floats
    """By station."""
    latest_s: Floats
    """By call: the latest departure of any call up to it."""
    earliest_s: Floats
    """By call: the earliest departure of any call from it on."""

    def explain(self, taps: Taps, depth: int) -> tuple[Floats, Sums, Itineraries, Floats]:
        """Each journey's log-likelihood; the sums; and when decoding, itineraries and flows."""
        model, count = self.model, len(taps.origin)
        if depth == DECODE:
            model = model._replace(peak_density=max(model.peak_density, PEAK_DENSITY))
        pair = taps.pair(len(self.gate_s))
        journeys = _JourneyArrays(
            pair,
            np.argsort(pair, kind="stable"),
            period_of(taps.hour),
            taps.kind,
            taps.tap_in_s + self.gate_s[taps.origin],
            taps.tap_out_s + self.gate_s[taps.destination],
            taps.weight if depth == DECODE else np.ones(count),
            np.empty(count),
        )
        first = end = 0
        if count and depth != SCORE:  # only the calls of the block's own hours
            first = int(np.searchsorted(self.latest_s, journeys.tap_in_s.min() - HOUR_S))
            end = int(np.searchsorted(self.earliest_s, journeys.tap_out_s.max() + 3 * HOUR_S))
            end = min(end + np.iinfo(model.service.calls_to.dtype).max, len(self.latest_s))
        sums = new_sums(model, first, end)
        found = no_itineraries(count if depth == DECODE else 0)
        flows = np.zeros((end - first if depth == DECODE else 0, len(FLOWS)))
        trellis = new_trellis()
        _explain(model, journeys, trellis, new_paths(trellis), sums, found, flows, depth)
        return journeys.log_likelihood, sums, found, flows

    def score(self, taps: Taps) -> Floats:
        """Each journey's log density of its exit time, given the rest."""
        return self.explain(taps, SCORE)[0]

    def assign(self, taps: Taps, seed: int) -> BlockAssignment:
        _, sums, found, flows = self.explain(taps, DECODE)
        flows[:, LEFT_BEHIND] = left_behind(sums)
        flows[:, BOARDED] = boarded(sums)
        flows[:, ALIGHTED] = sums.calls[:, ALIGHTS]
        doubts = expected_loads(sums)[1], sums.calls[:, REFUSAL_DOUBT]
        flows[:, VARIANCES] = np.stack(doubts, axis=1).round(9).clip(0)
        return BlockAssignment(found, sums.first_call, flows, sums.routes)


def new_sums(model: MetroModel, first_call: int, end_call: int) -> Sums:
    return Sums(
        np.zeros(model.within.shape),
        np.zeros(len(model.share)),
        np.zeros((end_call - first_call, COLUMNS)),
        np.zeros((len(model.let_go), 2)),
        np.zeros((len(model.pace), 3)),
        np.zeros(2),
        first_call,
    )


def boarded(sums: Sums) -> Floats:
    """By call."""
    by_age = sums.calls[:, OFFERED : OFFERED + AGES] - sums.calls[:, REFUSED : REFUSED + AGES]
    return np.maximum(by_age.sum(axis=1), 0)


def expected_loads(sums: Sums) -> tuple[Floats, Floats]:
    """By call: the load on leaving, and its variance. Every run ends empty."""
    load = np.cumsum(boarded(sums) - sums.calls[:, ALIGHTS])
    return load, np.cumsum(sums.calls[:, LOAD_DOUBT]).clip(0)


def left_behind(sums: Sums) -> Floats:
    """By call."""
    return sums.calls[:, REFUSED : REFUSED + AGES].sum(axis=1) + sums.calls[:, QUEUED]


def expect(explainer: Explainer, blocks: Sequence[Block], settings: Settings) -> tuple[float, Sums]:
    """The mean log-likelihood of all the blocks' journeys, and their sums."""
    total = new_sums(explainer.model, 0, len(explainer.latest_s))
    log_likelihood = count = 0.0
    for part, journeys, sums in map_partitions(_expect_block, explainer, blocks, settings):
        log_likelihood, count = log_likelihood + part, count + journeys
        total.slope[:] += sums.slope
        total.routes[:] += sums.routes
        total.calls[sums.first_call : sums.first_call + len(sums.calls)] += sums.calls
        total.choices[:] += sums.choices
        total.paces[:] += sums.paces
        total.orderly[:] += sums.orderly
    return log_likelihood / max(count, 1), total


def _expect_block(explainer: Explainer, block: Block) -> tuple[float, int, Sums]:
    log_likelihood, sums, _, _ = explainer.explain(load_taps(block), LEARN)
    return float(log_likelihood.sum()), len(log_likelihood), sums


@kernel
def _explain(
    model: MetroModel,
    journeys: _JourneyArrays,
    trellis: Trellis,
    paths: Backpointers,
    sums: Sums,
    found: Itineraries,
    flows: Floats,
    depth: int,
) -> None:
    for journey in journeys.order:
        first = model.chains.pair_start[journeys.pair[journey]]
        end, kind = model.chains.pair_start[journeys.pair[journey] + 1], journeys.kind[journey]
        taps = journeys.tap_in_s[journey], journeys.tap_out_s[journey]
        stray, likelihood, slots, priced = STRAY_DENSITY, 0.0, 0, 0.0
        for attempt in range(3):  # with prices; and if need be without, and with them again
            pays = len(model.price) > 0 and attempt != 1
            rider = Rider(journeys.period[journey], 1.0 / model.pace[kind], taps[0], taps[1], pays)
            likelihood, slots = _sum_routes(model, trellis, rider, first, end)
            if attempt == 0 and not (pays and 0 < likelihood < PRICED_OUT):
                break
            priced = likelihood if attempt == 0 else priced
            stray *= priced / likelihood if attempt == 1 else 1.0
        journeys.log_likelihood[journey] = np.log(likelihood + stray)
        if depth != SCORE and likelihood >= stray:
            weight = journeys.weight[journey]
            scale = weight / _drop_unlikely_routes(trellis, slots, likelihood)
            trellis.slopes[0] = trellis.slopes[1] = 0.0
            for slot in range(slots):
                if trellis.likelihood[slot] > 0:
                    backward(model, trellis, sums, rider, slot, scale)
            for power in range(3):
                sums.paces[kind, power] += trellis.slopes[0] ** power
            sums.orderly[0] += trellis.slopes[1]
            sums.orderly[1] += trellis.slopes[1] ** 2
            if depth == DECODE or len(model.price):
                add_load_doubt(trellis, sums, slots, weight, scale)
            if depth == DECODE:
                best = trace_routes(model, trellis, paths, sums, flows, rider, slots, scale)
                total = likelihood + stray
                write_itinerary(trellis, paths, found, journey, rider, slots, best, total)
        elif depth == DECODE:
            why = UNEXPLAINED if slots else NO_FEASIBLE_TRAIN
            found.status[journey] = why if end > first else NO_ROUTE


@hot
def _sum_routes(
    model: MetroModel, trellis: Trellis, rider: Rider, first: int, end: int
) -> tuple[float, int]:
    """A journey's likelihood over some routes, and the end of the slots that any trains fit."""
    likelihood, slots = 0.0, 0
    for route in range(first, end):
        if model.share[route] * model.peak_density <= likelihood or slots == MAX_SLOTS:
            continue
        if model.least_s[route] > rider.tap_out_s - rider.tap_in_s + 2 * model.early_s:
            continue
        lay_route(model, trellis, rider, route, slots)
        laid = slots + 1
        if len(model.turns.service.leaving):
            laid = lay_short_turns(model, trellis, rider, slots)
        for slot in range(slots, laid):
            trellis.likelihood[slot] = 0.0
            if list_candidates(model, trellis, rider, slot):
                trellis.likelihood[slot] = forward(model, trellis, rider, slot)
                likelihood, slots = likelihood + trellis.likelihood[slot], slot + 1
    return likelihood, slots


@hot
def _drop_unlikely_routes(trellis: Trellis, slots: int, likelihood: float) -> float:
    """Returns the likelihood that is left."""
    kept = 0.0
    for slot in range(slots):
        if trellis.likelihood[slot] < MIN_ROUTE * likelihood:
            trellis.likelihood[slot] = 0.0
        kept += trellis.likelihood[slot]
    return kept
