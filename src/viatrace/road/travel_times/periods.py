"""The days that a study covers, the date that splits them, and the periods of a day."""

import datetime as dt
import re
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import polars as pl

from viatrace.errors import InputError, option, require_day, require_within
from viatrace.road.link_times.clock import DAY_MINUTES, DAY_TYPES, at_weekend, clock_span

DayChoice: TypeAlias = str | dt.date | Sequence[str | dt.date]
SHORTEST_MIN = 5
_DATE = r"\d{4}-\d\d-\d\d"
_SPAN = re.compile(rf"({_DATE})(?:\s*(?:\.\.|/|:|to)\s*({_DATE}))?")


class Periods(NamedTuple):
    day_types: tuple[str, ...]
    spans: tuple[tuple[dt.date, dt.date], ...]
    """First and last dates. With none, every date counts."""
    split: dt.date | None
    """The first day that is after."""
    every_min: int

    def covers(self, date: pl.Expr) -> pl.Expr:
        """Whether each local date is one of the days; null for no date."""
        within = [date.is_between(*span) for span in self.spans] or [date == date]
        chosen = [name == DAY_TYPES[1] for name in self.day_types]
        return pl.any_horizontal(within) & at_weekend(date).is_in(chosen)

    def cell(self, weekend: pl.Expr, minute: pl.Expr) -> pl.Expr:
        """A number for each day type and period, in that order."""
        of_week = weekend.cast(pl.Int16) * DAY_MINUTES + minute
        return (of_week // self.every_min).cast(pl.Int16).alias("cell")

    def labels(self) -> list[pl.Expr]:
        """The `day_type` of each `cell`, and its `period`: the hour at which it begins."""
        begins = pl.col("cell").cast(pl.Int32) * self.every_min
        return [
            pl.lit(pl.Series(DAY_TYPES)).gather(begins // DAY_MINUTES).alias("day_type"),
            (begins % DAY_MINUTES / 60).alias("period"),
        ]

    def span(self, period: float) -> str:
        """The hours of the period that begins at this one."""
        return clock_span(begins := round(period * 60), begins + self.every_min)

    def recorded(self) -> dict[str, object]:
        """For `summary.json`."""
        return {
            "day_types": list(self.day_types),
            "dates": [f"{first}..{last}" for first, last in self.spans] or None,
            "split": self.split and str(self.split),
            "every": self.every_min,
        }


def read_periods(days: DayChoice | None, split: dt.date | str | None, every: int) -> Periods:
    require_within("every", every, SHORTEST_MIN, DAY_MINUTES, whole=True)
    if DAY_MINUTES % every:
        raise InputError(
            f"{option('every')} must divide a day into whole periods, as 15, 30, 60 and 180 "
            f"minutes do, not {every}."
        )
    given = [] if days is None else [days] if isinstance(days, str | dt.date) else days
    types, spans = set(), []
    for item in (part.strip().lower() for day in given for part in str(day).split(",")):
        if item.removesuffix("s") in DAY_TYPES:
            types.add(item.removesuffix("s"))
        elif found := _SPAN.fullmatch(item):
            first, last = sorted(require_day("days", day or found[1]) for day in found.groups())
            spans.append((first, last))
        else:
            raise InputError(
                f"{option('days')} takes weekday, weekend, or dates such as 2025-03-18 and "
                f'2025-04-01..2025-04-30 with commas between, not "{item}".'
            )
    first_after = None if split is None else require_day("split", split)
    return Periods(tuple(sorted(types or DAY_TYPES)), tuple(spans), first_after, int(every))


def with_clock(rows: pl.DataFrame, time: str) -> pl.DataFrame:
    """Add a time's local `date`, whether it is at a `weekend`, and its `minute` of the day."""
    minutes = rows[time].dt.replace_time_zone(None).dt.epoch("s") // 60
    date = (minutes // DAY_MINUTES).cast(pl.Int32).cast(pl.Date)
    rows = rows.with_columns(date=date, minute=(minutes % DAY_MINUTES).cast(pl.Int16))
    return rows.with_columns(weekend=at_weekend(pl.col("date")))
