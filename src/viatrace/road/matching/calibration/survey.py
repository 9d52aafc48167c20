"""What is fitted once, on a sample: the fleet's noise, its sampling, and which sensors to trust."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, ranges, runs_and_places, starts_of
from viatrace.road.matching.calibration.noise import LEAST_SIGMA_M, Noise, pooled, residual_sums
from viatrace.road.matching.engine import run
from viatrace.road.matching.hmm.candidates import distance_to_road
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.network.units import KMH_PER_KNOT, KMH_PER_MPH
from viatrace.road.traces.trips import Traces

# The sample is this share of the fixes, within these bounds, taken in stretches of trips.
SAMPLE_SHARE = 0.04
SAMPLE_FIXES = 200, 4000
STRETCH_FIXES = 40
ROUNDS = 6
SETTLED = 1.15
NEAR_M = 150.0
SPARSE_S = 25.0
MEDIAN_SIGMAS = 0.6745  # the median size of a normal error
# Each in metres a second.
SPEED_UNITS = {"m/s": 1.0, "km/h": 1 / 3.6, "mph": KMH_PER_MPH / 3.6, "knots": KMH_PER_KNOT / 3.6}
# Steps shorter than this show no direction or speed through the noise.
CLEAR_STEP_M = 20.0


class Sensors(NamedTuple):
    """How to read the optional columns. None or False means absent, or at odds with the trace."""

    speed_unit: str | None
    heading: bool
    usual_accuracy: float | None

    def applied_to(self, trips: Traces) -> Traces:
        """Trips with speeds in metres a second, and accuracy relative to the usual."""
        if np.isnan([trips.fixes[name] for name in ("speed", "heading", "accuracy")]).all():
            return trips
        fixes = trips.fixes.copy()
        fixes["speed"] *= SPEED_UNITS.get(self.speed_unit or "", np.nan)
        fixes["heading"] *= 1 if self.heading else np.nan
        fixes["accuracy"] = np.clip(fixes["accuracy"] / (self.usual_accuracy or np.nan), 0.3, 20)
        return trips._replace(fixes=fixes)


class Survey(NamedTuple):
    noise: Noise
    interval_s: float
    sensors: Sensors
    trips: int  # in the whole input, roughly
    sparse_share: float  # of the trips
    timed: bool = True  # whether all of them have times


def survey(roads: Roads, trips: Traces, all_fixes: int) -> Survey:
    """Estimate by matching a sample of `trips` until its residuals agree with the noise assumed."""
    within = np.ones(len(trips.fixes) - 1, np.bool_)
    within[trips.start[1:-1] - 1] = False
    interval_s = float(np.median(np.diff(trips.fixes["time_s"])[within]))
    sensors = _check_sensors(trips, within)
    wanted = int(np.clip(SAMPLE_SHARE * all_fixes, *SAMPLE_FIXES))
    # Errors persist for many seconds, so a dense trace needs more fixes to show as much.
    dense = max(1, round(5 / interval_s))
    sample = sensors.applied_to(sample_of(trips, wanted * dense, STRETCH_FIXES * dense))
    distance_m = distance_to_road(
        roads, sample.fixes["x"][::dense], sample.fixes["y"][::dense], NEAR_M
    )
    on_map_m = distance_m[distance_m < NEAR_M]
    first_m = float(np.median(on_map_m)) / MEDIAN_SIGMAS if len(on_map_m) else 0.0
    noise = Noise(max(LEAST_SIGMA_M, first_m * (1 + first_m / 30)))  # a wrong road is often nearer
    for _ in range(ROUNDS):
        assumed, each = noise, noise.for_each(len(sample.vehicle))
        noise = pooled(residual_sums(sample, run(Hmm(), roads, sample, each).points, each), assumed)
        if abs(np.log(noise.sigma_m / assumed.sigma_m)) < np.log(SETTLED):
            break
    time_s, sizes = trips.fixes["time_s"], np.diff(trips.start)
    mean_step_s = (time_s[trips.start[1:] - 1] - time_s[trips.start[:-1]]) / (sizes - 1)
    sparse_share = float(np.mean(mean_step_s >= SPARSE_S))
    timed = not trips.fixes["untimed"].any()
    return Survey(noise, interval_s, sensors, int(all_fixes / sizes.mean()), sparse_share, timed)


def sample_of(trips: Traces, fixes: int, stretch: int) -> Traces:
    """About `fixes` fixes, as evenly spread stretches that each become a trip."""
    sizes = np.diff(trips.start)
    trip, number = runs_and_places(np.maximum(sizes // stretch, 1))
    size = np.minimum(sizes[trip], stretch)
    first = trips.start[trip] + number * stretch
    taken = np.unique(np.linspace(0, len(trip) - 1, int(np.ceil(fixes / size.mean()))).astype(int))
    chosen = trips.fixes.take(ranges(first[taken], size[taken]))
    return Traces(starts_of(size[taken]), chosen, np.arange(len(taken)))


def _check_sensors(trips: Traces, within: Flags) -> Sensors:
    """Hold the speed and heading columns against the vehicle's own movement."""
    fixes = trips.fixes
    east_m, north_m = np.diff(fixes["x"]), np.diff(fixes["y"])
    step_m = np.hypot(east_m, north_m)
    clear = within & (step_m > CLEAR_STEP_M)
    clear = clear if clear.sum() >= 5 else within & (step_m > CLEAR_STEP_M / 4)
    speed_ms = step_m[clear] / np.diff(fixes["time_s"])[clear]
    stated = (fixes["speed"][:-1] + fixes["speed"][1:])[clear] / 2
    unit = None
    if (stated > 0).sum() > len(stated) / 2:
        ratio = float(np.median(speed_ms[stated > 0] / stated[stated > 0]))
        nearest = min(SPEED_UNITS, key=lambda name: abs(np.log(ratio / SPEED_UNITS[name])))
        unit = nearest if abs(np.log(ratio / SPEED_UNITS[nearest])) < 0.5 else None

    stated = np.radians(fixes["heading"][:-1][clear])
    known = np.isfinite(stated)
    agreement = np.cos(stated - np.arctan2(east_m, north_m)[clear])[known]
    heading = bool(known.any() and np.median(agreement) > 0.7 and np.nanstd(fixes["heading"]) > 0)
    accuracy = fixes["accuracy"][fixes["accuracy"] > 0]
    return Sensors(unit, heading, float(np.median(accuracy)) if len(accuracy) else None)
