"""`explain`: what a model's reward depends on, and by how much."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import InputError, option, require_extra
from viatrace.io.results import Explanation, Finding, caveat, headline
from viatrace.io.results.privacy import shared_dates
from viatrace.io.results.wording import listed
from viatrace.road.choice.city import City
from viatrace.road.choice.estimates import Estimates, multipliers, unit_of
from viatrace.road.choice.features.active import CLIMBED, SIGNALS
from viatrace.road.choice.features.periods import DELAY
from viatrace.road.choice.features.static import LEFT, RIGHT, ROAD_CLASSES, U_TURN
from viatrace.road.choice.folder import ModelSource, open_model
from viatrace.road.choice.inputs.observed import RouteSource, read_routes, require_routes
from viatrace.road.choice.models.logit import LOCAL
from viatrace.road.choice.models.protocol import Reward
from viatrace.road.choice.specification.drafting import SPECIFIED
from viatrace.road.choice.specification.link_size import MOST_ONCE, require_few_pairs
from viatrace.road.choice.trade_offs import (
    COSTS,
    Contrasts,
    curved_trade_offs,
    find_contrasts,
    linear_trade_offs,
    road_classes,
)
from viatrace.road.choice.value_of_time import segment_multipliers, value_of_time
from viatrace.road.columns import road_settings
from viatrace.settings import DateOrder, documented

ROUTES = 2000  # sampled for their steps
# Steps explained. A linear reward's values cost nothing; any other's take thousands of calls each.
LINEAR_STEPS = 4000
STEPS = 600
BACKGROUND_STEPS = 48
PERMUTATIONS = 2  # each is walked forwards and back, which is exact for pairwise interactions
HEADLINED = [feature.name for feature in (U_TURN, LEFT, RIGHT, DELAY, SIGNALS, CLIMBED)]
HEADLINED += ["cycleway_km", "cycle_lane_km", "footpath_km", "steps_km", "unpaved_km"]
OWN_HEADLINED = 3  # of the features that the user specified
_IS_CLEAR = pl.col("low_m") * pl.col("high_m") > 0
_BRACES = str.maketrans({"{": "{{", "}": "}}"})  # a feature's name is no part of a template


class NoRewardError(InputError):
    """The model imitates drivers, and has no reward to explain."""


@documented
def explain(
    model: ModelSource,
    routes: RouteSource,
    *,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    timezone: str | None = None,
    date_order: DateOrder | None = None,
    seed: int = 0,
) -> Explanation:
    """Say what drives the choice of route: SHAP values, trade-offs, and attention.

    Args:
        model: A model or a whole run, or the folder of either.
        routes: A match or its folder, or a table of trip_id and link_id.
    """
    settings = road_settings(locals())
    model, (name, choice, city), account = open_model(model)
    observed = read_routes(routes, city.network, settings, empty=city.design.needs_empty_trips)
    require_routes(observed, 1, "explain")
    account.add("routes", observed)

    choice, notes = choice.suited_to(city.mdp)
    account.findings += notes
    rng = np.random.default_rng(settings.seed)
    some = observed.routes.take(np.sort(rng.permutation(len(observed))[:ROUTES]))
    require_few_pairs(city.mdp, some.trips, MOST_ONCE)
    reward = choice.reward(city.mdp, some)
    if reward is None:
        raise NoRewardError(
            f"The {name} model has no reward to explain. "
            f"Learn one with {option('model', 'mixed')} or airl."
        )
    steps = STEPS if callable(reward.function) else LINEAR_STEPS
    shown = rng.permutation(len(reward.values))[:steps]
    tables = _shap_tables(reward._replace(values=reward.values[shown]), settings.seed)
    contrasts, worth, left_out = find_contrasts(city.mdp, some), list[Finding](), list[str]()
    if callable(reward.function):
        tables["trade_offs"] = curved_trade_offs(contrasts, reward.function, reward.values[shown])
        clear = tables["trade_offs"].filter(_IS_CLEAR)
        signs = dict(clear.select("feature", -pl.col("metres").sign()).iter_rows())
    else:
        estimates = Estimates.of(model.tables, len(city.features))
        assert estimates is not None
        left_out = _classes_left_out(city, estimates)
        valued_alone = {f: unit for f, unit in contrasts.features.items() if f.root not in left_out}
        tables |= _linear_tables(city, contrasts._replace(features=valued_alone), estimates)
        tables["coefficients"] = model.scan("coefficients").collect()
        valued, worth = value_of_time(city, estimates)
        tables |= valued
        units = np.eye(len(city.features))
        signs = {f.name: estimates.total(u).sign for f, u in zip(city.features, units, strict=True)}
    tables["importance"] = _with_clear_signs(tables["importance"], signs, tables["trade_offs"])
    if (attention := choice.attention(city.mdp, some)) is not None:
        tables["attention"] = attention
    summary = account.summary(
        settings.recorded(model=name),
        [*_headlines(tables, left_out), *worth],
        model=name,
        steps=len(shown),
        dates=shared_dates(observed.trips.lazy()),
    )
    return Explanation(summary, tables)


def shap_values(reward: Reward, seed: int) -> tuple[Floats, float]:
    """(steps, features) SHAP values, and the base value with which they add up to the reward."""
    values, function = reward.values, reward.function
    if not callable(function):
        # What shap's LinearExplainer gives, without the seconds that importing it takes.
        mean = values.mean(axis=0)
        return (values - mean) * function, float(mean @ function)
    require_extra("neural", "shap", "Explaining a neural reward")
    import shap

    background = shap.maskers.Independent(values[:BACKGROUND_STEPS], BACKGROUND_STEPS)
    explainer = shap.PermutationExplainer(function, background, seed=seed % 2**32)
    found = explainer(values, max_evals=PERMUTATIONS * (2 * values.shape[1] + 1), silent=True)
    return found.values, float(found.base_values[0])


def _shap_tables(reward: Reward, seed: int) -> dict[str, pl.DataFrame]:
    contributions, base = shap_values(reward, seed)
    values, function = reward.values, reward.function
    described = pl.DataFrame([f[:2] for f in reward.features], ["feature", "group"], orient="row")
    step, column = np.divmod(np.arange(values.size), values.shape[1])
    shap = described[column].select(
        pl.Series("step", step),
        "feature",
        "group",
        value=values.ravel(),
        shap=contributions.ravel(),
    )
    slope = ((values - values.mean(axis=0)) * contributions).mean(axis=0)
    importance = described.with_columns(
        mean_abs_shap=np.abs(contributions).mean(axis=0), sign=np.sign(slope).astype(np.int8)
    )
    # A feature that is the same on every step explains nothing, whatever it may weigh.
    importance = importance.filter(np.ptp(values, axis=0) > 0)
    by_group = shap.group_by("group", "step", maintain_order=True).agg(pl.col("shap").sum())
    groups = by_group.group_by("group", maintain_order=True).agg(
        mean_abs_shap=pl.col("shap").abs().mean()
    )
    total = function(values) if callable(function) else values @ function
    return {
        "importance": _ranked(importance),
        "groups": _ranked(groups),
        "shap": shap,
        "steps": pl.DataFrame(
            {"step": np.arange(len(values)), "base_value": base, "reward": total}
        ),
    }


def _ranked(frame: pl.DataFrame) -> pl.DataFrame:
    size = pl.col("mean_abs_shap")
    ordered = frame.sort(size, descending=True, maintain_order=True)
    return ordered.with_columns(share=size / size.sum(), rank=pl.int_range(1, pl.len() + 1))


def _classes_left_out(city: City, estimates: Estimates) -> list[str]:
    """The classes of road whose own coefficient is not known. Their time and junctions still give
    them a cost, with an interval that would pass for a clear liking or dislike of the class."""
    units = {feature.name: unit_of(city.mdp.features, feature.name) for feature in ROAD_CLASSES}
    return [name for name, unit in units.items() if unit.any() and not unit @ estimates.known]


def _linear_tables(
    city: City, contrasts: Contrasts, estimates: Estimates
) -> dict[str, pl.DataFrame]:
    mean = multipliers(city.mdp.features)[-1]
    tables = {"trade_offs": linear_trade_offs(contrasts, estimates, mean)}
    if len(contrasts.classes) > 1 and estimates.total(contrasts.km * mean).value < 0:
        tables["road_classes"] = road_classes(contrasts, estimates, mean)
    each = [
        linear_trade_offs(contrasts, estimates, scale).select(
            pl.lit(variable).alias("variable"), pl.lit(segment).alias("segment"), pl.all()
        )
        for variable, segment, scale in segment_multipliers(city)
        if variable is not None
    ]
    return tables | ({"segment_trade_offs": pl.concat(each)} if each else {})


def _with_clear_signs(
    importance: pl.DataFrame, signs: Mapping[str, float], trade_offs: pl.DataFrame
) -> pl.DataFrame:
    """With a `sign` of 0 wherever it could not be quoted: if it is unclear, if it only offsets
    other features, or if the trade-off, which counts all that comes with it, does not agree."""
    feature, sign = pl.col("feature"), pl.col("sign")
    whole = trade_offs.select("feature", -pl.col("metres").sign() * _IS_CLEAR.fill_null(True))
    agrees = sign == feature.replace_strict(signs, default=0, return_dtype=pl.Float64)
    agrees &= sign == feature.replace_strict(*whole, default=sign, return_dtype=pl.Float64)
    agrees &= (sign < 0) | ~feature.is_in(sorted(COSTS))
    return importance.with_columns(sign * (agrees | (pl.col("group") == LOCAL)))


def _headlines(tables: dict[str, pl.DataFrame], left_out: list[str]) -> Iterator[Finding]:
    # A difference between segments is more or less of a liking, and not one itself.
    whole = ~pl.col("feature").str.contains(":.*=")
    top = tables["importance"].filter(pl.col("group") != LOCAL, pl.col("sign") != 0, whole).head(3)
    if named := ", ".join(
        f"{name} ({share:.0%}, {'sought' if sign > 0 else 'avoided'})"
        for name, sign, share in top["feature", "sign", "share"].iter_rows()
    ):
        text = "Of the features with a clear effect, these move the reward most: {features}."
        yield headline("importance", text, features=named)
    else:
        yield headline("importance", "No one feature has a clear effect on these routes.")
    yield from _class_headline(tables, left_out)
    own = tables["importance"].filter(group=SPECIFIED)["feature"].head(OWN_HEADLINED)
    worth = tables["trade_offs"]
    for row in worth.filter(_IS_CLEAR).iter_rows(named=True):
        if row["feature"] == DELAY.name and row["metres"] < 0:
            yield caveat(
                "delay_sought",
                "The routes seem to seek delay. More likely the favoured roads are also the slow "
                "ones, so these routes do not measure what delay costs.",
            )
        elif row["feature"] in HEADLINED or row["feature"] in own:
            figures = {key: row[key] for key in ("feature", "metres", "minutes")}
            yield headline("trade_off", row["sentence"].translate(_BRACES), **figures)
    if not worth["low_m"].count():
        text = "The routes do not show what distance costs, so nothing can be put in metres."
        yield caveat("no_yardstick", text)


def _class_headline(tables: dict[str, pl.DataFrame], left_out: list[str]) -> Iterator[Finding]:
    """The classes whose kilometre clearly costs something, and not what the average one does."""
    if "road_classes" not in tables:
        return
    apart = (pl.col("low_m") > 1000) | (pl.col("high_m") < 1000)
    rows = tables["road_classes"].filter(apart, pl.col("low_m") > 0).sort("metres")
    if named := ", ".join(
        f"{name} {metres:,.0f} m ({low:,.0f} to {high:,.0f})"
        for name, metres, low, high in rows["road_class", "metres", "low_m", "high_m"].iter_rows()
    ):
        text = (
            "A kilometre of each class of road, with its time and junctions, costs as much as this "
            "length of an average route (95% interval): {classes}."
        )
        unmeasured = [name for name in rows["road_class"] if f"{name}_km" in left_out]
        if unmeasured:
            text += (
                f" For {listed(unmeasured)}, that is time and junctions alone: these routes show "
                "no liking or dislike of the class itself, and the interval leaves out that doubt."
            )
        yield headline("road_classes", text, classes=named)
