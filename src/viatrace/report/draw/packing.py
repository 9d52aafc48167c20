"""Figures as JSON for the page's script.

Words stay readable in the JSON. Numbers go into one compressed buffer of float32, in which a
column that many views share is stored once.
"""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.report.draw.figure import Figure, View
from viatrace.report.draw.marks import Axis, Mark, Panel
from viatrace.report.draw.palette import Scale

COMPRESSION = 4  # higher levels take twice as long to save 3%
MOST_UNDRAWN = 30_000  # names of streets: under 1 MB


class _ColumnStore:
    """Numbers a column, and keeps its values."""

    def __init__(self) -> None:
        self._index: dict[tuple[bytes, tuple[str, ...] | None], int] = {}

    def add(self, values: Floats | Ints, words: Sequence[str] | None = None) -> int:
        floats = np.asarray(values, "<f4")
        floats = np.where(np.isfinite(floats), floats + 0, np.nan)  # one NaN, and one zero
        key = floats.tobytes(), None if words is None else tuple(words)
        return self._index.setdefault(key, len(self._index))

    def add_series(self, series: pl.Series) -> int:
        if series.dtype.is_numeric() or series.name == "faint":
            return self.add(series.cast(pl.Float32).to_numpy())
        text = series.cast(pl.String)
        words = text.drop_nulls().unique(maintain_order=True)
        codes = text.cast(pl.Enum(words)).to_physical().cast(pl.Float32)
        return self.add(codes.to_numpy(), words.to_list())

    def pack(self) -> dict[str, Any]:
        # Each column's first bytes, then its second, and so on: like with like compresses best.
        planes = (np.frombuffer(raw, np.uint8).reshape(-1, 4).T.tobytes() for raw, _ in self._index)
        return {
            "columns": [{"size": len(raw) // 4, "words": words} for raw, words in self._index],
            "buffer": base64.b64encode(zlib.compress(b"".join(planes), COMPRESSION)).decode(),
        }


def pack(figure: Figure) -> dict[str, Any]:
    """All that the script needs to draw the figure's views."""
    columns = _ColumnStore()
    views = [_view(view, columns) for view in figure.views]
    origin = figure.origin and [round(figure.origin.lon, 7), round(figure.origin.lat, 7)]
    packed = {"controls": figure.controls, "origin": origin, "views": views, **columns.pack()}
    return packed | {"undrawn": _undrawn(figure)}


def _undrawn(figure: Figure) -> list[str] | None:
    """The streets that its first view lacks; None if they are not known, or too many to carry."""
    if figure.streets is None:
        return None
    marks = (mark for view in figure.views[:1] for panel in view.panels for mark in panel.marks)
    drawn = {name for mark in marks if "Street" in mark.rows for name in mark.rows["Street"]}
    names = [name for name in figure.streets if name not in drawn]
    return names if len(names) <= MOST_UNDRAWN else None


def _view(view: View, columns: _ColumnStore) -> dict[str, Any]:
    return {
        "keys": view.keys,
        "note": view.note,
        "usual": view.usual,
        "legend": [{"kind": kind, **_scale(scale)} for kind, scale in view.legend()],
        "panels": [_panel(panel, columns) for panel in view.panels],
    }


def _panel(panel: Panel, columns: _ColumnStore) -> dict[str, Any]:
    marks = [_mark(mark, columns) for mark in panel.marks if len(mark.rows)]
    return vars(panel) | {"x": _axis(panel.x), "y": _axis(panel.y), "marks": marks}


def _axis(axis: Axis) -> dict[str, Any]:
    ends = {"low": round(float(axis.low), 6), "high": round(float(axis.high), 6)}
    return vars(axis) | ends | {"names": list(axis.names.items())}


def _mark(mark: Mark, columns: _ColumnStore) -> dict[str, Any]:
    return vars(mark) | {
        "rows": [(series.name, columns.add_series(series)) for series in mark.rows],
        "scale": _scale(mark.scale),
        "paths": mark.paths and [columns.add(values) for values in mark.paths],
    }


def _scale(scale: Scale) -> dict[str, Any]:
    return {name: value for name, value in vars(scale).items() if name != "edges"}
