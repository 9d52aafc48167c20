"""Fixes in any order, cut into partitions of whole vehicles: in memory, or on disk if many."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Ints, starts_of
from viatrace.io.scratch import Scratch, whole
from viatrace.road.network.arrays import Projection
from viatrace.road.network.profiles.profile import Motion
from viatrace.road.traces.clean import Cleaned, clean

IN_MEMORY_ROWS = 1_500_000
# Vehicles are hashed into buckets, and a partition is a range of buckets. Small inputs are cut
# finely enough to share among threads; large ones coarsely enough to keep the overhead low.
BUCKETS = 16_384
PARTITIONS = 32
PARTITION_ROWS = 16_000, 400_000
ROW_GROUP = 8192
_INDEX = "fixes.npz"


class Slice(NamedTuple):
    """Rows of one batch, which is a frame or a file."""

    batch: pl.DataFrame | Path
    first: int
    rows: int


class Partition(NamedTuple):
    number: int
    slices: list[Slice]
    prefixed: bool
    motion: Motion
    cleaned: Cleaned | None = None  # if that has been done already

    def clean(self, projection: Projection) -> Cleaned:
        return self.cleaned or clean(self._read(), projection, self.motion)

    def _read(self) -> pl.DataFrame:
        frame = pl.concat(
            (
                batch.slice(first, rows)
                if isinstance(batch, pl.DataFrame)
                else pl.scan_parquet(batch, glob=False).slice(first, rows).collect()
                for batch, first, rows in self.slices
            ),
            how="diagonal_relaxed",
        )
        if self.prefixed:
            vehicle = pl.col("vehicle_id").fill_null("")
            frame = frame.with_columns(trip_id=pl.format("{}/{}", vehicle, "trip_id"))
        return frame


@dataclass(frozen=True)
class Partitioned:
    """All of an input. `scratch` holds it, unless it is in memory."""

    partitions: list[Partition]
    rows: int
    scratch: Scratch | None


def partition_fixes(
    batches: Iterable[pl.DataFrame], scratch: Scratch, motion: Motion
) -> Partitioned:
    """Partition the batches, or find that done by an earlier run that was interrupted."""
    if not scratch.was_left(_INDEX):
        held, starts, trips = [], [], []
        for batch, start in map(_by_bucket, batches):
            held.append(batch)
            starts.append(start)
            if {"trip_id", "vehicle_id"} <= set(batch.columns):
                trips.append(batch.select("trip_id", "vehicle_id").unique().drop_nulls("trip_id"))
            if sum(start[-1] for start in starts) > IN_MEMORY_ROWS:
                _spill(held, len(starts), scratch.path)
        # Where several vehicles have a trip "1", the vehicle must be part of a trip's id.
        prefixed = bool(trips) and not pl.concat(trips).unique()["trip_id"].is_unique().all()
        if held:
            return _cut(held, np.array(starts), prefixed, motion, None)
        with whole(scratch.path / _INDEX) as draft, draft.open("wb") as file:
            np.savez(file, starts=np.array(starts), prefixed=prefixed)
    with np.load(scratch.path / _INDEX) as saved:
        files = [scratch.path / f"fixes-{k}.parquet" for k in range(len(saved["starts"]))]
        return _cut(files, saved["starts"], bool(saved["prefixed"]), motion, scratch)


def _by_bucket(batch: pl.DataFrame) -> tuple[pl.DataFrame, Ints]:
    ids = [name for name in ("vehicle_id", "trip_id") if name in batch]
    if len(ids) == 2 and batch["vehicle_id"].has_nulls():  # given on a trip's first row alone
        of_trip = pl.when(pl.col("trip_id").is_not_null()).then(
            pl.max("vehicle_id").over("trip_id")
        )
        batch = batch.with_columns(pl.coalesce("vehicle_id", of_trip))
    hashed = batch.select(pl.coalesce(ids)).to_series().hash(0).to_numpy()
    bucket = (hashed % BUCKETS).astype(np.uint16)
    start = starts_of(np.bincount(bucket, minlength=BUCKETS))
    return batch[np.argsort(bucket, kind="stable")], start


def _spill(held: list[pl.DataFrame], batches: int, folder: Path) -> None:
    while held:
        path = folder / f"fixes-{batches - len(held)}.parquet"
        held.pop(0).write_parquet(
            path, compression="lz4", statistics=False, row_group_size=ROW_GROUP
        )


def _cut(
    batches: Sequence[pl.DataFrame | Path],
    starts: Ints,
    prefixed: bool,
    motion: Motion,
    scratch: Scratch | None,
) -> Partitioned:
    total = starts.sum(0)
    size = int(np.clip(total[-1] // PARTITIONS, *PARTITION_ROWS))
    wanted = np.linspace(0, total[-1], max(1, total[-1] // size) + 1)
    edges = np.unique([*np.searchsorted(total, wanted[:-1]), BUCKETS])

    def slices(low: int, high: int) -> Iterator[Slice]:
        for batch, start in zip(batches, starts, strict=True):
            if start[high] > start[low]:
                yield Slice(batch, int(start[low]), int(start[high] - start[low]))

    parts = (list(slices(low, high)) for low, high in pairwise(edges))
    partitions = [
        Partition(k, part, prefixed, motion) for k, part in enumerate(filter(None, parts))
    ]
    return Partitioned(partitions, int(total[-1]), scratch)
