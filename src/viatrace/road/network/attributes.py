"""The attributes of a link table: speeds and lengths in our units, and the user's own columns."""

import re

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import option
from viatrace.io.results import Finding, Private, note
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import LARGEST_EXACT_FLOAT, to_numbers, to_text
from viatrace.road.network.build import STRUCTURES
from viatrace.road.network.link_columns import faults_in, numbers_if_all
from viatrace.road.network.table_tags import listed_value
from viatrace.road.network.units import (
    KMH_PER_MPH,
    METRES_PER,
    kmh_per_unit,
    length_unit,
    names_speed_unit,
    plausible_kmh,
)

# Stated lengths stand if they are typically this near the drawn ones. Further off, they were
# measured in a distorting projection or another unit.
DRAWN_TOLERANCE = 0.02
WINDING = (0.9, 1.5)  # a road's length over the straight line between its nodes
_NOT_ATTRIBUTES = ("row", "geometry", "oneway", "directed", "key", "fid", "source_id")
_OURS = ("link_id", "from_node", "to_node", "length_m")
_SPEED_NAME = re.compile(r"(?i)speed|spd|mph|km/?h|kph|速")
_ID_NAME = re.compile(r"(?i)(^|[\W_])(id|code)s?$|^(osm|object|f|g|link|node|way)id$|编号$")


def attributes(table: Table, direction: str | None) -> pl.DataFrame:
    """The columns that go into `Network.links`. Other columns become numbers where they all are."""
    columns = [table.frame["row"]]
    for cells in table.frame.drop(_NOT_ATTRIBUTES, strict=False):
        if cells.name in ("road_class", "name"):
            columns.append(cells.to_frame().select(listed_value(pl.first())).to_series())
        elif cells.name in _OURS:
            columns.append(cells)
        elif cells.name in ("speed_kmh", "lanes"):
            columns.append(_speeds_or_lanes(cells, table))
        elif cells.name == direction or not cells.count():
            continue
        elif cells.name.lower() in STRUCTURES and cells.name.lower() not in table.frame:
            columns.append(_own_column(cells).alias(cells.name.lower()))
        elif cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean):
            columns.append(_own_column(cells))
    return pl.DataFrame(columns)


def _speeds_or_lanes(cells: pl.Series, table: Table) -> pl.Series:
    """The plain figures. Text, such as "30 mph", is left to the profile."""
    if cells.dtype == pl.List:
        cells = cells.list.first()
    with faults_in(table, table.headers[cells.name]):
        numbers = to_numbers(cells)
    if cells.name == "lanes":
        return numbers.alias("lanes")
    kmh = pl.lit(numbers) * kmh_per_unit(table.headers["speed_kmh"])
    return pl.select(speed_kmh=plausible_kmh(kmh)).to_series()


def checked_speeds(
    rows: pl.DataFrame, table: Table, drawn_m: Floats | None
) -> tuple[pl.DataFrame, Finding | None]:
    """Speeds with no unit are in mph where the lengths are in miles or feet."""
    if "speed_kmh" not in rows:
        unused = [name for name in rows.columns if _SPEED_NAME.search(name)]
        if not unused or any(plain(name).startswith("maxspeed") for name in unused):
            return rows, None
        text = "The links have their classes' usual speeds.{advice}"
        fix = option("columns", {"speed_kmh": unused[0]})
        return rows, note("speeds_unused", text, advice=Private(f" For your own, give {fix}."))
    if (
        not rows["speed_kmh"].count()
        or "length_m" not in rows
        or names_speed_unit(table.headers["speed_kmh"])
    ):
        return rows, None
    ratio = _ratio(rows["length_m"].fill_null(-1).to_numpy(), drawn_m)
    unit = length_unit(table.headers["length_m"]) if ratio is None else _unit(ratio, *WINDING)
    if unit not in ("miles", "feet"):
        return rows, None
    text = (
        "The speeds state no unit, and are taken as mph, since the lengths are in {unit}. "
        "If they are km/h, name their column speed_kmh."
    )
    in_kmh = rows.with_columns(pl.col("speed_kmh") * KMH_PER_MPH)
    return in_kmh, note("speed_unit", text, unit=unit)


def _ratio(lengths: Floats, drawn_m: Floats | None) -> float | None:
    """The typical stated length for each drawn metre."""
    if drawn_m is None or not (known := (lengths > 0) & (drawn_m > 0)).any():
        return None
    return float(np.median(lengths[known] / drawn_m[known]))


def _unit(ratio: float, low: float, high: float) -> str | None:
    return next((u for u, metres in METRES_PER.items() if low <= ratio * metres <= high), None)


def _own_column(cells: pl.Series) -> pl.Series:
    """Ids and codes stay text, so that no model takes them for quantities."""
    if _ID_NAME.search(cells.name):
        return to_text(cells)
    if cells.dtype != pl.String:
        return cells
    numbers = numbers_if_all(cells)
    if numbers is None or not numbers.count():
        return to_text(cells)
    exact = (numbers.abs() < LARGEST_EXACT_FLOAT).all() and not cells.str.contains(r"^0\d").any()
    return numbers if exact else to_text(cells)


def checked_lengths(
    stated: pl.Series, header: str, drawn_m: Floats | None, *, straight: bool
) -> tuple[pl.Series, Finding | None]:
    """Lengths in metres, null where the drawn one is to be used, and a finding if units differ.

    `straight` says that the lines only join their nodes, so that the roads may be longer.
    """
    lengths, unit = stated.fill_null(-1).to_numpy(), length_unit(header)
    none = pl.Series(np.full(len(lengths), np.nan), nan_to_null=True)
    fits: str | None = unit or "metres"
    if drawn_m is not None:
        ratio = _ratio(lengths, drawn_m)
        if ratio is None or (unit is None and not straight):
            return none, None
        low, high = WINDING if straight else (1 - DRAWN_TOLERANCE, 1 + DRAWN_TOLERANCE)
        fits = _unit(ratio, low, high)
        lengths = np.where(lengths > 0, lengths, -1)
    column = Private(f' in "{header}"')
    if fits is None:
        text = "The lengths{column} do not fit the coordinates, so drawn ones are used."
        return none, note("lengths_ignored", text, column=column)
    metres = pl.Series(np.where(lengths >= 0, lengths * METRES_PER[fits], np.nan), nan_to_null=True)
    text = "The lengths{column} are taken as {unit}"
    text += "." if drawn_m is None else ", which fits the coordinates."
    return metres, None if fits == unit else note("length_unit", text, column=column, unit=fits)
