"""The test of fit: the share of exits that follow the trains, against a smooth flow with none.

A line's half hour in one direction is a cell. Its share is one of a few values, which tend to last
from one half hour to the next, and whose odds are learned from the line and from the network.
"""

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, run_of
from viatrace.rail.inference.network.delays import Delays
from viatrace.rail.inference.network.recovery.day import ExitDay
from viatrace.rail.inference.network.recovery.paths import LOOSE_S
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import WAY

CELL_S = 1_800
SHARES = np.array([0.0, 0.25, 0.5, 0.75, 1.0])
# The odds of each before anything is seen; as so many cells, for the network and for each line.
PRIOR, NETWORK_CELLS, LINE_CELLS = np.array([0.004, 0.002, 0.002, 0.002, 0.99]), 2.0, 10.0
# The odds of each for the network as a whole; and the most that this counts for in a cell's.
PRIOR_OF_ALL, ALL_ALIKE = np.array([0.03, 0.03, 0.03, 0.03, 0.88]), 0.9
# Trains that gain less than this for each of so many exits are trusted less, down to the last.
USEFUL_GAIN, MIN_TESTED, USELESS = 0.2, 100, 0.65
# Vague walks that were fitted to the wrong trains gain less than this for each exit.
CLEAR_GAIN = 0.15
LEARNING_STEPS = 25
# Riders of one train err together, so each counts for this much of an independent one.
TEMPER = 0.5
# A recovered train is fitted to the very exits that test it, and may be taken for its neighbour.
RECOVERED = 0.95
# Where times are loose, one of two trains this close may never have run.
TWINS_S = 45.0
# A train timed by few riders may have taken its neighbour's. That risk grows over these deviations.
# It is slight until the delays amount to about this many parameters for each journey.
MISTAKING_S, FEW_RIDERS = (20.0, 65.0), 0.25
_KEYS = [*WAY, "cell"]
_LOGS = [f"log_{k}" for k in range(len(SHARES))]
_COLUMNS = ["platform", "cell", "exits", "tested", *_LOGS]


def weigh(day: ExitDay | None) -> Floats:
    """[platform and cell, `_COLUMNS`]: its exits, and their log-likelihood under each share."""
    if day is None or not day.stops.made.any():
        return np.zeros((0, len(_COLUMNS)))
    exits, stops = day.exits, day.stops
    order, keys = day.made_arrivals
    track = run_of(exits.start)
    peak_s = exits.peak_s[track]
    key = day.key(track, exits.time_s - peak_s)
    call = order[np.searchsorted((keys[1:] + keys[:-1]) / 2, key)]
    served = np.abs(day.key(stops.track[call], stops.time_s[call]) - key) < CELL_S
    ratio = exits.ratio[exits.rider] * np.exp(-day.scene.overfit)
    logs = np.log(1 + np.outer(ratio - 1, SHARES)) * exits.weight[:, None]
    given, like = day.scene.given, day.roster.like[call]
    columns = [
        given.platform[like],
        (exits.time_s - peak_s - given.offset_s[like]) // CELL_S,
        exits.weight * day.journeys[exits.rider],
        exits.weight,
        *logs.T,
    ]
    frame = pl.DataFrame(dict(zip(_COLUMNS, columns, strict=True))).filter(served)
    return frame.group_by("platform", "cell").sum().sort("platform", "cell").to_numpy()


def clearly_follow(weighed: Floats) -> bool:
    """Whether the exits follow the trains by more than walks fitted to any trains would."""
    gain, tested = weighed[:, -1].sum(), weighed[:, _COLUMNS.index("tested")].sum()
    return bool(tested >= MIN_TESTED and gain >= CLEAR_GAIN * tested)


def judge(weighed: Floats, timetable: Timetable, changes: pl.DataFrame) -> pl.DataFrame:
    """By `line`, `direction` and `cell`: `exits`, their `gain` each, and the share `explained`.

    Also its `trains`, and how many of those were `recovered`.
    """
    evidence = pl.DataFrame(weighed, dict.fromkeys(_COLUMNS, pl.Float64), orient="row")
    evidence = evidence.with_columns(pl.col("platform", "cell").cast(pl.Int64))
    ways, trip = timetable.platforms.select(WAY), pl.col("trip")
    seen = evidence.hstack(ways[evidence["platform"]]).drop("platform").group_by(_KEYS).sum()
    trains = (
        _cells_of(timetable, changes)
        .group_by(_KEYS)
        .agg(trains=trip.n_unique(), recovered=trip.filter("recovered").n_unique())
    )
    cells = trains.join(seen, _KEYS, "full", coalesce=True).fill_null(0).sort(_KEYS)
    way = cells.select(pl.struct(WAY).rle_id()).to_numpy()[:, 0].astype(np.int64)
    chances = _posterior(TEMPER * cells.select(_LOGS).to_numpy(), way)
    return cells.select(
        *_KEYS, "trains", "recovered", pl.col("exits").round(1),
        gain=pl.when(pl.col("tested") > 0).then(pl.col(_LOGS[-1]) / pl.col("tested")).round(3),
        explained=pl.Series(chances @ SHARES * _usefulness(cells)).round(3),
    )  # fmt: skip


def _usefulness(cells: pl.DataFrame) -> float:
    """Below 1 if, over the whole network, the trains do hardly better than none at all."""
    gain, tested = cells.select(_LOGS[-1], "tested").sum().row(0)
    if tested < MIN_TESTED:
        return 1.0
    return float(np.interp(gain / tested, (0, USEFUL_GAIN), (USELESS, 1)))


def trust(
    cells: pl.DataFrame, timetable: Timetable, changes: pl.DataFrame, delays: Delays
) -> Floats:
    """By call: the chance that a rider who seems to alight there was on just such a train."""
    locked = 1 - min(delays.fitted**2 / FEW_RIDERS, 0.5) * np.interp(
        delays.drift_s[0], MISTAKING_S, (0, 1)
    )
    twin = np.zeros(timetable.calls.height, bool)
    if delays.drift_s[0] >= LOOSE_S:
        arrival_s = timetable.service.arrival_s + delays.delay_s
        order = np.lexsort((arrival_s, timetable.track))
        close = (np.diff(arrival_s[order]) < TWINS_S) & (np.diff(timetable.track[order]) == 0)
        twin[order] = np.append(close, False) | np.append(False, close)
    calls = _cells_of(timetable, changes)
    found = calls.join(cells.select(*_KEYS, "explained"), _KEYS, "left", maintain_order="left")
    return (
        found["explained"].to_numpy()
        * np.where(found["recovered"], RECOVERED, 1)
        * locked
        / (1 + twin)
    )


def _cells_of(timetable: Timetable, changes: pl.DataFrame) -> pl.DataFrame:
    made = changes.filter("made")
    return timetable.platforms.select(WAY)[timetable.platform].with_columns(
        made["trip"],
        cell=(timetable.service.arrival_s // CELL_S).astype(np.int64),
        recovered=(made["change"] != "repaired").fill_null(False),
    )


def _posterior(logs: Floats, way: Ints) -> Floats:
    """[cell, share], by EM on the odds of each line and direction."""
    likelihood = np.exp(logs - logs.max(axis=1, keepdims=True))
    telling = 1 - likelihood.min(axis=1, keepdims=True)  # a cell with no evidence has no vote
    # Cells too thin to say anything alone may together say that the trains are little help.
    total = logs.sum(axis=0) + np.log(PRIOR_OF_ALL)
    together = np.exp(total - total.max())
    together = together / together.sum() * (SHARES < 1) * ALL_ALIKE
    prior = together + (1 - together.sum()) * PRIOR
    odds = np.tile(prior, (way.max() + 1, 1))
    for _ in range(LEARNING_STEPS):
        chances = likelihood * odds[way]
        chances /= chances.sum(axis=1, keepdims=True)
        votes = np.zeros_like(odds)
        np.add.at(votes, way, chances * telling)
        network = votes.sum(axis=0) + NETWORK_CELLS * prior
        odds = votes + LINE_CELLS * network / network.sum()
    return chances
