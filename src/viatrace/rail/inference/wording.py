"""Stations and times as findings put them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Self

import polars as pl

from viatrace.rail.inference.problem import Problem


class Wording:
    def __init__(self, stations: pl.DataFrame, *, with_dates: bool) -> None:
        self._names: dict[str, str] = dict(stations.select("station", "name").iter_rows())
        self._clock = "%Y-%m-%d %H:%M" if with_dates else "%H:%M"

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Times get their dates if the taps are of several days."""
        several = problem.dated and len(problem.days.days) > 1
        return cls(problem.timetable.stations, with_dates=several)

    def station(self, station: str) -> str:
        return self._names[station]

    def time(self, time: datetime) -> str:
        return f"{time:{self._clock}}"


def first_few(names: Iterable[str], most: int = 5) -> str:
    """Such as "a, b, c and others"."""
    names = list(names)
    return ", ".join(names[:most]) + " and others" * (len(names) > most)
