"""A scenario file: TOML edits to a base network, checked before any network is at hand."""

from collections.abc import Collection, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from viatrace.arrays import Flags
from viatrace.errors import InputError, nearest, option
from viatrace.io.toml import faults_at, read_toml
from viatrace.road.assignment.hours import read_hours
from viatrace.road.network.capacity import MOST_BETA
from viatrace.road.network.named_links import LinkChoice, is_file

ScenarioSource: TypeAlias = str | Path | Mapping[str, object]

CHANGES = ("lanes", "speed_kmh", "capacity", "toll")
_NEW_LINK = "geometry from_node to_node id name road_class oneway length_m alpha beta"
_KEYS = {
    "close": ["links", "direction"],
    "change": ["links", "direction", *CHANGES],
    "ban": ["from", "to"],
    "allow": ["from", "to"],
    "add": [*_NEW_LINK.split(), *CHANGES],
}
# The least and the most that each number may be.
_RANGES = {
    "lanes": (0.5, 20),
    "speed_kmh": (0.1, 300),
    "capacity": (1, 10**9),
    "toll": (0, 10**9),
    "length_m": (0.001, 10**7),
    "alpha": (0, 10**12),
    "beta": (0, MOST_BETA),
    "value_of_time": (0.001, 10**9),
}
_EXAMPLE = 'A scenario is TOML, such as [[close]] and, on the next line, links = "High Street".'


class Edit(NamedTuple):
    action: str
    place: str
    """Where it was written, for a message."""
    values: Mapping[str, Any]
    minutes: Flags | None
    """Those of the day in which it holds, or None for always."""


class Scenario(NamedTuple):
    edits: tuple[Edit, ...] = ()
    value_of_time: float | None = None
    """Money an hour."""
    files: tuple[str, ...] = ()


def read_scenario(source: ScenarioSource | None, close: LinkChoice | None = None) -> Scenario:
    """The edits of a file or of a mapping like it, and one more that closes the links `close`."""
    scenario = Scenario() if source is None else _parsed(source)
    if close is None or (isinstance(close, list | tuple | set) and not close):
        return scenario
    closure = Edit("close", option("close"), {"links": close}, None)
    return scenario._replace(edits=(*scenario.edits, closure))


def _parsed(source: ScenarioSource) -> Scenario:
    path = None if isinstance(source, Mapping) else Path(source).expanduser()
    name = option("scenario") if path is None else path.name
    document: dict[str, Any] = (
        dict(source)
        if isinstance(source, Mapping)
        else read_toml(Path(source).expanduser(), "scenario", _EXAMPLE)
    )
    with faults_at(name):
        _check(document, ["value_of_time", "name", *_KEYS], "a scenario")
    edits = []
    for action in filter(_KEYS.__contains__, document):
        tables = document[action]
        for number, values in enumerate(tables if isinstance(tables, list) else [tables], 1):
            with faults_at(place := f"{name}, [[{action}]] {number}"):
                edits.append(_edit(action, place, values, path))
    files = () if path is None else (str(path),)
    return Scenario(tuple(edits), document.get("value_of_time"), files)


def _edit(action: str, place: str, values: object, path: Path | None) -> Edit:
    if not isinstance(values, Mapping):
        raise InputError(f"it is a value, and should be a section. {_EXAMPLE}")
    if "value_of_time" in values:
        raise InputError("value_of_time belongs at the top of the file, above the first edit.")
    _check(values, [*_KEYS[action], "hours"], f"[[{action}]]")
    values = dict(values)
    needed = {"ban": ["from", "to"], "allow": ["from", "to"], "add": []}.get(action, ["links"])
    for key in needed:
        if (given := values.get(key)) is None or (isinstance(given, str | list) and not given):
            raise InputError(f'it names no links. Add {key} = "a link id, way:ID or street name".')
        if isinstance(given, float | bool | dict):
            raise InputError(f"{key} = {given} names no link. Put ids and names in quotes.")
        # A file of links lies beside the scenario, wherever the command is run.
        if path and isinstance(given, str) and is_file(str(path.parent / given)):
            values[key] = path.parent / given
    if action == "change" and not values.keys() & CHANGES:
        raise InputError(f"it changes nothing. Give {', '.join(CHANGES[:-1])} or toll.")
    minutes = read_hours(values.pop("hours")) if "hours" in values else None
    return Edit(action, place, values, None if minutes is None or minutes.all() else minutes)


def _check(values: Mapping[str, Any], keys: Collection[str], owner: str) -> None:
    """Refuse unknown keys and impossible numbers."""
    for key, value in values.items():
        if key not in keys:
            fix = nearest(str(key), keys)
            if key == "toll":
                fix = "A toll goes in a [[change]], as toll = 2."
            raise InputError(f'"{key}" is not a key of {owner}. {fix}')
        if key in _RANGES:
            least, most = _RANGES[key]
            number = isinstance(value, Real) and not isinstance(value, bool)
            if not (number and least <= value <= most):
                shut = " To shut a link, use [[close]]." * (value == 0 and key in CHANGES)
                bounds = f"from {least:g} to {most:g}" if most < 1000 else f"of {least:g} or more"
                raise InputError(f"{key} must be a number {bounds}, not {value!r}.{shut}")
