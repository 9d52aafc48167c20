"""A binary min-heap for the path searches. The caller keeps its size."""

import numpy as np

from viatrace.arrays import Records, record
from viatrace.jit import hot

HEAP_ENTRY = record(key=np.float64, item=np.int64)


@hot
def push(heap: Records, size: int, key: float, item: int | np.int64) -> int:
    """Add an item, and return the new size."""
    at = size
    while at > 0 and heap[(at - 1) >> 1].key > key:
        above = (at - 1) >> 1
        heap[at].key, heap[at].item = heap[above].key, heap[above].item
        at = above
    heap[at].key, heap[at].item = key, item
    return size + 1


@hot
def pop(heap: Records, size: int) -> int:
    """Remove `heap[0]`, the item with the least key, and return the new size."""
    size -= 1
    key, item = heap[size].key, heap[size].item
    at, below = 0, 1
    while below < size:
        below += heap[below + 1].key < heap[below].key
        if heap[below].key >= key:
            break
        heap[at].key, heap[at].item = heap[below].key, heap[below].item
        at, below = below, 2 * below + 1
    heap[at].key, heap[at].item = key, item
    return size
