"""The `trains` table: each call as it ran, how that is known, and what changed."""

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.rail.inference.roster import Roster, calls_of
from viatrace.rail.timetable.arrays import Timetable

# A train that loses this much between one arrival and the next was held.
HELD_S = 150.0
# Where times are planned, a train within so many deviations of them is only ordinarily late.
ORDINARY_SDS = 4.0


def describe_changes(
    given: Timetable, roster: Roster, stray_s: Floats, stray_sd_s: float
) -> pl.DataFrame:
    """By call of the roster: `made`, `source`, `change`, and for a hold the seconds `lost_s`.

    `stray_s` are the further delays of the calls made, which have the deviation `stray_sd_s`.
    """
    late_s = roster.arrival_s.copy()
    late_s[roster.made] += stray_s
    calls = calls_of(given, roster).with_columns(
        listed=roster.listed, made=roster.made, moved=roster.changed, late_s=late_s,
        stood_s=roster.departure_s - roster.arrival_s,
    )  # fmt: skip
    made, listed, late = pl.col("made"), pl.col("listed"), pl.col("late_s")
    before, after = (made.cum_sum(reverse=way).over("run") > 0 for way in (False, True))
    onward = pl.when(made).then(late).shift(-1).backward_fill().over("run")
    # A hold at the first call shows only as a late start.
    lost_s = onward - pl.when(made.cum_sum().over("run") == 1).then(0).otherwise(late)
    off = pl.max_horizontal(late.abs(), (late + pl.col("stood_s")).abs())
    unusual = off > ORDINARY_SDS * stray_sd_s
    kinds = {
        "cancelled": ~before & ~after,
        "started_short": ~before,
        "turned_short": ~after,
        "skipped": ~made,
        "added": ~listed.any().over("run"),
        "extended": ~listed,
        "held": pl.col("moved").any().over("run")
        & (pl.col("lost_s") >= max(HELD_S, ORDINARY_SDS * stray_sd_s)),
        "retimed": pl.col("moved") & unusual,
        "repaired": pl.col("repaired"),
    }
    change = pl.coalesce(pl.when(is_so).then(pl.lit(kind)) for kind, is_so in kinds.items())
    as_given = "logged" if given.logged and not stray_sd_s else "planned"
    source = (
        pl.when(~made).then(pl.lit("cancelled"))
        .when(pl.col("change").is_not_null()).then(pl.lit("recovered"))
        .otherwise(pl.lit(as_given))
    )  # fmt: skip
    if not roster.changed.any():
        change, lost_s = pl.when("repaired").then(pl.lit("repaired")), pl.lit(0.0)
    return (
        calls.with_columns(lost_s=lost_s)
        .with_columns(change=change)
        .select(
            "train_id", "trip", "platform", "capacity", "portion", "listed", "made",
            "change", "lost_s",
            source=source,
            given_arrival=roster.due_s,
            given_departure=np.add(roster.due_s, given.dwell_s[roster.like]),
        )
    )  # fmt: skip
