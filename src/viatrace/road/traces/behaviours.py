"""For generated traces: what real drivers do that a map does not foresee."""

from typing import NamedTuple

import numpy as np
import polars as pl
import shapely
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from viatrace.arrays import Flags, Floats
from viatrace.io.tables.geometry import wkb_of
from viatrace.road.network import Network
from viatrace.road.network.build import rebuilt
from viatrace.road.network.contraflow import reversible, with_contraflow
from viatrace.road.network.places import link_lines
from viatrace.road.routing.routes import Routes
from viatrace.road.traces.demand import Router, link_costs
from viatrace.road.traces.fleet import Fleet

# A driver goes against a one-way, or off the road, only to save this much more than its length.
RELUCTANCE_M = 40.0
WRONG_WAY_KMH = 55.0  # nobody goes against a faster road
SHORTCUT_M, SHORTCUT_KMH = (70.0, 250.0), 15.0
SHORTCUT_SAVES = 2.0  # the way round by road is at least this many times as long
CLEAR_M = 25.0  # from its middle to any road
MOST_SHORTCUTS, SHORTCUT_TRIALS = 200, 4000


class HardTrips(NamedTuple):
    network: Network  # the map's links, then those that only hard trips take
    routes: Routes
    behaviour: pl.Series  # (trips,) null for an ordinary one
    off_road: Flags  # (links,)


def make_hard(
    network: Network, routes: Routes, fleet: Fleet, rng: np.random.Generator
) -> HardTrips:
    """Give a share of the trips one behaviour each, among those that the map has room for."""
    behaviour = pl.Series("behaviour", [None] * len(routes), pl.String)
    if not fleet.hard:
        return HardTrips(network, routes, behaviour, np.zeros(len(network), np.bool_))
    own, cost = len(network), link_costs(network, fleet)
    if "wrong_way" in fleet.behaviours:
        one_way = reversible(network)
        slow = network.links["speed_kmh"].to_numpy()[one_way] <= WRONG_WAY_KMH
        network = with_contraflow(network, one_way[slow])
    against = len(network)
    if "shortcut" in fleet.behaviours:
        network = _with_shortcuts(network, own, rng)
    graph, link = network.graph, np.arange(len(network))
    cost = np.concatenate([cost, graph.length_m[own:] + RELUCTANCE_M])
    off_road, onto = link >= against, graph.turns.target
    # The turns that show each behaviour, and that only its trips may make.
    shows = {
        "wrong_way": (onto >= own) & ~off_road[onto],
        "shortcut": off_road[onto],
        "banned_turn": graph.turn_banned,
    }
    closed = np.any(list(shows.values()), axis=0)
    shows["tunnel"] = network.tunnels[onto] & ~closed
    possible = [name for name in fleet.behaviours if name not in shows or shows[name].any()]
    hard = np.flatnonzero(rng.random(len(routes)) < fleet.hard) if possible else link[:0]
    paths = np.split(routes.links, routes.start[1:-1])
    for k, name in enumerate(possible):
        trips = hard[k :: len(possible)]
        if name != "long_stop":
            marked = shows.get(name, np.zeros_like(closed))
            shut = closed & ~(marked & (name != "wrong_way" or ~graph.turn_back))
            router = Router(network, graph.turns.without(shut), cost, fleet, rng, own)
            for done, trip in enumerate(trips):
                path = router.past_waypoint() if name == "waypoint" else router.draw(marked[~shut])
                if not len(path):  # it is on no driver's way
                    trips = trips[:done]
                    break
                paths[trip] = path
        behaviour.scatter(trips, name)
    return HardTrips(network, Routes.from_lists(paths, routes.hour), behaviour, off_road)


def _with_shortcuts(network: Network, own: int, rng: np.random.Generator) -> Network:
    """Add straight ways over open ground, such as car parks, between junctions of its own links."""
    graph, links = network.graph, network.links
    assert network.shapes is not None and network.projection is not None
    place = np.zeros(graph.nodes, complex)
    place[graph.tail], place[graph.head] = network.shapes.ends()
    leaving = np.zeros(len(place), np.int64)  # a link that leaves each node, to name it by
    leaving[graph.tail[:own]] = np.arange(own)
    nodes = np.unique(graph.tail[:own])
    xy = np.column_stack([place[nodes].real, place[nodes].imag])
    first = rng.choice(len(nodes), SHORTCUT_TRIALS)
    aim = xy[first] + rng.uniform(-SHORTCUT_M[1], SHORTCUT_M[1], (len(first), 2))
    a, b = np.unique(np.sort([nodes[first], nodes[KDTree(xy).query(aim)[1]]], axis=0), axis=1)
    apart_m, middle = np.abs(place[a] - place[b]), (place[a] + place[b]) / 2
    tree = shapely.STRtree(link_lines(network)[:own])
    crossed = tree.query(shapely.points(middle.real, middle.imag), "dwithin", CLEAR_M)[0]
    fit = (apart_m > SHORTCUT_M[0]) & (apart_m < SHORTCUT_M[1])
    fit[crossed] = False
    roads = csr_array(
        (graph.length_m[:own], (graph.tail[:own], graph.head[:own])), (len(place),) * 2
    )

    def saves(k: int) -> bool:
        limit_m = SHORTCUT_SAVES * apart_m[k]
        return bool(np.isinf(dijkstra(roads, False, a[k], limit=limit_m)[b[k]]))

    kept = list(filter(saves, rng.permutation(np.flatnonzero(fit))[: 2 * MOST_SHORTCUTS]))
    kept = kept[:MOST_SHORTCUTS]
    ends = np.array([[*a[kept], *b[kept]], [*b[kept], *a[kept]]], np.int64)
    if not ends.size:
        return network
    degrees: Floats = np.stack(network.projection.to_degrees(place[ends].real, place[ends].imag), 2)
    added = pl.DataFrame(
        {
            "link_id": [f"shortcut {k}" for k in range(ends.shape[1])],
            "from_node": links["from_node"].gather(leaving[ends[0]]),
            "to_node": links["from_node"].gather(leaving[ends[1]]),
            "speed_kmh": min(SHORTCUT_KMH, network.profile.unknown_kmh),
            "geometry": wkb_of(shapely.linestrings(degrees.swapaxes(0, 1))),
        }
    )
    return rebuilt(network, pl.concat([links, added], how="diagonal_relaxed"), network.bans())
