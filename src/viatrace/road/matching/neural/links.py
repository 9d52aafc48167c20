"""The roads as the networks see them: each link's features, and its neighbours."""

import numpy as np

from viatrace.arrays import Flags, Floats, starts_of
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.neural.evidence import NEIGHBOURS, LinkGraph
from viatrace.road.matching.neural.traces import Places

# Typical values, which bring the features near 1.
USUAL_LINK_M, TOP_CLASS_MS = 80.0, 33.0


def describe_links(roads: Roads) -> LinkGraph:
    """The paper's eight features of each link. Its speed stands for its class."""
    graph, count, (tail, head) = roads.graph, len(roads.links), roads.shapes.ends()
    bearing = np.angle(head - tail)
    features = np.stack(
        [
            *on_map(roads, tail),
            *on_map(roads, head),
            np.log((roads.links["length_m"] + 5) / USUAL_LINK_M),
            np.sin(bearing),
            np.cos(bearing),
            np.minimum(roads.links["speed_ms"] / TOP_CLASS_MS, 1),
        ],
        axis=1,
    ).astype(np.float32)
    # Each link is its own neighbour too, so that none has an empty neighbourhood.
    link = np.concatenate([graph.turns.source, graph.turns.target, np.arange(count)])
    other = np.concatenate([graph.turns.target, graph.turns.source, np.arange(count)])
    # A way against a one-way street is nobody else's neighbour.
    kept = (other < roads.lawful_links) | (link == other)
    link, other = link[kept], other[kept]
    # Neighbours are taken evenly from each link's own.
    sizes = np.bincount(link)
    taken = starts_of(sizes)[:-1, None] + np.arange(NEIGHBOURS) * sizes[:, None] // NEIGHBOURS
    neighbours = other[np.argsort(link, kind="stable")][taken]
    return LinkGraph(features, features[neighbours].mean(1), neighbours)


def ends_at_junction(roads: Roads) -> Flags:
    """(links,) whether there are several lawful ways on."""
    return roads.graph.ways_on(roads.lawful_links) > 1


def on_map(roads: Roads, place: Places) -> tuple[Floats, Floats]:
    """Coordinates from 0 to 1 across the network."""
    x, y = roads.shapes.x, roads.shapes.y
    return (
        np.clip((place.real - x.min()) / max(np.ptp(x), 1), 0, 1),
        np.clip((place.imag - y.min()) / max(np.ptp(y), 1), 0, 1),
    )
