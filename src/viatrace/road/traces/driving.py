"""The road paper's generator of GPS, with stops, drift and jumps."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from viatrace.arrays import Floats, Ints, ranges, run_of, starts_of
from viatrace.errors import InputError, option, require_within
from viatrace.jit import kernel
from viatrace.road.network import Network
from viatrace.road.network.build import points_on
from viatrace.road.routing.routes import Routes
from viatrace.road.traces.demand import PERTURBATION, draw_departures, draw_paths

DAY = datetime(2025, 3, 18)
WAIT_S = 10.0, 90.0
PACE = 0.75, 1.05  # a driver's speed, as a share of the link's
JUMP_M = 200.0, 800.0
MAX_FIXES = 20_000_000


@dataclass(frozen=True)
class Fleet:
    """How the simulated vehicles drive and report. The defaults are the paper's.

    Args:
        trips: How many.
        every_s: Seconds between fixes.
        noise_m: The range from which each vehicle's noise is drawn.
        drift: The share of the noise's variance that persists from fix to fix.
        drift_s: For how long it persists.
        dropped: The share of fixes that are lost.
        outliers: The share that jump by 200 to 800 m.
        stops: The chance of stopping at a junction.
        queue_m: A stop is made up to this far before the junction.
        trips_each: Trips of each vehicle, a day apart.
        longest_km: Of a trip.
        quickest: Perturb free-flow time, not length.
        perturbation: The deviation of each link's cost from trip to trip, as a share of it.
    """

    trips: int = 1000
    every_s: float = 5.0
    noise_m: tuple[float, float] = (5.0, 50.0)
    drift: float = 0.0
    drift_s: float = 60.0
    dropped: float = 0.05
    outliers: float = 0.01
    stops: float = 0.4
    queue_m: float = 0.0
    trips_each: int = 1
    longest_km: float = 8.0
    quickest: bool = False
    perturbation: float = PERTURBATION

    def __post_init__(self) -> None:
        for name in ("trips", "every_s", "drift_s", "trips_each", "longest_km"):
            if not getattr(self, name) > 0:
                raise InputError(f"{option(name)} must be above 0, not {getattr(self, name)}.")
        for name in ("drift", "dropped", "outliers", "stops"):
            require_within(name, getattr(self, name), 0, 1)
        if not 0 <= self.noise_m[0] <= self.noise_m[1]:
            raise InputError(f"The noise range {self.noise_m} must rise from 0 or more.")


def plan_routes(network: Network, fleet: Fleet, trips: int, rng: np.random.Generator) -> Routes:
    """Departures and perturbed shortest paths for so many of a fleet's trips."""
    hour, longest_m = draw_departures(trips, rng), fleet.longest_km * 1000
    return draw_paths(network, hour, longest_m, fleet.quickest, rng, fleet.perturbation)


def drive(
    network: Network, routes: Routes, speed_kmh: Floats, fleet: Fleet, rng: np.random.Generator
) -> dict[str, pl.DataFrame]:
    """The `gps` and `truth` tables of a fleet that drives the given routes."""
    assert network.shapes is not None and network.projection is not None
    trip, elapsed_s, link, share = _move(network, routes, speed_kmh, fleet, rng)
    true_x, true_y = points_on(network.shapes, link, share * network.shapes.drawn_m()[link])
    vehicle = np.arange(len(routes)) // fleet.trips_each
    error_x, error_y = _errors(trip, elapsed_s, vehicle, fleet, rng)
    lon, lat = network.projection.to_degrees(true_x + error_x, true_y + error_y)
    midnight_s = DAY.replace(tzinfo=ZoneInfo(network.timezone or "UTC")).timestamp()
    begin_s = (
        midnight_s
        + np.round(routes.hour * 3600)
        + np.arange(len(routes)) % fleet.trips_each * 86400
    )

    def local(seconds: Floats) -> pl.Series:
        microseconds = pl.Series(np.round(seconds * 1e6).astype(np.int64))
        return microseconds.cast(pl.Datetime("us", network.timezone))

    ids, driven = network.links["link_id"], run_of(routes.start)
    gps = {"trip_id": trip, "vehicle_id": vehicle[trip], "time": local(begin_s[trip] + elapsed_s)}
    gps |= {"lon": lon.round(6), "lat": lat.round(6), "true_link_id": ids.gather(link)}
    truth = {
        "trip_id": driven,
        "link_id": ids.gather(routes.links),
        "depart": local(begin_s[driven]),
    }
    as_text = pl.col("^(trip|vehicle)_id$").cast(pl.String)
    return {
        "gps": pl.DataFrame(gps).with_columns(as_text),
        "truth": pl.DataFrame(truth).with_columns(as_text),
    }


def _move(
    network: Network, routes: Routes, speed_kmh: Floats, fleet: Fleet, rng: np.random.Generator
) -> tuple[Ints, Floats, Ints, Floats]:
    """Each fix's trip, seconds since departure, link, and share of that link driven (eq. 2)."""
    graph, links, trip = network.graph, routes.links, run_of(routes.start)
    pace = rng.uniform(*PACE, len(routes))[trip] * rng.lognormal(0, 0.1, len(links))
    kmh = speed_kmh[routes.hour.astype(np.int64)[trip], links] * pace
    drive_s = np.maximum(graph.length_m[links] / kmh * 3.6, 1e-3)
    junction = graph.ways_on()[links] > 1
    junction[routes.start[1:] - 1] = False
    wait_s = (junction & (rng.random(len(links)) < fleet.stops)) * rng.uniform(*WAIT_S, len(links))
    enter_s = np.concatenate([[0], np.cumsum(drive_s + wait_s)])  # on one clock for all trips

    whole_s = np.diff(enter_s[routes.start])
    count = np.ceil(whole_s / fleet.every_s).astype(np.int64) + 1
    if (fixes := count.mean() * fleet.trips) > MAX_FIXES:  # the routes may be a sample
        raise InputError(
            f"That makes about {fixes / 1e6:,.0f} million fixes, and the limit is "
            f"{MAX_FIXES / 1e6:g} million. Lower {option('trips')}, or raise {option('every_s')}."
        )
    start = starts_of(count)
    trip, elapsed_s = run_of(start), ranges(np.zeros_like(count), count) * float(fleet.every_s)
    sent = rng.random(len(trip)) >= fleet.dropped
    sent[start[:-1]] = sent[start[1:] - 1] = True
    trip, elapsed_s = trip[sent], elapsed_s[sent]
    clock_s = enter_s[routes.start[trip]] + elapsed_s
    on = np.minimum(np.searchsorted(enter_s, clock_s, "right"), routes.start[trip + 1]) - 1
    driven_s = clock_s - enter_s[on]
    if fleet.queue_m:
        short_m = rng.random(len(links)) * np.minimum(fleet.queue_m, graph.length_m[links])
        halt_s = drive_s - short_m / kmh * 3.6
        driven_s -= np.clip(driven_s - halt_s[on], 0, wait_s[on])
    return trip, elapsed_s, links[on], np.minimum(driven_s / drive_s[on], 1.0)


def _errors(
    trip: Ints, elapsed_s: Floats, vehicle: Ints, fleet: Fleet, rng: np.random.Generator
) -> Floats:
    """(2, fixes) metres: Gaussian noise (eq. 3), some of it drifting, and rare jumps."""
    sigma_m = rng.uniform(*fleet.noise_m, vehicle[-1] + 1)[vehicle[trip]]
    white, drifting = rng.standard_normal((2, 2, len(trip)))
    if fleet.drift:
        kept = np.exp(-np.abs(np.diff(elapsed_s, prepend=0)) / fleet.drift_s)
        _persist(drifting, kept * (np.diff(trip, prepend=-1) == 0))
    error = sigma_m * (np.sqrt(1 - fleet.drift) * white + np.sqrt(fleet.drift) * drifting)
    jump_m = (rng.random(len(trip)) < fleet.outliers) * rng.uniform(*JUMP_M, len(trip))
    towards = rng.uniform(0, 2 * np.pi, len(trip))
    return error + jump_m * np.stack([np.cos(towards), np.sin(towards)])


@kernel
def _persist(noise: Floats, kept: Floats) -> None:
    for axis in range(2):
        for fix in range(1, len(kept)):
            fresh = np.sqrt(1 - kept[fix] ** 2) * noise[axis, fix]
            noise[axis, fix] = kept[fix] * noise[axis, fix - 1] + fresh
