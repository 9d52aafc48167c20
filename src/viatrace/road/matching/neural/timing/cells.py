"""Paths cut into cells that take equal times to drive."""

import numpy as np

from viatrace.arrays import (
    Flags,
    Floats,
    Ints,
    Record,
    Records,
    record,
    runs_and_places,
)
from viatrace.jit import hot
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.neural.links import ends_at_junction

CELL = record(
    leg=np.int32,
    end_m=np.float32,  # along its link, of its end, where a standing vehicle is
    half_m=np.float32,
    x=np.float64,  # of its middle
    y=np.float64,
    ux=np.float32,  # the direction from there to its end
    uy=np.float32,
    at_line=np.float32,  # 1 if it ends at a junction
    in_queue=np.float32,  # its share of the queue before one
    elsewhere=np.float32,  # its length, in hundreds of metres
)
# The mean distance from a junction at which a vehicle queues.
QUEUE_M = 25.0


def count_cells(sizes: Floats, begins: Flags) -> Ints:
    """Each leg's size as a whole number of cells, whose errors do not add up along a piece."""
    total = np.cumsum(sizes)
    ahead = total - (total - sizes)[begins][np.cumsum(begins) - 1]
    return (np.round(ahead) - np.round(ahead - sizes)).clip(1).astype(np.int64)


def cut_cells(roads: Roads, legs: Records, counts: Ints) -> Records:
    leg, place = runs_and_places(counts)
    length_m = (legs["to_m"] - legs["from_m"])[leg]
    size_m = length_m / counts[leg]
    end_m = legs["from_m"][leg] + (place + 1) * size_m
    cells = np.empty(len(leg), CELL)
    cells["leg"], cells["end_m"], cells["half_m"] = leg, end_m, size_m / 2
    x, y = roads.shapes.points_at(legs["link"][leg], np.stack([end_m - size_m / 2, end_m]))
    cells["x"], cells["y"], half_m = x[0], y[0], size_m.clip(1e-6) / 2
    cells["ux"], cells["uy"] = (x[1] - x[0]) / half_m, (y[1] - y[0]) / half_m

    junction = (ends_at_junction(roads)[legs["link"]] | np.append(legs["begins"][1:], True))[leg]
    cells["at_line"] = junction & (place + 1 == counts[leg])
    queued = np.exp((end_m - legs["to_m"][leg]) / QUEUE_M) * np.expm1(-size_m / QUEUE_M)
    cells["in_queue"] = junction * queued / np.expm1(-length_m.clip(1e-6) / QUEUE_M)
    cells["elsewhere"] = np.minimum(size_m / 100, 1)
    return cells


@hot
def seen_from(cell: Record, step: Record) -> tuple[float, float, float]:
    """How far a fix is ahead of a cell's middle, and its squared distance from there.

    The third is the share of the first that is due to the vehicle's place inside the cell.
    """
    east_m, north_m = step.x - cell.x, step.y - cell.y
    spread = step.precision * cell.half_m**2 / 3
    return east_m * cell.ux + north_m * cell.uy, east_m**2 + north_m**2, spread / (1 + spread)
