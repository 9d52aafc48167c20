import numpy as np
import polars as pl
import pytest

from tests.road.choice.builders import PLANTED, changed, drive, grid
from viatrace import InputError
from viatrace.road.choice import explain, learn
from viatrace.road.choice.explanation import shap_values
from viatrace.road.choice.features.static import LEFT, LENGTH, TIME
from viatrace.road.choice.models.protocol import Reward
from viatrace.road.choice.trade_offs import Contrasts, curved_trade_offs


def test_planted_features_rank_first_and_noise_last():
    town, rng = grid(8), np.random.default_rng(0)
    town = changed(town, toll=rng.random(len(town)), noise=rng.normal(size=len(town)))
    planted = {"time_min": -5.0, "toll": -2.0, "left_turn": -1.2, "u_turn": -4.0}
    routes = drive(town, 3000, preferences=planted)
    found = explain(learn(routes, town, features=[*planted, "noise"]), routes)
    ranked = found.importance.filter(group="static")
    assert set(found.importance["feature"].head(4)) == set(planted)
    assert ranked["sign"].head(4).to_list() == [-1] * 4
    assert ranked["feature"][-1] == "noise"

    total = found.shap.group_by("step").agg(pl.col("shap").sum()).sort("step")["shap"]
    np.testing.assert_allclose(total + found.steps["base_value"], found.steps["reward"], atol=1e-9)
    assert found.groups["share"].sum() == pytest.approx(1)


def test_a_left_turn_in_metres(town):
    planted = {"length_km": -10.0, "left_turn": -0.85, "u_turn": -4.0}
    routes = drive(town, 3000, preferences=planted)
    found = explain(learn(routes, town, model="rlogit"), routes)
    left = found.trade_offs.filter(feature="left_turn").row(0, named=True)
    assert 50 < left["low_m"] < 85 < left["high_m"] < 130
    assert left["sentence"].startswith(f"A left turn costs as much as {left['metres']:.0f} m (95%")
    assert left["sentence"] in found.summary["findings"]


def test_the_library_agrees_with_the_closed_form_and_adds_up_on_a_curved_reward():
    rng, weights = np.random.default_rng(0), np.array([-10.0, 0.0, -0.85])
    values = np.column_stack([rng.uniform(0.1, 0.3, 48), rng.random(48), rng.integers(2, size=48)])
    features = [LENGTH, TIME, LEFT]
    closed, base = shap_values(Reward(features, values, weights), 0)
    as_function = Reward(features, values, lambda rows: rows @ weights)
    sampled, sampled_base = shap_values(as_function, 0)
    np.testing.assert_allclose(sampled, closed, atol=1e-9)
    assert sampled_base == pytest.approx(base)
    km, minute, left = np.eye(3)
    contrasts = Contrasts(km, 2.0, minute, {TIME: minute, LEFT: left}, {})
    metres = curved_trade_offs(contrasts, as_function.function, values)["metres"]
    assert metres.to_list() == pytest.approx([0, 85])

    def curved(rows):
        return np.tanh(rows @ weights) * rows[:, 1]

    sampled, base = shap_values(Reward(features, values, curved), 0)
    np.testing.assert_allclose(sampled.sum(axis=1) + base, curved(values), atol=1e-9)


def test_a_model_with_no_reward_says_so(fitted, driven):
    with pytest.raises(InputError, match="no reward to explain"):
        explain(fitted("shortest"), driven)


def test_a_seeming_taste_for_delay_is_not_headlined_as_a_trade_off(town):
    kmh = town.links["speed_kmh"].to_numpy() * np.random.default_rng(0).uniform(0.7, 1, len(town))
    routes = drive(town, preferences=PLANTED | {"delay_min": 4.0}, speeds=np.tile(kmh, (24, 1)))
    traffic = town.links.select("link_id", speed_kmh=kmh)
    model = learn(routes, town, model="rlogit", traffic=traffic, features=[*PLANTED, "delay_min"])
    assert "do not measure what delay costs" in explain(model, routes).summary["findings"][-1]


def test_a_class_with_no_effect_of_its_own_is_neither_sought_nor_avoided():
    town, rng = grid(8), np.random.default_rng(0)
    main = rng.random(len(town)) < 0.3
    classes = pl.Series(np.where(main, "secondary", "residential"))
    town = changed(town, road_class=classes, speed_kmh=np.where(main, 45.0, 30.0))
    planted = {"time_min": -5.0, "left_turn": -1.2, "u_turn": -4.0}
    routes = drive(town, 600, preferences=planted)
    tuning = {"classes": 1, "effect_scale": 0.05, "least_z": 4}
    model = learn(routes, town, features=[*planted, "secondary_km"], tuning=tuning)
    assert "no clear effect" in model.coefficients.filter(feature="secondary_km")["note"].item()
    found = explain(model, routes)
    assert set(found.trade_offs["feature"]) == set(planted)
    assert found.road_classes.filter(road_class="secondary")["high_m"].item() < 1000
    (said,) = (finding.text for finding in found.findings if finding.code == "road_classes")
    assert "For secondary, that is time and junctions alone" in said
