"""Path-size logit with a neural utility, which starts as the linear one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from viatrace.arrays import Floats, Ints, ranges, starts_of
from viatrace.progress import track
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.choice_sets import ChoiceSets, SetModel, estimation_sets
from viatrace.road.choice.models.protocol import State, Training
from viatrace.road.choice.models.psl import PathSizeLogit, route_table
from viatrace.road.choice.neural.checkpoints import checkpoint_path
from viatrace.road.choice.neural.cloning import descend, optimiser_for
from viatrace.road.choice.neural.encoding import Choices, Scaling
from viatrace.road.choice.neural.hyperparameters import Hyperparameters
from viatrace.road.choice.neural.model import tunable
from viatrace.road.choice.neural.networks import (
    Arrays,
    arrays_of,
    filled,
    initialised,
    part_of,
    perceptron,
)
from viatrace.road.choice.neural.training import split_routes
from viatrace.road.choice.runs import best_of
from viatrace.road.routing.routes import Routes
from viatrace.road.torch_support import (
    choose_device,
    load_checkpoint,
    one_thread,
    repeatable,
    save_checkpoint,
)

# An iteration is one pass over the trips.
DEFAULT = Hyperparameters(iterations=40, batch=64, learning_rate=3e-3)


@dataclass(frozen=True, eq=False)
class DnnPsl(SetModel):
    tunable = tunable("iterations", "batch", "learning_rate", "weight_decay", "hidden")

    coefficients: Floats  # of the linear part, as in `route_table`
    scaling: Scaling
    hidden: int
    weights: Arrays

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        hyper = DEFAULT.tuned(training.tuning)
        linear = PathSizeLogit.fit(mdp, routes, replace(training, tuning={}))
        path = checkpoint_path(mdp, routes, training, cls.__name__, hyper)
        with repeatable(training.settings.seed):
            fitting = _Fitting(mdp, routes, linear.coefficients, hyper, training)
            for _ in track(fitting.run(path), "Training the utility", hyper.iterations):
                pass
        curve = pl.DataFrame(fitting.curve).with_row_index("iteration")
        tables = {"training": curve.insert_column(1, pl.lit("utility").alias("stage"))}
        learned = (linear.coefficients, fitting.scaling, hyper.hidden, arrays_of(fitting.best))
        return cls(*learned, tables=tables, findings=linear.findings)

    @torch.no_grad()
    def utility(self, mdp: Mdp, sets: ChoiceSets) -> Floats:
        table = route_table(mdp, sets)
        network = filled(perceptron(len(self.scaling.mean), self.hidden), self.weights)
        with one_thread():
            learned = network(self.scaling(_inputs(table, sets), torch.device("cpu")))
        return table @ self.coefficients + learned.numpy()[:, 0]

    def state(self) -> State:
        arrays = {f"weights.{name}": array for name, array in self.weights.items()}
        arrays |= {"coefficients": self.coefficients, **self.scaling._asdict()}
        return State({"hidden": self.hidden}, arrays)

    @classmethod
    def from_state(cls, state: State) -> Self:
        settings, arrays = state
        scaling = Scaling(arrays["mean"], arrays["inverse_sd"])
        return cls(arrays["coefficients"], scaling, settings["hidden"], part_of(arrays, "weights"))


def _inputs(table: Floats, sets: ChoiceSets) -> Floats:
    """Each route's features less those of the best route in its set by the first feature, which is
    length unless the user has left that out; and then that route's own."""
    shortest = table[best_of(-table[:, 0], sets.start)][sets.trip]
    return np.concatenate([table - shortest, shortest], axis=1, dtype=np.float32)


class _Fitting:
    def __init__(
        self,
        mdp: Mdp,
        routes: Routes,
        coefficients: Floats,
        hyper: Hyperparameters,
        training: Training,
    ) -> None:
        self.hyper = hyper
        self.seed = training.settings.seed
        self.device = choose_device()
        sets, chosen, self.weight, _ = estimation_sets(mdp, routes, training.settings)
        self.start, self.action = sets.start, chosen - sets.start[:-1]
        table = route_table(mdp, sets)
        self.inputs, self.linear = _inputs(table, sets), sets.log_shares(table @ coefficients)
        self.scaling = Scaling.measure(self.inputs)
        rng = np.random.default_rng(self.seed)
        self.kept, self.held_out = split_routes(routes, rng)
        self.network, self.best = (
            initialised(perceptron(self.inputs.shape[1], hyper.hidden), rng).to(self.device)
            for _ in range(2)
        )
        self.optimiser = optimiser_for(self.network, hyper.learning_rate, hyper.weight_decay)
        self.curve: list[dict[str, Any]] = [{"loss": None, "validation_lp": self._lp()}]

    def run(self, path: Path | None) -> Iterator[None]:
        parts: dict[str, Any] = {k: getattr(self, k) for k in ("network", "best", "optimiser")}
        if path and (progress := load_checkpoint(path, parts)):
            self.curve = progress["curve"]
        hyper = self.hyper
        for number in range(len(self.curve), hyper.iterations + 1):
            left = 1 - (number - 1) / hyper.iterations
            self.optimiser.param_groups[0]["lr"] = hyper.learning_rate * left
            order = np.random.default_rng([self.seed, number]).permutation(self.kept)
            batches = np.array_split(order, -(-len(order) // hyper.batch))
            loss = torch.stack([descend(self.optimiser, self._loss(rows)) for rows in batches])
            if (lp := self._lp()) < min(row["validation_lp"] for row in self.curve):
                self.best.load_state_dict(self.network.state_dict())
            self.curve.append({"loss": float(loss.mean()), "validation_lp": lp})
            if path:
                save_checkpoint(path, parts, {"curve": self.curve})
            yield

    @torch.no_grad()
    def _lp(self) -> float:
        return float(self._loss(self.held_out))

    def _loss(self, trips: Ints) -> Tensor:
        """The weighted mean of −ln P of these trips' routes."""
        sizes = np.diff(self.start)[trips]
        rows, start = ranges(self.start[trips], sizes), starts_of(sizes)
        linear, weight = (
            torch.as_tensor(array, device=self.device)
            for array in (self.linear[rows], self.weight[trips])
        )
        utility = linear + self.network(self.scaling(self.inputs[rows], self.device)).squeeze(1)
        log_share = Choices.of(start, self.device).log_softmax(utility)
        return -weight @ log_share[start[:-1] + self.action[trips]] / weight.sum()
