"""Where and when each incident was, what it cost, and how far that may be off."""

import polars as pl

from viatrace.rail.inference.intervals import Z
from viatrace.rail.operations.blame import DELAYED_S
from viatrace.rail.operations.excess import PARTS, Excess
from viatrace.rail.times import HOUR_S, as_time
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import WAY

# An incident delays so many journeys, and costs this share of its line's passenger-hours that day.
MIN_DELAYED, MIN_COST_SHARE = 5, 0.002
# It began at the first lapse with this share of the worst one's loss, or the worst so soon after.
ONSET_SHARE, ONSET_S = 1 / 3, 180
# Deviations, as shares: of any cost, of one on recovered trains, and of time left behind where the
# capacity is an estimate.
REPLAY_SD, RECOVERED_SD, CAPACITY_SD = 0.03, 0.08, 0.25
_TIMES = ["start", "end", "cleared"]
_HOURS = ["wait_h", "ride_h", "left_behind_h"]


def incident_table(
    lapses: pl.DataFrame,
    owners: pl.DataFrame,
    excess: Excess,
    trains: Timetable,
    unsure_lines: list[str],
) -> pl.DataFrame:
    """One day's. `owners` are from `blame`, and `unsure_lines` have an estimated capacity."""
    riders = excess.riders.join(owners, "rider", "left", maintain_order="left")
    found = _origins(lapses).join(_costs(riders, excess.legs, lapses), "incident")
    aboard_s = pl.col("weight") * (pl.col("ride_s") + pl.col("board_s") - pl.col("there_s"))
    lines = excess.legs.with_columns(
        ride_s=trains.service.arrival_s[excess.legs["alight"]] - excess.legs["board_s"].to_numpy()
    )
    lines = lines.group_by("line").agg(line_h=aboard_s.sum() / HOUR_S)
    cost, line = pl.col("delay_h"), pl.col("line")
    doubts = {
        "replay": REPLAY_SD * cost,
        "riders": pl.col("noise_h"),
        "recovered": RECOVERED_SD * cost * pl.col("recovered"),
        "capacity": CAPACITY_SD * pl.col("left_behind_h").abs() * line.is_in(unsure_lines),
        "taps": pl.col("unexplained_h").abs() / Z,
        "ordinary": pl.col("ordinary_h").abs() / Z,
    }
    reach = Z * pl.sum_horizontal(sd**2 for sd in doubts.values()).sqrt()
    largest = pl.concat_list(doubts.values()).list.arg_max()
    found = found.join(lines, "line").with_columns(
        low=(cost - reach).clip(0),
        high=cost + reach,
        doubt=largest.replace_strict(dict(enumerate(doubts)), return_dtype=pl.String),
    )
    found = found.filter(
        pl.col("journeys") >= MIN_DELAYED, cost >= MIN_COST_SHARE * pl.col("line_h")
    )
    times = {name: as_time(pl.col(f"{name}_s").round(), trains.zone) for name in _TIMES}
    return found.with_columns(**times).select(
        "line", "direction", "towards", "kind", "station", "start", "end_station", "end", "cleared",
        pl.col("lost_s").round(),
        pl.col("riders", "over_5_min", "over_15_min").round(1),
        pl.col("delay_h", "low", "high", *_HOURS, "knock_on_h").round(2),
        "doubt",
    )  # fmt: skip


def _origins(lapses: pl.DataFrame) -> pl.DataFrame:
    """Where and when each incident began, and where the last train that it held up came."""
    lost_s, start_s = pl.col("lost_s"), pl.col("start_s")
    marked = lost_s >= ONSET_SHARE * lost_s.max()
    early = marked & (start_s <= start_s.filter(marked).min() + ONSET_S)
    # A hold leaves gaps behind it, so it is the cause where both begin together.
    first = lapses.filter(early.over("incident")).sort(
        pl.col("kind") != "hold", -lost_s * (pl.col("kind") == "hold"), "start_s"
    )
    ends = lapses.group_by("incident").agg(
        pl.col("end_s", "lost_s").max(),
        pl.col("recovered").mean(),
        end_station=pl.col("station").sort_by("end_s", "station").last(),
    )
    first = first.unique("incident", keep="first")
    return first.select("incident", *WAY, "towards", "kind", "station", "start_s").join(
        ends, "incident"
    )


def _costs(riders: pl.DataFrame, legs: pl.DataFrame, lapses: pl.DataFrame) -> pl.DataFrame:
    """By incident. The riders of none show what is ordinary."""
    weight, excess_s = pl.col("weight"), pl.col("excess_s")
    calm, delayed = pl.col("incident").is_null(), excess_s > DELAYED_S

    def hours(seconds: pl.Expr) -> pl.Expr:
        return (seconds * weight).sum() / HOUR_S

    riders = riders.with_columns(ordinary_s=excess_s.filter(calm).mean().fill_null(0)).filter(~calm)
    arrived_s = (pl.col("tap_in_s") + pl.col("journey_s")).filter(delayed)
    costs = riders.group_by("incident").agg(
        *(hours(pl.col(part)).alias(name) for name, part in zip(_HOURS, PARTS, strict=True)),
        delay_h=hours(excess_s),
        riders=weight.filter(delayed).sum(),
        over_5_min=weight.filter(excess_s > 300).sum(),
        over_15_min=weight.filter(excess_s > 900).sum(),
        journeys=pl.col("journey").filter(delayed).n_unique(),
        cleared_s=arrived_s.quantile(0.99),
        ordinary_h=hours(pl.col("ordinary_s")),
        unexplained_h=hours(pl.col("unexplained_s")),
    )
    # The copies that stand for a sample's other riders err together.
    each = riders.group_by("incident", "journey").agg(h=hours(excess_s))
    noise = each.group_by("incident").agg(noise_h=(pl.col("h") ** 2).sum().sqrt())
    elsewhere = legs.join(riders.select("rider", "incident"), "rider").join(
        lapses.select("incident", "line"), ["incident", "line"], "anti"
    )
    knock_on = elsewhere.group_by("incident").agg(knock_on_h=hours(pl.col("excess_left_behind_s")))
    costs = costs.join(noise, "incident").join(knock_on, "incident", "left")
    return costs.with_columns(pl.col("knock_on_h").fill_null(0))
