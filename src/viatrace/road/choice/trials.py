"""One fit and test of a model, and a grid search made of them."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from viatrace.progress import track
from viatrace.road.choice.city import City
from viatrace.road.choice.evaluation import Evaluation, evaluate
from viatrace.road.choice.inputs.observed import (
    Observed,
)
from viatrace.road.choice.learning import (
    LEAST_ROUTES,
    specified_training,
)
from viatrace.road.choice.models import is_neural, model_class
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.specification.nested import (
    SpecifiedFit,
    specified_fit,
)
from viatrace.settings import Settings

FOLDS = 5
# The road paper's (section 4.2).
PAPER_GRID: dict[str, Sequence[Any]] = {
    "learning_rate": (1e-4, 5e-4, 1e-3),
    "batch": (64, 128, 256),
    "hidden": (64, 128, 256),
    "bc_weight": (0.1, 0.5, 1.0, 2.0),
    "gradient_penalty": (1.0, 5.0, 10.0),
}


class ModelRun(NamedTuple):
    seed: int
    evaluation: Evaluation
    fit_s: float
    curve: pl.DataFrame | None
    fit: SpecifiedFit | None = None


_Fold = tuple[City, Observed, Observed]


def chronological_folds(sample: Observed, survey: Callable[[Observed], City]) -> list[_Fold]:
    """Each fold learns from all the routes before some time, and is tested on the next ones."""
    ends = np.linspace(0, len(sample), FOLDS + 2).astype(int)
    splits = [
        sample.split(np.arange(start), np.arange(start, end))
        for start, end in pairwise(ends[1:])
        if start >= LEAST_ROUTES
    ]
    return [(survey(before), before, after) for before, after in splits]


def grid_search(
    name: str, folds: list[_Fold], preset: str | None, settings: Settings
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The settings with the least mean LP over the folds (or ED, failing that); and each trial."""
    tunable = model_class(name).tunable
    ranges = PAPER_GRID if preset and is_neural(name) else tunable
    grid = {key: values for key, values in ranges.items() if values and key in tunable}
    if not folds or not grid:
        return {}, []
    tunings = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    trials = []
    for tuning in track(tunings, f"Tuning {name}"):
        runs = [
            run_model(name, *fold, tuning, preset, replace(settings, workdir=None))
            for fold in folds
        ]
        means = pl.DataFrame([run.evaluation.measures() for run in runs]).mean()
        trials.append({"tuning": json.dumps(tuning), **means.select("lp", "ed").row(0, named=True)})
    best = int(np.lexsort([[trial[key] for trial in trials] for key in ("ed", "lp")])[0])
    return tunings[best], [trial | {"chosen": k == best} for k, trial in enumerate(trials)]


def run_model(
    name: str,
    city: City,
    train: Observed,
    test: Observed,
    tuning: dict[str, Any],
    preset: str | None,
    settings: Settings,
    label: str | None = None,
) -> ModelRun:
    """A run that has a `label` is one to report, so its fit is measured too."""
    folder = settings.workdir and Path(settings.workdir, f"{name}-{len(train)}-{settings.seed}")
    preset = preset if preset in model_class(name).presets else None
    mdp, routes, started = city.mdp, train.routes, time.perf_counter()
    training = Training(settings, preset, folder or None, tuning)
    choice = model_class(name).fit(mdp, routes, specified_training(training, city, routes))
    fit_s = time.perf_counter() - started
    evaluation = evaluate(choice.suited_to(mdp)[0], mdp, test.routes, settings)
    fit = None if label is None else specified_fit(name, label, choice, mdp, routes, settings)
    return ModelRun(settings.seed, evaluation, fit_s, choice.tables.get("training"), fit)
