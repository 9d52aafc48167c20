"""A public function as a command: its arguments, options and help, then saving and printing."""

import inspect
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from typer import Option

import viatrace
from viatrace.cli.console import faults_as_messages, progress_bars, say
from viatrace.errors import InputError, flag, require_choice
from viatrace.io.results import Calibration, Result, TrafficAssignment, TravelTimes
from viatrace.io.results.folders import WORKDIR, check_output, disk_errors, locked, read_summary
from viatrace.io.results.formats import FORMATS
from viatrace.io.tables.sources import DataFrameLike
from viatrace.settings import SHARED, described_arguments

# These, and any result with an appraisal, are saved with a report. Their own layer cannot draw one.
_STUDIES = TravelTimes, TrafficAssignment, Calibration
_PYTHON_ONLY = {"workdir", "tuning", "checkpoints"}
_RUNNING = {"seed", "workers", "scheduler"}
_LINK_CHOICES = {"close", "select", "change"}  # LINKS, where they may also be a table
_METAVARS = {"columns": "NAME=THEIRS", "close": "STATION", "capacity": "N|FILE"}
_METAVARS |= {"date": "YYYY-MM-DD", "preferences": "FILE", "scheduler": "ADDRESS"}
_METAVARS |= {"days": "DAYS", "split": "YYYY-MM-DD", "every": "MINUTES", "osm": "FILE"}
_METAVARS |= {"scenario": "FILE", "spec": "FILE", "by": "COLUMN", "change_date": "YYYY-MM-DD"}


def command_of(function: Callable[..., Result], name: str) -> Any:
    """Arguments without defaults stay arguments, and keywords become options."""
    helps, taken = described_arguments(function), inspect.signature(function).parameters

    def with_flags(text: str) -> str:
        keywords = {key for key, p in taken.items() if p.kind == p.KEYWORD_ONLY}
        return re.sub(r"`(\w+)`", lambda m: flag(m[1]) if m[1] in keywords else m[1], text)

    def run(output: Path, format: Any, quiet: bool, **given: Any) -> None:
        with faults_as_messages():
            require_choice("format", format, FORMATS)
            arguments = {key: _parsed(key, v) for key, v in given.items() if v is not None}
            arguments |= {"workdir": output / WORKDIR} if "workdir" in taken else {}
            with disk_errors(), nullcontext() if quiet else progress_bars():
                result = _run_into(output, format, lambda: function(**arguments))
        failures = [finding.text for finding in result.findings if finding.code == "failed"]
        if not quiet:
            names = ("".join(file.partition("/")[:2]) for file in read_summary(output)["files"])
            wrote = f"Wrote {output}: {', '.join([*dict.fromkeys(names), 'summary.json'])}"
            say("\n".join([*result.summary["findings"], "", wrote]))
        if failures:
            typer.echo(f"Error: {failures[0]}", err=True)
            raise typer.Exit(1)

    own = [
        _parameter(p, with_flags(helps.get(key, "")))
        for key, p in taken.items()
        if key not in _PYTHON_ONLY and (p.kind == p.KEYWORD_ONLY or p.default is p.empty)
    ]
    parameters = [*inspect.signature(_output_options).parameters.values(), *own]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    app = typer.Typer(add_completion=False)
    text = (inspect.getdoc(function) or "").partition("\nArgs:")[0]
    app.command(name, help=with_flags(re.sub(r"(?<=.)\n(?=.)", " ", text)))(run)
    return typer.main.get_command(app)


def _output_options(
    *,
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    format: Annotated[str, Option(help="Tables as parquet, csv or gpkg.")] = "parquet",
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print errors only.")] = False,
) -> None:
    """The options that every command has."""


def _parameter(parameter: inspect.Parameter, help: str) -> inspect.Parameter:
    """A number or a switch stays one, a sequence is repeated, and anything else is text."""
    name, default, annotation = parameter.name, parameter.default, parameter.annotation
    union = get_origin(annotation) in (Union, UnionType)
    types = [t for t in (get_args(annotation) if union else [annotation]) if t is not NoneType]
    items = [get_args(t)[0] for t in types if get_origin(t) is Sequence]
    kind: Any = (items or types)[0] if len(types) == 1 else str
    kind = kind if kind in (bool, int, float) else str
    # The truth is a flag in both commands that compare, though one function takes it by position.
    if parameter.kind != parameter.KEYWORD_ONLY and name != "truth":
        info = typer.Argument(metavar=name.upper(), help=help)
    else:
        flags = [flag(name), *["--model"] * (name == "models")]
        if kind is bool and default is not False:
            flags = [f"{flag(name)}/--no-{flag(name)[2:]}"]
        if items or name == "columns":
            kind = list[kind]
        panel = "Running" if name in _RUNNING else "Reading the input" if name in SHARED else None
        metavar = _METAVARS.get(name)
        if DataFrameLike in types:
            metavar = "LINKS" if name in _LINK_CHOICES else metavar or "FILE"
        info = Option(*flags, metavar=metavar, help=help, rich_help_panel=panel)
    return parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=Annotated[kind | None, info])


def _parsed(name: str, value: Any) -> Any:
    if name == "columns":
        if wrong := [pair for pair in value if "=" not in pair]:
            raise InputError(f'--column takes NAME=THEIRS, such as lon=X_COORD, not "{wrong[0]}".')
        return dict(pair.split("=", 1) for pair in value)
    if name == "capacity":
        with suppress(ValueError):
            return float(value)
    return value


def _run_into(output: Path, format: Any, work: Callable[[], Result]) -> Result:
    """Do the work and save it. What an interrupted run left stays until some run has finished."""
    with locked(output):
        check_output(output)
        workdir = output / WORKDIR
        resumable = workdir.is_dir()
        try:
            result = work()
        except InputError:
            if not resumable:
                shutil.rmtree(workdir, ignore_errors=True)
            raise
        if isinstance(result, _STUDIES) or "appraisal" in result.tables:
            result = replace(result, page=viatrace.report.html)
        result.save(output, format=format)
        shutil.rmtree(workdir, ignore_errors=True)
    return result
