"""The network laid out for matching: costs for the search, and a grid of segments."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from viatrace.arrays import (
    Flags,
    Floats,
    Ints,
    Records,
    record,
    run_of,
    runs_and_places,
    starts_of,
)
from viatrace.errors import InputError
from viatrace.road.matching.hmm.costs import USUAL_PRIOR, Costs, costs_for
from viatrace.road.matching.hmm.wrong_ways import breachable, graph_with, shapes_with
from viatrace.road.network.arrays import Graph, Network, Shapes
from viatrace.road.network.strokes import find_strokes

CELL_M = 50.0
# The grid wraps round after this many cells, so its size does not grow with the map's extent.
MAX_CELLS = 2048
# Segments are cut to this length, and filed under the cell of their middle alone.
SEGMENT_M = 40.0
# Below and above these lengths, strokes are much alike.
SHORT_STROKE_M, LONG_STROKE_M = 200.0, 5000.0

LINK = record(
    length_m=np.float32,  # as drawn
    speed_ms=np.float32,
    brisk_s=np.float32,  # the least time for a metre that is unremarkable
    rate=np.float32,  # cost of a metre
    end_x=np.float32,
    end_y=np.float32,
    first_turn=np.int32,
    end_turn=np.int32,
    reverse=np.int32,
    wrong_way=np.bool_,
    covered=np.bool_,  # in a tunnel, where a receiver seldom has a fix
)
TURN = record(onto=np.int32, cost=np.float32, breach=np.bool_)
SEGMENT = record(
    x=np.float32,
    y=np.float32,
    ux=np.float32,  # unit vector
    uy=np.float32,
    length_m=np.float32,
    along_m=np.float32,
    link=np.int32,
)


class Grid(NamedTuple):
    """The segments of each road, once for both directions, by cell in row-major order."""

    cell_start: Ints
    segments: Records
    columns: int
    rows: int


class Roads(NamedTuple):
    links: Records
    turns: Records
    grid: Grid
    graph: Graph
    shapes: Shapes
    degrees: Floats  # (vertices, 2) longitude and latitude
    stroke_m: Floats  # (links,)
    follows: Flags  # (turns,) whether it carries on along a stroke
    unknown: Flags  # (links,) whether the map gives neither its speed nor its class
    bans: Ints  # each banned turn as `from << 32 | onto`
    top_speed_ms: float
    bounds: tuple[float, float, float, float]  # west, south, east, north
    against: Ints  # the one-way that each link after the network's own goes against
    costs: Costs

    @property
    def lawful_links(self) -> int:
        """How many links are the network's own."""
        return len(self.links) - len(self.against)

    def link_ids(self, network: Network) -> pl.Series:
        ids = network.links["link_id"]
        return pl.concat([ids, ids.gather(self.against) + ":r"], rechunk=True)


_prepared: WeakKeyDictionary[Network, dict[tuple[bool, str], Roads]] = WeakKeyDictionary()


def prepare(network: Network, wrong_ways: bool = False, prior: str = USUAL_PRIOR) -> Roads:
    """The network ready to match, made once for as long as the network lives."""
    made, costs = _prepared.setdefault(network, {}), costs_for(network.profile, prior)
    if (wrong_ways, prior) not in made:
        made[wrong_ways, prior] = (
            lay_out(network, costs, wrong_ways)
            if prior == USUAL_PRIOR
            else _with_costs(prepare(network, wrong_ways), costs)
        )
    return made[wrong_ways, prior]


def lay_out(network: Network, costs: Costs, wrong_ways: bool = False) -> Roads:
    """With `wrong_ways`, links against the one-way streets follow the network's own."""
    graph, shapes, own = network.graph, network.shapes, len(network)
    if shapes is None or network.projection is None:
        raise InputError("The network has no geometry, which GPS needs. Add a geometry column.")
    grid = _file_segments(graph, shapes)
    against = breachable(network) if wrong_ways else np.empty(0, np.int64)
    if len(against):
        shapes = shapes_with(shapes, against)
        graph = graph_with(graph, shapes, against)
    row, last = np.append(np.arange(own), against), shapes.start[1:] - 1
    links = np.zeros(len(row), LINK)
    links["length_m"] = shapes.drawn_m()
    links["speed_ms"] = network.links["speed_kmh"].to_numpy()[row] / 3.6
    links["wrong_way"][own:] = True
    links["end_x"], links["end_y"] = shapes.x[last], shapes.y[last]
    links["first_turn"], links["end_turn"] = graph.turns.start[:-1], graph.turns.start[1:]
    links["reverse"] = graph.reverse
    lon, lat = network.projection.to_degrees(shapes.x, shapes.y)
    links["covered"] = network.tunnels[row]
    stroke_m, follows = find_strokes(graph, own)
    uncosted = Roads(
        links,
        np.empty(0, TURN),
        grid,
        graph,
        shapes,
        degrees=np.stack([lon, lat], 1),
        stroke_m=stroke_m[row],
        follows=follows,
        unknown=_unknown_speeds(network)[row],
        bans=(graph.turns.source.astype(np.int64) << 32 | graph.turns.target)[graph.turn_banned],
        top_speed_ms=float(links["speed_ms"].max()),
        bounds=(lon.min(), lat.min(), lon.max(), lat.max()),
        against=against,
        costs=costs,
    )
    return _with_costs(uncosted, costs)


def _unknown_speeds(network: Network) -> Flags:
    assumed = pl.col("road_class").is_null() & (pl.col("speed_kmh") == network.profile.unknown_kmh)
    return network.links.select(assumed).to_series().to_numpy()


def _with_costs(roads: Roads, costs: Costs) -> Roads:
    """The same roads under other costs."""
    links, own = roads.links.copy(), roads.lawful_links
    stroke_m = roads.stroke_m.clip(0, LONG_STROKE_M) + SHORT_STROKE_M
    links["rate"] = costs.metre * (costs.reference_ms / links["speed_ms"]) ** costs.slowness
    links["rate"] *= (costs.stroke_m / stroke_m) ** costs.stroke
    links["rate"][own:] += costs.wrong_metre
    brisk_ms = links["speed_ms"] * np.where(roads.unknown, costs.unknown_pace, 1) * costs.pace
    links["brisk_s"] = 1 / brisk_ms
    turns = _cost_turns(roads.graph, own, costs)
    turns["cost"] += costs.leaving * (~roads.follows & roads.unknown[roads.graph.turns.source])
    top_speed_ms = float(brisk_ms.max())
    return roads._replace(links=links, turns=turns, costs=costs, top_speed_ms=top_speed_ms)


def _cost_turns(graph: Graph, own: int, costs: Costs) -> Records:
    _, source, target = graph.turns
    ways_on = graph.ways_on(own)[source]
    angle = np.abs(graph.turn_angle) / (np.pi / 2)
    at_junction = costs.junction + costs.right_angle * angle**costs.angle_power
    turns = np.empty(len(target), TURN)
    turns["onto"] = target
    turns["cost"] = np.where(ways_on > 1, at_junction, costs.bend * at_junction)
    turns["cost"][graph.turn_back] = costs.turn_back
    turns["cost"][graph.turn_back & (ways_on == 0)] = costs.dead_end
    turns["cost"][graph.turn_banned] += costs.banned_turn
    sets_off = (source < own) & (target >= own)
    turns["cost"][sets_off] += costs.wrong_way
    turns["cost"][sets_off & graph.turn_back] = np.inf  # noise at a stop would pass for it
    turns["breach"] = sets_off | graph.turn_banned
    return turns


def _file_segments(graph: Graph, shapes: Shapes) -> Grid:
    link = run_of(shapes.start)[:-1]
    whole_m = np.diff(shapes.along_m)  # not positive from one link to the next
    twin = graph.reverse[link]
    once = (twin < 0) | (twin > link) | (graph.reverse[twin] != link)
    vertex = np.flatnonzero((whole_m > 0) & once)
    parts = np.ceil(whole_m[vertex] / SEGMENT_M).astype(np.int64)
    cut, part = runs_and_places(parts)
    vertex = vertex[cut]
    length_m = whole_m[vertex] / parts[cut]

    segments = np.empty(len(vertex), SEGMENT)
    segments["link"], segments["length_m"] = link[vertex], length_m
    segments["along_m"] = shapes.along_m[vertex] + part * length_m
    cells, sizes = [], []
    for axis, values in (("x", shapes.x), ("y", shapes.y)):
        unit = np.diff(values)[vertex] / whole_m[vertex]
        segments["u" + axis], segments[axis] = unit, values[vertex] + unit * part * length_m
        sizes.append(min(MAX_CELLS, int(np.ptp(values) / CELL_M) + 2))
        middle = segments[axis] + unit * length_m / 2
        cells.append(np.floor(middle / CELL_M).astype(np.int64) % sizes[-1])
    cell = cells[1] * sizes[0] + cells[0]
    cell_start = starts_of(np.bincount(cell, minlength=sizes[0] * sizes[1])).astype(np.int32)
    return Grid(cell_start, segments.take(np.argsort(cell, kind="stable")), *sizes)
