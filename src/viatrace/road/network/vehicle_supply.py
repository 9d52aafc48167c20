"""What a planner's link table says of capacities, volume-delay curves and free-flow times."""

from dataclasses import replace

import polars as pl

from viatrace.arrays import Flags
from viatrace.errors import InputError, option
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.road.network.link_columns import numbers_if_all
from viatrace.road.network.units import plausible_kmh
from viatrace.settings import Settings

_NAMES = {
    "capacity": "capacity cap linkcapacity capacityvph capacityvehh hourlycapacity 通行能力 "
    "capacityab abcapacity",
    "capacity_back": "capacityback capacityba bacapacity",
    "alpha": "alpha bpralpha vdfalpha vdfalpha1",
    "beta": "beta bprbeta vdfbeta vdfbeta1",
    "toll": "toll",
    "background": "background backgroundflow preload",
    "free_flow_s": "freeflows",
    "free_flow_min": "freeflowmin freeflowtimemin",
}
_TNTP_NAMES = {"alpha": "b", "beta": "power", "free_flow_min": "freeflowtime"}  # saved as a table


def with_supply_names(table: Table, settings: Settings) -> Table:
    """The columns of supply under our names, as numbers if they all are."""
    frame = table.frame
    theirs = {plain(name): name for name in frame.columns}
    from_tntp = set(_TNTP_NAMES.values()) <= theirs.keys()
    for ours, usual in (_NAMES | (_TNTP_NAMES if from_tntp else {})).items():
        chosen = settings.columns.get(ours)
        names = usual.split() if chosen is None else [plain(chosen)]
        name = next((theirs[name] for name in names if name in theirs), None)
        if name is None and chosen:
            given = option("columns", {ours: chosen})
            raise InputError(f'{given}: {table.name} has no column "{chosen}" to spare.')
        cells = [] if name is None else [_numbers(frame[name]).alias(ours)]
        frame = frame.drop(ours, name or ours, strict=False).with_columns(cells)
    if frame.schema.get("free_flow_min") == pl.Float64 and "free_flow_s" not in frame:
        frame = frame.with_columns(free_flow_s=60 * pl.col("free_flow_min")).drop("free_flow_min")
    if from_tntp:  # whose speeds are in any unit, or 0
        frame = frame.drop("speed_kmh", strict=False)
    return replace(table, frame=frame)


def _numbers(cells: pl.Series) -> pl.Series:
    """Anything else stays as it is, and is refused only if it is ever needed."""
    readable = cells.dtype.is_numeric() or cells.dtype == pl.String
    numbers = numbers_if_all(cells) if readable else None
    return cells if numbers is None else numbers


def with_capacities_facing(links: pl.DataFrame, backwards: Flags) -> pl.DataFrame:
    """A link that runs against its row takes that row's `capacity_back`, if there is one."""
    if not {"capacity", "capacity_back"} <= set(links.columns):
        return links
    back = pl.when(pl.Series(backwards)).then("capacity_back")
    return links.with_columns(capacity=pl.coalesce(back, "capacity")).drop("capacity_back")


def with_free_flow(links: pl.DataFrame) -> pl.DataFrame:
    """Stated times as speeds. `free_flow_s` stays only where no speed can stand for it."""
    if not links.schema.get("free_flow_s", pl.String()).is_numeric():
        return links
    time_s = pl.when(pl.col("free_flow_s") >= 0).then("free_flow_s").cast(pl.Float64)
    kmh = plausible_kmh(pl.col("length_m") / time_s * 3.6)
    links = links.with_columns(
        speed_kmh=pl.coalesce(kmh, "speed_kmh"),
        free_flow_s=pl.when(kmh.is_null()).then(time_s),
    )
    return links if links["free_flow_s"].count() else links.drop("free_flow_s")
