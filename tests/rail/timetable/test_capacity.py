import polars as pl
import pytest

from tests.rail.builders import crossing, lay_out, train
from viatrace.rail.timetable.capacity import with_capacity
from viatrace.settings import Settings


def capacities(trains, *rows):
    table = pl.DataFrame(list(rows), ["train_id", "line", "capacity"], orient="row")
    calls = with_capacity(lay_out(trains), table, Settings()).timed_calls("line")
    return {(name, line): size for name, line, size in calls[table.columns].iter_rows()}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("3", "L", 500), ("3", "m", 900)], (500, 900, None)),
        ([("3", "L", 500), (None, "M", 900)], (500, 900, 900)),
        ([("3", None, 500), (None, "M", 900)], (500, 500, 900)),
        ([("3", "no such line", 500)], (500, 500, None)),
    ],
)
def test_each_line_may_number_its_own_trains(rows, expected):
    found = capacities(crossing().with_columns(pl.col("train_id").str.slice(1)), *rows)
    assert (found["3", "L"], found["3", "M"], found["4", "M"]) == expected


def test_a_train_keeps_its_capacity_onto_another_line():
    trains = pl.concat([train("T", "ABC", 900), train("T", "DEF", 1_350, line="M")])
    assert capacities(trains, ("T", "L", 500)) == {("T", "L"): 500, ("T", "M"): 500}
