"""The period that a demand is for, over which hourly capacities are added up."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats
from viatrace.errors import InputError, option, require_within
from viatrace.io.results import Finding, caveat, note
from viatrace.io.toml import faults_at
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.hours import clock_of, read_hours, span_starts, spell_hours
from viatrace.road.link_times.clock import DAY_MINUTES

HOUR_S = 3600
PEAK_HOURS = 3.0  # departures that span more are no single state of traffic


class DemandPeriod(NamedTuple):
    inside: Flags  # (rows,) whether each departs in it
    hours: float
    clock: tuple[float, float] | None  # from and to, in hours of the day
    findings: list[Finding]
    stated: str = ""  # such as "from 07:00 to 09:00", unless it is inferred from the departures

    @property
    def length(self) -> str:
        """Such as "over 2 hours"."""
        if self.stated or self.hours == 1:
            return _over(self.hours)
        return f"as if {_over(self.hours)}, each like their busiest"


def find_period(period: str | float | None, demand: Demand) -> DemandPeriod:
    """From a number of hours, a time of day such as "7-9", the departures, or else one hour."""
    if any(calibrated["clock"] for calibrated in demand.periods):
        return _of_calibration(period, demand)
    rows = demand.rows
    every = np.ones(len(rows), np.bool_)
    timed = _is_timed(demand)
    if period is None:
        if timed:
            return _of_departures(rows)
        text = "The trips are taken as one hour's. If they are not, give {fix}."
        assumed = [note("one_hour", text, fix=option("period"))] * (demand.hours is None)
        return DemandPeriod(every, demand.hours or 1.0, None, assumed, _over(demand.hours or 1))
    if not isinstance(period, str) or re.fullmatch(r"\s*-?[\d.]+\s*h?\s*", period):
        hours = float(pl.Series([str(period).strip(" h")]).cast(float, strict=False)[0] or 0)
        require_within("period", hours, 0.01, 100_000)
        return DemandPeriod(
            every, hours, _span(rows["depart"]) if timed else None, [], _over(hours)
        )
    with faults_at(option("period")):
        minutes = read_hours(period)
    if len(span_starts(minutes)) > 1:
        raise InputError(f"{option('period')} is one span of hours, such as 7-9. Run each apart.")
    clock = clock_of(minutes)
    begin, length = round(60 * clock[0]), int(minutes.sum())
    if not timed:
        hours = demand.hours or length / 60
        stated = _between(minutes) if hours == length / 60 else _over(hours)
        return DemandPeriod(every, hours, clock, [], stated)
    depart = rows["depart"].dt.replace_time_zone(None)
    inside = minutes[_minute(depart).fill_null(begin).to_numpy()]
    days = (depart - pl.Series([begin * 60_000], dtype=pl.Duration("ms"))).dt.date().filter(inside)
    if not inside.any():
        raise InputError(f"{option('period', period)}: no trip departs in those hours.")
    count = max(days.drop_nulls().n_unique(), 1)
    stated = _between(minutes) + f" on {count:,} days together" * (count > 1)
    return DemandPeriod(inside, length / 60 * count, clock, [], stated)


def peak_hours(demand: Demand) -> float | None:
    """How long the trips would take at the rate of their busiest hour; None if nothing says."""
    if len(demand.periods) > 1:
        trips = demand.rows["trips"].to_numpy()
        spans = (_of_calibration(calibrated["name"], demand) for calibrated in demand.periods)
        return float(trips.sum() / max(trips @ span.inside / span.hours for span in spans))
    return _of_departures(demand.rows).hours if _is_timed(demand) else demand.hours


def _is_timed(demand: Demand) -> bool:
    """A calibrated trip stands for many in the hours of the counts, whenever it left itself."""
    return "depart" in demand.rows and demand.rows["depart"].count() > 0 and demand.draws is None


def _over(hours: float) -> str:
    return "over one hour" if hours == 1 else f"over {hours:,.4g} hours"


def _between(minutes: Flags) -> str:
    return "over the whole day" if minutes.all() else f"from {spell_hours(minutes)}"


def _of_calibration(period: str | float | None, demand: Demand) -> DemandPeriod:
    """One of its own periods, or several that follow one another."""
    names = [calibrated["name"] for calibrated in demand.periods]
    wanted = str(names[0] if period is None and len(names) == 1 else period)
    with suppress(InputError):
        minutes = read_hours(wanted)
        spans = {name: read_hours(name) for name in names}
        chosen = [k for k, name in enumerate(names) if (spans[name] & minutes).any()]
        whole = np.any([spans[names[k]] for k in chosen], axis=0)
        if (whole == minutes).all() and len(span_starts(minutes)) <= 1:
            depart = _minute(demand.rows["depart"]).to_numpy()
            hours, clock = minutes.sum() / 60, clock_of(minutes)
            return DemandPeriod(minutes[depart], hours, clock, [], _between(minutes))
    raise InputError(
        f"The demand was calibrated for {', '.join(names)}. Study one of those, as with "
        f"{option('period', names[0].replace(' to ', '-'))}, or calibrate it for other hours."
    )


def _of_departures(rows: pl.DataFrame) -> DemandPeriod:
    """As long as the trips would take at the rate of their busiest hour, so that a peak is not
    thinned by the quiet hours around it."""
    timed = rows.drop_nulls("depart").sort("depart")
    at_s: Floats = timed["depart"].dt.epoch("ms").to_numpy() / 1000
    so_far = np.append(0, timed["trips"].cum_sum())
    busiest = (so_far[np.searchsorted(at_s, at_s + HOUR_S)] - so_far[:-1]).max()
    hours = round(float(so_far[-1] / busiest), 2) if busiest else 1.0
    findings = []
    if hours > 1:
        text = (
            "The trips depart over more than an hour, and all meet the traffic of their busiest. "
            "For one part of the day, give {fix}."
        )
        role = caveat if at_s[-1] - at_s[0] > PEAK_HOURS * HOUR_S else note
        findings.append(role("busiest_hour", text, fix=option("period", "7-9")))
    return DemandPeriod(np.ones(len(rows), np.bool_), hours, _span(timed["depart"]), findings)


def _span(depart: pl.Series) -> tuple[float, float]:
    """The shortest part of the day that holds every departure."""
    minute = np.unique(_minute(depart.drop_nulls()))
    last = np.diff(minute, append=minute[0] + DAY_MINUTES).argmax()
    return minute[(last + 1) % len(minute)] / 60, (minute[last] + 1) / 60


def _minute(depart: pl.Series) -> pl.Series:
    return depart.dt.hour().cast(pl.Int32) * 60 + depart.dt.minute()
