"""`assign` under a model, against an equilibrium found over a list of every route."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.optimize import root
from scipy.special import softmax

from tests.road.choice.builders import (
    PLANTED,
    as_table,
    coefficients,
    drive,
    ends_of,
    streets,
    trips_of,
)
from viatrace import road
from viatrace.road.assignment.equilibrium.fixed_point import solve
from viatrace.road.assignment.equilibrium.loader import Loader
from viatrace.road.assignment.equilibrium.pivot import BaseDelays, known_times
from viatrace.road.assignment.equilibrium.preferences import Preferences
from viatrace.road.assignment.equilibrium.supply import supply_of
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.road.simulation.preferences import draw_routes
from viatrace.settings import Settings

SIZE = 4
BAN = "0.1-1.1", "1.1-1.2"
PAIRS = [("in-0.0", "3.3-out"), ("0.1-1.1", "3.3-out"), ("in-0.0", "2.2-3.2")]


def one_way_grid(seed=0):
    """Streets run east and north only, so a trip's routes can all be listed."""
    rng = np.random.default_rng(seed)
    cells = list(np.ndindex(SIZE, SIZE))
    nodes = {f"{x}.{y}": (np.array([x, y]) + rng.uniform(-0.1, 0.1, 2)) * 500 for x, y in cells}
    nodes |= {"in": (-500, 0), "out": (2000, 1500)}
    roads = [(f"{x}.{y}", f"{x + 1}.{y}") for x, y in cells if x + 1 < SIZE]
    roads += [(f"{x}.{y}", f"{x}.{y + 1}") for x, y in cells if y + 1 < SIZE]
    roads += [("in", "0.0"), ("3.3", "out")]
    speed_kmh, capacity = (
        pl.Series(rng.choice(values, len(roads))) for values in ([30.0, 40, 50], [400.0, 900])
    )
    return streets(nodes, [], one_way=roads, bans=[BAN], speed_kmh=speed_kmh, capacity=capacity)


def every_route(network, origin, destination, closed=()):
    """(routes, links) 1 where a lawful route uses a link."""
    ids = network.links["link_id"].to_list()

    def onward(route):
        if route[-1] == destination:
            yield route
            return
        for link in ids:
            joins = link.split("-")[0] == route[-1].split("-")[1]
            if joins and (route[-1], link) != BAN and link not in closed:
                yield from onward([*route, link])

    return np.array([np.isin(ids, route) for route in onward([origin])], float)


def by_routes(network, groups, closed=(), **supply):
    """Each group is (pair, vehicles, car equivalents, utility of each link, utility of a second).
    Returns the link times, and each group's routes with the vehicles on them."""
    free_s = network.graph.free_s
    capacity = supply.get("capacity", network.links["capacity"].to_numpy())
    routes = [every_route(network, *group[0], closed) for group in groups]

    def chosen(delay_s, scale):
        return [
            scale * vehicles * softmax(uses @ (utility - price * delay_s))
            for uses, (_, vehicles, _, utility, price) in zip(routes, groups, strict=True)
        ]

    def delays(on_routes):
        load = sum(g[2] * n @ uses for g, n, uses in zip(groups, on_routes, routes, strict=True))
        return free_s * 0.15 * ((load + supply.get("background", 0)) / capacity) ** 4

    delay_s = 0 * free_s
    for scale in np.linspace(0.1, 1, 10):  # the demand grows, so each root is near the last
        found = root(lambda d, scale=scale: delays(chosen(d, scale)) - d, delay_s, method="lm")
        delay_s = found.x
    assert np.abs(found.fun).max() < 1e-6
    return free_s + delay_s, list(zip(routes, chosen(delay_s, 1), strict=True))


def link_flows(used):
    return sum(vehicles @ uses for uses, vehicles in used)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.sampled_from([300, 1500, 4000]))
def test_latent_classes_reach_the_equilibrium_over_routes_however_congested(seed, trips):
    network, rng = one_way_grid(seed), np.random.default_rng(seed)
    mdp = build_mdp(network).without(network.graph.turn_banned)
    per_minute, share, price = (
        -rng.uniform(1, 3, 2),
        np.array([0.3, 0.7]),
        rng.uniform(0.01, 0.05, 2),
    )
    weights = np.outer(per_minute, np.array(mdp.features.names) == "time_min")
    prefs = Preferences(RecursiveLogit(weights, share), price)
    legs = trips_of(*(network.index_of(pl.Series(ends)) for ends in zip(*PAIRS, strict=True)))
    supply, weight = supply_of(network), trips * np.array([0.5, 0.3, 0.2])
    delays = BaseDelays(supply, known_times(mdp, legs.hour, weight))
    loader = Loader(mdp, legs, None, Settings(), np.zeros(len(network), bool))
    point = solve(loader, prefs, weight, delays, gap=1e-8, iterations=200)

    groups = [
        (pair, vehicles * share[k], 1, per_minute[k] * network.graph.free_s / 60, price[k])
        for pair, vehicles in zip(PAIRS, weight, strict=True)
        for k in range(2)
    ]
    assert point.gaps[-1] <= 1e-8
    expected = link_flows(by_routes(network, groups)[1])
    np.testing.assert_allclose(point.loaded.flow, expected, atol=1e-5 * trips)


@pytest.fixture(scope="module")
def network():
    return one_way_grid()


@pytest.fixture(scope="module")
def model(network):
    origin, destination = (
        network.index_of(pl.Series(ends * 100)) for ends in zip(*PAIRS, strict=True)
    )
    routes = draw_routes(network, {"time_min": -2.0}, origin, destination, 0 * origin, None, 0)
    return road.learn(as_table(network, routes), network, model="rlogit", features=["time_min"])


def demand(*trips, **columns):
    origin, destination = zip(*PAIRS, strict=True)
    return pl.DataFrame(
        {"origin_link": origin, "destination_link": destination, "trips": trips, **columns}
    )


def groups_of(model, network, trips, pce=(1, 1, 1), toll_s=(0, 0, 0)):
    """Time is this model's only feature, so it is also the price of delay."""
    per_s = -coefficients(model)["time_min"] / 60
    utility = (-per_s * (network.graph.free_s + toll) for toll in toll_s)
    return [(*group, per_s) for group in zip(PAIRS, trips, pce, utility, strict=True)]


def test_every_table_equals_the_equilibrium_over_routes(model, network):
    ids, trips, pce, worth = network.links["link_id"], (700, 200, 300), (1, 2.5, 1), (10, 40, 10)
    tolled, closed, selected = "1.0-2.0", "2.2-2.3", ["1.1-2.1", "2.1-2.2"]
    result = road.assign(
        model,
        demand(
            *trips, pce=[*map(float, pce)], value_of_time=worth, **{"class": ["car", "van", "car"]}
        ),
        scenario={"change": [{"links": tolled, "toll": 0.2}], "close": [{"links": closed}]},
        background=pl.DataFrame({"link_id": ["0.1-0.2"], "flow": [250]}),
        select=selected,
        gap=1e-9,
    )
    toll, background = 0.2 * (ids == tolled).to_numpy(), 250 * (ids == "0.1-0.2").to_numpy()
    base_s, base = by_routes(network, groups_of(model, network, trips, pce), background=background)
    groups = groups_of(model, network, trips, pce, [3600 * toll / value for value in worth])
    time_s, used = by_routes(network, groups, [closed], background=background)

    def same(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)

    flows, flow, is_open = result.flows, link_flows(used), (ids != closed).to_numpy()
    same(flows["base_flow"], link_flows(base))
    same(flows["flow"], flow)
    same(flows["flow_van"], link_flows(used[1:2]))
    same(flows["time_s"].filter(is_open), time_s[is_open])
    chosen = ids.is_in(selected).to_numpy()
    same(flows["selected_flow"], link_flows((uses, n * (uses @ chosen > 0)) for uses, n in used))
    for column, values in (
        ("time_s", time_s),
        ("distance_m", network.graph.length_m),
        ("toll", toll),
    ):
        same(result.skims[column], [n @ uses @ values / n.sum() for uses, n in used])
    both = sum(uses.T * n @ uses for uses, n in used)
    turns = result.turns
    same(
        turns["flow"],
        both[network.index_of(turns["from_link"]), network.index_of(turns["to_link"])],
    )
    assert BAN not in turns["from_link", "to_link"].rows()
    change = dict(result.appraisal["measure", "change"].iter_rows())
    same(change["vehicle_hours"], (flow @ time_s - link_flows(base) @ base_s) / 3600)
    same(change["revenue"], flow @ toll)


def test_the_interval_spans_the_doubt_in_the_price_of_time(model, network):
    trips, narrowed = (700, 200, 300), "1.1-2.1"
    result = road.assign(
        model, demand(*trips), scenario={"change": [{"links": narrowed, "capacity": 150}]}
    )
    capacity = np.where(network.links["link_id"] == narrowed, 150, network.links["capacity"])

    def cost_h(times_dearer):
        groups = [(*g[:4], g[4] * times_dearer) for g in groups_of(model, network, trips)]
        cases = by_routes(network, groups), by_routes(network, groups, capacity=capacity)
        before, after = (link_flows(used) @ time_s / 3600 for time_s, used in cases)
        return after - before

    hours, (least, most) = result.appraisal.row(0, named=True), sorted(map(cost_h, (1 / 3, 3)))
    assert hours["change"] == pytest.approx(cost_h(1), rel=1e-3)
    assert hours["high"] - hours["low"] == pytest.approx(most - least, rel=0.35)
    assert "within a factor of 3" in " ".join(result.summary["findings"])


def test_no_change_moves_nothing_even_if_the_base_is_rough(model, network):
    link, capacity = network.links["link_id", "capacity"].row(3)
    edit = {"change": [{"links": link, "capacity": capacity}]}
    result = road.assign(model, demand(1500, 400, 600), scenario=edit, gap=1e-2)
    assert result.flows["change"].abs().max() == 0
    assert result.appraisal["change", "low", "high"].row(0) == (0, 0, 0)


def test_a_run_that_is_cut_short_says_so_first(model):
    result = road.assign(model, demand(3000, 800, 900), iterations=2)
    assert result.summary["findings"][0].startswith("Not converged")
    assert result.convergence["gap"].min() > 1e-5


@pytest.fixture(scope="module")
def congested(town):
    """A model that knows the town at a third of its free-flow speeds, and dislikes delay."""
    kmh = town.links["speed_kmh"].to_numpy() / np.random.default_rng(0).uniform(1, 3, len(town))
    traffic = pl.DataFrame({"link_id": town.links["link_id"], "speed_kmh": kmh})
    routes = drive(town, 600, 0, PLANTED | {"delay_min": -3.0}, np.tile(kmh, (24, 1)))
    return road.learn(
        routes, town, model="rlogit", traffic=traffic
    ), town.graph.length_m / kmh * 3.6


def test_observed_times_hold_until_a_link_is_overloaded(congested, driven):
    (model, observed_s), trips = congested, ends_of(driven).drop("depart")
    light = road.assign(model, trips)
    np.testing.assert_allclose(light.flows["time_s"], observed_s, rtol=1e-3)
    np.testing.assert_allclose(
        light.flows["flow"], road.predict(model, trips).flows["flow"], atol=1e-5
    )
    price = next(f for f in light.findings if f.code == "price_of_time").figures
    assert price["measured"]
    assert price["price"] == pytest.approx(3, rel=0.2)

    trips = trips.with_columns(trips=25)
    heavy, fixed = road.assign(model, trips).flows, road.predict(model, trips).flows
    assert heavy["flow"].max() < 0.8 * fixed["flow"].max()
    slowed = heavy["time_s"].to_numpy() > 1.01 * observed_s
    assert slowed.any()
    assert heavy["saturation"].filter(slowed).min() > 1


def test_a_scenario_adds_the_curves_change_to_the_observed_times(congested, driven):
    (model, observed_s), trips = congested, ends_of(driven).drop("depart").with_columns(trips=10)
    flows = road.assign(model, trips, close="2.2-3.2").flows.with_columns(observed_s=observed_s)
    flows = flows.filter(~pl.col("closed"), pl.col("base_flow") < pl.col("capacity"))
    fuller = (flows["flow"] ** 4 - flows["base_flow"] ** 4) / flows["capacity"] ** 4
    added_s = 0.15 * flows["free_flow_s"] * fuller
    assert added_s.max() > 0.5
    np.testing.assert_allclose(flows["time_s"], flows["observed_s"] + added_s, atol=0.05)


@pytest.mark.parametrize("name", ["psl", "shortest"])
def test_a_model_with_no_exact_flows_has_a_stand_in_that_is_like_it(fitted, driven, name):
    trips = ends_of(driven).drop("depart")
    result, own = road.assign(fitted(name), trips), road.predict(fitted(name), trips)
    assert f"The {name} model has no exact flows" in " ".join(result.summary["findings"])
    assert np.corrcoef(result.flows["flow"], own.flows["flow"])[0, 1] > 0.95


def test_workers_and_the_order_of_rows_change_nothing(fitted, driven):
    trips = ends_of(driven).drop("depart").with_columns(trips=12)
    one = road.assign(fitted("mixed"), trips, close="2.2-3.2", workers=1)
    other = road.assign(fitted("mixed"), trips.reverse(), close="2.2-3.2", workers=2)
    assert_frame_equal(one.flows, other.flows, abs_tol=1e-5)
    assert_frame_equal(one.appraisal, other.appraisal, abs_tol=1e-5)
