"""Whether trips can arrive over some turns, and their shortest routes."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.road.network.turns import Turns, make_turns
from viatrace.road.routing.dijkstra import (
    Tree,
    append_route,
    cost_to,
    grow,
    new_tree,
    offer,
    plant,
    settle,
)
from viatrace.road.routing.routes import Routes, Trips


def can_arrive(turns: Turns, trips: Trips) -> Flags:
    """Whether any route leads from each origin to its destination. An end of -1 is nowhere."""
    _, island = connected_components(turns.matrix(np.ones(len(turns.source))), connection="strong")
    placed = (trips.origin >= 0) & (trips.destination >= 0)
    arrives = placed & (island[trips.origin] == island[trips.destination])
    across = np.flatnonzero(placed & ~arrives)
    # One search settles every trip between the same two islands.
    pairs = island[trips.origin[across]].astype(np.int64) << 32 | island[trips.destination[across]]
    _, first, same = np.unique(pairs, return_index=True, return_inverse=True)
    if len(across):
        tried = penalised_routes(turns, np.ones(turns.links), trips.take(across[first]))
        arrives[across] = (tried.sizes > 0)[same]
    return arrives


def penalised_routes(
    turns: Turns, link_cost: Floats, trips: Trips, rounds: int = 1, penalty: float = 1.0
) -> Routes:
    """`rounds` routes for each trip: the cheapest, then the cheapest after the cost of every link
    on the last one is multiplied by `penalty`, and so on."""
    by_target = np.lexsort((turns.source, turns.target))
    backward = make_turns(turns.links, turns.target[by_target], turns.source[by_target])
    order = np.argsort(trips.destination, kind="stable")
    ends = trips.origin[order].astype(np.int32), trips.destination[order].astype(np.int32)
    cost = np.array(link_cost, np.float64)
    trees = new_tree(turns), new_tree(turns)
    start, links = _penalised_routes(turns, backward, cost, *ends, rounds, penalty, *trees)
    found = Routes(start, links, np.repeat(trips.hour[order], rounds))
    return found.take((np.argsort(order)[:, None] * rounds + np.arange(rounds)).ravel())


@kernel
def _penalised_routes(
    turns: Turns,
    backward: Turns,
    link_cost: Floats,
    origin: Ints,
    destination: Ints,
    rounds: int,
    penalty: float,
    to_goal: Tree,
    tree: Tree,
) -> tuple[Ints, Ints]:
    start = np.empty(len(origin) * rounds + 1, np.int64)
    links: Ints = np.empty(len(origin), np.int32)
    cost = link_cost.copy()
    start[0] = used = 0
    for trip in range(len(origin)):
        if trip == 0 or destination[trip] != destination[trip - 1]:
            plant(to_goal, destination[trip], 0.0)
        grow(backward, link_cost, origin[trip], np.inf, to_goal)
        for route in range(trip * rounds, (trip + 1) * rounds):
            if cost_to(to_goal, origin[trip]) < np.inf:
                plant(tree, origin[trip], 0.0)
                _search_ahead(turns, cost, to_goal, destination[trip], tree)
                links, used = append_route(tree, destination[trip], links, used)
            start[route + 1] = used
            for k in range(start[route], used):
                cost[links[k]] *= penalty
        for k in range(start[trip * rounds], used):
            cost[links[k]] = link_cost[links[k]]
    return start, links[:used]


@hot
def _search_ahead(
    turns: Turns, link_cost: Floats, to_goal: Tree, destination: int, tree: Tree
) -> None:
    """A*. Penalties only raise costs, so the destination's tree gives a lower bound."""
    link = settle(tree)
    while link != destination:
        for turn in range(turns.start[link], turns.start[link + 1]):
            ahead = turns.target[turn]
            cost = tree.links[link].cost + link_cost[ahead]
            to_go = min(cost_to(to_goal, ahead), to_goal.state[0].radius)
            offer(tree, ahead, link, cost, cost + to_go)
        link = settle(tree)
