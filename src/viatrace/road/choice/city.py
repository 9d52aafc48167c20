"""The city that a model works in: its network, congestion and points of interest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import InputError, option
from viatrace.io.results import Account, caveat, note
from viatrace.io.tables import Source
from viatrace.road.choice.estimates import Estimates
from viatrace.road.choice.features.periods import (
    DELAY,
    Congestion,
)
from viatrace.road.choice.features.scenario import carried_speeds, changed_speeds
from viatrace.road.choice.features.static import (
    CROSSROADS,
    EXITS,
    OFF_STROKE,
    TIME,
)
from viatrace.road.choice.features.table import BUILT_ENVIRONMENT, Feature, Features
from viatrace.road.choice.inputs.pois import own_pois, read_pois
from viatrace.road.choice.mdp import Mdp, build_mdp
from viatrace.road.choice.specification.design import FeatureDesign
from viatrace.road.link_times.clock import ROW_HOURS
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.network import Network
from viatrace.road.network.capacity import hourly_capacity, stated_numbers
from viatrace.road.network.copies import completed
from viatrace.road.network.likeness import same_links, shares_links
from viatrace.road.travel_times.traffic import read_traffic
from viatrace.settings import Settings


@dataclass(frozen=True, eq=False)
class City:
    network: Network
    congestion: Congestion | None
    pois: pl.DataFrame | None
    features: Sequence[Feature]
    """The ones that the model uses."""
    minute: Sequence[float]
    """The features of an average minute of the training routes, without their turns, and
    before any multiplier."""
    knows_delay: bool = False
    """Whether the model is known to dislike delay."""
    times: LinkTimes | None = None
    """The fleet's, if it was learned from a match. `congestion` is then a summary of them."""
    speeds: pl.DataFrame | None = None
    """As its match or traffic stated them. Other speeds count by how they differ from these."""
    signs: Mapping[str, int] = field(default_factory=dict)
    """Of the model's coefficients that have a clear one, by feature."""
    design: FeatureDesign = field(default_factory=FeatureDesign)
    """How the features that the user specified are made."""

    @cached_property
    def mdp(self) -> Mdp:
        mdp = build_mdp(self.network, self.congestion, self.pois)
        return replace(self.design.applied(mdp, self.features)[0], times=self.times)

    @property
    def is_delay(self) -> Floats:
        """(features,) 1 for those that are minutes of delay."""
        return np.array([feature.root == DELAY.name for feature in self.features], np.float64)

    def is_price(self, column: str) -> bool:
        """Whether it could be money. OSM's toll=yes names no price."""
        return self.network.links.schema.get(column) != pl.Boolean

    def with_estimates(self, estimates: Estimates | None) -> "City":
        """Knowing which of the model's coefficients can be trusted to price a change."""
        if estimates is None:
            return replace(self, knows_delay=DELAY in self.features)
        signs = estimates.signs(self.mdp.features)
        if not self.is_price("toll") or "toll" in {*self.design.terms, *self.design.columns}:
            signs.pop("toll", None)  # it is not all that a toll costs
        return replace(self, signs=signs, knows_delay=signs.get(DELAY.name) == -1)

    def holding(self, mdp: Mdp) -> "City":
        """The city, with its process already built."""
        vars(self)["mdp"] = replace(mdp, times=self.times)
        return self

    def changed(
        self,
        network: Network | None,
        traffic: Source | None,
        pois: Source | None,
        settings: Settings,
        account: Account,
    ) -> Mdp:
        """The process on another network, or with other speeds or points of interest."""
        new = self.adopted(network, account)
        return self.edited(new, traffic, pois, settings, account, learned_tolls=True)

    def adopted(self, network: Network | None, account: Account) -> Network:
        """Another network, with what the model's own has that a copy of its links cannot hold."""
        if network is None:
            return self.network
        new = completed(network, self.network)
        account.add("network", new)
        text = (
            "{known:,} of the other network's {links:,} links have the id and geometry of a "
            "link that the model knows, and keep what it learned of them."
        )
        known = int((same_links(self.network, new) >= 0).sum())
        account.findings.append(note("known_links", text, known=known, links=len(new)))
        return new

    def edited(
        self,
        new: Network,
        traffic: Source | None = None,
        pois: Source | None = None,
        settings: Settings | None = None,
        account: Account | None = None,
        *,
        learned_tolls: bool = False,
    ) -> Mdp:
        """The process on a network as it stands. A change of toll is the caller's to price,
        unless `learned_tolls` leaves it to a coefficient that is clearly below zero."""
        if new is self.network and traffic is None and pois is None:
            return self.mdp
        settings, account = settings or Settings(), account or Account()
        congestion, points, times, speeds = self.congestion, self.pois, self.times, self.speeds
        known_link = self.mdp.known_link if new is self.network else same_links(self.network, new)
        if new is not self.network:
            congestion = congestion and congestion.carried_to(self.network, new, known_link)
            times = times and times.carried_to(self.network, new, known_link)
            if speeds is not None and traffic is not None:
                speeds = carried_speeds(speeds, self.network, new, known_link)
        usual = congestion
        if traffic is not None:
            stated = read_speeds(traffic, new, settings, account)
            congestion, times = changed_speeds(stated, speeds, new, usual, times)
        used = (f.group == BUILT_ENVIRONMENT for f in self.features)
        if any(used) or any("poi_" in name for name in self.design.columns):
            if pois is not None or not shares_links(len(self.network), known_link):
                points = read_points(pois, new, settings, account)
        elif pois is not None:
            raise InputError(
                f"{option('pois')}: this model was learned without any. Learn it with them."
            )
        mdp = build_mdp(new, congestion, points)
        source, target = known_link[mdp.turns.source], known_link[mdp.turns.target]
        known_turn = np.where(target >= 0, self.mdp.turns.find(source, target), -1)
        mdp = replace(mdp, known_link=known_link, known_turn=known_turn, times=times)
        is_edit = new is not self.network and shares_links(len(self.network), known_link)
        held = self._held_attributes(mdp) if is_edit and self.design.terms else {}
        mdp, lacking = self.design.applied(mdp.sharing_pattern(self.mdp), self.features, held)
        if lacking:
            text = "This network has no {features}: each counts as 0."
            account.findings.append(caveat("missing_features", text, features=", ".join(lacking)))
        if is_edit:
            mdp = self._as_edit(mdp, learned_tolls)
        if traffic is not None and not self.knows_delay:
            text = (
                "The model has no clear measure of what delay costs, so each further minute of it "
                f"counts as an average minute of {new.profile.words.travelling}."
            )
            account.findings.append(caveat("delay_as_driving", text))
            return self._delay_as_driving(mdp, usual)
        return mdp

    def with_minutes(self, mdp: Mdp, minutes: Floats) -> Mdp:
        """As if each link took so much longer, for the choice of route alone."""
        return _with_more(mdp, minutes, self.is_delay.tolist() if self.knows_delay else self.minute)

    def _held_attributes(self, mdp: Mdp) -> dict[str, Floats]:
        """What expressions read in place of the edits that `_as_edit` keeps from the features."""

        def of(network: Network) -> dict[str, Floats]:
            found = {"capacity": np.nan_to_num(hourly_capacity(network), posinf=0)}
            if self.signs.get(TIME.name) != -1:
                found[TIME.name] = network.graph.free_s / 60
                found["speed_kmh"] = network.links["speed_kmh"].to_numpy()
            return found

        known, was = mdp.known_link, of(self.network)
        held = {n: np.where(known >= 0, was[n][known], now) for n, now in of(mdp.network).items()}
        if "toll" in self.network.links and self.network.links.schema["toll"].is_numeric():
            held["toll"] = np.append(stated_numbers(self.network, "toll", np.nan), np.nan)[known]
        return held

    def _as_edit(self, mdp: Mdp, learned_tolls: bool) -> Mdp:
        """Keep an edit from acting through a coefficient that does not measure its effect.

        The counts of ways at a junction only offset the number of routes, so that banning a turn
        that nobody makes would draw traffic. Other coefficients may have the wrong sign.
        """
        trusted = {TIME.name: -1, "extra_lane_km": 1} | ({"toll": -1} if learned_tolls else {})
        of_turns = CROSSROADS.name, OFF_STROKE.name
        held = {EXITS.name, *of_turns, "toll", "capacity", "alpha", "beta", *trusted}
        held -= {name for name, sign in trusted.items() if self.signs.get(name) == sign}
        fixed, old = mdp.features.fixed.copy(order="F"), self.mdp.features.fixed
        _, first = np.unique(self.mdp.turns.target, return_index=True)
        entering = np.full(len(self.network) + 1, -1)  # a turn into each link
        entering[self.mdp.turns.target[first]] = first
        for column, feature in enumerate(self.features):
            if feature.root in held and feature.root not in self.design.terms:
                turn = entering[mdp.known_link[mdp.turns.target]]
                turn = mdp.known_turn if feature.root in of_turns else turn
                fresh = 0.0 if feature.root == "toll" else fixed[:, column]
                fixed[:, column] = np.where(turn >= 0, old[turn, column], fresh)
        mdp = replace(mdp, features=replace(mdp.features, fixed=fixed))
        if TIME.name not in held:
            return mdp
        slower_s = mdp.network.graph.free_s - self.network.graph.free_s[mdp.known_link]
        return self.with_minutes(mdp, np.where(mdp.known_link >= 0, slower_s / 60, 0.0))

    def _delay_as_driving(self, mdp: Mdp, usual: Congestion | None) -> Mdp:
        """Give the time lost, beyond the usual, the features of that much ordinary driving."""
        free_s = mdp.network.graph.free_s
        hours = np.unique(mdp.period(ROW_HOURS), return_index=True)[1]
        usual_s = free_s if usual is None else usual.slowness[usual.period_of_hour[hours]] * free_s
        rates = np.subtract(self.minute, self.is_delay)
        return _with_more(mdp, (mdp.time_s - usual_s) / 60, rates.tolist())


def _with_more(mdp: Mdp, minutes: Floats, rates: Sequence[float]) -> Mdp:
    """With so much of each feature for each of these minutes: (links,), or (periods, links)."""
    if not minutes.any():
        return mdp
    values, per_turn = {}, minutes[..., mdp.turns.target]
    for column, (feature, rate) in enumerate(zip(mdp.features.columns, rates, strict=True)):
        value = mdp.features.stored(column)
        values[feature] = value + rate * per_turn if rate else value
    more = Features.collect(values, len(mdp.turns.target))
    return replace(mdp, features=replace(mdp.features, fixed=more.fixed, varying=more.varying))


def read_speeds(
    source: Source, network: Network, settings: Settings, account: Account
) -> pl.DataFrame:
    traffic = read_traffic(source, network, settings)
    account.add("traffic", traffic)
    return traffic.by_row()


def read_points(
    source: Source | None, network: Network, settings: Settings, account: Account
) -> pl.DataFrame | None:
    pois = own_pois(network) if source is None else read_pois(source, network, settings)
    if pois is None:
        return None
    account.add("pois", pois)
    return pois.points
