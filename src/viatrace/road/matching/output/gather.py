"""Joining the partitions' tables into a match's tables and its tally."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.io.scratch import whole
from viatrace.progress import track
from viatrace.road.link_times.tables import time_tables
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.output.tables import STATUS_NAMES
from viatrace.road.matching.partition import Tables, scan_part
from viatrace.road.network import Network
from viatrace.road.network.contraflow import links_with_contraflow

ORDERED_ROWS = 2_000_000  # points are put back in input order this many at a time
_JOINED: Final = "diagonal_relaxed"  # the files of one GPS may differ in their attributes


def gather(
    parts: Sequence[Tables | Path], rows: int, network: Network, roads: Roads, folder: Path | None
) -> tuple[dict[str, Any], dict[str, int]]:
    """The tables, which stay on disk if there is a `folder`, and the count of each status."""
    tally: Counter[str] = Counter()
    for part in parts:
        tally.update(dict(_read(part, "tally").iter_rows()))

    tables: dict[str, Any] = {}
    for name in ("routes", "points", "traversals", "vehicles"):
        if folder is None:
            tables[name] = pl.concat((_read(part, name) for part in parts), how=_JOINED)
        else:
            files = [part / f"{name}.parquet" for part in parts if isinstance(part, Path)]
            tables[name] = _scanned(files)
    if folder is not None:
        tables["points"] = _in_input_order(tables["points"], rows, folder)
    elif len(parts) > 1:
        tables["points"] = tables["points"].sort("row")
    lawful, wrong = np.split(_count_trips(parts, len(roads.links)), [len(network)])
    links = links_with_contraflow(network, roads.against[wrong > 0]).clone()
    tables["links"] = links.insert_column(
        -1, pl.Series("trips", np.append(lawful, wrong[wrong > 0]))
    )
    tables["bans"] = network.bans()
    if tables["vehicles"].lazy().select(pl.col("interval_s").count()).collect().item():
        tables |= time_tables(tables["traversals"].lazy(), network)
    return tables, {name: tally[name] for name in STATUS_NAMES if tally[name] or name == "matched"}


def _count_trips(parts: Sequence[Tables | Path], links: int) -> Ints:
    """How many trips drove each link."""
    trips = np.zeros(links, np.int64)
    for usage in (_read(part, "usage") for part in parts):
        trips[usage["link"].to_numpy()] += usage["trips"].to_numpy()
    return trips


def _read(part: Tables | Path, name: str) -> pl.DataFrame:
    return scan_part(part, name).collect() if isinstance(part, Path) else part[name]


def _scanned(files: list[Path]) -> pl.LazyFrame:
    each = [pl.scan_parquet(file, glob=False) for file in files]
    if all(part.collect_schema() == each[0].collect_schema() for part in each):
        return pl.scan_parquet(files, glob=False)
    return pl.concat(each, how=_JOINED)


def _in_input_order(points: pl.LazyFrame, rows: int, folder: Path) -> pl.LazyFrame:
    blocks = {first: folder / f"points-{first}.parquet" for first in range(0, rows, ORDERED_ROWS)}
    for first, path in track(blocks.items(), "Restoring the order of the fixes"):
        if not path.exists():
            block = points.filter(pl.col("row").is_between(first, first + ORDERED_ROWS, "left"))
            with whole(path) as draft:
                block.collect().sort("row").write_parquet(draft, compression="lz4")
    return pl.scan_parquet(list(blocks.values()), glob=False)
