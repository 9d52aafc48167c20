"""The feature matrix: one row per turn, describing the turn and the link that it enters.

Trips of one *context* see the same features, and so share a factorisation. A context is a number
that holds a period, a segment, and any pair of ends. In most models it is just the period.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from viatrace.arrays import Floats, Ints

STATIC = "static"
CONGESTION = "congestion"
BUILT_ENVIRONMENT = "built_environment"

PERIOD_SLOTS, SEGMENT_SLOTS = 64, 4096
_Contexts = TypeVar("_Contexts", int, Ints)


def context_of(period: Ints, segment: Ints, pair: Ints | int = 0) -> Ints:
    return (pair * SEGMENT_SLOTS + segment) * PERIOD_SLOTS + period


def period_in(context: _Contexts) -> _Contexts:
    return context % PERIOD_SLOTS


def segment_in(context: _Contexts) -> _Contexts:
    return context // PERIOD_SLOTS % SEGMENT_SLOTS


def pair_in(context: _Contexts) -> _Contexts:
    return context // (PERIOD_SLOTS * SEGMENT_SLOTS)


class Feature(NamedTuple):
    name: str
    group: str
    phrase: str
    """One unit of it, in words that fit "... costs as much as 85 m"."""
    of: str = ""
    """For an interaction, the feature that an attribute of the trip multiplies."""
    along: bool = False
    """Whether it comes with distance, though its name may not say so."""

    @property
    def per_distance(self) -> bool:
        """Whether it grows with the distance driven, rather than counting links or turns."""
        named = self.name.endswith(("_km", "_min")) or self.group == BUILT_ENVIRONMENT
        return self.along or (named and not self.of)

    @property
    def root(self) -> str:
        """The name of the feature whose values it has."""
        return self.of or self.name


class PairValues(NamedTuple):
    """A feature of links that depends on where the trip starts and ends."""

    per_link: Callable[[int], Floats]  # of a pair; 0 stands for none
    target: Ints  # (turns,) the link that each enters


@dataclass(frozen=True)
class Features:
    """Features in their natural units. Each adds up along a route."""

    columns: tuple[Feature, ...]
    fixed: Floats  # (turns, features); zero in the columns that vary by period or pair
    varying: Mapping[int, Floats]  # column to (periods, turns)
    multiplier: Floats | None = None  # (segments, features) of the values above
    paired: Mapping[int, PairValues] = field(default_factory=dict)

    @classmethod
    def collect(cls, values: Mapping[Feature, Floats | PairValues], turns: int) -> "Features":
        """From one array per feature: (turns,), or (periods, turns)."""
        fixed = np.zeros((turns, len(values)), order="F")
        varying, paired = {}, {}
        for column, array in enumerate(values.values()):
            if isinstance(array, PairValues):
                paired[column] = array
            elif array.ndim == 1:
                fixed[:, column] = array
            else:
                varying[column] = array
        return cls(tuple(values), fixed, varying, None, paired)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.columns]

    def stored(self, column: int) -> Floats:
        """A feature as `collect` takes it: (turns,), or (periods, turns)."""
        return self.varying.get(column, self.fixed[:, column])

    def select(self, wanted: Sequence[Feature]) -> "Features":
        """The wanted features, in order. One that is not here is zero everywhere."""
        place, turns = {name: column for column, name in enumerate(self.names)}, len(self.fixed)
        found = [place.get(feature.name, -1) for feature in wanted]
        values = (self.paired.get(k, self.stored(k)) if k >= 0 else np.zeros(turns) for k in found)
        chosen = self.collect(dict(zip(wanted, values, strict=True)), turns)
        if self.multiplier is None:
            return chosen
        return replace(chosen, multiplier=self.multiplier[:, found])

    def of_turns(self, kept: Ints) -> "Features":
        return replace(
            self,
            fixed=np.asfortranarray(self.fixed[kept]),
            varying={column: values[:, kept] for column, values in self.varying.items()},
            paired={k: of._replace(target=of.target[kept]) for k, of in self.paired.items()},
        )

    def scale(self, context: Ints | int) -> Floats | float:
        """What multiplies each feature in these contexts: context.shape + (features,)."""
        return 1.0 if self.multiplier is None else self.multiplier[segment_in(np.asarray(context))]

    def at(self, turn: Ints, context: Ints | int) -> Floats:
        """The features of the given turns in the given contexts: turn.shape + (features,)."""
        values, contexts = self.fixed[turn], np.asarray(context)
        for column, array in self.varying.items():
            values[..., column] = array[period_in(contexts), turn]
        for column, (per_link, target) in self.paired.items():
            pair, link = (
                np.broadcast_to(pair_in(contexts), turn.shape).ravel(),
                target[turn.ravel()],
            )
            found = np.zeros(len(link))
            for rows in alike(pair):
                found[rows] = per_link(int(pair[rows[0]]))[link[rows]]
            values[..., column] = found.reshape(turn.shape)
        return values if self.multiplier is None else values * self.scale(context)

    def unfixed(self, context: int) -> dict[int, Floats]:
        """(turns,) in one context, and before any multiplier, each column that is not fixed."""
        found = {column: array[period_in(context)] for column, array in self.varying.items()}
        for column, (per_link, target) in self.paired.items():
            found[column] = per_link(pair_in(context))[target]
        return found

    def weigh(self, coefficients: Floats, context: int) -> Floats:
        """The weighted sum of each turn's features: (features,) to (turns,)."""
        coefficients = coefficients * self.scale(context)
        # einsum, unlike BLAS, starts no threads and always adds in the same order.
        weighed = np.einsum("tf,f->t", self.fixed, coefficients)
        for column, array in self.unfixed(context).items():
            weighed += coefficients[column] * array
        return weighed

    def total(self, counts: Floats, context: int) -> Floats:
        """The features of so many trips on each turn, added up: (turns,) to (features,)."""
        totals = np.einsum("tf,t->f", self.fixed, counts)
        for column, array in self.unfixed(context).items():
            totals[column] = np.einsum("t,t", array, counts)
        return totals * self.scale(context)


def alike(key: Ints, order: Ints | None = None) -> list[Ints]:
    """The rows that have each key. `order` must sort the keys."""
    order = np.argsort(key, kind="stable") if order is None else order
    return np.split(order, np.flatnonzero(np.diff(key[order])) + 1) if len(key) else []
