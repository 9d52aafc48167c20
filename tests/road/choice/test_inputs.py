"""ROUTES, traffic, points of interest and LINKS, as people have them."""

import json

import numpy as np
import polars as pl
import pytest

from tests.road.choice.builders import WUXI, changed, ends_of, link_ids, streets
from viatrace import InputError
from viatrace.io.coordinates import from_wgs84
from viatrace.io.results import Result
from viatrace.road.assignment.prediction import predict
from viatrace.road.choice import learn, load_model
from viatrace.road.choice.features.land_use import land_use_features
from viatrace.road.choice.inputs.observed import read_routes
from viatrace.road.choice.inputs.pois import land_use, read_pois
from viatrace.road.network import build_network
from viatrace.road.network.named_links import find_links
from viatrace.road.travel_times.traffic import read_traffic
from viatrace.settings import Settings

PLAIN = Settings()
NODES = {"A": (0, 0), "B": (400, 0), "C": (800, 0), "D": (400, 400)}
TEE = streets(NODES, [("A", "B"), ("B", "C"), ("B", "D")])


def table_of(**trips):
    rows = [(trip, link) for trip, links in trips.items() for link in links]
    return pl.DataFrame(rows, ["trip_id", "link_id"], orient="row")


def listed(observed):
    routes = observed.routes.lists(observed.link_ids).to_list()
    return dict(zip(observed.trips["trip_id"], routes, strict=True))


def test_every_row_of_routes_has_one_outcome():
    routes = table_of(
        plain=link_ids("A B C"),
        per_fix=["A-B", "A-B", "B-D", "B-D"],
        goes_on=link_ids("A B C B C"),
        u_turn=link_ids("A B A"),
        single=["A-B"],
        gap=["A-B", "C-B"],
        strange=["A-B", "B-Z"],
    )
    observed = read_routes(routes, TEE, PLAIN)
    assert listed(observed) == {
        "goes_on": ["A-B", "B-C"],
        "per_fix": ["A-B", "B-D"],
        "plain": ["A-B", "B-C"],
        "u_turn": ["A-B", "B-A"],
    }
    assert observed.tally == {"used": 12, "no_choice": 1, "not_connected": 2, "unknown_link": 2}
    assert 'such as "B-Z"' in observed.findings[0].text
    assert 'such as "A-B" then "C-B"' in observed.findings[1].text


def test_routes_of_another_network_are_refused():
    with pytest.raises(InputError, match=r'not in the network, such as "x" in trip "t"'):
        read_routes(table_of(t=["x", "y"]), TEE, PLAIN)


def test_routes_by_sequence_or_one_row_per_trip():
    shuffled = table_of(t=["B-C", "A-B"]).with_columns(seq=pl.Series([2, 1]))
    as_text = pl.DataFrame({"trip_id": ["t"], "links": ["['A-B', 'B-C']"]})
    for routes in (shuffled, as_text):
        assert listed(read_routes(routes, TEE, PLAIN)) == {"t": ["A-B", "B-C"]}


def test_a_match_gives_only_its_unbroken_fares():
    routes = pl.DataFrame(
        {
            "trip_id": ["fare", "unknown", "empty", "broken", "broken"],
            "links": [link_ids("A B C")] * 5,
            "pieces": [1, 1, 1, 2, 2],
            "occupied": [True, None, False, True, True],
        }
    )
    observed = read_routes(Result({}, {"routes": routes}), TEE, PLAIN)
    assert list(listed(observed)) == ["fare", "unknown"]
    assert observed.tally == {"used": 2, "broken": 2, "empty_cruising": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_f5_a_spreadsheet_export_reads_like_the_clean_file(fitted, tmp_path, encoding):
    (x0, x1), (y0, y1) = WUXI.to_degrees(np.array([100.0, 900.0]), np.array([400.0, 600.0]))
    names = ["origin_lon", "origin_lat", "destination_lon", "destination_lat", "trips"]
    clean = pl.DataFrame([[x0, y0, x1, y1, 2.5]], names, orient="row")
    row = ";".join(f"{value:.7f}".replace(".", ",") for value in clean.row(0))
    text = (
        f"早高峰出行需求调查表\r\n\r\n起点经度;起点纬度;DEST_LNG;Dest Lat;出行量\r\n\r\n{row}\r\n"
    )
    (tmp_path / "trips.csv").write_bytes(text.encode(encoding))
    assert predict(fitted(), tmp_path / "trips.csv").flows.equals(predict(fitted(), clean).flows)


def test_f6_ids_come_back_exactly(town, driven, tmp_path):
    odd = ["007", "7", "NA", str(2**32 + 7), str(2**53 + 1)]
    renamed = pl.col("link_id").replace(town.links["link_id"].head(5), odd)
    network, routes = build_network(town.links.with_columns(renamed)), driven.with_columns(renamed)
    routes.write_csv(tmp_path / "routes.csv")
    learn(tmp_path / "routes.csv", network, model="rlogit").save(tmp_path / "model")
    pl.DataFrame({"trip_id": odd, "origin_link": odd, "destination_link": odd[::-1]}).write_csv(
        tmp_path / "trips.csv"
    )
    found = predict(load_model(tmp_path / "model"), tmp_path / "trips.csv").routes
    assert found["trip_id"].to_list() == found["links"].list.first().to_list() == odd


def test_f11_an_ambiguous_date_names_the_option(fitted, town, driven):
    dated = driven.with_columns(depart=pl.lit("03/04/2025 08:00"))
    with pytest.raises(InputError, match="date_order="):
        read_routes(dated, town, PLAIN)
    with pytest.raises(InputError, match="date_order="):
        predict(fitted(), ends_of(dated))
    assert set(read_routes(dated, town, Settings(date_order="dmy")).routes.hour) == {8.0}


def test_departures_are_in_the_local_time_of_the_network():
    routes = table_of(t=link_ids("A B C")).with_columns(depart=pl.lit("2025-03-18T00:30:00Z"))
    assert read_routes(routes, TEE, PLAIN).routes.hour.tolist() == [8.5]


def speeds_of(traffic, network=TEE):
    speeds = traffic.speeds.with_columns(
        link=network.links["link_id"].gather(traffic.speeds["link"])
    )
    return {(link, hour): kmh for link, hour, kmh in speeds.iter_rows()}


def test_traffic_periods_are_hours_times_spans_or_all_day():
    periods = ["8", "5:30 PM", "23-2", None, "8", "8"]
    ids, kmh = ["A-B"] * 4 + ["?", "B-C"], [8, 17, 23, 50, 1, None]
    traffic = read_traffic(
        pl.DataFrame({"link_id": ids, "period": periods, "speed_kmh": kmh}), TEE, PLAIN
    )
    by_hour = dict.fromkeys(range(24), 50) | {8: 8, 17: 17, 23: 23, 0: 23, 1: 23}
    assert speeds_of(traffic) == {("A-B", hour): speed for hour, speed in by_hour.items()}
    assert traffic.tally == {"used": 4, "unknown_link": 1, "no_speed": 1}
    with pytest.raises(InputError, match='row 1: period "rush" is not a local hour'):
        read_traffic(
            pl.DataFrame({"link_id": ["A-B"], "period": ["rush"], "speed": [9]}), TEE, PLAIN
        )


@pytest.mark.parametrize(
    ("period", "hours"),
    [
        ("7:00-8:59", [7, 8]),
        ("07:30 to 09:30", [7, 8, 9]),
        ("07:00-07:15", [7]),
        ("7-9pm", [19, 20]),
        ("11-2pm", [11, 12, 13]),
        ("0:00-23:59", list(range(24))),
    ],
)
def test_a_span_covers_every_hour_that_it_reaches_into(period, hours):
    traffic = pl.DataFrame({"link_id": ["A-B"], "period": [period], "speed_kmh": [9]})
    assert read_traffic(traffic, TEE, PLAIN).speeds["hour"].to_list() == hours


@pytest.mark.parametrize(("depart", "hour"), [(8, 8), ("17.5", 17.5), ("08:15", 8.25), (3600, 1)])
def test_a_departure_up_to_24_is_an_hour(fitted, driven, depart, hour):
    routes = table_of(t=link_ids("A B C")).with_columns(depart=pl.lit(depart))
    assert read_routes(routes, TEE, PLAIN).routes.hour.tolist() == [hour]
    trip = ends_of(driven).head(1).with_columns(depart=pl.lit(depart))
    assert predict(fitted(), trip).routes["depart"][0].hour == int(hour)


def in_gcj02(*points):
    lon, lat = from_wgs84(*WUXI.to_degrees(*np.array(points, float).T), "gcj02")
    return ";".join(f"{x:.6f},{y:.6f}" for x, y in zip(lon, lat, strict=True))


def road(points, angle, status, speed):
    described = {"name": "中山路", "direction": [], "lcodes": "1,2", "polyline": in_gcj02(*points)}
    return described | {"angle": angle, "status": status, "speed": speed}


def test_amap_traffic_goes_to_the_links_in_the_direction_of_its_angle(tmp_path):
    east = [(0, 6), (500, 6), (800, 6)]
    roads = [
        road(east, "2", "2", "20"),
        road(east[:2], "181", "3", []),  # westbound, though drawn eastwards; and no speed
        road([(400, 0), (400, 400)], "90", "0", []),
        road([(0, 900), (800, 900)], "0", "1", "60"),
    ]
    reply = {"status": "1", "info": "OK", "trafficinfo": {"description": [], "roads": roads}}
    failure = {"status": "0", "info": "DAILY_QUERY_OVER_LIMIT"}
    text = f"{json.dumps(reply, ensure_ascii=False)}\n{json.dumps(failure)}"
    (tmp_path / "traffic_20200718_0830.json").write_text(text, encoding="gbk")
    traffic = read_traffic(tmp_path, TEE, PLAIN)
    assert speeds_of(traffic) == {("A-B", 8): 20, ("B-C", 8): 20, ("B-A", 8): pytest.approx(14)}
    assert traffic.tally == {"used": 2, "no_speed": 1, "off_network": 1}
    assert "report a failure are left out: 1." in traffic.findings[0].text


@pytest.mark.parametrize(
    ("name", "hours"), [("20200718_1730/tile3.json", [17]), ("1620100512083.json", range(24))]
)
def test_amap_replies_take_their_hour_from_a_date_in_the_path(tmp_path, name, hours):
    reply = {"trafficinfo": {"roads": [road([(0, 6), (400, 6)], "0", "2", "20")]}}
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(reply), encoding="utf-16")
    file.with_name(f"._{file.name}").write_bytes(b"\0\5\26\7")  # as macOS leaves beside a copy
    assert speeds_of(read_traffic(file.parent, TEE, PLAIN)) == {("A-B", h): 20 for h in hours}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"status": "0", "info": "INVALID_USER_KEY"}', "INVALID_USER_KEY"),
        ('{"status": "1", "trafficinfo": {"description": "畅通"}}', "extensions=all"),
        ('{"status": "1", "trafficinfo": {"roads": []}}', "no speed in it"),
        ('{"trafficinfo": {"roads": [{"speed": "9", "polyline": "x;1,2"}]}}', "no speed in it"),
        ('{"status": "1", "traffic', "is not JSON"),
        ("[1, 2]", "not an Amap reply"),
    ],
)
def test_a_useless_amap_reply_is_explained(tmp_path, text, message):
    (tmp_path / "reply.json").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        read_traffic(tmp_path / "reply.json", TEE, PLAIN)


def test_amap_places_are_shifted_back_and_counted_once(tmp_path):
    cafe = {"id": "B1", "typecode": "050500|060100", "location": in_gcj02((200, 30)), "tel": []}
    flats = {
        "id": "B2",
        "typecode": [],
        "type": "商务住宅;住宅区",
        "location": in_gcj02((400, 300)),
    }
    pages = [
        {"status": "1", "pois": [cafe, flats]},
        {"status": "1", "pois": [cafe, {"location": []}]},
    ]
    (tmp_path / "pois.json").write_text(json.dumps(pages))
    pois = read_pois(tmp_path / "pois.json", TEE, PLAIN)
    assert pois.tally == {"used": 2, "repeated": 1, "off_map": 1}
    assert pois.points["land_use"].to_list() == ["commercial", "residential"]
    xy = np.column_stack(WUXI.to_metres(*pois.points["lon", "lat"].to_numpy().T))
    np.testing.assert_allclose(xy, [(200, 30), (400, 300)], atol=0.5)


def test_categories_become_land_uses():
    expected = {
        "Restaurant": "commercial",
        "50100": "commercial",
        "120201": "work",
        "120302": "residential",
        "科教文化服务;学校": "public",
        "park": "leisure",
        "amenity=parking": "transport",
        "amenity=fire_station": "public",
        "shop=stationery": "commercial",
        "shop=houseware": "commercial",
        "Gas station": "commercial",
        "amenity=post_office": "public",
        "金融保险服务;保险公司": "commercial",
        "政府机构及社会团体;交通车辆管理": "public",
        "商务住宅;楼宇": "work",
        "地名地址信息;交通地名;路口名": "other",
        "190302": "other",
        "work": "work",
        "bench": "other",
    }
    found = pl.DataFrame({"category": list(expected)}).select(land_use(pl.col("category")))
    assert found.to_series().to_list() == list(expected.values())


def test_land_use_features_count_the_points_beside_a_link():
    x = np.linspace(120, 280, 100)
    lon, lat = WUXI.to_degrees(x, np.random.default_rng(0).uniform(-100, 100, 100))
    shops = pl.DataFrame({"lon": lon, "lat": lat, "category": ["shop", "school"] * 50})
    features = {
        f.name: v for f, v in land_use_features(TEE, read_pois(shops, TEE, PLAIN).points).items()
    }
    assert features["poi_count"][:3] == pytest.approx([1, 0, 0], abs=0.1)
    assert features["commercial_poi_km"][0] > 0 == features["work_poi_km"][0]
    assert features["poi_mix_km"][0] == pytest.approx(0.4 * np.log(2) / np.log(7), rel=0.02)
    with pytest.raises(InputError, match="swapped"):
        read_pois(shops.rename({"lon": "lat", "lat": "lon"}), TEE, PLAIN)


def test_points_of_interest_come_from_an_osm_extract(tmp_path):
    (tmp_path / "map.osm").write_text(
        """<osm version="0.6">
        <node id="1" lon="120.301" lat="31.570"><tag k="shop" v="bakery"/></node>
        <node id="2" lon="120.302" lat="31.570"><tag k="amenity" v="bench"/></node>
        <node id="3" lon="120.303" lat="31.571"/><node id="4" lon="120.305" lat="31.571"/>
        <way id="5"><nd ref="3"/><nd ref="4"/><tag k="amenity" v="school"/></way></osm>"""
    )
    points = read_pois(tmp_path / "map.osm", TEE, PLAIN).points
    assert points["land_use"].to_list() == ["commercial", "public"]
    assert points["lon"].to_list() == pytest.approx([120.301, 120.304])


def test_links_are_chosen_by_id_way_name_or_file(tmp_path):
    ids = pl.Series(["1", "2", "3", "1:r", "2:r", "3:r"])
    ways, names = (
        pl.Series([["70"], ["70", "1"], ["9"]] * 2),
        pl.Series(["Rua Á, Sul", None, "Mall"] * 2),
    )
    network = changed(TEE, link_id=ids, source_id=ids.str.head(1), way_ids=ways, name=names)
    (tmp_path / "links.csv").write_text("link_id\n2:r\n3:r\n")

    def chosen(choice):
        return ids.filter(find_links(choice, network, "close", PLAIN)[0]).to_list()

    assert chosen("1") == chosen(1) == chosen("rua  a\u0301, sul") == ["1", "1:r"]
    assert chosen("way:1") == chosen("https://www.openstreetmap.org/way/1") == ["2", "2:r"]
    assert chosen(np.array(["1:r"])) == chosen("1:r,") == ["1:r"]
    assert chosen("70") == ["1", "2", "1:r", "2:r"]
    assert chosen("1:r, MALL") == chosen(["1:r", "9"]) == ["3", "1:r", "3:r"]
    assert chosen(tmp_path / "links.csv") == chosen([str(tmp_path / "links.csv")]) == ["2:r", "3:r"]
