"""What all commands share: the common options, progress, saving, messages and exit status."""

import inspect
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from viatrace.errors import InputError, require_choice

if TYPE_CHECKING:
    from viatrace.io.results import Result

INPUT_FAULT = 2
_READING = "Reading the input"
_RUNNING = "Running"

Network = Annotated[
    str, typer.Argument(metavar="NETWORK", help="An OSM extract, or a table or layer of links.")
]


def command(app: typer.Typer, name: str | None = None) -> Callable[[Callable[..., "Result"]], Any]:
    """Register a function that takes its own arguments and `**options`, and returns a result.

    The command gains `-o` and the common options; the result is saved and its findings printed.
    """

    def register(function: Callable[..., "Result"]) -> Any:
        own = [
            p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD
        ]
        common = list(inspect.signature(_run).parameters.values())[2:]

        @wraps(function)
        def run(**given: Any) -> None:
            arguments = {p.name: given.pop(p.name) for p in own}
            exit_on_fault(lambda: _run(function, arguments, **given))

        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own + common]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in parameters}
        return app.command(name)(run)

    return register


def exit_on_fault(work: Callable[[], object]) -> None:
    """Do the work. A fault that the user can mend ends with a message, not a traceback."""
    try:
        work()
    except (InputError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(INPUT_FAULT if isinstance(error, InputError) else 1) from None


def _run(
    function: Callable[..., "Result"],
    arguments: dict[str, Any],
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    format: Annotated[str, Option(help="Tables as parquet, csv or gpkg.")] = "parquet",
    column: Annotated[
        list[str] | None,
        Option(metavar="NAME=THEIRS", help="Your name for a column.", rich_help_panel=_READING),
    ] = None,
    timezone: Annotated[
        str | None,
        Option(help="Zone of local times, such as Asia/Shanghai.", rich_help_panel=_READING),
    ] = None,
    crs: Annotated[
        str | None,
        Option(help="Coordinates in gcj02, bd09 or EPSG:CODE.", rich_help_panel=_READING),
    ] = None,
    network_crs: Annotated[
        str | None, Option(help="The same, for the link table alone.", rich_help_panel=_READING)
    ] = None,
    encoding: Annotated[
        str | None, Option(help="Of text files, if detected wrongly.", rich_help_panel=_READING)
    ] = None,
    date_order: Annotated[
        str | None, Option(help="dmy or mdy, for 03/04/2025.", rich_help_panel=_READING)
    ] = None,
    two_way: Annotated[
        str | None,
        Option(metavar="COLUMN=VALUE", help="What marks a two-way link.", rich_help_panel=_READING),
    ] = None,
    interval: Annotated[
        float | None,
        Option(help="Seconds between the points of a polyline.", rich_help_panel=_READING),
    ] = None,
    seed: Annotated[int, Option(help="Seed of random choices.", rich_help_panel=_RUNNING)] = 0,
    workers: Annotated[
        int | None, Option(help="Threads; all cores by default.", rich_help_panel=_RUNNING)
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler.", rich_help_panel=_RUNNING)
    ] = None,
    quiet: Annotated[
        bool, Option("--quiet", "-q", help="Print errors only.", rich_help_panel=_RUNNING)
    ] = False,
) -> None:
    from viatrace.cli.console import print_summary, progress_bars
    from viatrace.io.results.folders import WORKDIR, check_output, disk_errors
    from viatrace.io.results.formats import FORMATS

    require_choice("--format", format, FORMATS)
    check_output(output)
    existed = output.exists()
    try:
        with disk_errors(), nullcontext() if quiet else progress_bars():
            result = function(
                **arguments,
                columns=_parse_columns(column or []),
                timezone=timezone,
                crs=crs,
                network_crs=network_crs,
                encoding=encoding,
                date_order=date_order,
                two_way=two_way,
                interval_s=interval,
                seed=seed,
                workers=workers,
                scheduler=scheduler,
                workdir=output / WORKDIR,
            )
            result.save(output, format=format)
    except InputError:  # there is nothing to resume, unlike after an interruption
        shutil.rmtree(output / WORKDIR, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                output.rmdir()
        raise
    shutil.rmtree(output / WORKDIR, ignore_errors=True)
    if not quiet:
        print_summary(output)


def _parse_columns(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise InputError(f'--column takes NAME=THEIRS, such as lon=X_COORD, not "{pair}".')
    return dict(pair.split("=", 1) for pair in pairs)
