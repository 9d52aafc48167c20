"""The shrinkage and number of classes of the mixed model, chosen on validation routes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from viatrace.arrays import Floats
from viatrace.progress import track
from viatrace.road.choice.models.effects import Effects
from viatrace.road.choice.models.likelihood import Likelihood
from viatrace.road.choice.models.posterior import (
    CLASS_COEFFICIENT_SD,
    Posterior,
    measure_curvature,
    route_differences,
)
from viatrace.road.choice.models.rlogit import Estimation
from viatrace.road.routing.routes import Routes

VALIDATION_SHARE = 0.2
# Multiples of the effects' prior deviations. The search starts at 1 and walks while it gains.
SCALES = (0.02, 0.25, 0.5, 1.0, 1.5, 2.2)
CLASSES = (1, 3, 6, 12)
# Each further class needs about a traversal per link to learn from. Time and memory grow with
# classes × periods × turns, which this bounds.
MOST_WORK = 2_500_000
# Classes begin alike, and have parted by this step if they are ever going to.
PARTING_STEPS = 20
PARTING_SD = 0.3


class Trial(NamedTuple):
    scale: float
    parameters: Floats
    validation: Floats  # ln P of each validation route

    def beats(self, other: "Trial") -> bool:
        """Whether its gain on the validation routes is more than one standard error."""
        gain = self.validation - other.validation
        return bool(gain.mean() > gain.std() / np.sqrt(len(gain)))


class Selection:
    """Fits of growing richness, each starting from the best so far."""

    def __init__(self, estimation: Estimation, effects: Effects, rng: np.random.Generator) -> None:
        self.estimation, self.effects, self.rng = estimation, effects, rng
        self.mdp, self.routes, self.prior = estimation.mdp, estimation.routes, estimation.prior
        drawn = estimation.model().sample(self.mdp, self.routes.trips, rng)
        self.curvature = measure_curvature(
            *route_differences(self.mdp, effects, self.routes, drawn)
        )
        order = rng.permutation(len(self.routes))
        held, kept = np.split(order, [int(VALIDATION_SHARE * len(order))])
        self._training = self._likelihood(self.routes.take(np.sort(kept)))
        self._validation = self._likelihood(self.routes.take(np.sort(held)))
        self.trials: list[dict[str, Any]] = []

    def choose(self, scale: float | None, classes: int | None) -> Trial:
        """The scale, then the number of classes, that predict the validation routes best."""
        plain = np.zeros((1, len(self.prior.mean) + len(self.curvature.effects) + 1))
        plain[0, : len(self.prior.mean)] = self.estimation.estimate
        best = self._try(plain, scale or 1.0)
        if scale is None:
            # A small scale from scratch is quick to fit, and shows at once which way to go.
            least = self._try(plain, SCALES[0])
            if least.beats(best):
                best = self._walk(least, SCALES[1:3])
            else:
                larger = self._walk(best, SCALES[4:])
                best = larger if larger is not best else self._walk(best, SCALES[2:0:-1])
        if classes is not None:
            return self._try(self._part(best, classes), best.scale) if classes > 1 else best
        for count in CLASSES[1:]:
            thin = len(self.routes.links) < (count - 1) * self.mdp.turns.links
            work = count * len(self._training.groups) * len(self.mdp.turns.source)
            if thin or work > MOST_WORK:
                break
            trial = self._try(self._part(best, count), best.scale, best)
            if not trial.beats(best):
                break
            best = trial
        return best

    def refit(self, best: Trial) -> Trial:
        """The chosen model, fitted to all the routes."""
        steps = self._posterior(self._likelihood(self.routes), best.scale, len(best.parameters))
        for parameters, loss in track(steps.climb(best.parameters), "Fitting to all routes"):
            best = best._replace(parameters=parameters)
            self.estimation.curve.append({"stage": "all routes", "loss": loss})
        return best

    def _try(self, start: Floats, scale: float, rival: Trial | None = None) -> Trial:
        """Fit to the training routes, giving up early if a rival is still as good."""
        stage = f"effect scale {scale:g}, classes {len(start)}"
        steps = self._posterior(self._training, scale, len(start)).climb(start)
        for step, (parameters, loss) in enumerate(track(steps, f"Trying {stage}")):
            self.estimation.curve.append({"stage": stage, "loss": loss})
            if rival and step == PARTING_STEPS and not self._judge(parameters, scale).beats(rival):
                break
        trial = self._judge(parameters, scale)
        self.estimation.curve[-1]["validation_lp"] = lp = -trial.validation.mean()
        self.trials.append({"effect_scale": scale, "classes": len(start), "validation_lp": lp})
        return trial

    def _judge(self, parameters: Floats, scale: float) -> Trial:
        return Trial(scale, parameters, self._validation.log_probability(parameters))

    def _walk(self, best: Trial, scales: Sequence[float]) -> Trial:
        for scale in scales:
            trial = self._try(best.parameters, scale)
            if not trial.beats(best):
                break
            best = trial
        return best

    def _part(self, best: Trial, classes: int) -> Floats:
        """A start with more classes: copies of the present ones, nudged apart at random."""
        start = best.parameters[np.arange(classes) % len(best.parameters)]
        on_routes = self.curvature.effects > 0
        sizes = [CLASS_COEFFICIENT_SD / self.prior.typical, best.scale * on_routes, np.zeros(1)]
        nudge = self.rng.normal(size=start.shape) * PARTING_SD * np.concatenate(sizes)
        nudge -= nudge.mean(axis=0)
        while not np.isfinite(self._training.log_probability(start + nudge)).all():
            nudge /= 4
        return start + nudge

    def _likelihood(self, routes: Routes) -> Likelihood:
        return Likelihood(self.mdp, routes, self.effects.on_turns, self.estimation.settings)

    def _posterior(self, likelihood: Likelihood, scale: float, classes: int) -> Posterior:
        return Posterior(likelihood, self.prior, self.curvature, scale, classes)
