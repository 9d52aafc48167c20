"""Trips and routes as flat arrays of link indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from viatrace.arrays import Flags, Floats, Ints, ranges, run_of, starts_of, totals
from viatrace.road.network.turns import Turns

DRIVER_COLUMNS = "vehicle_id", "depart"
HOURS = 24
NO_HOUR = float(HOURS)
"""The hour of a trip with no departure time. Tables by hour keep a last row for it."""


@dataclass(frozen=True)
class Trips:
    """Where trips start and end, and when they leave."""

    origin: Ints  # (trips,) link
    destination: Ints  # (trips,) link
    hour: Floats  # (trips,) local time of day, under 24; less 24 at a weekend; or NO_HOUR
    about: pl.DataFrame | None = None
    """A row for each trip: any of `vehicle_id`, `depart`, `weight` and its attributes."""

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, rows: Ints) -> "Trips":
        about = None if self.about is None else self.about[rows]
        return Trips(self.origin[rows], self.destination[rows], self.hour[rows], about)


@dataclass(frozen=True)
class Routes:
    """Route `k` is `links[start[k] : start[k + 1]]`. It is empty where a model found none."""

    start: Ints  # (routes + 1,)
    links: Ints
    hour: Floats  # (routes,) as in Trips
    about: pl.DataFrame | None = None  # as in Trips

    def __len__(self) -> int:
        return len(self.start) - 1

    @classmethod
    def from_lists(cls, routes: Sequence[Ints], hour: Floats) -> Self:
        """From an array of links for each route."""
        return cls(starts_of(np.array([len(r) for r in routes])), np.concatenate(routes), hour)

    @classmethod
    def join(cls, parts: Sequence["Routes"]) -> Self:
        """The routes of several sets, one set after another."""
        none = np.empty(0, np.int32)
        about = [part.about for part in parts if part.about is not None]
        return cls(
            starts_of(np.concatenate([none, *(part.sizes for part in parts)])),
            np.concatenate([none, *(part.links for part in parts)]),
            np.concatenate([np.empty(0), *(part.hour for part in parts)]),
            pl.concat(about, how="diagonal_relaxed") if 0 < len(about) == len(parts) else None,
        )

    @classmethod
    def scatter(cls, parts: Sequence["Routes"], rows: Sequence[Ints], hour: Floats) -> "Routes":
        """Put each part's routes at its rows. Any other row gets an empty route."""
        joined = cls.join(parts)
        place = np.concatenate([np.empty(0, np.int64), *rows])
        sizes = np.zeros(len(hour), np.int64)
        sizes[place] = joined.sizes
        return Routes(starts_of(sizes), joined.take(np.argsort(place)).links, hour)

    @property
    def sizes(self) -> Ints:
        return np.diff(self.start)

    @property
    def trips(self) -> Trips:
        """The ends of each route. None may be empty."""
        ends = self.links[self.start[:-1]], self.links[self.start[1:] - 1]
        return Trips(*ends, self.hour, self.about)

    @property
    def weight(self) -> Floats:
        """How much each route counts in a fit: its `weight`, scaled to a mean of 1."""
        if self.about is None or "weight" not in self.about:
            return np.ones(len(self))
        weight = self.about["weight"].cast(pl.Float64).to_numpy()
        return weight / (weight.mean() or 1.0)

    @property
    def vehicle(self) -> Ints:
        """A number from 0 for each route's vehicle. A route with none has a number of its own."""
        own = np.arange(len(self))
        if self.about is None or "vehicle_id" not in self.about:
            return own
        rank = self.about["vehicle_id"].cast(pl.String).rank("dense").cast(pl.Int64).fill_null(0)
        return np.unique(np.where(rank > 0, -rank.to_numpy(), own), return_inverse=True)[1]

    def clusters(self, least_vehicles: int) -> Ints:
        """As `vehicle`; or, with fewer vehicles than this, a number for each route."""
        vehicle = self.vehicle
        return vehicle if vehicle.max() + 1 >= least_vehicles else np.arange(len(self))

    def of(self, trips: Trips) -> "Routes":
        """As the routes of these trips, with all that is known about them."""
        return replace(self, hour=trips.hour, about=trips.about)

    @property
    def continues(self) -> Flags:
        """For each entry of `links`, whether another link of its route follows."""
        follows = np.ones(len(self.links), np.bool_)
        follows[self.start[1:][self.sizes > 0] - 1] = False
        return follows

    @property
    def step_start(self) -> Ints:
        """As `start`, for the steps from one link to the next."""
        return starts_of(np.maximum(self.sizes - 1, 0))

    def take(self, rows: Ints) -> "Routes":
        sizes = self.sizes[rows]
        links = self.links[ranges(self.start[rows], sizes)]
        about = None if self.about is None else self.about[rows]
        return Routes(starts_of(sizes), links, self.hour[rows], about)

    def turns_made(self, turns: Turns) -> Ints:
        """The turn of every step, or -1 where two links do not join."""
        leaving = np.flatnonzero(self.continues)
        return turns.find(self.links[leaving], self.links[leaving + 1])

    def until_arrival(self) -> "Routes":
        """Each route up to where it first reaches its last link."""
        arrivals = np.flatnonzero(self.links == self.links[self.start[1:][run_of(self.start)] - 1])
        first = np.append(arrivals, len(self.links))[np.searchsorted(arrivals, self.start[:-1])]
        sizes = np.minimum(first - self.start[:-1] + 1, self.sizes)
        links = self.links[ranges(self.start[:-1], sizes)]
        return replace(self, start=starts_of(sizes), links=links)

    def total(self, per_link: Floats) -> Floats:
        """The sum of a link attribute along each route."""
        return totals(run_of(self.start), per_link[self.links], len(self))

    def link_counts(self, links: int, weight: Floats | None = None) -> Floats:
        """How often each link is driven."""
        per_entry = None if weight is None else np.repeat(weight, self.sizes)
        return np.bincount(self.links, per_entry, links).astype(np.float64)

    def lists(self, link_ids: pl.Series | None = None) -> pl.Series:
        """One list per route, of link indices or of the given ids."""
        values = pl.Series(self.links) if link_ids is None else link_ids.gather(self.links)
        return pl.Series("links", pa.LargeListArray.from_arrays(self.start, values.to_arrow()))

    def identity(self) -> Ints:
        """A number that two routes share if, and only if, they have the same links."""
        return self.lists().rank("dense").cast(pl.Int64).to_numpy() - 1
