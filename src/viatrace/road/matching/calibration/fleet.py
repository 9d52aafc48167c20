"""Learning from the fleet: the costs of roads follow how its trips really use them.

Each round matches the trips twice: with all their fixes, and with most of them hidden. A link or
turn that is driven more often than the thinned trips suggest is made cheaper, so the costs learn
to fill a gap as these drivers would. Densely sampled trips thereby help the sparse ones.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, Records, run_of, starts_of, totals
from viatrace.parallel import map_partitions
from viatrace.progress import track
from viatrace.road.matching.calibration.noise import Noise
from viatrace.road.matching.calibration.survey import Survey
from viatrace.road.matching.engine import run
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.traces.trips import Status, Traces
from viatrace.settings import Settings

# Learning pays with this many trips, of which this share is sparse.
LEAST_TRIPS = 1000
LEAST_SPARSE_SHARE = 0.1
# More than this many trips or fixes would add time, and little else.
MOST_TRIPS = 30_000
MOST_FIXES = 3_000_000

ROUNDS = 12
REMATCH_EVERY = 3
GAP_S = 1000.0  # between the fixes of a thinned trip
STEP = 0.2
PRIOR_TRIPS = 8.0
SPEED_POWER = 0.25
PRIOR_DRIVING_S = 200.0


class _Counts(NamedTuple):
    """Sums over matched trips, which add up across partitions."""

    links: Floats
    turns: Floats
    taken_s: Floats  # (links,)
    free_s: Floats


def worth_learning(survey: Survey) -> bool:
    return survey.trips >= LEAST_TRIPS and survey.sparse_share >= LEAST_SPARSE_SHARE


def learn_roads(roads: Roads, fleet: list[Traces], noise: Noise, settings: Settings) -> Roads:
    """The roads with the fleet's speeds, and its use of links and turns, in their costs."""
    link_effect = np.zeros(len(roads.links))
    turn_effect = np.zeros(len(roads.turns))
    calibrated = roads
    for turn in track(range(ROUNDS), "Learning from the fleet"):
        if turn % REMATCH_EVERY == 0:
            seen, matched = _match_all(calibrated, fleet, noise, settings)
        if turn == 0:
            roads = _with_speeds(roads, seen)
        rng = np.random.default_rng([settings.seed, turn])
        thinned = [_thin(trips, kept, rng) for trips, kept in zip(fleet, matched, strict=True)]
        guessed, _ = _match_all(calibrated, thinned, noise, settings)
        link_effect -= STEP * _excess(seen.links, guessed.links)
        turn_effect -= STEP * _excess(seen.turns, guessed.turns)
        calibrated = roads._replace(links=roads.links.copy(), turns=roads.turns.copy())
        calibrated.links["rate"] *= np.exp(link_effect)
        calibrated.turns["cost"] = np.maximum(roads.turns["cost"] + turn_effect, 0)
    return calibrated


def _match_all(
    roads: Roads, fleet: list[Traces], noise: Noise, settings: Settings
) -> tuple[_Counts, list[Flags]]:
    total, matched = None, []
    for counts, kept in map_partitions(_match_and_count, (roads, noise), fleet, settings):
        total = counts if total is None else _Counts(*map(np.add, total, counts))
        matched.append(kept)
    assert total is not None
    return total, matched


def _match_and_count(shared: tuple[Roads, Noise], trips: Traces) -> tuple[_Counts, Flags]:
    roads, noise = shared
    points, legs = run(Hmm(), roads, trips, noise.for_each(len(trips.vehicle)))
    return _count(roads, legs), points["status"] == Status.MATCHED


def _count(roads: Roads, legs: Records) -> _Counts:
    graph, link, onto = roads.graph, legs["link"], np.flatnonzero(~legs["begins"])
    turn = graph.turns.find(link[onto - 1], link[onto])
    free_s = (legs["to_m"] - legs["from_m"]) / roads.links["speed_ms"][link]
    # A wait for a passenger says nothing of the road.
    taken_s = np.minimum(legs["leave_s"] - legs["enter_s"], 5 * free_s + 60)
    links, *seconds = (
        totals(link, v, len(graph.tail)) for v in (np.ones(len(link)), taken_s, free_s)
    )
    return _Counts(links, totals(turn, np.ones(len(turn)), len(graph.turns.target)), *seconds)


def _with_speeds(roads: Roads, seen: _Counts) -> Roads:
    """Links on which the fleet is slower than elsewhere cost more; faster ones allow more speed."""
    usual = max(seen.taken_s.sum(), 1.0) / max(seen.free_s.sum(), 1.0)
    slower = (seen.taken_s / usual + PRIOR_DRIVING_S) / (seen.free_s + PRIOR_DRIVING_S)
    links = roads.links.copy()
    links["speed_ms"] /= np.minimum(slower, 1)
    links["rate"] *= slower**SPEED_POWER
    return roads._replace(links=links)


def _thin(trips: Traces, matched: Flags, rng: np.random.Generator) -> Traces:
    """Each trip's ends, and one matched fix in every `GAP_S`."""
    trip, time_s = run_of(trips.start), trips.fixes["time_s"]
    phase = rng.random(len(trips.vehicle))[trip]
    slot = np.floor((time_s - time_s[trips.start[trip]]) / GAP_S + phase)
    kept = matched & (np.diff(slot, prepend=-1) != 0)
    kept[trips.start[:-1]] = kept[trips.start[1:] - 1] = True
    sizes = np.bincount(trip[kept], minlength=len(trips.vehicle))
    return Traces(starts_of(sizes), trips.fixes.compress(kept), trips.vehicle)


def _excess(seen: Floats, guessed: Floats) -> Floats:
    return np.log((seen + PRIOR_TRIPS) / (guessed + PRIOR_TRIPS))
