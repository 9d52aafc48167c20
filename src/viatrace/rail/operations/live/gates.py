"""The taps that have come in so far, as finished journeys and open ones."""

import secrets

import polars as pl

from viatrace.io.tables import Source, read_table
from viatrace.rail.names import match_names, numbered
from viatrace.rail.operations.live.clock import Clock
from viatrace.rail.taps.actions import Actions, ActionsSeen
from viatrace.rail.taps.cards import card_hash
from viatrace.rail.taps.days import as_journeys, with_overnight_exits
from viatrace.rail.taps.layouts import SINGLE_TAPS, pick_layout
from viatrace.rail.taps.open_entries import WITHOUT_EXIT
from viatrace.rail.taps.pairing import MAX_JOURNEY_S, Unpaired, pair_day
from viatrace.rail.taps.placeholders import BlankCards, blank_stations
from viatrace.rail.times import HOUR_S
from viatrace.settings import Settings

# Journeys are forgotten this long after they began.
KEPT_S = 3 * HOUR_S
_ENTRY = ["card", "origin", "tap_in"]
# Several riders may enter on one card at once. Each of their rows then counts as a card of its own.
_RIDER = pl.col("card") ^ pl.int_range(pl.len(), dtype=pl.UInt64).over(
    *_ENTRY, pl.col("tap_out").is_null()
)
_JOURNEYS = pl.Schema(
    {"card": pl.UInt64(), "origin": pl.String(), "destination": pl.String()}
    | dict.fromkeys(["tap_in", "tap_out", "weight"], pl.Float64())
    | {"explained": pl.Boolean()}
)


class GateFeed:
    """Cards are kept only as hashes, under a key that is never written."""

    def __init__(self, clock: Clock, actions: Actions, settings: Settings, *, gated: bool) -> None:
        self._clock, self._settings, self._gated = clock, settings, gated
        self._actions, self._key = ActionsSeen(actions), secrets.randbits(63)
        self._blanks = BlankCards()
        self.journeys = _JOURNEYS.to_frame()
        """Finished or not, and whether each is `explained` already."""
        self._unpaired: pl.DataFrame | None = None
        self.last_s = -float("inf")

    def add(self, source: Source) -> None:
        schema = pick_layout(source, self._settings)
        table = as_journeys(read_table(source, schema, self._settings, self._clock.zone), schema)
        frame, times = table.frame, ["time"] if schema is SINGLE_TAPS else ["tap_in", "tap_out"]
        frame = frame.with_columns(
            *(self._clock.seconds(table, frame, name) for name in times),
            card=self._identity(frame),
            weight=pl.col("weight").fill_null(1.0) if "weight" in frame else 1.0,
        )
        if schema is not SINGLE_TAPS:
            frame = with_overnight_exits(frame, table)
            if "journey_id" not in frame:
                frame = frame.with_columns(card=_RIDER)
        latest_s = frame.select(pl.max_horizontal(times).max()).item()
        self.last_s = max(self.last_s, latest_s or self.last_s)
        if schema is SINGLE_TAPS:
            own = frame.select(
                "card", "station", "time", "weight", enters=self._actions.enters(frame)
            )
            self._unpaired = own if self._unpaired is None else pl.concat([self._unpaired, own])
        else:
            self._merge(frame)

    def _identity(self, batch: pl.DataFrame) -> pl.Expr:
        """The hash of each row's journey id, or else of its card. A mark for no card has none."""
        known = [card_hash(self._key, pl.col("journey_id"))] if "journey_id" in batch else []
        if "card_id" in batch:
            self._blanks.see(batch["card_id"])
            known.append(card_hash(self._key).replace(self._blanks.hashes(self._key), None))
        return pl.coalesce(*known, pl.lit(None, pl.UInt64))

    def _merge(self, rows: pl.DataFrame) -> None:
        """A row with an exit closes the entry of the same card, station and time."""
        rows = rows.with_columns(explained=False).select(*_JOURNEYS).cast(_JOURNEYS)
        old, named = self.journeys, pl.col("card").is_not_null()
        nth = pl.int_range(pl.len()).over(_ENTRY).alias("nth")
        waiting = ~named & pl.col("tap_out").is_null()
        closing = rows.filter(~named, pl.col("tap_out").is_not_null()).select(*_ENTRY[1:], nth)
        left = old.filter(waiting).with_columns(nth).join(closing, closing.columns, "anti")
        every = pl.concat([old.filter(~waiting), left.drop("nth"), rows])
        every = every.sort(pl.col("tap_out").is_null(), maintain_order=True)
        self.journeys = every.filter(~named | pl.struct(_ENTRY).is_first_distinct())

    def settle(self, now_s: float) -> pl.DataFrame:
        """Pair the single taps until a time, and forget old journeys. Returns the lone entries."""
        entries = _JOURNEYS.to_frame()
        if self._unpaired is not None:
            taps = self._unpaired.filter(pl.col("time") > now_s - KEPT_S).with_row_index("row")
            due = taps.filter(pl.col("time") <= now_s)
            found, outcomes, _ = pair_day(due, None, 0, False, Unpaired(self._gated, now_s))
            done = outcomes.filter(pl.col("status").is_in(["paired", "repeated", "same_station"]))
            self._unpaired = taps.join(done, "row", "anti").drop("row")
            self._merge(found.drop_nulls("tap_out"))
            entries = found.filter(pl.col("tap_out").is_null())
        self.journeys = self.journeys.filter(pl.col("tap_in") > now_s - KEPT_S)
        return entries.with_columns(explained=False).select(*_JOURNEYS).cast(_JOURNEYS)


def usable(journeys: pl.DataFrame, known: dict[str, int]) -> pl.DataFrame:
    """With `start` and `end`, the stations' numbers; and whether each row is `usable`."""
    names = pl.concat([journeys["origin"].unique(), journeys["destination"].unique()]).drop_nulls()
    spelled = names.unique().sort().to_list()
    numbers, blanks = match_names(spelled, known).station, blank_stations(spelled, known)
    journeys = journeys.with_columns(pl.col("destination").replace(blanks, None))
    start, end = numbered("origin", numbers), numbered("destination", numbers)
    finished = (start != end) & (pl.col("tap_out") - pl.col("tap_in")).is_between(0, MAX_JOURNEY_S)
    fit = start.is_not_null() & (pl.col("weight") >= 0) & (WITHOUT_EXIT | finished)
    return journeys.with_columns(start=start, end=end, usable=fit.fill_null(False))
