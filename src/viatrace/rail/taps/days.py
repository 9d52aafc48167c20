"""Taps of any layout, size and order, streamed into one file of journeys per service day."""

import json
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import polars as pl

from viatrace.io.results import Finding, note
from viatrace.io.scratch import whole
from viatrace.io.tables import Source, Table, pick_schema, read_batches
from viatrace.progress import track
from viatrace.rail.inputs import TIDES_MISSING
from viatrace.rail.names import commonest_spellings
from viatrace.rail.taps.actions import Actions
from viatrace.rail.taps.cards import blank_cards, card_hash
from viatrace.rail.taps.layouts import JOURNEY_COLUMNS, JOURNEYS, SINGLE_TAPS
from viatrace.rail.taps.pairing import pair_taps
from viatrace.rail.times import DAY_S, seconds, service_day, zone_of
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
    days: list[int]
    single_taps: dict[str, int]
    """Rows by outcome, if the input had one per tap."""
    variants: dict[str, str]
    cards: int = 0
    """How many card ids stood in a station's column, and were blanked."""

    @property
    def findings(self) -> list[Finding]:
        text = "Card ids in place of a station, each taken as a blank: {cards:,}."
        return [note("cards_as_stations", text, cards=self.cards)] * bool(self.cards)

    def journeys(self, day: int) -> pl.LazyFrame:
        files = sorted((self.folder / f"journeys{day}").iterdir())
        return pl.scan_parquet(files, glob=False).select(JOURNEY_COLUMNS)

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
    stations: Mapping[str, str] | None,
) -> Days:
    """Read the taps into a folder, unless an interrupted run has already finished doing so.

    `stations` are a timetable's, by every name. Without them, plain variants of a name are merged.
    """
    if not folder.is_dir():
        for stale in folder.parent.glob(f".{folder.name}.*"):  # left by a run that was killed
            shutil.rmtree(stale)
        with whole(folder) as draft:
            draft.mkdir()
            schema = pick_schema(source, [JOURNEYS, SINGLE_TAPS], settings)
            batches = iter(track(read_batches(source, schema, settings, zone), "Reading taps"))
            if schema is JOURNEYS:
                days = _split_journeys(batches, draft, stations)
            else:
                days = _split_taps(batches, draft, actions, stations)
            (draft / "days.json").write_text(json.dumps(asdict(days), default=str))
    return Days(**json.loads((folder / "days.json").read_text()) | {"folder": folder})


def _write_days(
    frame: pl.DataFrame, time: str, zone: str | None, stem: Path, part: int
) -> set[int]:
    days = frame.with_columns(day=service_day(pl.col(time), zone).fill_null(NO_DAY))
    groups = days.partition_by("day", as_dict=True, include_key=False)
    for (day,), rows in groups.items():
        Path(f"{stem}{day}").mkdir(exist_ok=True)
        rows.write_parquet(Path(f"{stem}{day}") / f"{part}.parquet", compression="lz4")
    return {day for (day,) in groups}


def _describe(table: Table, time: str, folder: Path) -> Days:
    zone = zone_of(table.frame, time) if table.dated else None
    weighted = "weight" in table.frame
    return Days(folder, table.name, list(table.files), zone, table.dated, weighted, [], {}, {})


def _split_journeys(
    batches: Iterator[Table], folder: Path, known: Mapping[str, str] | None
) -> Days:
    key, carded = secrets.randbits(63), False
    days: set[int] = set()
    for part, table in enumerate(batches):
        found = _describe(table, "tap_in", folder)
        tap_in, tap_out = (seconds(name, dated=table.dated) for name in ("tap_in", "tap_out"))
        if not table.dated or "date" in table.headers:  # both ends were given one day
            tap_out += DAY_S * (tap_out < tap_in - DAY_S / 2)
        number = pl.col("row").cast(pl.String)
        frame = table.frame.with_columns(
            tap_in=tap_in,
            tap_out=tap_out,
            journey_id=pl.coalesce("journey_id", pl.format("row {}", number))
            if "journey_id" in table.frame
            else number,
            weight="weight" if found.weighted else pl.lit(1.0),
        )
        carded |= "card_id" in frame
        card = card_hash(key) if "card_id" in frame else pl.lit(None, pl.UInt64).alias("card")
        frame = frame.select(*JOURNEY_COLUMNS, card)
        days |= _write_days(frame, "tap_in", found.zone, folder / "journeys", part)
    files = sorted(folder.glob("journeys*/*"))
    cards = blank_cards(files, ["origin", "destination"], key, known) if carded else []
    return replace(found, days=sorted(days), cards=len(cards))


def _split_taps(
    batches: Iterator[Table], folder: Path, actions: Actions, known: Mapping[str, str] | None
) -> Days:
    key = secrets.randbits(63)
    days: set[int] = set()
    seen: Counter[str] = Counter()
    stations: Counter[str] = Counter()
    for part, table in enumerate(batches):
        found, frame = _describe(table, "time", folder), table.frame
        if table.headers["card_id"] == "token_id":
            frame = frame.with_columns(pl.col("card_id", "station").replace(TIDES_MISSING, None))
        seen.update(dict(frame["action"].drop_nulls().value_counts().iter_rows()))
        enters = actions.classify(seen)
        frame = frame.select(
            "row",
            "station",
            card_hash(key),
            time=seconds("time", dated=table.dated),
            enters=pl.col("action").replace_strict(enters, default=None, return_dtype=pl.Boolean),
            weight=pl.col("weight").fill_null(1.0) if found.weighted else pl.lit(1.0),
        )
        stations.update(dict(frame.drop_nulls()["station"].value_counts().iter_rows()))
        days |= _write_days(frame, "time", found.zone, folder / "taps", part)
    actions.check(found.name, seen)
    cards = blank_cards(sorted(folder.glob("taps*/*")), ["station"], key, known)
    names = sorted(stations.keys() - cards, key=lambda name: (-stations[name], name))
    variants = commonest_spellings(names) if known is None else {}
    tally = _pair_days(folder, sorted(days), variants)
    return replace(found, days=sorted(days), single_taps=tally, variants=variants, cards=len(cards))


def _pair_days(folder: Path, days: list[int], variants: dict[str, str]) -> dict[str, int]:
    """Pair one day at a time, carrying late entries into the next."""
    tally: Counter[str] = Counter()
    carried: list[pl.DataFrame] = []
    numbered = 0
    unusable = (
        pl.when(pl.col("enters").is_null())
        .then(pl.lit("not_a_gate"))
        .when(pl.col("time").is_null())
        .then(pl.lit("missing_time"))
        .when(pl.col("card").is_null())
        .then(pl.lit("missing_card"))
    )
    for day in track(days, "Pairing taps"):
        taps = pl.read_parquet(sorted((folder / f"taps{day}").iterdir()), glob=False)
        shutil.rmtree(folder / f"taps{day}")
        taps = taps.with_columns(pl.col("station").replace(variants))
        left_out = taps.select("row", status=unusable).drop_nulls()
        until_s = taps["time"].max() if day + 1 in days else float("inf")
        usable = pl.concat([taps.filter(unusable.is_null()), *carried])
        journeys, outcomes, waiting = pair_taps(usable, until_s)  # type: ignore[arg-type]
        carried = [waiting]
        journeys = journeys.sort("tap_in", "origin", "destination", "tap_out", "weight", "row")
        journeys = journeys.with_columns(
            journey_id=(pl.int_range(pl.len()) + numbered).cast(pl.String)
        )
        numbered += journeys.height
        ids = pl.concat(journeys.select("journey_id", row=end) for end in ("row", "exit_row"))
        outcomes = pl.concat([outcomes, left_out]).join(ids, on="row", how="left").sort("row")
        tally.update(dict(outcomes["status"].value_counts().iter_rows()))
        outcomes.write_parquet(folder / f"outcomes{day}.parquet", compression="lz4")
        (folder / f"journeys{day}").mkdir()
        journeys = journeys.select(JOURNEY_COLUMNS)
        journeys.write_parquet(folder / f"journeys{day}" / "0.parquet", compression="lz4")
    return dict(sorted(tally.items(), key=lambda item: (-item[1], item[0])))
