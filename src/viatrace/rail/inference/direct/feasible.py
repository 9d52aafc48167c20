"""Feasible train sets and egress sets (equations 6 to 11)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of, totals
from viatrace.rail.inference.problem import Problem
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.arrays import Service
from viatrace.rail.timetable.rides import Rides
from viatrace.rail.timetable.routes import Chains

# Parameters are fitted for each hour of the day, over all days.
INTERVALS = 24


@dataclass(frozen=True, eq=False)
class Feasible:
    """The feasible trains of the journeys that have any, by journey and then departure."""

    journey: Ints
    """By such journey: its place among the taps."""
    start: Ints
    """By journey: its span of candidates."""
    entry: Ints
    """By journey: its platform and interval of entry."""
    exit: Ints
    """By journey: its exit station, line and interval."""
    route: Ints
    """By candidate, as are the rest."""
    board: Ints
    alight: Ints
    before_s: Floats
    """From tap-in to departure."""
    egress_s: Floats

    @cached_property
    def owner(self) -> Ints:
        """By candidate: its journey."""
        return run_of(self.start)

    @cached_property
    def entry_group(self) -> Ints:
        """By candidate."""
        return self.entry[self.owner]

    @cached_property
    def exit_group(self) -> Ints:
        """By candidate."""
        return self.exit[self.owner]

    @cached_property
    def rank(self) -> Ints:
        """By candidate, from 0."""
        return np.arange(len(self.board)) - self.start[self.owner]

    @cached_property
    def alone(self) -> Flags:
        """By candidate: whether it is its journey's only train (equation 14)."""
        return np.diff(self.start)[self.owner] == 1

    def normalised(self, weights: Floats) -> Floats:
        weights = weights + 1e-300
        return weights / np.bincount(self.owner, weights)[self.owner]

    def best(self, scores: Floats) -> Ints:
        """By journey: its candidate of the highest score."""
        return np.lexsort((-scores, self.owner))[self.start[:-1]]

    def only_best(self, scores: Floats) -> Floats:
        """By candidate: 1 for its journey's best, and 0 for the rest."""
        return totals(self.best(scores), np.ones(len(self.journey)), len(scores))

    def earlier(self) -> tuple[Ints, Ints]:
        """Every pair of a journey's candidates in which the first leaves no later."""
        later = np.repeat(np.arange(len(self.board)), self.rank + 1)
        return ranges(self.start[self.owner], self.rank + 1), later


@dataclass(frozen=True, eq=False)
class DirectNetwork:
    service: Service
    rides: Rides
    chains: Chains
    exit_line: Ints
    """By track: a number for its station and line."""
    exit_station: Ints
    """By that number."""
    stations: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        timetable = problem.timetable
        tracks = timetable.platforms.group_by("track").agg(pl.col("station_number", "line").min())
        tracks = tracks.sort("track").with_columns(
            hall=pl.struct("station_number", "line").rank("dense") - 1
        )
        halls = tracks.unique("hall").sort("hall")["station_number"].to_numpy()
        routes, hall = problem.routes, tracks["hall"].to_numpy().astype(np.int64)
        return cls(
            timetable.service, routes.rides, routes.chains, hall, halls, timetable.stations.height
        )

    def routes_of(self, taps: Taps) -> tuple[Ints, Ints]:
        """Each journey, once for each of its routes, and that route."""
        pair = taps.pair(self.stations)
        first = self.chains.pair_start[pair]
        sizes = self.chains.pair_start[pair + 1] - first
        return np.repeat(np.arange(len(pair)), sizes), ranges(first, sizes)

    def direct_routes_of(self, taps: Taps) -> tuple[Ints, Ints]:
        journey, route = self.routes_of(taps)
        direct = np.diff(self.chains.leg_start)[route] == 1
        return journey[direct], route[direct]

    def feasible(self, taps: Taps) -> Feasible:
        """Trains that leave the origin after tap-in and reach the destination before tap-out."""
        service, rides = self.service, self.rides
        journey, route = self.direct_routes_of(taps)
        ride = self.chains.ride[self.chains.leg_start[route]]
        # Complex numbers sort by their real part first, so one search serves every track.
        keys = run_of(service.track_start) + 1j * service.leaving_s
        first, end = (
            np.searchsorted(keys, rides.board[ride] + 1j * time_s[journey], "right")
            for time_s in (taps.tap_in_s, taps.tap_out_s)
        )
        way = np.repeat(np.arange(len(ride)), end - first)
        board = service.leaving[ranges(first, end - first)]
        alight = board + service.calls_to[service.onward[board], rides.alight[ride[way]]]
        egress_s = taps.tap_out_s[journey[way]] - service.arrival_s[alight]
        keep = np.flatnonzero((alight > board) & (egress_s > 0))
        keep = keep[np.lexsort((service.departure_s[board[keep]], journey[way[keep]]))]
        way, board, alight = way[keep], board[keep], alight[keep]
        served, sizes = np.unique(journey[way], return_counts=True)
        start = starts_of(sizes)
        main, hour = ride[way[start[:-1]]], taps.hour[served]
        exit_hour = hour + (taps.tap_out_s - taps.tap_in_s)[served] / HOUR_S
        return Feasible(
            served,
            start,
            rides.board[main] * INTERVALS + hour.astype(np.int64),
            self.exit_line[rides.alight[main]] * INTERVALS + exit_hour.astype(np.int64) % INTERVALS,
            route[way],
            board,
            alight,
            service.departure_s[board] - taps.tap_in_s[journey[way]],
            egress_s[keep],
        )
