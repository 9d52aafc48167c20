"""What every route choice model does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results import Finding
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp, cut_trips
from viatrace.road.routing.routes import Routes, Trips
from viatrace.settings import Settings


@dataclass(frozen=True)
class Training:
    """How to fit."""

    settings: Settings = field(default_factory=Settings)
    preset: str | None = None
    """One of the model's `presets`."""
    checkpoints: Path | None = None
    """A folder, perhaps not yet made, in which long training saves itself and resumes."""
    tuning: Mapping[str, Any] = field(default_factory=dict)
    """Values for the model's `tunable` settings."""
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The least and greatest coefficient of some features, by name; equal if it is fixed."""
    specified: bool = False
    """Whether the user chose the features. Then each is kept, with a prior too wide to matter."""


class State(NamedTuple):
    """All that a fitted model is. The model folder stores it without running any code."""

    settings: dict[str, Any]  # JSON values
    arrays: dict[str, NDArray[Any]]


class Assignment(NamedTuple):
    """Trips loaded on the network."""

    flow: Floats  # (links,) expected trips, first and last links included
    selected_flow: Floats  # (links,) of the trips that use a selected link
    arrives: Flags  # (trips,) whether the model found any route
    length_m: Floats  # (trips,) expected
    time_s: Floats  # (trips,) expected
    selected: Floats  # (trips,) probability of using a selected link


class Loading(NamedTuple):
    assignment: Assignment
    likeliest: Routes  # empty for a trip whose route was not asked for
    probability: Floats  # (trips,) of the likeliest route; NaN if there is none


class Reward(NamedTuple):
    """A model's reward on some steps, as a function of their features: first those of the process,
    in order, then any of the model's own."""

    features: Sequence[Feature]
    values: Floats  # (steps, features)
    function: Callable[[Floats], Floats] | Floats
    """From rows like `values` to a reward each; or, for a linear reward, its weights."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChoiceModel(ABC):
    """A fitted model. It holds no network: each method is given the process to work on, which
    has the features that it was fitted with, but may have other links and turns.

    Every trip that a method is given can arrive, and every route ends at its first arrival. Calls
    may come from several threads at once, or on a copy in another process.
    """

    presets: ClassVar[tuple[str, ...]] = ()
    tunable: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Each setting that `Training.tuning` may hold, and the values that a grid search tries."""
    random: ClassVar[bool] = True
    """Whether the seed changes the fit, so that a comparison must repeat it."""

    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    """What fitting found: `coefficients`, `training` (the curve), or others."""
    findings: list[Finding] = field(default_factory=list)
    parameters: float | None = None
    """How many were fitted, where that can be said. A shrunken effect counts as part of one."""

    @classmethod
    @abstractmethod
    def fit(cls, mdp: Mdp, routes: Routes, training: Training) -> Self:
        """Learn from routes, which come in order of departure."""

    @abstractmethod
    def log_probability(self, mdp: Mdp, routes: Routes) -> Floats:
        """ln P(route) given its ends and hour; −inf for a route that the model never takes."""

    @abstractmethod
    def likeliest(self, mdp: Mdp, trips: Trips) -> Routes:
        """The likeliest route of each trip; empty if the model does not arrive."""

    @abstractmethod
    def sample(self, mdp: Mdp, trips: Trips, rng: np.random.Generator) -> Routes:
        """One random route for each trip; empty if it does not arrive."""

    @abstractmethod
    def load(
        self,
        mdp: Mdp,
        trips: Trips,
        weight: Floats,
        selected: Flags,
        routed: Flags,
        rng: np.random.Generator,
    ) -> Loading:
        """Expected flows, with `weight` trips for each and `selected` flagging links, and the
        likeliest route of the `routed` trips."""

    @property
    def recalls_drivers(self) -> bool:
        """Whether a trip's `vehicle_id` and `depart` can change its route."""
        return False

    def cut(self, mdp: Mdp, trips: Trips) -> list[Ints]:
        """The rows of each partition in which to give it many trips."""
        return cut_trips(mdp, trips)

    def state(self) -> State:
        """What to save: by default, the fields that are arrays."""
        return State({}, {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)})

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The model that was saved."""
        arrays: dict[str, Any] = state.arrays
        return cls(**arrays)

    def assign(
        self, mdp: Mdp, trips: Trips, weight: Floats, selected: Flags, rng: np.random.Generator
    ) -> Assignment:
        """The flows of `load`, with no route asked for."""
        unrouted = np.zeros(len(trips), np.bool_)
        return self.load(mdp, trips, weight, selected, unrouted, rng).assignment

    def test(
        self, mdp: Mdp, routes: Routes, rng: np.random.Generator
    ) -> tuple[Routes, Floats, Floats]:
        """The likeliest routes for the routes' trips, ln P of the routes, and the expected flows.
        A model overrides this if the three share their work."""
        trips, nothing = routes.trips, np.zeros(mdp.turns.links, np.bool_)
        flow = self.assign(mdp, trips, routes.weight, nothing, rng).flow
        return self.likeliest(mdp, trips), self.log_probability(mdp, routes), flow

    def suited_to(self, mdp: Mdp) -> tuple[Self, list[Finding]]:
        """The model as it must be to work on this process, and what was changed."""
        return self, []

    def reward(self, mdp: Mdp, routes: Routes) -> Reward | None:
        """The reward of every step of the routes, if the model has one."""
        return None

    def attention(self, mdp: Mdp, routes: Routes) -> pl.DataFrame | None:
        """Mean feature attention as `group`, `hour`, `attention` and `steps`, if there is any."""
        return None


def assign_routes(
    mdp: Mdp, routes: Routes, trip: Ints, odds: Floats, weight: Floats, selected: Flags
) -> Assignment:
    """Share each trip's weight among its routes, in proportion to their odds."""
    total = np.bincount(trip, odds, len(weight))
    share = odds / np.where(total > 0, total, 1.0)[trip]
    uses = routes.total(selected * 1.0) > 0
    per_route = routes.total(mdp.network.graph.length_m), mdp.route_s(routes)
    return Assignment(
        routes.link_counts(mdp.turns.links, share * weight[trip]),
        routes.link_counts(mdp.turns.links, share * weight[trip] * uses),
        total > 0,
        *(np.bincount(trip, share * value, len(weight)) * 1.0 for value in (*per_route, uses)),
    )
