"""What one day's replay adds up to, draw by draw, before and after the change."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, totals
from viatrace.rail.operations.travel import Passage, ReplaySetup, replay_day
from viatrace.rail.operations.travellers import RiderDay
from viatrace.rail.times import HOUR_S, QUARTER_S, as_time
from viatrace.rail.timetable.arrays import Timetable

HOURS = {
    "passenger_hours": "total_s",
    "walking_hours": "walk_s",
    "waiting_hours": "wait_s",
    "left_behind_hours": "left_s",
    "riding_hours": "ride_s",
}
# A rider notices a journey that is this much longer or shorter.
NOTICED_S = 300


class DayTallies(NamedTuple):
    journeys: pl.DataFrame
    """The day's rows of that table."""
    measures: pl.DataFrame
    """By `draw` and `measure`: its `base` and `scenario`."""
    effects: pl.DataFrame
    """By `origin` and `period`: means over the draws."""
    calls: list[pl.DataFrame]
    """For each side, by `draw` and call's `number`: its riders and their waits."""
    sampling: float
    """The variance of the change in hours that comes of the journeys being a sample."""


def tally_day(job: tuple[ReplaySetup, int], day: RiderDay) -> DayTallies:
    setup, draws = job
    count = day.journeys.height
    measures, calls, sums = [], [list[pl.DataFrame](), []], dict[str, Floats]()
    passages = replay_day(setup, day, draws)
    for draw in range(draws):
        sides = next(passages)
        measures += [(draw, name, *both) for name, both in _measures(*sides).items()]
        for name, values in _by_journey(sides[0], sides[1], count).items():
            sums[name] = sums.get(name, 0) + values / draws
        for tables, side, timetable in zip(calls, sides, setup.timetables, strict=True):
            tables.append(_by_call(side, timetable).with_columns(draw=pl.lit(draw, pl.Int8)))
        del sides, side  # before the next draw is made
    del passages
    means = day.journeys.hstack(pl.DataFrame(sums))
    both, weight, zone = pl.col("both"), pl.col("weight"), setup.ran.zone
    status = (
        pl.when(both > 0.5, pl.col("rerouted") > 0).then(pl.lit("rerouted"))
        .when(both > 0.5).then(pl.lit("replayed"))
        .when(pl.col("before") > pl.col("after")).then(pl.lit("unserved"))
        .when(pl.col("before") < pl.col("after")).then(pl.lit("newly_served"))
        .otherwise(pl.lit("never_served"))
    )  # fmt: skip
    journeys = means.select(
        "journey_id", "origin", "destination", as_time(pl.col("tap_in"), zone), "weight",
        status.alias("status"),
        pl.when(both > 0.5).then((pl.col("base_s", "scenario_s", "change_s") / both).round(1)),
    )  # fmt: skip
    effects = (
        means.group_by("origin", period=pl.col("tap_in") // QUARTER_S * QUARTER_S)
        .agg(pl.col("riders", "change_h", "unserved").sum())
        .with_columns(as_time(pl.col("period"), zone))
    )
    return DayTallies(
        journeys,
        pl.DataFrame(measures, ["draw", "measure", "base", "scenario"], orient="row"),
        effects,
        [pl.concat(tables) for tables in calls],
        journeys.select(
            (weight * (weight - 1).clip(0)).dot((pl.col("change_s") / HOUR_S) ** 2)
        ).item(),
    )


def _same_riders(base: Passage, scenario: Passage) -> Floats:
    """By rider: their weight, if they travel on both sides."""
    served = (base.riders["total_s"] + scenario.riders["total_s"]).is_not_null().to_numpy()
    return (
        np.minimum(base.riders["weight"].to_numpy(), scenario.riders["weight"].to_numpy()) * served
    )


def _measures(base: Passage, scenario: Passage) -> dict[str, tuple[float, float]]:
    """Hours leave out, on both sides, a rider who cannot travel on one. That is no saving."""
    weight, total_s = pl.col("weight"), pl.col("total_s")
    same = pl.lit(pl.Series(_same_riders(base, scenario)))
    found = []
    for side, other in (base, scenario), (scenario, base):
        counted = weight * ((same > 0) | (other.riders["weight"] == 0))
        lost_s = (total_s - other.riders["total_s"]) * (side is scenario)
        # A copy that was moved to after the last train stands for nobody.
        stray = (other.riders["weight"] == 0) & other.riders["total_s"].is_null()
        sums = {name: counted.dot(column) / HOUR_S for name, column in HOURS.items()}
        sums |= {
            "same_rider_hours": total_s.dot(same) / HOUR_S,
            "riders": weight.sum(),
            "unserved_riders": weight.dot(total_s.is_null() & ~stray),
            "rerouted_riders": weight.dot(pl.col("rerouted") & ~base.riders["rerouted"]),
            "riders_worse_off": (lost_s > NOTICED_S).cast(pl.Float64).dot(same),
            "riders_better_off": (lost_s < -NOTICED_S).cast(pl.Float64).dot(same),
            "left_behind": weight.dot(pl.col("refusals") > 0),
            "refusals": pl.lit(side.left_behind.sum()),
        }
        found.append(side.riders.select(**sums).row(0, named=True))
    return {name: (found[0][name], found[1][name]) for name in found[0]}


def _by_journey(base: Passage, scenario: Passage, count: int) -> dict[str, Floats]:
    """Of each journey's own rider; but the last three are over all that it stands for."""
    before_s, after_s = (side.riders["total_s"].to_numpy() for side in (base, scenario))
    change_s, same = np.nan_to_num(after_s - before_s), _same_riders(base, scenario)
    before, after = np.isfinite(before_s), np.isfinite(after_s)
    both, journey = before & after, base.riders["journey"].to_numpy()
    own = {
        "before": before,
        "after": after,
        "both": both,
        "base_s": np.where(both, before_s, 0),
        "scenario_s": np.where(both, after_s, 0),
        "change_s": change_s,
        "rerouted": (scenario.riders["rerouted"] & ~base.riders["rerouted"]).to_numpy(),
    }
    every = {
        "riders": same,
        "change_h": same * change_s / HOUR_S,
        "unserved": scenario.riders["weight"].to_numpy() * (before & ~after),
    }
    return {name: values[:count].astype(np.float64) for name, values in own.items()} | {
        name: totals(journey, values) for name, values in every.items()
    }


def _by_call(side: Passage, timetable: Timetable) -> pl.DataFrame:
    legs, size = side.legs, timetable.calls.height
    weight, board = legs["weight"].to_numpy(), legs["board"].to_numpy()
    sums = {
        "boarded": totals(board, weight, size),
        "alighted": totals(legs["alight"].to_numpy(), weight, size),
        "load": side.load,
        "left_behind": side.left_behind,
        "stranded": totals(board, weight * (legs["missed"] > 0).to_numpy(), size),
        "wait_s": totals(board, weight * (legs["wait_s"] + legs["left_s"]).to_numpy(), size),
    }
    return pl.DataFrame(sums).with_row_index("number").filter(pl.any_horizontal(pl.col(*sums) > 0))
