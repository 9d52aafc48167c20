"""Simulated fleets to train on, so that nobody has to label a trace."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from viatrace.arrays import Ints, Records, runs_and_places, starts_of
from viatrace.progress import track
from viatrace.road.matching.calibration.noise import Noise
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.engine import run_calibrated
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import Roads, prepare
from viatrace.road.matching.neural.design import Design
from viatrace.road.matching.neural.evidence import Examples, join
from viatrace.road.matching.neural.features import gather_evidence
from viatrace.road.matching.neural.traces import read_trace
from viatrace.road.network import Network
from viatrace.road.traces.clean import clean
from viatrace.road.traces.demand import congested_speeds
from viatrace.road.traces.driving import drive, plan_routes
from viatrace.road.traces.fleet import USUAL_FLEETS, Fleet
from viatrace.road.traces.trips import Traces
from viatrace.settings import Mode

FLEET_TRIPS = 25
# Seconds between fixes, fleet after fleet: mostly the paper's, and some of every other kind.
INTERVALS_S = 5, 5, 15, 5, 1, 5, 30, 5, 5, 10, 5, 2, 5, 60, 5, 5
# Noise is the paper's, or a good receiver's; denser traces nearly always drift.
NOISE_M, LOW_NOISE_M, LOW_NOISE_SHARE = (5.0, 50.0), (1.0, 15.0), 0.15
DRIFT, DRIFT_S, DRIFTING_SHARE, DENSE_DRIFTING_SHARE = (0.5, 0.99), (20.0, 120.0), 0.25, 0.9
# This share of fleets drive and stop as the paper's do. The rest draw from these ranges.
PAPER_SHARE, QUICKEST_SHARE = 0.4, 0.8
STOPS, QUEUE_M, PERTURBATION = (0.02, 0.4), 60.0, (0.1, 0.6)
# One fleet in so many does what the map does not foresee.
HARD_EVERY, HARD_BEHAVIOURS = 11, ("wrong_way", "banned_turn", "tunnel")
# In this share of fleets the map's speeds are wrong, by a factor in this range.
MISJUDGED_SHARE, TRUE_PACE = 0.3, (0.6, 2.5)
# How far the vehicles of a copied fleet stray from its noise (a factor) and from its drift.
NOISE_SPREAD, DRIFT_SPREAD = 2.0, 0.2
# Trips have about as many fixes whatever the interval, within these lengths.
KM_PER_S, LONGEST_KM, MOST_FIXES = 0.8, (1.5, 8.0), 400
# This share of trips begin and end between junctions, as real ones do.
CROPPED_SHARE = 0.5
# Trips whose evidence is gathered at once.
GROUP_TRIPS = 100


class Driven(NamedTuple):
    """Simulated trips, cleaned and calibrated just as real ones are."""

    trips: Traces
    noise: Records
    true_link: Ints  # (fixes,)

    def take(self, rows: Ints) -> "Driven":
        fixes = self.trips.fixes_of(rows)
        return Driven(self.trips.take(rows), self.noise[rows], self.true_link[fixes])


def draw_fleets(
    trips: int, like: Survey | None, mode: Mode, rng: np.random.Generator
) -> list[Fleet]:
    """Many small fleets that differ, lest the network learn the habits of a single one."""
    fleets = []
    for number, first in enumerate(range(0, trips, FLEET_TRIPS)):
        fleet = _copy_receivers(like, rng) if like else _draw_receivers(number, rng)
        longest_km = float(np.clip(KM_PER_S * fleet.every_s, *LONGEST_KM))
        longest_km *= USUAL_FLEETS[mode].longest_km / Fleet.longest_km
        fleet = replace(fleet, trips=min(FLEET_TRIPS, trips - first), longest_km=longest_km)
        if number % HARD_EVERY == HARD_EVERY - 1:
            fleet = replace(fleet, hard=1.0, behaviours=HARD_BEHAVIOURS)
        fleets.append(fleet if rng.random() < PAPER_SHARE else _vary_driving(fleet, rng))
    return fleets


def _draw_receivers(number: int, rng: np.random.Generator) -> Fleet:
    every_s = INTERVALS_S[number % len(INTERVALS_S)]
    dense = every_s < Fleet.every_s
    drifts = rng.random() < (DENSE_DRIFTING_SHARE if dense else DRIFTING_SHARE)
    return Fleet(
        every_s=every_s,
        noise_m=LOW_NOISE_M if dense or rng.random() < LOW_NOISE_SHARE else NOISE_M,
        drift=rng.uniform(*DRIFT) * drifts,
        drift_s=rng.uniform(*DRIFT_S),
    )


def _copy_receivers(like: Survey, rng: np.random.Generator) -> Fleet:
    sigma_m, drift, drift_s = like.noise
    return Fleet(
        every_s=like.interval_s,
        noise_m=(sigma_m / NOISE_SPREAD, sigma_m * NOISE_SPREAD),
        drift=float(np.clip(drift + rng.uniform(-DRIFT_SPREAD, DRIFT_SPREAD), 0, DRIFT[1])),
        drift_s=drift_s,
    )


def _vary_driving(fleet: Fleet, rng: np.random.Generator) -> Fleet:
    return replace(
        fleet,
        stops=rng.uniform(*STOPS),
        queue_m=max(0.0, rng.uniform(-QUEUE_M, QUEUE_M)),
        quickest=bool(rng.random() < QUICKEST_SHARE),
        perturbation=rng.uniform(*PERTURBATION),
    )


def drive_fleets(network: Network, fleets: list[Fleet], rng: np.random.Generator) -> Driven:
    """The trips of all the fleets, in order of departure."""
    own = rng.spawn(len(fleets))
    parts = [_drive(network, fleets[k], own[k]) for k in track(range(len(fleets)), "Simulating")]
    start = starts_of(np.concatenate([np.diff(part.trips.start) for part in parts]))
    fixes = np.concatenate([part.trips.fixes for part in parts]).astype(parts[0].trips.fixes.dtype)
    driven = Driven(
        Traces(start, fixes, np.zeros(len(start) - 1, np.int64)),
        np.concatenate([part.noise for part in parts]).astype(parts[0].noise.dtype),
        np.concatenate([part.true_link for part in parts]),
    )
    return driven.take(np.argsort(fixes["time_s"][start[:-1]], kind="stable"))


def _drive(network: Network, fleet: Fleet, rng: np.random.Generator) -> Driven:
    assert network.projection is not None
    routes = plan_routes(network, fleet, fleet.trips, rng)
    speed_kmh = congested_speeds(network, rng)
    if rng.random() < MISJUDGED_SHARE:
        speed_kmh *= np.exp(rng.uniform(*np.log(TRUE_PACE)))
    gps = _crop(drive(network, routes, speed_kmh, fleet, rng)["gps"], rng)
    cleaned = clean(gps.with_row_index("row"), network.projection, network.profile.motion)
    row = cleaned.rows["row"].to_numpy()[cleaned.row_of_fix]
    usual = Noise(sum(fleet.noise_m) / 2, fleet.drift, fleet.drift_s)
    roads = prepare(network, wrong_ways=True)
    _, noise = run_calibrated(Hmm(), roads, cleaned.trips, usual)
    ids = roads.link_ids(network)
    true_link = gps["true_link_id"].replace_strict(ids, np.arange(len(ids)), default=-1)
    return Driven(cleaned.trips, noise, true_link.to_numpy()[row])


def _crop(gps: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    sizes = np.bincount(gps["trip_id"].rle_id().to_numpy())
    cropped = rng.random(len(sizes)) < CROPPED_SHARE
    first, spared = rng.integers(0, sizes // 6 + 1, (2, len(sizes))) * cropped
    end = np.minimum(sizes - spared, first + MOST_FIXES)
    trip, place = runs_and_places(sizes)
    return gps.filter((place >= first[trip]) & (place < end[trip]))


def make_examples(roads: Roads, driven: Driven, design: Design) -> Examples:
    count = len(driven.noise)
    groups = map(driven.take, np.split(np.arange(count), range(GROUP_TRIPS, count, GROUP_TRIPS)))
    traces = (
        read_trace(group.trips, group.noise, roads.costs, design.long_steps) for group in groups
    )
    evidence = join([gather_evidence(roads, trace, design.shortlist)[0] for trace in traces])
    trip = np.searchsorted(driven.trips.start, evidence.stretch_start[:-1], "right") - 1
    return Examples(evidence, driven.true_link, trip)
