"""Logit sums and least costs from any link to a goal, found only where they are asked for.

In the elimination tree a link's value depends on its ancestors alone, and the next link of a route
has nearly the same ones. So a goal's column remembers its values, and computes the missing ones.
Least costs use the same tree, with (min, +) in place of (+, ×).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import hot, kernel
from viatrace.road.choice.exact.factors import DivergenceError, blank_factors, factorise
from viatrace.road.choice.exact.pattern import Pattern


class Shortcuts(NamedTuple):
    """Several factorisations of one pattern. Each array is (layers, entries or nodes)."""

    up: Floats
    down: Floats
    pivot: Floats
    shortest: bool  # whether these are least costs, rather than sums of weights

    def reversed(self) -> "Shortcuts":
        """For routes that leave the given link, rather than end there."""
        return self._replace(up=self.down, down=self.up)


def summed_shortcuts(pattern: Pattern, utilities: Sequence[Floats]) -> Shortcuts:
    """For sums of exp(utility) over all routes, with a layer for each utility."""
    up, down = np.empty((2, len(utilities), len(pattern.ancestor)))
    pivot = np.empty((len(utilities), len(pattern.node)))
    for layer, utility in enumerate(utilities):
        if (factors := factorise(pattern, np.exp(utility))) is None:
            raise DivergenceError
        up[layer], down[layer], pivot[layer] = factors
    return Shortcuts(up, down, pivot, False)


def cheapest_shortcuts(pattern: Pattern, turn_cost: Floats) -> Shortcuts:
    """For the least cost of any route."""
    slots, (up, down, pivot) = blank_factors(pattern)
    slots[:] = np.inf
    slots[pattern.slot] = turn_cost
    _contract(pattern, up, down, np.empty(pattern.depth.max() + 1, np.int64))
    return Shortcuts(up[None], down[None], pivot[None], True)


class Columns(NamedTuple):
    """The values towards several goals. Whenever a node's value is held, so are its ancestors'."""

    whole: bool
    slot: Ints  # (nodes,) where a node's value is held: a place of its own, or one per depth
    ancestor_slot: Ints  # (entries,) unsigned
    layer: Ints  # (goals,) the first of its layers
    goal: Ints  # (goals,) link
    era: Ints  # (goals,) added to a node in `held`, so that a new goal needs no clearing
    held: Ints  # (goals, slots + 1)
    value: Floats  # (goals, layers, slots) from those nodes to the goal by any route
    goal_node: Ints  # (goals, height) the goal's own ancestors by depth, and -1 below it
    descent: Floats  # (goals, layers, height) from those nodes straight down to the goal
    missing: Ints  # (height,) scratch


def new_columns(pattern: Pattern, first_layer: Ints, layers: int, *, whole: bool) -> Columns:
    """`whole` holds every node's value. Otherwise a goal holds one chain from the root, which
    takes far less memory and suits a single driver."""
    goals, height = len(first_layer), pattern.depth.max() + 1
    slot = np.arange(len(pattern.node)) if whole else pattern.depth
    slots = len(slot) if whole else height
    return Columns(
        whole,
        slot,
        pattern.ancestor.view(np.uint32) if whole else pattern.ancestor_depth,
        first_layer,
        goal=np.full(goals, -1),
        era=np.zeros(goals, np.int64),
        held=np.zeros((goals, slots + 1), np.int64),
        value=np.empty((goals, layers, slots)),
        goal_node=np.full((goals, height), -1, np.int32),
        descent=np.empty((goals, layers, height)),
        missing=np.empty(height, np.int64),
    )


class CostToGo:
    """Reads `layers` layers for each trip, starting at its `first_layer`."""

    def __init__(
        self, pattern: Pattern, shortcuts: Shortcuts, goal: Ints, first_layer: Ints, layers: int
    ) -> None:
        self._pattern, self._shortcuts = pattern, shortcuts
        keys, self._column = np.unique(first_layer << 32 | goal, return_inverse=True)
        self._goal = keys & 0xFFFFFFFF
        self._columns = new_columns(pattern, keys >> 32, layers, whole=False)

    def read(self, trip: Ints, link: Ints) -> Floats:
        """(len(link), layers) the least cost, or the sum of weights, from link to trip's goal."""
        column = self._column[trip]
        # Neighbours in the tree share most of a chain.
        order = np.argsort(column << 32 | self._pattern.node[link])
        known = self._pattern, self._shortcuts, self._columns
        return read_values(*known, column, self._goal[column], link.astype(np.int64), order)


@kernel
def _contract(pattern: Pattern, up: Floats, down: Floats, entry_at: Ints) -> None:
    """Give each shortcut the least cost of the ways round it through lower nodes."""
    start, level = pattern.start, pattern.ancestor_depth
    for node in range(len(pattern.node)):
        for e in range(start[node], start[node + 1]):
            entry_at[level[e]] = e
        for k in range(pattern.below_start[node], pattern.below_start[node + 1]):
            entry, below = pattern.below_entry[k], pattern.below_node[k]
            for e in range(entry + 1, start[below + 1]):
                own = entry_at[level[e]]
                up[own] = min(up[own], down[entry] + up[e])
                down[own] = min(down[own], down[e] + up[entry])


@hot
def _with_route(shortest: bool, so_far: float, first: float, rest: float) -> float:
    if shortest:
        return min(so_far, first + rest)
    return so_far + first * rest


@kernel
def read_values(
    pattern: Pattern,
    shortcuts: Shortcuts,
    columns: Columns,
    column: Ints,
    goal: Ints,
    link: Ints,
    order: Ints,
) -> Floats:
    """(queries, layers) the value from each link to its goal, asked of its column in `order`."""
    found = np.empty((len(link), columns.value.shape[1]))
    for query in order:
        aim(pattern, shortcuts, columns, column[query], goal[query])
        slot = reach(pattern, shortcuts, columns, column[query], link[query])
        for k in range(found.shape[1]):
            found[query, k] = columns.value[column[query], k, slot]
    return found


@hot
def aim(pattern: Pattern, shortcuts: Shortcuts, columns: Columns, column: int, goal: int) -> None:
    """Make a link a column's goal, unless it is already."""
    shortest, goal_depth = shortcuts.shortest, pattern.depth[pattern.node[goal]]
    if columns.goal[column] == goal:
        return
    columns.goal[column] = goal
    columns.era[column] += 1 << 32
    for k in range(columns.descent.shape[1]):
        layer, descent = columns.layer[column] + k, columns.descent[column, k]
        for depth in range(len(descent)):
            descent[depth], columns.goal_node[column, depth] = np.inf if shortest else 0.0, -1
        node, descent[goal_depth] = pattern.node[goal], 0.0 if shortest else 1.0
        for depth in range(goal_depth, -1, -1):
            columns.goal_node[column, depth] = node
            for e in range(np.uint64(pattern.start[node]), np.uint64(pattern.start[node + 1])):
                above, down = pattern.ancestor_depth[e], shortcuts.down[layer, e]
                descent[above] = _with_route(shortest, descent[above], down, descent[depth])
            if not shortest:
                descent[depth] /= shortcuts.pivot[layer, node]
            node = pattern.parent[node]


@hot
def reach(pattern: Pattern, shortcuts: Shortcuts, columns: Columns, column: int, link: int) -> int:
    """Make a column hold a link's value, and return its slot."""
    shortest, era, held = shortcuts.shortest, columns.era[column], columns.held[column]
    node, missing = pattern.node[link], 0
    own = columns.slot[node]
    while node >= 0 and held[columns.slot[node]] != era + node:
        columns.missing[missing], missing = node, missing + 1
        node = pattern.parent[node]
    for place in range(missing - 1, -1, -1):
        node = columns.missing[place]
        slot, depth = columns.slot[node], pattern.depth[node]
        held[slot] = era + node
        for k in range(columns.value.shape[1]):
            layer, total = columns.layer[column] + k, np.inf if shortest else 0.0
            if columns.goal_node[column, depth] == node:
                total = columns.descent[column, k, depth]
            for e in range(np.uint64(pattern.start[node]), np.uint64(pattern.start[node + 1])):
                rest = columns.value[column, k, columns.ancestor_slot[e]]
                total = _with_route(shortest, total, shortcuts.up[layer, e], rest)
            columns.value[column, k, slot] = total
    # A chain that has taken another branch drops what it held further down the old one.
    below = own + 1
    while missing and not columns.whole and held[below]:
        held[below], below = 0, below + 1
    return own
