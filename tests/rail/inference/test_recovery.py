"""The trains that ran are found from the taps, and nothing is found that did not happen."""

from datetime import time
from itertools import product

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.rail.builders import said, service, trains_ridden
from viatrace import rail
from viatrace.rail.inference.network.recovery import paths
from viatrace.rail.inference.network.recovery.exits import TICK_S

PLAN = service("L", "ABCDEFGHIJ", count=44, headway_s=240)


def day(*disruptions, riders=14_000, **options):
    rows = pl.DataFrame([{"towards": "J", **row} for row in disruptions])
    return rail.simulate(PLAN, riders=riders, disruptions=rows, seed=3, **options)


def changed(result, change):
    return result.trains.filter(change=change)["train_id"].unique().sort().to_list()


def share_right(result, sim, riders=None):
    true, found = trains_ridden(sim), trains_ridden(result)
    return np.mean([found.get(k) == true[k] for k in (true if riders is None else riders)])


@pytest.fixture(scope="module")
def incident():
    sim = day(
        {"kind": "hold", "station": "D", "start": "08:00", "end": "08:14"},
        {"kind": "cancel", "train_id": "L30"},
        {"kind": "short_turn", "train_id": "L25", "station": "F"},
    )
    return sim, rail.infer(sim.taps, sim.plan)


def test_a_hold_a_cancellation_and_a_short_turn_are_found_from_the_plan(incident):
    sim, result = incident
    both = result.trains.join(sim.trains, on=["train_id", "station"], how="left")
    assert (both["arrival"].is_null() == both["arrival_right"].is_null()).all()
    late = both.filter(pl.col("arrival_right") != pl.col("given_arrival"))
    assert ((late["arrival"] - late["arrival_right"]).dt.total_seconds().abs() < 30).mean() > 0.9
    assert (changed(result, "cancelled"), changed(result, "turned_short")) == (["L30"], ["L25"])
    assert "L30" not in result.loads["train_id"]
    assert share_right(result, sim) > 0.95
    assert set(result.fit["status"]) >= {"fits", "recovered"}
    assert "doubtful" not in result.fit["status"]


def test_the_hold_is_told_with_its_place_and_length(incident):
    hold = said(incident[1])["held"]
    assert (hold.role, hold.figures["station"], hold.figures["towards"]) == ("headline", "D", "J")
    assert hold.figures["minutes"] == pytest.approx(14, abs=4)


def test_waits_are_also_filed_by_when_riders_came(incident):
    sim, result = incident
    came = pl.col("board_time") - pl.duration(seconds="wait_s")
    true = sim.legs.filter(
        came.dt.time().is_between(time(8), time(8, 15)),
        pl.col("alight_station") > "E",
        board_station="E",
    )
    row = result.platforms.filter(pl.col("period").dt.time() == time(8), station="E", towards="J")
    assert row["arrivals_wait_s"].item() == pytest.approx(true["wait_s"].mean(), rel=0.2)
    assert row["arrivals_wait_s"].item() > 2 * (row["mean_wait_s"].item() or 0)


def test_its_own_trains_table_asks_for_no_more_change(incident):
    sim, result = incident
    again = rail.infer(sim.taps, result.trains)
    assert again.summary["figures"]["trains_changed"]["any"] == 0
    assert again.loads.height == result.loads.height


def test_a_train_missing_from_the_log_is_added():
    sim = day({"kind": "unlogged", "train_id": "L20"})
    result = rail.infer(sim.taps, sim.log)
    assert result.trains.filter(source="recovered")["train_id"].unique().to_list() == [
        "recovered-1"
    ]
    riders, found = sim.legs.filter(train_id="L20")["journey_id"], trains_ridden(result)
    assert np.mean([found.get(k) == ["recovered-1"] for k in riders]) > 0.9


def test_the_lost_end_of_a_logged_train_is_put_back():
    sim = day({"kind": "unlogged", "train_id": "L20"})
    log = sim.trains.filter((pl.col("train_id") != "L20") | (pl.col("station") <= "E"))
    result = rail.infer(sim.taps, log)
    assert result.trains.filter(change="extended")["station"].to_list() == list("FGHIJ")
    assert not result.legs["tipped_out"].any()


def test_riders_are_tipped_out_and_board_again():
    sim = day({"kind": "short_turn", "train_id": "L20", "station": "E"}, capacity=999)
    result = rail.infer(sim.taps, sim.trains)
    tipped = sim.legs.filter("tipped_out")["journey_id"]
    assert share_right(result, sim, tipped) > 0.9
    ends = result.legs.filter("tipped_out").select("train_id", "alight_station").unique()
    assert ends.rows() == [("L20", "E")]
    assert (
        result.journeys.filter(pl.col("journey_id").is_in(tipped.implode()))["probability"].mean()
        < 0.97
    )


def test_a_closed_station_is_skipped():
    sim = day({"kind": "skip", "station": "F", "start": "08:00", "end": "08:45"})
    found = rail.infer(sim.taps, sim.plan).trains.filter(change="skipped")
    assert set(found["station"]) == {"F"}
    assert len(set(found["train_id"]) ^ set(sim.disruptions["train_id"])) <= 2


def test_bunching_is_followed():
    sim = day({"kind": "bunch", "start": "07:50", "end": "08:20"})
    result = rail.infer(sim.taps, sim.plan)
    assert share_right(result, sim) > 0.96
    assert not changed(result, "added") + changed(result, "cancelled")


def test_a_clean_day_is_left_as_it_is(morning, inferred):
    assert set(inferred.trains["source"]) == {"logged"}
    assert set(inferred.fit["status"]) <= {"fits", "untested"}
    columns = ["train_id", "station", "arrival", "departure"]
    assert_frame_equal(
        *(t.trains.select(columns) for t in (inferred, morning)), check_row_order=False
    )


def test_a_ring_with_few_runs_and_ordinary_delays_is_left_as_it_is():
    sim = rail.simulate(rail.demo_timetable(209), riders=10_000, delay_s=30, seed=209)
    assert rail.infer(sim.taps, sim.plan).summary["figures"]["trains_changed"]["any"] == 0


def test_a_hole_in_the_taps_cancels_nothing(morning):
    taps = morning.taps.filter(~pl.col("tap_in").dt.time().is_between(time(7, 40), time(8, 20)))
    taps = taps.filter(pl.col("tap_out").dt.time() < time(9))
    assert set(rail.infer(taps, morning.trains).trains["source"]) == {"logged"}


@pytest.mark.parametrize("seed", range(5))
def test_the_best_path_is_the_best_of_all(seed):
    rng, calls, ticks = np.random.default_rng(seed), 4, 9
    gains, busy = rng.normal(0, 5, (calls, ticks)), np.zeros((calls, 1), np.int8)
    ends = np.array([0, 3, 3, 3.0])
    duty = paths.Duty(
        np.arange(calls), 1000 + 300.0 * np.arange(calls), ends, ends[::-1].copy(), True
    )
    habits, least_s = paths.Habits(10.0, 3.0), -2 * TICK_S

    def worth(delay_s):
        made = ~np.isnan(delay_s)
        time_s = duty.due_s + np.nan_to_num(delay_s)
        gain = gains[made, ((delay_s[made] - least_s) / TICK_S).astype(int)].sum()
        return gain - paths.path_cost(habits, duty, busy, 0.0, time_s, made)

    every = (
        np.array([np.nan] * first + list(path) + [np.nan] * (calls - first - size))
        for size in range(2, calls + 1)
        for first in range(calls - size + 1)
        for path in product(least_s + TICK_S * np.arange(ticks), repeat=size)
    )
    found = paths.best_path(habits, duty, busy, 0.0, gains, least_s)
    assert worth(found) == pytest.approx(max(map(worth, every)))
