"""A run: inference from taps and train times, and then its review against the plan."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, time
from pathlib import Path

from viatrace.errors import MissingOptionError, option, require_choice
from viatrace.io.results import Inference
from viatrace.io.tables import Source
from viatrace.io.tables.sources import is_path
from viatrace.rail.columns import rail_settings
from viatrace.rail.inference.chaining.destinations import chain_entries
from viatrace.rail.inference.infer import METHODS, MethodName, solve
from viatrace.rail.inference.problem import prepare, require_expand
from viatrace.rail.operations.history import EarlierDays
from viatrace.rail.operations.moment import Moment, read_now
from viatrace.rail.operations.present import with_service
from viatrace.rail.operations.review import review, was_a_plan
from viatrace.rail.taps.actions import Actions, Values
from viatrace.rail.timetable.read import open_trains
from viatrace.settings import DaskClient, DateOrder, documented


@documented
def infer(
    taps: Source,
    trains: Source,
    *,
    method: MethodName = "network",
    plan: Source | None = None,
    history: Inference | str | Path | None = None,
    now: str | datetime | time | None = None,
    stations: Source | None = None,
    capacity: float | Source | None = None,
    expand: float = 1.0,
    by: str | None = None,
    date: date | str | None = None,
    entry: Values = (),
    exit: Values = (),
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
    workdir: str | Path | None = None,
) -> Inference:
    """Find every rider's trains, the load on every train, and who was left behind.

    Args:
        taps: One row per journey or per tap, or TIDES.
        trains: A table of calls, GTFS, or TIDES.
        method: network; or for direct journeys only aema, ema, aem, ltrm, ptam or mptam.
        plan: The timetable against which to measure performance and cost incidents. By default
            the train times themselves, if the taps show that they were only a plan.
        history: An earlier day's result, or its folder, whose walks, route shares and demand are
            reused. It needs `now`.
        now: A time, such as 08:30. Nothing later is used but planned times. Loads and queues are
            given until then, and forecast for half an hour more.
        stations: A table of stations' aliases, coordinates and walks.
        capacity: Riders per train, or a table of them by train or line.
        expand: Riders that each journey stands for, on top of its weight.
        by: A column of the taps, such as a fare class. Each type of rider gets its own pace and
            results.
        date: The day of taps that have no date.
        entry: The actions that mean an entry in single taps, if not the usual words.
        exit: The same for an exit.
    """
    settings = rail_settings(locals())
    require_choice("method", method, METHODS)
    require_expand(expand)
    actions = Actions.of(entry, exit)
    if history is not None and now is None:
        cause = f"{option('history')} is for an estimate of the present, which needs its time."
        raise MissingOptionError(cause, {"now": "08:30"})
    moment = None
    if now is not None:
        if method != "network":
            cause = "Only the network method follows riders who have not left yet."
            raise MissingOptionError(cause, {"method": "network"})
        read_now(now, None, settings)  # a misspelt one is refused at once
        earlier = None if history is None else EarlierDays(history)
        moment = Moment(now, earlier, plan, stations, settings)
    problem = prepare(
        taps,
        trains,
        settings,
        stations=stations,
        capacity=capacity,
        day=date,
        actions=actions,
        expand=expand,
        by=by,
        cutoff=moment,
    )
    if not problem.days.exits and plan is not None:
        if plan is trains or (is_path(plan) and is_path(trains) and plan == trains):
            problem, plan = replace(problem, trains=replace(problem.trains, logged=False)), None
        elif now is None:
            cause = f"{problem.days.name}: has no exits, by which to time journeys against a plan."
            raise MissingOptionError(cause, {"plan": None})
    problem = chain_entries(problem)
    if moment is not None:
        problem = moment.informed(problem)
        fitted = METHODS[method](problem)
        return with_service(solve(problem, method, fitted), problem, fitted, moment.plan)
    if (problem.chained or not problem.journeys.count) and method != "network":
        cause = f"{problem.days.name}: journeys lack the exits that this method needs."
        raise MissingOptionError(cause, {"method": "network"})
    local = replace(settings, timezone=settings.timezone or problem.timetable.zone)
    planned = None if plan is None else open_trains(plan, local, stations)
    if planned and not problem.spans["day"].is_in(planned.days).any():
        planned.rows_in(problem.spans, problem.timetable.zone)  # another day's is refused at once
    result = solve(problem, method, METHODS[method](problem))
    if planned is not None or (was_a_plan(result) and not problem.chained):
        return review(result, planned, settings)
    return result
