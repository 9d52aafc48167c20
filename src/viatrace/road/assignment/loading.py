"""Trips loaded on a network by a model, a partition at a time, on threads or on a cluster."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.parallel import map_partitions
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import Assignment, ChoiceModel, Loading
from viatrace.road.routing.routes import DRIVER_COLUMNS, Routes, Trips
from viatrace.road.routing.shortest import can_arrive
from viatrace.settings import Settings


class _LoadingJob(NamedTuple):
    choice: ChoiceModel
    mdp: Mdp
    selected: Flags
    seed: int


class _TripPartition(NamedTuple):
    number: int
    trips: Trips
    weight: Floats
    routed: Flags  # whether each trip's likeliest route is wanted


def load_trips(
    choice: ChoiceModel,
    mdp: Mdp,
    trips: Trips,
    weight: Floats,
    settings: Settings,
    *,
    selected: Flags,
    routed: Flags,
) -> Loading:
    """Expected flows, and the likeliest route of the `routed` trips.

    A trip with an end of -1, or with no way between its ends, does not arrive.
    """
    links = mdp.turns.links
    distinct, same = _distinct(trips, mdp.context(trips), choice.recalls_drivers)
    # Added in order of size, so that the order of the rows cannot change the last digit.
    by_size = np.argsort(weight)
    total = totals(same[by_size], weight[by_size], len(distinct))
    wanted = np.bincount(same, routed, len(distinct)) > 0
    able = np.flatnonzero(can_arrive(mdp.turns, distinct))
    parts = [able[rows] for rows in choice.cut(mdp, distinct.take(able))]
    partitions = [
        _TripPartition(k, distinct.take(rows), total[rows], wanted[rows])
        for k, rows in enumerate(parts)
    ]
    job = _LoadingJob(choice, mdp, selected, settings.seed)

    flows, per_trip = np.zeros((2, links)), np.full((3, len(distinct)), np.nan)
    arrives, probability = np.zeros(len(distinct), np.bool_), np.full(len(distinct), np.nan)
    found = []
    results = map_partitions(_load_partition, job, partitions, settings, "Routing trips")
    for (assigned, routes, chance), rows in zip(results, parts, strict=True):
        flows += assigned.flow, assigned.selected_flow
        arrives[rows] = assigned.arrives
        per_trip[:, rows] = assigned.length_m, assigned.time_s, assigned.selected
        probability[rows] = chance
        found.append(routes)
    per_trip[:, ~arrives] = np.nan
    likeliest = Routes.scatter(found, parts, distinct.hour)
    length_m, time_s, uses = per_trip[:, same]
    assignment = Assignment(flows[0], flows[1], arrives[same], length_m, time_s, uses)
    return Loading(assignment, likeliest.take(same), probability[same])


def _distinct(trips: Trips, context: Ints, by_driver: bool) -> tuple[Trips, Ints]:
    """The different trips in sorted order, and the place of each trip among them."""
    ends = pl.DataFrame([trips.origin, trips.destination, trips.hour, context], orient="col")
    if by_driver and trips.about is not None:
        ends = ends.with_columns(trips.about[k] for k in DRIVER_COLUMNS if k in trips.about)
    keys = ends.select(pl.struct(pl.all()).rank("dense").cast(pl.Int64) - 1)
    same = keys.to_series().to_numpy()
    return trips.take(np.unique(same, return_index=True)[1]), same


def _load_partition(job: _LoadingJob, partition: _TripPartition) -> Loading:
    choice, mdp, selected, seed = job
    rng = np.random.default_rng([seed, partition.number])
    return choice.load(mdp, partition.trips, partition.weight, selected, partition.routed, rng)
