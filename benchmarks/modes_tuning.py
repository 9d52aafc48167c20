"""Search for the HMM's costs for cycling or walking, on maps and seeds that no benchmark reports.

python benchmarks/modes_tuning.py bicycle|foot [COST ...]

The simulator's travellers take the quickest way along the middle of each link, which real ones do
not. So a third of the sets have travellers who dislike turns, and a third have travellers who keep
to one side, stray from the best way and, on a bicycle, ride where they should push.
"""

import sys
from dataclasses import replace
from statistics import geometric_mean

import numpy as np
import polars as pl
import shapely
from modes import SETS, network_of

from viatrace import road
from viatrace.road.matching.calibration.survey import survey
from viatrace.road.matching.engine import run, run_calibrated
from viatrace.road.matching.hmm.costs import costs_for
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import lay_out, prepare
from viatrace.road.network import build_network
from viatrace.road.network.places import link_lines
from viatrace.road.network.profiles.profile import PATH_CLASSES
from viatrace.road.traces.clean import clean
from viatrace.road.traces.fleet import USUAL_FLEETS
from viatrace.road.traces.read import read_fixes
from viatrace.settings import Settings

MAPS = "osm/monaco.osm.pbf", "osm/porto_alegre.osm.pbf", "porto/porto.osm.pbf"
HALF_WIDTH_M, SIDEWALK_M, ASIDE_M, TRIPS = 700, 8.0, 2.0, 60
TUNED = """metre merge_m slowness junction right_angle leaving stroke turn_back tail pace
speeding surge crawl merge_sigmas merged_floor along back_step tunnel overrun bypassing skip beam
stand_m stand_evidence stand_s"""
WITH_METRE = "idle_metre", "ahead"  # which must keep their ratio to it
FACTORS = 1.6, 1 / 1.6
LEAST_GAIN = 0.005  # a cost stays the car's unless it matters
TURN_SHY = {"time_min": -10.0, "links": -1.0, "left_turn": -0.8, "right_turn": -0.8, "u_turn": -8.0}


def town_centre(file, mode):
    """The links around the place where the map has most paths."""
    network = network_of(file, mode)
    place = network.shapes.ends().mean(axis=0)
    path = network.links["road_class"].is_in(["footway", "cycleway"]).to_numpy()
    cells, counts = np.unique((place[path] / HALF_WIDTH_M).round(), return_counts=True)
    apart = place - cells[counts.argmax()] * HALF_WIDTH_M
    near = np.maximum(np.abs(apart.real), np.abs(apart.imag)) < HALF_WIDTH_M
    return build_network(network.links.filter(near), network.bans(), profile=network.profile)


def with_sidewalks(network):
    """The streets with a sidewalk round each block, and a crossing near each end of each street.

    A quarter of the blocks have a cycleway there instead. Few maps are so detailed, but those of
    the cities that study walking are.
    """
    road_class = network.links["road_class"]
    streets = link_lines(network)[~road_class.is_in([*PATH_CLASSES, "service"]).to_numpy()]
    streets = shapely.get_parts(shapely.line_merge(shapely.union_all(streets, grid_size=0.01)))
    blocks = shapely.get_parts(shapely.polygonize(streets))
    blocks = shapely.get_parts(shapely.buffer(blocks, -SIDEWALK_M, join_style="mitre"))
    rims = shapely.get_exterior_ring(blocks[shapely.area(blocks) > 200])
    long = streets[shapely.length(streets) > 40]
    at, on = (
        np.concatenate([shapely.line_interpolate_point(long, way * m) for way in (1, -1)])
        for m in (11, 12)
    )
    at, on = shapely.get_coordinates(at), shapely.get_coordinates(on)
    across = (on - at)[:, ::-1] * [1, -1] * (SIDEWALK_M + 0.5)
    crossings = shapely.linestrings(np.stack([at - across, at + across], axis=1))
    lines = np.concatenate([streets, rims, crossings])
    kinds = ["residential"] * len(streets)
    kinds += ["footway" if k % 4 else "cycleway" for k in range(len(rims))]
    kinds += ["path"] * len(crossings)
    pieces = shapely.get_parts(shapely.union_all(lines, grid_size=0.01))
    pieces = pieces[shapely.length(pieces) > 0.7]
    middle = shapely.line_interpolate_point(pieces, 0.5, normalized=True)
    kind = np.array(kinds)[shapely.STRtree(lines).nearest(middle)]
    pieces = shapely.transform(pieces, network.projection.to_degrees, interleaved=False)
    table = {"link_id": range(len(kind)), "highway": kind, "oneway": "no"}
    table = pl.DataFrame(table | {"geometry": shapely.to_wkb(pieces).tolist()})
    return road.read_network(table, mode=network.mode)


def as_really_used(network):
    """Each link a few metres to the right, and as quick pushed as ridden slowly."""
    shapes, links = network.shapes, network.links
    place, link = shapes.x + 1j * shapes.y, np.repeat(np.arange(len(links)), np.diff(shapes.start))
    ahead = np.diff(network.shapes.ends(), axis=0)[0]
    place = place - 1j * ASIDE_M * (ahead / np.abs(ahead).clip(1e-9))[link]
    lines = shapely.linestrings(
        *network.projection.to_degrees(place.real, place.imag), indices=link
    )
    kmh = pl.when(pl.col("facility") == "dismount").then(11.0).otherwise("speed_kmh")
    links = links.with_columns(speed_kmh=kmh, geometry=pl.Series(shapely.to_wkb(lines).tolist()))
    moved = build_network(links, network.bans(), profile=network.profile)
    return replace(moved, graph=network.graph._replace(free_s=moved.graph.free_s))


def samples(mode):
    towns = [town_centre(file, mode) for file in MAPS]
    for m, network in enumerate([*towns[:2], *map(with_sidewalks, towns[1:])]):
        for s, (every_s, noise_m, drift, tastes) in enumerate(SETS.values()):
            fleet = replace(USUAL_FLEETS[mode], trips=TRIPS, every_s=every_s, noise_m=noise_m)
            fleet, seed = replace(fleet, drift=drift, tastes=tastes), 10 * m + s
            if (m + s) % 3 == 0:
                made = road.simulate(network, fleet, seed=seed)
            elif (m + s) % 3 == 1:
                minute = {"time_min": -10.0 if mode == "bicycle" else -5.0}
                made = road.simulate(network, fleet, preferences=TURN_SHY | minute, seed=seed)
            else:
                loose = replace(
                    fleet, perturbation=0.3, hard=0.3, behaviours=["waypoint", "long_stop"]
                )
                made = road.simulate(as_really_used(network), loose, seed=seed)
            yield network, made


def scorer(network, made):
    """The set's mean mismatch as a function of the roads. Cleaning and noise are settled once."""
    batches = read_fixes(made.gps, network, Settings())
    cleaned = clean(pl.concat(b.frame for b in batches), network.projection, network.profile.motion)
    trips, roads = cleaned.trips, prepare(network)
    usual = survey(roads, trips, len(made.gps)).noise
    noise = run_calibrated(Hmm(), roads, trips, usual)[1]
    truth = made.truth.join(cleaned.labels.with_row_index("trip"), "trip_id")
    true = np.zeros((len(noise), len(network)))
    np.add.at(true, (truth["trip"].to_numpy(), network.index_of(truth["link_id"])), 1)

    def score(roads):
        legs, wrong = run(Hmm(), roads, trips, noise).legs, true.copy()
        np.add.at(wrong, (legs["trip"], legs["link"]), -1)
        return np.mean(np.abs(wrong) @ network.graph.length_m / (true @ network.graph.length_m))

    return score


def search(mode, names):
    sets = [(network, scorer(network, made)) for network, made in samples(mode)]
    profile = sets[0][0].profile

    def score(costs):
        tried = costs_for(replace(profile, motion=profile.motion._replace(costs=costs)))
        roads = {network: lay_out(network, tried) for network in dict(sets)}
        return [error(roads[network]) for network, error in sets]

    best, start = dict(profile.motion.costs), costs_for(profile)
    least, last = geometric_mean(first := score(best)), None
    print(f"{least:.4f}", np.round(first, 3), flush=True)
    while best != last:
        last = best
        for name in names:
            for factor in FACTORS:
                before = best
                while True:
                    tried = best | {
                        key: float(f"{best.get(key, getattr(start, key)) * factor:.2g}")
                        for key in (name, *WITH_METRE * (name == "metre"))
                    }
                    found = geometric_mean(score(tried))
                    if found > least * (1 - LEAST_GAIN):
                        break
                    best, least = tried, found
                    print(f"{least:.4f} {best}", flush=True)
                if best != before:
                    break
    print(np.round(score(best), 3))


if __name__ == "__main__":
    search(sys.argv[1], sys.argv[2:] or TUNED.split())
