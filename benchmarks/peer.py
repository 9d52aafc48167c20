"""fastmm, the peer matcher, from a table of fixes to a table of links."""

import tempfile

import fastmm
import polars as pl

from viatrace.road.matching.hmm.anchors import spikes

TABLE_M = 2000.0
# Its spatial index is many times slower on negative coordinates, so all are moved east and north.
ORIGIN_M = 500_000.0


class Fastmm:
    def __init__(self, network, table_m=TABLE_M, quickest=False):
        """Build its graph and its table of shortest paths, or of quickest ones."""
        usual_ms = network.profile.motion.reference_ms
        self.options = {"reference_speed": usual_ms} if quickest else {}
        speed_ms = network.links["speed_kmh"] / 3.6
        self.network, self.graph = network, fastmm.Network()
        start, places = (
            network.shapes.start,
            list(zip(network.shapes.x + ORIGIN_M, network.shapes.y + ORIGIN_M, strict=True)),
        )
        ends = zip(network.graph.tail.tolist(), network.graph.head.tolist(), strict=True)
        for link, (tail, head) in enumerate(ends):
            line = places[start[link] : start[link + 1]]
            self.graph.add_edge(link, source=tail, target=head, geom=line, speed=speed_ms[link])
        self.graph.finalize()
        mode, reach = fastmm.TransitionMode.SHORTEST, {"max_distance_between_candidates": table_m}
        if quickest:
            mode = fastmm.TransitionMode.FASTEST
            reach = {"max_time_between_candidates": table_m / usual_ms}
        with tempfile.TemporaryDirectory() as cache:
            self.matcher = fastmm.FastMapMatch(self.graph, mode, cache_dir=cache, **reach)

    def match(self, gps, noise_m, candidates, radius_m, gps_error, reverse_tolerance):
        """It cannot skip a fix, so spikes are filtered out first, knowing the true noise."""
        x, y = self.network.projection.to_metres(gps["lon"].to_numpy(), gps["lat"].to_numpy())
        kept = ~spikes(x, y, gps["trip_id"].rle_id().to_numpy(), noise_m)
        fixes = gps.select("trip_id", x=x + ORIGIN_M, y=y + ORIGIN_M).filter(kept)
        trips, links = [], []
        for (trip,), trace in fixes.group_by("trip_id", maintain_order=True):
            found = self.matcher.match(
                fastmm.Trajectory.from_xy_tuples(trace.select("x", "y").rows()),
                max_candidates=candidates,
                candidate_search_radius=radius_m,
                gps_error=gps_error,
                reverse_tolerance=reverse_tolerance,
                **self.options,
            )
            edges = [e.edge_id for p in found.subtrajectories for s in p.segments for e in s.edges]
            route = [edge for k, edge in enumerate(edges) if not k or edge != edges[k - 1]]
            trips += [trip] * len(route)
            links += route
        return pl.DataFrame(
            {"trip_id": trips, "link_id": self.network.links["link_id"].gather(links)}
        )
