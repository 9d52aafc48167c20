"""`simulate`: GPS with known routes and peak-hour congestion."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Unpack

import numpy as np
import polars as pl

from viatrace.errors import InputError
from viatrace.io.results import Result, table
from viatrace.io.tables import Source
from viatrace.road.network import Network, read_network
from viatrace.road.traces.demand import congested_speeds, draw_departures, draw_paths
from viatrace.road.traces.driving import Fleet, drive
from viatrace.settings import Options, Settings


class RoadSimulation(Result):
    """`gps` with each fix's `true_link_id`; `truth`, the routes; `traffic`, the true speeds."""

    gps = table()
    truth = table()
    traffic = table()


def simulate(
    network: Network | Source,
    fleet: Fleet = Fleet(),  # noqa: B008
    *,
    preferences: Mapping[str, float] | str | Path | None = None,
    **options: Unpack[Options],
) -> RoadSimulation:
    """Drive a fleet over a network.

    Routes are perturbed shortest paths, or are drawn from `preferences`: route choice
    coefficients by feature name, or a JSON file of them.
    """
    settings = Settings(**options)
    network = read_network(network, **options)
    if network.shapes is None:
        raise InputError("The network has no geometry, which GPS needs. Add a geometry column.")
    rng = np.random.default_rng(settings.seed)
    speed_kmh = congested_speeds(network, rng)
    hour = draw_departures(fleet.trips, rng)
    routes = draw_paths(
        network, hour, fleet.longest_km * 1000, fleet.quickest, rng, fleet.perturbation
    )
    coefficients = _read_preferences(preferences)
    if coefficients is not None:
        from viatrace.road.simulation.preferences import draw_routes

        ends = routes.trips.origin, routes.trips.destination
        routes = draw_routes(network, coefficients, *ends, hour, speed_kmh, settings.seed)
    tables = drive(network, routes, speed_kmh, fleet, rng)
    tables["traffic"] = pl.DataFrame(
        {
            "link_id": network.links["link_id"].gather(np.tile(np.arange(len(network)), 24)),
            "period": np.repeat(np.arange(24, dtype=np.int8), len(network)),
            "speed_kmh": speed_kmh.ravel(),
        }
    )
    files = [str(preferences)] if isinstance(preferences, str | Path) else []
    summary = {
        "kind": "road simulation",
        "inputs": {"network": list(network.files), "preferences": files},
        "settings": settings.recorded() | asdict(fleet) | {"preferences": coefficients},
        "network": network.summary,
        "tally": {"trips": fleet.trips, "fixes": len(tables["gps"])},
        "findings": [f"Simulated {len(tables['gps']):,} fixes on {fleet.trips:,} known routes."],
    }
    return RoadSimulation(summary, tables)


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
