"""Tiny metros for tests. Times are seconds after 07:00 on a Tuesday."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

from viatrace import rail
from viatrace.rail.timetable.read import open_trains
from viatrace.settings import Settings

START = datetime(2025, 3, 18, 7)
HOP_S, DWELL_S = 120, 30


def at(seconds):
    return START + timedelta(seconds=float(seconds))


def train(name, stations, leaves, line="L", hop_s=HOP_S):
    """One train that leaves its first station at a time, and stands 30 s at each."""
    times = [leaves + k * (hop_s + DWELL_S) for k in range(len(stations))]
    calls = {"station": list(stations), "arrival": [at(t - DWELL_S) for t in times]}
    frame = pl.DataFrame({**calls, "departure": [at(t) for t in times]})
    return frame.select(pl.lit(name).alias("train_id"), pl.lit(line).alias("line"), pl.all())


def service(line, stations, count=12, headway_s=300, first=0, both_ways=True):
    """Trains `L0`, `L1`... one way and `L0r`, `L1r`... the other, a little irregular."""
    ways = [("", stations), ("r", stations[::-1])][: 1 + both_ways]
    return pl.concat(
        train(f"{line}{k}{mark}", stops, first + k * headway_s + 13 * (k * k % 5), line)
        for mark, stops in ways
        for k in range(count)
    )


def crossing(count=12):
    """Two lines that meet at X."""
    return pl.concat([service("L", "ABXCD", count), service("M", "PQXRS", count, first=140)])


def journeys(*rows):
    """Rows of origin, tap-in, destination and tap-out; ids count from 0."""
    rows = [(str(k), o, at(t0), d, at(t1)) for k, (o, t0, d, t1) in enumerate(rows)]
    columns = ["journey_id", "origin", "tap_in", "destination", "tap_out"]
    return pl.DataFrame(rows, schema=columns, orient="row")


def time_of(trains, name, station, column="departure"):
    return (trains.filter(train_id=name, station=station)[column][0] - START).total_seconds()


def riders_of(trains, first, origin, last, destination, count=1, seed=0):
    """Rows for `journeys`: about 100 s from gate to train, and 60 s from train to gate."""
    rng = np.random.default_rng(seed)
    leaves, arrives = time_of(trains, first, origin), time_of(trains, last, destination, "arrival")
    return [
        (origin, leaves - rng.integers(80, 130), destination, arrives + rng.integers(50, 70))
        for _ in range(count)
    ]


def as_single_taps(table, card):
    """Each journey's entry and any exit, by a `card`, with the table's other columns."""
    ends = {"in": ("origin", "tap_in"), "out": ("destination", "tap_out")}
    own = pl.exclude("journey_id", "card_id", *ends["in"], *ends["out"])
    return pl.concat(
        table.select(own, card_id=card, time=time, station=station, action=pl.lit(action))
        for action, (station, time) in ends.items()
    ).drop_nulls(["time", "station"])


def said(result):
    """Its findings by code."""
    return {finding.code: finding for finding in result.findings}


def codes(result):
    return said(result).keys()


def trains_ridden(result):
    """Each journey's trains, by its id."""
    return dict(result.legs.group_by("journey_id").agg("train_id").iter_rows())


def lay_out(trains, day=START, stations=None, hours=(7.2, 14.4)):
    opened = open_trains(trains, Settings(), stations)
    number = (day - datetime(1970, 1, 1)).days
    first_s, last_s = (number * 86400 + hour * 3600.0 for hour in hours)
    span = {"day": [number], "first_s": [first_s], "last_s": [last_s]}
    return opened.lay_out(pl.DataFrame(span), opened.zone)


def scores(taps, trains, legs, method="network"):
    return rail.compare(taps, trains, legs, methods=[method]).scores.row(0, named=True)


def write_feed(folder, **files):
    """A GTFS feed of one daily train A-B-C in New York. A file set to None is left out."""
    tables = {
        "agency": "agency_name,agency_timezone\nMetro,America/New_York",
        "routes": "route_id,route_short_name,route_type\nr,Red,1",
        "trips": "route_id,service_id,trip_id\nr,daily,t",
        "stops": "stop_id,stop_name\nA,Alder\nB,Birch\nC,Cedar",
        "stop_times": stop_times("t", "ABC", "08:00:00", "08:05:00", "08:10:00"),
        "calendar": "service_id,monday,tuesday,wednesday,thursday,friday,saturday,sunday,"
        "start_date,end_date\ndaily,1,1,1,1,1,1,1,20250101,20251231",
    } | files
    header = "trip_id,stop_sequence,stop_id,arrival_time,departure_time\n"
    folder.mkdir(exist_ok=True)
    for name, text in tables.items():
        if text is not None:
            bare = name == "stop_times" and not text.startswith("trip_id")
            (folder / f"{name}.txt").write_text(header * bare + text + "\n")
    return folder


def stop_times(trip, stops, *times):
    return "".join(
        f"{trip},{k},{s},{t},{t}\n" for k, (s, t) in enumerate(zip(stops, times, strict=True))
    )


def written(*rows):
    """Journeys with their times as text."""
    return pl.DataFrame(
        list(rows), schema=["origin", "tap_in", "destination", "tap_out"], orient="row"
    )
