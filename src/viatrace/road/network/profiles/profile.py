"""What OSM's tags mean for one mode. Every reader puts its rows in these terms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import polars as pl

from viatrace.io.results.wording import WORDS, Words
from viatrace.io.tables.values import FALSE, MISSING
from viatrace.road.network.profiles.limits import limit_kmh
from viatrace.settings import Mode

Tags = Callable[[str], pl.Expr]
"""The value of a key in each row, as text, or null. `ABSENT` if no row has it, which saves work."""
ABSENT = pl.lit(None, pl.String)
Direction = Literal["forward", "backward"]
DIRECTIONS: tuple[Direction, Direction] = ("forward", "backward")

# The values of `oneway`.
ALONG_TAGS, AGAINST_TAGS = ["yes", "true", "1"], ["-1", "reverse"]
_BOTH = ["no", "false", "0", "reversible", "alternating"]
ONE_WAY = ALONG_TAGS + AGAINST_TAGS
# OSM's other kinds of way. A class that no profile has and that is not here is the user's own.
PATH_CLASSES = ["footway", "path", "steps", "cycleway", "bridleway", "corridor", "platform"]
_CLOSED = r"^((no|private|agricultural|forestry|emergency|military|bus)(; *|$))+$"
_OPEN = r"\b(yes|designated|permissive|destination|delivery|customers)\b"
_ZONE_KEYS = ("maxspeed:type", "zone:maxspeed", "source:maxspeed")
# Not "urban": the classes' own speeds are those in town.
_ZONE = r"^([A-Z]{2}[-A-Z]*:[^u ].*)"


class Motion(NamedTuple):
    """How a mode moves, as cleaning and matching need to know."""

    top_speed_ms: float
    """No step between two good fixes is faster."""
    untimed_ms: float
    """The pace given to a trace with no times, which is possible on nearly any link."""
    parked_within_m: float
    """A long stay within this distance of one spot ends a trip."""
    reference_ms: float
    """The speed of an ordinary link, at which a metre costs the HMM's `metre`."""
    costs: Mapping[str, float]
    """Those of the HMM's costs that differ from a car's."""


@dataclass(frozen=True)
class Profile:
    """A mode's rules. Each method gives an expression over the rows that `tag` reads."""

    active: ClassVar[bool] = False
    """Whether it is cycling or walking."""
    mode: Mode
    motion: Motion
    class_kmh: Mapping[str, float]
    """The classes that the mode can use, if only where a tag opens them, and its speed on each."""
    unknown_kmh: float
    closed_classes: str
    """A pattern for the classes of a link table that the mode never uses."""
    uses: str
    """A pattern for its names among the `allowed_uses` of GMNS."""
    access_keys: tuple[str, ...]
    """From the most specific to the most general: the first that is present decides."""
    exempt_keys: tuple[str, ...]
    """Those of a part of the mode, which can open a way or a turn but never close one."""
    usually_open: Callable[[Tags], pl.Expr]
    """Whether a way with no access tag is open."""
    usually_passable: Callable[[Tags], pl.Expr]
    """The same, of a barrier."""

    @property
    def words(self) -> Words:
        return WORDS[self.mode]

    def is_open(self, tag: Tags, direction: Direction) -> pl.Expr:
        """Whether a way may be taken in a direction, at some time."""
        usable = tag("highway").is_in(list(self.class_kmh))
        if not self.active:  # the rim of a square joins the paths that lead onto it
            usable &= tag("area").ne_missing("yes")
        allowed = self._allows(tag, self.usually_open(tag), direction)
        return (usable & allowed & ~self._against_one_way(tag, direction)).fill_null(False)

    def is_blocked(self, tag: Tags) -> pl.Expr:
        """Whether a node is a barrier that cannot be passed. Here `access` opens as well."""
        usual = self.usually_passable(tag) | tag("access").str.contains(_OPEN)
        return tag("barrier").is_not_null() & ~self._allows(tag, usual)

    def speed_kmh(self, tag: Tags, direction: Direction, stated: pl.Expr | None = None) -> pl.Expr:
        """The free-flow speed. `stated` is a table's own figure for both directions."""
        return pl.coalesce(self.limit_kmh(tag, direction, stated), self.usual_kmh(tag("highway")))

    def limit_kmh(self, tag: Tags, direction: Direction, stated: pl.Expr | None) -> pl.Expr:
        """The speed limit, or null."""
        road_class = tag("highway")
        zones = [zone.str.extract(_ZONE) for zone in _present(tag, *_ZONE_KEYS)]
        own, general = (
            limit_kmh(pl.coalesce(texts), road_class) if texts else None
            for texts in (_present(tag, f"maxspeed:{direction}"), _present(tag, "maxspeed") + zones)
        )
        return pl.coalesce(own, stated, general, pl.lit(None, pl.Float64))

    def details(self, tag: Tags, direction: Direction) -> dict[str, pl.Expr]:
        """What else the mode's links say of themselves, by the name of its column."""
        return {}

    def usual_kmh(self, road_class: pl.Expr) -> pl.Expr:
        """The speed on a class of road, where none is stated."""
        return road_class.replace_strict(self.class_kmh, default=self.unknown_kmh)

    def _allows(self, tag: Tags, by_default: pl.Expr, direction: str = "") -> pl.Expr:
        """`access` closes, but does not open: it is mostly meant for a way's usual traffic."""

        def says(*keys: str) -> pl.Expr:
            """What the first of the keys that is present says, or null."""
            said: list[pl.Expr] = []
            for key in keys:
                for name in (f"{key}:{direction}", key) if direction else (key,):
                    at_times = _present(tag, f"{name}:conditional")
                    said += [pl.when(value.str.contains(_OPEN)).then(True) for value in at_times]
                    said += [~value.str.contains(_CLOSED) for value in _present(tag, name)]
            return pl.coalesce(*said, pl.lit(None, pl.Boolean))

        usual = by_default.fill_null(False) & says("access").fill_null(True)
        # `motorcar=no` keeps taxis out too, unless they are named.
        return says(*self.access_keys).fill_null(usual) | says(*self.exempt_keys).fill_null(False)

    def _against_one_way(self, tag: Tags, direction: Direction) -> pl.Expr:
        own = pl.coalesce(*(tag(f"oneway:{key}") for key in self.access_keys), tag("oneway"))
        exempt = pl.coalesce(*(tag(f"oneway:{key}") for key in self.exempt_keys), None) == "no"
        at_times = tag("oneway:conditional").str.extract(r"^(-?\w+)")
        both = exempt | (at_times != own.fill_null("yes"))
        oneway = pl.when(both).then(pl.lit("no")).otherwise(own).fill_null("")
        if direction == "forward":
            return oneway.is_in(AGAINST_TAGS)
        implied = tag("junction").is_in(["roundabout", "circular"]) | (tag("highway") == "motorway")
        return oneway.is_in(ALONG_TAGS) | (
            implied.fill_null(False) & ~oneway.is_in(_BOTH + AGAINST_TAGS)
        )


def _present(tag: Tags, *keys: str) -> list[pl.Expr]:
    return [value for value in map(tag, keys) if value is not ABSENT]


def lanes(
    tag: Tags, direction: Direction, two_way: pl.Expr, total: pl.Expr | None = None
) -> pl.Expr:
    """Lanes in one direction, where the `total` of a `two_way` road counts both."""

    def count(key: str) -> pl.Expr:
        value = tag(key)
        return (value if value is ABSENT else value.str.extract(r"^(\d\d?)\b")).cast(pl.Float64)

    other = DIRECTIONS[direction == "forward"]
    total = pl.coalesce(total, count("lanes"))
    rest = total - count(f"lanes:{other}") - count("lanes:both_ways").fill_null(0)
    shared = pl.when(two_way).then(pl.coalesce(rest, total // 2)).otherwise(total)
    return pl.coalesce(count(f"lanes:{direction}"), pl.when(total > 0).then(shared)).clip(1)


def is_set(value: pl.Expr) -> pl.Expr:
    """Whether a tag such as `tunnel` holds, as "yes", "building_passage" and "T" all say."""
    words = value.cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
    return ~words.is_in([*FALSE, *MISSING, "0", "0.0"])
