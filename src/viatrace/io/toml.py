"""A TOML file that a person wrote."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from viatrace.errors import InputError, option
from viatrace.io.tables.text import decoded

MOST_BYTES = 5_000_000  # some 50,000 edits of a scenario


def read_toml(path: Path, keyword: str, example: str) -> dict[str, Any]:
    """`keyword` is the option that named the file, and `example` says what it should hold."""
    try:
        size = path.stat().st_size if path.is_file() else None
    except (OSError, ValueError):  # as when the text itself is given for its name
        size = None
    if size is None:
        raise InputError(f"{option(keyword)}: there is no file {path}.")
    if size > MOST_BYTES:
        raise InputError(f"{path.name} is over {MOST_BYTES // 10**6} MB. {example}")
    text = decoded(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        curly = "\u201c" in text or "\u201d" in text
        fix = "Use straight quotation marks." if curly else f"Text needs quotes. {example}"
        raise InputError(f"{path.name} cannot be read: {error}. {fix}") from None


@contextmanager
def faults_at(place: str) -> Iterator[None]:
    """Have the enclosed work's messages say which part of the file is at fault."""
    try:
        yield
    except InputError as error:  # a fault in a scenario's links is not that of the option `close`
        raise InputError(f"{place}: {str(error).removeprefix(option('close') + ': ')}") from None
