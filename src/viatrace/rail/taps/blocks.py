"""Journeys checked against the timetable, in blocks that one worker takes at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from math import isqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError, option
from viatrace.io.results import describe_tally
from viatrace.io.scratch import whole
from viatrace.progress import track
from viatrace.rail.names import Matches, describe_unknown, match_names, numbered
from viatrace.rail.taps.days import Days
from viatrace.rail.taps.layouts import JOURNEY_COLUMNS
from viatrace.rail.taps.others import OTHER
from viatrace.rail.taps.pairing import MAX_JOURNEY_S, OPEN_STATUSES
from viatrace.rail.taps.steps import time_step
from viatrace.rail.times import hour_of, wall_clock
from viatrace.rail.timetable.arrays import Timetable

BLOCK_JOURNEYS = 30_000
# What is fitted in memory, before the passes over all blocks.
SAMPLE_JOURNEYS = 160_000


class Taps(NamedTuple):
    """Journeys that are fit to explain, in order of entry."""

    origin: Ints
    destination: Ints
    tap_in_s: Floats
    tap_out_s: Floats
    weight: Floats
    hour: Floats  # of entry, on the local clock
    kind: Ints  # the type of rider

    @staticmethod
    def joined(parts: Iterable["Taps"]) -> "Taps":
        return Taps._make(np.concatenate(column) for column in zip(*parts, strict=True))

    def take(self, which: Ints | slice) -> "Taps":
        return Taps._make(np.ascontiguousarray(column[which]) for column in self)

    def pair(self, stations: int) -> Ints:
        return self.origin.astype(np.int64) * stations + self.destination

    def shifted(self, entry_s: Floats | float, exit_s: Floats | float) -> "Taps":
        return self._replace(tap_in_s=self.tap_in_s + entry_s, tap_out_s=self.tap_out_s + exit_s)

    def thinned(self, size: int) -> "Taps":
        """At most about `size` journeys, evenly through the day."""
        return self.take(slice(None, None, max(1, -(-len(self.origin) // size))))

    def pieces(self) -> list["Taps"]:
        """Equal views of at most a block's size; an even number, so that no core idles."""
        count = len(self.origin)
        pieces = 2 * -(-count // (2 * BLOCK_JOURNEYS)) if count > BLOCK_JOURNEYS // 8 else 1
        return [
            self.take(slice(*ends)) for ends in pairwise(np.arange(pieces + 1) * count // pieces)
        ]


Block = Taps | Path
# What a block holds for the `journeys` table, if anything, besides what every one does.
CARRIED = pl.col(f"^(?s:crossing|{OTHER}.*)$")
_TAPS = ["start", "end", "tap_in", "tap_out", "weight", "hour", "kind"]


def load_taps(block: Block) -> Taps:
    """A block's journeys that have no status yet."""
    if isinstance(block, Taps):
        return block
    return _load(block, pl.col("status").is_null())


def load_open(block: Path) -> Taps:
    """A block's entries with no exit: their `destination` is -1, and their `tap_out_s` NaN."""
    return _load(block, pl.col("status").is_in(OPEN_STATUSES))


def _load(block: Path, wanted: pl.Expr) -> Taps:
    rows = pl.read_ipc(block, columns=[*_TAPS, "status"]).filter(wanted)
    rows = rows.with_columns(pl.col("end").fill_null(-1))
    return Taps(*(rows[name].to_numpy(writable=True) for name in _TAPS))


@dataclass(frozen=True, eq=False)
class Journeys:
    blocks: list[Path]
    count: int
    """How many are fit to explain."""
    pairs: Ints
    """[origin * stations + destination]: how many journeys."""
    sample: Taps
    steps_s: tuple[int, int]
    """To how many seconds entry and exit times are cut; 0 if they are exact."""
    names: Matches[str]
    kinds: list[str | None]
    """The types of rider, by `kind`. None is a blank, and the one type if no column names any."""
    open: int = 0
    """How many more have no exit, and are otherwise fit."""
    until_s: float | None = None
    """When the taps were cut short with riders travelling."""

    @property
    def exits(self) -> Ints:
        """By station: how many journeys end there."""
        return self.pairs.reshape(isqrt(len(self.pairs)), -1).sum(axis=0)


def make_blocks(
    days: Days, shift: pl.Expr, timetable: Timetable, aliases: dict[str, str], folder: Path
) -> Journeys:
    """Write each day's journeys in blocks. `shift` puts times on the timetable's clock."""
    stations = timetable.stations["station"].to_list()
    served = set(stations)
    known = {alias: s for alias, s in aliases.items() if s in served} | {s: s for s in stations}
    names = _match_stations(days, known)
    folder.mkdir(exist_ok=True)
    blocks, count, opened = [], 0, 0
    kinds, kind = _kinds(days)
    pairs = np.zeros(len(stations) ** 2, np.int64)
    total = sum(days.journeys(day).select(pl.len()).collect().item() for day in days.days)
    stride, samples = -(-total // SAMPLE_JOURNEYS), []
    for day in track(days.days, "Checking journeys"):
        journeys = days.journeys(day).with_columns(shift, kind=kind)
        frame = _checked(journeys, names, timetable, "travelling" if days.exits else "no_exit")
        opened += int(frame["status"].is_in(OPEN_STATUSES).sum())
        for number, rows in enumerate(frame.iter_slices(BLOCK_JOURNEYS)):
            blocks.append(folder / f"{day}_{number}.arrow")
            if not blocks[-1].exists():
                with whole(blocks[-1]) as draft:
                    rows.write_ipc(draft, compat_level=pl.CompatLevel.oldest())
            taps = load_taps(blocks[-1])
            np.add.at(pairs, taps.pair(len(stations)), 1)
            samples.append(taps.take(slice(-count % stride, None, stride)))
            count += len(taps.origin)
    if not count + opened:
        raise _nothing_usable(days, blocks, names)
    sample = Taps.joined(samples)
    steps_s = _steps(sample if count else _entries(blocks), timetable.zone)
    return Journeys(
        blocks, count, pairs, sample, steps_s, names, kinds, opened, days.until_on(shift)
    )


def exit_counts(days: Days, shift: pl.Expr, known: dict[str, str]) -> pl.DataFrame:
    """The `exits` at each `station` in the minute from `time`, on the timetable's clock."""
    minutes = (
        days.journeys(day)
        .with_columns(shift)
        .group_by("destination", time=pl.col("tap_out") // 60 * 60)
        .len("exits")
        for day in days.days
    )
    exits = pl.concat(day.collect() for day in minutes).drop_nulls()
    station = match_names(exits["destination"].unique(), known).station
    return exits.with_columns(station=pl.col("destination").replace(station))


def _kinds(days: Days) -> tuple[list[str | None], pl.Expr]:
    """The types of rider in order, and each journey's number among them."""
    if days.by is None:
        return [None], pl.lit(0, pl.Int8)
    column = pl.col(OTHER + days.by)
    seen = pl.concat(days.journeys(day).select(column.unique()) for day in days.days).collect()
    kinds = seen.to_series().unique().sort(nulls_last=True)
    return kinds.to_list(), column.replace_strict(kinds, range(len(kinds)), return_dtype=pl.Int8)


def _steps(taps: Taps, zone: str | None) -> tuple[int, int]:
    different = pl.DataFrame(taps._asdict()).unique(Taps._fields[:4])
    times_s = pl.col("tap_in_s", "tap_out_s").fill_nan(None)
    entries, exits = (times.drop_nulls() for times in different.select(wall_clock(times_s, zone)))
    return time_step(entries.to_numpy()), time_step(exits.to_numpy())


def _entries(blocks: list[Path]) -> Taps:
    """Enough open journeys to show the step of their times."""
    return max(map(load_open, blocks[:: -(-len(blocks) // 4)]), key=lambda taps: len(taps.origin))


def _match_stations(days: Days, known: dict[str, str]) -> Matches[str]:
    uses: Counter[str] = Counter()
    for day in days.days:
        ends = days.journeys(day).select("origin", "destination").collect()
        uses.update(dict(pl.concat(ends.get_columns()).drop_nulls().value_counts().iter_rows()))
    names = match_names(sorted(uses, key=lambda name: (-uses[name], name)), known)
    if sum(uses[name] for name in names.station) < uses.total() / 2:
        raise InputError(
            f"{days.name}: most taps are at stations that are not in the timetable. "
            f"{describe_unknown(names)} Give train times for these stations, or list their "
            f"other names under `alias` in {option('stations')}."
        )
    return names


def _checked(
    journeys: pl.LazyFrame, names: Matches[str], timetable: Timetable, open_status: str
) -> pl.DataFrame:
    """One day's journeys in an order that the rows' own does not change, each with any fault."""
    number = timetable.station_numbers
    numbers = {name: number[station] for name, station in names.station.items()}
    ends = pl.col("origin", "destination")
    duration_s = pl.col("tap_out") - pl.col("tap_in")
    closed = ~pl.col("open")
    faults = {
        "duplicate": pl.all_horizontal(
            pl.when("open").then(now.eq_missing(now.shift())).otherwise(now == now.shift())
            for now in map(pl.col, JOURNEY_COLUMNS)
        ),
        "missing_station": pl.col("origin").is_null() | (closed & pl.col("destination").is_null()),
        "missing_time": pl.col("tap_in").is_null() | (closed & duration_s.is_null()),
        "bad_weight": pl.col("weight").fill_null(-1) < 0,
        "unknown_station": pl.col("start").is_null() | (closed & pl.col("end").is_null()),
        "same_station": pl.col("start") == pl.col("end"),
        "exit_before_entry": duration_s < 0,
        "too_long": duration_s > MAX_JOURNEY_S,
        open_status: ~closed,
    }
    start, end = numbered("origin", numbers), numbered("destination", numbers)
    return (
        journeys.with_columns(ends.replace(names.station), start=start, end=end)
        .sort("tap_in", "start", "end", "tap_out", "journey_id", "weight", nulls_last=True)
        .with_columns(
            status=pl.coalesce(pl.when(fault).then(pl.lit(name)) for name, fault in faults.items()),
            hour=hour_of(pl.col("tap_in"), timetable.zone),
        )
        .collect()
    )


def _nothing_usable(days: Days, blocks: list[Path], names: Matches[str]) -> InputError:
    counts = pl.scan_ipc(blocks, glob=False).group_by("status").len().sort("status").collect()
    reasons = describe_tally(dict(counts.iter_rows()))
    cause = describe_unknown(names) or "Are the columns the right way round?"
    return InputError(
        f"{days.name}: no journey can be used ({reasons}). {cause} Name columns with "
        f"{option('columns')}, and stations under `alias` in {option('stations')}."
    )
