"""The default model: a recursive logit with shrunken effects and latent classes of driver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
from scipy.special import softmax

from viatrace.arrays import Floats
from viatrace.errors import require_within
from viatrace.io.results import Finding, caveat, note
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.coefficients import MAIN_FEATURES, as_given
from viatrace.road.choice.models.doubt import Doubt
from viatrace.road.choice.models.effects import design_effects
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.portable import SHARES, portable_coefficients
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.models.rlogit import Estimation
from viatrace.road.choice.models.selection import Selection
from viatrace.road.network.likeness import shares_links
from viatrace.road.routing.routes import Routes

STRONG = 1.0  # a scale of effects from which they hold much of what drivers do
LEAST_Z = 2.0  # standard errors that a minor feature must reach to stay in
# Gain per route and step at which the plain logit is a good enough start.
START_TOLERANCE = 3e-3
_RANGES = {"effect_scale": (0.001, 100), "classes": (1, 100), "least_z": (0, 100)}


@dataclass(frozen=True, eq=False)
class Mixed(Logit):
    """`effect_scale` and `classes` are chosen on validation routes unless they are given."""

    portable: Floats | None = None
    """(classes, features) for another city. With none, as where effects are mild, its own serve."""

    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {
        "effect_scale": (0.5, 1.0, 1.5),
        "classes": (1, 3, 6),
        "least_z": (),
    }

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        rng, tuning = np.random.default_rng(training.settings.seed), training.tuning
        for name, value in tuning.items():
            require_within(f"tuning[{name!r}]", value, *_RANGES[name], whole=name == "classes")
        classes = int(tuning["classes"]) if "classes" in tuning else None
        least_z = tuning.get("least_z", 0.0 if as_given(mdp, training) else LEAST_Z)
        estimation = Estimation(mdp, routes, training)
        estimation.start(START_TOLERANCE * len(routes))
        effects = design_effects(estimation.mdp)
        selection = Selection(estimation, effects, rng)
        scale, parameters, _ = selection.choose(tuning.get("effect_scale"), classes)
        portable = estimation.widen(portable_coefficients(estimation)) if scale >= STRONG else None
        shared = softmax(parameters[:, -1]) @ parameters[:, len(estimation.kept) : -1]
        doubt = estimation.doubt(selection.model(parameters), effects, scale, shared @ shared)
        _prune(parameters, doubt, estimation, least_z)
        parameters = selection.refit(parameters, scale)
        while _prune(parameters, doubt, estimation, least_z):
            parameters = selection.refit(parameters, scale)

        narrow = selection.model(parameters)
        share, turn_effect = narrow.share, np.array(narrow.turn_effect)
        model = cls(estimation.widen(narrow.coefficients), share, narrow.link_effect, turn_effect)
        model = replace(model, portable=portable)
        # Loops may be too cheap where no trip goes. Then the turns there bear the cost.
        outside = ~np.isin(mdp.known_turn, estimation.mdp.known_turn)
        if outside.any():
            turn_effect[:, outside] -= model.cost_to_converge(mdp, outside)

        tables, notes = estimation.report(share @ narrow.coefficients, doubt)
        tables |= {"classes": _classes(model, mdp), "validation": pl.DataFrame(selection.trials)}
        described = _described(len(share), scale, mdp.network.profile.words.traveller)
        fitted = len(share) * (estimation.prior.free.sum() + 1) - 1 + doubt.effects
        return replace(model, tables=tables, findings=[described, *notes], parameters=fitted)

    def suited_to(self, mdp: Mdp) -> tuple[Self, list[Finding]]:
        known = 0 if self.link_effect is None else self.link_effect.shape[1]
        if self.portable is None or shares_links(known, mdp.known_link):
            return super().suited_to(mdp)
        model, found = type(self)(self.portable, SHARES).suited_to(mdp)
        text = (
            "In another city, what the model knows of particular links is no use, so it goes by "
            "coefficients fitted without it. Expect it to do less well than at home."
        )
        return model, [caveat("another_city", text), *found]


def _prune(parameters: Floats, doubt: Doubt, estimation: Estimation, least_z: float) -> bool:
    """Fix at zero, weakest first, the minor features that are under so many standard errors."""
    columns, prior = estimation.mdp.features.columns, estimation.prior
    staying = {feature.name for feature in MAIN_FEATURES} | {*estimation.training.bounds}
    # Dropping the small differences between segments would rig the test of the rest.
    staying |= {name for feature in columns if feature.of for name in (feature.name, feature.of)}
    minor = [k for k in np.flatnonzero(prior.free) if columns[k].name not in staying]
    coefficients, share = parameters[:, : len(columns)], softmax(parameters[:, -1])
    while minor:
        estimate, error = share @ coefficients, np.sqrt(np.diag(doubt.covariance(prior)))
        k = min(minor, key=lambda k: abs(estimate[k]) / error[k])
        if abs(estimate[k]) >= least_z * error[k]:
            break
        why = f"has no clear effect ({estimate[k]:.2g} ± {error[k]:.2g}), so is left out"
        place = int(estimation.kept[k])
        estimation.left_out[place] = estimation.notes.get(place, why)
        # What the others become, given that this one is zero.
        inverse = prior.updated(doubt.information)
        prior = prior.fixing(np.array([k]), 0 * estimate)
        coefficients[:] = prior.clip(coefficients - inverse[k] * estimate[k] / inverse[k, k])
        minor.remove(k)
    pruned, estimation.prior = prior is not estimation.prior, prior
    return pruned


def _classes(model: Logit, mdp: Mdp) -> pl.DataFrame:
    latent, column = np.divmod(np.arange(model.coefficients.size), len(mdp.features.columns))
    return pl.DataFrame(
        {
            "class": latent,
            "share": model.share[latent],
            "feature": np.array(mdp.features.names)[column],
            "coefficient": model.coefficients.ravel(),
        }
    )


def _described(classes: int, scale: float, who: str) -> Finding:
    kinds = "{classes} classes" if classes > 1 else "one class"
    local = "next to no" if scale < 0.1 else "mild" if scale < STRONG else "strong"
    text = f"It has {kinds} of {who}, with {local} preferences for particular links and turns."
    return note("classes", text, classes=classes, effect_scale=scale)
