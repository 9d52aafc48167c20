"""Which way each row of a link table may be driven."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import (
    FALSE,
    TRUE,
    is_given,
    refuse,
    to_flags,
    to_numbers,
    to_text,
)
from viatrace.road.network.link_columns import faults_in

BOTH, ALONG, AGAINST, CLOSED = 0, 1, -1, 2
UNSAID = 3  # a blank `oneway`, which the profile settles as it does a missing tag
# Columns that say something about direction, in a code that differs from one producer to another.
_UNCLEAR_NAMES = ["dir", "direction", "dirtravel", "traveldir", "方向", "flowdir", "trafdir"]
_UNCLEAR_NAMES += ["trafficdir", "trafficdi", "trafficdirection", "通行方向", "道路方向"]
_TWO_WAY_NAMES = ["twoway", "istwoway", "bidirectional", "bidirectio", "bidir", "bothways", "双向"]
_ONEWAY = dict.fromkeys((*TRUE, "1", "ft", "forward"), ALONG)
_ONEWAY |= dict.fromkeys((*FALSE, "0", "b", "both", "reversible", "alternating"), BOTH)
_ONEWAY |= dict.fromkeys(("-1", "tf", "reverse", "reversed", "backward"), AGAINST)
_ONEWAY |= dict.fromkeys(("", "unknown"), UNSAID)
# What an unclear column's values most often mean, for the option that a message suggests.
_LIKELY_BOTH = r"^(b|bd|both.*|two.*|tw|双向|0|no|false)$"
_LIKELY_AGAINST = ["-1", "t", "tf", "a", "against", "backward", "reverse", "逆向", "3"]
# A pgRouting cost this high closes its direction, if it is a round figure or dwarfs the other's.
PROHIBITIVE_COST, PROHIBITIVE_RATIO = 9999, 100
_ROUND_COSTS = [10.0**power - less for power in range(5, 16) for less in (0, 1)]


def _codes(cells: pl.Series) -> pl.Series:
    text = to_text(cells).str.to_lowercase().str.replace(r"[.,]0+$", "")
    text = text.str.replace(r"^\[.*true.*", "true")  # an edge merged from ways of both kinds
    return text.set(~is_given(text), None)


def _listed(codes: pl.Series) -> str:
    return ", ".join(codes.filter(codes != "").unique().sort().head(8))


def direction_column(table: Table, two_way: str | None) -> str | None:
    """The column of the frame whose codes give the directions."""
    if two_way is not None:
        name = plain(two_way.partition("=")[0])
        ours = (n for n in table.frame.columns[1:] if plain(table.headers.get(n, n)) == name)
        return next(ours, None) if "=" in two_way else None
    names = [n for n in table.frame.columns if plain(n) in _TWO_WAY_NAMES + _UNCLEAR_NAMES]
    names = ["oneway"] * ("oneway" in table.frame) + names
    return next((name for name in names if _codes(table.frame[name]).count()), None)


def row_directions(table: Table, two_way: str | None) -> Ints | None:
    """BOTH, ALONG, AGAINST, CLOSED or UNSAID for each row, or None if the table does not say."""
    name = direction_column(table, two_way)
    if two_way is not None:
        return _from_option(table, two_way, name)
    costs = _from_costs(table)
    codes = _codes(table.frame[name]) if name else pl.Series(dtype=pl.String)
    plain_oneway = name == "oneway" and codes.is_in(list(_ONEWAY)).all()
    if name is None or (costs is not None and ((costs != BOTH).any() or not plain_oneway)):
        return costs
    if name == "oneway":
        return _from_oneway(table, codes)
    if plain(name) in _TWO_WAY_NAMES and (flags := to_flags(codes)).count() == codes.count():
        return np.where(flags.fill_null(False).to_numpy(), BOTH, ALONG)
    raise _unclear(
        f'{table.name}: column "{name}" (values {_listed(codes)}) may say which links are '
        "one-way, but has no fixed meaning.",
        name,
        codes,
        f"If it is about something else, give {option('two_way', 'none')} or "
        f"{option('two_way', 'all')}.",
    )


def other_reading(table: Table, two_way: str | None, directions: Ints | None) -> str | None:
    """The value of `two_way` that swaps the meanings of a direction column's two codes."""
    name = direction_column(table, two_way)
    if name is None or directions is None or (codes := _codes(table.frame[name])).n_unique() != 2:
        return None
    one_way = codes.filter(directions == ALONG).drop_nulls().unique()
    return f"{table.headers.get(name, name)}={one_way[0]}" if len(one_way) == 1 else None


def _unclear(
    cause: str, name: str, codes: pl.Series, otherwise: str = "", both: list[str] | None = None
) -> MissingOptionError:
    """An error with the likeliest reading of a column, as an option that covers all its values."""
    counts = codes.filter(codes != "").alias("code").value_counts()
    values = counts.sort("count", "code", descending=[True, False])["code"]
    if both is None:
        both = (
            values.filter(values.str.contains(_LIKELY_BOTH)).to_list() or values.head(1).to_list()
        )
        if values.is_in(["2", "3"]).sum() == 2 and "1" in values:  # as in China's navigation maps
            both = [code for code in ("0", "1") if code in values]
    rest = [code for code in values if code not in both]
    against = [code for code in _LIKELY_AGAINST if code in rest][: len(rest) > 1 or rest == ["-1"]]
    value = f"{name}={','.join(both)}"
    if len(set(rest) - {"-1"}) > 1:
        value += ":" + "".join(against)
    words = f", and {against[0]} one that runs against its line" if against else ""
    guess = f"That is a guess, to be checked: that {' or '.join(both)} marks a two-way link{words}."
    return MissingOptionError(cause, {"two_way": value}, f"{guess} {otherwise}")


def cost_columns(table: Table) -> tuple[pl.Series, pl.Series] | None:
    """pgRouting's `cost` and `reverse_cost`, whose name a Shapefile cuts short."""
    cells = {plain(column.name): column for column in table.frame if column.count()}
    cost, reverse = (
        next((cells[name] for name in names if name in cells), None)
        for names in (("cost", "costs"), ("reversecost", "reverseco", "reversecosts", "rcost"))
    )
    return None if cost is None or reverse is None else (cost, reverse)


def _costs(cells: pl.Series, table: Table) -> Floats:
    """-1 for a blank or an infinity."""
    with faults_in(table, cells.name):
        numbers = to_numbers(cells)
        if numbers.has_nulls() and cells.dtype == pl.String:
            infinite = cells.str.contains(r"(?i)^\W*inf")
            refuse(cells, numbers.is_null() & is_given(cells) & ~infinite, "is not a number.")
    return numbers.fill_null(-1).to_numpy()


def _from_costs(table: Table) -> Ints | None:
    if (columns := cost_columns(table)) is None:
        return None
    costs = np.stack([_costs(cells, table) for cells in columns])
    dwarfs = (costs >= PROHIBITIVE_COST) & (costs > PROHIBITIVE_RATIO * np.abs(costs[::-1]))
    dwarfs &= costs[::-1] >= 0
    along, against = ~((costs < 0) | dwarfs | np.isin(costs, _ROUND_COSTS))
    return np.select([along & against, along, against], [BOTH, ALONG, AGAINST], CLOSED)


def _from_oneway(table: Table, codes: pl.Series) -> Ints:
    meanings = _ONEWAY
    lettered = codes.is_in(["b", "ft", "tf"]).any()
    if lettered or table.headers.get("road_class") == "fclass":
        # Letters for the way along the line, as Geofabrik and ArcGIS use them, not true and false.
        meanings = meanings | {"f": ALONG, "t": AGAINST} | ({"n": CLOSED} if lettered else {})
    directions = codes.fill_null("").replace_strict(meanings, default=None, return_dtype=pl.Int8)
    if directions.has_nulls():
        row, name = directions.is_null().arg_true()[0], table.headers["oneway"]
        fault = table.error(
            table.frame["row"][row],
            f'"{codes[row]}" in column "{name}" is not yes, no or -1. Its values are '
            f"{_listed(codes)}.",
        )
        raise _unclear(str(fault), name, codes, "Otherwise correct the column.")
    return directions.to_numpy(writable=True)


def _from_option(table: Table, two_way: str, column: str | None) -> Ints:
    """The option is "all", "none", or COLUMN=TWO_WAY[:AGAINST], with commas between values."""
    if two_way.lower() in ("all", "none"):
        return np.full(table.frame.height, BOTH if two_way.lower() == "all" else ALONG)
    name, _, values = two_way.partition("=")
    if column is None:
        shown = ", ".join(table.headers.get(ours, ours) for ours in table.frame.columns[1:])
        raise InputError(
            f"{table.name}: {option('two_way')} takes COLUMN=VALUE, all or none, and "
            f'"{two_way}" names none of its columns: {shown}.'
        )
    codes = _codes(table.frame[column]).fill_null("")
    both, colon, against = (part.split(",") for part in values.lower().partition(":"))
    if not codes.is_in(both).any() and codes.n_unique() > 1:
        cause = f'{table.name}: no row has {two_way}. The values of "{name}" are {_listed(codes)}.'
        raise _unclear(cause, name, codes)
    one_way = codes.filter(~codes.is_in([*both, "", "-1"]))
    if colon == [""] and one_way.n_unique() > 1:
        cause = (
            f'{table.name}: the other rows have several values of "{name}" ({_listed(one_way)}).'
        )
        syntax = "After the colon come the values that run against the line, if any do."
        raise _unclear(cause, name, codes, syntax, both)
    against = [code for code in against if code] if colon != [""] else ["-1"]
    return np.select(
        [codes.is_in(both).to_numpy(), codes.is_in(against).to_numpy()], [BOTH, AGAINST], ALONG
    )
