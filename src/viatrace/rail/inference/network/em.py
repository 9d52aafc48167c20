"""The model's parameters, and one step of EM on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from viatrace.arrays import Floats, Ints, run_of
from viatrace.rail.inference.network import refusal, shares, walks
from viatrace.rail.inference.network.delays import Delays, update_delays
from viatrace.rail.inference.network.expectation import PERIOD_HOURS, Explainer, expect, period_of
from viatrace.rail.inference.network.grid import ERROR_SDS
from viatrace.rail.inference.network.likelihood import AGES, NO_REASON, MetroModel, Sums
from viatrace.rail.inference.problem import Problem
from viatrace.rail.taps.blocks import Block, Taps
from viatrace.rail.timetable.arrays import retimed
from viatrace.rail.timetable.routes import RouteSet
from viatrace.settings import Settings

# The chance of letting a train go for each of `REASONS`, at first and as a prior of so many riders.
LET_GO, LET_GO_RIDERS = np.array([0.01, 0.1, 0.2, 0.6]), 100.0
# Few let a train go for no reason; more than this would be crowding.
MAX_IDLE = 0.05
# Beyond this, timing noise would run off the grid.
MAX_NOISE_S = 55


class Parameters(NamedTuple):
    walks: walks.WalkTimes
    delays: Delays
    share: Floats  # by route
    coefficients: Floats
    refusal: Floats  # [call, age]
    let_go: Floats  # [platform, reason]
    offset_s: Floats  # by line: added to its trains' times
    gate_s: Floats  # by station: added to its taps


@dataclass(frozen=True, eq=False)
class Learner:
    """What stays the same from one iteration to the next."""

    problem: Problem
    pooling: walks.Pooling
    departures: refusal.Departures
    run_start: Ints
    settings: Settings

    @classmethod
    def of(cls, problem: Problem) -> Self:
        timetable = problem.timetable
        pooling = walks.pool_walks(timetable, problem.routes, _rough_riders(problem))
        departures = refusal.group_departures(timetable)
        return cls(problem, pooling, departures, timetable.run_start, problem.settings)

    def here(self) -> Self:
        """The same, on this machine's threads: for samples too small to be worth sending away."""
        return replace(self, settings=replace(self.settings, scheduler=None))

    def start(self) -> Parameters:
        timetable = self.problem.timetable
        calls = timetable.calls.height
        return Parameters(
            walks.start_walks(self.pooling),
            Delays(np.zeros(calls), np.zeros(2), 0.0),
            _usual_shares(self.problem.routes),
            shares.START_COEFFICIENTS,
            np.full((calls, AGES), refusal.START),
            np.tile(LET_GO, (timetable.platforms.height, 1)),
            np.zeros(timetable.service.line.max() + 1),
            np.zeros(timetable.stations.height),
        )

    def errors(self, parameters: Parameters) -> walks.Errors:
        noise_s = min(round(parameters.delays.noise_s), MAX_NOISE_S)
        return walks.Errors(noise_s, *self.problem.journeys.steps_s)

    def shift_s(self, parameters: Parameters) -> Floats:
        """By call: when it was made by the gates' clock, less its given time."""
        return parameters.offset_s[self.problem.timetable.service.line] + parameters.delays.delay_s

    def explainer(self, parameters: Parameters, parts: Floats | None = None) -> Explainer:
        routes, errors = self.problem.routes, self.errors(parameters)
        parts = walks.chances(self.pooling, parameters.walks) if parts is None else parts
        service = self.problem.timetable.service
        if (shift_s := self.shift_s(parameters)).any():
            service = retimed(service, shift_s)
        model = MetroModel(
            service,
            routes.rides,
            routes.chains,
            self.problem.timetable.platform,
            self.pooling.row,
            early_s=float(ERROR_SDS * errors.noise_s + errors.exit_step_s),
            planned=bool(parameters.delays.drift_s.any()),
            share=parameters.share,
            refusal=parameters.refusal,
            let_go=parameters.let_go.ravel(),
            **walks.tabulate(self.pooling, parts, errors),
        )
        latest_s = np.maximum.accumulate(service.departure_s)
        earliest_s = np.minimum.accumulate(service.departure_s[::-1])[::-1]
        return Explainer(model, parameters.gate_s, latest_s, earliest_s)

    def step(
        self,
        old: Parameters,
        blocks: Sequence[Block],
        *,
        only_walks: bool = False,
        wary: bool = True,
    ) -> tuple[Parameters, float, Sums]:
        """Better parameters; and the old ones' mean log-likelihood and sums."""
        parts = walks.chances(self.pooling, old.walks)
        log_likelihood, sums = expect(self.explainer(old, parts), blocks, self.settings)
        new_walks = walks.update_walks(self.pooling, old.walks, parts, self.errors(old), sums.slope)
        if only_walks:
            return old._replace(walks=new_walks), log_likelihood, sums
        routes = self.problem.routes
        features = shares.route_features(routes, walks.typical_s(self.pooling, new_walks))
        coefficients, share = shares.update_shares(routes, features, old.coefficients, sums.routes)
        planned = old.delays.drift_s.any()
        new = old._replace(
            walks=new_walks,
            delays=update_delays(old.delays, sums, self.run_start, self.problem.timetable.track)
            if planned
            else old.delays,
            share=share,
            coefficients=coefficients,
            refusal=refusal.update_refusal(self.departures, sums, wary=wary),
            let_go=_update_let_go(sums),
        )
        return new, log_likelihood, sums


def _update_let_go(sums: Sums) -> Floats:
    """Each platform's chances, shrunk to the network's.

    With no reason, it is the network's alone: a platform's own would explain crowding away.
    """
    seen, passed = sums.choices.T.reshape(2, -1, len(LET_GO))
    usual = (passed.sum(axis=0) + LET_GO_RIDERS * LET_GO) / (seen.sum(axis=0) + LET_GO_RIDERS)
    let_go = (passed + LET_GO_RIDERS * usual) / (seen + LET_GO_RIDERS)
    let_go[:, NO_REASON] = min(usual[NO_REASON], MAX_IDLE)
    return let_go


def _usual_shares(routes: RouteSet) -> Floats:
    features = shares.route_features(routes, np.zeros(routes.walks.height))
    return shares.logit(routes, features, shares.START_COEFFICIENTS)


def _rough_riders(problem: Problem) -> Floats:
    """[walk, period]: how many would walk it under the first route shares."""
    sample: Taps = problem.journeys.sample
    chains, count = problem.routes.chains, problem.routes.walks.height
    pair = sample.origin.astype(np.int64) * problem.timetable.stations.height + sample.destination
    share = _usual_shares(problem.routes) * problem.journeys.count / len(pair)
    of_route = problem.routes.pair
    period, route = period_of(sample.hour), run_of(chains.leg_start)
    columns = []
    for each in range(len(PERIOD_HOURS)):
        riders = (
            np.bincount(pair[period == each], minlength=len(chains.pair_start))[of_route] * share
        )
        before = np.bincount(chains.walk, riders[route], count)
        columns.append(before + np.bincount(chains.exit_walk, riders, count))
    return np.stack(columns, axis=1)
