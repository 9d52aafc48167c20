"""How the trains really run: with ordinary delays, disruptions, and the queues behind those."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.tables import Table
from viatrace.rail.simulation.disruptions import struck_calls
from viatrace.rail.timetable.arrays import Timetable, retimed, with_calls

# How much of a train's ordinary delay it still has at its next call.
DELAY_MEMORY = 0.97
# Unless they are planned closer, trains leave a platform this far apart, and one arrives this long
# after another has left.
MIN_HEADWAY_S, CLEARING_S = 90, 45
# A late train makes up this share of its running time.
RECOVERY = 0.05
# A bunching train falls back to the one behind over this many calls.
BUNCHING_CALLS = 4
# Taken as the gap behind the last train of a day.
MAX_GAP_S = 1_200


class Running(NamedTuple):
    timetable: Timetable
    """As riders see it: a train that will turn short still shows its later calls."""
    turns_short: Flags  # by call
    made: Flags  # by call: whether the train stopped there
    logged: Flags  # by call
    struck: pl.DataFrame
    """Each disruption's `row` and `kind`, and the `train_id`, `station` and time `due_s` struck."""


def run_service(
    planned: Timetable, disruptions: Table | None, delay_s: float, rng: np.random.Generator
) -> Running:
    """Trains stray from their times by about `delay_s`, and then the disruptions strike."""
    timetable = replace(planned, service=retimed(planned.service, _delays(planned, delay_s, rng)))
    due_s = pl.Series(planned.service.departure_s)
    if disruptions is None or disruptions.frame.is_empty():
        everywhere = np.ones(len(due_s), bool)
        return Running(timetable, ~everywhere, everywhere, everywhere, pl.DataFrame())
    struck = []
    rows = disruptions.frame.sort(pl.col("kind") != "extra", "row")  # others may strike those
    calls = timetable.timed_calls().with_columns(due_s=due_s)
    marks: dict[str, list[Ints]] = {}
    late: list[tuple[Ints, Floats]] = []
    for row in rows.iter_rows(named=True):
        kind, hit = row["kind"], struck_calls(disruptions, row, timetable, calls["due_s"])
        at = hit["at"].to_numpy()
        if kind == "extra":
            timetable, calls, at = _with_extra_trains(timetable, calls, at)
        elif kind == "hold":
            early_s = (calls["due_s"] - calls["departure"]).to_numpy()[at]
            late.append((at, hit["left_s"].to_numpy() + early_s))
        elif kind == "bunch":
            at = hit.filter(pl.int_range(pl.len()).over("platform") % 2 == 0)["at"].to_numpy()
            late += _falling_back(timetable, at)
        marks.setdefault(kind, []).append(at)
        station = timetable.of_calls("station")[at]
        described = pl.lit(row["row"]).alias("row"), pl.lit(kind).alias("kind"), "train_id"
        struck.append(calls[at].select(*described, station, "due_s"))

    def marked(kind: str) -> pl.Expr:
        return pl.int_range(pl.len()).is_in(np.concatenate(marks.get(kind, [[]])).astype(np.int64))

    late_s = np.zeros(calls.height)
    for at, by_s in late:
        np.maximum.at(late_s, at, by_s)
    calls = calls.with_columns(
        **{kind: marked(kind) for kind in ("cancel", "short_turn", "skip", "unlogged")},
        late_s=late_s,
    )
    return _disrupted(timetable, calls)._replace(struck=pl.concat(struck).sort("row", "due_s"))


def _disrupted(timetable: Timetable, calls: pl.DataFrame) -> Running:
    """Run calls that are marked with what strikes them."""
    turns = pl.col("short_turn") & ~pl.col("skip")
    turned = turns.cum_sum().over("trip")
    calls = (
        calls.with_columns(pl.col("cancel", "unlogged").any().over("trip"))
        .with_columns(run=pl.struct("run", "cancel").rle_id())
        .filter(~pl.col("cancel"))
        .with_columns(reached=turned - turns == 0, short_turn=turns & (turned == 1))
        .with_columns(made=pl.col("reached") & ~pl.col("skip"))
    )
    reached = calls["reached"].to_numpy()
    delay_s = np.zeros((2, calls.height))
    delay_s[:, reached] = _knock_on(timetable, calls.filter("reached"))
    calls = calls.with_columns(
        pl.col("arrival") + delay_s[0],
        pl.col("departure") + delay_s[1],
        pl.col("boards") & pl.col("made") & ~pl.col("short_turn"),
        pl.col("alights") & ~pl.col("skip"),
    )
    turns_short, made, unlogged = (calls[c].to_numpy() for c in ("short_turn", "made", "unlogged"))
    return Running(with_calls(timetable, calls), turns_short, made, made & ~unlogged, calls.clear())


def _knock_on(timetable: Timetable, calls: pl.DataFrame) -> Floats:
    """[(arrival, departure), call]: the delay, where each call leaves at least `late_s` late.

    An event passes its delay on to those that must follow it, less the slack between them. So the
    delays are shortest paths over the slacks.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    count, late_s, run = calls.height, calls["late_s"].to_numpy(), calls["run"].to_numpy()
    time_s = np.append(calls["arrival"], calls["departure"])  # by event
    track = timetable.platforms["track"].to_numpy()[calls["platform"].to_numpy()]
    goes_on = np.append(run[1:] == run[:-1], False)
    goes_on &= ~calls["short_turn"].to_numpy()
    order = np.lexsort((time_s[count:], track))
    behind = (np.diff(track[order]) == 0) & ~((np.diff(order) == 1) & goes_on[order[:-1]])
    leader, follower = order[:-1][behind], order[1:][behind]
    every, moving, both = np.arange(count), np.flatnonzero(goes_on), goes_on[leader]
    hop_s = time_s[1 : count + 1] - time_s[count:]
    rules = [  # from one event to another, and the least time between them
        (every, count + every, np.inf),
        (count + moving, moving + 1, (1 - RECOVERY) * hop_s[moving]),
        (count + leader, follower, CLEARING_S),
        (count + leader, count + follower, MIN_HEADWAY_S),
        # A train waits at its platform while the one ahead is held up short of the next.
        (leader[both] + 1, count + follower[both], MIN_HEADWAY_S - hop_s[leader[both]]),
    ]
    edges = [(a, b, (time_s[b] - time_s[a] - least_s).clip(0)) for a, b, least_s in rules]
    source, late, worst_s = 2 * count, np.flatnonzero(late_s > 0), late_s.max(initial=0)
    edges.append((np.full(len(late), source), count + late, worst_s - late_s[late]))
    start, end, slack_s = (np.concatenate(column) for column in zip(*edges, strict=True))
    graph = coo_array((slack_s, (start.astype(np.int32), end.astype(np.int32))), (source + 1,) * 2)
    lost_s = dijkstra(graph.tocsr(), indices=source, limit=worst_s)[:source]
    return np.round(worst_s - lost_s).clip(0).reshape(2, count)


def _gaps_behind(timetable: Timetable, at: Ints) -> Floats:
    """How long after each call the next train leaves its platform."""
    calls = timetable.timed_calls().with_row_index("at").filter("boards").sort("departure")
    gap_s = (-pl.col("departure").diff(-1)).over("platform").fill_null(MAX_GAP_S)
    gaps = calls.select("at", gap_s.clip(upper_bound=MAX_GAP_S)).sort("at")
    return gaps["departure"].to_numpy()[np.searchsorted(gaps["at"].to_numpy(), at)]


def _falling_back(timetable: Timetable, at: Ints) -> list[tuple[Ints, Floats]]:
    """Delays that grow from call to call, until the train behind has caught up."""
    trip, room_s = timetable.calls["trip"].to_numpy(), _gaps_behind(timetable, at) - MIN_HEADWAY_S
    delays = []
    for step in range(np.bincount(trip).max()):
        going = trip.take(at + step, mode="wrap") == trip[at]
        delays.append((at[going] + step, room_s[going] * min(1, (step + 1) / BUNCHING_CALLS)))
    return delays


def _with_extra_trains(
    timetable: Timetable, calls: pl.DataFrame, at: Ints
) -> tuple[Timetable, pl.DataFrame, Ints]:
    """Copy the trip of each call, halfway to the train behind. Also returns the calls' copies."""
    copied = calls[at].select("trip", struck="call", shift_s=_gaps_behind(timetable, at) // 2)
    extra = calls.join(copied.unique("trip", keep="first"), on="trip", maintain_order="left")
    number = pl.col("trip").rle_id() + 1
    extra = extra.with_columns(
        pl.col("arrival", "departure", "due_s") + pl.col("shift_s"),
        pl.col("train_id") + "+",
        trip=number + calls["trip"].max(),
        run=number + calls["run"].max(),
    )
    copies = calls.height + np.flatnonzero(extra["call"] == extra["struck"])
    calls = pl.concat([calls, extra.select(calls.columns)], how="vertical_relaxed")
    timetable = with_calls(timetable, calls)
    return timetable, timetable.timed_calls().with_columns(calls["due_s"]), copies


def _delays(timetable: Timetable, sd_s: float, rng: np.random.Generator) -> Floats:
    """By call: a delay that drifts along each run, and never makes time run backwards."""
    if not sd_s:
        return np.zeros(timetable.calls.height)
    from scipy.signal import lfilter

    service, start, run = timetable.service, timetable.run_start, timetable.run
    noise = rng.normal(0, sd_s * np.sqrt(1 - DELAY_MEMORY**2), len(run))
    drift = lfilter([1], [1, -DELAY_MEMORY], noise)
    fresh = rng.normal(0, sd_s, len(start) - 1) - drift[start[:-1]]
    delay_s = drift + fresh[run] * DELAY_MEMORY ** (np.arange(len(run)) - start[run])
    # No train makes up more than half of a hop's running time.
    slack_s = np.cumsum(
        np.maximum(service.arrival_s - np.roll(service.departure_s, 1), 0).clip(max=600) // 2
    )
    ahead = pl.DataFrame({"run": run, "s": delay_s.round() + slack_s})
    return ahead.select(pl.col("s").cum_max().over("run")).to_numpy()[:, 0] - slack_s
