"""Features of the road itself."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.errors import InputError
from viatrace.road.choice.features.active import active_features
from viatrace.road.choice.features.table import STATIC, Feature
from viatrace.road.network import Network
from viatrace.road.network.classes import TURN_RAD, class_ranks
from viatrace.road.network.strokes import find_strokes

# A change of heading within 2.4° of a reversal is a U-turn.
U_TURN_RAD = 3.1

LENGTH = Feature("length_km", STATIC, "a kilometre")
TIME = Feature("time_min", STATIC, "a minute of free-flow time")
LINKS = Feature("links", STATIC, "passing a junction")
U_TURN = Feature("u_turn", STATIC, "a U-turn")
BANNED = Feature("banned_turn", STATIC, "a banned turn")
EXITS = Feature("exits", STATIC, "each way on from a link")
CROSSROADS = Feature("crossroads", STATIC, "a junction of four or more roads")
OFF_STROKE = Feature("off_stroke", STATIC, "leaving a road's natural line")
SHARPNESS = Feature("sharpness", STATIC, "a move being a radian sharper")
GIVE_WAY = Feature("give_way", STATIC, "meeting a bigger road")
LEFT = Feature("left_turn", STATIC, "a left turn")
RIGHT = Feature("right_turn", STATIC, "a right turn")
JUNCTION = LINKS, EXITS, CROSSROADS  # what passing one adds, whichever way the route goes on

_CLASSES = {
    "motorway": "motorway|trunk",
    "primary": "primary",
    "secondary": "secondary",
    "tertiary": "tertiary",
    "slip": "_link",
    "service": "service|living_street|track",
}
ROAD_CLASSES = {
    Feature(f"{name}_km", STATIC, f"a kilometre of {name} road, not a local street,"): pattern
    for name, pattern in _CLASSES.items()
}

MOST_OWN_COLUMNS = 100
# Numeric columns that are used already, or that name or count things rather than describe a road.
_NOT_FEATURES = re.compile(
    r"speed_kmh|length_m|lanes|trips|oneway|dir|direction|directed|layer|key|index|row"
    r"|alpha|beta|background|free_flow_s|(from|to)_(zone|centroid)"
    r"|(.*_)?(o?g?c?_?f?id|ids|osmid|objectid|node|code)|shape_len.*",
    re.IGNORECASE,
)


def static_features(network: Network) -> dict[Feature, Floats]:
    """One value per turn of `network.graph` for each feature, those that matter most first."""
    graph = network.graph
    source, target, angle = graph.turns.source, graph.turns.target, graph.turn_angle
    km = graph.length_m[target] / 1000
    back = graph.turn_back | (np.abs(angle) > U_TURN_RAD)
    values: dict[Feature, Any] = {
        LENGTH: km,
        TIME: graph.free_s[target] / 60,
        LINKS: np.ones(len(target)),
        U_TURN: back,
        BANNED: graph.turn_banned,
        LEFT: ~back & (angle > TURN_RAD),
        RIGHT: ~back & (angle < -TURN_RAD),
    }
    rank = class_ranks(network)
    values |= {feature: km * links[target] for feature, links in links_by_class(network).items()}
    exits = np.bincount(source[~back & ~graph.turn_banned], minlength=len(network))
    one_way = graph.reverse[target] < 0
    values |= {
        Feature("smaller_road", STATIC, "turning into a smaller road"): rank[target] < rank[source],
        Feature("one_way_km", STATIC, "a kilometre being one-way"): km * one_way,
        EXITS: exits[target],
        CROSSROADS: _degrees(network)[source] >= 4,
        OFF_STROKE: ~back & ~find_strokes(graph, len(network))[1],
        # Beyond straight on, or a right angle, so that a turn's own feature keeps its meaning.
        SHARPNESS: ~back * (np.abs(angle) - (np.abs(angle) > TURN_RAD) * np.pi / 2),
        GIVE_WAY: (_biggest_road(network, rank) > rank)[source],
    }
    if "name" in network.links:
        street = streets(network)
        change = Feature("street_change", STATIC, "changing street")
        values[change] = (street[source] != street[target]) & ~back
    if "lanes" in network.links:
        lanes = network.links["lanes"].cast(pl.Float64, strict=False).fill_null(1).to_numpy()
        extra = Feature("extra_lane_km", STATIC, "an extra lane for a kilometre")
        values[extra] = km * np.maximum(lanes[target] - 1, 0)
    if network.profile.active:
        values |= {feature: value[target] for feature, value in active_features(network).items()}
    taken = {feature.name for feature in values}
    for name, column in _own_columns(network).items():
        if name not in taken:
            values[Feature(name, STATIC, f"one unit of {name}")] = column[target]
    return values


def links_by_class(network: Network) -> dict[Feature, Flags]:
    """Which links are of each of ROAD_CLASSES."""
    kinds = network.links["road_class"].fill_null("")
    if network.profile.active:  # a track is a path to them, with a feature of its own
        kinds = kinds.replace("track", "")
    return {feature: kinds.str.contains(of).to_numpy() for feature, of in ROAD_CLASSES.items()}


def ordinary_driving(features: Sequence[Feature], values: Floats) -> Floats:
    """The totals, over rows, of the features that come with distance: junctions, but not turns."""
    along = [f.per_distance or f in JUNCTION for f in features]
    return np.array(along) * values[:, : len(features)].sum(axis=0)


def streets(network: Network) -> Ints:
    """A number for each link's street name, or 0 where it has none."""
    names = network.links["name"].cast(pl.String).replace("", None)
    return names.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def _degrees(network: Network) -> Floats:
    """How many roads meet at the end of each link. A two-way road counts once."""
    graph = network.graph
    share = np.where(graph.reverse < 0, 1.0, 0.5)
    return np.bincount(np.append(graph.tail, graph.head), np.tile(share, 2))[graph.head] * 1.0


def _biggest_road(network: Network, rank: Ints) -> Ints:
    """The highest rank among the roads that meet at the end of each link."""
    ends = np.append(network.graph.tail, network.graph.head)
    biggest = np.zeros(ends.max() + 1, rank.dtype)
    np.maximum.at(biggest, ends, np.tile(rank, 2))
    return biggest[network.graph.head]


def _own_columns(network: Network) -> dict[str, Floats]:
    """The link table's other numeric columns, with zero for a blank."""
    columns = [
        column
        for column in network.links
        if (column.dtype.is_numeric() or column.dtype == pl.Boolean)
        and not _NOT_FEATURES.fullmatch(column.name)
    ]
    if len(columns) > MOST_OWN_COLUMNS:
        raise InputError(
            f"The network has {len(columns)} numeric columns, and up to {MOST_OWN_COLUMNS} can be "
            "features. Remove those that do not bear on the choice of route."
        )
    values = (column.cast(pl.Float64).to_numpy() for column in columns)
    return {
        column.name: np.where(np.isfinite(value), value, 0.0)
        for column, value in zip(columns, values, strict=True)
    }
