"""The time that a run is for: how it is spelled, and the trains as they stood then."""

from dataclasses import dataclass, replace
from datetime import datetime, time

import polars as pl

from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.results import Finding, caveat, note
from viatrace.io.tables import Source
from viatrace.io.tables.zones import TimeReader
from viatrace.rail.inference.problem import Problem
from viatrace.rail.operations.history import EarlierDays
from viatrace.rail.taps.days import NO_DAY, Days
from viatrace.rail.times import (
    DAY_S,
    HOUR_S,
    date_of,
    describe_days,
    origin_of,
    seconds,
    time_at,
)
from viatrace.rail.timetable.projection import (
    AHEAD_S,
    named_as,
    projected,
    seen_by,
    templates,
    without_holds,
)
from viatrace.rail.timetable.read import open_trains
from viatrace.rail.timetable.source import ROWS, Trains
from viatrace.settings import Settings

Now = str | datetime | time
HORIZON_S = 1_800.0
# A log with no call for this long has stopped coming: its trains have not all stopped.
STALE_S = 180
# An earlier day's trains are no plan for today's if those start this far from their times, once
# the log is long enough to take their place.
OTHER_TIMETABLE_S, LONG_ENOUGH_S = 45, 1.5 * HOUR_S


def read_now(now: Now, zone: str | None, settings: Settings) -> tuple[float, bool]:
    """Seconds on a clock of that zone, and whether they have a date."""
    if isinstance(now, str) and now.strip().lower() == "now":
        now = datetime.now().astimezone()
    text = now.isoformat() if isinstance(now, datetime | time) else str(now)
    reader = TimeReader(zone, zone, lambda: settings.date_order)
    try:
        read = reader.read(pl.Series("now", [text]), None) if ":" in text or len(text) > 2 else None
    except InputError as error:
        raise InputError(f"{option('now', text)}: {error}") from None
    if read is None or read.is_null().all():
        raise InputError(
            f"{option('now', text)} is not a time. Write it as 08:30, or as 2025-03-18T08:30."
        )
    read = read if zone else read.dt.replace_time_zone(None)
    dated = bool(reader.dated)
    return read.to_frame("now").select(seconds("now", dated=dated)).item(), dated


@dataclass(eq=False)
class Moment:
    now: Now
    history: EarlierDays | None
    timetable: Source | None
    stations: Source | None
    settings: Settings
    plan: Trains | None = None
    """The `timetable`, once the trains are `opened`: its times are in their zone."""

    @property
    def inputs(self) -> dict[str, list[str]]:
        given = {"history": self.history, "plan": self.plan}
        return {name: list(source.files) for name, source in given.items() if source is not None}

    def opened(self, trains: Trains) -> Trains:
        """With the stations that no train has reached yet, and the history's walks."""
        if self.timetable is not None:
            zone = self.settings.timezone or trains.zone
            self.plan = open_trains(
                self.timetable, replace(self.settings, timezone=zone), self.stations
            )
        for each in trains, self.plan:
            if each is not None and self.history is not None:
                self.history.require_network(each)
        places = [trains.places]
        places += [] if self.plan is None else [self.plan.places]
        places += [] if self.history is None else [self.history.result.stations]
        known = pl.concat(places, how="diagonal_relaxed").select(trains.places.columns)
        others = named_as(trains, trains, known).unique(
            "station", keep="first", maintain_order=True
        )
        trains = replace(trains, places=others)
        return trains if self.history is None else self.history.with_walks(trains)

    def until(self, days: Days) -> float:
        """The time, on the taps' own clock."""
        now_s, dated = read_now(self.now, days.zone, self.settings)
        if dated == days.dated:
            return now_s
        if dated:
            return read_now(time_at(int(now_s), None).time(), None, self.settings)[0]
        tapped = [day for day in days.days if day != NO_DAY] or [0]
        if len(tapped) > 1:
            day = date_of(tapped[-1] + int(now_s // DAY_S))
            cause = f"{days.name} covers {describe_days(tapped)}, so the time needs its date."
            raise MissingOptionError(cause, {"now": f"{day}T{time_at(now_s, None):%H:%M}"})
        return now_s + origin_of(tapped[0], days.zone)

    def plan_of(self, trains: Trains, today: pl.DataFrame, zone: str | None) -> pl.DataFrame | None:
        """Templates for a day, whose span is given: from the plan, or else from the history."""
        day = today["day"][0]
        if self.plan is not None:
            return templates(named_as(self.plan, trains, self.plan.rows_in(today, zone)))
        if self.history is None:
            return None
        rows = self.history.trains_on(day, zone)
        if rows.is_empty():
            return None
        trips = templates(named_as(trains, trains, rows))
        return without_holds(trips) if self.history.logged else trips

    def trains(self, trains: Trains, spans: pl.DataFrame, zone: str | None, now_s: float) -> Trains:
        """A published timetable as it is; a log until now, and what should follow."""
        if not trains.logged:
            return trains
        plan = self.plan_of(trains, spans.sort("day").tail(1), zone)
        return self.carried_on(trains, trains.rows_in(spans, zone), plan, now_s)

    def carried_on(
        self,
        trains: Trains,
        rows: pl.DataFrame,
        plan: pl.DataFrame | None,
        now_s: float,
        ahead_s: float = AHEAD_S,
    ) -> Trains:
        now_s -= 0 if self.history is None else self.history.offset_s
        seen, said = seen_by(rows.cast(ROWS), now_s), list[Finding]()
        times_s = seen.select(pl.col("departure").filter(pl.col("departure") > now_s - DAY_S / 2))
        first_s, last_s = times_s.min().item(), times_s.max().item()
        from_s = now_s if last_s is not None and last_s > now_s - STALE_S else last_s
        from_s = now_s - 2 * AHEAD_S if from_s is None else from_s
        if last_s is not None and from_s < now_s - 2 * STALE_S:
            text = (
                "The train times stop {minutes:,.0f} minutes before now. Trains are taken to have "
                "run on since, as late as they were."
            )
            said.append(caveat("log_lags", text, minutes=(now_s - last_s) / 60))
        if self.plan is None and plan is not None:
            covers = plan["departure"].is_between(now_s, now_s + ahead_s).any()
            plan = plan if covers else None
        ahead_s += now_s - from_s
        found = projected(trains, seen, plan, from_s, ahead_s)
        if self.plan is None:
            own = first_s is not None and first_s < now_s - LONG_ENOUGH_S
            if plan is not None and own and found.wander_s[0] > OTHER_TIMETABLE_S:
                found, plan = projected(trains, seen, None, from_s, ahead_s), None
            text = "Train times after now are not used, as they may be measured ones. Trains are "
            text += "forecast from today's latest headways. " if plan is None else (
                "forecast from those of the history. "
            )  # fmt: skip
            said.append(note("no_plan", text + f"Give today's timetable with {option('plan')}."))
        later = rows["row"].n_unique() - seen["row"].n_unique()
        tally = found.tally | {"usable": found.tally["usable"] - later, "after_now": later}
        return replace(found, tally=tally, cautions=(*found.cautions, *said))

    def informed(self, problem: Problem) -> Problem:
        """With a half hour to forecast, and with what the history knows."""
        problem = replace(problem, horizon_s=HORIZON_S)
        if (history := self.history) is None:
            return problem
        today, timetable = int(problem.spans["day"].max()), problem.timetable  # type: ignore[arg-type]
        return replace(
            problem,
            timetable=history.with_capacity(timetable),
            known=history.known(timetable, problem.routes, today),
            cautions=(*problem.cautions, *history.cautions(timetable, today)),
        )
