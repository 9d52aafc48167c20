"""Cycling and walking: matching beside fastmm, the refusal of a wrong mode, and route choice.

python benchmarks/modes.py [matching] [refusals] [planted] [tracks]
"""

import json
import sys
from dataclasses import replace
from functools import cache
from statistics import geometric_mean

import numpy as np
import polars as pl
from common import DATA, print_table

from viatrace import road
from viatrace.errors import InputError, MissingOptionError
from viatrace.road.matching.metrics import score_routes
from viatrace.road.traces.driving import drive, plan_routes
from viatrace.road.traces.fleet import USUAL_FLEETS

MODES = "bicycle", "foot"
HELSINKI = "osm/helsinki.osm.pbf"
# Seconds between fixes, the range of noise, its drift, and the tastes that travellers share.
SETS = {
    "default": (5, (3, 15), 0.0, 0.0),
    "01s_5m_drift": (1, (5, 5), 0.8, 0.15),
    "05s_8m_drift": (5, (8, 8), 0.5, 0.15),
    "15s_10m": (15, (10, 10), 0.0, 0.15),
    "30s_15m": (30, (15, 15), 0.0, 0.15),
}
TEST_TRIPS, TEST_SEED, TUNING_TRIPS, TUNING_SEED = 200, 100, 40, 101


@cache
def network_of(file, mode):
    return road.read_network(DATA / file, mode=mode)


def simulated(network, name, trips, seed):
    every_s, noise_m, drift, tastes = SETS[name]
    fleet = replace(USUAL_FLEETS[network.mode], every_s=every_s, noise_m=noise_m, drift=drift)
    return road.simulate(network, replace(fleet, trips=trips, tastes=tastes), seed=seed)


def mismatch(found, made, network):
    routes = (table.select("trip_id", "link_id") for table in (found, made.truth))
    return score_routes(*routes, network.links)["mismatch"].mean()


# What fastmm is tuned over. Its fixes may first be averaged over so many seconds, which it needs
# where they lie closer together than their noise.
PEER_CHOICES = {
    "average_s": (0, 5, 10, 15, 20, 30, 45, 60, 90),
    "quickest": (False, True),
    "gps_error": (3, 5, 10, 15, 20, 30, 50, 80, 120),
    "reverse_tolerance": (0, 5, 10, 20, 40, 80),
    "candidates": (16, 32, 64),
    "radius_m": (20, 30, 45, 60),
}
PEER_START = dict(zip(PEER_CHOICES, (10, False, 20, 10, 32, 30), strict=True))
PLAIN = {"average_s": 0, "quickest": False}  # as the benchmarks of cars run it
PEER_TABLE_M = 700.0


def peer_routes(peers, gps, noise_m, average_s, quickest, **options):
    from viatrace.road.matching.hmm.anchors import spikes

    peer = peers[quickest]
    if average_s:
        x, y = peer.network.projection.to_metres(gps["lon"].to_numpy(), gps["lat"].to_numpy())
        gps = gps.filter(~spikes(x, y, gps["trip_id"].rle_id().to_numpy(), noise_m))
        elapsed = (pl.col("time") - pl.col("time").min().over("trip_id")).dt.total_seconds()
        spans = gps.group_by("trip_id", elapsed // average_s, maintain_order=True)
        gps = spans.agg(pl.col("lon", "lat").median())
    return peer.match(gps, noise_m, **options)


def tuned(peers, made, network, noise_m, held):
    """The best of each choice in turn, but for those `held`, until none changes."""

    @cache
    def score(*values):
        options = dict(zip(PEER_CHOICES, values, strict=True))
        return mismatch(peer_routes(peers, made.gps, noise_m, **options), made, network)

    best, last = PEER_START | held, None
    while best != last:
        last = best
        for name, choices in PEER_CHOICES.items():
            trials = [best, *(best | {name: choice} for choice in choices if name not in held)]
            best = min(trials, key=lambda options: score(*options.values()))
    return best


def matching():
    from peer import Fastmm

    def compare(network, peers, name):
        """Our mismatch, then that of fastmm plain and at its best; and the latter's options."""
        noise_m, made = np.mean(SETS[name][1]), simulated(network, name, TEST_TRIPS, TEST_SEED)
        sample = simulated(network, name, TUNING_TRIPS, TUNING_SEED)
        found = [road.match(made.gps, network).traversals]
        for held in PLAIN, {}:
            options = tuned(peers, sample, network, noise_m, held)
            found.append(peer_routes(peers, made.gps, noise_m, **options))
        return [mismatch(routes, made, network) for routes in found], options

    def rows():
        for mode in MODES:
            network, ratios = network_of(HELSINKI, mode), []
            peers = {way: Fastmm(network, PEER_TABLE_M, way) for way in (False, True)}
            for name in SETS:
                (ours, plain, best), options = compare(network, peers, name)
                ratios.append((ours / plain, ours / best))
                figures = f"{ours:.3f}", f"{plain:.3f}", f"{ours / plain:.2f}", f"{best:.3f}"
                chosen = ", ".join(map(str, options.values()))
                yield mode, f"`{name}`", *figures, f"{ours / best:.2f}", chosen
            plain, best = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
            yield mode, "Geometric mean", "", "", plain, "", best, ""

    header = ["Mode", "Set", "Mismatch", "Plain fastmm's", "Ratio", "Best fastmm's", "Ratio"]
    print_table([*header, f"Its {', '.join(PEER_CHOICES)}"], rows())


def verdict(gps, network):
    """What `match` makes of traces when it is told no mode."""
    try:
        found = road.match(gps, network, fleet=False)
    except MissingOptionError as error:
        return f"refused: {error.fix['mode']}" if "mode" in error.fix else "not matched"
    except InputError:
        return "not matched"
    return "caveat" if any(finding.code == "slow" for finding in found.findings) else "matched"


def jammed(network, name, kmh):
    every_s, noise_m, drift, _ = SETS[name]
    fleet = road.Fleet(20, every_s, noise_m, drift, stops=0.1, longest_km=3)
    rng, speeds = np.random.default_rng(TEST_SEED), np.full((24, len(network)), float(kmh))
    return drive(network, plan_routes(network, fleet, fleet.trips, rng), speeds, fleet, rng)["gps"]


def refusals():
    def cases():
        for file in HELSINKI, "osm/monaco.osm.pbf", "osm/porto_alegre.osm.pbf":
            cars = network_of(file, None)
            for mode in MODES:
                made = (simulated(network_of(file, mode), name, 20, TEST_SEED) for name in SETS)
                yield f"{file}: {mode}", [verdict(one.gps, cars) for one in made]
            jams = (jammed(cars, name, kmh) for name in SETS for kmh in (4, 15))
            yield f"{file}: cars at 4 and 15 km/h", [verdict(gps, cars) for gps in jams]
        porto = network_of("porto/porto.osm.pbf", None)
        taxis = pl.read_csv(DATA / "porto/gps.csv.gz")
        yield "Porto, whole", [verdict(taxis, porto)]
        yield "Porto, each trip", [verdict(gps, porto) for gps in taxis.partition_by("trip_id")]
        xian = road.read_network(DATA / "xian/links.shp.zip", two_way="dir=0")
        cars = pl.read_csv(DATA / "xian/gps.csv").partition_by("agent_id")
        yield "Xi'an, each vehicle", [verdict(gps, xian) for gps in cars]
        tracks = sorted((DATA / "kubicka").iterdir())
        yield "Kubička", [verdict(one / "gps.csv.gz", one / "links.csv.gz") for one in tracks]

    def counted(verdicts):
        return ", ".join(f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts)))

    print_table(["Traces", "With no mode"], ([name, counted(found)] for name, found in cases()))


PLANTED = {
    "bicycle": {
        "length_km": -20.0,
        "links": -0.8,
        "u_turn": -6.0,
        "cycleway_km": 7.0,
        "cycle_lane_km": 4.0,
        "dismount_km": -30.0,
        "steps_km": -100.0,
        "unpaved_km": -10.0,
        "cobbled_km": -6.0,
        "signals": -0.7,
        "climb_m": -0.3,
    },
    "foot": {
        "length_km": -40.0,
        "links": -0.8,
        "u_turn": -6.0,
        "footpath_km": 8.0,
        "steps_km": -40.0,
        "unpaved_km": -10.0,
        "signals": -0.7,
        "climb_m": -0.3,
    },
}


def hilly(network):
    """With hills 15 m high and about a kilometre apart, since the map has no heights."""
    east, north = network.shapes.ends().real / 150, network.shapes.ends().imag / 190
    height_m = 7.5 * (np.sin(east) + np.cos(north + east / 2))
    return replace(
        network, links=network.links.with_columns(climb_m=np.diff(height_m, axis=0)[0].clip(0))
    )


def planted():
    from viatrace import run_road

    def rows():
        for mode, truth in PLANTED.items():
            network = hilly(network_of("osm/porto_alegre.osm.pbf", mode))
            made = road.simulate(network, trips=1500, noise_m=5, preferences=truth, seed=TEST_SEED)
            run = run_road(made.gps, network)
            found = run.parts["model"].coefficients.rows_by_key("feature", named=True, unique=True)
            for name, value in truth.items():
                estimate = "{coefficient:.2f} ({low:.2f} to {high:.2f})".format(**found[name])
                yield mode, f"`{name}`", value, estimate
            print(*run.summary["findings"], sep="\n", file=sys.stderr)

    print_table(["Mode", "Feature", "Planted", "Found (95% interval)"], rows())


def tracks():
    """Draw each track, its route and the line that came with it, in cycling.png."""
    import matplotlib.pyplot as plt
    import shapely

    files = sorted((DATA / "cycling").glob("*_track.geojson"))
    figure, panels = plt.subplots(2, 4, figsize=(20, 10), layout="constrained")
    for file, panel in zip(files, panels.flat, strict=False):
        number = file.name[0]
        network = network_of(f"cycling/map_{'9' if number == '9' else '1_to_7'}.osm.pbf", "bicycle")
        found = road.match(file, network)
        given = json.loads(file.with_name(f"{number}_expected.geojson").read_text())
        expected = shapely.get_coordinates(shapely.from_geojson(json.dumps(given)))
        fixes = found.points.select("lon", "lat").to_numpy()
        both = np.vstack([fixes, expected])
        box = *(both.min(0) - 5e-4), *(both.max(0) + 5e-4)
        lines = shapely.from_wkb(network.links["geometry"])
        near = shapely.intersects(lines, shapely.box(*box))
        for line, facility in zip(lines[near], network.links["facility"].filter(near), strict=True):
            panel.plot(*line.xy, color="green" if facility else "lightgrey", linewidth=1)
        for line in shapely.from_wkb(found.routes["geometry"]):
            panel.plot(*line.xy, color="orange", linewidth=5, alpha=0.6)
        panel.plot(*expected.T, "b--", *fixes.T, "k.")
        confidence = found.routes["confidence"].min()
        panel.set(title=f"{number}: confidence {confidence:.2f}", xlim=box[::2], ylim=box[1::2])
        panel.set(aspect=1.6, xticks=[], yticks=[])
    figure.savefig("cycling.png", dpi=80)


if __name__ == "__main__":
    for part in matching, refusals, planted, tracks:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
