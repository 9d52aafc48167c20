"""Offsets of a line's direction that its walks have taken up.

Trains that are timed too early make every way in look short, and every way out look long by as
much. Riders are grouped rightly, but each group's train is at the wrong time.
"""

import numpy as np

from viatrace.arrays import Floats, totals
from viatrace.rail.inference.network import walks
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.timetable.routes import ACCESS, EGRESS

# A way is judged if so many riders enter at platforms where as many leave.
MIN_RIDERS = 300
# Less than this may be the stations' own doing.
MIN_SKEW_S = 25.0


def hidden_offsets(learner: Learner, parameters: Parameters, *, replaced: bool) -> Floats:
    """By way: what to add to its times for its walks in and out to compare as the others' do.

    Trains that were `replaced` say nothing of the time, and then in and out are made alike.
    """
    timetable, pooling, own = learner.timetable, learner.pooling, learner.problem.routes.walks
    tracks, count = len(timetable.track_station), len(parameters.offset_s)
    typical_s = walks.typical_s(pooling, parameters.walks)
    riders = totals(pooling.walk, parameters.walks.riders, own.height)

    def by_track(kind: int, end: str) -> tuple[Floats, Floats]:
        chosen = (own["kind"] == kind).to_numpy()
        track = own[end].to_numpy()[chosen]
        walkers = totals(track, riders[chosen], tracks)
        return totals(track, (riders * typical_s)[chosen], tracks) / (walkers + 1e-9), walkers

    (in_s, entries), (out_s, exits) = by_track(ACCESS, "end"), by_track(EGRESS, "start")
    way, track = np.divmod(np.unique(timetable.way * tracks + timetable.track), tracks)
    weight = np.minimum(entries, exits)[track]
    both = totals(way, weight, count)
    skew_s = totals(way, weight * (out_s - in_s)[track] / 2, count) / (both + 1e-9)
    judged = both >= MIN_RIDERS
    if judged.any() and not replaced:
        skew_s -= np.median(skew_s[judged])
    return np.where(judged & (np.abs(skew_s) >= MIN_SKEW_S), skew_s.round(), 0.0)
