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
    BlockAssignment,
    Itineraries,
    no_itineraries,
)
from viatrace.rail.inference.network.decoding import (
    Backpointers,
    new_paths,
    trace_routes,
    write_itinerary,
)
from viatrace.rail.inference.network.likelihood import (
    AGES,
    ALIGHTS,
    COLUMNS,
    OFFERED,
    REFUSED,
    MetroModel,
    Rider,
    Sums,
    Trellis,
    backward,
    forward,
    list_candidates,
    new_trellis,
)
from viatrace.rail.taps.blocks import Block, Taps, load_taps
from viatrace.rail.times import HOUR_S
from viatrace.settings import Settings

# The density, per second of exit time, of journeys that the model does not describe: one in
# 5,000, spread over two hours. A journey less likely than this is left unexplained.
STRAY_DENSITY = 2e-4 / (2 * HOUR_S)
# A route with less of a journey's probability than this is left out of its expectations.
MIN_ROUTE = 1e-4
# A route is not even tried unless, at this density of exit time, it would rival those before it.
# So rare routes cost nothing, yet are there for the journeys that need them.
PEAK_DENSITY = 0.3
# Night and early morning, morning peak, midday, evening peak and evening begin at these hours.
PERIOD_HOURS = (3.0, 7.0, 9.5, 16.5, 19.5)
# What a pass does.
SCORE, LEARN, DECODE = range(3)


def period_of(hour: Floats) -> Ints:
    return (np.searchsorted(PERIOD_HOURS, hour, "right") - 1) % len(PERIOD_HOURS)


class _JourneyArrays(NamedTuple):
    pair: Ints
    order: Ints  # by pair, so that one journey finds the last one's routes and walks in the cache
    period: Ints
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
        pair = taps.origin.astype(np.int64) * len(self.gate_s) + taps.destination
        journeys = _JourneyArrays(
            pair,
            np.argsort(pair, kind="stable"),
            period_of(taps.hour),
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
        flows[:, LEFT_BEHIND] = sums.calls[:, REFUSED : REFUSED + AGES].sum(axis=1)
        flows[:, BOARDED] = boarded(sums)
        flows[:, ALIGHTED] = sums.calls[:, ALIGHTS]
        return BlockAssignment(found, sums.first_call, flows, sums.routes)


def new_sums(model: MetroModel, first_call: int, end_call: int) -> Sums:
    return Sums(
        np.zeros(model.within.shape),
        np.zeros(len(model.share)),
        np.zeros((end_call - first_call, COLUMNS)),
        np.zeros((len(model.let_go), 2)),
        first_call,
    )


def boarded(sums: Sums) -> Floats:
    """By call."""
    by_age = sums.calls[:, OFFERED : OFFERED + AGES] - sums.calls[:, REFUSED : REFUSED + AGES]
    return np.maximum(by_age.sum(axis=1), 0)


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
        rider = Rider(
            first,
            model.chains.pair_start[journeys.pair[journey] + 1] - first,
            journeys.period[journey],
            journeys.tap_in_s[journey],
            journeys.tap_out_s[journey],
        )
        likelihood, feasible = _sum_routes(model, trellis, rider)
        journeys.log_likelihood[journey] = np.log(likelihood + STRAY_DENSITY)
        if depth != SCORE and likelihood >= STRAY_DENSITY:
            scale = journeys.weight[journey] / _drop_unlikely_routes(trellis, rider, likelihood)
            for slot in range(rider.routes):
                if trellis.route_likelihood[slot] > 0:
                    backward(model, trellis, sums, rider, slot, scale)
            if depth == DECODE:
                slot, train = trace_routes(model, trellis, paths, sums, flows, rider, scale)
                total = likelihood + STRAY_DENSITY
                write_itinerary(model, trellis, paths, found, journey, rider, slot, train, total)
        elif depth == DECODE:
            why = UNEXPLAINED if feasible else NO_FEASIBLE_TRAIN
            found.status[journey] = why if rider.routes else NO_ROUTE


@hot
def _sum_routes(model: MetroModel, trellis: Trellis, rider: Rider) -> tuple[float, bool]:
    """The journey's likelihood, and whether any trains fit it at all."""
    likelihood, feasible = 0.0, False
    for slot in range(rider.routes):
        trellis.route_likelihood[slot] = 0.0
        if model.share[rider.first_route + slot] * PEAK_DENSITY < likelihood:
            continue
        if list_candidates(model, trellis, rider, slot):
            trellis.route_likelihood[slot] = forward(model, trellis, rider, slot)
            likelihood, feasible = likelihood + trellis.route_likelihood[slot], True
    return likelihood, feasible


@hot
def _drop_unlikely_routes(trellis: Trellis, rider: Rider, likelihood: float) -> float:
    """Returns the likelihood that is left."""
    kept = 0.0
    for slot in range(rider.routes):
        if trellis.route_likelihood[slot] < MIN_ROUTE * likelihood:
            trellis.route_likelihood[slot] = 0.0
        kept += trellis.route_likelihood[slot]
    return kept
