"""The covariance of a logit's coefficients, allowing for all that its routes have in common.

Routes are not independent observations. Those of one vehicle share its driver's habits, and all
of them share whatever the map does not say about a link. So the covariance is a sandwich,

    H⁻¹ (V + σ² J Jᵀ) H⁻¹,

where H is the information, V the variance of the scores clustered by vehicle, J the information
between the features and the effects of links, and σ the size of those effects.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.sparse.linalg import LinearOperator, cg
from scipy.stats import t as student

from viatrace.arrays import Floats, run_of
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.alternatives import Alternatives
from viatrace.road.choice.models.coefficients import Z_95, Prior
from viatrace.road.choice.models.effects import Effects
from viatrace.road.routing.routes import Routes

PROBES = 100  # random attributes of links, which measure σ to about 7%
LEAST_VEHICLES = 5  # with fewer, the result is about those vehicles, and routes are the clusters


class Doubt(NamedTuple):
    """Both matrices are (features, features), and hold for any subset of the features."""

    information: Floats  # H, of what any fitted effects leave unexplained
    noise: Floats  # V + σ² J Jᵀ
    effects: float  # how many parameters the fitted effects amount to

    def covariance(self, prior: Prior) -> Floats:
        """Zero for a coefficient that is fixed."""
        inverse = prior.updated(self.information)
        return inverse @ (self.noise + prior.precision) @ inverse


class _DrawnRows:
    """Sums over the routes that the fitted model drew for each trip, one row to a route."""

    def __init__(self, alternatives: Alternatives, routes: Routes) -> None:
        trips, start, drawn, self.features, self.turns = alternatives
        trip = run_of(start)
        self.each, self.weight = drawn.sum() / len(trips), routes.weight[trips][trip]
        mean = csr_array((drawn / self.each, np.arange(len(trip)), start))
        size = diags_array(np.sqrt(self.weight * drawn / (self.each - 1)))
        self.centre = size @ (eye_array(len(trip)) - mean[trip])
        """Rows whose products add up to the information."""
        vehicle = routes.clusters(LEAST_VEHICLES)[trips]
        self.scores = csr_array((self.weight * mean.data, (vehicle[trip], mean.indices)))
        """From rows to each vehicle's expected total less its observed one."""

    def variances(self, rows: Floats) -> tuple[Floats, Floats]:
        """Of the total score: as the model has it, and as the vehicles show it."""
        centred, scores = self.centre @ rows, self.scores @ rows
        modelled = centred.T * self.weight @ centred
        vehicles = len(scores)
        few = vehicles / (vehicles - 1) * (student.ppf(0.975, vehicles - 1) / Z_95) ** 2
        return modelled, few * (scores.T @ scores - modelled / self.each)  # less the draws' noise


def measure_doubt(
    alternatives: Alternatives,
    mdp: Mdp,
    routes: Routes,
    prior: Prior,
    effects: Effects,
    scale: float = 0.0,
    fitted_size: float = 0.0,
) -> Doubt:
    """From routes that the model drew. Any effects were fitted with a prior of this `scale`, and
    came out with `fitted_size` as their sum of squares."""
    draws = _DrawnRows(alternatives, routes)
    by_effect = draws.turns @ effects.on_turns
    by_effect = by_effect[:, np.unique(by_effect.indices)]
    rows, fitted = draws.features, 0.0
    centred = draws.centre @ rows
    if scale:
        probe = np.random.default_rng(0).choice([-1.0, 1.0], len(rows))
        left = _unexplained(np.column_stack([centred, probe]), draws.centre, scale * by_effect)
        fitted = float(probe @ (probe - left[:, -1]))  # Hutchinson's estimate of a trace
        absorbed = scale * by_effect.T @ (draws.centre.T @ left[:, :-1])
        rows = rows - scale * by_effect @ absorbed
        left = draws.centre @ rows
        information = left.T @ left + absorbed.T @ absorbed  # errs by the solver's error squared
        # The scale that predicts best is often greater than the effects are (MacKay 1992).
        scale = np.sqrt(fitted_size / fitted) if fitted > 1 else scale
    else:
        left, information = centred, centred.T @ centred
        scale = _hidden_scale(draws, mdp, prior, information, by_effect)
    shared = scale * by_effect.T @ (draws.centre.T @ left)
    return Doubt(information, _greater(*draws.variances(rows), prior) + shared.T @ shared, fitted)


def _hidden_scale(
    draws: _DrawnRows, mdp: Mdp, prior: Prior, information: Floats, by_effect: csr_array
) -> float:
    """The scale of effects at which random attributes of links have the scores that they do."""
    random = np.random.default_rng(0).integers(2, size=(mdp.turns.links, PROBES), dtype=np.int8)
    turns = draws.turns
    by_link = turns.data, mdp.turns.target[turns.indices], turns.indptr
    rows = csr_array(by_link, (turns.shape[0], mdp.turns.links)) @ (2 * random - 1)
    overlap = (draws.centre @ draws.features).T @ (draws.centre @ rows)
    rows -= draws.features @ (prior.updated(information) @ overlap)
    modelled, clustered = map(np.trace, draws.variances(rows))
    seen = ((draws.scores @ rows).sum(axis=0) ** 2).sum()
    excess = seen - modelled / draws.each - max(modelled, clustered)
    shared = ((by_effect.T @ (draws.centre.T @ (draws.centre @ rows))) ** 2).sum()
    return float(np.sqrt(excess / shared)) if excess > 0 and shared > 0 else 0.0


def _greater(modelled: Floats, clustered: Floats, prior: Prior) -> Floats:
    """The greater of two variances in every direction. Clusters alone can show too little: when
    they are few, when a feature is rare, or when effects have soaked up the residuals."""
    unit = np.sqrt(np.diag(modelled + prior.precision))
    units = np.outer(unit, unit)
    base = modelled / units + 1e-9 * np.eye(len(unit))
    ratio, basis = eigh(clustered / units, base)
    basis = base @ basis
    return modelled + (basis * np.maximum(ratio - 1, 0)) @ basis.T * units


def _unexplained(columns: Floats, centre: csr_array, effects: csr_array) -> Floats:
    """(I + E Eᵀ)⁻¹ X: what X has left when the centred effects E have unit normal weights."""
    effects = centre @ effects
    transposed = effects.T.tocsr()
    size = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    diagonal = 1 + (effects * effects).sum(axis=1)

    def spread(flat: Floats) -> Floats:
        block = flat.reshape(columns.shape)
        return (block + effects @ (transposed @ block)).ravel()

    def scaled(flat: Floats) -> Floats:
        return (flat.reshape(columns.shape) / diagonal[:, None]).ravel()

    shape = columns.size, columns.size
    system, scaling = LinearOperator(shape, spread), LinearOperator(shape, scaled)
    solved = cg(system, (columns / size).ravel(), rtol=3e-3, maxiter=200, M=scaling)[0]
    return solved.reshape(columns.shape) * size
