"""Holds in a log, as a run for a moment names them."""

import polars as pl
import pytest

from tests.rail.builders import crossing
from viatrace import rail

PLAN = crossing(24)
HOLD = {"kind": "hold", "line": "L", "station": "B", "towards": "D"}
HOLD |= {"start": "07:50", "end": "08:05"}
STILL = "A train of line L towards D has been held at or just after B since 07:52."
OVER = "A train of line L towards D was held for about 12 minutes, at or just after B, from 07:52."


@pytest.fixture(scope="module")
def day():
    return rail.simulate(PLAN, riders=1500, seed=3, disruptions=pl.DataFrame([HOLD]))


def holds(result):
    return [finding.text for finding in result.findings if finding.code == "held"]


@pytest.mark.parametrize("plan", [PLAN, None])
@pytest.mark.parametrize(
    ("now", "told"), [("07:45", []), ("07:56", [STILL]), ("08:06", [OVER]), ("08:45", [])]
)
def test_a_hold_is_named_while_it_lasts_and_for_half_an_hour(day, plan, now, told):
    result = rail.infer(day.taps, day.trains, plan=plan, now=now, workers=1)
    assert holds(result) == told
    assert ("plan" in result.tables) == (plan is not None)


def test_entries_alone_and_a_plan_that_spells_stations_otherwise(day):
    entries = rail.simulate(PLAN, riders=600, returning=0.75, exits=False).taps
    plan = PLAN.with_columns(pl.col("station").str.to_lowercase())
    result = rail.infer(entries, day.trains, plan=plan, now="07:56", workers=1)
    assert holds(result) == [STILL]
    assert set(result.plan["station"]) == set(PLAN["station"])
