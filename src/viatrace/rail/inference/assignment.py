"""What every rail method gives back, and so all that a new one must provide."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.io.results import Finding
from viatrace.rail.inference.problem import Problem
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.route_search import MAX_LEGS

# The egress densities of this many of the busiest exits are kept, to show convergence.
EGRESS_STATIONS, EGRESS_SHOWN_S = 12, 600

STATUSES = ("assigned", "no_route", "no_feasible_train", "unexplained", "needs_transfer")
ASSIGNED, NO_ROUTE, NO_FEASIBLE_TRAIN, UNEXPLAINED, NEEDS_TRANSFER = range(len(STATUSES))

# What is summed over the riders of each call. `stranded` are boarders who had been left behind.
# A method that knows them adds two variances: of the load, and of the riders left behind.
FLOWS = ("boarded", "alighted", "left_behind", "stranded", "transfers", "wait_s")
FLOWS += ("load_variance", "left_variance")  # type: ignore[assignment]
BOARDED, ALIGHTED, LEFT_BEHIND, STRANDED, TRANSFERS, WAIT_S, *VARIANCES = range(len(FLOWS))


class Itineraries(NamedTuple):
    """Each journey's likeliest trains."""

    status: Ints
    probability: Floats
    route: Ints
    feasible: Ints  # how many trains could have been its first
    rank: Ints  # which of those it was, from 1
    tipped_out: Ints  # the leg that ended in a short turn, or -1
    board: Ints  # [journey, leg]: the call, or -1 after the last leg
    alight: Ints  # [journey, leg]
    wait_s: Floats  # [journey, leg]
    missed: Floats  # [journey, leg]: expected trains that left it behind
    on_train: Floats  # [journey, leg]: the probability of that train, whatever the other legs

    def take(self, which: Ints | slice) -> "Itineraries":
        return Itineraries._make(column[which] for column in self)


def no_itineraries(journeys: int) -> Itineraries:
    by_leg = journeys, MAX_LEGS
    return Itineraries(
        np.zeros(journeys, np.int8),
        np.zeros(journeys),
        np.zeros(journeys, np.int32),
        np.zeros(journeys, np.int32),
        np.zeros(journeys, np.int32),
        np.full(journeys, -1, np.int8),
        np.full(by_leg, -1, np.int32),
        np.full(by_leg, -1, np.int32),
        np.zeros(by_leg),
        np.zeros(by_leg),
        np.zeros(by_leg),
    )


class BlockAssignment(NamedTuple):
    """One block's itineraries, and its expected, weighted riders."""

    itineraries: Itineraries
    first_call: int
    flows: Floats  # [call - first_call, FLOWS]
    riders: Floats  # by route


class Assigner(Protocol):
    """A fitted method. It is sent to every worker, so it holds arrays and nothing else."""

    def assign(self, taps: Taps, seed: int) -> BlockAssignment: ...


@dataclass(frozen=True, eq=False)
class FittedMethod:
    assigner: Assigner
    tables: dict[str, pl.DataFrame]
    """Any of `walks`, `convergence`, `egress` and `attention`."""
    timetable: Timetable
    """The trains that riders are assigned to."""
    changes: pl.DataFrame
    """How those differ from the given ones, as from `describe_changes`."""
    cells: pl.DataFrame | None = None
    """How well they explain the taps, as from `explained.judge`, if the method tests that."""
    trust: Floats | None = None
    """By call: the chance that the train ran so."""
    shift_s: Floats | float = 0.0
    """By call: the time on the gates' clock at which it was really made, less the timetable's."""
    gate_s: Floats | None = None
    """By station: what is added to its taps' times."""
    paces: Floats | None = None
    """[type of rider, (a factor on its walks' times, the variance of its log)]."""
    summary: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    learned: dict[str, Any] = field(default_factory=dict)
    """For a replay: the `coefficients` of route choice, and `offsets_s` by line and direction."""


Method = Callable[[Problem], FittedMethod]


def load_of(flows: Floats) -> Floats:
    """By call: the riders aboard on leaving. Every run ends empty, so one running sum serves."""
    return np.cumsum(flows[:, BOARDED] - flows[:, ALIGHTED])


def busiest_exits(problem: Problem) -> Ints:
    """The stations whose egress densities are kept."""
    exits = problem.journeys.exits
    return np.argsort(-exits, kind="stable")[: min(EGRESS_STATIONS, np.count_nonzero(exits))]


def egress_table(problem: Problem, egress_s: Floats, first: Floats, last: Floats) -> pl.DataFrame:
    """The `egress` table, from densities [busy exit, length] at both ends of a fit."""
    stations = problem.timetable.stations["station"][busiest_exits(problem).repeat(len(egress_s))]
    lengths = {"station": stations, "egress_s": np.tile(egress_s, len(first))}
    return pl.concat(
        pl.DataFrame({**lengths, "density": density.ravel()}).with_columns(stage=pl.lit(stage))
        for stage, density in (("first", first), ("last", last))
    ).filter(pl.col("egress_s") <= EGRESS_SHOWN_S)
