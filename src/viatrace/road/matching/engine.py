"""Running a matcher over trips, and re-running it where a vehicle's noise proves different."""

import numpy as np

from viatrace.arrays import Ints, Records
from viatrace.road.matching.calibration.noise import Noise, by_vehicle, residual_sums
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.output.placing import Placed, place
from viatrace.road.matching.protocol import Matcher
from viatrace.road.traces.trips import Traces

# Few enough fixes for their candidates to stay small, whatever the noise.
CHUNK_FIXES = 16_384
# A trip is matched again if its noise is off by more than this factor, or its drift by more than
# this share; at most this often.
TOLERATED, TOLERATED_DRIFT = 1.25, 0.4
RETRIES = 3
MOST_TRIM_M = 40.0


def run(matcher: Matcher, roads: Roads, trips: Traces, noise: Records) -> Placed:
    """Match trips, given each one's noise, and place their fixes."""
    parts = []
    for chunk in _chunks(trips.start):
        some = trips if len(chunk) == len(noise) else trips.take(chunk)
        anchors, paths = matcher.paths(roads, some, noise[chunk])
        trim_m = np.minimum(noise["sigma_m"][chunk] * matcher.trim_sigmas, MOST_TRIM_M)
        parts.append(place(roads, some, anchors, paths, trim_m))
        parts[-1].legs["trip"] += chunk[:1].sum(dtype=np.int32)
    return parts[0] if len(parts) == 1 else Placed(*map(np.concatenate, zip(*parts, strict=True)))


def run_calibrated(
    matcher: Matcher, roads: Roads, trips: Traces, fleet: Noise
) -> tuple[Placed, Records]:
    """Match with the fleet's noise, then with their own for the vehicles that differ."""
    used = fleet.for_each(len(trips.vehicle))
    placed = run(matcher, roads, trips, used)
    for retry in range(RETRIES + 1):
        noise = by_vehicle(residual_sums(trips, placed.points, used), trips.vehicle, fleet)
        off = np.abs(np.log(noise["sigma_m"] / used["sigma_m"])) > np.log(TOLERATED)
        again = np.flatnonzero(off | (np.abs(noise["drift"] - used["drift"]) > TOLERATED_DRIFT))
        if retry == RETRIES or not len(again):
            noise[again] = used[again]  # it has not settled, so report what the routes assumed
            break
        used[again] = noise[again]
        redone = run(matcher, roads, trips.take(again), used[again])
        placed.points[trips.fixes_of(again)] = redone.points
        redone.legs["trip"] = again[redone.legs["trip"]]
        legs = np.concatenate(
            [placed.legs.compress(~np.isin(placed.legs["trip"], again)), redone.legs]
        )
        placed = Placed(placed.points, legs.take(np.argsort(legs["trip"], kind="stable")))
    return placed, noise


def _chunks(start: Ints) -> list[Ints]:
    cuts = np.flatnonzero(np.diff(start[:-1] // CHUNK_FIXES)) + 1
    return np.split(np.arange(len(start) - 1), cuts)
