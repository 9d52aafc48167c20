"""Gradient projection on paths: search for cheaper paths, then shift load among those known."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, Records, run_of, totals
from viatrace.parallel import map_locally
from viatrace.progress import track
from viatrace.road.assignment.equilibrium.record import Equilibrium, Skims, Stopping
from viatrace.road.assignment.equilibrium.supply import Supply
from viatrace.road.assignment.equilibrium.wardrop.hierarchy import build_hierarchy
from viatrace.road.assignment.equilibrium.wardrop.paths import (
    PairBlock,
    PathSearch,
    PathTrees,
    add_flows,
    no_paths,
    path_search,
    renew,
    sums_along,
)
from viatrace.road.assignment.equilibrium.wardrop.shifts import link_states, shift
from viatrace.road.network.arrays import Graph
from viatrace.road.network.centroids import LinkSets
from viatrace.settings import Settings

BLOCK_ORIGINS = 64  # one thread's task
LEAST_S = 1e-6  # is added to every link's cost, so that no loop is free
# Shifting ends when the known paths hold this share of the excess cost that the search found.
SETTLED, MOST_PASSES = 0.05, 40
# Between passes over all pairs, those with under this share of the mean excess are left alone.
FULL_PASS_EVERY, IDLE = 8, 0.5


class WardropDemand(NamedTuple):
    """A leg begins on any of a set of first links, and ends on any of a set of last ones."""

    first: LinkSets
    last: LinkSets
    origin: Ints  # (legs,) its set of first links
    destination: Ints
    group: Ints  # (legs,) its class
    trips: Floats  # (legs,) vehicles
    pce: Floats  # (classes,)
    fixed_s: Floats  # (classes, links) tolls and running costs, as time


class WardropSolver:
    """The paths of a demand on a network, and the loads on them."""

    def __init__(
        self, graph: Graph, closed: Flags, supply: Supply, demand: WardropDemand, settings: Settings
    ) -> None:
        self.graph, self.supply, self.demand, self.settings = graph, supply, demand, settings
        self.hierarchy = build_hierarchy(graph, closed)
        self.first, self.last = demand.first.without(closed), demand.last.without(closed)
        self.fixed_s = demand.fixed_s + LEAST_S
        self.groups, self.blocks, self.pair = _blocks(demand)
        self.trees = [no_paths(block) for block in self.blocks]
        self.gaps: list[float] = []

    def run(self, stopping: Stopping) -> None:
        """Iterate until the relative gap is small: the share of all cost that trips would save by
        each taking its cheapest route."""
        self._search(self.supply.time_s(np.zeros(len(self.supply.toll))))
        links = link_states(self.supply, self.load())
        for iteration in track(range(1, stopping.iterations + 1), "Seeking the equilibrium"):
            total, excess = self._search(links["time_s"])
            self.gaps.append(max(excess, 0.0) / total if total else 0.0)
            if self.gaps[-1] <= stopping.gap or iteration == stopping.iterations:
                break
            self._shift(links, SETTLED * max(excess, stopping.gap * total))

    def load(self) -> Floats:
        """(links,) car equivalents."""
        load = np.zeros(len(self.supply.toll))
        for trees in self.trees:
            add_flows(trees, trees.paths["load"].copy(), self.graph.turns, load, np.empty(0))
        return load

    def equilibrium(self, selected: Flags) -> Equilibrium:
        """With skims for each leg."""
        graph, links = self.graph, len(selected)
        time_s = self.supply.time_s(self.load())
        flow, selected_flow = np.zeros((len(self.demand.pce), links)), np.zeros(links)
        turn_flow, skims = np.zeros(len(graph.turns.target)), [np.empty((4, 0))]
        per_link = np.column_stack([time_s, graph.length_m, self.supply.toll, selected])
        for group, block, trees in zip(self.groups, self.blocks, self.trees, strict=True):
            pair = run_of(trees.start)
            per_path = sums_along(trees.steps, per_link)[trees.paths["last"]].T
            per_path[-1] = per_path[-1] > 0
            load, whole = trees.paths["load"], block.load[pair]
            share = np.divide(load, whole, out=np.ones(len(pair)), where=whole > 0)
            means = np.array([totals(pair, share * values, len(block.load)) for values in per_path])
            skims.append(np.where(np.diff(trees.start) > 0, means, np.nan))
            vehicles = load / self.demand.pce[group]
            add_flows(trees, vehicles, graph.turns, flow[group], turn_flow)
            if selected.any():
                add_flows(trees, vehicles * per_path[-1], graph.turns, selected_flow, np.empty(0))
        by_leg = Skims(*np.hstack(skims)[:, self.pair])
        return Equilibrium(flow, time_s, turn_flow, selected_flow, by_leg, np.array(self.gaps))

    def _search(self, time_s: Floats) -> tuple[float, float]:
        costs = time_s + self.fixed_s
        searches = [path_search(self.hierarchy, self.first, self.last, cost) for cost in costs]
        total = excess = 0.0
        # Paths are too large to send to a cluster.
        found = map_locally(partial(self._renew, searches), range(len(self.blocks)), self.settings)
        for k, (trees, cost_s, excess_s) in enumerate(found):
            self.trees[k], total, excess = trees, total + cost_s, excess + excess_s
        return total, excess

    def _renew(self, searches: list[PathSearch], k: int) -> tuple[PathTrees, float, float]:
        return renew(searches[self.groups[k]], self.blocks[k], self.trees[k])

    def _shift(self, links: Records, enough: float) -> None:
        split = [np.flatnonzero(np.diff(trees.start) > 1) for trees in self.trees]
        excesses = [np.zeros(len(pairs)) for pairs in split]
        mean, count = 0.0, max(sum(map(len, split)), 1)
        for done in range(MOST_PASSES):
            least = IDLE * mean if done % FULL_PASS_EVERY else -1.0
            left = sum(
                shift(trees, links, self.fixed_s[group], pairs, excess, least)
                for group, trees, pairs, excess in zip(
                    self.groups, self.trees, split, excesses, strict=True
                )
            )
            if left <= enough:
                return
            mean = left / count


def _blocks(demand: WardropDemand) -> tuple[list[int], list[PairBlock], Ints]:
    """The distinct pairs in blocks, each with its class; and each leg's place among all pairs."""
    origins, destinations = len(demand.first.start), len(demand.last.start)
    key = (demand.group.astype(np.int64) * origins + demand.origin) * destinations
    keys, pair = np.unique(key + demand.destination, return_inverse=True)
    load = totals(pair, demand.trips * demand.pce[demand.group])
    source, destination = np.divmod(keys, destinations)
    start = np.flatnonzero(np.diff(source, prepend=-1, append=-1))
    group, origin = np.divmod(source[start[:-1]], origins)
    groups, blocks = [], []
    for low, high in _cuts(group):
        pairs, own = slice(start[low], start[high]), start[low : high + 1] - start[low]
        groups.append(int(group[low]))
        blocks.append(PairBlock(origin[low:high], own, destination[pairs], load[pairs]))
    return groups, blocks, pair


def _cuts(group: Ints) -> Iterator[tuple[int, int]]:
    for low, high in pairwise(np.flatnonzero(np.diff(group, prepend=-1, append=-1))):
        yield from pairwise([*range(low, high, BLOCK_ORIGINS), high])
