"""The one palette: blue for how much, orange for trouble, grey for context.

Blue and orange stay apart in every common colour blindness, and each ramp also darkens
steadily, so that it survives a grey printer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

INK, GREY, LIGHT, PALE, WASH = "#1b2733", "#8894a0", "#b9c2cb", "#d9dee3", "#eef1f4"
NAVY, BLUE, SKY = "#12355f", "#2b6cb0", "#8fbbe0"
ORANGE, SAND = "#d9690d", "#f3c48d"
BLUES = "#c3dbf0", SKY, "#5594cc", BLUE, NAVY
ORANGES = "#fdebd3", SAND, "#e9964a", "#c9580a", "#7c2f04"


@dataclass(frozen=True)
class Scale:
    """Colours by class, and the words for them in the legend."""

    title: str
    colours: Sequence[str]
    labels: Sequence[str] = ()
    widths: Sequence[float] = ()
    """Of lines, in pixels. Wider classes are drawn on top."""
    edges: Sequence[float] = ()
    """The values at which each class after the first begins."""

    def shade(self, value: str | pl.Expr) -> pl.Expr:
        """The class of each value, as the `shade` column of a mark."""
        value = pl.col(value) if isinstance(value, str) else value
        above = sum((value.fill_nan(None) >= edge for edge in self.edges), start=value * 0)
        return above.cast(pl.Int8, strict=False).alias("shade")


def solid(colour: str, label: str = "") -> Scale:
    """One colour, which is in the legend if it has a label."""
    return Scale("", [colour], [label] if label else [])


def graded(
    title: str,
    edges: Sequence[float],
    colours: Sequence[str],
    widths: Sequence[float] = (),
    spec: str = ",g",
) -> Scale:
    """Classes cut at `edges`. With too few edges, the last colours are the ones used."""
    cuts, count = [format(edge, spec) for edge in edges], len(edges) + 1
    middle = [f"{low} to {high}" for low, high in pairwise(cuts)]
    labels = [f"under {cuts[0]}", *middle, f"{cuts[-1]} or more"]
    return Scale(title, colours[-count:], labels, widths[-count:], edges)


def round_edges(top: float, count: int = 4) -> list[float]:
    """Rising values from the series 1, 2, 5, 10, the last of them well below `top`."""
    top = top if top > 0 else 1.0
    power = math.floor(math.log10(top))
    series = [float(f"{m}e{p}") for p in range(power - 3, power + 1) for m in (1, 2, 5)]
    return [value for value in series if value <= 0.8 * top][-count:]


def even_edges(top: float) -> list[float]:
    """Up to four multiples of a round step, below `top`."""
    top, count = top if top > 0 else 1.0, 4
    unit = 10.0 ** math.floor(math.log10(top / (count + 1)))
    step = next(m * unit for m in (1, 2, 3, 4, 5, 10) if m * unit * (count + 1) >= top * 0.9)
    return [round(k * step, 9) for k in range(1, count + 1) if k * step < top]
