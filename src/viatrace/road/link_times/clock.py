"""Times of the week: day types, the rows of a table by hour, and quarter-hour slots.

A table by hour has `HOUR_ROWS` rows: the hours of a weekday, one for no known time, and the hours
of a weekend day. A slot is a quarter of a row.
"""

from typing import TypeVar

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.road.routing.routes import HOURS, NO_HOUR

Times = TypeVar("Times", pl.Expr, pl.Series)

DAY_MINUTES = HOURS * 60
DAY_TYPES = "weekday", "weekend"
SATURDAY = 6
PEAKS = (7, 10), (16, 19)  # on weekdays
ANY_ROW = HOURS
HOUR_ROWS = 2 * HOURS + 1
DAY_ROWS = np.array([np.arange(HOURS), np.arange(HOURS) + HOURS + 1])  # (day types, hours)
ROW_HOURS = np.append(np.arange(HOURS + 1.0), np.arange(-HOURS, 0))  # at which each row begins
QUARTERS = 4
SLOTS = HOUR_ROWS * QUARTERS


def at_weekend(time: Times) -> Times:
    """A weekend is Saturday and Sunday, by the local date."""
    return time.dt.weekday() >= SATURDAY


def hours_of(time: pl.Series) -> Floats:
    """The local time of day in hours, less 24 at a weekend; or NO_HOUR where there is none."""
    hours = time.dt.hour() + time.dt.minute() / 60 - HOURS * at_weekend(time).cast(pl.Float64)
    return hours.cast(pl.Float64).fill_null(NO_HOUR).to_numpy(writable=True)


def clock_span(begin_min: int, end_min: int) -> str:
    """Such as "08:00 to 09:00"."""
    return " to ".join(f"{minute // 60:02}:{minute % 60:02}" for minute in (begin_min, end_min))


def time_of_day(hour: Floats) -> Floats:
    """Whatever the type of day."""
    return hour + HOURS * (hour < 0)


def in_peak(hour: Floats) -> Flags:
    return np.any([(begin <= hour) & (hour < end) for begin, end in PEAKS], 0)


def row_of(hour: Floats) -> Ints:
    return np.floor(hour).astype(np.int64) % HOUR_ROWS


def slot_of(hour: Floats) -> Ints:
    return np.floor(hour * QUARTERS).astype(np.int64) % SLOTS


def later(hour: Floats, seconds: Floats) -> Floats:
    """So much later, on the same type of day."""
    moved = (hour + seconds / 3600) % HOURS - HOURS * (hour < 0)
    return np.where(hour == NO_HOUR, NO_HOUR, moved)


def hour_of_day(row: Ints) -> Ints:
    return row % (HOURS + 1)


def day_type_of(row: Ints) -> Ints:
    """Its place in DAY_TYPES."""
    return row // (HOURS + 1)
