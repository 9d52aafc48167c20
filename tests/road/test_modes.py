"""A study of cycling or walking, from its GPS to its report."""

import re

import numpy as np
import polars as pl
import pytest
import shapely

import viatrace
from tests.road.choice.builders import drive
from tests.road.matching.builders import PLANE, along, pieces, trace
from viatrace import report, road
from viatrace.errors import InputError, MissingOptionError
from viatrace.road.choice import hold_out
from viatrace.road.network import build_network

CAR_WORDS = r"(?i)\b(driv(e|es|en|er|ers|ing)|drove|congest\w*|(the|this) fleet|cars?)\b"
TASTES = {"length_km": -25.0, "links": -0.5, "u_turn": -6.0, "cycleway_km": 8.0}
TASTES |= {"unpaved_km": -10.0, "signals": -0.8, "climb_m": -0.4}


def table(lines, **columns):
    def wkt(points):
        return shapely.LineString(np.stack(PLANE.to_degrees(*np.array(points, float).T), 1)).wkt

    return pl.DataFrame({"link_id": list(lines), "geometry": map(wkt, lines.values()), **columns})


@pytest.fixture(scope="module")
def town(tmp_path_factory):
    """A hilly grid, in which some links are cycleways, unpaved or signalled, at random."""
    rng, size = np.random.default_rng(0), 9
    corner = np.indices((size, size)).transpose(1, 2, 0) * 120.0 + rng.normal(
        0, 12, (size, size, 2)
    )
    height = rng.uniform(0, 6, (size, size))
    ends = [
        ((i, j), (k, m))
        for i, j in np.ndindex(size, size)
        for k, m in ((i + 1, j), (i, j + 1))
        if max(k, m) < size
    ]
    links = table(
        {f"L{n}": [corner[a], corner[b]] for n, (a, b) in enumerate(ends)},
        highway=rng.choice(["residential", "cycleway"], len(ends), p=[0.7, 0.3]),
        name=[f"Street {a[0] if a[0] == b[0] else size + a[1]}" for a, b in ends],
        oneway="no",
        surface=rng.choice(["asphalt", "gravel"], len(ends), p=[0.75, 0.25]),
        signals=rng.binomial(1, 0.3, len(ends)),
        from_z=[height[a] for a, _ in ends],
        to_z=[height[b] for _, b in ends],
    )
    path = tmp_path_factory.mktemp("town") / "links.csv"
    links.write_csv(path)
    return path


@pytest.fixture(scope="module")
def rides(town):
    return road.simulate(town, mode="bicycle", trips=500, noise_m=5, preferences=TASTES)


@pytest.fixture(scope="module")
def study(town, rides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study") / "run"
    viatrace.run_road(rides.gps, town, mode="bicycle", model="rlogit").save(folder)
    return folder


def test_planted_tastes_come_back_through_the_gps(study):
    found = viatrace.load(study).parts["model"].coefficients
    assert not {"time_min", "delay_min"} & set(found["feature"])
    for name, planted in TASTES.items():
        if name not in ("u_turn", "links"):  # the one is too rare, and the other repeats length
            [(value, error)] = found.filter(feature=name)["coefficient", "std_error"].rows()
            assert abs(value - planted) < 3 * error < abs(planted) / 2, name


def test_a_study_of_cycling_does_not_speak_of_driving(study):
    run = viatrace.load(study)
    scenario = road.predict(run, run, close="Street 4")
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", (study / "report.html").read_text("utf-8"))
    assert "How riders choose" in page and "Cycling routes" in page
    for text in page, *run.summary["findings"], *scenario.summary["findings"]:
        assert not re.findall(CAR_WORDS, text)
    shown = {view.keys[0] for view in report.network_map(run).views}
    assert "Speed" in shown and "Congestion" not in shown


def test_a_local_street_is_valued_without_the_cycleways(town):
    network = road.read_network(town, mode="bicycle")
    kinds = pl.col("road_class")
    main = pl.when((kinds == "residential") & pl.col("name").is_in(["Street 2", "Street 13"]))
    links = network.links.with_columns(road_class=main.then(pl.lit("primary")).otherwise(kinds))
    network = build_network(links, profile=network.profile)
    planted = {"length_km": -25.0, "u_turn": -6.0, "cycleway_km": 8.0}
    routes = drive(network, 1500, preferences=planted)
    model = road.learn(routes, network, model="rlogit", features=[*planted, "primary_km"])
    found = road.explain(model, routes)
    # Riders were given no dislike of main roads.
    primary = found.trade_offs.row(by_predicate=pl.col("feature") == "primary_km", named=True)
    assert primary["low_m"] < 0 < primary["high_m"] < 100
    share = dict(found.road_classes["road_class", "share"].iter_rows())
    ridden = routes.join(links, "link_id")["road_class"]
    assert share["local"] == pytest.approx((ridden == "residential").mean(), abs=0.03)


def test_a_new_cycleway_is_liked_as_the_mapped_ones_are(study):
    run = viatrace.load(study)
    busiest = (
        run.links.filter(pl.col("facility").is_null()).sort("trips", "link_id").row(-1, named=True)
    )

    def riders(road_class):
        new = {key: busiest[key] for key in ("from_node", "to_node")} | {"road_class": road_class}
        flows = road.predict(run, run, scenario={"add": [new]}).flows
        return flows.filter(link_id="new:1")["flow"].item()

    assert riders("cycleway") > 1.3 * riders("residential") > 0


def test_later_steps_follow_the_mode_unasked(study, town, rides, tmp_path):
    run = viatrace.load(study)
    assert road.read_network(study).mode == "bicycle"
    assert road.read_network(study / "links.parquet").mode == "bicycle"
    train, test = hold_out(study, town)
    road.learn(train, town, model="shortest").save(tmp_path / "model")
    results = [
        rides,
        run,
        road.match(rides.gps.head(200), study),
        road.score(tmp_path / "model", test, network=town),
        road.explain(study, study),
        road.predict(study, study, network=town),
        road.compare_models(study, town, models="shortest"),
    ]
    assert [result.summary["mode"] for result in results] == ["bicycle"] * len(results)
    assert not results[-2].flows["change"].abs().max() > 1e-6


def test_a_contradicting_mode_is_refused(study, town):
    for step in (
        lambda: road.read_network(study, mode="car"),
        lambda: road.read_network(road.read_network(town), mode="foot"),
        lambda: road.learn(study, town, mode="foot"),
        lambda: road.score(study, study, mode="car"),
        lambda: road.predict(study, study, mode="foot"),
    ):
        with pytest.raises(MissingOptionError, match="Run again without `mode`"):
            step()
    cars = road.read_network(town)
    driven = road.match(road.simulate(cars, trips=3, noise_m=5).gps, cars, mode="car")
    for step in (
        lambda: road.learn(study, cars),
        lambda: road.predict(study, study, network=cars),
        lambda: road.score(study, driven),
        lambda: road.explain(study, driven),
        lambda: road.predict(study, driven),
    ):
        with pytest.raises(InputError, match=r"for cars, and .* of bicycles"):
            step()


@pytest.fixture
def avenue(tmp_path):
    """A one-way street to the west, with a path 12 m beside it."""
    lines = {"street": [(900, 0), (0, 0)], "path": [(0, 12), (900, 12)]}
    path = tmp_path / "links.csv"
    table(lines, highway=["residential", "path"], oneway=["yes", "no"]).write_csv(path)
    return path


def travellers(line, speed_ms, count=8):
    places = along(*line, step_m=5 * speed_ms)
    return pl.concat(trace(places, noise_m=3, seed=k, vehicle_id=str(k)) for k in range(count))


@pytest.mark.parametrize(("mode", "speed_ms"), [("bicycle", 5.0), ("foot", 1.3)])
def test_riders_and_walkers_are_not_matched_as_cars(avenue, follow_advice, mode, speed_ms):
    gps = avenue.with_name("gps.csv")
    travellers([(0, 12), (900, 12)], speed_ms).write_csv(gps)
    found, options = follow_advice("road", "match", gps, avenue)
    assert options == ["--mode", mode]
    assert pieces(found) == [["path"]] * 8
    assert len(found.links) == (3 if mode == "bicycle" else 4)
    assert road.match(gps, avenue, mode="car", mend=False).summary["mode"] == "car"


def test_tracks_with_no_times_are_judged_by_their_places(avenue):
    with pytest.raises(MissingOptionError, match='mode="bicycle"'):
        road.match(travellers([(900, 12), (0, 12)], 5.0).drop("time"), avenue)


@pytest.mark.parametrize("speed_ms", [1.0, 4.0])
def test_cars_in_a_jam_are_not_refused(avenue, speed_ms):
    found = road.match(travellers([(900, 1.5), (0, 1.5)], speed_ms), avenue)
    assert pieces(found) == [["street"]] * 8
    assert [f.code for f in found.findings if f.role == "caveat"] == ["slow"]


def test_slow_traces_mend_no_one_way_unless_they_are_said_to_be_cars():
    lines = {"a": [(0, 0), (400, 0)], "b": [(560, 0), (400, 0)], "c": [(560, 0), (1000, 0)]}
    links = table(lines, oneway=["no", "yes", "no"])
    gps = travellers([(0, 0), (1000, 0)], 4.0)
    assert "mended" not in [finding.code for finding in road.match(gps, links).findings]
    assert "mended" in [finding.code for finding in road.match(gps, links, mode="car").findings]


def test_traces_too_fast_for_the_mode_are_pointed_out(avenue):
    found = road.match(travellers([(900, 0), (0, 0)], 8.0), avenue, mode="foot")
    assert "too_fast" in [finding.code for finding in found.findings]


def test_simulated_walkers_keep_a_walkers_pace_all_day(town):
    walks = road.simulate(town, mode="foot", trips=30, noise_m=0, stops=0)
    found = road.match(walks.gps, town, mode="foot").routes
    kmh = 3.6 * found["length_m"] / (found["arrive"] - found["depart"]).dt.total_seconds()
    assert 3 < kmh.min() < kmh.max() < 6.5
    assert walks.traffic["speed_kmh"].n_unique() == 1


def test_a_simulation_s_folder_stands_for_its_gps_and_its_truth(town, tmp_path):
    rides = road.simulate(town, mode="bicycle", trips=4, noise_m=3)
    folder = rides.save(tmp_path / "sim")
    whole, table = (road.match(gps, town, mode="bicycle") for gps in (folder, rides.gps))
    assert whole.routes["links"].equals(table.routes["links"])
    scored = road.compare_matchers(folder, town, truth=folder, matchers=["hmm"], mode="bicycle")
    assert scored.trips["trip_id"].n_unique() == 4


def test_a_street_made_a_cycleway_draws_riders_and_its_detours_are_no_loss(study):
    run = viatrace.load(study)
    street = pl.col("name") == "Street 4"
    facility = pl.when(street).then(pl.lit("cycleway")).otherwise("facility")
    upgraded = road.predict(run, run, network=run.links.with_columns(facility=facility))
    assert upgraded.flows.filter(street)["change"].sum() > 0
    assert upgraded.appraisal.filter(measure="vehicle_km")["change"].item() > 0
    assert ("comfort", "caveat") in {(each.code, each.role) for each in upgraded.findings}


def test_a_short_ride_is_not_shown_as_no_distance(town):
    ride = road.simulate(town, mode="bicycle", trips=1, noise_m=3)
    found = road.match(ride.gps.head(10), town, mode="bicycle")
    km = found.summary["trips"]["km"]
    assert 0 < km < 1 and f">{km:.1f} km<" in report.html(found)
