"""A learned model as a result: all that prediction needs, in JSON and Parquet."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from viatrace.errors import InputError
from viatrace.io.results import Result, table
from viatrace.road.choice.city import City
from viatrace.road.choice.features.congestion import Congestion
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.models import MODELS, model_class
from viatrace.road.choice.models.protocol import ChoiceModel, State
from viatrace.road.network import build_network

KIND = "road model"
# Raise this when a stored number changes its meaning, as when a feature is redefined.
MODEL_FORMAT = 1
_ARRAYS: dict[str, Any] = {"name": str, "dtype": str, "shape": pl.List(pl.Int64), "data": bytes}


class FittedModel(NamedTuple):
    name: str
    choice: ChoiceModel
    city: City


class Model(Result):
    """A route choice model, with the network and congestion that it learned on."""

    coefficients = table()
    training = table()

    @cached_property
    def fitted(self) -> FittedModel:
        """The working model, rebuilt from the tables."""
        where = self.keep or "The model"
        if self.summary.get("model_format") != MODEL_FORMAT or self.summary["model"] not in MODELS:
            raise InputError(
                f"{where} was made by another version of viatrace, which this one cannot read. "
                "Upgrade viatrace, or learn the model again."
            )
        try:
            state = self.parts["state"]
            tables = {name: state.scan(name).collect() for name in state.tables}
            return _unpack(state.summary["state"], tables)
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
            fault = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            raise InputError(
                f"{where} is damaged ({fault}). Restore it, or learn the model again."
            ) from None

    def write(self, folder: Path, format: str) -> None:
        state = self.parts["state"]
        Result.write(
            replace(self, parts={"state": _Exact(state.summary, state.tables)}), folder, format
        )


class _Exact(Result):
    """Tables that are always Parquet, which alone gives every number back to the bit."""

    def write(self, folder: Path, format: str) -> None:
        super().write(folder, "parquet")


ModelSource: TypeAlias = Result | str | Path


def load_model(source: ModelSource) -> Model:
    """Open a model, from its folder or that of a whole run. No code in it is ever run."""
    if isinstance(source, Model):
        return source
    result = source if isinstance(source, Result) else Result.load(source)
    folder = None if isinstance(source, Result) else Path(source).expanduser()
    if "model" in result.parts:
        result, folder = result.parts["model"], folder and folder / "model"
    if isinstance(result, Model):
        return result
    if result.summary.get("kind") != KIND:
        fix = (
            "Its run had too few routes to learn from."
            if result.summary.get("kind") == "road run"
            else "Give the folder that `road learn` or `road run` wrote."
        )
        raise InputError(f"{folder or 'The result'} holds no model. {fix}")
    model = Model(result.summary, result.tables, result.parts, keep=folder)
    _ = model.fitted  # a damaged model should fail now, before any other work
    return model


def model_files(model: Model) -> list[str]:
    """The files that a model was loaded from."""
    return [str(model.keep / name) for name in model.summary["files"]] if model.keep else []


def pack_model(fitted: FittedModel, summary: Mapping[str, Any]) -> Model:
    name, choice, city = fitted
    settings, learned = choice.state()
    arrays = {f"model/{key}": array for key, array in learned.items()}
    if city.congestion is not None:
        arrays |= {f"congestion/{key}": np.asarray(v) for key, v in vars(city.congestion).items()}
    rows = [(key, a.dtype.str, list(a.shape), a.tobytes()) for key, a in arrays.items()]
    tables = {
        "links": city.network.links,
        "bans": city.network.bans(),
        "arrays": pl.DataFrame(rows, _ARRAYS, orient="row"),
    }
    if city.pois is not None:
        tables["pois"] = city.pois
    state: dict[str, Any] = {"model": name, "settings": settings, "features": city.features}
    state |= {"minute": city.minute, "knows_delay": city.knows_delay}
    part = Result({"kind": "model state", "state": state}, tables)
    summary = {**summary, "model": name, "model_format": MODEL_FORMAT}
    model = Model(summary, choice.tables, {"state": part})
    vars(model)["fitted"] = fitted
    return model


def _unpack(state: Mapping[str, Any], tables: Mapping[str, pl.DataFrame]) -> FittedModel:
    arrays: dict[str, dict[str, Any]] = {"model": {}, "congestion": {}}
    for name, dtype, shape, data in tables["arrays"].iter_rows():
        owner, _, key = name.partition("/")
        arrays[owner][key] = np.frombuffer(data, dtype).reshape(shape).copy()
    city = City(
        build_network(tables["links"], tables["bans"]),
        Congestion(**arrays["congestion"]) if arrays["congestion"] else None,
        tables.get("pois"),
        [Feature(*fields) for fields in state["features"]],
        state["minute"],
        state["knows_delay"],
    )
    choice = model_class(state["model"]).from_state(State(state["settings"], arrays["model"]))
    return FittedModel(state["model"], choice, city)
