"""Streets whose sidewalks are drawn as ways of their own, which few maps say in a tag.

Walkers are then on those ways. The street stays open, since sidewalks often fail to join up.
"""

from dataclasses import replace

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import run_of
from viatrace.road.network.arrays import Network
from viatrace.road.network.profiles.active import ROADS, SIDEPATH_SHARE
from viatrace.road.network.profiles.foot import CARRIAGEWAY, WALKING_KMH

BESIDE_M = 14.0  # from the middle of a wide street to its sidewalk
PARALLEL = np.cos(np.radians(20))
FLANKED_SHARE = 0.6  # of a street's length
_SHARED = "service", "living_street"  # where people do walk in the road
_FOOTWAYS = ["footway", "cycleway", "path", "pedestrian"]


def with_carriageways(network: Network) -> Network:
    """Give the facility and speed of a carriageway to the streets that a footway runs beside."""
    links, shapes, graph = network.links, network.shapes, network.graph
    assert shapes is not None
    streets, footways = (
        links["road_class"].is_in(classes).fill_null(False).to_numpy() & ~network.tunnels
        for classes in ([name for name in ROADS if name not in _SHARED], _FOOTWAYS)
    )
    link, place = run_of(shapes.start), shapes.x + 1j * shapes.y
    step, within = np.diff(place), link[1:] == link[:-1]
    street, path = (
        np.flatnonzero(within & kind[link[1:]] & (step != 0)) for kind in (streets, footways)
    )
    ends = np.stack([place[path], place[path + 1]], axis=1)
    tree = shapely.STRtree(shapely.linestrings(ends.real, ends.imag))
    middle = place[street] + step[street] / 2
    at, near = tree.query(shapely.points(middle.real, middle.imag), "dwithin", BESIDE_M)
    along, beside = street[at], path[near]
    parallel = np.abs(np.cos(np.angle(step[along] * step[beside].conj()))) > PARALLEL
    # Abreast of the street, and not merely carrying on from its end.
    share = ((middle[at] - place[beside]) / step[beside]).real
    flanked = np.unique(along[parallel & (share >= 0) & (share <= 1)])
    flanked_m = np.bincount(link[flanked], np.abs(step[flanked]), len(links))
    found = pl.when(pl.Series(flanked_m > FLANKED_SHARE * shapes.drawn_m()))
    slowed = pl.col("speed_kmh").clip(None, SIDEPATH_SHARE * WALKING_KMH)
    links = links.with_columns(
        speed_kmh=found.then(slowed).otherwise("speed_kmh"),
        facility=found.then(pl.lit(CARRIAGEWAY)).otherwise("facility"),
    )
    free_s = graph.length_m / links["speed_kmh"].to_numpy() * 3.6
    return replace(network, links=links, graph=graph._replace(free_s=free_s))
