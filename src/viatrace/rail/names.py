"""Station names as gates and people spell them."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from viatrace.io.results import Finding, Private, note
from viatrace.io.tables.values import MISSING

T = TypeVar("T", str, int)

# So many near names are suggested, and so many odd ones are shown in a message.
NEAREST, SHOWN = 3, 3
# Suggestions are slow to find, and nobody reads more than this many.
MAX_SUGGESTED = 50
_SUFFIX = re.compile(r"(?<=.)((地铁)?站|駅|역| (metrorail |metro |subway )?station| stn\.?)$")
_WORDS = "|".join(map(re.escape, (*MISSING, "unknown", "undefined", "missing", "未知", "无", "-1")))
# What exports write for no value.
PLACEHOLDER = rf"(?i)^(?:[-–—_.?*#/ ]+|[(<\[]?(?:{_WORDS})[)>\]]?)$"


class Matches(NamedTuple, Generic[T]):
    station: dict[str, T]
    """Every spelling that was recognised."""
    variants: dict[str, T]
    """Those that were recognised only in their plain form."""
    unknown: dict[str, list[str]]
    """The rest, each with the nearest known names."""


def plain(name: str) -> str:
    """A name without case, accents, extra spaces, or the word for a station."""
    letters = unicodedata.normalize("NFKD", name.casefold())
    bare = "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
    return _SUFFIX.sub("", unicodedata.normalize("NFC", " ".join(bare.split()))).replace(" ", "")


def without_placeholders(*columns: str) -> pl.Expr:
    """Ids, with blanks for the marks for no value. `NA` may well be an id."""
    ids = pl.col(columns)
    return pl.when((ids == "NA") | ~ids.str.contains(PLACEHOLDER)).then(ids).name.keep()


def match_names(names: Iterable[str], known: Mapping[str, T]) -> Matches[T]:
    """Find each name among the `known` ones, which map to stations or to their numbers.

    Give the commonest first.
    """
    by_plain = defaultdict(set)
    for name, station in known.items():
        by_plain[plain(name)].add(station)
    matches = Matches[T]({}, {}, {})
    for name in names:
        if name in known:
            matches.station[name] = known[name]
        elif len(stations := by_plain.get(plain(name), ())) == 1:
            matches.station[name] = matches.variants[name] = min(stations)
        elif len(matches.unknown) < MAX_SUGGESTED:
            namesakes = [other for other in known if other.startswith(f"{name} (")]
            near = namesakes or difflib.get_close_matches(name[:100], known, NEAREST, 0.2)
            matches.unknown[name] = near
    return matches


def numbered(column: str, numbers: Mapping[str, int]) -> pl.Expr:
    """A column of names as their numbers; null for any other."""
    return pl.col(column).replace_strict(numbers, default=None, return_dtype=pl.Int32)


def commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map each variant to the first name of the same plain form. Give the commonest first."""
    first: dict[str, str] = {}
    return {name: kept for name in names if (kept := first.setdefault(plain(name), name)) != name}


def describe_variants(variants: dict[str, str]) -> Finding:
    listed = ", ".join(
        f'"{name}" as "{station}"' for name, station in list(variants.items())[:SHOWN]
    )
    more = f", and {len(variants) - SHOWN} more in summary.json" * (len(variants) > SHOWN)
    spellings = Private(f": {listed}{more}")
    text = "Station names were read as their plain variants{spellings}."
    return note("station_variants", text, spellings=spellings, variants=len(variants))


def describe_unknown(names: Matches[str]) -> str:
    """The commonest unknown stations, each with the nearest names."""

    def describe(name: str, nearest: list[str]) -> str:
        quoted = ", ".join(f'"{near}"' for near in nearest)
        return f'Station "{name}" is not in the timetable.' + (
            f" Nearest: {quoted}." * bool(nearest)
        )

    return " ".join(describe(*entry) for entry in list(names.unknown.items())[:SHOWN])
