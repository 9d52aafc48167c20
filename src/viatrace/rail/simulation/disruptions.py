"""The table of what goes wrong, and the calls that each of its rows strikes."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.io.tables import Column, Schema, Source, Table, read_table
from viatrace.rail.columns import LINE_NAMES, STATION_NAMES, TRAIN_NAMES
from viatrace.rail.inputs import completed
from viatrace.rail.names import describe_unknown, match_names, without_placeholders
from viatrace.rail.times import DAY_S, seconds, service_day, wall_clock
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import PLATFORM, WAY
from viatrace.settings import Settings

# Each kind, and the columns that it must have.
KINDS = {
    "hold": ("station", "end"),
    "bunch": ("end",),
    "cancel": (),
    "short_turn": ("station",),
    "skip": ("station",),
    "extra": (),
    "unlogged": (),
}
DISRUPTIONS = Schema(
    "disruptions",
    [
        Column("kind", "text"),
        Column("line", "id", False, LINE_NAMES),
        Column("station", "id", False, STATION_NAMES),
        Column("towards", "id", required=False),
        Column("train_id", "id", False, TRAIN_NAMES),
        Column("start", "time", False, ["start_time"]),
        Column("end", "time", False, ["end_time"]),
        Column("trains", "number", required=False),
    ],
)
MAX_DISRUPTIONS = 1_000


def read_disruptions(
    source: Source, timetable: Timetable, aliases: dict[str, str], settings: Settings
) -> Table:
    """Checked rows, with the timetable's names, and with times in seconds on the wall clock."""
    table = read_table(source, DISRUPTIONS, settings, timetable.zone)
    ids = without_placeholders("line", "station", "towards", "train_id")
    rows = completed(table.frame, DISRUPTIONS).with_columns(ids)
    if rows.height > MAX_DISRUPTIONS:
        raise table.error(MAX_DISRUPTIONS, f"the limit is {MAX_DISRUPTIONS:,} disruptions.")
    for name in "start", "end":
        given = name in rows and rows[name].count()
        time = seconds(name, dated=table.dated) if given else pl.lit(None, pl.Float64)
        zone = timetable.zone if table.dated else None
        rows = rows.with_columns(wall_clock(time, zone).alias(name))
    known = aliases | {name: name for name in timetable.stations["station"]}
    ends = pl.col("station", "towards")
    names = match_names(pl.concat(rows.select(ends)).drop_nulls().unique().sort(), known)
    rows = rows.with_columns(
        ends.replace(names.station),
        pl.col("kind").str.to_lowercase().str.replace_all("[ -]", "_"),
    )
    lines = timetable.line_names.to_list()
    spelled = match_names(rows["line"].drop_nulls(), {line: line for line in lines}).station
    rows = rows.with_columns(pl.col("line").replace(spelled))
    for row in rows.iter_rows(named=True):
        unknown = {n: names.unknown.get(n, []) for n in (row["station"], row["towards"]) if n}
        unknown = {n: near for n, near in unknown.items() if n not in known}
        if fault := describe_unknown(names._replace(unknown=unknown)) or _fault(row, lines):
            raise table.error(row["row"], fault)
    return replace(table, frame=rows)


def _fault(row: dict[str, Any], lines: list[str]) -> str | None:
    if row["kind"] not in KINDS:
        return f'kind "{row["kind"] or ""}" is not known. Choose from {", ".join(KINDS)}.'
    if lacking := [name for name in KINDS[row["kind"]] if row[name] is None]:
        return f"a {row['kind']} needs its `{'` and `'.join(lacking)}`."
    if row["start"] is None and row["train_id"] is None:
        return "give the time of `start`, or a `train_id`."
    if None not in (row["start"], row["end"]) and row["end"] <= row["start"]:
        return "`end` must be after `start`."
    if row["line"] not in (None, *lines):
        return f'line "{row["line"]}" is not known. The lines are {", ".join(lines[:30])}.'
    if row["trains"] is not None and (row["trains"] < 1 or row["trains"] % 1):
        return "`trains` must be a whole number above 0."
    return None


def struck_calls(
    table: Table, row: dict[str, Any], timetable: Timetable, due_s: pl.Series
) -> pl.DataFrame:
    """The calls that a row names, in order of `due_s`, their planned times of departure.

    Each has its number `at`, its `platform`, and `left_s` until the row's end.
    """
    clock = wall_clock(pl.col("due_s"), timetable.zone)
    day = service_day(pl.col("due_s"), timetable.zone).cast(pl.Int64)
    calls = timetable.timed_calls(*PLATFORM).with_columns(at=pl.int_range(pl.len()), due_s=due_s)
    named = [pl.col(name) == row[name] for name in ("line", "station") if row[name]]
    calls = calls.filter(*named, pl.col("call") == 0 if row["station"] is None else True)
    if row["kind"] == "short_turn":  # only a train with riders aboard, and a way still to go
        calls = calls.filter(pl.col("call") > 0, "alights", "boards")
    elif row["kind"] != "skip":
        calls = calls.filter("boards")
    if row["towards"]:
        calls = calls.with_columns(
            ahead=_calls_to(timetable, calls["at"].to_numpy(), row["towards"])
        )
        nearest = pl.col("ahead").min().over(WAY)
        calls = calls.filter(nearest == pl.col("ahead").min().over("line"), nearest < np.inf)
    if row["train_id"]:
        calls = calls.filter(train_id=row["train_id"])
    calls = calls.with_columns(day=day, clock=clock if table.dated else clock - day * DAY_S)
    first, last = (row[name] or sign * np.inf for name, sign in (("start", -1), ("end", 1)))
    calls = calls.filter(pl.col("clock").is_between(first, last, "left")).sort("due_s", "at")
    if limit := row["trains"] or (row["end"] is None and row["train_id"] is None):
        each = WAY + ["day"] * (not table.dated)
        calls = calls.filter(pl.int_range(pl.len()).over(each) < int(limit))
    if calls.is_empty():
        raise table.error(
            row["row"],
            f"this {row['kind']} strikes no train. Check that one of its line is due to leave "
            f"{'that station' if row['station'] else 'its first station'}, that way, at that time.",
        )
    return calls.select("at", "platform", "trip", left_s=last - pl.col("clock"))


def _calls_to(timetable: Timetable, calls: Ints, station: str) -> pl.Series:
    """How many calls ahead each train reaches a station; infinite if it does not."""
    tracks = timetable.platforms.filter(station=station)["track"].to_numpy()
    ahead = timetable.service.calls_to[:, tracks][timetable.service.onward[calls]]
    return pl.Series(np.where(ahead > 0, ahead, np.inf).min(axis=1, initial=np.inf))
