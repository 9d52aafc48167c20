"""Taps of any layout, size and order, streamed into one file of journeys per service day."""

import json
import secrets
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import polars as pl

from viatrace.errors import MissingOptionError, option
from viatrace.io.results import Finding, Private, note
from viatrace.io.scratch import whole
from viatrace.io.tables import Schema, Source, Table, read_batches
from viatrace.progress import track
from viatrace.rail.inputs import TIDES_MISSING
from viatrace.rail.names import commonest_spellings
from viatrace.rail.taps.actions import Actions, ActionsSeen
from viatrace.rail.taps.cards import blank_cards, card_hash, cards_among, number_riders
from viatrace.rail.taps.crossings import mark_crossings, street_walks
from viatrace.rail.taps.layouts import ENTRIES, JOURNEY_COLUMNS, SINGLE_TAPS, pick_layout
from viatrace.rail.taps.open_entries import WITHOUT_EXIT, GateCounts, cut_at, cut_short
from viatrace.rail.taps.others import OTHER, OtherColumns
from viatrace.rail.taps.pairing import MAX_JOURNEY_S, Unpaired, pair_day
from viatrace.rail.taps.placeholders import BlankCards, blank_stations, shared_cards
from viatrace.rail.times import DAY_S, in_one_spell, seconds, service_day, zone_of
from viatrace.rail.timetable.source import Trains
from viatrace.settings import Settings

# The "day" of rows whose time cannot be read.
NO_DAY = -1_000_000


@dataclass(frozen=True)
class Days:
    """Journeys on disk, with times in seconds and stations as the gates name them."""

    folder: Path
    name: str
    files: list[str]
    zone: str | None
    dated: bool
    weighted: bool
    days: list[int] = field(default_factory=list)
    single_taps: dict[str, int] = field(default_factory=dict)
    """Rows by outcome, if the input had one per tap."""
    variants: dict[str, str] = field(default_factory=dict)
    cards: int = 0
    """How many card ids stood in a station's column, and were blanked."""
    crossings: int | None = None
    """How many times a rider crossed a street, if any could be seen to."""
    by: str | None = None
    """The column of riders' types, as the input spells it."""
    others: dict[str, list[str]] = field(default_factory=dict)
    """The input's other columns that go with the journeys: their values, by code."""
    left_out: list[str] = field(default_factory=list)
    exits: bool = True
    """Whether most riders tap out. If not, every entry with no exit is an open journey."""
    until_s: float | None = None
    """When the taps were cut short with riders travelling, on their own clock."""
    later: int = 0
    """Journeys that began after that, and are left out."""

    @property
    def findings(self) -> list[Finding]:
        text = "Card ids in place of a station, each taken as a blank: {cards:,}."
        found = [note("cards_as_stations", text, cards=self.cards)] * bool(self.cards)
        if self.crossings:
            text = "Changes made by tapping out, crossing a street and tapping in: {changes:,}."
            found.append(note("street_crossings", text, changes=self.crossings))
        if self.left_out:
            names = ", ".join(f'"{name[:40]}"' for name in self.left_out[:10])
            listed = Private(f": {names}{', and more' * (len(self.left_out) > 10)}")
            key = "`row` in the `taps` table" if self.single_taps else "`journey_id`"
            text = (
                "Some columns of the taps are not copied, as their values are many or rare and so "
                f"could single out a rider{{listed}}. Join them by {key}."
            )
            found.append(note("columns_left_out", text, listed=listed))
        return found

    def until_on(self, shift: pl.Expr) -> float | None:
        """`until_s` on another clock, to which `shift` moves `tap_in` and `tap_out`."""
        until = pl.lit(self.until_s, pl.Float64)
        return pl.select(tap_in=until, tap_out=until).select(shift).item(0, 0)

    def tally(self, journeys: dict[str, int]) -> dict[str, int]:
        """The input's rows by outcome, given that of the whole journeys."""
        others = {"joined": self.crossings, "after_now": self.later}
        return self.single_taps or journeys | {name: n for name, n in others.items() if n}

    def journeys(self, day: int) -> pl.LazyFrame:
        """`JOURNEY_COLUMNS`, any `crossing`, and the other columns, each after `OTHER`.

        An `open` one has no exit, and is a journey all the same. Without `exits`, the journeys of
        one card have one `rider`, which numbers the cards as they first appear.
        """
        others = (
            pl.lit(pl.Series(OTHER + name, values, pl.String)).gather(pl.nth(place))
            for place, (name, values) in enumerate(self.others.items())
        )
        own = JOURNEY_COLUMNS + ["crossing"] * (self.crossings is not None)
        lone = WITHOUT_EXIT
        if self.exits:
            since_s = float("inf") if self.until_s is None else self.until_s - MAX_JOURNEY_S
            lone &= (pl.col("tap_in") >= since_s).fill_null(False)
        return pl.scan_parquet(self.folder / f"journeys{day}.parquet", glob=False).select(
            *own, *others, *["rider"] * (not self.exits), open=lone
        )

    def outcomes(self) -> pl.LazyFrame:
        """Each single tap's `row`, `status` and `journey_id`."""
        files = [self.folder / f"outcomes{day}.parquet" for day in self.days]
        return pl.scan_parquet(files, glob=False)


def split_by_day(
    source: Source,
    folder: Path,
    settings: Settings,
    zone: str | None,
    actions: Actions,
    trains: Trains | None,
    by: str | None = None,
    until: Callable[[Days], float] | None = None,
) -> Days:
    """Read the taps into a folder, unless an interrupted run has already finished doing so.

    With no `trains` to name the stations, plain variants of a name are merged, and no journey is
    open. `until` gives the time after which no tap is used, once the taps' clock is known.
    """
    if not folder.is_dir():
        for stale in folder.parent.glob(f".{folder.name}.*"):  # left by a run that was killed
            shutil.rmtree(stale)
        with whole(folder) as draft:
            draft.mkdir()
            schema = pick_layout(source, settings)
            batches = iter(track(read_batches(source, schema, settings, zone), "Reading taps"))
            days = _Splitter(draft, schema, ActionsSeen(actions), trains, by).split(batches, until)
            (draft / "days.json").write_text(json.dumps(asdict(days), default=str))
    return Days(**json.loads((folder / "days.json").read_text()) | {"folder": folder})


class _Splitter:
    """Writes rows by day as they come, and makes each day's journeys once all have been seen."""

    def __init__(
        self,
        folder: Path,
        schema: Schema,
        actions: ActionsSeen,
        trains: Trains | None,
        by: str | None,
    ) -> None:
        self.folder, self.schema, self.actions, self.trains = folder, schema, actions, trains
        self.single = schema is SINGLE_TAPS
        self.ends = ["station"] if self.single else ["origin", "destination"]
        self.times = ["time"] if self.single else ["tap_in", "tap_out"]
        self.key, self.carded = secrets.randbits(63), False
        self.others, self.blanks, self.stations = OtherColumns(by), BlankCards(), Counter[str]()
        self.gates = GateCounts()
        self.files: dict[int, list[Path]] = {}

    def split(self, batches: Iterator[Table], until: Callable[[Days], float] | None) -> Days:
        weighted = False
        for part, table in enumerate(batches):
            table = as_journeys(table, self.schema)
            zone = zone_of(table.frame, self.times[0]) if table.dated else None
            weighted |= "weight" in table.frame
            self._write(self._rows(table), zone, part)
        if self.single:
            self.actions.check(table.name, pairs=self.trains is None)
        files = [file for group in self.files.values() for file in group]
        known = self.trains.known if self.trains else None
        cards = blank_cards(files, self.ends, self.key, known) if self.carded else []
        names = sorted(self.stations.keys() - cards, key=lambda name: (-self.stations[name], name))
        blanks = blank_stations(names, known)
        variants = {} if self.trains else commonest_spellings(n for n in names if n not in blanks)
        found = Days(self.folder, table.name, list(table.files), zone, table.dated, weighted)
        found = replace(found, days=sorted(self.files), variants=variants, cards=len(cards))
        if self.trains:
            exits = self.schema not in ENTRIES and self.gates.gated(live=until is not None)
            found = replace(found, exits=exits, until_s=until(found) if until else None)
        return self._make_journeys(
            self._with_others(found, files), variants | dict.fromkeys(blanks)
        )

    def _rows(self, table: Table) -> pl.DataFrame:
        """A batch with times in seconds, and with no card id or other column as it was written."""
        frame = table.frame.with_columns(seconds(name, dated=table.dated) for name in self.times)
        if table.headers.get("card_id") == "token_id":
            frame = frame.with_columns(pl.col(self.ends).replace(TIDES_MISSING, None))
        card = pl.lit(None, pl.UInt64).alias("card")
        if "card_id" in frame:
            self.carded, card = True, card_hash(self.key)
            self.blanks.see(frame["card_id"])
        for end in self.ends:
            self.stations.update(dict(frame[end].drop_nulls().value_counts().iter_rows()))
        weight = pl.col("weight") if "weight" in frame else pl.lit(1.0)
        if self.single:
            own = {"enters": self.actions.enters(frame), "weight": weight.fill_null(1.0)}
        else:
            frame, number = with_overnight_exits(frame, table), pl.col("row")
            named = pl.coalesce("journey_id", pl.format("row {}", number))
            ids = named if "journey_id" in frame else number.cast(pl.String)
            own = {"journey_id": ids, "weight": weight}
        others = self.others.coded(table, self.schema, [*self.ends, *self.times])
        return frame.select("row", *self.ends, *self.times, card, *others, **own)

    def _write(self, rows: pl.DataFrame, zone: str | None, part: int) -> None:
        self.gates.see(rows)
        days = rows.with_columns(day=service_day(pl.col(self.times[0]), zone).fill_null(NO_DAY))
        for (day,), group in days.partition_by("day", as_dict=True, include_key=False).items():
            self.files.setdefault(day, []).append(self.folder / f"rows{day}_{part}.parquet")
            group.write_parquet(self.files[day][-1], compression="lz4")

    def _with_others(self, found: Days, files: list[Path]) -> Days:
        days = max(1, len(self.files.keys() - {NO_DAY}))
        groups, left_out = self.others.groups(days, rows_each=1 + self.single)
        # Short values, such as fare class 1, may be a card's number by chance.
        values = {value for group in groups.values() for value in group}
        cards = cards_among(values, files, self.key, long=True) if self.carded else []
        if self.others.by and set(groups[self.others.by]) & set(cards):
            cause = f"{found.name}: the column of {option('by')} holds card ids."
            raise MissingOptionError(cause, {"by": None})
        left_out += [name for name, group in groups.items() if set(group) & set(cards)]
        others = {name: group for name, group in groups.items() if name not in left_out}
        return replace(found, by=self.others.by, others=others, left_out=left_out)

    def _make_journeys(self, found: Days, spellings: dict[str, str | None]) -> Days:
        """One day at a time, carrying late entries into the next."""
        streets = self.carded and street_walks(self.trains).height > 0
        blank = self.blanks.hashes(self.key)
        others = [OTHER + name for name in found.others]
        tally: Counter[str] = Counter()
        waiting, numbered, crossings, later = None, 0, 0, 0
        cut_s = until_s = found.until_s
        riders = pl.Series("card", [], pl.UInt64)
        for day in track(found.days, "Pairing taps") if self.single else found.days:
            rows = self._read(day, others, found.dated).with_columns(
                pl.col(self.ends).replace(spellings), pl.col("card").replace(blank, None)
            )
            rows, after = (rows, rows.clear()) if cut_s is None else cut_at(rows, cut_s)
            if cut_s is None and day == found.days[-1] and self.trains and found.exits:
                until_s = cut_short(rows)
            if self.single:
                more, unpaired = day + 1 in self.files, Unpaired(found.exits, until_s)
                rows, outcomes, waiting = pair_day(rows, waiting, numbered, more, unpaired)
                after = after.select("row", status=pl.lit("after_now"))
                outcomes = pl.concat([outcomes, after], how="diagonal").sort("row")
                numbered += rows.height
            else:
                later += after.height
                if streets or not found.exits:
                    shared = shared_cards(rows.sort("card", "tap_in"))
                    rows = rows.with_columns(pl.col("card").replace(shared, None))
            if not found.exits:
                rows, riders = number_riders(rows, riders)
            if streets and self.trains:
                rows = mark_crossings(rows, self.trains).sort("tap_in", "journey_id")
                sides = rows.select("crossing", "journey_id", "tap_in").drop_nulls().unique()
                crossings += sides.height - sides["crossing"].n_unique()
            if self.single:
                tally.update(dict(outcomes["status"].value_counts().iter_rows()))
                outcomes = _of_whole_journeys(outcomes, rows) if streets else outcomes
                outcomes.write_parquet(self.folder / f"outcomes{day}.parquet", compression="lz4")
            optional = ["crossing"] * streets + ["rider"] * (not found.exits)
            rows = rows.select(*others, *JOURNEY_COLUMNS, *optional)
            rows.write_parquet(self.folder / f"journeys{day}.parquet", compression="lz4")
        counts = dict(sorted(tally.items(), key=lambda item: (-item[1], item[0])))
        found = replace(found, until_s=until_s, later=later)
        return replace(found, single_taps=counts, crossings=crossings if streets else None)

    def _read(self, day: int, others: list[str], dated: bool) -> pl.DataFrame:
        """Take a day's rows off the disk."""
        parts = [pl.read_parquet(file.read_bytes()) for file in self.files[day]]
        for file in self.files[day]:
            file.unlink()
        lacking = pl.DataFrame(schema=dict.fromkeys(others, pl.UInt8))
        rows = pl.concat([*parts, lacking], how="diagonal")
        own = [name for name in rows.columns if not name.startswith(OTHER)]
        rows = rows[own + others]
        return rows if dated else in_one_spell(rows, self.times)


def as_journeys(table: Table, schema: Schema) -> Table:
    """Entries alone as journeys with blank exits. Any other layout stays as it is."""
    if schema not in ENTRIES:
        return table
    station, time = (column.name for column in schema.columns[:2])
    ends = {"origin": pl.col(station), "destination": pl.lit(None, pl.String)}
    times = {"tap_in": pl.col(time), "tap_out": pl.lit(None, table.frame.schema[time])}
    return replace(table, frame=table.frame.with_columns(**ends, **times))


def with_overnight_exits(journeys: pl.DataFrame, table: Table) -> pl.DataFrame:
    """Where a table gives both ends one day, move to the next the exits that come after its end."""
    if table.dated and "date" not in table.headers:
        return journeys
    tap_out = pl.col("tap_out")
    return journeys.with_columns(tap_out + DAY_S * (tap_out < pl.col("tap_in") - DAY_S / 2))


def _of_whole_journeys(outcomes: pl.DataFrame, journeys: pl.DataFrame) -> pl.DataFrame:
    """Give the taps beyond a street the id of their journey's first side."""
    first = pl.col("journey_id").first().over("crossing")
    ids = journeys.drop_nulls("crossing").select("journey_id", first=first)
    return outcomes.with_columns(pl.col("journey_id").replace(ids["journey_id"], ids["first"]))
