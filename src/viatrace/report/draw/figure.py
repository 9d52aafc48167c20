"""A figure: a title, a caption, and views of charts and tables between which a reader chooses."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from viatrace.report.draw.marks import Panel
from viatrace.report.draw.palette import Scale

MAX_ROWS = 500  # more would slow the page, and belongs in the result's own tables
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
    """A table that sorts. Its column names are the headings."""

    frame: pl.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    """Format specifications by column. Other numbers are shown whole."""
    bar: str = ""
    """The column whose values are also drawn as bars."""
    terms: Mapping[str, str] = field(default_factory=dict)
    """What the headings mean."""

    def is_numeric(self, column: str) -> bool:
        return self.frame.schema[column].is_numeric()

    def rows(self) -> Iterator[list[Cell]]:
        shown = self.frame.head(MAX_ROWS).fill_nan(None)
        top = shown.select(pl.col(self.bar).abs().max()).item() if self.bar else None
        for row in shown.iter_rows(named=True):
            yield [self._cell(column, value, top) for column, value in row.items()]

    def _cell(self, column: str, value: Any, top: float | None) -> Cell:
        if value is None or not self.is_numeric(column):
            return Cell("" if value is None else str(value), None, None)
        bar = abs(value) / top if top and column == self.bar else None
        text = number_text(value, self.formats.get(column, ",.0f"))
        return Cell("<0.1%" if text == "0.0%" and value > 0 else text, float(f"{value:.8g}"), bar)


@dataclass(frozen=True)
class View:
    """What a figure shows for one choice of its controls. A key of "" hides that control."""

    panels: Sequence[Panel]
    keys: Sequence[str] = ()
    note: str = ""
    usual: bool = False
    """Whether a menu opens at this view, not at its first."""

    def legend(self) -> list[tuple[str, Scale]]:
        """The labelled scales, each with the kind of mark that it colours."""
        found: dict[tuple[str, ...], tuple[str, Scale]] = {}
        for mark in (mark for panel in self.panels for mark in panel.marks):
            if mark.scale.labels and len(mark.rows):
                found.setdefault((mark.scale.title, *mark.scale.labels), (mark.kind, mark.scale))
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
