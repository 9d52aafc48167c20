"""Times that do not order the fixes by themselves, and ids that are used again."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viatrace import InputError, road
from viatrace.road.network import Projection

PLANE = Projection(-8.6, 41.15)
EAST = [(PLANE.lon + 0.001 * k, PLANE.lat) for k in range(40)]  # 84 m apart
LINE = f"LINESTRING ({PLANE.lon - 0.001} {PLANE.lat}, {PLANE.lon + 0.04} {PLANE.lat})"
NETWORK = road.read_network(pl.DataFrame({"link_id": ["a"], "geometry": [LINE]}))
# Lisbon's clocks show 01:00 to 02:00 from midnight UTC, and again from 01:00 UTC.
CHANGE = datetime(2025, 10, 26, tzinfo=UTC)


def drives(*starts, **ids):
    """A drive of 390 s from each start, every other one westwards."""
    rows = [
        (start + timedelta(seconds=10 * k), *place)
        for n, start in enumerate(starts)
        for k, place in enumerate(EAST[:: -1 if n % 2 else 1])
    ]
    frame = pl.DataFrame(rows, ["time", "lon", "lat"], orient="row")
    return frame.with_columns(**{name: pl.lit(value) for name, value in ids.items()})


def local(gps, layout):
    return gps.with_columns(
        pl.col("time").dt.convert_time_zone("Europe/Lisbon").dt.to_string(layout)
    )


def trips(gps):
    routes = road.match(gps, NETWORK).routes.sort("depart")
    return routes.select("trip_id", "links", pl.col("arrive") - pl.col("depart"), "length_m").rows()


ORDERS = {
    "forward": lambda gps: gps,
    "backward": lambda gps: gps.reverse(),
    "by clock": lambda gps: gps.sort("time"),
    "shuffled": lambda gps: gps.sample(fraction=1, shuffle=True, seed=0),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", ["trip_id", "vehicle_id"])
def test_bare_times_go_on_past_midnight(order, name):
    gps = drives(datetime(2025, 1, 14, 23, 57, tzinfo=UTC), **{name: "x"})
    assert len(trips(gps)) == 1
    assert trips(ORDERS[order](local(gps, "%T"))) == trips(gps)


def test_a_night_shift_with_bare_times_or_the_date_of_its_start():
    evening = datetime(2025, 1, 14, 16, tzinfo=UTC)
    gps = drives(*(evening + timedelta(minutes=m) for m in (0, 477, 840)), vehicle_id="x")
    assert trips(local(gps, "%T")) == trips(gps)
    dated = local(gps, "%T").with_columns(date=pl.lit("2025-01-14"))
    assert road.match(dated, NETWORK).points["time"].equals(road.match(gps, NETWORK).points["time"])


def test_a_calendar_day_of_bare_times_does_not_join_its_two_ends():
    midnight = datetime(2025, 1, 14, tzinfo=UTC)
    gps = drives(*(midnight + timedelta(minutes=m) for m in (0, 500, 900, 1433)), vehicle_id="x")
    assert trips(local(gps, "%T")) == trips(gps)
    own_dates = drives(midnight + timedelta(minutes=1437), vehicle_id="x")
    split = local(own_dates, "%T").with_columns(date=local(own_dates, "%F")["time"])
    assert trips(split) == trips(own_dates)


@given(st.integers(-10, 30), st.integers(20, 50), st.sampled_from(["forward", "backward"]))
def test_the_hour_that_repeats_is_told_by_the_order_of_the_rows(first, apart, order):
    minutes = first, first + apart, first + 2 * apart
    gps = drives(*(CHANGE + timedelta(minutes=m) for m in minutes), vehicle_id="x")
    assert trips(ORDERS[order](local(gps, "%F %T"))) == trips(gps)


@pytest.mark.parametrize("minute", [57, 117])
def test_a_lone_drive_across_either_end_of_the_second_hour_is_whole(minute):
    gps = drives(CHANGE + timedelta(minutes=minute), vehicle_id="x")
    found = road.match(local(gps, "%F %T"), NETWORK)
    assert found.points["time"].dt.epoch().equals(gps["time"].dt.epoch())


def test_two_hours_that_were_sorted_into_one_are_refused():
    gps = drives(CHANGE, CHANGE + timedelta(seconds=3603), vehicle_id="x")
    with pytest.raises(InputError, match=r'"x" mixes the two hours .* 2025-10-26'):
        trips(local(gps, "%F %T").sort("time"))


def test_a_trip_id_does_not_join_drives_across_hours_of_silence():
    start = datetime(2025, 1, 14, 8, tzinfo=UTC)
    gps = drives(start, start + timedelta(days=1), start + timedelta(hours=27), trip_id="1")
    stray = gps.head(1).with_columns(pl.col("time") - timedelta(days=900))
    found = road.match(pl.concat([stray, gps]), NETWORK)
    assert found.routes["trip_id"].to_list() == ["1", "1#2", "1#3"]
    assert (found.routes["arrive"] - found.routes["depart"]).max() == timedelta(seconds=390)
    assert found.points["trip_id"].to_list() == ["1"] * 41 + ["1#2"] * 40 + ["1#3"] * 40
    assert "reused_trip_ids" in [finding.code for finding in found.findings]
    numbered = road.match(drives(start, trip_id="Ride #12"), NETWORK)
    assert "reused_trip_ids" not in [finding.code for finding in numbered.findings]
    paused = drives(start, start + timedelta(minutes=40), trip_id="1")
    assert road.match(paused, NETWORK).routes["trip_id"].unique().to_list() == ["1"]
