"""Counts that stray from what is expected by a gamma factor, and shares made from them."""

import numpy as np
from scipy.special import gammaln

from viatrace.arrays import Floats


def likeliest_shape(count: Floats, expected: Floats, shapes: Floats) -> float:
    """Of the gamma factor, by the negative binomial likelihood. Of equals, the first."""
    counted = count[count > 0]

    def evidence(shape: float) -> float:
        ways = (gammaln(counted + shape) - gammaln(shape)).sum()
        rest = count @ np.log(shape + expected) + shape * np.log1p(expected / shape).sum()
        return float(ways - rest)

    return max(shapes, key=evidence)


def as_shares(weights: Floats) -> Floats:
    """Scaled to add up to 1 along the last axis, unless all are 0."""
    return weights / weights.sum(axis=-1, keepdims=True).clip(1e-300)
