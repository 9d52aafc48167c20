"""A user's expression: SQL that Polars parses, held to arithmetic on one row at a time."""

import re
from functools import lru_cache

import polars as pl

from viatrace.errors import InputError, nearest

MOST_CHARACTERS = 1000
FUNCTIONS = (
    "abs cast ceil coalesce cos ends_with exp floor greatest if least left ln log1p log10 lower "
    "nullif pow power right round sign sin sqrt starts_with substr tan trim upper"
)
_BEFORE_BRACKETS = "and or not in case when then else between like ilike"
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
# Polars would run a query, and one can read a file. The rest could hide one from this check.
_BEYOND = re.compile(r"(?i)\b(select|from|over|with|values|table)\b|--|/\*|[;$`\\\[\]{}]")
_EXAMPLE = "Write it in SQL, such as lanes > 2 and road_class = 'primary', or pow(angle, 2)."


@lru_cache(256)
def parse(text: str) -> pl.Expr:
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"an expression takes up to {MOST_CHARACTERS:,} characters.")
    bare = _QUOTED.sub("''", text)
    if beyond := _BEYOND.search(bare) or re.search(r"(?i)\\|\bselect\b", text):
        raise InputError(f'"{beyond[0]}" has no place in an expression. {_EXAMPLE}')
    for called in re.findall(r"(\w+|'')\s*\(", bare):
        if called.lower() not in f"{FUNCTIONS} {_BEFORE_BRACKETS}".split():
            fix = "Use ln or log10." if called == "log" else nearest(called, FUNCTIONS.split())
            raise InputError(f'there is no function "{called}". {fix}')
    try:
        return pl.sql_expr(f"({text})")  # without brackets, "a b" is a with the alias b
    except pl.exceptions.PolarsError:
        raise InputError(f'"{text}" cannot be read. {_EXAMPLE}') from None


def names_in(text: str) -> list[str]:
    return list(dict.fromkeys(parse(text).meta.root_names()))


def evaluate(text: str, columns: dict[str, pl.Series], rows: int) -> pl.Series:
    """One value a row, from the columns that `names_in` asks for."""
    frame = pl.DataFrame(columns or {"row": pl.int_range(rows, eager=True)})
    try:
        return frame.with_columns(parse(text).alias(" value"))[" value"]
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f'"{text}" cannot be worked out: {cause}. {_EXAMPLE}') from None


def quoted(name: str) -> str:
    """A column's name as an expression."""
    return name if re.fullmatch(r"[^\W\d]\w*", name) else '"{}"'.format(name.replace('"', '""'))
