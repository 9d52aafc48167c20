"""Which way each row of a link table may be driven."""

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.errors import InputError, option
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import FALSE, TRUE, is_given, to_text

BOTH, ALONG, AGAINST, CLOSED = 0, 1, -1, 2
# Columns that say something about direction, in a code that differs from one producer to another.
_UNCLEAR_NAMES = ["dir", "direction", "twoway", "bidirectional", "dirtravel", "traveldir", "方向"]
_UNCLEAR_NAMES += ["flowdir", "trafdir", "trafficdir", "trafficdirection", "通行方向", "道路方向"]
_ONEWAY = dict.fromkeys((*TRUE, "1", "ft", "forward"), ALONG)
_ONEWAY |= dict.fromkeys((*FALSE, "0", "b", "both", "reversible", "alternating"), BOTH)
_ONEWAY |= dict.fromkeys(("-1", "tf", "reverse", "backward"), AGAINST)


def _codes(cells: pl.Series) -> pl.Series:
    text = to_text(cells).str.to_lowercase().str.replace(r"[.,]0+$", "")
    return text.set(~is_given(text), None)


def _listed(codes: pl.Series) -> str:
    return ", ".join(codes.drop_nulls().unique().sort().head(8))


def row_directions(table: Table, two_way: str | None) -> Ints | None:
    """BOTH, ALONG, AGAINST or CLOSED for each row, or None if the table does not say."""
    frame = table.frame
    if two_way is not None:
        return _from_option(table, two_way)
    if "oneway" in frame and (codes := _codes(frame["oneway"])).count():
        return _from_oneway(table, codes)
    for name in frame.columns:
        if plain(name) in _UNCLEAR_NAMES and (codes := _codes(frame[name])).count():
            example = option("two_way", f"{name}={codes.min()!s}")
            raise InputError(
                f'{table.name}: column "{name}" (values {_listed(codes)}) may say which links are '
                f"one-way, but has no fixed meaning. Say which value marks a two-way link, such as "
                f"{example}, or give {option('two_way', 'none')} or {option('two_way', 'all')}."
            )
    return None


def _from_oneway(table: Table, codes: pl.Series) -> Ints:
    meanings = _ONEWAY
    if codes.is_in(["b", "ft", "tf"]).any():
        # Letters for the way along the line, as Geofabrik and ArcGIS use them, not true and false.
        meanings = meanings | {"f": ALONG, "t": AGAINST, "n": CLOSED}
    directions = codes.fill_null("no").replace_strict(meanings, default=None, return_dtype=pl.Int8)
    if directions.has_nulls():
        row, name = directions.is_null().arg_true()[0], table.headers["oneway"]
        raise table.error(
            table.frame["row"][row],
            f'"{codes[row]}" in column "{name}" is not yes, no or -1. Correct it, or say which '
            f"value marks a two-way link with {option('two_way', name + '=VALUE')}.",
        )
    return directions.to_numpy(writable=True)


def _from_option(table: Table, two_way: str) -> Ints:
    """The option is "all", "none", or COLUMN=TWO_WAY[:AGAINST], with commas between values."""
    if two_way.lower() in ("all", "none"):
        return np.full(table.frame.height, BOTH if two_way.lower() == "all" else ALONG)
    name, equals, values = two_way.partition("=")
    columns = {plain(table.headers.get(ours, ours)): ours for ours in table.frame.columns[1:]}
    if not equals or plain(name) not in columns:
        shown = ", ".join(table.headers.get(ours, ours) for ours in columns.values())
        raise InputError(
            f"{table.name}: {option('two_way')} takes COLUMN=VALUE, all or none, and "
            f'"{two_way}" names none of its columns: {shown}.'
        )
    codes = _codes(table.frame[columns[plain(name)]]).fill_null("")
    both, colon, against = (part.split(",") for part in values.lower().partition(":"))
    if not codes.is_in(both).any() and codes.n_unique() > 1:
        raise InputError(
            f"{table.name}: no row has {two_way}, which {option('two_way')} names. "
            f'The values of "{name}" are {_listed(codes)}.'
        )
    one_way = codes.filter(~codes.is_in([*both, "", "-1"]))
    if colon == [""] and one_way.n_unique() > 1:
        example = option("two_way", f"{two_way}:{one_way.max()!s}")
        raise InputError(
            f'{table.name}: the other rows have several values of "{name}" ({_listed(one_way)}). '
            f"Add the one that runs against the line, as in {example}, "
            f"or end with a bare colon if none does."
        )
    against = [code for code in against if code] if colon != [""] else ["-1"]
    return np.select(
        [codes.is_in(both).to_numpy(), codes.is_in(against).to_numpy()], [BOTH, AGAINST], ALONG
    )
