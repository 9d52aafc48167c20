"""Many drivers moving through the network together, a link at a time."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, ranges, starts_of
from viatrace.jit import kernel
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.neural.context import Atlas, Context, Position
from viatrace.road.choice.neural.guide import Guidance, Guide
from viatrace.road.choice.neural.history import HISTORY_FEATURES, History, Recall
from viatrace.road.choice.neural.precedents import TRAIL
from viatrace.road.choice.neural.steps import Steps
from viatrace.road.routing.routes import Routes, Trips

# A driver gives up after the paper's 120 links, or after three times the shortest route's.
LEAST_HORIZON = 120
HORIZON_FACTOR = 3


class Environment:
    """A process made ready for trips that leave at the given hours, with any model to guide them
    (or one for each fold of the training routes), and any history to recall."""

    def __init__(
        self, mdp: Mdp, hour: Floats, *guides: Logit, history: History | None = None
    ) -> None:
        self.mdp, self.atlas, self.history = mdp, Atlas(mdp), history
        self.guide = Guide(guides, mdp, hour) if guides else None


class Offer(NamedTuple):
    """The turns from which each driver can still arrive. Arrays have an entry per option."""

    steps: Steps
    driver: Ints
    there: Position
    arrives: Flags
    belief: Floats  # (options, classes) ln P of the driver's class, once it has made this turn
    returns: Ints  # how often the driver has stood at this junction before


class Walk:
    """It starts with one driver on each trip that is not already over. A driver may take several
    options, or none, so the routes so far form a tree, whose *marks* each point to the last."""

    def __init__(self, environment: Environment, trips: Trips) -> None:
        self.mdp, self.trips, self.moves = environment.mdp, trips, 0
        self._context = Context(environment.atlas, trips)
        guide = environment.guide
        self._guidance = None if guide is None else Guidance(guide, trips)
        history = environment.history
        self._recall = None if history is None else Recall(history, environment.atlas, trips)
        origins = self._context.origins()
        self.horizon = np.maximum(LEAST_HORIZON, HORIZON_FACTOR * origins.remaining_links)

        self._links, self._before = trips.origin.astype(np.int32), np.full(len(trips), -1)
        self._marks = len(trips)  # the first are the origins
        self._mark = np.flatnonzero(trips.origin != trips.destination)
        self.here = here = origins.take(self._mark)
        width = len(self.mdp.features.columns) + len(HISTORY_FEATURES) * (history is not None)
        no_turn = np.zeros((len(self._mark), width))
        self._row = _side_by_side(no_turn, self._context.describe(here, here, no_turn[:, 0]))
        prior = np.zeros((len(trips), 1)) if self._guidance is None else self._guidance.log_share
        self._belief = prior[self._mark]

    @property
    def drivers(self) -> int:
        return len(self._mark)

    def look(self) -> Offer:
        """What each driver can do next."""
        mdp, here = self.mdp, self.here
        first = mdp.turns.start[here.link]
        exits = mdp.turns.start[here.link + 1] - first
        turn, driver = ranges(first, exits), np.repeat(np.arange(self.drivers), exits)
        there = self._context.after(here.take(driver), mdp.turns.target[turn])
        if len(kept := np.flatnonzero(np.isfinite(there.remaining_km))) < len(turn):
            turn, driver, there = turn[kept], driver[kept], there.take(kept)
        start = starts_of(np.bincount(driver, minlength=self.drivers))

        head = mdp.network.graph.head
        visits = _visits(self._links, self._before, head, self._mark, start, head[there.link])
        columns = [mdp.features.at(turn, self._context.period[there.trip])]
        if self._recall is not None:
            columns.append(self._recall.describe(here, self._trail(), driver, turn, columns[0]))
        revisit = np.minimum(visits[:, 1], 1.0)
        options = _side_by_side(*columns, self._context.describe(here.take(driver), there, revisit))
        guided, belief = self._expect(self._belief[driver], there.trip, turn, start)
        place, link = mdp.known_link[here.link], mdp.known_link[there.link]
        steps = Steps(start, self._row, place, options, link, guided)
        arrives = there.link == self.trips.destination[there.trip]
        return Offer(steps, driver, there, arrives, belief, visits[:, 0])

    def move(self, offer: Offer, taken: Ints, going_on: Flags) -> Ints:
        """Take some options, and return their marks. Those `going_on` are the new drivers."""
        marks = self._marks + np.arange(len(taken))
        self._marks += len(taken)
        if self._marks > len(self._links):
            self._links = np.resize(self._links, 2 * self._marks)
            self._before = np.resize(self._before, 2 * self._marks)
        self._links[marks] = offer.there.link[taken]
        self._before[marks] = self._mark[offer.driver[taken]]
        taken, self._mark = taken[going_on], marks[going_on]
        self.here, self._belief = offer.there.take(taken), offer.belief[taken]
        self._row = offer.steps.options[taken]
        self.moves += 1
        return marks

    def under_way(self, offer: Offer, taken: Ints) -> Flags:
        """Whether each option neither arrives nor reaches its trip's horizon."""
        return ~offer.arrives[taken] & (self.moves + 1 < self.horizon[offer.there.trip[taken]])

    def routes(self, mark: Ints, trips: Trips) -> Routes:
        """The route up to each mark; empty for a mark of -1."""
        return Routes(*_trace(self._links, self._before, mark), trips.hour, trips.about)

    def _trail(self) -> Ints:
        """The link that each driver was on `TRAIL` moves ago, or else its first."""
        mark = self._mark
        for _ in range(min(TRAIL, self.moves)):
            mark = self._before[mark]
        return self._links[mark]

    def _expect(self, belief: Floats, trip: Ints, turn: Ints, start: Ints) -> tuple[Floats, Floats]:
        """A mixture of classes, turn by turn: Bayes' rule carries what the route so far shows."""
        if self._guidance is None:
            return np.zeros(len(turn), np.float32), belief
        joint = belief + self._guidance.log_chances(trip, turn, start)
        most = joint.max(axis=1)
        chance = most + np.log(np.exp(joint - most[:, None]).sum(axis=1))
        return chance.astype(np.float32), joint - chance[:, None]


def _side_by_side(*columns: Floats) -> Floats:
    return np.concatenate(columns, axis=1, dtype=np.float32)


@kernel
def _visits(links: Ints, before: Ints, head: Ints, mark: Ints, start: Ints, ahead: Ints) -> Ints:
    """(options, 2) the driver's earlier visits to this junction, and to the one ahead."""
    visits = np.zeros((len(ahead), 2), np.int64)
    for driver in range(len(mark)):
        past = mark[driver]
        while past >= 0:
            junction = head[links[past]]
            again = past != mark[driver] and junction == head[links[mark[driver]]]
            for option in range(start[driver], start[driver + 1]):
                visits[option, 0] += again
                visits[option, 1] += junction == ahead[option]
            past = before[past]
    return visits


@kernel
def _trace(links: Ints, before: Ints, mark: Ints) -> tuple[Ints, Ints]:
    start = np.zeros(len(mark) + 1, np.int64)
    for route in range(len(mark)):
        end, past = start[route], mark[route]
        while past >= 0:
            end, past = end + 1, before[past]
        start[route + 1] = end
    found = np.empty(start[-1], np.int32)
    for route in range(len(mark)):
        past = mark[route]
        for place in range(start[route + 1] - 1, start[route] - 1, -1):
            found[place], past = links[past], before[past]
    return start, found
