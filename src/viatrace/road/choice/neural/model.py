"""A neural policy, once fitted: probabilities, routes, flows and attention."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl
import torch

from viatrace.arrays import Flags, Floats, Ints, run_of, starts_of
from viatrace.io.results import Finding, caveat, note
from viatrace.progress import track
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.mixed import Mixed
from viatrace.road.choice.models.protocol import (
    Assignment,
    ChoiceModel,
    Loading,
    State,
    Training,
    assign_routes,
)
from viatrace.road.choice.models.shortest import ShortestPath
from viatrace.road.choice.neural import driving
from viatrace.road.choice.neural.cloning import Cloning
from viatrace.road.choice.neural.contenders import Contenders
from viatrace.road.choice.neural.context import CONTEXT_FEATURES
from viatrace.road.choice.neural.encoding import Encoding, Scaling
from viatrace.road.choice.neural.history import HISTORY_FEATURES, History
from viatrace.road.choice.neural.hyperparameters import PAPER, Hyperparameters
from viatrace.road.choice.neural.networks import (
    Arrays,
    Generator,
    arrays_of,
    filled,
    log_chances,
    part_of,
)
from viatrace.road.choice.neural.training import Trainer
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.choice.pseudonyms import Keys, scramble
from viatrace.road.link_times.clock import time_of_day
from viatrace.road.routing.routes import HOURS, Routes, Trips
from viatrace.road.torch_support import choose_device, one_thread, repeatable

# Routes drawn per trip, as flows have no closed form. Their noise is a twentieth of the trips'.
FLOW_DRAWS = 20
# A row that stands for many trips is drawn more often, up to this many times.
MOST_DRAWS = 400

# The values that a grid search tries, far fewer than the paper's.
_SEARCHED = {"hidden": (64, 128), "bc_weight": (0.5, 1.0, 2.0), "learning_rate": (1e-3, 3e-3)}
CLONING_SETTINGS = (
    "history",
    "route",
    "iterations",
    "steps",
    "epochs",
    "batch",
    "learning_rate",
    "weight_decay",
    "link_dropout",
    "hidden",
)


def tunable(*names: str) -> dict[str, Sequence[Any]]:
    return {name: _SEARCHED.get(name, ()) for name in names}


@dataclass(frozen=True, eq=False)
class PolicyModel(ChoiceModel):
    """A generator, with the exact model that it corrects, if any. Subclasses name the algorithm."""

    algorithm: ClassVar[type[Cloning]]
    default: ClassVar[Hyperparameters]
    paper: ClassVar[Hyperparameters]
    presets = (PAPER,)

    hyper: Hyperparameters
    encoding: Encoding
    weights: Arrays
    start: Logit | None
    trust: float
    """The share of the network's correction that is used. At 0 the model is its start."""
    history: History | None = None
    route_score: Floats | None = None
    """Chooses the predicted route among `Contenders`. Without it, that is the likeliest."""

    @classmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        with repeatable(training.settings.seed):
            trainer = cls.trainer(mdp, routes, training)
            left = trainer.hyper.iterations + 1 - len(trainer.curve)
            for _ in track(trainer.run(), "Training the policy", left):
                pass
            return cls.from_trainer(trainer)

    @classmethod
    def trainer(cls, mdp: Mdp, routes: Routes, training: Training) -> Trainer:
        hyper = (cls.paper if training.preset else cls.default).tuned(training.tuning)
        return Trainer(cls.algorithm, mdp, routes, hyper, training)

    @classmethod
    def from_trainer(cls, trainer: Trainer) -> Self:
        """The model as far as it has been trained."""
        trust, validation_lp = trainer.verdict()
        curve = pl.DataFrame(trainer.curve, infer_schema_length=None)
        tables = {"training": curve.insert_column(1, pl.lit("policy").alias("stage"))}
        findings = _describe(trainer, trust, validation_lp)
        if (start := trainer.start) is not None:
            tables, findings = start.tables | tables, findings + start.findings
        history = trainer.algorithm.environment.history
        history = history and (history.closed() if trust else history.emptied())
        learned = (trainer.hyper, trainer.algorithm.encoding, arrays_of(trainer.best), start, trust)
        model = cls(*learned, history, tables=tables, findings=findings)
        if (found := trainer.route_score(model._policy())) is None:
            return model
        text = (
            "Of its likely routes it predicts the one expected to be nearest the route taken. In "
            "cross-validation, that had an ED {gain:.3f} below the single likeliest route's."
        )
        nearest = note("nearest_route", text, gain=found[1])
        return replace(model, route_score=found[0], findings=[*findings, nearest])

    @property
    def recalls_drivers(self) -> bool:
        return self.history is not None and len(self.history.turns.key) > 0

    def features(self, mdp: Mdp) -> list[Feature]:
        recalled = HISTORY_FEATURES if self.history else ()
        return [*mdp.features.columns, *recalled, *CONTEXT_FEATURES]

    def log_probability(self, mdp: Mdp, routes: Routes) -> Floats:
        if exact := self._exact:
            return exact.log_probability(mdp, routes)
        with self._driving(mdp, routes.hour) as (environment, policy):
            return driving.log_probability(environment, routes, policy)

    def likeliest(self, mdp: Mdp, trips: Trips) -> Routes:
        """The predicted route. The search has a route to beat from the outset, so it arrives."""
        known = (self.start or ShortestPath()).likeliest(mdp, trips).of(trips)
        if self._exact and self.route_score is None:
            return known
        with self._driving(mdp, trips.hour) as (environment, policy):
            likeliest = driving.improve(environment, known, policy)
            if self.route_score is None:
                return likeliest
            contenders = Contenders.draw(environment, likeliest, policy)
        return contenders.routes.take(contenders.best(self.route_score))

    def sample(self, mdp: Mdp, trips: Trips, rng: np.random.Generator) -> Routes:
        if exact := self._exact:
            return exact.sample(mdp, trips, rng)
        key = scramble(rng.integers(2**63, size=len(trips)))
        return self._draw(mdp, trips, np.ones(len(trips), np.int64), key)

    def load(
        self,
        mdp: Mdp,
        trips: Trips,
        weight: Floats,
        selected: Flags,
        routed: Flags,
        rng: np.random.Generator,
    ) -> Loading:
        assignment, rows = self._assign(mdp, trips, weight, selected, rng), np.flatnonzero(routed)
        found = [self.likeliest(mdp, trips.take(rows))] if len(rows) else []
        routes = Routes.scatter(found, [rows], trips.hour).of(trips)
        probability = np.full(len(trips), np.nan)
        if len(arrived := np.flatnonzero(routes.sizes)):
            probability[arrived] = np.exp(self.log_probability(mdp, routes.take(arrived)))
        return Loading(assignment, routes, probability)

    def _assign(
        self, mdp: Mdp, trips: Trips, weight: Floats, selected: Flags, rng: np.random.Generator
    ) -> Assignment:
        """From drawn routes. A trip's luck comes from its ends and hour, not from `rng`, so that a
        scenario changes only the flows that it has reason to."""
        if exact := self._exact:
            return exact.assign(mdp, trips, weight, selected, rng)
        draws = np.clip(FLOW_DRAWS * np.sqrt(weight), FLOW_DRAWS, MOST_DRAWS).astype(np.int64)
        trip = run_of(starts_of(draws))
        drawn = self._draw(mdp, trips, draws, driving.draw_keys(mdp, trips, draws))
        # A trip on which no draw arrives is not lost: it takes its likeliest route.
        if len(lost := np.flatnonzero(np.bincount(trip, drawn.sizes, len(trips)) == 0)):
            drawn = Routes.join([drawn, self.likeliest(mdp, trips.take(lost))])
            trip = np.append(trip, lost)
        return assign_routes(mdp, drawn, trip, (drawn.sizes > 0) * 1.0, weight, selected)

    def suited_to(self, mdp: Mdp) -> tuple[Self, list[Finding]]:
        if self.start is None:
            return self, []
        start, notes = self.start.suited_to(mdp)
        return replace(self, start=start), notes

    @torch.no_grad()
    def attention(self, mdp: Mdp, routes: Routes) -> pl.DataFrame:
        """Over the turns on offer where there was a choice, and the features that vary."""
        record = driving.follow(Environment(mdp, routes.hour, history=self.history), routes)
        sizes = np.diff(record.steps.start)
        record = record.take(np.flatnonzero(sizes >= min(2, sizes.max())))
        with one_thread():
            rows = self.encoding.rows(record.steps.options, torch.device("cpu"))
            weight = self._generator().surroundings.attention(rows).numpy()
        start = record.steps.start
        weight = np.add.reduceat(weight, start[:-1], dtype=np.float64) / np.diff(start)[:, None]
        group = np.array([f.group for f in self.features(mdp)])
        varies = self.encoding.scaling.inverse_sd > 0
        means = {
            str(name): weight[:, varies & (group == name)].mean(axis=1)
            for name in dict.fromkeys(group[varies])
        }
        hour = (
            pl.Series("hour", time_of_day(routes.hour)[record.trip])
            .cast(pl.Int32)
            .replace(HOURS, None)
        )
        return (
            pl.DataFrame(means)
            .with_columns(hour)
            .unpivot(index="hour", variable_name="group", value_name="attention")
            .group_by("group", "hour")
            .agg(pl.col("attention").mean(), steps=pl.len())
            .sort("group", "hour")
        )

    def state(self) -> State:
        parts: dict[str, Mapping[str, Any]] = {
            "weights": self.weights,
            "scaling": self.encoding.scaling._asdict(),
            "start": self.start.state().arrays if self.start else {},
            "history": self.history.arrays() if self.history else {},
            "route": {} if self.route_score is None else {"score": self.route_score},
        }
        arrays = {f"{part}.{k}": v for part, own in parts.items() for k, v in own.items()}
        settings = {"hyperparameters": asdict(self.hyper), "trust": self.trust}
        coding = {k: v for k, v in self.encoding._asdict().items() if isinstance(v, np.ndarray)}
        return State(settings, arrays | coding)

    @classmethod
    def from_state(cls, state: State) -> Self:
        settings, arrays = state
        scaling = Scaling(**part_of(arrays, "scaling"))
        encoding = Encoding(scaling, arrays["clock"], arrays["word"], arrays.get("hours"))
        exact = part_of(arrays, "start")
        start = Mixed.from_state(State({}, exact)) if exact else None
        hyper = Hyperparameters(**settings["hyperparameters"])
        weights = part_of(arrays, "weights")
        history = History.from_arrays(kept) if (kept := part_of(arrays, "history")) else None
        score = arrays.get("route.score")
        return cls(hyper, encoding, weights, start, settings["trust"], history, score)

    @property
    def _exact(self) -> Logit | None:
        """The start, if the network is not used."""
        return None if self.trust else self.start

    def _generator(self) -> Generator:
        generator = Generator(self.encoding, self.hyper.hidden, self.start is not None, self.trust)
        return filled(generator, part_of(self.weights, "generator"))

    def _policy(self) -> driving.Policy:
        if self._exact:
            return lambda steps: steps.guided
        return partial(log_chances, self._generator().to(choose_device()), self.encoding)

    @contextmanager
    def _driving(self, mdp: Mdp, hour: Floats) -> Iterator[tuple[Environment, driving.Policy]]:
        guides = [self.start] if self.start else []
        with one_thread():
            yield Environment(mdp, hour, *guides, history=self.history), self._policy()

    def _draw(self, mdp: Mdp, trips: Trips, draws: Ints, key: Keys) -> Routes:
        with self._driving(mdp, trips.hour) as (environment, policy):
            return driving.draw_many(environment, trips, policy, draws, key)


def _describe(trainer: Trainer, trust: float, validation_lp: float) -> list[Finding]:
    origin = "scratch" if trainer.start is None else "the mixed model"
    text = (
        f"Its policy was trained from {origin} for "
        "{iterations} iterations, and stopped because {reason}."
    )
    reason = trainer.reason_to_stop() or "it was interrupted"
    trained = note("policy_trained", text, iterations=len(trainer.curve) - 1, reason=reason)
    if not trust:
        text = (
            "The network did not beat its start on the validation routes, so flows and the "
            "reward are the mixed model's, and the attention has no effect on them."
        )
        return [trained, caveat("network_unused", text)]
    text = "Validation LP went from {before:.2f} to {after:.2f}"
    text += ", with {trust:.0%} of the network's correction." if trust < 1 else "."
    before = trainer.curve[0]["validation_lp"]
    return [trained, note("validation", text, before=before, after=validation_lp, trust=trust)]
