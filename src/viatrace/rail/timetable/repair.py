"""Rows of train times into trips: each one train's calls, in order, along one line one way."""

import polars as pl

from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.calls import following, joined_by
from viatrace.rail.timetable.gaps import ExitCounts, fill_gaps

# A train silent for longer than this has ended its trip; its id may then be used again.
MAX_HOP_S = 2 * HOUR_S
# Two rows of one train at one station within this time describe one call.
SAME_CALL_S = 120
# No two trains leave one platform this close together, at call after call.
SAME_TRAIN_S = 20
SAME_TRAIN_SHARE = 0.8

_SERVICE = ["day", "series", "train_id"]


def repair(
    rows: pl.DataFrame, exits: ExitCounts | None, *, logged: bool
) -> tuple[pl.DataFrame, dict[str, int], int]:
    """Order, merge and complete calls, and number their trips.

    A log, unlike a published timetable, may hold a train twice or miss a call. Returns the calls,
    how many of each repair were made, and how many calls trains are taken to have skipped.
    """
    calls = _in_order(rows)
    merged = _merge_repeated_calls(calls)
    repairs = {"repeated_calls": calls.height - merged.height}
    calls, skipped = _name_lines(_cut_trips(merged)), 0
    if logged:
        single = _drop_copied_trips(calls)
        repairs["copied_trains"] = calls["trip"].n_unique() - single["trip"].n_unique()
        calls, skipped = fill_gaps(single, exits)
        repairs["missing_calls"] = int(calls["repaired"].sum())
    return calls, repairs, skipped


def _name_lines(calls: pl.DataFrame) -> pl.DataFrame:
    """Give trips without a line one: those that share rails, named by the longest's ends."""
    if not calls["line"].null_count():
        return calls
    hops = (
        calls.filter(pl.col("line").is_null())
        .select("trip", "station", onward=following("station"))
        .drop_nulls()
    )
    rails = pl.struct(
        a=pl.min_horizontal("station", "onward"), b=pl.max_horizontal("station", "onward")
    )
    hops = hops.with_columns(group=joined_by(hops["trip"], hops.select(rails).to_series()))
    ends = hops.group_by("trip").agg(
        pl.col("group", "station").first(), pl.col("onward").last(), size=pl.len()
    )
    name = pl.concat_list("station", "onward").list.sort().list.join(" – ")
    names = ends.select("trip", name=name.sort_by("size", name).last().over("group"))
    named = calls.join(names, on="trip", how="left", maintain_order="left")
    return named.with_columns(line=pl.coalesce("line", "name", "station")).drop("name")


def _in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Sort each train's calls, and give every call two times that never run backwards."""
    calls = rows.with_columns(
        arrival=pl.coalesce("arrival", "departure"), departure=pl.coalesce("departure", "arrival")
    ).sort(*_SERVICE, "sequence", "arrival", "departure", "row")
    calls = calls.with_columns(service=pl.struct(_SERVICE).rle_id())
    if calls["arrival"].null_count():  # calls between timing points
        between = pl.col("departure").interpolate().over("service")
        calls = calls.with_columns(pl.col("arrival", "departure").fill_null(between))
    return calls.drop_nulls("arrival").with_columns(
        departure=pl.max_horizontal("arrival", "departure")
    )


def _merge_repeated_calls(calls: pl.DataFrame) -> pl.DataFrame:
    repeated = (pl.col("station") == following("station", -1, within="service")) & (
        pl.col("arrival") - pl.col("departure").shift() <= SAME_CALL_S
    )
    calls = calls.with_columns(repeated=repeated.fill_null(False))
    if calls["repeated"].any():
        last_departure = pl.col("departure").max().over((~pl.col("repeated")).cum_sum())
        calls = calls.with_columns(last_departure).filter(~pl.col("repeated"))
    # One time far too late must not drag all the later calls with it.
    onward = following("arrival", within="service")
    calls = calls.with_columns(
        departure=pl.max_horizontal("arrival", pl.min_horizontal("departure", onward))
    )
    return calls.drop("repeated").with_columns(
        pl.col("arrival", "departure").cum_max().over("service")
    )


def _cut_trips(calls: pl.DataFrame) -> pl.DataFrame:
    """Start a new trip after a long silence, and where the train turns back or changes line.

    Calls that are numbered in `sequence` are one journey of the train, whatever its silences and
    turns. There, and after a spur, a trip `resumes` the one before, with its riders aboard.
    """

    def nearby(column: str, steps: int) -> pl.Expr:
        return following(column, steps, within="spell")

    numbered = pl.col("sequence").is_not_null()
    silence_s = pl.col("arrival") - following("departure", -1, within="service")
    starts = (silence_s > MAX_HOP_S) & ~numbered | (pl.col("station") == pl.col("station").shift())
    calls = calls.with_columns(spell=starts.fill_null(True).cum_sum() + pl.col("service"))
    turns = (nearby("station", -1) == nearby("station", 1)) | (pl.col("line") != nearby("line", 1))
    calls = calls.with_columns(
        pivot=(turns & nearby("station", -1).is_not_null()).fill_null(False),
        onward_line=nearby("line", 1),
        place=pl.int_range(pl.len()),
        copy=False,
        resumes=False,
    )
    # The call at which it happens ends one trip and begins the next.
    copies = calls.filter("pivot").with_columns(
        line="onward_line", copy=True, resumes=numbered | pl.col("spell").is_in(_spurs(calls))
    )
    calls = pl.concat([calls, copies]).sort("place", "copy")
    return calls.with_columns(
        trip=(pl.col("spell") + pl.col("copy").cum_sum()).rle_id(),
        block=pl.coalesce("block", "train_id"),
    ).drop("service", "spell", "pivot", "onward_line", "place", "copy")


def _spurs(calls: pl.DataFrame) -> pl.Series:
    """The spells that turn back once, and neither begin nor end on what they retrace."""
    station = pl.col("station")
    turning = calls.filter(pl.col("spell").is_in(calls["spell"].filter(calls["pivot"]).implode()))
    ends_once = pl.all_horizontal(
        (station == end).sum() == 1 for end in (station.first(), station.last())
    )
    spells = turning.group_by("spell").agg(spur=(pl.col("pivot").sum() == 1) & ends_once)
    return spells.filter("spur")["spell"].implode()


def _drop_copied_trips(calls: pl.DataFrame) -> pl.DataFrame:
    """Of two trips that leave platform after platform together, keep the longer."""
    hops = (
        calls.select(
            "trip", "line", "station", "departure",
            onward=following("station"), size=pl.len().over("trip"),
        )
        .drop_nulls("onward")
        .sort("line", "station", "onward", "departure", "trip")
        .with_columns(hop=pl.struct("line", "station", "onward").rle_id())
    )  # fmt: skip

    def shadows(steps: int) -> pl.Expr:
        time, size, trip = (
            following(c, steps, within="hop") for c in ("departure", "size", "trip")
        )
        preferred = (size > pl.col("size")) | ((size == pl.col("size")) & (trip < pl.col("trip")))
        return (preferred & ((time - pl.col("departure")).abs() <= SAME_TRAIN_S)).fill_null(False)

    copied = (
        hops.select("trip", copy=shadows(1) | shadows(-1))
        .group_by("trip")
        .agg(pl.col("copy").mean())
        .filter(pl.col("copy") >= SAME_TRAIN_SHARE)
    )
    return calls.join(copied, on="trip", how="anti", maintain_order="left")
