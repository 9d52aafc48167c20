"""The loop around any algorithm: validation, stopping, and checkpoints."""

import copy
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn
from torch.optim import Optimizer

from viatrace.arrays import Floats, Ints
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.mixed import Mixed
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.models.shortest import ShortestPath
from viatrace.road.choice.neural.adversarial import Adversarial
from viatrace.road.choice.neural.checkpoints import checkpoint_path, fit_once
from viatrace.road.choice.neural.cloning import Cloning
from viatrace.road.choice.neural.contenders import Contenders, clear_gain
from viatrace.road.choice.neural.driving import Policy, follow, improve
from viatrace.road.choice.neural.history import OWN, History, fold_of, in_folds
from viatrace.road.choice.neural.hyperparameters import (
    EXACT,
    NEAREST,
    NEVER,
    PAPER,
    VALIDATION,
    Hyperparameters,
)
from viatrace.road.choice.neural.networks import log_chances
from viatrace.road.choice.neural.steps import Steps
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.choice.pseudonyms import departures_s
from viatrace.road.choice.runs import log_shares
from viatrace.road.routing.routes import Routes
from viatrace.road.torch_support import load_checkpoint, save_checkpoint

VALIDATION_SHARE = 0.15
MOST_VALIDATION_ROUTES = 1000
FOLDS = 3
SCORED_ROUTES = 1500  # from which the choice among likely routes is learned
# The latest iteration's share in the weights that are validated. Averaging calms their noise.
AVERAGING = 0.25
CHECK_EVERY = 2  # iterations between looks at the validation routes
PATIENCE = 1 / 3  # the share of the iterations that may pass without a better validation LP
CHECKPOINT_EVERY_S = 20.0
# The shares of the network's correction to try on the validation routes.
TRUST = (0.25, 0.5, 0.75, 1.0)

# The paper's two rules (section 3.3).
ENTROPY_WINDOW, LEAST_ENTROPY = 20, 0.5
ACCURACY_WINDOW, ACCURACY_MARGIN = 30, 0.02


def split_routes(routes: Routes, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """The rows to train on, and those to validate on: the latest, or with no times any."""
    held = np.clip(round(VALIDATION_SHARE * len(routes)), 1, MOST_VALIDATION_ROUTES)
    order = rng.permutation(len(routes))
    lateness = departures_s(routes.trips).rank("dense").fill_null(0).to_numpy()
    order = order[np.argsort(lateness[order], kind="stable")]
    return np.sort(order[:-held]), np.sort(order[-held:])


def assign_folds(kept: Ints, held: Ints, rng: np.random.Generator) -> Ints:
    """Each route's fold. The validation routes are all in the first, so none informs another."""
    order = np.append(held, rng.permutation(kept))
    return np.argsort(order) * FOLDS // len(order)


class Trainer:
    """Each iteration's random numbers come from its number, so a resumed run is the same run."""

    def __init__(
        self,
        kind: type[Cloning],
        mdp: Mdp,
        routes: Routes,
        hyper: Hyperparameters,
        training: Training,
    ) -> None:
        self.hyper, self._seed = hyper, training.settings.seed
        rng = np.random.default_rng(self._seed)
        kept, held = split_routes(routes, rng)
        fold = assign_folds(kept, held, rng)
        self.start, guides = None, []
        plain = replace(training, preset=None, tuning={})
        if hyper.start == EXACT:
            self.start = fit_once(Mixed, mdp, routes, plain)
            guides = cross_fitted(self.start, mdp, routes, fold, plain)
        elif kind.teacher:
            guides = [fit_once(kind.teacher, mdp, routes.take(kept), plain)]
        self.guides = [guide.suited_to(mdp)[0] for guide in guides]
        folded = in_folds(routes, fold)
        environment = Environment(mdp, routes.hour, *self.guides)
        if hyper.history:
            usual = self.start.suited_to(mdp)[0] if self.start else ShortestPath()
            environment.history = History.gather(environment.atlas, folded, usual, rng)
        self._held_out = folded.take(held)
        self.algorithm = kind(environment, folded.take(kept), hyper, rng)
        self._fresh = folded.take(np.append(held, rng.permutation(kept))[:SCORED_ROUTES])
        self._validation = follow(self.algorithm.environment, self._held_out)
        self._average, self.best = (copy.deepcopy(self.algorithm.stored()) for _ in range(2))
        self.curve: list[dict[str, Any]] = [{"iteration": 0, "validation_lp": self._lp(self.best)}]
        self._path = checkpoint_path(mdp, routes, training, kind.__name__, hyper)
        if self._path and (progress := load_checkpoint(self._path, self._parts())):
            self.curve, self.algorithm.memory = progress["curve"], progress["memory"]

    def run(self) -> Iterator[dict[str, Any]]:
        """Train until it is time to stop, yielding each iteration's row of the curve."""
        saved = time.monotonic()
        while not self.reason_to_stop():
            self._iterate()
            if self._path and (
                self.reason_to_stop() or time.monotonic() > saved + CHECKPOINT_EVERY_S
            ):
                progress = {"curve": self.curve, "memory": self.algorithm.memory}
                save_checkpoint(self._path, self._parts(), progress)
                saved = time.monotonic()
            yield self.curve[-1]

    def reason_to_stop(self) -> str | None:
        """Words that fit "It stopped because ...", or None."""
        done, hyper = len(self.curve) - 1, self.hyper
        if hyper.stopping == PAPER and (reason := paper_rule(self.curve[1:])):
            return reason
        patience = max(PATIENCE * hyper.iterations, CHECK_EVERY)
        if hyper.stopping == VALIDATION and done - self.best_iteration > patience:
            return "validation LP no longer improved"
        return "that is its limit" if done >= hyper.iterations else None

    @property
    def best_iteration(self) -> int:
        """The one whose weights are kept."""
        if self.hyper.stopping != VALIDATION:
            return len(self.curve) - 1
        checked = [row for row in self.curve[1:] if "validation_lp" in row] or self.curve[:1]
        return min(checked, key=lambda row: row["validation_lp"])["iteration"]

    def verdict(self) -> tuple[float, float]:
        """The share of the best network's correction that the validation routes bear out, and their
        LP with that share. The network is the best of many, so some share must gain two standard
        errors. It must do no harm if their drivers are unknown, as those of most demand are."""
        if self.start is None or self.hyper.stopping != VALIDATION:
            return 1.0, self._lp(self.best)
        steps, weight = self._validation.steps, self._held_out.weight
        start, *tried = nameless = self._with_trusts(steps)
        if self.algorithm.environment.history is not None:
            steps = steps._replace(here=steps.here.copy(), options=steps.options.copy())
            steps.here[:, OWN] = steps.options[:, OWN] = 0
            nameless = self._with_trusts(steps)
        fit = [
            (self._mean_lp(known), trust)
            for trust, known, unknown in zip(TRUST, tried, nameless[1:], strict=True)
            if clear_gain(known - start, weight) and not clear_gain(start - unknown, weight)
        ]
        fit *= any(clear_gain(known - start, weight, 2) for known in tried)
        lp, trust = min(fit, default=(self._mean_lp(start), 0.0))
        return trust, lp

    def route_score(self, policy: Policy) -> tuple[Floats, float] | None:
        """How to choose among a policy's likely routes, and the ED that this saves, if it does."""
        if self.hyper.route != NEAREST:
            return None
        environment, fold = self.algorithm.environment, fold_of(trips := self._fresh.trips)
        rows = [np.flatnonzero(fold == k) for k in range(FOLDS)]
        models = self.guides if self.start else [ShortestPath()] * FOLDS
        found = [
            m.likeliest(environment.mdp, trips.take(r)) for m, r in zip(models, rows, strict=True)
        ]
        likeliest = improve(environment, Routes.scatter(found, rows, trips.hour).of(trips), policy)
        return Contenders.draw(environment, likeliest, policy).learn(self._fresh)

    def _with_trusts(self, steps: Steps) -> list[Floats]:
        """ln P of the validation routes with none of the correction, and with each share."""
        generator, encoding = self.best["generator"], self.algorithm.encoding
        correction = log_chances(generator, encoding, steps) - steps.guided
        return [
            self._route_totals(log_shares(steps.guided + trust * correction, steps.start))
            for trust in (0.0, *TRUST)
        ]

    def _iterate(self) -> None:
        number, hyper, algorithm = len(self.curve), self.hyper, self.algorithm
        rng = np.random.default_rng([self._seed, number])
        if hyper.stopping == VALIDATION:
            left = 1 - (number - 1) / hyper.iterations
            algorithm.optimiser.param_groups[0]["lr"] = hyper.learning_rate * left
        row = {"iteration": number, **algorithm.iterate(rng)}
        if hyper.stopping in (PAPER, NEVER) and isinstance(algorithm, Adversarial):
            row["discriminator_accuracy"] = algorithm.accuracy(self._held_out, rng)
        self._blend(AVERAGING if hyper.stopping == VALIDATION and number > 1 else 1.0)
        if number % CHECK_EVERY == 0 or number == hyper.iterations:
            row["validation_lp"] = self._lp(self._average)
        self.curve.append(row)
        if self.best_iteration == number:
            self.best.load_state_dict(self._average.state_dict())

    def _blend(self, share: float) -> None:
        """Move the running average of the weights towards the present ones."""
        pairs = zip(self._average.parameters(), self.algorithm.stored().parameters(), strict=True)
        for average, present in pairs:
            average.data.lerp_(present.data, share)

    def _parts(self) -> dict[str, nn.Module | Optimizer]:
        return self.algorithm.parts() | {"average": self._average, "best": self.best}

    def _lp(self, networks: nn.ModuleDict) -> float:
        found = log_chances(networks["generator"], self.algorithm.encoding, self._validation.steps)
        return self._mean_lp(self._route_totals(found))

    def _mean_lp(self, totals: Floats) -> float:
        return -float(np.mean(totals * self._held_out.weight))

    def _route_totals(self, log_chance: Floats) -> Floats:
        return np.bincount(self._validation.trip, log_chance[self._validation.taken]) * 1.0


def cross_fitted(
    start: Logit, mdp: Mdp, routes: Routes, fold: Ints, training: Training
) -> list[Logit]:
    """The start, fitted again without each fold. It knows its own routes too well, so a network
    that corrected it on them would learn nothing of its errors on new ones."""
    chosen = next(f.figures for f in start.findings if f.code == "classes")
    training = replace(training, tuning={k: chosen[k] for k in ("classes", "effect_scale")})
    others = (routes.take(np.flatnonzero(fold != k)) for k in range(FOLDS))
    return [fit_once(Mixed, mdp, rest, training) for rest in others]


def paper_rule(curve: Sequence[dict[str, Any]]) -> str | None:
    """Which of the paper's stopping rules holds at the end of a curve, if either does."""
    entropy = [row.get("entropy", np.inf) for row in curve[-ENTROPY_WINDOW:]]
    if len(entropy) == ENTROPY_WINDOW and np.mean(entropy) < LEAST_ENTROPY:
        return f"the policy's entropy fell below {LEAST_ENTROPY} nats"
    accuracy = np.array([row.get("discriminator_accuracy", 0) for row in curve[-ACCURACY_WINDOW:]])
    if len(accuracy) == ACCURACY_WINDOW and np.abs(accuracy - 0.5).max() <= ACCURACY_MARGIN:
        return "the discriminator could no longer tell generated routes from real ones"
    return None
