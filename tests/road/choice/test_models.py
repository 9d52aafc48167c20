import numpy as np
import polars as pl
import pytest

from tests.road.choice.builders import (
    PLANTED,
    as_table,
    changed,
    coefficients,
    drive,
    ends_of,
    grid,
    link_ids,
    routes_of,
    streets,
    trips_of,
)
from viatrace import InputError
from viatrace.road.assignment.prediction import predict
from viatrace.road.choice import TooFewRoutesError, explain, learn, score
from viatrace.road.choice.folder import working_model
from viatrace.road.choice.inputs.observed import read_routes
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models.choice_sets import generate_sets
from viatrace.road.choice.models.effects import design_effects
from viatrace.road.choice.models.likelihood import Likelihood
from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.settings import Settings


def assert_recovers(model, planted):
    table = model.coefficients.filter(pl.col("feature").is_in(list(planted)))
    assert len(table) == len(planted)
    for name, value, error in table["feature", "coefficient", "std_error"].iter_rows():
        assert abs(value - planted[name]) < 3.5 * error < 0.6 * abs(planted[name]), name


@pytest.mark.parametrize("name", ["rlogit", "mixed"])
def test_planted_preferences_and_congestion_are_recovered(town, name):
    free = town.links["speed_kmh"].to_numpy()
    speeds = np.tile(free, (24, 1))
    speeds[6:18] *= np.random.default_rng(1).uniform(0.4, 1, len(town))
    traffic = town.links.select("link_id", period=pl.lit("6-18"), speed_kmh=speeds[6])
    planted = PLANTED | {"delay_min": -6.0}
    routes = drive(town, 3000, preferences=planted, speeds=speeds)
    assert_recovers(
        learn(routes, town, model=name, traffic=traffic, features=list(planted)), planted
    )


def test_standard_errors_equal_those_of_the_exact_hessian(town, driven):
    model = learn(driven, town, model="rlogit", features=list(PLANTED))
    mdp, estimate = working_model(model).city.mdp, model.coefficients["coefficient"].to_numpy()
    routes = read_routes(driven, town, Settings()).routes
    likelihood = Likelihood(mdp, routes, design_effects(mdp).on_turns[:, :0], Settings())
    likelihood.barrier = 0

    def gradient(at):
        return likelihood.loss(np.append(at, 0)[None])[1][0, :-1]

    hessian = np.array(
        [gradient(estimate + step) - gradient(estimate) for step in 1e-6 * np.eye(4)]
    )
    covariance = np.linalg.inv(hessian / 1e-6)
    errors = np.sqrt(np.diag(covariance))
    # These drivers obey the model, so allowing for vehicles and links adds only its own noise.
    ratio = model.coefficients["std_error"].to_numpy() / errors
    assert (ratio > 0.97).all()
    assert (ratio < 1.1).all()
    assert (np.abs(covariance @ gradient(estimate)) < 0.05 * errors).all()  # it is the maximum


def test_the_mixture_gradient_equals_differences_of_the_loss(town, driven, fitted):
    mdp = working_model(fitted()).city.mdp
    routes, effects = read_routes(driven, town, Settings()).routes, design_effects(mdp).on_turns
    likelihood = Likelihood(mdp, routes, effects, Settings(workers=2))
    rng = np.random.default_rng(0)
    at = rng.normal(0, 0.1, (3, len(mdp.features.columns) + effects.shape[1] + 1))
    at[:, : len(mdp.features.columns)] += working_model(fitted()).choice.coefficients
    way = 1e-6 * rng.normal(size=at.shape)
    change = likelihood.loss(at + way)[0] - likelihood.loss(at - way)[0]
    assert change / 2 == pytest.approx((likelihood.loss(at)[1] * way).sum(), rel=1e-5)


def test_mixed_finds_hidden_link_effects_and_two_kinds_of_driver():
    town = grid(8)
    secret = changed(town, secret=np.random.default_rng(2).normal(0, 0.4, len(town)))
    kinds = {"left_turn": -3.0, "right_turn": -3.0}, {"left_turn": 0.0}

    def fleet(seed):
        drivers = (drive(secret, 500, seed + k, PLANTED | {"secret": 1} | kinds[k]) for k in (0, 1))
        return pl.concat(d.with_columns(pl.col("trip_id") + f".{k}") for k, d in enumerate(drivers))

    mixed, plain = (learn(fleet(0), town, model=name) for name in ("mixed", "rlogit"))
    choice = working_model(mixed).choice
    turning = mixed.scan("classes").filter(feature="right_turn").collect()["coefficient"]
    assert turning.max() - turning.min() > 1.5
    assert np.corrcoef(choice.share @ choice.link_effect, secret.links["secret"])[0, 1] > 0.3
    lp = [score(model, fleet(10)).scores["lp"][0] for model in (mixed, plain)]
    assert lp[0] < lp[1] - 0.2


def test_mixed_stays_plain_when_the_features_say_it_all(town):
    choice = working_model(learn(drive(town, 2000), town)).choice
    assert len(choice.share) == 1
    assert np.abs(choice.turn_effect).max() < 0.25


@pytest.mark.parametrize("name", ["rlogit", "mixed", "psl", "shortest"])
def test_probabilities_sum_to_one_and_agree_with_draws_and_flows(fitted, town, name):
    _, choice, city = working_model(fitted(name))
    origin, destination = town.index_of(pl.Series(["0.0-1.0", "3.2-3.3"]))
    trips, rng = trips_of([origin] * 3000, [destination] * 3000), np.random.default_rng(0)
    drawn = choice.sample(city.mdp, trips, rng)
    _, first, counts = np.unique(drawn.identity(), return_index=True, return_counts=True)
    probability = np.exp(choice.log_probability(city.mdp, drawn.take(first)))
    assert 0.97 < probability.sum() <= 1 + 1e-9
    np.testing.assert_allclose(counts / 3000, probability, atol=0.03)

    one = trips.take(np.arange(1))
    best = np.exp(choice.log_probability(city.mdp, choice.likeliest(city.mdp, one)))
    assert best[0] == pytest.approx(probability.max())
    selected = town.links["link_id"].is_in(["1.1-2.1", "2.0-2.1"]).to_numpy()
    assigned = choice.assign(city.mdp, one, np.ones(1), selected, rng)
    uses = drawn.total(selected * 1.0) > 0
    np.testing.assert_allclose(assigned.flow, drawn.link_counts(len(town)) / 3000, atol=0.03)
    np.testing.assert_allclose(
        assigned.selected_flow, drawn.link_counts(len(town), uses / 3000), atol=0.03
    )
    assert assigned.selected[0] == pytest.approx(uses.mean(), abs=0.03)
    assert assigned.length_m[0] == pytest.approx(assigned.flow @ town.graph.length_m, rel=1e-5)
    assert assigned.time_s[0] == pytest.approx(assigned.flow @ town.graph.free_s, rel=1e-5)

    two, routed = trips.take(np.arange(2)), np.array([False, True])
    _, routes, chance = choice.load(city.mdp, two, np.ones(2), selected, routed, rng)
    assert routes.lists().to_list() == [[], choice.likeliest(city.mdp, one).links.tolist()]
    np.testing.assert_allclose(chance, [np.nan, best[0]])


def test_a_selected_link_that_nothing_enters_is_used_by_the_trips_that_start_on_it():
    nodes = {"S": (-100, 0), "A": (0, 0), "B": (100, 0), "C": (200, 0)}
    network = streets(nodes, [("A", "B"), ("B", "C")], one_way=[("S", "A")])
    mdp, selected = build_mdp(network), (network.links["link_id"] == "S-A").to_numpy()
    choice = RecursiveLogit(-1.0 * (np.array([mdp.features.names]) == "links"), np.ones(1))
    trips = trips_of(*network.index_of(pl.Series(["S-A", "A-B", "B-C", "B-C"])).reshape(2, 2))
    assigned = choice.assign(mdp, trips, np.ones(2), selected, np.random.default_rng(0))
    np.testing.assert_allclose(assigned.selected, [1, 0], atol=1e-9)


def test_c1_mild_costs_and_forty_kilometre_trips():
    nodes = {f"{x}.{y}": (x * 100, y * 100) for x in range(401) for y in range(2)}
    roads = [(f"{x}.{y}", f"{x + 1}.{y}") for x in range(400) for y in range(2)]
    ladder = streets(nodes, roads + [(f"{x}.0", f"{x}.1") for x in range(401)])
    ladder = changed(ladder, speed_kmh=np.random.default_rng(0).uniform(15, 60, len(ladder)))
    planted = {"time_min": -15.0, "links": -1.0, "u_turn": -4.0}  # e to the −1,400 from end to end
    routes = drive(ladder, 60, preferences=planted)
    model = learn(routes, ladder, model="rlogit", features=list(planted))
    assert coefficients(model)["time_min"] == pytest.approx(-15, rel=0.2)
    far = pl.DataFrame({"origin_link": ["0.0-1.0"], "destination_link": ["399.1-400.1"]})
    found = predict(model, far).routes.row(0, named=True)
    assert found["expected_length_m"] > 40_000
    assert 0 < found["probability"] < 1
    assert score(model, routes, in_sample=True).trips["lp"].is_finite().all()


def test_c1_drivers_at_the_edge_of_divergence(town):
    planted = {"links": -1.0, "u_turn": -2.0}  # they wander
    routes = drive(town, 300, preferences=planted)
    assert len(routes) > 300 * 12
    assert_recovers(learn(routes, town, model="rlogit", features=list(planted)), planted)
    with pytest.raises(InputError, match="round in circles"):
        drive(town, preferences={"links": -0.5})
    with pytest.raises(InputError, match="costs nothing"):
        learn(routes, town, model="rlogit", features=["left_turn"])


@pytest.mark.parametrize("name", ["rlogit", "mixed", "psl"])
def test_c2_a_term_that_repeats_another_is_named(town, name):
    even = changed(town, speed_kmh=30.0)
    model = learn(drive(even, 200), even, model=name)
    row = model.coefficients.filter(feature="time_min").row(0, named=True)
    assert (row["coefficient"], row["std_error"]) == (0, None)
    assert any(
        "time_min cannot be told apart from length_km" in s for s in model.summary["findings"]
    )


@pytest.mark.parametrize("name", ["rlogit", "mixed", "psl"])
def test_c2_units_change_no_prediction(town, driven, name):
    unpaved_km = np.random.default_rng(0).uniform(0, 0.2, len(town))
    models = [
        learn(driven, changed(town, unpaved=unpaved_km * unit), model=name) for unit in (1, 1000)
    ]
    in_km, in_m = (predict(model, ends_of(driven)).routes for model in models)
    assert in_km["links"].equals(in_m["links"])
    np.testing.assert_allclose(in_km["probability"], in_m["probability"], atol=1e-4)
    assert coefficients(models[0])["unpaved"] == pytest.approx(
        1000 * coefficients(models[1])["unpaved"], rel=0.01
    )


def test_c3_a_route_outside_the_choice_set_is_added_for_estimation_only(town, driven):
    odd = link_ids("0.0 1.0 1.1 1.2 1.3 1.4 1.5 2.5 2.4 2.3 2.2 2.1 2.0 3.0")
    tours = pl.DataFrame(
        {"trip_id": [f"odd{k}" for k in range(5) for _ in odd], "link_id": odd * 5}
    )
    model = learn(pl.concat([driven, tours], how="diagonal"), town, model="psl")
    assert model.summary["routes"] == 605
    assert any("added for estimation only" in line for line in model.summary["findings"])
    scores = score(model, tours, in_sample=True).scores.row(0, named=True)
    assert (scores["coverage"], scores["lp"], scores["exact"]) == (0, None, 0)
    assert 0.8 < score(model, driven, in_sample=True).scores["coverage"][0] < 1


def test_path_size_of_overlapping_routes(fitted):
    mdp = working_model(fitted()).city.mdp
    sets = generate_sets(mdp, trips_of([0, 7], [40, 55]))
    length_m = mdp.network.graph.length_m
    routes = sets.routes.lists().to_list()
    for k, route in enumerate(routes):
        rivals = [
            other for other, trip in zip(routes, sets.trip, strict=True) if trip == sets.trip[k]
        ]
        own = sum(length_m[link] / sum(link in other for other in rivals) for link in route)
        assert np.exp(sets.log_path_size(mdp)[k]) == pytest.approx(own / length_m[route].sum())
    assert len(routes) > 4


@pytest.mark.parametrize("name", ["rlogit", "mixed", "psl"])
def test_c4_long_routes_and_wide_junctions(name):
    """A hub with twelve spokes, and a ring road of 300 links through their ends."""
    angle = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    nodes = {k: (2000 * np.cos(a), 2000 * np.sin(a)) for k, a in enumerate(angle)} | {"hub": (0, 0)}
    roads = [(k, (k + 1) % 300) for k in range(300)] + [("hub", k) for k in range(0, 300, 25)]
    wheel = streets(nodes, roads)
    usual = drive(wheel, 60, preferences={"length_km": -3.0, "links": -0.1, "u_turn": -6.0})
    extremes = as_table(wheel, routes_of(range(300), range(3))).with_columns(
        pl.col("trip_id") + "!"
    )
    routes = pl.concat([usual, extremes])
    model = learn(routes, wheel, model=name)
    assert model.summary["tally"]["routes"] == {"used": len(routes)}
    assert score(model, routes, in_sample=True).scores["arrived"][0] == 1
    _, choice, city = working_model(model)
    trips = read_routes(routes, wheel, Settings()).routes.trips
    drawn = choice.sample(city.mdp, trips, np.random.default_rng(0))
    np.testing.assert_array_equal(drawn.trips.destination, trips.destination)


def test_neither_workers_nor_row_order_change_the_model():
    network = grid(5)
    routes = drive(network, 300)
    shuffled = routes.sort(pl.col("trip_id").hash(1), maintain_order=True)
    one, two = (
        learn(table, network, tuning={"classes": 3}, workers=workers)
        .parts["state"]
        .tables["arrays"]
        for table, workers in ((routes, 1), (shuffled, 2))
    )
    assert one.equals(two)


def test_too_few_routes_and_wrong_options(town, driven):
    with pytest.raises(TooFewRoutesError, match="5 usable, and it takes at least 20"):
        learn(drive(town, 5), town)
    for options, message in (
        ({"model": "probit"}, "Choose from mixed"),
        ({"preset": "paper"}, "no preset"),
        ({"features": ["colour"]}, 'no feature "colour"'),
        ({"tuning": {"depth": 3}}, '"depth" is not known'),
    ):
        with pytest.raises(InputError, match=message):
            learn(driven, town, **options)


def test_a_missing_extra_says_how_to_install_it(town, driven, monkeypatch):
    monkeypatch.setattr("viatrace.errors.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install.*neural"):
        learn(driven, town, model="airl")


@pytest.mark.parametrize("name", ["mixed", "rlogit", "psl"])
@pytest.mark.parametrize("alternative", [False, True])
def test_routes_with_no_choice_or_only_one_ever_made(name, alternative):
    """One-way streets, one of no length; and perhaps a side road that nobody takes."""
    nodes = {
        "A": (0, 0),
        "B": (100, 0),
        "C": (100, 0),
        "D": (300, 0),
        "E": (400, 0),
        "S": (200, 90),
    }
    side = [("B", "S"), ("S", "D")] if alternative else []
    network = streets(nodes, [], one_way=[("A", "B"), ("B", "C"), ("C", "D"), ("D", "E"), *side])
    routes = as_table(network, routes_of(*[range(4)] * 30))
    model = learn(routes, network, model=name)
    found = predict(model, ends_of(routes)).routes
    assert found["links"][0].to_list() == link_ids("A B C D E")
    assert found["probability"][0] > 0.97
    assert score(model, routes, in_sample=True).scores["ed"][0] == 0
    assert explain(model, routes).steps["reward"].is_finite().all()


@pytest.mark.parametrize("tuning", [{"classes": 2.5}, {"least_z": None}, {"effect_scale": np.inf}])
def test_an_impossible_tuning_is_refused(town, driven, tuning):
    with pytest.raises(InputError, match=f"tuning..{next(iter(tuning))}..` must be"):
        learn(driven, town, tuning=tuning)
