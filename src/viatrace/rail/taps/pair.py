"""One row per tap into one row per journey."""

from typing import Unpack

import polars as pl

from viatrace.io.results import Result, table
from viatrace.io.results.tally import describe_tally
from viatrace.io.scratch import Scratch
from viatrace.io.tables import Source, files_on_disk, pick_schema
from viatrace.rail.names import describe_variants
from viatrace.rail.taps.actions import Actions, Values
from viatrace.rail.taps.days import split_by_day
from viatrace.rail.taps.layouts import SINGLE_TAPS, taps_source
from viatrace.rail.times import as_time
from viatrace.settings import Options, Settings


class Pairing(Result):
    """Journeys, ready for `infer`, and what became of each tap."""

    journeys = table()
    taps = table()


def pair(
    taps: Source,
    *,
    entry: Values = (),
    exit: Values = (),
    **options: Unpack[Options],
) -> Pairing:
    """Pair each card's entries with its exits. No card id is kept.

    `entry` and `exit` are the values of the action column, if they are not the usual words.
    """
    settings, source, actions = Settings(**options), taps_source(taps), Actions.of(entry, exit)
    pick_schema(source, [SINGLE_TAPS], settings)
    scratch = Scratch("pair", files_on_disk(source), settings, actions)  # type: ignore[arg-type]
    days = split_by_day(source, scratch.path / "days", settings, None, actions, merge_variants=True)
    journeys = pl.concat(days.journeys(day) for day in days.days)
    journeys = journeys.with_columns(as_time(pl.col("tap_in", "tap_out"), days.zone))
    tally = days.single_taps
    paired, total = tally.get("paired", 0), sum(tally.values())
    others = describe_tally(tally, besides="paired")
    findings = [
        f"{paired:,} of {total:,} taps ({paired / total:.1%}) make {paired // 2:,} journeys"
        + (f"; the rest: {others}." if others else ".")
    ]
    summary = {
        "kind": "rail-pair",
        "inputs": {"taps": days.files},
        "settings": settings.recorded(),
        "tally": {"taps": tally},
        "station_variants": days.variants,
        "findings": findings + [describe_variants(days.variants)] * bool(days.variants),
    }
    tables = {
        "journeys": journeys if days.weighted else journeys.drop("weight"),
        "taps": days.outcomes(),
    }
    return Pairing(summary, tables, keep=scratch)
