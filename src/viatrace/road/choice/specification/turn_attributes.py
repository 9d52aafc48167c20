"""The attributes of a turn that an expression can name, and the feature that it makes of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import InputError, nearest
from viatrace.io.tables.values import to_text
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.specification.expressions import evaluate, names_in
from viatrace.road.network.capacity import hourly_capacity

PREVIOUS = "previous_"
LARGEST = 1e12


class Term(NamedTuple):
    """How a feature's values are made."""

    expression: str
    per_km: bool = False
    level: str | None = None
    """If the expression is a category, the one of its values that counts as 1."""


@dataclass(frozen=True, eq=False)
class TurnAttributes:
    """`mdp` has every turn of its network. `held` has values by link that replace the network's."""

    mdp: Mdp
    held: Mapping[str, Floats] = field(default_factory=dict)

    @cached_property
    def of_links(self) -> dict[str, pl.Series]:
        network = self.mdp.network
        columns = {c.name: c for c in network.links if not c.dtype.is_nested()}
        columns.pop("geometry", None)
        capacity = np.nan_to_num(hourly_capacity(network), posinf=0)  # a connector has no limit
        made = {"length_m": network.graph.length_m, "capacity": capacity}
        return columns | {name: pl.Series(v) for name, v in (made | dict(self.held)).items()}

    @cached_property
    def names(self) -> list[str]:
        previous = (PREVIOUS + name for name in self.of_links)
        return list(dict.fromkeys([*self.mdp.features.names, *self.of_links, "angle", *previous]))

    def lacks(self, expression: str) -> list[str]:
        return [name for name in names_in(expression) if name not in self.names]

    def values(self, expression: str, period: int = 0) -> pl.Series:
        for name in self.lacks(expression):
            raise InputError(f'links and turns have no "{name}". {nearest(name, self.names)}')
        columns = {name: self._column(name, period) for name in names_in(expression)}
        return evaluate(expression, columns, len(self.mdp.turns.target))

    def feature(self, term: Term) -> Floats:
        """(turns,), or (periods, turns) if it reads a feature that varies. A blank is 0."""
        features, network = self.mdp.features, self.mdp.network
        varies = {features.names[column] for column in features.varying}
        if varies.isdisjoint(names_in(term.expression)):
            found = self._numbers(term, 0)
        else:
            found = np.array([self._numbers(term, period) for period in range(self.mdp.periods)])
        return (
            found * network.graph.length_m[self.mdp.turns.target] / 1000 if term.per_km else found
        )

    def _numbers(self, term: Term, period: int) -> Floats:
        values = self.values(term.expression, period)
        if term.level is not None:
            values = to_text(values) == term.level
        if not (values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null)):
            raise InputError(
                f"{term.expression} is not a number. Compare it with some 'text', or give it as "
                "a category."
            )
        numbers = values.cast(pl.Float64).fill_null(0).to_numpy()
        if not (finite := np.abs(numbers) < LARGEST).all():
            link = self.mdp.network.links["link_id"][int(self.mdp.turns.target[finite.argmin()])]
            raise InputError(
                f'{term.expression} is {numbers[finite.argmin()]:g} on link "{link}". Keep it '
                "finite, as with ln(1 + x) or x / greatest(y, 1)."
            )
        return numbers

    def _column(self, name: str, period: int) -> pl.Series:
        _, source, target = self.mdp.turns
        if name == "angle":
            return pl.Series(np.degrees(self.mdp.network.graph.turn_angle, dtype=np.float64))
        features, own = self.mdp.features, self.of_links.get(name)
        if own is None and name in features.names:
            stored = features.stored(features.names.index(name))
            return pl.Series(stored if stored.ndim == 1 else stored[period])
        if own is None:
            own, target = self.of_links[name.removeprefix(PREVIOUS)], source
        return (own.fill_nan(None) if own.dtype.is_float() else own).gather(target)
