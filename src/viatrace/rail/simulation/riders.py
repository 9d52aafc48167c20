"""Who travels in a simulation: their stations, times, types, routes and walks."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of
from viatrace.errors import InputError, require_choice, require_within
from viatrace.io.tables import Column, Schema, Source, read_table
from viatrace.rail.simulation.cards import make_tours
from viatrace.rail.simulation.town import Town, mixed, uniform
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.routes import TRANSFER, RouteSet, hours_lacking
from viatrace.settings import Settings

WalkShape = Literal["lognormal", "gamma", "two-exits"]
Queue = Literal["orderly", "mingled"]
# Each peak's hour, deviation in hours, and riders an hour relative to the middle of the day.
PEAKS = ((8.1, 0.65, 4.0), (17.9, 0.9, 3.0))
FIRST_HOUR, LAST_HOUR = 5.5, 23.0
# From this hour, journeys follow the evening's demand.
HOMEWARD_HOUR = 13
# Deviations in log time: between riders, and by chance.
PACE_SPREAD, WALK_SPREAD = 0.15, 0.2
# A far exit takes this much longer, and this share of riders use it.
FAR_EXIT, FAR_SHARE = 1.9, 0.35
LINGER_SHARE, LINGER_S = 0.01, 300.0
# The share of riders who wait for their usual line where several share the rails.
PICKY_SHARE = 0.2
# Riders judge a route's cost with an error of this scale.
PERCEPTION_S = 150.0
# Added to a route's cost for each hour without its trains.
NOT_RUNNING_S = 1e5
WALK_FACTORS = (0.2, 5)

FARE_CLASSES = Schema(
    "fare classes",
    [Column("fare_class", "id"), Column("share", "number"), Column("walk_factor", "number")],
)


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


class Day(NamedTuple):
    number: int
    midnight_s: float
    first_s: float  # of entry
    last_s: float
    shift_h: float = 0.0  # of its peaks
    size: float = 1.0  # a factor on its number of riders

    def profile(self) -> tuple[Floats, Floats]:
        """Times through the day, and the share of its riders who have entered by each."""
        times_s = np.linspace(self.first_s, self.last_s, 1_000)
        hour = (times_s - self.midnight_s) / HOUR_S - self.shift_h
        peaks = (size * np.exp(-(((hour - at) / width) ** 2) / 2) for at, width, size in PEAKS)
        rate = sum(peaks, np.ones(len(hour)))
        below = np.cumsum(rate) - rate[0]
        return times_s, below / below[-1]


class Crowd(NamedTuple):
    """One day's riders."""

    pair: Ints  # by rider
    card: Ints
    fare_class: Ints
    picky: Flags
    tap_in_s: Floats
    egress_s: Floats
    leg_start: Ints
    leg: Ints  # by leg: its number in the routes' chains
    walk_s: Floats  # by leg


def read_fare_classes(source: Source, settings: Settings) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Each `fare_class` with its `share` and `walk_factor`, and the files that they came from."""
    table = read_table(source, FARE_CLASSES, settings)
    least, most = WALK_FACTORS
    named = pl.col("fare_class").is_not_null() & pl.col("fare_class").is_first_distinct()
    rules = {
        "each row needs a fare_class of its own.": named,
        "share must be above 0.": pl.col("share") > 0,
        f"walk_factor must be from {least} to {most}: 1.3 takes 30% longer over every walk.": (
            pl.col("walk_factor").is_between(least, most)
        ),
    }
    for cause, holds in rules.items():
        if (bad := table.frame.filter(~holds.fill_null(False))).height:
            raise table.error(bad["row"][0], cause)
    if table.frame.is_empty():
        raise InputError(f"{table.name}: has no rows. Give one for each fare class.")
    return table.frame.with_columns(pl.col("share") / pl.col("share").sum()), table.files


def draw_crowd(
    routes: RouteSet,
    town: Town,
    behaviour: Behaviour,
    classes: pl.DataFrame | None,
    count: int,
    day: Day,
    seed: int,
) -> Crowd:
    """A rider's draws depend on the seed, the day and their number, whatever route others take."""
    rng = np.random.default_rng([seed, day.number])
    times_s, below = day.profile()
    tap_in_s = np.floor(np.interp(np.sort(rng.random(count)), below, times_s))
    morning, evening = (
        rng.choice(demand.size, count, p=demand.ravel() / demand.sum()) for demand in town.demands()
    )
    early = tap_in_s - day.midnight_s < HOMEWARD_HOUR * HOUR_S
    pair, card = np.where(early, morning, evening), np.full(count, -1)
    pace, picky = rng.lognormal(0, PACE_SPREAD, count), rng.random(count) < PICKY_SHARE
    fare_class, chance = np.zeros(count, np.int64), rng.random(count)
    if not np.isnan(town.returning):
        from scipy.special import ndtri

        pair, card = make_tours(town, tap_in_s, pair, early, day.number, rng)
        pace[:] = np.exp(PACE_SPREAD * ndtri(uniform(town.key, card, 1)))
        chance[:] = uniform(town.key, card, 2)
    if classes is not None:
        fare_class = np.searchsorted(classes["share"].cum_sum().to_numpy()[:-1], chance)
        pace *= classes["walk_factor"].to_numpy()[fare_class]

    chains = routes.chains
    sizes = np.diff(chains.pair_start)[pair]
    start, options = starts_of(sizes), ranges(chains.pair_start[pair], sizes)
    rider = run_of(start)
    walking_s = np.add.reduceat(town.walk_s[chains.walk], chains.leg_start[:-1])
    whim = uniform(mixed(seed, day.number, np.arange(count))[rider], town.route_key[options])
    cost_s = (routes.cost_s + walking_s)[options] + PERCEPTION_S * np.log(-np.log(whim))
    # Nobody sets out on a route that is not running in this hour or the next, if another is.
    hour = (tap_in_s // HOUR_S).astype(np.int64)[rider]
    cost_s += NOT_RUNNING_S * hours_lacking(routes.hours[options], hour)
    best = np.flatnonzero(cost_s == np.minimum.reduceat(cost_s, start[:-1])[rider])
    route = options[best[np.searchsorted(best, start[:-1])]]

    kind = routes.walks["kind"].to_numpy()

    def walked(walk: Ints, riders: Ints) -> Floats:
        factor, far, linger_s = (draws[riders] for draws in _walk_luck(behaviour, count, rng))
        factor *= np.where(kind[walk] == TRANSFER, 1.0, far)
        return pace[riders] * (town.walk_s[walk] * factor + linger_s)

    egress_s = np.ceil(walked(chains.exit_walk[route], np.arange(count)))
    sizes = routes.legs[route]
    leg_start, leg = starts_of(sizes), ranges(chains.leg_start[route], sizes)
    walk_s = np.empty(len(leg))
    for number in range(sizes.max()):
        riders = np.flatnonzero(sizes > number)
        legs = leg_start[riders] + number
        walk_s[legs] = walked(chains.walk[leg[legs]], riders)
    return Crowd(pair, card, fare_class, picky, tap_in_s, egress_s, leg_start, leg, walk_s)


def _walk_luck(
    behaviour: Behaviour, count: int, rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    """For one walk of each rider: its factor by chance, that of a far exit, and time lingered."""
    if behaviour.walks == "gamma":  # wider, and with many more quick walkers
        factor = rng.gamma(8, 1 / 8, count)
    else:
        factor = rng.lognormal(0, WALK_SPREAD, count)
    far = (rng.random(count) < FAR_SHARE) & (behaviour.walks == "two-exits")
    linger_s = (rng.random(count) < LINGER_SHARE) * rng.exponential(LINGER_S, count)
    return factor, np.where(far, FAR_EXIT, 1.0), linger_s
