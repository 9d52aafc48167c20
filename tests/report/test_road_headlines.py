"""Each road page's headline agrees with its tiles, its chart and its table."""

import re

import numpy as np
import polars as pl
import pytest

from tests.report.builders import mark, titles, words_of
from tests.road.choice.builders import PLANTED, changed, drive_groups, ends_of, grid
from viatrace import report, road
from viatrace.io.results import Model
from viatrace.report.build import PAGES


def said(result, code):
    return next(finding.public for finding in result.findings if finding.code == code)


def numbers(text):
    found = re.findall(
        r"(?<![\w:.])[-−]?\d[\d,]*\.?\d*(?![\d:])",
        text.replace("90% int", "").replace("95% int", ""),
    )
    return [float(n.replace(",", "").replace("−", "-")) for n in found]


def tile(result, k=0):
    """Its figure, and the ends of its interval."""
    value, label = PAGES[type(result)](result, False).tiles[k]
    return numbers(value) + numbers(label.partition("interval")[2])


def test_a_corridors_median(road_run):
    busiest = road_run.links.sort("trips", "link_id")["link_id"][-1]
    study = road.times(road_run, corridor=busiest, exports=False)
    row = report.corridor_reliability(study).table.frame.row(0, named=True)
    median = [row["Median"], row["95% from"], row["to"]]
    told = numbers(said(study, "corridor_time").partition("a median of")[2])[:3]
    assert told == pytest.approx([60 * minutes for minutes in median], abs=0.51)
    assert tile(study) == told
    line = mark(report.corridor_times(study).views[0], "Median of all periods")
    assert line.rows["y"][0] == pytest.approx(row["Median"])

    assert "on the corridor" in said(study, "bottleneck")
    worst = report.bottlenecks(study).table.frame.drop_nulls("On the corridor").row(0, named=True)
    lost = numbers(said(study, "bottleneck").partition(" lost ")[2])[:3]
    assert lost == pytest.approx(
        [worst[k] for k in ("Minutes lost", "At least", "At most")], abs=0.051
    )
    assert "<b>Main doubt:</b>" in report.html(study)


def test_a_scenarios_cost(results):
    for result in results["road assignment"], results["road prediction"]:
        cells = next(report.appraisal(result).table.rows())[3:]
        assert tile(result) == numbers(" ".join(cell.text for cell in cells))
        told = numbers(re.split(" adds | saves | changes ", said(result, "appraisal"))[1])
        assert abs(told[0]) == abs(tile(result)[0])
        page = words_of(report.html(result))
        assert page.index("<b>Main doubt:</b>") < page.index("<h3>")
        assert all(report.scenario_edits(result).table.located())


@pytest.mark.parametrize(
    ("period", "words"),
    [(None, "over one hour"), (3, "over 3 hours"), ("7-9", "from 07:00 to 09:00")],
)
def test_an_assignments_period_and_its_fullest_street(city, fleet, period, words):
    trips = ends_of(fleet[2]).select("origin_link", "destination_link").head(20)
    trips = trips.with_columns(trips=2000)
    busiest = fleet[2]["link_id"].mode().sort()[0]
    result = road.assign(city, trips, close=busiest, period=period, workers=1)
    assert f", {words}. It affects" in said(result, "appraisal")
    assert PAGES[type(result)](result, False).period == f"Trips {words}."
    fullest = report.fullest_streets(result).table.frame["Full"][0]
    assert said(result, "over_capacity").endswith(f"at {fullest:,.0%}.")


def test_a_calibrations_total_and_the_counts_that_it_meets(results):
    result = results["road calibration"]
    told = numbers(said(result, "calibrated").partition(" is ")[2])
    assert tile(result, 0) + tile(result, 1) == told[:6]
    dots = report.count_fit(result).views[0].panels[0].marks[1].rows
    met = (report.worst_counts(result).table.frame["GEH held out"] < 5).mean()
    assert met == (dots["shade"] == 0).mean()
    assert tile(result, 2) == [round(100 * met)] == numbers(said(result, "held_out"))[:1]


def test_a_scores_flow_fit(results):
    score = results["road score"]
    panel = next(p for p in report.model_comparison(score).views[0].panels if "R²" in p.x.label)
    bar, whisker = panel.marks[0].rows["x1"][0], panel.marks[2].rows["x0", "x1"].row(0)
    assert tile(score, 1) == pytest.approx([bar, *whisker], abs=0.0051)
    assert report.road_scores(score).table.frame["Flow R²"][0] == bar


def test_a_runs_busiest_street(road_run):
    lead = " ".join(PAGES[type(road_run)](road_run, False).lead)
    street, km, _ = report.busiest_streets(road_run).table.frame.row(0)
    assert f"furthest on {street}: {km:,.0f} km" in lead
    assert km == report.busiest_streets(road_run).table.frame.to_series(1).max()


def test_segments_and_nested_tests(city, fleet):
    routes = fleet[2].with_columns(kind=(pl.col("trip_id").rank("dense") % 2).cast(pl.String))
    model = road.learn(routes, city, model="rlogit", features=["time_min", "left_turn"], by="kind")
    figure = report.segments(model)
    table = figure.table.frame
    assert sorted(table["Coefficient"]) == sorted(model.segments["coefficient"])
    assert figure.views[0].panels[0].marks[2].rows["x0"].equals(table["95% from"][:2])
    assert (
        f"{model.summary['log_likelihood']:,.1f}"[1:] in PAGES[Model](model, False).tiles[2].value
    )
    assert any(
        ", difference for kind " in name
        for name in report.coefficients(model).table.frame["Feature"]
    )

    explained = report.html(road.explain(model, routes))
    assert "What each is worth in metres of driving" in titles(explained)

    specs = [{"name": f"s{k}", "features": ["time_min", "left_turn"][:k]} for k in (1, 2)]
    compared = road.compare_models(routes, city, spec=specs)
    test = report.nested_tests(compared).table.frame.row(0, named=True)
    assert (test["Model"], test["Against"]) == ("Recursive logit “s2”", "Recursive logit “s1”")
    fits = report.likelihoods(compared).table.frame["Log-likelihood"]
    assert test["Likelihood ratio"] == pytest.approx(2 * (fits[1] - fits[0]))
    page = report.html(compared)
    assert {"Nested tests", "Likelihoods"} <= set(titles(page))
    assert f"ratio is {test['Likelihood ratio']:,.1f}" in page.partition("<h3>")[0]


def test_a_value_of_time_is_shown_only_where_there_is_one():
    rows = [(None, None, "free_flow", 12.0, 9.0, 16.0), ("fleet", "van", "delay", None, None, None)]
    worth = pl.DataFrame(
        rows, ["variable", "segment", "time", "value", "low", "high"], orient="row"
    )
    frame = report.value_of_time(Model({}, {"value_of_time": worth})).table.frame
    assert frame.rows() == [("The average trip", "Free-flow time", 12, 9, 16)]


def test_a_learned_value_of_time_is_the_same_in_its_headline_and_its_table():
    town = grid()
    tolled = changed(town, toll=np.random.default_rng(0).choice([0, 0, 0.3, 0.6], len(town)))
    fleets = [({"fleet": name}, PLANTED | {"toll": toll}) for name, toll in (("a", -1), ("b", -3))]
    routes = drive_groups(tolled, fleets, 400)
    model = road.learn(routes, tolled, model="rlogit", features=[*PLANTED, "toll"], by="fleet")
    table = report.value_of_time(model).table.frame
    assert set(table["An hour of"]) == {"Free-flow time", "An average route, with its distance"}
    hour = table.filter(pl.col("An hour of") == "Free-flow time").drop("An hour of")
    assert hour["Trips"].to_list() == ["The average trip", "a", "b"]
    told = numbers(said(model, "value_of_time"))
    assert told == pytest.approx(hour.row(0)[1:], abs=0.51)
    for (_, _, low, high), (_, planted) in zip(hour.rows()[1:], fleets, strict=True):
        assert low < 60 * planted["time_min"] / planted["toll"] < high
    assert "The value of time" in titles(report.html(model))
