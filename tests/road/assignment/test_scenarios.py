from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import shapely

from tests.road.assignment.test_prediction import ALONG_ROW, CORNER, assert_conserved, by_link
from tests.road.choice.builders import PLANTED, changed, drive, ends_of, streets
from viatrace import InputError, load
from viatrace.road.assignment.prediction import predict
from viatrace.road.choice import learn
from viatrace.road.choice.folder import pack_model, working_model
from viatrace.road.choice.mdp import build_mdp
from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.road.network import build_network
from viatrace.road.network.contraflow import links_with_contraflow
from viatrace.road.routing.routes import Trips

BRIDGE = ["2.2-3.2", "3.2-2.2"]
BAN = {"from": "1.2-2.2", "to": "2.2-3.2"}


@pytest.fixture(scope="module")
def trips(driven):
    """Trips that begin and end off the bridge."""
    return ends_of(driven).filter(~pl.any_horizontal(pl.col("^.*_link$").is_in(BRIDGE))).head(150)


def changes(result, column="change"):
    return dict(result.appraisal["measure", column].iter_rows())


def said(result, code):
    return next(finding.text for finding in result.findings if finding.code == code)


def assert_unmoved(result):
    assert result.flows["change"].abs().max() == 0
    assert result.appraisal.select(pl.col("change", "low", "high").abs().max()).row(0) == (0, 0, 0)
    assert "changes nothing" in said(result, "appraisal")


def test_no_change_in_is_no_change_out(fitted, town, trips, tmp_path):
    (tmp_path / "empty.toml").write_text("# nothing yet\n")
    assert_unmoved(predict(fitted("mixed"), trips, scenario=tmp_path / "empty.toml"))
    kmh = by_link(town.links, "speed_kmh")["2.2-3.2"]
    same = {"change": [{"links": BRIDGE, "speed_kmh": kmh, "toll": 0}], "allow": [BAN]}
    result = predict(fitted("mixed"), trips, scenario=same)
    assert_unmoved(result)
    assert [finding.code for finding in result.findings].count("idle_edit") == 2


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_a_copy_of_a_matchs_links_keeps_its_bans_and_its_junctions(town, tmp_path, format):
    # A bollard parts 1.1 from its twin on the same spot, and only a breach drove 4.4-3.4:r.
    links = town.links.filter(pl.col("link_id") != "3.4-4.4").with_columns(
        pl.when(pl.col("source_id").is_in(["1.1-1.2", "1.2-1.1"]))
        .then(pl.col(end).replace("1.1", "bollard"))
        .otherwise(end)
        .alias(end)
        for end in ("from_node", "to_node")
    )
    network = build_network(links, pl.DataFrame({"from_link": BAN["from"], "to_link": BAN["to"]}))
    routes = drive(network, 200)
    model = learn(routes, network, model="rlogit")
    copy = links_with_contraflow(network, network.index_of(pl.Series(["4.4-3.4"])))
    copy = copy.with_columns(wrong_way=pl.col("against_link_id").is_not_null(), trips=7)
    if format == "csv":
        text = shapely.to_wkt(shapely.from_wkb(copy["geometry"].to_numpy()), rounding_precision=6)
        copy.with_columns(geometry=pl.Series(text)).write_csv(tmp_path / "links.csv")
    else:
        copy.write_parquet(tmp_path / "links.parquet")
    assert_unmoved(predict(model, ends_of(routes), network=tmp_path / f"links.{format}"))


def test_the_headline_counts_the_users_of_a_closed_bridge_and_what_each_loses():
    # The only other way is 3 km longer. Many more trips go nowhere near either.
    nodes = {"W": (-200, 0), "A": (0, 0), "B": (400, 0), "E": (600, 0), "X": (-400, 0)}
    nodes |= {"C": (0, 1500), "D": (400, 1500)}
    roads = [tuple(road) for road in ("AB", "XW", "WA", "BE", "AC", "CD", "DB")]
    river = streets(nodes, roads, name=pl.Series((["Old Bridge"] + [None] * 6) * 2))
    model = learn(drive(river, 300), river, model="rlogit")
    trips = pl.DataFrame(
        {"origin_link": ["W-A", "X-W"], "destination_link": ["B-E", "W-A"], "trips": [41, 900]}
    )
    result = predict(model, trips, close="Old Bridge")
    assert changes(result) == pytest.approx(
        {"vehicle_hours": 41 * 3 / 40, "vehicle_km": 41 * 3, "affected_trips": 41}
        | {"unserved_trips": 0, "revenue": 0},
        rel=0.02,
    )
    assert result.findings[0].text.startswith("Closing Old Bridge adds 3.1 vehicle-hours")
    assert "It affects 41 trips, by +4.5 min and +3.0" in result.findings[0].text


@pytest.mark.parametrize("name", ["mixed", "psl"])
@pytest.mark.parametrize("scenario", [{"close": [{"links": BRIDGE}]}, {"ban": [BAN]}])
def test_the_appraisal_agrees_with_the_tables_and_with_drawn_routes(
    fitted, town, trips, name, scenario
):
    result = predict(fitted(name), trips, scenario=scenario)
    change, flows = changes(result), result.flows
    assert_conserved(town, result)
    assert change["vehicle_hours"] == pytest.approx(
        result.routes["detour_s"].sum() / 3600, abs=1e-5
    )
    assert change["vehicle_km"] == pytest.approx(
        flows["change"].dot(town.links["length_m"]) / 1e3, abs=1e-3
    )
    _, choice, city = working_model(fitted(name))
    ends = (town.index_of(trips[f"{end}_link"]).repeat(200) for end in ("origin", "destination"))
    drawn = choice.sample(
        city.mdp, Trips(*ends, np.zeros(200 * len(trips))), np.random.default_rng(0)
    )
    text = drawn.lists(town.links["link_id"]).list.join(" ")
    uses = text.str.contains_any(BRIDGE if "close" in scenario else [" ".join(BAN.values())])
    assert change["affected_trips"] == pytest.approx(
        uses.sum() / 200, rel=0.06 if name == "mixed" else 0.2
    )
    assert result.appraisal["low"].is_null().all() == (name == "psl")


def test_the_interval_is_that_of_solving_again_under_drawn_coefficients(town, driven, trips):
    model = learn(driven, town, model="rlogit", features=list(PLANTED))
    scenario = {"value_of_time": 60, "change": [{"links": BRIDGE, "toll": 0.2}]}
    scenario |= {"close": [{"links": "2.3-3.3"}]}
    result, working = predict(model, trips, scenario=scenario), working_model(model)
    size = len(working.city.features)
    covariance = model.covariance["covariance"].to_numpy().reshape(size, size)
    # One draw along each axis of the covariance adds up to its variance.
    spreads, axes = np.linalg.eigh(covariance)
    variance = 0
    for step in (axes * np.sqrt(spreads.clip(0))).T:
        choice = replace(working.choice, coefficients=working.choice.coefficients + 0.05 * step)
        other = predict(
            pack_model(working._replace(choice=choice), {"files": []}), trips, scenario=scenario
        )
        variance += ((other.appraisal["change"] - result.appraisal["change"]) / 0.05) ** 2
    margin = (result.appraisal["high"] - result.appraisal["change"]).to_numpy()
    assert margin[[0, 1, 2, 4]].min() > 0
    np.testing.assert_allclose(margin, 1.645 * variance.sqrt(), rtol=0.03)


def test_a_few_wanderers_do_not_blow_up_the_interval(town, driven, trips):
    model = learn(driven, town, model="rlogit", features=list(PLANTED))
    working, share = working_model(model), np.array([0.9, 0.1])
    usual = dict(zip(working.city.mdp.features.names, working.choice.coefficients[0], strict=True))
    wandering = dict.fromkeys(usual, 0.0) | {"links": -0.97, "u_turn": -3.0}
    classes = np.array([list(usual.values()), list(wandering.values())])
    choice = replace(working.choice, coefficients=classes, share=share)
    assert choice.converges(working.city.mdp)
    plain, mixed = (
        predict(of, trips, close=BRIDGE).appraisal.row(0, named=True)
        for of in (model, pack_model(working._replace(choice=choice), {"files": []}))
    )
    assert 0 < mixed["high"] - mixed["low"] < 2 * (plain["high"] - plain["low"])


def test_a_sample_of_many_trips_gives_the_same_change_and_a_like_interval(
    fitted, driven, monkeypatch
):
    trips = ends_of(driven).with_columns(trips=1 + pl.int_range(pl.len()) % 7)
    every = predict(fitted(), trips, close=BRIDGE).appraisal
    monkeypatch.setattr("viatrace.road.assignment.scenarios.comparison.SLOPE_LEGS", 300)
    sampled = predict(fitted(), trips, close=BRIDGE).appraisal
    assert sampled["change"].equals(every["change"])
    ratio = ((sampled["high"] - sampled["low"]) / (every["high"] - every["low"]))[:3]
    assert ratio.to_list() == pytest.approx([1, 1, 1], abs=0.25)
    assert (ratio != 1).any()


def test_a_fleets_trips_add_the_doubt_of_a_sample(fitted, trips):
    fleet = trips.with_columns(vehicle_id="trip_id")
    given, sampled = (predict(fitted(), of, close=BRIDGE) for of in (trips, fleet))
    margins = [
        changes(r, "high")["vehicle_km"] - changes(r)["vehicle_km"] for r in (given, sampled)
    ]
    rng, km = np.random.default_rng(0), sampled.routes["detour_m"].to_numpy() / 1000
    bootstrap = rng.choice(km, (4000, len(km))).sum(axis=1).std()
    assert margins[1] == pytest.approx(np.hypot(margins[0], 1.645 * bootstrap), rel=0.05)


@pytest.mark.parametrize("removed", [False, True])
def test_trips_that_end_on_a_closed_street_use_the_next_open_one(fitted, town, driven, removed):
    street = pl.col("name") == "Row 2 Street"
    closed, trips = town.links.filter(street)["link_id"], ends_of(driven).head(200)
    how = {"network": build_network(town.links.filter(~street))} if removed else {"close": closed}
    result = predict(fitted(), trips, **how)
    on_it = trips.select(pl.any_horizontal(pl.col("^.*_link$").is_in(closed.implode()))).to_series()
    assert on_it.sum() > 20
    assert result.routes["status"].unique().to_list() == ["assigned"]
    assert (result.routes["moved_m"] > 0).to_list() == on_it.to_list()
    assert result.routes["moved_m"].max() < 2 * 130  # half a block at either end
    assert result.flows.filter("closed")["flow"].sum() == 0
    assert f"{on_it.sum()} trips start or end on a closed street" in said(result, "moved_ends")


def test_a_trip_that_is_cut_off_is_no_saving(fitted):
    lost = ALONG_ROW.with_columns(destination_link=pl.lit("5.5-4.5"), trips=7)
    result = predict(fitted(), pl.concat([ALONG_ROW, lost], how="vertical_relaxed"), close=CORNER)
    assert changes(result)["unserved_trips"] == 7
    assert changes(result)["vehicle_km"] == pytest.approx(0, abs=0.01)
    assert said(result, "unserved").startswith("7 trips can no longer be made")


def test_a_toll_costs_what_its_minutes_do_in_its_own_hours(fitted, town):
    hours = pl.DataFrame({"depart": ["08:20", "14:00"]})
    trips, toll = ALONG_ROW.join(hours, how="cross"), {"links": "2.2-3.2", "toll": 0.05}
    tolled = predict(
        fitted(), trips, scenario={"value_of_time": 12, "change": [toll | {"hours": 8}]}
    )
    link = town.links["link_id"].index_of("2.2-3.2")
    kmh = 3.6 * town.graph.length_m[link] / (town.graph.free_s[link] + 15)
    slow = pl.DataFrame({"link_id": ["2.2-3.2"], "period": ["8"], "speed_kmh": [kmh]})
    slowed = predict(fitted(), trips, traffic=slow)
    np.testing.assert_allclose(tolled.flows["flow"], slowed.flows["flow"], atol=1e-4)
    assert tolled.flows["change"][link] < -5
    assert tolled.routes["affected"][1] == tolled.routes["detour_m"][1] == 0
    in_the_peak = tolled.flows["flow"][link] - tolled.flows["base_flow"][link] / 2
    assert changes(tolled)["revenue"] == pytest.approx(0.05 * in_the_peak, abs=1e-4)
    with pytest.raises(InputError, match="no time of departure"):
        predict(fitted(), ALONG_ROW, scenario={"close": [{"links": BRIDGE, "hours": 8}]})


def test_each_class_weighs_a_toll_by_its_own_value_of_time(fitted):
    classes = pl.DataFrame({"class": ["rich", "poor"], "value_of_time": [10_000.0, 1.0]})
    scenario = {"change": [{"links": "2.2-3.2", "toll": 1}]}
    flows = predict(fitted(), ALONG_ROW.join(classes, how="cross"), scenario=scenario).flows
    assert by_link(flows)["2.2-3.2"] == pytest.approx(
        by_link(flows, "base_flow")["2.2-3.2"] / 2, rel=0.03
    )


def test_a_toll_in_another_network_is_priced_or_refused(fitted, town):
    toll = pl.when(pl.col("link_id") == "2.2-3.2").then(0.05).otherwise(0.0)
    for columns, message in (
        ({"toll": toll}, "value_of_time"),
        ({"toll_eur": toll}, "name it toll"),
        ({"toll": pl.format("{} EUR", toll)}, "not a plain number"),
    ):
        with pytest.raises(InputError, match=message):
            predict(fitted(), ALONG_ROW, network=changed(town, **columns))
    worth = {"value_of_time": 12}
    mapped = predict(fitted(), ALONG_ROW, network=changed(town, toll=toll), scenario=worth)
    edited = predict(
        fitted(), ALONG_ROW, scenario=worth | {"change": [{"links": "2.2-3.2", "toll": 0.05}]}
    )
    assert mapped.appraisal.equals(edited.appraisal)
    assert changes(mapped)["revenue"] > 0
    assert '"potholes"' in said(
        predict(fitted(), ALONG_ROW, network=changed(town, potholes=toll)), "ignored_columns"
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"toll": 2}, "value_of_time"),
        ({"capacity": 500}, "road assign"),
        ({"lanes": 2}, "road assign"),
    ],
)
def test_an_edit_that_a_prediction_cannot_price_is_refused(fitted, edit, message):
    with pytest.raises(InputError, match=message):
        predict(fitted(), ALONG_ROW, scenario={"change": [{"links": BRIDGE} | edit]})


def test_speeds_and_new_roads_move_traffic_as_the_true_drivers_would(town, driven, trips):
    model = learn(driven, town, model="rlogit", features=list(PLANTED))
    road = {"from_node": "1.1", "to_node": "3.3", "speed_kmh": 60, "id": "X"}
    result = predict(
        model, trips, scenario={"add": [road], "change": [{"links": BRIDGE, "speed_kmh": 10}]}
    )
    assert by_link(result.flows, "base_flow")["X"] == 0 < by_link(result.flows)["X"]
    assert "adding 5" in said(result, "edits")
    assert "setting 10 km/h on 2 links of Row 2 Street" in said(result, "edits")
    links = result.flows["link_id", "geometry"].join(
        town.links.drop("geometry"), "link_id", "left", maintain_order="left"
    )
    edited = build_network(
        links.with_columns(
            pl.col("from_node").fill_null(pl.col("link_id").replace({"X": "1.1", "X:r": "3.3"})),
            pl.col("to_node").fill_null(pl.col("link_id").replace({"X": "3.3", "X:r": "1.1"})),
            speed_kmh=pl.when(pl.col("link_id").is_in(BRIDGE))
            .then(10)
            .otherwise(pl.col("speed_kmh").fill_null(60)),
        )
    )

    def true_flows(network):
        mdp = build_mdp(network)
        weights = np.array([[PLANTED.get(name, 0.0) for name in mdp.features.names]])
        ends = (network.index_of(trips[f"{end}_link"]) for end in ("origin", "destination"))
        return RecursiveLogit(weights, np.ones(1)).flows(mdp, Trips(*ends, np.zeros(len(trips))))

    truth = true_flows(edited) - np.pad(true_flows(town), (0, 2))
    assert np.abs(result.flows["change"].to_numpy() - truth).sum() < 0.1 * np.abs(truth).sum()


def test_a_ban_on_a_turn_that_nobody_makes_draws_no_traffic(town):
    routes = drive(town, 400, preferences=PLANTED | {"exits": -0.5})
    model = learn(routes, town, model="rlogit")
    scenario = {"ban": [{"from": "3.2-4.2", "to": "4.2-4.1"}]}
    result = predict(model, ALONG_ROW, scenario=scenario)
    assert result.flows["change"].abs().max() <= changes(result)["affected_trips"] * 1.1 < 0.5


def test_a_prediction_names_the_links_that_it_overloads(fitted, tmp_path):
    crowd = ALONG_ROW.with_columns(trips=1000)
    result = load(predict(fitted(), crowd, close="2.2-3.2").save(tmp_path, format="csv"))
    over = result.flows.filter(pl.col("flow") > 700)  # a lane of no stated class
    assert set(result.overloaded["link_id"]) == set(over["link_id"]) >= {"0.2-1.2"}
    assert "Row 2 Street (link 0.2-1.2), 1,000 an hour against 700" in said(result, "overloaded")
    assert result.edits["link_ids"].to_list() == [["2.2-3.2"]]
    spread = crowd.join(pl.DataFrame({"depart": ["08:00", "09:00"]}), how="cross")
    assert "overloaded" not in predict(fitted(), spread.with_columns(trips=500)).tables
    peak = crowd.join(pl.DataFrame({"depart": ["07:45", "08:15"]}), how="cross")
    assert "overloaded" in predict(fitted(), peak.with_columns(trips=500)).tables
