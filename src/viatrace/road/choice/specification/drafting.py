"""From a specification, and the routes and network that it is for, to a design."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from viatrace.errors import InputError, nearest, option
from viatrace.io.results import Finding, caveat, note
from viatrace.io.tables.values import to_text
from viatrace.io.toml import faults_at
from viatrace.road.choice.features.static import ordinary_driving
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.inputs.observed import Observed
from viatrace.road.choice.inputs.route_lists import NO_WEIGHT
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.specification import segments
from viatrace.road.choice.specification.design import ON_REQUEST, Factor, FeatureDesign
from viatrace.road.choice.specification.expressions import names_in, parse, quoted
from viatrace.road.choice.specification.file import FREE, MOST_FEATURES, Entry, Specification
from viatrace.road.choice.specification.link_size import LINK_SIZE, REFERENCE
from viatrace.road.choice.specification.segments import Segments, TripVariable
from viatrace.road.choice.specification.trip_attributes import column_for, kinds_of, trip_values
from viatrace.road.choice.specification.turn_attributes import Term, TurnAttributes
from viatrace.road.routing.routes import Routes

SPECIFIED = "specified"
MOST_CATEGORIES = 50
MOST_NUMBERS = 250_000_000  # of turns × features, which is 2 GB
# A segment has its own coefficient for a feature on this many of its routes, and of the base's.
LEAST_USERS = 10


def chosen_routes(spec: Specification, observed: Observed) -> Observed:
    """Those that `where` keeps, with the specification's weights."""
    if spec.where is not None:
        with faults_at(f"{spec.place}, where"):
            kept = _of_routes(spec.where, observed.routes)
            if kept.dtype != pl.Boolean:
                raise InputError(f"{spec.where} is not true or false. Compare it with something.")
        observed = observed.part(np.flatnonzero(kept.fill_null(False)), "not_chosen")
    if spec.weight is None or not len(observed):
        return observed
    with faults_at(f"{spec.place}, weight"):
        weight = _of_routes(spec.weight, observed.routes).cast(pl.Float64, strict=False)
        if len(bad := (~(weight >= 0).fill_null(False)).arg_true()):
            trip = observed.trips["trip_id"][bad[0]]
            raise InputError(f'it is missing or negative for trip "{trip}". Give 0 or more.')
    assert observed.routes.about is not None
    routes = replace(observed.routes, about=observed.routes.about.with_columns(weight=weight))
    observed = replace(observed, routes=routes)
    return observed.part(np.flatnonzero(weight > 0), NO_WEIGHT) if 0 in weight else observed


def _of_routes(expression: str, routes: Routes) -> pl.Series:
    return trip_values(expression, kinds_of(expression, routes.trips), routes.trips)


class DesignDraft:
    """Gathers features and their design. `mdp` has every feature that is built in."""

    def __init__(self, mdp: Mdp, routes: Routes, spec: Specification) -> None:
        self.mdp, self.routes, self.spec = mdp, routes, spec
        self.attributes = TurnAttributes(mdp)
        self.built_in = {f.name: f for f in (*mdp.features.columns, *ON_REQUEST)}
        self.features: dict[str, Feature] = {}
        self.terms: dict[str, Term] = {}
        self.factors: dict[str, list[Factor]] = {}
        self.parents: dict[str, str] = {}
        self.bounds: dict[str, tuple[float, float]] = {}
        self.variables: list[TripVariable] = []
        self.reference: dict[str, float] | None = None
        self.findings: list[Finding] = []

    def include(self, names: Sequence[str]) -> None:
        """Add built-in features, or groups of them, in their usual order."""
        with faults_at(option("features")):
            wanted = {feature for name in names for feature in self._named(name)}
        for feature in filter(wanted.__contains__, self.built_in.values()):
            self._add(feature, ON_REQUEST.get(feature))

    def design(self) -> tuple[list[Feature], FeatureDesign]:
        """With the specification's entries, and then its segments."""
        spec = self.spec
        for entry in spec.entries:
            with faults_at(entry.place):
                self._enter(entry)
        if spec.money is not None and spec.money not in (roots := self._roots()):
            fix = nearest(spec.money, roots)
            raise InputError(f'{spec.place}: the money "{spec.money}" is no feature. {fix}')
        if spec.by is not None:
            own = spec.by == (spec.document or {}).get("by")
            with faults_at(f"{spec.place}, by" if own else option("by")):
                variable = self.segmenting(spec.by, spec.base)
                free = [f for f in self.features.values() if self._is_free(f)]
                self._differ(free, variable)
        size, turns = len(self.features), len(self.mdp.turns.target)
        if size > (most := min(MOST_FEATURES, MOST_NUMBERS // max(turns, 1))):
            raise InputError(
                f"The model has {size:,} coefficients, and on this network the limit is {most}. "
                "Use fewer features, categories or segments."
            )
        with faults_at(spec.place or option("by")):
            return list(self.features.values()), self._design()

    def segmenting(self, by: str, base: str | None) -> int:
        """The variable for a column's name, or for an expression."""
        if self.routes.about is not None and column_for(by, self.routes.about.columns):
            by = quoted(by)
        for known, variable in enumerate(self.variables):
            if variable.levels and variable.expression == by and base is None:
                return known
        return self._variable(segments.category(by, self.routes, base))

    def _design(self) -> FeatureDesign:
        found = Segments.among(self.variables, self.routes) if self.variables else None
        parts = self.terms, self.factors, self.parents, self.bounds
        return FeatureDesign(
            *parts, found, self.reference, self.spec.money or "toll", bool(self.spec.entries)
        )

    def _roots(self) -> list[str]:
        return [feature.root for feature in self.features.values()]

    def _is_free(self, feature: Feature) -> bool:
        low, high = self.bounds.get(feature.name, FREE)
        return low < high and feature.name not in self.parents

    def _named(self, name: str) -> list[Feature]:
        if name in self.built_in:
            return [self.built_in[name]]
        if found := [feature for feature in self.mdp.features.columns if feature.group == name]:
            return found
        raise InputError(f'there is no feature "{name}" here. {nearest(name, self.built_in)}')

    def _add(self, feature: Feature, term: Term | None = None) -> Feature:
        self.features[feature.name] = feature
        if term is not None:
            self.terms[feature.root] = term
        return feature

    def _variable(self, variable: TripVariable) -> int:
        if variable not in self.variables:
            self.variables.append(variable)
        return self.variables.index(variable)

    def _enter(self, entry: Entry) -> None:
        if entry.reference is not None:
            made = [self._link_size(entry)]
        elif entry.category is not None:
            made = self._categories(entry, entry.category)
        elif entry.value is not None and (entry.value != entry.name or entry.per_km or entry.times):
            made = [self._valued(entry, entry.value)]
        elif entry.name in self.attributes.names and entry.name not in self.built_in:
            made = [self._valued(entry, quoted(entry.name))]
        else:
            made = [self._add(f, ON_REQUEST.get(f)) for f in self._named(entry.name)]
        if entry.bounds != FREE:
            self.bounds |= {feature.name: entry.bounds for feature in made}
        if entry.times is not None:
            variable = self._variable(segments.number(entry.times, self.routes, entry.groups))
            self.factors |= {feature.name: [Factor(variable)] for feature in made}
        if entry.by is not None:
            self._differ(made, self.segmenting(entry.by, None if entry.category else entry.base))

    def _link_size(self, entry: Entry) -> Feature:
        for name in entry.reference or ():
            if name not in (names := self.mdp.features.names):
                raise InputError(f'its reference has no feature "{name}". {nearest(name, names)}')
        self.reference = dict(entry.reference or REFERENCE)
        return self._add(LINK_SIZE)

    def _valued(self, entry: Entry, value: str) -> Feature:
        if entry.name in self.built_in:
            raise InputError("a feature that is built in has that name. Give this one another.")
        phrase, term = f"one unit of {entry.name}", Term(value, entry.per_km)
        same = parse(value).meta.is_column() and self.built_in.get(names_in(value)[0])
        if same and not entry.per_km:
            feature = Feature(entry.name, same.group, phrase, same.name, _is_ordinary(same))
            return self._add(feature, ON_REQUEST.get(same))
        self._check(entry, value)
        self.attributes.feature(term)
        own = entry.name if entry.times else ""
        return self._add(Feature(entry.name, SPECIFIED, phrase, own, self._is_along(term)), term)

    def _categories(self, entry: Entry, expression: str) -> list[Feature]:
        self._check(entry, expression)
        labels = to_text(self.attributes.values(expression))
        levels = labels.drop_nulls().unique().sort().to_list()
        if not 2 <= len(levels) <= MOST_CATEGORIES:
            raise InputError(
                f"{expression} has {len(levels):,} values, and a category takes 2 to "
                f"{MOST_CATEGORIES}. Group them with case when ... then ... else ... end."
            )
        if entry.base is not None and entry.base not in levels:
            fix = nearest(entry.base, levels)
            raise InputError(f'the base "{entry.base}" is no value of {expression}. {fix}')
        driven = labels.gather(self.routes.turns_made(self.mdp.turns)).drop_nulls()
        base = entry.base or (driven.mode().sort()[0] if len(driven) else levels[0])
        text = "The base of {feature} is {base}."
        self.findings.append(note("base", text, feature=entry.name, base=base))
        made = []
        for level in (level for level in levels if level != base):
            name, unit = f"{entry.name}={level}", "a kilometre" if entry.per_km else "a link"
            phrase = f"{unit} whose {entry.name} is {level}, not {base},"
            feature = Feature(name, SPECIFIED, phrase, name if entry.times else "", entry.per_km)
            made.append(self._add(feature, Term(expression, entry.per_km, level)))
        return made

    def _check(self, entry: Entry, expression: str) -> None:
        """Refuse an attribute of the trips, and say where the expression is blank."""
        about = self.routes.about
        for name in self.attributes.lacks(expression):
            if name in ("hour", "peak") or (about is not None and column_for(name, about.columns)):
                raise InputError(f'"{name}" describes a trip. Give it as times = or by =.')
        values = self.attributes.values(expression)
        if blank := values.null_count() / len(values):
            counts = "its base" if entry.category else "0"
            text = "{feature} is blank on {share:.0%} of the turns, where it counts as {counts}."
            figures = {"feature": entry.name, "share": max(blank, 0.01), "counts": counts}
            self.findings.append(caveat("blank_feature", text, **figures))

    def _is_along(self, term: Term) -> bool:
        """Whether it comes with distance, as a constant or anything that reads a length does."""
        names = names_in(term.expression)
        ordinary = (_is_ordinary(self.built_in[name]) for name in names if name in self.built_in)
        return term.per_km or not names or "length_m" in names or any(ordinary)

    def _differ(self, features: Sequence[Feature], variable: int) -> None:
        """Give each segment but the base its own difference in these coefficients."""
        of, process = self.variables[variable], replace(self._design(), reference=None)
        used = process.applied(self.mdp, features)[0].route_features(self.routes) != 0
        level_of, common = of.level_of(self.routes.trips), []
        for column, parent in enumerate(features):
            users = np.bincount(level_of, used[:, column] | (parent == LINK_SIZE), of.size + 1)
            if users[: of.size].min() < LEAST_USERS <= users.sum():
                common += [parent.name]
            for level in range(1, of.size):
                if min(users[0], users[level]) >= LEAST_USERS:
                    name = f"{parent.name}:{of.label}={of.levels[level]}"
                    along = _is_ordinary(parent)
                    self._add(Feature(name, parent.group, parent.phrase, parent.root, along))
                    self.parents[name] = parent.name
                    self.factors[name] = [
                        *self.factors.get(parent.name, ()),
                        Factor(variable, level),
                    ]
        if common:
            text = "Too few routes of some segment of {variable} have {features} for it to differ."
            names = ", ".join(common)
            self.findings.append(note("common_features", text, variable=of.label, features=names))


def _is_ordinary(feature: Feature) -> bool:
    return bool(ordinary_driving([feature], np.ones((1, 1)))[0])
