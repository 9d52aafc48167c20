"""STPGM-AEMA, and its two ablations: without the adaptive start, and without attention."""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats, totals
from viatrace.rail.inference.direct.basis import FALLBACK_SPREAD, Basis
from viatrace.rail.inference.direct.events import DirectSample, Learned, direct_method
from viatrace.rail.inference.direct.feasible import INTERVALS, Feasible

# The stopping rules of equation 34: on the parameters, on the objective, and on iterations.
PARAMETER_TOLERANCE_S, OBJECTIVE_TOLERANCE, MAX_ITERATIONS = 1e-3, 1e-1, 50
# Without the adaptive start, so many random means are tried, within this range.
RANDOM_STARTS, RANDOM_RANGE_S = 5, (30, 300)


class Attention(NamedTuple):
    """The UA unit: hard attention on the train whose egress is most like the mean."""

    egress: Basis

    def chances(self, trains: Feasible) -> tuple[Floats, Floats]:
        mean_s, egress_s = self.egress.mean_s[trains.exit_group], trains.egress_s
        # The cosine between the key (egress, mean) and the query (mean, mean): equations 27 to 29.
        score = (egress_s + mean_s) / (np.hypot(egress_s, mean_s) * np.sqrt(2))
        return trains.normalised(score), trains.only_best(score)  # equations 30 and 31


class EgressPosterior(NamedTuple):
    """The ordinary E-step: each train in proportion to the density of its egress."""

    egress: Basis

    def chances(self, trains: Feasible) -> tuple[Floats, Floats]:
        density = np.exp(self.egress.log_density(trains.exit_group, trains.egress_s))
        posterior = trains.normalised(density)
        return posterior, posterior


def adaptive_start(sample: DirectSample) -> Basis:
    """The UB unit: the egress times of journeys that have only one train (equation 24)."""
    trains = sample.trains
    return Basis.fit(sample.exits, trains.exit_group, trains.egress_s, trains.alone)


def _random_start(sample: DirectSample) -> Basis:
    size = sample.exits * INTERVALS
    low, high = np.log(RANDOM_RANGE_S)
    centre = sample.rng.uniform(low, high, size)
    return Basis(centre, np.full(size, FALLBACK_SPREAD), np.zeros(size))


def _objective(trains: Feasible, basis: Basis, share: Floats) -> Floats:
    """Equation 26, by exit and interval."""
    group = trains.exit_group
    return totals(group, share * basis.log_density(group, trains.egress_s), len(basis.centre))


def _iterate(
    sample: DirectSample, basis: Basis, rule: type[Attention] | type[EgressPosterior]
) -> Learned:
    """The UE, UA and UM units in turn. Each exit and interval stops by itself."""
    trains = sample.trains
    group, running = trains.exit_group, np.ones(len(basis.centre), bool)

    steps = []
    for iteration in range(MAX_ITERATIONS + 1):
        share = rule(basis).chances(trains)[1]
        before = _objective(trains, basis, share)
        steps.append((basis, before.sum() / max(len(trains.journey), 1)))
        if iteration == MAX_ITERATIONS or not running.any():
            break
        best = Basis.fit(sample.exits, group, trains.egress_s, share)  # equation 33
        moved_s = np.hypot(best.mean_s - basis.mean_s, best.sd_s - basis.sd_s)
        gain = _objective(trains, best, share) - before
        basis = Basis._make(np.where(running, best, basis))
        running &= (moved_s >= PARAMETER_TOLERANCE_S) & (gain >= OBJECTIVE_TOLERANCE)
    return Learned(rule(basis), steps, rule(steps[0][0]))


@direct_method
def fit_aema(sample: DirectSample) -> Learned:
    return _iterate(sample, adaptive_start(sample), Attention)


@direct_method
def fit_ema(sample: DirectSample) -> Learned:
    """Each exit and interval starts from the random start that ends best."""
    starts = [_random_start(sample) for _ in range(RANDOM_STARTS)]
    ends = [_iterate(sample, start, Attention).steps[-1][0] for start in starts]
    trains = sample.trains
    best = np.argmax(
        [_objective(trains, end, Attention(end).chances(trains)[1]) for end in ends], axis=0
    )
    start = np.array(starts)[best, :, np.arange(len(best))].T
    return _iterate(sample, Basis._make(start), Attention)


@direct_method
def fit_aem(sample: DirectSample) -> Learned:
    return _iterate(sample, adaptive_start(sample), EgressPosterior)
