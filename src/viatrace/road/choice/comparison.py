"""`compare_models`: several models, learned from the same routes and tested on the same others."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from viatrace.errors import InputError, option, require_choice, require_within
from viatrace.io.results import Account, Finding, ModelComparison, caveat, headline, note
from viatrace.io.results.privacy import shared_dates
from viatrace.io.tables import Source
from viatrace.progress import track
from viatrace.road.choice.city import City
from viatrace.road.choice.evaluation import intervals
from viatrace.road.choice.inputs.observed import (
    Observed,
    RouteSource,
    network_of,
    read_routes,
    require_routes,
)
from viatrace.road.choice.learning import (
    LEAST_ROUTES,
    check_specification,
    learn_and_test,
    split_names,
)
from viatrace.road.choice.models import MODELS, ModelName, is_neural, model_class
from viatrace.road.choice.specification.drafting import chosen_routes
from viatrace.road.choice.specification.file import Specification, SpecSource
from viatrace.road.choice.specification.nested import (
    nested_tests,
    read_specifications,
)
from viatrace.road.choice.survey import survey_city
from viatrace.road.choice.tables import link_table, with_shared
from viatrace.road.choice.trials import ModelRun, chronological_folds, grid_search, run_model
from viatrace.road.columns import road_settings
from viatrace.road.network import Network
from viatrace.settings import DaskClient, DateOrder, Mode, documented

SEEDS = 3
# The road paper's experiment (section 4.2).
PAPER_MODELS = "psl", "dnn-psl", "rlogit", "bc", "dagger", "gail", "airl"
PAPER_SIZES = 100, 1000, 10_000
PAPER_SEEDS = 42, 1234, 5678, 91011, 2024


@documented
def compare_models(
    routes: RouteSource,
    network: Network | Source,
    *,
    test: RouteSource | None = None,
    models: ModelName | Sequence[ModelName] | None = None,
    sizes: Sequence[int] | None = None,
    seeds: int | None = None,
    search: bool = False,
    preset: Literal["paper"] | None = None,
    pois: Source | None = None,
    traffic: Source | None = None,
    features: str | Sequence[str] | None = None,
    spec: SpecSource | Sequence[SpecSource] | None = None,
    by: str | None = None,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    crs: str | None = None,
    network_crs: str | None = None,
    two_way: str | None = None,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | DaskClient | None = None,
    workdir: str | Path | None = None,
) -> ModelComparison:
    """Learn several models from the same routes, and test them on the same others.

    Each measure has a bootstrap interval.

    Args:
        routes: A match or its folder, or a table of trip_id and link_id.
        network: The map that the routes are on.
        test: The routes to test on; by default the latest fifth.
        models: Their names; by default, all that are installed.
        sizes: Numbers of routes to learn from; by default, all.
        seeds: Runs of each model that has randomness; 3 by default.
        search: First tune each model by a grid search on chronological folds.
        preset: paper, for the road paper's models, sizes, seeds, settings and search grid.
        pois: Points of interest, in place of those in an OSM extract: a table, or Amap replies.
        traffic: Speeds by link and hour, in place of the fleet's: a table, or Amap replies.
        features: Only these features or groups; by default, all that the sources give.
        spec: Specifications to compare, as for `learn`. Each is tested against any that contains
            it. The model is then rlogit, unless others are named.
        by: An attribute of the trips. Each model is also learned with its segments.
    """
    settings, account = road_settings(locals()), Account()
    if preset is not None:
        require_choice("preset", preset, ["paper"])
    specs = read_specifications(spec, by)
    usual = ["rlogit"] if spec or by else PAPER_MODELS if preset else None
    names = _installed(split_names(models) or usual, account)
    for name, one in product(names, specs):
        check_specification(name, one)
    account.inputs |= {"spec": files} if (files := [f for s in specs for f in s.files]) else {}
    features = split_names(features)
    if seeds is None:
        seeds = len(PAPER_SEEDS) if preset else SEEDS
    require_within("seeds", seeds, 1, 1000)
    offsets = [*(PAPER_SEEDS if preset else ()), *range(seeds)]
    every_seed = [settings.seed + offset for offset in dict.fromkeys(offsets)][:seeds]
    network = network_of(routes, network, settings)
    account.add("network", network)
    empty = any(one.needs_empty_trips for one in specs)
    train = chosen_routes(specs[0], read_routes(routes, network, settings, empty=empty))
    if test is None:
        train, tested = learn_and_test(train, settings.seed)
    else:
        tested = chosen_routes(specs[0], read_routes(test, network, settings, empty=empty))
        account.add("test", tested)
    account.add("routes", train)
    require_routes(train, LEAST_ROUTES, "learn from")
    require_routes(tested, 1, "test on")
    if preset and not sizes:
        sizes = sorted({min(size, len(train)) for size in PAPER_SIZES})

    def survey(one: Specification, observed: Observed) -> City:
        return survey_city(network, observed, traffic, pois, features, settings, account, one)

    runs: dict[tuple[str, int], list[ModelRun]] = {}
    trials: list[dict[str, Any]] = []
    for sample, one in product(_samples(train, sizes, settings.seed), specs):
        city = survey(one, sample)
        folds = chronological_folds(sample, partial(survey, one)) if search else []
        if search and not folds:
            text = "{routes} routes are too few for a grid search."
            account.findings.append(caveat("no_search", text, routes=len(sample)))
        for name in track(names, f"Comparing models on {len(sample):,} routes"):
            tuning, tried = grid_search(name, folds, preset, settings)
            label = f"{name}:{one.name}" if len(specs) > 1 else name
            trials += [{"model": label, "size": len(sample), **trial} for trial in tried]
            runs[label, len(sample)] = [
                run_model(
                    name, city, sample, tested, tuning, preset, replace(settings, seed=k), label
                )
                for k in every_seed[: seeds if model_class(name).random else 1]
            ]

    tables = _tables(runs, network, settings.seed)
    fitted, verdicts = nested_tests([fit for of in runs.values() if (fit := of[0].fit)])
    tables |= fitted
    if trials:
        tables["search"] = pl.DataFrame(trials)
    routed = [tested.routes, *(repeats[0].evaluation.likeliest for repeats in runs.values())]
    used = (routes.lists(tested.link_ids) for routes in routed)
    tables["flows"] = with_shared(tables["flows"], tested.trips, used)
    summary = account.summary(
        settings.recorded(
            models=names,
            sizes=sizes,
            seeds=seeds,
            search=search,
            preset=preset,
            features=features,
        ),
        [*_headlines(tables["intervals"], len(tested)), *verdicts],
        dates=shared_dates(tested.trips.lazy()),
        test_routes=len(tested),
    )
    return ModelComparison(summary, tables)


def _installed(models: Sequence[str] | None, account: Account) -> list[str]:
    if not models:
        models = [name for name in MODELS if not is_neural(name) or find_spec("torch")]
        if len(models) < len(MODELS):
            text = 'The neural models are left out: they need the "neural" extra.'
            account.findings.append(note("no_neural_models", text))
    for name in models:
        model_class(name)
    return list(dict.fromkeys(models))


def _samples(train: Observed, sizes: Sequence[int] | None, seed: int) -> list[Observed]:
    """Random samples of the routes, each within the next larger."""
    order = np.random.default_rng(seed).permutation(len(train))
    for size in sizes or ():
        if not LEAST_ROUTES <= size <= len(train):
            raise InputError(
                f"{option('sizes')} must be from {LEAST_ROUTES} to {len(train):,}, the number of "
                f"training routes, not {size:,}."
            )
    return [
        train if size == len(train) else train.split(np.sort(order[:size]), order[:0])[0]
        for size in sorted(set(sizes or [len(train)]))
    ]


def _tables(
    runs: dict[tuple[str, int], list[ModelRun]], network: Network, seed: int
) -> dict[str, pl.DataFrame]:
    rows, curves, flows = [], [], {}
    for (name, size), repeats in runs.items():
        key = {"model": name, "size": size}
        for run in repeats:
            rows.append(key | {"seed": run.seed, **run.evaluation.measures(), "fit_s": run.fit_s})
            if run.curve is not None:
                labels = (pl.lit(v).alias(k) for k, v in (key | {"seed": run.seed}).items())
                curves.append(run.curve.select(*labels, pl.all()))
        evaluations = [run.evaluation for run in repeats]
        flows["observed"] = evaluations[0].observed_flow
        flows[f"flow_{name}"] = np.mean([one.flow for one in evaluations], axis=0)
    every = pl.DataFrame(rows).fill_nan(None)
    scores = every.group_by("model", "size", maintain_order=True).agg(
        pl.exclude("seed", "fit_s").mean(), runs=pl.len()
    )
    sure = []
    for (size,), of_size in scores.group_by("size", maintain_order=True):
        compared = {name: [run.evaluation for run in runs[name, size]] for name in of_size["model"]}
        found = intervals(compared, of_size.sort("ed", maintain_order=True)["model"][0], seed)
        sure.append(found.insert_column(1, pl.lit(size, pl.Int64).alias("size")))
    tables = {"scores": scores, "intervals": pl.concat(sure), "runs": every}
    tables["flows"] = link_table(network, flows)
    return tables | ({"training": pl.concat(curves, how="diagonal_relaxed")} if curves else {})


def _headlines(sure: pl.DataFrame, tested: int) -> Iterator[Finding]:
    for (size,), rows in sure.filter(measure="ed").group_by("size", maintain_order=True):
        rows = rows.sort("value", maintain_order=True)
        eds = dict(rows["model", "value"].iter_rows())
        ranked = ", ".join(f"{name} {ed:.3f}" for name, ed in eds.items())
        text = "ED on {tested:,} test routes, after learning from {size:,}: " + ranked + "."
        level = rows[1:].filter(pl.col("difference_low").fill_null(0) <= 0)["model"].to_list()
        if level:
            text += f" These routes cannot tell {rows['model'][0]} from {' or '.join(level)}."
        yield headline("ranking", text, tested=tested, size=size, ed=eds, level=level)
