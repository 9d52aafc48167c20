"""Putting fixes in order where the clock alone cannot: past midnight, and when clocks go back."""

from dataclasses import replace

import numpy as np
import polars as pl

from viatrace.errors import InputError
from viatrace.io.tables import Table
from viatrace.io.tables.spellings import SECOND
from viatrace.road.network.arrays import Projection
from viatrace.road.network.profiles import CAR
from viatrace.road.traces.filters import NOISE_ALLOWANCE_M, TRIP_GAP_S

_DAY, _QUARTER_HOUR = 86_400 * SECOND, 900 * SECOND
# A trace's rows are in order of time, or in the reverse, if this share of its steps agree.
ORDERED_SHARE = 0.75
# So many impossible steps in the repeated hour, and such a share of its steps, are two hours mixed.
MIXED_STEPS, MIXED_SHARE = 10, 0.3

_TIME = pl.col("time").to_physical()


def with_clock_marks(table: Table) -> Table:
    """Add the columns that `unfolded` goes by, to the batches that need them.

    `dateless` marks times of day, whose date, if any, may be that of their trip's start.
    `repeat_us` is how much later a local time would be, had it been read as the second of two.
    """
    frame = table.frame
    if not table.dated or "date" in table.headers:
        frame = frame.with_columns(dateless=True)
    if table.local_zone:
        quarter = _TIME // _QUARTER_HOUR * _QUARTER_HOUR
        quarters = frame.select(quarter.unique().drop_nulls()).to_series()
        local = quarters.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(table.local_zone)
        second = local.dt.replace_time_zone(None).dt.replace_time_zone(
            table.local_zone, ambiguous="latest"
        )
        later = second.to_physical() - quarters
        if (later > 0).any():
            frame = frame.with_columns(repeat_us=quarter.replace_strict(quarters, later, default=0))
    return replace(table, frame=frame)


def unfolded(frame: pl.DataFrame, ids: list[str], projection: Projection) -> pl.DataFrame:
    """The fixes of whole vehicles, with a day or an hour added where their order shows it."""
    if "dateless" not in frame and "repeat_us" not in frame:
        return frame
    frame = frame.sort(*ids, "row").with_columns(trace=pl.struct(ids).rle_id())
    if "dateless" in frame:
        frame = _past_midnight(frame)
    if "repeat_us" in frame:
        frame = _in_repeated_hour(frame.with_columns(pl.col("repeat_us").fill_null(0)))
        _refuse_mixed_hours(frame.filter(pl.col("repeat_us") > 0), ids[0], projection)
    return frame


def _later(frame: pl.DataFrame, by_us: pl.Expr) -> pl.DataFrame:
    return frame.with_columns(pl.col("time") + by_us.fill_null(0).cast(pl.Duration("us")))


def _with_steps(frame: pl.DataFrame) -> pl.DataFrame:
    """Add `step_us` from the row before, and put traces that run backwards the right way round."""

    def stepped(frame: pl.DataFrame) -> pl.DataFrame:
        step = _TIME.forward_fill().diff().over("trace")
        return frame.with_columns(step_us=step).with_columns(
            forward=(pl.col("step_us").replace(0, None) > 0).mean().over("trace")
        )

    backward = pl.col("forward") <= 1 - ORDERED_SHARE
    frame = stepped(frame)
    if frame.select(backward.any()).item():
        frame = stepped(
            frame.sort("trace", pl.when(backward).then(-pl.col("row")).otherwise("row"))
        )
    return frame.with_columns(ordered=pl.col("forward") >= ORDERED_SHARE)


def _past_midnight(frame: pl.DataFrame) -> pl.DataFrame:
    """In ordered rows, a clock that falls by over half a day has passed midnight.

    In others, a day that ends as it began, and is silent for over half of it, began in the evening.
    """
    frame = _with_steps(frame).with_columns(date=pl.col("time").dt.date().forward_fill())
    day, clock = ("trace", "date"), pl.col("clock_us")
    step, same_date = pl.col("step_us"), pl.col("date") == pl.col("date").shift()
    turned = (step < -_DAY / 2).cast(pl.Int64) - (step > _DAY - TRIP_GAP_S * SECOND)
    frame = frame.with_columns(
        clock_us=pl.col("time").dt.time().cast(pl.Int64) // 1000,
        days=(turned * (pl.col("ordered") & same_date)).fill_null(0),
    ).with_columns(pl.col("days").cum_sum().over(day))
    evening = clock.filter(clock > _DAY / 2).min()
    wraps = clock.min() + _DAY - clock.max() < TRIP_GAP_S * SECOND
    wraps &= evening - clock.filter(clock <= _DAY / 2).max() > _DAY / 2
    # With full dates, the two ends of one date are a day apart; bare times do not say.
    wraps &= (pl.col("days") == 0).all() & (pl.col("date").first().dt.year() == 1970)
    days = pl.when(wraps.over(day)).then(clock <= _DAY / 2).otherwise("days")
    return _later(frame, pl.when("dateless").then(days.cast(pl.Int64) * _DAY))


def _in_repeated_hour(frame: pl.DataFrame) -> pl.DataFrame:
    """The second hour begins where the rows step furthest back; or else with the last silence, if
    the driving after it goes on past the hour's end."""
    frame = _with_steps(frame)
    repeat, step, night = pl.col("repeat_us"), pl.col("step_us"), ("trace", "night")
    frame = frame.with_columns(night=pl.col("time").dt.year())
    twice = repeat > 0
    within = pl.when(twice & twice.shift().over("trace") & pl.col("ordered")).then(step)
    fell = (within == within.min().over(night)) & (within < -60 * SECOND)
    frame = frame.with_columns(second=fell.fill_null(False).cum_max().over(night) & twice)
    frame = frame.sort("trace", "second", "time").with_columns(step_us=_TIME.diff().over("trace"))
    gap_us = TRIP_GAP_S * SECOND
    frame = frame.with_columns(
        run=((step >= gap_us) | step.is_null()).cum_sum(),
        goes_on=twice & (step - repeat.shift()).is_between(0, gap_us).shift(-1) & ~twice.shift(-1),
    )
    alone = ~pl.col("second").any().over(night)
    continues = (pl.col("goes_on").any() & twice.all()).over("run")
    return _later(frame, pl.when(pl.col("second") | (alone & continues)).then(repeat))


def _refuse_mixed_hours(fixes: pl.DataFrame, id_name: str, projection: Projection) -> None:
    fixes = fixes.sort("trace", "time")
    x, y = projection.to_metres(fixes["lon"].to_numpy(), fixes["lat"].to_numpy())
    step_m = pl.Series(np.hypot(np.diff(x, prepend=x[:1]), np.diff(y, prepend=y[:1])))
    reach_m = CAR.motion.top_speed_ms * _TIME.diff().over("trace") / SECOND + NOISE_ALLOWANCE_M
    jumps = fixes.with_columns(jump=pl.lit(step_m.fill_nan(None)) > reach_m)
    jump = pl.col("jump")
    mixed = jumps.filter(((jump.sum() >= MIXED_STEPS) & (jump.mean() > MIXED_SHARE)).over("trace"))
    if len(mixed):
        raise InputError(
            f'The GPS of "{mixed[id_name][0]}" mixes the two hours that the clocks showed alike on '
            f"{mixed['time'][0]:%Y-%m-%d}, and the order of its rows does not tell them apart. "
            "Give that night's times with offsets or as Unix time, or leave that hour out."
        )
