"""A trace as the networks see it: cut into stretches, rid of spikes, and smoothed several ways.

Places are complex numbers, east + i north, so that turning into a link's frame is one product.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from viatrace.arrays import Flags, Floats, Ints, Records, run_of, runs_and_places
from viatrace.road.matching.hmm.anchors import find_anchors, spikes
from viatrace.road.matching.hmm.costs import EVERY_FIX, Costs
from viatrace.road.matching.neural.shortlist import SIGHTING
from viatrace.road.traces.trips import Traces

Places = NDArray[np.complexfloating[Any, Any]]

# Longer trips are read in parts, which bounds memory; the path search still sees them whole.
STRETCH_FIXES = 512
# Neighbours on each side over which a stop is averaged, and how near (in sigmas) they must be.
STOP_FIXES, STOP_SIGMAS = 12, (1.0, 0.6)
TOP_SPEED_MS = 45.0
# Whole links between two fixes are at most this much longer than the straight line, plus slack.
WINDING, SLACK_SIGMAS, SLACK_MS = 1.4, 1.5, 4.0
LEAST_WEIGHT = 0.1
# In nats: the shortlist's beams after short and long steps.
# A long step tells more, so less of the evidence for an entry is still to come.
STEP_S, LIVE_BEAM, LISTED_BEAM = (5.0, 30.0), (13.0, 9.0), (9.0, 5.0)


class Trace(NamedTuple):
    """Every array but the first has a row for each fix."""

    stretch_start: Ints
    anchors: Records  # one a fix
    place: Places
    spike: Floats  # 1 where the place is a guess
    sigma_m: Floats
    drift: Floats  # the share of its error's variance that persists
    elapsed_s: Floats  # since the fix before
    sightings: Records
    timed: Flags  # whether the times say where it is; not if they are made up


def read_trace(trips: Traces, noise: Records, costs: Costs, long_steps: bool = True) -> Trace:
    """Without `long_steps`, the shortlist treats every step as a short one."""
    anchors = find_anchors(trips, noise, EVERY_FIX).items
    start = _stretches(trips.start)
    variance = anchors["white_m2"] + anchors["drift_m2"]
    sigma_m, drift = np.sqrt(variance), anchors["drift_m2"] / variance
    before, after = neighbours(start, np.array([-1, 1])).T
    time_s, place = anchors["time_s"], anchors["x"] + 1j * anchors["y"]
    spike = spikes(place.real, place.imag, run_of(start), sigma_m)
    share = (time_s - time_s[before]) / np.maximum(time_s[after] - time_s[before], 1e-9)
    place = np.where(spike, place[before] + share * (place[after] - place[before]), place)
    anchors["x"], anchors["y"], elapsed_s = place.real, place.imag, time_s - time_s[before]

    sightings = np.empty(len(place), SIGHTING)
    sightings["x"], sightings["y"], sightings["sigma_m"] = place.real, place.imag, sigma_m
    repeated = drift * np.exp(-elapsed_s / anchors["drift_s"])
    sightings["repeated"] = repeated
    sightings["weight"] = np.maximum(independence(repeated) * ~spike, LEAST_WEIGHT)
    likely_m = WINDING * np.abs(place - place[before]) + SLACK_SIGMAS * sigma_m
    likely_m += SLACK_MS * np.minimum(elapsed_s, 60)
    sightings["radius_m"] = np.minimum(likely_m, TOP_SPEED_MS * np.clip(elapsed_s, 1, 120))
    sightings["idle"] = long_steps * costs.idle_metre * np.abs(place - place[before])
    step_s = np.maximum(elapsed_s, elapsed_s[after])
    sightings["breach"] = costs.unseen_breach * step_s
    sightings["live_beam"] = np.interp(long_steps * step_s, STEP_S, LIVE_BEAM)
    sightings["listed_beam"] = np.interp(long_steps * step_s, STEP_S, LISTED_BEAM)
    return Trace(
        start,
        anchors,
        place,
        spike * 1.0,
        sigma_m,
        drift,
        elapsed_s,
        sightings,
        ~trips.fixes["untimed"],
    )


def independence(correlation: Floats) -> Floats:
    """What each of a run of fixes is worth, if its error is so correlated with the last one's."""
    return (1 - correlation) / (1 + correlation)


def _stretches(trip_start: Ints) -> Ints:
    sizes = np.diff(trip_start)
    parts = -(-sizes // STRETCH_FIXES)
    trip, part = runs_and_places(parts)
    return np.append(trip_start[trip] + part * sizes[trip] // parts[trip], trip_start[-1])


def neighbours(start: Ints, lags: Ints) -> Ints:
    """(fixes, lags) the fix so many after each, or the end of its stretch if that comes first."""
    run = run_of(start)[:, None]
    return np.clip(np.arange(len(run))[:, None] + lags, start[run], start[run + 1] - 1)


def mean_place(trace: Trace, first_lag: int, last_lag: int) -> Places:
    lags = np.arange(first_lag, last_lag + 1)
    return trace.place[neighbours(trace.stretch_start, lags)].mean(1)


def stopping_place(trace: Trace) -> tuple[Places, Floats, Floats]:
    """The mean of the fixes that seem to share each fix's place; how many before, and after."""
    lags = np.arange(-STOP_FIXES, STOP_FIXES + 1)
    near = neighbours(trace.stretch_start, lags)
    real = near == np.arange(len(near))[:, None] + lags
    estimate, places = mean_place(trace, -1, 1), trace.place[near]
    for sigmas in STOP_SIGMAS:
        apart = np.abs(estimate[near] - estimate[:, None]) / (sigmas * trace.sigma_m[:, None])
        weight = np.exp(-0.5 * np.minimum(apart, 9).astype(np.float32) ** 2) * real
        estimate = (weight * places).sum(1) / weight.sum(1)
    return estimate, weight[:, :STOP_FIXES].sum(1), weight[:, STOP_FIXES + 1 :].sum(1)
