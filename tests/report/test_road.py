import re
from dataclasses import replace
from datetime import date

import polars as pl
import pytest

from tests.report.builders import along_street, mark, street_match, with_faults, words_of
from viatrace import InputError, report, road
from viatrace.io.results import Explanation, Model, TravelTimes
from viatrace.report.chapter import dates_words
from viatrace.report.draw.figure import MAX_ROWS
from viatrace.report.road.plane import METRES_PER_DEGREE
from viatrace.report.road.words import in_plain_words

WHOLE = {"pieces": [(0, 3000, 0.9)]}


def test_the_inspector_starts_with_the_least_confident_trip_and_marks_its_break():
    broken = {"pieces": [(0, 1000, 0.2), (1500, 2500, 0.6)]}
    first, second, _ = report.trip_inspector(street_match(WHOLE, WHOLE, broken)).views
    assert first.keys == ["1: 40% confident, 2.0 km, 1 break"]
    assert along_street(mark(first, "Break in the route").rows["x"]).tolist() == [1000, 1500]
    assert mark(second, "Break in the route").rows.is_empty()


def test_the_inspector_points_the_way_and_says_which_stretch_is_in_doubt_and_why():
    doubts = {12: (0.5, "rival"), 13: (0.3, "rival"), 20: (0.7, "gap"), 0: (0.1, "end")}
    doubted = {"pieces": [(0, 3000, 0.5)], "doubts": doubts}
    first, second, _ = report.trip_inspector(street_match(WHOLE, WHOLE, doubted)).views
    band = mark(first, "In doubt")  # without the first link, which is near the trip's start
    assert along_street(band.paths.x).tolist() == [1200, 1300, 1300, 1400, 2000, 2100]
    assert band.rows["Chance that it was taken (%)"].to_list() == [50, 30, 70]
    assert first.note == (
        "The most doubtful stretch is 200 m around High Street, at 40% confidence: another way "
        "fits the fixes nearly as well. In doubt in all: 300 m."
    )
    assert not second.note
    arrows = mark(first, "Direction").rows
    assert len(arrows) > 10
    assert set(arrows["angle"]) == {-1.57}  # east is a quarter turn clockwise


def test_a_fix_against_a_one_way_is_matched_if_it_has_a_link():
    match = street_match(WHOLE | {"off": [1000]}, WHOLE, WHOLE)
    points = match.points.with_columns(status=pl.lit("wrong_way"))
    view = report.trip_inspector(replace(match, tables=match.tables | {"points": points})).views[0]
    assert along_street(mark(view, "Fix left out").rows["x"]).tolist() == [1000]


def test_every_fault_of_the_map_is_listed_or_counted():
    faults = [
        ("one_way", True, 1000, 9),
        ("missing_road", False, 2000, 3),
        ("one_way", False, 0, 2),
    ]
    match = with_faults(street_match(WHOLE | {"off": [2000, 2050]}), *faults)
    figure = report.off_map_places(match)
    assert figure.table.frame.select("Street", "Fault", "Mended", "Vehicles").rows() == [
        ("near High Street", "Against a one-way", "Yes", 9),
        ("near High Street", "A road is missing", "No", 3),
    ]
    assert "1 more place" in figure.caption
    assert [len(mark(view, "Fixes").rows) for view in figure.views] == [0, 2]
    whole = report.off_map_places(match, identify=True)
    assert (len(whole.table.frame), "more place" in whole.caption) == (3, False)


def test_streets_and_hours_add_up():
    match = street_match(WHOLE, WHOLE, {"pieces": [(0, 1000, 1.0)]})
    assert report.busiest_streets(match).table.frame.rows() == [("High Street", 7.0, 3)]
    hours = report.speed_by_hour(match).views[0].panels[0].marks[0].rows
    assert hours.select("From", "Trips", "Speed (km/h)").rows() == [("08:00", 3, 36.0)]


def test_the_map_shows_each_links_own_figures(road_run):
    views = report.network_map(road_run, identify=True).views
    trips = mark(views[0], "Trips").rows.join(road_run.links, left_on="Link", right_on="link_id")
    assert (trips["Trips"] == trips["trips"]).all()
    assert trips["Trips"].sum() == road_run.links["trips"].sum()

    at_eight = next(view for view in views if view.keys == ("Speed", "08:00 to 09:00"))
    speeds = road_run.speeds.filter(period=8)
    shown = mark(at_eight, "Speed (km/h)").rows.join(speeds, left_on="Link", right_on="link_id")
    assert len(shown) == len(speeds)
    assert (shown["Speed (km/h)"] - shown["speed_kmh"]).abs().max() <= 0.5


def test_a_scenario_opens_on_its_change_and_marks_the_closed_link(results):
    prediction = results["road prediction"]
    view = report.network_map(prediction, identify=True).views[0]
    closed = prediction.flows.filter("closed")["link_id"].to_list()
    assert mark(view, "Closed").rows["Link"].to_list() == closed
    lost = mark(view, "Change in trips").rows.filter(pl.col("Link").is_in(closed))
    assert lost.select("shade", "After").rows() == [(0, 0.0)]


def test_every_model_has_a_map_beside_the_observed_one(results):
    panels = report.flow_maps(results["model comparison"]).views[0].panels
    assert [panel.title for panel in panels] == ["Observed", "Recursive logit", "Shortest path"]


def test_the_best_model_is_the_one_with_the_lowest_edit_distance(results):
    comparison = results["model comparison"]
    panel = next(
        p for p in report.model_comparison(comparison).views[0].panels if p.x.label == "ED"
    )
    bars = panel.marks[0].rows
    assert bars.filter(shade=1)["x1"].item() == comparison.scores.filter(size=60)["ed"].min()


def test_shap_figures_follow_the_ranking(road_run):
    importance = road_run.parts["explanation"].importance.sort("rank")
    bars, swarm = (
        figure(road_run).views[0].panels[0] for figure in (report.shap_bars, report.shap_beeswarm)
    )
    assert bars.marks[0].rows["x1"].to_list() == importance["mean_abs_shap"].head(12).to_list()
    assert swarm.y.names == bars.y.names
    dots = swarm.marks[0].rows
    assert (
        dots["y"]
        .round()
        .cast(pl.Float64)
        .replace_strict(dict(swarm.y.names))
        .equals(dots["Feature"])
    )


def test_trade_offs_that_could_count_either_way_are_named_and_not_drawn():
    worth = pl.DataFrame(
        [("left_turn", 500, 400, 600), ("poi_count", -9000, -50_000, 40_000)],
        ["feature", "metres", "low_m", "high_m"],
        orient="row",
    ).with_columns(interval=pl.lit("confidence"))
    view = report.trade_offs(Explanation({}, {"trade_offs": worth})).views[0]
    assert list(view.panels[0].y.names.values()) == ["Left turn"]
    assert view.panels[0].x.high < 700
    assert "Places passed" in view.note


def test_no_curve_joins_two_stages():
    steps = pl.DataFrame({"iteration": [1, 2, 3], "stage": list("abb"), "validation_lp": 5.0})
    view = report.training_curves(Model({}, {"training": steps})).views[0]
    assert view.panels[0].marks[0].rows["x"].to_list() == [1, None, 2, 3, None]


def test_a_lone_predicted_trip_is_not_drawn_to_its_door(road_run):
    links = road_run.routes.sort("length_m")["links"][-1]
    trip = pl.DataFrame({"origin_link": links[:1], "destination_link": links[-1:]})
    prediction = road.predict(road_run, trip)

    def drawn(identify):
        return len(
            mark(report.network_map(prediction, identify=identify).views[0], "Predicted trips").rows
        )

    assert 0 < drawn(False) <= drawn(True) - 2


def test_attention_is_darkest_where_it_is_highest():
    weights = pl.DataFrame(
        {
            "group": ["static", "congestion"] * 2,
            "hour": [3, 3, 8, 8],
            "attention": [0.4, 0.2, 0.4, 0.7],
            "steps": 9,
        }
    )
    figure = report.attention(Explanation({}, {"attention": weights}))
    cells = mark(figure.views[0], "Attention weight").rows.sort("shade")
    assert cells.select("Group", "From")[[0, -1]].rows() == [
        ("Congestion", "03:00"),
        ("Congestion", "08:00"),
    ]


def test_attention_without_times_is_one_bar_a_group():
    weights = pl.DataFrame({"group": ["static", "context"], "hour": None, "attention": [0.4, 0.2]})
    figure = report.attention(Explanation({}, {"attention": weights}))
    assert figure.views[0].panels[0].marks[0].rows["x1"].to_list() == [0.4, 0.2]


def test_a_network_without_geometry_has_a_report_without_maps(results):
    score = results["road score"]
    flat = replace(score, tables={**score.tables, "flows": score.flows.drop("geometry")})
    page = report.html(flat)
    assert "Scores on test trips" in page
    assert "Observed and predicted flows" not in page


def test_a_figure_of_the_wrong_kind_of_result_says_what_it_needs(rail_run):
    with pytest.raises(InputError, match=r'"road explanation", not "rail"'):
        report.shap_bars(rail_run)


def test_the_spellings_of_a_name_are_one_street():
    match = street_match(WHOLE, WHOLE, WHOLE)
    names = ["A 20"] * 9 + ["A20"] * 7 + ["a-20"] + ["A 2"] * 13
    match = replace(
        match, tables=match.tables | {"links": match.links.with_columns(name=pl.Series(names))}
    )
    assert report.busiest_streets(match).table.frame.rows() == [("A 20", 5.1, 3), ("A 2", 3.9, 3)]


def test_a_page_names_its_dates(road_run, results):
    day = road_run.routes["depart"].min()
    for result in road_run, road.times(road_run), results["road prediction"]:
        assert f"Trips of {day:%A} {day.day} {day:%B %Y}." in report.html(result)
    assert all("Trips of " in report.html(part) for part in road_run.parts.values())
    assert dates_words(date(2024, 12, 30), date(2025, 1, 2)) == "30 December 2024 to 2 January 2025"


def test_a_streets_row_points_only_to_the_links_that_three_vehicles_use():
    part = {"pieces": [(500, 1000, 1.0)]}
    (place,) = report.busiest_streets(street_match(WHOLE, part, part)).table.located()
    west, _, east, _ = (float(degrees) * METRES_PER_DEGREE for degrees in place.split()[2:])
    assert (west, east) == pytest.approx((500, 1000), abs=1)


def test_a_feature_whose_interval_holds_zero_is_neither_sought_nor_avoided():
    names = ["delay_min", "left_turn", "link_effect"]
    ranked = pl.DataFrame({"feature": names, "sign": [1, -1, 1], "rank": [1, 2, 3]})
    tables = {
        "importance": ranked.with_columns(group=pl.lit("static"), mean_abs_shap=1.0, share=0.3),
        "coefficients": pl.DataFrame({"feature": names[:2], "low": [-4, -2], "high": [20, -1]}),
    }
    bars = mark(report.shap_bars(Explanation({}, tables)).views[0], "Sought")
    labels = [bars.scale.labels[shade] for shade in bars.rows["shade"]]
    assert labels == ["No clear direction", "Avoided", "No clear direction"]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("Most: time_min (38%), links (9%).", "Most: free-flow time (38%), junction passed (9%)."),
        ("u_turn is fixed. cycleway_km too.", "U-turn is fixed. Cycleway too."),
        ("rlogit:tolls fits.", "Recursive logit “tolls” fits."),
        ("Give --features time_min; see map_faults, on 9 links (all).", None),
    ],
)
def test_findings_name_features_in_plain_words(text, plain):
    assert in_plain_words(text) == (plain or text)


def test_no_page_has_a_features_raw_name(results):
    for kind in "road run", "road model", "road explanation":
        assert not re.search(r"\w+_(min|km|turn)\b", words_of(report.html(results[kind]))), kind


def test_long_tables_of_turns_and_zones_are_cut_only_by_the_page_which_says_so():
    count = MAX_ROWS + 5
    ids = pl.int_range(count, eager=True).cast(pl.String)
    trips = pl.int_range(1, count + 1, eager=True)
    turns = {"from_link": ids, "to_link": ids, "movement": "left", "delay_s": 2.0, "shared": True}
    tables = {
        "turns": pl.DataFrame(turns | {"trips": trips}),
        "links": pl.DataFrame({"link_id": ids, "name": "High Street"}),
        "matrix": pl.DataFrame(
            {"origin_zone": ids, "destination_zone": ids, "trips": trips, "time_s": 60.0}
        ),
    }
    for draw in report.junction_delays, report.zone_pairs:
        figure = draw(TravelTimes({}, tables), identify=True)
        assert figure.table.frame["Trips"].to_list() == list(range(count, 0, -1))
    assert "The first 10,000 of 10,005 rows." in figure.html()
