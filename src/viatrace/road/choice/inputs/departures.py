"""The departure times of routes and of trips."""

import polars as pl

from viatrace.io.tables import Column, Table
from viatrace.road.routing.routes import HOURS

DEPART = Column(
    "depart",
    "time",
    required=False,
    aliases=(
        *("departure", "departure_time", "depart_time", "start_time", "出发时间"),
        *("enter", "time", "hour"),
    ),
)


def with_departures(table: Table) -> pl.DataFrame:
    """A table's rows, with departures such as 8 or 17.5 taken for hours, not for seconds."""
    if table.dated or "depart" not in table.frame:
        return table.frame
    micros = pl.col("depart").dt.replace_time_zone(None).dt.epoch("us")
    if not table.frame.select((micros <= HOURS * 1e6).all()).item():
        return table.frame
    midnight = pl.col("depart") - pl.duration(microseconds=micros)
    return table.frame.with_columns(midnight + pl.duration(microseconds=3600 * micros))
