"""A learned model as a result: all that prediction needs, in JSON and Parquet."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from viatrace.arrays import Flags
from viatrace.errors import InputError
from viatrace.io.results import Account, Model, ModelState, Result, RoadRun, load
from viatrace.io.results.wording import mode_of
from viatrace.road.choice.city import City
from viatrace.road.choice.features.periods import Congestion
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.inputs.observed import Observed
from viatrace.road.choice.models import MODELS, model_class
from viatrace.road.choice.models.protocol import ChoiceModel, State
from viatrace.road.choice.pseudonyms import Keys, pseudonyms, route_keys, salt_of
from viatrace.road.choice.specification.design import FeatureDesign
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.network import build_network
from viatrace.road.network.profiles import PROFILES
from viatrace.settings import Mode

# Raise this when a stored number changes its meaning, as when a feature is redefined.
MODEL_FORMAT = 1
_ARRAYS: dict[str, Any] = {"name": str, "dtype": str, "shape": pl.List(pl.Int64), "data": bytes}


class FittedModel(NamedTuple):
    name: str
    choice: ChoiceModel
    city: City


ModelSource: TypeAlias = Result | str | Path
_FITTED: WeakKeyDictionary[Model, FittedModel] = WeakKeyDictionary()


def load_model(source: ModelSource) -> Model:
    """Open a model, and check that it is whole. No code in it is ever run.

    Args:
        source: A model or a whole run, or the folder of either.
    """
    result = source if isinstance(source, Result) else load(source)
    model = result.parts.get("model", result)
    if not isinstance(model, Model):
        fix = "Give a model or a whole run, or the folder of either."
        if isinstance(result, RoadRun):
            fix = "Its run had too few routes to learn from, or failed: see its findings."
        raise InputError(f"{result.folder or 'The result'} holds no model. {fix}")
    working_model(model)
    return model


def working_model(model: Model) -> FittedModel:
    """The working model, rebuilt from its state when first asked for."""
    if model in _FITTED:
        return _FITTED[model]
    where = model.folder or "The model"
    if model.summary.get("model_format") != MODEL_FORMAT or model.summary["model"] not in MODELS:
        raise InputError(
            f"{where} was made by another version of viatrace, which this one cannot read. "
            "Upgrade viatrace, or learn the model again."
        )
    try:
        state, mode = model.parts["state"], mode_of(model.summary)
        tables = {name: state.scan(name).collect() for name in state.tables}
        stored = {"signs": _clear_signs(model)} | state.summary["state"]
        return _FITTED.setdefault(model, _unpack(stored, tables, mode))
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        fault = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        raise InputError(
            f"{where} is damaged ({fault}). Restore it, or learn the model again."
        ) from None


def open_model(source: ModelSource) -> tuple[Model, FittedModel, Account]:
    """With the account of a step that uses it, which begins with the model's files."""
    model = load_model(source)
    files = [str(model.folder / name) for name in model.summary["files"]] if model.folder else []
    working = working_model(model)
    mends = working.city.network.mends
    return model, working, Account({"model": files}, {}, mends, mode_of(model.summary))


def learned_from(model: Model, observed: Observed) -> Flags | None:
    """Which routes are among the model's training routes; None if it kept no record of them."""
    state = model.parts["state"]
    if "learned" not in state.tables:
        return None
    salt = np.frombuffer(bytes.fromhex(state.summary["state"]["salt"]), "<u8")
    learned = state.scan("learned").collect()
    named, same = (np.isin(keys, learned[keys.name]) for keys in _keys(observed, salt))
    # Where two files both number their trips from 1, a few routes agree by chance.
    return same & (2 * same.sum() > named.sum())


def _keys(observed: Observed, salt: Keys) -> list[pl.Series]:
    ids = observed.trips["trip_id"]
    whole = route_keys(ids, observed.routes, observed.link_ids, salt)
    return [pl.Series("trip", pseudonyms(ids, salt)), pl.Series("route", whole)]


def pack_model(
    working: FittedModel, summary: Mapping[str, Any], observed: Observed | None = None
) -> Model:
    """With a record of any `observed` routes that it learned from."""
    name, choice, city = working
    settings, learned = choice.state()
    arrays = {f"model/{key}": array for key, array in learned.items()}
    if city.congestion is not None:
        arrays |= {f"congestion/{key}": np.asarray(v) for key, v in vars(city.congestion).items()}
    if city.times is not None:
        arrays |= {f"times/{f.name}": getattr(city.times, f.name) for f in fields(city.times)}
    rows = [(key, a.dtype.str, list(a.shape), a.tobytes()) for key, a in arrays.items()]
    tables = {
        "links": city.network.links,
        "bans": city.network.bans(),
        "arrays": pl.DataFrame(rows, _ARRAYS, orient="row"),
    }
    if city.pois is not None:
        tables["pois"] = city.pois
    if city.speeds is not None:
        tables["speeds"] = city.speeds
    state: dict[str, Any] = {"model": name, "settings": settings, "features": city.features}
    state |= {"minute": city.minute, "knows_delay": city.knows_delay}
    state |= {"signs": city.signs, "design": city.design.state()}
    if observed is not None:
        salt = salt_of(observed.routes)
        state["salt"] = salt.tobytes().hex()
        tables["learned"] = pl.DataFrame([keys.sort() for keys in _keys(observed, salt)])
    part = ModelState({"state": state, "mode": city.network.mode}, tables)
    summary = {**summary, "model": name, "model_format": MODEL_FORMAT}
    model = Model(summary, choice.tables, {"state": part})
    _FITTED[model] = working
    return model


def _clear_signs(model: Model) -> dict[str, int]:
    """For a model that stored none: the sign of each coefficient whose interval leaves out zero."""
    if "coefficients" not in model.tables or "low" not in model.coefficients:
        return {}
    clear = model.coefficients.filter(pl.col("low") * pl.col("high") > 0)
    return dict(zip(clear["feature"], clear["low"].sign().cast(pl.Int64), strict=True))


def _unpack(
    state: Mapping[str, Any], tables: Mapping[str, pl.DataFrame], mode: Mode
) -> FittedModel:
    arrays: dict[str, dict[str, Any]] = {"model": {}, "congestion": {}, "times": {}}
    for name, dtype, shape, data in tables["arrays"].iter_rows():
        owner, _, key = name.partition("/")
        arrays[owner][key] = np.frombuffer(data, dtype).reshape(shape).copy()
    city = City(
        build_network(tables["links"], tables["bans"], profile=PROFILES[mode]),
        Congestion(**arrays["congestion"]) if arrays["congestion"] else None,
        tables.get("pois"),
        [Feature(*words) for words in state["features"]],
        state["minute"],
        state["knows_delay"],
        LinkTimes(**arrays["times"]) if arrays["times"] else None,
        tables.get("speeds"),
        state["signs"],
        FeatureDesign.from_state(state.get("design")),
    )
    choice = model_class(state["model"]).from_state(State(state["settings"], arrays["model"]))
    return FittedModel(state["model"], choice, city)
