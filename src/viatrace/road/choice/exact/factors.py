"""The factorisation I − M = (I − down) · pivot · (I − up), and its derivative.

M holds exp(utility) for each turn. The sum of M's powers converges if, and only if, every pivot
is positive. Shortcuts are sums of positive terms, so no pivoting is needed and none cancels.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats
from viatrace.jit import kernel
from viatrace.road.choice.exact.pattern import Pattern

# A pivot this small means a million laps of some loop, and no digits left to compute with.
LEAST_PIVOT = 1e-6


class DivergenceError(ArithmeticError):
    """Loops are so cheap that the sum over all routes is infinite."""


class Factors(NamedTuple):
    up: Floats  # (entries,) from a node to its ancestor
    down: Floats  # (entries,) from the ancestor to the node
    pivot: Floats  # (nodes,)


def blank_factors(pattern: Pattern) -> tuple[Floats, Factors]:
    """Zeros in the layout of `Pattern.slot`, and the same memory as factors."""
    entries = len(pattern.ancestor)
    slots = np.zeros(2 * entries + len(pattern.node))
    return slots, Factors(slots[:entries], slots[entries : 2 * entries], slots[2 * entries :])


def factorise(pattern: Pattern, weight: Floats) -> Factors | None:
    """The factors for a weight per turn, or None if the sums over routes diverge."""
    slots, factors = blank_factors(pattern)
    slots[pattern.slot] = weight
    return factors if _eliminate(pattern, factors, *_rows(pattern)) else None


def weight_gradient(pattern: Pattern, factors: Factors, slots: Floats, slope: Factors) -> Floats:
    """Turn a gradient by the factors (from `blank_factors`, and used up) into one by weight."""
    _eliminate_reversed(pattern, factors, slope, *_rows(pattern))
    return slots[pattern.slot]


def _rows(pattern: Pattern) -> tuple[Floats, Floats]:
    height = pattern.depth.max() + 1
    return np.zeros(height), np.zeros(height)


@kernel
def _eliminate(pattern: Pattern, factors: Factors, up_row: Floats, down_row: Floats) -> bool:
    start, level = pattern.start, pattern.ancestor_depth
    up, down, pivot = factors
    for node in range(len(pivot)):
        for e in range(start[node], start[node + 1]):
            up_row[level[e]], down_row[level[e]] = up[e], down[e]
        loops = pivot[node]
        for k in range(pattern.below_start[node], pattern.below_start[node + 1]):
            entry, below = pattern.below_entry[k], pattern.below_node[k]
            descend, climb = down[entry] * pivot[below], up[entry] * pivot[below]
            loops += descend * up[entry]
            for e in range(np.uint64(entry + 1), np.uint64(start[below + 1])):
                up_row[level[e]] += descend * up[e]
                down_row[level[e]] += climb * down[e]
        pivot[node] = 1.0 - loops
        if not pivot[node] > LEAST_PIVOT:
            return False
        scale = 1.0 / pivot[node]
        for e in range(start[node], start[node + 1]):
            up[e], down[e] = up_row[level[e]] * scale, down_row[level[e]] * scale
    return True


@kernel
def _eliminate_reversed(
    pattern: Pattern, factors: Factors, slope: Factors, up_row: Floats, down_row: Floats
) -> None:
    """`_eliminate` backwards, line for line, carrying derivatives."""
    start, level = pattern.start, pattern.ancestor_depth
    up, down, pivot = factors
    by_up, by_down, by_pivot = slope
    for node in range(len(pivot) - 1, -1, -1):
        scale = 1.0 / pivot[node]
        by_loops = -by_pivot[node]
        for e in range(start[node], start[node + 1]):
            up_row[level[e]] = by_up[e] = by_up[e] * scale
            down_row[level[e]] = by_down[e] = by_down[e] * scale
            by_loops += by_up[e] * up[e] + by_down[e] * down[e]
        by_pivot[node] = by_loops
        for k in range(pattern.below_start[node], pattern.below_start[node + 1]):
            entry, below = pattern.below_entry[k], pattern.below_node[k]
            descend, climb = down[entry] * pivot[below], up[entry] * pivot[below]
            by_descend, by_climb = by_loops * up[entry], 0.0
            for e in range(np.uint64(entry + 1), np.uint64(start[below + 1])):
                upward, downward = up_row[level[e]], down_row[level[e]]
                by_descend += upward * up[e]
                by_climb += downward * down[e]
                by_up[e] += upward * descend
                by_down[e] += downward * climb
            by_down[entry] += by_descend * pivot[below]
            by_up[entry] += by_climb * pivot[below] + by_loops * descend
            by_pivot[below] += by_descend * down[entry] + by_climb * up[entry]
