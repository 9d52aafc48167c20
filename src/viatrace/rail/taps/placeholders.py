"""What exports write where they have no card or no station."""

import re
from collections.abc import Collection, Mapping
from statistics import median

import polars as pl

from viatrace.rail.names import PLACEHOLDER, T, match_names
from viatrace.rail.taps.cards import card_hash

_ZERO, _ONE, _FILLER = r"^0[-0 ]*$", r"^[-0 ]*1$", r"(?i)^(?:9{6,}|f{6,}|x{4,})$"
# Among station codes no longer than this, `NA` and `0` are codes too.
CODE_LENGTH = 4
# An id is many riders' if it clashes with itself this often in a day: two entries, or two exits, at
# different stations within this time, or two journeys at once.
SHARED_CLASHES, CLASH_S = 3, 1_800


def blank_stations(names: Collection[str], known: Mapping[str, T] | None) -> list[str]:
    """The names that stand for no station. A timetable's `known` names all stand for one."""
    blanks = [name for name in names if re.match(PLACEHOLDER, name) or re.match(_ZERO, name)]
    if known is not None:
        return sorted(set(blanks) - set(match_names(blanks, known).station)) if blanks else []
    real = [name for name in names if name not in blanks]
    coded = median(map(len, real or [""])) <= CODE_LENGTH or all(map(str.isdigit, real))
    return [name for name in blanks if not (coded and (name == "NA" or name.isdigit()))]


class BlankCards:
    """Finds, batch by batch, the ids that stand for no card."""

    def __init__(self) -> None:
        self._ids: set[str] = set()
        self._numbered = False

    def see(self, cards: pl.Series) -> None:
        cards = cards.cast(pl.String).str.strip_chars()
        odd = cards.filter(cards.str.contains(f"{PLACEHOLDER}|{_ZERO}|{_ONE}|{_FILLER}")).unique()
        self._numbered |= odd.str.contains(r"^0*1$").any()
        self._ids.update(odd.filter(~odd.str.contains(r"^0[-0 ]*1$|^1$")))

    def hashes(self, key: int) -> pl.Series:
        """Zero is a card like any other where cards are numbered 0, 1 and so on."""
        ids = pl.Series("card_id", sorted(self._ids), pl.String)
        ids = ids.filter(~ids.str.contains(_ZERO)) if self._numbered else ids
        return ids.to_frame().select(card_hash(key))["card"]


def shared_cards(rows: pl.DataFrame) -> pl.Series:
    """The cards that no one rider can have used so, among a day's taps or journeys in order."""
    clash = pl.col("card") == pl.col("card").shift()
    if "enters" in rows:
        clash &= pl.col("enters") == pl.col("enters").shift()
        clash &= (pl.col("station") != pl.col("station").shift()) & (
            pl.col("time").diff() < CLASH_S
        )
    else:
        elsewhere = pl.col("origin") != pl.col("origin").shift()
        soon = elsewhere & (pl.col("tap_in").diff() < CLASH_S)  # where the last had no exit
        clash &= (pl.col("tap_in") < pl.col("tap_out").shift()).fill_null(soon)
    return rows.filter(clash).group_by("card").len().filter(pl.col("len") >= SHARED_CLASHES)["card"]
