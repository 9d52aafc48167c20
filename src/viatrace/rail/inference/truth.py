"""Known itineraries, simulated or tracked, placed on the timetable."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.errors import InputError
from viatrace.io.tables import Column, Schema, Source, Table, read_table, result_table
from viatrace.rail.columns import TRAIN_NAMES
from viatrace.rail.inference.assignment import FittedMethod
from viatrace.rail.inference.direct.feasible import DirectNetwork
from viatrace.rail.inference.problem import Problem
from viatrace.rail.inputs import completed
from viatrace.rail.names import match_names
from viatrace.rail.taps.blocks import load_taps
from viatrace.rail.times import seconds
from viatrace.rail.timetable.arrays import retimed

LEGS = Schema(
    "true legs",
    [
        Column("journey_id", "id"),
        Column("train_id", "id", aliases=TRAIN_NAMES),
        Column("leg", "number", required=False),
        Column("line", "id", required=False),
        Column("board_station", "id", required=False),
        Column("alight_station", "id", required=False),
        Column("board_time", "time", required=False),
        Column("alight_time", "time", required=False),
        Column("entry_time", "time", required=False),
        Column("exit_time", "time", required=False),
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
    """In order, with times in seconds where they are given."""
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
    tally = {"scored": legs.height, "not_in_taps": table.frame.height - legs.height}
    count = problem.journeys.count + problem.journeys.open * (not problem.days.exits)
    complete = legs["journey_id"].n_unique() >= COMPLETE_SHARE * count
    return Truth(legs, _ranks(problem, legs.filter("direct")), table.files, tally, complete)


def _with_journeys(table: Table, problem: Problem) -> pl.DataFrame:
    """The legs of journeys that are in the taps, with times in seconds on the same clock."""
    frame = completed(table.frame, LEGS).drop_nulls("train_id")
    for name in "board_time", "alight_time", "entry_time", "exit_time":
        if name not in frame or table.dated != problem.dated:  # the timetable's will serve
            frame = frame.with_columns(pl.lit(None, pl.Float64).alias(name))
            continue
        if problem.timetable.zone is None:
            frame = frame.with_columns(pl.col(name).dt.replace_time_zone(None))
        frame = frame.with_columns(seconds(name, dated=table.dated))
    ends = (
        pl.scan_ipc(problem.journeys.blocks, glob=False)
        .filter(pl.col("status").ne_missing("duplicate"))
        .select("journey_id", "origin", "destination", "tap_in", "tap_out", "weight")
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
    if not (legs["train_id"].is_in(trains.implode()).any() or legs["alight_time"].count()):
        raise table.error(
            legs["row"][0],
            f'train "{legs["train_id"][0]}" is not in the train times, and nor is any other. '
            f'Write train ids as they are there, such as "{trains[0]}".',
        )
    return legs


def place_legs(legs: pl.DataFrame, fitted: FittedMethod, *, by_time: bool = False) -> pl.DataFrame:
    """With the `board` and `alight` calls among a method's trains, where they can be found.

    A leg's train is known by its id. If it was recovered, or always `by_time`, it is the one that
    arrives nearest the leg's `alight_time`, on its line if known, and `train_id` becomes its id.
    """
    timetable, changes = fitted.timetable, fitted.changes
    service = retimed(timetable.service, fitted.shift_s)
    calls = timetable.calls.select(
        "train_id",
        "run",
        "alights",
        timetable.of_calls("line"),
        call=pl.int_range(pl.len()),
        station=timetable.of_calls("station"),
        arrives=pl.Series(service.arrival_s),
        leaves=pl.Series(service.departure_s),
    )
    leaving = calls[service.leaving].sort("leaves")
    leaving = leaving.select(
        "train_id", "run", "line", "leaves", board="call", board_station="station"
    )
    arriving = calls.filter("alights").select(
        "run", "arrives", alight="call", alight_station="station"
    )
    ends = ["board_station", "alight_station"]
    lined = legs["line"].is_in(calls["line"].implode()).fill_null(False).all()

    def ridden(boarded: pl.DataFrame) -> pl.DataFrame:
        return boarded.sort("board").join_asof(
            arriving,
            left_on="board", right_on="alight", by=["run", "alight_station"],
            strategy="forward", check_sortedness=False,
        )  # fmt: skip

    as_given = (pl.col("change") != "repaired").not_().fill_null(True).all().over("train_id")
    named = pl.col("train_id").is_in(changes.filter(as_given)["train_id"].implode()) & (not by_time)
    named |= pl.any_horizontal(pl.col("alight_time", *ends).is_null())
    legs = legs.with_row_index("place")
    by_id = legs.filter(named).sort("tap_in").join_asof(
        leaving.drop("line"), left_on="tap_in", right_on="leaves", by=["train_id", "board_station"],
        strategy="nearest", check_sortedness=False,
    )  # fmt: skip
    timed = legs.filter(~named).drop("train_id").sort("alight_time")
    rides = ridden(timed.select(ends).unique().join(leaving, "board_station")).drop_nulls("alight")
    rides = rides.filter(pl.col("board") == pl.col("board").max().over("alight", "board_station"))
    nearest = timed.join_asof(
        rides.sort("arrives"), left_on="alight_time", right_on="arrives",
        by=ends + ["line"] * lined,
        strategy="nearest", check_sortedness=False,
    )  # fmt: skip
    return (
        pl.concat([ridden(by_id), nearest], how="diagonal")
        .sort("place")
        .with_columns(
            board_time=pl.coalesce("board_time", "leaves"),
            alight_time=pl.coalesce("alight_time", "arrives"),
        )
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
