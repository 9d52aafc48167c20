"""Single taps into journeys: an entry, and the same card's next tap if that is an exit."""

from functools import partial
from typing import NamedTuple

import polars as pl

from viatrace.rail.taps.placeholders import shared_cards
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.calls import following

# Gates time a journey out at about this length, and nothing explains a longer one.
MAX_JOURNEY_S = 4 * HOUR_S
# A card shown twice at one station's gates within this time went through once.
REPEAT_S = 300
# Of an entry that is a journey with no end: in taps cut short, and where gates record no exits.
OPEN_STATUSES = ("travelling", "no_exit")


class Unpaired(NamedTuple):
    """Which entries with no exit are journeys all the same."""

    gated: bool = True
    """If not, every one is."""
    until_s: float | None = None
    """When the taps were cut short, so that a card's last entry may be of a rider travelling."""


def pair_day(
    taps: pl.DataFrame,
    waiting: pl.DataFrame | None,
    numbered: int,
    more: bool,
    unpaired: Unpaired,
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Pair a day's taps, and the entries `waiting` from the last. With `more`, the next has taps.

    Returns the journeys, with ids from `numbered`; each settled tap's `status` and `journey_id`;
    and the entries that a later exit may still close.
    """
    unusable = (
        pl.when(pl.col("enters").is_null())
        .then(pl.lit("not_a_gate"))
        .when(pl.col("time").is_null())
        .then(pl.lit("missing_time"))
    )
    until_s = float(taps["time"].max() or 0) if more else float("inf")  # type: ignore[arg-type]
    taps = taps if waiting is None else pl.concat([taps, waiting])
    left_out = taps.select("row", status=unusable).drop_nulls()
    taps = taps.filter(unusable.is_null()).sort("card", "time", "enters", "station", "row")
    taps = taps.with_columns(pl.col("card").replace(shared_cards(taps), None))
    # Where few tap out, an entry needs no card to be a journey.
    usable = pl.col("card").is_not_null() | (pl.col("enters") & (not unpaired.gated))
    no_card = taps.filter(~usable).select("row", status=pl.lit("missing_card"))
    journeys, outcomes, waiting = _pair_taps(taps.filter(usable), until_s, unpaired)
    journeys = journeys.sort("tap_in", "origin", "destination", "tap_out", "weight", "row")
    journeys = journeys.with_columns(journey_id=(pl.int_range(pl.len()) + numbered).cast(pl.String))
    ids = pl.concat(journeys.select("journey_id", row=end) for end in ("row", "exit_row"))
    outcomes = pl.concat([outcomes, left_out, no_card]).join(ids, on="row", how="left").sort("row")
    return journeys, outcomes, waiting


def _pair_taps(
    taps: pl.DataFrame, until_s: float, unpaired: Unpaired
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """Pair taps in order of `card` and `time`. A journey has its entry's other columns."""
    other = partial(following, within="card")

    def repeats(steps: int) -> pl.Expr:
        same = (other("enters", steps) == pl.col("enters")) & other("station", steps).eq_missing(
            pl.col("station")
        )
        # With no exit gates, one card often pays for a party, and nothing shows that it did not.
        within_s = REPEAT_S if unpaired.gated else 0
        return (same & ((other("time", steps) - pl.col("time")).abs() <= within_s)).fill_null(False)

    # The last of repeated entries let the rider in, and the first of repeated exits let them out.
    taps = taps.with_columns(repeated=pl.when("enters").then(repeats(1)).otherwise(repeats(-1)))
    repeated = taps.filter("repeated").select("row", status=pl.lit("repeated"))
    taps = taps.filter(~pl.col("repeated")).drop("repeated")
    gap_s = other("time", 1) - pl.col("time")
    opens = (pl.col("enters") & ~other("enters", 1) & (gap_s <= MAX_JOURNEY_S)).fill_null(False)
    marked = taps.with_columns(
        opens=opens,
        partner=pl.when(opens)
        .then(other("station", 1))
        .when(opens.shift())
        .then(other("station", -1)),
        waits=pl.col("enters") & gap_s.is_null() & (pl.col("time") >= until_s - MAX_JOURNEY_S),
        tap_out=other("time", 1),
        exit_row=other("row", 1),
    )
    since_s = float("inf") if unpaired.until_s is None else unpaired.until_s - MAX_JOURNEY_S
    travelling = pl.col("tap_out").is_null() & (pl.col("time") >= since_s)
    status = (
        pl.when(pl.col("station").is_null())
        .then(pl.lit("missing_station"))
        .when(pl.col("partner") == pl.col("station"))
        .then(pl.lit("same_station"))
        .when(pl.col("partner").is_not_null())
        .then(pl.lit("paired"))
        .when(pl.col("enters") & (travelling if unpaired.gated else True))
        .then(pl.lit("travelling" if unpaired.gated else "no_exit"))
        .when("enters")
        .then(pl.lit("entry_only"))
        .otherwise(pl.lit("exit_only"))
    )
    settled = marked.filter(~pl.col("waits")).with_columns(status=status)
    paired = pl.col("status") == "paired"
    made = (pl.col("opens") & paired) | pl.col("status").is_in(OPEN_STATUSES)
    journeys = settled.filter(made).select(
        *(name for name in taps.columns if name not in ("station", "time", "enters")),
        pl.when(paired).then(pl.col("exit_row", "tap_out")),
        origin="station",
        destination="partner",
        tap_in="time",
    )
    outcomes = pl.concat([settled.select("row", "status"), repeated])
    return journeys, outcomes, marked.filter("waits").select(taps.columns)
