"""What riders have still to do, as stages that journeys share.

A stage is a ride and all that follows it. Riders who are bound the same way from a platform are
alike whatever their origin, so work grows with stages times trains, and not with journeys.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, starts_of, totals
from viatrace.rail.timetable.routes import ACCESS, RouteSet, hours_lacking

# A route with less than this share of its pair's riders, in every hour, is left out.
MIN_SHARE = 0.03
# What is left of a route's share if one of its rides has no train in this hour, or in the next.
NOT_RUNNING = 1e-4


class Stages(NamedTuple):
    """The first stages are routes' first legs, or heads. A lane is a track's heads, or its rest."""

    lane_start: Ints  # by track for heads, then by track again for later stages
    ride: Ints  # by stage
    walk: Ints  # by stage: the walk after its ride
    following: Ints  # by stage: the next one, or -1
    route: Ints  # by head
    pair: Ints  # by head
    entrance: Ints  # by head
    share: Floats  # [hour as in `Rides.hours`, head]: of its pair's riders
    pair_start: Ints  # by pair: its span in `heads`
    heads: Ints
    origin_start: Ints  # by station: its span of entrances, the walks from its gates to a track
    entrance_walk: Ints
    entrance_track: Ints


def lay_stages(routes: RouteSet, share: Floats, stations: int) -> Stages:
    """The stages of the routes that riders take, given each one's `share`."""
    chains, rides = routes.chains, routes.rides
    route = np.flatnonzero(_most(routes, share) >= MIN_SHARE)
    first, legs = chains.leg_start[route], routes.legs[route]
    # From the last legs backward, so that equal endings get one number.
    walk, following, parts = chains.exit_walk[route], np.full(len(route), -1), []
    count = 0
    for left in range(1, legs.max(initial=0)):
        more = np.flatnonzero(legs > left)
        leg = first[more] + legs[more] - left
        ends = pl.DataFrame([chains.ride[leg], walk[more], following[more]])
        number = ends.select(pl.struct(pl.all()).rank("dense")).to_numpy()[:, 0] - 1
        parts.append(ends[np.unique(number, return_index=True)[1]].to_numpy())
        walk[more], following[more] = chains.walk[leg], count + number
        count += len(parts[-1])
    table = np.vstack([np.stack([chains.ride[first], walk, following], axis=1), *parts])
    tracks = len(rides.start) - 1
    lane = rides.board[table[:, 0]] + tracks * (np.arange(len(table)) >= len(route))
    order = np.lexsort((table[:, 1], table[:, 0], lane))
    place = np.argsort(order)
    ride, walk, following = np.ascontiguousarray(table[order].T, np.int32)
    following = np.where(following < 0, -1, place.take(following + len(route), mode="clip"))

    walks = routes.walks.with_row_index("walk").filter(kind=ACCESS)  # in order of station
    head, pair = order[: len(route)], routes.pair[route]
    entrance = np.searchsorted(walks["walk"].to_numpy(), chains.walk[first[head]])
    hourly = np.empty((24, len(route)), np.float32)
    hours = routes.hours[route]
    for hour in range(24):
        hourly[hour] = _in_hour(hours, pair, share[route], hour)[head]
    return Stages(
        starts_of(np.bincount(lane, minlength=2 * tracks)),
        ride,
        walk,
        following.astype(np.int32),
        route[head],
        pair[head],
        entrance.astype(np.int32),
        hourly,
        starts_of(np.bincount(pair, minlength=stations**2)),
        place[: len(route)],
        starts_of(np.bincount(walks["start"].to_numpy(), minlength=stations)),
        *(walks[name].to_numpy().astype(np.int64) for name in ("walk", "end")),
    )


def _in_hour(hours: Ints, pair: Ints, share: Floats, hour: int) -> Floats:
    """Shares among the routes that are running."""
    weight = share * (NOT_RUNNING ** np.arange(3))[hours_lacking(hours, hour)]
    return weight / totals(pair, weight)[pair]


def _most(routes: RouteSet, share: Floats) -> Floats:
    """By route: its highest share in any hour."""
    most, hours, pair = np.zeros(len(share)), routes.hours, routes.pair
    for hour in range(24):
        np.maximum(most, _in_hour(hours, pair, share, hour), out=most)
    return most
