from importlib.util import find_spec

import numpy as np
import pytest

from tests.road.choice.builders import PLANTED, as_table, grid
from viatrace.road.choice import learn
from viatrace.road.routing.routes import Routes
from viatrace.road.simulation.preferences import draw_routes

collect_ignore_glob = [] if find_spec("torch") else ["test_*.py"]

QUICK = {"iterations": 12, "steps": 3000, "hidden": 16, "batch": 256, "learning_rate": 1e-2}


@pytest.fixture(scope="session")
def village():
    return grid(5)


@pytest.fixture(scope="session")
def moody(village):
    """Routes of drivers who shun left turns before noon and right turns after it. Only a model
    that sees the time of day can know which."""

    def routes(trips, seed):
        rng = np.random.default_rng(seed)
        halves = []
        for hour, left, right in ((6.0, -4.0, 0.0), (18.0, 0.0, -4.0)):
            origin = rng.integers(len(village), size=trips // 2)
            destination = (origin + rng.integers(1, len(village), size=trips // 2)) % len(village)
            taste = PLANTED | {"left_turn": left, "right_turn": right}
            hours = np.full(trips // 2, hour)
            halves.append(draw_routes(village, taste, origin, destination, hours, None, seed))
        return as_table(village, Routes.join(halves))

    return routes(800, 0), routes(300, 1)


@pytest.fixture(scope="session")
def trained(village, moody):
    """A model of each kind, learned from the moody drivers when first asked for."""
    models = {}

    def model(name="airl"):
        if name not in models:
            tuning = {"mixed": None, "psl": None, "dnn-psl": {"iterations": 5}}.get(name, QUICK)
            models[name] = learn(moody[0], village, model=name, tuning=tuning, workers=1)
        return models[name]

    return model
