"""How far a fit has got: all that an interrupted one needs to go on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats
from viatrace.io.scratch import whole
from viatrace.rail.inference.network.delays import Delays
from viatrace.rail.inference.network.em import Parameters
from viatrace.rail.inference.network.queues import Queues
from viatrace.rail.inference.network.walks import WalkTimes
from viatrace.rail.inference.roster import Roster

# Columns of `history`, after the log-likelihood and the mean egress.
FULL, ROUND = 2, 3


class Progress(NamedTuple):
    parameters: Parameters
    roster: Roster
    history: Floats  # [iteration, column]
    first_egress: Floats
    evidence: Floats  # of fit, as from `explained.weigh`; empty if the trains have changed since
    round: int  # how many times they have

    def after(self, earlier: "Progress") -> "Progress":
        """A fresh fit, as the next round of an earlier one."""
        history, number = np.vstack([earlier.history, self.history]), earlier.round + 1
        history[len(earlier.history) :, ROUND] = number
        return self._replace(history=history, first_egress=earlier.first_egress, round=number)

    def save(self, path: Path) -> None:
        own = self.parameters
        with whole(path) as draft, draft.open("wb") as file:
            np.savez(file, *own.walks, *own.delays, *own.queues, *own[3:], *self.roster, *self[2:])

    @staticmethod
    def load(path: Path) -> "Progress":
        with np.load(path) as archive:
            arrays = iter([array if array.ndim else array.item() for array in archive.values()])
        parts = [
            kind._make(next(arrays) for _ in kind._fields) for kind in (WalkTimes, Delays, Queues)
        ]
        parameters = Parameters._make(parts + [next(arrays) for _ in Parameters._fields[3:]])
        roster = Roster._make(next(arrays) for _ in Roster._fields)
        return Progress(parameters, roster, *arrays)
