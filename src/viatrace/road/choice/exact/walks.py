"""Routes under a solved recursive logit: drawn at random, or the likeliest.

With z = G[:, destination], a driver on link a takes link b with probability M[a, b] z[b] / z[a].
A walk touches few links, so z is computed only where it is asked for.
"""

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.road.choice.exact.cost_to_go import Columns, Shortcuts, aim, reach
from viatrace.road.choice.exact.pattern import Pattern
from viatrace.road.network.turns import Turns
from viatrace.road.routing.dijkstra import Tree, append_route, offer, plant, settle, with_room


@kernel
def draw_walks(
    turns: Turns,
    weight: Floats,
    pattern: Pattern,
    shortcuts: Shortcuts,
    origin: Ints,
    destination: Ints,
    column: Columns,
    seed: int,
) -> tuple[Ints, Ints]:
    """One random route per trip. Trips to the same destination should be adjacent."""
    np.random.seed(seed)  # noqa: NPY002 (numba keeps this generator per thread)
    start = np.empty(len(origin) + 1, np.int64)
    links: Ints = np.empty(len(origin), np.int32)
    start[0] = used = 0
    for trip in range(len(origin)):
        aim(pattern, shortcuts, column, 0, destination[trip])
        link = origin[trip]
        while True:
            links = with_room(links, used + 1)
            links[used] = link
            used += 1
            if link == destination[trip]:
                break
            left = np.random.random() * _value(pattern, shortcuts, column, link)  # noqa: NPY002
            for turn in range(turns.start[link], turns.start[link + 1]):
                share = weight[turn] * _value(pattern, shortcuts, column, turns.target[turn])
                if share > 0.0 and left >= 0.0:
                    link = turns.target[turn]
                    left -= share
        start[trip + 1] = used
    return start, links[:used]


@kernel
def likeliest_walks(
    turns: Turns,
    weight: Floats,
    pattern: Pattern,
    shortcuts: Shortcuts,
    origin: Ints,
    destination: Ints,
    column: Columns,
    tree: Tree,
) -> tuple[Ints, Ints]:
    """The likeliest route of each trip, by Dijkstra's search with minus the probability as cost."""
    start = np.empty(len(origin) + 1, np.int64)
    links: Ints = np.empty(len(origin), np.int32)
    start[0] = used = 0
    for trip in range(len(origin)):
        aim(pattern, shortcuts, column, 0, destination[trip])
        plant(tree, origin[trip], -1.0)
        link = settle(tree)
        while link >= 0 and link != destination[trip]:
            here = _value(pattern, shortcuts, column, link)
            for turn in range(turns.start[link], turns.start[link + 1]):
                ahead = turns.target[turn]
                chance = weight[turn] * _value(pattern, shortcuts, column, ahead) / here
                if chance > 0.0:
                    cost = tree.links[link].cost * chance
                    offer(tree, ahead, link, cost, cost)
            link = settle(tree)
        links, used = append_route(tree, link, links, used)
        start[trip + 1] = used
    return start, links[:used]


@hot
def _value(pattern: Pattern, shortcuts: Shortcuts, column: Columns, link: int) -> float:
    return column.value[0, 0, reach(pattern, shortcuts, column, 0, link)]
