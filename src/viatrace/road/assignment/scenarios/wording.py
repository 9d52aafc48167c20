"""An edit in words, from figures and the map's names alone."""

import polars as pl

from viatrace.arrays import Ints
from viatrace.io.results.wording import listed, name_key
from viatrace.road.assignment.hours import spell_hours
from viatrace.road.assignment.scenarios.file import Edit
from viatrace.road.network import Network

MOST_NAMED = 3
_VALUES = {
    "lanes": "{:g} lanes",
    "speed_kmh": "{:g} km/h",
    "capacity": "a capacity of {:,.0f} an hour",
    "toll": "a toll of {:,.10g}",
}


def describe_edit(edit: Edit, links: Ints, onto: Ints, network: Network) -> str:
    """Such as "closing High Street from 07:00 to 10:00"."""
    values = [text.format(edit.values[key]) for key, text in _VALUES.items() if key in edit.values]
    stated = listed(["1 lane" if value == "1 lanes" else value for value in values])
    place = _name_links(network, links)
    place += f" {edit.values['direction']}bound" if "direction" in edit.values else ""
    if edit.action == "add":
        row = network.links.row(int(links[0]), named=True)
        kind = f"{'one-way ' * (len(links) == 1)}{row['road_class'].replace('_', ' ')}"
        kind += " road" * (not kind.endswith(("cycleway", "footway", "path", "street", "steps")))
        text = f"adding {row['length_m']:,.0f} m of {kind}" + f" with {stated}" * bool(stated)
    elif edit.action == "close":
        text = f"closing {place}"
    elif edit.action == "change":
        text = f"setting {stated} on {place}"
    else:
        turns = "the turn" if len(links) == 1 else f"{len(links):,} turns"
        verb = "banning" if edit.action == "ban" else "allowing"
        text = f"{verb} {turns} from {place} into {_name_links(network, onto)}"
    return text if edit.minutes is None else f"{text} from {spell_hours(edit.minutes)}"


def _name_links(network: Network, links: Ints) -> str:
    """Whole streets by name, and otherwise how many links, and of what."""
    rows = network.links[sorted(set(links.tolist()))]
    count = "1 link" if len(rows) == 1 else f"{len(rows):,} links"
    if "name" not in rows or not rows["name"].count():
        return count
    key = name_key(pl.col("name"))
    spelt = rows.drop_nulls("name").filter(key.is_first_distinct())
    streets = spelt["name"].cast(pl.String)
    if len(streets) > MOST_NAMED:
        return f"{count} of {len(streets):,} streets"
    named = listed([*streets, *["unnamed roads"] * rows["name"].has_nulls()])
    whole = len(network.links.select(key).join(spelt.select(key), "name", "semi")) == len(rows)
    return named if whole and not rows["name"].has_nulls() else f"{count} of {named}"
