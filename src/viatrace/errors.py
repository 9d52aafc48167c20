"""The errors that a user can mend, and how a message names an option."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Real
from typing import Any

USES_FLAGS: ContextVar[bool] = ContextVar("uses_flags", default=False)
"""Whether the user gave a command, rather than called a function."""
# Lists whose flag is repeated, a value at a time.
_SINGULAR = {"columns", "matchers", "methods", "sizes", "learning_rates", "widths", "behaviours"}
_MOST_CHOICES_LISTED = 40


class InputError(ValueError):
    """A fault in the input. The message names where it is, its cause and the fix."""


class MissingOptionError(InputError):
    """A fault that options mend. `fix` has their keywords and values; None takes one away."""

    def __init__(self, cause: str, fix: Mapping[str, Any], otherwise: str = "") -> None:
        super().__init__(cause, fix, otherwise)
        self.cause, self.fix, self.otherwise = cause, dict(fix), otherwise
        added = [option(name, value) for name, value in fix.items() if value is not None]
        parts = [f"with {(' ' if USES_FLAGS.get() else ', ').join(added)}"] * bool(added)
        parts += [f"without {option(name)}" for name, value in fix.items() if value is None]
        self._text = f"{cause} Run again {', and '.join(parts)}. {otherwise}".rstrip()

    def __str__(self) -> str:
        return self._text

    def joined(self, later: "MissingOptionError") -> "MissingOptionError":
        """One error for this fault and another, which shows only once this one is mended."""
        fix, known = self.fix | later.fix, {*self.fix, *self.fix.get("columns", ())}
        if "columns" in fix:
            fix["columns"] = {**self.fix.get("columns", {}), **later.fix.get("columns", {})}
        if {*later.fix, *later.fix.get("columns", ())} <= known:  # it only corrects a guess
            return MissingOptionError(self.cause, fix, self.otherwise)
        cause = f"{self.cause} Also, {later.cause.partition(': ')[2]}"
        return MissingOptionError(cause, fix, f"{self.otherwise} {later.otherwise}".strip())


@contextmanager
def using_flags(flags: bool = True) -> Iterator[None]:
    """Have the enclosed work's messages name the command line's flags."""
    token = USES_FLAGS.set(flags)
    try:
        yield
    finally:
        USES_FLAGS.reset(token)


def flag(keyword: str) -> str:
    """The command line's name for a keyword. It has no unit."""
    name = keyword[:-1] if keyword in _SINGULAR else keyword.removesuffix("_s").removesuffix("_m")
    return f"--{name.replace('_', '-')}"


def option(keyword: str, value: str | float | Mapping[str, str] | None = None) -> str:
    """An option, perhaps with a value, as this user would write it."""
    if not USES_FLAGS.get():
        literal = value if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)
        return f"`{keyword}`" if value is None else f"{keyword}={literal}"
    if isinstance(value, Mapping):
        return " ".join(option(keyword, f"{name}={item}") for name, item in value.items())
    if value is False:
        return flag(f"no_{keyword}")
    if value is None or value is True:
        return flag(keyword)
    return f"{flag(keyword)} {shlex.quote(str(value))}"


def nearest(name: str, known: Collection[str]) -> str:
    """A sentence that mends a typo, or else lists what there is."""
    by_lower = {other.lower(): other for other in known}
    if near := get_close_matches(name.lower(), by_lower, 1):
        return f'Nearest: "{by_lower[near[0]]}".'
    return f"Choose from {', '.join(list(known)[:_MOST_CHOICES_LISTED])}."


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Say how to install an optional dependency, if it is missing."""
    if find_spec(module) is None:
        raise InputError(
            f'{purpose} needs the "{extra}" extra. Install it from the viatrace folder with: '
            f'pip install ".[{extra}]"'
        )


def require_torch(purpose: str) -> None:
    """What every neural model needs. Many have PyTorch without safetensors."""
    for module in ("torch", "safetensors"):
        require_extra("neural", module, purpose)


def require_choice(keyword: str, value: str, choices: Collection[str]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if value not in choices:
        known = ", ".join(choices)
        raise InputError(f'{option(keyword)}: "{value}" is not known. Choose from {known}.')


def require_day(keyword: str, day: date | str) -> date:
    try:
        return date.fromisoformat(str(day)[:10])
    except ValueError:
        raise InputError(
            f'{option(keyword)} takes a day such as 2025-03-18, not "{day}".'
        ) from None


def require_within(name: str, value: Any, least: float, most: float, whole: bool = False) -> None:
    """Refuse what is not a number in an option's range."""
    if not (isinstance(value, Real) and least <= float(value) <= most) or (whole and value % 1):
        span = f"{'a whole number ' * whole}from {least:,} to {most:,}"
        raise InputError(f"{option(name)} must be {span}, not {value}.")
