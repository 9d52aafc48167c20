"""The table with one row per link that several results share."""

from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from viatrace.io.results.privacy import shared_links
from viatrace.road.network import Network


def link_table(network: Network, values: Mapping[str, Any]) -> pl.DataFrame:
    """The given columns, with each link's id, class, name and geometry."""
    described = network.links.select(pl.col("^(link_id|source_id|road_class|name)$"))
    shapes = network.links.select(pl.col("^geometry$"))
    return described.with_columns(*(pl.Series(k, v) for k, v in values.items()), *shapes)


def with_shared(
    links: pl.DataFrame, trips: pl.DataFrame, routes: Iterable[pl.Series]
) -> pl.DataFrame:
    """Add whether a link is `shared` by several vehicles, on any of these routes for the trips.

    Where no vehicle is known to make two trips, the flows already say so.
    """
    if not repeats_vehicles(trips):
        return links
    named = trips.select("vehicle_id", trip_id=pl.int_range(pl.len()))
    shared = shared_links(*(named.with_columns(links=lists).lazy() for lists in routes))
    flag = links["link_id"].is_in(shared["link_id"].implode()).alias("shared")
    return links.select(pl.exclude("geometry"), flag, pl.col("^geometry$"))


def repeats_vehicles(trips: pl.DataFrame) -> bool:
    return "vehicle_id" in trips and trips["vehicle_id"].drop_nulls().is_duplicated().any()
