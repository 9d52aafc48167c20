"""The routes between pairs of stations, as chains of walks and rides."""

from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, run_of, starts_of
from viatrace.parallel import map_locally
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.rides import Rides, find_rides
from viatrace.rail.timetable.route_search import (
    MAX_LEGS,
    MAX_ROUTES,
    RideGraph,
    new_search,
    ride_graph,
    search_routes,
)
from viatrace.settings import Settings

ACCESS, TRANSFER, EGRESS = range(3)
WALK_KINDS = ("access", "transfer", "egress")


class Chains(NamedTuple):
    """What kernels read. A route is a walk and a ride for each leg, then a walk out."""

    pair_start: Ints  # by origin * stations + destination: its span of routes
    leg_start: Ints  # by route: its span of legs
    exit_walk: Ints  # by route
    walk: Ints  # by leg: the walk before it
    ride: Ints  # by leg


@dataclass(frozen=True, eq=False)
class RouteSet:
    chains: Chains
    rides: Rides
    cost_s: Floats
    """By route: waits, rides and the cost of its changes."""
    walks: pl.DataFrame
    """By walk: `kind`, its `start` and `end` (a station at the gates, else a track), the
    `start_station` and `end_station`, `walk_s` where a link states it, and whether it stays
    `inside` the gates."""

    @property
    def pair(self) -> Ints:
        """By route."""
        return run_of(self.chains.pair_start)

    @property
    def number(self) -> Ints:
        """By route: its place among those of its pair, cheapest first."""
        return np.arange(len(self.cost_s)) - self.chains.pair_start[self.pair]

    @property
    def legs(self) -> Ints:
        """By route."""
        return np.diff(self.chains.leg_start)

    @property
    def hours(self) -> Ints:
        """By route: a bit for each hour in which all its rides have a train, as in `Rides`."""
        if not len(self.chains.ride):
            return np.zeros(0, np.int64)
        hours = self.rides.hours[self.chains.ride]
        return np.bitwise_and.reduceat(hours, self.chains.leg_start[:-1])

    def of_cheapest(self, values: Floats | Ints, otherwise: float) -> Floats:
        """[origin, destination]: the value of the pair's cheapest route, if it has any."""
        start = self.chains.pair_start
        found = np.append(values, otherwise)[np.where(np.diff(start), start[:-1], -1)]
        return found.reshape(isqrt(len(found)), -1)


def hours_lacking(hours: Ints, hour: Ints | int) -> Ints:
    """How many of an hour and the next are not among routes' `hours`."""
    return 2 - (hours >> hour % 24 & 1) - (hours >> (hour + 1) % 24 & 1)


def walk_ends(kind: Ints, start: Ints, end: Ints, by_track: Ints) -> tuple[Ints, Ints]:
    """Both ends of some walks: the station at the gates, and else what `by_track` has."""
    return (
        np.where(kind == ACCESS, start, by_track.take(start, mode="clip")),
        np.where(kind == EGRESS, end, by_track.take(end, mode="clip")),
    )


def find_routes(timetable: Timetable, pairs: Ints, settings: Settings) -> RouteSet:
    """The plausible routes of each `origin * stations + destination`."""
    count = timetable.stations.height
    rides, station = find_rides(timetable), timetable.track_station
    graph = ride_graph(timetable, rides)
    wanted = np.zeros((count, count), bool)
    wanted.flat[pairs] = True
    np.fill_diagonal(wanted, False)
    tasks = [(int(d), np.flatnonzero(wanted[:, d])) for d in np.flatnonzero(wanted.any(axis=0))]
    search = partial(_routes_to, graph)  # too quick to be worth sending away
    parts = map_locally(search, tasks or [(0, pairs[:0])], settings, "Finding routes")
    pair, found, cost_s = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(pair, kind="stable")
    pair, found, cost_s = pair[order], found[order], cost_s[order]

    leg_start = starts_of((found >= 0).sum(axis=1))
    ride = found[found >= 0]
    first, last = leg_start[:-1], leg_start[1:] - 1
    kind, start = np.full(len(ride), TRANSFER), np.roll(rides.alight[ride], 1).astype(np.int64)
    kind[first], start[first] = ACCESS, pair // count
    size = max(count, len(station))
    before = (kind * size + start) * size + rides.board[ride]
    after = (EGRESS * size + rides.alight[ride[last]].astype(np.int64)) * size + pair % count
    every = pl.Series(np.concatenate([before, after]))
    keys = every.unique().sort().to_numpy()
    walk = every.replace_strict(keys, np.arange(len(keys), dtype=np.int32)).to_numpy()
    chains = Chains(
        starts_of(np.bincount(pair, minlength=count * count)),
        leg_start,
        walk[len(ride) :].astype(np.int32),
        walk[: len(ride)].astype(np.int32),
        ride,
    )
    return RouteSet(chains, rides, cost_s, _describe_walks(timetable, keys, size))


def _routes_to(graph: RideGraph, task: tuple[int, Ints]) -> tuple[Ints, Ints, Floats]:
    destination, origins = task
    found = np.full((len(origins), MAX_ROUTES, MAX_LEGS), -1, np.int32)
    cost_s = np.zeros((len(origins), MAX_ROUTES))
    search_routes(graph, new_search(graph), destination, origins.astype(np.int64), found, cost_s)
    origin, route = np.nonzero(found[:, :, 0] >= 0)
    pair = origins[origin] * (len(graph.entries.start) - 1) + destination
    return pair, found[origin, route], cost_s[origin, route]


def _describe_walks(timetable: Timetable, keys: Ints, size: int) -> pl.DataFrame:
    kind, start, end = keys // size**2, keys // size % size, keys % size
    first, last = walk_ends(kind, start, end, timetable.track_station)
    walks = pl.DataFrame(
        {"kind": kind, "start": start, "end": end, "start_station": first, "end_station": last}
    )
    links = timetable.links.filter(pl.col("start") != pl.col("end")).select(
        "walk_s",
        "inside",
        start_station=pl.col("start").cast(pl.Int64),
        end_station=pl.col("end").cast(pl.Int64),
    )
    walks = walks.join(links, ["start_station", "end_station"], "left", maintain_order="left")
    return walks.with_columns(pl.col("inside").fill_null(True) | (pl.col("kind") != TRANSFER))
