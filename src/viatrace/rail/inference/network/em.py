"""The model's parameters, and one step of EM on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from viatrace.arrays import Floats, run_of, totals
from viatrace.rail.inference.network import refusal, shares, walks
from viatrace.rail.inference.network.delays import Delays, update_delays
from viatrace.rail.inference.network.expectation import Explainer, expect
from viatrace.rail.inference.network.grid import ERROR_SDS
from viatrace.rail.inference.network.queues import START_ORDERLY, Queues, update_queues
from viatrace.rail.inference.network.short_turns import retimed_turns, short_turns
from viatrace.rail.inference.network.trellis import (
    AGES,
    NO_REASON,
    TURNS_SHORT,
    MetroModel,
    ShortTurns,
    Sums,
)
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.roster import Roster, as_it_ran
from viatrace.rail.taps.blocks import Block
from viatrace.rail.times import PERIOD_HOURS, period_of
from viatrace.rail.timetable.arrays import Timetable, retimed
from viatrace.rail.timetable.routes import RouteSet
from viatrace.settings import Settings

# The chance of letting a train go for each of `REASONS`, at first and as a prior of so many riders.
# Taps cannot show how many knew that a train would turn short, so that one is never learned.
LET_GO, LET_GO_RIDERS = np.array([0.01, 0.1, 0.2, 0.6, 0.05]), 100.0
# A type's pace is shrunk to the rest's by so many riders, and moves by at most this at once.
PACE_RIDERS, MAX_PACE_STEP = 2.0, 0.2
# Few let a train go for no reason; more than this would be crowding.
MAX_IDLE = 0.05
# In place of `PEAK_DENSITY`, while learning and in trials.
LEARNING_PEAK_DENSITY, ROUGH_PEAK_DENSITY = 0.06, 0.02
# No journey's trains beat their quickest usual times by more than this share and these seconds.
QUICKEST_SHARE, QUICKEST_MARGIN_S = 0.9, 60.0
# Beyond this, timing noise would run off the grid.
MAX_NOISE_S = 55


class Parameters(NamedTuple):
    walks: walks.WalkTimes
    delays: Delays
    queues: Queues
    share: Floats  # by route
    coefficients: Floats
    refusal: Floats  # [call, age]
    let_go: Floats  # [platform, reason]
    offset_s: Floats  # by way, which is a line's direction: added to its trains' times
    gate_s: Floats  # by station: added to its taps
    pace: Floats  # [type of rider, (a factor on its walks' times, the variance of its log)]
    price: Floats  # by call: of room aboard; empty until capacities bind


@dataclass(frozen=True, eq=False)
class Learner:
    """What stays the same from one iteration to the next."""

    problem: Problem
    pooling: walks.Pooling
    settings: Settings
    roster: Roster
    timetable: Timetable
    """As it ran. Whatever is by call is by its calls."""
    peak_density: float = LEARNING_PEAK_DENSITY

    @classmethod
    def of(cls, problem: Problem) -> Self:
        timetable = problem.timetable
        pooling = walks.pool_walks(timetable, problem.routes, _rough_riders(problem))
        return cls(problem, pooling, problem.settings, Roster.as_given(timetable), timetable)

    def rough(self) -> Self:
        """A quicker one, for trials of walks alone: one row for each group, and fewer routes."""
        own, groups = self.pooling, np.arange(len(self.pooling.kind))
        pooling = replace(own, row=own.group[own.row].astype(np.int32), walk=groups, group=groups)
        return replace(self, pooling=pooling, peak_density=ROUGH_PEAK_DENSITY)

    def on(self, roster: Roster) -> Self:
        """The same, for other trains."""
        if roster is self.roster:
            return self
        return replace(self, roster=roster, timetable=as_it_ran(self.problem.timetable, roster))

    @cached_property
    def departures(self) -> refusal.Departures:
        return refusal.group_departures(self.timetable)

    @cached_property
    def least_s(self) -> Floats:
        """By route: no rider makes it in less."""
        chains, rides = self.problem.routes.chains, self.problem.routes.rides
        aboard_s = totals(run_of(chains.leg_start), rides.quickest_s[chains.ride])
        return QUICKEST_SHARE * aboard_s - QUICKEST_MARGIN_S

    @cached_property
    def turns(self) -> ShortTurns:
        return short_turns(self.timetable, self.roster)

    def carried_over(self, old: Self, parameters: Parameters) -> Parameters:
        """What was learned on another's trains, kept for the calls that have not changed."""

        def calls(roster: Roster) -> pl.DataFrame:
            return pl.DataFrame(roster.take(roster.made)._asdict())

        keys = list(Roster._fields)
        was = calls(self.roster).join(
            calls(old.roster).with_row_index("was"), keys, "left", maintain_order="left"
        )["was"]
        same, start = was.is_not_null().to_numpy(), self.start()
        start.refusal[same] = parameters.refusal[was.drop_nulls()]
        start.delays.delay_s[same] = parameters.delays.delay_s[was.drop_nulls()]
        delays = parameters.delays._replace(delay_s=start.delays.delay_s)
        start.queues.lead_s[same] = parameters.queues.lead_s[was.drop_nulls()]
        queues = parameters.queues._replace(lead_s=start.queues.lead_s)
        return parameters._replace(refusal=start.refusal, delays=delays, queues=queues)

    def here(self) -> Self:
        """The same, on this machine's threads: for samples too small to be worth sending away."""
        return replace(self, settings=replace(self.settings, scheduler=None))

    def start(self) -> Parameters:
        timetable = self.timetable
        calls = timetable.calls.height
        blank = Parameters(
            walks.start_walks(self.pooling),
            Delays(np.zeros(calls), np.zeros(2), 0.0),
            Queues(np.zeros(calls), START_ORDERLY),
            _usual_shares(self.problem.routes),
            shares.START_COEFFICIENTS,
            np.full((calls, AGES), refusal.START),
            np.tile(LET_GO, (timetable.platforms.height, 1)),
            np.zeros(timetable.ways.height),
            np.zeros(timetable.stations.height),
            np.tile([1.0, 0.0], (len(self.problem.journeys.kinds), 1)),
            np.zeros(0),
        )
        if (known := self.problem.known) is None:
            return blank
        coefficients, share = self._shares(self.known_walks, known.coefficients, known.journeys)
        return blank._replace(
            walks=self.known_walks,
            share=share,
            coefficients=coefficients,
            offset_s=known.offset_s,
            gate_s=known.gate_s,
            let_go=np.where(np.isnan(known.let_go), blank.let_go, known.let_go),
        )

    @cached_property
    def known_walks(self) -> walks.WalkTimes:
        assert self.problem.known is not None
        return walks.given_walks(self.pooling, self.problem.known.centre, self.problem.known.spread)

    def without_calls(self, parameters: Parameters) -> Parameters:
        """What was learned on other trains, less what is by call: these are roomy and on time."""
        calls = self.timetable.calls.height
        return parameters._replace(
            delays=Delays(np.zeros(calls), np.zeros(2), 0.0),
            queues=Queues(np.zeros(calls), START_ORDERLY),
            refusal=np.full((calls, AGES), refusal.FLOOR),
        )

    def _shares(self, own: walks.WalkTimes, old: Floats, riders: Floats) -> tuple[Floats, Floats]:
        routes = self.problem.routes
        features = shares.route_features(routes, walks.typical_s(self.pooling, own))
        return shares.update_shares(routes, features, old, riders)

    def errors(self, parameters: Parameters) -> walks.Errors:
        noise_s = min(round(parameters.delays.noise_s), MAX_NOISE_S)
        return walks.Errors(noise_s, *self.problem.journeys.steps_s)

    def shift_s(self, parameters: Parameters) -> Floats:
        """By call: when it was made by the gates' clock, less its given time."""
        return parameters.offset_s[self.timetable.way] + parameters.delays.delay_s

    def explainer(self, parameters: Parameters, parts: Floats | None = None) -> Explainer:
        routes, errors = self.problem.routes, self.errors(parameters)
        parts = walks.chances(self.pooling, parameters.walks) if parts is None else parts
        service = self.timetable.service
        if (shift_s := self.shift_s(parameters)).any():
            service = retimed(service, shift_s)
        model = MetroModel(
            service,
            retimed_turns(self.turns, service),
            routes.rides,
            routes.chains,
            self.timetable.platform,
            self.pooling.row,
            early_s=float(ERROR_SDS * errors.noise_s + errors.exit_step_s),
            planned=parameters.delays.planned,
            peak_density=self.peak_density,
            pace=parameters.pace[:, 0].copy(),
            least_s=self.least_s,
            share=parameters.share,
            refusal=parameters.refusal,
            lead_s=parameters.queues.lead_s,
            orderly=parameters.queues.orderly,
            let_go=parameters.let_go.ravel(),
            price=np.cumsum(parameters.price) - parameters.price,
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
        slope = sums.slope[:-1]
        new_walks = walks.update_walks(self.pooling, old.walks, parts, self.errors(old), slope)
        riders = sums.routes
        if (known := self.problem.known) is not None:
            new_walks = walks.held_to(self.pooling, new_walks, self.known_walks)
            riders = riders + known.journeys
        if only_walks:
            return old._replace(walks=new_walks), log_likelihood, sums
        coefficients, share = self._shares(new_walks, old.coefficients, riders)
        delays = old.delays
        if delays.planned:
            delays = update_delays(delays, sums, self.timetable.run_start, self.timetable.track)
        new = old._replace(
            walks=new_walks,
            delays=delays,
            share=share,
            coefficients=coefficients,
            refusal=refusal.update_refusal(self.departures, sums, wary=wary),
            let_go=_update_let_go(sums),
            pace=_update_paces(old.pace, sums),
        )
        if wary and not self.problem.coarse:
            queues, found = update_queues(old.queues, self.timetable, sums)
            new.refusal[found] *= 1 - queues.orderly  # the queue now accounts for the rest
            new = new._replace(queues=queues)
        return new, log_likelihood, sums


def _update_let_go(sums: Sums) -> Floats:
    """Each platform's chances, shrunk to the network's.

    With no reason, it is the network's alone: a platform's own would explain crowding away.
    """
    seen, passed = sums.choices.T.reshape(2, -1, len(LET_GO))
    usual = (passed.sum(axis=0) + LET_GO_RIDERS * LET_GO) / (seen.sum(axis=0) + LET_GO_RIDERS)
    let_go = (passed + LET_GO_RIDERS * usual) / (seen + LET_GO_RIDERS)
    let_go[:, NO_REASON] = min(usual[NO_REASON], MAX_IDLE)
    let_go[:, TURNS_SHORT] = LET_GO[TURNS_SHORT]
    return let_go


def _update_paces(pace: Floats, sums: Sums) -> Floats:
    """One Newton step for each type. Walks are those of the mean pace, so that stays at 1."""
    if len(pace) == 1:
        return pace
    riders, slope, squares = sums.paces.T
    each = (squares.sum() + 1) / (riders.sum() + 1)
    logs = np.log(pace[:, 0])
    information = np.maximum(squares - slope**2 / (riders + 1), 0) + PACE_RIDERS * each
    slope = slope - riders * slope.sum() / (riders.sum() + 1e-9) - PACE_RIDERS * each * logs
    logs += (slope / information).clip(-MAX_PACE_STEP, MAX_PACE_STEP)
    logs -= logs @ riders / (riders.sum() + 1e-9)
    return np.stack([np.exp(logs), 1 / information], axis=1)


def _usual_shares(routes: RouteSet) -> Floats:
    features = shares.route_features(routes, np.zeros(routes.walks.height))
    return shares.logit(routes, features, shares.START_COEFFICIENTS)


def _rough_riders(problem: Problem) -> Floats:
    """[walk, period]: how many would walk it under the first route shares."""
    sample = problem.journeys.sample
    chains, count = problem.routes.chains, problem.routes.walks.height
    pair = sample.pair(problem.timetable.stations.height)
    share = _usual_shares(problem.routes) * problem.journeys.count / max(len(pair), 1)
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
