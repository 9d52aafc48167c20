"""Networks in the format of Transportation Networks for Research: a `_net.tntp` file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import shapely

from viatrace.errors import InputError
from viatrace.io.coordinates import to_wgs84
from viatrace.io.results import Finding, caveat, note
from viatrace.io.tables import Column, Schema, Table, read_table
from viatrace.io.tables.schema import Origin
from viatrace.io.tables.sources import suffix
from viatrace.io.tables.text import decoded, open_bytes
from viatrace.road.network.build import SourceLinks
from viatrace.road.network.centroids import ENDS
from viatrace.road.network.lines import Lines
from viatrace.road.network.table_lines import fill_from_nodes
from viatrace.road.network.units import METRES_PER, length_unit
from viatrace.settings import Settings

MAX_BYTES = 1 << 28  # the largest published network has 4 MB
_NEEDED = ("from_node", "to_node", "capacity", "length", "time", "alpha", "beta")
_FIELDS = (*_NEEDED, "speed", "toll", "link_type")
_LINKS = Schema("TNTP network", [Column(name, "number") for name in _FIELDS[:-1]], keep_others=True)
_NODES = Schema("TNTP nodes", [Column(name, "number") for name in ("node", "x", "y")])
_SECONDS_PER = {r"h|hrs?|hours?": ("hours", 3600.0), r"s|secs?|seconds?": ("seconds", 1.0)}
# An unstated unit of length is the first of these that makes the median speed a road's.
_UNITS, _ROAD_KMH = ("miles", "kilometres", "metres", "feet"), (5.0, 130.0)
# Node coordinates are degrees if links are typically within this factor of the straight line.
_DRAWN_FACTOR = 4.0


def is_tntp(path: Path) -> bool:
    if not path.is_file() or suffix(path) not in (".tntp", ".txt", ".net", ".dat"):
        return False
    with open_bytes(path) as stream:
        return suffix(path) == ".tntp" or b"<NUMBER OF LINKS>" in stream.read(1000)


def node_file(path: Path) -> Path | None:
    """The `_node` file beside a `_net` one."""
    beside = path.with_name(re.sub(r"(?i)(?<=_n)et(?=\.)", "ode", path.name))
    return beside if beside != path and beside.is_file() else None


def read_tntp(path: Path, settings: Settings) -> SourceLinks:
    """A link's id is the number of its row, from 1. Lines are drawn if the nodes are on Earth."""
    text = _text(path)
    stated = {name: int(value) for name, value in re.findall(r"<([A-Z ]+)>\s*(\d+)", text)}
    if "NUMBER OF LINKS" not in stated:
        raise InputError(f"{path.name}: has no <NUMBER OF LINKS>. Give the network's _net file.")
    table = _rows(path, text, _LINKS, _FIELDS, len(_NEEDED))
    frame = table.frame
    if len(frame) < stated["NUMBER OF LINKS"]:
        raise InputError(
            f"{path.name}: has {len(frame):,} links, and its <NUMBER OF LINKS> is "
            f"{stated['NUMBER OF LINKS']:,}. It may be cut short. If it was edited, mend that line."
        )
    for name in (*_NEEDED, "toll"):
        if len(bad := frame.filter(pl.col(name) < 0)):
            raise table.error(bad["row"][0], f"its {name} is negative.")
    metres, seconds, findings = _units(text, frame)
    node = {end: pl.col(f"{end}_node").cast(pl.Int64) for end in ENDS}
    zones, first_through = stated.get("NUMBER OF ZONES", 0), stated.get("FIRST THRU NODE", 1)
    links = frame.select(
        (pl.col("row") + 1).cast(pl.String).alias("link_id"),
        *(node[end].cast(pl.String) for end in ENDS),
        (pl.col("length") * metres).alias("length_m"),
        "capacity",
        "alpha",
        "beta",
        pl.col("toll").fill_null(0.0),
        "link_type",
        **{f"{e}_zone": pl.when(node[e] <= zones).then(node[e].cast(pl.String)) for e in ENDS},
        **{f"{end}_centroid": node[end] < first_through for end in ENDS},
        free_flow_s=pl.col("time") * seconds,
    )
    if (nodes := node_file(path)) and (lines := _lines(nodes, frame, metres, settings)):
        links = links.with_columns(lines.wkb())
    return SourceLinks.as_given(links, None, findings=findings)


def _text(path: Path) -> str:
    with open_bytes(path) as stream:
        content = stream.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path.name}: is over {MAX_BYTES >> 20} MB, the limit for a TNTP network. "
            "Give it as a link table."
        )
    return decoded(content)


def _rows(path: Path, text: str, schema: Schema, fields: tuple[str, ...], needed: int) -> Table:
    """The lines that begin with a digit, cut into fields at any white space."""
    cells = pl.col("text").str.replace(r"~.*", "").str.extract_all(r"[^\s;]+")
    lines = (
        pl.DataFrame({"text": text.splitlines()}, {"text": pl.String})
        .with_row_index("line", 1)
        .filter(pl.col("text").str.contains(r"^\s*\d"))
        .with_columns(cells)
    )
    if lines.is_empty():
        raise InputError(f"{path.name}: has no rows of {', '.join(fields[:needed])}.")
    origins = [Origin(path.name, 0, lines["line"].to_list())]
    raw = lines.select(
        pl.col("text").list.get(k, null_on_oob=True).alias(name) for k, name in enumerate(fields)
    )
    numbers = [c.name for c in schema.columns]
    wrong = pl.any_horizontal(
        (pl.col(name).is_not_null() | (k < needed))
        & ~pl.col(name).cast(pl.Float64, strict=False).is_finite().fill_null(False)
        for k, name in enumerate(numbers)
    )
    if len(bad := raw.with_row_index("row").filter(wrong)):
        fault = f"expected numbers for {', '.join(fields[:needed])}, with spaces or tabs between."
        raise Table(raw, path.name, origins=origins).error(bad["row"][0], fault)
    typed = raw.with_columns(pl.col(numbers).cast(pl.Float64))
    return replace(read_table(typed, schema, Settings()), name=path.name, origins=origins)


def _units(text: str, frame: pl.DataFrame) -> tuple[float, float, list[Finding]]:
    """The metres in a unit of length and the seconds in one of time, by the file's headers."""
    headers = " ".join(re.findall(r"~.*", text[:5000])).lower()
    named = re.search(r"length\s*\(([^)]*)\)", headers)
    timed = re.search(r"(?:time|fftt?)\s*\(([^)]*)\)", headers)
    clock, seconds = next(
        (unit for words, unit in _SECONDS_PER.items() if timed and re.fullmatch(words, timed[1])),
        ("minutes", 60.0),
    )
    driven = frame.filter(pl.col("time") > 0, pl.col("length") > 0)
    pace = driven.select((pl.col("length") / pl.col("time")).median()).item() or 0.0
    kmh = {unit: pace * METRES_PER[unit] / seconds * 3.6 for unit in _UNITS}
    stated = length_unit(named[1]) if named else None
    unit = stated or next((unit for unit in _UNITS if kmh[unit] <= _ROAD_KMH[1]), _UNITS[-1])
    if stated and timed:
        return METRES_PER[unit], seconds, []
    said = "The network does not state all its units: times are taken as {time}, lengths as {unit}."
    odd = 0 < kmh[unit] < _ROAD_KMH[0]
    said += " That makes the median speed {kmh:.1f} km/h, so trust flows but not times." * odd
    finding = (caveat if odd else note)("tntp_units", said, time=clock, unit=unit, kmh=kmh[unit])
    return METRES_PER[unit], seconds, [finding]


def _lines(path: Path, links: pl.DataFrame, metres: float, settings: Settings) -> Lines | None:
    """Straight lines between the nodes, unless their coordinates are on some unknown plane."""
    nodes = _rows(path, _text(path), _NODES, ("node", "x", "y"), 3).frame
    lon, lat = to_wgs84(nodes["x"].to_numpy(), nodes["y"].to_numpy(), settings.network_crs)
    on_earth = (np.abs(lon) <= 180) & (np.abs(lat) <= 90)
    shapes = np.full(len(links), None)
    fill_from_nodes(shapes, links, nodes.with_columns(lon=lon, lat=lat).filter(on_earth))
    if shapely.is_missing(shapes).any():
        return None
    lines, stated_m = Lines.of(shapes), links["length"].to_numpy() * metres
    if settings.network_crs is None:
        known = stated_m > 0
        ratio = np.median(lines.length_m()[known] / stated_m[known]) if known.any() else 0.0
        return lines if 1 / _DRAWN_FACTOR < ratio < _DRAWN_FACTOR else None
    return lines
