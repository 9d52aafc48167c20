"""Calls that a log lacks: whether the log lost them, or the trains passed without stopping."""

from collections import Counter
from collections.abc import Callable
from itertools import pairwise

import polars as pl

from viatrace.rail.timetable.calls import following

ExitCounts = Callable[[], pl.DataFrame]
"""Gives the number of `exits` at each `station` in the minute from `time`."""

# A hop counts as a gap in the log only where this many times as many trains stop on the way.
GAP_RARITY = 2
MAX_MISSING_CALLS = 3
# A train that really skips a stop saves the dwell, and at least this much.
SKIP_SAVING_S = 15
# A log loses a call now and then. This many trains in a row that lack one passed the station...
SKIPPING_TRAINS = 3
# ...unless riders kept leaving it: by this many deviations more than its other trains explain,
# once those from the last train to stop have had this long to go.
SURPRISE, CLEARING_S = 3, 300


def fill_gaps(calls: pl.DataFrame, exits: ExitCounts | None) -> tuple[pl.DataFrame, int]:
    """Put back the calls that the log lost, as `repaired`. Also counts those that stay skipped."""
    filled = _put_back(calls)
    if filled.height == calls.height:
        return calls, 0
    passing = filled.select(
        "line", "station", "arrival",
        onward=following("station"), added=pl.col("row").is_null(), place=pl.int_range(pl.len()),
    ).sort("line", "station", "onward", "arrival")  # fmt: skip
    stretch = pl.struct("line", "station", "onward", "added").rle_id()
    passing = passing.with_columns(stretch=stretch).with_columns(
        skipped=pl.col("added") & (pl.len().over("stretch") >= SKIPPING_TRAINS)
    )
    skipped = passing.filter("skipped")
    if exits is not None and skipped.height:
        skipped = skipped.join(_still_used(passing, exits()), "stretch", "anti")
    return filled.filter(~pl.int_range(pl.len()).is_in(skipped["place"].implode())), skipped.height


def _still_used(passing: pl.DataFrame, exits: pl.DataFrame) -> pl.DataFrame:
    """The stretches of skipped calls during which their station's exits went on as usual."""
    arrival, time, count = pl.col("arrival"), pl.col("time"), pl.col("exits")
    stretches = (
        passing.filter("skipped")
        .group_by("stretch", "station")
        .agg(first=arrival.min(), last=arrival.max())
    )
    own = ["stretch", "station", "first", "last"]
    # The share of the station's trains that did stop meanwhile.
    stopping = stretches.join(passing.select("station", "arrival", "skipped"), "station")
    stopping = stopping.filter(arrival.is_between("first", "last"))
    stopping = stopping.group_by(own).agg(share=1 - pl.col("skipped").mean())
    during = time.is_between(pl.col("first") + CLEARING_S, "last")
    totals = {"seen": count.filter(during).sum(), "total": count.sum()}
    here = stopping.join(exits, "station").group_by(*own, "share").agg(**totals)
    network = exits.group_by("time").agg(count.sum()).sort("time")
    before = pl.concat([pl.Series([0.0]), network["exits"].cast(pl.Float64).cum_sum()])
    first = before[network["time"].search_sorted(here["first"] + CLEARING_S, "left")]
    last = before[network["time"].search_sorted(here["last"], "right")]
    meanwhile = (last - first).clip(0)
    seen, share = pl.col("seen"), pl.col("share")
    usual = (pl.col("total") - seen) * meanwhile / (before[-1] - meanwhile).clip(1)
    explained = share * usual
    return here.filter(
        seen > (usual + explained) / 2, seen > explained + SURPRISE * (explained + 1).sqrt()
    )


def _put_back(calls: pl.DataFrame) -> pl.DataFrame:
    """Put back calls that a train took the time to make, and that most others on its line make."""
    calls = calls.with_columns(
        place=pl.int_range(pl.len()).cast(pl.Float64),
        onward=following("station"),
        hop_s=following("arrival") - pl.col("departure"),
    )
    detours = _usual_detours(calls)
    saving = pl.max_horizontal(pl.col("dwells_s") / 2, SKIP_SAVING_S)
    stretch = pl.col("hop_s") / pl.col("usual_s")
    added = (
        calls.join(detours, on=["line", "station", "onward"])
        .filter(pl.col("hop_s") > pl.col("usual_s") - saving, pl.col("usual_s") > 0)
        .with_columns(
            station="missing",
            arrival=(pl.col("departure") + pl.col("arrives_s") * stretch).round(),
            departure=(pl.col("departure") + pl.col("leaves_s") * stretch).round(),
            place=pl.col("place") + pl.col("leaves_s") / (pl.col("usual_s") + 1),
            row=pl.lit(None, calls.schema["row"]),
            repaired=True,
            resumes=False,
        )
    )
    filled = pl.concat([calls, added.select(calls.columns)]).sort("place", maintain_order=True)
    return filled.drop("place", "onward", "hop_s")


def _usual_detours(calls: pl.DataFrame) -> pl.DataFrame:
    """For each rare hop, the calls that most trains make on the way, and their usual times."""
    hops = calls.drop_nulls("onward").group_by("line", "station", "onward")
    usual = hops.agg(pl.len(), pl.col("hop_s").median()).sort("line", "station", "onward")
    dwell = (pl.col("departure") - pl.col("arrival")).median()
    dwell_s = {(a, b): s for a, b, s in calls.group_by("line", "station").agg(dwell).iter_rows()}
    onward: dict[tuple[str, str], Counter[str]] = {}
    hop_s = {}
    for line, station, to, trains, seconds in usual.iter_rows():
        onward.setdefault((line, station), Counter())[to] = trains
        hop_s[line, station, to] = seconds

    def way(line: str, path: list[str], end: str, trains: int) -> list[str] | None:
        for to, count in onward.get((line, path[-1]), Counter()).most_common():
            if count < GAP_RARITY * trains or to in path:
                continue
            if to == end:
                return [*path, to]
            if len(path) <= MAX_MISSING_CALLS and (found := way(line, [*path, to], end, trains)):
                return found
        return None

    rows = []
    for line, station, to, trains, _ in usual.iter_rows():
        path = way(line, [station], to, trains) or []
        stops, elapsed = [], 0.0
        for before, missing in pairwise(path[:-1]):
            arrives = elapsed + hop_s[line, before, missing]
            elapsed = arrives + dwell_s[line, missing]
            stops.append((missing, arrives, elapsed))
        if stops:
            totals = elapsed + hop_s[line, path[-2], to], sum(b - a for _, a, b in stops)
            rows += [(line, station, to, *stop, *totals) for stop in stops]
    schema = dict.fromkeys(["line", "station", "onward", "missing"], pl.String)
    times = dict.fromkeys(["arrives_s", "leaves_s", "usual_s", "dwells_s"], pl.Float64)
    return pl.DataFrame(rows, schema={**schema, **times}, orient="row")
