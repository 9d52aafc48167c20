"""COUNTS: traffic counts, and the links that each was made on."""

from typing import NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Flags, Floats, Ints
from viatrace.errors import option
from viatrace.io.results import Finding, note
from viatrace.io.tables import Column, Schema, Source, Table, pick_schema, read_table, values
from viatrace.io.tables.columns import plain
from viatrace.road.columns import id_column
from viatrace.road.network import Network
from viatrace.road.network.classes import class_ranks
from viatrace.road.network.places import degrees, headings, in_metres, link_lines
from viatrace.settings import Settings

USED = "used"
# A counter stands within this of its link, which runs within this angle of its bearing. A road
# that is signed "northbound" may well run north-east.
NEAR_M, ASKEW_DEG = 60.0, 67.5
# What a degree of that angle costs, and what each step up in class gains: counters are mostly
# on the main road, and not on the service road beside it.
DEGREE_M, RANK_M = 0.3, 3.0
_POINTS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
_COMPASS = {name: 22.5 * k for k, name in enumerate(_POINTS.split())}
_BOTH_WAYS = ("both", "bothways", "bothdirections", "twoway", "2way", "combined", "total", "双向")
_COUNT_NAMES = "counts", "volume", "flow", "vehicles", "aadt", "流量"

_COMMON = [
    Column("count", "number", True, _COUNT_NAMES, whole=True),
    Column("count_id", "id", False, ("site", "site_id", "station", "station_id", "counter")),
    Column("bearing", "text", False, ("heading", "direction", "azimuth", "方向")),
    Column("two_way", "text", False, ("both_ways", "both_directions", "bidirectional", "双向")),
    Column("period", "text", False, ("hour", "hours", "time_period", "start_time", "time", "时段")),
    Column("screenline", "id", False, ("screen_line", "cordon", "核查线")),
]
_BY_LINK = Schema("counts", [id_column("link_id"), *_COMMON])
_BY_PLACE = Schema("counts", [Column("lon", "number"), Column("lat", "number"), *_COMMON])


class TrafficCounts(NamedTuple):
    table: Table
    frame: pl.DataFrame
    """`row`, `count_id`, `count`, `period`, `screenline` and `status`; and each count's `link`
    and the `other` link of a two-way total, which are -1 where there is none."""
    findings: list[Finding]


def read_counts(source: Source, network: Network, settings: Settings) -> TrafficCounts:
    schema = pick_schema(source, [_BY_LINK, _BY_PLACE], settings)
    table = read_table(source, schema, settings)
    absent = (pl.lit(None, pl.String).alias(c.name) for c in _COMMON if c.name not in table.frame)
    frame = table.frame.with_columns(absent)
    if len(bad := frame.filter(pl.col("count") < 0)):
        raise table.error(bad["row"][0], "its count is negative. Leave it blank if it is missing.")
    both = _two_way(table, frame)
    if schema is _BY_LINK:
        link, lost = network.index_of(frame["link_id"]), "unknown_link"
    else:
        bearing = _bearings(table, frame)
        both |= np.isnan(bearing)
        x, y = frame["lon", "lat"].to_numpy().T
        xy = in_metres(network, *degrees(table, x, y, settings))
        link, lost = _nearest(network, xy, bearing), "off_map"
    if (link < 0).all():
        fix = (
            "Give link ids of the model's own network."
            if schema is _BY_LINK
            else f"Check that longitude and latitude are not swapped, and {option('crs')}."
        )
        raise table.error(0, f"neither this count nor any other is on a link of the map. {fix}")
    status = np.select([frame["count"].is_null().to_numpy(), link < 0], ["no_count", lost], USED)
    frame = frame.select(
        "row",
        pl.col("count_id").fill_null(pl.col("row") + 1).cast(pl.String),
        "count",
        "period",
        "screenline",
        status=status,
        link=link.astype(np.int64),
        other=_other_way(network, np.where(both, link, -1)),
    )
    # A two-way street's id is also that of its first direction, so a total is easily misread.
    first = network.links["link_id", "source_id"][link[link >= 0]]
    ambiguous = (first["link_id"] == first["source_id"]).all() and "two_way" not in table.frame
    if schema is _BY_LINK and ambiguous and not both.any() and _has_twin(network, link[link >= 0]):
        text = "Each count is taken to be of one direction. Mark totals in a column two_way."
        return TrafficCounts(table, frame, [note("one_way_counts", text)])
    return TrafficCounts(table, frame, [])


def _has_twin(network: Network, link: Ints) -> bool:
    """Whether any is one direction of a two-way row of the map."""
    return bool(network.links["source_id"].is_duplicated().gather(link).any())


def _says_both(cells: pl.Series) -> Flags:
    return np.array([plain(cell or "") in _BOTH_WAYS for cell in cells])


def _two_way(table: Table, frame: pl.DataFrame) -> Flags:
    cells = frame["two_way"]
    flag, worded = values.to_flags(cells), _says_both(cells)
    if len(bad := frame.filter(values.is_given(cells) & flag.is_null() & pl.Series(~worded))):
        raise table.error(bad["row"][0], f'its two_way is "{bad["two_way"][0]}". Give yes or no.')
    return flag.fill_null(False).to_numpy() | worded | _says_both(frame["bearing"])


def _bearings(table: Table, frame: pl.DataFrame) -> Floats:
    """Degrees clockwise from north; NaN where there is none."""
    cells = frame["bearing"]
    words = cells.str.to_lowercase().str.replace_all(r"bound|b$|[\s_-]", "")
    words = words.str.replace_many(["north", "east", "south", "west"], list("nesw"))
    compass = words.replace_strict(_COMPASS, default=None, return_dtype=pl.Float64)
    numbers = cells.str.replace(",", ".").str.strip_chars(" °").cast(pl.Float64, strict=False)
    bearing = numbers.fill_nan(None).fill_null(compass)
    given = values.is_given(cells) & pl.Series(~_says_both(cells))
    if len(bad := frame.filter(given & ~bearing.is_between(-180, 360).fill_null(False))):
        raise table.error(
            bad["row"][0],
            f'its bearing is "{bad["bearing"][0]}". Give degrees clockwise from north, a point of '
            "the compass, or nothing for a two-way total.",
        )
    # Exports often number the two directions of a road, which would all read as north.
    if (
        numbers.count() > 3
        and numbers.drop_nulls().is_in([-1.0, 0, 1, 2]).all()
        and numbers.abs().sum()
    ):
        raise table.error(
            numbers.is_not_null().arg_true()[0],
            f'"{table.headers["bearing"]}" holds codes, not bearings. Give degrees clockwise from '
            "north, or points of the compass.",
        )
    return bearing.to_numpy()


def _nearest(network: Network, xy: Floats, bearing: Floats, like: Ints | None = None) -> Ints:
    """The link that best fits each place and any bearing, or -1. With `like`, only a one-way link
    of the same class and name as that one will do."""
    lines, points = link_lines(network), shapely.points(xy)
    placed = np.flatnonzero(~np.isnan(xy[:, 0]))
    near, link = shapely.STRtree(lines).query(points[placed], "dwithin", NEAR_M)
    site = placed[near]
    course = _course(lines[link], shapely.line_locate_point(lines[link], points[site]))
    askew = np.nan_to_num(np.abs((course - bearing[site] + 180) % 360 - 180))
    cost_m = shapely.distance(lines[link], points[site]) + DEGREE_M * askew
    cost_m -= RANK_M * class_ranks(network)[link]
    fits = askew <= ASKEW_DEG
    if like is not None:
        kind = network.links.select(pl.struct(pl.col("^(road_class|name)$")).rank("dense"))
        street = kind.to_series().to_numpy()
        fits &= (street[link] == street[like[site]]) & (network.graph.reverse[link] < 0)
    order = np.flatnonzero(fits)[np.lexsort((link[fits], cost_m[fits]))]
    sites, first = np.unique(site[order], return_index=True)
    found = np.full(len(xy), -1)
    found[sites] = link[order[first]]
    return found


def _course(lines: np.ndarray, along_m: Floats) -> Floats:
    """The bearing of each line at a distance along it."""
    return 90 - np.degrees(headings(lines, along_m))


def _other_way(network: Network, link: Ints) -> Ints:
    """The same road the other way, or its other carriageway; -1 for a one-way street."""
    other = np.where(link >= 0, network.graph.reverse[link], -1).astype(np.int64)
    divided = np.flatnonzero((link >= 0) & (other < 0))
    if len(divided) and network.shapes is not None:
        lines = link_lines(network)[link[divided]]
        half_m = shapely.length(lines) / 2
        xy = shapely.get_coordinates(shapely.line_interpolate_point(lines, half_m))
        other[divided] = _nearest(network, xy, _course(lines, half_m) + 180, link[divided])
    return other
