"""The record of what ran: every given call, and any that were added, made or not."""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.rail.timetable.arrays import Timetable, with_calls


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
