"""Can route choice find preferences that were planted in simulated drivers, and use them?

python benchmarks/choice_planted.py [MODEL] [--trips 5000] [--seed 0]

The drivers dislike a minute of congestion half as much again as a minute of free-flow time. The
network is the demo city with one more column, `noise`, to which they are indifferent.
"""

import argparse

import numpy as np
import polars as pl
from common import print_table

from viatrace import road
from viatrace.road.choice import hold_out
from viatrace.road.choice.metrics import r_squared
from viatrace.road.network import build_network
from viatrace.road.simulation.preferences import draw_routes

PLANTED = {"time_min": -3.0, "delay_min": -4.5, "links": -0.4, "left_turn": -0.9, "u_turn": -5.0}
BRIDGE = "Market Bridge"
RERUNS = 10  # of every driver, so that the true change in flow is not mostly chance


def noisy_city(seed):
    network = road.read_network(road.demo_city(seed))
    noise = np.random.default_rng(seed).normal(size=len(network))
    return build_network(network.links.with_columns(noise=noise), network.bans())


def true_routes(fleet):
    departures = fleet.gps.group_by("trip_id").agg(depart=pl.col("time").min())
    return fleet.truth.select("trip_id", "link_id").join(
        departures, "trip_id", maintain_order="left"
    )


def recovery(model):
    """Each planted coefficient's ratio to that of time, and how far that is from the truth."""
    found = dict(model.coefficients["feature", "coefficient"].iter_rows())
    for name in [name for name in PLANTED if name != "time_min"]:
        ratio = found[name] / found["time_min"]
        yield f"{ratio:.3f} ({ratio / (PLANTED[name] / PLANTED['time_min']) - 1:+.0%})"


def driven_flows(network, trips, speeds, seed):
    """The flow on each link when the simulated drivers make the trips on this network."""
    trips = pl.concat([trips] * RERUNS)
    ends = (network.index_of(trips[name]) for name in ("origin_link", "destination_link"))
    kmh = network.links.select("link_id").join(speeds, "link_id", maintain_order="left")
    kmh = kmh["speed_kmh"].list.to_array(24).to_numpy().T
    routes = draw_routes(network, PLANTED, *ends, trips["depart"].dt.hour().to_numpy(), kmh, seed)
    flow = routes.link_counts(len(network)) / RERUNS
    return network.links.select("link_id", flow=flow)


def closure(network, models, test, traffic, seed):
    """R² of each model's change in flow when the bridge closes."""
    is_bridge = pl.col("name").eq_missing(BRIDGE)
    bridge = network.links.filter(is_bridge)["link_id"].implode()
    trips = road.predict(next(iter(models.values())), test).routes
    trips = trips.filter(
        ~pl.any_horizontal(pl.col("origin_link", "destination_link").is_in(bridge))
    )
    trips = trips.select("origin_link", "destination_link", "depart")
    speeds = traffic.group_by("link_id").agg(pl.col("speed_kmh").sort_by("period"))
    closed = build_network(network.links.filter(~is_bridge), network.bans())
    before, after = (driven_flows(one, trips, speeds, seed) for one in (network, closed))
    both = before.join(after, "link_id", "left", maintain_order="left").fill_null(0)
    change = (both["flow_right"] - both["flow"]).to_numpy()
    stays_open = ~network.links.select(is_bridge).to_series().to_numpy()
    for name, model in models.items():
        predicted = road.predict(model, trips, close=BRIDGE).flows["change"].to_numpy()
        yield name, f"{r_squared(predicted[stays_open], change[stays_open]):.3f}"


def main(name, trips, seed):
    network = noisy_city(seed)
    drivers = road.Fleet(trips=trips, noise_m=(5, 15), stops=0.1)
    fleet = road.simulate(network, drivers, preferences=PLANTED, seed=seed)
    true_train, true_test = hold_out(true_routes(fleet), network)
    train, test = hold_out(road.match(fleet.gps.drop("true_link_id"), network), network)
    cases = {
        "True routes and speeds": (true_train, true_test, {"traffic": fleet.traffic}),
        "True routes, no congestion": (true_train, true_test, {}),
        "Matched GPS and its speeds": (train, test, {}),
        "Matched GPS, no congestion": (train, test, {"features": ["static"]}),
    }
    models, rows = {}, []
    for case, (learned, tested, options) in cases.items():
        model = models[case] = road.learn(learned, network, model=name, seed=seed, **options)
        scores = road.score(model, tested).summary["scores"][name]
        has_ratios = "coefficients" in model.tables and "no congestion" not in case
        ratios = list(recovery(model)) if has_ratios else ["–"] * (len(PLANTED) - 1)
        rows.append([case, f"{scores['ed']:.3f}", f"{scores['lp']:.2f}", *ratios])
    planted = [f"`{k}` ({v / PLANTED['time_min']:.3f})" for k, v in list(PLANTED.items())[1:]]
    print_table(["Learned from", "ED", "LP", *planted], rows)

    importance = road.explain(models["True routes and speeds"], true_train).importance
    ranked = importance.select("rank", "feature", pl.col("mean_abs_shap").round(4), "sign")
    print_table(["Rank", "Feature", "Mean absolute SHAP value", "Sign"], ranked.rows())

    rerouting = {
        f"`{name}`, from matched GPS": models["Matched GPS and its speeds"],
        "Shortest path": road.learn(train, network, model="shortest"),
    }
    print_table(
        ["Rerouted by", "R² of the change in flow on open links"],
        closure(network, rerouting, test, fleet.traffic, seed),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="mixed")
    parser.add_argument("--trips", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    main(arguments.model, arguments.trips, arguments.seed)
