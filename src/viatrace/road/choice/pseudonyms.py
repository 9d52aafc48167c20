"""Numbers that stand for ids in a stored model, which never holds the ids themselves."""

import hashlib
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from viatrace.road.routing.routes import Routes, Trips

Keys = NDArray[np.uint64]


def salt_of(routes: Routes) -> Keys:
    """It differs from model to model, so that the numbers of two models cannot be joined."""
    digest = hashlib.blake2b(routes.links.astype(np.int64).tobytes(), digest_size=16).digest()
    return np.frombuffer(digest, "<u8").copy()


def pseudonyms(ids: pl.Series, salt: Keys) -> Keys:
    """A salted hash of each id, and 0 for a missing one."""
    ids, key = ids.cast(pl.String), salt.astype("<u8").tobytes()
    distinct = ids.drop_nulls().unique().sort()
    digests = (hashlib.blake2b(one.encode(), digest_size=8, key=key).digest() for one in distinct)
    keys = np.frombuffer(b"".join([bytes(8), *digests]), "<u8")
    return keys[ids.rank("dense").fill_null(0).to_numpy()]


def route_keys(trip_ids: pl.Series, routes: Routes, link_ids: pl.Series, salt: Keys) -> Keys:
    """What tells a route from others: its trip's id, its ends, and any departure."""
    trips = routes.trips
    ends = (pseudonyms(link_ids.gather(end), salt) for end in (trips.origin, trips.destination))
    return scramble(pseudonyms(trip_ids, salt), *ends, departures_s(trips).fill_null(0).to_numpy())


def departures_s(trips: Trips) -> pl.Series:
    """Seconds since 1970; null where that is not known."""
    if trips.about is None or "depart" not in trips.about:
        return pl.repeat(None, len(trips), dtype=pl.Int64, eager=True)
    return trips.about["depart"].cast(pl.Datetime("ms")).dt.epoch("s")


def scramble(*parts: NDArray[Any]) -> Keys:
    """A hash of integers, element by element, with the mixing steps of SplitMix64."""
    mixed = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        mixed += part.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> np.uint64(31)
    return mixed
