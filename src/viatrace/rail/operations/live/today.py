"""One service day of a live estimate: its network, and the journeys explained so far."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import InputError, option
from viatrace.io.results import Finding, caveat, note
from viatrace.io.tables import Source
from viatrace.io.tables.zones import SERVICE_DAY_START_S
from viatrace.rail.inference import tables
from viatrace.rail.inference.assignment import BOARDED, FLOWS, LEFT_BEHIND
from viatrace.rail.inference.intervals import with_load_intervals
from viatrace.rail.inference.network import refusal
from viatrace.rail.inference.network.describe import as_assumed
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.expectation import Explainer
from viatrace.rail.inference.network.trellis import AGES
from viatrace.rail.inference.present import findings
from viatrace.rail.inference.present.queues import queue_table
from viatrace.rail.inference.present.riders import OpenRiders, follow_open
from viatrace.rail.inference.problem import MIN_FINISHED, Problem
from viatrace.rail.operations.live.gates import GateFeed, usable
from viatrace.rail.operations.live.network import DayNetwork, as_taps
from viatrace.rail.operations.moment import Moment
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.taps.open_entries import cut_at
from viatrace.rail.times import DAY_S, HOUR_S, origin_of, seconds
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.capacity import with_capacity
from viatrace.rail.timetable.placing import placed
from viatrace.rail.timetable.source import Trains

# Loads are given for this long before now.
SHOWN_S = 1_800
# A finished journey is explained anew at each update, until the log has been past its exit for this
# long: its train's times may still be on their way.
SETTLING_S = 120
# With no log, trains are taken to stray from the plan by this much.
UNLOGGED_NOISE_S = 45.0
# A rider may have been left behind by any train, even one that was thought to have room.
LEAST_REFUSAL = 0.01
# Walks take one step of EM this often, on so many of the last hour's journeys.
LEARNING_S, LEARNING_JOURNEYS = 600, 30_000
# If most new exits are older than this, the last estimate says little of their trains, and who
# those refused is learned in so many steps.
GAP_S, CATCH_UP_STEPS = 300, 5


@dataclass(frozen=True, eq=False)
class Present:
    """What `Live.update` gives. The tables are those of a run with `now`."""

    now: datetime
    loads: pl.DataFrame
    """From half an hour before `now` to half an hour after."""
    queues: pl.DataFrame
    figures: dict[str, Any]
    findings: list[Finding]


class Today:
    def __init__(
        self,
        day: int,
        moment: Moment,
        trains: Trains,
        zone: str | None,
        capacity: float | Source | None,
        expand: float,
    ) -> None:
        first_s = origin_of(day, zone) + SERVICE_DAY_START_S
        self._span = pl.DataFrame({"day": day, "first_s": first_s, "last_s": first_s + DAY_S})
        self.day, self._moment, self._trains, self._zone = day, moment, trains, zone
        self._capacity, self._expand = capacity, expand
        self._plan = moment.plan_of(trains, self._span, zone)
        self._network: DayNetwork | None = None

    def estimate(self, gates: GateFeed, log: pl.DataFrame, now_s: float) -> Present:
        trains = self._moment.carried_on(self._trains, log, self._plan, now_s)
        network, timetable = self._laid_out(trains, log, now_s)
        if network is not self._network:
            self._network, gates.journeys = network, gates.journeys.with_columns(explained=False)
        lone = gates.settle(now_s)
        rows = pl.concat([gates.journeys, lone]).with_row_index("stored")
        rows = usable(cut_at(rows, now_s)[0], network.numbers)
        left_out, rows = rows.filter(~pl.col("usable")).height, rows.filter("usable")
        learner = network.at(now_s, trains, timetable, rows)

        logged_s = log.select(pl.col("arrival").filter(pl.col("arrival") <= now_s).max()).item()
        fresh = rows.filter(~pl.col("explained"), pl.col("tap_out").is_not_null())
        kept, refused = network.ledger.read(timetable)
        parameters = _learned(network, learner, refused, fresh, now_s, logged=logged_s is not None)
        fitted = as_assumed(learner, parameters, tabled=False)
        explainer = fitted.assigner
        assert isinstance(explainer, Explainer)
        settled = pl.col("tap_out") <= (logged_s or now_s) - SETTLING_S
        kept += _flows(explainer, as_taps(fresh.filter(settled), self._zone))
        flows = kept + _flows(explainer, as_taps(fresh.filter(~settled), self._zone))
        riders = follow_open(learner.problem, explainer, network.stages, timetable, flows)
        flows += riders.totals.flows

        left = flows[:, LEFT_BEHIND]
        network.ledger.write(timetable, kept, left / (left + flows[:, BOARDED] + 1))
        done = pl.int_range(pl.len()).is_in(fresh.filter(settled)["stored"].implode())
        gates.journeys = gates.journeys.with_columns(pl.col("explained") | done)
        calls = tables.call_table(learner.problem, fitted, flows)
        present = _present(learner.problem, riders, calls, left_out)
        if logged_s is None and rows.height:
            text = (
                "No train times have come in, so trains are taken to keep to the plan. Loads are "
                "less sure than their intervals say."
            )
            present.findings.append(caveat("no_log", text))
        return present

    def _laid_out(
        self, trains: Trains, log: pl.DataFrame, now_s: float
    ) -> tuple[DayNetwork, Timetable]:
        """The trains on the day's network, which is laid out anew if they call elsewhere."""
        moment, rows, network = self._moment, trains.rows_on([], self._zone), self._network

        def on(network: DayNetwork) -> Timetable | None:
            whole = network.learner.timetable  # which serves when no train is about
            return placed(whole, network.hops, rows) if rows.height else whole

        timetable = None if network is None else on(network)
        if network is None or timetable is None:
            day = moment.carried_on(self._trains, log, self._plan, now_s, DAY_S)
            if day.rows_on([], self._zone).is_empty():
                plan = option("plan")
                raise InputError(f"No train is known to run today. Give train times, or a {plan}.")
            network = DayNetwork.of(moment, day, self._span, self._zone, self._expand)
            timetable = on(network) or network.learner.timetable
        assert moment.history is not None
        timetable = with_capacity(timetable, self._capacity, moment.settings)
        return network, moment.history.with_capacity(timetable)


def _learned(
    network: DayNetwork,
    learner: Learner,
    refused: Floats,
    fresh: pl.DataFrame,
    now_s: float,
    *,
    logged: bool,
) -> Parameters:
    """Today's walks, and who each train has `refused`: as last estimated, or after a gap anew."""
    parameters = learner.without_calls(network.parameters)
    parameters = parameters._replace(
        delays=parameters.delays._replace(noise_s=0.0 if logged else UNLOGGED_NOISE_S),
        refusal=np.repeat(refused.clip(LEAST_REFUSAL, refusal.CEILING)[:, None], AGES, axis=1),
    )
    behind = 2 * (fresh["tap_out"] < now_s - GAP_S).sum() > fresh.height
    if not (behind or now_s - network.learned_s > LEARNING_S):
        return parameters
    taps = learner.problem.journeys.sample
    taps = taps.take(np.flatnonzero(taps.tap_out_s > now_s - HOUR_S)).thinned(LEARNING_JOURNEYS)
    for _ in range((CATCH_UP_STEPS if behind else 1) * (len(taps.origin) >= MIN_FINISHED)):
        parameters, _, sums = learner.step(parameters, taps.pieces(), only_walks=True)
        if behind:
            chances = refusal.update_refusal(learner.departures, sums, wary=False)
            parameters = parameters._replace(refusal=chances)
    network.parameters, network.learned_s = parameters, now_s
    return parameters


def _flows(explainer: Explainer, taps: Taps) -> Floats:
    flows = np.zeros((len(explainer.latest_s), len(FLOWS)))
    _, first, part, _ = explainer.assign(taps, 0)
    flows[first : first + len(part)] = part
    return flows


def _present(problem: Problem, riders: OpenRiders, calls: pl.DataFrame, left_out: int) -> Present:
    calls = with_load_intervals(tables.until_horizon(calls, problem), problem, 0.0)
    calls = calls.filter(seconds("left") > riders.onward.now_s - SHOWN_S)
    queues = queue_table(problem, riders)
    figures = findings.measure(problem, riders, queues)
    said = [*findings.headlines(problem, figures, riders, calls, queues), *problem.cautions]
    if left_out:
        text = "{rows:,} recent journeys are left out, for an unknown station or a faulty time."
        said.append(note("left_out", text, rows=left_out))
    now = datetime.fromisoformat(figures["now"])
    return Present(now, tables.load_table(calls, problem), queues, figures, said)
