"""A rail result's stations and times in the form that figures use."""

from datetime import datetime
from typing import TypeVar

import polars as pl

from viatrace.io.results import Result
from viatrace.io.tables.times import UNDATED_BEFORE
from viatrace.io.tables.zones import SERVICE_DAY_START_S
from viatrace.report.chapter import dates_words
from viatrace.report.draw.charts import HOUR_MIN
from viatrace.report.draw.page import Tile
from viatrace.report.source import stream

DAY_STARTS_H = SERVICE_DAY_START_S // 3600
STRAY_SHARE = 0.001  # of the busiest day's journeys
# Not "left behind", which counts a rider once however many trains were full.
REFUSED = "Could not board it"
Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)


def station_words(result: Result, column: str = "station") -> pl.Expr:
    """A column of station ids, as their names."""
    stations = result.scan("stations").select("station", "name").drop_nulls().collect()
    return pl.col(column).replace(stations["station"], stations["name"])


def day_minutes(column: str) -> pl.Expr:
    """Minutes on the local clock, which run on past midnight to the end of the service day."""
    time = pl.col(column).dt
    hour = (time.hour().cast(pl.Int32) - DAY_STARTS_H) % 24 + DAY_STARTS_H
    return hour * HOUR_MIN + time.minute() + time.second() / 60


def time_words(column: str, *, dated: bool = False) -> pl.Expr:
    return pl.col(column).dt.to_string("%Y-%m-%d " * dated + "%H:%M")


def service_day(column: str) -> pl.Expr:
    return (pl.col(column).dt.replace_time_zone(None) - pl.duration(hours=DAY_STARTS_H)).dt.date()


def loads_as_run(result: Result) -> pl.LazyFrame:
    """The loads, with the times at which the trains really ran if the result has those."""
    loads = result.scan("loads")
    if "trains" not in result.tables:
        return loads
    ran = result.scan("trains").select("trip", "call", "arrival", "departure", "source")
    return loads.drop("arrival", "departure").join(ran, ["trip", "call"], maintain_order="left")


def assigned(result: Result) -> pl.LazyFrame:
    return result.scan("journeys").filter(pl.col("status") == "assigned")


def period(journeys: pl.LazyFrame, column: str) -> str:
    """The service days as a sentence. A stray time, of a day that few travelled, is left out."""
    counts = stream(journeys.group_by(day=service_day(column)).len()).drop_nulls().sort("day")
    days = counts.filter(pl.col("len") >= STRAY_SHARE * pl.max("len"))["day"]
    if days.is_empty() or days[-1] < UNDATED_BEFORE.date():
        return "The inputs have no dates."
    return dates_words(days[0], days[-1]) + f", {len(days)} days" * (len(days) > 1) + "."


def now_minutes(result: Result) -> float | None:
    """The time after which a result is a forecast, if it has one."""
    if "forecast" not in result.scan("loads").collect_schema():
        return None
    now = datetime.fromisoformat(result.summary["figures"]["now"]).replace(tzinfo=None)
    return pl.DataFrame({"now": [now]}).select(day_minutes("now")).item()


def so_far(table: Frame) -> Frame:
    """The rows that are no forecast."""
    return table.filter(~pl.col("forecast")) if "forecast" in table.collect_schema() else table


def platform_words(result: Result) -> pl.Expr:
    towards = station_words(result, "towards")
    return pl.format("{}, {} towards {}", station_words(result), "line", towards)


def by_line(rows: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """All the rows and then each line's, by the words for them in a menu."""
    lines = {f"Line {part['line'][0]}": part for part in rows.partition_by("line")}
    return {"All lines": rows} | lines


def riders_word(result: Result) -> str:
    """What loads count: a sample that was not scaled up stands for far more riders."""
    return "Sampled riders" if result.summary["figures"]["sample"] else "Riders"


def tile_of(rows: pl.DataFrame, column: str, label: str) -> list[Tile]:
    """The first row's figure, with its interval if it has one."""
    interval = " ({low:,.0f} to {high:,.0f})" * ("low" in rows)
    first = rows.head(1).iter_rows(named=True)
    return [Tile(f"{row[column]:,.0f}", label + interval.format(**row)) for row in first]


def interval_words() -> pl.Expr:
    return pl.format("{} to {}", *(pl.col(end).round().cast(pl.Int64) for end in ("low", "high")))
