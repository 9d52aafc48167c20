"""The logit that an equilibrium runs on, the price that it puts on time, and the doubt in both."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl
from scipy.special import ndtri
from scipy.stats import qmc

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError
from viatrace.io.results import Finding, caveat, note
from viatrace.road.choice.estimates import Estimates, multipliers
from viatrace.road.choice.features.table import segment_in
from viatrace.road.choice.folder import FittedModel
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.road.routing.routes import Trips
from viatrace.road.routing.shortest import can_arrive
from viatrace.settings import Settings

# No latent class prices time at less than this share of the mean: none seeks out a queue.
LEAST_PRICE = 0.1
# Where ordinary driving stands in for delay, the price may be out by a factor of 3 (90%).
STAND_IN_LOG_SD = float(np.log(3) / ndtri(0.95))
IMITATED_ROUTES = 2000
# Shares of a draw's distance from the estimate to try, until the sums over routes are finite.
_PULLS = (1.0, 0.7, 0.4, 0.0)

Tables = Mapping[str, pl.DataFrame | pl.LazyFrame]


@dataclass(frozen=True, eq=False)
class Preferences:
    logit: Logit
    price: Floats  # (latent classes,) utility lost for each further second
    covariance: Floats | None = None  # (features, features) of the mean coefficients
    price_slope: Floats | None = None  # (features,) of the price's logarithm, by coefficient
    price_log_sd: float = 0.0  # doubt in the price beyond that
    relative: Floats | None = None  # (segments,) each one's price, over the average trip's
    _utilities: dict[tuple[Mdp, int], Floats] = field(default_factory=dict, init=False)

    def utility(self, mdp: Mdp, context: int) -> Floats:
        """(latent classes, turns) at the times that the model knows."""
        if (mdp, context) not in self._utilities:
            latent = range(len(self.price))
            utility = np.array([self.logit.utility(mdp, context, k) for k in latent])
            self._utilities[mdp, context] = utility
        return self._utilities[mdp, context]

    def relative_price(self, context: Ints | int) -> Floats | float:
        return 1.0 if self.relative is None else self.relative[segment_in(np.asarray(context))]

    def dearer(self, cost: float) -> Self:
        """With a cost on every link."""
        if not cost:
            return self
        return replace(self, logit=replace(self.logit, added_cost=self.logit.added_cost + cost))

    def averaged(self) -> Self:
        """Those of the average driver, who takes one loading in place of one for each class."""
        return replace(self, logit=self.logit.averaged(), price=self.logit.share[None] @ self.price)

    def deviates(self, draws: int, seed: int) -> Floats:
        """(draws, features + 1) standard normal, in opposite pairs and evenly spread, so that few
        draws will do."""
        sizes = self.logit.coefficients.shape[1] + 1
        half = ndtri(qmc.LatinHypercube(sizes, rng=seed).random(-(-draws // 2)))
        half /= np.sqrt((half**2).mean(axis=0))
        return np.stack([half, -half], axis=1).reshape(-1, sizes)[:draws]

    def drawn(self, deviates: Floats, mdp: Mdp) -> Self:
        """Preferences that the routes could as well have come from."""
        shift = np.zeros(len(deviates) - 1)
        log_price = self.price_log_sd * deviates[-1]
        if self.covariance is not None and self.price_slope is not None:
            sd = np.sqrt(np.maximum(np.diag(self.covariance), 1e-300))
            spread, axes = np.linalg.eigh(self.covariance / np.outer(sd, sd))
            shift = sd * (axes * np.sqrt(np.maximum(spread, 0)) @ axes.T @ deviates[:-1])
            log_price += self.price_slope @ shift
        for pull in _PULLS:
            logit = replace(self.logit, coefficients=self.logit.coefficients + pull * shift)
            if logit.converges(mdp):
                break
        return replace(self, logit=logit, price=self.price * np.exp(log_price))


def preferences(
    fitted: FittedModel, tables: Tables, mdp: Mdp, legs: Trips, seed: int
) -> tuple[Preferences, list[Finding]]:
    """From a model and its result's tables. `legs` are the trips that it must serve."""
    city = fitted.city
    logit, notes = _exact_model(fitted, mdp, legs, seed)
    logit, suited = logit.suited_to(mdp)
    estimates = Estimates.of(logit.tables or tables, len(city.features))
    covariance = None if estimates is None else estimates.covariance

    scales = multipliers(mdp.features)
    is_delay = city.is_delay * scales[-1]
    mean = logit.share @ logit.coefficients
    # A stand-in has a coefficient of its own, which must be clear in its turn.
    error = 0.0 if estimates is None else estimates.error(is_delay)
    measured = city.knows_delay and mean @ is_delay + error < 0
    minutes = scales * (city.is_delay if measured else city.minute)
    minute = minutes[-1]
    if (per_minute := -float(mean @ minute)) <= 0:
        raise InputError(
            "Time costs nothing in this model, so congestion could not move its routes. Learn it "
            "with the usual features, or assign on its network alone."
        )
    price = np.maximum(-logit.coefficients @ minute, LEAST_PRICE * per_minute) / 60
    if measured:
        text = "A minute of delay costs {price:.2f} units of utility, as learned from the routes."
    else:
        text = (
            "The model has no clear measure of what delay costs, so each further minute counts as "
            "an average minute of driving: {price:.2f} units of utility, within a factor of 3."
        )
    priced = note("price_of_time", text, price=per_minute, measured=measured)
    doubt = covariance, -minute / per_minute, 0.0 if measured else STAND_IN_LOG_SD
    relative = np.maximum(-minutes @ mean / per_minute, LEAST_PRICE) if len(scales) > 1 else None
    return Preferences(logit, price, *doubt, relative), [*notes, *suited, priced]


def _exact_model(
    fitted: FittedModel, mdp: Mdp, legs: Trips, seed: int
) -> tuple[Logit, list[Finding]]:
    """An equilibrium needs flows that are smooth in the times, which only a recursive logit has."""
    name, choice, _ = fitted
    if isinstance(choice, Logit):
        return choice, []
    # A policy's own class would import torch.
    if (start := getattr(choice, "start", None)) is not None:
        if not getattr(choice, "trust", 0):  # the policy is its start
            return start, []
        text = (
            "The {model} policy has no exact flows, so the mixed logit that it started from stands "
            "in for it. What its network learned beyond that is left out."
        )
        return start, [caveat("stand_in", text, model=name)]
    rng, able = np.random.default_rng(seed), np.flatnonzero(can_arrive(mdp.turns, legs))
    able = able[legs.origin[able] != legs.destination[able]]
    able = able[np.lexsort((legs.origin[able], legs.destination[able]))]
    if not len(able):
        raise InputError("No trip has a route of two links or more, so there is nothing to assign.")
    routes = choice.sample(mdp, legs.take(rng.choice(able, IMITATED_ROUTES)), rng)
    routes = routes.take(np.flatnonzero(routes.sizes))
    text = (
        "The {model} model has no exact flows, so a recursive logit stands in for it, fitted to "
        "{routes:,} routes that it chose for these trips."
    )
    imitation = RecursiveLogit.fit(mdp, routes, Training(Settings(seed=seed)))
    return imitation, [caveat("stand_in", text, model=name, routes=len(routes))]
