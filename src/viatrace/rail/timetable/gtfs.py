"""Train times from a GTFS Schedule feed."""

import zipfile
from dataclasses import replace
from pathlib import Path
from zoneinfo import available_timezones

import polars as pl

from viatrace.errors import InputError
from viatrace.io.tables import Column, Schema, Table, files_on_disk, read_table
from viatrace.rail.inputs import completed
from viatrace.rail.timetable.gtfs_changes import number
from viatrace.rail.timetable.gtfs_stations import read_stations
from viatrace.rail.timetable.source import Trains, check_size, on_days
from viatrace.settings import Settings

WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
# The fields read from each file: those that it must have, and those that it may.
FIELDS = {
    "agency": ("agency_timezone", ""),
    "routes": ("route_id route_type", "route_short_name route_long_name"),
    "trips": ("route_id service_id trip_id", "block_id"),
    "stop_times": (
        "trip_id arrival_time departure_time stop_id stop_sequence",
        "pickup_type drop_off_type",
    ),
    "stops": ("stop_id", "stop_name stop_code stop_lon stop_lat parent_station location_type"),
    "calendar": (f"service_id start_date end_date {' '.join(WEEKDAYS)}", ""),
    "calendar_dates": ("service_id date exception_type", ""),
    "frequencies": ("trip_id start_time end_time headway_secs", "exact_times"),
    "transfers": (
        "transfer_type",
        "from_stop_id to_stop_id min_transfer_time "
        "from_trip_id to_trip_id from_route_id to_route_id",
    ),
    "pathways": ("from_stop_id to_stop_id is_bidirectional", "traversal_time length pathway_mode"),
}
REQUIRED_FILES = ("agency", "routes", "trips", "stop_times", "stops")
# Tram, metro, rail, cable tram, funicular and monorail, then their extended types.
RAIL_TYPES = [0, 1, 2, 5, 7, 12, *range(100, 200), *range(300, 700), *range(900, 1000), 1400]
# A calendar that never ends is read this far.
MAX_SERVICE_DAYS = 50 * 366


def read_gtfs(root: Path | zipfile.Path, name: str, settings: Settings) -> Trains:
    """The rail trips of a feed; all its trips if none is rail, as with gated busways."""
    settings = replace(settings, columns={})
    tables = {file: _read(root, name, file, settings) for file in FIELDS}
    feed = {file: table.frame for file, table in tables.items()}
    zone = feed["agency"]["agency_timezone"][0]
    if zone not in available_timezones():
        raise tables["agency"].error(0, f'"{zone}" is not a time zone, such as Europe/Paris.')
    trips = _rail_trips(feed)
    calls, tally = _calls(tables["stop_times"], trips)
    stations = read_stations(feed, calls.select("stop", "route_id", "line").unique())
    calls = calls.with_columns(station=pl.col("stop").replace(stations.station_of))
    calls = _repeat_by_headway(calls, tables["frequencies"], name)
    running = _service_days(tables, trips["service_id"].unique())
    if calls.is_empty() or running.is_empty():
        raise InputError(
            f"{name}: no trip has stop times and a day on which it runs. Check stop_times.txt, "
            "and calendar.txt or calendar_dates.txt."
        )

    def rows_on(days: list[int], _: str | None) -> pl.DataFrame:
        services = running.filter(pl.col("day").is_in(days))
        sizes = calls["service_id"].value_counts().join(services, "service_id")["count"]
        check_size(name, int(sizes.cast(pl.Int64).sum()))
        return on_days(calls.join(services, on="service_id"), zone)

    days = running["day"].unique().sort().to_list()
    files = tuple(dict.fromkeys(file for table in tables.values() for file in table.files))
    return Trains(
        name, files, zone, days, rows_on, tally, stations.places,
        logged=False, links=stations.links, bans=stations.bans, aliases=stations.aliases,
    )  # fmt: skip


def _read(root: Path | zipfile.Path, name: str, file: str, settings: Settings) -> Table:
    """One file as text, with all of its fields; empty if it is optional and absent."""
    required, optional = (names.split() for names in FIELDS[file])
    path = root / f"{file}.txt"
    if not path.exists() and file in REQUIRED_FILES:
        raise InputError(f"{name}: a GTFS feed needs {file}.txt, and this one has none.")
    columns = [Column(field, "text", field in required) for field in required + optional]
    schema = Schema(f"GTFS {file}", columns)
    table = Table(pl.DataFrame(schema={"row": pl.Int64}), path.name)
    if path.exists() and (file in REQUIRED_FILES or _has_rows(path)):
        table = replace(read_table(path, schema, settings), files=files_on_disk(path))
    return replace(table, frame=completed(table.frame, schema))


def _has_rows(path: Path | zipfile.Path) -> bool:
    with path.open("rb") as file:
        return len(file.read(4096).strip().splitlines()) > 1


def _whole(column: str) -> pl.Expr:
    return number(column).cast(pl.Int64, strict=False)


def _clock_s(table: Table, column: str) -> pl.Series:
    """H:MM:SS as seconds of the service day. Hours pass 24 after midnight."""
    text = table.frame[column]
    spelled = text.unique()
    parts = spelled.str.extract_groups(r"^(\d{1,3}):([0-5]\d)(?::([0-5]\d))?$").struct.unnest()
    hours, minutes, rest = parts.cast(pl.Float64)
    value = text.replace_strict(spelled, hours * 3600 + minutes * 60 + rest.fill_null(0))
    value = value.cast(pl.Float64)
    _refuse(table, column, value.is_null() & text.is_not_null(), "a time such as 25:35:00")
    return value.alias(column)


def _day(table: Table, column: str) -> pl.Series:
    day = table.frame[column].str.replace_all("-", "").str.to_date("%Y%m%d", strict=False)
    _refuse(table, column, day.is_null(), "a date such as 20250318")
    return day.cast(pl.Int32)


def _refuse(table: Table, column: str, bad: pl.Series, expected: str) -> None:
    if bad.any():
        row, value = table.frame.filter(bad).select("row", column).row(0)
        raise table.error(row, f'{column} "{value or ""}" is not {expected}.')


def _rail_trips(feed: dict[str, pl.DataFrame]) -> pl.DataFrame:
    routes = feed["routes"].unique("route_id", keep="first")
    rail = routes.filter(_whole("route_type").is_in(RAIL_TYPES))
    name = pl.coalesce("route_short_name", "route_long_name", "route_id")
    lines = (rail if rail.height else routes).select(
        "route_id", line=pl.when(name.is_unique()).then(name).otherwise("route_id")
    )
    # Transfer types 4 and 5 say that riders may, or may not, stay aboard into the next trip.
    stays = feed["transfers"].filter(_whole("transfer_type").is_in([4, 5]))
    stays = stays.group_by(trip_id="from_trip_id").agg(
        continues=pl.when(_whole("transfer_type") == 4).then("to_trip_id").str.join("\n")
    )
    trips = feed["trips"].unique("trip_id", keep="first").join(lines, on="route_id")
    return trips.join(stays, on="trip_id", how="left").select(
        "service_id", "route_id", "line", "continues", train_id="trip_id", block="block_id"
    )


def _calls(stop_times: Table, trips: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    calls = stop_times.frame.select(
        "row",
        train_id="trip_id",
        stop="stop_id",
        sequence=_whole("stop_sequence"),
        arrival=_clock_s(stop_times, "arrival_time"),
        departure=_clock_s(stop_times, "departure_time"),
        boards=_whole("pickup_type").ne_missing(1),
        alights=_whole("drop_off_type").ne_missing(1),
    ).join(trips, on="train_id")
    usable = calls.drop_nulls(["stop", "sequence"])
    return usable, {
        "usable": usable.height,
        "unreadable": calls.height - usable.height,
        "not_rail": stop_times.frame.height - calls.height,
    }


def _repeat_by_headway(calls: pl.DataFrame, frequencies: Table, name: str) -> pl.DataFrame:
    """Each trip in frequencies.txt is a pattern, which starts again and again before `end_time`."""
    if frequencies.frame.is_empty():
        return calls
    headway_s = frequencies.frame.select(_whole("headway_secs")).to_series()
    _refuse(frequencies, "headway_secs", headway_s.fill_null(0) <= 0, "a number above 0")
    periods = frequencies.frame.select(
        train_id="trip_id",
        first=_clock_s(frequencies, "start_time").cast(pl.Int64),
        end=_clock_s(frequencies, "end_time").cast(pl.Int64),
        headway_s=headway_s,
        exact=_whole("exact_times").eq_missing(1),
    ).drop_nulls()
    repeats = (pl.col("end") - pl.col("first")) // pl.col("headway_s")
    sizes = periods.join(calls["train_id"].value_counts(), on="train_id")
    check_size(name, sizes.select((repeats * pl.col("count")).sum()).item())
    starts = sizes.select("train_id", "exact", start=pl.int_ranges("first", "end", "headway_s"))
    starts = starts.explode("start").drop_nulls().unique(["train_id", "start"])
    begins = pl.coalesce("departure", "arrival").min().over("train_id")
    start = pl.col("start")
    clock = (start // 3600, start // 60 % 60, start % 60)
    repeated = (
        calls.with_columns(pl.col("arrival", "departure") - begins)
        .join(starts, on="train_id")
        .with_columns(
            pl.col("arrival", "departure") + start,
            train_id=pl.format(
                "{}@{}:{}:{}", "train_id", *(part.cast(pl.String).str.zfill(2) for part in clock)
            ),
            block=pl.lit(None, pl.String),
        )
    )
    single = calls.join(periods, on="train_id", how="anti").with_columns(exact=True)
    return pl.concat([single, repeated.select(single.columns)])


def _service_days(tables: dict[str, Table], services: pl.Series) -> pl.DataFrame:
    """Each `service_id` and `day` on which it runs."""
    calendar, changes = tables["calendar"], tables["calendar_dates"]
    first = _day(calendar, "start_date")
    last = _day(calendar, "end_date").clip(upper_bound=first + MAX_SERVICE_DAYS)
    weekly = calendar.frame.select(
        "service_id", runs=pl.concat_list(map(_whole, WEEKDAYS)), day=pl.int_ranges(first, last + 1)
    ).filter(pl.col("service_id").is_in(services.implode()))
    weekday = (pl.col("day") + 3) % 7  # 1970-01-01 was a Thursday
    weekly = weekly.explode("day").filter(pl.col("runs").list.get(weekday) == 1)
    dates = changes.frame.select(
        "service_id", day=_day(changes, "date"), kind=_whole("exception_type")
    )
    dates = dates.filter(pl.col("service_id").is_in(services.implode()))
    running = pl.concat(
        part.select("service_id", pl.col("day").cast(pl.Int32))
        for part in (weekly, dates.filter(kind=1))
    )
    return running.unique().join(dates.filter(kind=2), on=["service_id", "day"], how="anti")
