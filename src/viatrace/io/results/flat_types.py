"""Column types for formats that keep none: lists become JSON text, and come back as they were."""

from collections.abc import Mapping
from typing import Any

import polars as pl

_SIMPLE = {
    dtype.__name__: dtype()
    for dtype in (
        *(pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64),
        *(pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Binary, pl.Date, pl.Time, pl.Null),
    )
}


def describe(dtype: Any) -> Any:
    """A type as a JSON value."""
    if isinstance(dtype, pl.Datetime):
        return {"Datetime": [dtype.time_unit, dtype.time_zone]}
    if isinstance(dtype, pl.Duration):
        return {"Duration": dtype.time_unit}
    if isinstance(dtype, pl.Enum):
        return {"Enum": dtype.categories.to_list()}
    if isinstance(dtype, pl.List):
        return {"List": describe(dtype.inner)}
    if isinstance(dtype, pl.Array):
        return {"Array": [describe(dtype.inner), dtype.size]}
    if isinstance(dtype, pl.Struct):
        return {"Struct": {field.name: describe(field.dtype) for field in dtype.fields}}
    name = dtype.base_type().__name__
    return name if name in _SIMPLE else "Float64" if dtype.is_numeric() else "String"


def parse(described: Any) -> pl.DataType:
    """The type that `describe` described."""
    match described:
        case {"Datetime": [unit, zone]}:
            return pl.Datetime(unit, zone)
        case {"Duration": unit}:
            return pl.Duration(unit)
        case {"Enum": categories}:
            return pl.Enum(categories)
        case {"List": inner}:
            return pl.List(parse(inner))
        case {"Array": [inner, size]}:
            return pl.Array(parse(inner), size)
        case {"Struct": fields}:
            return pl.Struct({name: parse(inner) for name, inner in fields.items()})
    return _SIMPLE[described]


def flatten(frame: pl.LazyFrame) -> pl.LazyFrame:
    """Only numbers, text, flags, times and geometry. Durations become seconds, and bytes hex."""

    def flat(name: str, dtype: pl.DataType) -> pl.Expr:
        column = pl.nth(names.index(name))
        if dtype.is_nested():
            text = pl.struct(v=column).struct.json_encode().str.slice(len('{"v":')).str.head(-1)
            return pl.when(column.is_not_null()).then(text).alias(name)
        if dtype == pl.Duration:
            return column.dt.total_microseconds() / 1e6
        if dtype == pl.Time:
            return column.dt.to_string("%H:%M:%S%.f")
        if dtype == pl.Binary and name != "geometry":
            return column.bin.encode("hex")
        if dtype in (pl.Enum, pl.Categorical, pl.Null):
            return column.cast(pl.String)
        return column

    schema = frame.collect_schema()
    names = schema.names()
    return frame.select(flat(name, dtype) for name, dtype in schema.items())


def restore(name: str, schema: Mapping[str, pl.DataType], flat: pl.LazyFrame) -> pl.Expr:
    """A flattened column, stored as text or in a near type, in its own type again."""
    column, dtype, stored = pl.col(name), schema[name], flat.collect_schema()[name]
    if dtype.is_nested():
        return column.str.json_decode(
            pl.List(dtype.inner) if isinstance(dtype, pl.Array) else dtype
        ).cast(dtype)
    if dtype == pl.Duration:
        return (
            (column.cast(pl.Float64) * 1e6)
            .round()
            .cast(pl.Int64)
            .cast(pl.Duration("us"))
            .cast(dtype)
        )
    if isinstance(dtype, pl.Datetime):
        if stored == pl.String:
            layout = "%Y-%m-%dT%H:%M:%S%.f" + ("%:z" if dtype.time_zone else "")
            column = column.str.to_datetime(layout, time_unit=dtype.time_unit)
        zone = dtype.time_zone
        column = column.dt.convert_time_zone(zone) if zone else column.dt.replace_time_zone(None)
    elif dtype == pl.Null:
        return pl.lit(None).alias(name)
    elif stored == pl.String and dtype == pl.Boolean:
        return column == "true"
    elif stored == pl.String and dtype == pl.Date:
        return column.str.to_date("%Y-%m-%d")
    elif stored == pl.String and dtype == pl.Binary:
        return column.str.decode("hex")
    elif dtype == pl.Time:
        return column.str.to_time("%H:%M:%S%.f")
    return column.cast(dtype)
