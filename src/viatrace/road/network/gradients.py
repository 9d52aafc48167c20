"""The metres climbed along each link of a table, from whichever heights or grades it has."""

import re
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats, Ints, run_of
from viatrace.io.results import Finding, note
from viatrace.io.tables import Table
from viatrace.io.tables.columns import plain
from viatrace.io.tables.values import is_given, refuse, to_numbers
from viatrace.road.network.lines import Lines
from viatrace.road.network.link_columns import faults_in
from viatrace.road.network.table_lines import in_wgs84
from viatrace.settings import Settings

CLIMB = "climb_m"
STEEPEST = 0.5  # as a fraction; a table of percentages has many grades above it
# Names without punctuation.
_GRADE = r"(grade|gradient|slope|坡度)(pct|perc|percent|deg|degrees)?"
_HEIGHT = r"(z|ele|elev|elevation|height|alt|altitude)m?"
_ENDS = r"(from|start|f|u|a)", r"(to|end|t|v|b)"
_BY_PRODUCTS = r"gradeabs|incline|zcoord"


class Relief(NamedTuple):
    """What a table says of heights. Each part is None where it has none."""

    vertices: pl.DataFrame | None  # `row`, `lon`, `lat` and `z`
    rise_m: pl.Series | None  # (rows,) from the from-node to the to-node
    grade: pl.Series | None  # (rows,) rise over run, the same way
    used: list[str]  # columns that mean the opposite on the way back, and so cannot stay
    findings: list[Finding]


def vertex_heights(
    shapes: Any, rows: Ints, table: Table, settings: Settings
) -> pl.DataFrame | None:
    """The vertices of lines with Z coordinates, unless those are all the same."""
    if not shapely.has_z(shapes).any():
        return None
    xyz, line = shapely.get_coordinates(shapes, include_z=True, return_index=True)
    if np.nanmax(xyz[:, 2]) == np.nanmin(xyz[:, 2]):
        return None
    each = Lines(np.arange(len(xyz) + 1), xyz[:, :2])
    lon, lat = in_wgs84(each, rows[line], table, settings).xy.T
    found = pl.DataFrame({"row": rows[line], "lon": lon, "lat": lat, "z": xyz[:, 2]})
    return found.drop_nans("z").unique(["row", "lon", "lat"], keep="first")


def find_relief(
    rows: pl.DataFrame, table: Table, places: pl.DataFrame | None, vertices: pl.DataFrame | None
) -> Relief:
    """`rows` has the attributes of every row of the table, and `places` may have a `z`."""

    def column(pattern: str) -> pl.Series | None:
        named = (cells for cells in rows if re.fullmatch(pattern, plain(cells.name)))
        return next((f for cells in named if (f := _figures(cells, table)) is not None), None)

    low, high = (column(f"{end}(node)?{_HEIGHT}|{_HEIGHT}{end}") for end in _ENDS)
    used, rise_m = [c.name for c in rows if re.fullmatch(_BY_PRODUCTS, plain(c.name))], None
    if low is not None and high is not None:
        used, rise_m = [*used, low.name, high.name], high - low
    elif places is not None and "z" in places and places["z"].drop_nulls().n_unique() > 1:
        known = places.unique("node", keep="first")
        low, high = (
            rows[end].replace_strict(known["node"], known["z"], default=None)
            for end in ("from_node", "to_node")
        )
        rise_m = high - low
    if (grade := column(_GRADE)) is None or not grade.abs().max():
        return Relief(vertices, rise_m, None, used, [])
    if (grade >= 0).all():  # a steepness, or a class of road: it is the same both ways
        text = "No grade is negative, so they do not tell uphill from downhill, and give no climb."
        unused = vertices is None and rise_m is None
        return Relief(vertices, rise_m, None, used, [note("unsigned_grades", text)] * unused)
    label = f"{grade.name} {rows[grade.name].drop_nulls()[0]}"  # either may state the unit
    if re.search("(?i)deg|°", label):
        ratio, unit = (grade * np.pi / 180).tan(), "degrees"
    elif not re.search("(?i)pct|perc|%", label) and _are_fractions(grade):
        ratio, unit = grade, "fractions"
    else:
        ratio, unit = grade / 100, "percentages"
    text = "The links' grades were read as {unit}, positive uphill from the start of each row."
    findings = [note("grade_unit", text, unit=unit)] * (vertices is None and rise_m is None)
    return Relief(vertices, rise_m, ratio, [*used, grade.name], findings)


def _figures(cells: pl.Series, table: Table) -> pl.Series | None:
    """None if they are mostly words, as where a "grade" is a class of road."""
    with faults_in(table, cells.name):
        figures = to_numbers(cells.str.strip_suffix("%") if cells.dtype == pl.String else cells)
        if 2 * figures.count() <= (given := is_given(cells)).sum():
            return None
        refuse(cells, given & figures.is_null(), "is not a number.")
    return figures.alias(cells.name)


def _are_fractions(grade: pl.Series) -> bool:
    """Not all need be small: heights from a raster give a few short links wild grades."""
    sloping = grade.filter(grade != 0).abs().to_numpy()
    return bool(np.mean(sloping < STEEPEST) > 0.95)


def with_grades_facing(links: pl.DataFrame, backwards: Flags) -> pl.DataFrame:
    """For modes that keep a signed grade as a plain feature: uphill is downhill on the way back."""
    named = (c for c in links if re.fullmatch(_GRADE, plain(c.name)) and c.dtype.is_numeric())
    return links.with_columns(c * pl.Series(1.0 - 2 * backwards) for c in named if (c < 0).any())


def with_climbs(
    links: pl.DataFrame, lines: Lines | None, backwards: Flags, relief: Relief
) -> pl.DataFrame:
    """`climb_m` from the best source that each link has: Z, heights, its grade, or `grade` tags."""
    drawn_m = None if lines is None else pl.Series(lines.length_m())
    length_m = pl.lit(links.select(pl.coalesce("^length_m$", drawn_m)).to_series())
    sign, row = pl.lit(pl.Series(1.0 - 2 * backwards)), links["row"]
    climbs = [pl.col(CLIMB)] * (links.schema.get(CLIMB, pl.Null).is_numeric())
    if relief.vertices is not None and lines is not None:
        climbs.append(pl.lit(_along_vertices(row, lines, relief.vertices)).fill_nan(None))
    if relief.rise_m is not None:  # shared among the pieces of a row that was cut
        pieces = pl.select(row=row, sign=sign, metres=length_m + 1e-9)
        share = pl.lit(
            pieces.select(pl.col("metres") / pl.sum("metres").over("row", "sign")).to_series()
        )
        climbs.append(sign * pl.lit(relief.rise_m.gather(row)) * share)
    if relief.grade is not None:
        climbs.append(sign * pl.lit(relief.grade.gather(row)) * length_m)
    climb_m = links.select(pl.coalesce(*climbs, pl.col("_grade") * length_m)).to_series()
    links = links.drop("_grade", *relief.used, strict=False)
    if not climb_m.count():
        return links
    return links.with_columns(climb_m.fill_null(0).clip(0).abs().round(2).alias(CLIMB))


def _along_vertices(row: pl.Series, lines: Lines, vertices: pl.DataFrame) -> Floats:
    """(links,) every rise from one vertex to the next, added up; NaN with under two heights."""
    link = run_of(lines.start)
    lon, lat = lines.xy.T
    known = pl.DataFrame({"link": link, "row": row.gather(link), "lon": lon, "lat": lat}).join(
        vertices.cast({"row": row.dtype}), ["row", "lon", "lat"], maintain_order="left"
    )
    link, rise_m = known["link"].to_numpy(), np.diff(known["z"].to_numpy())
    within = link[1:] == link[:-1]
    total_m = np.bincount(link[1:][within], rise_m[within].clip(0), len(row))
    return np.where(np.bincount(link, minlength=len(row)) > 1, total_m, np.nan)
