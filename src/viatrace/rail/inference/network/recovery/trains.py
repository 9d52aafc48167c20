"""A train that the search may move, with any calls that it might have made besides."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from viatrace.arrays import Flags, Floats
from viatrace.rail.inference.network.recovery.day import ExitDay
from viatrace.rail.inference.network.recovery.evidence import Stops
from viatrace.rail.inference.network.recovery.exits import TICK_S
from viatrace.rail.inference.network.recovery.paths import Duty
from viatrace.rail.inference.roster import Roster

# The cost, in log-likelihood, of beginning or ending anywhere but where it is due to.
ODD_END = 7.0
# An added train splits a gap, so its surges may be this share of the usual ones.
SPARE_SIZE = 0.6


@dataclass(frozen=True, eq=False)
class Train:
    """One run, with any calls that it might have made besides."""

    roster: Roster
    duty: Duty
    stops: Stops
    skipped: Flags
    moved: bool = False
    """Whether this search has changed it."""
    near: dict[str, Any] = field(default_factory=dict)
    """Kept by `Board.near`, until a train is added."""

    @property
    def delay_s(self) -> Floats:
        return self.stops.time_s - self.duty.due_s

    @property
    def path(self) -> tuple[Duty, Floats, Flags]:
        return self.duty, self.stops.time_s, self.stops.made

    @cached_property
    def changed(self) -> bool:
        """In this search or an earlier one."""
        return self.moved or bool((self.roster.changed & self.roster.listed).any())

    @cached_property
    def odd(self) -> bool:
        """Whether it is added, cancelled, or makes other calls than those given."""
        return bool(((self.stops.made | self.skipped) != self.roster.listed).any())

    def differs_from(self, other: "Train", by_s: float = TICK_S) -> bool:
        made, apart_s = self.stops.made, np.abs(self.stops.time_s - other.stops.time_s)
        return bool((made != other.stops.made).any() or (apart_s[made] > by_s).any())

    def with_path(self, time_s: Floats, made: Flags) -> "Train":
        sizes = {name: getattr(self.stops, name).copy() for name in ("size_s", "gain")}
        stops = self.stops._replace(time_s=time_s, made=made & ~self.skipped, **sizes)
        return replace(self, stops=stops, moved=True, near={})


def spare(day: ExitDay, template: Train) -> Train:
    """A train that is not yet running, with the calls and running times of another."""
    roster, count = template.roster, len(template.skipped)
    none = np.zeros(count, bool)
    roster = roster._replace(run=roster.run * 0 - 1, listed=none, made=none)
    usual_s = np.sqrt(template.stops.least_s * template.stops.most_s)
    stops = template.stops._replace(made=none, least_s=SPARE_SIZE * usual_s, most_s=usual_s)
    return _train(day, roster, stops, none, template.roster.listed)


def lay_out(day: ExitDay, number: int) -> Train:
    given = day.scene.given
    own = slice(*day.run_start[number : number + 2])
    roster, stops = day.roster.take(own), day.stops.take(own)
    made = roster.made
    skipped = ~made & (np.cumsum(made) > 0) & (np.cumsum(made[::-1])[::-1] > 0)
    # A log may have lost a train's first or last calls. Those of another stand in for them.
    for end, rare in (0, given.rare_start), (-1, given.rare_end):
        if roster.listed[end] and rare[roster.like[end]]:
            more, stops_more = _beyond(day, roster, stops, end)
            order = slice(None, None, 1 if end else -1)
            roster = Roster._make(np.concatenate(p[order]) for p in zip(roster, more, strict=True))
            stops = Stops._make(
                np.concatenate(p[order]) for p in zip(stops, stops_more, strict=True)
            )
            skipped = np.concatenate((skipped, more.made)[order])
    return _train(day, roster, stops, skipped, roster.listed)


def _beyond(day: ExitDay, roster: Roster, stops: Stops, end: int) -> tuple[Roster, Stops]:
    """The calls before a run's first, or after its last, by the nearest run that makes any."""
    given = day.scene.given
    like = day.roster.like
    there = np.flatnonzero(given.platform[like] == given.platform[roster.like[end]])
    other = np.zeros(0, np.int64)
    for call in there[np.argsort(np.abs(day.stops.time_s[there] - stops.time_s[end]))]:
        first, last = day.run_start[day.run[call] : day.run[call] + 2]
        other = np.arange(call + 1, last) if end else np.arange(first, call)
        other = other[given.trip[like[other]] == given.trip[like[call]]]
        if len(other):
            break
    none, zero = np.zeros(len(other), bool), np.zeros(len(other))
    apart_s = day.roster.due_s[other] - day.roster.due_s[call]
    run = np.full(len(other), roster.run[0])
    more = Roster(run, like[other], none, none, roster.due_s[end] + apart_s, zero, zero)
    theirs = day.stops.take(other)
    return more, theirs._replace(time_s=stops.time_s[end] + apart_s, made=none)


def _train(day: ExitDay, roster: Roster, stops: Stops, skipped: Flags, usual: Flags) -> Train:
    """`usual` are the calls between which it runs at no cost."""
    given, listed = day.scene.given, bool(roster.listed.any())
    ends = np.flatnonzero(usual) if usual.any() else np.arange(len(usual))
    begin, finish = np.full((2, len(skipped)), ODD_END)
    begin[ends[0]] = finish[ends[-1]] = 0
    if not listed:  # it may be one lap of a ring
        seam = np.flatnonzero(np.diff(given.trip[roster.like]))
        begin[seam + 1] = finish[seam] = 0
    return Train(
        roster, Duty(stops.track, given.due_s(roster), begin, finish, listed), stops, skipped
    )
