"""Decisions as flat arrays: where each driver stands, and the turns on offer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, ranges, starts_of


class Steps(NamedTuple):
    """Step `k` offers options `start[k] : start[k + 1]`: one or more, and any number.

    A row of features holds the process's own, any `HISTORY_FEATURES`, and `CONTEXT_FEATURES`. Links
    are numbered as on the network that the model learns on, with -1 for a new one.
    """

    start: Ints  # (steps + 1,)
    here: Floats  # (steps, features) of the move that led here
    place: Ints  # (steps,) the link that the driver is on
    options: Floats  # (options, features)
    link: Ints  # (options,) the link entered
    guided: Floats  # (options,) ln P under the guide; zero without one

    @classmethod
    def join(cls, parts: Sequence["Steps"]) -> "Steps":
        start = starts_of(np.concatenate([np.diff(part.start) for part in parts]))
        _, *columns = zip(*parts, strict=True)
        return cls(start, *map(np.concatenate, columns))

    def take(self, rows: Ints) -> "Steps":
        sizes = self.start[rows + 1] - self.start[rows]
        kept = ranges(self.start[rows], sizes)
        per_option = self.options[kept], self.link[kept], self.guided[kept]
        return Steps(starts_of(sizes), self.here[rows], self.place[rows], *per_option)


class Trajectories(NamedTuple):
    """The steps of some trips, trip after trip, and what was done at each."""

    steps: Steps
    trip: Ints  # (steps,)
    action: Ints  # (steps,) the place of the turn taken among the step's options
    arrives: Flags  # (steps,) whether that turn ended the trip

    @property
    def size(self) -> int:
        return len(self.trip)

    @property
    def taken(self) -> Ints:
        """The option taken at each step."""
        return self.steps.start[:-1] + self.action

    @property
    def following(self) -> Ints:
        """The next step of each step's trip. A last step is followed by itself."""
        return np.arange(self.size) + np.append(self.trip[1:] == self.trip[:-1], False)

    @classmethod
    def join(cls, parts: Sequence["Trajectories"]) -> "Trajectories":
        steps, *columns = zip(*parts, strict=True)
        return cls(Steps.join(steps), *map(np.concatenate, columns))

    def take(self, rows: Ints) -> "Trajectories":
        return Trajectories(
            self.steps.take(rows), self.trip[rows], self.action[rows], self.arrives[rows]
        )
