"""What a solver of either kind of equilibrium is asked, and what it gives back."""

from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats
from viatrace.io.results import Finding
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.equilibrium.supply import Supply
from viatrace.road.assignment.outcomes import ASSIGNED, INTRAZONAL, UNREACHABLE
from viatrace.road.assignment.scenarios.ends import MovedTrips
from viatrace.road.network import Network
from viatrace.settings import Settings


class Stopping(NamedTuple):
    gap: float
    iterations: int


class Skims(NamedTuple):
    """Means over the routes of each row of the demand; NaN for one that does not arrive."""

    time_s: Floats  # (rows,)
    length_m: Floats
    toll: Floats
    selected: Floats  # the share that uses a selected link


class Equilibrium(NamedTuple):
    """Flows are the demand's vehicles over its period, without the background traffic."""

    class_flow: Floats  # (classes, links)
    time_s: Floats  # (links,)
    turn_flow: Floats  # (turns,) of `network.graph.turns`
    selected_flow: Floats  # (links,) of the trips that use a selected link
    skims: Skims
    gaps: Floats  # (iterations,) the last is that of these flows

    @property
    def flow(self) -> Floats:
        return self.class_flow.sum(axis=0)


class Solved(NamedTuple):
    """One case: the base, or a scenario."""

    network: Network
    supply: Supply
    equilibrium: Equilibrium
    status: pl.Series  # of each row of the demand
    moved: MovedTrips


def row_statuses(demand: Demand, placed: Flags, arrives: Flags) -> pl.Series:
    """From whether each row has both its ends on the network, and whether it arrives."""
    statuses = pl.Series("status", [demand.missing, UNREACHABLE, ASSIGNED, INTRAZONAL])
    if not demand.on_own_zones:
        return statuses.gather(placed * 1 + arrives)
    within = (demand.rows["origin_zone"] == demand.rows["destination_zone"]).to_numpy()
    return statuses.gather(np.where(within, -1, 1 + arrives))


class Study(NamedTuple):
    """What is the same in every case."""

    demand: Demand
    trips: Floats  # (rows,) vehicles; none for a row that departs outside the period
    hours: float  # the length of the period
    clock: tuple[float, float] | None  # its first and last time of day in hours, if known
    value_of_time: Floats  # (classes,) money an hour, or NaN
    cost_per_km: float  # money
    stopping: Stopping
    settings: Settings

    def trips_of(self, draw: int | None) -> Floats:
        """The trips under one draw of a calibrated demand, or as they are."""
        if draw is None or (draws := self.demand.draws) is None:
            return self.trips
        return np.where(self.trips > 0, draws[draw % len(draws)], 0.0)


class EquilibriumSolver(Protocol):
    """Solves the base first, and then any scenario and draws."""

    network: Network
    notes: list[Finding]
    draws: int

    def solve(
        self, network: Network, closed: Flags, selected: Flags, draw: int | None = None
    ) -> Solved: ...
