"""The map is mended where a fleet contradicts it, and not where a few break the rules."""

import polars as pl
import pytest

import viatrace
from tests.road.matching.builders import PLANE, along, match, road, streets, trace
from viatrace.road.network import build_network
from viatrace.road.network.contraflow import reversible, with_contraflow
from viatrace.road.network.profiles import BICYCLE

# A block. Its south side is one-way westwards, in two links; the way round is by the north.
BLOCK = [
    road("west", (-400, 0), (0, 0)),
    road("south1", (100, 0), (0, 0), oneway=True),
    road("south2", (200, 0), (100, 0), oneway=True),
    road("east", (200, 0), (600, 0)),
    road("up", (0, 0), (0, 300)),
    road("north", (0, 300), (200, 300)),
    road("down", (200, 300), (200, 0)),
]
STRAIGHT = [(-380, 0), (580, 0)]
ROUND = [(-380, 0), (0, 0), (0, 300), (200, 300), (200, 0), (580, 0)]
AGAINST = ["south1:r", "south2:r"]


def fleet(*groups):
    """Each group is a line, its number of vehicles, and the trips of each."""
    trips = [
        (line, f"{g}.{vehicle}")
        for g, (line, vehicles, each) in enumerate(groups)
        for vehicle in range(vehicles)
        for _ in range(each)
    ]
    return pl.concat(
        trace(along(*line, step_m=25), 3, 3, k, trip_id=str(k), vehicle_id=vehicle)
        for k, (line, vehicle) in enumerate(trips)
    )


def faults(found):
    columns = ["fault", "mended", "link_id", "trips", "vehicles", "complying_vehicles"]
    return found.map_faults.select(columns).rows()


@pytest.mark.parametrize(
    ("groups", "mended"),
    [
        ([(STRAIGHT, 3, 1)], True),
        ([(STRAIGHT, 6, 1), (ROUND, 4, 1)], True),
        ([(STRAIGHT, 1, 6)], False),  # one scooter
        ([(STRAIGHT, 4, 1), (ROUND, 12, 1)], False),  # most go round
        ([(STRAIGHT, 4, 1), (ROUND, 4, 5)], False),  # and so do most trips
        ([(STRAIGHT, 3, 1), (STRAIGHT[::-1], 40, 1)], False),  # too few of the street's users
    ],
)
def test_a_one_way_is_mended_by_many_vehicles_that_few_go_round(groups, mended):
    network = streets(*BLOCK)
    found = match(fleet(*groups), network)
    _, vehicles, each = groups[0]
    complying = sum(count for line, count, _ in groups if line == ROUND)
    expected = [("one_way", mended, link, vehicles * each, vehicles, complying) for link in AGAINST]
    assert faults(found) == expected
    assert found.summary["trips"]["wrong_way"] == (0 if mended else vehicles * each)
    assert len(viatrace.road.read_network(found)) == len(network) + 2 * mended
    assert ("mended" in [finding.code for finding in found.findings]) == mended


def test_a_lone_offenders_street_stays_one_way_in_predictions(tmp_path):
    network = streets(*BLOCK)
    match(fleet((STRAIGHT, 1, 3), (ROUND, 30, 1)), network).save(tmp_path / "match")
    for given in (network, tmp_path / "match", tmp_path / "match" / "links.parquet"):
        model = viatrace.road.learn(tmp_path / "match", given, model="shortest")
        assert model.summary["tally"]["routes"] == {"used": 30, "wrong_way": 3}
        ends = pl.DataFrame({"origin_link": ["west"], "destination_link": ["east"]})
        routes = viatrace.road.predict(model, ends).routes
        assert routes["links"].to_list() == [["west", "up", "north", "down", "east"]]


TURN = [(-380, 0), (0, 0), (0, 280)]
TWO_WAY = [BLOCK[0], road("south", (0, 0), (200, 0)), *BLOCK[3:]]


def test_a_banned_turn_that_the_fleet_makes_is_mended_for_every_later_command(tmp_path):
    network = streets(*TWO_WAY, bans=[("west", "up"), ("east:r", "down:r")])
    found = match(fleet((TURN, 30, 1), (STRAIGHT, 5, 1)), network)
    assert faults(found) == [("banned_turn", True, "up", 30, 30, 0)]
    assert found.map_faults.select("lon", "lat").row(0) == pytest.approx((PLANE.lon, PLANE.lat))
    assert found.routes["banned_turns"].sum() == 0
    found.save(tmp_path / "match", format="csv")
    viatrace.road.learn(tmp_path / "match", network, model="shortest").save(tmp_path / "model")
    ends = pl.DataFrame({"origin_link": ["west", "east:r"], "destination_link": ["up", "down:r"]})
    for other in (None, network):
        predicted = viatrace.road.predict(tmp_path / "model", ends, network=other)
        mended, banned = predicted.routes["links"].to_list()
        assert mended == ["west", "up"]
        assert banned != ["east:r", "down:r"]
        assert "1 banned turn is allowed" in " ".join(predicted.summary["findings"])


def test_a_ban_that_most_go_round_stands_and_so_does_any_without_mending():
    network = streets(*TWO_WAY, bans=[("west", "up")])
    lawful = [(-380, 0), (200, 0), (200, 300), (20, 300)]
    onward = [(-380, 0), (0, 0), (0, 300), (100, 300)]
    found = match(fleet((onward, 3, 1), ([*lawful[:-1], (0, 300), (0, 200)], 10, 1)), network)
    assert faults(found) == [("banned_turn", False, "up", 3, 3, 10)]
    assert faults(match(fleet((TURN, 5, 1)), network, mend=False))[0][:2] == ("banned_turn", False)


def test_a_place_where_trips_keep_breaking_lacks_a_road():
    network = streets(BLOCK[0], BLOCK[3], road("far", (0, 900), (200, 900)))
    found = match(fleet((STRAIGHT, 2, 1), (STRAIGHT[::-1], 1, 2)), network)
    ((fault, mended, _, trips, vehicles, _),) = faults(found)
    assert (fault, mended, trips, vehicles) == ("missing_road", False, 4, 3)
    x, y = PLANE.to_metres(*found.map_faults.select("lon", "lat").row(0))
    assert (x, y) == pytest.approx((100, 0), abs=30)
    assert match(fleet((STRAIGHT, 2, 1)), network).map_faults.is_empty()


def test_a_drive_on_which_trips_keep_ending_is_a_place_off_the_network():
    network = streets(BLOCK[0], road("far", (0, 900), (200, 900)))
    drive = [(-380, 0), (-100, 0), (-100, -200)]
    found = match(fleet((drive, 2, 2), (drive[:2], 5, 1)), network)
    assert faults(found)[0] == ("off_network", False, None, 4, 2, None)
    x, y = PLANE.to_metres(*found.map_faults.select("lon", "lat").row(0))
    assert (x, y) == pytest.approx((-100, -125), abs=75)
    assert match(fleet((drive, 2, 1), (drive[:2], 5, 1)), network).map_faults.is_empty()


def test_a_map_with_centroids_and_one_ways_is_matched_and_no_connector_is_reversed():
    zone = [
        road("in", (0, 0), (100, 150), oneway=True, to_centroid=True),
        road("out", (100, 150), (200, 0), oneway=True, to_centroid=False),
    ]
    network = streets(*BLOCK, *zone)
    assert network.links["link_id"][reversible(network)].to_list() == ["south1", "south2"]
    found = match(fleet((STRAIGHT, 3, 1)), network)
    assert found.routes["links"].to_list() == [["west", *AGAINST, "east"]] * 3


def test_a_link_against_a_one_way_has_its_zones_and_its_slope_the_other_way_round():
    uphill = road("up", (0, 0), (100, 0), oneway=True, from_zone="A", to_zone="B", climb_m=5.0)
    riding = build_network(pl.DataFrame(uphill), profile=BICYCLE)
    links = with_contraflow(riding, reversible(riding)).links
    assert links["from_zone", "to_zone", "climb_m"].rows() == [("A", "B", 5), ("B", "A", 0)]
    driving = streets(road("down", (0, 0), (100, 0), oneway=True, grade=-0.05))
    assert with_contraflow(driving, reversible(driving)).links["grade"].to_list() == [-0.05, 0.05]
