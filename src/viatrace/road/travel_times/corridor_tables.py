"""The `corridors`, `corridor_totals`, `corridor_days` and `changes` tables."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results.privacy import FEW
from viatrace.road.network import Network
from viatrace.road.travel_times.change import (
    CHANGE_FIGURES,
    change_across,
    expected_times,
    is_clear,
)
from viatrace.road.travel_times.corridors import Corridor
from viatrace.road.travel_times.counting import CountPlan
from viatrace.road.travel_times.reliability import CorridorPasses, corridor_time
from viatrace.road.travel_times.usual import hour_of_week

_SHOWN = 50, 85, 95
BOTH_WAYS = "both ways"
_COUNTS = ["trips", "whole_trips", "vehicles", "days"]
_TIMES = [f"{of}{end}_s" for of in ("p50", "p85", "p95", "mean") for end in ("", "_low", "_high")]
_CHANGES = [
    *["before_s", "after_s", "change_s", "change_low_s", "change_high_s"],
    *CHANGE_FIGURES,
    *(f"p{percent}_{side}_s" for side in ("before", "after") for percent in _SHOWN),
]
_INDICES = {
    "travel_time_index": pl.col("mean_s") / pl.col("free_flow_s"),
    "planning_time_index": pl.col("p95_s") / pl.col("free_flow_s"),
    "buffer_index": pl.col("p95_s") / pl.col("mean_s") - 1,
    "lottr": pl.col("p80_s") / pl.col("p50_s"),
}
_KEYS: dict[str, Any] = dict.fromkeys(["corridor", "direction"], pl.String)
_SPREAD = dict.fromkeys(_COUNTS, pl.Int64) | dict.fromkeys(
    ["effective_trips", "measured", *_TIMES, "p80_s", "length_m", "free_flow_s", *_INDICES],
    pl.Float64,
)
_SPLIT = dict.fromkeys(["days_before", "days_after"], pl.Int64) | dict.fromkeys(
    _CHANGES, pl.Float64
)
LEAST_KEPT = 0.25  # of a link's time, when the wait to turn off the corridor is taken out


def corridor_tables(
    corridors: Sequence[Corridor], timed: pl.DataFrame, plan: CountPlan
) -> dict[str, pl.DataFrame]:
    network, periods = plan.network, plan.periods
    by_period, overall, daily, changes = [], [], [], []
    for _, directions in groupby(corridors, lambda corridor: corridor.name):
        ways = [(way, _passes(way.links, timed, plan)) for way in directions]
        if periods.split and len(ways) == 2 and all(len(rows) for _, rows in ways):
            changes.append(_both_ways(ways, plan))
        for (name, direction, label, links), rows in ways:
            usual_s = plan.usual.time_s[:, links].astype(np.float64)
            known = {"corridor": name, "direction": direction}
            fixed = known | {"length_m": network.graph.length_m[links].sum()}
            fixed["free_flow_s"] = plan.usual.free_s[links].sum()
            for (cell,), part in sorted(rows.partition_by("cell", as_dict=True).items()):
                by_period.append(fixed | {"cell": cell} | _figures(part, usual_s))
            overall.append(fixed | _figures(rows, usual_s) | _place(network, links))
            overall[-1]["label"] = label
            changes.append(overall[-1])
            keys = (pl.lit(value).alias(key) for key, value in known.items())
            daily.append(_days(rows, usual_s).select(*keys, "*"))

    split = _SPLIT if periods.split else {}
    each = _table(by_period, _KEYS | {"cell": pl.Int16} | _SPREAD | split)
    place = {"label": pl.String, "links": pl.List(pl.String), "geometry": pl.Binary}
    tables = {
        "corridors": each.select(*_KEYS, *periods.labels(), pl.exclude(*_KEYS, "cell")),
        "corridor_totals": _table(overall, _KEYS | _SPREAD | place),
        "corridor_days": pl.concat(daily),
    }
    if periods.split:
        counts = {"label": pl.String, "trips": pl.Int64, "vehicles": pl.Int64}
        compared = _table(changes, _KEYS | counts | split | {"p_value": pl.Float64})
        tables["changes"] = compared.with_columns(changed=is_clear(pl.col("p_value")))
    return tables


def _place(network: Network, links: Ints) -> dict[str, Any]:
    lines = shapely.from_wkb(network.links["geometry"].gather(links).to_numpy())
    drawn = shapely.remove_repeated_points(shapely.LineString(shapely.get_coordinates(lines)))
    return {"links": network.links["link_id"].gather(links).to_list(), "geometry": drawn.wkb}


def _both_ways(ways: list[tuple[Corridor, pl.DataFrame]], plan: CountPlan) -> dict[str, Any]:
    """The change in the time there and back, which shows sooner than that of either way."""
    (one, there), (other, back) = ways
    rows = pl.concat([there, back.with_columns(pl.col("position") + len(one.links))])
    usual_s = plan.usual.time_s[:, np.append(one.links, other.links)]
    known = {"corridor": one.name, "direction": BOTH_WAYS, "label": one.label}
    return known | _counts(rows) | change_across(rows, usual_s)


def change_on(links: Ints, timed: pl.DataFrame, plan: CountPlan) -> dict[str, float]:
    """The change on any set of links, taken together."""
    rows = _on(links, timed, plan).with_columns(hour_of_week())
    return change_across(rows, plan.usual.time_s[:, links])


def _on(links: Ints, timed: pl.DataFrame, plan: CountPlan) -> pl.DataFrame:
    position = np.full(len(plan.network), -1, np.int32)
    position[links] = np.arange(len(links))
    rows = timed.with_columns(position=position[timed["link"].to_numpy()])
    split = plan.periods.split
    after = [(pl.col("date") >= split).alias("after")] if split else []
    return rows.filter(pl.col("position") >= 0).with_columns(after)


def _passes(links: Ints, timed: pl.DataFrame, plan: CountPlan) -> pl.DataFrame:
    """The links timed along a corridor. All those of a `run` have the clock of its first."""
    rows = _on(links, timed, plan)
    follows = (pl.col("step", "position").diff() == 1), pl.col("trip") == pl.col("trip").shift()
    run = (~pl.all_horizontal(follows).fill_null(False)).cum_sum()
    begins = rows.select(run=run).select(pl.col("run").is_first_distinct()).to_series()
    clock = pl.when(begins).then(pl.col("^(date|after|weekend|minute)$")).forward_fill()
    # A trip that turns off has waited for its own turn, not for the corridor's.
    wait_s = np.append(plan.usual.turn_wait_s, np.nan)
    ahead = np.append(plan.network.graph.turns.find(links[:-1], links[1:]), -1)
    extra_s = np.nan_to_num(wait_s[rows["turn"].to_numpy()] - wait_s[ahead[rows["position"]]])
    taken = pl.col("taken_s").cast(pl.Float64)
    rows = rows.with_columns(
        clock, run=run, taken_s=pl.max_horizontal(taken - pl.Series(extra_s), LEAST_KEPT * taken)
    )
    return rows.with_columns(hour_of_week(), plan.periods.cell(pl.col("weekend"), pl.col("minute")))


def _figures(rows: pl.DataFrame, usual_s: Floats) -> dict[str, Any]:
    """Of some passes. `usual_s` is (hours, links)."""
    if rows.is_empty():
        return dict.fromkeys([*_COUNTS, "effective_trips", "measured"], 0)
    expected_s = expected_times(rows, usual_s)
    run, day = rows["run"].cast(pl.Int64).to_numpy(), rows["date"].to_physical().to_numpy()
    position, taken_s = rows["position"].to_numpy(), rows["taken_s"].to_numpy()

    def times(kept: Flags | slice) -> dict[str, float]:
        numbered = np.cumsum(np.diff(run[kept], prepend=-1) > 0) - 1
        return corridor_time(
            CorridorPasses(numbered, position[kept], taken_s[kept], day[kept]), expected_s
        )

    figures: dict[str, Any] = times(slice(None)) | _counts(rows)
    figures["whole_trips"] = (np.bincount(run - run[0]) == len(expected_s)).sum()
    if "after" in rows:
        figures |= change_across(rows, usual_s)
        after = rows["after"].to_numpy()
        for side, kept in ("before", ~after), ("after", after):
            found = times(kept) if kept.any() else {}
            figures |= {f"p{p}_{side}_s": found.get(f"p{p}_s") for p in _SHOWN}
    return figures


def _counts(rows: pl.DataFrame) -> dict[str, int]:
    distinct = {"trips": "trip", "vehicles": "vehicle", "days": "date"}
    return {name: rows[column].n_unique() for name, column in distinct.items()}


def _days(rows: pl.DataFrame, usual_s: Floats) -> pl.DataFrame:
    """Each day's time, over that which is usual for the links and hours of its passes."""
    usual = pl.Series(usual_s[rows["hour"].to_numpy(), rows["position"].to_numpy()])
    days = rows.with_columns(usual=usual).group_by("date").agg(
        trips=pl.col("trip").n_unique(),
        slowness=(pl.col("taken_s").sum() / pl.col("usual").sum()).round(4),
        shared=pl.col("vehicle").n_unique() >= FEW,
    )  # fmt: skip
    return days.sort("date")


def _table(rows: list[dict[str, Any]], schema: dict[str, Any]) -> pl.DataFrame:
    frame = pl.DataFrame(rows, schema).with_columns(**_INDICES if "lottr" in schema else {})
    return frame.with_columns(
        pl.col("^(.*_s|length_m|effective_trips)$").round(1),
        pl.col("^(measured|lottr|.*_index|.*change(_low|_high)?)$").round(4),
    )
