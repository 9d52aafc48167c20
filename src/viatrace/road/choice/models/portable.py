"""Coefficients for another city, where a model's effects are lost.

Those fitted beside strong effects will not do, for the effects hold much of what keeps drivers on
their way. Nor will a plain logit's: a few roundabout trips flatten them, and its minor features
describe one city's map. So most drivers elsewhere get the main features alone, as fitted to the
more direct trips here, and the rest get the plain logit.
"""

import numpy as np

from viatrace.arrays import Floats, run_of
from viatrace.road.choice.models.alternatives import draw_alternatives
from viatrace.road.choice.models.coefficients import MAIN_FEATURES
from viatrace.road.choice.models.optimise import minimise
from viatrace.road.choice.models.rlogit import ITERATIONS, ROUGH, Estimation

SHARES = np.array([0.6, 0.4])  # of the direct drivers, and of the plain logit's
DIRECT = 0.7  # the quantile of surprise at which a route counts for half
MOST_ROUTES, DRAWS = 1000, 16


def portable_coefficients(estimation: Estimation) -> Floats:
    """(2, features) for the classes of `SHARES`, from a plain logit that has been fitted."""
    mdp, plain, prior = estimation.mdp, estimation.model(), estimation.prior
    count = len(estimation.routes)
    routes = estimation.routes.take(np.arange(0, count, -(-count // MOST_ROUTES)))
    surprise = -plain.log_probability(mdp, routes) / np.sqrt(routes.sizes)
    weight = routes.weight / (1 + (surprise / max(np.quantile(surprise, DIRECT), 1e-3)) ** 4)
    # A rider's facilities are no minor matter, and nor is what a user has specified.
    if not (mdp.network.profile.active or estimation.training.specified):
        main = {feature.name for feature in MAIN_FEATURES}
        minor = np.array([feature.root not in main for feature in mdp.features.columns])
        prior = prior.fixing(minor, prior.clip(0 * prior.mean))

    sets = draw_alternatives(plain, mdp, routes, 0 * routes.sizes, DRAWS, estimation.settings)
    values, drawn, weight = sets.features, sets.drawn, weight[sets.trips]
    first, trip = sets.start[:-1], run_of(sets.start)
    drawn[first] += 1
    offset = np.log(drawn) - values @ estimation.estimate  # McFadden's (1978), for drawn sets

    def loss(coefficients: Floats) -> tuple[float, Floats]:
        utility, (penalty, pull) = values @ coefficients + offset, prior.penalty(coefficients)
        total = np.logaddexp.reduceat(utility, first)
        gradient = (weight[trip] * np.exp(utility - total[trip])) @ values + pull
        return float(weight @ (total - utility[first])) + penalty, gradient

    information = values.T * (weight[trip] * drawn / (2 * DRAWS)) @ values
    inverse = prior.updated(information)
    limits = ROUGH, ITERATIONS, (prior.low, prior.high)
    *_, (direct, _) = minimise(loss, prior.clip(estimation.estimate), inverse.__matmul__, *limits)
    return np.array([direct, estimation.estimate])
