"""The kinds of chart that several figures share. Each takes a frame and gives a panel.

A frame's columns beyond those that a function names are shown on hover.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import polars as pl

from viatrace.report.draw.figure import number_text
from viatrace.report.draw.marks import Axis, Mark, Panel
from viatrace.report.draw.palette import BLUE, GREY, INK, SKY, Scale, solid
from viatrace.report.source import require, stream

Numbers = Literal["number", "percent"]
ROW_PX, AXIS_PX = 22, 56
HALF_BAR = 0.34  # of the distance between rows
QUARTER_MIN, HALF_HOUR_MIN, HOUR_MIN = 15, 30, 60


def axis(
    label: str, *values: pl.Series | Sequence[float], kind: Numbers = "number", zero: bool = True
) -> Axis:
    """An axis that holds all the values, with a little room beyond them."""
    every = pl.concat(pl.Series(part, dtype=pl.Float64, strict=False) for part in values)
    known = every.filter(every.is_finite()).to_numpy()
    low, high = (known.min(), known.max()) if len(known) else (0.0, 0.0)
    if zero:
        low, high = min(low, 0), max(high, 0)
    room = 0.05 * (high - low) or 0.05 * abs(high) or 1.0
    return Axis(label, low if zero and low == 0 else low - room, high + room, kind)


def clock(starts: pl.Series, step_min: float, label: str = "Time of day") -> Axis:
    """An axis for periods of `step_min` minutes that begin at `starts`."""
    minutes = starts.to_numpy()
    return Axis(label, minutes.min(), minutes.max() + step_min, "clock", grid=False)


def clock_text(minutes: float) -> str:
    return f"{int(minutes) // HOUR_MIN % 24:02}:{int(minutes) % HOUR_MIN:02}"


def clock_words(minutes: pl.Expr) -> pl.Expr:
    """`clock_text`, for a column."""
    return (
        ((minutes.cast(pl.Int64) % (24 * HOUR_MIN)) * 60 * 10**9)
        .cast(pl.Time)
        .dt.to_string("%H:%M")
    )


def clock_span(start_min: float, minutes: float) -> str:
    return f"{clock_text(start_min)} to {clock_text(start_min + minutes)}"


FROM = clock_words(pl.col("start")).alias("From")
"""For a period's tip."""


def rows_axis(names: Iterable[str], label: str = "") -> Axis:
    """Row `k` from the top is at `k`."""
    named = {float(k): str(name) for k, name in enumerate(names)}
    return Axis(label, len(named) - 0.4, -0.6, "names", named, grid=False)


def rows_height(count: int) -> int:
    return AXIS_PX + ROW_PX * max(count, 2) + 4 * min(count, 8)


def row_number() -> pl.Expr:
    return pl.int_range(pl.len())


def bars(
    frame: pl.DataFrame,
    label: str,
    scale: Scale | None = None,
    *,
    spec: str = ",.0f",
    title: str = "",
) -> Panel:
    """A labelled bar for each `name` and `value`, with an interval if `low` and `high` exist."""
    y, value = row_number(), pl.col("value")
    low, high = ("low", "high") if "low" in frame else ("value", "value")
    boxes = frame.with_columns(
        x0=pl.min_horizontal(value, 0),
        x1=pl.max_horizontal(value, 0),
        y0=y - HALF_BAR,
        y1=y + HALF_BAR,
    ).drop("name", "value", "low", "high", strict=False)
    texts = ["" if v is None else number_text(v, spec) for v in frame["value"]]
    labels = frame.select(x=pl.max_horizontal(value, high, 0), y=y, text=pl.Series(texts))
    marks = [Mark("boxes", boxes, scale or solid(BLUE)), Mark("labels", labels, solid(INK), 6)]
    if "low" in frame:
        whiskers = frame.select(x0="low", x1="high", y0=y, y1=y)
        marks.append(Mark("segments", whiskers, solid(INK), 1.2))
    kind: Numbers = "percent" if spec.endswith("%") else "number"
    x = axis(label, frame["value"], frame[low], frame[high], kind=kind)
    return Panel(x, rows_axis(frame["name"]), marks, rows_height(len(frame)), title)


def stacked_bars(frame: pl.DataFrame, label: str, scale: Scale) -> Panel:
    """Rows with the same `name` make one bar, of parts `value` long in the order given."""
    names = frame["name"].unique(maintain_order=True)
    y = pl.col("name").cast(pl.Enum(names)).to_physical()
    end = pl.col("value").cum_sum().over("name")
    boxes = frame.with_columns(
        x0=end - pl.col("value"), x1=end, y0=y - HALF_BAR, y1=y + HALF_BAR
    ).drop("name", "value")
    marks = [Mark("boxes", boxes, scale)]
    return Panel(axis(label, boxes["x1"]), rows_axis(names), marks, rows_height(len(names)))


def columns(
    frame: pl.DataFrame, x: Axis, step: float, label: str, scale: Scale, kind: Numbers = "number"
) -> Panel:
    """Upright bars `step` wide from `start`. Rows with the same start are stacked."""
    top, start = pl.col("value").cum_sum().over("start"), pl.col("start")
    boxes = frame.with_columns(
        x0=start + 0.06 * step, x1=start + 0.94 * step, y0=top - pl.col("value"), y1=top
    ).drop("start", "value")
    y = axis(label, boxes["y1"], kind=kind)
    return Panel(replace(x, grid=False), y, [Mark("boxes", boxes, scale)], height=260)


def heat_map(
    frame: pl.DataFrame, names: Sequence[str], x: Axis, step: float, scale: Scale
) -> Panel:
    """A cell `step` wide from `start`, in each `row` of those named."""
    start, row = pl.col("start"), pl.col("row")
    cells = frame.with_columns(
        x0=start + 0.02 * step, x1=start + 0.98 * step, y0=row - 0.46, y1=row + 0.46
    ).drop("start", "row")
    return Panel(x, rows_axis(names), [Mark("boxes", cells, scale)], rows_height(len(names)))


def curve(frame: pl.DataFrame, scale: Scale, dots: bool = True) -> list[Mark]:
    """A line through `x` and `y`, and points to hover over."""
    line = Mark("curve", frame.select("x", "y"), scale)
    return [line, Mark("dots", frame, replace(scale, labels=()), 5 if dots else 8, float(dots))]


def rule(x: float | Axis, y: float | Axis, scale: Scale, *, dashed: bool = True) -> Mark:
    """A thin straight line. Each coordinate is fixed, or runs the length of an axis."""
    x_ends, y_ends = ([at.low, at.high] if isinstance(at, Axis) else [at, at] for at in (x, y))
    ends = pl.DataFrame({"x": x_ends, "y": y_ends}, dict.fromkeys("xy", pl.Float64), strict=False)
    return Mark("curve", ends, scale, 1, dashed=dashed)


def diagonal(high: float, label: str) -> Mark:
    """The line from zero on which two measures agree."""
    span = Axis("", 0, high)
    return rule(span, span, solid(GREY, label))


def ranked(frame: pl.DataFrame, label: str, spec: str, lower_is_better: bool) -> Panel:
    """`bars` of a score, with the best one darker."""
    value = pl.col("value")
    best = value == (value.min() if lower_is_better else value.max())
    title = f"{label}: {'lower' if lower_is_better else 'higher'} is better"
    frame = frame.with_columns(shade=best.cast(pl.Int8))
    return bars(frame, label, Scale("", [SKY, BLUE]), spec=spec, title=title)


def bands(rows: pl.LazyFrame, column: str, edges: Sequence[float], label: str) -> Panel:
    """`bars` that count the rows whose share in `column` lies between each pair of edges."""
    band = Scale("", [], edges=edges).shade(column)
    counts = dict(stream(rows.drop_nulls(column).group_by(band).len()).iter_rows())
    require(counts, column)
    names = [f"{low:.0%} to {high:.0%}" for low, high in pairwise([0, *edges, 1])]
    frame = pl.DataFrame({"name": names, "value": [counts.get(k, 0) for k in range(len(names))]})
    return replace(bars(frame.reverse(), label), height=260)
