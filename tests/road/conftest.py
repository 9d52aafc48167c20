import pytest

from tests.road.choice.builders import drive, grid
from viatrace.road.choice import learn


@pytest.fixture(scope="session")
def town():
    return grid()


@pytest.fixture(scope="session")
def driven(town):
    return drive(town, 600)


@pytest.fixture(scope="session")
def fitted(town, driven):
    """A model of each kind, learned when first asked for."""
    models = {}

    def model(name="rlogit"):
        if name not in models:
            tuning = {"classes": 2, "effect_scale": 0.5} if name == "mixed" else None
            models[name] = learn(driven, town, model=name, tuning=tuning, workers=1)
        return models[name]

    return model
