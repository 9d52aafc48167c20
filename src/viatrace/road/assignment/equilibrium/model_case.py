"""The demand's legs on one network, and what an equilibrium there comes to."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.road.assignment.equilibrium.fixed_point import FixedPoint
from viatrace.road.assignment.equilibrium.loader import Loader
from viatrace.road.assignment.equilibrium.pivot import known_times
from viatrace.road.assignment.equilibrium.preferences import Preferences
from viatrace.road.assignment.equilibrium.record import (
    Equilibrium,
    Skims,
    Solved,
    Study,
    row_statuses,
)
from viatrace.road.assignment.equilibrium.supply import supply_of
from viatrace.road.assignment.outcomes import row_means, shares_of_rows
from viatrace.road.assignment.scenarios.ends import MovedTrips
from viatrace.road.choice.mdp import Mdp
from viatrace.road.network import Network
from viatrace.road.routing.routes import Trips


class PlacedLegs(NamedTuple):
    """The demand between links."""

    trips: Trips
    row: Ints  # (legs,) of the demand
    placed: Flags  # (legs,) whether both ends are on the base network
    hours: tuple[Floats, Floats]  # those whose mean link times are the period's, and their weights
    moved_m: Floats  # (legs,) from a closed street


class ModelEquilibrium(NamedTuple):
    """An equilibrium, with the preferences that it was found under."""

    prefs: Preferences
    point: FixedPoint
    delay_s: Floats  # at the flows that are reported


class ModelCase:
    """The base or a scenario. `known_toll` is what the model has already priced."""

    def __init__(
        self,
        study: Study,
        mdp: Mdp,
        network: Network,
        closed: Flags,
        legs: PlacedLegs,
        known_toll: Floats,
    ) -> None:
        self.study, self.network, self.legs = study, network, legs
        self.supply, self.known = supply_of(network, study.hours), known_times(mdp, *legs.hours)
        self.of_class = study.demand.classes.of_row[legs.row]
        self.pce = study.demand.classes.pce[self.of_class]
        group: Ints | None = None
        self.toll_s: Floats | float = 0.0
        if (toll := self.supply.toll - known_toll).any():
            # Classes that value time alike choose alike, and are loaded together.
            values, group_of_class = np.unique(study.value_of_time, return_inverse=True)
            self.toll_s, group = 3600 * toll / values[:, None], group_of_class[self.of_class]
        self.loader = Loader(mdp, legs.trips, group, study.settings, closed)
        self.share = shares_of_rows(legs.trips, legs.row, self.loader.arrives)
        placed, arrives = (totals(legs.row, of * 1.0) > 0 for of in (legs.placed, self.share))
        self.status = row_statuses(study.demand, placed, arrives)

    def loader_for(self, draw: int | None) -> Loader:
        """Draws run side by side."""
        return self.loader if draw is None else self.loader.on_one_thread()

    def vehicles(self, draw: int | None) -> Floats:
        """(legs,) a row's trips go equally to those of its legs that can arrive."""
        return self.study.trips_of(draw)[self.legs.row] * self.share

    def solved(self, reached: ModelEquilibrium, draw: int | None) -> Solved:
        """With no link selected."""
        (prefs, point, delay_s), loader = reached, self.loader_for(draw)
        cost_s, time_s = point.delay_s + self.toll_s, self.known.time_s + delay_s
        pce = self.study.demand.classes.pce
        class_flow: Floats
        if len(pce) == 1:
            class_flow, made = point.loaded.flow[None] / pce, point.loaded.turn_flow / pce
        else:
            by_class = self.vehicles(draw) * (self.of_class == np.arange(len(pce))[:, None])
            class_flow, class_turns, _ = loader.load(prefs, by_class, cost_s)
            made = class_turns.sum(axis=0)
        turns, graph = loader.mdp.turns, self.network.graph
        turn_flow = totals(graph.turns.find(turns.source, turns.target), made, len(graph.turn_back))

        per_link = np.array([time_s, graph.length_m, self.supply.toll])
        per_leg, wanted = np.zeros((4, len(self.share))), np.flatnonzero(per_link.any(axis=1))
        per_leg[wanted] = loader.totals(prefs, cost_s, per_link[wanted])
        skims = Skims(*map(self._row_means, np.maximum(per_leg, 0)))
        found = Equilibrium(class_flow, time_s, turn_flow, 0 * time_s, skims, point.gaps)
        moved = MovedTrips.of(self.vehicles(draw), self.legs.moved_m)
        return Solved(self.network, self.supply, found, self.status, moved)

    def traced(
        self, solved: Solved, reached: ModelEquilibrium, selected: Flags, draw: int | None
    ) -> Solved:
        """Those who use no selected link choose as if the selected links were closed."""
        (prefs, point, _), loader, found = reached, self.loader_for(draw), solved.equilibrium
        cost_s, shut = point.delay_s + self.toll_s, loader.closed | selected
        if not (selected & ~loader.closed).any():
            return solved
        others = Loader(loader.mdp, loader.legs, loader.group, loader.settings, shut)
        behind = others.values(prefs, cost_s) - np.where(loader.arrives, point.loaded.value, 0)
        avoids = prefs.logit.share[:, None] * np.exp(np.minimum(behind, 0.0))
        avoiding = others.load(prefs, self.vehicles(draw), cost_s, avoids).flow
        skims = found.skims._replace(selected=self._row_means((1 - avoids.sum(axis=0)).clip(0, 1)))
        found = found._replace(selected_flow=np.maximum(found.flow - avoiding, 0.0), skims=skims)
        return solved._replace(equilibrium=found)

    def _row_means(self, per_leg: Floats) -> Floats:
        return row_means(self.legs.row, self.share, per_leg)
