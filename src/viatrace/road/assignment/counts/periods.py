"""The periods that counts cover, each of which is calibrated by itself."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags
from viatrace.errors import InputError, option, require_within
from viatrace.road.assignment.counts.sites import USED, TrafficCounts
from viatrace.road.assignment.hours import clock_of, read_hours, spell_hours
from viatrace.road.link_times.clock import DAY_MINUTES, clock_span

MOST_COUNTS = 1000  # in a period: the fit's work grows with their cube
LEAST_COVER = 0.5  # of a period, for a count to be scaled up to all of it
_INSTANT = re.compile(r"(?:\d+[-/.]\d+[-/.]\d+[ T])?(\d{1,2}):(\d\d)(?::00(?:\.0+)?)?")
_WHOLE_DAY = ("day", "daily", "all day", "24h")


class CountPeriod(NamedTuple):
    name: str | None
    minutes: Flags | None  # of the day, if they are known
    hours: float | None
    counts: pl.DataFrame
    """One row for each count of the whole period. `rows` are those that it was added up from."""

    @property
    def clock(self) -> tuple[float, float] | None:
        """Its first and last time of day, in hours."""
        return None if self.minutes is None else clock_of(self.minutes)


def find_periods(counts: TrafficCounts, chosen: str | float | None) -> list[CountPeriod]:
    """`chosen` is a span of the clock, a name in the counts' column, or a number of hours."""
    frame = counts.frame.filter(status=USED)
    if frame.is_empty():
        raise InputError(f"{counts.table.name}: no row has both a count and a link of the map.")
    names = frame["period"].drop_nulls().unique(maintain_order=True).to_list()
    spans, wanted, hours = _spans(names), None, None
    if chosen is not None:
        text = str(chosen).strip()
        if text in names and spans is None:
            frame, names = frame.filter(period=text), [text]
        elif re.fullmatch(r"[-+]?\d*\.?\d+", text) and not (spans and text in names):
            require_within("period", hours := float(text), 0.05, 24 * 366)
        elif (wanted := _span(text)) is None:
            raise InputError(
                f"{option('period')} takes a span such as 7-9, a number of hours, or a name in the "
                f'counts\' period column, not "{text}".'
            )
    if len(names) > 1 and spans is None:
        raise InputError(
            f"{counts.table.name}: its periods are {', '.join(names[:10])}. Choose one with "
            f"{option('period', names[0])}, or write each as a span such as 7-9."
        )
    if not spans:
        name = next(iter(names), None)
        found = [_period(wanted, frame.with_columns(minutes=1, cover=1.0), name, hours)]
    else:
        if hours is not None:
            raise InputError(
                f"{option('period')}: these counts have their own times. Choose among them with a "
                "span such as 7-9, or leave it out."
            )
        if len(bad := frame.filter(pl.col("period").is_null())):
            raise counts.table.error(bad["row"][0], "its period is blank, unlike others. Give it.")
        wholes = _merged(list(spans.values())) if wanted is None else [wanted]
        found = [_timed(counts, frame, spans, whole) for whole in wholes]
    if (most := max(len(period.counts) for period in found)) > MOST_COUNTS:
        raise InputError(
            f"{counts.table.name}: has {most:,} counts in one period, and the limit is "
            f"{MOST_COUNTS:,}. Average each site's days, or keep one count on each stretch of road."
        )
    return found


def _span(text: str) -> Flags | None:
    text = re.sub(r"(:\d\d):00", r"\1", text.lower()).removesuffix(".0")
    try:
        return None if "," in text else read_hours("0-24" if text in _WHOLE_DAY else text)
    except InputError:
        return None


def _spans(names: list[str]) -> dict[str, Flags] | None:
    """None unless each is a time. One that is only a start lasts until the next, up to an hour."""
    starts = {}
    for name in names:
        if found := _INSTANT.fullmatch(name):
            starts[name] = 60 * int(found[1]) + int(found[2])
        elif re.fullmatch(r"\d\d?(\.\d+)?", name):  # as in the tables of `times`
            starts[name] = round(60 * float(name))
    step = np.diff(sorted(set(starts.values()))).min(initial=60)
    spans = {}
    for name in names:
        if starts.get(name, DAY_MINUTES) < DAY_MINUTES:
            spans[name] = np.roll(np.arange(DAY_MINUTES) < step, starts[name])
        elif (span := _span(name)) is not None:
            spans[name] = span
        else:
            return None
    return spans


def _merged(spans: list[Flags]) -> list[Flags]:
    """Spans that overlap make one period, as do those within one hour of the clock."""
    periods: list[Flags] = []
    counted = np.any(spans, axis=0)
    for span in np.unique(spans, axis=0):
        if span.sum() < 60:
            span = span.reshape(-1, 60).any(axis=1).repeat(60) & counted
        apart = [other for other in periods if not (other & span).any()]
        periods = [*apart, np.any([span, *(p for p in periods if (p & span).any())], axis=0)]
    return sorted(periods, key=np.argmax)


def _timed(
    counts: TrafficCounts, frame: pl.DataFrame, spans: dict[str, Flags], whole: Flags
) -> CountPeriod:
    inside = {name: span for name, span in spans.items() if not (span & ~whole).any()}
    if not inside:
        raise InputError(
            f"{counts.table.name}: no count lies within {_spelled(whole)}. Their periods are "
            f"{', '.join(list(spans)[:10])}."
        )
    frame = frame.filter(pl.col("period").is_in(list(inside)))
    sizes = {name: int(span.sum()) for name, span in inside.items()}
    frame = frame.with_columns(minutes=pl.col("period").replace_strict(sizes))
    # A site's days are averaged; what matters is how much of the clock they cover between them.
    key = pl.format("{} {}", "link", "other")
    cover = {
        site: np.any([inside[name] for name in names], axis=0).sum() / whole.sum()
        for site, names in frame.group_by(key).agg(pl.col("period").unique()).iter_rows()
    }
    frame = frame.with_columns(cover=key.replace_strict(cover))
    if len(bad := frame.filter(pl.col("cover") < LEAST_COVER)):
        raise counts.table.error(
            bad["row"][0],
            f"its site was counted for under half of {_spelled(whole)}, which others span. "
            f"Choose hours that they share with {option('period')}, or remove it.",
        )
    return _period(whole, frame.with_columns(pl.col("count") * whole.sum()), None, None)


def _period(
    minutes: Flags | None, frame: pl.DataFrame, name: str | None, hours: float | None
) -> CountPeriod:
    """Rows of one site are joined, except where they state the same period."""
    repeat = pl.int_range(pl.len()).over("link", "other", "period").alias("repeat")
    joined = frame.group_by("link", "other", repeat, maintain_order=True).agg(
        pl.col("count_id", "screenline", "cover").first(),
        count=pl.col("count").sum() / pl.col("minutes").sum(),
        rows="row",
    )
    if minutes is not None:
        name, hours = _spelled(minutes), float(minutes.sum() / 60)
    return CountPeriod(name, minutes, hours, joined)


def _spelled(minutes: Flags) -> str:
    return clock_span(0, DAY_MINUTES) if minutes.all() else spell_hours(minutes)
