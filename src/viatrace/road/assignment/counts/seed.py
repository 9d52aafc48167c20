"""The seed: what TRIPS say of one period's demand, before any count is heard."""

import datetime as dt
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from viatrace.arrays import Flags, Floats, Ints, totals
from viatrace.errors import InputError
from viatrace.io.results.privacy import shared_links
from viatrace.road.assignment.counts.periods import CountPeriod
from viatrace.road.assignment.counts.prior import TripEffect, effects
from viatrace.road.assignment.counts.smoothing import (
    PairCopies,
    link_ends,
    link_likeness,
    moved_copies,
    paired_copies,
)
from viatrace.road.assignment.demand import Demand
from viatrace.road.choice.features.table import context_of, segment_in
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.link_times.clock import time_of_day
from viatrace.road.routing.routes import HOURS, NO_HOUR
from viatrace.road.routing.shortest import can_arrive

# A fleet's trips at other times weigh, in all, as much as this many in the period. So they fill in
# for a thin hour, and hardly touch a busy one.
BORROWED_TRIPS = 500
MOST_FLEET_PAIRS = 50_000  # drawn from a larger fleet: its bias then far outweighs its noise
MOST_ROUTED = 10_000  # to find the links that several vehicles use; fewer can only hide more
SPARSE_SHARE = 0.2  # of a matrix's pairs with one trip, at which it is taken for a sample
A_MONDAY = dt.datetime(2024, 1, 1)  # departures keep their hour and type of day, and not their date


class Seed(NamedTuple):
    """The fit gives a factor to each *pair* of TRIPS, whose trips are spread over *rows*."""

    rows: pl.DataFrame  # their ends, and any `depart` and class
    spread: csr_array  # (rows, pairs) trips at a factor of 1
    effects: list[TripEffect]
    inside: float  # the trips given that lie within the period
    borrowed: float  # and those of other times that are used


class GivenTrips:
    """TRIPS on a network, without those that cannot arrive."""

    def __init__(self, demand: Demand, mdp: Mdp) -> None:
        legs, row = demand.on(mdp)
        demand.refuse_if_lost(legs)
        self.demand, self.mdp = demand, mdp
        able, trips = can_arrive(mdp.turns, legs), demand.rows["trips"].to_numpy()
        arrives = totals(row, able * 1.0, len(trips)) > 0
        self.kept = np.flatnonzero(arrives & (trips > 0))
        if not len(self.kept):
            raise InputError(f"{demand.table.name}: none of its trips has a route on the network.")
        self.trips, self.lost = trips[self.kept], float(trips[~arrives].sum())
        first = np.searchsorted(row, self.kept)
        self.hour, geometry = legs.hour[first], link_ends(mdp.network)
        self.legs, links = legs.take(first), np.array([legs.origin, legs.destination])
        if demand.by_zone:
            ids = demand.rows["origin_zone"].append(demand.rows["destination_zone"])
            self.ids, zone = ids.unique().sort(), ids.rank("dense").to_numpy().reshape(2, -1) - 1
            self.ends = zone[:, self.kept].astype(np.int64)
            member, xy = zone[:, row[able]].ravel(), geometry.mean(axis=0)[links[:, able].ravel()]
            sizes = np.bincount(member, minlength=len(self.ids)).clip(1)
            self.points = np.column_stack([totals(member, of, len(sizes)) / sizes for of in xy.T])
        else:
            self.ids, self.ends = mdp.network.links["link_id"], links[:, first].astype(np.int64)
            self.points = link_likeness(mdp.network, geometry)
        self.vehicle = demand.vehicle[self.kept]
        whole = (self.trips == self.trips.round()).all()
        self.sampled = bool(whole and (self.trips == 1).mean() >= SPARSE_SHARE)

    def seed(self, period: CountPeriod, rng: np.random.Generator) -> Seed:
        inside = self._inside(period)
        outside = self.trips[~inside].sum()
        lent = min(1.0, BORROWED_TRIPS / max(outside, 1)) if self.sampled else 0.0
        weight = self.trips * np.where(inside, 1.0, lent if inside.any() else 1.0)
        used = np.flatnonzero(weight)
        hour, of_class = self._hours(period, inside), self.demand.classes.of_row[self.kept]
        period_of = self.mdp.period(hour)
        segments = self.mdp.segments
        segment = 0 * period_of if segments is None else segments.of(replace(self.legs, hour=hour))
        keys = np.array([*self.ends, of_class, context_of(period_of, segment)])[:, used]
        keys, pair = np.unique(keys, axis=1, return_inverse=True)
        # A vehicle's repeats of a trip are traffic, but no further evidence of others like it.
        made = pl.DataFrame({"pair": pair, "vehicle": self.vehicle[used]})
        fresh = made.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
        trips, seen = totals(pair, weight[used]), totals(pair, self.trips[used] * fresh)
        hours = np.full(len(trips), np.inf)
        np.minimum.at(hours, pair, hour[used])
        if self.sampled and len(trips) > MOST_FLEET_PAIRS:
            drawn = rng.multinomial(MOST_FLEET_PAIRS, trips / trips.sum()) * 1.0
            keys, hours, trips, seen = (of[..., drawn > 0] for of in (keys, hours, drawn, drawn))

        copies = self._copies(keys[0], keys[1], seen, rng)
        described = np.array([copies.origin, copies.destination, *keys[2:, copies.parent]])
        described, first, row = np.unique(described, True, True, axis=1)
        share = copies.share / totals(copies.parent, copies.share)[copies.parent]
        spread = csr_array((share * trips[copies.parent], (row, copies.parent)))
        return Seed(
            self._rows(described, hours[copies.parent[first]]).with_columns(
                self._attributes(segment, segment_in(described[3]))
            ),
            spread,
            effects(self.points[:, :2], keys[0], keys[1], seen if self.sampled else None),
            float(self.trips[inside].sum()),
            float(self.trips[~inside & (weight > 0)].sum()),
        )

    def shared(self, choice: ChoiceModel) -> pl.Series | None:
        """Which links are on the likeliest routes of several vehicles, if these are a fleet's."""
        if self.demand.by_zone or not self.sampled:
            return None
        some = slice(None, None, -(-len(self.hour) // MOST_ROUTED))
        trips = self.legs.take(np.arange(len(self.hour))[some])
        routes = choice.suited_to(self.mdp)[0].likeliest(self.mdp, trips).lists(self.ids)
        used = shared_links(pl.LazyFrame({"trip_id": self.vehicle[some], "links": routes}))
        return self.ids.is_in(used["link_id"].implode()).alias("shared")

    def _inside(self, period: CountPeriod) -> Flags:
        """Counts are taken to be a weekday's, unless the trips are all at weekends."""
        timed = self.hour != NO_HOUR
        if period.minutes is None:
            return np.ones(len(timed), np.bool_)
        minute = np.round(60 * time_of_day(self.hour % HOURS)).astype(np.int64)
        return ~timed | period.minutes[minute] & ((self.hour < 0) == self._weekend)

    @property
    def _weekend(self) -> bool:
        return bool((self.hour < 0).all())

    def _hours(self, period: CountPeriod, inside: Flags) -> Floats:
        if period.minutes is None:
            return self.hour
        minutes = np.flatnonzero(period.minutes)
        middle = minutes[len(minutes) // 2] / 60 - HOURS * self._weekend
        return np.where(inside & (self.hour != NO_HOUR), self.hour, middle)

    def _copies(
        self, origin: Ints, destination: Ints, seen: Floats, rng: np.random.Generator
    ) -> PairCopies:
        if not self.sampled:
            return PairCopies(origin, destination, np.arange(len(seen)), np.ones(len(seen)))
        if self.demand.by_zone:
            return paired_copies(self.points, origin, destination, seen, rng)
        return moved_copies(self.points, origin, destination, seen, self.mdp.turns, rng)

    def _attributes(self, of_trip: Ints, of_row: Ints) -> list[pl.Series]:
        """For each row, those of a trip in its segment, unless they say whose or when it was."""
        if self.legs.about is None:
            return []
        segments, first = np.unique(of_trip, return_index=True)
        like = self.legs.about[first[np.searchsorted(segments, of_row)]]
        return [column for column in like if column.name not in ("vehicle_id", "depart", "class")]

    def _rows(self, described: Ints, hour: Floats) -> pl.DataFrame:
        kind, classes = "zone" if self.demand.by_zone else "link", self.demand.classes
        rows = {f"origin_{kind}": self.ids[described[0]]}
        rows[f"destination_{kind}"] = self.ids[described[1]]
        if (hour != NO_HOUR).any():
            after = pl.Series(np.round(hour * 60).astype(np.int64)).replace(60 * NO_HOUR, None)
            rows["depart"] = pl.select(A_MONDAY + pl.duration(minutes=pl.lit(after))).to_series()
        if classes.names != ("all",) or classes.pce[0] != 1 or classes.value_of_time[0] > 0:
            rows["class"] = pl.Series(classes.names)[described[2]]
            for name, values in (("pce", classes.pce), ("value_of_time", classes.value_of_time)):
                rows[name] = pl.Series(values[described[2]], nan_to_null=True)
        return pl.DataFrame(rows)
