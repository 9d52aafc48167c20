from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from tests.rail.builders import at, codes, crossing, service, stop_times, train, write_feed
from tests.report.builders import titles, words_of
from viatrace import InputError, load, rail, report
from viatrace.cli import app
from viatrace.rail.operations import replay as module

TIMES = pl.col("arrival", "departure")
DURATION_H = (pl.col("tap_out") - pl.col("tap_in")).dt.total_seconds() / 3600
# A slow line also joins B to D.
TRAINS = pl.concat([crossing(36), service("N", "BEFGD", 36, first=60)])
USUAL = {"riders": 3000, "capacity": 45, "plan": TRAINS}


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(module, "DRAWN_RIDERS", 0)


@pytest.fixture(scope="module")
def day():
    return rail.simulate(TRAINS, **USUAL)


@pytest.fixture(scope="module")
def run(day):
    return rail.infer(day.taps, TRAINS, capacity=45)


def measure(replayed, name, column="change"):
    return replayed.appraisal.filter(measure=name)[column].item()


def assert_unchanged(replayed):
    for table in replayed.appraisal, replayed.loads, replayed.platforms:
        assert table.height
        assert table.select(pl.all_horizontal(pl.col("change", "low", "high") == 0).all()).item()
    assert set(replayed.journeys["change_s"].drop_nulls()) == {0}
    assert replayed.findings[0].code == "no_change"


def test_the_same_trains_change_nothing_whatever_their_ids_and_order(run):
    assert_unchanged(same := rail.replay(run, TRAINS.reverse()))
    assert measure(same, "refusals", "base") > 100
    assert_unchanged(rail.replay(run, run.trains, capacity=45))
    renamed = rail.replay(run, TRAINS.with_columns(pl.col("train_id") + "x"))
    assert set(renamed.appraisal["change"]) == {0}


def test_a_log_on_another_clock_and_the_trains_recovered_from_it_each_change_nothing(day):
    plan = TRAINS.filter(pl.col("train_id") != "L14").with_columns(TIMES - timedelta(hours=1))
    found = rail.infer(day.taps, plan, capacity=45)
    assert "added" in found.trains["change"].to_list()
    assert_unchanged(given := rail.replay(found, plan))
    assert_unchanged(ran := rail.replay(found, found.trains))
    assert "from_given" in codes(given)
    assert "from_given" not in codes(ran)
    true = day.taps.select(DURATION_H.sum()).item()
    assert measure(ran, "passenger_hours", "base") == pytest.approx(true, rel=0.02)
    assert true < measure(given, "passenger_hours", "base") < 1.15 * true  # it lacks a peak train


def test_a_feed_whose_trains_run_through_is_replayed_from_a_plain_table(tmp_path):
    def clock(minute):
        return f"{7 + minute // 60:02}:{minute % 60:02}:00"

    trips = "".join(f"r,daily,a{k},b{k}\nq,daily,c{k},b{k}\n" for k in range(20))
    calls = "".join(
        stop_times(f"a{k}", "AB", clock(6 * k), clock(6 * k + 3))
        + stop_times(f"c{k}", "BC", clock(6 * k + 5), clock(6 * k + 8))
        for k in range(20)
    )
    feed = write_feed(
        tmp_path / "feed",
        routes="route_id,route_short_name,route_type\nr,Red,1\nq,Blue,1",
        trips="route_id,service_id,trip_id,block_id\n" + trips,
        stop_times=calls,
    )
    found = rail.infer(rail.simulate(feed, riders=400, capacity=500).taps, feed)
    assert found.journeys.filter(origin="A", destination="C")["legs"].mode().item() == 1
    assert_unchanged(rail.replay(found, feed))
    assert_unchanged(ran := rail.replay(found, found.trains))
    assert ran.loads.filter(station="B", line="Red")["load"].sum() > 20


@pytest.mark.parametrize(
    ("trains", "capacity"),
    [
        (TRAINS.filter(~pl.col("train_id").str.contains(r"^L(3|9|15|21|27|33)r?$")), 45),
        (pl.concat([TRAINS, *(train(f"x{k}", "ABXCD", 3150 + 600 * k) for k in range(2))]), 45),
        (TRAINS, 40),
    ],
    ids=["withdrawn", "added", "smaller"],
)
def test_a_change_is_that_of_a_simulation_of_the_same_riders(day, run, trains, capacity):
    after = rail.simulate(trains, **USUAL | {"capacity": capacity})
    both = day.taps.join(after.taps.select("journey_id", after=DURATION_H), "journey_id")
    truth = {
        "passenger_hours": both.select((pl.col("after") - DURATION_H).sum()).item(),
        "refusals": after.loads["left_behind"].sum() - day.loads["left_behind"].sum(),
    }
    replayed = rail.replay(run, trains, capacity=capacity)
    for name, true in truth.items():
        low, high = (measure(replayed, name, end) for end in ("low", "high"))
        assert measure(replayed, name) == pytest.approx(true, rel=0.15) or low < true < high
        assert low * high > 0
    hours = measure(replayed, "passenger_hours")
    parts = ("walking", "waiting", "left_behind", "riding")
    assert sum(measure(replayed, f"{part}_hours") for part in parts) == pytest.approx(hours, 0.01)
    assert replayed.effects["change_h"].sum() == pytest.approx(hours, 0.01)
    assert replayed.loads["load"].max() == capacity
    assert replayed.platforms["refusals"].sum() == pytest.approx(
        measure(replayed, "refusals", "scenario"), 0.001
    )


@pytest.mark.parametrize("shift_s", [-20, 150])
def test_moving_every_train_favours_neither_timetable(run, shift_s):
    moved = TRAINS.with_columns(TIMES + timedelta(seconds=shift_s))
    replayed = rail.replay(run, moved)
    assert abs(measure(replayed, "waiting_hours")) * 3600 / 3000 < 10
    assert replayed.summary["changes"] == ["216 trains altered on lines L, M and N"]


def test_a_slower_hop_costs_its_riders_just_that(day):
    found = rail.infer(day.taps, TRAINS, capacity=5000)
    last = (pl.col("station") == "S") & ~pl.col("train_id").str.ends_with("r")
    slower = TRAINS.with_columns(TIMES + pl.duration(seconds=last * 100))
    journeys = rail.replay(found, slower).journeys
    assert set(journeys.filter(destination="S")["change_s"]) == {100}
    assert set(journeys.filter(pl.col("destination") != "S")["change_s"]) == {0}


def test_riders_of_a_closed_station_are_counted_unless_they_can_walk(run):
    replayed = rail.replay(run, TRAINS, close="c")
    own = (pl.col("origin") == "C") | (pl.col("destination") == "C")
    assert replayed.journeys.select(((pl.col("status") == "unserved") == own).all()).item()
    assert measure(replayed, "unserved_riders") == run.journeys.filter(own).height
    assert replayed.loads.filter(station="C")["boarded"].sum() == 0
    assert abs(measure(replayed, "riding_hours")) < 0.1  # those who are gone save no time
    walk = pl.DataFrame({"station": ["C"], "walk_to": ["X"], "walk_s": [400]})
    walked = rail.replay(run, TRAINS, close=["C"], stations=walk).journeys
    assert set(walked.filter(origin="C", destination="P")["status"]) == {"rerouted"}


def test_riders_go_round_a_closed_stretch(run):
    replayed = rail.replay(run, TRAINS, close=["X to D"], capacity=5000)
    journeys = replayed.journeys
    unserved = journeys.filter(status="unserved")
    assert unserved.select(pl.any_horizontal(pl.col("origin", "destination") == "C").all()).item()
    round_about = journeys.filter(origin="X", destination="D")
    assert set(round_about["status"]) == {"rerouted"}
    assert round_about["change_s"].min() > 0
    assert replayed.loads.filter(station="C")["load"].count() == 0
    assert replayed.loads.filter(line="N")["change"].sum() > 100
    assert "the stretch from X to D closed" in replayed.summary["findings"][0]


def test_riders_leave_a_route_that_is_much_worse(run):
    beyond = pl.col("train_id").str.contains(r"^L\d+$") & pl.col("station").is_in(["C", "D"])
    slowed = TRAINS.with_columns(TIMES + pl.duration(minutes=beyond * 25))
    journeys = rail.replay(run, slowed).journeys.filter(origin="B", destination="D")
    assert "rerouted" in journeys["status"]
    assert journeys["change_s"].mean() < 300


def test_a_skipped_call_is_not_taken_for_a_gap_in_a_log(run):
    skips = TRAINS.filter((pl.col("train_id") != "L9") | (pl.col("station") != "C"))
    call = rail.replay(run, skips).loads.filter(train_id="L9", station="C")
    assert call["load"].item() is None


@pytest.mark.parametrize("demand", [0.5, 1.2, 2.5])
def test_demand_scales_the_riders(run, demand):
    replayed = rail.replay(run, TRAINS, demand=demand, capacity=5000)
    assert measure(replayed, "riders", "scenario") == pytest.approx(3000 * demand, rel=0.03)
    ratio = measure(replayed, "riding_hours", "scenario") / measure(
        replayed, "riding_hours", "base"
    )
    assert ratio == pytest.approx(demand, rel=0.04)
    assert replayed.journeys.height == 3000


def test_a_sample_fills_the_trains_and_every_row_is_kept(day, run):
    taps = day.taps.gather_every(2).with_columns(weight=2)
    odd = taps.head(2).with_columns(
        journey_id=pl.Series(["lost", "quick"]),
        origin=pl.Series(["Atlantis", "A"]),
        destination=pl.lit("D"),
        tap_out=pl.col("tap_in") + timedelta(seconds=30),
    )
    found = rail.infer(pl.concat([taps, odd]), TRAINS, capacity=45)
    sample, whole = (rail.replay(each, TRAINS, capacity=35) for each in (found, run))
    assert measure(sample, "riders", "base") == 3002
    assert measure(sample, "refusals") == pytest.approx(measure(whole, "refusals"), rel=0.4)
    status = dict(sample.journeys.select("journey_id", "status").iter_rows())
    assert (len(status), status["lost"], status["quick"]) == (1502, "unknown_station", "replayed")


def test_a_capacity_that_was_not_stated_is_estimated(day):
    replayed = rail.replay(rail.infer(day.taps, TRAINS), TRAINS, demand=1.1)
    assert replayed.summary["estimated"]["capacity"]["L"] == pytest.approx(45, rel=0.1)
    assert "estimated_capacity" in codes(replayed)


def test_days_are_replayed_apart_though_ids_repeat(day, run):
    def twice(frame, times):
        return pl.concat([frame, frame.with_columns(times + timedelta(days=1))])

    taps, trains = twice(day.taps, pl.col("tap_in", "tap_out")), twice(TRAINS, TIMES)
    found = rail.infer(taps, trains, capacity=45)
    fewer = trains.filter((pl.col("train_id") != "L12") | (pl.col("arrival") < at(80_000)))
    replayed = rail.replay(found, fewer)
    first, second = replayed.journeys.head(3000), replayed.journeys.tail(3000)
    assert first["change_s"].abs().sum() == 0 < second["change_s"].sum()
    assert replayed.summary["changes"] == ["1 train withdrawn on line L"]
    assert_frame_equal(rail.replay(found, fewer, workers=1).appraisal, replayed.appraisal)
    with pytest.raises(InputError, match="2025-03-25"):
        rail.replay(found, trains.with_columns(TIMES + timedelta(days=7)))
    assert_unchanged(rail.replay(run, TRAINS.with_columns(TIMES + timedelta(days=200))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"demand": 0}, "demand"),
        ({"capacity": -1}, "above 0"),
        ({"close": ["Atlantis"]}, "Atlantis"),
        ({"close": ["A to P"]}, "no train runs between"),
        ({"trains": TRAINS.with_columns(pl.col("station") + "9")}, "none of the run's stations"),
    ],
)
def test_a_bad_scenario_is_named(run, options, message):
    with pytest.raises(InputError, match=message):
        rail.replay(run, **{"trains": TRAINS} | options)


def test_the_command_replays_a_folder_and_reports(run, tmp_path):
    def viatrace(folder, *options, output="out"):
        places = tmp_path / folder, tmp_path / "run" / "trains.csv", "-o", tmp_path / output
        return CliRunner().invoke(app, ["rail", "replay", *map(str, places), *options])

    run.save(tmp_path / "run", format="csv")
    assert "Nothing was changed" in viatrace("run").output
    assert viatrace("run", "--close", "C", "--close", "P..X", "--demand", "1.2").exit_code == 0
    page = report.html(load(tmp_path / "out"))
    assert "20% more riders; C closed; the stretch from P to X closed" in words_of(page)
    assert {"When time is gained and lost", "Before and after"} <= set(titles(page))
    assert viatrace("run", output="run").exit_code == 2
    assert load(tmp_path / "run").kind == "rail"
    replace(run, parts={}).save(tmp_path / "old")
    assert "rail run` again" in " ".join(viatrace("old").output.split())
