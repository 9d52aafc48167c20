"""What a run for a moment adds about the service: the plan's trains, and holds that are logged."""

from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter

import polars as pl

from viatrace.arrays import Floats
from viatrace.io.results import Account, Finding, Inference, headline
from viatrace.rail.inference.assignment import FittedMethod
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.running import HELD, MOST_NAMED
from viatrace.rail.inference.wording import Wording
from viatrace.rail.operations.lapses import find_lapses, hops_of
from viatrace.rail.operations.review import plan_table
from viatrace.rail.times import HOUR_S, as_time
from viatrace.rail.timetable.arrays import Timetable, retimed
from viatrace.rail.timetable.projection import named_as
from viatrace.rail.timetable.source import Trains

# A hold is named until this long after it ends. So much of the log shows how trains usually stray.
RECENT_S, USUAL_S = 1_800, 2 * HOUR_S
STILL_HELD = (
    "A train of line {line} towards {towards} has been held at or just after {station} since "
    "{time}."
)


def with_service(
    result: Inference, problem: Problem, fitted: FittedMethod, plan: Trains | None
) -> Inference:
    """Add the `plan` table, if one was given, and name the holds straight after the present."""
    planned, summary = None, result.summary
    offset_s = summary["estimated"].get("train_offset_s", 0.0)
    if plan is not None:
        spans, zone = problem.spans, problem.timetable.zone
        rows = named_as(plan, problem.trains, plan.rows_in(spans, zone))
        trains = replace(problem.trains.holding(rows), logged=False)
        planned = _moved(trains.lay_out(spans, zone), offset_s)
        result = replace(result, tables={**result.tables, "plan": plan_table(planned)})
    if problem.trains.projected_from_s is None:  # there is no log
        return result
    ran = _moved(fitted.timetable, fitted.shift_s)
    holds = _holds(ran, planned, problem.trains.projected_from_s + offset_s)
    account = Account(dict(summary["inputs"]), dict(summary["tally"]), result.findings)
    opening = [*result.findings[:1], *_named(holds, Wording.of(problem), result.findings)]
    return replace(result, summary={**summary, **account.summary(summary["settings"], opening)})


def _moved(timetable: Timetable, shift_s: Floats | float) -> Timetable:
    return replace(timetable, service=retimed(timetable.service, shift_s))


def _holds(ran: Timetable, planned: Timetable | None, logged_s: float) -> pl.DataFrame:
    """The first train held in each recent incident, the latest first, and if it `still` is.

    With no plan, a hop should take what it usually does today.
    """
    hops, lost_s = hops_of(ran), pl.col("lost_s")
    logged = pl.col("took_s").filter(pl.col("reached_s") <= logged_s)
    usual = hops.with_columns(logged.median().over("line", "station", "next"))
    due = usual if planned is None else hops_of(planned)
    lapses = find_lapses(hops, due, (logged_s - USUAL_S, logged_s))
    holds = lapses.filter(pl.col("end_s") > logged_s - RECENT_S, kind="hold")
    # A train that has stood and left is on its way, though it has yet to be seen again.
    holds = holds.join(hops.select("trip", "departure", end_s="reached_s"), ["trip", "end_s"])
    left = pl.col("departure").is_between(pl.col("start_s") + lost_s / 2, logged_s)
    return (
        holds.filter(lost_s >= lost_s.max().over("incident") / 3)
        .sort("start_s", "trip")
        .unique("incident", keep="first", maintain_order=True)
        .with_columns(
            still=(pl.col("end_s") > logged_s) & ~left, time=as_time(pl.col("start_s"), ran.zone)
        )
        .sort("still", "start_s", descending=True)
    )


def _named(holds: pl.DataFrame, words: Wording, found: list[Finding]) -> Iterator[Finding]:
    """Those that were recovered from the taps are among what was `found` already."""
    place = itemgetter("line", "towards", "station")
    told = {place(finding.figures) for finding in found if finding.code == "held"}
    for hold in holds.head(MOST_NAMED).iter_rows(named=True):
        figures = {key: words.station(hold[key]) for key in ("station", "towards")}
        figures |= {"line": hold["line"], "time": words.time(hold["time"])}
        if hold["still"]:
            yield headline("held", STILL_HELD, **figures)
        elif place(figures) not in told:
            yield headline("held", HELD, minutes=hold["lost_s"] / 60, **figures)
