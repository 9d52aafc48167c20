"""The baseline that learns nothing: everyone takes the shortest lawful route."""

from typing import Self

import numpy as np

from viatrace.arrays import Floats
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.choice_sets import ChoiceSets, SetModel
from viatrace.road.choice.models.protocol import Training
from viatrace.road.routing.routes import Routes


class ShortestPath(SetModel):
    random = False
    rounds = 1

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        return cls()

    def utility(self, mdp: Mdp, sets: ChoiceSets) -> Floats:
        return np.zeros(len(sets.routes))
