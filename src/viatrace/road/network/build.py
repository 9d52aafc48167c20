"""From a table of directed links to a `Network`."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import shapely

from viatrace.arrays import Floats
from viatrace.errors import InputError
from viatrace.road.network.arrays import Graph, Network, Projection, Shapes
from viatrace.road.network.centroids import ends_at_centroid
from viatrace.road.network.lines import Lines
from viatrace.road.network.profiles import CAR, Profile
from viatrace.road.network.profiles.profile import is_set
from viatrace.road.network.turns import make_turns, meeting_pairs
from viatrace.road.network.vehicle_supply import with_free_flow

# A link's direction at a junction is taken over this distance, past any kink at its very end.
BEARING_M = 12.0
# This far east or west of its centre, the plane stretches lengths by 0.44%.
MAX_HALF_WIDTH_KM = 600
KM_PER_DEGREE = 111.3
STRUCTURES = ("bridge", "tunnel")


class SourceLinks(NamedTuple):
    """What a reader hands to `build_network`."""

    links: pl.DataFrame
    bans: pl.DataFrame | None
    summary: dict[str, Any]

    @classmethod
    def as_given(cls, links: pl.DataFrame, bans: pl.DataFrame | None, **summary: Any) -> Self:
        """Of a source in which every row is a link, and none was repaired."""
        rows = len(links)
        return cls(links, bans, {"rows": rows, "tally": {"used": rows}, "repairs": {}, **summary})


def build_network(
    links: pl.DataFrame,
    bans: pl.DataFrame | None = None,
    *,
    files: tuple[str, ...] = (),
    summary: dict[str, Any] | None = None,
    profile: Profile = CAR,
) -> Network:
    """Build the arrays from `link_id`, `from_node`, `to_node`, and `geometry` or `length_m`.

    `bans` has `from_link` and `to_link`. Missing lengths, classes and speeds are filled in.
    """
    shapes, projection = _project(links["geometry"]) if "geometry" in links else (None, None)
    links = _with_defaults(links, shapes, profile)
    graph = _connect(links, shapes, timed=not profile.active)
    network = Network(links, graph, shapes, projection, files, summary or {}, profile)
    if bans is not None and len(bans):
        turn = graph.turns.find(*map(network.index_of, (bans["from_link"], bans["to_link"])))
        graph.turn_banned[turn[turn >= 0]] = True
        if "mended" in bans:
            lifted = np.unique(turn[(turn >= 0) & bans["mended"].to_numpy()])
            graph.turn_banned[lifted] = False
            return replace(network, lifted=lifted)
    return network


def rebuilt(network: Network, links: pl.DataFrame, bans: pl.DataFrame) -> Network:
    """A network of the same source and mode, with other links and bans."""
    return build_network(
        links, bans, files=network.files, summary=network.summary, profile=network.profile
    )


def _project(geometry: pl.Series) -> tuple[Shapes, Projection]:
    start, degrees = Lines.of(shapely.from_wkb(geometry.to_numpy()))
    lon, lat = degrees.T
    east = (lon - lon[0] + 180) % 360 - 180  # so that the centre holds across the date line
    middle = (east.min() + east.max()) / 2
    half_width_km = (np.abs(east - middle) * np.cos(np.radians(lat))).max() * KM_PER_DEGREE
    if half_width_km > MAX_HALF_WIDTH_KM:
        raise InputError(
            f"The network is {2 * half_width_km:,.0f} km from west to east (longitude "
            f"{lon[east.argmin()]:.2f} to {lon[east.argmax()]:.2f}), and the limit is "
            f"{2 * MAX_HALF_WIDTH_KM:,} km. Cut it to the study area, or remove stray links."
        )
    centre = (lon[0] + middle + 180) % 360 - 180, (lat.min() + lat.max()) / 2
    projection = Projection(*(round(float(angle), 2) for angle in centre))
    x, y = projection.to_metres(lon, lat)
    step_m = np.hypot(np.diff(x, prepend=0), np.diff(y, prepend=0))
    step_m[start[:-1]] = 0
    total_m = np.cumsum(step_m)
    return Shapes(start, x, y, total_m - np.repeat(total_m[start[:-1]], np.diff(start))), projection


def _with_defaults(links: pl.DataFrame, shapes: Shapes | None, profile: Profile) -> pl.DataFrame:
    optional = {"source_id": pl.String, "road_class": pl.String}
    optional |= {"speed_kmh": pl.Float64, "length_m": pl.Float64}  # type: ignore[dict-item]
    links = links.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in optional.items() if name not in links
    )
    links = links.with_columns(
        pl.col("source_id").fill_null(pl.col("link_id")),
        pl.col("speed_kmh").fill_null(profile.usual_kmh(pl.col("road_class"))),
        *(is_set(pl.col(name)) for name in STRUCTURES if links.schema.get(name) == pl.String),
    )
    if shapes is not None:
        links = links.with_columns(pl.col("length_m").fill_null(pl.Series(shapes.drawn_m())))
    if not profile.active:
        links = with_free_flow(links)
    first = ["link_id", "source_id", "from_node", "to_node", "road_class", "speed_kmh", "length_m"]
    return links.select(*first, pl.exclude(*first, "geometry"), pl.col("^geometry$"))


def _connect(links: pl.DataFrame, shapes: Shapes | None, *, timed: bool) -> Graph:
    nodes = pl.concat([links["from_node"], links["to_node"]]).rank("dense").cast(pl.Int32) - 1
    tail, head = nodes.to_numpy(writable=True).reshape(2, -1)
    turn_from, turn_to = meeting_pairs(tail, head)
    length_m = links["length_m"].to_numpy(writable=True)

    back = (head[turn_to] == tail[turn_from]) & (turn_to != turn_from)
    if shapes is None:
        angle = np.where(back, np.pi, 0.0)
    else:
        drawn_m = shapes.drawn_m()
        near_m = np.minimum(BEARING_M, drawn_m)
        first, early, middle, late, last = (
            _point_at(shapes, m)
            for m in (0 * drawn_m, near_m, drawn_m / 2, drawn_m - near_m, drawn_m)
        )
        angle = np.angle((early - first)[turn_to] * np.conj(last - late)[turn_from])
        # Two different roads can join the same two nodes: the reverse link shares its middle.
        back &= np.abs(middle[turn_to] - middle[turn_from]) < 1.0
        angle[back] = np.pi
    reverse = np.full(len(links), -1, np.int32)
    reverse[turn_from[back]] = turn_to[back]
    through = ~ends_at_centroid(links, "to")[turn_from]
    turn_from, turn_to = turn_from[through], turn_to[through]
    free_s = length_m / links["speed_kmh"].to_numpy() * 3.6
    if links.schema.get("free_flow_s") == pl.Float64 and timed:
        free_s = links["free_flow_s"].fill_null(pl.Series(free_s)).to_numpy(writable=True)
    return Graph(
        length_m=length_m,
        free_s=free_s,
        tail=tail,
        head=head,
        reverse=reverse,
        turns=make_turns(len(links), turn_from, turn_to),
        turn_angle=angle[through],
        turn_back=back[through],
        turn_banned=np.zeros(len(turn_to), np.bool_),
    )


def _point_at(shapes: Shapes, along_m: Floats) -> Any:
    x, y = shapes.points_at(np.arange(len(along_m)), along_m)
    return x + 1j * y
