"""Fitting the default matcher to a fleet, on its first partitions, before the rest is matched."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.io.results import note
from viatrace.parallel import map_partitions
from viatrace.road.matching.calibration.fleet import learn_roads
from viatrace.road.matching.calibration.mending import MatchedTrips, mend
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.matching.partition import FittedMatcher, Tables, match_partition, scan_part
from viatrace.road.matching.registry import Job
from viatrace.road.network import Network
from viatrace.road.traces.partitions import Partition

# Habits, and faults in the map, are sought in about this many fixes.
TRIAL_FIXES = 1_000_000


class Adapted(NamedTuple):
    network: Network
    fitted: FittedMatcher
    done: list[Tables | Path]  # the first partitions, if their trial match still stands


def adapted(
    job: Job, fitted: FittedMatcher, partitions: list[Partition], *, mends: bool, learns: bool
) -> Adapted:
    """Match the first partitions; then mend the map, and learn the costs, from their routes."""
    network = job.network
    if not (mends or learns):
        return Adapted(network, fitted, [])
    rows = np.cumsum([sum(part.rows for part in partition.slices) for partition in partitions])
    trial = partitions[: np.searchsorted(rows, TRIAL_FIXES) + 1]
    done = list(map_partitions(match_partition, fitted, trial, job.settings, "Matching"))
    driven = MatchedTrips(
        *(pl.concat(scan_part(part, name) for part in done) for name in MatchedTrips._fields)
    )
    if mends:
        network = mend(network, driven)
    if network is job.network and not learns:
        return Adapted(network, fitted, done)
    roads = prepare(network, fitted.matcher.wrong_ways, fitted.prior)
    ids = roads.link_ids(network)
    if learns:
        roads = learn_roads(roads, ids, driven.traversals, job.settings.seed)
        text = "The routes that other trips took were used to fill gaps between fixes."
        job.findings.append(note("fleet_costs", text))
    return Adapted(network, fitted._replace(roads=roads, link_ids=ids, stage="adapted"), [])
