"""Runs for a moment, and the live estimate. The history is the shared `morning`."""

import tarfile
from datetime import datetime, time, timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import viatrace
from tests.rail.builders import as_single_taps, at, codes, crossing, journeys, service
from viatrace import rail
from viatrace.errors import InputError
from viatrace.rail.operations.moment import read_now
from viatrace.settings import Settings

NOW = datetime(2025, 3, 18, 8, 20)
CALL = ["train_id", "call"]


@pytest.fixture(scope="module")
def today():
    """Twice the history's riders, going elsewhere, on trains that stray from the plan."""
    options = {"seed": 5, "day_seed": 1, "demand_spread": 0.3, "delay_s": 15, "capacity": 400}
    return rail.simulate(rail.demo_timetable(5), riders=24_000, **options)


@pytest.fixture(scope="module")
def present(today, inferred):
    return viatrace.run_rail(today.taps, today.log, plan=today.plan, history=inferred, now="8:20")


def so_far(taps, now=NOW):
    ends = pl.when(pl.col("tap_out") <= now).then(pl.col("destination", "tap_out"))
    return taps.filter(pl.col("tap_in") <= now).with_columns(ends)


def single(taps):
    return as_single_taps(taps, "04A3F2B1" + pl.col("journey_id"))


def against_truth(loads, today, first, last):
    """The summed error and the bias, as shares of the true load; and how often intervals hold."""
    span = (NOW + timedelta(minutes=m) for m in (first, last))
    true = today.loads.filter(pl.col("departure").is_between(*span)).select(*CALL, true="load")
    both = true.join(loads, CALL, "left").fill_null(0)
    error, total = both["load"] - both["true"], both["true"].sum()
    held = both["true"].is_between(both["low"].round(), both["high"].round()).mean()
    return error.abs().sum() / total, error.sum() / total, held


def test_loads_follow_today_and_not_the_history(present, today, inferred):
    for span, most in ((-10, 0), 0.11), ((0, 15), 0.18):
        error, bias, held = against_truth(present.loads, today, *span)
        assert error < most < 0.3 < against_truth(inferred.loads, today, *span)[0]
        assert abs(bias) < 0.05
        assert 0.85 < held < 0.98
    travelling = so_far(today.taps)["tap_out"].null_count()
    assert present.summary["figures"]["travelling"] == pytest.approx(travelling, rel=0.01)
    there = pl.col("board_time") - pl.duration(seconds="wait_s")
    waiting = today.legs.filter(there <= NOW, pl.col("board_time") > NOW).height
    assert present.queues.filter(forecast=False)["waiting"].sum() == pytest.approx(waiting, rel=0.1)


def test_forecasts_say_so_and_stop_at_half_an_hour(present, tmp_path):
    left = pl.col("departure") + pl.duration(seconds="delay_s")
    assert present.loads.select((pl.col("forecast") == (left > NOW)).all()).item()
    assert timedelta(minutes=28) < present.loads["departure"].max() - NOW <= timedelta(minutes=30)
    assert present.platforms.filter("forecast")["period"].min() == NOW.replace(minute=15)
    assert present.journeys["tap_in"].is_sorted()
    assert "performance" not in present.tables
    assert "were still travelling" in (present.save(tmp_path) / "report.html").read_text()


def test_nothing_after_now_is_used(present, today, inferred):
    times = pl.col("arrival", "departure")
    log = today.log.with_columns(times + pl.duration(minutes=7) * (times > NOW).cast(int))
    later = today.taps.filter(pl.col("tap_in") > NOW).with_columns(origin=pl.lit("Airport"))
    taps = pl.concat([so_far(today.taps), later.head(99)])
    other = rail.infer(taps, log, plan=today.plan, history=inferred, now=NOW)
    for name in "loads", "queues", "platforms":
        assert_frame_equal(getattr(other, name), getattr(present, name))


@pytest.mark.parametrize("layout", [lambda taps: taps, single])
def test_taps_that_end_mid_service_count_those_still_travelling(today, layout, tmp_path):
    log = today.log.filter(pl.col("departure") <= NOW)
    result = rail.infer(layout(so_far(today.taps)), log)
    error, bias, _ = against_truth(result.loads, today, -10, -0.1)
    assert (error < 0.12, abs(bias) < 0.04) == (True, True)
    assert result.loads["departure"].max() <= NOW
    assert not codes(result) & {"recovered", "poor_fit"}
    folder = result.save(tmp_path, format="csv")
    assert not any(b"04A3F2B1" in f.read_bytes() for f in folder.rglob("*") if f.is_file())


def test_methods_are_compared_on_the_journeys_that_have_finished(today):
    taps = so_far(today.taps, NOW - timedelta(minutes=80))
    scores = rail.compare(taps, today.log, today.legs, methods=["network"]).scores
    assert scores["assigned"][0] == pytest.approx(taps["tap_out"].count() / taps.height, abs=0.01)


def test_exits_that_never_come_are_not_riders_still_travelling(today, inferred):
    taps = so_far(today.taps)
    kept = pl.when(pl.int_range(pl.len()) % 10 > 0).then(pl.col("destination", "tap_out"))
    found = rail.Live(inferred, today.plan).update(taps.with_columns(kept), today.log, "8:20")
    assert found.figures["lost_exit_share"] == pytest.approx(0.1, abs=0.02)
    assert found.figures["travelling"] == pytest.approx(taps["tap_out"].null_count(), rel=0.07)
    assert abs(against_truth(found.loads, today, -10, 0)[1]) < 0.05


@pytest.mark.parametrize("layout", ["ids", "no ids", "single"])
def test_live_updates_reach_the_estimate_of_a_whole_run(present, today, inferred, layout):
    live, before = rail.Live(inferred, today.plan), datetime(2025, 3, 18)
    for now in (NOW - timedelta(minutes=m) for m in (7, 3, 0)):
        taps, new = so_far(today.taps, now), pl.max_horizontal("tap_in", "tap_out") > before
        batches = {
            "ids": taps.filter(new),
            "no ids": taps.filter(new).drop("journey_id"),
            "single": single(taps).filter(pl.col("time") > before),
        }
        calls = today.log.filter(pl.col("departure") > before, pl.col("arrival") <= now)
        left = pl.when(pl.col("departure") <= now).then("departure")
        found, before = live.update(batches[layout], calls.with_columns(left), now), now
    assert found.figures["travelling"] == pytest.approx(taps["tap_out"].null_count(), rel=0.01)
    both = found.loads.join(present.loads, CALL)
    assert both.height == found.loads.height
    assert (both["load"] - both["load_right"]).abs().sum() < 0.04 * both["load"].sum()
    with pytest.raises(InputError, match="only moves forward"):
        live.update(now="08:00")


def test_live_counts_a_party_on_one_card_and_a_row_sent_again_once(today, inferred):
    taps = so_far(today.taps).with_columns(card_id="04A3F2B1" + pl.col("journey_id"))
    pairs = pl.concat([taps.drop("journey_id")] * 2)
    live, travelling = rail.Live(inferred), 2 * taps["tap_out"].null_count()
    for _ in range(2):
        found = live.update(pairs, today.log, NOW).figures["travelling"]
        assert found == pytest.approx(travelling, rel=0.01)


@pytest.mark.parametrize("export", ["no cards", "dashes", "date apart"])
def test_live_reads_taps_as_a_run_does(today, inferred, export):
    late = pl.col(pl.Datetime) + pl.duration(hours=15, minutes=50)  # now is just after midnight
    ends = pl.col("tap_in", "tap_out")
    taps = so_far(today.taps).drop("journey_id").with_columns(ends.dt.truncate("1m"))
    taps, log = taps.with_columns(late), today.log.with_columns(late)
    written = {
        "no cards": [pl.lit("unknown").alias("card_id")],
        "dashes": [pl.col("destination").fill_null("-")],
        "date apart": [pl.col("tap_in").dt.date().alias("date"), ends.dt.strftime("%T")],
    }
    found, plain = (
        rail.Live(inferred).update(each, log, "2025-03-19 00:10")
        for each in (taps.with_columns(written[export]), taps)
    )
    assert "left_out" not in codes(found)
    assert found.figures == pytest.approx(plain.figures)
    assert_frame_equal(found.loads, plain.loads)


def test_live_forecasts_from_the_history_before_any_tap_or_train(inferred):
    live = rail.Live(inferred, date="2025-03-19")
    found, usual = (
        live.update(now="06:20"),
        inferred.journeys["tap_in"] < datetime(2025, 3, 18, 6, 50),
    )
    assert found.now == datetime(2025, 3, 19, 6, 20)
    assert found.figures["entering"] == pytest.approx(usual.sum(), rel=0.15)
    assert found.figures["travelling"] == 0
    assert live.update(now="23:00").loads.is_empty()
    assert live.update(now="2025-03-20 06:20").figures["entering"] == found.figures["entering"]


def _few_riders(trains, now, **options):
    taps = journeys(("A", 100, "C", 700), ("A", 1_150, "D", 4_000))
    result = rail.infer(taps, trains, now=at(now), **options)
    return {
        (t, s): (d - at(0)).seconds
        for t, s, d in result.trains["train_id", "station", "departure"].rows()
    }


def test_a_late_train_stays_late_and_a_held_one_holds_those_behind():
    plan = service("L", "ABCDEF", both_ways=False)
    due = {
        (t, s): (d - at(0)).seconds for t, s, d in plan["train_id", "station", "departure"].rows()
    }
    times = pl.col("arrival", "departure")
    late = plan.with_columns(
        times + pl.duration(seconds=100) * (pl.col("train_id") == "L4").cast(int)
    )
    found = _few_riders(late, 1_500, plan=plan)
    assert (found["L4", "F"], found["L5", "F"]) == (due["L4", "F"] + 100, due["L5", "F"])

    stuck = (pl.col("train_id").is_in(["L4", "L5", "L6"])) & (times > at(due["L4", "B"] - 5))
    found = _few_riders(
        plan.with_columns(times + pl.duration(hours=1) * stuck.cast(int)), 1_750, plan=plan
    )
    assert 1_750 < found["L4", "B"] < 1_750 + 301
    assert found["L4", "F"] + 60 < found["L5", "F"] < found["L6", "F"] - 60


@pytest.mark.parametrize("times", [["departure"], ["arrival", "departure"]])
@pytest.mark.parametrize("of_history", [False, True])
def test_a_past_hold_is_not_forecast_again(times, of_history):
    plan = service("L", "ABCD", count=12, headway_s=900, both_ways=False)
    name = "L8" if of_history else "L5"
    later = (pl.col("train_id") == name) & (pl.col("station") > "B")
    held = (pl.col("train_id") == name) & (pl.col("station") == "B")
    log = plan.with_columns(
        pl.col(each) + pl.duration(seconds=300) * (later | held & (each in times)).cast(int)
        for each in ("arrival", "departure")
    )
    options = {"history": rail.infer(journeys(("A", -60, "C", 330)), log)} if of_history else {}
    found = _few_riders(log, 5_350, **options)
    trains = [train for (train, station), s in found.items() if station == "A" and s > 5_350]
    assert {found[train, "D"] - found[train, "A"] for train in trains} == {450}


def test_a_planned_train_does_not_wait_for_its_namesake_on_another_line():
    plan = crossing().with_columns(pl.col("train_id").str.slice(1))
    taps = journeys(("A", 100, "C", 700), ("A", 1_150, "D", 4_000))
    ran = rail.infer(taps, plan, plan=plan, now=at(1_550)).trains
    calls = ["train_id", "line", "station", "arrival"]
    assert sorted(ran[calls].rows()) == sorted(plan[calls].rows())


def test_with_no_plan_trains_go_on_at_the_latest_headway():
    log = service("L", "ABCD", count=9, both_ways=False)
    found = _few_riders(log, 2_500)
    assert found["L8", "D"] == 2_400 + 13 * 4 + 450
    starts = sorted(s for (train, station), s in found.items() if station == "A" and s > 2_500)
    assert starts[1] - starts[0] == pytest.approx(300, abs=30)


@pytest.mark.parametrize(
    ("spelled", "hours"),
    [("8:30", 8.5), ("08:30:00", 8.5), ("8:30 pm", 20.5), (time(8, 30), 8.5), ("00:30", 24.5),
     ("24:30", 24.5), ("1970-01-03 08:30", 56.5), (datetime(1970, 1, 3, 8, 30), 56.5)],
)  # fmt: skip
def test_now_as_people_write_it(spelled, hours):
    assert read_now(spelled, None, Settings())[0] == hours * 3_600


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"now": "soon"}, "is not a time"), ({"now": "8"}, "is not a time"), ({}, "needs its time"),
     ({"now": "7:20"}, "of the same network"),
     ({"now": "7:20", "method": "aema"}, "Only the network method")],
)  # fmt: skip
def test_refusals_name_their_cause(inferred, options, cause):
    with pytest.raises(InputError, match=cause):
        rail.infer(journeys(("A", 100, "C", 700)), service("L", "ABC"), history=inferred, **options)


def test_now_before_any_tap_is_refused(today, inferred):
    with pytest.raises(InputError, match="nobody has entered"):
        rail.infer(today.taps.head(9), today.log, history=inferred, now="05:50")


def test_a_history_keeps_the_offset_of_one_direction(morning, today):
    one_way = pl.col("train_id").str.contains(r"^R\d*[13579]$").cast(int)
    early = pl.col("arrival", "departure") - pl.duration(seconds=100) * one_way
    history = rail.infer(morning.taps, morning.trains.with_columns(early))
    result = rail.infer(today.taps, today.log.with_columns(early), history=history, now=NOW)
    for each in history, result:
        assert each.summary["estimated"]["line_offsets_s"] == {"Red towards Harbour": 100}
    assert "recovered" not in codes(result)


def test_a_history_of_format_1_and_another_day_type_serves_with_a_caveat(today, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "released/version_1.tar.xz") as archive:
        archive.extractall(tmp_path, [m for m in archive if "rail/" in m.name], filter="data")
    saturday = pl.col(pl.Datetime) + pl.duration(days=4)
    taps, log = (table.with_columns(saturday) for table in (today.taps, today.log))
    result = rail.infer(taps, log, history=tmp_path / "rail", now="08:20")
    assert {"other_day_type", "no_plan"} <= codes(result)
    assert against_truth(result.loads, today, -10, 0)[0] < 0.12


def test_calls_after_now_are_not_counted_as_another_day_s(present, today):
    later = (today.log["arrival"] > NOW).sum()
    expected = {"used": today.log.height - later, "after_now": later}
    assert present.summary["tally"]["trains"] == expected
