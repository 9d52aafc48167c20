"""Weights, bounds, honest errors, and coefficients for another city."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from scipy.optimize import lsq_linear
from scipy.sparse import csr_array

from tests.road.choice.builders import (
    PLANTED,
    changed,
    coefficients,
    drive,
    grid,
    routes_of,
    streets,
)
from viatrace.road.choice import learn, score
from viatrace.road.choice.features.static import LINKS
from viatrace.road.choice.folder import working_model
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models.likelihood import Likelihood
from viatrace.road.choice.models.optimise import minimise
from viatrace.road.network.arrays import Projection
from viatrace.settings import Settings

LOGITS = ["rlogit", "mixed"]


def repeated(routes, times):
    return pl.concat(routes.with_columns(pl.col("trip_id") + f".{k}") for k in range(times))


@pytest.mark.parametrize("seed", range(8))
def test_a_bounded_search_finds_the_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(30, 6)) + rng.normal(size=(30, 1)), rng.normal(0, 3, 30)
    low, high = rng.choice([-np.inf, -0.1], 6), rng.choice([np.inf, 0.1], 6)
    low[4:], high[4:] = -np.inf, np.inf

    def loss(x):
        return ((design @ x - target) ** 2).sum() / 2, design.T @ (design @ x - target)

    inverse = np.linalg.inv(design.T @ design)
    *_, (found, _) = minimise(loss, np.zeros(6), inverse.dot, 1e-12, 200, (low[:4], high[:4]))
    np.testing.assert_allclose(found, lsq_linear(design, target, (low, high), "bvls").x, atol=1e-5)


@pytest.mark.parametrize("name", LOGITS)
def test_b1_random_attributes_are_rarely_significant_and_a_real_one_is(name):
    town, significant = grid(8), []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        secret, real, *random = rng.normal(size=(14, len(town)))
        truth = PLANTED | {"links": -1.2, "secret": 0.4, "real": 0.25}
        routes = drive(changed(town, secret=secret, real=real), 1500, seed, truth)
        columns = {f"random_{k}": column for k, column in enumerate(random)}
        tuning = {"classes": 1} if name == "mixed" else None
        found = learn(routes, changed(town, real=real, **columns), model=name, tuning=tuning)
        clear = found.coefficients.filter(pl.col("low") * pl.col("high") > 0)["feature"]
        assert "real" in clear
        significant += [column in clear for column in columns]
    assert np.mean(significant) < 0.15  # errors from the Hessian alone make it 39%


def test_a_vehicle_that_repeats_its_route_adds_no_certainty(town, driven):
    once = driven.with_columns(vehicle_id="trip_id")
    errors = [
        learn(routes, town, model="rlogit", features=list(PLANTED)).coefficients["std_error"]
        for routes in (once, repeated(once, 9))
    ]
    np.testing.assert_allclose(errors[1], errors[0], rtol=0.2)


def test_a_weight_counts_as_that_many_routes(town):
    usual = drive(town, 300)
    other = drive(town, 300, 1, PLANTED | {"left_turn": -2.5})
    other = other.with_columns(pl.col("trip_id") + "!")
    weighted = pl.concat([usual.with_columns(weight=1.0), other.with_columns(weight=3.0)])
    one, two = (
        learn(routes, town, model="rlogit", features=list(PLANTED)).coefficients["coefficient"]
        for routes in (weighted, pl.concat([usual, repeated(other, 3)]))
    )
    np.testing.assert_allclose(one, two, rtol=0.01)


@pytest.mark.parametrize("name", LOGITS)
def test_every_class_keeps_to_fixed_values_and_signs(town, driven, name):
    features = dict.fromkeys(PLANTED, True)
    features |= {"u_turn": {"fixed": -7.0}, "left_turn": {"sign": "positive"}}
    tuning = {"classes": 3} if name == "mixed" else None
    model = learn(driven, town, model=name, spec={"features": features}, tuning=tuning)
    _, choice, city = working_model(model)
    by_name = dict(zip(city.mdp.features.names, choice.coefficients.T, strict=True))
    assert (by_name["u_turn"] == -7).all()
    assert (by_name["left_turn"] >= 0).all()
    notes = dict(model.coefficients["feature", "note"].iter_rows())
    assert notes["u_turn"] == "is fixed"
    assert name == "mixed" or notes["left_turn"] == "is held at its bound"
    assert coefficients(model)["time_min"] < -2


@pytest.mark.parametrize("name", ["rlogit", "psl"])
def test_a_bound_that_just_binds_does_not_narrow_the_errors_of_the_others(town, driven, name):
    def fitted(length):
        features = dict.fromkeys(PLANTED, True) | {"length_km": length}
        table = learn(driven, town, model=name, spec={"features": features}).coefficients
        return table.rows_by_key("feature", named=True, unique=True)

    free = fitted(True)
    held = fitted({"high": free["length_km"]["coefficient"] - 1})
    assert held["length_km"]["note"] == "is held at its bound"
    # Junctions come with length, so not knowing the one leaves doubt about the other.
    assert held["links"]["std_error"] == pytest.approx(free["links"]["std_error"], rel=0.1)


@pytest.mark.parametrize("scale", [0.25, 1.5])
def test_wanderers_do_not_flatten_what_is_carried_to_another_city(scale):
    home, away = grid(8), grid(8, seed=5, plane=Projection(10.0, 50.0))
    wandering = drive(home, 150, 1, {"links": -1.05, "u_turn": -3.0})
    fleet = pl.concat([drive(home, 600), wandering.with_columns(pl.col("trip_id") + "!")])
    mixed = learn(fleet, home, tuning={"effect_scale": scale, "classes": 3})
    carried, plain = (
        score(model, drive(away, 500, 2), network=away)
        for model in (mixed, learn(fleet, home, model="rlogit"))
    )
    assert carried.scores["lp"][0] < plain.scores["lp"][0] - 0.1
    assert any("In another city" in line for line in carried.summary["findings"]) == (scale > 1)


def test_a_class_is_kept_from_a_free_loop_that_none_of_its_trips_passes():
    """Left there, it would send any later trip that came by round a thousand times."""
    nodes = {"A": (0, 0), "B": (100, 0), "C": (200, 0), "D": (300, 0)}
    nodes |= {"X": (0, 500), "Y": (100, 500), "Z": (50, 600)}
    town = streets(nodes, [], one_way=[*pairwise("ABCD"), *pairwise("XYZX")])
    mdp = build_mdp(town).with_features([LINKS])
    ring = mdp.turns.source >= 3
    likelihood = Likelihood(mdp, routes_of(range(3)), csr_array(ring[:, None] * 1.0), Settings())
    # With a cost of 1 a link, the second class keeps 99% of its weight on each lap.
    _, gradient = likelihood.loss(np.array([[-1.0, 0, 0], [-1.0, 1 + np.log(0.99) / 3, 0]]))
    assert gradient[0, 1] < 0.1
    assert gradient[1, 1] > 50  # more than any prior or few routes could pull the other way
