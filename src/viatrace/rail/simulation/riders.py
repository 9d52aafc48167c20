"""Who travels in a simulation: their stations, times, routes and walks."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np

from viatrace.arrays import Floats, Ints, ranges, starts_of
from viatrace.errors import require_choice, require_within
from viatrace.rail.operations.boarding import Legs
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.routes import TRANSFER, RouteSet

WalkShape = Literal["lognormal", "gamma", "two-exits"]
Queue = Literal["orderly", "mingled"]
# Each peak's hour, deviation in hours, and riders an hour relative to the middle of the day.
PEAKS = ((8.1, 0.65, 4.0), (17.9, 0.9, 3.0))
FIRST_HOUR, LAST_HOUR = 5.5, 23.0
# Journeys grow rarer by a factor of e with every so many seconds of cost.
DECAY_S = 1_800
# Deviations in log time: between stations, between platforms, between riders, and by chance.
STATION_SPREAD, PLATFORM_SPREAD, PACE_SPREAD, WALK_SPREAD = 0.3, 0.15, 0.15, 0.2
# A far exit takes this much longer, and this share of riders use it.
FAR_EXIT, FAR_SHARE = 1.9, 0.35
LINGER_SHARE, LINGER_S = 0.01, 300.0
# The share of riders who wait for their usual line where several share the rails.
PICKY_SHARE = 0.2
# Riders judge a route's cost with an error of this scale.
PERCEPTION_S = 150.0


@dataclass(frozen=True)
class Behaviour:
    """How simulated riders walk and queue."""

    access_s: float = 80.0
    """The typical walk from gate to platform. A transfer is half as long again."""
    egress_s: float = 70.0
    walks: WalkShape = "lognormal"
    queue: Queue = "orderly"

    def __post_init__(self) -> None:
        require_choice("walks", self.walks, get_args(WalkShape))
        require_choice("queue", self.queue, get_args(Queue))
        for name in ("access_s", "egress_s"):
            require_within(name, getattr(self, name), 0.1, 900)


class Town(NamedTuple):
    """What stays the same from day to day."""

    demand: Floats  # [origin, destination], in the morning
    walk_s: Floats  # by walk: its median


class Riders(NamedTuple):
    pair: Ints
    tap_in_s: Floats
    egress_s: Floats
    leg_start: Ints
    legs: Legs


def settle_town(
    timetable: Timetable, routes: RouteSet, behaviour: Behaviour, rng: np.random.Generator
) -> Town:
    """Homes everywhere, and jobs where the rest of the network is near."""
    count, chains = timetable.stations.height, routes.chains
    served = np.diff(chains.pair_start) > 0
    nearness = np.zeros((count, count))
    nearness[served.reshape(count, count)] = np.exp(
        -routes.cost_s[chains.pair_start[:-1][served]] / DECAY_S
    )
    homes, jobs = rng.lognormal(0, 0.5, (2, count))
    jobs *= (nearness.sum(axis=0) / max(nearness.sum(axis=0).max(), 1e-9)) ** 4

    walks = routes.walks
    kind = walks["kind"].to_numpy()
    typical_s = np.array([behaviour.access_s, 1.5 * behaviour.access_s, behaviour.egress_s])[kind]
    depth = rng.normal(0, STATION_SPREAD, count)[walks["start_station"].to_numpy()]
    walk_s = typical_s * np.exp(depth + rng.normal(0, PLATFORM_SPREAD, len(kind)))
    linked = (walks["start_station"] != walks["end_station"]).to_numpy()
    link_s = walks["walk_s"].fill_null(180).clip(30).to_numpy()
    walk_s = np.where(linked, link_s + walk_s * (kind != TRANSFER), walk_s)
    return Town(homes[:, None] * jobs * nearness, walk_s)


def draw_riders(
    timetable: Timetable,
    routes: RouteSet,
    town: Town,
    behaviour: Behaviour,
    count: int,
    day: tuple[float, float, float],
    rng: np.random.Generator,
) -> Riders:
    """One day's riders. `day` is its midnight, and the first and last time of entry."""
    midnight_s, first_s, last_s = day
    times_s = np.linspace(first_s, last_s, 1_000)
    hour = (times_s - midnight_s) / HOUR_S
    rate = 1 + sum(size * np.exp(-(((hour - at) / width) ** 2) / 2) for at, width, size in PEAKS)
    below = np.cumsum(rate) - rate[0]  # type: ignore[index]
    tap_in_s = np.floor(np.interp(np.sort(rng.random(count)) * below[-1], below, times_s))
    morning, evening = (
        rng.choice(demand.size, count, p=demand.ravel() / demand.sum())
        for demand in (town.demand, town.demand.T * (town.demand > 0) + 1e-9 * town.demand)
    )
    pair = np.where(tap_in_s - midnight_s < 13 * HOUR_S, morning, evening)

    chains = routes.chains
    sizes = np.diff(chains.pair_start)[pair]
    options, rider = ranges(chains.pair_start[pair], sizes), np.repeat(np.arange(count), sizes)
    walking_s = np.add.reduceat(town.walk_s[chains.walk], chains.leg_start[:-1])
    cost_s = (routes.cost_s + walking_s)[options] - rng.gumbel(0, PERCEPTION_S, len(options))
    route = options[np.lexsort((cost_s, rider))[starts_of(sizes)[:-1]]]

    sizes = routes.legs[route]
    leg_start, leg = starts_of(sizes), ranges(chains.leg_start[route], sizes)
    pace = rng.lognormal(0, PACE_SPREAD, count)
    kind = routes.walks["kind"].to_numpy()
    walk_s = np.repeat(pace, sizes) * _walk(town.walk_s, kind, chains.walk[leg], behaviour, rng)
    egress_s = pace * _walk(town.walk_s, kind, chains.exit_walk[route], behaviour, rng)
    ride = chains.ride[leg]
    picky = np.repeat(rng.random(count) < PICKY_SHARE, sizes)
    last, there_s = np.zeros(len(leg), bool), np.zeros(len(leg))
    last[leg_start[1:] - 1] = True
    there_s[leg_start[:-1]] = tap_in_s + walk_s[leg_start[:-1]]
    legs = Legs(
        routes.rides.board[ride],
        routes.rides.alight[ride],
        np.where(picky, timetable.service.line[routes.rides.example[ride]], -1),
        walk_s,
        last,
        there_s,
        *np.full((4, len(leg)), [[-1], [-1], [0], [-1]], np.int64),
    )
    return Riders(pair, tap_in_s, np.ceil(egress_s), leg_start, legs)


def _walk(
    median_s: Floats, kind: Ints, walk: Ints, behaviour: Behaviour, rng: np.random.Generator
) -> Floats:
    size = len(walk)
    if behaviour.walks == "gamma":  # wider, and with many more quick walkers
        factor = rng.gamma(8, 1 / 8, size)
    else:
        factor = rng.lognormal(0, WALK_SPREAD, size)
    if behaviour.walks == "two-exits":
        far = (kind[walk] != TRANSFER) & (rng.random(size) < FAR_SHARE)
        factor *= np.where(far, FAR_EXIT, 1.0)
    return median_s[walk] * factor + (rng.random(size) < LINGER_SHARE) * rng.exponential(
        LINGER_S, size
    )
