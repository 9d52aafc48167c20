"""An exact model as a step-by-step policy, for a network to correct or to learn from."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.road.choice.exact.cost_to_go import CostToGo, summed_shortcuts
from viatrace.road.choice.exact.solution import LEAST_SUM, link_values
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.neural.history import fold_of
from viatrace.road.choice.runs import log_shares
from viatrace.road.routing.routes import Trips

# Stands for the value of a link from which a class all but never arrives. It is finite, so that
# a driver who is there all the same still has chances that add up to one.
HOPELESS = -1e6


class Guide:
    """The classes of a logit, or of one for each fold, solved for the periods of some hours."""

    def __init__(self, models: Sequence[Logit], mdp: Mdp, hour: Floats) -> None:
        self.mdp, self.log_share = mdp, np.log([model.share for model in models])
        self.periods = np.unique(mdp.period(hour))
        layers = product(models, self.periods, range(self.log_share.shape[1]))
        self.utility = np.array([model.utility(mdp, p, k) for model, p, k in layers])
        self.shortcuts = summed_shortcuts(mdp.pattern, list(self.utility))


class Guidance:
    """What a guide expects of the drivers of some trips."""

    def __init__(self, guide: Guide, trips: Trips) -> None:
        self._guide, self._destination = guide, trips.destination
        models, classes = guide.log_share.shape
        model = fold_of(trips) % models
        self.log_share = guide.log_share[model]
        period = np.searchsorted(guide.periods, guide.mdp.period(trips.hour))
        first = classes * (model * len(guide.periods) + period)
        self._layers = first[:, None] + np.arange(classes)
        self._sums = CostToGo(guide.mdp.pattern, guide.shortcuts, trips.destination, first, classes)
        self._far: dict[tuple[int, int], Floats] = {}

    def log_chances(self, trip: Ints, turn: Ints, start: Ints) -> Floats:
        """(turns, classes) ln P of each turn among its run of `start`, for a driver of a class."""
        link = self._guide.mdp.turns.target[turn]
        sums = self._sums.read(trip, link)
        value = np.log(np.maximum(sums, LEAST_SUM))
        for step, latent in _underflows(sums, start):
            options = slice(start[step], start[step + 1])
            value[options, latent] = self._far_values(trip[start[step]], latent)[link[options]]
        return log_shares(self._guide.utility[self._layers[trip], turn[:, None]] + value, start)

    def _far_values(self, trip: int, latent: int) -> Floats:
        """The values of all links, by the slow way that cannot underflow."""
        key = layer, goal = self._layers[trip, latent], int(self._destination[trip])
        if key not in self._far:
            mdp, utility = self._guide.mdp, self._guide.utility[layer]
            values = link_values(mdp.turns, mdp.pattern, utility, goal)
            self._far[key] = np.maximum(values, HOPELESS).astype(np.float32)
        return self._far[key]


def _underflows(sums: Floats, start: Ints) -> set[tuple[int, int]]:
    """The step and class of each sum that is too small to trust."""
    option, latent = np.nonzero(sums < LEAST_SUM)
    return set(zip(np.searchsorted(start, option, "right") - 1, latent, strict=True))
