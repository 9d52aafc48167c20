"""The recursive logit of Fosgerau, Frejinger and Karlström (2013), by maximum likelihood."""

from typing import Any, Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, option
from viatrace.io.results import Finding
from viatrace.progress import track
from viatrace.road.choice.features.static import LENGTH, LINKS, TIME
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.alternatives import draw_alternatives
from viatrace.road.choice.models.coefficients import (
    Prior,
    coefficient_prior,
    coefficient_tables,
    identify,
)
from viatrace.road.choice.models.doubt import Doubt, measure_doubt
from viatrace.road.choice.models.effects import Effects, design_effects
from viatrace.road.choice.models.focus import focused, near_routes, within_reach
from viatrace.road.choice.models.likelihood import Likelihood
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.optimise import minimise
from viatrace.road.choice.models.protocol import Training
from viatrace.road.routing.routes import Routes

# Routes drawn to measure curvature and collinearity: many more than there are features.
CONTRASTS = 2000
SEARCH_DRAWS = 2000
# Routes drawn for the standard errors: to about 1%, and to 3% where each costs far more to use.
ERROR_DRAWS, EFFECT_DRAWS = 30_000, 8000
MOST_DRAWS = 50  # for one trip
DRAWS_PER_TRIP = 10  # at least; further routes for a trip are nearly free
STALE = 0.8  # the information is measured again when the loss has fallen to this share
START_COSTS = {LENGTH: 0.1, TIME: 0.1, LINKS: 0.5}  # per typical link
ITERATIONS = 200
# Gains in log-likelihood per step at which to stop: for a starting point, and for the estimate.
ROUGH, EXACT = 0.05, 1e-3
# The barrier is this much weaker for the last steps, which leaves the maximum where it is.
LAST_BARRIER = 0.01


class Estimation:
    """Coefficients fitted to routes, in stages that each start where the last one stopped.

    The first stage sees only the links near the routes, which is quick and nearly right.
    """

    estimate: Floats

    def __init__(self, mdp: Mdp, routes: Routes, training: Training) -> None:
        self.rng = np.random.default_rng(0)  # the draws only steer the search
        self.routes, self.training, self.settings = routes, training, training.settings
        self.all_features = mdp.features.columns
        self.curve: list[dict[str, Any]] = []
        self.whole, self.near = mdp, near_routes(mdp, routes)
        self._use(focused(mdp, self.near))
        self.identified = identify(self.all_features, self._contrasts())
        self.notes = self.identified.by_column()
        self.left_out: dict[int, str] = {}
        self.kept: Ints = np.arange(len(self.all_features))
        if self.identified.repeats:
            self.kept = np.delete(self.kept, list(self.identified.repeats))
            self._use(self.mdp.with_features([self.all_features[k] for k in self.kept]))

    def start(self, tolerance: float) -> None:
        """Fit roughly near the routes, then take in every link that those drivers might use."""
        self.improve(tolerance)
        if len(self.mdp.turns.source) < len(self.whole.turns.source):
            whole = self.whole.with_features(self.mdp.features.columns)
            reach = within_reach(whole, self.routes, self.model())
            self._move_to(focused(self.whole, reach | self.near))
            self.improve(tolerance)

    def finish(self) -> None:
        """Find the maximum on the whole network, with hardly any barrier."""
        if len(self.mdp.turns.source) < len(self.whole.turns.source):
            # New links bring new loops. Without the full barrier, the search would crawl past them.
            self._move_to(self.whole)
            self.improve(ROUGH)
        self.likelihood.barrier *= LAST_BARRIER
        self.improve(EXACT)

    def improve(self, tolerance: float) -> None:
        """Quasi-Newton steps, scaled by the information at a recent estimate."""
        inverse = self._inverse_information()
        limits = tolerance, ITERATIONS, (self.prior.low, self.prior.high)
        steps = minimise(self._loss, self.estimate, lambda g: inverse @ g, *limits)
        measured_at = None
        for self.estimate, loss in track(steps, "Fitting coefficients"):
            self.curve.append({"stage": "coefficients", "loss": loss / len(self.routes)})
            measured_at = measured_at or loss
            if loss < STALE * measured_at:
                inverse, measured_at = self._inverse_information(), loss

    def converging(self, guess: Floats) -> Floats:
        """The coefficients, drawn towards a safe start if they are past the edge of divergence."""
        if self._converges(guess):
            return guess
        safe = self._start()
        nearer = (safe + share * (guess - safe) for share in (0.97, 0.9, 0.7))
        return next(filter(self._converges, nearer), safe)

    def model(self) -> Logit:
        """The model so far, on `self.mdp`."""
        return RecursiveLogit(self.estimate[None], np.ones(1))

    def doubt(self, model: Logit, effects: Effects, scale: float = 0.0, size: float = 0.0) -> Doubt:
        """Of a model on `self.mdp`. The rest is as for `measure_doubt`."""
        routes, budget = self.routes, EFFECT_DRAWS if scale else ERROR_DRAWS
        latent = np.zeros(len(routes), np.int64)
        if len(model.share) > 1:
            joint = model.joint_log_probability(self.mdp, routes)
            latent = (joint + self.rng.gumbel(size=joint.shape)).argmax(axis=0)
        draws = int(np.clip(budget // len(routes), 2, MOST_DRAWS))
        drawn = draw_alternatives(model, self.mdp, routes, latent, draws, self.settings)
        return measure_doubt(drawn, self.mdp, routes, self.prior, effects, scale, size)

    def report(
        self, estimate: Floats, doubt: Doubt
    ) -> tuple[dict[str, pl.DataFrame], list[Finding]]:
        """Results for the kept features, as results for them all."""
        held = self.prior.held(estimate)
        notes = self.notes | {int(self.kept[k]): why for k, why in held.items()} | self.left_out
        whole = np.zeros((len(self.all_features),) * 2)
        whole[np.ix_(self.kept, self.kept)] = doubt.covariance(self.prior)
        tables = coefficient_tables(self.all_features, self.widen(estimate), whole, notes)
        curve = pl.DataFrame(self.curve, infer_schema_length=None).with_row_index("iteration")
        return tables | {"training": curve}, list(self.identified.notes(self.all_features))

    def widen(self, coefficients: Floats) -> Floats:
        """With a zero for each feature that was left out."""
        wide = np.zeros((*coefficients.shape[:-1], len(self.all_features)))
        wide[..., self.kept] = coefficients
        return wide

    def _move_to(self, mdp: Mdp) -> None:
        if len(mdp.turns.source) != len(self.mdp.turns.source):
            self._use(mdp.with_features(self.mdp.features.columns), self.estimate)

    def _use(self, mdp: Mdp, guess: Floats | None = None) -> None:
        self.mdp = mdp
        self.prior: Prior = coefficient_prior(mdp, self.routes, self.training)
        no_effects = csr_array((len(mdp.turns.source), 0))
        self.likelihood = Likelihood(mdp, self.routes, no_effects, self.settings)
        self.estimate = self._start() if guess is None else self.converging(guess)

    def _converges(self, coefficients: Floats) -> bool:
        return RecursiveLogit(coefficients[None], np.ones(1)).converges(self.mdp)

    def _start(self) -> Floats:
        """Costs on distance, time and junctions, raised until the sums converge."""
        features = self.mdp.features
        costly = np.array([feature in START_COSTS for feature in features.columns])
        if not costly.any():
            costly = features.fixed.min(axis=0) >= 0
        shares = np.array([START_COSTS.get(feature, 0.1) for feature in features.columns])
        costs = costly * shares / self.prior.typical
        for growth in 1.3 ** np.arange(40):
            starts = self.prior.clip(self.prior.mean - np.outer([1, 1.2], costs * growth))
            if self._converges(starts[0]):
                return starts[1]
        raise InputError(
            f"{option('features')}: with only these, going round in circles costs nothing, so no "
            'model exists. Add "links" or "length_km".'
        )

    def _inverse_information(self) -> Floats:
        """Roughly. The information is the covariance of the features of the routes that the model
        gives a trip, added up over trips; routes drawn at random measure it."""
        trips = min(len(self.routes), SEARCH_DRAWS // DRAWS_PER_TRIP)
        each = SEARCH_DRAWS // trips
        rows = np.repeat(np.arange(trips) * len(self.routes) // trips, each)
        drawn = self.model().sample(self.mdp, self.routes.trips.take(rows), self.rng)
        values = self.mdp.route_features(drawn).reshape(trips, each, -1)
        spread = (values - values.mean(axis=1, keepdims=True)).reshape(len(rows), -1)
        information = spread.T @ spread * len(self.routes) / trips / (each - 1)
        return self.prior.updated(information)

    def _loss(self, coefficients: Floats) -> tuple[float, Floats] | None:
        found = self.likelihood.loss(np.append(coefficients, 0.0)[None])
        if found is None:
            return None
        penalty, pull = self.prior.penalty(coefficients)
        return found[0] + penalty, found[1][0, :-1] + pull

    def _contrasts(self) -> Floats:
        """(CONTRASTS, features) an observed route less one drawn for the same trip."""
        seen = self.routes.take(np.arange(CONTRASTS) * len(self.routes) // CONTRASTS)
        drawn = self.model().sample(self.mdp, seen.trips, self.rng)
        contrasts = self.mdp.route_features(seen) - self.mdp.route_features(drawn)
        contrasts[:, ~self.prior.free] = 0.0  # what is fixed repeats nothing
        return np.where(np.abs(contrasts) > 1e-9 * self.prior.typical, contrasts, 0.0)


class RecursiveLogit(Logit):
    random = False

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        estimation = Estimation(mdp, routes, training)
        estimation.start(ROUGH)
        estimation.finish()
        doubt = estimation.doubt(estimation.model(), design_effects(estimation.mdp))
        tables, notes = estimation.report(estimation.estimate, doubt)
        coefficients = estimation.widen(estimation.estimate[None])
        free = int(estimation.prior.free.sum())
        return cls(coefficients, np.ones(1), tables=tables, findings=notes, parameters=free)
