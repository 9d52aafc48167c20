"""The methods that the paper measures itself against."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, Ints, totals
from viatrace.rail.inference.direct.aema import MAX_ITERATIONS, adaptive_start
from viatrace.rail.inference.direct.basis import Basis
from viatrace.rail.inference.direct.events import DirectSample, Learned, direct_method
from viatrace.rail.inference.direct.feasible import INTERVALS, Feasible

# Boarding probabilities are kept for this many trains; later ones share the last.
PLACES = 8
# Each platform and interval is shrunk to the network by this many riders, for the sparse ones.
PRIOR_RIDERS = 2.0
TOLERANCE = 1e-4


class LastTrain:
    """LTRM: the train that arrives last before tap-out."""

    def chances(self, trains: Feasible) -> tuple[Floats, Floats]:
        chosen = trains.only_best(-trains.egress_s)
        return chosen, chosen


class Boarding(NamedTuple):
    """A train's chance of being boarded, times the density of its egress.

    PTAM counts trains from the rider's reaching the platform, by the `access` distribution. MPTAM
    has none, and counts from tap-in.
    """

    egress: Basis
    boarding: Floats  # [entry group, trains passed]
    access: Basis | None

    def ways(self, trains: Feasible) -> tuple[Ints, Ints, Floats]:
        """Each way to ride a candidate: the candidate, its cell of `boarding`, its likelihood."""
        entry = trains.entry_group
        if self.access is None:
            train = np.arange(len(entry))
            passed, reached = trains.rank, np.ones(len(entry))
        else:
            in_time = self.access.within(entry, trains.before_s)
            first, train = trains.earlier()
            passed = train - first
            reached = (in_time - np.roll(in_time, 1) * (trains.rank > 0))[first]
        cell = entry[train] * PLACES + np.minimum(passed, PLACES - 1)
        density = np.exp(self.egress.log_density(trains.exit_group, trains.egress_s))
        return train, cell, reached * self.boarding.ravel()[cell] * density[train] + 1e-300

    def chances(self, trains: Feasible) -> tuple[Floats, Floats]:
        train, _, likelihood = self.ways(trains)
        posterior = trains.normalised(totals(train, likelihood))
        return posterior, posterior


def _maximise(sample: DirectSample, access: Basis | None) -> Learned:
    """EM on the boarding probabilities; without a fixed access, on the egress as well."""
    trains, cells = sample.trains, (sample.entries * INTERVALS, PLACES)
    rule = Boarding(adaptive_start(sample), np.full(cells, 1 / PLACES), access)
    steps: list[tuple[Basis, float]] = []
    while len(trains.journey) and len(steps) <= MAX_ITERATIONS:
        train, cell, likelihood = rule.ways(trains)
        total = totals(trains.owner[train], likelihood)
        steps.append((rule.egress, np.log(total).mean()))
        if len(steps) > 1 and steps[-1][1] - steps[-2][1] < TOLERANCE:
            break
        share = likelihood / total[trains.owner[train]]
        riders = totals(cell, share, rule.boarding.size).reshape(cells)
        riders = riders + PRIOR_RIDERS * (riders.sum(axis=0) + 1) / (riders.sum() + PLACES)
        rule = rule._replace(boarding=riders / riders.sum(axis=1, keepdims=True))
        if access is None:
            egress = Basis.fit(sample.exits, trains.exit_group, trains.egress_s, share)
            rule = rule._replace(egress=egress)
    return Learned(rule, steps)


@direct_method
def fit_ltrm(sample: DirectSample) -> Learned:
    return Learned(LastTrain(), [])


@direct_method
def fit_ptam(sample: DirectSample) -> Learned:
    return _maximise(sample, sample.access)


@direct_method
def fit_mptam(sample: DirectSample) -> Learned:
    return _maximise(sample, None)
