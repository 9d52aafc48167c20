"""Generative adversarial imitation learning, the paper's GIRL: a policy with no reward."""

from torch import Tensor

from viatrace.road.choice.neural.adversarial import Adversarial, Moves
from viatrace.road.choice.neural.airl import Airl
from viatrace.road.choice.neural.model import PolicyModel


class Imitation(Adversarial):
    def log_odds(self, moves: Moves) -> Tensor:
        """A plain classifier of a turn and its surroundings, which knows nothing of the policy."""
        batch, taken = moves.batch, moves.taken
        turn = self.discriminator.reward(batch.options[taken], batch.link[taken])
        return turn + self.discriminator.potential(batch)


class Gail(PolicyModel):
    """It differs from `airl` in its discriminator alone."""

    algorithm = Imitation
    default, paper, tunable = Airl.default, Airl.paper, Airl.tunable
