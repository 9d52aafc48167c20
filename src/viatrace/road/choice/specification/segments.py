"""Segments: the trips that share a level of every attribute on which the coefficients depend.

Each variable has one more level, for a trip that does not say. That stands for the average.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, ranges, starts_of
from viatrace.errors import InputError, nearest
from viatrace.io.results import Finding, Private, caveat, note
from viatrace.io.results.privacy import FEW
from viatrace.io.tables.values import to_text
from viatrace.road.choice.specification.trip_attributes import (
    FLAG_WORDS,
    column_for,
    kinds_of,
    trip_values,
)
from viatrace.road.routing.routes import Routes, Trips

MOST_LEVELS = 12
MOST_SEGMENTS = 64  # each costs a factorisation in each period
LEAST_LEVEL_ROUTES = 20
GROUPS = 8  # of equal size, whose means keep 94% of the variance of a normal attribute
LEAST_SHARE = 1e-6
# Columns of `about`, on legs that each stand for a share of a trip. No input has such a name.
SEGMENT, SHARE = "\nsegment", "\nshare"


class TripVariable(NamedTuple):
    expression: str
    kinds: Mapping[str, str]
    levels: Sequence[str]
    """Of a category, with its base first; or else none."""
    values: Sequence[float] = ()
    """Of a number, for each of its groups."""
    edges: Sequence[float] = ()
    """Between those groups."""

    @property
    def size(self) -> int:
        return len(self.levels or self.values)

    @property
    def label(self) -> str:
        """Reports show it, so it holds no list of vehicles."""
        if any(column_for(name, ["vehicle_id"]) for name in self.kinds):
            return "vehicle_group"
        return self.expression.strip('"') if self.expression.count('"') == 2 else self.expression

    def level_of(self, trips: Trips) -> Ints:
        found = trip_values(self.expression, self.kinds, trips)
        if not self.levels:
            number = found.cast(pl.Float64).to_numpy()
            return np.where(np.isnan(number), self.size, np.searchsorted(self.edges, number))
        labels, levels = _folded(_labels(self.expression, found)), _folded(pl.Series(self.levels))
        return labels.replace_strict(levels, range(self.size), default=self.size).to_numpy()


def category(expression: str, routes: Routes, base: str | None) -> TripVariable:
    """Its levels are those that are large enough to measure. The base is by default the largest."""
    kinds = kinds_of(expression, routes.trips)
    labels = _labels(expression, trip_values(expression, kinds, routes.trips))
    frame = pl.DataFrame({"level": labels, "vehicle": routes.vehicle}).drop_nulls()
    usual = pl.col("level").mode().min().over(_folded(frame["level"]))
    frame = frame.with_columns(usual).with_columns(
        moves=pl.col("level").n_unique().over("vehicle") > 1
    )
    sizes = frame.group_by("level").agg(pl.len(), pl.n_unique("vehicle"), pl.any("moves"))
    # A level that is one or two vehicles says nothing of a kind of driver, and may name them.
    large = (pl.col("len") >= LEAST_LEVEL_ROUTES) & ((pl.col("vehicle") >= FEW) | pl.col("moves"))
    levels = sizes.filter(large).sort(-pl.col("len").cast(pl.Int64), "level")["level"].to_list()
    group = "Group its values with an expression, such as age >= 40."
    if len(levels) > MOST_LEVELS:
        raise InputError(f"{expression} has {len(levels):,} values, over {MOST_LEVELS}. {group}")
    if len(levels) < 2:
        fix = group if len(sizes) > MOST_LEVELS else "Give more routes, or another attribute."
        raise InputError(
            f"{expression} has {len(sizes):,} value{'s' * (len(sizes) != 1)} in these routes, and "
            f"it takes two that each have {LEAST_LEVEL_ROUTES} routes and {FEW} vehicles. {fix}"
        )
    if base in ("true", "false") and expression in FLAG_WORDS:
        base = FLAG_WORDS[expression][base == "false"]
    if base is not None and base not in levels:
        raise InputError(
            f'the base "{base}" is no segment of {expression}. {nearest(base, levels)}'
        )
    base = levels[0] if base is None else base
    return TripVariable(expression, kinds, [base, *sorted(set(levels) - {base})])


def number(expression: str, routes: Routes, groups: int) -> TripVariable:
    """Each of its values is a level if they are few. Otherwise a trip gets its group's mean."""
    kinds = kinds_of(expression, routes.trips)
    found = trip_values(expression, kinds, routes.trips).drop_nulls()
    if not (found.dtype.is_numeric() or found.dtype == pl.Boolean):
        raise InputError(
            f'{expression} is not a number. For a category, write by = "{expression}".'
        )
    seen = found.cast(pl.Float64).to_numpy()
    values = np.unique(seen)
    edges = (values[1:] + values[:-1]) / 2
    if len(values) > groups:
        cuts = np.searchsorted(edges, np.quantile(seen, np.arange(1, groups) / groups))
        edges = edges[np.unique(cuts.clip(max=len(edges) - 1))]
        group = np.searchsorted(edges, seen)
        values = np.bincount(group, seen) / np.bincount(group)
    if len(values) < 2:
        raise InputError(f"{expression} is the same for every route, so it has no effect to find.")
    return TripVariable(expression, kinds, [], values.tolist(), edges.tolist())


def _folded(labels: pl.Series) -> pl.Series:
    """So that "Van" and "van" are one segment."""
    return labels.str.normalize("NFKC").str.to_lowercase()


def _labels(expression: str, values: pl.Series) -> pl.Series:
    labels = to_text(values)
    if values.dtype == pl.Boolean and expression in FLAG_WORDS:
        return labels.replace(["true", "false"], FLAG_WORDS[expression])
    return labels


@dataclass(frozen=True)
class Segments:
    variables: Sequence[TripVariable]
    share: Floats  # of the training routes, with an axis for each variable

    @classmethod
    def among(cls, variables: Sequence[TripVariable], routes: Routes) -> "Segments":
        sizes = [variable.size for variable in variables]
        if np.prod(sizes, dtype=float) > MOST_SEGMENTS:
            raise InputError(
                f"the trips' attributes make {' × '.join(map(str, sizes))} segments, and the limit "
                f"is {MOST_SEGMENTS}. Use fewer attributes, or give numbers fewer groups."
            )
        counts = np.zeros([size + 1 for size in sizes])
        np.add.at(counts, tuple(v.level_of(routes.trips) for v in variables), routes.weight)
        # A trace of independence gives shares where no route has such a combination.
        axes = range(len(sizes))
        margins = [counts.sum(tuple(set(axes) - {axis}))[:-1] / len(routes) for axis in axes]
        share = counts[(slice(-1),) * len(sizes)] + 1e-9 * reduce(np.multiply.outer, margins)
        return cls(variables, share / share.sum())

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Segments":
        return cls([TripVariable(*of) for of in state["variables"]], np.array(state["share"]))

    def state(self) -> dict[str, Any]:
        return {"variables": self.variables, "share": self.share.tolist()}

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(variable.size + 1 for variable in self.variables)

    @property
    def attributes(self) -> list[str]:
        return list(dict.fromkeys(name for of in self.variables for name in of.kinds))

    @property
    def extremes(self) -> Ints:
        """The segments of which all others are means. Sums that are finite in these are in all."""
        ends = (range(v.size) if v.levels else (0, v.size - 1) for v in self.variables)
        return np.ravel_multi_index(tuple(np.array(list(product(*ends))).T), self.shape)

    def margin(self, variable: int) -> Floats:
        return self.share.sum(tuple(k for k in range(self.share.ndim) if k != variable))

    def multiplier(self, variable: int, level: int | None) -> Floats:
        """(segments,) whether each has that level; or, for a number, its value."""
        of = self.variables[variable]
        values = np.array(of.values) if level is None else 1.0 * (np.arange(of.size) == level)
        return np.append(values, self.margin(variable) @ values)[self._levels[variable]]

    def with_level(self, variable: int, level: int) -> int:
        """The segment that is average in every other way. The last of all is so in every way."""
        levels = [level if k == variable else size - 1 for k, size in enumerate(self.shape)]
        return int(np.ravel_multi_index(levels, self.shape))

    def of(self, trips: Trips) -> Ints:
        if trips.about is not None and SEGMENT in trips.about:
            return trips.about[SEGMENT].to_numpy()
        return np.ravel_multi_index([v.level_of(trips) for v in self.variables], self.shape)

    def mixed(self, trips: Trips) -> tuple[Trips, Ints]:
        """A leg for each segment that a trip may be of, likeliest first; and each leg's trip."""
        found, kind = np.unique(self.of(trips), return_inverse=True)
        share, levels = np.pad(self.share, (0, 1)).ravel(), self._levels
        segments, shares = [np.empty(0, np.int64)], [np.empty(0)]
        for segment in found:
            given = levels[:, [segment]]
            fits = ((levels == given) | (given == levels[:, [-1]])).all(axis=0)
            chance = share * fits / (share @ fits)
            order = np.argsort(-chance, kind="stable")[: (chance >= LEAST_SHARE).sum()]
            segments.append(order)
            shares.append(chance[order])
        sizes = np.array([len(of) for of in segments[1:]], np.int64)
        place = ranges(starts_of(sizes)[kind], sizes[kind])
        about = {SEGMENT: np.concatenate(segments)[place], SHARE: np.concatenate(shares)[place]}
        trip = np.repeat(np.arange(len(trips)), sizes[kind])
        return replace(replace(trips, about=None).take(trip), about=pl.DataFrame(about)), trip

    def unplaced(self, trips: Trips, *, mixed: bool = False) -> Iterator[Finding]:
        """Say how many trips have no level, and what is done with them."""
        treatment = "are shared among the segments" if mixed else "get the mean coefficients"
        for of in self.variables:
            lost = of.level_of(trips) == of.size
            given = trip_values(of.expression, of.kinds, trips).filter(pl.Series(lost)).drop_nulls()
            figures = {"variable": of.label, "treatment": treatment, "trips": len(trips)}
            if blank := int(lost.sum()) - len(given):
                text = "Trips with no {variable}: {count:,} of {trips:,}. They {treatment}."
                yield note("no_segment", text, count=blank, **figures)
            if len(given):
                text = (
                    "Trips whose {variable} has no segment in the model{such_as}: {count:,} of "
                    "{trips:,}. They {treatment}."
                )
                such_as = Private(f', such as "{_labels(of.expression, given).sort()[0]}"')
                yield caveat("unknown_segment", text, such_as=such_as, count=len(given), **figures)

    @cached_property
    def _levels(self) -> Ints:
        """(variables, segments)"""
        return np.indices(self.shape).reshape(len(self.shape), -1)


def segment_shares(legs: Trips) -> Floats:
    """The share of its trip that each leg stands for."""
    if legs.about is None or SHARE not in legs.about:
        return np.ones(len(legs))
    return legs.about[SHARE].to_numpy()
