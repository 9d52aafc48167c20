"""Speeds in the forms that other tools read: OSRM's segment speeds, and a GMNS network."""

from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import run_of
from viatrace.io.results.exports import Makers
from viatrace.io.results.formats import to_wkt
from viatrace.io.tables.values import guard_formulas
from viatrace.road.link_times.clock import DAY_TYPES
from viatrace.road.network import Network
from viatrace.road.network.classes import movements
from viatrace.road.network.lines import Lines
from viatrace.road.network.osm_file import read_extract, way_nodes

OSM_UNITS = 1e7  # in a degree
GMNS_TOP_KMH = 200  # the most that its schema allows
# A flag for each day of the week from Sunday, and then one for holidays.
GMNS_DAYS = dict(zip(DAY_TYPES, ["01111100", "10000010"], strict=True))
GMNS_USES = {"car": "auto", "bicycle": "bike", "foot": "walk"}
GMNS_CONFIG = {
    "dataset_name": "viatrace",
    "short_length": "meter",
    "long_length": "kilometer",
    "speed": "kph",
    "crs": "4326",
    "geometry_field_format": "wkt",
    "version_number": 0.96,
    "id_type": "string",
}


def osm_segments(links: pl.DataFrame, extracts: list[Path]) -> pl.DataFrame:
    """Each `link_id`'s pairs of OSM nodes, `from_node` and `to_node`, in driving order.

    A link keeps only the nodes at its ends, so the others are known by their places.
    """
    place = (pl.col("lon") * OSM_UNITS).round().cast(pl.Int64) * 2**32
    place += (pl.col("lat") * OSM_UNITS).round().cast(pl.Int64)

    def steps(vertices: pl.DataFrame, line: str, *kept: pl.Expr) -> pl.DataFrame:
        ends = vertices.with_columns(*kept, here=place, there=place.shift(-1))
        return ends.filter(pl.col(line) == pl.col(line).shift(-1)).drop(line, "lon", "lat")

    nodes = way_nodes(read_extract(extracts, ["highway"]).ways).rename({"node": "from_node"})
    along = steps(nodes, "way", pl.col("from_node").shift(-1).alias("to_node"))
    swapped = {"from_node": "to_node", "to_node": "from_node", "here": "there", "there": "here"}
    both = pl.concat([along, along.rename(swapped)], how="diagonal").unique().sort(pl.all())
    lines = Lines.of(shapely.from_wkb(links["geometry"].to_numpy()))
    line = run_of(lines.start)
    vertices = pl.DataFrame(lines.xy, ["lon", "lat"], orient="row")
    drawn = steps(vertices.with_columns(line=line, link_id=links["link_id"].gather(line)), "line")
    found = drawn.join(both, ["here", "there"], maintain_order="left_right").drop("here", "there")
    return found.unique(["from_node", "to_node"], keep="first", maintain_order=True)


def osrm_files(speeds: pl.LazyFrame, segments: pl.DataFrame) -> Makers:
    """A file for each hour, of `from,to,km/h` with no header. OSRM closes a road of speed 0."""

    def make(day_type: str, period: int) -> bytes:
        hour = speeds.filter(day_type=day_type, period=period).select("link_id", "speed_kmh")
        rows = segments.join(hour.collect(), "link_id", maintain_order="left")
        kmh = pl.col("speed_kmh").round().clip(1).cast(pl.Int32)
        return rows.select("from_node", "to_node", kmh).write_csv(include_header=False).encode()

    hours = speeds.select("day_type", "period").unique().collect(engine="streaming")
    return {
        f"osrm/{day_type}_{period:02}.csv": partial(make, day_type, period)
        for day_type, period in sorted(hours.rows())
    }


def gmns_files(speeds: pl.LazyFrame, network: Network) -> Makers:
    """The whole network, with the speed of each link and hour in `link_tod`."""
    tables: dict[str, Callable[[], pl.LazyFrame]] = {
        "config": lambda: pl.LazyFrame([GMNS_CONFIG]),
        "node": partial(_nodes, network),
        "link": partial(_links, network),
        "movement": partial(_movements, network),
        "link_tod": partial(_link_hours, speeds),
    }
    return {f"gmns/{name}.csv": partial(_csv, table) for name, table in tables.items()}


def _csv(table: Callable[[], pl.LazyFrame]) -> bytes:
    table().sink_csv(content := BytesIO())
    return content.getvalue()


def _nodes(network: Network) -> pl.LazyFrame:
    links = network.links
    lon, lat = Lines.of(shapely.from_wkb(links["geometry"].to_numpy())).ends().T
    ids = pl.concat([links["from_node"], links["to_node"]])
    nodes = pl.LazyFrame({"node_id": ids, "x_coord": lon, "y_coord": lat})
    return nodes.unique("node_id", keep="first", maintain_order=True)


def _links(network: Network) -> pl.LazyFrame:
    links = network.links
    return links.lazy().select(
        "link_id",
        *[guard_formulas(pl.col("name").cast(pl.String)).alias("name")] * ("name" in links),
        *[pl.col("lanes").cast(pl.Float64, strict=False).round().cast(pl.Int32)]
        * ("lanes" in links),
        from_node_id="from_node",
        to_node_id="to_node",
        directed=True,
        dir_flag=1,
        length=(pl.col("length_m") / 1000).round(6),
        facility_type="road_class",
        free_speed=pl.col("speed_kmh").round(2).clip(0, GMNS_TOP_KMH),
        allowed_uses=pl.lit(GMNS_USES[network.mode]),
        geometry=to_wkt(links["geometry"]),
    )


def _movements(network: Network) -> pl.LazyFrame:
    """Every lawful turn, so that one which is not listed is banned."""
    graph, links = network.graph, network.links
    lawful = np.flatnonzero(~graph.turn_banned)
    source, target = graph.turns.source[lawful], graph.turns.target[lawful]
    turns = {
        "node_id": links["to_node"].gather(source),
        "ib_link_id": links["link_id"].gather(source),
        "ob_link_id": links["link_id"].gather(target),
        "type": movements(network).gather(lawful),
    }
    return pl.LazyFrame(turns).with_row_index("mvmt_id", 1)


def _link_hours(speeds: pl.LazyFrame) -> pl.LazyFrame:
    begins, ends = ((pl.col("period") + h).cast(pl.String).str.zfill(2) for h in (0, 1))
    return speeds.select(
        "link_id",
        time_day=pl.format("{}_{}00_{}00", pl.col("day_type").replace(GMNS_DAYS), begins, ends),
        free_speed=pl.col("speed_kmh").round(1).clip(0.1, GMNS_TOP_KMH),
    ).with_row_index("link_tod_id", 1)
