"""Each feature's worth in metres and in minutes of driving.

Length, time, class and junctions rise together, so no one coefficient is the cost of a metre. The
yardstick is the reward lost on an average kilometre of the routes: through every feature that grows
with it, and the junctions that it passes, but none of its turns. A class of road and a junction are
likewise valued with all that usually comes with them.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.road.choice.estimates import Estimates, Interval, unit_of
from viatrace.road.choice.features.active import has_facility
from viatrace.road.choice.features.periods import DELAY
from viatrace.road.choice.features.static import (
    JUNCTION,
    LENGTH,
    LINKS,
    ROAD_CLASSES,
    TIME,
    links_by_class,
    ordinary_driving,
)
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp
from viatrace.road.routing.routes import Routes

# Nobody wants more of these. A coefficient above zero only offsets the others, or what is unseen.
COSTS = {feature.name for feature in (LENGTH, TIME, DELAY, *JUNCTION)}
LOCAL_STREET = "local"
LEAST_STEPS = 30  # on a class of road, to know what usually comes with it
_JUNCTION = {feature.name for feature in JUNCTION}
_FIGURES = "metres", "low_m", "high_m", "minutes", "low_min", "high_min"
_RATIOS = "time_ratio", "low_ratio", "high_ratio"
_SCHEMA: dict[str, Any] = {"feature": str, **dict.fromkeys(_FIGURES + _RATIOS, float)}
_SCHEMA |= {"interval": str, "sentence": str}
_NONE = Interval(np.nan, np.nan, np.nan)


class Contrasts(NamedTuple):
    """What each thing adds to the features of a route, before any multiplier."""

    km: Floats  # an average one of the routes
    minutes: float  # that it takes
    free_minute: Floats  # of free-flow time, with all else the same
    features: dict[Feature, Floats]
    classes: dict[str, tuple[float, Floats]]  # the share of the distance, and a kilometre of it


def find_contrasts(mdp: Mdp, routes: Routes) -> Contrasts:
    columns, values = mdp.features.columns, mdp.pooled.step_features(routes)
    entered = mdp.turns.target[routes.turns_made(mdp.turns)]
    km = mdp.network.graph.length_m[entered] / 1000
    on = {feature.name: links[entered] for feature, links in links_by_class(mdp.network).items()}
    on[LOCAL_STREET] = ~np.any([*on.values(), has_facility(mdp.network)[entered]], axis=0)
    classes = {
        name: (
            km[steps].sum() / km.sum(),
            ordinary_driving(columns, values[steps]) / km[steps].sum(),
        )
        for name, steps in on.items()
        if np.count_nonzero(km[steps]) >= LEAST_STEPS
    }
    features, roots = {}, {feature.root for feature in columns}
    for root in dict.fromkeys(feature.root for feature in columns):
        feature = next(f for f in (*ROAD_CLASSES, TIME, DELAY, LINKS, *columns) if f.root == root)
        if feature == LINKS:
            features[LINKS] = values.mean(axis=0) * [f.root in _JUNCTION for f in columns]
        elif feature in ROAD_CLASSES:
            if {root, LOCAL_STREET} <= classes.keys():
                features[feature] = classes[root][1] - classes[LOCAL_STREET][1]
        elif root != LENGTH.name and not (root in _JUNCTION and LINKS.name in roots):
            features[feature] = unit_of(mdp.features, root)
    first_s = mdp.time_s[mdp.period(routes.hour), routes.trips.origin]
    minutes = (mdp.route_s(routes) - first_s).sum() / 60 / km.sum()
    per_km = ordinary_driving(columns, values) / km.sum()
    return Contrasts(per_km, minutes, unit_of(mdp.features, TIME.name), features, classes)


def linear_trade_offs(
    contrasts: Contrasts, estimates: Estimates, scale: Floats | float = 1.0
) -> pl.DataFrame:
    """The cost of one unit of each feature, negative for a gain, with 95% confidence intervals.
    Empty if driving further costs nothing."""
    km, free_minute, rows = contrasts.km * scale, contrasts.free_minute * scale, []
    timed = estimates.total(free_minute).sign < 0
    for feature, unit in contrasts.features.items() if estimates.total(km).value < 0 else ():
        if estimates.known[unit != 0].any():
            ratio = estimates.ratio(unit * scale, free_minute) if timed else _NONE
            share = estimates.ratio(unit * scale, km)
            rows.append(_row(feature, share, contrasts.minutes, ratio, "confidence"))
    return _table(rows)


def curved_trade_offs(
    contrasts: Contrasts, function: Callable[[Floats], Floats], values: Floats
) -> pl.DataFrame:
    """The same for a reward that is not linear: the mean over steps, and 95% of their spread."""
    found = []
    for column in range(len(contrasts.km)):
        low, high = values.copy(), values.copy()
        if np.isin(values[:, column], (0, 1)).all():
            low[:, column], high[:, column] = 0, 1
        else:
            high[:, column] += max(values[:, column].std() / 4, 1e-9)
        found.append((function(high) - function(low)) / (high - low)[:, column])
    slopes, rows = np.array(found), []
    km_reward, varies = contrasts.km @ slopes.mean(axis=1), np.ptp(values[:, : len(found)], 0) > 0
    for feature, unit in contrasts.features.items() if km_reward < 0 else ():
        if varies[unit != 0].any():
            each = unit @ slopes / km_reward
            share = Interval(each.mean(), *np.quantile(each, [0.025, 0.975]))
            rows.append(_row(feature, share, contrasts.minutes, _NONE, "spread"))
    return _table(rows)


def road_classes(contrasts: Contrasts, estimates: Estimates, scale: Floats) -> pl.DataFrame:
    """What a kilometre of each class costs, with its time and its usual junctions."""

    def rows() -> Iterator[tuple[Any, ...]]:
        for name, (share, unit) in contrasts.classes.items():
            metres = estimates.ratio(unit * scale, contrasts.km * scale).times(1000)
            yield name.removesuffix("_km"), share, *estimates.total(unit * scale), *metres

    figures = dict.fromkeys(("share", "utility", "low", "high", *_FIGURES[:3]), float)
    return pl.DataFrame(list(rows()), {"road_class": str, **figures}, orient="row").fill_nan(None)


def _row(feature: Feature, km: Interval, per_km: float, ratio: Interval, kind: str) -> list[Any]:
    metres, minutes = km.times(1000), km.times(per_km)
    said = _sentence(feature, metres, minutes.value, kind)
    return [feature.root, *metres, *minutes, *ratio, kind, said]


def _table(rows: list[list[Any]]) -> pl.DataFrame:
    return pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None)


def _sentence(feature: Feature, metres: Interval, minutes: float, kind: str) -> str:
    phrase = feature.phrase[0].upper() + feature.phrase[1:]
    if np.isnan(metres.low):
        return f"{phrase} cannot be put in metres, as the cost of distance is itself unclear."
    interval = "95% interval" if kind == "confidence" else "on 95% of turns,"
    if not metres.sign:
        span = f"from a gain of {abs(metres.low):,.0f} m to a cost of {metres.high:,.0f} m"
        return f"{phrase} could count either way ({interval} {span})."
    if metres.sign < 0 and feature.root in COSTS:
        return (
            f"{phrase} seems to cost less than nothing. More likely it goes with the favoured "
            "roads, so these routes do not measure its cost."
        )
    verb = "costs as much as" if metres.sign > 0 else "is worth a detour of"
    low, high = sorted(np.abs(metres[1:]))
    time = f"{abs(minutes):,.1f} min" if abs(minutes) >= 1 else f"{60 * abs(minutes):.0f} s"
    fixed = kind == "confidence" and high - low < 1e-6 * high
    doubt = "as it was fixed" if fixed else f"{interval} {low:,.0f} to {high:,.0f} m"
    also = "" if feature == TIME else f", or {time} of travel"  # a minute in minutes says nothing
    return f"{phrase} {verb} {abs(metres.value):,.0f} m ({doubt}){also}."
