from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
import shapely

from tests.report.builders import LINKS, mark, street_match
from viatrace import report
from viatrace.report.draw import DataTable, packing
from viatrace.report.road.speeds import sentence, slowest_streets

TRIP = {"pieces": [(0, 3000, 0.9)]}


def test_a_street_is_as_slow_as_its_distance_over_its_time():
    links = pl.DataFrame(
        [("Hill", 100, 10, 3), ("Hill", 300, 30, 1), ("Quay", 500, 16, 9), ("Stub", 20, 2, 9)],
        ["Street", "length_m", "speed_kmh", "observations"],
        orient="row",
    ).with_columns(geometry=pl.lit(shapely.Point(0, 0).wkb))
    table = slowest_streets(links, "")
    assert table.frame.rows() == [("Hill", 15, 400), ("Quay", 16, 500)]
    assert sentence(table) == "The slowest street measured is Hill, at 15.0 km/h."
    assert slowest_streets(links.tail(1), "") is None


def speed_view(trips, days_on, identify=False):
    """Each trip is so many days after a Saturday. The street's first 10 links are measured."""
    match, measured = street_match(*trips), pl.int_range(LINKS) < 10
    speeds = match.links.select(
        "link_id",
        day_type=pl.lit("weekday"),
        period=8,
        speed_kmh=pl.when(measured).then(20.0).otherwise(5.0),
        congestion=0,
        observations=pl.when(measured).then(3).otherwise(1),
        source=pl.when(measured).then(pl.lit("measured")).otherwise(pl.lit("borrowed")),
    )
    later = pl.Series([timedelta(days) for days in days_on])
    routes = match.routes.with_columns(pl.col("depart", "arrive") + later)
    match = replace(match, tables=match.tables | {"speeds": speeds, "routes": routes})
    return report.network_map(match, identify=identify).views[1]


def test_borrowed_speeds_are_faint_and_rank_no_street():
    view = speed_view([TRIP] * 3, [2, 2, 2])
    assert mark(view, "Speed (km/h)").rows["faint"].to_list() == [False] * 10 + [True] * 20
    assert view.legend()[-1][1].labels[0].startswith("Borrowed")
    assert view.table.frame.rows() == [("High Street", 20, 1000)]


def test_a_lone_commuter_is_not_told_from_borrowed_speeds():
    trips, days_on = [TRIP | {"vehicle": "A"}] * 3 + [TRIP] * 2, [2, 3, 4, 0, 0]
    view = speed_view(trips, days_on)
    rows = mark(view, "Speed (km/h)").rows
    assert (rows["faint"].all(), rows["Times measured"].count(), view.table) == (True, 0, None)
    assert speed_view(trips, days_on, identify=True).table


def test_a_place_is_a_point_on_it_and_its_bounds():
    bend = shapely.LineString([(0, 0), (0, 1), (4, 1)]).wkb
    frame = pl.DataFrame({"Street": ["a", "b"]})
    for geometry in [bend, None], [[bend, shapely.Point(4, 0).wkb], None]:
        place, none = DataTable(frame, places=pl.DataFrame({"geometry": geometry})).located()
        assert ([float(x) for x in place.split()][2:], none) == ([0, 0, 4, 1], "")
        assert shapely.from_wkb(bend).intersects(shapely.Point(*map(float, place.split()[:2])))
    with pytest.raises(ValueError, match="one place for each row"):
        DataTable(frame, places=pl.DataFrame({"geometry": [bend]}))


def test_a_map_carries_the_names_of_streets_that_it_does_not_draw(monkeypatch):
    match = street_match(TRIP, TRIP, TRIP)
    far = shapely.LineString([(1, 1), (1, 1.001)]).wkb
    lane = {"link_id": "far", "name": "Far Lane", "length_m": 111.0, "trips": 0, "geometry": far}
    links = match.links.vstack(pl.DataFrame([lane]))
    figure = report.network_map(replace(match, tables=match.tables | {"links": links}))
    assert packing.pack(figure)["undrawn"] == ["Far Lane"]
    assert packing.pack(report.trip_inspector(match))["undrawn"] is None
    monkeypatch.setattr(packing, "MOST_UNDRAWN", 0)
    assert packing.pack(figure)["undrawn"] is None  # so that no street is said not to exist
