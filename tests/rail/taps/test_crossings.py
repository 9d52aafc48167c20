"""Riders who tap out, cross a street, and tap in."""

from datetime import timedelta

import polars as pl
import pytest

from tests.rail.builders import as_single_taps, at, service, time_of, trains_ridden
from viatrace import rail

TRAINS = pl.concat([service("L", "ABC", 30), service("M", "PQR", 30)])
WALK = pl.DataFrame({"station": ["B"], "walk_to": ["Q"], "walk_s": [200]})


def ride(card, name, origin, destination):
    leaves, arrives = time_of(TRAINS, name, origin), time_of(TRAINS, name, destination, "arrival")
    return card, origin, at(leaves - 100), destination, at(arrives + 60)


def rows(*rides):
    columns = ["card_id", "origin", "tap_in", "destination", "tap_out"]
    return pl.DataFrame(list(rides), columns, orient="row")


def single(taps):
    return as_single_taps(taps, "card_id")


@pytest.mark.parametrize("layout", [pl.DataFrame, single])
def test_both_sides_are_one_journey_with_a_change(layout):
    taps = layout(rows(ride("ann", "L2", "A", "B"), ride("ann", "M3", "Q", "R")))
    result = rail.infer(taps, TRAINS, stations=WALK)
    (journey,) = result.journeys.rows(named=True)
    assert [journey[name] for name in ("origin", "destination", "legs")] == ["A", "R", 2]
    assert trains_ridden(result) == {"0": ["L2", "M3"]}
    assert result.legs["leg"].to_list() == [0, 1]
    parts = sum(journey[f"{name}_s"] for name in ("access", "wait", "ride", "transfer", "egress"))
    assert timedelta(seconds=round(parts, 2)) == journey["tap_out"] - journey["tap_in"]
    assert sum(result.summary["tally"]["taps"].values()) == taps.height
    assert layout is not single or set(result.taps["journey_id"]) == {"0"}


@pytest.mark.parametrize(
    ("first", "second", "walk"),
    [
        ("ann", ride("bob", "M3", "Q", "R"), WALK),
        ("0", ride("0", "M3", "Q", "R"), WALK),
        ("ann", ride("ann", "M8", "Q", "R"), WALK),  # after an errand
        ("ann", ride("ann", "M4", "P", "R"), WALK),
        ("ann", ride("ann", "M3", "Q", "R"), WALK.with_columns(inside=True)),
        ("ann", ride("ann", "M3", "Q", "R"), None),
    ],
)
def test_other_journeys_stay_apart(first, second, walk):
    taps = rows(ride(first, "L2", "A", "B"), second)
    assert rail.infer(taps, TRAINS, stations=walk, method="ltrm").journeys.height == 2


def test_a_side_that_fits_no_train_leaves_the_journey_unassigned():
    second = ride("ann", "M3", "Q", "R")
    taps = rows(ride("ann", "L2", "A", "B"), (*second[:4], second[2] + timedelta(seconds=9)))
    result = rail.infer(taps, TRAINS, stations=WALK)
    assert result.journeys.select("status", "legs").rows() == [("no_feasible_train", None)]
    assert result.legs.is_empty()


def test_rows_given_twice_are_joined_once():
    taps = rows(ride("ann", "L2", "A", "B"), ride("ann", "M3", "Q", "R")).with_row_index(
        "journey_id"
    )
    result = rail.infer(taps.vstack(taps), TRAINS, stations=WALK, method="ltrm")
    assert result.summary["tally"]["taps"] == {"duplicate": 2, "assigned": 1, "joined": 1}


def test_simulated_riders_come_back_whole():
    sim = rail.simulate(TRAINS, stations=WALK, riders=1500, capacity=999)
    result = rail.infer(sim.taps, TRAINS, stations=WALK)
    assert sim.taps.height > 1700
    assert result.journeys.height == pytest.approx(1500, abs=10)  # a few linger in the street
    assert result.journeys["tap_in"].is_sorted()
    true, found = trains_ridden(sim), trains_ridden(result)
    assert sum(found.get(journey) == trains for journey, trains in true.items()) > 0.97 * 1500
