"""A calibration's tables, over all of its periods."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import shapely
from scipy.special import stdtrit

from viatrace.io.tables.geometry import wkb_of
from viatrace.road.assignment.counts.balance import DRAWS, Balanced
from viatrace.road.assignment.counts.sites import USED, TrafficCounts
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.outcomes import FLOW_DECIMALS
from viatrace.road.assignment.scenarios.appraisal import LEVEL
from viatrace.road.choice.tables import link_table
from viatrace.road.network import Network

CONTRADICTS, OTHER_PERIOD = "contradicts", "other_period"
SDS = float(stdtrit(DRAWS - 1, 0.5 + LEVEL / 2))  # on either side of an interval's middle
_FLOWS = "flow", "held_out_flow", "one_factor_flow"


def demand_tables(periods: Sequence[Balanced]) -> dict[str, pl.DataFrame]:
    """`demand`, and `draws` with a column for each draw of its trips."""
    frames = [
        found.seed.rows.with_columns(period=pl.lit(found.period.name, pl.String))
        for found in periods
    ]
    trips, *draws = np.hstack([found.trips for found in periods])
    drawn = {f"draw_{k}": values.astype(np.float32) for k, values in enumerate(draws, 1)}
    return {"demand": pl.concat(frames).with_columns(trips=trips), "draws": pl.DataFrame(drawn)}


def zone_table(demand: Demand, network: Network) -> pl.DataFrame:
    assert network.projection is not None
    table, shapes = demand.zone_shapes(network)
    to_degrees = network.projection.to_degrees
    shapes = shapely.transform(shapes, lambda xy: np.column_stack(to_degrees(*xy.T)))
    return table.frame.select("zone_id", geometry=wkb_of(shapes))


def flow_table(
    periods: Sequence[Balanced], network: Network, shared: pl.Series | None
) -> pl.DataFrame:
    """The periods share their routes and their sample, so their errors are added as if alike."""
    flow = np.sum([found.flow[0] for found in periods], axis=0)
    sds = [np.sqrt(p.flow[1:].var(axis=0, ddof=1) + p.route_variance) for p in periods]
    margin = SDS * np.sum(sds, axis=0)
    # A flow that is in much doubt may be several times as large, but not below zero.
    middle = np.hypot(flow, margin)
    columns = {"flow": flow, "low": middle - margin, "high": middle + margin}
    rounded = {name: of.round(FLOW_DECIMALS) for name, of in columns.items()}
    return link_table(network, rounded if shared is None else rounded | {"shared": shared})


def count_table(
    periods: Sequence[Balanced], counts: TrafficCounts, network: Network
) -> pl.DataFrame:
    """The counts that were compared with a flow, and then the rows that were not."""
    compared = pl.concat(
        found.counts.with_columns(
            period=pl.lit(found.period.name, pl.String),
            hours=pl.lit(found.period.hours, pl.Float64),
            status=pl.when("used").then(pl.lit(USED)).otherwise(pl.lit(CONTRADICTS)),
        )
        for found in periods
    )
    rest = counts.frame.filter(~pl.col("row").is_in(pl.concat(compared["rows"]).implode()))
    rest = rest.with_columns(pl.col("status").replace(USED, OTHER_PERIOD))
    frame = pl.concat([compared, rest], how="diagonal_relaxed").fill_nan(None)
    links = network.links.select(pl.col("^(link_id|name)$"))
    named, other = (
        links.select(pl.all().gather(frame[side].replace(-1, None))) for side in ("link", "other")
    )
    return frame.select(
        "count_id",
        *named,
        other["link_id"].alias("other_link_id"),
        *("period", "hours", "screenline", "status", "count"),
        *_with_geh(),
    )


def screenline_table(counts: pl.DataFrame) -> pl.DataFrame:
    """Sums over the counts of each screenline and period, any that contradict the rest too."""
    crossing = counts.drop_nulls(["screenline", "flow"])
    sums = crossing.group_by("screenline", "period", "hours", maintain_order=True).agg(
        pl.len().alias("counts"),
        *(pl.when(pl.col(name).count() > 0).then(pl.sum(name)) for name in ("count", *_FLOWS)),
    )
    errors = {
        f"{kind}error": pl.when(pl.col("count") > 0).then(
            pl.col(f"{kind}flow") / pl.col("count") - 1
        )
        for kind in ("", "held_out_")
    }
    return sums.select("screenline", "period", "counts", "count", *_with_geh(), **errors)


def _with_geh() -> list[pl.Expr]:
    """Each kind of flow, and its GEH statistic, which is defined on vehicles an hour."""
    count, hours, columns = pl.col("count"), pl.col("hours").fill_null(1.0), []
    for name in _FLOWS:
        flow = pl.col(name)
        geh = (2 * (flow - count) ** 2 / (flow + count) / hours).sqrt().fill_nan(0.0)
        columns += [flow, geh.alias(name.replace("flow", "geh"))]
    return columns
