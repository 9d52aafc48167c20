"""For generated traces: when and where vehicles go, and how fast the roads let them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.errors import InputError
from viatrace.jit import hot, kernel
from viatrace.progress import track
from viatrace.road.network.arrays import Network
from viatrace.road.network.turns import Turns
from viatrace.road.routing.dijkstra import Tree, cost_to, explore, new_tree, path_to
from viatrace.road.routing.routes import Routes
from viatrace.road.traces.fleet import Fleet

PEAK_HOURS = 8.0, 18.0
PEAK_WIDTH_H = 1.2
MOST_SLOWING = 0.7
JAM_WAVELENGTH_M = 2500.0
# A destination lies at least this share of the way to the farthest link in range.
SHORTEST_SHARE = 0.25
TRIES = 200
ENDS_TRIED = 500  # from one origin, for a path that makes a marked turn
SPARE_WINDOWS = 10_000  # so that trips on a small map seldom share a perturbation
_ANY = np.empty(0, np.bool_)


class _Ask(NamedTuple):
    origin: int
    limit_m: float
    chance: float  # picks the destination


def _peak(hour: Floats) -> Floats:
    return np.exp(-0.5 * ((hour[:, None] - np.array(PEAK_HOURS)) / PEAK_WIDTH_H) ** 2).sum(1)


def draw_departures(trips: int, rng: np.random.Generator) -> Floats:
    """Hours of the day, to the second, from 06:00 to 23:00, twice as dense in the peaks."""
    hours = np.arange(6, 23)
    weight = 1 + _peak(hours + 0.5)
    return rng.choice(hours, trips, p=weight / weight.sum()) + rng.integers(0, 3600, trips) / 3600


def congested_speeds(network: Network, rng: np.random.Generator) -> Floats:
    """(24, links) km/h. In the peaks, patches of the city slow down, and main roads most."""
    assert network.shapes is not None
    free_kmh = network.links["speed_kmh"].to_numpy()
    if network.profile.active:
        return np.tile(free_kmh, (24, 1))
    x, y = (axis[network.shapes.start[:-1]] for axis in (network.shapes.x, network.shapes.y))
    waves = rng.normal(0, 2 * np.pi / JAM_WAVELENGTH_M, (2, 8))
    field = np.sin(np.stack([x, y], 1) @ waves + rng.uniform(0, 2 * np.pi, 8)).sum(1)
    slowing = MOST_SLOWING * np.minimum(free_kmh / 50, 1) / (1 + np.exp(-1.5 * field))
    return free_kmh * (1 - slowing * _peak(np.arange(24) + 0.5)[:, None])


def link_costs(network: Network, fleet: Fleet) -> Floats:
    """What each link costs a fleet's drivers, in metres. A map's tastes are always the same."""
    graph, links = network.graph, network.links
    by_time = fleet.quickest or network.profile.active
    cost = graph.free_s * network.profile.motion.reference_ms if by_time else graph.length_m
    if not fleet.tastes:
        return cost
    names = [name for name in ("name", "source_id") if name in links]
    street = links.select(pl.coalesce(names).rank("dense")).to_series().to_numpy()
    return cost * np.random.default_rng(0).lognormal(0, fleet.tastes, street.max() + 1)[street]


class Router:
    """Draws shortest paths between random links, each under its own perturbation of the costs.

    Paths begin and end on the first `origins` links. One is empty if none could be found.
    """

    def __init__(
        self,
        network: Network,
        turns: Turns,
        cost: Floats,
        fleet: Fleet,
        rng: np.random.Generator,
        origins: int,
    ) -> None:
        self.graph, self.turns, self.cost, self.rng = network.graph, turns, cost, rng
        self.origins, self.longest_m = origins, fleet.longest_km * 1000.0
        self.tree = new_tree(turns)
        # Each trip reads its own window of one long draw, which costs far less than a draw each.
        noise = rng.standard_normal(2 * len(cost) + SPARE_WINDOWS)
        self.factors = np.maximum(1 + fleet.perturbation * noise, 0.1)
        self.path = np.empty(len(cost) + 1, np.int32)

    def draw(self, marked: Flags | None = None) -> Ints:
        """A path; one that makes a `marked` turn, away from its ends, if those are given."""
        for _ in range(TRIES):
            path = self._from(int(self.rng.integers(self.origins)), self.longest_m, marked)
            if len(path):
                break
        return path

    def past_waypoint(self) -> Ints:
        """Two paths end to end, which use no street twice."""
        for _ in range(TRIES):
            if len(path := self._from(int(self.rng.integers(self.origins)), self.longest_m / 2)):
                onward = self._from(int(path[-1]), self.longest_m / 2)[1:]
                again = np.isin(onward, path) | np.isin(self.graph.reverse[onward], path)
                if len(onward) and not again.any():
                    return np.concatenate([path, onward])
        return path[:0]

    def _from(self, origin: int, limit_m: float, marked: Flags | None = None) -> Ints:
        window = self.rng.integers(len(self.cost) + SPARE_WINDOWS)
        cost = self.cost * self.factors[window : window + len(self.cost)]
        ask, wanted = _Ask(origin, limit_m, self.rng.random()), _ANY if marked is None else marked
        size = _draw_path(self.turns, self.graph.reverse, cost, wanted, ask, self.tree, self.path)
        path = self.path[:size].copy()
        return path if size and path[-1] < self.origins else path[:0]


def draw_paths(network: Network, hour: Floats, fleet: Fleet, rng: np.random.Generator) -> Routes:
    """A lawful path for each departure."""
    lawful, cost = network.graph.lawful_turns(), link_costs(network, fleet)
    router, paths = Router(network, lawful, cost, fleet, rng, len(network)), []
    for _ in track(hour, "Drawing routes"):
        paths.append(router.draw())
        if not len(paths[-1]):
            raise InputError("The network's links do not join into routes. Check their node ids.")
    return Routes.from_lists(paths, hour)


@kernel
def _draw_path(
    turns: Turns, reverse: Ints, cost: Floats, marked: Flags, ask: _Ask, tree: Tree, path: Ints
) -> int:
    """Write a path to a random link that is far enough away. Return its size, or 0 if none is."""
    origin = ask.origin
    explore(turns, cost, origin, -1, ask.limit_m, tree)
    farthest, choices = 0.0, 0
    for link in range(len(cost)):
        if cost_to(tree, link) < np.inf:
            farthest = max(farthest, cost_to(tree, link))
    for link in range(len(cost)):
        far_enough = SHORTEST_SHARE * farthest < cost_to(tree, link) < np.inf
        # A route that begins or ends by turning round cannot be told from its GPS.
        if far_enough and link != origin and tree.links[link].previous != reverse[link]:
            path[choices] = link
            choices += 1
    for end in path[:choices][int(ask.chance * choices) :: choices // ENDS_TRIED + 1].copy():
        count = 1 + path_to(tree, end, path[1:])
        path[0] = origin
        if not len(marked) or _makes_marked_turn(turns, marked, path[2 : count - 2]):
            return count if path[1] != reverse[origin] else 0
    return 0


@hot
def _makes_marked_turn(turns: Turns, marked: Flags, path: Ints) -> bool:
    for place in range(len(path) - 1):
        for turn in range(turns.start[path[place]], turns.start[path[place] + 1]):
            if marked[turn] and turns.target[turn] == path[place + 1]:
                return True
    return False
