"""`simulate`: GPS with known routes and peak-hour congestion."""

import datetime as dt
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats
from viatrace.errors import InputError, option, require_day, require_within
from viatrace.io.results import Account, Finding, RoadSimulation, headline, note
from viatrace.io.tables import Source
from viatrace.road.columns import road_settings
from viatrace.road.network import Network, read_network
from viatrace.road.network.named_links import LinkChoice, find_links
from viatrace.road.traces.calendar import FIRST_DAY, Calendar, Change
from viatrace.road.traces.demand import congested_speeds
from viatrace.road.traces.driving import drive, plan_routes
from viatrace.road.traces.fleet import USUAL_FLEETS, Fleet
from viatrace.settings import Mode, documented

PILOT_TRIPS = 200
MAX_DAYS = 366


@documented
def simulate(
    network: Network | Source,
    fleet: Fleet | None = None,
    *,
    trips: int | None = None,
    every_s: float | None = None,
    noise_m: float | None = None,
    drift: float | None = None,
    stops: float | None = None,
    hard: float | None = None,
    behaviours: Sequence[str] | None = None,
    preferences: Mapping[str, float] | str | Path | None = None,
    date: dt.date | str | None = None,
    days: int | None = None,
    change: LinkChoice | None = None,
    change_date: dt.date | str | None = None,
    change_factor: float = 1.1,
    mode: Mode | None = None,
    columns: Mapping[str, str] | None = None,
    header: str | None = None,
    encoding: str | None = None,
    crs: str | None = None,
    network_crs: str | None = None,
    two_way: str | None = None,
    seed: int = 0,
) -> RoadSimulation:
    """Send cars, riders or walkers over a network, and make GPS with known routes.

    Args:
        network: The map: an OSM extract, or a table or layer of links.
        fleet: Every setting of the fleet. The next seven options overrule it.
        trips: How many; 1,000 by default.
        every_s: Seconds between fixes; 5 by default.
        noise_m: Metres of noise in each axis; by default 5 to 50 for cars, and 3 to 15 for others.
        drift: The share of the noise's variance that persists; 0 by default.
        stops: The chance of stopping at a junction, or for riders and walkers at signals; 0.4
            by default.
        hard: The share of trips that do what is hard to match; 0 by default.
        behaviours: What those do: wrong_way, banned_turn, shortcut, tunnel, long_stop or waypoint;
            by default, all that the map has room for.
        preferences: A JSON file of route choice coefficients by feature name; in Python, also a
            dict. Without them, routes are perturbed shortest paths.
        date: The first day; 2025-03-18, a Tuesday, by default.
        days: How many days share the trips. Weekends have no peaks, and each day is a little
            slower or quicker than usual.
        change: Links whose times change: ids, OSM ways or street names, or their table.
        change_date: The first day of that change; by default, halfway through.
        change_factor: What multiplies those links' times from then on.
    """
    settings = road_settings(locals())
    given: dict[str, Any] = {"trips": trips, "every_s": every_s, "drift": drift, "stops": stops}
    given |= {"hard": hard, "behaviours": behaviours or None}
    given["noise_m"] = None if noise_m is None else (noise_m, noise_m)
    given = {name: value for name, value in given.items() if value is not None}
    replace(Fleet(), **given)  # a wrong option is refused before the map is read
    require_within("days", 1 if days is None else days, 1, MAX_DAYS, whole=True)
    require_within("change_factor", change_factor, 0.1, 10)
    first = FIRST_DAY if date is None else require_day("date", date)
    coefficients = _read_preferences(preferences)
    network = settings.bind(read_network)(network)
    fleet = replace(fleet or USUAL_FLEETS[network.mode], **given)
    if network.shapes is None:
        raise InputError("The network has no geometry, which GPS needs. Add a geometry column.")
    rng, daily = np.random.default_rng(settings.seed), np.random.default_rng([settings.seed, 1])
    calendar = Calendar.alike(fleet.trips_each)
    if date or days:
        calendar = Calendar.varied(days or fleet.trips_each, first, daily)
    changed, change_files = find_links(change, network, "change", settings)
    if change is not None or change_date is not None:
        calendar = _with_change(calendar, changed, change_date, change_factor)
    speed_kmh = congested_speeds(network, rng)
    if fleet.trips > 10 * PILOT_TRIPS:  # too many fixes are then refused before the long work
        pilot = np.random.default_rng(settings.seed)
        routes = plan_routes(network, fleet, PILOT_TRIPS, pilot)
        drive(network, routes, speed_kmh, replace(fleet, hard=0), pilot)
    routes = plan_routes(network, fleet, fleet.trips, rng)
    hour = calendar.departures(routes.hour, daily)
    if coefficients is not None:
        # Route choice is slow to import, and few simulations need it.
        from viatrace.road.simulation.preferences import draw_routes

        ends = routes.trips.origin, routes.trips.destination
        met = calendar.traffic_hours(hour)
        routes = draw_routes(network, coefficients, *ends, met, speed_kmh, settings.seed)
    tables = drive(network, replace(routes, hour=hour), speed_kmh, fleet, rng, calendar)
    tables["days"] = calendar.table()
    tables["traffic"] = _traffic_table(network, speed_kmh)
    files = [str(preferences)] if isinstance(preferences, str | Path) else []
    account = Account({"preferences": files, "change": change_files})
    size = {"trips": fleet.trips, "fixes": len(tables["gps"])}
    account.add("network", network)
    made = headline("simulated", "Simulated {fixes:,} fixes on {trips:,} known routes.", **size)
    recorded = settings.recorded(
        **asdict(fleet), preferences=coefficients, date=str(first), days=len(calendar.days)
    )
    findings = [made, *([_hard_trips(tables["truth"], fleet)] if fleet.hard else [])]
    findings += [_changed(calendar.change)] if calendar.change else []
    return RoadSimulation(
        account.summary(recorded, findings, network=network.figures, **size), tables
    )


def _traffic_table(network: Network, speed_kmh: Floats) -> pl.DataFrame:
    """From (hours, links)."""
    hour, link = np.indices(speed_kmh.shape).reshape(2, -1)
    ids = network.links["link_id"].gather(link)
    return pl.DataFrame(
        {"link_id": ids, "period": hour.astype(np.int8), "speed_kmh": speed_kmh.ravel()}
    )


def _with_change(
    calendar: Calendar, links: Flags, day: dt.date | str | None, factor: float
) -> Calendar:
    days = calendar.days
    if not links.any():
        raise InputError(f"A change needs the links that change. Give {option('change')}.")
    if len(days) < 2:
        raise InputError(f"A change needs days before it and after. Give {option('days', 14)}.")
    day = days[len(days) // 2] if day is None else require_day("change_date", day)
    if day not in days[1:]:
        raise InputError(
            f"{option('change_date')} must be from {days[1]} to {days[-1]}, not {day}."
        )
    return calendar._replace(change=Change(links, day, factor))


def _changed(change: Change) -> Finding:
    size = {"links": int(change.links.sum()), "factor": change.factor}
    links = "1 link takes" if size["links"] == 1 else "{links:,} links take"
    text = f"From {{date}}, {links} {{factor:g}} times as long."
    return note("changed", text, date=str(change.day), **size)


def _hard_trips(truth: pl.DataFrame, fleet: Fleet) -> Finding:
    shown = truth.unique("trip_id")["behaviour"]
    counts = {name: int(shown.eq_missing(name).sum()) for name in fleet.behaviours}
    listed = ", ".join(f"{name} {{{name}:,}}" for name in counts)
    return note("hard_trips", f"Hard trips, by behaviour: {listed}.", **counts)


def _read_preferences(given: Mapping[str, float] | str | Path | None) -> dict[str, float] | None:
    if given is None:
        return None
    try:
        read = given if isinstance(given, Mapping) else json.loads(Path(given).read_bytes())
        return {name: float(value) for name, value in read.items()}
    except (OSError, ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{given}: {error}. Give a JSON object of coefficients by feature name."
        ) from error
