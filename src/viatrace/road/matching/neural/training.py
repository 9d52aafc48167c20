"""Training from start to end: simulate, split by time, cross-validate, fit, and test."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.io.results import Account, Finding, TrainedMatcher, headline, note
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source, files_on_disk, result_table
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.engine import run
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import Roads, prepare
from viatrace.road.matching.intake import take_in
from viatrace.road.matching.neural.design import REVISION, Design, Plan, Schedule
from viatrace.road.matching.neural.examples import Driven, draw_fleets, drive_fleets, make_examples
from viatrace.road.matching.neural.fitting import FittedNet, TrainingSet, fit
from viatrace.road.matching.neural.folder import WEIGHTS, fingerprint
from viatrace.road.matching.neural.links import describe_links
from viatrace.road.matching.neural.matcher import NeuralMatcher
from viatrace.road.matching.protocol import Matcher
from viatrace.road.network import Network
from viatrace.road.torch_support import choose_device, pack_weights, weights_of
from viatrace.settings import Settings
from viatrace.version import __version__

# The paper's 8:1:1, in order of departure: where training and validation end.
SPLIT = 0.8, 0.9


class Sample(NamedTuple):
    """What is copied from a real fleet."""

    survey: Survey
    files: list[str]

    @classmethod
    def of(cls, gps: Source, network: Network, settings: Settings) -> Self:
        gps = result_table(gps, "gps") or gps
        survey = take_in(gps, network, settings, Scratch("like", [], settings)).survey
        return cls(survey, list(map(str, files_on_disk(gps))))


class _Fitter(NamedTuple):
    """Fits models, each with a checkpoint that only the very same fit will find."""

    folder: Path
    key: object
    seed: int

    def fit(self, data: TrainingSet, design: Design, schedule: Schedule, label: str) -> FittedNet:
        key = __version__, REVISION, self.key, self.seed, design, schedule, len(data.train)
        name = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        checkpoint = self.folder / f"checkpoint-{name}.safetensors"
        return fit(data, design, schedule, self.seed, checkpoint, label)


def train(network: Network, plan: Plan, settings: Settings, like: Sample | None) -> TrainedMatcher:
    rng = np.random.default_rng(settings.seed)
    fleets = draw_fleets(plan.trips, like.survey if like else None, network.mode, rng)
    data, held_out = split(
        prepare(network, wrong_ways=True), drive_fleets(network, fleets, rng), plan.choices[0][0]
    )
    with TemporaryDirectory(prefix="viatrace-train-") as temporary:
        folder = Path(settings.workdir or temporary)
        folder.mkdir(parents=True, exist_ok=True)
        fitter = _Fitter(folder, (fingerprint(network), fleets), settings.seed)
        tables, (design, schedule) = {}, plan.choices[0]
        if plan.folds:
            tables["folds"] = pl.DataFrame(_cross_validate(fitter, data, plan))
            losses = tables["folds"]["validation_loss"].to_numpy().reshape(-1, plan.folds)
            design, schedule = plan.choices[int(losses.mean(1).argmin())]
        model, history = fitter.fit(data, design, schedule, f"Training {design.model}")
    tables["epochs"] = pl.DataFrame(history)

    trip = data.examples.trip
    trips = {
        "training": len(np.unique(trip[data.train])),
        "validation": len(np.unique(trip[data.validation])),
        "test": len(held_out.noise),
    }
    ahd = {
        design.model: _ahd(NeuralMatcher(model, design), network, held_out),
        "hmm": _ahd(Hmm(), network, held_out),
    }
    inputs = {"network": network.files, "like": like.files if like else []}
    summary = Account(dict(inputs), {"simulated_trips": trips}, mode=network.mode).summary(
        settings.recorded(trips=plan.trips, folds=plan.folds),
        _findings(design, schedule, tables, trips, ahd, like),
        revision=REVISION,
        design=asdict(design),
        training=asdict(schedule) | {"device": choose_device().type},
        trained_on={
            "links": len(network),
            "fingerprint": fingerprint(network),
            "interval_s": _span([fleet.every_s for fleet in fleets]),
            "noise_m": _span([end for fleet in fleets for end in fleet.noise_m]),
        },
        test_ahd=ahd,
    )
    return TrainedMatcher(summary, tables, files={WEIGHTS: pack_weights(weights_of(model))})


def split(roads: Roads, driven: Driven, design: Design) -> tuple[TrainingSet, Driven]:
    """The earlier trips to learn from, and the latest held out for the test."""
    learned, validated = (round(share * len(driven.noise)) for share in SPLIT)
    known, held_out = map(driven.take, np.split(np.arange(len(driven.noise)), [validated]))
    examples = make_examples(roads, known, design)
    early = examples.trip < learned
    data = TrainingSet(
        examples,
        describe_links(roads),
        np.flatnonzero(early),
        np.flatnonzero(~early),
        roads.lawful_links,
    )
    return data, held_out


def chronological_folds(trip: Ints, folds: int) -> Iterator[tuple[Ints, Ints]]:
    """Rows to train and to validate on. Each fold learns from all trips before its own."""
    block = trip * (folds + 1) // (trip.max() + 1)
    for fold in range(1, folds + 1):
        yield np.flatnonzero(block < fold), np.flatnonzero(block == fold)


def _cross_validate(fitter: _Fitter, data: TrainingSet, plan: Plan) -> Iterator[dict[str, Any]]:
    splits = list(chronological_folds(data.examples.trip[data.train], plan.folds))
    for design, schedule in plan.choices:
        for fold, (earlier, own) in enumerate(splits, 1):
            part = data._replace(train=data.train[earlier], validation=data.train[own])
            history = fitter.fit(part, design, schedule, f"Fold {fold} of {plan.folds}").history
            best = min(history, key=lambda row: row["validation_loss"])
            choice = {"width": design.width, "learning_rate": schedule.learning_rate, "fold": fold}
            yield choice | {k: best[k] for k in ("epoch", "validation_loss", "validation_accuracy")}


def _span(values: list[float]) -> list[float]:
    return [float(min(values)), float(max(values))]


def _ahd(matcher: Matcher, network: Network, driven: Driven) -> float:
    placed = run(matcher, prepare(network, wrong_ways=True), driven.trips, driven.noise)
    return float(np.mean(placed.points["link"] == driven.true_link))


def _findings(
    design: Design,
    schedule: Schedule,
    tables: dict[str, pl.DataFrame],
    trips: dict[str, int],
    ahd: dict[str, float],
    like: Sample | None,
) -> Iterator[Finding]:
    if like:
        text = "Copied a fleet with fixes every {every_s:g} s and about {noise_m:.0f} m of noise."
        yield note("like", text, every_s=like.survey.interval_s, noise_m=like.survey.noise.sigma_m)
    if "folds" in tables:
        text = "Cross-validation chose a width of {width} and a learning rate of {rate:g}."
        yield note("cross_validated", text, width=design.width, rate=schedule.learning_rate)
    epochs = tables["epochs"].sort("validation_loss")["epoch"]
    text = "Trained {name} on {training:,} simulated trips, and kept epoch {epoch} of {epochs}."
    yield headline("trained", text, name=design.model, epoch=epochs[0], epochs=len(epochs), **trips)
    text = (
        "On {test:,} later simulated trips it puts {ahd:.1%} of fixes on their true link; the "
        "default matcher, {hmm:.1%}. Real traces may rank them otherwise."
    )
    yield headline("tested", text, test=trips["test"], ahd=ahd[design.model], hmm=ahd["hmm"])
