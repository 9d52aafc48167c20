"""The output unit: from each journey's train to its five events (equations 20 to 23)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from viatrace.arrays import Floats, run_of
from viatrace.rail.inference import assignment as out
from viatrace.rail.inference.assignment import (
    BlockAssignment,
    FittedMethod,
    busiest_exits,
    egress_table,
)
from viatrace.rail.inference.changes import describe_changes
from viatrace.rail.inference.direct.attention import attention_table
from viatrace.rail.inference.direct.basis import Basis
from viatrace.rail.inference.direct.feasible import INTERVALS, DirectNetwork, Feasible
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.roster import Roster
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.times import HOUR_S, hours_at

# A gap this long is the night's, not a headway.
MAX_HEADWAY_S = HOUR_S


class Rule(Protocol):
    """How a method chooses among feasible trains."""

    def chances(self, trains: Feasible) -> tuple[Floats, Floats]:
        """By candidate: its stated probability, and its share of the journey in the loads."""


class DirectSample(NamedTuple):
    """What a method learns from."""

    trains: Feasible
    exits: int  # how many exit places there are
    entries: int
    access: Basis
    rng: np.random.Generator


class Learned(NamedTuple):
    rule: Rule
    steps: list[tuple[Basis, float]]
    """The egress basis and the mean log-likelihood at the start and after each iteration."""
    first_rule: Rule | None = None
    """That of the start, if the method is one of the paper's own."""


def direct_method(learn: Callable[[DirectSample], Learned]) -> out.Method:
    """Make a whole method of a way to choose trains."""

    def fit(problem: Problem) -> FittedMethod:
        network = DirectNetwork.of(problem)
        trains = network.feasible(problem.journeys.sample)
        wait_s = _usual_waits(problem)
        entries, group = len(wait_s) // INTERVALS, trains.entry_group
        access = Basis.fit(entries, group, _access_alone(trains, wait_s), trains.alone)
        rng = np.random.default_rng(problem.settings.seed)
        rule, steps, first_rule = learn(
            DirectSample(trains, len(network.exit_station), entries, access, rng)
        )
        tables = _history(problem, network, trains, steps) if steps else {}
        if first_rule is not None:
            names = {
                int(k): problem.timetable.stations["station"][int(k)]
                for k in busiest_exits(problem)
            }
            shares = first_rule.chances(trains)[1], rule.chances(trains)[1]
            station, bases = network.exit_station[trains.exit // INTERVALS], [b for b, _ in steps]
            tables["attention"] = attention_table(trains, station, names, bases, shares)
        summary = {"iterations": max(len(steps) - 1, 0), "one_train_journeys": trains.alone.sum()}
        assigner, given = DirectAssigner(network, rule, wait_s, access), problem.timetable
        changes = describe_changes(given, Roster.as_given(given), np.zeros(1), 0.0)
        return FittedMethod(assigner, tables, given, changes, summary=summary)

    return fit


def _usual_waits(problem: Problem) -> Floats:
    """Equation 21, by platform and interval: the mean wait of riders who come at random."""
    service = problem.timetable.service
    track = run_of(service.track_start)
    hour = hours_at(service.leaving_s, problem.timetable.zone).astype(np.int64)
    group = (track * INTERVALS + hour)[1:]
    headway_s = np.diff(service.leaving_s)
    headway_s = headway_s * ((np.diff(track) == 0) & (headway_s <= MAX_HEADWAY_S))
    size = (len(service.track_start) - 1) * INTERVALS
    # E(H)/2 + Var(H)/2E(H) is E(H²)/2E(H).
    return np.bincount(group, headway_s**2, size) / np.maximum(
        2 * np.bincount(group, headway_s, size), 1
    )


def _access_alone(trains: Feasible, wait_s: Floats) -> Floats:
    """Equation 22, by candidate."""
    usual_s = wait_s[trains.entry_group]
    return np.where(trains.before_s > usual_s, trains.before_s - usual_s, trains.before_s)


@dataclass(frozen=True, eq=False)
class DirectAssigner:
    network: DirectNetwork
    rule: Rule
    wait_s: Floats
    access: Basis

    def assign(self, taps: Taps, seed: int) -> BlockAssignment:
        network, trains = self.network, self.network.feasible(taps)
        found = out.no_itineraries(len(taps.origin))
        found.status[:] = out.NO_ROUTE
        found.status[network.routes_of(taps)[0]] = out.NEEDS_TRANSFER
        found.status[network.direct_routes_of(taps)[0]] = out.NO_FEASIBLE_TRAIN
        found.status[trains.journey] = out.ASSIGNED

        probability, share = self.rule.chances(trains)
        riders = share * taps.weight[trains.journey][trains.owner]
        access_s = self._access_s(trains, np.random.default_rng(seed))
        wait_s = trains.before_s - access_s  # equation 23
        first, later = trains.earlier()
        passed = (first < later) & (trains.before_s[first] >= access_s[later])
        missed = np.bincount(later, passed, len(share))

        journey, chosen = trains.journey, trains.best(probability)
        found.probability[journey] = found.on_train[journey, 0] = probability[chosen]
        found.route[journey] = trains.route[chosen]
        found.feasible[journey] = np.diff(trains.start)
        found.rank[journey] = trains.rank[chosen] + 1
        found.board[journey, 0] = trains.board[chosen]
        found.alight[journey, 0] = trains.alight[chosen]
        found.wait_s[journey, 0], found.missed[journey, 0] = wait_s[chosen], missed[chosen]

        first_call = int(trains.board.min()) if len(share) else 0
        flows = np.zeros((trains.alight.max(initial=0) + 1 - first_call, len(out.FLOWS)))
        for column, calls, values in (
            (out.BOARDED, trains.board, riders),
            (out.ALIGHTED, trains.alight, riders),
            (out.LEFT_BEHIND, trains.board[first], riders[later] * passed),
            (out.STRANDED, trains.board, riders * (missed > 0)),
            (out.WAIT_S, trains.board, riders * wait_s),
        ):
            flows[:, column] = np.bincount(calls - first_call, values, len(flows))
        by_route = np.bincount(trains.route, riders, len(network.chains.exit_walk))
        return BlockAssignment(found, first_call, flows, by_route)  # type: ignore[arg-type]

    def _access_s(self, trains: Feasible, rng: np.random.Generator) -> Floats:
        """By candidate. With several trains, a draw from the one-train journeys' posterior.

        That is a Student's t in log time, so it is drawn exactly, cut off at the train's departure.
        """
        centre, spread, size = (values[trains.entry_group] for values in self.access)
        freedom = np.maximum(size - 1, 1)
        scale = spread * np.sqrt((size + 1) / freedom)
        in_time = stdtr(freedom, (np.log(trains.before_s) - centre) / scale)
        draw = (1 - rng.random(len(trains.journey)))[trains.owner] * in_time
        sampled_s = np.exp(centre + scale * stdtrit(freedom, np.maximum(draw, 1e-12)))
        alone_s = _access_alone(trains, self.wait_s)
        return np.where(trains.alone, alone_s, np.minimum(sampled_s, trains.before_s))


def _history(
    problem: Problem, network: DirectNetwork, trains: Feasible, steps: list[tuple[Basis, float]]
) -> dict[str, pl.DataFrame]:
    egress_s = np.arange(2.5, out.EGRESS_SHOWN_S, 5)
    groups, journeys = np.unique(trains.exit, return_counts=True)
    weight = (
        network.exit_station[groups // INTERVALS] == busiest_exits(problem)[:, None]
    ) * journeys
    weight = weight / np.maximum(weight.sum(axis=1, keepdims=True), 1)
    ends = (weight @ np.exp(steps[k][0].log_density(groups[:, None], egress_s)) for k in (0, -1))
    convergence = {
        "log_likelihood": [log_likelihood for _, log_likelihood in steps],
        "mean_egress_s": [
            basis.mean_s[groups] @ journeys / max(journeys.sum(), 1) for basis, _ in steps
        ],
    }
    return {
        "convergence": pl.DataFrame(convergence).with_row_index("iteration"),
        "egress": egress_table(problem, egress_s, *ends),
    }
