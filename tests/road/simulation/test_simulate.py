import numpy as np
import polars as pl
import pytest
import shapely

from viatrace import InputError, road
from viatrace.road.traces import driving


@pytest.fixture(scope="module")
def city():
    return road.read_network(road.demo_city())


def metres_from_true_link(made, city):
    lines = shapely.from_wkb(
        city.links["geometry"].to_numpy()[city.index_of(made.gps["true_link_id"])]
    )
    lines = shapely.transform(lines, lambda p: np.stack(city.projection.to_metres(*p.T.copy()), 1))
    x, y = city.projection.to_metres(made.gps["lon"].to_numpy(), made.gps["lat"].to_numpy())
    return shapely.distance(lines, shapely.points(x, y))


def test_noiseless_fixes_lie_on_their_true_links_along_connected_routes(city):
    made = road.simulate(city, road.Fleet(30, noise_m=(0, 0), outliers=0))
    assert metres_from_true_link(made, city).max() < 0.15
    assert made.gps.join(
        made.truth, left_on=["trip_id", "true_link_id"], right_on=["trip_id", "link_id"], how="anti"
    ).is_empty()
    links = made.truth.join(city.links, on="link_id", maintain_order="left")
    assert links.select(
        (pl.col("to_node").shift().over("trip_id") == pl.col("from_node")).all()
    ).item()


def test_noise_outliers_and_dropped_fixes_come_at_the_rates_asked(city):
    made = road.simulate(city, road.Fleet(150, noise_m=(10, 10), stops=0))
    distance_m = metres_from_true_link(made, city)
    assert np.median(distance_m) == pytest.approx(10 * 0.6745, rel=0.1)
    assert np.mean(distance_m > 80) == pytest.approx(0.01, abs=0.004)
    steps = made.gps.select(pl.col("time").diff().over("trip_id").dt.total_seconds()).drop_nulls()
    assert (steps["time"] > 5).mean() == pytest.approx(0.05, abs=0.01)


def test_the_peaks_are_slower_than_the_night(city):
    kmh = dict(
        road.simulate(city, road.Fleet(1))
        .traffic.group_by("period")
        .agg(pl.mean("speed_kmh"))
        .rows()
    )
    assert max(kmh[8], kmh[17]) < 0.85 * kmh[2]


def test_preferences_steer_the_routes(city):
    def share_on_primary(utility):
        drivers = {"length_km": -15, "u_turn": -10, "primary_km": utility}
        links = road.simulate(city, road.Fleet(60), preferences=drivers).truth.join(
            city.links, on="link_id"
        )
        return (links["road_class"] == "primary").mean()

    assert share_on_primary(5) > 2 * share_on_primary(-5)


def test_a_seed_repeats_and_nonsense_is_refused(city):
    first, again, other = (road.simulate(city, road.Fleet(5), seed=seed).gps for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    with pytest.raises(InputError, match="`drift` must be from 0 to 1"):
        road.Fleet(drift=2)
    with pytest.raises(InputError, match="JSON object"):
        road.simulate(city, road.Fleet(1), preferences="absent.json")
    with pytest.raises(InputError, match='no feature "static"'):
        road.simulate(city, road.Fleet(1), preferences={"time_min": -5, "static": -1})


def test_too_many_trips_are_refused_from_a_small_sample(monkeypatch):
    drawn, draw_paths = [], driving.draw_paths

    def counted(network, hour, *rest):
        drawn.append(len(hour))
        return draw_paths(network, hour, *rest)

    monkeypatch.setattr(driving, "draw_paths", counted)
    for trips in 10**6, 10**8:
        with pytest.raises(InputError, match="million fixes, and the limit is 20 million"):
            road.simulate(road.demo_city(), trips=trips)
    assert sum(drawn) < 1000
