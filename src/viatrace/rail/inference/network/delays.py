"""Each train's delay along its run, from its bursts of exits.

A delay drifts slowly from call to call. The riders who leave at a call pull it earlier or later,
and a Kalman smoother spreads their evidence along the run.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints
from viatrace.jit import kernel
from viatrace.rail.inference.network.trellis import PRECISION, PULL, Sums

START_DRIFT_S = np.array([30.0, 8.0])
SD_RANGE_S, STEP_RANGE_S = (3.0, 240.0), (1.0, 60.0)
# Each iteration tries both deviations this much larger and smaller.
SEARCH_FACTOR = 1.15
# Times count as planned when exits agree on each train's error beyond chance, and it matters.
MIN_Z, MIN_SD_S = 4.0, 8.0
# Each rider has helped to time their own train, so it fits them better than it should. The noise
# is widened by this much, which keeps probabilities calibrated on simulated samples.
NOISE_FACTOR = 1.6
# The noise starts wide and falls slowly, so that no train settles early on its neighbour's riders.
START_NOISE_S, COOLING = 50.0, 0.85
# Trains are compared with themselves over this many calls.
LAGS = 8


class Delays(NamedTuple):
    delay_s: Floats  # by call
    drift_s: Floats  # the deviation of a delay, and of its step from one call to the next
    noise_s: float  # what is still unknown of a typical rider's train
    fitted: float = 0.0  # how many free parameters the delays amount to, for each journey

    @property
    def planned(self) -> bool:
        """Whether the train times proved to be planned ones, so that delays are inferred."""
        return bool(self.drift_s.any())


def allow_delays(delays: Delays) -> Delays:
    return delays._replace(drift_s=START_DRIFT_S, noise_s=START_NOISE_S)


def look_planned(sums: Sums, run: Ints) -> bool:
    """Whether riders of the same train, at different stations, leave early or late together."""
    pull, precision = sums.calls[:, PULL], sums.calls[:, PRECISION]
    pull = pull - precision * pull.sum() / max(precision.sum(), 1e-12)
    agreement = chance = scale = 0.0
    for lag in range(1, LAGS + 1):
        same = run[lag:] == run[:-lag]
        products = (pull[lag:] * pull[:-lag])[same]
        agreement, chance = agreement + products.sum(), chance + (products**2).sum()
        scale += (precision[lag:] * precision[:-lag])[same].sum()
    return bool(agreement > max(MIN_Z * chance**0.5, MIN_SD_S**2 * scale))


def update_delays(delays: Delays, sums: Sums, run_start: Ints, track: Ints) -> Delays:
    precision = np.ascontiguousarray(sums.calls[:, PRECISION])
    evidence = precision * delays.delay_s + sums.calls[:, PULL]
    # What all trains share at a platform cannot be told from its walk, so it is left to that.
    evidence -= (
        precision * (np.bincount(track, evidence) / (np.bincount(track, precision) + 1e-12))[track]
    )
    mean, variance = np.empty((2, len(precision)))

    def smooth(drift_s: Floats) -> float:
        return _smooth(run_start, evidence, precision, drift_s[0], drift_s[1], mean, variance)

    up, down = SEARCH_FACTOR, 1 / SEARCH_FACTOR
    factors = (1, 1), (up, 1), (down, 1), (1, up), (1, down)
    low, high = np.transpose([SD_RANGE_S, STEP_RANGE_S])
    drift_s = max(((delays.drift_s * factor).clip(low, high) for factor in factors), key=smooth)
    smooth(drift_s)
    noise_s = np.sqrt((variance * precision).sum() / max(precision.sum(), 1e-12))
    fitted = float(variance @ precision / max(sums.routes.sum(), 1))
    return Delays(
        mean, drift_s, max(NOISE_FACTOR * float(noise_s), COOLING * delays.noise_s), fitted
    )


@kernel
def _smooth(
    run_start: Ints,
    evidence: Floats,
    precision: Floats,
    sd_s: float,
    step_s: float,
    mean: Floats,
    variance: Floats,
) -> float:
    """Smooth a stationary first-order process along each run. Returns its log evidence."""
    step = min(step_s, sd_s) ** 2
    keep = np.sqrt(1.0 - step / sd_s**2)
    total = 0.0
    for run in range(len(run_start) - 1):
        centre, doubt = 0.0, sd_s**2
        for call in range(run_start[run], run_start[run + 1]):
            variance[call] = 1.0 / (1.0 / doubt + precision[call])
            mean[call] = variance[call] * (centre / doubt + evidence[call])
            total += mean[call] ** 2 / variance[call] - centre**2 / doubt
            total += np.log(variance[call] / doubt)
            centre, doubt = keep * mean[call], keep**2 * variance[call] + step
        for call in range(run_start[run + 1] - 2, run_start[run] - 1, -1):
            doubt = keep**2 * variance[call] + step
            gain = keep * variance[call] / doubt
            mean[call] += gain * (mean[call + 1] - keep * mean[call])
            variance[call] += gain**2 * (variance[call + 1] - doubt)
    return total / 2
