"""An earlier run's result, opened for what it says about today."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, run_of, totals
from viatrace.errors import InputError, option
from viatrace.io.results import Finding, Inference, caveat
from viatrace.io.tables import Source
from viatrace.rail.inference.known import Known, UsualDay
from viatrace.rail.inference.network.shares import START_COEFFICIENTS
from viatrace.rail.inference.network.trellis import REASONS
from viatrace.rail.inference.wording import first_few
from viatrace.rail.names import match_names, numbered
from viatrace.rail.operations.past import direction_among, estimated_capacity, files_of
from viatrace.rail.operations.travellers import REPLAYED
from viatrace.rail.operations.walking import usual_walks
from viatrace.rail.times import (
    DAY_MINUTES,
    DAY_S,
    HOUR_S,
    date_of,
    day_origin,
    seconds,
    service_day,
    wall_clock,
)
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import WAY
from viatrace.rail.timetable.routes import RouteSet
from viatrace.rail.timetable.source import MARGIN_S, ROWS, Trains, as_rows
from viatrace.rail.timetable.stations import with_stations
from viatrace.settings import Settings

# Journeys are counted by pair in spells of so many minutes.
SPELL_MINUTES = 15
# A history must have this share of today's stations.
MIN_SHARED = 0.5
# Without a tap for this long, a history says that nobody travels only if no train runs either.
SILENT_MINUTES = 120
_TIMES = ["arrival", "departure"]
_DAY_TYPES = ["a weekday"] * 5 + ["a Saturday", "a Sunday"]


class EarlierDays:
    def __init__(self, result: Inference | str | Path) -> None:
        self.result = result if isinstance(result, Inference) else Inference.load(result)
        summary = self.result.summary
        self.name, self.files = str(self.result.folder or "The history"), files_of(self.result)
        self.zone: str | None = summary["timetable"]["zone"]
        self.estimated = summary.get("estimated", {})
        self.state = self.result.parts.get("state")
        journeys = self.result.scan("journeys")
        entered = pl.col("status").is_in([*REPLAYED, "travelling", "missing_exit"])
        # A destination that was only inferred is the likeliest, and so not a fair draw.
        self._journeys = journeys.filter(entered).select(
            "origin",
            pl.when(pl.col("tap_out").is_not_null()).then("destination"),
            clock_s=wall_clock(seconds("tap_in"), self.zone),
            weight=pl.col("weight") / pl.col("weight").mean(),
        )
        self._journeys = self._journeys.with_columns(day=service_day(pl.col("clock_s"), None))
        days = self._journeys.group_by("day").len().sort("day").collect(engine="streaming")
        if days.is_empty():
            raise InputError(
                f"{self.name} has no journey to learn from. Give another day's result."
            )
        # The small hours of the day before or after are no day of their own.
        self.days: list[int] = days.filter(pl.col("len") >= pl.max("len") / 10)["day"].to_list()

    @cached_property
    def gated(self) -> bool:
        """Whether most of its riders tapped out."""
        return bool(
            self._journeys.select(pl.col("destination").is_not_null().mean()).collect().item() > 0.5
        )

    @cached_property
    def ids_by_line(self) -> bool:
        """Whether each line numbers its own trains."""
        if self.state is None:
            return False
        by_line = (pl.col("series") == pl.col("line")).any()
        return bool(self.state.scan("calls").select(by_line).collect().item())

    @property
    def logged(self) -> bool:
        """Whether its trains are known only as they ran, and not as they were planned."""
        planned = "plan" in self.result.tables or (self.state and not self.state.summary["logged"])
        return not planned

    def no_trains(self, stations: Source | None, settings: Settings) -> Trains:
        """An empty log of its network."""
        places, rows = self.result.stations, ROWS.to_frame()
        trains = Trains(
            "The train times", (), settings.timezone, [], lambda *_: rows, {"usable": 0}, places
        )
        return trains if stations is None else with_stations(trains, stations, settings)

    def days_like(self, today: int) -> list[int]:
        """Those of today's type; or all, if none is."""
        return [day for day in self.days if _type(day) == _type(today)] or self.days

    def is_like(self, today: int) -> bool:
        """Times with no date are of day 0, and of any type."""
        day = self.days_like(today)[0]
        return not (today and day) or _type(day) == _type(today)

    def with_walks(self, trains: Trains) -> Trains:
        """Today's trains, with the other names of stations and the walks that the run was told."""
        if self.state is None:
            return trains
        links, bans = (self.state.scan(name).collect() for name in ("links", "bans"))
        places = pl.concat([self.result.stations, trains.places], how="diagonal_relaxed")
        placed = places.filter(pl.col("station").is_in(trains.places["station"].implode()))
        return replace(
            trains,
            aliases=self.state.summary["aliases"] | trains.aliases,
            merged=self.state.summary["merged"] | trains.merged,
            places=placed.group_by("station", maintain_order=True).agg(
                pl.all().drop_nulls().last()
            ),
            links=pl.concat([trains.links, links.join(trains.links, ["start", "end"], "anti")]),
            bans=pl.concat([trains.bans, bans]).unique(maintain_order=True),
        )

    def trains_on(self, today: int, zone: str | None) -> pl.DataFrame:
        """`ROWS`: its latest day like today, as planned if that is known, moved to today."""
        if self.state is not None and "plan" not in self.result.summary["inputs"]:
            rows = self.state.scan("calls").collect()
        else:
            calls = self.result.scan("plan" if "plan" in self.result.tables else "loads")
            calls = calls.select("train_id", "line", "station", *map(seconds, _TIMES))
            rows = as_rows(calls.with_columns(pl.col(_TIMES) - self.offset_s).collect())
        day = self.days_like(today)[-1]
        since = wall_clock(pl.col(_TIMES), self.zone) - day * DAY_S
        rows = rows.with_columns(since).filter(
            pl.coalesce(_TIMES).is_between(0, DAY_S + 3 * MARGIN_S)
        )
        return rows.with_columns(pl.col(_TIMES) + day_origin(pl.lit(today), zone), row=0)

    @property
    def offset_s(self) -> float:
        """What is added to the trains' times to put them on the gates' clock."""
        return float(self.estimated.get("train_offset_s", 0.0))

    def with_capacity(self, timetable: Timetable) -> Timetable:
        """A train with no capacity holds what its line's did, or seemed to when full."""
        loads, figures = self.result.scan("loads"), self.result.summary["figures"]
        sampled = figures.get("sample") or "counted" in loads.collect_schema()
        sizes = {} if sampled else estimated_capacity(self.result)
        if "capacity" in loads.collect_schema():
            stated = (
                loads.drop_nulls("capacity").group_by("line").agg(pl.col("capacity").mode().min())
            )
            sizes |= dict(stated.collect().iter_rows())
        line = timetable.of_calls("line")
        usual = line.replace_strict(sizes, default=None, return_dtype=pl.Float64)
        return replace(
            timetable, calls=timetable.calls.with_columns(pl.coalesce("capacity", usual))
        )

    def require_network(self, trains: Trains) -> None:
        stations = set(trains.places["station"])
        known = trains.known | {name: name for name in stations}
        shared = set(match_names(self.result.stations["station"].sort(), known).station.values())
        if len(shared) < MIN_SHARED * len(stations):
            raise InputError(
                f"{self.name} has only {len(shared):,} of the {len(stations):,} stations of "
                f'{trains.name}, and not "{min(stations - shared)}". Give {option("history")} a '
                "result of the same network."
            )

    def numbers(self, timetable: Timetable) -> dict[str, int]:
        """Today's number of each of its stations that today has."""
        return match_names(
            self.result.stations["station"].sort(), timetable.station_numbers
        ).station

    def known(self, timetable: Timetable, routes: RouteSet, today: int) -> Known:
        """Its walks, route shares, clocks and demand, for today's network."""
        numbers, stations = self.numbers(timetable), timetable.stations["station"]
        names = {name: stations[number] for name, number in numbers.items()}
        walks = self.result.walks.with_columns(pl.col("^(to_)?station$").replace(names))
        gate_s = np.zeros(len(stations))
        for name, offset_s in self.estimated.get("gate_offsets_s", {}).items():
            if name in numbers:
                gate_s[numbers[name]] = offset_s
        coefficients = self.state.summary["coefficients"] if self.state else START_COEFFICIENTS
        taken = self._routes(numbers, len(stations))
        return Known(
            *usual_walks(walks, timetable, routes.walks),
            np.array(coefficients),
            _route_journeys(taken, numbers, timetable, routes),
            self._offsets_s(timetable, names),
            gate_s,
            np.array([self.estimated.get("let_go_share", {}).get(r, np.nan) for r in REASONS]),
            self._usual_day(numbers, len(stations), today, taken),
        )

    def _offsets_s(self, timetable: Timetable, names: dict[str, str]) -> Floats:
        """By way of today's: what it added to the trains' times. `names` are today's stations'."""
        if self.state is None:
            by_line = self.estimated.get("line_offsets_s", {})
            return self.offset_s + np.array([by_line.get(n, 0.0) for n in timetable.ways["line"]])
        calls = self.result.trains.drop_nulls("call").with_columns(pl.col("station").replace(names))
        ways = timetable.ways.with_columns(direction_among(calls, timetable))
        clocks = ways.join(self.state.scan("clocks").collect(), WAY, "left", maintain_order="left")
        return clocks["offset_s"].fill_null(self.offset_s).to_numpy()

    def _routes(self, numbers: dict[str, int], stations: int) -> pl.DataFrame:
        """The `routes` table, with each one's `pair` and its expected `journeys`."""
        routes = self.result.routes.with_columns(pair=_pair(numbers, stations)).drop_nulls("pair")
        each = pl.col("riders").sum() / pl.col("journeys").sum().clip(1)
        return routes.with_columns(journeys=pl.col("riders") / each)

    def _usual_day(
        self, numbers: dict[str, int], stations: int, today: int, taken: pl.DataFrame
    ) -> UsualDay:
        days, weight = self.days_like(today), pl.col("weight").sum()
        journeys = self._journeys.filter(pl.col("day").is_in(days)).with_columns(
            minute=(pl.col("clock_s") % DAY_S // 60).cast(pl.Int64)
        )
        cell = numbered("origin", numbers) * DAY_MINUTES + pl.col("minute")
        cells = journeys.group_by(cell=cell).agg(weight).drop_nulls().sort("cell").collect()
        entries = totals(
            cells["cell"].to_numpy(), cells["weight"].to_numpy(), stations * DAY_MINUTES
        )
        entries = entries.reshape(stations, DAY_MINUTES) / len(days)
        entries[:, ~_covered(entries.sum(axis=0) > 0)] = np.nan
        if cut := self.result.summary["figures"].get("now"):  # its last journeys are the short ones
            cut_s = (datetime.fromisoformat(cut[:19]) - datetime(1970, 1, 1)).total_seconds()
            journeys = journeys.filter(pl.col("clock_s") < cut_s - HOUR_S)
        spell = (pl.col("minute") // SPELL_MINUTES + 0.5) * SPELL_MINUTES
        pairs = journeys.group_by(pair=_pair(numbers, stations), minute=spell).agg(weight)
        counts = pairs.drop_nulls().sort("pair", "minute").collect()
        if counts.is_empty():
            counts = taken.select("pair", minute=np.nan, weight="journeys")
        return UsualDay(entries, *(column.to_numpy() for column in counts))

    def cautions(self, timetable: Timetable, today: int) -> Iterator[Finding]:
        if not self.is_like(today):
            text = (
                "The history has no day like today, which is {today}: it begins on {other}. Its "
                "demand is corrected by today's taps, but a history of the same type of day would "
                "forecast better."
            )
            yield caveat("other_day_type", text, today=_type(today), other=_type(self.days[0]))
        elif today and today in self.days:
            text = (
                "The history includes {day}. If those are the same riders, it knows what happens "
                "next, and this is no test of the forecast."
            )
            yield caveat("history_of_today", text, day=str(date_of(today)))
        stations = timetable.stations
        new = np.setdiff1d(np.arange(stations.height), list(self.numbers(timetable).values()))
        if len(new):
            text = "The history lacks {names}. Walks and demand there come from today's taps alone."
            yield caveat("new_stations", text, names=first_few(stations["name"][new]))


def _type(day: int) -> str:
    return _DAY_TYPES[date_of(day).weekday()]


def _pair(numbers: dict[str, int], stations: int) -> pl.Expr:
    return numbered("origin", numbers).cast(pl.Int64) * stations + numbered("destination", numbers)


def _covered(tapped: Flags) -> Flags:
    """By minute of the day: whether it is outside every long silence of the taps."""
    minutes = np.flatnonzero(tapped)
    covered = np.full(len(tapped), len(minutes) > 0)
    gaps = np.diff(minutes, append=minutes[:1] + len(tapped))
    silent = gaps > SILENT_MINUTES
    for minute, gap in zip(minutes[silent], gaps[silent], strict=True):
        covered[np.arange(minute + 1, minute + gap) % len(tapped)] = False
    return covered


def _route_journeys(
    taken: pl.DataFrame, numbers: dict[str, int], timetable: Timetable, routes: RouteSet
) -> Floats:
    """By today's route: the journeys on one that has the same lines and changes."""
    lines = {line: k for k, line in enumerate(timetable.line_names)}

    def signatures(route: Ints, line: Ints, station: Ints, pair: Ints) -> pl.DataFrame:
        legs = pl.DataFrame([route, line, station]).cast(pl.Int64)
        code = legs.select(pl.struct(pl.nth(1, 2)).hash() // 2**20).to_numpy()[:, 0]
        found = pl.DataFrame({"pair": pair, "code": totals(route, code * 1.0, len(pair))})
        # The two ways round a ring look alike, and are told apart by which is cheaper.
        return found.with_columns(nth=pl.int_range(pl.len()).over("pair", "code"))

    stops = pl.concat_str(
        "origin", pl.col("via").replace("", None), separator=" > ", ignore_nulls=True
    )
    legs = taken.select(
        pl.int_range(pl.len()),
        line=pl.col("lines").str.split(" > "),
        station=stops.str.split(" > "),
    ).filter(pl.col("line").list.len() == pl.col("station").list.len())
    legs = legs.explode("line", "station").with_columns(
        numbered("line", lines).fill_null(-1), numbered("station", numbers).fill_null(-1)
    )
    old = signatures(*(column.to_numpy() for column in legs), taken["pair"].to_numpy())  # type: ignore[call-arg]
    chains, rides = routes.chains, routes.rides
    station = timetable.track_station[rides.board][chains.ride]
    station[chains.leg_start[:-1]] = routes.pair // timetable.stations.height
    line = timetable.service.line[rides.example][chains.ride]
    new = signatures(run_of(chains.leg_start), line, station, routes.pair)
    old = old.with_columns(taken["journeys"])
    found = new.join(old, new.columns, "left", maintain_order="left")
    return found["journeys"].fill_null(0).to_numpy()
