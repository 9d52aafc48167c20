"""ROUTES as they are stored, in a match or a table, read into one list of link ids per trip."""

from pathlib import Path
from typing import NamedTuple

import polars as pl

from viatrace.errors import InputError, option
from viatrace.io.results import Prediction, Result
from viatrace.io.results.folders import SUMMARY
from viatrace.io.tables import Column, Schema, Source, pick_schema, read_table
from viatrace.io.tables.sources import is_path
from viatrace.io.tables.values import to_numbers
from viatrace.road.choice.inputs.departures import DEPART, with_departures
from viatrace.road.columns import id_column
from viatrace.road.traces.attributes import ATTRIBUTES, MARK, marked, unmarked
from viatrace.settings import Settings

_TRIP = id_column("trip_id", "route_id", "path_id")
_VEHICLE = id_column("vehicle_id", required=False)
_ORDER = Column("sequence", "number", False, ("seq", "order", "step", "link_sequence", "序号"))
_WEIGHT = Column("weight", "number", False, ("sample_weight", "expansion_factor", "权重"))
_DRIVEN = Column("leave", "time", required=False), Column("metres", "number", required=False)
_BY_LINK = Schema(
    "ROUTES",
    [_TRIP, _VEHICLE, id_column("link_id"), _ORDER, DEPART, _WEIGHT, *_DRIVEN],
    keep_others=True,
)
_BY_TRIP = Schema(
    "ROUTES",
    [
        _TRIP,
        _VEHICLE,
        Column("links", "raw", aliases=("link_ids",)),
        DEPART,
        _WEIGHT,
        Column("link_s", "raw", required=False),
        Column("pieces", "number", required=False),
        Column("occupied", "flag", required=False),
        Column("wrong_way", "number", required=False),
    ],
    keep_others=True,
)
_ITEM = r"""[^\s,;|\[\]"']+"""  # of a list that is written as text

USED = "used"
NO_CHOICE = "no_choice"
NO_WEIGHT = "no_weight"


class RouteLists(NamedTuple):
    frame: pl.DataFrame
    """`trip_id`, `vehicle_id`, `depart`, `links`, its input `rows`, and a `status` if it is of no
    use; one row per route, in order of departure. Any `weight`, `link_s`, `link_m` and marked
    attributes follow."""
    files: tuple[str, ...]
    name: str
    match: Result | None


def read_lists(
    source: Result | Source, timezone: str | None, settings: Settings, *, empty: bool = False
) -> RouteLists:
    """With `empty`, a taxi's trips with no fare are of use too."""
    if (match := as_result(source)) is not None:
        lists = _from_match(match, source, settings)
    else:
        assert not isinstance(source, Result)
        schema = pick_schema(source, [_BY_LINK, _BY_TRIP], settings)
        table = read_table(source, schema, settings, timezone)
        gather = _by_link if schema is _BY_LINK else _by_trip
        frame = marked(with_departures(table), {"row", *(c.name for c in schema.columns)})
        lists = RouteLists(gather(frame), table.files, table.name, None)
    frame = lists.frame.sort("depart", "trip_id")
    if empty:
        frame = frame.with_columns(pl.col("status").replace("empty_cruising", None))
    return lists._replace(frame=frame)


def weighed(frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Refuse an impossible `weight` on a route that is used, and leave out those of none."""
    if "weight" not in frame or not frame["weight"].count():
        return frame.drop("weight", strict=False)
    used, weight = pl.col("status") == USED, pl.col("weight")
    if len(bad := frame.filter(used, ~(weight >= 0).fill_null(False))):
        raise InputError(
            f'{name}: the weight of trip "{bad["trip_id"][0]}" is missing or negative. Give each '
            f"route 0 or more, or leave the weights out with {option('columns', {'weight': ''})}."
        )
    nothing = pl.when(used, weight == 0).then(pl.lit(NO_WEIGHT))
    return frame.with_columns(status=pl.coalesce(nothing, "status"))


def tally_rows(frame: pl.DataFrame) -> dict[str, int]:
    """The input `rows` of some routes by `status`."""
    counts = frame.group_by("status").agg(pl.col("rows").sum()).sort("status")
    return {USED: 0} | dict(counts.iter_rows())


def as_result(source: Result | Source) -> Result | None:
    """The result that a source is, or whose folder it names."""
    if isinstance(source, Result):
        return source
    if is_path(source) and (Path(str(source)) / SUMMARY).is_file():
        return Result.load(str(source))
    return None


def _from_match(match: Result, source: Result | Source, settings: Settings) -> RouteLists:
    name = str(source) if is_path(source) else "The result"
    routes = match.scan("routes") if "routes" in match.tables else pl.LazyFrame()
    if "links" not in routes.collect_schema() or isinstance(match, Prediction):
        raise InputError(f"{name} holds no driven routes. Give a match, or its folder.")
    frame = routes.drop("geometry", "link_s", strict=False).collect()
    ours = {column.name for column in _BY_TRIP.columns} - {"weight"}
    frame, weight = marked(frame, ours), settings.columns.get("weight", "weight")
    if MARK + weight in frame:
        frame = frame.with_columns(weight=to_numbers(frame[MARK + weight]))
    elif settings.columns.get("weight"):
        raise InputError(f'{option("columns")}: the routes of {name} have no column "{weight}".')
    files = (str(Path(name, match.summary["tables"]["routes"]["file"])),) if is_path(source) else ()
    return RouteLists(_by_trip(frame), files, name, match)


def _by_link(frame: pl.DataFrame) -> pl.DataFrame:
    frame = _with_optional(frame)
    if "sequence" in frame:
        frame = frame.sort("sequence", maintain_order=True)
    driven = {}
    if "leave" in frame:  # a match's traversals, whose `enter` is read as `depart`
        driven["link_s"] = (pl.col("leave") - pl.col("depart")).dt.total_milliseconds() / 1000
        driven |= {"link_m": pl.col("metres")} if "metres" in frame else {}
    routes = frame.group_by("trip_id").agg(
        pl.col("vehicle_id", "depart").min(),
        (ATTRIBUTES | pl.selectors.by_name("weight", require_all=False)).drop_nulls().first(),
        links="link_id",
        rows=pl.len(),
        **driven,
    )
    return routes.with_columns(
        status=pl.when(pl.col("trip_id").is_null()).then(pl.lit("no_trip_id"))
    )


def _by_trip(frame: pl.DataFrame) -> pl.DataFrame:
    links = pl.col("links")
    if not frame["links"].dtype.is_nested():
        links = links.cast(pl.String).str.extract_all(_ITEM)
    if "link_s" in frame:
        seconds = frame["link_s"]
        if not seconds.dtype.is_nested():
            seconds = seconds.cast(pl.String).str.extract_all(_ITEM)
        frame = frame.with_columns(seconds.cast(pl.List(pl.Float64), strict=False))
    status = (
        pl.when(pl.col("pieces") > 1)
        .then(pl.lit("broken"))
        .when(pl.col("wrong_way") > 0)
        .then(pl.lit("wrong_way"))
        .when(~pl.col("occupied"))
        .then(pl.lit("empty_cruising"))
    )
    return _with_optional(frame).select(
        "trip_id",
        "vehicle_id",
        "depart",
        links.cast(pl.List(pl.String)),
        pl.col("^(weight|link_s)$"),
        pl.col("occupied").alias(MARK + "occupied"),
        ATTRIBUTES,
        rows=1,
        status=status,
    )


def about_of(frame: pl.DataFrame) -> pl.DataFrame:
    """What `Routes.about` holds of these routes."""
    ours = frame.select(pl.col("^(vehicle_id|depart|weight)$"))
    return ours.with_columns(c for c in unmarked(frame) if c.name not in (*ours.columns, "weight"))


def _with_optional(frame: pl.DataFrame) -> pl.DataFrame:
    kinds = {"depart": pl.Datetime("us"), "pieces": pl.Int64(), "occupied": pl.Boolean()}
    kinds |= {"vehicle_id": pl.String(), "wrong_way": pl.Int64()}
    return frame.with_columns(pl.lit(None, k).alias(n) for n, k in kinds.items() if n not in frame)
