"""A choice within each run of options, `start[k] : start[k + 1]`. No run may be empty."""

import numpy as np

from viatrace.arrays import Floats, Ints, run_of


def log_shares(score: Floats, start: Ints) -> Floats:
    """A log-softmax over each run of rows."""
    run = run_of(start)
    score = score - np.maximum.reduceat(score, start[:-1])[run]
    return score - np.log(np.add.reduceat(np.exp(score), start[:-1]))[run]


def best_of(merit: Floats, start: Ints) -> Ints:
    """The place of the greatest merit in each run; of equals, the first."""
    most = np.repeat(np.maximum.reduceat(merit, start[:-1]), np.diff(start))
    winners = np.flatnonzero(merit == most)
    return winners[np.searchsorted(winners, start[:-1])]
