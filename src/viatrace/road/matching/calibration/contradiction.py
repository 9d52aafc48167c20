"""Refusing a link table whose one-way streets the traces plainly drive the other way."""

import numpy as np

from viatrace.arrays import Ints, run_of
from viatrace.errors import MissingOptionError, option
from viatrace.io.results import Finding
from viatrace.road.matching.calibration.survey import CLEAR_STEP_M, Survey, sample_of
from viatrace.road.matching.hmm.candidates import links_near
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.network import Network
from viatrace.road.traces.trips import Traces

SAMPLE_FIXES, STRETCH_FIXES = 2000, 40
ON_ROAD_M, ON_ROAD_SIGMAS = 8.0, 2.5  # a fix within their sum may be on a link
ALIGNED = 0.7  # cosine between the vehicle's direction and the link's
# Two-way streets read as one-way put a tenth to a half of the fixes against them. Real breaches and
# noise put 2% there, or by chance more in a few traces: so the lower share needs many links.
SHARE, LINKS = 0.2, 3
WIDESPREAD_SHARE, WIDESPREAD_LINKS = 0.08, 20
LEAST_FIXES = 6


def check_directions(
    network: Network, roads: Roads, trips: Traces, survey: Survey, doubts: list[Finding]
) -> None:
    """A few streets are mended, or flagged as breaches. So many show that the table is misread.

    Where there are `doubts` of the mode, the traces may instead be of people who may go that way.
    """
    table, one_way = network.table, network.graph.reverse < 0
    if table is None or not one_way.any():
        return
    sample = sample_of(trips, SAMPLE_FIXES, STRETCH_FIXES)
    breached, lawful = _against(roads, sample, survey.noise.sigma_m)
    share = len(breached) / max(1, len(breached) + lawful)
    # Where the table has no two-way street at all, its directions are suspect from the start.
    enough = min(LINKS - 1, len(network)) if one_way.all() else LINKS
    links = len(np.unique(breached))
    least_share = WIDESPREAD_SHARE if links >= WIDESPREAD_LINKS else SHARE
    if share <= least_share or len(breached) < LEAST_FIXES or links < enough:
        return
    reading, otherwise = "Its two-way streets seem to be stored once.", ""
    if table.other_reading:
        reading = "Its direction column may mean the opposite."
        otherwise = f"If every row is a two-way street, give {option('two_way', 'all')}. "
    if doubts and not network.profile.active:
        otherwise += f"If these slow traces are not of cars, say so with {option('mode')}. "
    raise MissingOptionError(
        f"{table.name}: the traces contradict its directions: {share:.0%} of the fixes on its "
        f"roads go against a one-way link. {reading}",
        {"two_way": table.other_reading or "all"},
        f"{otherwise}To match on the table as it is, give {option('mend', False)}.",
    )


def _against(roads: Roads, trips: Traces, sigma_m: float) -> tuple[Ints, int]:
    """A link for each fix that only goes against the roads near it, and how many go with one."""
    trip, fix = run_of(trips.start), np.arange(len(trips.fixes))
    place = trips.fixes["x"] + 1j * trips.fixes["y"]
    # The direction is taken over as few fixes as show it through the noise.
    moved = np.zeros_like(place)
    for span in (16, 4, 1):
        before = np.maximum(fix - span, trips.start[trip])
        step = place[np.minimum(fix + span, trips.start[trip + 1] - 1)] - place[before]
        moved = np.where(np.abs(step) > max(CLEAR_STEP_M, 4 * sigma_m), step, moved)
    start, near = links_near(roads, place.real, place.imag, ON_ROAD_M + ON_ROAD_SIGMAS * sigma_m)
    fix = run_of(start)
    along = (moved[fix].conj() * (near["ux"] + 1j * near["uy"])).real / np.abs(moved[fix]).clip(1)
    along[near["link"] >= roads.lawful_links] = 0
    lawful = np.bincount(fix, along > ALIGNED, len(place)) > 0
    against = (along < -ALIGNED) & ~lawful[fix]
    return near["link"][against][np.unique(fix[against], return_index=True)[1]], int(lawful.sum())
