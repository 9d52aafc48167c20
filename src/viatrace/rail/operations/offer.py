"""The route that each journey takes on a timetable: its own, unless that is gone or much worse."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of, totals
from viatrace.jit import kernel
from viatrace.rail.inference.network.shares import route_features
from viatrace.rail.names import numbered
from viatrace.rail.operations.boarding import PATIENCE_S
from viatrace.rail.operations.travellers import RIDE, RiderDay
from viatrace.rail.operations.walking import WalkLengths, usual_walks
from viatrace.rail.timetable.arrays import Service, Timetable, alighting, first_leaving
from viatrace.rail.timetable.rides import Rides, find_rides
from viatrace.rail.timetable.routes import ACCESS, EGRESS, TRANSFER, find_routes
from viatrace.settings import Settings

# A route is much worse if its usual waits and rides are longer by the first, or if the rider's own
# trains would arrive later by the second. Less than that is the luck of a missed connection.
WORSE_USUALLY_S, WORSE_TODAY_S = 300, 900
# Riders who choose count what a route's trains lose at their hour, beyond this much luck.
LUCK_S = 300
# Riders who weigh up their routes at once. Each has up to twenty.
CHOOSERS = 50_000


class Intentions(NamedTuple):
    """By journey and leg, on one timetable. Every journey has a leg, which may lead nowhere."""

    leg_start: Ints  # by journey
    track: Ints  # by leg; -1 if no train goes that way
    target: Ints
    line: Ints
    source: Ints  # the journey's own leg, whose rider walks this one as briskly
    walks: WalkLengths
    exit_centre: Floats  # by journey: of the usual walk out, in log seconds
    cost_s: Floats  # by journey: its usual waits and rides
    rerouted: Flags  # by journey


def own_routes(day: RiderDay, timetable: Timetable, walks: pl.DataFrame | Intentions) -> Intentions:
    """The journeys' own rides, found by their stations: on the same line, if that still runs.

    `walks` are a result's table of them, or these routes on other trains.
    """
    rides, legs = find_rides(timetable), day.legs
    ride = _find_own(day.rides, timetable, rides)[legs["ride"].to_numpy()]
    track, target, line, cost_s = (
        np.insert(values, len(values), -1)[ride]
        for values in (
            rides.board,
            rides.alight,
            timetable.service.line[rides.example],
            rides.ride_s + rides.wait_s,
        )
    )
    journey = legs["journey"].to_numpy()
    if isinstance(walks, Intentions):
        return walks._replace(track=track, target=target, line=line, cost_s=totals(journey, cost_s))
    leg_start = starts_of(np.bincount(journey))
    origin, destination = (each.clip(0) for each in _ends(day.journeys, timetable))
    kind, start = np.full(len(ride), TRANSFER), np.roll(target, 1)
    kind[leg_start[:-1]], start[leg_start[:-1]] = ACCESS, origin

    def lengths(kind: Ints | int, start: Ints, end: Ints) -> WalkLengths:
        every = pl.DataFrame({"kind": kind, "start": start.clip(0), "end": end.clip(0)})
        distinct = every.unique().with_row_index()
        index = every.join(distinct, every.columns, "left", maintain_order="left")["index"]
        return WalkLengths._make(
            v[index.to_numpy()] for v in usual_walks(walks, timetable, distinct)
        )

    return Intentions(
        leg_start,
        track,
        target,
        line,
        np.arange(len(ride)),
        lengths(kind, start, track),
        lengths(EGRESS, target[leg_start[1:] - 1], destination).centre,
        totals(journey, cost_s),
        np.zeros(day.journeys.height, bool),
    )


def _find_own(meant: pl.DataFrame, timetable: Timetable, rides: Rides) -> Ints:
    """By named ride: its number, or -1. Of two ways round a ring, the one about as long."""
    named = timetable.describe_rides(rides.example, rides.example + rides.calls).select(
        *RIDE[:2], ride=pl.int_range(pl.len()), track=rides.board, s=rides.ride_s
    )
    lines = timetable.platforms.select("track", "line", runs=True).unique()
    best = (
        meant.join(named.cast({"track": pl.Int32}), RIDE[:2])
        .join(lines, ["track", "line"], "left")
        .sort(pl.col("runs").is_null(), (pl.col("s") - 60 * pl.col("minutes")).abs(), "ride")
        .unique(meant.columns, keep="first")
        .select(*meant.columns, "ride")
    )
    return (
        meant.join(best, meant.columns, "left", maintain_order="left")["ride"]
        .fill_null(-1)
        .to_numpy()
    )


def _ends(journeys: pl.DataFrame, timetable: Timetable) -> tuple[Ints, Ints]:
    """The numbers of the journeys' two stations, or -1."""
    ends = (numbered(end, timetable.station_numbers) for end in ("origin", "destination"))
    origin, destination = journeys.select(ends).fill_null(-1).cast(pl.Int64)
    return origin.to_numpy(), destination.to_numpy()


def unhindered_s(timetable: Timetable, meant: Intentions, tap_in_s: Floats) -> Floats:
    """By journey: the time to its last train's arrival, were no train full; or infinity."""
    arrival_s = np.array(tap_in_s)
    track, target = (each.astype(np.int64) for each in (meant.track, meant.target))
    walk_s = np.exp(meant.walks.centre)
    _take_first_trains(timetable.service, meant.leg_start, track, target, walk_s, arrival_s)
    return arrival_s - tap_in_s


@kernel
def _take_first_trains(
    service: Service, leg_start: Ints, track: Ints, target: Ints, walk_s: Floats, time_s: Floats
) -> None:
    for journey in range(len(time_s)):
        for leg in range(leg_start[journey], leg_start[journey + 1]):
            there_s, time_s[journey] = time_s[journey] + walk_s[leg], np.inf
            if track[leg] < 0:
                break
            first = first_leaving(service, track[leg], there_s)
            for place in range(first, service.track_start[track[leg] + 1]):
                if service.leaving_s[place] > min(there_s + PATIENCE_S, time_s[journey]):
                    break
                alight = alighting(service, service.leaving[place], target[leg])
                if alight >= 0:
                    time_s[journey] = min(time_s[journey], service.arrival_s[alight])


def choose_again(
    day: RiderDay,
    timetable: Timetable,
    own: Intentions,
    choosers: Ints,
    luck: Floats,
    walks: pl.DataFrame,
    coefficients: Floats,
) -> Intentions:
    """Some journeys take a route by the learned logit, among those that are running at their hour.

    `luck` is a uniform draw for each journey. One with no such route keeps its own.
    """
    origin, destination = (end[choosers] for end in _ends(day.journeys, timetable))
    served = (origin >= 0) & (destination >= 0)
    choosers, pair = choosers[served], (origin * timetable.stations.height + destination)[served]
    if not len(pair):
        return own
    routes = find_routes(timetable.without_gates(), np.unique(pair), Settings(workers=1))
    if not len(routes.cost_s):
        return own
    chains, rides = routes.chains, routes.rides
    usual = usual_walks(walks, timetable, routes.walks)
    typical_s, route = np.exp(usual.centre), run_of(chains.leg_start)
    utility = route_features(routes, typical_s) @ coefficients
    on_trains_s = totals(route, (rides.ride_s + rides.wait_s)[chains.ride])
    expected_s = on_trains_s + totals(route, typical_s[chains.walk])

    def on(route: Ints, journey: Ints) -> Intentions:
        sizes = routes.legs[route]
        leg = ranges(chains.leg_start[route], sizes)
        ride, last = chains.ride[leg], np.repeat(own.leg_start[journey + 1] - 1, sizes)
        return Intentions(
            starts_of(sizes),
            rides.board[ride],
            rides.alight[ride],
            timetable.service.line[rides.example[ride]],
            np.minimum(ranges(own.leg_start[journey], sizes), last),
            WalkLengths._make(values[chains.walk[leg]] for values in usual),
            usual.centre[chains.exit_walk[route]],
            on_trains_s[route],
            np.ones(len(route), bool),
        )

    tap_in_s, picks = day.journeys["tap_in"].to_numpy(), []
    for first in range(0, len(pair), CHOOSERS):
        pairs = pair[first : first + CHOOSERS]
        sizes = np.diff(chains.pair_start)[pairs]
        route = ranges(chains.pair_start[pairs], sizes)
        journey = np.repeat(choosers[first : first + CHOOSERS], sizes)
        lost_s = unhindered_s(timetable, on(route, journey), tap_in_s[journey]) - expected_s[route]
        options = pl.DataFrame({"journey": journey, "route": route, "luck": luck[journey]})
        worth = utility[route] - abs(coefficients[0]) * (lost_s - LUCK_S).clip(0, 1e9) / 60
        options = options.with_columns(worth=worth).filter(np.isfinite(lost_s))
        odds = (pl.col("worth") - pl.col("worth").max()).exp()
        taken = pl.col("route").filter(odds.cum_sum() >= pl.col("luck") * odds.sum()).first()
        picks.append(options.group_by("journey", maintain_order=True).agg(taken).drop_nulls())
    journey, route = (column.to_numpy() for column in pl.concat(picks))
    return _replaced(own, journey, on(route, journey))


def _replaced(own: Intentions, journeys: Ints, new: Intentions) -> Intentions:
    """With `new` for some of the journeys, which may turn out to be their own routes again."""
    count = len(own.rerouted)
    row = np.arange(count)
    row[journeys] = count + np.arange(len(journeys))
    first = np.concatenate([own.leg_start[:-1], own.leg_start[-1] + new.leg_start])
    sizes = np.diff(first)[row]
    leg = ranges(first[row], sizes)

    def merged(name: str, index: Ints) -> Ints:
        return np.concatenate([getattr(own, name), getattr(new, name)])[index]

    source, track, target = (merged(name, leg) for name in ("source", "track", "target"))
    leg_start = starts_of(sizes)
    moved = (track != own.track[source]) | (target != own.target[source])
    return Intentions(
        leg_start,
        track,
        target,
        merged("line", leg),
        source,
        WalkLengths._make(
            np.concatenate(both)[leg] for both in zip(own.walks, new.walks, strict=True)
        ),
        np.concatenate([own.exit_centre, new.exit_centre])[row],
        np.concatenate([own.cost_s, new.cost_s])[row],
        np.logical_or.reduceat(moved, leg_start[:-1]),
    )
