"""For generated traces: when and where vehicles go, and how fast the roads let them."""

import numpy as np

from viatrace.arrays import Floats, Ints, starts_of
from viatrace.errors import InputError
from viatrace.jit import kernel
from viatrace.progress import track
from viatrace.road.network.arrays import Network
from viatrace.road.network.turns import Turns
from viatrace.road.routing.dijkstra import Tree, cost_to, explore, new_tree, path_to
from viatrace.road.routing.routes import Routes

PERTURBATION = 0.1  # η of equation 1
PEAK_HOURS = 8.0, 18.0
PEAK_WIDTH_H = 1.2
MOST_SLOWING = 0.7
JAM_WAVELENGTH_M = 2500.0
TOWN_MS = 40 / 3.6
# A destination lies at least this share of the way to the farthest link in range.
SHORTEST_SHARE = 0.25
TRIES = 200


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
    x, y = (axis[network.shapes.start[:-1]] for axis in (network.shapes.x, network.shapes.y))
    waves = rng.normal(0, 2 * np.pi / JAM_WAVELENGTH_M, (2, 8))
    field = np.sin(np.stack([x, y], 1) @ waves + rng.uniform(0, 2 * np.pi, 8)).sum(1)
    free_kmh = network.links["speed_kmh"].to_numpy()
    slowing = MOST_SLOWING * np.minimum(free_kmh / 50, 1) / (1 + np.exp(-1.5 * field))
    return free_kmh * (1 - slowing * _peak(np.arange(24) + 0.5)[:, None])


def draw_paths(
    network: Network,
    hour: Floats,
    longest_m: float,
    quickest: bool,
    rng: np.random.Generator,
    perturbation: float = PERTURBATION,
) -> Routes:
    """Shortest paths between random links, each under its own perturbation of the costs."""
    graph, lawful = network.graph, network.graph.lawful_turns()
    tree = new_tree(lawful)
    plain = graph.free_s * TOWN_MS if quickest else graph.length_m
    # Each trip reads its own window of one long draw, which costs far less than a draw each.
    factors = np.maximum(1 + perturbation * rng.standard_normal(2 * len(plain) + 10_000), 0.1)
    path, paths = np.empty(len(plain) + 1, np.int32), []
    for _ in track(hour, "Drawing routes"):
        for _ in range(TRIES):
            origin, window = rng.integers(len(plain)), rng.integers(len(plain) + 10_000)
            cost = plain * factors[window : window + len(plain)]
            count = _draw_path(
                lawful, graph.reverse, cost, int(origin), longest_m, rng.random(), tree, path
            )
            if count:
                break
        else:
            raise InputError("The network's links do not join into routes. Check their node ids.")
        paths.append(path[:count].copy())
    return Routes(starts_of(np.array([len(p) for p in paths])), np.concatenate(paths), hour)


@kernel
def _draw_path(
    turns: Turns,
    reverse: Ints,
    cost: Floats,
    origin: int,
    limit: float,
    chance: float,
    tree: Tree,
    path: Ints,
) -> int:
    """Write a path to a random link that is far enough away. Return its size, or 0 if none is."""
    explore(turns, cost, origin, -1, limit, tree)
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
    if not choices:
        return 0
    count = 1 + path_to(tree, path[int(chance * choices)], path[1:])
    path[0] = origin
    return count if path[1] != reverse[origin] else 0
