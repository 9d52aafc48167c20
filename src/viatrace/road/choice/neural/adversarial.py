"""An iteration of adversarial imitation: drive, train the discriminator, then PPO."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim import Optimizer

from viatrace.arrays import Flags, Floats, Ints
from viatrace.jit import kernel
from viatrace.road.choice.neural.cloning import Cloning, descend, optimiser_for
from viatrace.road.choice.neural.driving import follow, roll_out
from viatrace.road.choice.neural.encoding import StepBatch
from viatrace.road.choice.neural.hyperparameters import Hyperparameters
from viatrace.road.choice.neural.networks import Discriminator, initialised, perceptron
from viatrace.road.choice.neural.steps import Trajectories
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.routing.routes import Routes

WANDERING = 1.25  # times as many steps as the drivers took on the same trips
CRITIC_UNITS = 64
CRITIC_BATCH = 512
CRITIC_RATE = 1e-3
PENALTY_ROWS = 256  # at which the reward's slope is measured
ACCURACY_TRIPS = 100  # held-out trips on which the discriminator is tested


class Moves(NamedTuple):
    """Whole trips' steps, as the discriminator sees them. Tensors have an entry per step."""

    batch: StepBatch
    taken: Tensor
    following: Tensor
    goes_on: Tensor  # 0 on arrival
    log_policy: Tensor  # of the turn taken


class Adversarial(Cloning, ABC):
    """The generator learns from the discriminator's reward by PPO, and from the BC loss."""

    def __init__(
        self,
        environment: Environment,
        routes: Routes,
        hyper: Hyperparameters,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(environment, routes, hyper, rng)
        discriminator = Discriminator(self.encoding, hyper.discriminator_hidden)
        self.discriminator = initialised(discriminator, rng).to(self.device)
        critic = perceptron(self.encoding.features, CRITIC_UNITS)
        self.critic = initialised(critic, rng).to(self.device)
        self.discriminator_optimiser = optimiser_for(self.discriminator, hyper.discriminator_rate)
        self.critic_optimiser = optimiser_for(self.critic, CRITIC_RATE)

    @abstractmethod
    def log_odds(self, moves: Moves) -> Tensor:
        """ln D − ln(1 − D) of each step, which is also the generator's reward (equation 15)."""

    def parts(self) -> dict[str, nn.Module | Optimizer]:
        names = "discriminator", "critic", "discriminator_optimiser", "critic_optimiser"
        return super().parts() | {name: getattr(self, name) for name in names}

    def iterate(self, rng: np.random.Generator) -> dict[str, float]:
        routes = self.some_routes(rng)
        observed = follow(self.environment, routes)
        count = _enough(routes, self.hyper.generated_steps)
        rivals = observed.take(np.arange(routes.step_start[count]))
        trips = routes.trips.take(np.arange(count))
        generated, driven = roll_out(self.environment, trips, self.policy, rng)
        arrived = generated.arrives.sum() / count
        # A policy that wanders makes enough steps on fewer trips.
        if driven.step_start[-1] > WANDERING * rivals.size:
            generated = generated.take(np.arange(driven.step_start[_enough(driven, rivals.size)]))

        log_chance = self.policy(generated.steps)
        log_policy = log_chance[generated.taken]
        discriminator_loss = self._discriminate(rivals, generated, log_policy, rng)
        with torch.no_grad():
            reward = self.log_odds(self.moves(generated, log_policy)).cpu().numpy()
        advantage = self._criticise(generated, reward, rng)
        return {
            "loss": self._improve(observed, generated, log_policy, advantage, rng),
            "discriminator_loss": discriminator_loss,
            "entropy": float(-np.exp(log_chance) @ log_chance / generated.size),
            "arrived": float(arrived),
        }

    @torch.no_grad()
    def accuracy(self, held_out: Routes, rng: np.random.Generator) -> float:
        """How often the discriminator tells held-out steps from generated ones."""
        routes = held_out.take(rng.permutation(len(held_out))[:ACCURACY_TRIPS])
        generated, _ = roll_out(self.environment, routes.trips, self.policy, rng)
        real, fake = (
            (self.log_odds(self.moves(record, self.policy(record.steps)[record.taken])) > 0)
            for record in (follow(self.environment, routes), generated)
        )
        return float(real.float().mean() + 1 - fake.float().mean()) / 2

    def moves(self, record: Trajectories, log_policy: Floats) -> Moves:
        per_step = record.taken, record.following, ~record.arrives, log_policy
        return Moves(self.encoding.batch(record.steps, self.device), *map(self.on_device, per_step))

    def _discriminate(
        self,
        observed: Trajectories,
        generated: Trajectories,
        log_policy: Floats,
        rng: np.random.Generator,
    ) -> float:
        """Equation 14, on batches of whole trips."""
        sides = (observed, self.policy(observed.steps)[observed.taken]), (generated, log_policy)
        count = min(self.hyper.discriminator_steps, *(side.trip[-1] + 1 for side, _ in sides))
        losses = []
        for number in range(count):
            real, fake = (self._partition(*side, number, count) for side in sides)
            # Sums, not means: how many steps a trip takes is part of what the two must agree on.
            errors = softplus(-self.log_odds(real)).sum() + softplus(self.log_odds(fake)).sum()
            loss = 2 * errors / (len(real.taken) + len(fake.taken))
            penalty = self.hyper.gradient_penalty * self._steepness(real, fake, rng)
            descend(self.discriminator_optimiser, loss + penalty)
            losses.append(loss.detach())
        return float(torch.stack(losses).mean())

    def _partition(self, record: Trajectories, log_policy: Floats, part: int, parts: int) -> Moves:
        rows = np.flatnonzero(record.trip % parts == part)
        return self.moves(record.take(rows), log_policy[rows])

    def _steepness(self, real: Moves, fake: Moves, rng: np.random.Generator) -> Tensor:
        """The gradient penalty: how far the reward's slope exceeds 1 between the two kinds."""
        ends = [
            side.batch.options[side.taken[rng.integers(len(side.taken), size=PENALTY_ROWS)]]
            for side in (real, fake)
        ]
        mix = self.on_device(rng.random((PENALTY_ROWS, 1), np.float32))
        between = torch.lerp(ends[0], ends[1], mix).requires_grad_()
        reward = self.discriminator.reward.layers(between).sum()
        (slope,) = torch.autograd.grad(reward, between, create_graph=True)
        return (slope.norm(dim=1) - 1).relu().square().mean()

    def _criticise(
        self, generated: Trajectories, reward: Floats, rng: np.random.Generator
    ) -> Floats:
        """The advantage of each step, after which the critic learns from the returns."""
        here = self.encoding.rows(generated.steps.here, self.device)
        with torch.no_grad():
            value = self.critic(here).squeeze(1).cpu().numpy()
        rates = self.hyper.discount, self.hyper.gae_lambda
        advantage = advantages(reward, value, generated.following, generated.arrives, *rates)
        returns = self.on_device(advantage + value)
        for rows in self.batches(generated.size, rng, -(-generated.size // CRITIC_BATCH)):
            error = self.critic(here[rows]).squeeze(1) - returns[rows]
            descend(self.critic_optimiser, error.square().mean())
        if self.hyper.normalise_advantages:
            return (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        return advantage

    def _improve(
        self,
        observed: Trajectories,
        generated: Trajectories,
        log_policy: Floats,
        advantage: Floats,
        rng: np.random.Generator,
    ) -> float:
        """PPO's clipped objective (equation 11), with the entropy bonus and the BC loss."""
        hyper, both = self.hyper, Trajectories.join([generated, observed])
        count = min(self.batch_count(observed.size), generated.size)
        pairs = (self.batches(side.size, rng, count) for side in (generated, observed))
        losses = []
        for ours, theirs in zip(*pairs, strict=True):
            record = both.take(np.append(ours, generated.size + theirs))
            log_chance = self.generator(self.with_dropout(record.steps, rng, len(ours)))
            new, cloned = log_chance[self.on_device(record.taken)].split([len(ours), len(theirs)])
            ratio = (new - self.on_device(log_policy[ours])).exp()
            gain = self.on_device(advantage[ours])
            clipped = ratio.clamp(1 - hyper.clip, 1 + hyper.clip)
            merit = hyper.ppo_weight * torch.minimum(ratio * gain, clipped * gain).mean()
            if hyper.entropy_weight:
                offered = log_chance[: record.steps.start[len(ours)]]
                merit = merit - hyper.entropy_weight * (offered.exp() @ offered) / len(ours)
            losses.append(descend(self.optimiser, -merit - hyper.bc_weight * cloned.mean()))
        return float(torch.stack(losses).mean())


def _enough(routes: Routes, steps: int) -> int:
    """How many of the routes it takes to make so many steps, or all of them."""
    return int(np.searchsorted(routes.step_start[:-1], steps))


@kernel
def advantages(
    reward: Floats, value: Floats, following: Ints, arrives: Flags, discount: float, decay: float
) -> Floats:
    """Generalised advantage estimation. A trip cut off at the horizon keeps its last value."""
    advantage = np.zeros(len(reward), np.float32)
    for step in range(len(reward) - 1, -1, -1):
        after = following[step]
        future = 0.0 if arrives[step] else discount * (value[after] + decay * advantage[after])
        advantage[step] = reward[step] + future - value[step]
    return advantage
