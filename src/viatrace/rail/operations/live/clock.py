"""One clock for batches that each spell their times in their own way."""

from typing import NamedTuple

import polars as pl

from viatrace.io.tables import Table
from viatrace.rail.times import origin_of, seconds, wall_clock, zone_of


class Clock(NamedTuple):
    zone: str | None
    """With none, times are taken as their clocks show them."""
    day: int
    """The service day of times that have no date."""

    @property
    def origin_s(self) -> float:
        return origin_of(self.day, self.zone)

    def of(self, time_s: pl.Expr, zone: str | None) -> pl.Expr:
        return time_s if self.zone else wall_clock(time_s, zone)

    def seconds(self, table: Table, frame: pl.DataFrame, name: str) -> pl.Expr:
        time_s = seconds(name, dated=table.dated)
        return self.of(time_s, zone_of(frame, name)) if table.dated else time_s + self.origin_s
