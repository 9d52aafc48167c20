"""A price on room aboard each full departure, raised until its expected load fits.

Every itinerary pays for the stretches that it rides, so journeys stay independent of one another.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, totals
from viatrace.rail.inference.network.expectation import expected_loads
from viatrace.rail.inference.network.trellis import Sums
from viatrace.rail.timetable.arrays import Timetable

# Loads fit when none is over by more than this share.
SLACK = 0.01
# In log odds: the most that a price moves at once, and the most that it can be.
MAX_STEP, MAX_PRICE = 0.8, 6.0
# A rider pays at about this many calls either side, so prices there share the work.
SHARED_CALLS = 5
# Steps that do not overshoot grow again by this factor.
RECOVERY = 1.3
# A load is plainly over if by this share and so many deviations. A line's capacity is not believed
# when that is so for this share of its trains that are over at all, and for so many.
PLAINLY, PLAINLY_SDS, REFUTING_SHARE, REFUTING_TRAINS = 0.15, 3.0, 0.5, 4


def refuted(timetable: Timetable, room: Floats, sums: Sums) -> Flags:
    """By call: whether the trains of its line plainly carry more than they are said to hold."""
    load, variance = expected_loads(sums)
    plainly = load > room * (1 + PLAINLY) + PLAINLY_SDS * np.sqrt(variance)
    line, run = timetable.service.line, timetable.run

    def trains(over: Flags) -> Floats:
        once = np.unique(run[over], return_index=True)[1]
        return totals(line[over][once], np.ones(len(once)), line.max() + 1)

    enough = np.maximum(REFUTING_SHARE * trains(load > room), REFUTING_TRAINS)
    return (trains(plainly) >= enough)[line]


class Prices(NamedTuple):
    """By call."""

    price: Floats
    damping: Floats  # halved whenever a step overshoots
    excess: Floats  # of the load over the room, at the last step


def update_prices(timetable: Timetable, old: Prices, room: Floats, sums: Sums) -> Prices:
    """One damped Newton step. `room` is infinite where nothing binds."""
    load, variance = expected_loads(sums)
    excess = np.maximum(load - room, -load - 1)
    on = 1.0 * ((excess > 0) | (old.price > 0))
    near = pl.col("on").rolling_sum(2 * SHARED_CALLS + 1, min_samples=1, center=True).over("run")
    sharing = (timetable.calls.select("run", on=on).select(near).to_numpy()[:, 0] + 1) / 2
    damping = np.where(excess * old.excess < 0, old.damping / 2, old.damping * RECOVERY).clip(max=2)
    step = (damping * excess / (variance + 0.25) / sharing).clip(-MAX_STEP, MAX_STEP)
    return Prices((old.price + step).clip(0, MAX_PRICE), damping, excess)


def full(room: Floats, sums: Sums) -> Flags:
    load, variance = expected_loads(sums)
    return load + np.sqrt(variance) >= room


def overloaded(price: Floats, room: Floats, sums: Sums) -> bool:
    """Whether any load is over that a higher price could still bring down."""
    return bool(((expected_loads(sums)[0] > room * (1 + SLACK)) & (price < MAX_PRICE)).any())
