"""A specification as it is written, checked before any network or route is at hand."""

from collections.abc import Collection, Mapping
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from viatrace.errors import InputError, nearest, option
from viatrace.io.toml import faults_at, read_toml
from viatrace.road.choice.specification.expressions import names_in, parse, quoted
from viatrace.road.choice.specification.link_size import LINK_SIZE
from viatrace.road.choice.specification.segments import GROUPS, MOST_SEGMENTS
from viatrace.road.choice.specification.trip_attributes import needs_empty_trips

SpecSource: TypeAlias = str | Path | Mapping[str, object]

MOST_FEATURES = 200
FREE = -inf, inf
_SIGNS = {"negative": (-inf, 0.0), "positive": (0.0, inf)}
_TOP_KEYS = "name features by base weight where money"
_KEYS = "value per category base by times groups sign fixed low high"
_EXPRESSIONS = "value", "category", "by", "times", "weight", "where"
_EXAMPLE = 'A specification is TOML, such as [features] and, on the next line, wide = "lanes > 2".'


class Entry(NamedTuple):
    """One line of `[features]`. With no `value` or `category`, its name is a feature or group."""

    name: str
    place: str
    value: str | None = None
    per_km: bool = False
    category: str | None = None
    base: str | None = None
    by: str | None = None
    times: str | None = None
    groups: int = GROUPS
    bounds: tuple[float, float] = FREE
    reference: Mapping[str, float] | None = None
    """For link size, the coefficients of the model whose flows it is."""


class Specification(NamedTuple):
    name: str = "default"
    place: str = ""
    entries: tuple[Entry, ...] = ()
    by: str | None = None
    base: str | None = None
    weight: str | None = None
    where: str | None = None
    money: str | None = None
    """The feature that is a price, if that is not `toll`."""
    files: tuple[str, ...] = ()
    document: Mapping[str, Any] | None = None

    def split(self, by: str) -> "Specification":
        """In these segments, in place of its own."""
        if not (isinstance(by, str) and by.strip()):
            raise InputError(f"{option('by')} takes the name of one column, such as fleet or peak.")
        return self if by == self.by else self._replace(by=by, base=None)

    @property
    def names(self) -> set[str]:
        """The features, groups and attributes of turns that its entries name."""
        texts = [text for entry in self.entries for text in (entry.value, entry.category) if text]
        return {entry.name for entry in self.entries}.union(*map(names_in, texts))

    @property
    def needs_empty_trips(self) -> bool:
        """Whether it asks if a taxi was hired, and so must see the trips on which it was not."""
        texts = [self.weight, self.where, *(text for e in self.entries for text in (e.by, e.times))]
        names = [name for text in texts if text for name in names_in(text)]
        return needs_empty_trips([*names, *(_names_or_itself(self.by) if self.by else ())])


def read_specification(source: SpecSource | None, by: str | None = None) -> Specification:
    """That of a file, or of a mapping like one. `by` takes the place of its own."""
    spec = Specification() if source is None else _parsed(source)
    return spec if by is None else spec.split(by)


def _names_or_itself(text: str) -> list[str]:
    try:
        return names_in(text)
    except InputError:  # it may be a column's name with a space in it
        return [text]


def _parsed(source: SpecSource) -> Specification:
    if isinstance(source, Mapping):
        name, place, files, document = "spec", option("spec"), [], dict(source)
    elif isinstance(source, str | Path):
        path = Path(source).expanduser()
        name, place, files = path.stem, path.name, [str(path)]
        document = read_toml(path, "spec", _EXAMPLE)
    else:
        raise InputError(f"{option('spec')} takes a TOML file, or a dict like one.")
    with faults_at(place):
        _check(document, _TOP_KEYS.split(), "a specification")
        features = document.get("features", {})
        if isinstance(features, list | tuple) and all(isinstance(f, str) for f in features):
            features = dict.fromkeys(features, True)
        if not isinstance(features, Mapping) or not (features or document.keys() - {"features"}):
            raise InputError(f"it has no section of features. {_EXAMPLE}")
        if len(features) > MOST_FEATURES:
            raise InputError(f"it has {len(features):,} features, over {MOST_FEATURES}.")
        if "base" in document and "by" not in document:
            raise InputError('base names a segment. Add by = "a column".')
    entries = []
    for key, given in features.items():
        with faults_at(within := f'{place}, feature "{key}"'):
            entries += [] if given is False else [_entry(str(key), within, given)]
    top = {key: _text(document.get(key)) for key in ("by", "base", "weight", "where", "money")}
    name = str(document.get("name", name))
    spec = Specification(name, place, tuple(entries), files=tuple(files), document=document)
    return spec._replace(**top)  # type: ignore[arg-type]


def _entry(name: str, place: str, given: object) -> Entry:
    if name in _TOP_KEYS.split() and name != "name" and isinstance(given, str):
        raise InputError(f"{name} belongs at the top of the file, above [features].")
    values: Any = {} if given is True else {"value": given} if isinstance(given, str) else given
    if not isinstance(values, Mapping):
        raise InputError(f"to fix its coefficient write {{ fixed = {given} }}, or else write true.")
    if name == LINK_SIZE.name:
        return _link_size(place, values)
    _check(values, _KEYS.split(), "a feature")
    for key, other in (("value", "category"), ("fixed", "by")):
        if key in values and other in values:
            raise InputError(f"it has both {key} and {other}. Remove one.")
    for key, needs in (("base", ("category", "by")), ("groups", ("times",))):
        if key in values and not any(other in values for other in needs):
            raise InputError(f"{key} goes with {' or '.join(needs)}. Add that, or remove it.")
    if values.keys() & {"times", "per"} and not values.keys() & {"value", "category"}:
        raise InputError(
            f'it needs a value. Give it a name of its own, and add value = "{quoted(name)}".'
        )
    if values.get("per", "link") not in ("link", "km"):
        raise InputError(f'per must be "link" or "km", not {values["per"]!r}.')
    groups = values.get("groups", GROUPS)
    if not isinstance(groups, int) or not 2 <= groups <= MOST_SEGMENTS:
        raise InputError(f"groups must be a whole number from 2 to {MOST_SEGMENTS}.")
    value, category, base, by, times = (
        _text(values.get(key)) for key in ("value", "category", "base", "by", "times")
    )
    per_km = values.get("per") == "km"
    return Entry(name, place, value, per_km, category, base, by, times, groups, _bounds(values))


def _link_size(place: str, values: Mapping[str, Any]) -> Entry:
    _check(values, ["reference", "sign", "fixed", "low", "high"], "link size")
    reference = values.get("reference", {})
    if not isinstance(reference, Mapping) or not all(map(_is_number, reference.values())):
        raise InputError("reference takes coefficients, such as { time_min = -2.5, links = -0.4 }.")
    return Entry(LINK_SIZE.name, place, bounds=_bounds(values), reference=reference)


def _bounds(values: Mapping[str, Any]) -> tuple[float, float]:
    for key in values.keys() & {"fixed", "low", "high"}:
        if not _is_number(values[key]):
            raise InputError(f"{key} must be a number, not {values[key]!r}.")
    if "fixed" in values:
        if values.keys() & {"sign", "low", "high"}:
            raise InputError("a fixed coefficient takes no sign, low or high. Remove one.")
        return float(values["fixed"]), float(values["fixed"])
    if "sign" in values and str(values["sign"]) not in _SIGNS:
        raise InputError(f'sign must be "negative" or "positive", not {values["sign"]!r}.')
    low, high = _SIGNS.get(values.get("sign", ""), FREE)
    low, high = max(low, values.get("low", -inf)), min(high, values.get("high", inf))
    if low > high:
        raise InputError("no coefficient is within its sign, low and high. Widen them.")
    return float(low), float(high)


def _is_number(value: Any) -> bool:
    number = isinstance(value, Real) and not isinstance(value, bool)
    return number and abs(value) < 1e15  # which NaN is not


def _text(value: object) -> str | None:
    """As a level is spelled in a column."""
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)


def _check(values: Mapping[str, Any], keys: Collection[str], owner: str) -> None:
    for key, value in values.items():
        if key not in keys:
            raise InputError(f'"{key}" is not a key of {owner}. {nearest(str(key), keys)}')
        if key in _EXPRESSIONS:
            if not isinstance(value, str) and not (key == "value" and _is_number(value)):
                raise InputError(f'{key} takes an expression in quotes, such as "lanes > 2".')
            if (key, owner) != ("by", "a specification"):
                parse(str(value))
