"""Adversarial inverse reinforcement learning: a policy, and the reward that explains it."""

from dataclasses import fields

import numpy as np
import torch
from torch import Tensor, nn

from viatrace.arrays import Floats
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import LINK_EFFECT
from viatrace.road.choice.models.protocol import Reward
from viatrace.road.choice.neural.adversarial import Adversarial, Moves
from viatrace.road.choice.neural.driving import follow
from viatrace.road.choice.neural.hyperparameters import PAPER_HYPERPARAMETERS, Hyperparameters
from viatrace.road.choice.neural.model import PolicyModel, tunable
from viatrace.road.choice.neural.networks import RewardNetwork, filled, part_of
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.routing.routes import Routes
from viatrace.road.torch_support import one_thread


class RewardLearning(Adversarial):
    def log_odds(self, moves: Moves) -> Tensor:
        """f − ln π, with f = g + γh′ − h (equations 17 to 19).

        A logit's own ln π is u + V′ − V, which has that very form. So from an exact start, g and h
        need only learn what they add to its utility u and its value V.
        """
        batch, taken = moves.batch, moves.taken
        reward = self.discriminator.reward(batch.options[taken], batch.link[taken])
        potential = self.discriminator.potential(batch)
        ahead = self.hyper.discount * moves.goes_on * potential.index_select(0, moves.following)
        return batch.guided[taken] + reward + ahead - potential - moves.log_policy

    def stored(self) -> nn.ModuleDict:
        return nn.ModuleDict({"generator": self.generator, "reward": self.discriminator.reward})


class Airl(PolicyModel):
    algorithm = RewardLearning
    default = Hyperparameters()
    paper = PAPER_HYPERPARAMETERS
    tunable = tunable(*(setting.name for setting in fields(Hyperparameters)))

    def reward(self, mdp: Mdp, routes: Routes) -> Reward:
        """g, plus the start's utility. The columns are the policy's features,
        and then the effects, which are simply added."""
        if exact := self._exact:
            return exact.reward(mdp, routes)
        network = RewardNetwork(self.encoding, self.hyper.discriminator_hidden)
        network = filled(network, part_of(self.weights, "reward")).double()
        record = follow(Environment(mdp, routes.hour, history=self.history), routes)
        own, count = len(mdp.features.columns), self.encoding.features
        words = self.encoding.word[record.steps.link[record.taken]]
        effects = self.trust * self.weights["reward.links.weight"][words].astype(np.float64)
        linear, named = np.zeros(own), [LINK_EFFECT]
        if self.start is not None:
            utility = self.start.reward(mdp, routes)
            linear, named = np.asarray(utility.function)[:own], list(utility.features[own:])
            effects = utility.values[:, own:] + effects * [f == LINK_EFFECT for f in named]

        @torch.no_grad()
        def function(rows: Floats) -> Floats:
            with one_thread():
                learned = network.layers(self.encoding.rows(rows[:, :count], torch.device("cpu")))
            added = rows[:, :own] @ linear + rows[:, count:].sum(axis=1)
            return added + self.trust * learned.numpy()[:, 0]

        context = record.steps.options[record.taken, own:]
        values = np.column_stack([mdp.step_features(routes), context, effects])
        return Reward([*self.features(mdp), *named], values, function)
