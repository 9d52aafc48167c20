"""An estimate of the present that takes taps and train times as they come."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TypeGuard

import polars as pl

from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.results import Inference
from viatrace.io.tables import Source
from viatrace.rail.columns import rail_settings
from viatrace.rail.inference.problem import require_expand
from viatrace.rail.operations.history import EarlierDays
from viatrace.rail.operations.live.clock import Clock
from viatrace.rail.operations.live.gates import KEPT_S, GateFeed
from viatrace.rail.operations.live.today import Present, Today
from viatrace.rail.operations.moment import Moment, Now, read_now
from viatrace.rail.taps.actions import Actions, Values
from viatrace.rail.times import day_at, day_number, time_at
from viatrace.rail.timetable.read import open_trains
from viatrace.rail.timetable.source import ROWS
from viatrace.settings import DateOrder, documented

_CALL = ["series", "train_id", "station", "arrival"]


@documented
class Live:
    """Loads and platform queues now and for the next half hour, kept up to date by `update`.

    Args:
        history: An earlier day's result, or its folder.
        plan: Today's timetable. By default the history's trains stand in for it.
        stations: A table of stations' aliases, coordinates and walks.
        capacity: Riders per train, or a table of them by train or line.
        expand: Riders that each journey stands for, on top of its weight.
        date: The day of times that have no date.
        entry: The actions that mean an entry in single taps, if not the usual words.
        exit: The same for an exit.
    """

    def __init__(
        self,
        history: Inference | str | Path,
        plan: Source | None = None,
        *,
        stations: Source | None = None,
        capacity: float | Source | None = None,
        expand: float = 1.0,
        date: date | str | None = None,
        entry: Values = (),
        exit: Values = (),
        columns: Mapping[str, str] | None = None,
        header: str | None = None,
        encoding: str | None = None,
        timezone: str | None = None,
        date_order: DateOrder | None = None,
        workers: int | None = None,
    ) -> None:
        settings = rail_settings(locals())
        require_expand(expand)
        self._history = earlier = EarlierDays(history)
        self._clock = Clock(timezone or earlier.zone, 0 if date is None else day_number(date))
        self._settings = settings = replace(settings, timezone=self._clock.zone)
        self._moment = Moment("now", earlier, plan, stations, settings)
        self._trains = self._moment.opened(earlier.no_trains(stations, settings))
        self._gates = GateFeed(self._clock, Actions.of(entry, exit), settings, gated=earlier.gated)
        self._capacity, self._expand = capacity, expand
        self._log, self._now_s = ROWS.to_frame(), -float("inf")
        self._today: Today | None = None

    def update(
        self, taps: Source | None = None, trains: Source | None = None, now: Now | None = None
    ) -> Present:
        """Take what has come in since the last update, and estimate the present.

        Args:
            taps: New single taps, or journeys. A journey may come first with a blank exit, and
                again once it has one.
            trains: New calls that trains have made. One at a platform may have no departure yet.
            now: The time of the estimate, by default that of the latest tap. Anything later is
                kept for a later update.
        """
        if now is not None:
            read_now(now, self._clock.zone, self._settings)  # refused before anything is taken in
        log = pl.concat([self._log, self._calls(trains)]) if _has_rows(trains) else self._log
        if _has_rows(taps):
            self._gates.add(taps)
        self._log = log.unique(_CALL, keep="last", maintain_order=True)
        now_s = max(self._gates.last_s, self._now_s) if now is None else self._read(now)
        if now_s == -float("inf"):
            raise MissingOptionError("No tap has come in to tell the time.", {"now": "08:30"})
        self._now_s = now_s
        time = pl.coalesce("departure", "arrival").max().over("series", "train_id")
        self._log = self._log.filter(time > now_s - KEPT_S)
        day = day_at(now_s, self._clock.zone)
        if self._today is None or self._today.day != day:
            given = self._moment, self._trains, self._clock.zone, self._capacity, self._expand
            self._today = Today(day, *given)
        return self._today.estimate(self._gates, self._log, now_s)

    def _read(self, now: Now) -> float:
        """A time of day is of the latest tap's service day."""
        now_s, dated = read_now(now, self._clock.zone, self._settings)
        if not dated:
            clock, latest_s = self._clock, max(self._gates.last_s, self._now_s)
            if latest_s > -float("inf"):
                clock = clock._replace(day=day_at(latest_s, clock.zone))
            now_s += clock.origin_s
        if now_s < self._now_s:
            last = time_at(self._now_s, self._clock.zone)
            raise InputError(
                f"{option('now', str(now))} is before the last update's, {last:%Y-%m-%d %H:%M:%S}. "
                "Time only moves forward: start another Live to go back."
            )
        return now_s

    def _calls(self, source: Source) -> pl.DataFrame:
        batch, clock = open_trains(source, self._settings), self._clock
        if not batch.logged:
            raise InputError(f"{batch.name}: is a timetable. Give it as {option('plan')}.")
        rows = batch.rows_on([clock.day], clock.zone)
        numbered = pl.col("sequence").is_not_null()
        return rows.with_columns(
            clock.of(pl.col("arrival", "departure"), batch.zone if batch.days else clock.zone),
            pl.col("station").replace(self._trains.merged),
            # A batch is too short to show whether each line numbers its own trains.
            series=pl.when(numbered).then("series").when(self._history.ids_by_line).then("line"),
            day=pl.lit(0, pl.Int32),
        )


def _has_rows(source: Source | None) -> TypeGuard[Source]:
    return source is not None and getattr(source, "shape", (1,))[0] > 0
