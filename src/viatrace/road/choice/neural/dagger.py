"""Dataset aggregation (Ross, Gordon and Bagnell, 2011), with a recursive logit as the teacher."""

import numpy as np
import torch

from viatrace.road.choice.models.rlogit import RecursiveLogit
from viatrace.road.choice.neural.bc import Bc
from viatrace.road.choice.neural.cloning import Cloning, descend
from viatrace.road.choice.neural.driving import follow, roll_out
from viatrace.road.choice.neural.model import CLONING_SETTINGS, PolicyModel, tunable
from viatrace.road.choice.neural.steps import Trajectories
from viatrace.road.routing.routes import Routes, Trips
from viatrace.road.routing.shortest import can_arrive

# Trips that the learner drives in each iteration. The teacher is less exact than real drivers, so
# it should outweigh a hundred of their routes, but not ten thousand.
NEW_TRIPS = 4


class Aggregation(Cloning):
    """The learner drives, the teacher says what it would have done at every link reached, and
    those steps join the observed ones for good."""

    teacher = RecursiveLogit

    def iterate(self, rng: np.random.Generator) -> dict[str, float]:
        self._drive(rng)
        routes, driven = self.some_routes(rng), self.memory["driven"]
        share = len(routes) / len(self.routes)
        rows = rng.permutation(len(driven))[: int(np.ceil(share * len(driven)))]
        some = [driven[row] for row in rows]
        observed, visited = follow(self.environment, routes), self._recall(some)
        wanted = np.zeros(len(observed.steps.guided), np.float32)
        wanted[observed.taken] = 1
        both = Trajectories.join([observed, visited]).steps
        # The learner does not read `guided`, so it can carry each option's target probability.
        both = both._replace(guided=np.append(wanted, np.exp(visited.steps.guided)))
        losses = []
        for rows in self.batches(len(both.here), rng):
            batch = self.with_dropout(both.take(rows), rng)
            loss = -batch.guided @ self.generator(batch) / len(rows)
            losses.append(descend(self.optimiser, loss))
        return {"loss": float(torch.stack(losses).mean())}

    def _drive(self, rng: np.random.Generator) -> None:
        """From one observed trip's origin to another's destination, where there is a way."""
        one, other = (
            self.routes.take(rows).trips
            for rows in rng.integers(len(self.routes), size=(2, NEW_TRIPS))
        )
        trips = Trips(one.origin, other.destination, one.hour)
        able = can_arrive(self.environment.mdp.turns, trips) & (trips.origin != trips.destination)
        trips = Trips(one.origin, np.where(able, other.destination, one.destination), one.hour)
        _, routes = roll_out(self.environment, trips, self.policy, rng)
        rows = routes.lists().to_list(), trips.destination.tolist(), trips.hour.tolist()
        self.memory.setdefault("driven", []).extend(zip(*rows, strict=True))

    def _recall(self, driven: list[tuple[list[int], int, float]]) -> Trajectories:
        links, destination, hour = zip(*driven, strict=True)
        routes = Routes.from_lists(links, np.array(hour))
        trips = Trips(routes.trips.origin, np.array(destination), routes.hour)
        return follow(self.environment, routes, trips)


class Dagger(PolicyModel):
    algorithm = Aggregation
    default, paper = Bc.default, Bc.paper
    tunable = tunable(*CLONING_SETTINGS)
