"""Path-size logit: a logit over generated routes, corrected for how much they overlap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.choice_sets import ChoiceSets, SetModel, estimation_sets
from viatrace.road.choice.models.coefficients import (
    coefficient_prior,
    coefficient_tables,
    identify,
    invert,
)
from viatrace.road.choice.models.optimise import minimise
from viatrace.road.choice.models.protocol import Reward, Training
from viatrace.road.routing.routes import Routes

PATH_SIZE = Feature("log_path_size", "overlap", "having no link in common with other routes")
PATH_SIZE_MEAN, PATH_SIZE_SD = 1.0, 10.0  # of its prior; theory gives 1
TOLERANCE = 1e-6
ITERATIONS = 300


def route_table(mdp: Mdp, sets: ChoiceSets) -> Floats:
    """(routes, features + 1) each route's features, then its log path size."""
    return np.column_stack([mdp.route_features(sets.routes), sets.log_path_size(mdp)])


@dataclass(frozen=True, eq=False)
class PathSizeLogit(SetModel):
    coefficients: Floats  # (features + 1,) as in `route_table`
    random = False

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        sets, chosen, weight, coverage = estimation_sets(mdp, routes, training.settings)
        features, prior = [*mdp.features.columns, PATH_SIZE], coefficient_prior(mdp, routes)
        mean, sd = np.append(prior.mean, PATH_SIZE_MEAN), np.append(prior.sd, PATH_SIZE_SD)
        values = route_table(mdp, sets)
        values -= values[chosen][sets.trip]  # so the chosen route's utility is zero
        values[np.abs(values) < 1e-10 * sd**-1] = 0.0
        found = identify(features, values)
        values[:, list(found.repeats)] = 0.0  # which leaves them at their prior mean

        def loss(coefficients: Floats) -> tuple[float, Floats]:
            log_share, z = sets.log_shares(values @ coefficients), (coefficients - mean) / sd
            gradient = z / sd + (np.exp(log_share) * weight[sets.trip]) @ values
            return float(z @ z / 2 - weight @ log_share[chosen]), gradient

        def covariance(coefficients: Floats) -> Floats:
            weighted = values * np.exp(sets.log_shares(values @ coefficients))[:, None]
            expected = np.add.reduceat(weighted, sets.start[:-1])
            information = weighted.T * weight[sets.trip] @ values - expected.T * weight @ expected
            return invert(information + np.diag(sd**-2))

        steps = list(minimise(loss, mean, covariance(0 * mean).__matmul__, TOLERANCE, ITERATIONS))
        estimate = steps[-1][0]
        tables = coefficient_tables(features, estimate, covariance(estimate), found.by_column())
        curve = {"stage": "coefficients", "loss": [value / len(routes) for _, value in steps]}
        tables["training"] = pl.DataFrame(curve).with_row_index("iteration")
        return cls(estimate, tables=tables, findings=[coverage, *found.notes(features)])

    def utility(self, mdp: Mdp, sets: ChoiceSets) -> Floats:
        return route_table(mdp, sets) @ self.coefficients

    def reward(self, mdp: Mdp, routes: Routes) -> Reward:
        return Reward(mdp.features.columns, mdp.step_features(routes), self.coefficients[:-1])
