"""Finding, in a result or a folder, what a figure is drawn from."""

import warnings
from collections.abc import Callable, Iterator
from inspect import signature
from pathlib import Path
from typing import ParamSpec, TypeAlias, TypeVar

import polars as pl

from viatrace.errors import InputError
from viatrace.io.results import Result
from viatrace.report.draw import Figure
from viatrace.settings import documented

P = ParamSpec("P")
R = TypeVar("R")
ResultSource: TypeAlias = Result | str | Path
Draw = Callable[..., Figure]
_ARGUMENTS = {
    "source": "A result or its folder.",
    "identify": "Show ids, dates, whole traces and what few vehicles did.",
}


class NothingToDrawError(InputError):
    """The result does not hold what the figure shows."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    """A function of `viatrace.report`, whose `Args:` gain those that they all share."""
    return documented(function, _ARGUMENTS)


def load(source: ResultSource) -> Result:
    return source if isinstance(source, Result) else Result.load(source)


def find(source: ResultSource, *kinds: type[Result]) -> Result:
    """The result, or else the first of its parts, that is of one of these kinds."""
    result = load(source)
    for part in _with_parts(result):
        if isinstance(part, kinds):
            return part
    wanted = " or ".join(f'"{kind.kind}"' for kind in kinds)
    raise NothingToDrawError(
        f'This figure needs a result of the kind {wanted}, not "{result.summary["kind"]}".'
    )


def _with_parts(result: Result) -> Iterator[Result]:
    yield result
    for part in result.parts.values():
        yield from _with_parts(part)


def read(result: Result, name: str) -> pl.DataFrame:
    """A table that is small enough to hold, and that must have rows."""
    frame = result.scan(name).collect() if name in result.tables else pl.DataFrame()
    return some(frame, f'rows in a "{name}" table')


def some(frame: pl.DataFrame, what: str) -> pl.DataFrame:
    require(len(frame) > 0, what)
    return frame


def require(found: object, what: str) -> None:
    if not found:
        raise NothingToDrawError(f"This result has no {what}.")


def without_blank_columns(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.select(series.name for series in frame if series.count())


def stream(frame: pl.LazyFrame) -> pl.DataFrame:
    """Collect the small answer to a query on a table that may not fit in memory."""
    return frame.collect(engine="streaming")


def attempt(draw: Draw, result: Result, identify: bool) -> Figure | None:
    """A figure for a page, or None if the result has nothing for it."""
    options = {"identify": identify} if "identify" in signature(draw).parameters else {}
    try:
        return draw(result, **options)
    except NothingToDrawError:
        return None
    except InputError:
        raise
    except Exception as error:  # a fault in one figure must not lose the others
        warnings.warn(f"report.{draw.__name__} failed: {error!r}", RuntimeWarning, stacklevel=2)
        title = draw.__name__.replace("_", " ").capitalize()
        return Figure(title, "This figure could not be drawn, through a fault in viatrace.")
