"""How well a logit fits the routes that it learned from: log-likelihood, AIC and BIC."""

from typing import NamedTuple

import numpy as np

from viatrace.io.results import Finding, note
from viatrace.parallel import map_locally
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.choice.models.psl import PathSizeLogit
from viatrace.road.routing.routes import Routes
from viatrace.settings import Settings


class Goodness(NamedTuple):
    log_likelihood: float
    parameters: float
    aic: float
    bic: float

    @property
    def finding(self) -> Finding:
        count = "{parameters:,.0f} " + "effective " * bool(self.parameters % 1) + "parameters"
        text = f"The log-likelihood is {{log_likelihood:,.1f}}, with {count}: "
        return note("fit", text + "AIC {aic:,.1f} and BIC {bic:,.1f}.", **self._asdict())


def goodness(choice: ChoiceModel, mdp: Mdp, routes: Routes, settings: Settings) -> Goodness | None:
    """Weighted as in the fit. None for a model that is no logit."""
    if isinstance(choice, PathSizeLogit):
        found = choice.log_likelihood
    elif isinstance(choice, Logit):
        parts = choice.cut(mdp, routes.trips)
        logs = map_locally(lambda p: choice.log_probability(mdp, routes.take(p)), parts, settings)
        found = float(routes.weight[np.concatenate(parts)] @ np.concatenate(list(logs)))
    else:
        return None
    assert choice.parameters is not None  # a logit that has just been fitted knows
    size = float(choice.parameters)
    penalties = 2 * size, size * float(np.log(len(routes)))
    return Goodness(found, size, *(penalty - 2 * found for penalty in penalties))
