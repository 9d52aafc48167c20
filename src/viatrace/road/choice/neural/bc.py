"""Behavioural cloning: the generator, trained on observed turns alone."""

from viatrace.road.choice.neural.cloning import Cloning
from viatrace.road.choice.neural.hyperparameters import LIKELIEST, SCRATCH, Hyperparameters
from viatrace.road.choice.neural.model import CLONING_SETTINGS, PolicyModel, tunable


class Bc(PolicyModel):
    algorithm = Cloning
    default = Hyperparameters(start=SCRATCH)
    # The paper gives no settings for it, so only what the paper lacks is taken away.
    paper = Hyperparameters(start=SCRATCH, history=False, route=LIKELIEST)
    tunable = tunable("start", *CLONING_SETTINGS)
