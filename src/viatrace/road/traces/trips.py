"""Cleaned trips as flat arrays, and what can become of a fix."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Ints, Records, ranges, record, starts_of

# `heading` is in degrees clockwise from north, and `speed` in any unit until `Sensors` is applied.
# These two and `accuracy` are NaN where unknown. An `untimed` fix has a made-up time, which only
# keeps the order.
FIX = record(
    x=np.float64,
    y=np.float64,
    time_s=np.float64,
    heading=np.float32,
    speed=np.float32,
    accuracy=np.float32,
    untimed=np.bool_,
)


class Status(IntEnum):
    """The outcome of a fix. `points.status` has these names in lower case."""

    MATCHED = 0
    UNREADABLE = 1
    DUPLICATE = 2
    FROZEN = 3
    OUTLIER = 4
    PARKED = 5
    TOO_SHORT = 6
    OFF_NETWORK = 7
    WRONG_WAY = 8
    EMPTY_POLYLINE = 9


class Traces(NamedTuple):
    """Trip `k` has `fixes[start[k] : start[k + 1]]`: two or more, at rising times."""

    start: Ints
    fixes: Records
    vehicle: Ints  # (trips,) rising; each trip is its own vehicle where none is given

    def take(self, trips: Ints) -> "Traces":
        """Some of the trips."""
        sizes = np.diff(self.start)[trips]
        return Traces(starts_of(sizes), self.fixes.take(self.fixes_of(trips)), self.vehicle[trips])

    def fixes_of(self, trips: Ints) -> Ints:
        """The positions in `fixes` of some trips' fixes."""
        return ranges(self.start[trips], np.diff(self.start)[trips])
