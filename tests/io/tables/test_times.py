from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viatrace.errors import InputError
from viatrace.io.tables import Column, Schema, read_table
from viatrace.settings import Settings

SCHEMA = Schema("T", [Column("time", "time")])
MOMENT = datetime(2025, 3, 18, 18, 5, 9)
SHANGHAI = "Asia/Shanghai"
UNIX = int(MOMENT.replace(tzinfo=ZoneInfo(SHANGHAI)).timestamp())


def table(values, zone=None, **options):
    return read_table(pl.DataFrame({"time": values}), SCHEMA, Settings(**options), zone)


def times(values, zone=None, **options):
    return table(values, zone, **options).frame["time"].to_list()


@pytest.mark.parametrize(
    "value",
    [
        *(
            "2025-03-18 18:05:09",
            "2025-03-18T18:05:09.000",
            "2025/3/18 18:5:9",
            " 2025.03.18  18:05:09 ",
        ),
        *(
            "18/03/2025 18:05:09",
            "18.03.25 18.05.09",
            "3/18/2025 6:05:09 PM",
            "3/18/25, 6:05:09 p.m.",
        ),
        *("18-Mar-2025 18:05:09", "March 18th, 2025 6:05:09 pm", "Tue Mar 18 18:05:09 2025"),
        *(
            "2025年3月18日 18时05分09秒",
            "2025/3/18 下午6:05:09",
            "20250318180509",
            "20250318T180509",
        ),
        *("2025-03-18T10:05:09Z", "2025-03-18 11:05:09+01", "2025-03-18T04:35:09-05:30"),
        *("Tue, 18 Mar 2025 10:05:09 GMT", "2025-03-18 18:05:09 +0800", "2025-03-18 10:05:09 UTC"),
        *(
            UNIX,
            UNIX * 10**3,
            UNIX * 10**6,
            UNIX * 10**9,
            float(UNIX),
            f"{UNIX}",
            f"{UNIX},0",
            f"{UNIX:,}",
        ),
        *(MOMENT, datetime(2025, 3, 18, 10, 5, 9, tzinfo=UTC), 45734.753576389, 20250318180509),
    ],
)
def test_every_spelling_of_one_moment(value):
    assert times([value], SHANGHAI) == [MOMENT.replace(tzinfo=ZoneInfo(SHANGHAI))]


@given(
    st.lists(st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%d %b %y %I:%M:%S,%f %p", "%Y-%m-%dT%H:%M:%S.%f"]),
)
def test_any_moment_comes_back(moments, layout):
    assert times([moment.strftime(layout) for moment in moments], date_order="dmy") == moments


def test_date_order_comes_from_the_input_or_the_option_and_is_never_guessed():
    assert times(["03/04/2025", "03/14/2025"])[0] == datetime(2025, 3, 4)
    assert times(["03/04/2025"], date_order="dmy") == [datetime(2025, 4, 3)]
    assert times(["04/04/2025"]) == [datetime(2025, 4, 4)]
    assert times(["25-03-18 06:00"], date_order="ymd") == [datetime(2025, 3, 18, 6)]
    assert times(["25-03-18 06:00", "25-03-19 06:00"])[1] == datetime(2025, 3, 19, 6)
    with pytest.raises(InputError, match=r'row 3.*"03/04/2025" could be day first.*date_order='):
        times(["2025-01-01", "2025-01-01", "03/04/2025"])
    with pytest.raises(InputError, match="does not fit the date order"):
        times(["13/04/2025 06:00", "04/13/2025 06:00"])


@pytest.mark.parametrize(
    "values",
    [
        ["6:05", "24:20:00"],
        ["6:05 AM", "24:20"],
        [21_900, 87_600],
        [timedelta(minutes=365), timedelta(minutes=1460)],
    ],
)
def test_bare_times_are_undated_and_run_past_midnight(values):
    found = table(values)
    assert found.frame["time"].to_list() == [
        datetime(1970, 1, 1, 6, 5),
        datetime(1970, 1, 2, 0, 20),
    ]
    assert not found.dated


def test_digits_run_together_are_a_clock_only_when_seconds_cannot_explain_them():
    clocks = [time(8, minute, minute * 7 % 60) for minute in range(30)]
    assert [t.time() for t in times([int(f"{clock:%H%M%S}") for clock in clocks])] == clocks
    assert times(range(80_000, 82_000, 7))[0].time() == time(22, 13, 20)


def test_a_date_column_completes_bare_times():
    frame = pl.DataFrame({"日期": ["2025-03-18", "20250319"], "time": ["06:00", "24:10"]})
    found = read_table(frame, SCHEMA, Settings())
    assert found.frame["time"].to_list() == [datetime(2025, 3, 18, 6), datetime(2025, 3, 20, 0, 10)]
    assert found.dated
    with pytest.raises(InputError, match="are not dates"):
        read_table(frame.with_columns(日期=pl.Series([1, 2])), SCHEMA, Settings())


def test_impossible_times_are_null():
    bad = [
        "2025-02-30 06:00",
        "2025-03-18 06:61",
        "06:00",
        "0",
        "",
        "soon",
        "9999-12-31 00:00:00",
        "1900-01-01",
    ]
    assert times([str(MOMENT)] * 9 + bad) == [MOMENT] * 9 + [None] * len(bad)
    assert times([UNIX, UNIX, 0, -1], "UTC")[2:] == [None, None]


def test_the_option_says_where_clocks_were_written_and_the_caller_where_they_are_shown():
    assert [t.hour for t in times(["2025-03-18 10:00"], SHANGHAI, timezone="UTC")] == [18]
    assert [t.hour for t in times([UNIX], timezone=SHANGHAI)] == [18]


def test_with_no_zone_known_times_keep_their_own_offset_or_stay_local():
    assert table(["2025-03-18 18:00+08:00"]).frame["time"].dtype == pl.Datetime("us", "Etc/GMT-8")
    assert table([UNIX]).frame["time"].dtype == pl.Datetime("us", "UTC")
    assert table([str(MOMENT)]).frame["time"].dtype == pl.Datetime("us")
    with pytest.raises(InputError, match="timezone"):
        times(["2025-03-18 18:00+08:00", "2025-03-18 18:00"])


def test_the_hours_round_a_clock_change():
    skipped, repeated = times(["2025-03-30 01:30", "2025-10-26 01:30"], "Europe/Lisbon")
    assert skipped is None
    assert repeated.astimezone(UTC).hour == 0


@pytest.mark.parametrize(
    ("header", "hour"),
    [("time_utc", 18), ("Time (GMT)", 18), ("timeUTC", 18), ("Time (UTC+8)", 10)],
)
def test_a_header_that_says_utc_is_believed(header, hour):
    frame = pl.DataFrame({header: ["2025-03-18 10:05:09"]})
    assert read_table(frame, SCHEMA, Settings(), SHANGHAI).frame["time"][0].hour == hour


def test_a_few_minutes_of_clock_digits_are_not_seconds():
    moments = [MOMENT + timedelta(seconds=10 * step) for step in range(18)]
    assert [t.time() for t in times([f"{m:%H%M%S}" for m in moments])] == [
        m.time() for m in moments
    ]


def test_unix_time_in_32_bits_is_refused():
    with pytest.raises(InputError, match="32-bit"):
        times(pl.Series([UNIX], dtype=pl.Float32))


@pytest.mark.parametrize(
    ("header", "days"),
    [
        ("Entry Date", [18, 18, 19, 18]),
        ("交易日期", [18, 18, 19, 18]),
        ("Service Date", [18, 19, 19, 18]),
    ],
)
def test_only_a_service_date_runs_on_past_midnight(header, days):
    frame = pl.DataFrame({"time": ["23:50", "00:20", "24:20", "03:00"], header: "2025-03-18"})
    assert read_table(frame, SCHEMA, Settings()).frame["time"].dt.day().to_list() == days
