"""Gross mix-ups in the taps: another time zone, or origins and destinations swapped."""

import numpy as np

from viatrace.arrays import Flags, Floats
from viatrace.errors import InputError, option
from viatrace.rail.inference.network.em import Learner
from viatrace.rail.inference.network.expectation import Explainer
from viatrace.rail.taps.blocks import Taps
from viatrace.rail.times import HOUR_S

ZONES_S = HOUR_S * np.array([*range(-14, 0), *range(1, 15), -5.5, -0.5, 0.5, 5.5])
# A mix-up is held against the best of these plain offsets.
PLAIN_S = np.arange(-300.0, 301, 50)
# It must raise the log-likelihood by this much for each journey, and in all.
MIN_GAIN, MIN_TOTAL_GAIN = 0.25, 30.0
# With under this share of the journeys in the trains' hours, that alone speaks for another zone.
FEW_IN_SERVICE = 0.1


def in_service(scanner: Explainer, taps: Taps, offset_s: float) -> Flags:
    """By journey: whether it lies between the first train and the last, once those are moved."""
    first_s, last_s = scanner.earliest_s[0] + offset_s, scanner.latest_s[-1] + offset_s
    return (taps.tap_in_s >= first_s - HOUR_S / 6) & (taps.tap_out_s <= last_s + HOUR_S / 20)


def find_zone(learner: Learner, scanner: Explainer, taps: Taps) -> float:
    """The whole hours to add to the trains' times. Swapped ends are refused."""

    def score(taps: Taps, offset_s: float = 0.0) -> Floats:
        return scanner.score(taps.shifted(-offset_s, -offset_s))

    plain, served = np.stack([score(taps, s) for s in PLAIN_S]), in_service(scanner, taps, 0)

    def gain(scores: Floats, which: Flags) -> float:
        """Beyond what is asked. Trains that end early must not be moved just to cover more."""
        best = plain[:, which].sum(axis=1).max()
        return float(scores.sum() - best - max(MIN_GAIN * len(scores), MIN_TOTAL_GAIN))

    gains = {0.0: 0.0}
    for zone_s in ZONES_S.tolist():
        both = in_service(scanner, taps, zone_s) & (served | (served.mean() < FEW_IN_SERVICE))
        if both.any():
            gains[zone_s] = gain(score(taps.take(np.flatnonzero(both)), zone_s), both)
    routed = np.diff(scanner.model.chains.pair_start) > 0
    swapped = taps._replace(origin=taps.destination, destination=taps.origin)
    back = routed[swapped.pair(len(scanner.gate_s))] & served
    if gain(score(swapped.take(np.flatnonzero(back))), back) > max(gains.values()):
        raise InputError(
            f"{learner.problem.days.name}: its journeys fit the trains only with origin and "
            "destination swapped. Check that `origin` is where riders entered: exchange the two "
            f"columns, or name them with {option('columns')}."
        )
    return max(gains, key=gains.__getitem__)
