"""The tables of `assign`: flows, turns, skims and convergence."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats
from viatrace.io.omx import Matrices
from viatrace.io.results.privacy import FEW
from viatrace.road.assignment.equilibrium.record import Solved, Study
from viatrace.road.assignment.outcomes import FLOW_DECIMALS
from viatrace.road.choice.tables import link_table, repeats_vehicles
from viatrace.road.network.centroids import zone_numbers
from viatrace.road.network.classes import movements

SKIMMED = "time_s", "distance_m", "toll"


def flows_table(
    case: Solved, base: Solved | None, study: Study, closed: Flags, selected: Flags
) -> pl.DataFrame:
    """Capacities and background traffic are for the whole period, as flows are."""
    supply, found, names = case.supply, case.equilibrium, study.demand.classes.names
    flow, time_s = _rounded(found.flow), np.where(closed, np.nan, found.time_s)
    load = study.demand.classes.pce @ found.class_flow
    values: dict[str, Any] = {"flow": flow, "time_s": time_s}
    values["capacity"] = np.where(np.isinf(supply.capacity), np.nan, supply.capacity)
    values["saturation"] = np.where(closed, 0.0, supply.saturation(load))
    values |= {"free_flow_s": case.network.graph.free_s, "length_m": case.network.graph.length_m}
    if len(names) > 1:
        values |= {f"flow_{n}": _rounded(of) for n, of in zip(names, found.class_flow, strict=True)}
    values |= {key: of for key in ("background", "toll") if (of := getattr(supply, key)).any()}
    if selected.any():
        values |= {"selected": selected, "selected_flow": _rounded(found.selected_flow)}
    if base is not None:
        added = 0, len(flow) - len(base.network)
        before = np.pad(_rounded(base.equilibrium.flow), added)
        values |= {"closed": closed, "base_flow": before, "change": _rounded(flow - before)}
        values["base_time_s"] = np.pad(base.equilibrium.time_s, added, constant_values=np.nan)
    if repeats_vehicles(given := study.demand.table.frame):
        # Without each trip's route, only a flow that fewer vehicles could not make is safe to show.
        made = (
            given.select("vehicle_id", trips=study.trips).drop_nulls().group_by("vehicle_id").sum()
        )
        most = np.maximum(flow, values.get("base_flow", 0.0))
        values["shared"] = most > made["trips"].top_k(FEW - 1).to_numpy().sum() + 0.5
    return study.demand.with_fleet_shared(link_table(case.network, values).fill_nan(None))


def turns_table(case: Solved, base: Solved | None) -> pl.DataFrame:
    """The turns that carry any flow."""
    turns = _turns(case)
    if base is None:
        return turns
    before, keys = _turns(base).rename({"flow": "base_flow"}), turns.columns[:-1]
    turns = turns.join(before, keys, "full", coalesce=True, maintain_order="left_right")
    turns = turns.with_columns(pl.col("flow", "base_flow").fill_null(0.0))
    return turns.with_columns(change=(pl.col("flow") - pl.col("base_flow")).round(FLOW_DECIMALS))


def _turns(case: Solved) -> pl.DataFrame:
    network, flow = case.network, _rounded(case.equilibrium.turn_flow)
    used, links = np.flatnonzero(flow), network.links
    source, target = network.graph.turns.source[used], network.graph.turns.target[used]
    columns = {
        "node_id": links["to_node"].gather(source),
        "from_link": links["link_id"].gather(source),
        "to_link": links["link_id"].gather(target),
    }
    if network.shapes is not None:
        columns["movement"] = movements(network).gather(used)
    return pl.DataFrame({**columns, "flow": flow[used]})


def skims_table(
    case: Solved, base: Solved | None, study: Study, inside: Flags, *, selecting: bool
) -> pl.DataFrame:
    """A row for each pair and class, with the means over its trips that arrive."""
    demand = study.demand
    ends = demand.table.frame.select(pl.col("^(origin|destination)_(zone|link|lon|lat)$"))
    means = dict(zip(SKIMMED, case.equilibrium.skims, strict=False))
    if base is not None:
        means |= {f"base_{n}": of for n, of in zip(SKIMMED, base.equilibrium.skims, strict=False)}
    if selecting:
        means["selected"] = case.equilibrium.skims.selected
    if len(demand.classes.names) > 1:
        classes = pl.Series("class", demand.classes.names).gather(demand.classes.of_row)
        ends = ends.with_columns(classes)
    rows = ends.with_columns(trips=study.trips, status=case.status, **means)
    rows = rows.filter(inside).fill_nan(None)
    if rows.select(pl.struct(ends.columns).n_unique()).item() == len(rows):
        return rows
    weight = pl.col("trips") + 1e-12  # a pair with no trips still has a time
    return rows.group_by(ends.columns, maintain_order=True).agg(
        pl.col("trips").sum(),
        pl.col("status").first(),
        *(
            pl.when(pl.col(n).count() > 0).then(
                (pl.col(n) * weight).sum() / weight.filter(pl.col(n).is_not_null()).sum()
            )
            for n in means
        ),
    )


def selected_table(skims: pl.DataFrame) -> pl.DataFrame:
    """The pairs that use the selected links, largest first."""
    pairs = skims.select(
        pl.col("^((origin|destination)_.*|class|trips)$"),
        selected_trips=(pl.col("trips") * pl.col("selected")).round(FLOW_DECIMALS),
    )
    return pairs.filter(pl.col("selected_trips") > 0).sort(
        "selected_trips", descending=True, maintain_order=True
    )


def convergence_table(cases: Mapping[str, Solved]) -> pl.DataFrame:
    return pl.concat(
        pl.DataFrame({"case": name, "iteration": range(1, len(gaps) + 1), "gap": gaps})
        for name, gaps in ((name, case.equilibrium.gaps) for name, case in cases.items())
    )


def skim_matrices(
    skims: pl.DataFrame,
    zones: pl.Series,
    classes: tuple[str, ...],
    others: Sequence[Callable[[], Floats]],
) -> Matrices:
    """`others` may give each class's skims between all zones, for the pairs that have no trips."""
    matrices, count = {}, len(zones)
    for group, name in enumerate(classes):
        own = skims.filter(pl.col("class") == name) if len(classes) > 1 else skims
        origin, destination = (
            zone_numbers(own[f"{e}_zone"], zones) for e in ("origin", "destination")
        )
        filled = others[group]() if others else np.full((len(SKIMMED), count, count), np.nan)
        # A class is the user's text, and a slash would make a group in the file.
        prefix = f"{name.replace('/', '_')}_" if len(classes) > 1 else ""
        for column, matrix in zip(SKIMMED, filled, strict=True):
            matrices[prefix + column] = matrix
            matrix[origin, destination] = own[column].to_numpy()
    return Matrices(zones, matrices)


def _rounded(flow: Floats) -> Floats:
    return flow.round(FLOW_DECIMALS) + 0.0
