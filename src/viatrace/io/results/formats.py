"""Result tables as Parquet, CSV or GeoPackage files, and back with their types."""

import json
import warnings
from pathlib import Path
from typing import Any, Literal, get_args

import polars as pl

from viatrace.io.results import flat_types
from viatrace.io.tables.geometry import to_wkb, wkb_of
from viatrace.io.tables.values import guard_formulas, unguard_formulas

Format = Literal["parquet", "csv", "gpkg"]
FORMATS = get_args(Format)

# With no "crs" key, GeoParquet means longitude and latitude in WGS 84.
_GEOPARQUET = {
    "version": "1.1.0",
    "primary_column": "geometry",
    "columns": {"geometry": {"encoding": "WKB", "geometry_types": []}},
}
_BATCH_ROWS = 200_000


def write_table(frame: pl.LazyFrame, stem: Path, format: str) -> dict[str, Any]:
    """Write one table without holding it in memory, and return its entry in the summary."""
    path = stem.with_name(f"{stem.name}.{format}")
    schema = frame.collect_schema()
    if format == "parquet":
        geo = {"geo": json.dumps(_GEOPARQUET)} if "geometry" in schema else None
        frame.sink_parquet(path, metadata=geo)
        rows = pl.scan_parquet(path, glob=False).select(pl.len()).collect().item()
    else:
        rows = (_write_csv if format == "csv" else _write_gpkg)(frame, path)
    columns = {name: flat_types.describe(dtype) for name, dtype in schema.items()}
    return {"file": path.name, "rows": rows, "columns": columns}


def scan_table(folder: Path, entry: dict[str, Any]) -> pl.LazyFrame:
    """Open a table from its entry in the summary."""
    path = folder / entry["file"]
    if path.suffix == ".parquet":
        return pl.scan_parquet(path, glob=False)
    schema = {name: flat_types.parse(described) for name, described in entry["columns"].items()}
    flat = _scan_csv(path, schema) if path.suffix == ".csv" else _read_gpkg(path, schema)
    return flat.select(flat_types.restore(name, schema, flat) for name in schema)


def _write_csv(frame: pl.LazyFrame, path: Path) -> int:
    flat = flat_types.flatten(frame)
    texts = [name for name, dtype in flat.collect_schema().items() if dtype == pl.String]
    names = flat.collect_schema().names()
    # Excel takes a file for UTF-8 only if it starts with a byte-order mark, which plain ASCII
    # is better without.
    wide = [(pl.col(name).str.len_bytes() > pl.col(name).str.len_chars()).any() for name in texts]
    rows, marked = (
        flat.select(pl.len(), pl.any_horizontal(False, *wide)).collect(engine="streaming").row(0)
    )
    flat = flat.with_columns(guard_formulas(pl.col(name)) for name in texts)
    if "geometry" in names:
        flat = flat.with_columns(
            pl.col("geometry").map_batches(to_wkt, pl.String, is_elementwise=True)
        )
        _write_gdal_sidecars(path, flat.collect_schema())
    header = pl.select(guard_formulas(pl.lit(pl.Series(names)))).to_series()
    flat = flat.rename(dict(zip(names, header, strict=True)))
    zoned = pl.selectors.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z")
    flat.with_columns(zoned).sink_csv(
        path,
        include_bom=marked or not "".join(names).isascii(),
        datetime_format="%Y-%m-%dT%H:%M:%S%.f",
    )
    return rows


def to_wkt(wkb: pl.Series) -> pl.Series:
    import shapely

    text = shapely.to_wkt(shapely.from_wkb(wkb.to_numpy()), rounding_precision=-1)
    return pl.Series(text.tolist(), dtype=pl.String)


def _write_gdal_sidecars(path: Path, schema: pl.Schema) -> None:
    """The .csvt and .prj files from which GDAL and QGIS learn a CSV file's types and system."""
    from pyproj import CRS

    def gdal_type(name: str) -> str:
        if name == "geometry":
            return "WKT"
        if schema[name].is_float():
            return "Real"
        return "Integer64" if schema[name].is_integer() else "String"

    path.with_suffix(".csvt").write_text(",".join(map(gdal_type, schema)) + "\n")
    path.with_suffix(".prj").write_text(CRS(4326).to_wkt("WKT1_GDAL"))


def _scan_csv(path: Path, schema: dict[str, pl.DataType]) -> pl.LazyFrame:
    text = dict.fromkeys(schema, pl.String)
    flat = pl.scan_csv(
        path, has_header=False, skip_rows=1, schema=text, glob=False, raise_if_empty=False
    )
    flat = flat.with_columns(unguard_formulas(pl.all()))
    if "geometry" in schema:
        flat = flat.with_columns(
            pl.col("geometry").map_batches(to_wkb, pl.Binary, is_elementwise=True)
        )
    return flat


def _write_gpkg(frame: pl.LazyFrame, path: Path) -> int:
    import pyarrow as pa
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    flat = flat_types.flatten(frame).with_columns(
        pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC"),  # as GeoPackage requires
        pl.selectors.by_dtype(pl.UInt64).cast(pl.Int64),
    )
    names = flat.collect_schema().names()
    flat = flat.rename(dict(zip(names, _distinct_ignoring_case(names), strict=True)))
    points = "geometry" not in names and {"lon", "lat"} <= set(names)
    if points:
        place = pl.struct("lon", "lat").map_batches(_to_points, pl.Binary, is_elementwise=True)
        flat = flat.with_columns(geometry=place)
    spatial: dict[str, Any] = {}
    if points or "geometry" in names:
        kind = "Point" if points else "Unknown"
        spatial = {"geometry_name": "geometry", "geometry_type": kind, "crs": "EPSG:4326"}
    oldest = pl.CompatLevel.oldest()
    batches = (
        batch
        for chunk in flat.collect_batches(chunk_size=_BATCH_ROWS)
        for batch in chunk.to_arrow(compat_level=oldest).to_batches()
    )
    schema = pl.DataFrame(schema=flat.collect_schema()).to_arrow(compat_level=oldest).schema
    stream = pa.RecordBatchReader.from_batches(schema, batches)
    key = _distinct_ignoring_case([*names, "fid"])[-1]
    options = {"FID": key} | ({"GEOMETRY_NAME": "geometry"} if spatial else {})
    try:
        pyogrio.write_arrow(stream, path, path.stem, "GPKG", layer_options=options, **spatial)
        return pyogrio.read_info(path, force_feature_count=True)["features"]
    except (DataSourceError, DataLayerError) as error:
        raise OSError(f"{path.name} could not be written: {error}") from error


def _distinct_ignoring_case(names: list[str]) -> list[str]:
    """SQLite takes "Name" and "name" for one column."""
    distinct: dict[str, str] = {}
    for name in names:
        while name.lower() in distinct or (name.lower() == "geometry" != name):
            name += "_"
        distinct[name.lower()] = name
    return list(distinct.values())


def _to_points(places: pl.Series) -> pl.Series:
    import shapely

    lon, lat = (column.to_numpy() for column in places.struct.unnest())
    return wkb_of(shapely.points(lon, lat)).set(pl.Series(lon + lat).is_nan(), None)


def _read_gpkg(path: Path, schema: dict[str, pl.DataType]) -> pl.LazyFrame:
    import pyogrio

    with warnings.catch_warnings():
        # Times on a local clock have no "Z", which GDAL remarks on.
        warnings.filterwarnings("ignore", "Non-conformant content")
        _, table = pyogrio.read_arrow(path, layer=path.stem)
    stored = pl.DataFrame(dict(zip(table.column_names, table.columns, strict=True)))
    names = dict(zip(_distinct_ignoring_case(list(schema)), schema, strict=True))
    return stored.lazy().rename(names)
