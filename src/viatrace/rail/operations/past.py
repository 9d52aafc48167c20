"""A run's result, opened for replay: its trains, and other trains on the same footing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.results import Inference
from viatrace.io.tables import Source
from viatrace.rail.names import match_names
from viatrace.rail.operations.travellers import REPLAYED, RiderDay, rider_days
from viatrace.rail.times import day_origin, wall_clock
from viatrace.rail.timetable.arrays import Timetable, with_calls
from viatrace.rail.timetable.calls import following
from viatrace.rail.timetable.read import open_trains
from viatrace.rail.timetable.source import Trains
from viatrace.settings import Settings

# A train was full if it left this many riders behind, and this share of those who waited for it.
FULL_RIDERS, FULL_SHARE = 5, 0.25
# A line's capacity is estimated from at least so many such departures.
FULL_DEPARTURES = 3
# Trains that share less of their calls than this with others are no edit of those.
MIN_SHARED = 0.2
# Trains are of a line that has this share of their stations.
SAME_LINE = 0.8
_CALL = ["train_id", "station"]


class Past:
    """The days of a result. Every timetable that it gives is on the gates' clock."""

    def __init__(self, result: Inference, settings: Settings) -> None:
        name = result.folder or "This result"
        if "state" not in result.parts:
            raise InputError(
                f"{name} was made by an earlier viatrace, which did not "
                "store what a replay needs. Run `viatrace rail run` again, and replay its folder."
            )
        if "entries_only" in result.summary["figures"]:
            raise InputError(
                f"{name} was made from entries alone, and a replay needs "
                "each rider's own destination and walks. For the loads on other trains, run "
                "`viatrace rail run` on the same taps with those trains."
            )
        if not any(result.summary["tally"]["journeys"].get(status) for status in REPLAYED):
            raise InputError(f"{name} has no journey to replay.")
        self.result, self.settings, self.state = result, settings, result.parts["state"]
        self.zone: str | None = result.summary["timetable"]["zone"]
        self.spans, self._given = (self._stored(name) for name in ("spans", "calls"))
        self._calls = result.trains.drop_nulls("call")

    def _stored(self, name: str) -> pl.DataFrame:
        return self.state.scan(name).collect()

    def open(self, trains: Source, stations: Source | None = None) -> Trains:
        """Read other trains. Times that name no zone are in the run's."""
        zone = self.settings.timezone or self.zone
        return open_trains(trains, replace(self.settings, timezone=zone), stations)

    def days(self) -> Iterator[RiderDay]:
        """The journeys, a service day at a time."""
        return rider_days(self.result, self.zone)

    @cached_property
    def ran(self) -> Timetable:
        """The trains that riders were found on."""
        return self.lay_out(self._as_ran, as_ran=True)

    @cached_property
    def given(self) -> Timetable:
        """The trains that the run was given."""
        return self._laid_out(self._holding(self._as_ran, self._given), as_ran=False)

    @cached_property
    def _as_ran(self) -> Trains:
        calls = self._calls.select(*_CALL, "line", "arrival", "departure")
        return open_trains(calls, Settings(timezone=self.zone))

    def edits_the_run(self, trains: Trains, days_later: int) -> bool:
        """Whether some trains have more in common with those that `ran` than with those `given`."""
        time = pl.coalesce("departure", "arrival").round(1)
        new, given, ran = (
            rows.select("station", time).drop_nulls().unique()
            for rows in (self._rows(trains, days_later), self._given, self._rows(self._as_ran))
        )

        def likeness(old: pl.DataFrame) -> tuple[int, int]:
            return new.join(old, new.columns, "semi").height, -old.height

        return likeness(ran) > max(likeness(given), (MIN_SHARED * new.height, 0))

    def lay_out(self, trains: Trains, *, as_ran: bool = False, days_later: int = 0) -> Timetable:
        """Other trains, with the run's stations, walks, directions and capacities.

        They are on the clock of the run's TRAINS, or of its `trains` table if `as_ran`. Those of
        so many `days_later` are moved back to the riders' days.
        """
        rows = self._rows(trains, days_later)
        held = self._holding(trains, rows)
        if not as_ran and rows.equals(self._given) and held.links.equals(self._stored("links")):
            return self.given
        return self._laid_out(replace(held, logged=trains.logged), as_ran=as_ran)

    def _laid_out(self, trains: Trains, *, as_ran: bool) -> Timetable:
        logged = trains.logged and self.state.summary["logged"] and not as_ran
        timetable = self._aligned(replace(trains, logged=logged).lay_out(self.spans, self.zone))
        calls = timetable.timed_calls("station", "line", "direction")
        # A gap is filled where the run's own log had it. Any other is meant.
        given = self._given.select(_CALL).unique().with_columns(listed=True)
        calls = calls.join(given, _CALL, "left", maintain_order="left").filter(
            ~pl.col("repaired")
            | pl.col("listed").is_null() & pl.col("train_id").is_in(given["train_id"].implode())
        )
        if not as_ran:
            clocks = self._stored("clocks")
            usual_s = clocks.select(pl.col("offset_s").quantile(0.5, "nearest")).item()
            calls = calls.join(clocks, ["line", "direction"], "left", maintain_order="left")
            times = pl.col("arrival", "departure")
            calls = calls.with_columns(times + pl.col("offset_s").fill_null(usual_s))
        return with_calls(timetable, self._with_capacities(calls))

    def _rows(self, trains: Trains, days_later: int = 0) -> pl.DataFrame:
        """The rows of the riders' days, with their stations' and lines' names as in the run."""
        times, day = pl.col("arrival", "departure"), pl.col("day")
        if self.zone is None and trains.zone and trains.logged:
            zoned = trains
            trains = replace(
                zoned,
                rows_on=lambda days, _: zoned.rows_on(days, zoned.zone).with_columns(
                    wall_clock(times, zoned.zone)
                ),
            )
        later = day_origin(day + days_later, self.zone) - day_origin(day, self.zone)
        later_s = self.spans.select(later.first()).item()
        spans = self.spans.with_columns(day + days_later, pl.col("first_s", "last_s") + later_s)
        rows = trains.rows_in(spans, self.zone).with_columns(
            times - later_s,
            pl.when(day != 0).then(day - days_later).otherwise(day),
            pl.col("station").replace(self.state.summary["merged"]),
        )
        stations = {name: name for name in self._given["station"].unique()}
        stations |= {name: name for name in self.result.stations["station"]}
        known = {
            "station": self.state.summary["aliases"] | stations,
            "line": {name: name for name in self._calls["line"].unique()},
        }
        for column, names in known.items():
            found = match_names(rows[column].drop_nulls().unique().sort(), names).station
            if column == "station" and not found:
                raise InputError(
                    f"{trains.name}: has none of the run's stations, such as "
                    f'"{min(stations)}". List their other names under `alias` in '
                    f"{option('stations')}."
                )
            rows = rows.with_columns(pl.col(column).replace(found))
        return self._with_what_tables_lack(self._with_known_lines(rows))

    def _with_known_lines(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A line of another name, or of none, is a missing one of the run's if it has its stations.

        Else its trains would lack that line's capacity and clock.
        """
        known = self._calls.select("station", known="line").unique()
        missing = known.filter(~pl.col("known").is_in(rows["line"].drop_nulls().implode()))
        stranger = ~pl.col("line").is_in(known["known"].implode()).fill_null(False)
        rows = rows.with_columns(name=pl.when(stranger).then(pl.coalesce("line", "train_id")))
        stops = rows.select("name", "station").drop_nulls().unique()
        alike = (
            stops.with_columns(stops=pl.len().over("name"))
            .join(missing.with_columns(size=pl.len().over("known")), "station")
            .group_by("name", "known", "stops", "size")
            .len()
            .filter(pl.col("len") >= SAME_LINE * pl.col("stops"))
            .sort("len", -pl.col("size").cast(pl.Int64), "known")
            .unique("name", keep="last")
        )
        line = pl.col("name").replace_strict(alike["name"], alike["known"], default=pl.col("line"))
        return rows.with_columns(line=line).drop("name")

    def _with_what_tables_lack(self, rows: pl.DataFrame) -> pl.DataFrame:
        """A plain table's trains run through, and pass stations, as their namesakes in a feed."""
        by_train, by_call = ["block", "continues"], ["stop", "boards", "alights", "exact"]
        stated = [*by_train, "stop"]
        if any(rows[n].count() for n in stated) or not any(self._given[n].count() for n in stated):
            return rows
        for key, names in (["train_id"], by_train), (_CALL, by_call):
            known = self._given.group_by(key).agg(pl.col(names).max())
            joined = rows.join(known, key, "left", maintain_order="left")
            rows = rows.with_columns(
                joined.select(pl.coalesce(f"{n}_right", n).alias(n) for n in names)
            )
        return rows

    def _holding(self, trains: Trains, rows: pl.DataFrame) -> Trains:
        """Trains of just these rows, with the walks that the run knew and any that they add."""
        links = self._stored("links")
        places = pl.concat([self.result.stations, trains.places], how="diagonal_relaxed")
        return replace(
            trains.holding(rows),
            zone=self.zone,
            logged=True,
            places=places.unique("station", keep="first"),
            links=pl.concat([links, trains.links.join(links, ["start", "end"], "anti")]),
            bans=pl.concat([self._stored("bans"), trains.bans]).unique(maintain_order=True),
        )

    def _aligned(self, timetable: Timetable) -> Timetable:
        """With directions numbered as in the run. One train more or less can swap them."""
        direction = direction_among(self._calls, timetable)
        return replace(timetable, platforms=timetable.platforms.with_columns(direction))

    def _with_capacities(self, calls: pl.DataFrame) -> pl.DataFrame:
        """A train holds what it did in the run, unless it states a capacity that it did not then.

        A new one holds what most on its line did.
        """
        stated = self._calls if "capacity" in self._calls else self._calls.clear()
        stated = stated.select(
            "train_id", "line", used=pl.col("^capacity$") if stated.height else None
        )
        stated = stated.cast({"used": pl.Float64}).drop_nulls("used")
        train, usual = ["train_id", "line"], pl.col("used").mode().min()
        before = self._given.select("train_id", "capacity").drop_nulls().unique()
        for table, key in (
            (stated.group_by(train).agg(usual), train),
            (stated.group_by("line").agg(on_line=usual), ["line"]),
            (before.with_columns(old=True), before.columns),
        ):
            calls = calls.join(table, key, "left", maintain_order="left")
        estimated = pl.col("line").replace_strict(
            self.estimated_capacity, default=None, return_dtype=pl.Float64
        )
        changed = pl.when(pl.col("old").is_null()).then("capacity")
        return calls.with_columns(
            capacity=pl.coalesce(changed, "used", "capacity", "on_line", estimated)
        )

    @cached_property
    def estimated_capacity(self) -> dict[str, float]:
        return estimated_capacity(self.result)


def files_of(result: Inference) -> list[str]:
    """What stands for a result among a summary's inputs, if it has a folder."""
    folder = result.folder
    return [] if folder is None else [str(folder / result.summary["tables"]["journeys"]["file"])]


def direction_among(calls: pl.DataFrame, timetable: Timetable) -> pl.Expr:
    """The number that some other `calls` give to a timetable's `line` and `direction`."""
    hop = ["line", "station", following("station").alias("onward"), "direction"]
    old, new = (each.select(hop).unique() for each in (calls, timetable.describe_calls()))
    votes = new.join(old, ["line", "station", "onward"]).group_by("line")
    agreed = votes.agg(share=(pl.col("direction") == pl.col("direction_right")).mean())
    swapped = pl.col("line").is_in(agreed.filter(pl.col("share") < 0.5)["line"].implode())
    return pl.col("direction") ^ swapped.cast(pl.Int8)


def estimated_capacity(result: Inference) -> dict[str, float]:
    """By line that has none stated: the usual load of its trains that left riders behind."""
    if result.summary["figures"]["sample"]:  # its fullest trains are so by chance
        return {}
    loads, left = result.scan("loads"), pl.col("left_behind")
    if "capacity" in loads.collect_schema():
        loads = loads.filter(pl.col("capacity").count().over("line") == 0)
    full = loads.filter(left >= FULL_RIDERS, left >= FULL_SHARE * (left + pl.col("boarded")))
    lines = full.group_by("line").agg(pl.col("load").median().round(), pl.len())
    enough = lines.filter(pl.col("len") >= FULL_DEPARTURES, pl.col("load") >= 1)
    return dict(enough.sort("line").select("line", "load").collect().iter_rows())
