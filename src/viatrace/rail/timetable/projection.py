"""Trains from now on: those that are running carry on as late as they are, and the rest as planned.

Each running train follows a template, which is a trip of the plan. With no plan, the templates are
today's own finished trips, and new trains start at the latest headways.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.rail.names import match_names
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.calls import following
from viatrace.rail.timetable.layout import orient
from viatrace.rail.timetable.repair import repair
from viatrace.rail.timetable.source import ROWS, WANDER_S, Trains, as_rows
from viatrace.rail.timetable.through import join_trips

# Trips are laid out that start within this time.
AHEAD_S = 2 * HOUR_S
# A plan's trip of the same id is the train's own if its times are within this.
SAME_TRIP_S = 1_800
# A train this much overdue at its next call was withdrawn; at its first, cancelled.
WITHDRAWN_S, CANCELLED_S = 2_400, 300
# One that is overdue stays for this share as long again, and for these seconds at most.
STILL_HELD, MAX_STILL_HELD_S = 0.5, 300
# A train leaves a platform no sooner than this after another of its line.
MIN_HEADWAY_S = 75
# Delays are passed from train to train, and on along each, so many times at most.
MAX_KNOCKS = 12
# With no plan, the headway is the median of so many, and service has ended after so many more.
RECENT_HEADWAYS, ENDED_HEADWAYS = 5, 3
# A trip that has not ended is still a template for calls this long before its last.
ENOUGH_AHEAD_S = 2_400
# A logged stand or hop that is this much longer than usual was a hold, which no template repeats.
HELD_S = 60
# A log ends with the taps if a spell of this length, so long after them, has under this share of
# the calls of the spell before their end.
SPELL_S, AFTER_S, ENDED_SHARE = 600, 1_500, 0.8
# A normal variable's deviation is this many times its mean distance; none counts for more seconds.
SD_PER_MEAN, MAX_STRAY_S = 1.25, 120
_TRAIN = ["day", "series", "train_id"]
_HOP = ["before", "station"]


def seen_by(rows: pl.DataFrame, now_s: float) -> pl.DataFrame:
    """A log's `ROWS` as they stood at a time. A train at a platform has no departure yet."""
    arrival, departure = pl.col("arrival"), pl.col("departure")
    # A call with no time lies between two that have, or is one that the train passed.
    time = pl.coalesce(arrival, departure).backward_fill().over(_TRAIN, order_by="sequence")
    seen = rows.filter(time <= now_s)
    return seen.with_columns(
        departure=pl.when(departure <= now_s).then(departure).otherwise(arrival)
    )


def templates(plan: pl.DataFrame) -> pl.DataFrame:
    """A plan's `ROWS` as calls in order, with their `trip` and `run`."""
    calls = join_trips(orient(repair(plan, None, logged=False)[0])[0])[0]
    return _described(calls.filter(~pl.col("portion")))


def _described(calls: pl.DataFrame) -> pl.DataFrame:
    return calls.select(
        *ROWS, "trip", "run",
        before=following("station", -1), onward=following("station"),
    ).with_row_index("place")  # fmt: skip


def without_holds(trips: pl.DataFrame) -> pl.DataFrame:
    """Templates that were logged, with the usual time wherever a train was held."""

    def lost_s(took_s: pl.Expr, *place: str) -> pl.Series:
        usual_s = pl.col("s").quantile(0.5, "lower").over("line", *place)
        over_s = trips.with_columns(s=took_s).select(pl.col("s") - usual_s).to_series().fill_null(0)
        return over_s * (over_s > HELD_S)

    arrival, departure = pl.col("arrival"), pl.col("departure")
    stood_s = lost_s(departure - arrival, "station", "onward")
    trips = trips.with_columns(late_s=stood_s + lost_s(arrival - following("departure", -1), *_HOP))
    late_s = pl.col("late_s").cum_sum().over("trip")
    return trips.with_columns(arrival - late_s + stood_s, departure - late_s).drop("late_s")


def named_as(plan: Trains, trains: Trains, rows: pl.DataFrame) -> pl.DataFrame:
    """A plan's rows, with the stations' names that the train times have."""
    known = {name: trains.merged.get(name, name) for name in trains.known} | trains.aliases
    names = match_names(rows["station"].unique().sort(), known).station
    others = {s: trains.known[alias] for alias, s in plan.aliases.items() if alias in trains.known}
    return rows.with_columns(pl.col("station").replace(others | names))


def projected(
    trains: Trains,
    seen: pl.DataFrame,
    plan: pl.DataFrame | None,
    now_s: float,
    ahead_s: float,
) -> Trains:
    """Trains of the rows `seen`, and of what should follow them. `plan` is from `templates`."""
    recent = seen.filter((pl.col("departure") > now_s - 3 * AHEAD_S).fill_null(True))
    calls = _described(repair(recent, None, logged=False)[0].with_columns(run="trip"))
    pattern = without_holds(_finished(calls, now_s)) if plan is None else plan
    if pattern.is_empty():
        return trains.holding(seen)
    last = _with_templates(calls, pattern, now_s, planned=plan is not None)
    running = _running(calls, last, pattern, now_s)
    if plan is None:
        starting, wander_s = _repeated(calls, pattern, now_s, ahead_s), WANDER_S
    else:
        starting = _starting(calls, last, running, plan, now_s, ahead_s)
        wander_s = _wander(calls, plan, now_s)
    future = _in_turn(pl.concat([running, starting], how="diagonal_relaxed"))
    usual = calls.group_by("line").agg(usual=pl.col("capacity").drop_nulls().mode().min())
    future = future.join(usual, "line", "left", maintain_order="left").with_columns(
        pl.coalesce("capacity", "usual"), row=-1 - pl.int_range(pl.len()), repaired=False
    )
    if seen.height and not seen["line"].count():  # they are named later, all at once
        future = future.with_columns(line=None)
    # A train that stands at a platform has its row already, which lacks only the departure.
    call, stands = [*_TRAIN, "station", "arrival"], pl.col("came_s").is_not_null()
    leaving = future.filter(stands).select(*call, leaves="departure").unique(call)
    mended = seen.join(leaving, call, "left", nulls_equal=True, maintain_order="left")
    mended = mended.with_columns(departure=pl.coalesce("leaves", "departure")).drop("leaves")
    rows = pl.concat([mended, as_rows(future.filter(~stands))])
    return replace(
        trains.holding(rows),
        projected_from_s=max(now_s, seen.select(pl.max("departure")).item() or now_s),
        wander_s=wander_s,
    )


def _finished(calls: pl.DataFrame, now_s: float) -> pl.DataFrame:
    """Today's calls that may stand in for a plan: those of trips that have gone far enough."""
    way = ["line", *_HOP]
    ends = pl.col("onward").is_null().all().over(way)
    silent = pl.col("departure").last().over("trip") < now_s - WITHDRAWN_S
    done = calls.with_columns(ends=ends, twice=pl.len().over(way) > 1)
    furthest = (pl.col("ends") & pl.col("twice")).last().over("trip")
    far = pl.col("departure").last().over("trip") - pl.col("departure") > ENOUGH_AHEAD_S
    return done.with_columns(usable=furthest | silent | far).drop("ends", "twice")


def _with_templates(
    calls: pl.DataFrame, pattern: pl.DataFrame, now_s: float, *, planned: bool
) -> pl.DataFrame:
    """Each recent trip's last call, with the place of the call that it is `like`."""
    last = calls.filter(pl.col("onward").is_null(), pl.col("departure") > now_s - 2 * HOUR_S)
    usable = pattern.filter("usable") if "usable" in pattern else pattern
    offered = usable.select("train_id", "line", *_HOP, like="place", due="arrival").sort("due")
    last, found = last.sort("arrival", "place"), []
    ids = ["train_id", *["line"] * (pattern["series"] == pattern["line"]).any()]
    for keys in [ids] * planned + [["line"], []]:
        keys = [*keys, "station"] if "train_id" in keys else [*keys, *_HOP]
        sides = (
            side.select(*keys, *own).with_columns(pl.col(keys).fill_null(""))
            for side, own in ((last, ["arrival"]), (offered, ["like", "due"]))
        )
        nearest = next(sides).join_asof(
            next(sides), left_on="arrival", right_on="due", by=keys, strategy="nearest",
            tolerance=SAME_TRIP_S if "train_id" in keys else None, check_sortedness=False,
        )  # fmt: skip
        found.append(nearest["like"])
    return last.with_columns(like=pl.coalesce(found)).drop_nulls("like")


def _running(
    calls: pl.DataFrame, last: pl.DataFrame, pattern: pl.DataFrame, now_s: float
) -> pl.DataFrame:
    """The calls that running trains have still to make, from the one where each was last seen."""
    ends = pattern.select(end=pl.col("place").last().over("trip"))["end"]
    like, onward = pattern[last["like"]], pattern[(last["like"] + 1).clip(0, pattern.height - 1)]
    dwell_s, dwells = like["departure"] - like["arrival"], pl.col("departure") > pl.col("arrival")
    last = last.with_columns(
        onward=like["onward"],
        end=ends[last["like"]],
        chain=like["run"],
        plan_series=like["series"],
        stands=~dwells
        & (dwell_s > 0)
        & like["onward"].is_not_null()
        & calls.select(dwells.any()).item(),
        due_s=like["departure"],
    ).with_columns(leaves=pl.col("departure") + pl.col("stands") * dwell_s)
    next_s = pl.col("leaves") + ~pl.col("stands") * (onward["arrival"] - like["departure"])
    # A train that another has passed is out of service, or the log has lost it.
    way = ["line", "station", "onward"]
    passed = calls.group_by(way).agg(passed_s=pl.max("arrival"))
    last = (
        last.with_columns(overdue_s=(now_s - next_s).clip(0))
        .join(passed, way, "left", maintain_order="left")
        .filter(
            pl.col("overdue_s") < WITHDRAWN_S,
            (pl.col("passed_s") <= pl.col("arrival")).fill_null(True) | (pl.col("overdue_s") == 0),
            pl.col("train_id").is_last_distinct().over("day", "series"),
        )
    )
    overdue_s, due_s = pl.col("overdue_s"), pl.col("due_s")
    held_s = (STILL_HELD * overdue_s).clip(0, MAX_STILL_HELD_S) + (overdue_s > 0)
    future = last.select(
        *_TRAIN, "line", "capacity", "block", "chain", "plan_series", "trip", "stands", "like",
        first="sequence",
        came_s="arrival",
        late_s=pl.col("leaves") - due_s + overdue_s,
        held_s=held_s,
        place=pl.int_ranges(pl.col("like") + 1 - pl.col("stands"), pl.col("end") + 1),
    ).explode("place").drop_nulls("place")  # fmt: skip
    own = pattern.select("station", "stop", "arrival", "departure", "boards", "alights", "exact")
    future = future.hstack(own[future["place"]]).hstack(pattern.select("onward")[future["place"]])
    here = pl.col("place") == pl.col("like")
    return future.with_columns(
        pl.col("arrival", "departure") + pl.col("late_s"),
        sequence=pl.col("first") + pl.col("place") - pl.col("like"),
        came_s=pl.when(here).then("came_s"),
        seen_s="came_s",
    ).drop("first", "stands", "like")


def _starting(
    calls: pl.DataFrame,
    last: pl.DataFrame,
    running: pl.DataFrame,
    plan: pl.DataFrame,
    now_s: float,
    ahead_s: float,
) -> pl.DataFrame:
    """The plan's trips that have yet to begin, with the names that their lines have today."""
    like, start = plan[last["like"]], ["station", "onward"]
    begun = (
        calls.filter(pl.col("before").is_null()).group_by(start).agg(begun_s=pl.max("departure"))
    )
    due_s = pl.col("departure")
    firsts = (
        plan.filter(pl.col("before").is_null(), ~pl.col("trip").is_in(like["trip"].implode()))
        .filter(due_s.is_between(now_s - CANCELLED_S, now_s + ahead_s))
        .join(begun, start, "left")
        .filter((due_s > now_s) | (due_s - MIN_HEADWAY_S > pl.col("begun_s")).fill_null(True))
    )
    # A trip cannot begin before its train has ended the one before.
    free_s = (pl.col("arrival") + pl.col("held_s")).max()
    free = running.group_by("train_id", series="plan_series").agg(free_s=free_s)
    firsts = firsts.join(free, ["train_id", "series"], "left", nulls_equal=True).select(
        "trip", late_s=(pl.max_horizontal("free_s", now_s + 1) - pl.col("arrival")).clip(0)
    )
    votes = pl.DataFrame({"line": like["line"], "today": last["line"]})
    lines = votes.filter(~pl.col("line").is_in(calls["line"].unique().implode()))
    lines = lines.group_by("line").agg(pl.col("today").mode().min())
    return plan.join(firsts, "trip", maintain_order="left").select(
        pl.exclude("line", "arrival", "departure", "trip", "before", "run"),
        pl.col("line").replace(lines["line"], lines["today"]),
        pl.col("arrival", "departure") + pl.col("late_s"),
        trip=-1 - pl.col("trip").cast(pl.Int64),
        chain="run",
    )


def _repeated(
    calls: pl.DataFrame, pattern: pl.DataFrame, now_s: float, ahead_s: float
) -> pl.DataFrame:
    """Further trips from each place where some have lately begun."""
    start = ["line", "station", "onward"]
    first, time = pl.col("before").is_null(), pl.col("arrival")
    usable = pattern.filter(first, "usable")
    latest = usable.group_by(start).agg(pl.col("trip").sort_by(time).last(), from_s=time.max())
    lone = (
        calls.filter(first, pl.col("onward").is_null()).group_by(start[:2]).agg(lone_s=time.max())
    )
    gap_s = time.sort().diff().tail(RECENT_HEADWAYS).median().clip(MIN_HEADWAY_S)
    ways = (
        calls.filter(first)
        .group_by(start)
        .agg(last_s=time.max(), headway_s=gap_s)
        .join(latest, start)
        .join(lone, start[:2], "left")
        .with_columns(last_s=pl.max_horizontal("last_s", "lone_s"))
        .filter(now_s - pl.col("last_s") < ENDED_HEADWAYS * pl.col("headway_s"))
        .sort(start)
        .with_columns(next_s=(pl.col("last_s") + pl.col("headway_s")).clip(now_s + 1))
    )
    count = ((now_s + ahead_s - pl.col("next_s")) // pl.col("headway_s") + 1).cast(pl.Int64)
    trips = ways.with_columns(k=pl.int_ranges(count.clip(0))).explode("k").drop_nulls("k")
    shift_s = pl.col("next_s") + pl.col("k") * pl.col("headway_s") - pl.col("from_s")
    trips = trips.select("trip", shift_s=shift_s.round(), new=-1 - pl.int_range(pl.len()))
    return trips.join(pattern, "trip", maintain_order="left_right").select(
        pl.exclude("train_id", "arrival", "departure", "trip", "block", "continues", "before"),
        pl.col("arrival", "departure") + pl.col("shift_s"),
        train_id=pl.format("forecast {}", -pl.col("new")),
        trip="new",
        chain="new",
        late_s=0.0,
    )


def _in_turn(future: pl.DataFrame) -> pl.DataFrame:
    """With no train passing another of its line, and lateness kept from one lap to the next."""
    future = future.with_columns(
        pl.col("held_s").fill_null(0),
        # Trains that follow the same template are each on their own.
        chain=pl.when(pl.col("trip").filter(pl.col("trip") >= 0).n_unique().over("chain") > 1)
        .then(pl.struct("chain", pl.col("trip").clip(-1)).hash())
        .otherwise(pl.col("chain").hash()),
    ).sort("chain", "place")
    lap_s = pl.when(pl.col("trip") >= 0).then(pl.col("late_s") + pl.col("held_s")).max()
    carried_s = (lap_s.over("chain").fill_null(0) - pl.col("late_s")).clip(0)
    future = future.with_columns(
        delay_s=pl.when(pl.col("trip") < 0).then(carried_s).otherwise("held_s"),
        hop=pl.struct("line", "station", "onward").rank("dense"),
    )
    # Of trains stuck in a row, the one in front was seen there first.
    ranked = future.with_row_index("at").with_columns(pl.col("departure").round())
    order = ranked.sort("hop", "departure", "seen_s", "trip", nulls_last=True)["at"].to_numpy()
    hop, due_s = future["hop"].to_numpy()[order], future["departure"].to_numpy()[order]
    chain, delay_s = future["chain"].rle_id().to_numpy(), future["delay_s"].to_numpy(writable=True)
    # Trains that were planned closer together may stay so.
    gap_s = np.diff(due_s, prepend=-np.inf).clip(0, MIN_HEADWAY_S)
    late = ((future["held_s"] > 0) | (future["late_s"] > MIN_HEADWAY_S)).to_numpy()[order]
    spacing_s = np.cumsum(np.where(late | np.roll(late, 1), MIN_HEADWAY_S, gap_s))

    def running_max(values: Floats, group: Ints) -> Floats:
        frame = pl.DataFrame({"value": values, "group": group})
        return frame.select(pl.col("value").cum_max().over("group")).to_numpy()[:, 0]

    for _ in range(MAX_KNOCKS):
        before_s = delay_s.copy()
        delay_s[order] = running_max(due_s + delay_s[order] - spacing_s, hop) + spacing_s - due_s
        delay_s = running_max(delay_s, chain).round(3)
        if np.allclose(delay_s, before_s, atol=0.5):
            break
    future = future.with_columns(
        (pl.col("arrival", "departure") + pl.lit(pl.Series(delay_s))).round()
    )
    return future.with_columns(arrival=pl.coalesce("came_s", "arrival"))


def _wander(calls: pl.DataFrame, plan: pl.DataFrame, now_s: float) -> tuple[float, float]:
    """How far today's trains stray from the plan: at their first call, and anew at each hop."""
    way = ["station", "onward"]
    due = plan.select(*way, due="departure", usual_s=following("departure") - pl.col("departure"))
    made = calls.select(
        *way, "before", "departure", took_s=following("departure") - pl.col("departure")
    )
    both = made.filter(pl.col("departure") > now_s - 2 * HOUR_S).drop_nulls("onward")
    both = both.sort("departure").join_asof(
        due.drop_nulls().sort("due"), left_on="departure", right_on="due", by=way,
        strategy="nearest", check_sortedness=False,
    )  # fmt: skip
    late_s = (pl.col("departure") - pl.col("due")).filter(pl.col("before").is_null())
    strays = late_s, pl.col("took_s") - pl.col("usual_s")
    # From the mean distance, so that one held train does not count for many.
    distances = ((s - s.median()).abs().clip(0, MAX_STRAY_S) for s in strays)
    found = (both.select(SD_PER_MEAN * s.mean()).item() for s in distances)
    start_s, hop_s = (usual if s is None else s for s, usual in zip(found, WANDER_S, strict=True))
    return start_s, hop_s


def carried_on(trains: Trains, spans: pl.DataFrame, zone: str | None, until_s: float) -> Trains:
    """A log that ends with the taps, with the trains that its last riders were waiting for."""
    rows, time = trains.rows_in(spans, zone), pl.coalesce("departure", "arrival")
    before, after = (
        rows.filter(time.is_between(from_s, from_s + SPELL_S)).height
        for from_s in (until_s - SPELL_S, until_s + AFTER_S)
    )
    ends = trains.logged and after < ENDED_SHARE * before
    return projected(trains, rows, None, until_s, AHEAD_S) if ends else trains
