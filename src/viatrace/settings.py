"""The options that several public functions share, and their documentation."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from textwrap import TextWrapper
from typing import Any, Literal, ParamSpec, Protocol, Self, TypeVar, get_args
from zoneinfo import ZoneInfo

from viatrace.errors import InputError, option, require_choice, require_within

P = ParamSpec("P")
R = TypeVar("R")
DateOrder = Literal["dmy", "mdy", "ymd"]
Mode = Literal["car", "bicycle", "foot"]


class DaskClient(Protocol):
    """A `distributed.Client`, which need not be installed."""

    def nthreads(self) -> Mapping[str, int]: ...


@dataclass(frozen=True)
class Settings:
    """The shared options of one call. A public function takes those that apply to it.

    Args:
        mode: car, bicycle or foot. By default that of any result or model given, or else car.
        columns: Your names for columns, by ours. An empty name leaves the column out.
        header: The columns of text files that do not name them, such as vehicle_id,time,-,lon,lat.
        encoding: Of text files that are not Unicode, where it is detected wrongly.
        timezone: The zone of times that have no offset, such as Asia/Shanghai or UTC.
        date_order: dmy, mdy or ymd, for dates such as 03/04/2025.
        crs: The system of the coordinates: gcj02, bd09, an EPSG code or a PROJ string.
        lat_first: The GPS has points or polylines whose latitude comes before their longitude.
        network_crs: The same, for a link table alone.
        two_way: What marks the two-way rows of a link table: COLUMN=VALUE, all or none.
        interval_s: Seconds between the points of a polyline.
        seed: Of random choices.
        workers: Threads to use; every core by default. They never change the result.
        scheduler: A Dask scheduler's address; in Python, also a client.
        workdir: Where a large job keeps its work, and resumes from; by default a temporary folder.
    """

    mode: Mode | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    header: str | None = None
    encoding: str | None = None
    timezone: str | None = None
    date_order: DateOrder | None = None
    crs: str | None = None
    lat_first: bool = False
    network_crs: str | None = None
    two_way: str | None = None
    interval_s: float | None = None
    seed: int = 0
    workers: int | None = None
    scheduler: str | DaskClient | None = None
    workdir: str | Path | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The shared options among a function's arguments."""
        given = {k: v for k, v in arguments.items() if k in SHARED and v is not None}
        given |= {k: str(v) for k, v in given.items() if k.endswith("crs")}  # it may be a bare code
        return cls(**given)

    def bind(self, function: Callable[P, R]) -> Callable[P, R]:
        """A public function, given those of these options that it takes."""
        taken = inspect.signature(function).parameters
        return partial(function, **{k: v for k, v in vars(self).items() if k in taken})

    def __post_init__(self) -> None:
        for name, least in (("workers", 1), ("seed", 0)):
            if (value := getattr(self, name)) is not None and value < least:
                raise InputError(f"{option(name)} must be {least} or more, not {value}.")
        if self.mode is not None:
            require_choice("mode", self.mode, get_args(Mode))
        if self.date_order is not None:
            require_choice("date_order", self.date_order, get_args(DateOrder))
        if self.interval_s is not None:
            require_within("interval_s", self.interval_s, 0.001, 86_400)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            given = option("encoding", self.encoding)
            raise InputError(f"{given} is not known. Try gbk.") from None
        try:
            if self.timezone is not None:
                ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            given = option("timezone", self.timezone)
            raise InputError(f"{given} is not known. Give a name such as Asia/Shanghai.") from None

    @property
    def threads(self) -> int:
        """How many threads do the work."""
        if self.workers:
            return self.workers
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )

    def recorded(self, **own: object) -> dict[str, Any]:
        """The settings that can change a result, and a function's own, for `summary.json`."""
        where_it_runs = {"workers", "scheduler", "workdir"}
        return {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in (vars(self) | own).items()
            if name not in where_it_runs
            and value not in (None, {}, ())
            and (name != "lat_first" or value)
        }


def described_arguments(documented: object) -> dict[str, str]:
    """What the `Args:` that end a docstring say of each argument."""
    listed = (inspect.getdoc(documented) or "").partition("\nArgs:")[2]
    entries = re.findall(r"\n {4}(\w+): (.*(?:\n {8}.*)*)", listed)
    return {name: " ".join(text.split()) for name, text in entries}


SHARED = dict.fromkeys(Settings.__annotations__, "") | described_arguments(Settings)


def documented(function: Callable[P, R], shared: Mapping[str, str] = SHARED) -> Callable[P, R]:
    """Add to a function's `Args:` the `shared` arguments that it takes."""
    own, taken = described_arguments(function), inspect.signature(function).parameters
    described = {**shared, **own}
    wrap = TextWrapper(100, subsequent_indent=8 * " ", break_on_hyphens=False).fill
    lines = [wrap(f"    {n}: {described[n]}") for n in {**taken, **own} if n in described]
    text = (inspect.getdoc(function) or "").partition("\n\nArgs:")[0]
    function.__doc__ = "\n".join([text, "", "Args:", *lines])
    return function
