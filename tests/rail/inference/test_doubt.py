"""No result is surer than its inputs allow."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from tests.rail.builders import at, journeys, said, scores, service
from viatrace import rail
from viatrace.errors import InputError


def overconfidence(sim, taps, trains):
    """Stated less true share right, with each train taken for the true one nearest in time."""
    bins = rail.compare(taps, trains, sim.legs, methods=["network"]).calibration
    return (bins["probability"] - bins["right"]).dot(bins["journeys"]) / bins["journeys"].sum()


@pytest.mark.parametrize("riders", [60, 600])
def test_a_sunday_timetable_on_a_weekday_is_recovered_doubted_or_refused(riders):
    sim = rail.simulate(service("W", "ABCDE", 17, 660), riders=riders, capacity=999, seed=1)
    sunday = service("W", "ABCDE", 12, 900, first=200).with_columns(pl.col("train_id") + "s")
    try:
        result = rail.infer(sim.taps, sunday)
    except InputError as error:
        assert "another day's" in str(error)
        return
    assert {"trains_replaced", "recovered", "poor_fit"} & set(said(result))
    assert overconfidence(sim, sim.taps, sunday) < 0.1


def test_ways_out_that_really_vary_widely_are_no_sign_of_the_wrong_trains():
    trains, rng = service("W", "ABCDEF", 24, 420), np.random.default_rng(0)
    sim = rail.simulate(trains, riders=3000, capacity=999)
    median_s = pl.col("destination").replace_strict(
        dict(zip("ABCDEF", [35, 150, 30] * 2, strict=True))
    )
    walk_s = median_s * pl.Series(np.exp(rng.normal(0, 0.56, sim.taps.height)))
    ends = sim.legs.select("journey_id", "alight_time")
    taps = sim.taps.join(ends, "journey_id").with_columns(
        tap_out=pl.col("alight_time") + pl.duration(seconds=walk_s.round())
    )
    figures = rail.infer(taps.drop("alight_time"), trains).summary["figures"]
    assert figures["trains_changed"]["any"] == 0
    assert figures["explained_share"] > 0.9


def test_a_line_whose_exits_follow_no_trains_is_doubted(morning):
    """Its riders' taps are each moved by up to ten minutes, so no trains could explain them."""
    lines = morning.legs.group_by("journey_id").agg(pl.col("line").last())
    moved = pl.duration(seconds=(pl.col("line") == "Red") * (pl.int_range(pl.len()) * 37 % 600))
    taps = morning.taps.join(lines, on="journey_id", maintain_order="left")
    result = rail.infer(taps.with_columns(pl.col("tap_in", "tap_out") + moved), morning.trains)
    explained = result.fit.filter(pl.col("exits") > 50)
    assert explained.filter(line="Red")["explained"].mean() < 0.6
    assert explained.filter(line="Blue")["explained"].mean() > 0.9
    assert said(result)["poor_fit"].role == "headline"
    assert result.loads.filter(caution="poor_fit")["line"].mode().item() == "Red"
    stated = result.journeys.filter(status="assigned").group_by("line").agg(pl.mean("probability"))
    assert dict(stated.rows())["Red"] < 0.5 < dict(stated.rows())["Blue"]


def test_a_line_that_is_early_all_day_does_not_pass_for_long_ways_out():
    plan = rail.demo_timetable(6)
    sim = rail.simulate(plan, riders=12_000, capacity=9999, delay_s=20, seed=6)
    early = pl.duration(seconds=40 * (pl.col("line") == "Circle"))
    result = rail.infer(sim.taps, plan.with_columns(pl.col("arrival", "departure") - early))
    both = result.trains.join(sim.loads.filter(pl.col("load") > 10), on=["train_id", "call"])
    off_s = (pl.col("departure") - pl.col("departure_right")).dt.total_seconds().median()
    assert both.group_by("line").agg(off_s)["departure"].abs().max() < 20


def test_an_hour_between_the_clocks_is_found_and_named(morning):
    taps = morning.taps.gather_every(4).with_columns(pl.col(pl.Datetime) + timedelta(hours=1))
    result = rail.infer(taps, morning.trains)
    assert "1 hour ahead" in said(result)["clock_hour"].text
    assert result.summary["estimated"]["train_offset_s"] == 3600
    assert result.summary["figures"]["trains_changed"]["any"] == 0


def test_swapped_origins_and_destinations_are_refused(morning):
    taps = morning.taps.gather_every(4).rename({"origin": "destination", "destination": "origin"})
    with pytest.raises(InputError, match="origin and destination swapped"):
        rail.infer(taps, morning.trains)


def test_taps_cut_to_a_quarter_hour_correct_nothing_and_claim_little(morning):
    taps = morning.taps.gather_every(6).with_columns(pl.col(pl.Datetime).dt.truncate("15m"))
    estimated = rail.infer(taps, morning.trains).summary["estimated"]
    assert estimated["tap_steps_s"] == (900, 900)
    assert (estimated["train_offset_s"], estimated["gate_offsets_s"]) == (0, {})
    assert scores(taps, morning.trains, morning.legs)["calibration_error"] < 0.06


def test_taps_cut_to_the_hour_are_refused(morning):
    with pytest.raises(InputError, match="cut to 60 minutes"):
        rail.infer(morning.taps.with_columns(pl.col(pl.Datetime).dt.truncate("1h")), morning.trains)


def test_copies_of_one_journey_are_no_surer_than_one():
    trains, row = service("L", "ABCD", headway_s=150), ("A", 100, "D", 1150)
    one, many = (rail.infer(journeys(*[row] * count), trains) for count in (1, 500))
    assert many.journeys["probability"][0] <= one.journeys["probability"][0] + 0.01 < 0.95
    assert many.summary["estimated"]["train_offset_s"] == 0
    assert many.summary["figures"]["trains_changed"]["any"] == 0


def test_one_pair_of_stations_shows_no_clock_fault(morning):
    pair = morning.taps.group_by("origin", "destination").len().sort("len", "origin").tail(1)
    taps = morning.taps.join(pair, on=["origin", "destination"], how="semi")
    estimated = rail.infer(taps, morning.trains).summary["estimated"]
    assert (estimated["train_offset_s"], estimated["gate_offsets_s"]) == (0, {})


def test_missing_exits_and_trains_that_end_early_are_findings(morning):
    lost = ["Northfield", "Larkspur", "Willow Park", "Airport"]
    taps = morning.taps.gather_every(4).filter(~pl.col("destination").is_in(lost))
    result = rail.infer(taps, morning.trains.filter(pl.col("departure") < at(5400)))
    assert said(result)["no_exits"].figures["stations"] == len(lost)
    assert set(result.loads.filter(caution="few_exits")["line"]) == {"Blue"}
    assert "08:29" <= said(result)["trains_end"].figures["end"][-5:] < "08:50"


def test_short_and_varied_ways_out_are_no_sign_of_wrong_trains():
    sim = rail.simulate(rail.demo_timetable(), riders=2_000, egress_s=15, seed=4)
    longer = pl.duration(seconds=(pl.int_range(pl.len()) % 3 == 0) * 45)
    result = rail.infer(sim.taps.with_columns(pl.col("tap_out") + longer), sim.trains)
    assert result.summary["figures"]["explained_share"] > 0.9
