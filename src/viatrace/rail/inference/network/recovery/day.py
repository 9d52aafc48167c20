"""One day's exits, laid beside the trains as they are so far believed to have run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of
from viatrace.jit import kernel
from viatrace.rail.inference.network.recovery import evidence
from viatrace.rail.inference.network.recovery.evidence import Stops, Workspace
from viatrace.rail.inference.network.recovery.exits import (
    KEY_SPAN_S,
    MARGIN_S,
    MINUTE_S,
    SPELL_S,
    Exits,
    Surges,
    gather_exits,
)
from viatrace.rail.inference.network.recovery.paths import LOOSE_S, Habits
from viatrace.rail.inference.roster import Roster
from viatrace.rail.taps.blocks import Block, Taps, load_taps
from viatrace.rail.times import DAY_S, HOUR_S

# A station's exits are thinned to this many a train. More would only magnify the model's flaws.
MAX_EXITS = 16.0
# Exits are tested up to this far outside the hours of the given trains, and searched this far.
BEYOND_S, AFTER_LAST_S = 900.0, 90.0
# Where taps are cut short, the rate of exits is unknown for this long before.
CUT_S = 420.0
# Where times are loose, no surge is expected to be less than this share of its most.
LEAST_LOOSE = 0.6
# A rider with a ratio under the first may have come a rare way, which adds at most the second.
ORPHAN, MAX_EXCUSE = 0.5, 2.0
# Gaps between trains are taken to lie in this range, and the usual one is the mean of so many.
GAP_RANGE_S, USUAL_OF = (30.0, 1_800.0), 7


class GivenCalls(NamedTuple):
    """By given call."""

    track: Ints
    platform: Ints
    trip: Ints
    dwell_s: Floats
    offset_s: Floats  # from the trains' clock to the gates'
    alights: Flags
    rare_start: Flags
    rare_end: Flags

    def due_s(self, roster: Roster) -> Floats:
        """When a roster's calls are due, on the gates' clock."""
        return roster.due_s + self.offset_s[roster.like]


@dataclass(frozen=True, eq=False)
class Scene:
    """What every day's work needs."""

    given: GivenCalls
    roster: Roster
    delay_s: Floats
    """By call of `roster`: how far it is thought to stray, beyond what is recorded there."""
    surges: Surges
    between: Ints
    """[board track, alight track]: the ride, or -1."""
    ride_share: Floats
    """By ride: of those who leave the metro from its last track."""
    kept: Floats
    """By station: the share of its exits that are used."""
    gate_s: Floats
    habits: Habits
    overfit: float
    """By how much an exit's log-likelihood is flattered, as it helped to time its own train."""
    until_s: float
    """When the taps were cut short; else infinite."""


@dataclass(frozen=True, eq=False)
class ExitDay:
    scene: Scene
    roster: Roster
    stops: Stops
    exits: Exits
    work: Workspace
    journeys: Floats
    """By rider: how many it stands for."""
    taps: Taps
    offered: Flags
    """[ride, spell]: whether it has any train about then."""

    @cached_property
    def run_start(self) -> Ints:
        return self.roster.run_start

    @cached_property
    def run(self) -> Ints:
        """By call, from 0."""
        return run_of(self.run_start)

    @cached_property
    def arrivals(self) -> tuple[Ints, Floats]:
        """The calls by track and then time, and their keys."""
        keys = self.key(self.stops.track, self.stops.time_s)
        order = np.argsort(keys, kind="stable")
        return order, keys[order]

    @property
    def made_arrivals(self) -> tuple[Ints, Floats]:
        """The same, of the calls that were made."""
        order, keys = self.arrivals
        return order[self.stops.made[order]], keys[self.stops.made[order]]

    def key(self, track: Ints, time_s: Floats) -> Floats:
        """A number that sorts by track and then time."""
        return track * KEY_SPAN_S + (time_s - self.exits.first_s)


def lay_day(scene: Scene, blocks: Sequence[Block]) -> ExitDay | None:
    """Every train is in the ratios, with a surge of the size that its gap suggests."""
    taps, roster, given = _thinned(scene, blocks), scene.roster, scene.given
    due_s = given.due_s(roster)[roster.listed]
    due_s = np.sort(due_s[np.abs(due_s - taps.tap_out_s[:1].sum()) < 2 * DAY_S])
    near = np.searchsorted(due_s, taps.tap_out_s - BEYOND_S)
    during = np.flatnonzero(near < np.searchsorted(due_s, taps.tap_out_s + BEYOND_S))
    if not len(during):
        return None
    first_s, last_s = taps.tap_out_s[during].min(), taps.tap_out_s[during].max()
    taps = taps.take(np.flatnonzero((taps.tap_out_s >= first_s) & (taps.tap_out_s <= last_s)))
    time_s = roster.due_s + roster.arrival_s + given.offset_s[roster.like] + scene.delay_s
    start = roster.run_start
    today = np.minimum.reduceat(time_s, start[:-1]) < taps.tap_out_s.max() + HOUR_S
    today &= np.maximum.reduceat(time_s, start[:-1]) > taps.tap_out_s.min() - HOUR_S
    calls = ranges(start[:-1][today], np.diff(start)[today])
    if not len(calls):
        return None
    roster, time_s = roster.take(calls), time_s[calls]
    track, first_s = given.track[roster.like], taps.tap_out_s.min() - MARGIN_S
    stops = Stops(track, time_s, roster.made.copy(), *np.zeros((5, len(calls))))
    spells = int((taps.tap_out_s.max() + MARGIN_S - first_s) / SPELL_S)
    offered = np.zeros((len(scene.ride_share), spells), bool)
    run_first = roster.run_start[run_of(roster.run_start)]
    _measure_gaps(stops, run_first, scene.between, scene.ride_share, first_s, offered)
    stops.served[~(given.alights[roster.like] | ~roster.listed)] = 0
    _expect_sizes(stops)
    if scene.habits.delay_s >= LOOSE_S:  # a train that never ran drifts up behind one that did
        stops.least_s[:] = np.maximum(stops.least_s, LEAST_LOOSE * stops.most_s)
    exits = gather_exits(scene.surges, taps, first_s, offered, len(scene.between))
    work = evidence.new_workspace(exits)
    evidence.add_all(exits, work, stops, roster.run_start)
    return ExitDay(
        scene, roster, stops, exits, work, 1 / scene.kept[taps.destination], taps, offered
    )


def excuse_riders(day: ExitDay) -> None:
    """Keep from the search those whom a rare route explains, or who leave after the last train
    or just before the taps are cut short.

    Trains would be dragged far from their times to reach them.
    """
    exits, listed, track = day.exits, day.roster.listed, run_of(day.exits.start)
    due_s = day.scene.given.due_s(day.roster)
    last_s = np.full(len(exits.rate), -np.inf)
    np.maximum.at(last_s, day.stops.track[listed], due_s[listed] + AFTER_LAST_S)
    exits.ratio[exits.rider[exits.time_s - exits.peak_s[track] > last_s[track]]] += MAX_EXCUSE
    exits.rate[exits.first_s + MINUTE_S * np.arange(exits.rate.shape[1]) > last_s[:, None]] = 0
    sure_s = day.scene.until_s - CUT_S
    exits.ratio[day.taps.tap_out_s > sure_s] += MAX_EXCUSE
    exits.rate[:, exits.first_s + MINUTE_S * np.arange(exits.rate.shape[1]) > sure_s] = 0
    orphans = np.flatnonzero(exits.ratio < ORPHAN)
    if len(orphans):
        where = exits.first_s, day.offered, len(exits.rate)
        rare = gather_exits(day.scene.surges, day.taps.take(orphans), *where, rare=True)
        rare.ratio[:] = 0
        evidence.add_all(rare, evidence.new_workspace(rare), day.stops, day.run_start)
        exits.ratio[orphans] += np.minimum(rare.ratio, MAX_EXCUSE)


def _thinned(scene: Scene, blocks: Sequence[Block]) -> Taps:
    parts, rng = [], np.random.default_rng(0)
    for taps in map(load_taps, blocks):
        kept = rng.random(len(taps.origin)) < scene.kept[taps.destination]
        parts.append(taps.take(np.flatnonzero(kept)))
    taps = Taps.joined(parts)
    return taps.shifted(scene.gate_s[taps.origin], scene.gate_s[taps.destination])


@kernel
def _measure_gaps(
    stops: Stops, run_first: Ints, between: Ints, share: Floats, first_s: float, offered: Flags
) -> None:
    """Set each call's `served`, and as its size the mean gap since its rides were last served."""
    last_s, last_call = np.full(len(share), -np.inf), np.full(len(share), -1)
    for call in np.argsort(stops.time_s):
        time_s, waited_s = stops.time_s[call], 0.0
        spell = int((time_s - first_s) // SPELL_S)
        for before in range(call - 1, run_first[call] - 1, -1):
            ride = between[stops.track[before], stops.track[call]]
            if ride < 0 or last_call[ride] == call or (stops.made[call] and not stops.made[before]):
                continue
            last_call[ride] = call
            stops.served[call] += share[ride]
            waited_s += share[ride] * min(time_s - last_s[ride], GAP_RANGE_S[1])
            if stops.made[call]:
                last_s[ride] = time_s
                offered[ride, max(spell - 1, 0) : max(spell + 2, 0)] = True
        stops.size_s[call] = waited_s / stops.served[call] if stops.served[call] else np.nan


def _expect_sizes(stops: Stops) -> None:
    """A surge holds the riders of its own gap; but a full train leaves some to the next."""
    own = pl.col("own").fill_nan(None).clip(*GAP_RANGE_S)
    frame = pl.DataFrame({"track": stops.track, "time": stops.time_s, "own": stops.size_s})
    usual = own.rolling_mean(USUAL_OF, min_samples=1, center=True).over("track", order_by="time")
    both = frame.select(own, usual=usual.fill_null(GAP_RANGE_S[1]))
    stops.least_s[:] = both.min_horizontal().to_numpy()
    stops.most_s[:] = both.max_horizontal().to_numpy()
    stops.size_s[:] = (stops.least_s + stops.most_s) / 2
