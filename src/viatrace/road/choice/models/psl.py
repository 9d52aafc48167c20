"""Path-size logit: a logit over generated routes, corrected for how much they overlap."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.alternatives import Alternatives
from viatrace.road.choice.models.choice_sets import ChoiceSets, SetModel, estimation_sets
from viatrace.road.choice.models.coefficients import (
    Prior,
    coefficient_prior,
    coefficient_tables,
    identify,
)
from viatrace.road.choice.models.doubt import measure_doubt
from viatrace.road.choice.models.effects import design_effects
from viatrace.road.choice.models.optimise import minimise
from viatrace.road.choice.models.protocol import Reward, Training
from viatrace.road.routing.routes import Routes

PATH_SIZE = Feature("log_path_size", "overlap", "having no link in common with other routes")
PATH_SIZE_PRIOR = 1.0, 10.0, 1.0, -np.inf, np.inf  # as in `Prior`; theory gives a mean of 1
EXACT_DRAWS = 1e9  # a set's shares are known, as if from so many draws
TOLERANCE = 1e-6
ITERATIONS = 300


def route_table(mdp: Mdp, sets: ChoiceSets) -> Floats:
    """(routes, features + 1) each route's features, then its log path size."""
    return np.column_stack([mdp.route_features(sets.routes), sets.log_path_size(mdp)])


@dataclass(frozen=True, eq=False)
class PathSizeLogit(SetModel):
    coefficients: Floats  # (features + 1,) as in `route_table`
    log_likelihood: float = np.nan  # of the routes that it learned from, weighted as in the fit
    random = False

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        sets, chosen, weight, coverage = estimation_sets(mdp, routes, training.settings)
        features = [*mdp.features.columns, PATH_SIZE]
        prior = Prior(*map(np.append, coefficient_prior(mdp, routes, training), PATH_SIZE_PRIOR))
        values = route_table(mdp, sets)
        values -= values[chosen][sets.trip]  # so the chosen route's utility is zero
        values[np.abs(values) < 1e-10 / prior.sd] = 0.0
        found = identify(features, values * prior.free)
        values[:, list(found.repeats)] = 0.0  # which leaves them at their prior mean

        def loss(coefficients: Floats) -> tuple[float, Floats]:
            log_share = sets.log_shares(values @ coefficients)
            penalty, pull = prior.penalty(coefficients)
            gradient = pull + (np.exp(log_share) * weight[sets.trip]) @ values
            return penalty - float(weight @ log_share[chosen]), gradient

        weighted = values / np.diff(sets.start)[sets.trip, None]  # as if all were equally likely
        expected = np.add.reduceat(weighted, sets.start[:-1])
        information = weighted.T * weight[sets.trip] @ values - expected.T * weight @ expected
        inverse, bounds = prior.updated(information), (prior.low, prior.high)
        start = prior.clip(prior.mean)
        steps = list(minimise(loss, start, inverse.__matmul__, TOLERANCE, ITERATIONS, bounds))
        estimate = steps[-1][0]
        log_share = sets.log_shares(values @ estimate)

        turns = mdp.turn_counts(sets.routes)
        drawn, turns = EXACT_DRAWS * np.exp(log_share), turns - turns[chosen[sets.trip]]
        listed = Alternatives(np.arange(len(routes)), sets.start, drawn, values, turns)
        about = pl.DataFrame({"vehicle_id": routes.vehicle, "weight": weight})
        doubt = measure_doubt(listed, mdp, replace(routes, about=about), prior, design_effects(mdp))
        # That took the weights to have a mean of 1, which the added routes lower.
        size = weight.mean()
        doubt = doubt._replace(information=size * doubt.information, noise=size**2 * doubt.noise)
        notes = found.by_column() | prior.held(estimate)
        tables = coefficient_tables(features, estimate, doubt.covariance(prior), notes)
        curve = {"stage": "coefficients", "loss": [value / len(routes) for _, value in steps]}
        tables["training"] = pl.DataFrame(curve).with_row_index("iteration")
        return cls(
            estimate,
            float(weight @ log_share[chosen]),
            tables=tables,
            findings=[coverage, *found.notes(features)],
            parameters=int(prior.free.sum()) - len(found.repeats),
        )

    def utility(self, mdp: Mdp, sets: ChoiceSets) -> Floats:
        return route_table(mdp, sets) @ self.coefficients

    def reward(self, mdp: Mdp, routes: Routes) -> Reward:
        return Reward(mdp.features.columns, mdp.step_features(routes), self.coefficients[:-1])
