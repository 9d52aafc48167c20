"""Models that choose among a few listed routes, and how those are found."""

from abc import abstractmethod
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of
from viatrace.io.results import Finding, note
from viatrace.parallel import map_locally
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.protocol import ChoiceModel, Loading, assign_routes
from viatrace.road.choice.runs import best_of, log_shares
from viatrace.road.routing.routes import Routes, Trips
from viatrace.road.routing.shortest import can_arrive, penalised_routes
from viatrace.settings import Settings

# Link penalty: after each search, the links of the route found become this much dearer.
PENALTY = 1.1
ROUNDS = 15  # for each of length and free-flow time
# An added route always wins its set, and is unlike the rest: at full weight, such routes teach the
# model to love detours.
ADDED_WEIGHT = 0.02
PARTITION_TRIPS = 500


class ChoiceSets(NamedTuple):
    """Trip `k` chooses among `routes[start[k] : start[k + 1]]`, which all differ."""

    routes: Routes
    start: Ints

    @property
    def trip(self) -> Ints:
        return run_of(self.start)

    def log_shares(self, utility: Floats) -> Floats:
        """The logit's ln P of each route within its set."""
        return log_shares(utility, self.start)

    def best(self, merit: Floats) -> Routes:
        """The route of most merit in each set."""
        return self.routes.take(best_of(merit, self.start))

    def find(self, observed: Routes) -> Ints:
        """The place of each trip's observed route among the routes, or -1 if its set lacks it."""
        ours, theirs = np.split(Routes.join([self.routes, observed]).identity(), [len(self.routes)])
        hits = np.flatnonzero(ours == theirs[self.trip])
        found = np.full(len(observed), -1)
        found[self.trip[hits]] = hits
        return found

    def including(self, observed: Routes) -> "ChoiceSets":
        """With each trip's observed route added if it is missing, as estimation needs."""
        trip = np.append(self.trip, np.arange(len(observed)))
        return distinct_sets(Routes.join([self.routes, observed]), trip)

    def log_path_size(self, mdp: Mdp) -> Floats:
        """ln of the share of each route that is its own (Ben-Akiva and Bierlaire, 1999)."""
        route = run_of(self.routes.start)
        _, shared, users = np.unique(
            self.trip[route] << 32 | self.routes.links, return_inverse=True, return_counts=True
        )
        length_m = np.maximum(mdp.network.graph.length_m, 1e-3)[self.routes.links]
        return np.log(np.bincount(route, length_m / users[shared]) / np.bincount(route, length_m))


def generate_sets(mdp: Mdp, trips: Trips, rounds: int = ROUNDS) -> ChoiceSets:
    """The shortest and the quickest route of each trip, and others by link penalty."""
    graph = mdp.network.graph
    _, first, same = np.unique(
        trips.origin.astype(np.int64) << 32 | trips.destination,
        return_index=True,
        return_inverse=True,
    )
    costs = (graph.length_m, graph.free_s) if rounds > 1 else (graph.length_m,)
    found = [_lawful_routes(mdp, cost, trips.take(first), rounds) for cost in costs]
    pair = np.tile(np.repeat(np.arange(len(first)), rounds), len(costs))
    sets = distinct_sets(Routes.join(found), pair)
    sizes = np.diff(sets.start)[same]
    routes = sets.routes.take(ranges(sets.start[same], sizes))
    start = starts_of(sizes)
    return ChoiceSets(routes.of(trips.take(run_of(start))), start)


def _lawful_routes(mdp: Mdp, cost: Floats, trips: Trips, rounds: int) -> Routes:
    """Routes that obey the turn bans, unless a trip has no other way."""
    graph = mdp.network.graph
    banned = graph.turn_banned[graph.turns.find(mdp.turns.source, mdp.turns.target)]
    lawful = mdp.turns.without(banned)
    can = can_arrive(lawful, trips)
    groups = (lawful, np.flatnonzero(can)), (mdp.turns, np.flatnonzero(~can))
    found = [
        penalised_routes(turns, cost, trips.take(rows), rounds, PENALTY) for turns, rows in groups
    ]
    places = [ranges(rows * rounds, np.full(len(rows), rounds)) for _, rows in groups]
    return Routes.scatter(found, places, np.repeat(trips.hour, rounds))


def distinct_sets(routes: Routes, trip: Ints) -> ChoiceSets:
    """From routes in any order, with repeats, and the trip of each."""
    kept = np.unique(trip << 32 | routes.identity(), return_index=True)[1]
    return ChoiceSets(routes.take(kept), starts_of(np.bincount(trip[kept])))


class SetModel(ChoiceModel):
    """A logit over generated sets. A route outside its trip's set has no probability."""

    rounds: ClassVar[int] = ROUNDS

    @abstractmethod
    def utility(self, mdp: Mdp, sets: ChoiceSets) -> Floats:
        """The utility of every route in the sets."""

    def log_probability(self, mdp: Mdp, routes: Routes) -> Floats:
        sets, log_share = self._choose(mdp, routes.trips)
        return np.append(log_share, -np.inf)[sets.find(routes)]

    def likeliest(self, mdp: Mdp, trips: Trips) -> Routes:
        sets, log_share = self._choose(mdp, trips)
        return sets.best(log_share)

    def sample(self, mdp: Mdp, trips: Trips, rng: np.random.Generator) -> Routes:
        sets, log_share = self._choose(mdp, trips)
        return sets.best(log_share + rng.gumbel(size=len(log_share)))

    def load(
        self,
        mdp: Mdp,
        trips: Trips,
        weight: Floats,
        selected: Flags,
        routed: Flags,
        rng: np.random.Generator,
    ) -> Loading:
        sets, log_share = self._choose(mdp, trips)
        share, rows = np.exp(log_share), np.flatnonzero(routed)
        best = best_of(log_share, sets.start)
        return Loading(
            assign_routes(mdp, sets.routes, sets.trip, share, weight, selected),
            Routes.scatter([sets.routes.take(best[rows])], [rows], trips.hour),
            np.where(routed, share[best], np.nan),
        )

    def test(
        self, mdp: Mdp, routes: Routes, rng: np.random.Generator
    ) -> tuple[Routes, Floats, Floats]:
        sets, log_share = self._choose(mdp, routes.trips)
        flow = sets.routes.link_counts(
            mdp.turns.links, np.exp(log_share) * routes.weight[sets.trip]
        )
        return sets.best(log_share), np.append(log_share, -np.inf)[sets.find(routes)], flow

    def _choose(self, mdp: Mdp, trips: Trips) -> tuple[ChoiceSets, Floats]:
        sets = generate_sets(mdp, trips, self.rounds)
        return sets, sets.log_shares(self.utility(mdp, sets))


class EstimationSets(NamedTuple):
    """Sets that hold the observed routes."""

    sets: ChoiceSets
    chosen: Ints  # (trips,) the place of the observed route among all the routes
    weight: Floats  # (trips,) in the likelihood
    coverage: Finding


def estimation_sets(mdp: Mdp, routes: Routes, settings: Settings) -> EstimationSets:
    rows = np.array_split(np.arange(len(routes)), -(-len(routes) // PARTITION_TRIPS))
    parts = [routes.trips.take(some) for some in rows]
    found = list(map_locally(partial(generate_sets, mdp), parts, settings, "Finding choice sets"))
    sizes = np.concatenate([np.diff(sets.start) for sets in found])
    sets = ChoiceSets(Routes.join([sets.routes for sets in found]), starts_of(sizes))
    covered = sets.find(routes) >= 0
    text = (
        "The choice sets, of {routes:.1f} routes on average, held {share:.0%} of the observed "
        "routes. The others were added for estimation only."
    )
    coverage = note("choice_sets", text, routes=sizes.mean(), share=covered.mean())
    sets = sets.including(routes)
    weight = routes.weight * np.where(covered, 1.0, ADDED_WEIGHT)
    return EstimationSets(sets, sets.find(routes), weight, coverage)
