"""Choosing the prior over routes: the one that best finds fixes that were hidden from it."""

import numpy as np

from viatrace.arrays import Floats, run_of, totals
from viatrace.road.matching.calibration.survey import Survey, sample_of
from viatrace.road.matching.hmm.candidates import links_near
from viatrace.road.matching.hmm.costs import PRIORS, SHORTEST, USUAL_PRIOR
from viatrace.road.matching.hmm.matcher import weigh
from viatrace.road.matching.hmm.roads import prepare
from viatrace.road.matching.hmm.viterbi import decode
from viatrace.road.network import Network
from viatrace.road.traces.trips import Traces

SPARSE = 0.5  # with a smaller share of sparse trips, the fixes leave the prior little to do
# Each stretch of the sample lasts this long, and all but its ends is hidden.
STRETCH_S = 360.0
# Stretches are tried in batches of this many, until one prior leads by so many standard errors.
BATCH, BATCHES, LEAST_STRETCHES = 50, 6, 20
USUAL_LEAD, SHORTEST_LEAD = 0.5, 2.0
LEAST_SHARE = 0.1  # stretches for each trip: a large job can afford more
APART_M = 300.0, 3000.0  # its ends: nearer, there is no choice; further, the search is slow
HIDDEN = 8  # fixes of each that are looked for,
FOUND_SIGMAS, FOUND_M = 2.0, 5.0  # within this of the route


def choose_prior(network: Network, trips: Traces, survey: Survey) -> str:
    """One of `PRIORS`."""
    if survey.sparse_share < SPARSE or network.profile.active:
        return USUAL_PRIOR
    size = max(3, round(STRETCH_S / survey.interval_s) + 1)
    usual_size = min(size, len(trips.fixes) // len(trips.vehicle))
    sample = sample_of(trips, BATCH * BATCHES * usual_size, size)
    first, last = sample.start[:-1], sample.start[1:] - 1
    place = sample.fixes["x"] + 1j * sample.fixes["y"]
    apart_m = np.abs(place[last] - place[first])
    usable = np.flatnonzero((last > first + 1) & (apart_m > APART_M[0]) & (apart_m < APART_M[1]))
    if len(usable) < LEAST_STRETCHES:
        return USUAL_PRIOR
    batches, gain = -(-len(usable) // BATCH), np.empty(0)
    for batch in range(batches):
        found = _held_out_scores(network, sample.take(usable[batch::batches]), survey)
        gain = np.append(gain, found[SHORTEST] - found[USUAL_PRIOR])
        lead = gain.mean() * np.sqrt(len(gain)) / (gain.std() + 1e-9)
        if len(gain) >= LEAST_SHARE * survey.trips and not -USUAL_LEAD < lead < SHORTEST_LEAD:
            break
    return SHORTEST if lead > SHORTEST_LEAD / 2 else USUAL_PRIOR


def _held_out_scores(network: Network, sample: Traces, survey: Survey) -> dict[str, Floats]:
    """For each prior, the share of each stretch's hidden fixes that its route passes."""
    first, last = sample.start[:-1], sample.start[1:] - 1
    shown = sample.fixes.take(np.column_stack([first, last]).ravel())
    ends = Traces(2 * np.arange(len(first) + 1), shown, np.arange(len(first)))
    roads, noise = prepare(network, wrong_ways=True), survey.noise.for_each(len(first))
    anchors, candidates = weigh(roads, survey.sensors.applied_to(ends), noise)
    hidden = np.unique(np.linspace(first + 1, last - 1, HIDDEN).round().astype(np.int64))
    stretch = np.searchsorted(first, hidden) - 1
    x, y = sample.fixes["x"][hidden], sample.fixes["y"][hidden]
    near = links_near(roads, x, y, FOUND_M + FOUND_SIGMAS * survey.noise.sigma_m)
    fix, link = run_of(near.start), near.items["link"]

    def score(prior: str) -> Floats:
        roads = prepare(network, wrong_ways=True, prior=prior)
        # Only the cheapest route is wanted, not its rivals.
        costs = roads.costs._replace(beam=1.0, wide_beam=0.0)
        legs = decode(roads, anchors, candidates, costs).legs
        on = np.isin(stretch[fix] << 32 | link, legs["trip"].astype(np.int64) << 32 | legs["link"])
        passed = np.bincount(fix, on, len(hidden)) > 0
        return totals(stretch, passed.astype(float)) / np.bincount(stretch)

    return {prior: score(prior) for prior in PRIORS}
