"""A generated city for the demo: a warped grid, a river with three bridges, and a ring road."""

import numpy as np
import polars as pl
import shapely

from viatrace.road.network.arrays import Projection

COLUMNS, ROWS = 33, 23
BLOCK_M = 140.0
RIVER_ROW = 11  # the river runs between this row and the next
BRIDGES = {4: "West Bridge", 16: "Market Bridge", 28: "East Bridge"}
SOMEWHERE_AT_SEA = Projection(-4.0, 46.0)
MISSING_SHARE = 0.12  # of the side streets
TREES = ["Alder", "Ash", "Beech", "Birch", "Cedar", "Elm", "Hazel", "Lime", "Maple", "Oak", "Yew"]


def demo_city(seed: int = 0) -> pl.DataFrame:
    """A link table with `road_class`, `name`, `oneway` and WKT `geometry`.

    Args:
        seed: Of its warp, and of the streets that it lacks.
    """
    rng = np.random.default_rng(seed)
    column, row = np.meshgrid(np.arange(COLUMNS), np.arange(ROWS), indexing="ij")
    x = (column - COLUMNS / 2) * BLOCK_M + 110 * np.sin(row / 4) + rng.normal(0, 14, row.shape)
    y = (row - ROWS / 2) * BLOCK_M + 170 * np.sin(column / 5) + rng.normal(0, 14, row.shape)
    lon, lat = SOMEWHERE_AT_SEA.to_degrees(x, y + 160 * (row > RIVER_ROW))

    links: list[dict[str, object]] = []
    for i, j in np.ndindex(COLUMNS, ROWS):
        for k, m in ((i + 1, j), (i, j + 1)):
            crosses_river = (j, m) == (RIVER_ROW, RIVER_ROW + 1)
            if k == COLUMNS or m == ROWS or (crosses_river and i not in BRIDGES):
                continue
            road_class, name = (
                _street(j, ROWS, "Street") if m == j else _street(i, COLUMNS, "Avenue")
            )
            if road_class == "residential" and rng.random() < MISSING_SHARE:
                continue
            line = shapely.LineString([(lon[i, j], lat[i, j]), (lon[k, m], lat[k, m])])
            links.append(
                {
                    "link_id": f"L{len(links)}",
                    "from_node": f"{i}-{j}",
                    "to_node": f"{k}-{m}",
                    "road_class": road_class,
                    "name": BRIDGES[i] if crosses_river else name,
                    "oneway": road_class == "residential" and m == j and j % 6 == 2,
                    "geometry": shapely.to_wkt(line, rounding_precision=6),
                }
            )
    return pl.DataFrame(links)


def _street(index: int, count: int, kind: str) -> tuple[str, str]:
    """The class and name of a row or column of the grid."""
    if index in (0, count - 1):
        return "trunk", "Ring Road"
    name = f"{['', 'Upper ', 'New '][index // len(TREES)]}{TREES[index % len(TREES)]} {kind}"
    if index % 12 == 4:
        return "primary", name
    return ("secondary" if index % 12 == 10 else "residential"), name
