"""A sample's trips, spread over the trips like them that it happened to miss."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from viatrace.arrays import Floats, Ints, totals
from viatrace.road.assignment.places import node_distances
from viatrace.road.network import Network
from viatrace.road.network.classes import class_ranks
from viatrace.road.network.turns import Turns
from viatrace.road.routing.routes import Trips
from viatrace.road.routing.shortest import can_arrive

# Each row makes every loading dearer, so a large sample, which needs fewer copies, gets fewer.
ALL_COPIES, MOST_COPIES = 16_000, 32
PARTNERS = 8  # the most similar trips, whose ends a copy may borrow
# An end moves to a link that is no further than this many other ends of the sample.
NEIGHBOURS, MOST_LINKS = 3, 64
LANDMARKS = 20


class PairCopies(NamedTuple):
    """The sample's own pairs come first."""

    origin: Ints
    destination: Ints
    parent: Ints  # the pair of the sample that each stands for
    share: Floats  # of its trips, in proportion to its other copies'


def link_ends(network: Network) -> Floats:
    """(2, links, 2) where each link begins and ends, in metres.

    A network with no geometry is laid out by its distances (de Silva and Tenenbaum 2004).
    """
    if network.shapes is not None:
        ends = network.shapes.ends()
        return np.stack([ends.real, ends.imag], axis=-1)
    roads, tail, head = node_distances(network), network.graph.tail, network.graph.head
    marks = np.unique(np.linspace(0, roads.shape[0] - 1, LANDMARKS).astype(np.int64))
    apart = dijkstra(roads, directed=False, indices=marks)
    squared = np.minimum(apart, apart[np.isfinite(apart)].max()) ** 2
    squared -= squared[:, marks].mean(axis=1, keepdims=True)
    squared -= squared.mean(axis=0)
    spread, axes = np.linalg.eigh(-squared[:, marks] / 2)
    xy = -squared.T @ axes[:, -2:] / np.sqrt(4 * np.maximum(spread[-2:], 1e-9))
    return np.array([xy[tail], xy[head]])


def link_likeness(network: Network, ends: Floats) -> Floats:
    """(links, 5) points that are near for links of like place, heading and class."""
    course, block_m = ends[1] - ends[0], np.median(network.graph.length_m)
    heading = course / np.maximum(np.hypot(*course.T), 1e-9)[:, None]
    return np.column_stack([ends.mean(axis=0), block_m * heading, block_m * class_ranks(network)])


def moved_copies(
    points: Floats,
    origin: Ints,
    destination: Ints,
    seen: Floats,
    turns: Turns,
    rng: np.random.Generator,
) -> PairCopies:
    """Copies of pairs of links, whose ends may move to like links nearby. An end that the sample
    has `seen` often, such as a station or a road into town, hardly ever does."""
    parent, tree = _parents(len(seen)), KDTree(points)
    starts, ends = (_moved(tree, of, seen, of[parent], rng) for of in (origin, destination))
    able = can_arrive(turns, Trips(starts, ends, np.zeros(len(parent)))) & (starts != ends)
    own = np.arange(len(seen))
    parent = np.append(own, parent[able])
    starts, ends = np.append(origin, starts[able]), np.append(destination, ends[able])
    return PairCopies(starts, ends, parent, np.ones(len(parent)))


def paired_copies(
    points: Floats, origin: Ints, destination: Ints, seen: Floats, rng: np.random.Generator
) -> PairCopies:
    """Copies of pairs of zones. Each keeps one end, and takes the other from a like pair, so that
    empty pairs are filled and the zones' totals stay about as they were."""
    parent, ends = _parents(len(seen)), np.array([origin, destination])
    copies, both = ends[:, parent], np.hstack([*points[ends]])
    like = KDTree(both).query(both, range(1, min(PARTNERS + 1, len(seen)) + 1))[1]
    partner = like[parent, rng.integers(like.shape[1], size=len(parent))]
    side = rng.integers(2, size=len(parent))
    copies[side, np.arange(len(parent))] = ends[side, partner]
    given = _discount(seen) / seen
    share = np.append(1 - given, given[parent] * len(seen) / max(len(parent), 1))
    origin, destination = np.hstack([ends, copies])
    return PairCopies(origin, destination, np.append(np.arange(len(seen)), parent), share)


def _parents(pairs: int) -> Ints:
    return np.tile(np.arange(pairs), min(ALL_COPIES // pairs, MOST_COPIES))


def _discount(seen: Floats) -> float:
    """What each thing seen gives up to those unseen, as a part of one trip (Ney et al. 1994)."""
    once, twice = (seen == 1).sum(), (seen == 2).sum()
    return float(once / (once + 2 * twice + 1))


def _moved(tree: KDTree, sample: Ints, seen: Floats, ends: Ints, rng: np.random.Generator) -> Ints:
    places, place = np.unique(sample, return_inverse=True)
    visits, points = totals(place, seen), tree.data[places]
    reach = KDTree(points).query(points, [min(NEIGHBOURS + 1, len(places))])[0]
    apart, near = tree.query(points, range(1, min(MOST_LINKS, tree.n) + 1))
    place = np.searchsorted(places, ends)
    other = near[place, rng.integers((apart <= reach).sum(axis=1)[place])]
    return np.where(rng.random(len(ends)) < _discount(visits) / visits[place], other, ends)
