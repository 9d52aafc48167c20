"""A replay's tables of before, after and the change, with intervals."""

from collections.abc import Sequence

import polars as pl

from viatrace.rail.inference.intervals import Z
from viatrace.rail.times import HOUR_S, QUARTER_S, seconds, service_day
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import PLATFORM
from viatrace.rail.timetable.portions import fold_portions

# Deviations, as shares of a change, for what the draws do not vary: riders' routes above all.
# Queues magnify any error in a flow. These are checked on simulations of the demo metro.
PLAIN_DOUBT, QUEUE_DOUBT = 0.03, 0.06
# What is added to the second where a capacity is estimated, and for a sample of many riders each.
CAPACITY_DOUBT, SAMPLE_DOUBT = 0.1, 0.3
# A small count is also out by whole groups: about this many riders share one fate.
CLUMP = 10
_QUEUES = ["left_behind_hours", "left_behind", "refusals", "riders_worse_off", "riders_better_off"]
_TOTALS = ["passenger_hours", "same_rider_hours"]
_FLOWS = ["boarded", "alighted", "load", "left_behind", "stranded", "wait_s"]


def appraisal_table(
    measures: pl.DataFrame, timetables: Sequence[Timetable], queue_doubt: float, sampling: float
) -> pl.DataFrame:
    """`measures` are by draw and day. An interval holds one more draw, not just their mean."""
    measure, change = pl.col("measure"), pl.col("change")
    by_draw = measures.group_by("measure", "draw", maintain_order=True).sum()
    table = by_draw.group_by("measure", maintain_order=True).agg(
        pl.col("base", "scenario").mean(),
        variance=(pl.col("scenario") - pl.col("base")).var() * (1 + 1 / pl.len()),
    )
    trains = {"measure": "train_hours", "variance": 0.0}
    trains |= dict(zip(("base", "scenario"), map(_train_hours, timetables), strict=True))
    table = pl.concat([table, pl.DataFrame([trains])], how="diagonal")
    table = table.with_columns(change=pl.col("scenario") - pl.col("base"))

    def change_in(name: str) -> pl.Expr:
        return change.filter(measure == name).first()

    of_total = (
        (queue_doubt * change_in("left_behind_hours")) ** 2
        + (PLAIN_DOUBT * change_in("same_rider_hours")) ** 2
        + sampling
    )
    unvaried = (
        pl.when(measure.is_in(_QUEUES)).then((queue_doubt * change) ** 2 + CLUMP * change.abs())
        .when(measure.is_in(_TOTALS)).then(of_total)
        .when(measure.is_in(["riders", "train_hours"])).then(0)
        .otherwise((PLAIN_DOUBT * change) ** 2)
    )  # fmt: skip
    reach = Z * (pl.col("variance") + unvaried).sqrt()
    table = table.with_columns(low=(change - reach).clip(-pl.col("base")), high=change + reach)
    return table.drop("variance").with_columns(pl.exclude("measure").round(3) + 0.0)


def _train_hours(timetable: Timetable) -> float:
    trips = timetable.timed_calls().filter(~pl.col("portion")).group_by("trip")
    running_s = trips.agg(s=pl.col("arrival").last() - pl.col("departure").first())["s"]
    return float(running_s.sort().sum()) / HOUR_S


def load_table(
    timetables: Sequence[Timetable], flows: Sequence[pl.DataFrame], doubt: float
) -> pl.DataFrame:
    """A call is the same on both sides if its train, station and day are."""
    key = ["train_id", *PLATFORM, "day", "nth"]
    described, counts = [], []
    for timetable, flow in zip(timetables, flows, strict=True):
        calls = _calls(timetable).with_columns(
            day=service_day(seconds("departure").first().over("trip"), timetable.zone)
        )
        calls = calls.with_columns(nth=pl.int_range(pl.len()).over(key[:-1]))
        described.append(
            calls.filter(~pl.col("portion")).select(*key, "number", "call", "departure", "capacity")
        )
        counts.append(_folded(calls, flow))
    base, new = described
    base = base.select(*key, pl.exclude(key).name.prefix("base_"))
    rows = new.join(base, key, "full", coalesce=True, maintain_order="left_right").with_row_index()
    counts = [
        flow.join(rows.select("index", number=name), "number").drop("number")
        for flow, name in zip(counts, ("base_number", "number"), strict=True)
    ]
    table = rows.join(_compared(counts, "load", doubt), "index", "left", maintain_order="left")
    names = ["boarded", "alighted", "load", "left_behind"]
    return table.select(
        "train_id", pl.coalesce("call", "base_call"), *PLATFORM, "base_departure", "departure",
        *(
            pl.when(pl.col(f"{side}number").is_not_null()).then(pl.col(side + name).fill_null(0))
            for name in names
            for side in ("base_", "")
        ),
        pl.col("change", "low", "high").fill_null(0),
        "base_capacity", "capacity",
    ).with_columns(
        base_load_factor=pl.col("base_load") / pl.col("base_capacity"),
        load_factor=pl.col("load") / pl.col("capacity"),
    )  # fmt: skip


def platform_table(
    timetables: Sequence[Timetable], flows: Sequence[pl.DataFrame], doubt: float
) -> pl.DataFrame:
    """Riders count in the quarter hour in which their train leaves."""
    period = pl.col("departure").dt.truncate(f"{QUARTER_S}s")
    places = [_calls(timetable).select(*PLATFORM, period=period) for timetable in timetables]
    rows = pl.concat(places).unique().sort(pl.all()).with_row_index()
    counts = []
    for place, flow in zip(places, flows, strict=True):
        index = place.join(rows, place.columns, "left", maintain_order="left")["index"]
        flow = flow.filter(pl.col("boarded") + pl.col("left_behind") > 0)
        counts.append(flow.group_by(index[flow["number"]], "draw").agg(pl.col(_FLOWS).sum()))
    towards = pl.concat(each.platforms.select(*PLATFORM, "towards") for each in timetables)
    table = rows.join(_compared(counts, "stranded", doubt), "index", maintain_order="left")
    table = table.join(towards.unique(PLATFORM, keep="first"), PLATFORM, maintain_order="left")
    names = {"boarded": "riders", "stranded": "left_behind", "left_behind": "refusals"}
    sides = ("base_", "")
    waits = [(pl.col(f"{s}wait_s") / pl.col(f"{s}boarded")).fill_nan(None).round(1) for s in sides]
    return table.select(
        *PLATFORM, "towards", "period",
        *(pl.col(side + old).alias(side + new) for old, new in names.items() for side in sides),
        "change", "low", "high",
        base_mean_wait_s=waits[0], mean_wait_s=waits[1], change_s=(waits[1] - waits[0]).round(1),
    )  # fmt: skip


def _calls(timetable: Timetable) -> pl.DataFrame:
    return timetable.describe_calls().with_row_index("number")


def _folded(calls: pl.DataFrame, flow: pl.DataFrame) -> pl.DataFrame:
    """With the riders of a train's portions on the calls that those copy."""
    if not calls["portion"].any():
        return flow
    every = calls.select("number", "train_id", "platform", "arrival", "portion")
    return pl.concat(
        fold_portions(every.join(part, "number", "left").fill_null(0), _FLOWS)
        .with_columns(draw=part["draw"][0])
        .select(flow.columns)
        .cast(flow.schema)
        for part in flow.partition_by("draw")
    )


def _compared(sides: Sequence[pl.DataFrame], name: str, doubt: float) -> pl.DataFrame:
    """By `index`: each side's means over the draws, and the `change` in one, with its interval."""
    base, new = sides
    base = base.select("index", "draw", pl.col(_FLOWS).name.prefix("base_"))
    both = new.join(
        base, ["index", "draw"], "full", coalesce=True, maintain_order="left_right"
    ).fill_null(0)
    draws, change = max(both["draw"].n_unique(), 2), pl.col("change")
    both = both.with_columns(change=pl.col(name) - pl.col(f"base_{name}"))
    means = (
        both.with_columns(square=change**2)
        .drop("draw")
        .group_by("index")
        .agg(pl.all().sum() / draws)
    )
    variance = (pl.col("square") - change**2).clip(0) * (draws + 1) / (draws - 1)
    reach = Z * (variance + (doubt * change) ** 2).sqrt()
    means = means.with_columns(
        low=(change - reach).clip(-pl.col(f"base_{name}")), high=change + reach
    )
    return means.with_columns(pl.exclude("index").round(3) + 0.0)
