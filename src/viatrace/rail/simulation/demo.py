"""A small made-up metro, for trying things out."""

from datetime import datetime

import numpy as np
import polars as pl

from viatrace.rail.times import HOUR_S

# Three lines that cross in a triangle, and a ring around them. Stations lie on a grid, in km.
LINES = {
    "Red": "Westcliff -6 1, Orchard Hill -4.6 1, Millbrook -3 1, Old Market -1 1, Cathedral 1 1, "
    "Foundry 3 1, Eastgate 4.5 1.2, Harbour 6 1.6",
    "Blue": "Northfield -3 6, Larkspur -2.4 4.4, University -1.8 2.9, Old Market -1 1, "
    "Central 0 -1, Riverside 1.2 -2.8, Willow Park 2 -4.2, Airport 3 -6",
    "Green": "Beacon Heights 3.2 6, Observatory 2.5 4.4, Museum 1.8 2.9, Cathedral 1 1, "
    "Central 0 -1, Stadium -1.3 -2.8, Lakeside -2.2 -4.2, Southmoor -3 -5.6",
    "Circle": "Millbrook -3 1, University -1.8 2.9, Botanic Garden 0 3.5, Museum 1.8 2.9, "
    "Foundry 3 1, Canal Street 2.8 -1.2, Riverside 1.2 -2.8, Stadium -1.3 -2.8, "
    "Weavers Green -2.8 -1.2, Millbrook -3 1",
}
DAY = datetime(2025, 3, 18)
FIRST_HOUR, LAST_HOUR, PEAK_HOURS = 5.75, 10.5, (7.0, 9.0)
PEAK_HEADWAY_S, OTHER_HEADWAY_S = 210, 330
SPEED_KMH, DWELL_S = 48, 30
CENTRE = (10.0, 50.0)
KM_PER_DEGREE = (71.5, 111.2)


def _stops(line: str) -> list[tuple[str, float, float]]:
    stops = (stop.rsplit(" ", 2) for stop in LINES[line].split(", "))
    return [(name, float(x), float(y)) for name, x, y in stops]


def demo_stations() -> pl.DataFrame:
    """The stations of `demo_timetable`, with made-up coordinates."""
    stops = sorted({stop for line in LINES for stop in _stops(line)})
    rows = [
        (name, CENTRE[0] + x / KM_PER_DEGREE[0], CENTRE[1] + y / KM_PER_DEGREE[1])
        for name, x, y in stops
    ]
    return pl.DataFrame(rows, schema=["station", "lon", "lat"], orient="row")


def demo_timetable(seed: int = 0) -> pl.DataFrame:
    """One morning's train times as they were logged, on three lines and a ring.

    Args:
        seed: Of the trains' delays.
    """
    rng = np.random.default_rng(seed)
    trips = []
    for line in LINES:
        for first_number, stops in enumerate((_stops(line), _stops(line)[::-1]), start=101):
            names, x, y = zip(*stops, strict=True)
            hop_s = np.hypot(np.diff(x), np.diff(y)) / SPEED_KMH * HOUR_S
            ends_s: list[float] = []  # of ring trains, each of which goes round again
            due_s, number = FIRST_HOUR * HOUR_S + rng.uniform(0, OTHER_HEADWAY_S), first_number
            while due_s < LAST_HOUR * HOUR_S:
                start_s = due_s + rng.normal(0, 15)
                if ends_s and ends_s[0] < due_s + OTHER_HEADWAY_S / 2:
                    due_s = start_s = ends_s.pop(0)
                dwell_s = DWELL_S + rng.exponential(4, len(names))
                moving_s = np.append(0, hop_s + rng.normal(0, 3, len(hop_s)))
                departure_s = start_s + np.cumsum(moving_s + dwell_s)
                arrival_s = departure_s - dwell_s
                if names[0] == names[-1]:
                    ends_s.append(arrival_s[-1])
                trips += [
                    (f"{line[0]}{number}", line, *call)
                    for call in zip(names, arrival_s, departure_s, strict=True)
                ]
                peak = PEAK_HOURS[0] <= due_s / HOUR_S < PEAK_HOURS[1]
                due_s, number = due_s + (PEAK_HEADWAY_S if peak else OTHER_HEADWAY_S), number + 2
    frame = pl.DataFrame(
        trips, schema=["train_id", "line", "station", "arrival", "departure"], orient="row"
    )
    return frame.with_columns(
        (DAY + pl.duration(seconds=pl.col(name).round())).alias(name)
        for name in ("arrival", "departure")
    )
