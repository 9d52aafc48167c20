"""A figure: a title, a caption, and views of charts and tables between which a reader chooses."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.report.draw.marks import MapOrigin, Panel
from viatrace.report.draw.palette import GREY, Scale, solid

MAX_ROWS = 10_000  # more would slow the page, and belongs in the result's own tables
FIRST_ROWS = 100  # the browser lays out the others when they are asked for
WHOLE_ROWS = 20  # a longer table scrolls


def number_text(value: float, spec: str) -> str:
    """With a true minus sign, and none on a zero."""
    sign = "+" * spec.startswith("+")
    return format(value, f"{sign}z{spec.removeprefix('+')}").replace("-", "−")


class Cell(NamedTuple):
    text: str
    number: float | None
    bar: float | None
    """The length of the bar behind it, out of 1."""


@dataclass(frozen=True)
class DataTable:
    """A table that sorts and exports. Its column names are the headings."""

    frame: pl.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    """Format specifications by column. Other numbers are shown whole."""
    bar: str = ""
    """The column whose values are also drawn as bars."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What the headings mean."""
    title: str = ""
    """Where the figure's own does not say what the table holds."""
    places: pl.DataFrame | None = None
    """Where each row is: its `lon` and `lat`, or its `geometry`, which is WKB or a list of WKB."""

    def __post_init__(self) -> None:
        if self.places is not None and len(self.places) != len(self.frame):
            raise ValueError("a table needs one place for each row")

    def is_numeric(self, column: str) -> bool:
        return self.frame.schema[column].is_numeric()

    def rows(self) -> Iterator[list[Cell]]:
        shown = self.frame.head(MAX_ROWS).fill_nan(None)
        top = shown.select(pl.col(self.bar).abs().max()).item() if self.bar else None
        for row in shown.iter_rows(named=True):
            yield [self._cell(column, value, top) for column, value in row.items()]

    def located(self) -> list[str]:
        """For each row, a point on its place and the place's bounds, in degrees; or nothing."""
        if self.places is None:
            return [""] * min(len(self.frame), MAX_ROWS)
        return [_place_text(row) for row in self.places.head(MAX_ROWS).iter_rows(named=True)]

    def _cell(self, column: str, value: Any, top: float | None) -> Cell:
        if value is None or not self.is_numeric(column):
            return Cell("" if value is None else str(value), None, None)
        bar = abs(value) / top if top and column == self.bar else None
        text = number_text(value, self.formats.get(column, ",.0f"))
        whole = math.isfinite(value) and (abs(value) >= 1e7 or value % 1 == 0)
        plain = round(value) if whole else float(f"{value:.7g}")
        return Cell("<0.1%" if text == "0.0%" and value > 0 else text, plain, bar)


def _place_text(place: Mapping[str, Any]) -> str:
    if "geometry" in place:
        points = shapely.get_coordinates(shapely.from_wkb(place["geometry"]))
    else:
        points = np.array([[place["lon"], place["lat"]]], float)
    if not len(points) or np.isnan(points).any():
        return ""
    low, high = points.min(axis=0), points.max(axis=0)
    # The middle of a straight link is no vertex, and that of a bent one is off the road.
    middle = (low + high) / 2
    if len(points) > 2:
        middle = points[np.hypot(*(points - middle).T).argmin()]
    return " ".join(f"{degrees:.5f}" for degrees in (*middle, *low, *high))


@dataclass(frozen=True)
class View:
    """What a figure shows for one choice of its controls. A key of "" hides that control."""

    panels: Sequence[Panel]
    keys: Sequence[str] = ()
    note: str = ""
    usual: bool = False
    """Whether a menu opens at this view, not at its first."""
    table: DataTable | None = None
    """Shown with this view only."""

    def legend(self) -> list[tuple[str, Scale]]:
        """The labelled scales, each with the kind of mark that it colours."""
        found: dict[tuple[str, ...], tuple[str, Scale]] = {}
        for mark in (mark for panel in self.panels for mark in panel.marks):
            if mark.scale.labels and len(mark.rows):
                kind = "dashed" if mark.dashed else mark.kind
                found.setdefault((mark.scale.title, *mark.scale.labels), (kind, mark.scale))
            if mark.faint and mark.rows["faint"].any():
                found[mark.faint,] = "dashed", solid(GREY, mark.faint)
        return list(found.values())


@dataclass(frozen=True, repr=False)
class Figure:
    """Shows in a notebook, or saves as a page of its own."""

    title: str
    caption: str
    views: Sequence[View] = ()
    controls: Sequence[str] = ()
    """The label of the menu for each of the views' keys."""
    table: DataTable | None = None
    wide: bool = True
    """Whether it takes the page's whole width, or half."""
    columns: int = 1
    """Panels side by side."""
    origin: MapOrigin | None = None
    """Where its maps' metres are counted from."""
    streets: Sequence[str] | None = None
    """All those of the network, if known, so that a search can tell of one that is not drawn."""

    def html(self) -> str:
        """A self-contained page with this figure alone."""
        from viatrace.report.draw.page import render_figure

        return render_figure(self)

    def save(self, path: str | Path) -> Path:
        """Write `html()` to a file.

        Args:
            path: Such as trains.html.
        """
        path = Path(path).expanduser()
        path.write_text(self.html(), encoding="utf-8")
        return path

    def _repr_html_(self) -> str:
        from viatrace.report.draw.page import render_frame

        return render_frame(self)

    def __repr__(self) -> str:
        return f"Figure({self.title!r})"
