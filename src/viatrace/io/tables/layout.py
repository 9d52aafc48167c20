"""How a text file is laid out: its separator, and the row that names its columns, if one does."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from viatrace.errors import InputError, option
from viatrace.io.tables.columns import Vocabulary
from viatrace.io.tables.guessing import is_value
from viatrace.io.tables.parts import header_row

_MARKS = ",;\t|"  # that part columns; a space may too
_LINE_CHARACTERS = 64 << 10  # enough of a line to tell its columns by
_CONVERT = "Convert it to GPX or CSV, as with GPSBabel."
# How files begin that are often given in place of a table.
_OTHER_FORMATS = {
    r"(?m:^\$G[A-Z]{4},)": f"NMEA sentences, which are not read. {_CONVERT}",
    r"(?s:\A.{8}\.FIT)": f"a FIT recording, which is not read. {_CONVERT}",
    r"(?s:\A.{257}ustar)|\A7z\xbc\xaf|\ARar!": "a tar, 7z or RAR archive. Unpack it first.",
    r'\A\s*(\[\s*)?\{\s*"': "JSON other than GeoJSON, which is not read. Save it as CSV.",
    r"\A\s*<[?!A-Za-z]": "XML or HTML, not a table. Check the order of the arguments.",
}


class Layout(NamedTuple):
    separator: str
    lines_above: int  # the first row of data
    header: list[str]  # all blank, if no row names the columns


def find_layout(name: str, lines: Sequence[str], vocabulary: Vocabulary) -> Layout:
    """The layout of a file that begins with `lines`."""
    lines = [line[:_LINE_CHARACTERS].replace("\r", "") for line in lines]
    splits = {
        mark: [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in lines]
        for mark in f"{_MARKS} "
    }
    fits = [_with_header(lines, rows, mark, vocabulary) for mark, rows in splits.items()]
    (known, _), layout = max(fits, key=lambda fit: fit[0])
    if known >= 2 and not layout.header[0].startswith(("{", "[{", "<")):
        return layout
    refuse_other_format(name, "\n".join(lines))
    bare = _without_header(splits)
    *above, first = splits[bare.separator][: bare.lines_above + 1]
    # Names that are not ours are still a header: it fills its row, which a title does not.
    headed = any(
        vocabulary.score(row) or sum(map(bool, row)) > len(first) / 2
        for row in above
        if not any(map(is_value, row))
    )
    return bare if not headed and sum(map(is_value, first)) > vocabulary.score(first) else layout


def header_from(name: str, width: int, names: str, trailing: bool) -> list[str]:
    """A header from the user's list of names, in which - stands for a column to leave out.

    A `trailing` separator ends each row, and its empty column needs no name.
    """
    header = ["" if cell.strip() == "-" else cell.strip() for cell in names.split(",")]
    if len(header) == width - 1 and trailing:
        header.append("")
    if len(header) != width:
        raise InputError(
            f"{name}: has {width} columns, and {option('header')} names {len(header)}. "
            "Name each in order, with - for one to leave out."
        )
    return header


def refuse_other_format(name: str, head: str) -> None:
    """Name the format of a file that is known not to be a table."""
    for start, what in _OTHER_FORMATS.items():
        if re.search(start, head):
            raise InputError(f"{name}: this is {what}")


def _with_header(
    lines: Sequence[str], rows: Sequence[list[str]], separator: str, vocabulary: Vocabulary
) -> tuple[tuple[int, int], Layout]:
    """How well a separator fits, and the header that it gives."""
    top = header_row(rows, vocabulary)
    header = [cell.strip() for cell in rows[top]]
    score = vocabulary.score(header)
    if separator == " ":  # a last resort, since titles and names are full of spaces
        marked = any(mark in lines[top] for mark in _MARKS)
        score = -1 if marked or score < 2 or vocabulary.score([lines[top]]) else 1
    return (score, len(header)), Layout(separator, top + 1, header)


def _without_header(splits: dict[str, list[list[str]]]) -> Layout:
    """Data begins with the first row of the usual width that has a value, or else with the first.

    Commas may be decimal, so they are tried late.
    """
    for separator in "\t;|, ":
        rows = splits[separator]
        width = Counter(len(row) for row in reversed(rows) if row).most_common(1)[0][0]
        if width > 1:
            break
    full = [k for k, row in enumerate(rows) if len(row) == width]
    return Layout(
        separator, next((k for k in full if any(map(is_value, rows[k]))), 0), [""] * width
    )
