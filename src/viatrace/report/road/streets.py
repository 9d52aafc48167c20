"""Links as a reader knows them, by their streets; and tables whose rows point to a map."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from viatrace.io.results.wording import name_key
from viatrace.report.draw import DataTable

PLACE = pl.col("^geometry$")
"""The column by which a row of a `street_table` has a pin, if there is one."""


def one_spelling(links: pl.DataFrame) -> pl.Expr:
    """The `name`, as most of these links spell it: "A20" and "A 20" are one street."""
    name = pl.col("name").cast(pl.String)
    spelt = links.group_by(name).len().drop_nulls().sort("len", "name", descending=[True, False])
    usual = spelt.select(name.first().over(name_key(name))).to_series()
    return name.replace(spelt["name"], usual)


def link_words(links: pl.DataFrame, identify: bool) -> list[pl.Expr]:
    """The columns by which a reader knows a link."""
    headings = {"name": "Street", "road_class": "Class"} | ({"link_id": "Link"} if identify else {})
    return [
        (one_spelling(links) if column == "name" else pl.col(column).cast(pl.String)).alias(heading)
        for column, heading in headings.items()
        if column in links and links[column].count()
    ]


def street_names(links: pl.DataFrame, identify: bool) -> pl.Expr:
    names = [one_spelling(links)] if "name" in links else []
    by_id = pl.when(pl.lit(identify)).then("Link " + pl.col("link_id"))
    return pl.coalesce(*names, by_id).alias("Street")


def top_link_of_each(
    links: pl.DataFrame, street: pl.Expr, by: pl.Expr, headings: Mapping[str, str]
) -> pl.DataFrame:
    """For each `street`, the columns with `headings` of its greatest link; the greatest first."""
    return (
        links.sort(by, descending=True, maintain_order=True)
        .select(street, PLACE, *headings)
        .rename(headings)
        .drop_nulls("Street")
        .unique("Street", keep="first", maintain_order=True)
    )


def street_table(
    rows: pl.DataFrame, formats: Mapping[str, str] | None = None, **more: Any
) -> DataTable:
    """A table whose rows point to their `geometry`, if they have one."""
    places = rows.select("geometry") if "geometry" in rows else None
    return DataTable(rows.drop("geometry", strict=False), formats or {}, places=places, **more)
