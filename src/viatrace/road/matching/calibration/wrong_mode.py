"""Noticing traces that are not of the network's mode, before they are forced onto its roads.

Speed alone cannot tell a rider from a car in a jam. So slow traces are refused only if the map's
paths explain them much better than its roads do.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import run_of
from viatrace.errors import InputError, MissingOptionError, option
from viatrace.io.results import Finding, caveat
from viatrace.road.matching.calibration.survey import sample_of, survey
from viatrace.road.matching.engine import run
from viatrace.road.matching.hmm.matcher import Hmm
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.network import Network
from viatrace.road.network.profiles.profile import PATH_CLASSES
from viatrace.road.network.read import is_for_cars_by_default, read_again
from viatrace.road.traces.trips import Status, Traces
from viatrace.settings import Mode

# A brisk speed is held for this long, and a tenth of the distance is covered faster.
WINDOW_S, BRISK_SHARE = 30.0, 0.9
RIDING_KMH, RACING_KMH = 25.0, 36.0  # the most that riders' brisk speed usually is, and ever is
WALKING_KMH = 8.0  # walkers cover half their distance more slowly
TOO_FAST_KMH = {"foot": 18.0, "bicycle": 50.0}
SAMPLE_FIXES, STRETCH_FIXES = 4000, 200
FAR_M, CLOSE_M = 30.0, 3.0  # no fix counts as further off; and a fit this close needs no rival
# Noise alone, among dense paths, brings a car's fixes down to about 0.85 of their distance.
NEARER = 0.75
# A taxi may cut through a lane that is mapped as a footway, but not for so long.
PATH_M, PATH_SHARE = 600.0, 0.05
SLOW_KM = 5.0  # of slow travel, before that alone is worth a word


class _Fit(NamedTuple):
    distance_m: float  # of the mean fix from its route
    path_m: float  # of the routes, on ways that no car can use
    path_share: float


def check_mode(network: Network, trips: Traces) -> list[Finding]:
    """Refuse riders or walkers that are about to be matched as cars, or else voice any doubt.

    Traces that are in doubt are no ground for mending the map.
    """
    usual_kmh, kmh, km = _speeds(trips)
    if network.profile.active:
        if not kmh > TOO_FAST_KMH[network.mode]:
            return []
        text = (
            "The traces often reach {kmh:.0f} km/h, which is too fast for "
            f"{network.profile.words.travelling}. Some may be of buses, trains or cars: take "
            f"those trips out, or change {option('mode')}."
        )
        return [caveat("too_fast", text, kmh=kmh)]
    if kmh > RACING_KMH or not is_for_cars_by_default(network):
        return []
    mode: Mode = "foot" if usual_kmh < WALKING_KMH else "bicycle"
    _refuse_if_on_paths(network, mode, sample_of(trips, SAMPLE_FIXES, STRETCH_FIXES), kmh)
    if not (kmh < RIDING_KMH and km > SLOW_KM):
        return []
    text = (
        "The traces seldom pass {kmh:.0f} km/h. If they are not of cars, run again with "
        f"{option('mode', mode)}. If they are, {option('mode', 'car')} lets them mend the map."
    )
    return [caveat("slow", text, kmh=kmh)]


def _speeds(trips: Traces) -> tuple[float, float, float]:
    """The usual and the brisk km/h, NaN if there are no times, and the km that they rest on."""
    fixes, trip = trips.fixes, run_of(trips.start)
    clock_s = fixes["time_s"] - fixes["time_s"][trips.start[trip]]
    clock_s += trip * (clock_s.max() + 2 * WINDOW_S)
    later = np.searchsorted(clock_s, clock_s + WINDOW_S)
    first = np.flatnonzero((later < trips.start[trip + 1]) & ~fixes["untimed"])
    if len(first) < 3:
        return np.nan, np.nan, 0.0
    place, later = fixes["x"] + 1j * fixes["y"], later[first]
    speed_ms = np.abs(place[later] - place[first]) / (clock_s[later] - clock_s[first])
    # A stray fix spoils the window that ends on it and the one that begins there, but no third.
    speed_ms = np.minimum(speed_ms[1:-1], np.minimum(speed_ms[2:], speed_ms[:-2]))
    metres = speed_ms * np.diff(clock_s)[first[1:-1]] + 1e-9
    usual, brisk = np.quantile(speed_ms, [0.5, BRISK_SHARE], weights=metres, method="inverted_cdf")
    return float(usual) * 3.6, float(brisk) * 3.6, metres.sum() / 1000


def _refuse_if_on_paths(network: Network, mode: Mode, sample: Traces, kmh: float) -> None:
    steps_m = np.hypot(np.diff(sample.fixes["x"]), np.diff(sample.fixes["y"]))
    if steps_m.sum() < PATH_M or not network.tally.get(network.profile.words.closed):
        return
    as_cars = _fit(network, network, sample)
    if as_cars.distance_m < CLOSE_M:
        return
    try:
        other = read_again(network, mode)
    except InputError:  # the map has nothing for them
        return
    own = _fit(other, network, sample)
    on_paths = own.path_m >= PATH_M and own.path_share >= PATH_SHARE
    if on_paths and own.distance_m <= NEARER * as_cars.distance_m:
        slow = f"they seldom pass {kmh:.0f} km/h, and " if kmh > 0 else ""
        rival = "bicycle" if mode == "foot" else "foot"
        raise MissingOptionError(
            f"The traces seem to be of {other.profile.words.users}, not cars: {slow}"
            f"{own.path_share:.0%} of their length follows paths that are closed to cars.",
            {"mode": mode},
            f"There is also {option('mode', rival)}. If they are cars, give "
            f"{option('mode', 'car')}.",
        )


def _fit(network: Network, source: Network, sample: Traces) -> _Fit:
    """Match the sample, whose places are on the plane of the `source`, obeying the one-ways."""
    assert network.projection is not None and source.projection is not None
    fixes = sample.fixes.copy()
    degrees = source.projection.to_degrees(fixes["x"], fixes["y"])
    fixes["x"], fixes["y"] = network.projection.to_metres(*degrees)
    roads, sample = prepare(network), sample._replace(fixes=fixes)
    found = survey(roads, sample, len(fixes))
    noise = found.noise.for_each(len(sample.vehicle))
    points, legs = run(Hmm(), roads, found.sensors.applied_to(sample), noise)
    distance_m = np.where(points["status"] == Status.MATCHED, np.abs(points["left_m"]), FAR_M)
    path = network.links["road_class"].is_in(PATH_CLASSES).fill_null(False).to_numpy()
    metres = legs["to_m"] - legs["from_m"]
    path_m = float(metres[path[legs["link"]]].sum())
    return _Fit(float(distance_m.clip(0, FAR_M).mean()), path_m, path_m / max(metres.sum(), 1.0))
