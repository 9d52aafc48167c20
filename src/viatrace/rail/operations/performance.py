"""Riders' time against the plan, by network, line, station and pair; and day beside day."""

import polars as pl

from viatrace.rail.operations.excess import PARTS, Excess
from viatrace.rail.times import HOUR_S, as_time

# A rider is on time who arrives no later than this after the plan would have brought them.
ON_TIME_S = 300
# A pair's usual time needs so many journeys in the day, and a buffer time so many in its row.
MIN_PAIR_JOURNEYS, MIN_BUFFER_JOURNEYS = 5, 10
_PLACES = ["line", "station", "origin", "destination"]
_LEVELS = {"network": [], "line": _PLACES[:1], "station": _PLACES[1:2], "pair": _PLACES[2:]}
_MEANS = ["excess_s", *PARTS, "left_behind_s", "crowded_s"]
_COMPARED = ["riders", "excess_s", "buffer_s", "on_time_share", "crowded_s", "delay_h"]


def performance_table(excess: Excess, zone: str | None) -> pl.DataFrame:
    """One day's rows, by hour and, with no `period`, whole."""
    journey_s, pair = pl.when("own").then("journey_s"), _PLACES[2:]
    usual_s = pl.when(journey_s.count() >= MIN_PAIR_JOURNEYS).then(journey_s.median())
    riders = excess.riders.with_columns(
        on_time_share=pl.col("excess_s") <= ON_TIME_S,
        beyond_s=journey_s - usual_s.over(pair),
        time_s="tap_in_s",
    )
    whole = riders.select("rider", "on_time_share", "beyond_s", "journey_s", "planned_s")
    legs = excess.legs.join(whole, "rider", maintain_order="left").with_columns(
        excess_s=pl.sum_horizontal(PARTS), time_s="there_s"
    )
    tables = []
    for level, keys in _LEVELS.items():
        rows = (legs if level in ("line", "station") else riders).with_columns(
            level=pl.lit(level),
            period=as_time(pl.col("time_s"), zone).dt.truncate(f"{HOUR_S}s"),
            left_behind_s="left_s",
        )
        both = [_summed(rows, ["level", *keys, *period]) for period in ([], ["period"])]
        tables.append(pl.concat(both, how="diagonal").sort(*keys, "period"))
    table = pl.concat(tables, how="diagonal")
    return table.select("level", *_PLACES, "period", pl.exclude("level", *_PLACES, "period"))


def _summed(rows: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
    """Buffer time is of journeys less their pair's usual time, so that pairs can be pooled."""
    weight, beyond_s = pl.col("weight"), pl.col("beyond_s")
    means = ["journey_s", "planned_s", *_MEANS, "on_time_share"]
    sums = rows.group_by(keys).agg(
        (pl.col(means) * weight).sum(),
        riders=weight.sum(),
        timed=beyond_s.count(),
        buffer_s=beyond_s.quantile(0.95, "linear") - beyond_s.median(),
    )
    return sums.filter(pl.col("riders") > 0).select(
        *keys,
        "riders",
        (pl.col(means) / pl.col("riders")).round(4),
        pl.when(pl.col("timed") >= MIN_BUFFER_JOURNEYS).then("buffer_s").round(1),
    )


def day_table(performance: pl.LazyFrame, incidents: pl.DataFrame) -> pl.DataFrame:
    """Each day's figures, and as `typical_` the median of the other days of its kind."""
    costs = incidents.group_by("date").agg(pl.col("delay_h").sum(), incidents=pl.len())
    weekday = pl.col("date").dt.weekday()
    days = (
        performance.filter(pl.col("period").is_null(), level="network")
        .collect()
        .join(costs, "date", "left")
        .with_columns(
            pl.col("delay_h", "incidents").fill_null(0),
            kind=weekday.replace_strict({6: "saturday", 7: "sunday"}, default="weekday"),
        )
        .select("date", "kind", "incidents", *_COMPARED)
    )
    others = (
        days.select("kind", day="date").join(days, "kind").filter(pl.col("day") != pl.col("date"))
    )
    typical = others.group_by(date="day").agg(
        pl.col(_COMPARED).median().name.prefix("typical_"), other_days=pl.len()
    )
    return (
        days.join(typical, "date", "left")
        .with_columns(pl.col("other_days").fill_null(0))
        .sort("date")
    )
