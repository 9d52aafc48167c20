"""The taps' other columns, and the step of their times."""

import polars as pl
import pytest

from tests.rail.builders import as_single_taps, at, crossing, lay_out
from viatrace import InputError, rail
from viatrace.rail.taps.actions import Actions
from viatrace.rail.taps.blocks import make_blocks
from viatrace.rail.taps.days import split_by_day
from viatrace.settings import Settings

TRAINS = crossing(20)
NUMBER = pl.col("journey_id").cast(int)


@pytest.fixture(scope="module")
def taps():
    fare = pl.when(NUMBER % 3 == 0).then(pl.lit("senior")).when(NUMBER > 9).then(pl.lit("adult"))
    return rail.simulate(TRAINS, riders=300, capacity=999).taps.with_columns(
        fare.alias("Fare Class"), card_id="SECRET" + (NUMBER // 4).cast(str)
    )


def single(taps):
    return as_single_taps(taps, "SECRET" + pl.col("journey_id"))


def blocks(taps, folder, by=None):
    days = split_by_day(taps, folder / "days", Settings(), None, Actions(), None, by)
    return make_blocks(days, pl.col("tap_in"), lay_out(TRAINS), {}, folder / "blocks")


@pytest.mark.parametrize("layout", [pl.DataFrame, single])
def test_groups_reach_the_journeys_and_personal_columns_are_named(taps, tmp_path, layout):
    given = taps.with_columns(
        serial="card_id",
        holder="SECRET name " + (NUMBER // 10).cast(str),
        note=pl.when(NUMBER < 9).then("SECRET" + pl.col("journey_id")).otherwise(pl.lit("-")),
        status=NUMBER % 2,
    )
    result = rail.infer(layout(given), TRAINS, method="ltrm", workdir=tmp_path)
    both = result.journeys.join(given, on=["tap_in", "origin", "tap_out"])
    assert both.height == 300
    assert both["Fare Class"].equals(both["Fare Class_right"])
    assert both["tap_status"].equals(both["status_right"].cast(str))
    (said,) = (f.text for f in result.findings if f.code == "columns_left_out")
    assert all(f'"{name}"' in said for name in ("serial", "holder", "note"))
    result.save(tmp_path / "result", format="csv")
    for file in (file for file in tmp_path.rglob("*.*") if file.is_file()):
        read = {".parquet": pl.read_parquet, ".arrow": pl.read_ipc}.get(file.suffix)
        assert b"SECRET" not in (read(file).write_json().encode() if read else file.read_bytes())


def test_a_few_cards_that_travel_often_are_no_groups(taps):
    card = "SECRET" + (NUMBER % 3).cast(str)
    result = rail.infer(taps.with_columns(card_id=card, serial=card), TRAINS, method="ltrm")
    assert "serial" not in result.journeys


def test_paired_journeys_keep_their_groups(taps):
    assert rail.pair(single(taps)).journeys["Fare Class"].count() == taps["Fare Class"].count()


def test_types_of_rider_are_numbered_however_few(taps, tmp_path):
    found = blocks(taps.head(13), tmp_path, by="fare_class")
    assert found.kinds == ["adult", "senior", None]
    assert [found.kinds[k] for k in found.sample.kind] == taps["Fare Class"].head(13).to_list()


@pytest.mark.parametrize(
    ("by", "message"),
    [("age", 'it has "Fare Class"'), ("serial", "more than 20 values"), ("few", "holds card ids")],
)
def test_a_column_that_is_no_types_is_refused(taps, tmp_path, by, message):
    with pytest.raises(InputError, match=message):
        blocks(taps.with_columns(serial="card_id", few=pl.col("card_id").first()), tmp_path, by)


@pytest.mark.parametrize("step_s", [10, 30, 60, 120, 300, 900, 1800])
def test_the_step_of_the_times_is_found(taps, tmp_path, step_s):
    cut = taps.with_columns(pl.col("tap_in").dt.truncate(f"{step_s}s"))
    assert blocks(cut, tmp_path).steps_s == (step_s, 0)


def test_copies_of_one_journey_show_no_step(tmp_path):
    same = {"origin": ["A"] * 50, "tap_in": at(0), "destination": "B", "tap_out": at(900)}
    assert blocks(pl.DataFrame(same), tmp_path).steps_s == (0, 0)
