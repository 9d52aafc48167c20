"""The broad classes of a network's links and of its turns."""

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.road.network.arrays import Network

# Local streets are the base, with rank 0. A slip road has its road's class.
CLASS_RANK = {"tertiary": 1, "secondary": 2, "primary": 3, "trunk": 4, "motorway": 4}
MOTORWAY_RANK = CLASS_RANK["motorway"]
# A change of heading under 30° is straight on.
TURN_RAD = np.pi / 6


def class_ranks(network: Network) -> Ints:
    """The rank of each link's class, from 0 for a local street to 4 for a motorway."""
    classes = network.links["road_class"].str.extract(f"({'|'.join(CLASS_RANK)})")
    return classes.replace_strict(CLASS_RANK, default=0).to_numpy()


def movements(network: Network) -> pl.Series:
    """Each turn's type, as GMNS names them."""
    graph = network.graph
    side: Ints = (graph.turn_angle > TURN_RAD) + 2 * (graph.turn_angle < -TURN_RAD)
    return pl.Series(["thru", "left", "right", "uturn"]).gather(np.where(graph.turn_back, 3, side))
