"""The turns between links."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, ranges, starts_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Turns(NamedTuple):
    """Link `k` is left by turns `start[k] : start[k + 1]`, in rising order of target."""

    start: Ints  # (links + 1,) int32
    source: Ints  # (turns,) int32
    target: Ints  # (turns,) int32

    @property
    def links(self) -> int:
        return len(self.start) - 1

    def matrix(self, values: Floats) -> "csr_array":
        """A value per turn, as a matrix of link by next link."""
        from scipy.sparse import csr_array

        return csr_array((values, self.target, self.start), shape=(self.links, self.links))

    def find(self, source: Ints, target: Ints) -> Ints:
        """The turn from each source to its target, or -1 where there is none."""
        keys = np.append(self.source.astype(np.int64) << 32 | self.target, 2**62)
        wanted = source.astype(np.int64) << 32 | target
        found = np.searchsorted(keys, wanted)
        return np.where(keys[found] == wanted, found, -1)

    def touching(self, links: Flags) -> Flags:
        """The turns that leave or enter any of these links."""
        return links[self.source] | links[self.target]

    def without(self, closed: Flags) -> "Turns":
        return make_turns(self.links, self.source[~closed], self.target[~closed])


def make_turns(links: int, source: Ints, target: Ints) -> Turns:
    """Turns from pairs of links that are sorted by source, then by target."""
    start = starts_of(np.bincount(source, minlength=links)).astype(np.int32)
    return Turns(start, source.astype(np.int32), target.astype(np.int32))


def meeting_pairs(tail: Ints, head: Ints) -> tuple[Ints, Ints]:
    """Every link with every link that leaves the node it reaches, sorted for `make_turns`."""
    leaving = np.argsort(tail, kind="stable")
    node_start = starts_of(np.bincount(tail, minlength=head.max() + 1))
    exits = np.diff(node_start)[head]
    return np.repeat(np.arange(len(tail)), exits), leaving[ranges(node_start[head], exits)]
