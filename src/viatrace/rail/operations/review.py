"""A result held against the plan, day by day: its performance, its incidents, and typical days."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from viatrace.io.results import Account, Inference
from viatrace.io.scratch import Scratch
from viatrace.parallel import map_partitions
from viatrace.rail.operations import verdict
from viatrace.rail.operations.blame import blame, without_incidents
from viatrace.rail.operations.excess import excess_of, with_unseen
from viatrace.rail.operations.incidents import incident_table
from viatrace.rail.operations.lapses import find_lapses, hops_of
from viatrace.rail.operations.past import Past
from viatrace.rail.operations.performance import day_table, performance_table
from viatrace.rail.operations.travel import ReplaySetup, replay_day
from viatrace.rail.operations.travellers import RiderDay
from viatrace.rail.times import DAY_S, date_of
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.source import Trains
from viatrace.settings import Settings

# A small day is replayed several times, to about so many journeys in all.
DRAWN_JOURNEYS, MAX_DRAWS = 60_000, 4
# What no log of the day would lack: with any of these, the train times were a plan.
_NEVER_UNLOGGED = ["late", "held", "cancelled", "turned_short", "started_short", "skipped"]


def was_a_plan(result: Inference) -> bool:
    """Whether the taps show that the train times were what should have run, and did not.

    A sample of unknown size can show a late train, but not what that cost.
    """
    figures = result.summary["figures"]
    changed = {} if figures["sample"] else figures.get("trains_changed", {})
    replaced = any(finding.code == "trains_replaced" for finding in result.findings)
    return any(changed.get(kind) for kind in _NEVER_UNLOGGED) and not replaced


@dataclass(frozen=True, eq=False)
class _Review:
    setup: ReplaySetup
    hops: tuple[pl.DataFrame, pl.DataFrame]
    """As run, and as planned."""
    recovered: pl.DataFrame
    """The `line` and time `at_s` of the calls that were recovered from the taps."""
    unsure_lines: list[str]
    folder: Path


def review(result: Inference, plan: Trains | None, settings: Settings) -> Inference:
    """Add what holds the trains that ran against a plan: by default, the train times as given."""
    past = Past(result, settings)
    planned = past.given if plan is None else _on_the_gates_clock(past, plan)
    scratch = Scratch("review", [], settings)
    recovered = result.scan("trains").filter(pl.col("source").is_in(["recovered", "cancelled"]))
    shared = _Review(
        ReplaySetup(past, [past.ran, planned], informed=False),
        (hops_of(past.ran), hops_of(planned)),
        recovered.select(
            "line", at_s=pl.coalesce("departure", "given_departure").dt.epoch("s").cast(pl.Float64)
        )
        .sort("at_s")
        .collect(),
        list(past.estimated_capacity),
        scratch.path,
    )
    days = list(map_partitions(_review_day, shared, past.days(), settings, "Against the plan"))
    files, found, counts = zip(*days, strict=True)
    performance = pl.scan_parquet(list(files), glob=False)
    if not past.ran.has_capacity:
        performance = performance.with_columns(crowded_s=pl.lit(None, pl.Float64))
    incidents = pl.concat(found).sort(-pl.col("delay_h"), "start", "line")
    tables: dict[str, pl.DataFrame | pl.LazyFrame] = {
        "performance": performance,
        "incidents": incidents.with_row_index("incident", 1),
        "plan": plan_table(planned),
    }
    if len(days) > 1:
        tables["days"] = day_table(performance, incidents)
    result = replace(result, tables={**result.tables, **tables}, keep=(result.keep, scratch))
    return replace(result, summary=_summary(result, plan, planned, pl.concat(counts), past))


def plan_table(planned: Timetable) -> pl.DataFrame:
    calls = planned.describe_calls().filter(~pl.col("portion"))
    return calls.select("train_id", "call", "station", "line", "trip", "arrival", "departure")


def _on_the_gates_clock(past: Past, plan: Trains) -> Timetable:
    """Where the train times were moved to the gates' clock, either clock may be the plan's."""
    moved, estimated = past.lay_out(plan), past.result.summary["estimated"]
    if not (estimated.get("train_offset_s") or estimated.get("line_offsets_s")):
        return moved
    ran = hops_of(past.ran).sort("departure")

    def apart_s(planned: Timetable) -> float:
        due = hops_of(planned).select("station", "next", due="departure").sort("due")
        both = ran.join_asof(
            due, left_on="departure", right_on="due", by=["station", "next"], strategy="nearest",
            check_sortedness=False,
        )  # fmt: skip
        return float(both.select((pl.col("departure") - pl.col("due")).abs().median()).item() or 0)

    return min(moved, past.lay_out(plan, as_ran=True), key=apart_s)


def _review_day(shared: _Review, day: RiderDay) -> tuple[Path, pl.DataFrame, pl.DataFrame]:
    """Write the day's performance. Returns its file, the incidents, and counts of riders."""
    span_s = day.journeys.select(pl.min("tap_in"), pl.max("tap_out")).row(0)
    near = pl.col("departure").is_between(span_s[0] - DAY_S / 2, span_s[1] + DAY_S / 2)
    lapses = find_lapses(shared.hops[0].filter(near), shared.hops[1].filter(near), span_s)
    lapses = lapses.join_asof(
        shared.recovered, left_on="start_s", right_on="at_s", by="line", strategy="forward",
        check_sortedness=False,
    ).with_columns(recovered=(pl.col("at_s") <= pl.col("end_s") + 1).fill_null(False))  # fmt: skip

    setup = copy(shared.setup)
    ran, planned = setup.timetables
    if (mended := without_incidents(ran, planned, lapses, near)) is not None:
        setup.timetables, setup.demands = [ran, planned, mended], [1.0] * 3
    draws = int(np.clip(DRAWN_JOURNEYS // day.journeys.height, 1, MAX_DRAWS))
    outcomes = list(zip(*replay_day(setup, day, draws), strict=True))  # [timetable, draw]
    excess = excess_of(day.journeys, ran, outcomes[0], outcomes[1])
    caused = excess if mended is None else excess_of(day.journeys, ran, outcomes[0], outcomes[2])
    owners = blame(lapses, caused, ran)
    if (owners["unseen_s"] != 0).any():
        excess, caused = with_unseen(excess, owners), with_unseen(caused, owners)
    date, file = pl.lit(date_of(day.number)).alias("date"), shared.folder / f"{day.number}.parquet"
    performance_table(excess, ran.zone).insert_column(5, date).write_parquet(file)
    incidents = incident_table(lapses, owners, caused, ran, shared.unsure_lines)

    weight = pl.col("weight")
    unrun, unplanned = (side[0].riders["total_s"].is_null() for side in outcomes[:2])
    counts = outcomes[0][0].riders.select(
        weight.sum(),
        unrun=weight.filter(unrun).sum(),
        unplanned=weight.filter(unplanned & ~unrun).sum(),
    )
    # The copies that stand for a sample's other riders err together.
    each = excess.riders.group_by("journey").agg((pl.col("excess_s", "missed_s") * weight).sum())
    doubts = each.select(pl.sum("missed_s"), variance=(pl.col("excess_s") ** 2).sum())
    return file, incidents.insert_column(0, date), counts.hstack(doubts)


def _summary(
    result: Inference, plan: Trains | None, planned: Timetable, counts: pl.DataFrame, past: Past
) -> Mapping[str, Any]:
    """The verdict comes before all else that was found."""
    summary = result.summary
    account = Account(dict(summary["inputs"]), dict(summary["tally"]), result.findings)
    if plan is not None:
        # A plan that is the run's own train times was laid out from the run, not from its file.
        used, repeated = (planned.summary["tally"].get(key, 0) for key in ("used", "repeated"))
        account.inputs["plan"], account.tally["plan"] = plan.files, plan.outcomes(used, repeated)
    riders = counts.sum().row(0, named=True)
    figures = verdict.measure(result, riders)
    said = [
        *verdict.headlines(result, figures),
        *verdict.cautions(riders, past.estimated_capacity, plan is None),
        *verdict.overfull(result.scan("loads"), past.estimated_capacity),
    ]
    return {**summary, **account.summary(summary["settings"], said, performance=figures)}
