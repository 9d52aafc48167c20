"""Known itineraries, simulated or tracked, placed on the timetable."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.errors import InputError
from viatrace.io.tables import Column, Schema, Source, Table, read_table
from viatrace.rail.columns import TRAIN_NAMES
from viatrace.rail.inference.direct.feasible import DirectNetwork
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inputs import completed, result_table
from viatrace.rail.names import match_names
from viatrace.rail.taps.blocks import load_taps
from viatrace.rail.times import seconds

LEGS = Schema(
    "true legs",
    [
        Column("journey_id", "id"),
        Column("train_id", "id", aliases=TRAIN_NAMES),
        Column("leg", "number", required=False),
        Column("board_station", "id", required=False),
        Column("alight_station", "id", required=False),
        Column("board_time", "time", required=False),
        Column("alight_time", "time", required=False),
        Column("wait_s", "number", required=False),
        Column("left_behind", "number", required=False),
    ],
)
# The rank of a true train that is not feasible, and of a train that was not chosen from those.
NOT_FEASIBLE, NO_TRAIN = -1, 0
# With this share of the journeys known, the true loads are too.
COMPLETE_SHARE = 0.99


class Truth(NamedTuple):
    legs: pl.DataFrame
    """In order, with the `board` and `alight` calls where they can be found; times in seconds."""
    ranks: pl.DataFrame
    """`journey_id`, `train_id` and `rank` of each feasible train of a truly direct journey."""
    files: tuple[str, ...]
    tally: dict[str, int]
    complete: bool
    """Whether nearly every journey's itinerary is known, so that loads are too."""


def read_truth(source: Source, problem: Problem) -> Truth:
    timetable = problem.timetable
    table = read_table(
        result_table(source, "legs") or source, LEGS, problem.settings, timetable.zone
    )
    legs = _with_journeys(table, problem)
    legs = legs.sort("journey_id", "leg", "board_time", "row")
    spelled = pl.concat([legs["board_station"], legs["alight_station"]]).drop_nulls().unique()
    known = {name: name for name in timetable.stations["station"]} | problem.journeys.names.station
    station = match_names(spelled, known).station
    first, last = pl.col("journey_id").is_first_distinct(), pl.col("journey_id").is_last_distinct()
    legs = legs.with_columns(
        board_station=pl.col("board_station")
        .replace(station)
        .fill_null(pl.when(first).then("origin")),
        alight_station=pl.col("alight_station")
        .replace(station)
        .fill_null(pl.when(last).then("destination")),
        direct=first & last,
    )
    legs = _with_calls(legs, problem)
    tally = {"scored": legs.height, "not_in_taps": table.frame.height - legs.height}
    complete = legs["journey_id"].n_unique() >= COMPLETE_SHARE * problem.journeys.count
    return Truth(legs, _ranks(problem, legs.filter("direct")), table.files, tally, complete)


def _with_journeys(table: Table, problem: Problem) -> pl.DataFrame:
    """The legs of journeys that are in the taps, with times in seconds on the same clock."""
    frame = completed(table.frame, LEGS).drop_nulls("train_id")
    for name in "board_time", "alight_time":
        if name not in frame or table.dated != problem.dated:  # the timetable's will serve
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(name))
            continue
        if problem.timetable.zone is None:
            frame = frame.with_columns(pl.col(name).dt.replace_time_zone(None))
        frame = frame.with_columns(seconds(name, dated=table.dated))
    ends = (
        pl.scan_ipc(problem.journeys.blocks, glob=False)
        .filter(pl.col("status").ne_missing("duplicate"))
        .select("journey_id", "origin", "destination", "tap_in", "weight")
    )
    legs = frame.join(ends.collect(), on="journey_id")
    if legs.is_empty():
        raise InputError(
            f"{table.name}: none of its journey_id values is in {problem.days.name}. "
            "Give both tables the same journey_id column."
        )
    if (twice := legs.filter(pl.col("row").is_duplicated())).height:
        raise table.error(
            twice["row"][0],
            f"several journeys of {problem.days.name} have this journey_id. Give each its own.",
        )
    trains = problem.timetable.calls["train_id"]
    if not legs["train_id"].is_in(trains.implode()).any():
        raise table.error(
            legs["row"][0],
            f'train "{legs["train_id"][0]}" is not in the train times, and nor is any other. '
            f'Write train ids as they are there, such as "{trains[0]}".',
        )
    return legs


def _with_calls(legs: pl.DataFrame, problem: Problem) -> pl.DataFrame:
    """A leg boards at its train's call nearest the tap-in, and alights on the same run."""
    timetable = problem.timetable
    calls = timetable.calls.select(
        "train_id",
        "run",
        call=pl.int_range(pl.len()),
        station=timetable.platforms["station"][timetable.platform],
        arrives=pl.Series(timetable.service.arrival_s),
        leaves=pl.Series(timetable.service.departure_s),
    )
    leaving = calls[timetable.service.leaving].sort("leaves")
    boarded = legs.with_row_index("place").sort("tap_in").join_asof(
        leaving.select("train_id", "run", "leaves", board="call", board_station="station"),
        left_on="tap_in", right_on="leaves", by=["train_id", "board_station"],
        strategy="nearest", check_sortedness=False,
    )  # fmt: skip
    ridden = boarded.sort("board").join_asof(
        calls.select("run", "arrives", alight="call", alight_station="station"),
        left_on="board", right_on="alight", by=["run", "alight_station"],
        strategy="forward", check_sortedness=False,
    )  # fmt: skip
    return ridden.sort("place").with_columns(
        board_time=pl.coalesce("board_time", "leaves"),
        alight_time=pl.coalesce("alight_time", "arrives"),
    )


def _ranks(problem: Problem, direct: pl.DataFrame) -> pl.DataFrame:
    network, parts = DirectNetwork.of(problem), []
    for block in problem.journeys.blocks:
        ids = pl.read_ipc(block).filter(pl.col("status").is_null())["journey_id"]
        wanted = np.flatnonzero(ids.is_in(direct["journey_id"].implode()))
        trains = network.feasible(load_taps(block).take(wanted))
        columns = (
            ids[wanted[trains.journey[trains.owner]]],
            problem.timetable.calls["train_id"][trains.board],
        )
        parts.append(pl.DataFrame(columns).with_columns(rank=pl.Series(trains.rank + 1)))
    return pl.concat(parts).unique(["journey_id", "train_id"], keep="first")
