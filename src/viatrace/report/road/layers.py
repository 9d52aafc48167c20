"""The links that a map colours, and what it may show of them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats
from viatrace.report.draw import Axis, DataTable, Mark, Polylines
from viatrace.report.draw.palette import (
    Scale,
)
from viatrace.report.road import plane
from viatrace.report.road.plane import ASIDE_M, Shapes, extent
from viatrace.report.road.streets import link_words
from viatrace.report.source import some


@dataclass(frozen=True)
class DrawnLinks:
    """The links that a map colours, and their lines."""

    links: pl.DataFrame
    paths: Polylines
    axes: tuple[Axis, Axis]
    length_m: Floats
    identify: bool

    def mark(
        self, scale: Scale, shade: pl.Expr, *tips: pl.Expr | pl.Series, faint: str = ""
    ) -> Mark:
        named = link_words(self.links, self.identify)
        rows = self.links.select(shade.alias("shade"), *named, *tips)
        return Mark("paths", rows, scale, paths=self.paths, faint=faint)

    def middles(self) -> dict[str, pl.Series]:
        x, y, start = self.paths
        one, other = (start[:-1] + start[1:] - 1) // 2, (start[:-1] + start[1:]) // 2
        return {"x": pl.Series(x[one] + x[other]) / 2, "y": pl.Series(y[one] + y[other]) / 2}


class MapLayer(NamedTuple):
    """One choice in a map's menus. The last three fields are as for a `View`."""

    name: str
    marks: list[Mark]
    hour: str = ""
    note: str = ""
    usual: bool = False
    table: DataTable | None = None


def drawn_links(
    links: pl.DataFrame, shapes: Shapes, weight: pl.Series, most: int, identify: bool
) -> DrawnLinks:
    """Keep the links of greatest weight, and none of no weight."""
    kept = ((weight > 0) & (weight.rank("ordinal", descending=True) <= most)).fill_null(False)
    links = some(links.filter(kept), "link with enough trips to draw")
    shapes = shapes[kept.to_numpy()]
    paths = plane.paths_of(shapes, most * plane.VERTICES_PER_LINK, ASIDE_M)
    weight = weight.filter(kept)
    if "change" in links and links["change"].abs().sum():  # open where the scenario tells
        weight = links["change"] ** 2
    weights = np.repeat(weight.to_numpy(), np.diff(paths.start))
    return DrawnLinks(
        links, paths, extent(paths.x, paths.y, weights), shapely.length(shapes), identify
    )
