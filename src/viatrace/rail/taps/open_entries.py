"""Entries with no exit: whether the gates record none, or the taps end while riders travel."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from viatrace.rail.times import HOUR_S

# Over this long, most riders of a gated metro have left, even if the taps are cut short.
SETTLED_S = 2 * HOUR_S
# Taps were cut short if most entries of their last minutes have no exit, and this many.
LAST_MINUTES_S, MIN_TRAVELLING = 600, 5
# This share of a day's taps may be stragglers, timed after such a silence.
STRAGGLERS, SILENCE_S = 0.001, 900
WITHOUT_EXIT = pl.all_horizontal(pl.col("destination", "tap_out").is_null())


@dataclass
class GateCounts:
    """The entries and exits of an input so far."""

    entries: int = 0
    exits: int = 0
    first_s: float = np.inf
    last_s: float = -np.inf

    def see(self, rows: pl.DataFrame) -> None:
        if "enters" in rows:
            entered_s, left = rows.filter("enters")["time"], ~rows["enters"]
        else:
            entered_s = rows["tap_in"]
            left = rows["destination"].is_not_null() | rows["tap_out"].is_not_null()
        self.entries, self.exits = self.entries + len(entered_s), self.exits + int(left.sum())
        times_s = entered_s.drop_nulls().to_numpy()
        self.first_s = times_s.min(initial=self.first_s)
        self.last_s = times_s.max(initial=self.last_s)

    def gated(self, *, live: bool) -> bool:
        """Whether most riders tap out. In `live` taps of a short while, none may have yet."""
        if self.last_s - self.first_s > SETTLED_S:
            return self.exits >= self.entries / 2
        return live or self.exits > 0


def cut_at(rows: pl.DataFrame, until_s: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The taps or journeys as they were known at a time, and the rows that came after it."""
    later = (pl.col("time" if "enters" in rows else "tap_in") > until_s).fill_null(False)
    known = rows.filter(~later)
    if "enters" not in rows:
        left = (pl.col("tap_out") <= until_s).fill_null(True)
        known = known.with_columns(pl.when(left).then(pl.col("destination", "tap_out")))
    return known, rows.filter(later)


def cut_short(rows: pl.DataFrame) -> float | None:
    """When the last day's taps or journeys end, if riders were then still travelling."""
    if "enters" in rows:
        taps = rows.drop_nulls(["enters", "time", "card"]).sort("card", "time", "enters")
        times_s, last = taps["time"], pl.col("card").is_last_distinct()
        entries = taps.select("enters", tap_in="time", lone=last).filter("enters")
    else:
        times_s = pl.concat([rows["tap_in"], rows["tap_out"]]).drop_nulls()
        entries = rows.select("tap_in", lone=WITHOUT_EXIT)
    if times_s.is_empty():
        return None
    tail_s = times_s.top_k(1 + int(STRAGGLERS * len(times_s))).sort().to_numpy()
    end_s = float(tail_s[np.argmax(np.diff(tail_s, append=np.inf) > SILENCE_S)])
    recent = entries.filter(pl.col("tap_in").is_between(end_s - LAST_MINUTES_S, end_s))["lone"]
    return end_s if recent.sum() >= max(MIN_TRAVELLING, len(recent) / 2) else None
