"""Route choice models. A new one is a `ChoiceModel` in a module of its own, and a line here."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

from viatrace.errors import require_choice, require_torch

if TYPE_CHECKING:
    from viatrace.road.choice.models.protocol import ChoiceModel

ModelName = Literal["mixed", "airl", "gail", "bc", "dagger", "rlogit", "psl", "dnn-psl", "shortest"]
# Name to module and class, under viatrace.road.choice.
MODELS = {
    "mixed": "models.mixed.Mixed",
    "airl": "neural.airl.Airl",
    "gail": "neural.gail.Gail",
    "bc": "neural.bc.Bc",
    "dagger": "neural.dagger.Dagger",
    "rlogit": "models.rlogit.RecursiveLogit",
    "psl": "models.psl.PathSizeLogit",
    "dnn-psl": "neural.dnn_psl.DnnPsl",
    "shortest": "models.shortest.ShortestPath",
}


def is_neural(name: str) -> bool:
    return MODELS[name].startswith("neural.")


def model_class(name: str) -> type["ChoiceModel"]:
    """Import a model by its name."""
    require_choice("model", name, MODELS)
    if is_neural(name):
        require_torch(f"The {name} model")
    module, _, attribute = MODELS[name].rpartition(".")
    return getattr(import_module(f"viatrace.road.choice.{module}"), attribute)
