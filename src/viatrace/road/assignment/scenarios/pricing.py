"""What `predict` can price, at speeds that do not respond to flow; and the refusal of the rest."""

import re

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats
from viatrace.errors import InputError, option
from viatrace.io.results import Finding, Private, caveat, note
from viatrace.road.assignment.scenarios.cases import Editor, numbers_of
from viatrace.road.choice.city import City
from viatrace.road.choice.folder import FittedModel
from viatrace.road.network import Network

_CHARGE = re.compile(r"(?i)(^|[\W_])(tolls?|charges?|fees?|price|tariff)([\W_\d]|$)|收费|过路费")
_USE_ASSIGN = "Use `road assign`, where speeds respond to capacity, or state the new speed_kmh."
_NO_CAPACITY = "a prediction keeps speeds as they are, so a capacity changes nothing."
_NO_TOLLS = "the shortest path takes no account of tolls. Learn another model."
_NO_LANES = (
    "a prediction keeps speeds as they are, and this model shows no clear liking for wider roads, "
    "so lanes change nothing."
)
LEARNED_TOLLS = note(
    "learned_value_of_time",
    "No value of time is given, so the change of toll is weighed as the model learned from its "
    "routes.",
)
# The model reads these through other features. The rest are a result's own figures.
_USED = {"speed_kmh", "length_m", "free_flow_s", "toll", "lanes", "capacity"}
_USED |= {"flow", "base_flow", "change", "selected_flow", "time_s", "saturation", "trips"}


def tolls_of(network: Network) -> Floats:
    return np.nan_to_num(numbers_of(network.links, "toll"))


def added_tolls(own: Network, network: Network) -> Floats:
    """Beyond those that the model's travellers already paid."""
    return tolls_of(network) - np.append(tolls_of(own), 0)[own.index_of(network.links["link_id"])]


def dislikes_tolls(city: City) -> bool:
    """Whether a model has learned to weigh a toll, and so needs no value of time."""
    return city.signs.get("toll") == -1


def columns_used(city: City) -> set[str]:
    """The names of those of a network's columns that a model may have a coefficient for."""
    return {feature.root for feature in city.features} | city.design.columns


def check_edits(editor: Editor, fitted: FittedModel, values_of_time: Floats) -> None:
    """Refuse an edit that would be applied and do nothing."""
    for found in editor.edits:
        place, values = found.edit.place, found.edit.values
        if found.edit.action == "change" and "speed_kmh" not in values:
            if editor.alters(found, "capacity"):
                raise InputError(f"{place}: {_NO_CAPACITY} {_USE_ASSIGN}")
            if editor.alters(found, "lanes") and not _prices_lanes(fitted):
                raise InputError(f"{place}: {_NO_LANES} {_USE_ASSIGN}")
        if editor.alters(found, "toll") and fitted.name == "shortest":
            raise InputError(f"{place}: {_NO_TOLLS}")
    if not dislikes_tolls(fitted.city):
        editor.require_value_of_time(values_of_time)


def require_priced(fitted: FittedModel, values_of_time: Floats) -> None:
    """Refuse another network's tolls, unless the model or a value of time can weigh them."""
    if fitted.name == "shortest":
        raise InputError(f"{option('network')}: {_NO_TOLLS}")
    if not dislikes_tolls(fitted.city) and np.isnan(values_of_time).any():
        raise InputError(
            f"{option('network')}: its tolls are not those that the model learned under, and "
            f"cannot be weighed against time. Add a {option('scenario')} file with the line "
            "value_of_time = 12, in the tolls' money an hour."
        )


def check_columns(network: Network, fitted: FittedModel, values_of_time: Floats) -> list[Finding]:
    """The same for the columns of an edited map. Others that have no effect are named."""
    own, where = fitted.city.network, option("network")
    old = own.index_of(network.links["link_id"])

    def differs(name: str) -> Flags:
        was, now = numbers_of(own.links, name)[old], numbers_of(network.links, name)
        return (old >= 0) & ~np.isnan(now) & ~np.isclose(now, np.nan_to_num(was))

    if added_tolls(own, network).any():
        require_priced(fitted, values_of_time)
    unpriced, ignored = {"capacity": _NO_CAPACITY}, []
    unpriced |= {} if _prices_lanes(fitted) else {"lanes": _NO_LANES}
    findings = []
    for name, cause in unpriced.items():
        if links := int((differs(name) & ~differs("speed_kmh")).sum()):
            text = f"The other network changes the {name} of {{links:,}} links, but {cause}"
            findings.append(caveat(f"unpriced_{name}", f"{text} {_USE_ASSIGN}", links=links))
    for column in network.links.drop(*_USED, *columns_used(fitted.city), strict=False):
        if column.dtype.is_numeric() and differs(column.name).any():
            if _CHARGE.search(column.name):
                raise InputError(
                    f'{where}: the model cannot price its column "{column.name}". If that is a '
                    "toll, name it toll; if not, remove it."
                )
            ignored.append(column.name)
    if ignored:
        text = (
            "The model has no coefficient for {columns}, which the other network changes in vain."
        )
        columns = Private(", ".join(f'"{name}"' for name in ignored), "some columns")
        findings.append(caveat("ignored_columns", text, columns=columns))
    _refuse_worded_tolls(network.links, own.links)
    return findings


def _refuse_worded_tolls(links: pl.DataFrame, own: pl.DataFrame) -> None:
    """Such as "2 EUR". OSM's yes and no are facts of the map, and no price."""
    if links.schema.get("toll") == pl.String and "toll" not in own:
        cells = links["toll"]
        worded = cells.filter(cells.str.contains(r"\d") & cells.cast(float, strict=False).is_null())
        if len(worded):
            raise InputError(f'{option("network")}: the toll "{worded[0]}" is not a plain number.')


def _prices_lanes(fitted: FittedModel) -> bool:
    return fitted.city.signs.get("extra_lane_km") == 1 or "lanes" in fitted.city.design.columns
