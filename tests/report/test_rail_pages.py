"""Each rail page opens with its answer, and its headlines agree with its charts and tables."""

import re
from html import unescape

import polars as pl
import pytest

from tests.rail.builders import crossing
from tests.report.builders import mark, words_of
from viatrace import rail, report
from viatrace.io.results import Inference

PLAN = crossing(24)
HOLD = {"kind": "hold", "line": "L", "station": "B", "towards": "D"}
HOLD |= {"start": "07:50", "end": "08:05"}


@pytest.fixture(scope="module")
def day():
    return rail.simulate(PLAN, riders=3000, seed=3, capacity=45, disruptions=pl.DataFrame([HOLD]))


@pytest.fixture(scope="module")
def reviewed(day):
    return rail.infer(day.taps, day.trains, plan=PLAN, capacity=45)


@pytest.fixture(scope="module")
def present(day):
    return rail.infer(day.taps, day.trains, plan=PLAN, capacity=45, now="07:58")


def said(result, code):
    return next(finding.text for finding in result.findings if finding.code == code)


def text_of(result):
    page = words_of(report.html(result))
    assert "could not be drawn" not in page
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", page[page.index("<main") :])).split())


def platform(name):
    """A chart's name for a platform, as a headline puts it."""
    station, way = name.split(", ")[:2]
    return f"{station} (line {way})"


def with_interval(riders, low, high):
    return f"{riders:,.0f} riders (90% interval: {low:,.0f} to {high:,.0f})"


def test_left_behind_is_one_count_in_the_headline_the_chart_and_the_table(reviewed):
    figure = report.left_behind(reviewed)
    name, riders, _, _, worst, most = figure.table.frame.row(0)
    assert said(reviewed, "left_behind").endswith(
        f"most at {platform(name)}: to {riders:,.0f} riders, of whom {most:,.0f} boarded in the "
        f"quarter hour from {worst}."
    )
    panel = figure.views[0].panels[0]
    cells = panel.marks[0].rows.filter(Platform=name)
    assert panel.y.names[0] == name
    assert cells["Left behind"].sum() == pytest.approx(riders, abs=0.5)
    assert cells.sort("Left behind")["From"][-1] == worst
    share = figure.table.frame["Riders left behind"].sum() / reviewed.platforms["riders"].sum()
    assert share == pytest.approx(reviewed.summary["figures"]["left_behind_share"], abs=0.002)


def test_a_platform_that_is_full_all_morning_comes_before_one_bad_quarter_hour(reviewed):
    once = (pl.col("station") == "A") & (pl.col("period").dt.time() == pl.time(8))
    left = pl.when(station="X", line="M", towards="S").then(10.0).when(once).then(25.0).otherwise(0)
    tables = {**reviewed.tables, "platforms": reviewed.platforms.with_columns(left_behind=left)}
    names = report.left_behind(Inference(reviewed.summary, tables)).table.frame["Platform"]
    assert names[:2].to_list() == ["X, M towards S", "A, L towards D"]


def test_a_review_opens_with_the_cost_in_its_chart_and_table(reviewed):
    figure, text = report.incident_costs(reviewed), text_of(reviewed)
    cost, low, high = figure.table.frame.select("Passenger-hours", "Low", "High").row(0)
    answer = f"cost riders {cost:,.0f} passenger-hours (90% interval: {low:,.0f} to {high:,.0f})"
    assert text.index(answer) < text.index("Main doubt: The incident's cost")
    assert text.index("Main doubt") < text.index("How far to trust them")
    assert mark(figure.views[0], "Waiting").rows["x1"].max() == pytest.approx(cost)
    assert "Tuesday 18 March 2025" in text
    assert "trace" not in text.lower().replace("viatrace", "")


def test_the_excess_by_hour_and_by_line_add_up_to_the_headline(reviewed):
    figures = reviewed.summary["performance"]
    lines = report.line_performance(reviewed).table.frame
    lost_s = lines["Excess (s)"].dot(lines["Boardings"])
    assert lost_s / figures["riders"] == pytest.approx(figures["excess_s"], abs=0.1)
    assert f"took {figures['excess_s']:+.0f} s (90% interval: " in said(reviewed, "performance")
    hours = reviewed.performance.filter(level="network").drop_nulls("period")
    bars = pl.concat(m.rows for m in report.excess_by_hour(reviewed).views[0].panels[0].marks)
    by_hour = bars.group_by("From").agg(pl.sum("Seconds")).sort("From")["Seconds"]
    assert by_hour.to_list() == pytest.approx(hours["excess_s"].to_list(), abs=0.2)


def test_the_interval_of_the_mean_excess_holds_the_true_one(day, reviewed):
    took_s = (pl.col("tap_out") - pl.col("tap_in")).dt.total_seconds().mean()
    calm = rail.simulate(PLAN, riders=3000, seed=3, capacity=45)
    true_s = day.taps.select(took_s).item() - calm.taps.select(took_s).item()
    low_s, high_s = (reviewed.summary["performance"][end] for end in ("low_s", "high_s"))
    assert 0.5 * true_s < low_s < true_s < high_s < 1.5 * true_s


def test_the_fullest_train_heads_its_table(reviewed):
    top = report.fullest_trains(reviewed).table.frame.row(0, named=True)
    riders = with_interval(top["Riders aboard"], top["Low"], top["High"])
    assert f"left {top['Leaving']} at {top['At']} with {riders}" in said(reviewed, "fullest_train")


def test_the_train_chart_has_the_plan_and_what_was_recovered(day):
    view = report.time_distance(rail.infer(day.taps, PLAN, capacity=45)).views[0]
    assert view.keys == ("L", "towards D")
    late = mark(view, "Recovered from the taps").rows["x0"]
    assert 7.75 * 60 < late.min() < 8.2 * 60
    assert mark(view, "Planned").rows.drop_nulls().height == 24 * 7  # four hops and three stands


def test_a_replay_names_its_change_and_its_bars_add_up(reviewed):
    replayed = rail.replay(reviewed, PLAN, capacity=60)
    text, table = text_of(replayed), report.replay_appraisal(replayed).table.frame
    assert re.search("March 2025. What was changed: .*altered.*capacity 60 instead of 45", text)
    hours = table.filter(pl.col("Measure").str.contains("before and after"))["Change"].item()
    assert text.index(f"spend {-hours:,.0f} passenger-hours less (90%") < text.index("Main doubt")
    bars = report.replay_by_time(replayed).views[0].panels[0].marks[0].rows
    assert bars["Passenger-hours"].sum() == pytest.approx(hours, abs=1)


@pytest.mark.parametrize(
    ("figure", "codes"),
    [
        (report.queues_now, ["queue_now", "longest_queue"]),
        (report.trains_now, ["fullest_now", "forecast"]),
    ],
)
def test_the_present_headlines_head_their_charts(present, figure, codes):
    drawn = figure(present)
    for panel, code, when in zip(drawn.views[0].panels, codes, ("Now", "Forecast"), strict=True):
        bars, _, whiskers = panel.marks
        top = bars.rows["x1"][0], *whiskers.rows.select("x0", "x1").row(0)
        assert with_interval(*top) in said(present, code)
        assert bars.scale.labels == [when]
        assert top in drawn.table.frame.select(when, f"{when}, low", f"{when}, high").rows()
        if figure is report.queues_now:
            assert platform(panel.y.names[0]) in said(present, code)


def test_forecasts_are_told_apart_or_left_out(present):
    text, now_min = text_of(present), 7 * 60 + 58
    assert text.startswith("The metro at 07:58")
    assert text.index("The longest queue now") < text.index("Main doubt") < text.index("so far")
    view = report.time_distance(present).views[0]
    assert mark(view, "Forecast").rows["x0"].item() == now_min
    hops = view.panels[0].marks[-1].rows
    assert (hops["Forecast"].is_not_null() == (hops["x0"] > now_min)).all()
    assert report.fullest_trains(present).table.frame["At"].max() <= "07:58"
    assert report.load_profile(present).views[0].panels[0].marks[0].rows["Trains"].max() <= 12
    outlook = report.queue_outlook(present).views[0]
    assert mark(outlook, "Now").rows["x"].item() == now_min
    assert mark(outlook, "Forecast, as a train leaves").rows["x"].min() > now_min


def test_transfers_are_by_pair_of_lines():
    rows = [("4", "6", "all", 20.0, 1048.0), ("6", "4", "07:00", 90.0, 170.0)]
    rows += [("6", "4", "other", 90.0, 190.0)]
    walks = pl.DataFrame(rows, ["line", "to_line", "period", "riders", "p50_s"], orient="row")
    walks = walks.with_columns(kind=pl.lit("transfer"), p10_s="p50_s", p90_s="p50_s")
    walks = walks.with_columns(station=pl.lit("p"), to_station=pl.lit("p"))
    stations = pl.DataFrame({"station": ["p"], "name": ["P"]})
    figure = report.transfer_times(Inference({}, {"walks": walks, "stations": stations}))
    assert list(figure.views[0].panels[0].y.names.values()) == ["P, 4 to 6", "P, 6 to 4"]
    assert figure.table.frame.select("Typical (s)", "Journeys").rows() == [(1048, 20), (180, 180)]


def test_a_sample_is_called_one_and_costs_no_incident(day):
    times = pl.col("^(tap_in|tap_out|arrival|departure)$").dt.time()
    result = rail.infer(day.taps.gather_every(45).with_columns(times), PLAN.with_columns(times))
    text = text_of(result)
    assert "The inputs have no dates." in text
    assert "Main doubt: The taps are far too few" in text
    assert "passenger-hours" not in text
    assert report.load_profile(result).views[0].panels[0].x.label.startswith("Sampled riders")


def test_a_page_of_entries_claims_nothing_that_needs_exits():
    sim = rail.simulate(PLAN, riders=1000, returning=0.75, exits=False)
    text = text_of(rail.infer(sim.taps, PLAN))
    assert text.index("destinations are inferred") < text.index("Main doubt: Entries cannot show")
    for claim in "gate to gate", "riders are left behind", "Walks in", "fit the taps", "Changing":
        assert claim not in text


def test_the_present_names_a_logged_hold_and_draws_the_plan_beside_it(present):
    text = text_of(present)
    held = "A train of line L towards D has been held at or just after B since 07:52."
    assert text.index("At 07:58") < text.index(held) < text.index("The fullest train now")
    view = report.time_distance(present).views[0]
    assert view.keys == ("L", "towards D")
    due = mark(view, "Planned").rows.drop_nulls()
    assert due.height == 24 * 7
    assert (due["x1"] - due["x0"]).max() < 4
