"""`assign` on a bare network: periods, scenarios, tables, and what it says."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import shapely
from typer.testing import CliRunner

import viatrace
from tests.road.assignment.test_wardrop import flow, pairs, roads
from tests.road.choice.builders import changed, drive, grid
from viatrace import InputError
from viatrace.cli import app
from viatrace.io.omx import read_omx
from viatrace.io.results import Match
from viatrace.road import assign
from viatrace.road.network.capacity import hourly_capacity

FORK = "A-B:60 A-C:40 C-B:40 B-A:60"
PEAK = pairs(("A", "B", 2000.0))


def said(result):
    return {finding.code: finding for finding in result.findings}


def test_capacities_follow_class_and_lanes_unless_stated():
    network = roads(
        FORK,
        road_class=["motorway", "primary", None, "primary"],
        lanes=[None, 3, None, 3],
        capacity=[None, None, 0, 1234],
    )
    assert hourly_capacity(network).tolist() == [4000, 3000, 700, 1234]
    assert "3 of 4 links" in said(assign(network, PEAK))["assumed_capacity"].text


@pytest.mark.parametrize("period", [3, "3", "3h", "7-10", "22:30-01:30"])
def test_three_hours_of_demand_meet_three_hours_of_capacity(period):
    network = roads(FORK, background=100.0)
    one, three = assign(network, PEAK), assign(network, pairs(("A", "B", 6000.0)), period=period)
    assert np.allclose(three.flows["flow", "capacity"], one.flows["flow", "capacity"] * 3)
    assert np.allclose(three.flows["time_s", "saturation"], one.flows["time_s", "saturation"])
    assert "over 3 hours" in said(three)["assigned"].text
    assert "over one hour" in said(one)["assigned"].text


def test_departures_set_the_period():
    starts = [datetime(2025, 3, day, 8) + timedelta(hours=h) for day in (3, 4) for h in (0, 0.5, 9)]
    demand = pairs(*[("A", "B", trips) for trips in [1000.0, 1000.0, 500.0] * 2], depart=starts)
    peak_s = assign(roads(FORK), PEAK).flows["time_s"]
    whole, morning = assign(roads(FORK), demand), assign(roads(FORK), demand, period="8-9")
    assert (whole.summary["hours"], morning.summary["hours"]) == (2.5, 2)
    assert np.allclose([whole.flows["time_s"], morning.flows["time_s"]], peak_s)
    assert said(whole)["busiest_hour"].role == "caveat"
    assert "as if over 2.5 hours, each like their busiest" in said(whole)["assigned"].text
    assert morning.summary["trips"] == {"assigned": 4000, "outside_period": 1000}


def test_a_fleets_routes_are_not_taken_for_all_traffic():
    routes = pl.DataFrame({"trip_id": ["1"], "links": [["A-C", "C-B"]]})
    fleet = assign(roads(FORK), Match({}, {"routes": routes}))
    assert said(fleet)["fleet_only"].role == "caveat"
    assert "fleet_only" not in said(assign(roads(FORK), PEAK))


def test_background_traffic_pushes_the_demand_away():
    network, others = roads(FORK), pl.DataFrame({"link_id": ["A-B"], "flow": [300]})
    alone, crowded = (
        flow(assign(network, PEAK)),
        assign(network, pairs(("A", "B", 1700.0)), background=others),
    )
    assert flow(crowded)["A-B"] == pytest.approx(alone["A-B"] - 300, abs=0.01)
    assert "background_closed" in said(assign(network, PEAK, background=others, close="A-B"))


def test_a_toll_is_priced_or_refused():
    network = roads(FORK, toll=[0.1, 0, 0, 0], alpha=0.0)
    with pytest.raises(InputError, match=r"has tolls.*value_of_time"):
        assign(network, PEAK)
    # The tolled road saves 20 s, which is worth 0.1 at 18 an hour.
    assert [flow(assign(network, PEAK, value_of_time=v))["A-B"] for v in (17, 19)] == [0, 2000]
    scenario = {"value_of_time": 19, "change": [{"links": "A-B", "toll": 0.1}]}
    appraisal = assign(roads(FORK, alpha=0.0), PEAK, scenario=scenario).appraisal
    assert appraisal.filter(measure="revenue")["change"].item() == pytest.approx(200)


def test_an_unconverged_run_opens_by_saying_so():
    found = assign(roads(FORK), PEAK, iterations=1)
    assert (found.findings[0].code, found.findings[0].role) == ("not_converged", "headline")
    assert found.summary["gap"] == found.convergence["gap"].item() > 0.1
    assert not found.summary["converged"]


def test_every_trip_is_accounted_for():
    demand = pairs(("A", "B", 5.0), ("A", "A", 3.0), ("B", "A", 2.0))
    found = assign(roads(FORK), demand, close="B-A")
    assert found.summary["trips"] == {"assigned": 5, "intrazonal": 3, "unreachable": 2}
    change = dict(found.appraisal["measure", "change"].iter_rows())
    assert (change["unserved_trips"], change["vehicle_hours"]) == (2, 0)
    nothing = assign(roads(FORK), demand, close="A-B,A-C,C-B,B-A")
    assert nothing.flows["flow"].sum() == 0


def test_no_change_in_no_change_out():
    found = assign(
        roads(FORK, capacity=700.0), PEAK, scenario={"change": [{"links": "A-B", "capacity": 700}]}
    )
    assert found.flows["change"].abs().max() == 0
    assert found.appraisal["change"].abs().max() == 0


def test_a_ban_affects_those_who_made_the_turn():
    network = roads("A-X:9 X-B:9 A-B:99 X-C:9 D-X:9")
    demand = pairs(("A", "B", 5.0), ("A", "C", 3.0), ("D", "B", 2.0))
    found = assign(network, demand, scenario={"ban": [{"from": "A-X", "to": "X-B"}]})
    assert found.appraisal.filter(measure="affected_trips")["change"].item() == 5
    assert found.turns.filter(pl.col("change") != 0)["to_link", "change"].rows() == [("X-B", -5)]


def test_zones_with_shapes_load_across_their_streets_and_survive_a_closure():
    town = changed(grid(8), capacity=300.0)
    west, south, east, north = shapely.total_bounds(shapely.from_wkb(town.links["geometry"]))
    third = (east - west) / 3
    shapes = [shapely.box(x, south, x + third, north).wkt for x in (west, east - third)]
    zones = pl.DataFrame({"zone_id": ["w", "e"], "geometry": shapes})
    found = assign(town, pairs(("w", "e", 2000.0)), zones=zones, close="Row 3 Street")
    crossing = found.flows.filter(pl.col("link_id").str.contains(r"^3\.\d-4"))
    assert crossing["flow", "base_flow"].sum().row(0) == pytest.approx((2000, 2000))
    assert found.flows["flow"].max() < 600
    assert found.flows.filter("closed")["flow"].sum() == 0


@pytest.mark.parametrize("learned", [False, True])
def test_a_trip_that_stops_short_of_a_closed_street_is_no_silent_saving(learned):
    town = grid()
    given = viatrace.road.learn(drive(town, 100), town, workers=1) if learned else town
    trips = pl.DataFrame({"origin_link": ["0.2-1.2"], "destination_link": ["3.2-4.2"], "trips": 90})
    walks = said(assign(given, trips, close="3.2-4.2"))["moved_ends"]
    half_m = town.links.filter(link_id="3.2-4.2")["length_m"].item() / 2
    assert walks.role == "headline"
    expected = {"trips": 90, "metres": half_m, "hours": 90 * half_m / 1.3 / 3600}
    assert walks.figures == pytest.approx(expected)


def test_one_commuters_links_are_not_marked_shared():
    demand = pairs(*[("A", "C", 1.0)] * 30, vehicle_id=["me"] * 30)
    assert not assign(roads(FORK), demand).flows["shared"].any()


@pytest.mark.parametrize(
    ("network", "demand", "options", "message"),
    [
        ({}, ("A", "Q", 1.0), {}, 'row 1: zone "Q" is not a node'),
        ({}, ("A", "A", 1.0), {}, "no trip leaves its zone"),
        ({"capacity": -1.0}, ("A", "B", 1.0), {}, 'Link "A-B" has the capacity "-1.0"'),
        ({"beta": "steep"}, ("A", "B", 1.0), {}, 'has the beta "steep"'),
        ({}, ("A", "B", 1.0), {"gap": 0}, "gap"),
        ({}, ("A", "B", 1.0), {"period": "rush"}, "period"),
        ({}, ("A", "B", 1.0), {"period": "7-9,16-18"}, "one span"),
    ],
)
def test_faults_are_named(network, demand, options, message):
    with pytest.raises(InputError, match=message):
        assign(roads(FORK, **network), pairs(demand), **options)


def test_the_command_writes_skims_for_every_pair(tmp_path):
    roads(FORK, alpha=0.0).links.write_csv(net := tmp_path / "links.csv")
    pairs(("A", "B", 9.0), ("B", "C", 1.0)).write_csv(trips := tmp_path / "trips.csv")
    done = CliRunner().invoke(
        app, ["road", "assign", str(net), str(trips), "-o", str(tmp_path / "o")]
    )
    assert done.exit_code == 0, done.output
    zones, values = read_omx(tmp_path / "o/skims.omx")
    assert zones.to_list() == list("ABC")
    expected = [[np.nan, 60, 40], [60, np.nan, 100], [100, 40, np.nan]]
    assert np.allclose(values["time_s"], expected, equal_nan=True)
    assert viatrace.load(tmp_path / "o").skims["distance_m"].to_list() == [1000, 2000]


def test_a_column_that_may_hold_capacities_is_named():
    advice = said(assign(roads(FORK, CAP_AM=900.0), PEAK))["supply_unread"]
    assert 'columns={"capacity": "CAP_AM"}' in advice.text
    assert "supply_unread" not in said(assign(roads(FORK, landscape=1.0), PEAK))


def test_a_model_sends_nothing_through_a_centroid():
    town = changed(grid(), to_centroid=pl.col("to_node") == "2.2")
    model = viatrace.road.learn(drive(grid(), 100), grid(), workers=1)
    trips = pl.DataFrame({"origin_link": ["0.2-1.2"], "destination_link": ["3.2-4.2"]})
    for network, passes in ((None, True), (town, False)):
        flows = flow(viatrace.road.predict(model, trips, network=network))
        assert (flows["1.2-2.2"] > 0, flows["3.2-4.2"] >= 1) == (passes, True)
