import polars as pl
import pytest

from tests.rail.builders import START, as_single_taps, at, journeys, lay_out, service
from viatrace.errors import InputError, MissingOptionError
from viatrace.rail.taps.actions import Actions
from viatrace.rail.taps.blocks import load_open, make_blocks
from viatrace.rail.taps.days import split_by_day
from viatrace.rail.timetable.read import open_trains
from viatrace.settings import Settings

TRAINS = service("L", "ABCD")
START_S = (START - START.replace(1970, 1, 1, 0)).total_seconds()
WHOLE = journeys(*[("AB"[k % 2], 30 * k, "D", 30 * k + 700) for k in range(100)])


def split(taps, folder, until_s=None, actions=Actions()):  # noqa: B008
    until = until_s and (lambda _: START_S + until_s)
    trains = open_trains(TRAINS, Settings(), None)
    days = split_by_day(taps, folder / "days", Settings(), None, actions, trains, until=until)
    return days, pl.concat(days.journeys(day) for day in days.days).collect()


def single(taps):
    return as_single_taps(taps, "card" + pl.col("journey_id"))


def up_to(table, until_s):
    left = pl.col("tap_out") <= at(until_s)
    table = table.filter(pl.col("tap_in") <= at(until_s))
    return table.with_columns(pl.when(left).then(pl.col("destination", "tap_out")))


@pytest.mark.parametrize("layout", [lambda table: table, single])
@pytest.mark.parametrize("told", [False, True])
def test_riders_still_travelling_are_open_journeys(layout, told, tmp_path):
    taps = layout(WHOLE if told else up_to(WHOLE, 1500))
    days, found = split(taps, tmp_path, 1500 * told or None)
    assert (days.exits, days.until_s) == (True, START_S + 1500)
    assert (found.height, found["open"].sum()) == (51, 24)
    assert sum(days.tally({"any": found.height}).values()) == taps.height

    blocks = make_blocks(days, pl.col("tap_in", "tap_out"), lay_out(TRAINS), {}, tmp_path / "b")
    assert (blocks.count, blocks.open, blocks.until_s) == (27, 24, START_S + 1500)
    opened = load_open(blocks.blocks[0])
    assert opened.tap_in_s.tolist() == [START_S + 30 * k for k in range(27, 51)]
    assert set(opened.destination) == {-1}


@pytest.mark.parametrize("layout", [lambda table: table, single])
def test_on_a_finished_day_a_lost_exit_is_no_open_journey(layout, tmp_path):
    kept = pl.int_range(pl.len()) % 9 > 0
    taps = WHOLE.with_columns(pl.when(kept).then(pl.col("destination", "tap_out")))
    days, found = split(layout(taps), tmp_path)
    assert days.until_s is None
    assert not found["open"].any()
    assert days.single_taps in ({}, {"paired": 176, "entry_only": 12})


ENTRIES = single(WHOLE).filter(action="in").with_columns(pl.col("card_id").str.head(5))


@pytest.mark.parametrize(
    "taps",
    [
        ENTRIES,
        ENTRIES.drop("action"),
        ENTRIES.select("card_id", origin="station", tap_in="time"),
        ENTRIES.select("card_id", origin="station", tap_in="time", destination=None, tap_out=None),
    ],
)
def test_entries_alone_are_recognised_in_any_layout(taps, tmp_path):
    taps = taps.with_columns(card_id=pl.format("card{}", pl.int_range(pl.len()) % 70))
    days, found = split(taps, tmp_path)
    assert not days.exits
    assert found["open"].all()
    assert found.sort("tap_in")["rider"].to_list() == [k % 70 for k in range(100)]
    assert not days.left_out


def test_with_no_exit_gates_a_party_and_a_cash_fare_all_ride(tmp_path):
    taps = ENTRIES.head(4).with_columns(
        card_id=pl.Series(["card1", "card1", "card1", None]),
        station=pl.lit("A"),
        time=pl.Series([at(0), at(0), at(4), at(9)]),
    )
    days, found = split(taps, tmp_path)
    assert days.single_taps == {"no_exit": 3, "repeated": 1}
    assert found["rider"].to_list() == [0, 0, None]


@pytest.mark.parametrize(
    "taps",
    [
        WHOLE.drop("tap_out"),
        WHOLE.with_columns(pl.col("origin").reverse().alias("ziel")).drop("destination", "tap_out"),
        single(WHOLE).rename({"action": "richtung"}),
    ],
)
def test_exits_under_an_unknown_name_are_not_ignored(taps, tmp_path):
    with pytest.raises(InputError, match="no column for"):
        split(taps, tmp_path)


def test_an_unknown_action_that_ends_most_cards_may_be_the_exit(tmp_path):
    taps = single(WHOLE).with_columns(pl.col("action").replace("out", "22"))
    with pytest.raises(MissingOptionError, match=r"22.*record no exits"):
        split(taps, tmp_path)
    days, _ = split(taps, tmp_path, actions=Actions.of((), "none"))
    assert days.single_taps == {"no_exit": 100, "not_a_gate": 100}
