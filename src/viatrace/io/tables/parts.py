"""The pieces of an input that already hold columns: frames, and files that Polars scans."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Protocol

import polars as pl

from viatrace.errors import InputError
from viatrace.io.tables.columns import Vocabulary
from viatrace.io.tables.geometry import GEOARROW_DEPTHS, geoarrow_to_wkb, wkb_of

LINE = "line"  # the column of a chunk that numbers its rows within the file
CHUNK_ROWS = 1_000_000
HEADER_SEARCH_ROWS = 50  # titles and notes above the header are never this long


class EmptyFileError(InputError):
    """A file with nothing in it, which is passed over if its input has others."""


class Part(Protocol):
    """One file or frame of an input."""

    name: str
    header: list[str]
    crs: str | None
    hints_decimal_comma: bool

    def chunks(self, positions: Sequence[int], numeric: Collection[int]) -> Iterator[pl.DataFrame]:
        """The rows that are not blank: `LINE`, and the given columns named by their position.

        `numeric` are positions that may be parsed as numbers on the way.
        """


def is_blank(frame: pl.DataFrame) -> pl.Series:
    """Which rows hold nothing at all."""
    empty = [
        pl.col(name).str.strip_chars().fill_null("") == ""
        if dtype == pl.String
        else pl.col(name).is_null()
        for name, dtype in frame.drop(LINE).schema.items()
    ]
    return frame.select(pl.all_horizontal(empty)).to_series()


def header_row(rows: Sequence[Sequence[str | None]], vocabulary: Vocabulary) -> int:
    """The first row with the most known names; failing that, the first of the widest."""
    scores = [(vocabulary.score(row), sum(map(bool, row))) for row in rows]
    best_score = max(score for score, _ in scores)
    if best_score > 1:
        return [score for score, _ in scores].index(best_score)
    return scores.index(max(scores, key=lambda score: score[1]))


class FramePart:
    """Columns that Polars can scan. `lines` number the rows, where they do not count from 1.

    `encodings` name, by position, the GeoArrow type of columns whose own type may not.
    """

    def __init__(
        self,
        name: str,
        frame: pl.LazyFrame,
        *,
        crs: str | None = None,
        header: list[str] | None = None,
        lines: pl.Series | None = None,
        encodings: Mapping[int, str] | None = None,
    ) -> None:
        self.name = name
        self.crs = crs
        self.hints_decimal_comma = False
        self._frame = frame
        self._lines = lines
        self._encodings = encodings or {}
        self.header = header or frame.collect_schema().names()

    def chunks(self, positions: Sequence[int], numeric: Collection[int]) -> Iterator[pl.DataFrame]:
        """See `Part.chunks`."""
        frame = self._frame.select(pl.nth(position).alias(str(position)) for position in positions)
        start = 0
        try:
            for stored in self._batches(frame):
                chunk = pl.DataFrame(
                    [_without_extension(c, self._encodings.get(int(c.name), "")) for c in stored]
                )
                if self._lines is None:
                    yield chunk.with_row_index(LINE, start + 1)
                else:
                    yield chunk.with_columns(self._lines.slice(start, chunk.height).alias(LINE))
                start += chunk.height
        except (pl.exceptions.PolarsError, OSError) as error:
            raise unreadable(self.name, error) from error

    def _batches(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        for start in count(0, CHUNK_ROWS):
            yield (chunk := frame.slice(start, CHUNK_ROWS).collect())
            if chunk.height < CHUNK_ROWS:
                return


class QueryPart(FramePart):
    """A lazy frame of the user's. It is run once, since its rows may have no fixed order."""

    def _batches(self, frame: pl.LazyFrame) -> Iterator[pl.DataFrame]:
        yield from frame.collect_batches(chunk_size=CHUNK_ROWS)


def _without_extension(column: pl.Series, encoding: str) -> pl.Series:
    """GeoArrow becomes WKB, as only its extension type tells rings from lines."""
    if isinstance(column.dtype, pl.BaseExtension):
        encoding, column = column.dtype.ext_name().removeprefix("geoarrow."), column.ext.storage()
    return geoarrow_to_wkb(column, encoding) if encoding in GEOARROW_DEPTHS else column


def unreadable(name: str, error: BaseException) -> InputError:
    """The error for a file that its format's library cannot read."""
    reason = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
    return InputError(
        f"{name}: cannot be read ({reason[:200]}). It may be damaged, cut short or of another "
        "format than its name says: export or copy it again."
    )


def frame_part(frame: Any, name: str) -> FramePart:
    """A Polars, pandas or GeoPandas frame."""
    if isinstance(frame, pl.LazyFrame):
        return QueryPart(name, frame)
    if isinstance(frame, pl.DataFrame):
        return FramePart(name, frame.lazy())
    if not hasattr(frame, "reset_index") or not hasattr(frame, "columns"):
        raise InputError(
            f"{name}: expected a path or a Polars, pandas or GeoPandas frame, "
            f"not {type(frame).__name__}."
        )
    active = getattr(frame, "active_geometry_name", None)
    crs = frame.crs.to_wkt() if active and frame.crs else None
    levels = [level for level in frame.index.names if level and level not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    header = ["geometry" if label == active else str(label) for label in frame.columns]
    columns = [_from_pandas(frame.iloc[:, i]).alias(str(i)) for i in range(len(header))]
    return FramePart(name, pl.LazyFrame(columns), crs=crs, header=header)


def _from_pandas(column: Any) -> pl.Series:
    import pyarrow as pa

    if column.dtype.name == "geometry":
        return wkb_of(column.to_numpy())
    try:
        return pl.Series(pa.array(column, from_pandas=True))
    except (pa.ArrowException, OverflowError, pl.exceptions.PolarsError):
        # A column of mixed Python objects: what each prints as is what the user sees.
        return pl.Series(
            pa.array(column.map(str, na_action="ignore"), pa.string(), from_pandas=True)
        )
