"""A road network as flat arrays of directed links and the turns between them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pyproj import Proj

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.io.results.findings import Finding, note
from viatrace.io.results.summary import Tally
from viatrace.road.network.centroids import (
    LinkSets,
    ends_at_centroid,
    zone_links,
    zone_numbers,
    zones_at,
)
from viatrace.road.network.profiles import CAR, Profile
from viatrace.road.network.turns import Turns
from viatrace.settings import Mode


class Graph(NamedTuple):
    """Link `k` is row `k` of `Network.links`."""

    length_m: Floats  # (links,) float64
    free_s: Floats  # (links,) float64, seconds to drive it in free flow
    tail: Ints  # (links,) int32, node it leaves
    head: Ints  # (links,) int32, node it reaches
    reverse: Ints  # (links,) int32, the same road the other way, or -1
    turns: Turns
    turn_angle: Floats  # (turns,) float64 radians, left positive; 0 without geometry
    turn_back: Flags  # (turns,) a U-turn onto the reverse link
    turn_banned: Flags  # (turns,) kept, so that a breach can be matched and flagged

    @property
    def nodes(self) -> int:
        return int(max(self.tail.max(), self.head.max())) + 1

    def lawful_turns(self, closed: Flags | None = None) -> Turns:
        return self.turns.without(self.shut_turns(closed))

    def shut_turns(self, closed: Flags | None) -> Flags:
        """Those that are banned, or that touch a `closed` link."""
        if closed is None:
            return self.turn_banned
        return self.turn_banned | self.turns.touching(closed)

    def ways_on(self, among: int | None = None) -> Floats:
        """(links,) the turns from each link, other than back, onto the first `among` or any."""
        _, source, target = self.turns
        onward = ~self.turn_back if among is None else ~self.turn_back & (target < among)
        return totals(source, onward * 1.0, self.turns.links)


class Shapes(NamedTuple):
    """Vertices in local metres. Link `k` has `start[k] : start[k + 1]`, at least two."""

    start: Ints  # (links + 1,) int64
    x: Floats  # (vertices,) float64
    y: Floats
    along_m: Floats  # (vertices,) distance from the link's first vertex

    def drawn_m(self) -> Floats:
        """(links,) the length of each line, which a link's stated length may differ from."""
        return self.along_m[self.start[1:] - 1]

    def ends(self) -> NDArray[Any]:
        """(2, links) where each line begins and ends, as east + i north."""
        vertex = np.stack([self.start[:-1], self.start[1:] - 1])
        return self.x[vertex] + 1j * self.y[vertex]

    def points_at(self, links: Ints, along_m: Floats) -> tuple[Floats, Floats]:
        """The x and y of places given by link and distance along it."""
        # Lay all links end to end, a metre apart, so that one interpolation serves them all.
        drawn_m = self.drawn_m()
        origin_m = np.cumsum(drawn_m + 1) - drawn_m - 1
        vertex_m = self.along_m + np.repeat(origin_m, np.diff(self.start))
        place_m = origin_m[links] + np.clip(along_m, 0, drawn_m[links])
        return np.interp(place_m, vertex_m, self.x), np.interp(place_m, vertex_m, self.y)


@dataclass(frozen=True)
class Projection:
    """A transverse Mercator plane centred on the network."""

    lon: float
    lat: float

    def to_metres(self, lon: Floats, lat: Floats) -> tuple[Floats, Floats]:
        return self._plane(lon, lat)

    def to_degrees(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        return self._plane(x, y, inverse=True)

    @cached_property
    def _plane(self) -> Proj:
        return Proj(proj="tmerc", lon_0=self.lon, lat_0=self.lat, ellps="WGS84")


class TableSource(NamedTuple):
    """The link table that a network was read from, in case the traces contradict it."""

    name: str
    other_reading: str | None  # a value of `two_way` that reads its direction column the other way
    named_nodes: bool = True  # or else their ids are made up


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Directed links and turns. `read_network` makes one; pass it on to avoid reading twice."""

    links: pl.DataFrame
    """`link_id`, `source_id`, `from_node`, `to_node`, `road_class`, `speed_kmh`, `length_m`, any
    other attributes, and `geometry` (WKB in WGS 84) where there is any."""
    graph: Graph
    shapes: Shapes | None
    projection: Projection | None
    files: tuple[str, ...] = ()
    """The files it was read from."""
    summary: dict[str, Any] = field(default_factory=dict)
    """Counts of rows read, repairs and islands, for `summary.json`."""
    profile: Profile = CAR
    """The mode that it was read for."""
    lifted: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The turns that its map bans, but that a fleet was found to make."""

    def __len__(self) -> int:
        return len(self.links)

    def __repr__(self) -> str:
        return f"Network({len(self):,} links, {len(self.graph.turns.target):,} turns)"

    @property
    def mode(self) -> Mode:
        return self.profile.mode

    @property
    def tally(self) -> Tally:
        """What became of each row of the source."""
        return self.summary.get("tally", {"used": len(self)})

    @property
    def findings(self) -> list[Finding]:
        """What the user should know of the source."""
        return [*self.summary.get("findings", []), *self.mends]

    @property
    def mends(self) -> list[Finding]:
        """That it differs from its map, if it does."""
        links = self.links["against_link_id"].count() if "against_link_id" in self.links else 0
        turns = len(self.lifted)
        kinds = {
            "{links:,} one-way link%s two-way": links,
            "{turns:,} banned turn%s allowed": turns,
        }
        changes = [words % (" is" if n == 1 else "s are") for words, n in kinds.items() if n]
        text = (
            f"The map is mended where the traces contradict it: {', and '.join(changes)}. "
            "The match's map_faults table lists where."
        )
        return [note("mended", text, links=links, turns=turns)] if changes else []

    @property
    def table(self) -> TableSource | None:
        """Its source, if that is a link table."""
        return self.summary.get("table")

    @property
    def figures(self) -> dict[str, object]:
        """The rest of `summary`, for a result's."""
        rest = {k: v for k, v in self.summary.items() if k not in ("tally", "findings", "table")}
        return rest | {"links": len(self)}

    def index_of(self, link_ids: pl.Series) -> Ints:
        """The row of each link id, or -1 where there is none."""
        rows = link_ids.replace_strict(
            self.links["link_id"], np.arange(len(self)), default=-1, return_dtype=pl.Int32
        )
        return rows.to_numpy(writable=True)

    @cached_property
    def connectors(self) -> Flags:
        """The links that begin or end at a centroid."""
        return ends_at_centroid(self.links, "from") | ends_at_centroid(self.links, "to")

    @property
    def tunnels(self) -> Flags:
        if "tunnel" not in self.links:
            return np.zeros(len(self), np.bool_)
        return self.links["tunnel"].cast(bool, strict=False).fill_null(False).to_numpy()

    def has_zones(self, zones: pl.Series) -> Flags:
        """Which of these are the network's own zones, or its nodes if it names no zones."""
        if self.table and not self.table.named_nodes and "from_zone" not in self.links:
            return np.zeros(len(zones), np.bool_)
        known = pl.concat([zones_at(self.links, "from"), zones_at(self.links, "to")])
        return zone_numbers(zones, known.drop_nulls().unique()) >= 0

    def zone_links(self, zones: pl.Series) -> tuple[LinkSets, LinkSets]:
        """The links that leave each of its own zones, and those that enter it."""
        return zone_links(self.links, zones, "from"), zone_links(self.links, zones, "to")

    def bans(self) -> pl.DataFrame:
        """The banned turns as `from_link` and `to_link`. With `links`, they rebuild the network.

        If any was lifted, a further column, `mended`, says which.
        """
        ids, (_, source, target) = self.links["link_id"], self.graph.turns
        banned = np.union1d(np.flatnonzero(self.graph.turn_banned), self.lifted)
        bans = pl.DataFrame({"from_link": ids[source[banned]], "to_link": ids[target[banned]]})
        return bans.with_columns(mended=np.isin(banned, self.lifted)) if len(self.lifted) else bans

    @cached_property
    def timezone(self) -> str | None:
        """The IANA zone at the network's centre."""
        if self.projection is None:
            return None
        from tzfpy import get_tz

        return get_tz(self.projection.lon, self.projection.lat) or "UTC"
