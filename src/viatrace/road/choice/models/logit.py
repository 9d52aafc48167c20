"""A mixture of recursive logits, once fitted: probabilities, routes and exact flows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from scipy.special import logsumexp

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results import Finding, caveat
from viatrace.road.choice.exact.factors import factorise
from viatrace.road.choice.exact.solution import Solution
from viatrace.road.choice.features.table import Feature
from viatrace.road.choice.mdp import Mdp, carry, cut_trips
from viatrace.road.choice.models.mixture import SolvedMixture, can_avoid, link_flows
from viatrace.road.choice.models.protocol import Assignment, ChoiceModel, Loading, Reward
from viatrace.road.routing.routes import Routes, Trips

LOCAL = "local"
LINK_EFFECT = Feature("link_effect", LOCAL, "local knowledge of a link")
TURN_EFFECT = Feature("turn_effect", LOCAL, "local knowledge of a turn")

# Each partition factorises the whole network again, so it needs a trip for every so many links to
# be worth that.
LINKS_PER_TRIP = 16
# Costs per link to try, in turn, where the learned utilities let drivers circle for ever.
ADDED_COSTS = np.append(0.0, 0.02 * 1.5 ** np.arange(40))


@dataclass(frozen=True, eq=False)
class Logit(ChoiceModel):
    """Each latent class has its own utility: features × coefficients, plus any effects."""

    coefficients: Floats  # (classes, features)
    share: Floats  # (classes,)
    link_effect: Floats | None = None  # (classes, links) of the network that it learned on
    turn_effect: Floats | None = None  # (classes, turns)
    added_cost: float = 0.0  # per link; see `suited_to`

    def utility(self, mdp: Mdp, context: int, latent: int = 0) -> Floats:
        """(turns,) the utility of each turn to one class."""
        utility = mdp.features.weigh(self.coefficients[latent], context) - self.added_cost
        if self.link_effect is not None and self.turn_effect is not None:
            utility += carry(self.link_effect[latent], mdp.known_link)[mdp.turns.target]
            utility += carry(self.turn_effect[latent], mdp.known_turn)
        return utility

    def cut(self, mdp: Mdp, trips: Trips) -> list[Ints]:
        return cut_trips(mdp, trips, mdp.turns.links // LINKS_PER_TRIP)

    def log_probability(self, mdp: Mdp, routes: Routes) -> Floats:
        return logsumexp(self.joint_log_probability(mdp, routes), axis=0)

    def joint_log_probability(self, mdp: Mdp, routes: Routes) -> Floats:
        """(classes, routes) ln P(class and route)."""
        joint = np.empty((len(self.share), len(routes)))
        for rows, mixture in self.solved(mdp, routes.trips):
            joint[:, rows] = mixture.joint_log_probability(routes.take(rows))
        return joint

    def likeliest(self, mdp: Mdp, trips: Trips) -> Routes:
        found, places = [], []
        for rows, mixture in self.solved(mdp, trips):
            found.append(mixture.likeliest(np.ones(len(rows), np.bool_))[0])
            places.append(rows)
        return Routes.scatter(found, places, trips.hour).of(trips)

    def sample(self, mdp: Mdp, trips: Trips, rng: np.random.Generator) -> Routes:
        return self.sample_classes(
            mdp, trips, rng.choice(len(self.share), len(trips), p=self.share), rng
        )

    def sample_classes(
        self, mdp: Mdp, trips: Trips, latent: Ints, rng: np.random.Generator
    ) -> Routes:
        """One random route for each trip, by a driver of the given class."""
        found, places = [], []
        for k in range(len(self.share)):
            members = np.flatnonzero(latent == k)
            for context, rows, batch in mdp.batches(trips.take(members)):
                found.append(Solution(batch, self.utility(mdp, context, k)).sample(rng))
                places.append(members[rows])
        return Routes.scatter(found, places, trips.hour).of(trips)

    def load(
        self,
        mdp: Mdp,
        trips: Trips,
        weight: Floats,
        selected: Flags,
        routed: Flags,
        rng: np.random.Generator,
    ) -> Loading:
        flow, avoiding_flow = np.zeros((2, mdp.turns.links))
        length_m, time_s, avoids, log_probability = np.zeros((4, len(trips)))
        entering, found, places = selected[mdp.turns.target], [], []
        has_other_way = can_avoid(mdp, trips, entering, selected)
        for rows, mixture in self.solved(mdp, trips):
            flow += mixture.flows(weight[rows])
            length_m[rows] = mixture.expected(mdp.network.graph.length_m)
            time_s[rows] = mixture.expected(mixture.link_s)
            able = np.flatnonzero(has_other_way[rows])
            for others, chance in mixture.avoiding(entering, able):
                avoids[rows[able]] += chance
                avoiding_flow += link_flows(others, chance * weight[rows[able]])
            if routed[rows].any():
                routes, log_probability[rows] = mixture.likeliest(routed[rows])
                found.append(routes)
                places.append(rows)
        selected_flow = np.maximum(flow - avoiding_flow, 0.0) * selected.any()
        uses = np.clip(1 - avoids, 0.0, 1.0) * selected.any()
        return Loading(
            Assignment(flow, selected_flow, np.ones(len(trips), bool), length_m, time_s, uses),
            Routes.scatter(found, places, trips.hour),
            np.where(routed, np.exp(log_probability), np.nan),
        )

    def flows(self, mdp: Mdp, trips: Trips) -> Floats:
        """Expected trips on each link, which is a third of the work of `assign`."""
        each = (mixture.flows(np.ones(len(rows))) for rows, mixture in self.solved(mdp, trips))
        return sum(each, np.zeros(mdp.turns.links))

    def test(
        self, mdp: Mdp, routes: Routes, rng: np.random.Generator
    ) -> tuple[Routes, Floats, Floats]:
        flow, log_probability = np.zeros(mdp.turns.links), np.empty(len(routes))
        weight, found, places = routes.weight, [], []
        for rows, mixture in self.solved(mdp, routes.trips):
            flow += mixture.flows(weight[rows])
            log_probability[rows] = mixture.log_probability(routes.take(rows))
            found.append(mixture.likeliest(np.ones(len(rows), np.bool_))[0])
            places.append(rows)
        return Routes.scatter(found, places, routes.hour), log_probability, flow

    def averaged(self) -> Self:
        """With one class, the average driver."""
        arrays = {
            "coefficients": self.coefficients,
            "link_effect": self.link_effect,
            "turn_effect": self.turn_effect,
        }
        means: dict[str, Any] = {
            k: self.share[None] @ v for k, v in arrays.items() if v is not None
        }
        return replace(self, share=np.ones(1), **means)

    def converges(self, mdp: Mdp, added_cost: float | Floats = 0.0) -> bool:
        """Whether the sums over routes are finite, for every context and class."""
        cases = product(mdp.contexts, range(len(self.share)))
        weights = (np.exp(np.minimum(self.utility(mdp, *case) - added_cost, 700)) for case in cases)
        return all(factorise(mdp.pattern, weight) is not None for weight in weights)

    def cost_to_converge(self, mdp: Mdp, on_turns: float | Flags = 1.0) -> float:
        """About the least cost to add to these turns for the sums to be finite."""
        # Half as much again keeps clear of the edge, where routes wander.
        return 1.5 * float(next(c for c in ADDED_COSTS if self.converges(mdp, c * on_turns)))

    def suited_to(self, mdp: Mdp) -> tuple[Self, list[Finding]]:
        """Add the least cost per link at which the sums over routes are finite."""
        if not (cost := self.cost_to_converge(mdp)):
            return self, []
        text = (
            "Some loops here are so cheap that the model's routes would circle for ever, so "
            "every link was made dearer by {cost:.2f} units of utility."
        )
        return replace(self, added_cost=self.added_cost + cost), [
            caveat("dearer_links", text, cost=cost)
        ]

    def reward(self, mdp: Mdp, routes: Routes) -> Reward:
        """The utility of a step, averaged over the classes."""
        features, values = list(mdp.features.columns), mdp.step_features(routes)
        weights = self.share @ self.coefficients
        if self.link_effect is None or self.turn_effect is None:
            return Reward(features, values, weights)
        made = routes.turns_made(mdp.turns)
        link_effect = carry(self.share @ self.link_effect, mdp.known_link[mdp.turns.target[made]])
        turn_effect = carry(self.share @ self.turn_effect, mdp.known_turn[made])
        values = np.column_stack([values, link_effect, turn_effect])
        return Reward([*features, LINK_EFFECT, TURN_EFFECT], values, np.append(weights, [1, 1]))

    def solved(self, mdp: Mdp, trips: Trips) -> Iterator[tuple[Ints, SolvedMixture]]:
        """The rows of each batch of the trips, and its solution."""
        for context, rows, batch in mdp.batches(trips):
            utilities = [self.utility(mdp, context, latent) for latent in range(len(self.share))]
            yield rows, SolvedMixture(mdp, context, batch, self.share, utilities)
