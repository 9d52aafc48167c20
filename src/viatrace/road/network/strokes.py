"""Strokes: chains of links that carry straight on. A long one is a main road, on any map."""

import numpy as np

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import kernel
from viatrace.road.network.arrays import Graph

STRAIGHT = np.radians(50)  # a sharper turn ends a stroke, if there is another way on
# In choosing the way straight on, a change of speed by a factor e counts as this angle.
SPEED_RADIANS = 1.0


def find_strokes(graph: Graph, lawful_links: int) -> tuple[Floats, Flags]:
    """The length of each link's stroke, and whether each turn follows one."""
    _, source, target = graph.turns
    log_speed = np.log(graph.length_m.clip(1e-6) / graph.free_s.clip(1e-7))
    speed_change = np.abs(log_speed[source] - log_speed[target])
    change = np.abs(graph.turn_angle) + SPEED_RADIANS * speed_change
    wrong_way = np.maximum(source, target) >= lawful_links
    change[graph.turn_back | graph.turn_banned | wrong_way] = np.inf
    stroke_m, follows = graph.length_m.copy(), np.zeros(len(source), np.bool_)
    _chain(source, target, change, stroke_m, follows)
    return stroke_m, follows


@kernel
def _chain(source: Ints, target: Ints, change: Floats, stroke_m: Floats, follows: Flags) -> None:
    links = len(stroke_m)
    onward, back, ways_on = np.full(links, -1), np.full(links, -1), np.zeros(links, np.int64)
    for turn in range(len(source)):
        if change[turn] < np.inf:
            a, b = source[turn], target[turn]
            ways_on[a] += 1
            if onward[a] < 0 or change[turn] < change[onward[a]]:
                onward[a] = turn
            if back[b] < 0 or change[turn] < change[back[b]]:
                back[b] = turn
    for link in range(links):
        turn = onward[link]
        if turn >= 0 and back[target[turn]] == turn:
            follows[turn] = change[turn] < STRAIGHT or ways_on[link] == 1
    for first in range(links):
        if back[first] >= 0 and follows[back[first]]:
            continue  # so a ring keeps the lengths of its links
        total_m, link = stroke_m[first], first
        while onward[link] >= 0 and follows[onward[link]]:
            link = target[onward[link]]
            total_m += stroke_m[link]
        stroke_m[link] = total_m
        while link != first:
            link = source[back[link]]
            stroke_m[link] = total_m
