"""Geometry columns: WKB, WKT, hexadecimal WKB, GeoJSON text and GeoArrow coordinates."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from viatrace.arrays import starts_of
from viatrace.io.tables.values import ValueFault, to_text

# How many lists each type's coordinates are nested in.
GEOARROW_DEPTHS = {"point": 0, "linestring": 1, "multipoint": 1, "multilinestring": 2}
GEOARROW_DEPTHS |= {"polygon": 2, "multipolygon": 3}


def to_shapes(values: pl.Series) -> NDArray[Any]:
    """Shapely geometries; None where a cell is empty or unreadable."""
    try:
        with np.errstate(all="ignore"):
            return _parse(values)
    except NotImplementedError:
        raise ValueFault(0, "The geometry holds curves. Convert them to lines first.") from None


def _parse(values: pl.Series) -> NDArray[Any]:
    import shapely

    if values.dtype == pl.Binary:
        return np.asarray(shapely.from_wkb(values.to_numpy(), on_invalid="ignore"))
    if values.dtype.is_nested():
        return _from_geoarrow(values)
    # PostGIS puts "SRID=4326;" before its WKT.
    text = to_text(values).str.replace(r"^(?i)SRID=\d+;", "")
    first = text.drop_nulls().head(1).str.join("").item()
    read: Any = shapely.from_wkt
    if first.startswith(("00", "01")):
        read = shapely.from_wkb
    elif first.startswith("{"):
        read = shapely.from_geojson
    return np.asarray(read(text.to_numpy(), on_invalid="ignore"))


def _from_geoarrow(values: pl.Series, encoding: str | None = None) -> NDArray[Any]:
    """Coordinates in nested lists. With no `encoding`, the simplest type of their depth."""
    import shapely

    offsets, missing = [], values.is_null().to_numpy()
    while values.dtype == pl.List:
        offsets.append(starts_of(values.list.len().fill_null(0).to_numpy()))
        values = values.explode(empty_as_null=False, keep_nulls=False)
    fitting = [name for name, depth in GEOARROW_DEPTHS.items() if depth == len(offsets)]
    if values.dtype == pl.Array and fitting:
        xy = np.ascontiguousarray(values.to_numpy()[:, :2], np.float64)
    elif values.dtype == pl.Struct and values.struct.fields[:2] == ["x", "y"] and fitting:
        xy = values.struct.unnest()[:, :2].to_numpy(order="c")
    else:
        return np.full(len(missing), None)
    kind = shapely.GeometryType[(encoding if encoding in fitting else fitting[0]).upper()]
    shapes = np.asarray(shapely.from_ragged_array(kind, xy, tuple(offsets[::-1]) or None))
    shapes[missing] = None
    return shapes


def wkb_of(shapes: Any) -> pl.Series:
    """An array of Shapely geometries as a column of WKB."""
    import shapely

    return pl.Series(shapely.to_wkb(shapes).tolist(), dtype=pl.Binary)


def geoarrow_to_wkb(values: pl.Series, encoding: str) -> pl.Series:
    """WKB for a column of the given GeoArrow type."""
    return wkb_of(_from_geoarrow(values, encoding)).alias(values.name)


def to_wkb(values: pl.Series) -> pl.Series:
    """WKB, null where a cell is empty or unreadable."""
    return values if values.dtype == pl.Binary else wkb_of(to_shapes(values))


def are_points(values: pl.Series) -> bool:
    """Whether a geometry column holds points, going by its first values."""
    import shapely

    kinds = shapely.get_type_id(to_shapes(values.drop_nulls().head(100)))
    return bool((kinds == shapely.GeometryType.POINT).any())


def to_points(values: pl.Series) -> dict[str, pl.Series]:
    """`lon` and `lat` of point geometries; null for any other."""
    import shapely

    shapes = to_shapes(values)
    shapes = np.where(shapely.is_empty(shapes), None, shapes)  # type: ignore[call-overload]
    return {
        "lon": pl.Series(shapely.get_x(shapes), nan_to_null=True),
        "lat": pl.Series(shapely.get_y(shapes), nan_to_null=True),
    }
