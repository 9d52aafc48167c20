"""What each rider lost against the plan: the same riders and draws, on both sets of trains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.rail.operations.travel import Passage
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import PLATFORM

# A train is crowded from this share of its capacity.
CROWDED = 0.8
PARTS = ["excess_wait_s", "excess_ride_s", "excess_left_behind_s"]
_SUMMED = [*PARTS, "left_s", "crowded_s"]
_SPENT = ["wait_s", "ride_s", "left_s"]


class Excess(NamedTuple):
    """Of the riders who reach their ends on both sets of trains."""

    riders: pl.DataFrame
    """`rider`, `journey`, `own`, `weight`, `origin`, `destination`, `tap_in_s`; `journey_s` as
    tapped, `replayed_s` and `planned_s`; `excess_s` and its `PARTS`; `left_s` and `crowded_s`; and
    `missed_s`, by which the replay of the journey's own rider falls short of its taps."""
    legs: pl.DataFrame
    """Their boardings as the trains ran: `rider`, `weight`, the calls `board` and `alight`, the
    platform, `there_s`, `board_s`, and the leg's own `PARTS`, `left_s` and `crowded_s`."""


def excess_of(
    journeys: pl.DataFrame, trains: Timetable, ran: Sequence[Passage], planned: Sequence[Passage]
) -> Excess:
    """`ran` are the outcomes of some draws on `trains`. Each draw's riders share the weight."""
    draws = [_one_draw(journeys, trains, *both) for both in zip(ran, planned, strict=True)]
    count, weight = len(draws), pl.col("weight") / len(draws)
    riders, legs = (
        pl.concat(t.with_columns(weight, pl.col("rider") * count + k) for k, t in enumerate(tables))
        for tables in zip(*draws, strict=True)
    )
    return Excess(riders.with_columns(pl.col("own") & (pl.col("rider") % count == 0)), legs)


def with_unseen(excess: Excess, unseen: pl.DataFrame) -> Excess:
    """Add each `rider`'s `unseen_s` to their longest wait, as time left behind if it had any."""
    legs = excess.legs.join(
        unseen.select("rider", "unseen_s"), "rider", "left", maintain_order="left"
    )
    wait_s = pl.col("board_s") - pl.col("there_s")
    longest = (pl.int_range(pl.len()) == wait_s.arg_max()).over("rider")
    unseen_s, refused = pl.col("unseen_s").fill_null(0) * longest, pl.col("left_s") > 0
    legs = legs.with_columns(
        pl.col("excess_wait_s") + unseen_s * ~refused,
        pl.col("excess_left_behind_s") + unseen_s * refused,
        (pl.col("left_s") + unseen_s * refused).clip(0),
    )
    return _summed(excess.riders.drop(_SUMMED), legs.drop("unseen_s"))


def _one_draw(journeys: pl.DataFrame, trains: Timetable, ran: Passage, planned: Passage) -> Excess:
    took_s = (pl.col("tap_out") - pl.col("tap_in")).alias("journey_s")
    missed_s = (pl.col("journey_s") - pl.col("replayed_s")).clip(-HOUR_S, HOUR_S)
    riders = (
        ran.riders.select("journey", "own", "weight", "tap_in_s", replayed_s="total_s")
        .hstack(journeys.select("origin", "destination", took_s)[ran.riders["journey"]])
        .with_columns(planned_s=planned.riders["total_s"], rider=pl.int_range(pl.len()))
        .with_columns(missed_s=missed_s.filter("own").first().over("journey").fill_null(0))
        .drop_nulls(["replayed_s", "planned_s"])
    )
    legs, meant = (side.legs.cast({"rider": pl.Int64}) for side in (ran, planned))
    legs = _paired(legs.join(riders, "rider", "semi", maintain_order="left"), meant)
    board, alight = legs["board"].to_numpy(), legs["alight"].to_numpy()
    legs = legs.hstack(trains.platforms.select(PLATFORM)[trains.platform[board]]).with_columns(
        board_s=trains.service.departure_s[board],
        crowded_s=_crowded_s(trains, ran.load, board, alight),
    )
    return _summed(riders, legs)


def _summed(riders: pl.DataFrame, legs: pl.DataFrame) -> Excess:
    sums = legs.group_by("rider").agg(pl.col(_SUMMED).sum())
    riders = riders.join(sums, "rider", maintain_order="left")
    return Excess(riders.with_columns(excess_s=pl.sum_horizontal(PARTS)), legs)


def _paired(legs: pl.DataFrame, planned: pl.DataFrame) -> pl.DataFrame:
    """Each leg against the same of the plan. Where a rider's legs differ in number, as after a
    short turn, all is put down to the one with the longest wait."""
    place = {"leg": pl.int_range(pl.len()).over("rider"), "legs": pl.len().over("rider")}
    whole = planned.group_by("rider").agg(pl.col(_SPENT).sum().name.suffix("_all"))
    own = planned.select("rider", pl.col(_SPENT).name.suffix("_own"), **place)
    legs = legs.with_columns(**place).join(own, ["rider", *place], "left", maintain_order="left")
    longest = pl.col("leg") == (pl.col("wait_s") + pl.col("left_s")).arg_max().over("rider")
    parts = {
        part: pl.coalesce(
            pl.col(spent) - pl.col(f"{spent}_own"),
            (pl.col(spent).sum().over("rider") - pl.col(f"{spent}_all")) * longest,
        )
        for part, spent in zip(PARTS, _SPENT, strict=True)
    }
    return legs.join(whole, "rider", maintain_order="left").select(
        "rider", "weight", "board", "alight", "there_s", "left_s", **parts
    )


def _crowded_s(trains: Timetable, load: Floats, board: Ints, alight: Ints) -> Floats:
    """Time between stations on a crowded train, and standing at those on the way."""
    service, crowded = trains.service, load >= CROWDED * trains.capacity
    until_s = np.append(0, np.cumsum(np.diff(service.departure_s) * crowded[:-1]))
    stood_s = trains.dwell_s[alight] * crowded[alight - 1]
    return until_s[alight] - until_s[board] - stood_s
