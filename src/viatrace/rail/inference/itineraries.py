"""Every block assigned, and written as its rows of the `journeys` and `legs` tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.io.scratch import whole
from viatrace.parallel import map_partitions
from viatrace.rail.inference.assignment import (
    ASSIGNED,
    BOARDED,
    FLOWS,
    STATUSES,
    WAIT_S,
    Assigner,
    FittedMethod,
    Itineraries,
)
from viatrace.rail.inference.present.riders import OpenRiders
from viatrace.rail.inference.problem import Problem
from viatrace.rail.taps.blocks import CARRIED, load_taps
from viatrace.rail.taps.pairing import OPEN_STATUSES
from viatrace.rail.times import QUARTER_S, as_time
from viatrace.rail.timetable.arrays import Timetable, retimed

EVENTS = ("tap_in", "platform_time", "board_time", "alight_time", "tap_out")
STATES = ("access_s", "wait_s", "ride_s", "transfer_s", "egress_s")
_TABLES = ("journeys", "legs", "arrivals")


class Assigned(NamedTuple):
    journeys: pl.LazyFrame
    legs: pl.LazyFrame
    flows: Floats  # [call, FLOWS]
    riders: Floats  # by route
    arrivals: pl.DataFrame  # by `platform` and `period` of reaching it: `arrivals` and `waited_s`
    parts: list[Path]  # by block: the folder of its tables


@dataclass(frozen=True, eq=False)
class _BlockJob:
    assigner: Assigner
    timetable: Timetable
    arrival_s: Floats
    departure_s: Floats
    gate_s: Floats
    trust: Floats
    route_number: Ints
    folder: Path
    seed: int


def _job(problem: Problem, fitted: FittedMethod, method: str) -> _BlockJob:
    timetable, routes = fitted.timetable, problem.routes
    service = retimed(timetable.service, fitted.shift_s)
    folder = problem.scratch.path / method
    folder.mkdir(exist_ok=True)
    return _BlockJob(
        fitted.assigner,
        timetable,
        service.arrival_s,
        service.departure_s,
        np.zeros(timetable.stations.height) if fitted.gate_s is None else fitted.gate_s,
        np.ones(timetable.calls.height) if fitted.trust is None else fitted.trust,
        routes.number,
        folder,
        problem.settings.seed,
    )


def assign_all(problem: Problem, fitted: FittedMethod, method: str) -> Assigned:
    """Apply a fitted method to each block that an earlier, interrupted run has not finished."""
    job = _job(problem, fitted, method)
    flows = np.zeros((fitted.timetable.calls.height, len(FLOWS)))
    riders = np.zeros(len(problem.routes.cost_s))
    blocks = list(enumerate(problem.journeys.blocks))
    parts = list(map_partitions(_assign_block, job, blocks, problem.settings, "Assigning trains"))
    for part in parts:
        with np.load(part / "sums.npz") as sums:
            flows[sums["calls"]] += sums["flows"]
            riders[sums["routes"]] += sums["riders"]
    journeys, legs, arrivals = (
        pl.scan_parquet([p / f"{name}.parquet" for p in parts], glob=False) for name in _TABLES
    )
    return Assigned(journeys, legs, flows, riders, _summed(arrivals.collect()), parts)


def with_open(
    problem: Problem, fitted: FittedMethod, assigned: Assigned, riders: OpenRiders
) -> Assigned:
    """Add the open journeys' riders, and give each its likeliest destination and trains."""
    job, guesses = _job(problem, fitted, "open"), riders.onward.likeliest(riders.journeys)
    stations, first, parts = problem.timetable.stations["station"], 0, list[list[Path]]()
    is_open = pl.col("status").is_in(OPEN_STATUSES)
    for block, part in zip(problem.journeys.blocks, assigned.parts, strict=True):
        rows = pl.read_ipc(block).filter(is_open)
        own, first = slice(first, first + rows.height), first + rows.height
        end = pl.Series(guesses.destination[own]).replace(-1, None)
        rows = rows.with_columns(destination=stations[end], status=pl.lit(None, pl.String))
        journeys, legs, _ = _tables(job, rows, guesses.itineraries.take(own))
        likely = pl.lit(pl.Series(guesses.probability[own]))
        likely = pl.when(pl.col("destination").is_not_null()).then(likely)
        journeys = journeys.insert_column(3, likely.alias("destination_probability"))
        if problem.days.exits:
            statuses = np.where(riders.travelling[own] < 0.5, "missing_exit", "travelling")
            journeys = journeys.with_columns(status=pl.Series(statuses, dtype=pl.String))
        others = pl.read_parquet(part / "journeys.parquet", glob=False).filter(~is_open)
        journeys = pl.concat([others, journeys], how="diagonal").select(journeys.columns)
        journeys = journeys.sort("tap_in", nulls_last=True, maintain_order=True)
        parts.append([job.folder / f"{block.stem}_{name}.parquet" for name in _TABLES[:2]])
        for table, file in zip((journeys, legs), parts[-1], strict=True):
            table.write_parquet(file, compression="lz4")
    more = [pl.scan_parquet(list(files), glob=False) for files in zip(*parts, strict=True)]
    flows = riders.totals.flows
    there_s = job.departure_s - flows[:, WAIT_S] / flows[:, BOARDED].clip(1e-9)
    arrivals = _arrivals(job.timetable.platform, there_s, flows[:, BOARDED], flows[:, WAIT_S])
    return Assigned(
        more[0],
        pl.concat([assigned.legs, more[1]]),
        assigned.flows + flows,
        assigned.riders + riders.totals.routes,
        _summed(pl.concat([assigned.arrivals, arrivals.filter(pl.col("arrivals") > 1e-6)])),
        assigned.parts,
    )


def _assign_block(job: _BlockJob, task: tuple[int, Path]) -> Path:
    number, block = task
    done = job.folder / block.stem
    if done.is_dir():
        return done
    found, first_call, flows, riders = job.assigner.assign(
        load_taps(block), job.seed * 1_000_003 + number
    )
    tables = _tables(job, pl.read_ipc(block), found)
    calls, routes = np.flatnonzero(flows.any(axis=1)), np.flatnonzero(riders)
    with whole(done) as draft:
        draft.mkdir()
        for name, table in zip(_TABLES, tables, strict=True):
            table.write_parquet(draft / f"{name}.parquet", compression="lz4")
        np.savez(
            draft / "sums.npz",
            calls=first_call + calls,
            flows=flows[calls],
            routes=routes,
            riders=riders[routes],
        )
    return done


class _LegTimes(NamedTuple):
    """[journey, leg]. Legs that do not exist repeat the last time, and so last no time."""

    there_s: Floats  # at the platform
    board_s: Floats
    alight_s: Floats


def _tables(job: _BlockJob, block: pl.DataFrame, found: Itineraries) -> tuple[pl.DataFrame, ...]:
    """A block's part of each of `_TABLES`. `found` is for its journeys that have no status."""
    gate_s = pl.lit(pl.Series(job.gate_s))
    block = block.with_row_index("place").with_columns(
        tap_in=pl.col("tap_in") + gate_s.gather("start").fill_null(0),
        tap_out=pl.col("tap_out") + gate_s.gather("end").fill_null(0),
    )
    tried = block.filter(pl.col("status").is_null())
    status = tried.select("place", outcome=pl.Series(STATUSES).gather(found.status))
    rows = np.flatnonzero(found.status == ASSIGNED)
    assigned, found = tried[rows], found.take(rows)
    times = _leg_times(job, assigned, found)
    results = _journey_results(job, assigned, found, times)
    journeys = (
        block.join(status, on="place", how="left", maintain_order="left")
        .join(results, on="place", how="left", maintain_order="left")
        .select(
            "journey_id", "origin", "destination", pl.coalesce("status", "outcome"), "probability",
            as_time(pl.col(EVENTS), job.timetable.zone), pl.col(STATES).round(3),
            "legs", "route", "left_behind", "feasible_trains", "train_rank", "weight", CARRIED,
        )
    )  # fmt: skip
    ridden = found.board >= 0
    weight, there_s = assigned["weight"].to_numpy()[np.nonzero(ridden)[0]], times.there_s[ridden]
    platform, waited_s = (
        job.timetable.platform[found.board[ridden]],
        times.board_s[ridden] - there_s,
    )
    arrivals = _summed(_arrivals(platform, there_s, weight, weight * waited_s))
    return journeys, _leg_table(job, assigned, found, times), arrivals


def _leg_times(job: _BlockJob, journeys: pl.DataFrame, found: Itineraries) -> _LegTimes:
    """In order and between the taps, whatever the noise."""
    leaves_s, ridden = job.departure_s[found.board], found.board >= 0
    times = np.stack(
        [(leaves_s - found.wait_s).round(1), leaves_s, job.arrival_s[found.alight]], axis=2
    )
    times = np.where(ridden[:, :, None], times, -np.inf).reshape(-1, 3 * ridden.shape[1])
    tap_in, tap_out = (journeys[name].to_numpy()[:, None] for name in ("tap_in", "tap_out"))
    times = np.fmin(np.maximum.accumulate(np.maximum(times, tap_in), axis=1), tap_out)
    return _LegTimes._make(times[:, k::3] for k in range(3))


def _journey_results(
    job: _BlockJob, journeys: pl.DataFrame, found: Itineraries, times: _LegTimes
) -> pl.DataFrame:
    (there_s, board_s, alight_s), ridden = times, found.board >= 0
    trust = np.where(ridden, job.trust[found.alight], 1).prod(axis=1)
    nominal = (ridden & ~job.timetable.calls["exact"].to_numpy()[found.board]).any(axis=1)
    probability = pl.Series(found.probability.clip(0, 1) * trust).set(pl.Series(nominal), None)
    tap_in, tap_out = (journeys[name].to_numpy() for name in ("tap_in", "tap_out"))
    return pl.DataFrame(
        {
            "place": journeys["place"],
            "platform_time": there_s[:, 0],
            "board_time": board_s[:, 0],
            "alight_time": alight_s[:, -1],
            "access_s": there_s[:, 0] - tap_in,
            "wait_s": (board_s - there_s).sum(axis=1),
            "ride_s": (alight_s - board_s).sum(axis=1),
            "transfer_s": (there_s[:, 1:] - alight_s[:, :-1]).sum(axis=1),
            "egress_s": pl.Series(tap_out - alight_s[:, -1], nan_to_null=True),
            "probability": probability,
            "legs": ridden.sum(axis=1, dtype=np.int8),
            "route": job.route_number[found.route].astype(np.int8),
            "left_behind": found.missed.sum(axis=1),
            "feasible_trains": found.feasible,
            "train_rank": found.rank,
        }
    )


def _leg_table(
    job: _BlockJob, journeys: pl.DataFrame, found: Itineraries, times: _LegTimes
) -> pl.DataFrame:
    """A train that is known only by its headway has no id or probability."""
    ridden, timetable = found.board >= 0, job.timetable
    (journey, leg), board, alight = np.nonzero(ridden), found.board[ridden], found.alight[ridden]
    there_s, board_s, alight_s = (pl.lit(pl.Series(each[ridden])) for each in times)
    probability = found.on_train[ridden].clip(0, 1) * job.trust[alight]
    exact = timetable.calls["exact"][board]
    return timetable.describe_rides(board, alight).select(
        journeys["journey_id"][journey],
        pl.Series("leg", leg, pl.Int32),
        pl.when(exact).then("train_id"),
        pl.exclude("train_id"),
        *[journeys["crossing"][journey]] if "crossing" in journeys else [],
        board_time=as_time(board_s, timetable.zone),
        alight_time=as_time(alight_s, timetable.zone),
        wait_s=(board_s - there_s).round(3),
        left_behind=pl.Series(found.missed[ridden]),
        probability=pl.when(exact).then(pl.Series(probability)),
        tipped_out=pl.Series(found.tipped_out[journey] == leg),
    )


def _arrivals(platform: Ints, there_s: Floats, riders: Floats, waited_s: Floats) -> pl.DataFrame:
    period = there_s // QUARTER_S * QUARTER_S
    return pl.DataFrame(
        {"platform": platform, "period": period, "arrivals": riders, "waited_s": waited_s}
    )


def _summed(arrivals: pl.DataFrame) -> pl.DataFrame:
    return arrivals.group_by("platform", "period", maintain_order=True).sum()
