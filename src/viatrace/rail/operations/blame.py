"""Whose delay is which incident's: those who met it, and those whom they crowded out."""

import polars as pl

from viatrace.rail.operations.excess import Excess
from viatrace.rail.operations.lapses import CALM_S
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.arrays import Timetable, with_calls
from viatrace.rail.timetable.layout import PLATFORM, WAY

# A rider who loses more than this is delayed.
DELAYED_S = 120
# Delayed riders crowd a line until this long after they board. Those whom they crowd out do too,
# for so many rounds.
CROWDING_S, KNOCK_ON_ROUNDS = 900, 3


def without_incidents(
    ran: Timetable, planned: Timetable, lapses: pl.DataFrame, today: pl.Expr
) -> Timetable | None:
    """The plan's trains on the lines' directions that lapsed, and elsewhere those that ran.

    Against these, a change on any other line is the incidents' doing. None if the plan itself must
    serve: nothing lapsed, or its platforms are not those of the trains.
    """
    if lapses.is_empty():
        return None
    ways = lapses.select(WAY).unique().with_columns(lapsed=True)
    numbers, sides = ran.platforms.select(*PLATFORM, "platform"), []
    for timetable in ran, planned:
        places = timetable.platforms.select(PLATFORM).join(
            numbers, PLATFORM, "left", maintain_order="left"
        )
        places = places.join(ways, WAY, "left", maintain_order="left")
        calls = timetable.timed_calls().with_columns(
            places["platform", "lapsed"][timetable.platform]
        )
        lapsed = pl.col("lapsed").any().over("run")
        sides.append(calls.filter(today.any().over("run"), lapsed == (timetable is planned)))
    kept, restored = sides
    if restored.is_empty() or restored["platform"].has_nulls():
        return None
    restored = restored.with_columns(pl.col("trip", "run").cast(pl.Int64) + ran.calls.height)
    return with_calls(ran, pl.concat([kept, restored], how="vertical_relaxed"))


def blame(lapses: pl.DataFrame, excess: Excess, trains: Timetable) -> pl.DataFrame:
    """The `incident` of each `rider` who has one, with the time `unexplained_s` or `unseen_s`.

    That is how much longer than replayed the journey really took, beyond what is usual. Where few
    alight, recovery leaves trains of the plan that never ran, and the replay is too quick. So on
    recovered trains a net shortfall is `unseen_s`: delay, which only the taps show.
    """
    owners = _with_knock_on(_struck(lapses, excess.legs, trains), excess)
    missed_s = pl.col("missed_s")
    usual_s = missed_s.filter(pl.col("incident").is_null()).mean().fill_null(0)
    riders = excess.riders.join(owners, "rider", "left", maintain_order="left")
    riders = riders.select("rider", "incident", "weight", missed_s=missed_s - usual_s)
    recovered = lapses.filter("recovered")["incident"].implode()
    unseen = pl.col("incident").is_in(recovered) & (missed_s.dot("weight").over("incident") > 0)
    return riders.drop_nulls("incident").select(
        "rider", "incident", unexplained_s=missed_s * ~unseen, unseen_s=missed_s * unseen
    )


def _struck(lapses: pl.DataFrame, legs: pl.DataFrame, trains: Timetable) -> pl.DataFrame:
    """The `incident` of each `rider` who was at a lapse, or on the bunch of trains behind it.

    That bunch gives some a shorter wait than planned, which counts against the cost.
    """
    until_s = pl.col("end_s") + pl.col("lost_s").clip(CALM_S, HOUR_S)
    spells = lapses.group_by("incident", "track").agg(
        pl.col("start_s").min(), until_s=until_s.max(), size_s=pl.col("lost_s").max()
    )
    calls = pl.DataFrame({"track": trains.track, "left_s": trains.service.departure_s})
    struck = (
        calls.with_row_index("call")
        .filter(pl.col("left_s").is_between(spells["start_s"].min(), spells["until_s"].max()))
        .join(spells.cast({"track": calls["track"].dtype}), "track")
        .filter(pl.col("left_s").is_between("start_s", "until_s"))
        .sort("call", "size_s", "incident")
        .unique("call", keep="last", maintain_order=True)
        .select("incident", "size_s", board=pl.col("call").cast(legs["board"].dtype))
    )
    # The first struck call from where each leg is boarded.
    met = legs.sort("board").join_asof(
        struck.with_columns(call="board"), on="board", strategy="forward"
    )
    met = met.filter(pl.col("call") < pl.col("alight")).sort("size_s", "incident")
    return met.unique("rider", keep="last").select("rider", "incident")


def _with_knock_on(owners: pl.DataFrame, excess: Excess) -> pl.DataFrame:
    """Add the riders left behind more, or less, where and when delayed riders came through."""
    legs = excess.legs.join(excess.riders.select("rider", "excess_s"), "rider")
    delayed = legs.filter(pl.col("excess_s") > DELAYED_S)
    crowded = legs.filter(pl.col("excess_left_behind_s").abs() > 1)
    board_s = pl.col("board_s")
    for _ in range(KNOCK_ON_ROUNDS):
        waves = (
            delayed.join(owners, "rider")
            .group_by("incident", *WAY)
            .agg(
                from_s=(board_s - pl.col("excess_s")).min(),
                until_s=board_s.max() + CROWDING_S,
                size=pl.len(),
            )
        )
        met = crowded.join(owners, "rider", "anti").join(waves, WAY)
        met = met.filter(board_s >= pl.col("from_s"), pl.col("there_s") <= pl.col("until_s"))
        met = met.sort("size", "incident").unique("rider", keep="last")
        owners = pl.concat([owners, met.select("rider", "incident")])
    return owners
