"""Priors on coefficients, which of them the routes identify, and the table that reports them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results import Finding, note
from viatrace.road.choice.features.periods import DELAY
from viatrace.road.choice.features.static import (
    BANNED,
    LEFT,
    LENGTH,
    LINKS,
    RIGHT,
    ROAD_CLASSES,
    TIME,
    U_TURN,
)
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import Training
from viatrace.road.routing.routes import Routes

# Priors are in utility per typical value of a feature, so units change nothing. They are wide
# enough to leave the main terms at their maximum likelihood, and keep a rare one finite.
MAIN_FEATURES = (LENGTH, TIME, LINKS, U_TURN, BANNED, LEFT, RIGHT, DELAY)
MAIN_SD = 10.0
OTHER_SD = 0.5
CLASS_SD = 0.15
_SDS = dict.fromkeys(MAIN_FEATURES, MAIN_SD) | dict.fromkeys(ROAD_CLASSES, CLASS_SD)
# These rise together, and with the count of exits, so left free one often turns positive to offset
# another. Nobody seeks them for their own sake.
NEVER_POSITIVE = (LENGTH, TIME, LINKS)
# What to believe about a move that no route made or came near.
PRIOR_MEANS = {U_TURN: -4.0, BANNED: -6.0}
# A feature is a mix of earlier ones if they leave less than this share of its variance.
COLLINEAR = 1e-6
Z_95 = 1.96


class Prior(NamedTuple):
    mean: Floats  # (features,)
    sd: Floats
    typical: Floats  # the mean size of each feature, on the steps where it is not zero
    low: Floats  # the least that each coefficient may be
    high: Floats

    @property
    def free(self) -> Flags:
        """Which coefficients are not fixed."""
        return self.low < self.high

    @property
    def precision(self) -> Floats:
        return np.diag(self.sd**-2)

    def penalty(self, coefficients: Floats) -> tuple[float, Floats]:
        """Minus the log of the density, but for a constant, and its gradient."""
        z = (coefficients - self.mean) / self.sd
        return float(z @ z) / 2, z / self.sd

    def clip(self, coefficients: Floats) -> Floats:
        return np.clip(coefficients, self.low, self.high)

    def held(self, estimate: Floats) -> dict[int, str]:
        """The coefficients that the routes did not set, and why."""
        bound = np.isclose(estimate, self.low, 1e-9, 0) | np.isclose(estimate, self.high, 1e-9, 0)
        return {
            k: "is fixed" if self.low[k] == self.high[k] else "is held at its bound"
            for k in np.flatnonzero(bound).tolist()
        }

    def inverse(self, curvature: Floats) -> Floats:
        """Of a (features, features) matrix, over the coefficients that are not fixed."""
        free, inverse = np.ix_(self.free, self.free), np.zeros(curvature.shape)
        scale = np.abs(np.diag(curvature[free])) ** -0.5  # its rows may be in very different units
        scales = np.outer(scale, scale)
        inverse[free] = np.linalg.inv(curvature[free] * scales) * scales
        return inverse

    def updated(self, information: Floats) -> Floats:
        """The covariance of the coefficients, once the routes have added this information."""
        return self.inverse(information + self.precision)

    def fixing(self, columns: Flags | Ints, values: Floats) -> "Prior":
        """With these coefficients fixed, at their places in `values`."""
        low, high = self.low.copy(), self.high.copy()
        low[columns] = high[columns] = values[columns]
        return self._replace(low=low, high=high)


def as_given(mdp: Mdp, training: Training) -> bool:
    """Whether the user chose the features or segments. Then none is signed or dropped for them."""
    return training.specified or any(feature.of for feature in mdp.features.columns)


def coefficient_prior(mdp: Mdp, routes: Routes, training: Training) -> Prior:
    columns = mdp.features.columns
    some = routes.take(np.arange(0, len(routes), 1 + len(routes) // 2000))
    typical = np.ones(len(columns))
    for values in (mdp.features.fixed, mdp.step_features(some)):  # the second has the last word
        present = np.count_nonzero(values, axis=0)
        np.divide(np.abs(values).sum(axis=0), present, out=typical, where=present > 0)
    mean = np.array([PRIOR_MEANS.get(feature, 0.0) for feature in columns])
    sds = {feature.name: sd for feature, sd in _SDS.items()}  # an interaction has its feature's
    sd = np.array([MAIN_SD if training.specified else sds.get(f.root, OTHER_SD) for f in columns])
    bounds = dict(training.bounds)
    if not as_given(mdp, training):
        bounds = {feature.name: (-np.inf, 0.0) for feature in NEVER_POSITIVE} | bounds
    low, high = np.array([bounds.get(f.name, (-np.inf, np.inf)) for f in columns], np.float64).T
    return Prior(mean / typical, sd / typical, typical, low, high)


class Identification(NamedTuple):
    """Which features the routes cannot measure."""

    repeats: dict[int, list[str]]  # column to the names of the earlier features that it is a mix of
    unseen: list[int]  # columns that never differ between routes with the same ends
    time_by_class: bool  # free-flow speeds follow from the road classes alone

    def by_column(self) -> dict[int, str]:
        """Why each of these features has no standard error."""
        notes = dict.fromkeys(self.unseen, "does not differ between these trips' routes")
        return notes | {
            column: f"cannot be told apart from {' and '.join(names)}"
            for column, names in self.repeats.items()
        }

    def notes(self, features: Sequence[Feature]) -> Iterator[Finding]:
        for column, names in self.repeats.items():
            text = (
                "{feature} cannot be told apart from {others}, so it is left out, and its effect "
                "is counted there."
            )
            others = " and ".join(names)
            yield note("repeated_feature", text, feature=features[column].name, others=others)
        if self.time_by_class:
            yield note(
                "time_by_class",
                "Free-flow speeds here follow from road class alone, so time_min gets whatever "
                "part of the preference for classes speed can explain. Read the two together.",
            )


def identify(features: Sequence[Feature], contrasts: Floats) -> Identification:
    """`contrasts` are differences in features between routes with the same ends."""
    size = np.sqrt((contrasts**2).sum(axis=0))
    scaled = contrasts / np.where(size > 0, size, 1.0)
    gram = scaled.T @ scaled
    kept: list[int] = []
    repeats, time_by_class = {}, False
    for column in map(int, np.flatnonzero(size)):
        mix = np.linalg.solve(gram[np.ix_(kept, kept)], gram[kept, column])
        parts = [features[kept[k]] for k in np.flatnonzero(np.abs(mix) > 1e-3)]
        if gram[column, column] - mix @ gram[kept, column] > COLLINEAR:
            kept.append(column)
        elif features[column] in ROAD_CLASSES and TIME in parts:
            time_by_class = True  # no class is the one to drop; their priors share it out
        else:
            repeats[column] = [part.name for part in parts]
    return Identification(repeats, np.flatnonzero(size == 0).tolist(), time_by_class)


def coefficient_tables(
    features: Sequence[Feature], estimate: Floats, covariance: Floats, notes: Mapping[int, str]
) -> dict[str, pl.DataFrame]:
    """The `coefficients` table, and their `covariance` with one row per pair."""
    names = [feature.name for feature in features]
    error = np.sqrt(np.maximum(np.diag(covariance), 0))
    error[list(notes)] = np.nan
    coefficients = pl.DataFrame(
        {
            "feature": names,
            "group": [feature.group for feature in features],
            "coefficient": estimate,
            "std_error": error,
            "low": estimate - Z_95 * error,
            "high": estimate + Z_95 * error,
            "note": pl.Series([notes.get(k) for k in range(len(names))], dtype=pl.String),
        }
    )
    pairs = {
        "feature": np.repeat(names, len(names)),
        "other": np.tile(names, len(names)),
        "covariance": covariance.ravel(),
    }
    return {"coefficients": coefficients.fill_nan(None), "covariance": pl.DataFrame(pairs)}
