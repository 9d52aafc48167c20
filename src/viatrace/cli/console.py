"""What a command prints: progress, findings and faults."""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

import typer

from viatrace.errors import InputError, using_flags
from viatrace.progress import shown_by

INPUT_FAULT = 2


@contextmanager
def progress_bars() -> Iterator[None]:
    """Draw the enclosed work's progress on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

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


def say(text: str) -> None:
    """Print to a reader who may have left, as `head` does."""
    try:
        typer.echo(text)
    except BrokenPipeError:  # Python would complain of the unwritten rest as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def faults_as_messages() -> Iterator[None]:
    """A fault that the user can mend ends with a message that names flags, not a traceback."""
    try:
        with using_flags():
            yield
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(INPUT_FAULT if isinstance(error, InputError) else 1) from None
