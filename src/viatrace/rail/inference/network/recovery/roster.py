"""The record of what ran: every given call, and any that were added, made or not."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, run_of
from viatrace.rail.inference.network.trellis import ShortTurns
from viatrace.rail.timetable.arrays import Timetable, rare_ends, with_calls


class Roster(NamedTuple):
    """By call. A run's calls are together and in order, and times are on the trains' clock."""

    run: Ints  # as given; higher for an added train
    like: Ints  # the given call that this is, or is modelled on
    listed: Flags  # whether it is that call
    made: Flags
    due_s: Floats  # its given arrival; for an added call, by the usual running times
    arrival_s: Floats  # these two are later than given by so much
    departure_s: Floats

    @classmethod
    def as_given(cls, given: Timetable) -> Self:
        count = given.calls.height
        run, every = given.run, np.ones(count, bool)
        times_s = given.service.arrival_s, *np.zeros((2, count))
        return cls(run, np.arange(count), every, every, *times_s)

    def take(self, which: Ints | Flags | slice) -> "Roster":
        return Roster._make(column[which] for column in self)

    @property
    def changed(self) -> Flags:
        return ~(self.listed & self.made) | (self.arrival_s != 0) | (self.departure_s != 0)

    @property
    def run_start(self) -> Ints:
        return np.flatnonzero(np.diff(self.run, prepend=-1, append=-1))


def calls_of(given: Timetable, roster: Roster) -> pl.DataFrame:
    """All its calls, made or not, as `with_calls` takes them. Added ones are named here."""
    calls = given.calls[roster.like].with_columns(
        run=roster.run,
        listed=roster.listed,
        arrival=roster.due_s + roster.arrival_s,
        departure=roster.due_s + given.dwell_s[roster.like] + roster.departure_s,
    )
    if roster.listed.all():
        return calls.drop("listed")
    listed, own = pl.col("listed"), pl.col("train_id", "trip", "capacity")
    added = ~listed.any().over("run")
    number = (added & pl.struct("run", "trip").is_first_distinct()).cum_sum()
    last_trip = given.calls["trip"].to_numpy().max()
    return (
        calls.with_columns(
            pl.coalesce(pl.when(listed).then(name).forward_fill().backward_fill().over("run"), name)
            for name in ("train_id", "trip", "capacity")
        )
        .with_columns(
            train_id=pl.when(added).then(pl.format("recovered-{}", number)).otherwise("train_id"),
            trip=pl.when(added).then(number + last_trip).otherwise("trip"),
            # A given run's ends are ordinary calls once it goes on past them.
            boards=pl.col("boards") | listed & ~listed.shift(-1).over("run").fill_null(True),
            alights=pl.col("alights") | listed & ~listed.shift().over("run").fill_null(True),
            repaired=pl.col("repaired") & listed,
        )
        .cast(dict(given.calls.select(own).schema))  # type: ignore[arg-type]
        .drop("listed")
    )


def as_it_ran(given: Timetable, roster: Roster) -> Timetable:
    if not roster.changed.any():
        return given
    return with_calls(given, calls_of(given, roster).filter(roster.made))


def short_turns(timetable: Timetable, roster: Roster) -> ShortTurns:
    """The trains, as they ran, that tip their riders out without warning.

    So they do where one was found to end early; and in a log, where few trains end.
    """
    service, start = timetable.service, timetable.run_start
    ends = start[1:] - 1
    last = np.flatnonzero(roster.made)[ends]
    after = np.minimum(last + 1, len(roster.run) - 1)
    turns = (after > last) & (roster.run[after] == roster.run[last])
    turns |= rare_ends(timetable)[1][ends] & timetable.logged
    end = np.where(turns, ends, -1)[run_of(start)].astype(np.int32)
    own = end[service.leaving] >= 0
    turning = service._replace(
        track_start=np.append(0, np.cumsum(own))[service.track_start],
        leaving=service.leaving[own],
        leaving_s=service.leaving_s[own],
    )
    return ShortTurns(turning, end, timetable.track)
