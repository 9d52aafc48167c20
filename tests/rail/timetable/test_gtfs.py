import shutil
from datetime import datetime

import polars as pl
import pytest

from tests.rail.builders import lay_out, stop_times, trains_ridden, write_feed, written
from viatrace import InputError, rail

TRIPS = "route_id,service_id,trip_id\nr,daily,t\nr,daily,u"
TWO_LINES = {
    "routes": "route_id,route_short_name,route_type\nr,Red,1\nb,Blue,401\nbus,7,3",
    "trips": "route_id,service_id,trip_id\nr,daily,t\nb,daily,u\nbus,daily,v",
    "stops": "stop_id,stop_name,parent_station\n"
    + "".join(f"{s},{s} Street,\n{s}1,,{s}\n" for s in "ABCD")
    + "hall,,B",
    "stop_times": stop_times("t", ["A1", "B1"], "08:00:00", "08:05:00")
    + stop_times("u", ["C1", "D1"], "08:10:00", "08:15:00")
    + stop_times("v", ["A1", "D1"], "08:00:00", "08:15:00"),
}
ACROSS = written(("A Street", "2025-03-18 07:58:05", "D", "2025-03-18 08:16:05"))
ONE_RIDE = written(("A", "2025-03-18 07:58:05", "C", "2025-03-18 08:11:05"))


def test_a_friday_train_after_midnight_carries_saturdays_taps(tmp_path):
    feed = write_feed(
        tmp_path,
        calendar=None,
        calendar_dates="service_id,date,exception_type\ndaily,20250321,1",
        stop_times=stop_times("t", "ABC", "24:20:00", "24:25:00", "24:30:00"),
    )
    result = rail.infer(written(("A", "2025-03-22 00:15:00", "C", "2025-03-22 00:31:10")), feed)
    assert trains_ridden(result) == {"0": ["t"]}
    assert str(result.legs["board_time"][0]) == "2025-03-22 00:20:00-04:00"


@pytest.mark.parametrize(
    ("day", "early"), [("2025-03-09", "2025-03-08 23:30"), ("2025-11-02", "2025-11-02 01:30")]
)
def test_times_count_from_noon_less_twelve_hours(tmp_path, day, early):
    feed = write_feed(
        tmp_path,
        trips=TRIPS,
        calendar=None,
        calendar_dates=f"service_id,date,exception_type\ndaily,{day.replace('-', '')},1",
        stop_times=stop_times("t", "AB", "00:30:00", "00:35:00")
        + stop_times("u", "AB", "08:00:00", "08:05:00"),
    )
    calls = lay_out(feed, datetime.fromisoformat(day)).describe_calls().filter(station="A")
    assert calls["departure"].dt.strftime("%F %R").to_list() == [early, f"{day} 08:00"]


def test_a_date_that_is_not_covered_names_those_that_are(tmp_path):
    dates = "service_id,date,exception_type\ndaily,20240105,1\ndaily,20240112,1"
    with pytest.raises(InputError, match=r"2025-03-18.*2024-01-05 to 2024-01-12"):
        rail.infer(ONE_RIDE, write_feed(tmp_path, calendar=None, calendar_dates=dates))


def test_a_removed_day_has_no_trains(tmp_path):
    feed = write_feed(tmp_path, calendar_dates="service_id,date,exception_type\ndaily,20250318,2")
    with pytest.raises(InputError, match="no train runs"):
        rail.infer(ONE_RIDE, feed)


def test_taps_without_dates_need_one(tmp_path):
    taps, feed = written(("Alder", "7:58:05", "Cedar", "8:11:05")), write_feed(tmp_path)
    with pytest.raises(InputError, match="date"):
        rail.infer(taps, feed)
    assert (
        str(rail.infer(taps, feed, date="2025-07-01").legs["board_time"][0])
        == "2025-07-01 08:00:00-04:00"
    )


@pytest.mark.parametrize(
    "links",
    [
        {"transfers": "from_stop_id,to_stop_id,transfer_type,min_transfer_time\nB,C,2,180"},
        {"transfers": "from_stop_id,to_stop_id,transfer_type\nB1,C1,"},
        {
            "pathways": "from_stop_id,to_stop_id,is_bidirectional,traversal_time,length\n"
            "B1,hall,0,60,\nC1,hall,1,,120"
        },
    ],
)
def test_platforms_belong_to_stations_which_walks_may_join(tmp_path, links):
    result = rail.infer(ACROSS, write_feed(tmp_path, **TWO_LINES, **links))
    assert result.legs.select("line", "board_station", "alight_station").rows() == [
        ("Red", "A", "B"),
        ("Blue", "C", "D"),
    ]
    assert result.summary["tally"]["trains"] == {"used": 4, "not_rail": 2}


def test_pathways_end_at_a_platforms_boarding_areas(tmp_path):
    stops = TWO_LINES["stops"].replace("parent_station", "parent_station,location_type")
    files = {
        "stops": f"{stops}\nBfront,,B1,4\nCfront,,C1,4",
        "pathways": "from_stop_id,to_stop_id,is_bidirectional\nBfront,hall,1\nhall,Cfront,1",
    }
    assert rail.infer(ACROSS, write_feed(tmp_path, **TWO_LINES | files)).legs.height == 2


@pytest.mark.parametrize("field", ["from_route_id", "to_route_id", "from_trip_id", "to_trip_id"])
def test_a_ban_for_one_route_or_trip_closes_no_station(tmp_path, field):
    rules = f"from_stop_id,to_stop_id,transfer_type,{field}\nB,C,0,\nB,C,3,other"
    assert lay_out(write_feed(tmp_path, **TWO_LINES, transfers=rules)).links.height == 1


@pytest.mark.parametrize("joined", [True, False])
def test_a_shared_name_means_one_station_only_if_a_transfer_joins_them(tmp_path, joined):
    feed = write_feed(
        tmp_path,
        stops="stop_id,stop_name,parent_station,stop_lon,stop_lat\n"
        "A,23 St,,0,0\nB,23 St,,0.002,0\nA1,,A,0,0\nB1,,B,0.002,0\nC,Cedar,,1,1",
        stop_times=stop_times("t", ["A1", "B1", "C"], "08:00:00", "08:05:00", "08:10:00"),
        transfers="from_stop_id,to_stop_id,transfer_type\n" + "A,B,0" * joined,
    )
    result = rail.infer(pl.concat([ONE_RIDE, ONE_RIDE.with_columns(origin=pl.lit("23 St"))]), feed)
    unknown = {} if joined else {"23 St": ["23 St (A)", "23 St (B)"]}
    assert result.summary["unknown_stations"] == unknown


@pytest.mark.parametrize("rule", ["", "C,B,2", "B,C,3"])
def test_no_walk_is_made_up(tmp_path, rule):
    feed = write_feed(
        tmp_path, **TWO_LINES, transfers=f"from_stop_id,to_stop_id,transfer_type\n{rule}"
    )
    assert rail.infer(ACROSS, feed).journeys["status"][0] == "no_route"


@pytest.mark.parametrize(
    ("block", "rule", "legs"),
    [
        ("x", "", 1),
        ("", "t,u,4", 1),
        ("x", "t,u,5", 2),
        ("", "", 2),
        ("", "t,sunday,4\nt,u,4", 1),
        ("x", "t,other,4", 2),
    ],
)
def test_blocks_and_in_seat_transfers(tmp_path, block, rule, legs):
    feed = write_feed(
        tmp_path,
        routes=TWO_LINES["routes"],
        trips=f"route_id,service_id,trip_id,block_id\nr,daily,t,{block}\nb,daily,u,{block}",
        stop_times=stop_times("t", "AB", "08:00:00", "08:03:00")
        + stop_times("u", "BC", "08:07:00", "08:10:00"),
        transfers=f"from_trip_id,to_trip_id,transfer_type\n{rule}",
    )
    assert rail.infer(ONE_RIDE, feed).legs.height == legs


@pytest.mark.parametrize("exact", [True, False])
def test_frequencies_are_expanded_and_claim_a_train_only_when_exact(tmp_path, exact):
    rows = (
        f"trip_id,start_time,end_time,headway_secs,exact_times\nt,07:00:00,09:00:00,600,{exact:d}"
    )
    result = rail.infer(ONE_RIDE, write_feed(tmp_path, frequencies=rows))
    assert result.loads.height == 12 * 3
    assert result.journeys["status"][0] == "assigned"
    assert result.legs["train_id"][0] == ("t@08:00:00" if exact else None)
    assert (result.journeys["probability"][0] is not None) == exact


def test_untimed_calls_are_interpolated_and_closed_doors_respected(tmp_path):
    rows = (
        "trip_id,stop_sequence,stop_id,arrival_time,departure_time,pickup_type\n"
        "t,30,C,8:10:00,8:10:00,\nt,4,A,8:00:00,8:00:00,0\nt,10,B,,,1"
    )
    taps = written(
        ("A", "2025-03-18 07:58:05", "B", "2025-03-18 08:06:05"),
        ("B", "2025-03-18 08:03:05", "C", "2025-03-18 08:11:05"),
    )
    result = rail.infer(taps, write_feed(tmp_path, stop_times=rows))
    assert result.journeys["status"].to_list() == ["assigned", "no_route"]
    assert result.legs["alight_time"].dt.strftime("%T")[0] == "08:05:00"


def test_a_zip_may_hold_the_feed_in_a_folder(tmp_path):
    write_feed(tmp_path / "feed")
    archive = shutil.make_archive(tmp_path / "metro", "zip", tmp_path, "feed")
    assert trains_ridden(rail.infer(ONE_RIDE, archive)) == {"0": ["t"]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"trips": None}, "needs trips.txt"),
        ({"calendar": None}, "calendar"),
        ({"agency": "agency_timezone\nMars"}, '"Mars" is not a time zone'),
        ({"stop_times": stop_times("t", "AB", "8:00:00", "soon")}, 'row 3.*"soon"'),
        (
            {"frequencies": "trip_id,start_time,end_time,headway_secs\nt,7:00:00,9:00:00,0"},
            "headway",
        ),
    ],
)
def test_faults_are_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        rail.infer(ONE_RIDE, write_feed(tmp_path, **change))


@pytest.mark.parametrize(
    ("name", "day", "lines", "stations"),
    [
        ("nyc_subway", "2018-07-10", 22, 405),
        ("wmata_rail", "2024-10-30", 6, 98),
        ("sao_paulo", "2019-10-02", 13, 168),
    ],
)
def test_real_feeds_load(shared, name, day, lines, stations):
    timetable = lay_out(shared / "gtfs" / f"{name}.zip", datetime.fromisoformat(day))
    assert (timetable.summary["lines"], timetable.summary["stations"]) == (lines, stations)
    backwards = timetable.describe_calls().select((pl.col("arrival").diff().over("trip") < 0).any())
    assert not backwards.item()
