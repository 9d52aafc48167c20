"""The work on one partition: clean, match, and make its tables. It may run on another machine."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from viatrace.io.scratch import whole
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.engine import run, run_calibrated
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.output.tables import (
    points_table,
    route_tables,
    usage_table,
    vehicles_table,
)
from viatrace.road.matching.output.unmatched import mark_strays
from viatrace.road.matching.protocol import Matcher
from viatrace.road.network.arrays import Projection
from viatrace.road.traces.partitions import Partition

ROW_GROUP = 8192  # small, because `points` is read back a range of rows at a time

Tables = dict[str, pl.DataFrame]


class FittedMatcher(NamedTuple):
    """All that is fitted once, and that every partition needs."""

    roads: Roads
    link_ids: pl.Series
    projection: Projection
    survey: Survey
    matcher: Matcher
    folder: Path | None  # for the tables, if they are not to be kept in memory
    prior: str  # that of the roads' costs
    stage: str = "first"  # keeps apart the tables of a partition that is matched twice


def match_partition(fitted: FittedMatcher, partition: Partition) -> Tables | Path:
    """The partition's tables, or their folder. One that is already there is not made again."""
    if fitted.folder is None:
        return _tables(fitted, partition)
    folder = fitted.folder / f"{fitted.stage}-{partition.number}"
    if not folder.is_dir():
        with whole(folder) as draft:
            draft.mkdir()
            for name, frame in _tables(fitted, partition).items():
                size = ROW_GROUP if name == "points" else None
                frame.write_parquet(
                    draft / f"{name}.parquet", compression="lz4", row_group_size=size
                )
    return folder


def scan_part(part: Tables | Path, name: str) -> pl.LazyFrame:
    """A table of what `match_partition` returned."""
    if isinstance(part, Path):
        return pl.scan_parquet(part / f"{name}.parquet", glob=False)
    return part[name].lazy()


def _tables(fitted: FittedMatcher, partition: Partition) -> Tables:
    cleaned = partition.clean(fitted.projection)
    trips = fitted.survey.sensors.applied_to(cleaned.trips)
    gauge = fitted.matcher if fitted.matcher.measures_noise else Hmm()
    placed, noise = run_calibrated(gauge, fitted.roads, trips, fitted.survey.noise)
    if gauge is not fitted.matcher:
        placed = run(fitted.matcher, fitted.roads, trips, noise)
    mark_strays(cleaned.trips, placed.points)
    tables = route_tables(fitted.roads, fitted.link_ids, cleaned, placed)
    tables["points"] = points_table(fitted.roads, fitted.link_ids, cleaned, placed.points)
    tables["vehicles"] = vehicles_table(cleaned, noise)
    tables["usage"] = usage_table(placed.legs)
    tables["tally"] = tables["points"]["status"].value_counts()
    return tables
