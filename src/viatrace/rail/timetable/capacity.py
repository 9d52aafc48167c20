"""How many riders each train holds."""

from dataclasses import replace
from numbers import Real
from typing import Any

import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.tables import Column, Schema, Source, files_on_disk, read_table
from viatrace.rail.columns import LINE_NAMES, TRAIN_NAMES
from viatrace.rail.names import match_names, without_placeholders
from viatrace.rail.timetable.arrays import Timetable
from viatrace.settings import Settings

CAPACITIES = Schema(
    "capacity",
    [
        Column("capacity", "number", aliases=["定员"]),
        Column("train_id", "id", False, TRAIN_NAMES),
        Column("line", "id", False, LINE_NAMES),
    ],
)


def capacity_record(capacity: float | Source | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a summary holds of it: among the settings if a number, else among the inputs."""
    if isinstance(capacity, Real):
        return {"capacity": float(capacity)}, {}
    return {}, {} if capacity is None else {"capacity": files_on_disk(capacity)}


def with_capacity(
    timetable: Timetable, capacity: float | Source | None, settings: Settings
) -> Timetable:
    """Set every train's capacity to a number, or from a table by `train_id` or `line`."""
    if capacity is None:
        return timetable
    if isinstance(capacity, float | Real):
        if not 0 < (size := float(capacity)) < float("inf"):
            raise InputError(
                f"{option('capacity')} must be a number of riders above 0, not {size:g}."
            )
        return replace(timetable, calls=timetable.calls.with_columns(capacity=size))
    table = read_table(capacity, CAPACITIES, settings)
    if (bad := table.frame.filter(pl.col("capacity").fill_null(0) <= 0)).height:
        raise table.error(bad["row"][0], "capacity must be a number above 0.")
    keys = {"train_id": timetable.calls["train_id"], "line": timetable.of_calls("line")}
    rows, given = table.frame, []
    for name in [name for name in keys if name in rows]:
        rows = rows.with_columns(without_placeholders(name))
        riders = dict(rows.select(name, "capacity").drop_nulls().iter_rows())
        if name == "line":
            lines = match_names(riders, {line: line for line in timetable.line_names}).station
            riders = {line: riders[spelled] for spelled, line in lines.items()}
        given.append(keys[name].replace_strict(riders, default=None, return_dtype=pl.Float64))
        rows = rows.filter(pl.col(name).is_null())
    if not any(column.count() for column in given):
        raise InputError(
            f"{table.name}: names no train or line of the train times. Give `capacity` with "
            f"`train_id` or `line`; the lines are {', '.join(timetable.line_names[:20])}."
        )
    calls = timetable.calls.with_columns(capacity=pl.coalesce(*given, "capacity"))
    return replace(timetable, calls=calls)
