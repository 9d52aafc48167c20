"""Windows of evidence as tensors: fixes padded to a grid, entries and moves as flat lists."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from viatrace.arrays import Ints, ranges, run_of, starts_of
from viatrace.road.matching.neural.evidence import Evidence, LinkGraph


class WindowBatch(NamedTuple):
    """A cell is a place in the grid of windows × steps, counted along each window in turn."""

    fix_features: Tensor  # (windows, steps, features)
    present: Tensor  # (windows, steps) false in the padding
    links: Tensor  # (links,) those among the entries
    link_features: Tensor  # (links, 1 + neighbours, 2 × features): own, then the mean around
    entry_cell: Tensor  # (entries,)
    entry_rank: Tensor  # (entries,) within its fix
    entry_link: Tensor  # (entries,) position in `links`
    entry_cost: Tensor
    entry_features: Tensor
    move_source: Tensor  # (moves,) position among the entries
    move_target: Tensor
    move_cost: Tensor
    move_features: Tensor


def make_batch(
    evidence: Evidence, graph: LinkGraph, first: Ints, sizes: Ints, device: torch.device
) -> tuple[WindowBatch, Ints, Ints]:
    """The windows of `sizes` fixes from `first`; and each entry's row and fix in the evidence."""
    present = np.arange(sizes.max()) < sizes[:, None]
    fix, cell = ranges(first, sizes), np.flatnonzero(present)
    fix_features = np.zeros((*present.shape, evidence.fix_features.shape[1]), np.float32)
    fix_features[present] = evidence.fix_features[fix]

    listed = evidence.entry_start[fix + 1] - evidence.entry_start[fix]
    entry, entry_start = ranges(evidence.entry_start[fix], listed), starts_of(listed)
    owner = run_of(entry_start)
    links, entry_link = np.unique(evidence.entry_link[entry], return_inverse=True)
    near = np.column_stack([links, graph.neighbours[links]])

    # A window's first fix has no moves into it.
    moves = (evidence.move_start[fix + 1] - evidence.move_start[fix]) * (cell % sizes.max() > 0)
    move, into = ranges(evidence.move_start[fix], moves), run_of(starts_of(moves))
    ends = evidence.move_ends.take(move, 0)
    arrays = (
        fix_features,
        present,
        links.astype(np.int64),
        np.concatenate([graph.features[near], graph.around[near]], axis=2),
        cell[owner],
        entry - evidence.entry_start[fix[owner]],
        entry_link,
        evidence.entry_cost[entry],
        evidence.entry_features.take(entry, 0),
        entry_start[into - 1] + ends[:, 0],
        entry_start[into] + ends[:, 1],
        evidence.move_cost[move],
        evidence.move_features.take(move, 0),
    )
    tensors = (torch.from_numpy(array).to(device) for array in arrays)
    batch = WindowBatch(*(t.float() if t.is_floating_point() else t for t in tensors))
    return batch, entry, fix[owner]
