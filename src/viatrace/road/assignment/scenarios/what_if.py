"""A prediction's trips, placed on its base and on each case of its scenario."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results import Account
from viatrace.io.tables import Source
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.outcomes import PlacedDemand, open_turns, place_demand
from viatrace.road.assignment.places import has_ends
from viatrace.road.assignment.scenarios.cases import Case, Editor
from viatrace.road.assignment.scenarios.ends import moved_ends
from viatrace.road.assignment.scenarios.pricing import (
    LEARNED_TOLLS,
    added_tolls,
    check_columns,
    check_edits,
    dislikes_tolls,
    require_priced,
    tolls_of,
)
from viatrace.road.choice.folder import FittedModel
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.network import Network
from viatrace.road.network.likeness import same_links, shares_links


class ComparedRows(NamedTuple):
    """Rows that meet one case and weigh its tolls alike. If nothing differs, both are one."""

    base: PlacedDemand
    scenario: PlacedDemand
    closed: Flags  # (links,)
    moved_m: Floats  # (legs,)


@dataclass(frozen=True, eq=False)
class WhatIf:
    """The editor's base is the model's own network, or the one that was given in its place."""

    fitted: FittedModel
    editor: Editor
    demand: Demand
    traffic: Source | None
    pois: Source | None
    account: Account

    @cached_property
    def abroad(self) -> bool:
        """Another city has nothing in common with the model's own, and so is its own base."""
        own, other = self.fitted.city.network, self.editor.base
        return other is not own and not shares_links(len(own), same_links(own, other))

    @cached_property
    def others(self) -> list[str]:
        """What differs from the base besides the edits."""
        differs = {
            "editing the map": self.editor.base is not self.fitted.city.network,
            "changing the speeds": self.traffic is not None,
            "changing the land use": self.pois is not None,
        }
        return [words for words, given in differs.items() if given and not self.abroad]

    @cached_property
    def base(self) -> PlacedDemand:
        """Asking for it refuses whatever cannot be priced."""
        fitted, network, worth = self.fitted, self.editor.base, self._values_of_time
        check_edits(self.editor, fitted, worth)
        if not self.abroad:
            if network is not fitted.city.network:
                self.account.findings += check_columns(network, fitted, worth)
            return place_demand(self.demand, fitted.city.mdp)
        if tolls_of(network).any():
            require_priced(fitted, worth)
        return place_demand(self.demand, self._process(network))

    def parts(self) -> Iterator[ComparedRows]:
        """Trips keep the ends that they have in the base, so that only the edits can move them."""
        for legs, case in self.editor.cases(self.base.legs.hour):
            if not self.others and case.network is self.editor.base and not case.closed.any():
                same = self.base.take(legs)
                yield ComparedRows(same, same, case.closed, np.zeros(len(legs)))
                continue
            mdp = self._process(case.network)
            tolls = added_tolls(self.base.mdp.network, case.network)
            if self._learned_tolls and tolls.any() and LEARNED_TOLLS not in self.account.findings:
                self.account.findings.append(LEARNED_TOLLS)
            if self._learned_tolls or not tolls.any():
                yield self._placed(legs, case, mdp)
                continue
            worth = self._values_of_time[self.demand.classes.of_row[self.base.row[legs]]]
            for value in np.unique(worth):
                tolled = self.fitted.city.with_minutes(mdp, 60 * tolls / value)
                yield self._placed(legs[worth == value], case, tolled)

    def drivers(self, parts: list[ComparedRows]) -> ChoiceModel:
        """The model, suited to the base and to every case. A closure only takes loops away."""
        choice, base = self.fitted.choice, self.base.mdp
        cases = (part.scenario.mdp for part in parts)
        for mdp in (base, *(m for m in cases if self.others or m.network is not base.network)):
            choice, notes = choice.suited_to(mdp)
            self.account.findings += notes
        return choice

    @cached_property
    def _values_of_time(self) -> Floats:
        """By class; NaN where neither it nor the scenario states one."""
        return self.editor.values_of_time(self.demand.classes)

    @property
    def _learned_tolls(self) -> bool:
        return bool(np.isnan(self._values_of_time).any())

    def _process(self, network: Network) -> Mdp:
        city, settings = self.fitted.city, self.demand.settings
        mdp = city.edited(
            network,
            self.traffic,
            self.pois,
            settings,
            self.account,
            learned_tolls=self._learned_tolls,
        )
        if not self.abroad or self._learned_tolls or dislikes_tolls(city):
            return mdp
        # The model's travellers paid none of this city's tolls.
        tolls = np.pad(tolls_of(self.editor.base), (0, len(network) - len(self.editor.base)))
        worth = self._values_of_time[self.demand.classes.of_row].mean()
        return city.with_minutes(mdp, 60 * tolls / worth)

    def _placed(self, legs: Ints, case: Case, whole: Mdp) -> ComparedRows:
        before, mdp, closed = self.base.take(legs), open_turns(whole, case.closed), case.closed
        trips, moved_m = moved_ends(before.mdp.network, before.legs, mdp.network, mdp.turns, closed)
        on_map = before.on_map
        if not on_map.all() and mdp.network is not before.mdp.network and not self.demand.by_zone:
            # An end may be on a link that is new.
            fresh = self.demand.in_segments(mdp, *self.demand.on(mdp))[0].take(legs)
            found = ~on_map & has_ends(fresh)
            found &= ~closed[fresh.origin] & ~closed[fresh.destination]
            trips.origin[found] = fresh.origin[found]
            trips.destination[found] = fresh.destination[found]
            on_map = on_map | found
        return ComparedRows(before, PlacedDemand(mdp, trips, before.row, on_map), closed, moved_m)
