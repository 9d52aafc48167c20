"""Saved replies of Amap's traffic-status and place-search services.

In both, numbers are strings, an empty field is `[]`, and coordinates are GCJ-02. A file holds one
reply, a list of them, or one after another.
"""

import glob
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats, Ints
from viatrace.errors import InputError
from viatrace.io.coordinates import to_wgs84
from viatrace.io.results.folders import SUMMARY
from viatrace.io.tables import Source
from viatrace.io.tables.sources import is_path, suffix
from viatrace.io.tables.text import detect_encoding, open_bytes
from viatrace.road.network import Network
from viatrace.road.network.places import headings, in_metres, link_lines, points_along

_ENDINGS = (".json", ".jsonl", ".ndjson")
# A reply does not say when it was made, so the name of its file or folder must: 20200718_0830, or
# just 08h30. Digits inside a longer number, such as a Unix time, are no date.
_TIME_IN_NAME = re.compile(
    r"(?<!\d)(?:20\d\d\D?[01]\d\D?[0-3]\d[-_T ]?([01]\d|2[0-3])|([01]\d|2[0-3])[:h][0-5]\d(?!\d))"
)
# For a road with a status but no speed: its share of the free-flow speed. Status 0 is unknown.
STATUS_SHARE = {"1": 1.0, "2": 0.6, "3": 0.35, "4": 0.15}
TOP_KMH = 250.0
# A road covers a link if most of the link is this near it and heads the same way.
NEAR_M = 25.0
ALIGNED = np.cos(np.radians(35))
PROBES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


class Reply(NamedTuple):
    file: Path
    body: dict[str, Any]


def reply_files(source: Source) -> list[Path]:
    """The JSON files that a source names, unless they are GeoJSON, which is read as a table."""
    if not is_path(source):
        return []
    path = Path(str(source)).expanduser()
    pattern = glob.escape(str(path)) if path.exists() else str(path)
    found = [Path(name) for name in glob.glob(pattern, recursive=True)]  # noqa: PTH207
    files = [file for one in found for file in (one.rglob("*") if one.is_dir() else [one])]
    files = sorted(file for file in files if _may_be_reply(file))
    return [] if files and "FeatureCollection" in _text(files[0])[:2000] else files


def read_replies(files: list[Path]) -> tuple[list[Reply], int]:
    """The successful replies, and how many reported a failure."""
    replies = [Reply(file, body) for file in files for body in _bodies(file)]
    good = [reply for reply in replies if str(reply.body.get("status", "1")) == "1"]
    if not good:
        said = f' ("{replies[0].body.get("info")}")' if replies else ""
        raise InputError(f"{files[0].name}: holds no successful Amap reply{said}. Fetch it again.")
    return good, len(replies) - len(good)


def places(replies: list[Reply]) -> pl.DataFrame:
    """`id`, `lon`, `lat` and `category` of every place, with nulls where it has no location."""
    found = [
        (_field(poi, "id"), _field(poi, "location"), _field(poi, "typecode") or _field(poi, "type"))
        for reply in replies
        for poi in _records(reply, reply.body.get("pois"), "pois")
    ]
    frame = pl.DataFrame(found, dict.fromkeys(["id", "at", "category"], pl.String), orient="row")
    lon, lat = _coordinates(frame["at"])
    return frame.select("id", "category", lon=lon, lat=lat)


def road_speeds(replies: list[Reply], network: Network) -> tuple[pl.DataFrame, dict[str, int]]:
    """`link`, `hour` (null if unknown) and `speed_kmh`, and what became of each road."""
    fields = "polyline", "angle", "speed", "status"
    found = [
        (*(_field(road, name) for name in fields), _hour(reply.file))
        for reply in replies
        for road in _records(reply, _roads(reply), "trafficinfo.roads (ask for extensions=all)")
    ]
    schema = dict.fromkeys(fields, pl.String) | {"hour": pl.Int64}
    roads = pl.DataFrame(found, schema, orient="row").with_row_index("road")
    roads = roads.with_columns(pl.col("angle", "speed").cast(pl.Float64, strict=False))
    known = roads.with_columns(
        speed=pl.when(pl.col("speed").is_between(1, TOP_KMH)).then("speed"),
        share=pl.col("status").replace_strict(STATUS_SHARE, default=None),
    ).filter(pl.coalesce("speed", "share").is_not_null())
    # The same roads come back in every reply, so each is matched once.
    shapes = known.select("polyline", "angle").drop_nulls("polyline").unique().sort(pl.all())
    shape, link = _covered_links(_lines(shapes, network), network)
    covered = shapes[shape].with_columns(link=link, free=network.links["speed_kmh"].gather(link))
    speeds = known.join(covered, ["polyline", "angle"], nulls_equal=True)
    used = speeds["road"].n_unique()
    tally = {"used": used, "no_speed": len(roads) - len(known), "off_network": len(known) - used}
    speed_kmh = pl.coalesce("speed", pl.col("share") * pl.col("free"))
    return speeds.select("link", "hour", speed_kmh=speed_kmh), tally


def _may_be_reply(file: Path) -> bool:
    ours_or_hidden = file.name == SUMMARY or file.name.startswith(".")
    return file.is_file() and suffix(file) in _ENDINGS and not ours_or_hidden


def _text(file: Path) -> str:
    with open_bytes(file) as stream:
        data = stream.read()
    marked = json.detect_encoding(data)  # which is UTF-8 for anything but a BOM, UTF-16 or UTF-32
    return data.decode(detect_encoding(data) if marked == "utf-8" else marked, "replace")


def _bodies(file: Path) -> Iterator[dict[str, Any]]:
    text, decoder, place = _text(file), json.JSONDecoder(), 0
    while start := re.compile(r"\S").search(text, place):
        try:
            value, place = decoder.raw_decode(text, start.start())
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(
                f"{file.name}: is not JSON ({error}). Save each reply as it came."
            ) from None
        for body in value if isinstance(value, list) else [value]:
            if not isinstance(body, dict):
                raise InputError(f"{file.name}: is not an Amap reply. Save each as it came.")
            yield body


def _roads(reply: Reply) -> Any:
    info = reply.body.get("trafficinfo")
    return info.get("roads") if isinstance(info, dict) else info


def _records(reply: Reply, listed: Any, name: str) -> list[dict[str, Any]]:
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise InputError(f"{reply.file.name}: this reply has no list of {name}.")
    return listed


def _field(record: dict[str, Any], name: str) -> str | None:
    value = record.get(name)
    return str(value).strip() if isinstance(value, str | int | float) else None


def _hour(file: Path) -> int | None:
    found = _TIME_IN_NAME.search(file.name) or _TIME_IN_NAME.search(file.parent.name)
    return int(found[1] or found[2]) if found else None


def _coordinates(pairs: pl.Series) -> tuple[Floats, Floats]:
    fields = pairs.str.split_exact(",", 1).struct.unnest()
    x, y = (text.str.strip_chars().cast(pl.Float64, strict=False).to_numpy() for text in fields)
    return to_wgs84(x, y, "gcj02")


def _lines(shapes: pl.DataFrame, network: Network) -> np.ndarray:
    """Each polyline in metres, in the direction of its `angle`; None if it is not a line."""
    vertices = shapes.select(pl.col("polyline").str.split(";")).with_row_index("shape")
    vertices = vertices.explode("polyline")
    xy = in_metres(network, *_coordinates(vertices["polyline"]))
    shape, readable = vertices["shape"].to_numpy(), ~np.isnan(xy[:, 0])
    readable &= np.bincount(shape, readable, len(shapes))[shape] > 1
    lines = np.full(len(shapes), None, object)
    if readable.any():
        shapely.linestrings(xy[readable], indices=shape[readable], out=lines)
    # The angle, anticlockwise from east, is what gives the direction; the vertices' order may not.
    chord = points_along(lines, shapely.length(lines)) - points_along(lines, np.zeros(len(lines)))
    against = (chord * np.exp(-1j * np.radians(shapes["angle"].to_numpy()))).real < 0
    lines[against] = shapely.reverse(lines[against])
    return lines


def _covered_links(roads: np.ndarray, network: Network) -> tuple[Ints, Ints]:
    """Pairs of a road and a link that it covers."""
    links = link_lines(network)
    link = np.repeat(
        np.unique(shapely.STRtree(links).query(roads, "dwithin", NEAR_M)[1]), len(PROBES)
    )
    along_m = shapely.length(links[link]) * np.resize(PROBES, len(link))
    probes = shapely.line_interpolate_point(links[link], along_m)
    probe, road = shapely.STRtree(roads).query(probes, "dwithin", NEAR_M)
    road_m = shapely.line_locate_point(roads[road], probes[probe])
    beside = (road_m > 0) & (road_m < shapely.length(roads[road]))
    askew = headings(roads[road], road_m) - headings(links[link[probe]], along_m[probe])
    along = beside & (np.cos(askew) > ALIGNED)
    probe, road = probe[along], road[along]
    # Several roads may each cover a part of a long link.
    mostly = 2 * np.bincount(link[np.unique(probe)], minlength=len(links)) > len(PROBES)
    pairs = np.unique(np.column_stack([road, link[probe]])[mostly[link[probe]]], axis=0)
    return pairs[:, 0], pairs[:, 1]
