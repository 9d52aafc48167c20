"""Array types, and flat arrays cut into runs: run `k` is `values[start[k] : start[k + 1]]`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]
# An array of records, whose fields a kernel reads as attributes, and one of its elements.
Records = Any
Record = Any


def starts_of(sizes: Ints) -> Ints:
    """The start of each run of the given sizes, and the total at the end."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def run_of(start: Ints) -> Ints:
    """The run to which each element belongs."""
    return np.repeat(np.arange(len(start) - 1), np.diff(start))


def ranges(first: Ints, sizes: Ints) -> Ints:
    """`first[k], first[k] + 1, ...` for `sizes[k]` steps, for every `k` in turn."""
    start = starts_of(sizes)
    return np.arange(start[-1]) + np.repeat(first - start[:-1], sizes)


def runs_and_places(sizes: Ints) -> tuple[Ints, Ints]:
    """For runs of the given sizes, each element's run and its place in that run, from 0."""
    return run_of(starts_of(sizes)), ranges(np.zeros_like(sizes), sizes)


def record(**fields: type) -> np.dtype[Any]:
    """A record type. Fields that are used together then share a cache line."""
    return np.dtype(list(fields.items()), align=True)


def totals(index: Ints, values: Floats, size: int = 0) -> Floats:
    """The sum of the values at each index, for at least `size` indices."""
    return np.bincount(index, values, size).astype(np.float64, copy=False)
