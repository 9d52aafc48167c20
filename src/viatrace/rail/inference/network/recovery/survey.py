"""One look at every day's exits: how well the trains explain them, and what would do better."""

from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, run_of, totals
from viatrace.parallel import map_partitions
from viatrace.rail.inference.network import walks
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.grid import KNOTS_S
from viatrace.rail.inference.network.recovery import evidence, explained
from viatrace.rail.inference.network.recovery.board import Board
from viatrace.rail.inference.network.recovery.day import (
    MAX_EXITS,
    GivenCalls,
    Scene,
    excuse_riders,
    lay_day,
)
from viatrace.rail.inference.network.recovery.exits import EARLY_S, TICK_S, Surges
from viatrace.rail.inference.network.recovery.paths import Habits
from viatrace.rail.inference.network.recovery.search import search
from viatrace.rail.inference.network.recovery.skips import find_skips
from viatrace.rail.inference.roster import Roster
from viatrace.rail.timetable.arrays import rare_ends
from viatrace.rail.timetable.rides import TRANSFER_S, ride_between
from viatrace.rail.timetable.routes import EGRESS

# A surge is cut where its density falls to this share of its peak, or after this long.
FAINT, LONGEST_S = 0.01, 900.0
# The mean step in an exactly timed train's delay, once it is off its times.
STEP_S = 8.0


class Inspection(NamedTuple):
    evidence: Floats
    """As from `explained.weigh`, for the trains as they were."""
    roster: Roster
    moved: float
    """The runs that are new or changed, as a share of those with riders."""


def survey(learner: Learner, parameters: Parameters, *, mend: bool) -> Inspection:
    if learner.problem.coarse or learner.problem.copied:
        return Inspection(explained.weigh(None), learner.roster, 0)
    blocks = learner.problem.journeys.blocks
    days = [list(day) for _, day in groupby(blocks, lambda block: block.stem.split("_")[0])]

    def look(ways: walks.WalkTimes, mend: bool) -> list[tuple[Floats, list[Roster], int]]:
        shared = _scene(learner, parameters, ways), mend
        return list(map_partitions(_survey_day, shared, days, learner.settings, "Checking trains"))

    def fit(ways: walks.WalkTimes) -> bool:
        return explained.clearly_follow(np.vstack([cells for cells, _, _ in look(ways, False)]))

    # Vague walks may have been learned on the wrong trains, and are put aside for plain ones. But
    # real walks can be vague too: then they fit the trains, and plain ones do not.
    ways = walks.narrowed(parameters.walks)
    if (spread := walks.vagueness(learner.pooling, parameters.walks)) > walks.MAX_USUAL_SPREAD:
        plain = walks.start_walks(learner.pooling, walks.PLAIN_MEDIAN_S, walks.PLAIN_SPREAD)
        ways = ways if spread <= walks.MAX_REAL_SPREAD and fit(ways) and not fit(plain) else plain
    parts = look(ways, mend)
    # A coupled train is laid out as several runs, which would have to move as one.
    calls = learner.problem.timetable.calls
    coupled = calls.select(pl.col("portion").any().over("train_id")).to_numpy()[:, 0]
    runs = [run for _, runs, _ in parts for run in runs if not coupled[run.like].any()]
    cells, used = np.vstack([cells for cells, _, _ in parts]), sum(used for *_, used in parts)
    return Inspection(cells, _merged(learner.roster, runs), len(runs) / max(used, 1))


def _survey_day(shared: tuple[Scene, bool], blocks: list[Path]) -> tuple[Floats, list[Roster], int]:
    scene, mend = shared
    day = lay_day(scene, blocks)
    cells = explained.weigh(day)
    if day is None or not mend:
        return cells, [], 0
    excuse_riders(day)
    evidence.size_all(day.exits, day.work, day.stops, day.run_start)
    board, skips = Board(day), find_skips(day)
    for number in np.unique(day.run[skips]).tolist():
        train = board.lift(number)
        skipped = np.isin(train.roster.due_s, day.roster.due_s[skips[day.run[skips] == number]])
        train = replace(train, skipped=train.skipped | skipped)
        board.put(number, train.with_path(train.stops.time_s, train.stops.made))
    return cells, search(board), int((totals(day.run, np.abs(day.stops.gain)) > 1).sum())


def _merged(roster: Roster, runs: list[Roster]) -> Roster:
    """With these runs in place of their old selves, and all in order of their first calls."""
    if not runs:
        return roster
    parts, gone, number = [], set(), roster.run.max()
    for run in runs:
        if run.run[0] < 0:
            number += 1
            parts.append(run._replace(run=np.full(len(run.run), number)))
        elif run.run[0] not in gone:  # two days may both have seen it
            gone.add(run.run[0])
            parts.append(run.take(slice(None if (run.listed | run.made).any() else 0)))
    parts.append(roster.take(~np.isin(roster.run, list(gone))))
    merged = Roster._make(map(np.concatenate, zip(*parts, strict=True)))
    start = merged.run_start
    return merged.take(np.lexsort((merged.run, merged.due_s[start[:-1]][run_of(start)])))


def _scene(learner: Learner, parameters: Parameters, ways: walks.WalkTimes) -> Scene:
    given, routes, roster = learner.problem.timetable, learner.problem.routes, learner.roster
    chains, journeys = routes.chains, learner.problem.journeys
    calls = GivenCalls(
        given.track,
        given.platform,
        given.calls["trip"].to_numpy(),
        given.dwell_s,
        parameters.offset_s[given.way],
        given.calls["alights"].to_numpy(),
        *(rare & given.logged for rare in rare_ends(given)),
    )
    delay_s = np.zeros(len(roster.run))
    delay_s[roster.made] = parameters.delays.delay_s
    last_ride = chains.ride[chains.leg_start[1:] - 1]
    by_route = journeys.pairs[routes.pair] * parameters.share
    riders = totals(last_ride, by_route, len(routes.rides.alight))
    by_track = totals(routes.rides.alight, riders)[routes.rides.alight]
    trains = np.bincount(given.track_station[given.track], minlength=given.stations.height)
    sd_s, step_s = parameters.delays.drift_s
    return Scene(
        calls,
        roster,
        delay_s,
        _surges(learner, parameters, ways, last_ride),
        ride_between(routes.rides),
        riders / np.maximum(by_track, 1e-12),
        np.minimum(MAX_EXITS * np.maximum(trains, 1) / np.maximum(journeys.exits, 1), 1),
        parameters.gate_s,
        Habits(float(sd_s), max(float(step_s), STEP_S)),
        parameters.delays.fitted,
        journeys.until_s or np.inf,
    )


def _surges(
    learner: Learner, parameters: Parameters, likely: walks.WalkTimes, last_ride: Ints
) -> Surges:
    pooling, routes = learner.pooling, learner.problem.routes
    out = np.flatnonzero(pooling.kind[pooling.group] == EGRESS)
    true = walks.chances(pooling, likely)[: walks.PARTS, out].sum(axis=0)
    apparent = (true / true.sum(axis=1, keepdims=True)) @ learner.errors(parameters).of(EGRESS)
    within = np.pad(np.cumsum(apparent, axis=1), [(0, 0), (1, 0)])
    place = np.interp(np.arange(-EARLY_S, LONGEST_S, TICK_S), KNOTS_S, np.arange(len(KNOTS_S)))
    bin, part = place.astype(np.int64), place % 1
    density = np.diff(within[:, bin] * (1 - part) + within[:, bin + 1] * part) / TICK_S
    seen = density >= FAINT * density.max(axis=1, keepdims=True)
    span = np.stack([seen.argmax(axis=1), seen.shape[1] - seen[:, ::-1].argmax(axis=1)], axis=1)
    density *= (np.arange(seen.shape[1]) >= span[:, :1]) & (np.arange(seen.shape[1]) < span[:, 1:])
    walk_s: Floats = walks.typical_s(pooling, likely)[routes.chains.walk]
    usual_s = routes.cost_s - TRANSFER_S * (routes.legs - 1)
    usual_s += np.add.reduceat(walk_s, routes.chains.leg_start[:-1])
    shape = np.searchsorted(out, pooling.row)
    return Surges(
        routes.chains, routes.rides, parameters.share, last_ride, usual_s, shape, density, span
    )
