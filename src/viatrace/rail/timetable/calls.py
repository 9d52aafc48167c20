"""Tools for tables of calls, in which each trip's are together and in order."""

import polars as pl


def following(column: str, steps: int = 1, *, within: str = "trip") -> pl.Expr:
    """A column's value some rows later, or earlier, if that row is `within` the same group."""
    same = pl.col(within).shift(-steps) == pl.col(within)
    return pl.when(same).then(pl.col(column).shift(-steps))


def joined_by(items: pl.Series, keys: pl.Series) -> pl.Series:
    """Number the groups of items that are connected through shared keys."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    if items.is_empty():
        return pl.Series(dtype=pl.Int32)
    item = items.rank("dense").to_numpy().astype("int64") - 1
    key = keys.rank("dense").to_numpy().astype("int64") + item.max()
    graph = coo_array((item >= 0, (item, key)), shape=(key.max() + 1,) * 2)
    return pl.Series(connected_components(graph, directed=False)[1][item])
