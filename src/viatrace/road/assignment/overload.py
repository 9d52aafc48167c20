"""The links that a prediction loads past their capacity, at speeds that take no notice."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from viatrace.io.results import Finding, Private, caveat
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.findings import link_place
from viatrace.road.assignment.period import peak_hours
from viatrace.road.network import Network
from viatrace.road.network.capacity import hourly_capacity

MOST_NAMED = 3


def overloaded_links(
    networks: Sequence[Network], links: pl.DataFrame, demand: Demand, *, compared: bool
) -> tuple[pl.DataFrame, list[Finding]]:
    """The worst first. `networks` are those of the day's hours, with the first rows of `links`.

    Each link is taken to have its share of the trips in the busiest hour of departures.
    """
    if networks[0].profile.active:
        return pl.DataFrame(), []
    capacity = np.min([hourly_capacity(network) for network in networks], axis=0)
    hours = peak_hours(demand)
    table = links.head(len(capacity)).select(
        pl.col("^(link_id|name|road_class|shared)$"),
        hourly_flow=pl.col("flow") / (hours or 1),
        capacity=capacity,
    )
    table = table.with_columns(saturation=pl.col("hourly_flow") / pl.col("capacity"))
    table = table.filter(pl.col("saturation") > 1).sort(-pl.col("saturation"), "link_id")
    if table.is_empty():
        text = (
            "These figures are for the trips given, which may not be all traffic, and congestion "
            "does not respond to the rerouted flow. It does in `road assign`."
        )
        return table, [caveat("fixed_speeds", text)] * compared
    street = pl.col("name").cast(pl.String) if "name" in table else pl.lit(None, pl.String)
    kind = pl.format("an unnamed {} road", pl.col("road_class").str.replace("_link$", " slip"))
    named = table.with_columns(street=street.fill_null(kind).fill_null("an unnamed road"))
    worst = named.unique("street", keep="first", maintain_order=True).head(MOST_NAMED)
    places = []
    for row in worst.with_columns(name="street").iter_rows(named=True):
        load = f"{row['hourly_flow']:,.0f} an hour against {row['capacity']:,.0f}"
        places.append([f"{place}, {load}" for place in link_place(row)])
    text = "In the busiest hour, " if hours else "If these trips are all made in one hour, "
    text += "1 link is" if len(table) == 1 else "{links:,} links are"
    text += (
        " over capacity: {worst}. Congestion does not respond here, so such flows and their times "
        "cannot be trusted. It does in `road assign`."
    )
    worst_named = Private(*map("; ".join, zip(*places, strict=True)))
    finding = caveat("overloaded", text, links=len(table), worst=worst_named)
    return table.drop("shared", strict=False), [finding]
