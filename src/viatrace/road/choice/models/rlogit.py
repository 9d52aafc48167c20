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
from viatrace.road.choice.models.coefficients import (
    MAIN_FEATURES,
    Prior,
    coefficient_prior,
    coefficient_tables,
    identify,
    invert,
)
from viatrace.road.choice.models.focus import focused, near_routes, within_reach
from viatrace.road.choice.models.likelihood import Likelihood
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.optimise import minimise
from viatrace.road.choice.models.protocol import Training
from viatrace.road.routing.routes import Routes
from viatrace.settings import Settings

# Routes drawn to measure curvature and collinearity: many more than there are features.
CONTRASTS = 2000
SEARCH_DRAWS, ERROR_DRAWS = 2000, 30_000  # the second gives standard errors to about 1%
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

    def __init__(self, mdp: Mdp, routes: Routes, settings: Settings) -> None:
        self.rng = np.random.default_rng(0)  # the draws only steer the search
        self.routes, self.settings, self.all_features = routes, settings, mdp.features.columns
        self.curve: list[dict[str, Any]] = []
        self.whole, self.near = mdp, near_routes(mdp, routes)
        self._use(focused(mdp, self.near))
        self.identified = identify(self.all_features, self._contrasts())
        self.notes = self.identified.by_column()
        self.kept: Ints = np.arange(len(self.all_features))
        if self.identified.repeats:
            self._keep(np.delete(self.kept, list(self.identified.repeats)))

    def start(self) -> None:
        """Fit roughly near the routes, then take in every link that those drivers might use."""
        self.improve(ROUGH)
        if len(self.mdp.turns.source) < len(self.whole.turns.source):
            whole = self.whole.with_features(self.mdp.features.columns)
            reach = within_reach(whole, self.routes, self.model())
            self._move_to(focused(self.whole, reach | self.near))
            self.improve(ROUGH)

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
        inverse = self.covariance(SEARCH_DRAWS)
        steps = minimise(self._loss, self.estimate, lambda g: inverse @ g, tolerance, ITERATIONS)
        measured_at = None
        for self.estimate, loss in track(steps, "Fitting coefficients"):
            self.curve.append({"stage": "coefficients", "loss": loss / len(self.routes)})
            measured_at = measured_at or loss
            if loss < STALE * measured_at:
                inverse, measured_at = self.covariance(SEARCH_DRAWS), loss

    def prune(self, least_z: float) -> None:
        """Leave out, weakest first, the minor features that are under so many standard errors."""
        estimate, covariance = self.estimate.copy(), self.covariance(SEARCH_DRAWS)
        minor = [
            k for k, feature in enumerate(self.mdp.features.columns) if feature not in MAIN_FEATURES
        ]
        weak = []
        while minor:
            k = min(minor, key=lambda k: estimate[k] ** 2 / covariance[k, k])
            error = np.sqrt(covariance[k, k])
            if abs(estimate[k]) >= least_z * error:
                break
            note = f"has no clear effect ({estimate[k]:.2g} ± {error:.2g}), so is left out"
            self.notes.setdefault(int(self.kept[k]), note)
            # What the others become, given that this one is zero.
            estimate -= covariance[k] * estimate[k] / covariance[k, k]
            covariance -= np.outer(covariance[k], covariance[k]) / covariance[k, k]
            minor.remove(k)
            weak.append(k)
        if 0 < len(weak) < len(estimate):
            self._keep(np.delete(np.arange(len(estimate)), weak), np.delete(estimate, weak))
            self.improve(ROUGH)

    def model(self) -> Logit:
        """The model so far, on `self.mdp`."""
        return RecursiveLogit(self.estimate[None], np.ones(1))

    def covariance(self, draws: int) -> Floats:
        """The inverse of the information. That is the covariance of the features of the routes
        that the model gives a trip, added up over trips; routes drawn at random measure it."""
        trips = min(len(self.routes), draws // DRAWS_PER_TRIP)
        each = draws // trips
        rows = np.repeat(np.arange(trips) * len(self.routes) // trips, each)
        drawn = self.model().sample(self.mdp, self.routes.trips.take(rows), self.rng)
        values = self.mdp.route_features(drawn).reshape(trips, each, -1)
        spread = (values - values.mean(axis=1, keepdims=True)).reshape(len(rows), -1)
        information = spread.T @ spread * len(self.routes) / trips / (each - 1)
        return invert(information + np.diag(self.prior.sd**-2))

    def report(
        self, estimate: Floats, covariance: Floats
    ) -> tuple[dict[str, pl.DataFrame], list[Finding]]:
        """Results for the kept features, as results for them all."""
        size = len(self.all_features)
        whole = np.zeros((size, size))
        whole[np.ix_(self.kept, self.kept)] = covariance
        tables = coefficient_tables(self.all_features, self.widen(estimate), whole, self.notes)
        curve = pl.DataFrame(self.curve, infer_schema_length=None).with_row_index("iteration")
        notes = list(self.identified.notes(self.all_features))
        return tables | {"training": curve}, notes

    def widen(self, coefficients: Floats) -> Floats:
        """With a zero for each feature that was left out."""
        wide = np.zeros((*coefficients.shape[:-1], len(self.all_features)))
        wide[..., self.kept] = coefficients
        return wide

    def _move_to(self, mdp: Mdp) -> None:
        if len(mdp.turns.source) != len(self.mdp.turns.source):
            self._use(mdp.with_features(self.mdp.features.columns), self.estimate)

    def _keep(self, columns: Ints, guess: Floats | None = None) -> None:
        self.kept = self.kept[columns]
        self._use(self.mdp.with_features([self.all_features[k] for k in self.kept]), guess)

    def _use(self, mdp: Mdp, guess: Floats | None = None) -> None:
        self.mdp = mdp
        self.prior: Prior = coefficient_prior(mdp, self.routes)
        no_effects = csr_array((len(mdp.turns.source), 0))
        self.likelihood = Likelihood(mdp, self.routes, no_effects, self.settings)
        self.estimate = self._start()
        if guess is None:
            return
        # A guess beyond the edge of divergence is pulled back towards that safe start.
        for share in (1.0, 0.97, 0.9, 0.7):
            if self._converges(nearer := self.estimate + share * (guess - self.estimate)):
                self.estimate = nearer
                break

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
            if self._converges(self.prior.mean - costs * growth):
                return self.prior.mean - costs * growth * 1.2
        raise InputError(
            f"{option('features')}: with only these, going round in circles costs nothing, so no "
            'model exists. Add "links" or "length_km".'
        )

    def _loss(self, coefficients: Floats) -> tuple[float, Floats] | None:
        found = self.likelihood.loss(np.append(coefficients, 0.0)[None])
        if found is None:
            return None
        z = (coefficients - self.prior.mean) / self.prior.sd
        return found[0] + float(z @ z) / 2, found[1][0, :-1] + z / self.prior.sd

    def _contrasts(self) -> Floats:
        """(CONTRASTS, features) an observed route less one drawn for the same trip."""
        seen = self.routes.take(np.arange(CONTRASTS) * len(self.routes) // CONTRASTS)
        drawn = self.model().sample(self.mdp, seen.trips, self.rng)
        contrasts = self.mdp.route_features(seen) - self.mdp.route_features(drawn)
        return np.where(np.abs(contrasts) > 1e-9 * self.prior.typical, contrasts, 0.0)


class RecursiveLogit(Logit):
    random = False

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        estimation = Estimation(mdp, routes, training.settings)
        estimation.start()
        estimation.finish()
        tables, notes = estimation.report(estimation.estimate, estimation.covariance(ERROR_DRAWS))
        coefficients = estimation.widen(estimation.estimate[None])
        return cls(coefficients, np.ones(1), tables=tables, findings=notes)
