"""`match` as a whole: its tables, its refusals, and what must not change its output."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tests.road.matching.builders import (
    PLANE,
    along,
    grid,
    match,
    pieces,
    road,
    statuses,
    streets,
    trace,
)
from viatrace import InputError
from viatrace import road as viaroad
from viatrace.io.coordinates import from_wgs84
from viatrace.road.matching import partition
from viatrace.road.matching.compare import score_trips
from viatrace.road.matching.output import gather
from viatrace.road.traces import clean, partitions

ROUTE = (50, 0), (300, 0), (300, 200), (450, 200)
LINKS = ["x0,0", "x1,0", "x2,0", "y3,0", "y3,1", "x3,2", "x4,2"]


@pytest.fixture(scope="module")
def town():
    return grid()


@pytest.fixture(scope="module")
def city():
    return viaroad.read_network(viaroad.demo_city())


@pytest.fixture(scope="module")
def fleet(city):
    return viaroad.simulate(city, viaroad.Fleet(120, 10, (4, 25), stops=0.1, trips_each=4))


def assert_same(found, other):
    for name in found.tables:
        assert_frame_equal(found.scan(name).collect(), other.scan(name).collect(), check_exact=True)


def test_tables_of_a_noiseless_trip(town):
    found = match(trace(along(*ROUTE), vehicle_id="007"), town)
    route = found.routes.row(0, named=True)
    assert (route["trip_id"], route["vehicle_id"], route["links"]) == ("007-1", "007", LINKS)
    assert route["arrive"] - route["depart"] == timedelta(seconds=60)
    assert route["depart"].hour == 9
    line = shapely.get_coordinates(shapely.from_wkb(route["geometry"]))
    drawn = shapely.LineString(np.stack(PLANE.to_metres(*line.T), 1))
    assert drawn.hausdorff_distance(shapely.LineString(ROUTE)) < 0.01
    seconds = (found.traversals["leave"] - found.traversals["enter"]).dt.total_milliseconds() / 1000
    assert seconds.to_list() == pytest.approx([5, 10, 10, 10, 10, 10, 5], abs=0.01)
    assert (found.points["matched_lon"] - found.points["lon"]).abs().max() < 1e-7
    assert found.points["offset_m"][2] == pytest.approx(50, abs=0.01)
    assert sorted(found.links.filter(trips=1)["link_id"]) == sorted(LINKS)


def test_each_vehicle_gets_its_own_noise():
    places = along((100, 0), (1500, 0), (1500, 1800), (3600, 1800), (3600, 4000))
    noise = {"a": 4, "b": 4, "c": 35, "d": 12}
    gps = pl.concat(trace(places, noise_m=m, seed=m, vehicle_id=name) for name, m in noise.items())
    found = dict(match(gps, grid(15, 300)).vehicles.select("vehicle_id", "noise_m").rows())
    assert found == pytest.approx(noise, rel=0.25)


@pytest.mark.parametrize("drift", [0.0, 0.8])
def test_drift_is_estimated(city, drift):
    made = viaroad.simulate(city, viaroad.Fleet(100, 5, (12, 12), drift, stops=0.1))
    estimated = match(made.gps, city).summary["estimated"]
    assert estimated["drift"] == pytest.approx(drift, abs=0.15)
    assert (estimated["noise_m"], estimated["interval_s"]) == pytest.approx((12, 5), rel=0.2)


def test_heading_tells_which_way_a_hairpin_was_driven():
    """The fixes are nearer the eastbound carriageway, and too sparse to rule it out."""
    network = streets(
        road("in", (0, -900), (0, 0), oneway=True),
        road("east", (0, 0), (400, 0), (400, 14), oneway=True),
        road("west", (400, 14), (0, 14), oneway=True),
    )
    places = [*along((2, -850), (-3, -100), step_m=150), (380, 6)]
    gps = trace(places, 45, 1)
    assert pieces(match(gps, network))[0][-1] == "east"
    headed = match(gps.with_columns(heading=pl.Series([0.0] * 6 + [270.0])), network)
    assert headed.summary["estimated"]["heading_used"]
    assert pieces(headed)[0][-1] == "west"


@pytest.mark.parametrize(("unit", "speed"), [("m/s", 10), ("km/h", 36), ("knots", 19.4), (None, 0)])
def test_the_speed_unit_is_recognised_and_a_dead_sensor_ignored(town, unit, speed):
    found = match(trace(along(*ROUTE), speed=float(speed), heading=0.0), town)
    assert found.summary["estimated"]["speed_unit"] == unit
    assert not found.summary["estimated"]["heading_used"]
    assert pieces(found) == [LINKS]


def test_fixes_of_poor_accuracy_count_for_less():
    network = streets(
        road("a", (0, 0), (1000, 0)),
        road("b", (1000, 0), (1300, 0)),
        road("lay_by", (1000, 0), (1020, 30), (1280, 30), (1300, 0)),
        road("c", (1300, 0), (2300, 0)),
    )
    places = along((100, 0), (2200, 0), step_m=100)
    places[10:12, 1] = 24
    gps = trace(places, 10, 2)
    assert pieces(match(gps, network)) == [["a", "lay_by", "c"]]
    stated = gps.with_columns(accuracy=np.where(places[:, 1] > 0, 80.0, 4.0))
    assert pieces(match(stated, network)) == [["a", "b", "c"]]


def test_unreadable_rows_and_lone_fixes_are_accounted_for(town):
    gps = pl.concat([trace(along(*ROUTE)), trace([(10, 0)], trip_id="lone")])
    gps[2, "lon"], gps[4, "time"], gps[6, "trip_id"], gps[8, "lat"] = None, None, None, 999.0
    found = match(gps, town)
    assert found.summary["tally"]["gps"] == {"matched": 9, "unreadable": 4, "too_short": 1}
    assert pieces(found) == [LINKS]


def test_a_trip_off_the_map_has_no_route_but_others_do(town):
    far = trace(along((5000, 0), (5500, 0)), trip_id="far")
    found = match(pl.concat([trace(along(*ROUTE)), far]), town)
    assert found.routes["trip_id"].to_list() == ["t"]
    assert statuses(found)[13:] == ["off_network"] * 11


def test_gps_that_is_near_the_map_but_on_no_road_gives_empty_tables(town):
    found = match(trace(along((-200, 0), (-200, 500))), town)
    assert found.summary["tally"]["gps"] == {"matched": 0, "off_network": 11}
    assert len(found.routes) == len(found.speeds) == 0


def test_fixes_between_named_trips_become_trips_of_their_own(town):
    named = [None] * 4 + ["fare"] * 5 + [None] * 4
    found = match(trace(along(*ROUTE), vehicle_id="cab", trip_id=named), town)
    assert found.points["trip_id"].to_list() == ["cab-1"] * 4 + ["fare"] * 5 + ["cab-2"] * 4


def test_vehicles_that_share_a_trip_id_stay_apart(town):
    gps = pl.concat(trace(along(*ROUTE), trip_id="1", vehicle_id=name) for name in "ab")
    found = match(gps, town)
    assert dict(found.routes.select("trip_id", "links").rows()) == {"a/1": LINKS, "b/1": LINKS}


def test_swapped_coordinates_and_another_city_are_named(town):
    gps = trace(along(*ROUTE))
    with pytest.raises(InputError, match="swapped"):
        match(gps.rename({"lon": "lat", "lat": "lon"}), town)
    with pytest.raises(InputError, match="another city"):
        match(gps.with_columns(pl.col("lon") + 10), town)


@pytest.mark.parametrize("datum", ["gcj02", "bd09"])
def test_a_chinese_datum_must_be_declared(city, datum):
    def to_xian(points):
        return points + np.array([113, -11.8])

    lines = shapely.transform(shapely.from_wkb(city.links["geometry"].to_numpy()), to_xian)
    links = city.links.drop("length_m").with_columns(
        geometry=pl.Series(shapely.to_wkb(lines).tolist())
    )
    network = viaroad.read_network(links)
    gps = viaroad.simulate(network, viaroad.Fleet(3, 5, (6, 6))).gps
    lon, lat = from_wgs84(gps["lon"].to_numpy(), gps["lat"].to_numpy(), datum)
    shifted = gps.with_columns(lon=lon, lat=lat)
    assert pieces(match(shifted, network, crs=datum)) == pieces(match(gps, network))
    spelt, other = ("GCJ-02", "BD-09") if datum == "gcj02" else ("BD-09", "GCJ-02")
    for wrong in (None, "EPSG:4326", other):
        with pytest.raises(InputError, match=f'with crs="{datum}"'):
            match(shifted, network, crs=wrong)
    with pytest.raises(InputError, match=f'with crs="{datum}", network_crs="EPSG:32651"'):
        match(shifted, network, crs="EPSG:32651")
    assert pieces(match(shifted, network, crs=datum, network_crs="EPSG:32651")) == pieces(
        match(gps, network)
    )
    for needless in (datum, spelt):
        with pytest.raises(InputError, match="without `crs`"):
            match(gps, network, crs=needless)


def test_a_trip_past_the_limit_is_refused(town, monkeypatch):
    monkeypatch.setattr(clean, "MAX_TRIP_FIXES", 10)
    with pytest.raises(InputError, match='Trip "t" has 13 fixes'):
        match(trace(along(*ROUTE)), town)


def test_row_order_and_workers_change_nothing(city, fleet, monkeypatch):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", (1000, 1000))
    found = match(fleet.gps, city, workers=1)
    assert_same(found, match(fleet.gps, city, workers=3))
    shuffled = match(fleet.gps.sample(fraction=1, shuffle=True, seed=0), city)
    for name in ("routes", "traversals", "speeds"):
        assert_frame_equal(getattr(found, name), getattr(shuffled, name), check_exact=True)


def test_streaming_from_disk_gives_the_same_tables_and_resumes(city, fleet, monkeypatch, tmp_path):
    monkeypatch.setattr(partitions, "PARTITION_ROWS", (1000, 1000))
    gps = fleet.gps.sample(fraction=1, shuffle=True, seed=0)
    (tmp_path / "gps").mkdir()
    for number, part in enumerate(gps.iter_slices(3000)):
        part.write_parquet(tmp_path / f"gps/{number}.parquet")
    viaroad.demo_city().write_csv(tmp_path / "links.csv")
    in_memory = match(gps, city)

    monkeypatch.setattr(partitions, "IN_MEMORY_ROWS", 2000)
    monkeypatch.setattr(gather, "ORDERED_ROWS", 2500)
    done, work = [], partition._tables

    def interrupted(fitted, part):
        done.append(part.number)
        if len(done) == 3:
            raise KeyboardInterrupt
        return work(fitted, part)

    monkeypatch.setattr(partition, "_tables", interrupted)
    arguments = tmp_path / "gps", tmp_path / "links.csv"
    with pytest.raises(KeyboardInterrupt):
        viaroad.match(*arguments, workdir=tmp_path / "work", workers=1)
    resumed = viaroad.match(*arguments, workdir=tmp_path / "work", workers=1)
    assert done[:5] == [0, 1, 2, 2, 3]
    assert_same(resumed, in_memory)


def test_confidence_predicts_error(city):
    made = viaroad.simulate(city, viaroad.Fleet(400, 45, (15, 15), stops=0.1, quickest=True))
    trips = score_trips(match(made.gps, city), made.truth).sort("confidence")
    least, most = trips.head(100)["mismatch"].mean(), trips.tail(100)["mismatch"].mean()
    assert least > 2 * most


def test_densely_sampled_trips_teach_the_sparse_ones_their_way(monkeypatch):
    network = streets(
        road("in", (0, 0), (500, 0)),
        road("short", (500, 0), (1500, 0)),
        road("liked", (500, 0), (700, 300), (1300, 300), (1500, 0)),
        road("out", (1500, 0), (2000, 0)),
    )
    places = along((100, 0), (500, 0), (700, 300), (1300, 300), (1500, 0), (1900, 0))
    gps = [trace(places, noise_m=4, seed=k, trip_id=f"dense{k}") for k in range(40)]
    gps += [trace(places[[0, -1]], 210, 4, k, trip_id=f"sparse{k}") for k in range(10)]

    def middle_of_sparse_trips(**options):
        routes = match(pl.concat(gps), network, **options).routes
        return set(routes.filter(pl.col("trip_id") > "s")["links"].list.get(1))

    assert middle_of_sparse_trips() == {"short"}
    assert middle_of_sparse_trips(fleet=True) == {"liked"}
    monkeypatch.setattr("viatrace.road.matching.calibration.fleet.LEAST_TRIPS", 50)
    assert middle_of_sparse_trips() == {"liked"}
    assert middle_of_sparse_trips(fleet=False) == {"short"}


@given(
    st.lists(
        st.tuples(st.integers(-60, 560), st.integers(-60, 560), st.integers(0, 40)),
        min_size=2,
        max_size=40,
    ),
    st.sampled_from(["hmm", "fmm", "st"]),
)
def test_any_scatter_of_fixes_gives_connected_routes_and_a_full_tally(town, fixes, matcher):
    *_, steps = zip(*fixes, strict=True)
    gps = trace([fix[:2] for fix in fixes], times=np.cumsum(steps))
    found = match(pl.concat([trace(along(*ROUTE), trip_id="sound"), gps]), town, matcher=matcher)
    assert found.routes["length_m"].sum() == pytest.approx(found.traversals["metres"].sum())
    on_route = found.points.drop_nulls("link_id").join(
        found.traversals, on=["trip_id", "link_id"], how="anti"
    )
    assert on_route.is_empty()


def test_a_neural_matcher_asks_for_its_extra_where_only_torch_is_installed(town, monkeypatch):
    monkeypatch.setattr("viatrace.errors.find_spec", {"torch": True}.get)
    with pytest.raises(InputError, match='"neural" extra'):
        match(trace(along(*ROUTE)), town, matcher="stgm")
