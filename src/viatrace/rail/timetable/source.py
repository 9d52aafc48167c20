"""Train times as read, in one form whatever the file's layout, ready to lay out for any days."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.results import Finding
from viatrace.rail.times import HOUR_S, day_origin, describe_days, service_day
from viatrace.rail.timetable.arrays import Timetable, build_timetable
from viatrace.rail.timetable.gaps import ExitCounts
from viatrace.rail.timetable.repair import repair

# About three months of New York. Unlike taps, the trains of all days are held in memory.
MAX_CALLS = 20_000_000
# Trains of the day before or after are kept this long around the taps.
MARGIN_S = 2 * HOUR_S
# How far a train strays from its plan, where today's cannot show it: at its start, and at each hop.
WANDER_S = (20.0, 5.0)

ROWS = pl.Schema(
    {
        "row": pl.Int64(),
        "day": pl.Int32(),  # on which a timetable's train is laid out; 0 for a dated one
        "series": pl.String(),  # the line or date within which train ids are given, if any
        "train_id": pl.String(),
        "sequence": pl.Float64(),
        "line": pl.String(),
        "station": pl.String(),
        "stop": pl.String(),  # the part of the station, where `BANS` may name it
        "arrival": pl.Float64(),
        "departure": pl.Float64(),
        "capacity": pl.Float64(),
        "block": pl.String(),  # trips of one block are run by one vehicle
        "continues": pl.String(),  # the trips, a line each, that riders may stay aboard for
        "boards": pl.Boolean(),
        "alights": pl.Boolean(),
        "exact": pl.Boolean(),  # false where only a headway is known
        "repaired": pl.Boolean(),  # whether its times stand in for some that a log lacks
    }
)
PLACES = pl.Schema({"station": pl.String, "name": pl.String, "lon": pl.Float64, "lat": pl.Float64})
# A walk is `inside` the gates, or `gated` if riders surely tap on the way, or neither.
LINKS = pl.Schema(
    {"start": pl.String, "end": pl.String, "walk_s": pl.Float64}
    | dict.fromkeys(["inside", "gated"], pl.Boolean)
)
# Changes that cannot be made, or not without tapping.
BANS = pl.Schema(dict.fromkeys(["from_stop", "from_line", "to_stop", "to_line"], pl.String))


@dataclass(frozen=True, eq=False)
class Trains:
    name: str
    files: tuple[str, ...]
    zone: str | None
    days: list[int]
    """The service days covered; none for a timetable of bare times, which runs on any day."""
    rows_on: Callable[[list[int], str | None], pl.DataFrame]
    """`ROWS` for at least the given service days, in the given zone."""
    tally: dict[str, int]
    """Input rows by outcome so far; those that are `usable` are sorted out later."""
    places: pl.DataFrame
    """`PLACES`, for every station."""
    logged: bool = True
    links: pl.DataFrame = field(default_factory=LINKS.to_frame)
    bans: pl.DataFrame = field(default_factory=BANS.to_frame)
    aliases: dict[str, str] = field(default_factory=dict)
    """Other names by which taps may call a station."""
    merged: dict[str, str] = field(default_factory=dict)
    """Names in the train times, such as platforms, that are part of another station."""
    cautions: tuple[Finding, ...] = ()
    projected_from_s: float | None = None
    """The time after which calls are only expected, if a log has been carried on."""
    wander_s: tuple[float, float] = WANDER_S
    """How far calls that have yet to be made may stray from their times."""

    @property
    def known(self) -> dict[str, str]:
        """The station of every name."""
        return {name: name for name in self.places["station"]} | self.aliases

    def holding(self, rows: pl.DataFrame) -> "Trains":
        """With just these `ROWS`, whose stations are merged already, on any day."""
        return replace(self, rows_on=lambda days, zone: rows, merged={})

    def rows_in(self, spans: pl.DataFrame, zone: str | None) -> pl.DataFrame:
        """The `ROWS` of some service days, each a `day` with its `first_s` and `last_s`."""
        days = spans["day"].to_list()
        rows = self.rows_on(sorted({day + k for day in days for k in (-1, 0, 1)}), zone)
        time = pl.coalesce("departure", "arrival")
        near = _near(rows.select(time).to_series(), spans)
        if not near.any():
            covered = f"cover {describe_days(self.days)}" if self.days else "are at other hours"
            raise InputError(
                f"{self.name}: no train runs at the hours needed on {describe_days(days)}. Its "
                f"trains {covered}. Give those days' train times, or check {option('date')} and "
                f"{option('timezone')}."
            )
        own_day = service_day(time, zone).is_in(days) | pl.col("day").is_in(days)
        needed = pl.col("day").is_in(rows["day"].filter(near).unique().implode())
        rows = rows.filter(own_day.fill_null(True) & needed | near)
        return rows.with_columns(pl.col("station").replace(self.merged))

    def lay_out(
        self, spans: pl.DataFrame, zone: str | None, exits: ExitCounts | None = None
    ) -> Timetable:
        """The timetable for the `spans` of some service days.

        Riders' `exits` show whether trains stopped where a log has a long gap.
        """
        rows = self.rows_in(spans, zone)
        calls, repairs, skipped = repair(rows, exits, logged=self.logged)
        timetable = build_timetable(calls, self.places, self.links, self.bans, zone, self.logged)
        if not len(timetable.service.leaving):
            raise InputError(
                f"{self.name}: no train runs from one station to another. Give all the calls of "
                f"a train the same train_id, or name the right column with {option('columns')}."
            )
        summary = dict(timetable.summary)
        # Calls that are only expected have rows below 0.
        kept, used = (each.filter(pl.col("row") >= 0)["row"].n_unique() for each in (rows, calls))
        summary |= {"repairs": repairs | summary["repairs"], "skipped_calls": skipped}
        return replace(timetable, summary={**summary, "tally": self.outcomes(used, kept - used)})

    def outcomes(self, used: int, repeated: int) -> dict[str, int]:
        """Of all the input's rows, given those of the days that were laid out."""
        tally = dict(self.tally)
        other_days = tally.pop("usable") - used - repeated
        tally = {"used": used, "repeated": repeated, "other_days": other_days, **tally}
        return {outcome: rows for outcome, rows in tally.items() if rows}


def _near(time: pl.Series, spans: pl.DataFrame) -> pl.Series:
    spans = spans.sort("first_s")
    until = pl.concat([pl.Series([-float("inf")]), spans["last_s"].cum_max()])
    return (time <= until[spans["first_s"].search_sorted(time + MARGIN_S)] + MARGIN_S).fill_null(
        False
    )


def as_rows(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame under the `ROWS` schema, with defaults for the columns that it lacks."""
    defaults = {"day": 0, "boards": True, "alights": True, "exact": True, "repaired": False}
    return frame.select(
        (pl.col(name) if name in frame else pl.lit(defaults.get(name))).cast(dtype).alias(name)
        for name, dtype in ROWS.items()
    )


def on_days(rows: pl.DataFrame, zone: str | None) -> pl.DataFrame:
    """Turn times of each row's `day` into instants."""
    days = rows.select(pl.col("day").unique()).with_columns(origin=day_origin(pl.col("day"), zone))
    placed = rows.join(days, on="day", maintain_order="left")
    return as_rows(placed.with_columns(pl.col("arrival", "departure") + pl.col("origin")))


def check_size(name: str, calls: int) -> None:
    if calls > MAX_CALLS:
        raise InputError(
            f"{name}: its trains make {calls:,} calls on the days of the taps, and the limit is "
            f"{MAX_CALLS:,}. Run fewer days at a time."
        )
