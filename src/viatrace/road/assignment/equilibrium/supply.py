"""Supply: each link's capacity, and how its time grows with its flow."""

import re
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats
from viatrace.errors import option
from viatrace.io.results import Finding, Private, caveat, note
from viatrace.road.network import Network
from viatrace.road.network.capacity import hourly_capacity, stated_numbers

# The curve of the US Bureau of Public Roads, for links that state none.
ALPHA, BETA = 0.15, 4.0
_LOOKS_LIKE = {
    "capacity": r"(?i)^(?!capacity$)(.*capacit|(.*_)?cap(_|$))",
    "free_flow_min": r"(?i)free.?flow.?time|fftt|ff_?time",
}


class Supply(NamedTuple):
    """time = empty_s + delay_s * ((load + background) / capacity) ** beta

    Loads, background and capacity are in car equivalents over the period of the demand.
    """

    empty_s: Floats  # (links,) with no traffic
    delay_s: Floats  # what is added at capacity
    capacity: Floats  # infinite on a link that never fills
    beta: Floats
    background: Floats
    toll: Floats  # money a vehicle

    def saturation(self, load: Floats) -> Floats:
        return (np.maximum(load, 0.0) + self.background) / self.capacity

    def time_s(self, load: Floats) -> Floats:
        return self.empty_s + self.delay_s * self.saturation(load) ** self.beta

    def slope(self, load: Floats) -> Floats:
        """Seconds more for each further car."""
        rising = self.saturation(load) ** np.maximum(self.beta - 1, 0.0)
        return self.delay_s * self.beta * rising / self.capacity


def supply_of(network: Network, hours: float = 1.0) -> Supply:
    """The links' own `capacity`, `alpha`, `beta`, `toll` and `background`, or else the usual.

    Capacity and background are stated for an hour, and the demand is for `hours`.
    """
    free_s = network.graph.free_s
    alpha, beta, toll, background = (
        stated_numbers(network, name, usual)
        for name, usual in (("alpha", ALPHA), ("beta", BETA), ("toll", 0.0), ("background", 0.0))
    )
    capacity = hourly_capacity(network) * hours
    return Supply(free_s, alpha * free_s, capacity, beta, background * hours, toll)


def supply_notes(network: Network, *, scenario: bool) -> list[Finding]:
    """How many capacities are assumed, and any column that seems to state what was not read."""
    findings, stated = [], stated_numbers(network, "capacity", 0.0) > 0
    for ours, pattern in _LOOKS_LIKE.items():
        unread = (n for n in network.links.columns if re.search(pattern, n) and n != "free_flow_s")
        if (name := next(unread, None)) and not (ours == "capacity" and stated.any()):
            fix = Private(f' To use "{name}", give {option("columns", {ours: name})}.')
            what = "capacities" if ours == "capacity" else "free-flow times"
            text = "A column of the network may hold {what}, and is not used.{fix}"
            findings.append(caveat("supply_unread", text, what=what, fix=fix))
    if not stated.all() and (assumed := int((~stated & ~network.connectors).sum())):
        text = "all links" if not stated.any() else "{assumed:,} of {links:,} links"
        text = f"The capacities of {text} are assumed from their class and lanes."
        if scenario:
            text += (
                " The cost depends on those of the roads that gain or lose traffic, and no "
                "interval holds their doubt: state them in a capacity column."
            )
        findings.append(note("assumed_capacity", text, assumed=assumed, links=len(network)))
    return findings
