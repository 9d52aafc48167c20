"""Behavioural cloning: the generator, trained on observed turns alone."""

from viatrace.road.choice.neural.hyperparameters import SCRATCH, Hyperparameters
from viatrace.road.choice.neural.lesson import Cloning
from viatrace.road.choice.neural.model import CLONING_SETTINGS, PolicyModel, tunable


class Bc(PolicyModel):
    lesson = Cloning
    default = Hyperparameters(start=SCRATCH)
    tunable = tunable("start", *CLONING_SETTINGS)
