"""Makes version_1.tar.xz: a small result folder of every kind, as format version 1 stored it.

It runs with viatrace installed from commit 23a453b, and with no later one. Every input is
generated. Each folder has its report, less the chart scripts, which are Bokeh's.
"""

import os
import tarfile
import tempfile
from functools import partial
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import polars as pl

import viatrace
from viatrace import rail, report, road

ARCHIVE = Path(__file__).resolve().with_name("version_1.tar.xz")
DRIVERS = {"time_min": -7.0, "left_turn": -1.5, "links": -0.4, "u_turn": -10.0}
FLEET = road.Fleet(trips=80, every_s=10, noise_m=(5, 10), stops=0.1, trips_each=2, longest_km=2)


def town(seed=0, whole=road.demo_city):
    """The demo's city, cut to nine blocks by nine."""
    inside = pl.col("from_node", "to_node").str.contains(r"^[0-8]-[0-8]$")
    return whole(seed).filter(pl.all_horizontal(inside))


def metro(seed=0, whole=rail.demo_timetable):
    """An hour and a half of the demo's trains."""
    trains = whole(seed)
    hour = pl.col("departure").min().over("train_id").dt.time()
    return trains.filter(hour.is_between(pl.time(7), pl.time(8, 30)))


def save(name, result, format="parquet"):
    folder = result.save(name, format=format)
    report.write(folder)
    return folder


def road_folders():
    town().with_columns(link_id="LINKID" + pl.col("link_id")).write_csv("links.csv")
    made = road.simulate("links.csv", FLEET, preferences=DRIVERS)
    save("road_simulation", made)
    gps, truth = "road_simulation/gps.parquet", "road_simulation/truth.parquet"
    save("match", road.match(gps, "links.csv"), "csv")
    save("run", viatrace.run_road(gps, "links.csv"))

    stray = pl.DataFrame({"trip_id": "TRIPID", "link_id": ["LINKIDNOWHERE", "LINKIDL0"]})
    pl.concat([made.truth, stray], how="diagonal").write_csv("routes.csv")
    save("mixed", road.learn("routes.csv", "links.csv"), "gpkg")
    quick = {"iterations": 3, "hidden": 8, "discriminator_hidden": 8, "stopping": "never"}
    save("airl", road.learn("match", "links.csv", model="airl", tuning=quick))
    save("psl", road.learn("match", "links.csv", model="psl"))
    for name in ("run", "mixed", "airl", "psl"):
        save(f"{name}_prediction", road.predict(name, "match", close="Elm Avenue"))
    save("score", road.score("airl", "routes.csv"))
    save("explanation", road.explain("mixed", "match"))
    compared = road.compare_models("match", "links.csv", models=["rlogit", "shortest"], seeds=1)
    save("model_comparison", compared)

    save("stgm", road.train_matcher("links.csv", trips=50, epochs=2, widths=[8]))
    save("stgm_match", road.match(gps, "links.csv", matcher="stgm/"))
    design = import_module("viatrace.road.matching.neural.design")
    small = design.Plan(((design.Design("bilstm", 8), design.Training(epochs=1)),), 50)
    with patch("viatrace.road.matching.neural.kept.Plan", lambda _: small):
        save("cached_match", road.match(gps, "links.csv", matcher="bilstm"))
    matchers = ["hmm", "fmm", "./stgm"]
    compared = road.compare_matchers(gps, "links.csv", truth=truth, matchers=matchers)
    save("matcher_comparison", compared)


def rail_folders():
    made = rail.simulate(metro(), riders=600, capacity=8)
    save("rail_simulation", made)
    taps = pl.concat(
        made.taps.select(card_id="journey_id", time=f"tap_{way}", station=end, action=pl.lit(way))
        for way, end in (("in", "origin"), ("out", "destination"))
    )
    row, station = pl.int_range(pl.len()), pl.col("station")
    station = pl.when(row == 1).then(station.str.to_uppercase()).otherwise(station)
    station = pl.when(row == 0).then(pl.lit("04A3F2B19C5E80")).otherwise(station)
    taps.with_columns(station.alias("station")).write_csv("taps.csv")
    unknown = pl.DataFrame({"station": ["STATIONID"]})
    pl.concat([rail.demo_stations(), unknown], how="diagonal").write_csv("stations.csv")
    save("pairing", rail.pair("taps.csv"))
    save("rail", viatrace.run_rail("taps.csv", "rail_simulation", stations="stations.csv"))
    folders = ["rail_simulation"] * 3
    save("rail_comparison", rail.compare(*folders, methods=["network", "aema"]))


def demo_folder():
    with (
        patch("viatrace.workflows.demo.FLEET", FLEET),
        patch("viatrace.road.demo_city", town),
        patch("viatrace.rail.demo_timetable", metro),
        patch("viatrace.rail.simulate", partial(rail.simulate, riders=300)),
    ):
        save("demo", viatrace.demo())


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as work,
        patch.object(report.draw.page, "_chart_scripts", list),
    ):
        os.chdir(work)
        os.environ["VIATRACE_CACHE"] = "cache/HOMEFOLDER"
        road_folders()
        rail_folders()
        demo_folder()
        with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
            for path in sorted(Path().iterdir()):
                archive.add(path)
