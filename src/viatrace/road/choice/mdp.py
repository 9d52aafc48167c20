"""The decision process: a state is a link, an action is a turn, and a trip ends on arrival."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from viatrace.arrays import Flags, Floats, Ints, run_of, totals
from viatrace.errors import InputError
from viatrace.road.choice.exact.pattern import Pattern, find_pattern
from viatrace.road.choice.exact.solution import Batch, plan_batch
from viatrace.road.choice.features.land_use import land_use_features
from viatrace.road.choice.features.periods import DELAY, Congestion
from viatrace.road.choice.features.static import static_features
from viatrace.road.choice.features.table import Feature, Features, alike, context_of, period_in
from viatrace.road.choice.specification.segments import Segments
from viatrace.road.link_times.clock import row_of
from viatrace.road.link_times.times import LinkTimes
from viatrace.road.network import Network
from viatrace.road.network.turns import Turns
from viatrace.road.routing.routes import Routes, Trips

# Numbers in the labels of one batch, which bounds its memory to about 130 MB per latent class.
BATCH_NUMBERS = 16_000_000
BATCH_TRIPS = 500_000  # however few their ends
MOST_TURNS = 4_000_000  # about 1.4 million links; each feature takes 8 bytes a turn
# In a large demand partitions grow, as trips that share ends also share most of the work.
LEAST_PARTITION, MOST_PARTITION = 1000, 20_000  # trips
PARTITIONS = 64


@dataclass(frozen=True, eq=False)
class Mdp:
    """Links are those of `network`. Turns may be fewer than its graph's, so use `turns`."""

    network: Network
    turns: Turns
    features: Features
    congestion: Congestion | None
    known_link: Ints
    """Each link's index in the network that the model learned on, or -1 if it is new."""
    known_turn: Ints
    """The same for turns. Use `carry` for anything learned per link or per turn."""
    times: LinkTimes | None = None
    """The fleet's times, which are finer than the periods: see `trip_times`."""
    segments: Segments | None = None
    """Those of the trips, if the features have multipliers."""
    _found: list[Pattern] = field(default_factory=list)
    """The pattern once it is needed, shared by copies that have the same turns."""

    @property
    def pattern(self) -> Pattern:
        if not self._found:
            self._found.append(find_pattern(self.turns))
        return self._found[0]

    @property
    def periods(self) -> int:
        return 1 if self.congestion is None else len(self.congestion.slowness)

    def period(self, hour: Floats) -> Ints:
        """The period of each departure. A trip sees that period's congestion all the way."""
        if self.congestion is None:
            return np.zeros(len(hour), np.int64)
        return self.congestion.period_of_hour[row_of(hour)]

    def context(self, trips: Trips | Routes) -> Ints:
        """A number that trips share if they see the same features: as a rule, their period."""
        period = self.period(trips.hour)
        if self.segments is None and not self.features.paired:
            return period
        ends = trips.trips if isinstance(trips, Routes) else trips
        segment = 0 * period if self.segments is None else self.segments.of(ends)
        if not self.features.paired:
            return context_of(period, segment)
        pair = 1 + ends.origin.astype(np.int64) * self.turns.links + ends.destination
        return context_of(period, segment, np.maximum(pair, 0))

    @property
    def contexts(self) -> list[int]:
        """Those in which to check that the sums over routes are finite."""
        segments = np.zeros(1, np.int64) if self.segments is None else self.segments.extremes
        return context_of(np.arange(self.periods), segments[:, None]).ravel().tolist()

    @property
    def pooled(self) -> "Mdp":
        """Without what depends on a trip's attributes or ends: no multipliers, and no link size."""
        plain = replace(self.features, multiplier=None, paired={})
        return replace(self, features=plain, segments=None)

    @cached_property
    def time_s(self) -> Floats:
        """(periods, links) seconds to drive each link."""
        slowness = np.ones((1, 1)) if self.congestion is None else self.congestion.slowness
        return slowness * self.network.graph.free_s

    def route_s(self, routes: Routes, share: Floats | None = None) -> Floats:
        """Seconds to drive each route in its period: all of each link, or a `share` of it."""
        route = run_of(routes.start)
        time_s = self.time_s[self.period(routes.hour)[route], routes.links]
        return totals(route, time_s if share is None else share * time_s, len(routes))

    def turn_counts(self, routes: Routes) -> csr_array:
        """(routes, turns) how often each route makes each turn."""
        made = routes.turns_made(self.turns)
        shape = len(routes), len(self.turns.source)
        return csr_array((np.ones(len(made)), made, routes.step_start), shape)

    def step_features(self, routes: Routes) -> Floats:
        """(steps, features) for every turn that the routes make, in order."""
        context = np.repeat(self.context(routes), np.diff(routes.step_start))
        return self.features.at(routes.turns_made(self.turns), context)

    def route_features(self, routes: Routes) -> Floats:
        """(routes, features) added up along each route."""
        counts, context = self.turn_counts(routes), self.context(routes)
        summed = counts @ self.features.fixed
        for column, values in self.features.varying.items():
            summed[:, column] = (counts @ values.T)[np.arange(len(routes)), period_in(context)]
        for rows in alike(context) if self.features.paired else ():
            for column, values in self.features.unfixed(int(context[rows[0]])).items():
                summed[rows, column] = counts[rows] @ values
        return summed * self.features.scale(context)

    def partition(self, trips: Trips, size: int) -> list[Ints]:
        """The rows of the trips in groups of one context, whatever order they came in."""
        context = self.context(trips)
        groups = alike(context, np.lexsort((trips.hour, trips.origin, trips.destination, context)))
        return [part for rows in groups for part in np.array_split(rows, -(-len(rows) // size))]

    def batches(self, trips: Trips) -> list[tuple[int, Ints, Batch]]:
        """The context, rows and plan of each batch of trips that can be solved together."""
        labels = 2 * max(1, int(BATCH_NUMBERS / (3 * (self.pattern.depth.mean() + 1))))

        def halved(rows: Ints) -> list[Ints]:  # trips that share an end share its label
            if (
                len(np.unique(trips.origin[rows])) + len(np.unique(trips.destination[rows]))
                > labels
            ):
                return [part for half in np.array_split(rows, 2) for part in halved(half)]
            return [rows]

        context = self.context(trips)
        return [
            (int(context[rows[0]]), rows, plan_batch(self.turns, self.pattern, trips.take(rows)))
            for group in self.partition(trips, BATCH_TRIPS)
            for rows in halved(group)
        ]

    def with_features(self, wanted: Sequence[Feature]) -> "Mdp":
        """The same process, described by other features."""
        return replace(self, features=self.features.select(wanted))

    def sharing_pattern(self, other: "Mdp") -> "Mdp":
        """With the other's pattern, if it has the same turns."""
        same = all(map(np.array_equal, self.turns, other.turns))
        return replace(self, _found=other._found) if same else self

    def without(self, closed: Flags) -> "Mdp":
        """The process with some of its turns removed."""
        if not closed.any():
            return self
        kept = np.flatnonzero(~closed)
        # The pattern still holds; a new one is worth finding only if it would be much sparser.
        few = closed.mean() < 0.1
        return replace(
            self,
            turns=self.turns.without(closed),
            features=self.features.of_turns(kept),
            known_turn=self.known_turn[kept],
            _found=[self.pattern._replace(slot=self.pattern.slot[kept])] if few else [],
        )


def build_mdp(
    network: Network, congestion: Congestion | None = None, pois: pl.DataFrame | None = None
) -> Mdp:
    """The process on every turn of a network, with every feature that its sources give."""
    graph, target = network.graph, network.graph.turns.target
    if len(target) > MOST_TURNS:
        raise InputError(
            f"The network has {len(target):,} turns, and route choice takes up to "
            f"{MOST_TURNS:,}. Cut the map to the area of the trips."
        )
    values = static_features(network)
    if congestion is not None:
        delay_min = (congestion.slowness - congestion.calm) * graph.free_s / 60
        values[DELAY] = delay_min[:, target]
    if pois is not None:
        values |= {f: v[target] for f, v in land_use_features(network, pois).items()}
    features = Features.collect(values, len(target))
    known = np.arange(len(network)), np.arange(len(target))
    return Mdp(network, graph.turns, features, congestion, *known)


def carry(learned: Floats, known: Ints) -> Floats:
    """Values learned per link or turn (the last axis), with zero for those that are new."""
    return np.where(known >= 0, learned[..., known], 0.0)


def cut_trips(mdp: Mdp, trips: Trips, least: int = 0) -> list[Ints]:
    """The rows of each partition. The process is made ready, so that no worker has to do that."""
    _ = mdp.pattern
    size = max(len(trips) // PARTITIONS, least, LEAST_PARTITION)
    return mdp.partition(trips, min(size, MOST_PARTITION))
