"""The attributes of a link table: speeds and lengths in our units, and the user's own columns."""

import re

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.io.results import Finding, Private, note
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import LARGEST_EXACT_FLOAT, ValueFault, is_given, to_numbers, to_text
from viatrace.road.network.build import PATH_CLASSES, RESERVED_CLASSES, ROAD_CLASSES
from viatrace.road.network.units import (
    METRES_PER,
    kmh_per_unit,
    length_unit,
    plausible_kmh,
    speed_kmh,
)

# Stated lengths stand if they are typically this near the drawn ones. Further off, they were
# measured in a distorting projection or another unit.
DRAWN_TOLERANCE = 0.02
WINDING = (0.9, 1.5)  # a road's length over the straight line between its nodes
_NOT_ATTRIBUTES = ("row", "geometry", "oneway", "directed", "key", "fid", "source_id")
_OURS = ("link_id", "from_node", "to_node", "length_m")
_ID_NAME = re.compile(r"(?i)(^|[\W_])(id|code)s?$|^(osm|object|f|g|link|node|way)id$|编号$")


def attributes(table: Table, two_way: str | None) -> pl.DataFrame:
    """The columns that go into `Network.links`. Other columns become numbers where they all are."""
    direction = plain((two_way or "").partition("=")[0])
    columns = [table.frame["row"]]
    for cells in table.frame.drop(_NOT_ATTRIBUTES, strict=False):
        if cells.name in ("road_class", "name"):
            columns.append(_label(cells))
        elif cells.name in _OURS:
            columns.append(cells)
        elif cells.name in ("speed_kmh", "lanes"):
            columns.append(_speeds_or_lanes(cells, table))
        elif plain(cells.name) == direction or not cells.count():
            continue
        elif cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean):
            columns.append(_own_column(cells))
    return pl.DataFrame(columns)


def _label(cells: pl.Series) -> pl.Series:
    """The first of several, which OSMnx lists for a merged edge. OSM's classes get its spelling."""
    labels = cells.str.replace(r"""^\[['"](.*?)['"][,\]].*""", "${1}")
    if cells.name == "name":
        return labels
    known = {plain(name): name for name in ROAD_CLASSES + RESERVED_CLASSES + PATH_CLASSES}
    spelled = {label: known.get(plain(label), label) for label in labels.drop_nulls().unique()}
    return labels.replace(spelled) if spelled else labels


def _speeds_or_lanes(cells: pl.Series, table: Table) -> pl.Series:
    if cells.dtype == pl.List:
        cells = cells.list.first()
    try:
        numbers = to_numbers(cells)
    except ValueFault as fault:
        raise table.error(fault.index, f'column "{table.headers[cells.name]}": {fault}') from None
    frame = pl.DataFrame({"number": numbers, "text": to_text(cells)})
    number, text = pl.col("number"), pl.col("text")
    if cells.name == "lanes":
        value = pl.coalesce(number, text.str.extract(r"(\d+)").cast(pl.Float64, strict=False))
    else:
        kmh = plausible_kmh(number * kmh_per_unit(table.headers["speed_kmh"]))
        value = pl.when(number.is_null()).then(speed_kmh(text)).otherwise(kmh)
    return frame.select(value.alias(cells.name)).to_series()


def _own_column(cells: pl.Series) -> pl.Series:
    """Ids and codes stay text, so that no model takes them for quantities."""
    if _ID_NAME.search(cells.name):
        return to_text(cells)
    if cells.dtype != pl.String:
        return cells
    try:
        numbers = to_numbers(cells.alias("cell"))
    except ValueFault:
        return cells
    exact = (numbers.abs() < LARGEST_EXACT_FLOAT).all() and not cells.str.contains(r"^0\d").any()
    quantity = exact and 0 < numbers.count() == is_given(cells).sum()
    return numbers.alias(cells.name) if quantity else to_text(cells)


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
        known = (lengths > 0) & (drawn_m > 0)
        if not known.any() or (unit is None and not straight):
            return none, None
        ratio = np.median(lengths[known] / drawn_m[known])
        low, high = WINDING if straight else (1 - DRAWN_TOLERANCE, 1 + DRAWN_TOLERANCE)
        fits = next((u for u, metres in METRES_PER.items() if low <= ratio * metres <= high), None)
        lengths = np.where(lengths > 0, lengths, -1)
    column = Private(f' in "{header}"')
    if fits is None:
        text = "The lengths{column} do not fit the coordinates, so drawn ones are used."
        return none, note("lengths_ignored", text, column=column)
    metres = pl.Series(np.where(lengths >= 0, lengths * METRES_PER[fits], np.nan), nan_to_null=True)
    text = "The lengths{column} are taken as {unit}"
    text += "." if drawn_m is None else ", which fits the coordinates."
    return metres, None if fits == unit else note("length_unit", text, column=column, unit=fits)
