from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from tests.road.choice.builders import PLANTED, as_table
from tests.road.choice.neural.conftest import QUICK
from viatrace.road.assignment.prediction import predict
from viatrace.road.choice import compare_models, learn, score
from viatrace.road.choice.folder import working_model
from viatrace.road.choice.inputs.observed import read_routes
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models import model_class
from viatrace.road.choice.models.protocol import Training
from viatrace.road.choice.models.shortest import ShortestPath
from viatrace.road.choice.neural.contenders import Contenders
from viatrace.road.choice.neural.context import Atlas
from viatrace.road.choice.neural.driving import follow
from viatrace.road.choice.neural.habits import Drivers, taste_ledger
from viatrace.road.choice.neural.history import HISTORY_FEATURES, History, in_folds
from viatrace.road.choice.neural.training import assign_folds, split_routes
from viatrace.road.choice.neural.walk import Environment
from viatrace.road.routing.routes import Routes
from viatrace.road.simulation.preferences import draw_routes
from viatrace.settings import Settings

DRIVERS = 20


def fleet(village, first_day, days):
    """Every driver makes a trip at noon each day. Half shun left turns, and half right turns."""
    rng, count = np.random.default_rng(first_day), days * DRIVERS // 2
    halves = []
    for shunned in ("left_turn", "right_turn"):
        origin = rng.integers(len(village), size=count)
        destination = (origin + rng.integers(1, len(village), size=count)) % len(village)
        taste = PLANTED | {"left_turn": 0.0, "right_turn": 0.0, shunned: -4.0}
        halves.append(draw_routes(village, taste, origin, destination, 0 * origin, None, first_day))
    trip = pl.col("trip_id").str.slice(1).cast(int)
    return as_table(village, Routes.join(halves)).with_columns(
        vehicle_id=pl.format("PLATE{}-{}", trip // count, trip % (DRIVERS // 2)),
        depart=pl.datetime(2025, 1, 1, 12)
        + pl.duration(days=first_day + trip % count // (DRIVERS // 2)),
    )


@pytest.fixture(scope="module")
def habitual(village):
    return learn(fleet(village, 0, 40), village, model="airl", tuning=QUICK, workers=1)


@pytest.fixture(scope="module")
def routes(village):
    return read_routes(fleet(village, 0, 10), village, Settings()).routes


def recalled(mdp, history, routes, name):
    record = follow(Environment(mdp, routes.hour, history=history), routes)
    column = len(mdp.features.columns) + [f.name for f in HISTORY_FEATURES].index(name)
    return np.expm1(record.steps.options[record.taken, column])


def test_a_route_recalls_only_other_folds_and_its_drivers_earlier_trips(village, routes):
    mdp, fold = build_mdp(village), np.arange(len(routes)) % 3
    folded = in_folds(routes, fold)
    history = History.gather(Atlas(mdp), folded, ShortestPath(), np.random.default_rng(0))
    route = np.repeat(np.arange(len(routes)), routes.sizes - 1)
    turn, depart = routes.turns_made(mdp.turns), routes.about["depart"].to_numpy()[route]
    same, vehicle = turn[:, None] == turn, routes.vehicle[route]
    others = (same & (fold[route][:, None] != fold[route])).sum(axis=1)
    own = (same & (vehicle[:, None] == vehicle) & (depart[:, None] > depart)).sum(axis=1)
    assert own.max() > 1
    np.testing.assert_allclose(recalled(mdp, history, folded, "fleet_use"), 10 * others, rtol=1e-5)
    np.testing.assert_allclose(recalled(mdp, history, folded, "own_use"), own, rtol=1e-5)

    closed = history.closed()
    assert not recalled(mdp, closed, routes, "own_use").any()
    later = replace(routes, about=routes.about.with_columns(pl.col("depart") + timedelta(days=10)))
    every = (same & (vehicle[:, None] == vehicle)).sum(axis=1)
    np.testing.assert_allclose(recalled(mdp, closed, later, "own_use"), every, rtol=1e-5)


def test_a_taste_is_kept_only_in_a_feature_in_which_drivers_differ():
    rng, key = np.random.default_rng(0), np.repeat(np.arange(1, 101, dtype=np.uint64), 20)
    liking = rng.normal(size=100)
    surplus = rng.normal(size=(2000, 2)) + np.outer(liking.repeat(20), [1, 0])
    tastes = taste_ledger(Drivers(key, np.arange(2000)), surplus).closed().total
    assert np.corrcoef(tastes[:, 0], liking)[0, 1] > 0.95
    assert not tastes[:, 1].any()


def test_known_drivers_are_predicted_better_and_strangers_as_well_as_by_the_start(
    village, habitual
):
    test = fleet(village, 40, 15)
    known, strangers, nameless = (
        score(habitual, table).scores.row(0, named=True)
        for table in (test, test.with_columns(pl.col("vehicle_id") + "?"), test.drop("vehicle_id"))
    )
    _, choice, city = working_model(habitual)
    start = -choice.start.log_probability(city.mdp, read_routes(test, village, Settings()).routes)
    assert known["lp"] < start.mean() - 0.1
    assert known["ed"] < strangers["ed"]
    assert strangers["lp"] == nameless["lp"] < 1.06 * start.mean()


def test_predict_tells_drivers_on_the_same_trip_apart(village, habitual):
    test = fleet(village, 40, 1)
    trips = test.group_by("trip_id", maintain_order=True).agg(
        pl.first("vehicle_id", "depart"),
        origin_link=pl.first("link_id"),
        destination_link=pl.last("link_id"),
    )
    scored = score(habitual, test).trips.join(predict(habitual, trips).routes, "trip_id")
    assert scored["links"].equals(scored["links_right"])
    twins = pl.concat(
        trips.drop("trip_id").with_columns(vehicle_id=pl.lit(f"PLATE{k}-0")) for k in (0, 1)
    )
    first, second = np.split(predict(habitual, twins).routes["probability"].to_numpy(), 2)
    assert np.abs(first - second).mean() > 0.02


def test_a_stored_model_has_no_vehicle_id_and_one_time(village, habitual, tmp_path):
    habitual.save(tmp_path / "model")
    for file in (tmp_path / "model").rglob("*.*"):
        content = pl.read_parquet(file).rows() if file.suffix == ".parquet" else file.read_bytes()
        assert "PLATE" not in str(content)
    history = working_model(habitual).choice.history
    assert len({*history.turns.since_s, *history.tastes.since_s}) == 1
    test = fleet(village, 40, 2)
    assert score(tmp_path / "model", test).trips.equals(score(habitual, test).trips)


def test_the_latest_routes_validate_and_inform_no_other_that_does(routes):
    rng = np.random.default_rng(0)
    routes = routes.take(rng.permutation(len(routes)))
    kept, held = split_routes(routes, rng)
    assert routes.about["depart"][held].min() >= routes.about["depart"][kept].max()
    fold = assign_folds(kept, held, rng)
    assert not fold[held].any()
    assert np.ptp(np.bincount(fold)) <= 1


def test_a_policy_follows_the_heavier_routes(village, routes):
    mdp, first = build_mdp(village), routes.about["vehicle_id"].str.starts_with("PLATE0").to_numpy()
    training = Training(tuning=QUICK | {"history": False, "route": "likeliest", "batch": 64})
    lp = []
    for heavy in (first, ~first):
        weighted = replace(routes, about=routes.about.with_columns(weight=1.0 + 50 * heavy))
        lp.append(-model_class("bc").fit(mdp, weighted, training).log_probability(mdp, routes))
    assert lp[0][first].mean() < lp[1][first].mean() - 0.5
    assert lp[1][~first].mean() < lp[0][~first].mean() - 0.5


@pytest.mark.parametrize("shorter_is_taken", [0.9, 0.1])
def test_a_route_score_is_learned_only_if_it_beats_the_likeliest(shorter_is_taken):
    rng, trips = np.random.default_rng(0), 200
    pair = Routes(np.array([0, 4, 7]), np.array([0, 1, 2, 9, 0, 3, 9]), np.zeros(2))
    terms = np.tile([[-0.5, 4, 4, 4], [-1.0, 3, 3, 3]], (trips, 1))
    contenders = Contenders(pair.take(np.tile([0, 1], trips)), 2 * np.arange(trips + 1), terms)
    found = contenders.learn(pair.take(1 * (rng.random(trips) < shorter_is_taken)))
    if shorter_is_taken < 0.5:
        assert found is None
    else:
        assert (contenders.best(found[0]) % 2 == 1).all()
        assert found[1] == pytest.approx(0.9 * 2 / 3 - 0.1 / 2, abs=0.06)


def test_the_paper_preset_compares_at_its_sizes_and_seeds(village, monkeypatch):
    kind, asked = model_class("bc"), []
    monkeypatch.setattr(kind, "paper", replace(kind.paper, iterations=1, hidden=4))
    fit = kind.fit
    monkeypatch.setattr(kind, "fit", lambda *given: asked.append(fit(*given)) or asked[-1])
    result = compare_models(
        fleet(village, 0, 8), village, models=["rlogit", "bc"], preset="paper", seeds=2
    )
    assert result.runs.filter(model="bc")["size", "seed"].rows() == [
        (size, seed) for size in (100, 128) for seed in (42, 1234)
    ]
    assert all(model.history is None and model.hyper.hidden == 4 for model in asked)
