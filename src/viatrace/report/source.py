"""Finding, in a result or a folder, what a figure is drawn from."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ParamSpec, TypeAlias

import polars as pl

from viatrace.errors import InputError
from viatrace.io.results import Result
from viatrace.report.draw.figure import Figure

ResultSource: TypeAlias = Result | str | Path
_Arguments = ParamSpec("_Arguments")


class NothingToDrawError(InputError):
    """The result does not hold what the figure shows."""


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


def stream(frame: pl.LazyFrame) -> pl.DataFrame:
    """Collect the small answer to a query on a table that may not fit in memory."""
    return frame.collect(engine="streaming")


def attempt(
    draw: Callable[_Arguments, Figure], *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Figure | None:
    """A figure for a page, or None if the result has nothing for it."""
    try:
        return draw(*args, **kwargs)
    except NothingToDrawError:
        return None
    except (
        pl.exceptions.PolarsError,
        ArithmeticError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        if isinstance(error, InputError):
            raise
        # The page is written with the tables, and a fault in one figure must not lose the run.
        warnings.warn(f"report.{draw.__name__} failed: {error!r}", RuntimeWarning, stacklevel=2)
        title = draw.__name__.replace("_", " ").capitalize()
        return Figure(title, "This figure could not be drawn, through a fault in viatrace.")
