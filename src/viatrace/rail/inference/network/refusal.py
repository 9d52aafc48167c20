"""The chance that a train leaves a waiting rider behind.

Each departure has its own, shrunk to that of its platform in its half hour, which is shrunk in turn
to its line's curve: a chance that rises with the train's estimated load.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import isotonic_regression

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.rail.inference.network.expectation import expected_loads
from viatrace.rail.inference.network.trellis import AGES, OFFERED, REFUSED, Sums
from viatrace.rail.timetable.arrays import Timetable

START = 0.05
FLOOR, CEILING = 1e-4, 0.995
SPELL_S = 1800
LOAD_BINS = 20
# A line's full load is taken to be the one that this share of its departures stays under.
FULL_QUANTILE = 0.99
# Below this share of that load, only a departure's own riders can show that it refused them.
ROOMY = 0.5
# The curve is lowered by this much more, as chance alone makes a rising fit turn up at its end.
SLIGHT = 0.01
# Priors, as so many riders. Weaker ones invent riders left behind.
CURVE_RIDERS, SPELL_RIDERS, DEPARTURE_RIDERS, FULL_RIDERS = 20.0, 10.0, 10.0, 3.0
# A few who seem left behind may only have dawdled. Where the chance would otherwise be rare, a
# count of this many times the root of the riders waiting is halved, and smaller ones all but go.
DOUBT, RARE = 0.35, 0.1


@dataclass(frozen=True, eq=False)
class Departures:
    """By call."""

    spell: Ints
    """Its platform and half hour."""
    size: Floats
    """Its capacity, where all trains have one; else 1."""
    line: Ints


def group_departures(timetable: Timetable) -> Departures:
    service = timetable.service
    keys = pl.DataFrame({"track": timetable.track, "time": service.departure_s // SPELL_S})
    spell = keys.select(pl.struct(pl.all()).rank("dense") - 1).to_numpy()[:, 0].astype(np.int32)
    capacity = timetable.calls["capacity"]
    size = np.ones(len(spell)) if capacity.has_nulls() else capacity.to_numpy()
    return Departures(spell, size, service.line)


def update_refusal(departures: Departures, sums: Sums, *, wary: bool) -> Floats:
    """[call, age]. When `wary`, signs of crowding that a few dawdlers could make count for less."""
    cell, spell = _load_cells(departures, sums), departures.spell
    cells = (departures.line.max() + 1) * LOAD_BINS

    def shrunk(left: Floats, tried: Floats, prior: Floats, riders: float) -> Floats:
        doubt = wary * DOUBT * np.sqrt(tried) * RARE / (RARE + prior)
        return (left**2 / (left + doubt + 1e-12) + riders * prior) / (tried + riders)

    refusal = np.empty((len(cell), AGES))
    for age in range(AGES):
        tried, left = sums.calls[:, OFFERED + age], sums.calls[:, REFUSED + age]
        curves = _curves(*(totals(cell, v, cells).reshape(-1, LOAD_BINS) for v in (left, tried)))
        if wary:  # what happens as often on roomy trains is the riders' own doing
            curves = np.maximum(curves - curves[:, [int(ROOMY * LOAD_BINS)]] - SLIGHT, FLOOR)
        curve = curves.ravel()[cell]
        waiting = totals(spell, tried + 1e-9)
        usual = totals(spell, curve * (tried + 1e-9)) / waiting
        chance = shrunk(totals(spell, left), waiting, usual, SPELL_RIDERS)
        prior = np.minimum((curve + RARE) * (chance / (usual + RARE))[spell], CEILING)
        refusal[:, age] = shrunk(left, tried, prior, DEPARTURE_RIDERS)
    return refusal.clip(FLOOR, CEILING)


def on_full_trains(refusal: Floats, sums: Sums, full: Flags) -> Floats:
    """The same, but with no doubt that the trains known to be `full` refused whom they seem to."""
    tried, left = (sums.calls[:, first : first + AGES] for first in (OFFERED, REFUSED))
    own = (left + FULL_RIDERS * np.maximum(refusal, START)) / (tried + FULL_RIDERS)
    return np.where(full[:, None], own.clip(FLOOR, CEILING), refusal)


def _load_cells(departures: Departures, sums: Sums) -> Ints:
    """By call: its line and its bin of load."""
    load = expected_loads(sums)[0] / departures.size
    frame = pl.DataFrame({"line": departures.line, "load": load})
    busy = pl.col("load").filter(pl.col("load") > 1e-6)
    share = (pl.col("load") / busy.quantile(FULL_QUANTILE).over("line")).fill_null(0)
    bin = frame.select((share * LOAD_BINS).clip(0, LOAD_BINS - 1).cast(pl.Int32)).to_numpy()[:, 0]
    return departures.line * LOAD_BINS + bin


def _curves(left: Floats, tried: Floats) -> Floats:
    """[line, bin of load]: rising chances, each line's shrunk to the network's."""

    def rising(left: Floats, tried: Floats, prior: Floats | float) -> Floats:
        weights = tried + CURVE_RIDERS
        return isotonic_regression((left + CURVE_RIDERS * prior) / weights, weights=weights).x

    overall = (left.sum() + FLOOR) / (tried.sum() + 1)
    network = rising(left.sum(axis=0), tried.sum(axis=0), overall)
    return np.stack([rising(*line, network) for line in zip(left, tried, strict=True)])
