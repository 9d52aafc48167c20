"""Open train times in any layout."""

from pathlib import Path

from viatrace.io.tables import Source, pick_schema, result_table
from viatrace.rail.inputs import beside, member
from viatrace.rail.timetable.source import Trains
from viatrace.rail.timetable.stations import with_stations
from viatrace.rail.timetable.table import CALLS, read_calls
from viatrace.rail.timetable.tides import STOP_VISITS, read_tides
from viatrace.settings import Settings


def open_trains(source: Source, settings: Settings, stations: Source | None = None) -> Trains:
    """Read a table of calls, a GTFS feed, TIDES tables, or the folder of a simulation."""
    if simulated := result_table(source, "trains"):
        trains = open_trains(simulated, settings, result_table(source, "stations"))
    elif feed := member(source, "stop_times"):
        from viatrace.rail.timetable.gtfs import read_gtfs

        trains = read_gtfs(feed.parent, Path(str(source)).name, settings)  # type: ignore[arg-type]
    else:
        table = member(source, "stop_visits") or source
        if pick_schema(table, [CALLS, STOP_VISITS], settings) is CALLS:
            trains = read_calls(table, settings)
        else:
            trains = read_tides(table, beside(table, "trips_performed"), settings)
    return trains if stations is None else with_stations(trains, stations, settings)
