"""Progress bars, and the summary that a command ends with."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from viatrace.io.results.folders import read_summary
from viatrace.progress import shown_by


@contextmanager
def progress_bars() -> Iterator[None]:
    """Draw the enclosed work's progress on standard error, if that is a terminal."""
    console = Console(stderr=True)
    label_column = TextColumn("{task.description}", markup=False)
    columns = label_column, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:

        def draw(items: Iterable[Any], label: str, total: int | None) -> Iterator[Any]:
            task = bars.add_task(label, total=len(items) if isinstance(items, Sized) else total)
            try:
                for item in items:
                    yield item
                    bars.advance(task)
            finally:
                bars.remove_task(task)

        bars.add_task("Working (a first run compiles its kernels)", total=None)
        with shown_by(draw):
            yield


def print_summary(folder: Path) -> None:
    """Print what was found, and what was written."""
    summary = read_summary(folder)
    for finding in summary.get("findings", ()):
        typer.echo(finding)
    names = dict.fromkeys("".join(name.partition("/")[:2]) for name in summary["files"])
    typer.echo(f"\nWrote {folder}: {', '.join([*names, 'summary.json'])}")
