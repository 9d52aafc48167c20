"""Traffic: speeds by link and hour, from a table or from saved Amap replies."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import ranges
from viatrace.errors import InputError
from viatrace.io.results import Finding, Result, caveat, note
from viatrace.io.tables import Column, Schema, Source, Table, read_table
from viatrace.road.columns import id_column
from viatrace.road.link_times.clock import DAY_ROWS, DAY_TYPES
from viatrace.road.network import Network
from viatrace.road.network.units import kmh_per_unit
from viatrace.road.routing.routes import HOURS
from viatrace.road.travel_times import amap
from viatrace.settings import Settings

_TRAFFIC = Schema(
    "traffic",
    [
        id_column("link_id"),
        Column("period", "text", False, ("hour", "time", "timestamp", "时段", "小时", "时间")),
        Column("day_type", "text", False),
        Column("speed_kmh", "number", aliases=("speed", "speed_mph", "kmh", "速度", "车速")),
    ],
)
# An hour, perhaps with minutes or after a date, and perhaps the time at which a span ends.
_CLOCK = r"(\d{1,2})(?:[.,]0+|[:h](\d\d)(?::\d\d(?:\.\d+)?)?)?\s*([ap]m)?"
_PERIOD = rf"(?i)^(?:\d+[-/.]\d+[-/.]\d+[ T]+)?{_CLOCK}(?:\s*(?:[-–~]|to)\s*{_CLOCK})?$"
LEAST_KMH = 1.0  # a standstill is slow, not closed


class Traffic(NamedTuple):
    speeds: pl.DataFrame  # `link`, `hour`, `speed_kmh`, on a weekday
    weekend: pl.DataFrame
    tally: dict[str, int]
    findings: list[Finding]
    files: tuple[str, ...]

    def by_row(self) -> pl.DataFrame:
        """Both, with `hour` as the row of a table by hour."""
        return _by_row(self.speeds, self.weekend)


def read_traffic(source: Source, network: Network, settings: Settings) -> Traffic:
    """Read speeds. One with no period holds all day, except in hours that have their own."""
    findings = []
    if paths := amap.reply_files(source):
        replies, failed = amap.read_replies(paths)
        speeds, tally = amap.road_speeds(replies, network)
        speeds = speeds.with_columns(hours=1, day_type=pl.lit(None, pl.String))
        name, files = paths[0].name, tuple(map(str, paths))
        if failed:
            text = "Amap replies that report a failure are left out: {replies:,}."
            findings.append(note("failed_replies", text, replies=failed))
        if speeds["hour"].has_nulls():
            text = (
                "Amap replies hold all day unless their file or folder is named with the time, "
                "as in 20200718_0830.json."
            )
            findings.append(caveat("replies_without_time", text))
    else:
        table = read_table(source, _TRAFFIC, settings)
        (speeds, tally), name, files = _from_table(table, network), table.name, table.files
    if not len(speeds):
        raise InputError(
            f"{name}: no speed in it is for a link of the network. Give this network's traffic."
        )
    if unused := sum(tally.values()) - tally["used"]:
        text = "Rows of traffic left out, as they have no speed or no link: {rows:,}."
        findings.append(note("unused_traffic", text, rows=unused))
    weekday, weekend = (_by_hour(of_day) for of_day in _by_day(speeds))
    return Traffic(weekday, weekend, tally, findings, files)


def own_speeds(match: Result | None, network: Network) -> pl.DataFrame | None:
    """A match's `speeds`, as `Traffic.by_row` would give them."""
    if match is None or "speeds" not in match.tables:
        return None
    found = match.scan("speeds").select(pl.col("^(link_id|day_type|period|speed_kmh)$")).collect()
    speeds = found.select(
        link=network.index_of(found["link_id"]),
        hour=pl.col("period").cast(pl.Int64),
        speed_kmh=pl.col("speed_kmh").clip(LEAST_KMH),
        day_type="day_type" if "day_type" in found else pl.lit(None, pl.String),
    )
    return _by_row(*(day.drop("day_type") for day in _by_day(speeds.filter(pl.col("link") >= 0))))


def _by_day(speeds: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows that hold on weekdays, and at weekends."""
    return [speeds.filter(pl.col("day_type").fill_null(day) == day) for day in DAY_TYPES]


def _by_row(weekday: pl.DataFrame, weekend: pl.DataFrame) -> pl.DataFrame:
    both = pl.concat([weekday, weekend.with_columns(pl.col("hour") + int(DAY_ROWS[1, 0]))])
    return both.cast({"link": pl.Int32, "hour": pl.Int8})


def _optional(table: Table, name: str) -> pl.Series:
    blank = pl.repeat(None, len(table.frame), dtype=pl.String, eager=True)
    return table.frame.get_column(name, default=blank)


def _day_types(table: Table) -> pl.Series:
    given = _optional(table, "day_type")
    days = given.str.to_lowercase().str.strip_suffix("s").replace("all", None)
    if (unknown := ~days.is_in(DAY_TYPES)).any():
        row = unknown.arg_true()[0]
        raise table.error(
            row, f'day_type "{given[row]}" is not weekday or weekend. Leave it blank for both.'
        )
    return days


def _from_table(table: Table, network: Network) -> tuple[pl.DataFrame, dict[str, int]]:
    frame = table.frame
    kmh = frame["speed_kmh"] * kmh_per_unit(table.headers["speed_kmh"])
    speeds = _periods(table).with_columns(
        link=network.index_of(frame["link_id"]),
        speed_kmh=kmh.clip(LEAST_KMH),
        day_type=_day_types(table),
    )
    known = speeds["link"] >= 0
    timed = kmh.is_between(0, amap.TOP_KMH).fill_null(False)
    tally = {"used": known & timed, "unknown_link": ~known, "no_speed": known & ~timed}
    return speeds.filter(known & timed), {status: int(rows.sum()) for status, rows in tally.items()}


def _periods(table: Table) -> pl.DataFrame:
    """Each row's first `hour`, null for all day, and the number of `hours` that it reaches into."""
    period = _optional(table, "period")
    parts = period.str.extract_groups(_PERIOD).struct.unnest()
    start, _, start_half, end, minutes, end_half = parts
    first, last = _hour(start, start_half), _hour(end, end_half)
    # A closing am or pm serves both ends: 7-9pm starts at 19:00, but 11-2pm at 11:00.
    with_end = _hour(start, start_half.fill_null(end_half))
    first = with_end.zip_with((with_end <= last).fill_null(False), first)
    readable = ((first <= HOURS) & (last.fill_null(0) <= HOURS)).fill_null(False)
    if (unread := period.is_not_null() & ~readable).any():
        row = unread.arg_true()[0]
        raise table.error(
            row,
            f'period "{period[row]}" is not a local hour. Give 0 to 23, a time such as 08:30, '
            "a span such as 7-10, or leave it blank for all day.",
        )
    last += (minutes.fill_null("00") != "00").cast(pl.Int64)
    hours = ((last - first - 1) % HOURS + 1).set((last == first).fill_null(True), 1)
    return pl.DataFrame({"hour": first, "hours": hours})


def _hour(digits: pl.Series, half: pl.Series) -> pl.Series:
    hour, half = digits.cast(pl.Int64), half.str.to_lowercase()
    return hour.zip_with(half.is_null(), hour % 12 + 12 * (half == "pm").cast(pl.Int64))


def _by_hour(speeds: pl.DataFrame) -> pl.DataFrame:
    """One row for each hour that a row covers."""
    first = speeds["hour"].fill_null(0).to_numpy()
    all_day = speeds["hour"].is_null().to_numpy()
    hours = np.where(all_day, HOURS, speeds["hours"].to_numpy())
    row = np.repeat(np.arange(len(speeds)), hours)
    hourly = speeds[row].with_columns(hour=ranges(first, hours) % HOURS, all_day=all_day[row])
    breadth = 2 * pl.col("all_day") + pl.col("day_type").is_null()
    narrowest = breadth == breadth.min().over("link", "hour")
    return hourly.filter(narrowest).select("link", "hour", "speed_kmh").sort(pl.all())
