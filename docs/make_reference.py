"""Writes reference.md from the signatures and docstrings of the public names."""

import inspect
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Union, get_args, get_origin

import viatrace
from viatrace.io.results import Finding, Result
from viatrace.io.results.kinds import KINDS
from viatrace.io.tables import Source
from viatrace.settings import SHARED, described_arguments

PAGE = Path(__file__).with_name("reference.md")
PACKAGES = viatrace, viatrace.road, viatrace.road.choice, viatrace.rail
SOURCE = set(get_args(Source))
OPENING = """# Python reference

Made from the docstrings by `python docs/make_reference.py`. A `Source` is a file, a folder, a glob,
or a Polars, pandas or GeoPandas frame. A fault that you can mend raises `viatrace.InputError`.

On the command line a keyword is a flag, without its unit: `delay_s` is `--delay`. The flag of a
list is repeated, and is singular where it takes one value at a time: `--column`, `--size`.
"""


def public(package):
    """A package's functions and classes by name, other than its errors."""
    found = {name: getattr(package, name) for name in dir(package)}
    return {
        name: value
        for name, value in found.items()
        if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception))
    }


def type_text(annotation):
    """Without the modules, and with `Source` for its members."""
    if get_origin(annotation) in (Union, UnionType):
        members = get_args(annotation)
        short = ("Source" if m in SOURCE <= set(members) else type_text(m) for m in members)
        return " | ".join(sorted(dict.fromkeys(short), key="None".__eq__))
    if get_origin(annotation) in (Sequence, Mapping):
        return f"{annotation.__name__}[{', '.join(map(type_text, get_args(annotation)))}]"
    text = inspect.formatannotation(annotation).replace("NoneType", "None")
    return re.sub(r"\b(?:\w+\.)+(?=\w)", "", text)


def introduction(value):
    return inspect.getdoc(value).partition("\nArgs:")[0].strip()


def arguments_table(value, parameters):
    described = described_arguments(value)
    lines = ["| Argument | Type | Default | Meaning |", "|---|---|---|---|"]
    for p in parameters:
        default = (
            "" if p.default is p.empty or repr(p.default) == "<factory>" else f"`{p.default!r}`"
        )
        kind = type_text(p.annotation).replace("|", "\\|")
        lines.append(f"| `{p.name}` | `{kind}` | {default} | {described[p.name]} |")
    return "\n".join(lines)


def entry(name, value):
    yield f"### `{name}`"
    yield introduction(value)
    if inspect.isclass(value) and not described_arguments(value):
        return
    signature = inspect.signature(value)
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    own = [p for p in parameters if p.name not in SHARED or name.count("demo_")]
    if own:
        yield arguments_table(value, own)
    ending = [f"Returns `{type_text(signature.return_annotation)}`."] * (not inspect.isclass(value))
    if shared := [f"`{p.name}`" for p in parameters if p not in own]:
        ending.append(f"[Shared options](#shared-options): {', '.join(shared)}.")
    if ending:
        yield " ".join(ending)


def sections():
    yield OPENING.strip()
    seen = {}
    for package in PACKAGES:
        yield f"## `{package.__name__}`"
        for name, value in public(package).items():
            value_name = f"{package.__name__.removeprefix('viatrace.')}.{name}"
            if twin := seen.get(inspect.unwrap(value)):
                if twin.endswith("run_rail"):
                    yield f"### `{value_name}`\n\nAs `{twin}`, but `save` writes no report."
                continue
            seen[inspect.unwrap(value)] = value_name
            yield from entry(value_name, value)

    yield "## Shared options"
    everything = inspect.signature(viatrace.run_road).parameters
    yield arguments_table(viatrace.run_road, [everything[name] for name in SHARED])

    yield "## `viatrace.io.results`"
    yield introduction(Result)
    rows = ["| Class | `kind` | Tables and parts |", "|---|---|---|"]
    for kind in (kind for kind in KINDS.values() if kind is not Result):
        held = [
            n
            for c in kind.__mro__[::-1]
            if c not in Result.__mro__
            for n in inspect.get_annotations(c)
        ]
        rows.append(f"| `{kind.__name__}` | `{kind.kind}` | {', '.join(f'`{n}`' for n in held)} |")
    yield "\n".join(rows)
    for name in "save", "scan", "load":
        yield from entry(f"Result.{name}", getattr(Result, name))
    yield from entry("Finding", Finding)

    yield "## `viatrace.report`"
    functions = {n: f for n, f in public(viatrace.report).items() if inspect.isfunction(f)}
    yield "All but `html` and `write` return a `Figure`, which has `save(path)` and `html()`."
    rows = ["| Function | Gives |", "|---|---|"]
    for name, function in functions.items():
        taken = ", ".join(inspect.signature(function).parameters)
        rows.append(f"| `{name}({taken})` | {' '.join(introduction(function).split())} |")
    yield "\n".join(rows)
    described = {k: v for f in functions.values() for k, v in described_arguments(f).items()}
    yield "\n".join(
        ["| Argument | Meaning |", "|---|---|", *(f"| `{k}` | {v} |" for k, v in described.items())]
    )


def text():
    return "\n\n".join(sections()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
