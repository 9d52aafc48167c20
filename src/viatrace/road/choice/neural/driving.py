"""Ways to walk: along given routes, at random under a policy, or in search of the likeliest."""

from collections.abc import Callable, Iterator

import numpy as np

from viatrace.arrays import Floats, Ints, ranges, run_of, runs_and_places, starts_of
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.neural.steps import Steps, Trajectories
from viatrace.road.choice.neural.walk import Environment, Offer, Walk
from viatrace.road.choice.pseudonyms import Keys, scramble
from viatrace.road.choice.runs import best_of
from viatrace.road.link_times.clock import time_of_day
from viatrace.road.routing.routes import Routes, Trips

Policy = Callable[[Steps], Floats]
"""ln P of every option."""

# Routes so far that a search keeps for each trip.
BEAM = 8
DRAWS_AT_ONCE = 20_000  # which bounds the memory of a walk


def retrace(environment: Environment, trips: Trips, routes: Routes) -> Iterator[Trajectories]:
    """Every route's first step, then every second step, and so on. A route may stop short."""
    walk, sizes = Walk(environment, trips), routes.sizes
    while walk.drivers:
        offer = walk.look()
        trip = offer.there.trip
        taken = np.flatnonzero(
            offer.there.link == routes.links[routes.start[trip] + walk.moves + 1]
        )
        yield _record(offer, taken)
        walk.move(offer, taken, walk.moves + 2 < sizes[trip[taken]])


def follow(environment: Environment, routes: Routes, trips: Trips | None = None) -> Trajectories:
    """The steps of some routes, at least one of which has two links."""
    return _by_trip(list(retrace(environment, trips or routes.trips, routes)))


def log_probability(environment: Environment, routes: Routes, policy: Policy) -> Floats:
    total = np.zeros(len(routes))
    for record in retrace(environment, routes.trips, routes):
        total[record.trip] += policy(record.steps)[record.taken]
    return total


def roll_out(
    environment: Environment, trips: Trips, policy: Policy, rng: np.random.Generator
) -> tuple[Trajectories, Routes]:
    """One random route for each trip, with its steps. It may stop short, at the horizon."""
    walk, records, last = Walk(environment, trips), [], np.arange(len(trips))
    while walk.drivers:
        offer = walk.look()
        merit = policy(offer.steps) + rng.gumbel(size=len(offer.driver))
        taken = best_of(merit, offer.steps.start)
        records.append(_record(offer, taken))
        last[offer.there.trip[taken]] = walk.move(offer, taken, walk.under_way(offer, taken))
    return _by_trip(records), walk.routes(last, trips)


def draw(environment: Environment, trips: Trips, policy: Policy, trip: Ints, key: Keys) -> Routes:
    """A random route on each `trip`, empty if it does not arrive.

    A draw's luck at a turn depends on its key and the turn alone. So the same key gives the same
    route before and after a closure, unless the closure changes the driver's mind.
    """
    walk, names = Walk(environment, trips), link_names(environment.mdp.known_link)
    moving = (trips.origin != trips.destination)[trip]
    last, draws = np.where(moving, -1, trip), np.flatnonzero(moving)
    driver = np.searchsorted(walk.here.trip, trip[draws])  # draws that agree so far share one
    while walk.drivers:
        offer = walk.look()
        first, sizes = offer.steps.start[driver], np.diff(offer.steps.start)[driver]
        option = ranges(first, sizes)
        turn = scramble(names[walk.here.link][offer.driver], names[offer.there.link], offer.returns)
        noise = _gumbel(scramble(np.repeat(key[draws], sizes), turn[option]))
        best = best_of(policy(offer.steps)[option] + noise, starts_of(sizes))
        taken, which = np.unique(option[best], return_inverse=True)
        going_on, arrives = walk.under_way(offer, taken), offer.arrives[taken][which]
        last[draws[arrives]] = walk.move(offer, taken, going_on)[which[arrives]]
        draws, driver = draws[going_on[which]], (np.cumsum(going_on) - 1)[which[going_on[which]]]
    return walk.routes(last, trips.take(trip))


def draw_many(
    environment: Environment, trips: Trips, policy: Policy, draws: Ints, key: Keys
) -> Routes:
    """So many routes for each trip, trip after trip."""
    first, drawn = starts_of(draws), []
    lot = first[:-1] // DRAWS_AT_ONCE
    for rows in (np.flatnonzero(lot == number) for number in np.unique(lot)):
        trip, keys = run_of(starts_of(draws[rows])), key[first[rows[0]] : first[rows[-1] + 1]]
        drawn.append(draw(environment, trips.take(rows), policy, trip, keys))
    return Routes.join(drawn)


def draw_keys(mdp: Mdp, trips: Trips, draws: Ints) -> Keys:
    """A key for each draw, from its trip's ends and hour alone."""
    names = link_names(mdp.known_link)
    key = scramble(names[trips.origin], names[trips.destination], 3600 * time_of_day(trips.hour))
    trip, draw = runs_and_places(draws)
    return scramble(key[trip], draw)


def improve(environment: Environment, known: Routes, policy: Policy) -> Routes:
    """The likeliest route that a beam search finds for each trip, if it beats the known one."""
    trips, best = known.trips, log_probability(environment, known, policy)
    walk, last = Walk(environment, trips), np.full(len(trips), -1)
    so_far = np.zeros(walk.drivers)
    while walk.drivers:
        offer = walk.look()
        trip, merit = offer.there.trip, so_far[offer.driver] + policy(offer.steps)
        # A route only gets less likely as it goes on, so one already behind cannot win.
        taken = np.flatnonzero(merit > best[trip])
        taken = taken[np.lexsort((-merit[taken], trip[taken]))]
        place = trip[taken] << 32 | offer.there.link[taken]
        taken = taken[np.sort(np.unique(place, return_index=True)[1])]
        arrives = offer.arrives[taken]
        rank = np.arange(len(taken)) - np.searchsorted(trip[taken], trip[taken])
        going_on = walk.under_way(offer, taken) & (rank < BEAM)
        ended = taken[arrives]
        last[trip[ended]] = walk.move(offer, taken, going_on)[arrives]
        best[trip[ended]], so_far = merit[ended], merit[taken[going_on]]
    both = Routes.join([known, walk.routes(last, trips)])
    return both.take(np.arange(len(trips)) + len(trips) * (last >= 0))


def link_names(known_link: Ints) -> Ints:
    """A number for each link that stays the same when the map is edited."""
    return np.where(known_link >= 0, known_link, -1 - np.arange(len(known_link)))


def _gumbel(bits: Keys) -> Floats:
    return -np.log(-np.log(((bits >> np.uint64(12)) + 0.5) / 2**52))


def _record(offer: Offer, taken: Ints) -> Trajectories:
    action = taken - offer.steps.start[:-1]
    return Trajectories(offer.steps, offer.there.trip[taken], action, offer.arrives[taken])


def _by_trip(records: list[Trajectories]) -> Trajectories:
    whole = Trajectories.join(records)
    return whole.take(np.argsort(whole.trip, kind="stable"))
