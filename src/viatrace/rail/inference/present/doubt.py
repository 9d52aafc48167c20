"""The variance of what open journeys add to a train."""

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import kernel
from viatrace.rail.inference.assignment import ALIGHTED, BOARDED, LEFT_BEHIND, load_of
from viatrace.rail.inference.network.onward.forward import Totals
from viatrace.rail.inference.network.onward.passes import Onward
from viatrace.rail.inference.present.demand import TRIAL_MINUTES, Coming
from viatrace.rail.inference.problem import Problem
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.calls import following

# Each rider who has entered is on a train with some chance p, and adds p(1 - p) to its variance.
# This is the mean of 1 - p. Those yet to enter are Poisson.
DISPERSION = 0.65
# The relative errors of the shares of destinations and routes along a stretch, and of the entries
# to come at the stations that feed it.
SHARE_ERROR, STATION_ERROR = 0.025, 0.03
# Where lines run side by side, riders' choice among them is known less well. It adds this much
# dispersion, and this relative error.
CHOICE_DISPERSION, CHOICE_ERROR = 1.5, 0.04
# A queue is the small difference between two large numbers, and is off by this share of itself.
QUEUE_ERROR = 0.3
# A headway is never in more doubt than this share of itself.
MAX_HEADWAY_ERROR = 0.6
# Where no exit shows them, walks, routes and destinations add this to the dispersion, and this
# relative error; or the last, if no card's entries are chained.
UNSEEN_DISPERSION, CHAINED_ERROR, UNCHAINED_ERROR = 0.15, 0.07, 0.13


def variances(
    problem: Problem, onward: Onward, found: Totals, to_enter: Totals | None, coming: Coming | None
) -> Floats:
    """[call, (of its load, of those left behind)]. Some of the riders have yet `to_enter`."""
    load, each = load_of(found.flows).clip(0), problem.mean_weight
    unknown = 0 * load if to_enter is None else load_of(to_enter.flows).clip(0, load)
    variance = each * (DISPERSION * (load - unknown) + unknown) + (SHARE_ERROR * load) ** 2
    variance += (
        _parallel(onward.timetable) * (each * CHOICE_DISPERSION + CHOICE_ERROR**2 * load) * load
    )
    if problem.chained:
        error = (
            CHAINED_ERROR
            + (UNCHAINED_ERROR - CHAINED_ERROR) * problem.chained["unlinked_share"] ** 2
        )
        variance += each * UNSEEN_DISPERSION * load + (error * load) ** 2
    if coming is not None:
        variance += (entry_error(onward, coming) * unknown) ** 2
    if coming is not None or _stray_s(problem):
        by_headway = np.zeros(len(load))
        moved = found.flows[:, BOARDED] * headway_error(problem, onward)
        _carry_along(moved, found.flows[:, ALIGHTED], load, by_headway)
        variance += by_headway**2
    left = found.flows[:, LEFT_BEHIND]
    return np.stack([variance, np.minimum(variance, left**2) + left * each], axis=1).round(9)


def _parallel(timetable: Timetable) -> Flags:
    """By call: whether another line also serves its station and its next."""
    calls = timetable.describe_calls().select("line", "station", onward=following("station"))
    stops = calls.select("station", other="line").unique()
    hops = calls.unique().join(stops, "station").filter(pl.col("line") != pl.col("other"))
    hops = hops.join(stops.rename({"station": "onward"}), ["onward", "other"], "semi")
    hops = hops.drop("other").unique().with_columns(parallel=True)
    found = calls.join(hops, calls.columns, "left", maintain_order="left")
    return found["parallel"].fill_null(False).to_numpy()


def entry_error(onward: Onward, coming: Coming) -> Floats:
    """By call: the relative error of the entries between now and then."""
    lead = (onward.model.service.departure_s - onward.now_s).clip(0) / (60 * TRIAL_MINUTES)
    return np.hypot(coming.error, STATION_ERROR) * np.sqrt(lead)


def headway_error(problem: Problem, onward: Onward) -> Floats:
    """By call: the relative error of the gap before it, in which its riders gather."""
    service, start = onward.model.service, onward.timetable.run_start
    ahead, run = service.departure_s > onward.now_s, onward.timetable.run
    count = np.cumsum(ahead)
    hops: Ints = count - (count - ahead)[start[:-1]][run]
    start_s, hop_s = problem.trains.wander_s
    variance = hops * hop_s**2 + ahead[start[:-1]][run] * start_s**2
    if stray_s := _stray_s(problem):
        ahead, variance = np.ones(len(run), bool), np.full(len(run), stray_s**2)
    own, gap_s = variance[service.leaving], np.diff(service.leaving_s, prepend=-np.inf)
    gap_s[gap_s < 0] = np.inf  # a track's first departure
    error = np.zeros(len(ahead))
    error[service.leaving] = np.sqrt(own + np.roll(own, 1)) / gap_s.clip(1)
    return error.clip(0, MAX_HEADWAY_ERROR) * ahead


def _stray_s(problem: Problem) -> float:
    """How far from their times trains are taken to have run, where no exits show it."""
    return problem.chained["stray_s"] if problem.chained else 0.0


@kernel
def _carry_along(boarded: Floats, alighted: Floats, load: Floats, aboard: Floats) -> None:
    """Follow some boarders along their trains. They alight as all riders do."""
    for call in range(len(load)):
        before = load[call - 1] if call else 0.0
        stays = max(1.0 - alighted[call] / before, 0.0) if before > 1e-6 else 0.0
        aboard[call] = boarded[call] + (aboard[call - 1] * stays if call else 0.0)
