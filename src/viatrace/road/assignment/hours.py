"""Hours of the day, such as those of an edit or of a count, as a flag for each minute."""

import re

import numpy as np

from viatrace.arrays import Flags, Ints
from viatrace.errors import InputError
from viatrace.road.link_times.clock import DAY_MINUTES, clock_span

_CLOCK = r"(\d{1,2})(?:[:.h]([0-5]\d))?"
_SPAN = re.compile(rf"{_CLOCK}(?:\s*(?:[-\u2013\u2014]|to)\s*{_CLOCK})?")


def read_hours(given: object) -> Flags:
    """From "7-10", "07:30-09:00, 22-6" or a list of those. A lone 8 is from 08:00 to 09:00."""
    items = given if isinstance(given, list | tuple | range) else [given]
    minutes = np.zeros(DAY_MINUTES, np.bool_)
    for text in ",".join(map(str, items)).split(","):
        begin, end = _span(text.strip())
        minutes[np.arange(begin, end) % DAY_MINUTES] = True
    return minutes


def _span(text: str) -> tuple[int, int]:
    if found := _SPAN.fullmatch(text):
        first, past, last, last_past = found.groups()
        begin = 60 * int(first) + int(past or 0)
        end = begin + 60 if last is None else 60 * int(last) + int(last_past or 0)
        if begin < DAY_MINUTES and begin != end <= DAY_MINUTES and (last or not int(past or 0)):
            return begin, end + DAY_MINUTES * (end < begin)
    raise InputError(
        f'"{text}" is not a span of hours. Write hours = "7-10", or ["07:30-09:00", "22-6"].'
    )


def span_starts(minutes: Flags) -> Ints:
    """The minute at which each span begins. A whole day has none."""
    return np.flatnonzero(minutes & ~np.roll(minutes, 1))


def clock_of(minutes: Flags) -> tuple[float, float]:
    """The first and last time of day of one span, in hours."""
    begin = int(span_starts(minutes)[:1].sum())
    return begin / 60, ((begin + int(minutes.sum())) % DAY_MINUTES or DAY_MINUTES) / 60


def spell_hours(minutes: Flags) -> str:
    """Such as "07:00 to 10:00 and 22:00 to 06:00"."""
    begins, ends = span_starts(minutes), span_starts(~minutes)
    ends = np.roll(ends, -int(ends[0] < begins[0]))
    return " and ".join(map(clock_span, begins, np.where(ends, ends, DAY_MINUTES)))
