"""How many riders each train holds."""

from dataclasses import replace
from numbers import Real
from typing import Any

import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.tables import Column, Schema, Source, files_on_disk, read_table
from viatrace.rail.columns import LINE_NAMES, TRAIN_NAMES
from viatrace.rail.inputs import completed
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
    calls = timetable.calls.with_columns(timetable.of_calls("line"))
    stated = _stated(completed(table.frame, CAPACITIES), calls)
    if not stated.count():
        raise InputError(
            f"{table.name}: names no train or line of the train times. Give `capacity` with "
            f"`train_id` or `line`; the lines are {', '.join(timetable.line_names[:20])}."
        )
    calls = timetable.calls.with_columns(capacity=pl.coalesce(stated, "capacity"))
    return replace(timetable, calls=calls)


def _stated(rows: pl.DataFrame, calls: pl.DataFrame) -> pl.Series:
    """By call: the capacity of its train on its line, or else of its train, or else of its line.

    Each line may number its own trains. One that runs through onto another keeps its capacity.
    """
    rows, own = rows.with_columns(without_placeholders("train_id", "line")), ["train_id", "line"]
    names = match_names(rows["line"].drop_nulls(), {line: line for line in calls["line"].unique()})
    rows = rows.with_columns(pl.col("line").replace(names.station))

    def of_calls(rows: pl.DataFrame, key: list[str]) -> pl.Series:
        last = rows.unique(key, keep="last")
        return calls.select(key).join(last, key, "left", maintain_order="left")["capacity"]

    on_its_line = pl.lit(of_calls(rows, own)).alias("stated")
    stated = pl.coalesce(
        "stated",
        pl.col("stated").max().over("run", "train_id"),
        of_calls(
            rows.join(calls.select(own).unique(), own, "anti", maintain_order="left"), ["train_id"]
        ),
        of_calls(rows.filter(pl.col("train_id").is_null()), ["line"]),
    )
    return calls.with_columns(on_its_line).select(stated).to_series()
