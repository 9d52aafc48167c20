"""From coordinates and zones to the links where trips start and end."""

from zlib import crc32

import numpy as np
import polars as pl
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from viatrace.arrays import Flags, Floats, Ints, ranges, runs_and_places, starts_of, totals
from viatrace.road.choice.exact.solution import Solution
from viatrace.road.choice.mdp import Mdp
from viatrace.road.network import Network
from viatrace.road.network.build import STRUCTURES
from viatrace.road.network.centroids import LinkSets
from viatrace.road.network.classes import MOTORWAY_RANK, class_ranks
from viatrace.road.network.places import link_lines
from viatrace.road.network.turns import Turns
from viatrace.road.routing.routes import NO_HOUR, Trips
from viatrace.road.routing.shortest import can_arrive

# A place further than this from every road is off the map.
SNAP_M = 1000.0
# Zones share this many streets, within limits for each: every one makes a loading dearer.
ALL_ZONE_LINKS, ZONE_LINKS = 6000, (12, 64)
CENTRE_M = 500.0  # the reach of a zone that is given by its centre alone
# A pair of zones has this many legs for each street's worth of its trips, and as many at least,
# unless all pairs together would then have more than ALL_LEGS.
PAIR_LEGS, ALL_LEGS = 4, 200_000
NO_FRONTAGE = "service|track|pedestrian|_link"  # classes that few trips start on
_PRIME = 2**31 - 1


class Access:
    """The links where a trip can start or end: those of the largest part of the network in which
    every link can reach every other."""

    def __init__(self, network: Network, turns: Turns) -> None:
        self.network = network
        ones = np.ones(len(turns.source))
        _, island = connected_components(turns.matrix(ones), connection="strong")
        sizes = np.bincount(island)
        # A small or one-way network may have no such part to speak of; then any link will do.
        main = (island == sizes.argmax()) | (2 * sizes.max() < len(island))
        streets = main & (class_ranks(network) < MOTORWAY_RANK)
        self.lines = link_lines(network)
        self.main = np.flatnonzero(main)
        self.streets = np.flatnonzero(streets if streets.any() else main)

    def nearest(self, xy: Floats, among: Ints) -> Ints:
        """The nearest of the given links to each place, or -1 if none is near."""
        found = np.full(len(xy), -1)
        placed = np.flatnonzero(~np.isnan(xy[:, 0]))
        tree = shapely.STRtree(self.lines[among])
        point, line = tree.query_nearest(shapely.points(xy[placed]), SNAP_M, all_matches=False)
        found[placed[point]] = among[line]
        return found

    def frontages(self) -> Ints:
        """One direction of each street that trips start on, in an order that looks random but
        follows from their ids, so that an edit elsewhere in the network changes nothing."""
        links, reverse = self.network.links, self.network.graph.reverse
        flags = [pl.col(name).cast(pl.String) == "true" for name in STRUCTURES if name in links]
        unfit = pl.any_horizontal(pl.col("road_class").str.contains(NO_FRONTAGE), *flags)
        fit = ~links.select(unfit.fill_null(False)).to_series().to_numpy()[self.streets]
        streets = self.streets[fit] if fit.any() else self.streets
        streets = streets[np.argsort(_hashes(links["link_id"].gather(streets)), kind="stable")]
        road = np.where(reverse < 0, np.arange(len(reverse)), reverse)[streets].clip(max=streets)
        return streets[np.sort(np.unique(road, return_index=True)[1])]


def has_ends(trips: Trips) -> Flags:
    """Those with a link at both ends."""
    return (trips.origin >= 0) & (trips.destination >= 0)


def node_distances(network: Network) -> csr_array:
    """Metres between neighbouring nodes, by the shorter of any two links that join them."""
    graph = network.graph
    order = np.argsort(graph.length_m)
    pairs, first = np.unique(
        graph.tail[order].astype(np.int64) << 32 | graph.head[order], return_index=True
    )
    ends = (pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32)
    return csr_array((graph.length_m[order][first] + 1e-6, ends), (graph.nodes,) * 2)


def face(mdp: Mdp, origin: Ints, destination: Ints) -> tuple[Ints, Ints]:
    """On two-way streets, the directions that make each trip about the shortest."""
    graph = mdp.network.graph
    other = np.where(graph.reverse < 0, np.arange(len(graph.reverse)), graph.reverse)
    keys, same = np.unique(origin.astype(np.int64) << 32 | destination, return_inverse=True)
    pairs = np.column_stack(np.divmod(keys, 1 << 32))
    starts = np.concatenate([pairs[:, 0], other[pairs[:, 0]]] * 2)
    ends = np.concatenate([pairs[:, 1]] * 2 + [other[pairs[:, 1]]] * 2)
    options = Trips(starts, ends, np.full(len(starts), NO_HOUR))
    # Under these costs the sums converge on any network, and one solution ranks every option.
    exits = np.diff(mdp.turns.start)[mdp.turns.source]
    utility = -np.log(exits + 0.5) - graph.length_m[mdp.turns.target] / graph.length_m.mean()
    value = np.full(len(starts), -np.inf)
    able = np.flatnonzero(can_arrive(mdp.turns, options))
    for _, rows, batch in mdp.batches(options.take(able)):
        value[able[rows]] = Solution(batch, utility).value
    best = value.reshape(4, -1).argmax(axis=0) * len(pairs) + np.arange(len(pairs))
    return starts[best][same], ends[best][same]


def zone_streets(shapes: np.ndarray, access: Access) -> LinkSets:
    """The streets that load each zone. One that is off the map has the link -1."""
    centres = shapely.bounds(shapely.centroid(shapes))[:, :2]
    streets = access.frontages()
    middles = shapely.line_interpolate_point(access.lines[streets], 0.5, normalized=True)
    tree = shapely.STRtree(middles)
    zone, street = tree.query(shapes, "contains")

    placed = np.flatnonzero(~np.isnan(centres[:, 0]))
    if len(bare := np.setdiff1d(placed, zone)):  # points, and polygons with no street
        apart_m = KDTree(np.unique(centres[placed], axis=0)).query(centres[bare], [2])[0][:, 0]
        first_m = KDTree(shapely.get_coordinates(middles)).query(centres[bare])[0]
        reach_m = np.minimum(apart_m / 2, np.clip(2 * first_m, CENTRE_M, SNAP_M))
        near, found = tree.query(shapely.points(centres[bare]), "dwithin", reach_m)
        zone, street = np.append(zone, bare[near]), np.append(street, found)
    bare = np.setdiff1d(np.arange(len(shapes)), zone)
    link = np.append(streets[street], access.nearest(centres[bare], access.streets))
    zone, street = np.append(zone, bare), np.append(street, 0 * bare)

    sizes = np.bincount(zone)
    kept = np.minimum(sizes, np.clip(ALL_ZONE_LINKS // len(shapes), *ZONE_LINKS))
    chosen = np.lexsort((street, zone))[ranges(starts_of(sizes)[:-1], kept)]
    return LinkSets(starts_of(kept), link[chosen])


def zone_legs(
    ids: pl.Series, streets: LinkSets, ends: Ints, trips: Floats
) -> tuple[Ints, Ints, Ints]:
    """The first link, last link and row of each leg, for rows between the zones `ends` (2, rows).

    A pair has more legs the more of either zone's trips it holds, so that a zone's streets are
    loaded about equally, and a full matrix stays cheap. Legs share their row's trips equally.
    """
    sizes = np.diff(streets.start)[ends]
    pair = np.unique(ends[0].astype(np.int64) << 32 | ends[1], return_inverse=True)[1]
    worth = np.zeros(len(trips))
    for zone, size in zip(ends, sizes, strict=True):
        share = totals(pair, trips)[pair] / np.maximum(totals(zone, trips)[zone], 1e-300)
        worth = np.maximum(worth, size * share)
    # Rounded, so that the order of the sums cannot change a count.
    legs = np.ceil((PAIR_LEGS * worth).round(6)).astype(np.int64)
    least = np.clip(ALL_LEGS // (pair.max() + 1), 1, PAIR_LEGS)
    legs = np.minimum(np.maximum(legs, least), sizes.max(axis=0))

    # Each pair starts from streets of its own, which look random but follow from the zones' ids.
    names = _hashes(ids)
    luck = (names[ends[0]] * 40_503 + names[ends[1]]) % _PRIME
    first, second = luck * 48_271 % _PRIME, luck**2 % _PRIME
    # Within a zone, a street is never paired with itself.
    within = first + 1 + second % np.maximum(sizes[0] - 1, 1)
    turned = first, np.where(ends[0] == ends[1], within, second)
    row, leg = runs_and_places(legs)
    origin, destination = (
        streets.start[zone[row]] + (turn[row] + leg * size[row] // legs[row]) % size[row]
        for zone, size, turn in zip(ends, sizes, turned, strict=True)
    )
    return streets.link[origin], streets.link[destination], row


def connector_legs(leaving: LinkSets, entering: LinkSets, ends: Ints) -> tuple[Ints, Ints, Ints]:
    """As `zone_legs`, with a leg for every way out and in. A trip within a zone is on no link."""
    out, into = np.diff(leaving.start)[ends[0]], np.diff(entering.start)[ends[1]]
    sizes = out * into * (ends[0] != ends[1])
    row, leg = runs_and_places(np.maximum(sizes, 1))
    places = np.divmod(leg, np.maximum(into, 1)[row])
    origin, destination = (
        np.append(side.link, -1)[np.where(sizes[row] > 0, side.start[zone[row]] + place, -1)]
        for side, zone, place in zip((leaving, entering), ends, places, strict=True)
    )
    return origin, destination, row


def _hashes(ids: pl.Series) -> Ints:
    """Unlike Polars's own, these are the same in every version."""
    return np.array([crc32(name.encode()) ** 3 % _PRIME for name in ids.to_list()], np.int64)
