"""What a replay needs of a run, beyond its tables."""

import polars as pl

from viatrace.io.results import ModelState
from viatrace.rail.inference.assignment import FittedMethod
from viatrace.rail.inference.network.shares import START_COEFFICIENTS
from viatrace.rail.inference.problem import Problem


def state_of(problem: Problem, fitted: FittedMethod) -> ModelState:
    """The trains as they were read, their clocks, and how riders choose a route."""
    trains, timetable = problem.trains, problem.timetable
    ways = timetable.ways
    offsets_s = fitted.learned.get("offsets_s", [0.0] * ways.height)
    summary = {
        "logged": trains.logged,
        "aliases": trains.aliases,
        "merged": trains.merged,
        "coefficients": fitted.learned.get("coefficients", START_COEFFICIENTS.tolist()),
    }
    tables = {
        "calls": trains.rows_in(problem.spans, timetable.zone),
        "spans": problem.spans.sort("day"),
        "links": trains.links,
        "bans": trains.bans,
        "clocks": ways.with_columns(offset_s=pl.Series(offsets_s)),
    }
    return ModelState(summary, tables)
