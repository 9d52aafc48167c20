"""The attributes of trips that an expression can name: their own columns, and their time."""

import re
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl

from viatrace.errors import InputError, nearest
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import is_given, to_flags, to_numbers, to_text
from viatrace.io.toml import faults_at
from viatrace.road.choice.specification.expressions import evaluate, names_in
from viatrace.road.link_times.clock import in_peak, time_of_day
from viatrace.road.routing.routes import NO_HOUR, Trips

NUMBER, FLAG, TEXT, AS_IS, CLOCK = "number", "flag", "text", "as_is", "clock"
FROM_CLOCK = {"hour": time_of_day, "peak": in_peak, "weekend": lambda hour: hour < 0}
# What a flag's segments are called, for yes and for no.
FLAG_WORDS = {
    "peak": ("peak", "off_peak"),
    "weekend": ("weekend", "weekday"),
    "occupied": ("hired", "empty"),
    "hired": ("hired", "empty"),
}
NUMERIC_SHARE = 0.98  # of its cells make a column one of numbers, and the rest are blank
_SYNONYMS = {"hired": "occupied", "occupied": "hired"}


def column_for(name: str, columns: Collection[str]) -> str | None:
    """The column of this name, whatever its case and punctuation."""
    if name in columns:
        return name
    found = {plain(column): column for column in columns}
    return found.get(plain(name), found.get(_SYNONYMS.get(plain(name), "\n")))


def needs_empty_trips(names: Collection[str]) -> bool:
    return any(plain(name) in _SYNONYMS for name in names)


def kinds_of(text: str, trips: Trips) -> dict[str, str]:
    """How each attribute in an expression is read, here and in any later table."""
    about, kinds = _about(trips), {}
    for name in names_in(text):
        if (column := column_for(name, about.columns)) and is_given(about[column]).any():
            kinds[name] = _kind(about[column])
        elif name in FROM_CLOCK and (trips.hour != NO_HOUR).any():
            kinds[name] = CLOCK
        elif name in FROM_CLOCK:
            raise InputError(f'"{name}" needs times of departure. Give the routes a depart.')
        else:
            known = [*(c.name for c in about if c.count()), *FROM_CLOCK]
            raise InputError(f'the routes have no attribute "{name}". {nearest(name, known)}')
    return kinds


def trip_values(text: str, kinds: Mapping[str, str], trips: Trips) -> pl.Series:
    """An expression's value for each trip; null for one that lacks all of its attributes."""
    about = _about(trips)
    columns = {name: _read(name, kinds[name], about, trips) for name in names_in(text)}
    values = evaluate(text, columns, len(trips))
    if values.dtype.is_float():
        values = values.set(~values.is_finite().fill_null(True), None)
    if not columns or re.search(r"(?i)\b(null|coalesce)\b", text):  # it says what a blank means
        return values
    blank = np.all([column.is_null().to_numpy() for column in columns.values()], axis=0)
    return values.set(pl.Series(blank), None)


def _about(trips: Trips) -> pl.DataFrame:
    return pl.DataFrame() if trips.about is None else trips.about


def _numbers(cells: pl.Series) -> pl.Series:
    with faults_at(f'the column "{cells.name}"'):
        return to_numbers(cells)


def _kind(cells: pl.Series) -> str:
    if cells.dtype.is_temporal():
        return AS_IS
    if cells.dtype == pl.Boolean:
        return FLAG
    given = cells.filter(is_given(cells))
    if cells.name != "vehicle_id":
        if _numbers(given).count() >= NUMERIC_SHARE * len(given):
            return FLAG if needs_empty_trips([cells.name]) else NUMBER
        if to_flags(given).count() == len(given) and to_text(given).str.len_chars().max() != 1:
            return FLAG  # single letters, such as f, are more often categories
    return TEXT


def _read(name: str, kind: str, about: pl.DataFrame, trips: Trips) -> pl.Series:
    column = column_for(name, about.columns)
    cells = about[column] if column else pl.repeat(None, len(trips), dtype=pl.String, eager=True)
    if kind == CLOCK:
        timed = pl.Series(FROM_CLOCK[name](trips.hour)).set(pl.Series(trips.hour == NO_HOUR), None)
        return _typed(name, NUMBER if name == "hour" else FLAG, cells).fill_null(timed)
    return _typed(name, kind, cells)


def _typed(name: str, kind: str, cells: pl.Series) -> pl.Series:
    if kind == AS_IS:
        return cells
    if kind == TEXT:
        return to_text(cells).set(~is_given(cells), None)
    if kind == NUMBER:
        numbers = _numbers(cells)
        return (
            numbers.fill_null(to_flags(cells).cast(pl.Float64)) if numbers.has_nulls() else numbers
        )
    flags = to_flags(cells)
    if name in FLAG_WORDS and cells.dtype == pl.String:
        words = dict(zip(map(plain, FLAG_WORDS[name]), (True, False), strict=True))
        spelled = cells.str.to_lowercase().str.replace_all(r"[\W_]+", "")
        return flags.fill_null(spelled.replace_strict(words, default=None))
    return flags
