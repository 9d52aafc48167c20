"""One iteration of learning. The plainest is behavioural cloning, on which the others build."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from viatrace.arrays import Floats, Ints, run_of
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.neural.context import CLOCK
from viatrace.road.choice.neural.driving import follow
from viatrace.road.choice.neural.encoding import Encoding, StepBatch
from viatrace.road.choice.neural.history import OWN, RECALLED
from viatrace.road.choice.neural.hyperparameters import EXACT, Hyperparameters
from viatrace.road.choice.neural.networks import Generator, initialised, log_chances
from viatrace.road.choice.neural.steps import Steps
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.routing.routes import Routes
from viatrace.road.torch_support import choose_device

SCALING_ROUTES = 1000  # whose options give the features' means and spreads
MOST_GRADIENT = 1.0
# Of the steps that are shown without their links' names, the shares that also lack the driver's own
# history, and all history and the hour.
UNKNOWN, FORGETFUL = 0.6, 0.3


class Cloning:
    """Raise the probability of the turns that drivers took."""

    teacher: ClassVar[type[Logit] | None] = None
    """The model that guides the walks of a policy learned from scratch."""

    def __init__(
        self,
        environment: Environment,
        routes: Routes,
        hyper: Hyperparameters,
        rng: np.random.Generator,
    ) -> None:
        self.environment, self.routes, self.hyper = environment, routes, hyper
        self.device = choose_device()
        some = follow(environment, routes.take(rng.permutation(len(routes))[:SCALING_ROUTES]))
        uses = routes.link_counts(environment.mdp.turns.links)
        self.encoding = Encoding.measure(some.steps.options, uses)
        generator = Generator(self.encoding, hyper.hidden, hyper.start == EXACT)
        self.generator = initialised(generator, rng).to(self.device)
        self.optimiser = optimiser_for(self.generator, hyper.learning_rate, hyper.weight_decay)
        self.memory: dict[str, Any] = {}
        """JSON values that one iteration leaves to the next."""

    def parts(self) -> dict[str, nn.Module | Optimizer]:
        """What a checkpoint holds."""
        return {"generator": self.generator, "optimiser": self.optimiser}

    def stored(self) -> nn.ModuleDict:
        """What the fitted model holds."""
        return nn.ModuleDict({"generator": self.generator})

    def iterate(self, rng: np.random.Generator) -> dict[str, float]:
        """Learn a little, and return figures for the training curve."""
        observed = follow(self.environment, self.some_routes(rng))
        losses = []
        for rows in self.batches(observed.size, rng):
            record = observed.take(rows)
            log_chance = self.generator(self.with_dropout(record.steps, rng))
            losses.append(descend(self.optimiser, -log_chance[self.on_device(record.taken)].mean()))
        return {"loss": float(torch.stack(losses).mean())}

    def some_routes(self, rng: np.random.Generator) -> Routes:
        """Random routes with an iteration's steps, or all the routes if they have fewer. Weighted
        routes come as often as their weights say, to the nearest whole number by chance."""
        weight = self.routes.weight
        copies = np.diff(np.floor(np.append(0, np.cumsum(weight)) + rng.random())).astype(np.int64)
        order = rng.permutation(np.repeat(np.arange(len(weight)), copies))
        enough = np.searchsorted(np.cumsum(self.routes.sizes[order] - 1), self.hyper.steps)
        return self.routes.take(order[: enough + 1])

    def batches(self, size: int, rng: np.random.Generator, count: int = 0) -> Iterator[Ints]:
        """The rows of each batch of each epoch, `count` to an epoch if that is given."""
        for _ in range(self.hyper.epochs):
            yield from np.array_split(rng.permutation(size), count or self.batch_count(size))

    def batch_count(self, size: int) -> int:
        return -(-size // self.hyper.batch)

    def with_dropout(self, steps: Steps, rng: np.random.Generator, spared: int = 0) -> StepBatch:
        """A batch in which some drivers, after the first `spared`, know no link by name, and some
        of those lack their history and hour too. The steps may be overwritten."""
        luck = rng.random(len(steps.here))
        luck[:spared] = 1
        stranger = luck < self.hyper.link_dropout
        forgets = luck < FORGETFUL * self.hyper.link_dropout
        unknown = luck < UNKNOWN * self.hyper.link_dropout
        for values, step in ((steps.here, slice(None)), (steps.options, run_of(steps.start))):
            values[forgets[step], CLOCK] = self.encoding.scaling.mean[CLOCK]
            if self.environment.history is not None:
                values[forgets[step], RECALLED] = values[unknown[step], OWN] = 0
        link = np.where(np.repeat(stranger, np.diff(steps.start)), -1, steps.link)
        steps = steps._replace(place=np.where(stranger, -1, steps.place), link=link)
        return self.encoding.batch(steps, self.device)

    def policy(self, steps: Steps) -> Floats:
        return log_chances(self.generator, self.encoding, steps)

    def on_device(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)


def optimiser_for(module: nn.Module, rate: float, weight_decay: float = 0.0) -> Optimizer:
    """Adam, on all the module's weights as one vector: on small batches, a loop over its layers
    would take longer than the arithmetic. The module must stay on its device from now on."""
    layers = list(module.parameters())
    flat = nn.Parameter(nn.utils.parameters_to_vector(layers).detach())
    flat.grad = torch.zeros_like(flat)
    sizes = [layer.numel() for layer in layers]
    for layer, data, grad in zip(
        layers, flat.data.split(sizes), flat.grad.split(sizes), strict=True
    ):
        layer.data, layer.grad = data.view_as(layer), grad.view_as(layer)
    return AdamW([flat], rate, weight_decay=weight_decay, fused=True)


def descend(optimiser: Optimizer, loss: Tensor) -> Tensor:
    """Take one step down a loss, and return the loss."""
    gradient = optimiser.param_groups[0]["params"][0].grad.zero_()
    torch.autograd.backward(loss)
    gradient *= MOST_GRADIENT / gradient.dot(gradient).sqrt().clamp(min=MOST_GRADIENT)
    optimiser.step()
    return loss.detach()
