"""The road paper's generator of GPS, with stops, drift and jumps."""

from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints, run_of, runs_and_places, starts_of
from viatrace.errors import InputError, option
from viatrace.jit import kernel
from viatrace.road.network import Network
from viatrace.road.routing.routes import Routes
from viatrace.road.traces.behaviours import HardTrips, make_hard
from viatrace.road.traces.calendar import Calendar
from viatrace.road.traces.demand import draw_departures, draw_paths
from viatrace.road.traces.fleet import Fleet

WAIT_S = 10.0, 90.0
LONG_STOP_S = 120.0, 540.0  # under the ten minutes that end a trip
# How long an error at rest persists, and its largest deviation.
WANDER_S, MOST_WANDER_M = 30.0, 60.0
# A traveller's speed, as a share of the link's.
PACE = {"car": (0.75, 1.05), "bicycle": (0.7, 1.5), "foot": (0.75, 1.25)}
# With no signals, riders and walkers stop this much less often and for this much less time.
UNSIGNALLED = 0.1, 0.25
JUMP_M = 200.0, 800.0
MAX_FIXES = 20_000_000


class _Places(NamedTuple):
    """Where the vehicles truly were at each fix."""

    trip: Ints
    elapsed_s: Floats
    link: Ints
    share: Floats  # of the link that has been driven
    resting: Flags  # in a long stop


def plan_routes(network: Network, fleet: Fleet, trips: int, rng: np.random.Generator) -> Routes:
    """Departures and perturbed shortest paths for so many of a fleet's trips."""
    return draw_paths(network, draw_departures(trips, rng), fleet, rng)


def drive(
    network: Network,
    routes: Routes,
    speed_kmh: Floats,
    fleet: Fleet,
    rng: np.random.Generator,
    calendar: Calendar | None = None,
) -> dict[str, pl.DataFrame]:
    """The `gps` and `truth` tables of a fleet that drives the given routes, or hard ones instead.

    A link driven the wrong way is `ID:r`. Off the road a fix has no link, and `truth` has no row.
    """
    calendar = calendar or Calendar.alike(fleet.trips_each)
    hard = make_hard(network, routes, fleet, rng)
    added_kmh = hard.network.links["speed_kmh"].to_numpy()[len(network) :]
    speed_kmh = np.hstack([speed_kmh, np.tile(added_kmh, (len(speed_kmh), 1))])
    network, routes = hard.network, hard.routes
    assert network.shapes is not None and network.projection is not None
    trip, elapsed_s, link, share, _ = places = _move(hard, speed_kmh, calendar, fleet, rng)
    true_x, true_y = network.shapes.points_at(link, share * network.shapes.drawn_m()[link])
    vehicle = np.arange(len(routes)) // fleet.trips_each
    error_x, error_y = _errors(places, vehicle, fleet, rng)
    lon, lat = network.projection.to_degrees(true_x + error_x, true_y + error_y)
    begin_s = calendar.begin_s(routes.hour, network.timezone)

    def local(seconds: Floats) -> pl.Series:
        microseconds = pl.Series(np.round(seconds * 1e6).astype(np.int64))
        return microseconds.cast(pl.Datetime("us", network.timezone))

    ids = network.links["link_id"].clone().scatter(np.flatnonzero(hard.off_road), None)
    driven = run_of(routes.start)
    gps = {"trip_id": trip, "vehicle_id": vehicle[trip], "time": local(begin_s[trip] + elapsed_s)}
    gps |= {"lon": lon.round(6), "lat": lat.round(6), "true_link_id": ids.gather(link)}
    truth = {
        "trip_id": driven,
        "link_id": ids.gather(routes.links),
        "depart": local(begin_s[driven]),
    }
    if fleet.hard:
        truth["behaviour"] = hard.behaviour.gather(driven)
    as_text = pl.col("^(trip|vehicle)_id$").cast(pl.String)
    return {
        "gps": pl.DataFrame(gps).with_columns(as_text),
        "truth": pl.DataFrame(truth).drop_nulls("link_id").with_columns(as_text),
    }


def _move(
    hard: HardTrips, speed_kmh: Floats, calendar: Calendar, fleet: Fleet, rng: np.random.Generator
) -> _Places:
    """Drive the routes, and take a fix at each interval (eq. 2)."""
    network, routes = hard.network, hard.routes
    graph, links, trip = network.graph, routes.links, run_of(routes.start)
    pace = rng.uniform(*PACE[network.mode], len(routes))[trip]
    pace *= rng.lognormal(0, 0.1, len(links))
    slowness = calendar.factors(len(routes), trip, links)
    hour = calendar.traffic_hours(routes.hour).astype(np.int64)
    kmh = speed_kmh[hour[trip], links] * pace / slowness
    drive_s = np.maximum(graph.length_m[links] / kmh * 3.6, 1e-3)
    wait_s = _waits(network, links, fleet.stops, rng) * slowness
    wait_s[routes.start[1:] - 1] = 0
    stopping = np.flatnonzero(hard.behaviour.eq_missing("long_stop"))
    rest = routes.start[stopping] + (rng.random(len(stopping)) * routes.sizes[stopping]).astype(int)
    wait_s[rest] = rng.uniform(*LONG_STOP_S, len(rest))
    enter_s = np.concatenate([[0], np.cumsum(drive_s + wait_s)])  # on one clock for all trips

    whole_s = np.diff(enter_s[routes.start])
    count = np.ceil(whole_s / fleet.every_s).astype(np.int64) + 1
    if (fixes := count.mean() * fleet.trips) > MAX_FIXES:  # the routes may be a sample
        raise InputError(
            f"That makes about {fixes / 1e6:,.0f} million fixes, and the limit is "
            f"{MAX_FIXES / 1e6:g} million. Lower {option('trips')}, or raise {option('every_s')}."
        )
    start = starts_of(count)
    trip, number = runs_and_places(count)
    sent = rng.random(len(trip)) >= fleet.dropped
    sent[start[:-1]] = sent[start[1:] - 1] = True
    trip, elapsed_s = trip[sent], number[sent] * float(fleet.every_s)
    clock_s = enter_s[routes.start[trip]] + elapsed_s
    on = np.minimum(np.searchsorted(enter_s, clock_s, "right"), routes.start[trip + 1]) - 1
    driven_s = clock_s - enter_s[on]
    halt_s = drive_s.copy()
    if fleet.queue_m:
        short_m = rng.random(len(links)) * np.minimum(fleet.queue_m, graph.length_m[links])
        halt_s -= short_m / kmh * 3.6
    halt_s[rest] = drive_s[rest] * rng.random(len(rest))
    stood_s = np.clip(driven_s - halt_s[on], 0, wait_s[on])
    resting = np.isin(on, rest) & (stood_s > 0) & (stood_s < wait_s[on])
    share = np.minimum((driven_s - stood_s) / drive_s[on], 1.0)
    places = _Places(trip, elapsed_s, links[on], share, resting)
    if fleet.hard and "tunnel" in fleet.behaviours:  # a trip's ends are kept, to have a trip
        inside = np.diff(trip, prepend=-1) + np.diff(trip, append=len(routes)) == 0
        places = _Places(*(of[~(network.tunnels[places.link] & inside)] for of in places))
    return places


def _waits(network: Network, links: Ints, stops: float, rng: np.random.Generator) -> Floats:
    """Seconds at the end of each link."""
    chance, scale = stops * (network.graph.ways_on()[links] > 1), np.ones(len(links))
    if network.profile.active:
        signals = network.links.get_column("signals", default=pl.zeros(len(network), eager=True))
        lit = (signals.cast(pl.Float64, strict=False) > 0).fill_null(False).to_numpy()[links]
        chance = np.where(lit, stops, chance * UNSIGNALLED[0])
        scale[~lit] = UNSIGNALLED[1]
    return (rng.random(len(links)) < chance) * rng.uniform(*WAIT_S, len(links)) * scale


def _errors(places: _Places, vehicle: Ints, fleet: Fleet, rng: np.random.Generator) -> Floats:
    """(2, fixes) metres: Gaussian noise (eq. 3), some of it drifting, and rare jumps."""
    trip, elapsed_s = places.trip, places.elapsed_s
    sigma_m = rng.uniform(*fleet.noise_m, vehicle[-1] + 1)[vehicle[trip]]
    white, drifting = rng.standard_normal((2, 2, len(trip)))
    if fleet.drift:
        kept = np.exp(-np.abs(np.diff(elapsed_s, prepend=0)) / fleet.drift_s)
        _persist(drifting, kept * (np.diff(trip, prepend=-1) == 0))
    error = sigma_m * (np.sqrt(1 - fleet.drift) * white + np.sqrt(fleet.drift) * drifting)
    if places.resting.any():  # reflections wander off from the true place, once it stands
        wander = rng.standard_normal((2, len(trip))) * places.resting
        _persist(wander, np.exp(-np.abs(np.diff(elapsed_s, prepend=0)) / WANDER_S) * places.resting)
        times = rng.uniform(1, fleet.wander, trip[-1] + 1)[trip]
        error += np.minimum(sigma_m * np.sqrt(times**2 - 1), MOST_WANDER_M) * wander
    jump_m = (rng.random(len(trip)) < fleet.outliers) * rng.uniform(*JUMP_M, len(trip))
    towards = rng.uniform(0, 2 * np.pi, len(trip))
    return error + jump_m * np.stack([np.cos(towards), np.sin(towards)])


@kernel
def _persist(noise: Floats, kept: Floats) -> None:
    for axis in range(2):
        for fix in range(1, len(kept)):
            fresh = np.sqrt(1 - kept[fix] ** 2) * noise[axis, fix]
            noise[axis, fix] = kept[fix] * noise[axis, fix - 1] + fresh
