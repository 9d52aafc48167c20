"""The shrinkage and number of classes of the mixed model, chosen on validation routes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from viatrace.arrays import Floats
from viatrace.progress import track
from viatrace.road.choice.features.static import LENGTH
from viatrace.road.choice.models.alternatives import draw_alternatives
from viatrace.road.choice.models.effects import Effects
from viatrace.road.choice.models.likelihood import Likelihood
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.posterior import (
    CLASS_COEFFICIENT_SD,
    Posterior,
    measure_curvature,
)
from viatrace.road.choice.models.rlogit import Estimation, RecursiveLogit
from viatrace.road.routing.routes import Routes

VALIDATION_SHARE = 0.2
# Multiples of the effects' prior deviations. The search starts at 1 and walks while it gains.
SCALES = (0.02, 0.25, 0.5, 1.0, 1.5, 2.2)
CLASSES = (3, 6, 12)
# Time and memory grow with classes × contexts × turns, which this bounds.
MOST_WORK = 2_500_000
# Up to so many contexts × turns, each number of classes is tried in turn. Beyond, only one is: the
# second if there are `THICK` traversals a link, or else the first. Classes slow every later use.
LIGHT_WORK, THICK = 20_000, 3
# Gain in log-likelihood per route and step at which to stop, where work is light and where it is
# not. Held-out scores settle before either.
TOLERANCES = 3e-4, 3e-3
LEAST_GAIN = 0.01  # in log-likelihood per validation route, for a richer model
# Classes begin alike, and have parted by this step if they are ever going to.
PARTING_STEPS = 12
PARTING_SD = 0.3
DIRECTNESS = 0.2  # utility per typical link, by which the most direct class starts from the least
CHECK_STEPS = 3  # from then on, between looks at whether the validation routes still gain
RETREATS = (0.95, 0.85, 0.7, 0.5, 0.25, 0.0)  # of the way from the plain logit, to try in turn


class Trial(NamedTuple):
    scale: float
    parameters: Floats
    validation: Floats  # ln P of each validation route, times its weight

    def beats(self, other: "Trial") -> bool:
        """Whether its gain on the validation routes matters, and is over one standard error."""
        gain = self.validation - other.validation
        return bool(gain.mean() > max(gain.std() / np.sqrt(len(gain)), LEAST_GAIN))


class Selection:
    """Fits of growing richness, each starting from the best so far."""

    def __init__(self, estimation: Estimation, effects: Effects, rng: np.random.Generator) -> None:
        self.estimation, self.effects, self.rng = estimation, effects, rng
        self.mdp, self.routes = mdp, routes = estimation.mdp, estimation.routes
        model, alike = estimation.model(), np.zeros(len(routes), np.int64)
        drawn = draw_alternatives(model, mdp, routes, alike, 1, estimation.settings)
        self.curvature = measure_curvature(drawn, effects)
        order = rng.permutation(len(routes))
        held, kept = np.split(order, [int(VALIDATION_SHARE * len(order))])
        self._training = self._likelihood(routes.take(np.sort(kept)))
        tested = routes.take(np.sort(held))
        self._validation, self._weight = self._likelihood(tested), tested.weight
        self._work = len(estimation.likelihood.groups) * len(mdp.turns.source)
        self._tolerance = TOLERANCES[self._work > LIGHT_WORK]
        self.trials: list[dict[str, Any]] = []

    def choose(self, scale: float | None, classes: int | None) -> Trial:
        """The scale, then the number of classes, that predict the validation routes best."""
        plain = np.append(self.estimation.estimate, np.zeros(len(self.curvature.effects) + 1))[None]
        best = self._try(plain, scale or 1.0)
        if scale is None:
            # A small scale from scratch is quick to fit, and shows at once which way to go.
            least = self._try(plain, SCALES[0])
            if least.beats(best):
                best = self._walk(least, SCALES[1:3])
            else:
                larger = self._walk(best, SCALES[4:]) if best.beats(least) else best
                best = larger if larger is not best else self._walk(best, SCALES[2:0:-1])
        if classes is not None:
            return self._try(self._part(best, classes), best.scale) if classes > 1 else best
        counts = [count for count in CLASSES if count * self._work <= MOST_WORK]
        if heavy := self._work > LIGHT_WORK:
            thick = len(self.routes.links) >= THICK * self.mdp.turns.links
            counts = counts[: 1 + thick][-1:]
        for count in counts:
            trial = self._try(self._part(best, count), best.scale, best if heavy else None)
            if not trial.beats(best):
                break
            best = trial
        return best

    def refit(self, parameters: Floats, scale: float) -> Floats:
        """The parameters, fitted to all the routes."""
        posterior = self._posterior(self._likelihood(self.routes), scale, len(parameters))
        steps = posterior.climb(self._converging(parameters), self._tolerance)
        for step in track(steps, "Fitting to all routes"):
            self.estimation.curve.append({"stage": "all routes", "loss": step[1]})
        return step[0]

    def model(self, parameters: Floats) -> Logit:
        """For use on `self.mdp`."""
        coefficients, values = np.split(parameters[:, :-1], [len(self.estimation.kept)], axis=1)
        link_effect, fitted = self.effects.split(values)
        turn_effect = np.zeros((len(parameters), len(self.estimation.whole.turns.source)))
        turn_effect[:, self.mdp.known_turn] = fitted
        return RecursiveLogit(coefficients, softmax(parameters[:, -1]), link_effect, turn_effect)

    def _try(self, start: Floats, scale: float, rival: Trial | None = None) -> Trial:
        """Fit to the training routes; with classes, only while the validation routes gain. Beating
        a `rival` ends it too, and leaves the rest to the fit to all routes."""
        stage, classes = f"effect scale {scale:g}, classes {len(start)}", len(start)
        tolerance = self._tolerance if classes == 1 else TOLERANCES[0]
        steps = self._posterior(self._training, scale, classes).climb(start, tolerance)
        before = -np.inf
        for step, (parameters, loss) in enumerate(track(steps, f"Trying {stage}")):
            self.estimation.curve.append({"stage": stage, "loss": loss})
            if classes > 1 and step >= PARTING_STEPS and step % CHECK_STEPS == 0:
                trial = self._judge(parameters, scale)
                gain, before = trial.validation.mean() - before, trial.validation.mean()
                if gain < CHECK_STEPS * self._tolerance or (rival and trial.beats(rival)):
                    break
        else:
            trial = self._judge(parameters, scale)
        self.estimation.curve[-1]["validation_lp"] = lp = -trial.validation.mean()
        self.trials.append({"effect_scale": scale, "classes": classes, "validation_lp": lp})
        return trial

    def _judge(self, parameters: Floats, scale: float) -> Trial:
        return Trial(scale, parameters, self._weight * self._validation.log_probability(parameters))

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
        prior, on_routes = self.estimation.prior, self.curvature.effects > 0
        sizes = [CLASS_COEFFICIENT_SD / prior.typical, best.scale * on_routes, np.zeros(1)]
        nudge = self.rng.normal(size=start.shape) * PARTING_SD * np.concatenate(sizes)
        nudge -= nudge.mean(axis=0)
        # Real drivers differ most in how directly they go. Added costs cannot make sums diverge.
        direct = np.array([feature == LENGTH for feature in self.mdp.features.columns])
        start[:, : len(direct)] -= np.outer(
            np.linspace(0, DIRECTNESS, classes), direct / prior.typical
        )
        while True:
            parted = start + nudge
            parted[:, : len(prior.mean)] = prior.clip(parted[:, : len(prior.mean)])
            if self.model(parted).converges(self.mdp) or not nudge.any():
                return parted
            nudge /= 4

    def _converging(self, parameters: Floats) -> Floats:
        """Each class, drawn towards the plain logit as far as it must be."""
        estimation, parameters = self.estimation, parameters.copy()
        for row in parameters:
            found = row[:-1].copy()
            for share in RETREATS:
                if self.model(row[None]).converges(self.mdp):
                    break
                safe = estimation.converging(estimation.prior.clip(estimation.estimate))
                row[:-1] = share * found
                row[: len(safe)] = estimation.prior.clip(row[: len(safe)] + (1 - share) * safe)
        return parameters

    def _likelihood(self, routes: Routes) -> Likelihood:
        return Likelihood(self.mdp, routes, self.effects.on_turns, self.estimation.settings)

    def _posterior(self, likelihood: Likelihood, scale: float, classes: int) -> Posterior:
        return Posterior(likelihood, self.estimation.prior, self.curvature, scale, classes)
