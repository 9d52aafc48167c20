"""Routes drawn beside each observed one, which measure a model's curvature and its doubt."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from viatrace.arrays import Floats, Ints, starts_of
from viatrace.parallel import map_locally
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.routing.routes import Routes
from viatrace.settings import Settings

PARTITION_LINKS = 2_500_000  # drawn at a time, which bounds the memory


class Alternatives(NamedTuple):
    """The distinct routes of some trips, each as what it has more of than the route taken.

    A trip's first row is that route itself, and so is empty.
    """

    trips: Ints  # (trips,) their places among the observed routes
    start: Ints  # (trips + 1,) of each trip's rows
    drawn: Floats  # (rows,) how often
    features: Floats  # (rows, features)
    turns: csr_array  # (rows, turns)


def draw_alternatives(
    model: Logit, mdp: Mdp, routes: Routes, latent: Ints, draws: int, settings: Settings
) -> Alternatives:
    """So many draws for each route's trip, by a driver of its `latent` class."""
    size = max(1, int(PARTITION_LINKS / draws / routes.sizes.mean()))
    mark = np.random.default_rng(0).random(mdp.turns.links)  # routes differ in their total of it

    def draw(rows: Ints) -> Alternatives:
        taken, trip = routes.take(rows), np.repeat(np.arange(len(rows)), draws)
        rng = np.random.default_rng([settings.seed, draws, rows[0]])
        drawn = model.sample_classes(mdp, taken.trips.take(trip), latent[rows][trip], rng)
        both, trip = Routes.join([taken, drawn]), np.append(np.arange(len(rows)), trip)
        total = both.total(mark)
        key = trip + 1j * np.where(total == total[trip], 0.0, total)  # the route taken sorts first
        first, count = np.unique(key, return_index=True, return_counts=True)[1:]
        start = starts_of(np.bincount(trip[first]))
        count[start[:-1]] -= 1
        distinct, own = both.take(first), start[trip[first]]
        features, turns = mdp.route_features(distinct), mdp.turn_counts(distinct)
        return Alternatives(rows, start, count * 1.0, features - features[own], turns - turns[own])

    _ = mdp.pattern  # found once, and not by each thread
    parts = mdp.partition(routes.trips, size)
    found = list(map_locally(draw, parts, settings))
    return Alternatives(
        np.concatenate([part.trips for part in found]),
        starts_of(np.concatenate([np.diff(part.start) for part in found])),
        np.concatenate([part.drawn for part in found]),
        np.vstack([part.features for part in found]),
        vstack([part.turns for part in found], "csr"),
    )
