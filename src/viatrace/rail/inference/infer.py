"""From taps and train times to itineraries, loads and riders left behind."""

from dataclasses import replace
from typing import Any, Literal

import polars as pl

from viatrace.io.results import Account, Inference
from viatrace.rail.inference import findings, running, tables
from viatrace.rail.inference.assignment import FittedMethod, Method
from viatrace.rail.inference.chaining.findings import as_entries_only
from viatrace.rail.inference.direct.aema import fit_aem, fit_aema, fit_ema
from viatrace.rail.inference.direct.baselines import fit_ltrm, fit_mptam, fit_ptam
from viatrace.rail.inference.intervals import with_load_intervals
from viatrace.rail.inference.itineraries import assign_all, with_open
from viatrace.rail.inference.network.expectation import Explainer
from viatrace.rail.inference.network.fit import fit_network
from viatrace.rail.inference.network.onward.stages import lay_stages
from viatrace.rail.inference.present import findings as now
from viatrace.rail.inference.present.queues import queue_table
from viatrace.rail.inference.present.riders import follow_open
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inference.state import state_of
from viatrace.rail.taps.crossings import whole_journeys
from viatrace.rail.taps.others import with_their_names

# At each hop, a train strays anew by this share of its usual delay.
HOP_STRAY = 0.25

MethodName = Literal["network", "aema", "ema", "aem", "ltrm", "ptam", "mptam"]
METHODS: dict[str, Method] = {
    "network": fit_network,
    "aema": fit_aema,
    "ema": fit_ema,
    "aem": fit_aem,
    "ltrm": fit_ltrm,
    "ptam": fit_ptam,
    "mptam": fit_mptam,
}


def solve(problem: Problem, method: str, fitted: FittedMethod) -> Inference:
    """Assign every journey by a fitted method, and sum up."""
    timetable, days, expand = problem.timetable, problem.days, problem.expand
    assigned, riders = assign_all(problem, fitted, method), None
    if problem.open is not None and isinstance(explainer := fitted.assigner, Explainer):
        problem = _as_unpunctual_as_found(problem, fitted)
        stages = lay_stages(problem.routes, explainer.model.share, timetable.stations.height)
        riders = follow_open(problem, explainer, stages, fitted.timetable, assigned.flows)
        assigned = with_open(problem, fitted, assigned, riders)
    sides = assigned.journeys.with_columns(pl.col("weight") * expand)
    journeys, legs = whole_journeys(sides, assigned.legs)
    figures = findings.measure_journeys(journeys)
    calls = tables.call_table(problem, fitted, assigned.flows)
    trains = tables.train_table(fitted, calls, problem)
    travelling = None if problem.journeys.until_s is None else riders
    if travelling is not None:
        calls = tables.until_horizon(calls, problem)
    calls = with_load_intervals(calls, problem, figures["unassigned_share"])
    found: dict[str, Any] = {
        "journeys": with_their_names(journeys),
        "legs": legs,
        "trains": trains,
        "loads": tables.load_table(calls, problem),
        "platforms": tables.platform_table(calls, assigned.arrivals, problem),
        "routes": tables.route_table(problem, assigned.riders * expand, sides),
        "lines": timetable.lines,
        "stations": timetable.stations.select("station", "name", "lon", "lat"),
        **fitted.tables,
    }
    if "walks" not in found:
        found["walks"] = tables.observed_walks(sides)
    if days.single_taps:
        found["taps"] = days.outcomes()
    figures |= findings.measure_crowding(problem, figures.pop("span"), calls, found["platforms"])
    tally = findings.count_statuses(journeys)
    said = list(findings.headlines(problem, figures, tally))
    if travelling is not None:
        found["queues"] = queue_table(problem, travelling)
        figures |= now.measure(problem, travelling, found["queues"])
        said = [*now.headlines(problem, figures, travelling, calls, found["queues"]), *said]
    elif "travelling" in tally:
        said.append(now.not_followed())
    if fitted.cells is not None:
        found["fit"] = tables.fit_table(fitted.cells, calls, timetable.zone)
        figures |= running.measure(found["trains"], found["fit"])
        said += running.headlines(problem, figures, found["trains"], found["fit"], calls)
    said += findings.crowding(problem, figures, calls, found["platforms"])
    if days.by:
        found["types"] = tables.type_table(problem, journeys, fitted.paces)
        said += findings.types(found["types"])
    said += [*fitted.findings, *running.cautions(problem, calls)]
    said += findings.cautions(problem, journeys, calls)
    if problem.chained:
        said = as_entries_only(problem, found, figures, said)
    network = dict(timetable.summary)
    tallies = {"taps": days.tally(tally), "journeys": tally, "trains": network.pop("tally")}
    summary = Account(problem.inputs, dict(tallies)).summary(
        {"method": method, "expand": expand, **problem.recorded},
        said,
        figures=figures,
        estimated={"tap_steps_s": problem.journeys.steps_s, **fitted.summary},
        timetable={**network, "zone": timetable.zone, "dated": problem.dated},
        station_variants=problem.journeys.names.variants,
        unknown_stations=problem.journeys.names.unknown,
    )
    return Inference(summary, found, {"state": state_of(problem, fitted)}, keep=problem.scratch)


def _as_unpunctual_as_found(problem: Problem, fitted: FittedMethod) -> Problem:
    """Where the train times were only a plan, trains to come stray as far as the others did."""
    if not (stray_s := fitted.summary.get("delay_sd_s")):
        return problem
    wander_s = stray_s, max(HOP_STRAY * stray_s, problem.trains.wander_s[1])
    return replace(problem, trains=replace(problem.trains, wander_s=wander_s))
