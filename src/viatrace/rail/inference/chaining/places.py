"""How far apart stations are by train, and which are near enough to walk between."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from viatrace.arrays import Floats
from viatrace.rail.inference.shrinkage import as_shares
from viatrace.rail.times import HOUR_S
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.routes import RouteSet

NEIGHBOURS = 5
# Stations at one spot are taken to be this share of the usual spacing apart.
LEAST_APART = 0.3
# Journeys shorter than about this are often walked instead.
SHORT_S = 600


class StationPlaces(NamedTuple):
    cost_s: Floats  # [origin, destination]: of the cheapest route; inf with none
    features: Floats  # [feature, origin, destination]: its hours, its changes, and its shortness
    nearby: csr_array  # [got off, came back]: among those who use a nearby station


def places_of(timetable: Timetable, routes: RouteSet) -> StationPlaces:
    cost_s, changes = (
        routes.of_cheapest(routes.cost_s, np.inf),
        routes.of_cheapest(routes.legs - 1, 0.0),
    )
    hours = np.nan_to_num(cost_s / HOUR_S, posinf=0)
    features = np.stack([hours, changes, np.exp(-cost_s / SHORT_S)])
    return StationPlaces(cost_s, features, _nearby(timetable, cost_s))


def _nearby(timetable: Timetable, cost_s: Floats) -> csr_array:
    """The nearest stations by inverse square: on the ground, or else by train or declared walk."""
    lon, lat = (timetable.stations[name].to_numpy() for name in ("lon", "lat"))
    place = lon * np.cos(np.radians(lat)) + 1j * lat
    if np.isfinite(place).all():
        apart = np.abs(place[:, None] - place)
    else:
        apart = np.minimum(cost_s, cost_s.T)
        apart[timetable.links["start"].to_numpy(), timetable.links["end"].to_numpy()] = 0
    np.fill_diagonal(apart, np.inf)
    nearest = np.argsort(apart, axis=1, kind="stable")[:, :NEIGHBOURS]
    apart = np.take_along_axis(apart, nearest, axis=1)
    spacing = apart[np.isfinite(apart) & (apart > 0)]
    weight = apart.clip(LEAST_APART * np.median(spacing) if len(spacing) else 1) ** -2.0
    start = np.arange(len(apart) + 1) * nearest.shape[1]
    return csr_array((as_shares(weight).ravel(), nearest.ravel(), start), shape=cost_s.shape)
