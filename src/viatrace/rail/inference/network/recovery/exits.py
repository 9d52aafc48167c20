"""One day's exits by the platform that they came from, with no train times used.

Riders become ready to alight at a smooth rate. A train takes those of the gap before it, and sends
them through the gates in a surge with the shape of the walk out. A rider's `ratio` is the density
of exits that such surges give at their exit time, over the smooth rate: 1 says nothing for trains.
"""

from math import isqrt
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Ints, starts_of, totals
from viatrace.jit import kernel
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.times import HOUR_S, period_of
from viatrace.rail.timetable.rides import Rides
from viatrace.rail.timetable.routes import Chains

# The grid of surges and of trains' times, and how long a surge can start before its train.
TICK_S, EARLY_S = 6.0, 180.0
# The chance of an exit that no train explains: a lingerer, or a rider who came another way.
STRAY = 0.04
# A journey counts on its likeliest last rides, and not on any with less than this of its share.
LAST_RIDES, MIN_SHARE = 3, 0.08
# The weight of each of its rarer ones. At some hours they are the usual way.
RARE_WEIGHT = 0.5
# Rides are taken to be on offer, or not, by spells of this length.
SPELL_S = 900
# The rate of ready riders is tabulated by the minute, and smoothed twice over this many.
MINUTE_S, SMOOTHING = 60.0, 9
# Room around the day's exits, for trains that run on and for those that are held.
MARGIN_S = 3.0 * HOUR_S
# A track's number times this, plus a time of the day, sorts by both.
KEY_SPAN_S = 1e6
# Where the taps begin or end, the surges of the trains this near are cut.
EDGE_S = 240.0
# A surge peaks about this far through its length.
PEAK_AT = 0.3


class Surges(NamedTuple):
    """What is known of routes and ways out, whatever the day."""

    chains: Chains
    rides: Rides
    share: Floats  # by route
    last_ride: Ints  # by route
    usual_s: Floats  # by route: from tap-in to the arrival of its last train
    shape: Ints  # [walk, period]: its row of `density`
    density: Floats  # [row, tick from -EARLY_S]: of the walk out
    span: Ints  # [row, 2]: the ticks between which that is not 0


class Exits(NamedTuple):
    """A rider has an entry for each likely last ride. Entries are by track, and then by time."""

    start: Ints  # by track: its span of entries
    time_s: Floats
    rider: Ints
    board: Ints  # the track on which the ride began
    row: Ints
    weight: Floats
    entered_s: Floats  # the tap-in of a direct journey; else NaN
    density: Floats
    span: Ints
    reach_s: Floats  # [track, 2]: how soon and how long after a train its riders leave
    peak_s: Floats  # by track: about when most of them do
    rate: Floats  # [track, minute from `first_s`]: riders who become ready each second
    first_s: float
    ratio: Floats  # by rider; kernels keep it up to date as trains come and go


class _Entries(NamedTuple):
    """[journey, choice]."""

    ride: Ints
    route: Ints
    weight: Floats


def gather_exits(
    surges: Surges, taps: Taps, first_s: float, offered: Flags, tracks: int, *, rare: bool = False
) -> Exits:
    """The exits, with no train placed. `offered` is [ride, spell].

    If `rare`, the entries are for the rides on offer that come next after the likely ones.
    """
    chains, count = surges.chains, len(taps.origin)
    pair = taps.pair(isqrt(len(chains.pair_start) - 1))
    size = count, LAST_RIDES
    found = _Entries(np.full(size, -1, np.int32), np.zeros(size, np.int32), np.zeros(size))
    spell = ((taps.tap_out_s - first_s) // SPELL_S).astype(np.int64)
    _choose_rides(surges, pair, np.argsort(pair), spell, offered, rare, found)
    entry = np.flatnonzero(found.weight)
    keys = surges.rides.alight[found.ride.flat[entry]] * KEY_SPAN_S
    entry = entry[np.argsort(keys + (taps.tap_out_s - first_s)[entry // LAST_RIDES], kind="stable")]
    rider, ride, route = entry // LAST_RIDES, found.ride.flat[entry], found.route.flat[entry]
    weight, track, time_s = (
        found.weight.flat[entry],
        surges.rides.alight[ride],
        taps.tap_out_s[rider],
    )
    row = surges.shape[chains.exit_walk[route], period_of(taps.hour)[rider]]
    span_s = surges.span * TICK_S - EARLY_S
    reach_s = np.tile([np.inf, -np.inf], (tracks, 1))
    np.minimum.at(reach_s[:, 0], track, span_s[row, 0])
    np.maximum.at(reach_s[:, 1], track, span_s[row, 1])
    reach_s[np.isinf(reach_s)] = 0

    minutes = int((taps.tap_out_s.max() + MARGIN_S - first_s) / MINUTE_S)
    ready_s = taps.tap_in_s[rider] + surges.usual_s[route]
    minute = ((ready_s - first_s) // MINUTE_S).astype(np.int64).clip(0, minutes - 1)
    rate = totals(track * minutes + minute, weight / MINUTE_S, tracks * minutes)
    rate = moving_mean(moving_mean(rate.reshape(tracks, -1), SMOOTHING), SMOOTHING)
    clock_s = first_s + np.arange(minutes) * MINUTE_S
    rate[:, (clock_s < taps.tap_out_s.min()) | (clock_s > taps.tap_out_s.max() - EDGE_S)] = 0
    direct = np.diff(chains.leg_start)[route] == 1
    return Exits(
        starts_of(np.bincount(track, minlength=tracks)),
        time_s,
        rider,
        surges.rides.board[ride],
        row,
        weight * (1 - STRAY),
        np.where(direct, taps.tap_in_s[rider], np.nan),
        surges.density,
        surges.span,
        reach_s,
        reach_s @ [1 - PEAK_AT, PEAK_AT],
        rate,
        first_s,
        1 - (1 - STRAY) * found.weight.sum(axis=1),
    )


def moving_mean(values: Floats, width: int) -> Floats:
    """Along the last axis, over an odd number of places, with zeros beyond the ends."""
    pad = [(0, 0)] * (values.ndim - 1) + [(width // 2 + 1, width // 2)]
    running = np.cumsum(np.pad(values, pad), axis=-1)
    return np.maximum(running[..., width:] - running[..., :-width], 0) / width


@kernel
def _choose_rides(
    surges: Surges,
    pair: Ints,
    order: Ints,
    spell: Ints,
    offered: Flags,
    rare: bool,
    found: _Entries,
) -> None:
    """Share each journey among the last rides of its routes, or of those that run at that hour."""
    chains, share, last_ride = surges.chains, surges.share, surges.last_ride
    weight, example = np.zeros(len(offered)), np.zeros(len(offered), np.int64)
    for journey in order:
        first, end = chains.pair_start[pair[journey]], chains.pair_start[pair[journey] + 1]
        total = 0.0
        for route in range(first, end):
            ride = last_ride[route]
            part = share[route] * (1.0 if offered[ride, spell[journey]] else 0.01)
            if part > weight[ride]:
                example[ride] = route
            weight[ride] += part
            total += part
        likely = choice = 0
        while choice < LAST_RIDES:
            best, most = -1, 0.0
            for route in range(first, end):
                if weight[last_ride[route]] > most:
                    best, most = last_ride[route], weight[last_ride[route]]
            is_likely = most > MIN_SHARE * total and likely < LAST_RIDES
            if best < 0 or not (rare or is_likely):
                break
            if not rare or (not is_likely and offered[best, spell[journey]]):
                found.ride[journey, choice], found.route[journey, choice] = best, example[best]
                found.weight[journey, choice] = RARE_WEIGHT if rare else most / total
                choice += 1
            likely, weight[best] = likely + is_likely, 0.0
        for route in range(first, end):
            weight[last_ride[route]] = 0.0
