"""The Borlänge routes of Fosgerau, Frejinger and Karlström (2013), from their matrix files."""

import numpy as np
import polars as pl

from viatrace.road.network import Graph, Network
from viatrace.road.network.turns import make_turns

# The authors' estimates. Their left turns have negative angles.
PUBLISHED = {"time_min": -2.494, "left_turn": -0.933, "links": -0.411, "u_turn": -4.459}


def read_borlange(folder):
    """The routes and the network. A route ends on a dummy link that stands for its destination."""

    def triplets(name):
        row, column, value = np.loadtxt(folder / f"{name}.txt.gz").T
        order = np.lexsort((column, row))
        return row[order].astype(np.int32) - 1, column[order].astype(np.int32) - 1, value[order]

    source, target, joined = triplets("linkIncidence")
    source, target = source[joined > 0], target[joined > 0]
    size = int(target.max()) + 1
    _, entered, minutes = triplets("ATTRIBUTEestimatedtime")
    free_s = np.zeros(size)
    free_s[entered[minutes > 0]] = 60 * minutes[minutes > 0]
    *turn, radians = triplets("ATTRIBUTEturnangles")
    angles = dict(zip(zip(*turn, strict=True), radians, strict=True))
    angle = -np.array([angles.get(pair, 0.0) for pair in zip(source, target, strict=True)])

    ids, nodes, never = np.arange(size).astype(str), np.arange(size), np.zeros(len(source), bool)
    turns = make_turns(size, source, target)
    graph = Graph(10 * free_s, free_s, nodes, nodes, 0 * nodes - 1, turns, angle, never, never)
    links = pl.DataFrame({"link_id": ids}).with_columns(road_class=pl.lit(None, pl.String))
    trip, place, link = triplets("observationsForEstimBAI")
    driven = (place > 0) & (link > 0)
    routes = pl.DataFrame({"trip_id": trip[driven], "link_id": ids[link[driven].astype(int) - 1]})
    return routes, Network(links, graph, None, None)
