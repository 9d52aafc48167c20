import itertools
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csc_array

from tests.rail.builders import at, codes, crossing
from viatrace import InputError, rail, report
from viatrace.rail.inference import metrics
from viatrace.rail.inference.chaining.links import CLOSING, NONE, ONWARD, Links
from viatrace.rail.inference.chaining.posterior import ChainModel, believe, no_beliefs

TRAINS = crossing(190).with_columns(pl.col("arrival", "departure").dt.time())
DAY_S = 86_400


def simulate(riders=6000, **options):
    options = {"returning": 0.75, "capacity": 10_000, "date": "2025-03-18"} | options
    return rail.simulate(TRAINS, riders=riders, exits=False, **options)


@pytest.fixture(scope="module")
def sim():
    return simulate()


@pytest.fixture(scope="module")
def result(sim):
    return rail.infer(sim.taps, TRAINS)


def judged(sim, result):
    found = result.journeys.join(sim.journeys, "journey_id", suffix="_true")
    right = found["destination"] == found["destination_true"]
    bins = metrics.calibration(found["destination_probability"].to_numpy(), right.to_numpy())
    return right.mean(), metrics.calibration_error(bins)


@pytest.mark.parametrize("seed", range(5))
def test_a_posterior_over_several_days_is_that_of_brute_force(seed):
    rng, count, habit, trust = np.random.default_rng(seed), 5, 0.7, np.array([0.6, 0.25, 0.15])
    usual, strays = rng.dirichlet(np.ones(count), 2)
    nearby = (np.roll(np.eye(count), 1, 1) + 3 * np.roll(np.eye(count), 2, 1)) / 4
    anchors = [*rng.integers(count, size=3), -1]
    seen = trust[0] * np.eye(count) + trust[1] * nearby + trust[2] * strays
    expected = np.zeros((4, count))
    for liked, *ends in itertools.product(range(count), repeat=5):
        chance = usual[liked]
        for end, anchor in zip(ends, anchors, strict=True):
            chance *= habit * (end == liked) + (1 - habit) * usual[end]
            chance *= seen[end, anchor] if anchor >= 0 else 1
        expected[range(4), ends] += chance

    shares, near, zeros = np.tile(usual, (1, count, 1)), csc_array(nearby), np.zeros(4, np.int32)
    own = shares, shares * np.inf, np.tile(trust, (CLOSING + 1, 1)), habit, strays
    kinds = np.array([ONWARD] * 3 + [NONE], np.int32)
    links = Links(zeros, zeros, kinds, np.array(anchors, np.int32), np.array([0, 4]))
    beliefs = no_beliefs(links, shares.shape)
    believe(ChainModel(*own, near.indptr, near.indices, near.data), links, beliefs)
    found = (1 - beliefs.chance.sum(axis=1, keepdims=True)) * usual
    np.add.at(found, (np.arange(4)[:, None], beliefs.destination), beliefs.chance)
    assert found == pytest.approx(expected / expected.sum(axis=1, keepdims=True), abs=1e-6)


def test_a_card_goes_where_it_next_enters_and_ends_the_day_at_home():
    rows = [
        ("tour", "A", 600, "D"), ("tour", "D", 20_000, "P"), ("tour", "P", 40_000, "A"),
        ("party", "B", 600, "S"), ("party", "B", 610, "S"), ("party", "S", 30_000, "B"),
        ("guest", "Q", 600, "C"), ("guest", "C", 30_000, "R"), ("guest", "R", DAY_S + 600, None),
        ("lift", "P", 600, "B"), ("lift", "B", 30_000, "P"), ("lift", "P", DAY_S + 600, "B"),
    ]  # fmt: skip
    taps = pl.DataFrame(
        [(card, station, at(s)) for card, station, s, _ in rows],
        ["card_id", "station", "time"],
        orient="row",
    )
    found = dict(rail.infer(taps, TRAINS).journeys.select("journey_id", "destination").rows())
    assert all(end in (None, found[str(k)]) for k, (*_, end) in enumerate(rows))


def test_destinations_and_loads_are_near_the_truth(sim, result):
    right, error = judged(sim, result)
    assert right > 0.64
    assert error < 0.04
    assert result.summary["tally"]["journeys"] == {"assigned": sim.taps.height}
    found, true = (
        each.loads.group_by("station", pl.col("train_id").str.replace(r"\d+", ""))
        .agg(pl.sum("load"))
        .sort(pl.all())["load"]
        for each in (result, sim)
    )
    assert (found - true).abs().sum() / true.sum() < 0.06


def test_several_days_show_habits_and_how_far_to_trust_the_chain():
    days = simulate(3000, days=4, returning=0.95)
    found = rail.infer(days.taps, TRAINS)
    figures = found.summary["figures"]["entries_only"]
    assert figures["returning"] == pytest.approx(0.95, abs=0.04)
    assert figures["habit"] == pytest.approx(0.8, abs=0.06)
    assert judged(days, found)[1] < 0.04


def test_the_journeys_that_have_exits_show_how_far_to_trust_the_chain():
    loose = simulate(returning=0.4)
    taps = loose.journeys.with_columns(
        loose.taps["card_id"],
        pl.when(pl.int_range(pl.len()) % 5 == 0).then(pl.col("destination", "tap_out")),
    )
    figures = rail.infer(taps, TRAINS).summary["figures"]["entries_only"]
    assert figures["source"] == "exits"
    assert figures["returning"] == pytest.approx(0.42, abs=0.08)


def test_neither_the_layout_nor_the_order_of_rows_matters(sim, result):
    single = sim.taps.select("card_id", station="origin", time="tap_in", action=pl.lit("Entry"))
    again = rail.infer(single.reverse(), TRAINS)
    assert again.loads["load"].to_numpy() == pytest.approx(result.loads["load"], abs=0.02)
    assert again.summary["tally"]["taps"] == {"no_exit": sim.taps.height}
    assert set(again.taps["journey_id"]) == set(again.journeys["journey_id"])


def test_what_entries_cannot_show_is_blank(sim, result):
    assert {"entries_only", "returning", "walks_unseen", "left_behind_unseen"} <= codes(result)
    assert "left_behind" not in codes(result)
    assert result.summary["figures"]["left_behind_share"] is None
    for table in result.journeys, result.legs, result.loads, result.platforms:
        unseen = table.select(pl.col("^(left_behind.*|refusals|egress_s|tap_out)$"))
        assert unseen.width
        assert not any(column.count() for column in unseen)
    page = report.html(result)
    assert "How sure the destinations are" in page
    assert "Where and when riders are left behind" not in page


def test_with_a_capacity_riders_are_left_behind():
    crowded = simulate(capacity=10)
    found = rail.infer(crowded.taps, TRAINS, capacity=10)
    true = (crowded.legs["left_behind"] > 0).mean()
    assert found.summary["figures"]["left_behind_share"] == pytest.approx(true, rel=0.4)
    assert found.loads["load"].max() <= 10.01


def test_types_of_rider_have_no_pace_or_egress(sim):
    taps = sim.taps.with_columns(fare=pl.int_range(pl.len()) % 2)
    types = rail.infer(taps, TRAINS, by="fare").types
    assert "pace" not in types
    assert types.select(pl.col("ride_s", "egress_s", "left_behind").count()).row(0) == (2, 0, 0)


def test_without_cards_the_findings_say_that_loads_are_rough(sim):
    found = rail.infer(sim.taps.drop("card_id"), TRAINS)
    assert "few_chains" in codes(found)
    assert found.loads["boarded"].sum() >= sim.taps.height


def test_no_card_is_written_anywhere(sim, tmp_path):
    taps = sim.taps.with_columns(card_id="SECRET" + pl.col("card_id"))
    found = rail.infer(taps, TRAINS, workdir=tmp_path / "work")
    found.save(tmp_path / "out")
    files = [file for file in Path(tmp_path).rglob("*") if file.is_file()]
    assert any("work" in file.parts for file in files)
    for file in files:
        read = {".parquet": pl.read_parquet, ".arrow": pl.read_ipc}.get(file.suffix)
        content = read(file).write_json().encode() if read else file.read_bytes()
        assert b"SECRET" not in content
        assert b'"card"' not in content
        assert b'"rider"' not in content or "work" in file.parts
    assert "SECRET" not in report.html(found, identify=True)


def test_exits_that_pass_for_entries_are_refused(sim):
    whole = sim.journeys.with_columns(sim.taps["card_id"])
    ends = ("origin", "tap_in"), ("destination", "tap_out")
    taps = pl.concat(whole.select("card_id", station=s, time=t) for s, t in ends)
    with pytest.raises(InputError, match="as exits do"):
        rail.infer(taps, TRAINS)


def test_intervals_allow_for_trains_that_stray_from_a_timetable():
    """A timetable is known by its even running times, or by being given as the plan too."""
    plan = rail.demo_timetable()
    sim = rail.simulate(plan, riders=30_000, returning=0.75, exits=False, capacity=999, delay_s=60)

    def held(**options):
        loads = rail.infer(sim.taps, plan, **options).loads
        true = sim.loads.select("train_id", "station", sim.plan["departure"], true="load")
        busy = loads.join(true, ["train_id", "station", "departure"]).filter(pl.col("load") >= 10)
        return busy["true"].is_between(busy["low"], busy["high"]).mean()

    assert held() < 0.8 < 0.85 < held(plan=plan) < 0.97


def test_even_running_times_are_a_timetable_and_uneven_ones_a_log(result):
    late = simulate(600, delay_s=30)
    assert result.summary["figures"]["entries_only"]["stray_s"] == 60
    assert not rail.infer(late.taps, late.trains).summary["figures"]["entries_only"]["stray_s"]


def test_what_needs_exits_is_refused(sim, result):
    with pytest.raises(InputError, match="entries alone"):
        rail.replay(result, TRAINS)
    with pytest.raises(InputError, match="record no exits"):
        rail.pair(sim.taps)
    with pytest.raises(InputError, match="against a plan"):
        rail.infer(sim.taps, sim.trains, plan=TRAINS)
    with pytest.raises(InputError, match="lack the exits"):
        rail.infer(sim.taps, TRAINS, method="aema")


def test_compare_scores_destinations(sim, result):
    scores = rail.compare(sim.taps, TRAINS, sim.legs).scores
    assert scores["method"].to_list() == ["network"]
    assert scores["destination_right"][0] == pytest.approx(judged(sim, result)[0])
    assert scores["whole_right"][0] < scores["destination_right"][0]
    assert scores["calibration_error"][0] < 0.1
