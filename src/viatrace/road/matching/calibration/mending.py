"""Finding the one-way streets that the fleet drives both ways, so that its trips do not break.

Maps are often older or newer than the GPS. One trip against a street is a breach, and is flagged;
several, where the map offers no other way, are taken to show a fault in the map.
"""

import numpy as np
import polars as pl

from viatrace.arrays import Ints
from viatrace.road.matching.calibration.noise import Noise
from viatrace.road.matching.engine import run
from viatrace.road.matching.hmm.costs import COSTS
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import lay_out
from viatrace.road.matching.output.tables import usage_table
from viatrace.road.network import Network
from viatrace.road.network.contraflow import reversible, with_contraflow
from viatrace.road.traces.trips import Traces

LEAST_TRIPS = 3
LEAST_SHARE = 0.05  # of the trips that drive the link the lawful way
FASTEST_KMH = 70.0  # a faster one-way is one half of a divided road
# While the evidence is gathered, going the wrong way is allowed at these costs.
ENTRY_COST, RATE_FACTOR = 6.0, 2.5


def broken_trips(routes: pl.DataFrame) -> pl.Series:
    """The ids of the trips in pieces, if enough of them break on one link to suggest a fault."""
    breaks = routes.filter(pl.col("piece") + 1 < pl.col("pieces"))
    ends = breaks["links"].list.last()
    recurring = len(ends) and ends.unique_counts().to_numpy().max() >= LEAST_TRIPS
    return breaks["trip_id"] if recurring else breaks["trip_id"].clear()


def mend(network: Network, broken: list[Traces], lawful_trips: Ints, noise: Noise) -> Network:
    """The network with links against the one-ways that enough of the broken trips need."""
    one_way = reversible(network)
    one_way = one_way[network.links["speed_kmh"].to_numpy()[one_way] < FASTEST_KMH]
    lenient = lay_out(with_contraflow(network, one_way), COSTS)
    graph, own = lenient.graph, len(network)
    lenient.turns["cost"] += ENTRY_COST * ((graph.turns.source < own) & (graph.turns.target >= own))
    lenient.links["rate"][own:] *= RATE_FACTOR
    needed = np.zeros(len(lenient.links), np.int64)
    for trips in broken:
        usage = usage_table(run(Hmm(), lenient, trips, noise.for_each(len(trips.vehicle))).legs)
        needed[usage["link"].to_numpy()] += usage["trips"].to_numpy()
    enough = np.maximum(LEAST_TRIPS, LEAST_SHARE * lawful_trips[one_way])
    return with_contraflow(network, one_way[needed[own:] >= enough])
