"""A study's demand placed on a bare network, and each of its cases solved."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, starts_of, totals
from viatrace.errors import InputError, MissingOptionError
from viatrace.io.results import Finding, caveat, note
from viatrace.road.assignment.equilibrium.record import Skims, Solved, Stopping, Study, row_statuses
from viatrace.road.assignment.equilibrium.supply import Supply, supply_of
from viatrace.road.assignment.equilibrium.wardrop.all_pairs import cheapest_totals
from viatrace.road.assignment.equilibrium.wardrop.solver import (
    LEAST_S,
    WardropDemand,
    WardropSolver,
)
from viatrace.road.assignment.outcomes import row_means
from viatrace.road.assignment.places import has_ends
from viatrace.road.assignment.scenarios.ends import MovedTrips, moved_ends
from viatrace.road.network import Network
from viatrace.road.network.centroids import LinkSets, zone_numbers
from viatrace.road.routing.shortest import can_arrive

# Each draw of a calibrated demand is two more equilibria, which give only a spread.
MOST_DRAWS, DRAW_GAP = 16, 1e-6


class _WardropCase(NamedTuple):
    solver: WardropSolver
    row: Ints  # (legs,) of the demand
    share: Floats  # (legs,) of that row's trips
    moved: MovedTrips


class WardropAssigner:
    """Every trip takes a cheapest route: by time, and by any tolls and running costs."""

    def __init__(self, network: Network, study: Study) -> None:
        self.network, self.study, demand = network, study, study.demand
        self.notes: list[Finding] = []
        self.draws = 0 if demand.draws is None else min(len(demand.draws), MOST_DRAWS)
        self.zones: pl.Series | None = None
        """The demand's zones, if they are the network's own."""
        self._solved: dict[tuple[Network, bytes], _WardropCase] = {}
        if demand.on_own_zones:
            self.zones, self._ends = self._own_zones()
            self._placed = self._ends[0] != self._ends[1]
        else:
            self._legs, self._row = demand.legs(network, network.graph.lawful_turns())
            demand.refuse_if_lost(self._legs)
            self._placed = totals(self._row, has_ends(self._legs) * 1.0) > 0

    def solve(
        self, network: Network, closed: Flags, selected: Flags, draw: int | None = None
    ) -> Solved:
        """A case is solved once, however many sets of links are selected on it."""
        key = network, closed.tobytes()
        if draw is None and key in self._solved:
            case = self._solved[key]
        else:
            case = self._case(network, closed, self.study.trips_of(draw))
            gap, iterations = self.study.stopping
            case.solver.run(Stopping(gap if draw is None else max(gap, DRAW_GAP), iterations))
            if draw is None:
                self._solved[key] = case
        solver, row, share, moved = case
        by_leg, rows = solver.equilibrium(selected), len(self._placed)
        skims = Skims(*(row_means(row, share, values, rows) for values in by_leg.skims))
        status = row_statuses(self.study.demand, self._placed, ~np.isnan(skims.time_s))
        return Solved(network, solver.supply, by_leg._replace(skims=skims), status, moved)

    def all_pairs(self, case: Solved, closed: Flags) -> list[Callable[[], Floats]]:
        """For each class, what makes its times, lengths and tolls between all its own `zones`."""
        assert self.zones is not None
        graph, time_s = case.network.graph, case.equilibrium.time_s
        ends = case.network.zone_links(self.zones)
        per_link = np.array([time_s, graph.length_m, case.supply.toll])
        costs = time_s + LEAST_S + self._money_as_time(case.network, case.supply)
        return [partial(cheapest_totals, graph, closed, ends, cost, per_link) for cost in costs]

    def _case(self, network: Network, closed: Flags, trips: Floats) -> _WardropCase:
        study, graph = self.study, network.graph
        if self.zones is not None:
            row = np.flatnonzero(self._placed)
            moved_m: Floats = np.zeros(len(row))
            first, last = network.zone_links(self.zones)
            origin, destination = self._ends[:, row]
        else:
            turns, legs, moved_m = graph.lawful_turns(closed), self._legs, np.zeros(len(self._row))
            if network is not self.network or closed.any():
                legs, moved_m = moved_ends(self.network, legs, network, turns, closed)
            able = can_arrive(turns, legs)
            row, origin, destination = self._row[able], legs.origin[able], legs.destination[able]
            moved_m = moved_m[able]
            # A place or a zone is on a street, which may be taken in either direction.
            reverse = np.full(len(network), -1) if study.demand.by_link else graph.reverse
            first, street = _streets(reverse)
            last, origin, destination = first, street[origin], street[destination]
        share, classes = 1 / np.bincount(row)[row], study.demand.classes
        supply = supply_of(network, study.hours)
        loads = classes.of_row[row], trips[row] * share, classes.pce
        fixed_s = self._money_as_time(network, supply)
        demand = WardropDemand(first, last, origin, destination, *loads, fixed_s)
        solver = WardropSolver(graph, closed, supply, demand, study.settings)
        return _WardropCase(solver, row, share, MovedTrips.of(trips[row] * share, moved_m))

    def _money_as_time(self, network: Network, supply: Supply) -> Floats:
        """(classes, links) seconds."""
        money = supply.toll + self.study.cost_per_km * network.graph.length_m / 1000
        if money.any() and np.isnan(self.study.value_of_time).any():
            cost = "The network has tolls" if supply.toll.any() else "Distance costs money"
            raise MissingOptionError(
                f"{cost}, and nothing says what time is worth.",
                {"value_of_time": 12},
                "Give your own figure, in the same money an hour.",
            )
        return np.outer(np.nan_to_num(3600 / self.study.value_of_time), money)

    def _own_zones(self) -> tuple[pl.Series, Ints]:
        """The zones in order, and (2, rows) those at the ends of each row."""
        network, demand = self.network, self.study.demand
        used, ends = demand.network_zones(network)
        named = "from_zone" in network.links
        zones = in_zone_order(pl.concat([used, network.links["from_zone"]]) if named else used)
        if not named:
            text = "The zones are taken to be the nodes with the same ids."
            self.notes.append(note("zones_as_nodes", text))
        if not named and not network.connectors.any():
            text = (
                "No node is marked as a centroid, so routes may pass through the zones' nodes. "
                "Mark any centroids with the link columns from_centroid and to_centroid."
            )
            self.notes.append(caveat("no_centroids", text))
        ends = zone_numbers(used, zones)[ends]
        if (ends[0] == ends[1]).all():
            raise InputError(f"{demand.table.name}: no trip leaves its zone, so none is loaded.")
        return zones, ends


def in_zone_order(ids: pl.Series) -> pl.Series:
    """The distinct ids: numbers by their value, and then text."""
    distinct = set(ids.unique().to_list()) - {None}
    return pl.Series(sorted(distinct, key=lambda id: (len(id) if id.isdigit() else np.inf, id)))


def _streets(reverse: Ints) -> tuple[LinkSets, Ints]:
    """Each link with any `reverse` as one set; and the set of each link."""
    link = np.arange(len(reverse))
    mutual = (reverse >= 0) & (reverse[reverse] == link)
    street = np.where(mutual, np.minimum(link, reverse), link)
    return LinkSets(starts_of(np.bincount(street)), np.argsort(street, kind="stable")), street
