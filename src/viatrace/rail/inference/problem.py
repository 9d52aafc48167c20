"""Taps and trains on one clock and one list of stations: what every method starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.results import Finding, describe_tally
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source, files_on_disk
from viatrace.io.tables.sources import is_path
from viatrace.rail.inference.known import Known
from viatrace.rail.inference.open_journeys import OpenJourneys, open_journeys
from viatrace.rail.taps.actions import Actions
from viatrace.rail.taps.blocks import Journeys, Taps, exit_counts, load_open, make_blocks
from viatrace.rail.taps.days import Days, split_by_day
from viatrace.rail.taps.layouts import taps_source
from viatrace.rail.times import (
    date_of,
    day_number,
    day_origin,
    describe_days,
    service_day,
    wall_clock,
)
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.capacity import capacity_record, with_capacity
from viatrace.rail.timetable.projection import carried_on
from viatrace.rail.timetable.read import open_trains
from viatrace.rail.timetable.routes import RouteSet, find_routes
from viatrace.rail.timetable.source import Trains
from viatrace.settings import Settings

# A journey that stands for more riders than this is one of a sample.
MAX_WHOLE_WEIGHT = 1.25
# Steps to which taps may be cut: with all still learned, and at all.
MAX_FINE_STEP_S, MAX_STEP_S = 120, 900
# Beside open journeys, fewer finished ones than this are the first and quickest, and teach nothing.
MIN_FINISHED = 100


@dataclass(frozen=True, eq=False)
class Problem:
    timetable: Timetable
    routes: RouteSet
    journeys: Journeys
    days: Days
    dated: bool
    """False if neither input has dates; times then fall on 1970-01-01."""
    inputs: dict[str, Sequence[str]]
    recorded: dict[str, Any]
    """The settings, for a summary."""
    cautions: Sequence[Finding]
    scratch: Scratch
    settings: Settings
    trains: Trains
    spans: pl.DataFrame
    """Those for which the `trains` were laid out."""
    expand: float = 1.0
    open: OpenJourneys | None = None
    """The journeys with no exit; None if every rider has left, or there is no such journey."""
    known: Known | None = None
    """What a history says."""
    horizon_s: float = 0.0
    """How far to forecast beyond `journeys.until_s`."""
    chained: dict[str, Any] | None = None
    """Where the gates record no exits: what the destinations rest on."""

    @property
    def _weights(self) -> Floats:
        finished = self.journeys.sample.weight
        weights = finished if len(finished) or self.open is None else self.open.weight
        return weights if len(weights) else np.ones(1)

    @property
    def mean_weight(self) -> float:
        """Of a journey, before `expand`."""
        return float(self._weights.mean()) or 1.0

    @property
    def riders_each(self) -> float:
        """How many riders a journey stands for, on average."""
        return self.expand * self.mean_weight

    @property
    def sampled(self) -> bool:
        """Whether most journeys stand for riders who are not in the taps, not for a party."""
        return self.expand * float(np.median(self._weights)) > MAX_WHOLE_WEIGHT

    @cached_property
    def witnesses(self) -> Taps:
        """The sample to learn from. Copies of one journey would pass for that many."""
        sample = self.journeys.sample
        first = pl.DataFrame(list(sample[:4])).select(pl.struct(pl.all()).is_first_distinct())
        distinct = np.flatnonzero(first.to_series())
        copies = len(distinct) < len(sample.origin) / 2 and not self.coarse
        return sample.take(distinct) if copies else sample

    @property
    def copied(self) -> bool:
        return self.witnesses is not self.journeys.sample

    @property
    def coarse(self) -> bool:
        """Whether times are cut too coarsely to show clocks, delays or surges of exits."""
        return max(self.journeys.steps_s) > MAX_FINE_STEP_S


class Cutoff(Protocol):
    """A time after which nothing is used but planned times."""

    @property
    def now(self) -> object: ...
    @property
    def inputs(self) -> Mapping[str, Sequence[str]]: ...
    def opened(self, trains: Trains) -> Trains: ...
    def until(self, days: Days) -> float: ...
    def trains(
        self, trains: Trains, spans: pl.DataFrame, zone: str | None, now_s: float
    ) -> Trains: ...


def require_expand(expand: float) -> None:
    if not 0 < expand < float("inf"):
        raise InputError(f"{option('expand')} must be a number above 0, not {expand:g}.")


def prepare(
    taps: Source,
    trains: Source,
    settings: Settings,
    *,
    stations: Source | None = None,
    capacity: float | Source | None = None,
    day: date | str | None = None,
    actions: Actions = Actions(),  # noqa: B008
    expand: float = 1.0,
    by: str | None = None,
    cutoff: Cutoff | None = None,
) -> Problem:
    """Read and check both inputs, and find the routes between the stations of the taps."""
    taps = taps_source(taps)
    tap_files = files_on_disk(taps)
    opened = open_trains(trains, settings, stations)
    size, size_files = capacity_record(capacity)
    inputs = {"taps": tap_files, "trains": opened.files, **size_files}
    named = {
        name: value for name, value in {"date": day, "by": by, **actions._asdict()}.items() if value
    }
    if cutoff is not None:
        opened, named["now"] = cutoff.opened(opened), str(cutoff.now)
        inputs |= cutoff.inputs
    recorded = size | named | settings.recorded()
    sources = [taps, trains, stations, None if size else capacity]
    on_disk = all(source is None or is_path(source) for source in sources)
    on_disk &= cutoff is None or (all(cutoff.inputs.values()) and cutoff.now != "now")
    files = [file for group in inputs.values() for file in group] if on_disk else []
    scratch = Scratch("rail", files, settings, recorded, expand)

    # Unix times say nothing of the local zone, so clock times in the taps must not be put in UTC.
    local = None if opened.zone == "UTC" and opened.logged else opened.zone
    until = None if cutoff is None else cutoff.until
    days = split_by_day(taps, scratch.path / "days", settings, local, actions, opened, by, until)
    shift, zone = _common_clock(days, opened, day, settings)
    spans = _spans(days, shift, zone)
    if (until_s := days.until_on(shift)) is not None:
        carry_on = carried_on if cutoff is None else cutoff.trains
        opened = carry_on(opened, spans, zone, until_s)
    timetable = opened.lay_out(spans, zone, lambda: exit_counts(days, shift, opened.known))
    timetable = with_capacity(timetable, capacity, settings)
    journeys = make_blocks(days, shift, timetable, opened.aliases, scratch.path / "blocks")
    if (step_s := max(journeys.steps_s)) > MAX_STEP_S:
        raise InputError(
            f"{days.name}: its times are cut to {step_s // 60} minutes, which cannot tell trains "
            f"apart. The limit is {MAX_STEP_S // 60}. Ask for an export with seconds."
        )
    wanted, entries = journeys.pairs.reshape(timetable.stations.height, -1) > 0, None
    if journeys.open or journeys.until_s is not None:
        entries = open_journeys(map(load_open, journeys.blocks))
        wanted[np.unique(entries.origin) if cutoff is None else slice(None)] = True
    routes = find_routes(timetable, np.flatnonzero(wanted), settings)
    dated = days.dated or bool(opened.days) or day is not None
    return Problem(
        timetable,
        routes,
        journeys,
        days,
        dated,
        inputs,
        recorded,
        opened.cautions,
        scratch,
        settings,
        opened,
        spans,
        expand,
        entries,
    )


def _common_clock(
    days: Days, trains: Trains, day: date | str | None, settings: Settings
) -> tuple[pl.Expr, str | None]:
    """How to put the taps' times on the trains' clock, and that clock's zone."""
    times = pl.col("tap_in", "tap_out")
    if days.dated and day is not None:
        cause = f"{days.name}: its times have their own dates."
        raise MissingOptionError(cause, {"date": None}, "That is for taps that have none.")
    if not days.dated and day is None and not trains.days:
        return times, None
    zones = {days.zone if days.dated else None, trains.zone if trains.days else None}
    if zones == {"UTC", None} and trains.logged and not settings.timezone:
        raise InputError(
            f"One of {days.name} and {trains.name} has local times, and the other Unix or UTC "
            f"times. Name the local zone with {option('timezone', 'Asia/Shanghai')} or the like."
        )
    if not days.dated:
        if day is None and len(trains.days) > 1:
            raise MissingOptionError(
                f"{days.name}: its times have no date, and {trains.name} covers "
                f"{describe_days(trains.days)}.",
                {"date": str(date_of(trains.days[len(trains.days) // 2]))},
                "That is just one of those days: give the taps' own.",
            )
        number = trains.days[0] if day is None else day_number(day)
        return times + day_origin(pl.lit(number), trains.zone), trains.zone
    if trains.days and trains.zone is None:
        return wall_clock(times, days.zone), None
    return times, days.zone


def _spans(days: Days, shift: pl.Expr, zone: str | None) -> pl.DataFrame:
    """When the taps of each service day begin and end."""
    entry = pl.col("tap_in")
    spans = pl.concat(
        days.journeys(day)
        .filter(pl.col("open") | pl.col("tap_out").is_not_null())
        .select(shift)
        .drop_nulls("tap_in")
        .group_by(day=service_day(entry, zone))
        .agg(first_s=entry.min(), last_s=entry.max())
        .collect()
        for day in days.days
    )
    if spans.is_empty():
        if days.later or "after_now" in days.single_taps:
            raise InputError(f"{days.name}: nobody has entered by the time asked for.")
        outcomes = describe_tally(days.single_taps)
        raise InputError(
            f"{days.name}: no journey has both an entry time and an exit time"
            + (f": its taps are {outcomes}." if outcomes else ". Check the two time columns.")
        )
    return spans
