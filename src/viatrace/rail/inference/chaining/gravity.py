"""Where an origin's riders go: a gravity model, and each pair's own departure from it."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from viatrace.arrays import Floats
from viatrace.rail.inference.chaining.places import StationPlaces
from viatrace.rail.inference.shrinkage import as_shares, likeliest_shape

# What is believed before the taps are seen: coefficients of the places' features, and how far they
# and the log of a station's pull may be from that.
COEFFICIENTS, COEFFICIENT_SD, PULL_SD = np.array([-2.0, -0.2, 0.0]), np.array([1.5, 0.5, 2.0]), 1.0
MAX_STEPS = 20
# The shapes tried for the gamma distribution of pairs' own factors.
SHAPES = 2.0 ** np.arange(-1, 9)


class Gravity(NamedTuple):
    places: StationPlaces
    allowed: Floats  # [origin, destination]: a factor on its share, 0 with no route
    expected: Floats  # by station: the log of its pull, then the coefficients, before any fit

    def shares(self, values: Floats) -> Floats:
        """[origin, destination], summing to 1 for each origin that has a route."""
        pull, coefficients = np.split(values, [len(self.allowed)])
        utility = pull + np.tensordot(coefficients, self.places.features, 1)
        return as_shares(self.allowed * np.exp(utility - utility.max()))

    def fit(self, counts: Floats, start: Floats) -> Floats:
        """The likeliest values, given [origin, destination] counts."""
        sd = np.append(np.full(len(counts), PULL_SD), COEFFICIENT_SD)
        rows, columns = counts.sum(axis=1, keepdims=True), counts.sum(axis=0)
        # About each value's standard error, so that the search sees a round hill.
        scale = (np.append(columns, np.full(len(COEFFICIENTS), rows.sum() / 20)) + sd**-2.0) ** -0.5
        cell = np.nonzero(counts)

        def cost(scaled: Floats) -> tuple[float, Floats]:
            shares, off = self.shares(scaled * scale), (scaled * scale - self.expected) / sd
            excess = counts - rows * shares
            slope = np.append(excess.sum(axis=0), np.tensordot(self.places.features, excess, 2))
            fit = counts[cell] @ np.log(shares[cell] + 1e-300)
            return off @ off / 2 - fit, (off / sd - slope) * scale

        options = {"maxiter": MAX_STEPS, "gtol": 0.1}
        best = minimize(cost, start / scale, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(best.x * scale)


def gravity_for(places: StationPlaces, allowed: Floats, sizes: Floats) -> Gravity:
    """Stations are expected to pull in proportion to their `sizes`."""
    return Gravity(places, allowed, np.append(np.log(sizes / sizes.mean()), COEFFICIENTS))


def with_own_factors(shares: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The shares, each moved toward its count as far as pairs prove to differ from the model.

    Also what each rests on, in journeys.
    """
    mean = shares * counts.sum(axis=1, keepdims=True)
    shape = likeliest_shape(counts[mean > 0], mean[mean > 0], SHAPES)
    return as_shares(shares * (counts + shape) / (mean + shape)), counts + shape
