import datetime as dt
import re

import numpy as np
import polars as pl
import pytest

import viatrace
from tests.road.assignment.river_city import CLOSED, DEGREE_M, RiverCity
from viatrace import road
from viatrace.errors import InputError
from viatrace.road.assignment.counts.smoothing import link_ends


def r_squared(found, true):
    return 1 - ((np.asarray(found) - true) ** 2).sum() / ((true - true.mean()) ** 2).sum()


def finding(result, code):
    return next((found for found in result.findings if found.code == code), None)


class Study:
    """The model learns the true routes at the true speeds, which spares the matching."""

    def __init__(self):
        self.city = city = RiverCity(100)
        ids, routes = city.links["link_id"], city.fleet_routes(600)
        self.routes = pl.DataFrame({"trip_id": range(600), "links": [ids[r] for r in routes]})
        ends = {"origin_link": ids[[r[0] for r in routes]]}
        self.trips = pl.DataFrame(ends | {"destination_link": ids[[r[-1] for r in routes]]})
        self.model = road.learn(self.routes, city.links, model="rlogit", traffic=self.speeds())
        self.counts = city.counts(50)

    def speeds(self):
        kmh = self.city.links["speed_kmh"] * self.city.free_s / self.city.base.time_s
        return self.city.links.select("link_id", speed_kmh=kmh, period=8)

    def calibrate(self, counts=None, trips=None, **options):
        trips, counts = (
            (self.trips if trips is None else trips),
            (self.counts if counts is None else counts),
        )
        return road.calibrate(self.model, trips, counts=counts, **options)


@pytest.fixture(scope="module")
def study():
    return Study()


@pytest.fixture(scope="module")
def found(study):
    return study.calibrate()


def test_the_true_solver_agrees_with_its_own_drawn_routes():
    city = RiverCity(101)
    origin, destination = np.unravel_index(city.demand.argmax(), city.demand.shape)
    city.demand = np.zeros_like(city.demand)
    city.demand[origin, destination] = 1
    driven = np.bincount(np.concatenate(city.fleet_routes(2000)), minlength=len(city.tail)) / 2000
    assert driven == pytest.approx(city.load(city.base.time_s, city.closed & False), abs=0.04)


def test_a_lopsided_fleet_becomes_all_traffic(study, found):
    true, flows, counts = study.city.base.flow, found.flows, found.counts
    assert r_squared(flows["flow"], true) > 0.93
    assert pl.Series(true).is_between(flows["low"], flows["high"]).mean() > 0.8
    assert found.demand["trips"].sum() == pytest.approx(study.city.demand.sum(), rel=0.15)
    assert found.summary["trips"] == pytest.approx(found.demand["trips"].sum())
    assert len(found.demand) > 3 * len(study.trips)
    assert counts["geh"].mean() < counts["held_out_geh"].mean() < counts["one_factor_geh"].mean()
    count, flow, geh = counts["count", "flow", "geh"].row(0)
    assert geh == pytest.approx(np.sqrt(2 * (flow - count) ** 2 / (flow + count)))
    assert finding(found, "congestion_settled")


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_assigning_the_folder_gives_its_flows(study, found, tmp_path, format):
    assigned = road.assign(study.model, found.save(tmp_path / "demand", format=format))
    assert assigned.flows["flow"].to_numpy() == pytest.approx(found.flows["flow"], abs=0.5)


def test_a_closure_is_costed_with_the_demands_doubt(study, found):
    city = study.city
    true, result = city.equilibrium(city.closed), road.assign(study.model, found, close=CLOSED)
    assert r_squared(result.flows["change"], true.flow - city.base.flow) > 0.9
    hours = result.appraisal.filter(measure="vehicle_hours").row(0, named=True)
    assert hours["low"] < true.hours - city.base.hours < hours["high"]
    sure = road.assign(study.model, found.demand, close=CLOSED, period="8-9").appraisal
    trips = [
        a.filter(measure="affected_trips").select(pl.col("high") - pl.col("low"))
        for a in (sure, result.appraisal)
    ]
    assert trips[0].item() < trips[1].item()


def test_wrong_counts_are_named_and_move_little(study, found):
    factors = np.ones(50)
    factors[[3, 17, 30]] = 10, 0, 3
    wrong = study.calibrate(study.counts.with_columns(pl.col("count") * factors))
    assert list(wrong.counts.filter(status="contradicts")["count_id"]) == ["4", "18", "31"]
    assert study.counts["link_id"][3] in finding(wrong, "contradicting_counts").text
    assert r_squared(wrong.flows["flow"], found.flows["flow"].to_numpy()) > 0.99


def test_a_held_out_flow_never_saw_its_count(study, found):
    more = study.counts.with_columns(pl.col("count") * np.append(1.15, np.ones(49)))
    before, after = (r.counts.row(0, named=True) for r in (found, study.calibrate(more)))
    assert after["flow"] > 1.02 * before["flow"]
    assert after["held_out_flow"] == pytest.approx(before["held_out_flow"], rel=0.005)


def test_counts_by_place_and_quarter_hour_give_the_same(study, found):
    city, link = study.city, study.counts["link_id"].str.slice(1).cast(int).to_numpy()
    lon, lat = (city.middle[link] + 6).T / DEGREE_M
    bearing = np.degrees(np.arctan2(*(city.xy[city.head] - city.xy[city.tail])[link].T)) % 360
    placed = study.counts.select(pl.col("count") / 4, lon=lon + 10, lat=lat, bearing=bearing)
    quarters = pl.DataFrame({"period": ["08:00", "08:15", "08:30", "08:45"]})
    same = study.calibrate(placed.join(quarters, how="cross", maintain_order="left"))
    assert same.counts["link_id"].equals(study.counts["link_id"])
    assert same.flows["flow"].to_numpy() == pytest.approx(found.flows["flow"], abs=0.01)


def test_two_way_totals_screenlines_and_rows_of_no_use(study):
    city, flow = study.city, study.city.base.flow
    north = np.flatnonzero(city.bridge & (city.head > city.tail))
    south = [
        np.flatnonzero((city.tail == city.head[k]) & (city.head == city.tail[k]))[0] for k in north
    ]
    totals = {"link_id": city.links["link_id"][north], "count": flow[north] + flow[south]}
    river = pl.DataFrame(totals | {"two_way": "yes", "screenline": "river", "period": 8})
    useless = pl.DataFrame({"link_id": ["nowhere", "L1"], "count": [5, None], "period": 8})
    result = study.calibrate(pl.concat([river, study.counts, useless], how="diagonal_relaxed"))
    assert result.counts["other_link_id"][:3].equals(city.links["link_id"][south])
    line = result.screenlines.row(0, named=True)
    assert line["count"] == pytest.approx(flow[city.bridge].sum())
    assert line["flow"] == pytest.approx(result.flows["flow"].filter(city.bridge).sum())
    assert abs(line["held_out_error"]) < 0.1
    assert result.summary["tally"]["counts"] == {"no_count": 1, "unknown_link": 1, "used": 53}


def test_each_period_has_its_own_traffic(study):
    night = study.counts.with_columns(pl.col("count") // 4, period=22)
    both = pl.concat([study.counts, night], how="vertical_relaxed")
    trips = study.trips.with_columns(depart=dt.datetime(2025, 3, 18, 8, 20))
    result = study.calibrate(both, trips)
    by_hour = result.demand.group_by(pl.col("depart").dt.hour()).agg(pl.sum("trips")).sort("depart")
    assert list(by_hour["depart"]) == [8, 22]
    assert by_hour["trips"][1] / by_hour["trips"][0] == pytest.approx(0.25, rel=0.1)
    late = road.assign(study.model, result, period="22-23").flows["flow"]
    assert r_squared(late, study.city.base.flow / 4) > 0.85
    assert (
        study.calibrate(both, trips, period="22-23").summary["tally"]["counts"]["other_period"]
        == 50
    )


@pytest.mark.parametrize("sampled", [False, True])
def test_a_matrix_of_zones_stays_one_and_carries_its_zones(study, tmp_path, sampled):
    city, rng = study.city, np.random.default_rng(0)
    zone = np.eye(16)[((city.middle + 200) // 800).astype(int) @ [4, 1]]
    old = zone.T @ city.demand @ zone * np.outer(np.linspace(0.2, 1, 16), np.ones(16))
    old = rng.poisson(old / 30) if sampled else old
    matrix = pl.DataFrame({"zone": range(16), **{str(k): old[:, k] for k in range(16)}})
    lon, lat = (zone.T @ city.middle / zone.sum(axis=0)[:, None]).T / DEGREE_M
    zones = pl.DataFrame({"zone_id": range(16), "lon": lon + 10, "lat": lat})
    result = study.calibrate(trips=matrix, zones=zones)
    assert (len(result.demand) > np.count_nonzero(old)) == sampled
    assert result.counts["held_out_geh"].mean() < result.counts["one_factor_geh"].mean()
    assigned = road.assign(study.model, result.save(tmp_path / "demand"))
    assert assigned.flows["flow"].to_numpy() == pytest.approx(result.flows["flow"], abs=0.5)
    assert "origin_zone" in viatrace.load(tmp_path / "demand").demand
    # Its zones are stored in WGS 84, whatever the user's other files are in.
    assert road.assign(study.model, result, crs="bd09").flows.equals(assigned.flows)


def test_congestion_in_the_loop_meets_counts_that_free_flow_cannot(study):
    """This model knows no delay, so only the capacities can send traffic round the full bridge."""
    city, ids = RiverCity(100, trips=12_000), study.city.links["link_id"]
    origin, destination = np.nonzero(city.demand)
    trips = pl.DataFrame({"origin_link": ids[origin], "destination_link": ids[destination]})
    trips = trips.with_columns(trips=city.demand[origin, destination] / 3).gather_every(3)
    light = RiverCity(100, trips=100)
    routes = pl.DataFrame(
        {"trip_id": range(600), "links": [ids[r] for r in light.fleet_routes(600)]}
    )
    counts, errors = city.counts(30, error=0).drop("period"), []
    for links in (city.links, city.links.drop("capacity")):
        model = road.learn(
            routes, links, model="rlogit", features="time_min,left_turn,u_turn,links"
        )
        flow = road.calibrate(model, trips, counts=counts).flows["flow"]
        errors.append(1 - r_squared(flow, city.base.flow))
    assert errors[0] < errors[1] / 2


def test_a_days_counts_are_not_taken_for_an_hours(study):
    daily = study.counts.select("link_id", pl.col("count") * 12)
    assert finding(study.calibrate(daily), "congestion_over_capacity")
    twelve = study.calibrate(daily, period=12)
    assert finding(twelve, "congestion_settled")
    closed = road.assign(study.city.links, twelve, close=CLOSED, period="7-9", gap=1e-2)
    assert closed.summary["period"] == "over 12 hours"


def test_links_of_one_vehicle_are_not_shared_however_much_traffic_it_stands_for(study):
    commuter = study.trips.head(20).with_columns(vehicle_id=pl.lit("one"))
    others = pl.concat([study.trips[20]] * 3).with_columns(vehicle_id=pl.Series(list("abc")))
    result = study.calibrate(study.counts.head(8), pl.concat([commuter, others]))
    shared = result.flows.filter("shared")["link_id"]
    assert study.trips["origin_link"][20] in shared
    assert len(shared) < 20
    assigned, predicted = (load(study.model, result) for load in (road.assign, road.predict))
    assert assigned.flows.filter("shared")["link_id"].equals(shared)
    assert predicted.flows.filter("shared")["link_id"].equals(shared)
    overloaded = finding(predicted, "overloaded")
    hidden = [link for link in re.findall(r"link (L\d+)", overloaded.text) if link not in shared]
    assert overloaded.public.count("one link") == len(hidden) > 0


@pytest.mark.parametrize(("periods", "hours"), [(["7-10", "16-19"], 3), (["AM"], 1)])
def test_a_prediction_overloads_what_an_hour_of_the_calibration_would(study, periods, hours):
    counts = study.counts.head(12).select("link_id", pl.col("count") * hours)
    counts = counts.join(pl.DataFrame({"period": periods}), how="cross")
    all_day = pl.datetime(2025, 3, 18, pl.int_range(pl.len()) % 24)
    trips = study.trips.with_columns(depart=all_day) if hours == 1 else study.trips
    result = road.predict(study.model, study.calibrate(counts, trips))
    over = result.overloaded.join(result.flows, "link_id")
    hourly = over["flow"] / hours / len(periods)
    assert over["hourly_flow"].to_numpy() == pytest.approx(hourly, rel=0.05)


def test_one_count_gives_one_factor_and_says_so(study):
    result = study.calibrate(study.counts.head(1))
    assert result.counts["geh"][0] < 0.5
    assert result.counts["held_out_flow"][0] is None
    assert finding(result, "few_counts")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"count": [5, -1]}, "row 2: its count is negative"),
        ({"count": [0, 0]}, "none of its trips passes a count"),
        ({"link_id": ["a", "b"]}, "nor any other is on a link"),
        ({"period": ["AM", "PM"]}, "its periods are AM, PM"),
        ({"period": ["8", None]}, "row 2: its period is blank"),
        ({"period": ["0-24", "8"]}, "row 2: its site was counted for under half"),
        ({"two_way": ["yes", "perhaps"]}, "Give yes or no"),
    ],
)
def test_faulty_counts_are_refused(study, columns, message):
    with pytest.raises(InputError, match=message):
        study.calibrate(pl.DataFrame({"link_id": ["L50", "L90"], "count": [5, 9]} | columns))


def test_a_network_with_no_geometry_is_laid_out_by_its_distances(study):
    drawn = road.read_network(study.city.links)
    bare = road.read_network(
        study.city.links.drop("geometry").with_columns(length_m=drawn.graph.length_m)
    )
    xy = [link_ends(network).mean(axis=0) for network in (drawn, bare)]
    apart = [np.hypot(*(points[:, None] - points).T).ravel() for points in xy]
    assert np.corrcoef(apart)[0, 1] > 0.9
