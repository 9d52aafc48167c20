"""Times as seconds since 1970, and the service days that they fall in."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.errors import require_day
from viatrace.io.tables.zones import SERVICE_DAY_START_S

DAY_S = 86_400
HOUR_S = 3_600
QUARTER_S = 900
DAY_MINUTES = 1_440
EPOCH = date(1970, 1, 1)
# Bare times run through 03:00 if they pause there for less than the one, and elsewhere the other.
NIGHT_PAUSE_S, LONG_PAUSE_S = HOUR_S, 4 * HOUR_S
# Night and early morning, morning peak, midday, evening peak and evening begin at these hours.
PERIOD_HOURS = (3.0, 7.0, 9.5, 16.5, 19.5)


def seconds(column: str, *, dated: bool = True) -> pl.Expr:
    """A time column as seconds. In a file without dates, the small hours follow the evening."""
    if dated:
        return pl.col(column).dt.epoch("us") / 1e6
    value = pl.col(column).dt.replace_time_zone(None).dt.epoch("us") / 1e6
    return value + DAY_S * (value < SERVICE_DAY_START_S)


def in_one_spell(rows: pl.DataFrame, times: list[str]) -> pl.DataFrame:
    """Bare times as one spell: if they run through 03:00, it begins after their longest pause.

    A row's `times` move together. 01:00 to 05:00 stays so, and 22:00 to 05:00 ends at 29:00.
    """
    first = pl.coalesce(times)
    clock_s = rows.select((first % DAY_S).drop_nulls().unique().sort()).to_numpy()[:, 0]
    pause_s = np.diff(clock_s, append=clock_s[:1] + DAY_S)
    if not len(clock_s) or pause_s.max() < LONG_PAUSE_S:
        return rows
    if pause_s[np.searchsorted(clock_s, SERVICE_DAY_START_S) - 1] >= NIGHT_PAUSE_S:
        return rows
    begins_s = clock_s[(pause_s.argmax() + 1) % len(clock_s)]
    return rows.with_columns(pl.col(times) - (first - begins_s) // DAY_S * DAY_S)


def as_time(value: pl.Expr, zone: str | None) -> pl.Expr:
    """Seconds as a time in the zone, or on the wall clock when there is none."""
    time = (value * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
    return time.dt.replace_time_zone("UTC").dt.convert_time_zone(zone) if zone else time


def wall_clock(value: pl.Expr, zone: str | None) -> pl.Expr:
    """Seconds as the local clock shows them."""
    return as_time(value, zone).dt.replace_time_zone(None).dt.epoch("us") / 1e6


def hour_of(value: pl.Expr, zone: str | None) -> pl.Expr:
    """The hour on the local clock, with its fraction."""
    return wall_clock(value, zone) % DAY_S / HOUR_S


def period_of(hour: Floats) -> Ints:
    return (np.searchsorted(PERIOD_HOURS, hour, "right") - 1) % len(PERIOD_HOURS)


def service_day(value: pl.Expr, zone: str | None) -> pl.Expr:
    """The number of the service day, counted from 1970-01-01."""
    return ((wall_clock(value, zone) - SERVICE_DAY_START_S) // DAY_S).cast(pl.Int32)


def day_origin(day: pl.Expr, zone: str | None) -> pl.Expr:
    """Where a day's timetable counts from: noon less 12 hours, as clocks change at night."""
    noon = as_time(day.cast(pl.Int64) * DAY_S + 12 * HOUR_S, None)
    return noon.dt.replace_time_zone(zone).dt.epoch("s") - 12 * HOUR_S


def time_at(time_s: float, zone: str | None) -> datetime:
    return pl.select(as_time(pl.lit(time_s), zone)).item()


def day_at(time_s: float, zone: str | None) -> int:
    """The service day of one time."""
    return pl.select(service_day(pl.lit(time_s), zone)).item()


def hours_at(times_s: Floats, zone: str | None) -> Floats:
    """The hours on the local clock, with their fractions."""
    return pl.select(hour_of(pl.lit(pl.Series(times_s)), zone)).to_series().to_numpy()


def minute_at(time_s: float, zone: str | None) -> float:
    """The minutes since midnight on the local clock."""
    return 60 * float(hours_at(np.array([time_s]), zone)[0])


def origin_of(day: int, zone: str | None) -> float:
    """The `day_origin` of one day."""
    return float(pl.select(day_origin(pl.lit(day), zone)).item())


def date_of(day: int) -> date:
    return EPOCH + timedelta(days=day)


def describe_days(days: list[int]) -> str:
    """The span of some service days, for a message."""
    first, last = date_of(min(days)), date_of(max(days))
    return str(first) if first == last else f"{first} to {last}"


def zone_of(frame: pl.DataFrame, column: str) -> str | None:
    """The zone in which a time column was read."""
    return getattr(frame.schema[column], "time_zone", None)


def day_number(day: date | str) -> int:
    """The service day that the user names."""
    return (require_day("date", day) - EPOCH).days
