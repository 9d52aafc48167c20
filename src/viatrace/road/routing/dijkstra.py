"""Dijkstra's search over turns. Other best-first searches use its tree, and their own priority."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints, Records, record
from viatrace.jit import hot, step
from viatrace.road.network.turns import Turns
from viatrace.road.routing.heap import HEAP_ENTRY, pop, push

# `reached` and `settled` hold the number of the search that last did so, so none needs clearing.
_LINK = record(cost=np.float64, previous=np.int32, reached=np.int32, settled=np.int32)
_STATE = record(search=np.int64, waiting=np.int64, radius=np.float64)


class Tree(NamedTuple):
    """A search's state, reused from search to search."""

    links: Records
    heap: Records
    state: Records  # (1,) with the heap's size, and a cost that no unreached link is under


def new_tree(turns: Turns) -> Tree:
    heap = np.empty(len(turns.source) + 2, HEAP_ENTRY)
    return Tree(np.zeros(turns.links, _LINK), heap, np.zeros(1, _STATE))


@hot
def plant(tree: Tree, link: int, cost: float) -> None:
    """Start a new search on a link, or with none reached if that is -1."""
    state = tree.state[0]
    state.search, state.waiting, state.radius = state.search + 1, 0, cost
    if link >= 0:
        offer(tree, link, -1, cost, cost)


@hot
def offer(tree: Tree, link: int, previous: int, cost: float, priority: float) -> None:
    """Reach a link, if this way is the best so far."""
    state, known = tree.state[0], tree.links[link]
    if known.reached != state.search or (cost < known.cost and known.settled != state.search):
        known.reached, known.cost, known.previous = state.search, cost, previous
        state.waiting = push(tree.heap, state.waiting, priority, np.int64(link))


@hot
def settle(tree: Tree) -> int:
    """The best link not yet settled, or -1 when there is none."""
    state = tree.state[0]
    while state.waiting > 0:
        link = tree.heap[0].item
        state.waiting = pop(tree.heap, state.waiting)
        if tree.links[link].settled != state.search:
            tree.links[link].settled = state.search
            return link
    return -1


@hot
def cost_to(tree: Tree, link: int) -> float:
    """Infinite for a link that the search has not reached."""
    return tree.links[link].cost if tree.links[link].reached == tree.state[0].search else np.inf


@hot
def grow(turns: Turns, link_cost: Floats, target: int, limit: float, tree: Tree) -> None:
    """Search on until `target` (if not -1) is reached, or every link that starts within `limit`.

    The tree's costs are to the start of each link. Turns are free, so the first is the cheapest.
    """
    while target < 0 or cost_to(tree, target) == np.inf:
        link = settle(tree)
        if link < 0 or tree.links[link].cost + link_cost[link] > limit:
            return
        tree.state[0].radius = tree.links[link].cost + link_cost[link]
        _leave(turns, link_cost, link, link, tree)


@hot
def explore(
    turns: Turns, link_cost: Floats, source: int, target: int, limit: float, tree: Tree
) -> None:
    """A new search from the end of `source`, which a route may then come round to."""
    plant(tree, -1, 0.0)
    _leave(turns, link_cost, source, -1, tree)
    grow(turns, link_cost, target, limit, tree)


@hot
def _leave(turns: Turns, link_cost: Floats, link: int, previous: int, tree: Tree) -> None:
    cost = tree.state[0].radius
    for turn in range(turns.start[link], turns.start[link + 1]):
        offer(tree, turns.target[turn], previous, cost, cost + link_cost[turns.target[turn]])


@hot
def path_to(tree: Tree, link: int, path: Ints) -> int:
    """Write the tree's links up to and with `link`, and return their number."""
    count = _depth(tree, link)
    for place in range(count - 1, -1, -1):
        path[place] = link
        link = tree.links[link].previous
    return count


@hot
def _depth(tree: Tree, link: int) -> int:
    count = 0
    while link >= 0:
        count, link = count + 1, tree.links[link].previous
    return count


@step
def append_route(tree: Tree, last: int, links: Ints, used: int) -> tuple[Ints, int]:
    """Write the tree's route to `last` after the first `used` links."""
    links = with_room(links, used + _depth(tree, last))
    return links, used + path_to(tree, last, links[used:])


@step
def with_room(links: Ints, size: int) -> Ints:
    """The array, or a longer copy that holds at least `size` entries."""
    if size <= len(links):
        return links
    longer = np.empty(2 * size, np.int32)
    for k in range(len(links)):
        longer[k] = links[k]
    return longer
