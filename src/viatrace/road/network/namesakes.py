"""Streets in different places that share a name."""

import numpy as np
from scipy.spatial import KDTree

from viatrace.arrays import Ints
from viatrace.errors import InputError, option
from viatrace.road.network.arrays import Network
from viatrace.road.network.junctions import components

# One street may be broken for this long by a square, a bridge or a stretch with no name.
GAP_M = 500.0
MOST_LISTED = 12


def one_street(network: Network, links: Ints, given: str, which: str | None, keyword: str) -> Ints:
    """Of the links that share a name, those of the street numbered `which`, or of the only one."""
    streets = _streets(network, links)
    if which is None and len(streets) == 1:
        return links
    if which is not None and 1 <= int(which) <= len(streets):
        return streets[int(which) - 1]
    name = given if which is None else given.rpartition("#")[0].strip()
    lines = [
        f'  "{name} #{number}": {_described(network, street)}'
        for number, street in enumerate(streets[:MOST_LISTED], 1)
    ]
    lines += [f"  and {len(streets) - MOST_LISTED} shorter ones"] * (len(streets) > MOST_LISTED)
    count = "one street" if len(streets) == 1 else f"{len(streets)} separate streets"
    raise InputError(
        f'{option(keyword)}: "{name}" is the name of {count}. Give one of these names, or '
        f'"{name} #all".\n' + "\n".join(lines)
    )


def _streets(network: Network, links: Ints) -> list[Ints]:
    """The links of each street, the longest first."""
    if network.shapes is None:
        return [links]
    ends = network.shapes.ends()[:, links].ravel()
    tree = KDTree(np.column_stack([ends.real, ends.imag]))
    near = tree.query_pairs(GAP_M, output_type="ndarray") % len(links)
    street = components(len(links), *near.T)
    found = [links[street == number] for number in np.unique(street)]
    return sorted(found, key=lambda rows: -_road_m(network, rows))


def _road_m(network: Network, links: Ints) -> float:
    """A two-way road counts once."""
    graph = network.graph
    return float((graph.length_m[links] / (1 + (graph.reverse[links] >= 0))).sum())


def _described(network: Network, links: Ints) -> str:
    text = f"{_road_m(network, links):,.0f} m"
    if len(classes := network.links["road_class"].gather(links).drop_nulls()):
        text += f" of {classes.mode().sort()[0]} road"
    if network.shapes is None or network.projection is None:
        return text
    places = network.shapes.ends()[0, links]
    middle = places[np.abs(places - places.mean()).argmin()]
    lon, lat = network.projection.to_degrees(middle.real, middle.imag)
    return f"{text}, at latitude {lat:.4f}, longitude {lon:.4f}"
