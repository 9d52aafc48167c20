"""The service against its plan. The truth is the same simulated riders on both sets of trains."""

from datetime import timedelta

import polars as pl
import pytest

from tests.rail.builders import START, at, crossing, lay_out, service
from viatrace import InputError, rail, report, run_rail
from viatrace.rail.operations.lapses import find_lapses, hops_of
from viatrace.rail.operations.verdict import overfull

PLAN = crossing(30)
RIDERS = {"riders": 3_500, "seed": 3, "capacity": 45}
HOLD = {"kind": "hold", "line": "L", "station": "B", "towards": "D"}
HOLD |= {"start": "07:50", "end": "08:05"}
PARTS = ["excess_wait_s", "excess_ride_s", "excess_left_behind_s"]


def lapses(ran, plan=PLAN):
    hops = (hops_of(lay_out(trains)) for trains in (ran, plan))
    first_s = pl.Series([START]).dt.epoch("s").item()
    return find_lapses(*hops, (first_s, first_s + 9_000))


def running(*rows, **options):
    return rail.simulate(PLAN, riders=5, disruptions=pl.DataFrame(rows), **options).trains


def moved(trains, **by):
    return trains.with_columns(pl.col("arrival", "departure") + timedelta(**by))


@pytest.mark.parametrize("kind", ["hold", "cancel", "short_turn", "skip"])
def test_each_kind_of_disruption_is_one_incident_on_its_line(kind):
    found = lapses(running(HOLD | {"kind": kind}, delay_s=10))
    assert found.select("incident", "line", "towards").n_unique() == 1
    assert found.select("line", "towards").row(0) == ("L", "D")


def test_a_service_that_never_resumes_or_starts_late_has_lapsed():
    number = pl.col("train_id").str.extract(r"^L(\d+)$").cast(int).fill_null(10)
    for kept, start_s in (number < 20, 20 * 300), (number > 2, 0):
        found = lapses(PLAN.filter(kept))
        assert found["incident"].n_unique() == 1
        assert pl.from_epoch(found["start_s"].cast(int))[0] == at(start_s)


def test_a_speed_restriction_lapses_though_no_hop_is_very_slow():
    slowed = pl.col("train_id").is_in([f"L{k}" for k in range(8, 14)])
    late = pl.duration(seconds=70 * pl.int_range(pl.len()).over("train_id") * slowed)
    found = lapses(PLAN.with_columns(pl.col("arrival", "departure") + late))
    assert found.filter(kind="hold")["trip"].n_unique() == 6


def test_incidents_apart_in_line_or_time_are_told_apart():
    later = HOLD | {"start": "08:50", "end": "09:00"}
    other = HOLD | {"line": "M", "station": "Q", "towards": "S"}
    assert lapses(running(HOLD, later, other))["incident"].n_unique() == 3


@pytest.mark.parametrize("delay_s", [0, 20, 45])
def test_ordinary_noise_is_no_lapse(delay_s):
    for seed in range(3):
        assert lapses(rail.simulate(PLAN, riders=5, delay_s=delay_s, seed=seed).trains).is_empty()


def test_names_of_trains_and_lines_and_a_common_shift_do_not_matter():
    plan = PLAN.with_columns(pl.col("train_id", "line") + "x")
    assert lapses(moved(PLAN, seconds=100), plan).is_empty()
    assert lapses(running(HOLD), plan).equals(lapses(running(HOLD)))


@pytest.fixture(scope="module")
def held():
    return rail.simulate(PLAN, disruptions=pl.DataFrame([HOLD]), **RIDERS)


@pytest.fixture(scope="module")
def calm():
    return rail.simulate(PLAN, **RIDERS)


@pytest.fixture(scope="module")
def lost_s(held, calm):
    both = held.taps.join(calm.taps, on="journey_id")
    return (both["tap_out"] - both["tap_out_right"]).dt.total_seconds()


@pytest.fixture(scope="module")
def reviewed(held):
    return run_rail(held.taps, held.trains, plan=PLAN)


def test_an_incident_is_found_and_costed(reviewed, lost_s):
    (found,) = reviewed.incidents.to_dicts()
    assert (found["line"], found["station"], found["towards"]) == ("L", "B", "D")
    assert found["kind"] == "hold"
    assert abs(found["start"] - at(50 * 60)) < timedelta(minutes=5)
    assert at(65 * 60) < found["end"] < found["cleared"]
    assert found["delay_h"] == pytest.approx(lost_s.sum() / 3600, rel=0.1)
    assert found["low"] < lost_s.sum() / 3600 < found["high"] < 1.3 * found["delay_h"]
    for column, late_s in ("riders", 120), ("over_5_min", 300), ("over_15_min", 900):
        assert found[column] == pytest.approx((lost_s > late_s).sum(), rel=0.15, abs=10)
    parts = found["wait_h"] + found["ride_h"] + found["left_behind_h"]
    assert parts == pytest.approx(found["delay_h"], abs=0.02)
    assert reviewed.findings[0].figures["delay_h"] == found["delay_h"]
    assert 10 * 60 <= found["lost_s"] <= 16 * 60
    assert f"was {found['lost_s'] / 60:.0f} minutes over the plan" in reviewed.findings[0].text


def test_the_levels_of_performance_add_up_to_the_same_time(reviewed, lost_s):
    table = reviewed.performance
    sums = table.group_by("level", whole=pl.col("period").is_null()).agg(
        pl.col("excess_s", *PARTS, "crowded_s").dot("riders")
    )
    assert sums.height == 8
    for column in sums.columns[2:]:
        assert sums[column].to_list() == pytest.approx([sums[column][0]] * 8, abs=1)
    assert sums["excess_s"][0] == pytest.approx(lost_s.sum(), rel=0.1)
    day = table.filter(pl.col("period").is_null())
    on_time = day.filter(level="network")["on_time_share"].item()
    assert on_time == pytest.approx((lost_s <= 300).mean(), abs=0.015)
    lines = dict(day.filter(level="line").select("line", "excess_s").rows())
    assert lines["L"] > 2 * lines["M"] > 0


def test_the_cost_includes_crowding_on_the_other_line(reviewed, held, calm):
    more, usual = (sim.legs.filter(line="M")["left_behind"].sum() for sim in (held, calm))
    true_h = (more - usual) * 300 / 3600  # a headway for each refusal
    assert reviewed.incidents["knock_on_h"].item() == pytest.approx(true_h, rel=0.35)


def test_buffer_time_and_crowding_are_those_of_the_true_journeys(reviewed, held):
    day = reviewed.performance.filter(pl.col("period").is_null())
    pair = day.filter(level="pair").sort("riders").row(-1, named=True)
    taps = held.taps.filter(origin=pair["origin"], destination=pair["destination"])
    took_s = (taps["tap_out"] - taps["tap_in"]).dt.total_seconds()
    assert pair["buffer_s"] == pytest.approx(
        took_s.quantile(0.95, "linear") - took_s.median(), abs=1
    )
    hop_s = pl.col("departure").diff(-1).over("train_id").dt.total_seconds().abs()
    crowded_s = held.loads.select((hop_s * pl.col("load") * (pl.col("load") >= 36)).sum()).item()
    found_s = day.filter(level="network").select(pl.col("crowded_s") * pl.col("riders")).item()
    assert found_s == pytest.approx(crowded_s, rel=0.15)


def test_train_times_that_were_a_plan_are_held_against_the_recovered_trains(held, lost_s):
    result = run_rail(held.taps, PLAN, capacity=RIDERS["capacity"])
    worst = result.incidents.row(0, named=True)
    assert worst["delay_h"] == pytest.approx(lost_s.sum() / 3600, rel=0.2)
    assert worst["low"] < lost_s.sum() / 3600 < worst["high"]
    assert "minutes over the plan" not in result.findings[0].text
    page = report.time_distance(result).html()
    assert "Recovered from the taps" in page
    assert "Planned" in page


def test_a_day_that_ran_to_plan_loses_nothing(calm):
    result = run_rail(calm.taps, calm.trains, plan=PLAN)
    assert result.incidents.is_empty()
    assert result.performance.select(pl.col("excess_s", *PARTS).abs().max()).row(0) == (0,) * 4
    assert result.performance["on_time_share"].min() == 1
    assert "could not be drawn" not in report.html(result)


def test_each_day_stands_beside_the_others_of_its_kind():
    """Thursday to Saturday, with a hold on the Friday."""
    line = service("L", "ABXCD", 24)
    plan = pl.concat(
        moved(line, days=k).with_columns(pl.col("train_id") + f"-{k}") for k in (2, 3, 4)
    )
    friday = pl.DataFrame([HOLD | {"start": "2025-03-21 07:40", "end": "2025-03-21 07:55"}])
    sim = rail.simulate(plan, riders=700, days=3, capacity=100, disruptions=friday)
    result = run_rail(sim.taps, sim.trains, plan=plan)
    days = result.days
    assert days["kind"].to_list() == ["weekday", "weekday", "saturday"]
    assert days["incidents"].to_list() == [0, 1, 0]
    assert days["typical_excess_s"].to_list() == [days["excess_s"][1], 0, None]
    assert "2025-03-21" in next(f.text for f in result.findings if f.code == "worst_day")
    assert "Each day beside a typical one" in report.html(result)


def test_the_report_opens_with_the_cost_its_interval_and_its_doubt(reviewed, tmp_path):
    reviewed.save(tmp_path, format="csv")
    page = report.html(tmp_path)
    assert page.index("An incident cost riders") < page.index("were assigned to trains")
    for words in "Main doubt", "What each incident cost", "Excess journey time":
        assert words in page
    assert "could not be drawn" not in page


def test_a_plan_of_another_day_or_network_is_refused(calm):
    with pytest.raises(InputError, match="no train runs"):
        run_rail(calm.taps, calm.trains, plan=moved(PLAN, days=7))
    with pytest.raises(InputError, match="none of the run's stations"):
        run_rail(calm.taps.head(300), calm.trains, plan=service("N", ["Elm", "Oak"]))


def zoned(frame):
    return frame.with_columns(pl.col(pl.Datetime).dt.replace_time_zone("America/New_York"))


def test_a_plan_with_no_zone_or_lines_on_another_clock_than_the_log_costs_the_same(reviewed, held):
    trains = zoned(moved(held.trains, seconds=100))
    result = run_rail(zoned(held.taps), trains, plan=PLAN.drop("line"))
    assert result.summary["estimated"]["train_offset_s"] < -60
    assert result.incidents["delay_h"].item() == pytest.approx(
        reviewed.incidents["delay_h"].item(), rel=0.05
    )


def test_a_plan_of_part_of_the_day_does_not_clear_all_of_it(held):
    result = run_rail(
        held.taps.head(800), held.trains, plan=PLAN.filter(pl.col("departure") < at(2_700))
    )
    said = {finding.code: finding for finding in result.findings}
    assert "of riders who could be held against the plan" in said["no_incident"].text
    assert said["unplanned"].role == "caveat"


def test_journeys_that_outlast_their_replay_cast_doubt_on_a_calm_day():
    """Trains as large as stated would have left nobody behind, so the replay is too quick."""
    sim = rail.simulate(PLAN, **RIDERS | {"capacity": 20})
    result = rail.infer(sim.taps, sim.trains.drop("capacity"), plan=PLAN, capacity=999)
    assert result.incidents.is_empty()
    assert "Main doubt:</b> By its taps" in report.html(result)


def test_loads_far_over_an_estimated_capacity_are_a_caveat(reviewed):
    assert "overfull" not in {finding.code for finding in reviewed.findings}
    loads = {"trip": [1, 1, 2, 3], "line": ["L", "L", "L", "M"], "load": [380.0, 330, 300, 900]}
    loads = pl.LazyFrame(loads | {"low": [370.0, 320, 250, 890]})
    (said,) = overfull(loads, {"L": 240.0})
    assert "on 1 train: up to 380 on line L, where a full train holds about 240" in said.text
    assert not list(overfull(loads, {}))


def test_a_plan_that_is_also_the_train_times_has_its_own_rows_counted():
    ran = rail.simulate(PLAN, disruptions=pl.DataFrame([HOLD | {"kind": "cancel"}]), **RIDERS)
    result = rail.infer(ran.taps, PLAN, plan=PLAN)
    assert result.trains["departure"].count() != PLAN.height
    assert result.summary["tally"]["plan"] == {"used": PLAN.height}
