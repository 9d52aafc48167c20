"""Putting each fix on the link of its path that the network finds likeliest."""

import numpy as np

from viatrace.arrays import Flags, Ints, Records, run_of, starts_of
from viatrace.jit import hot, kernel
from viatrace.road.matching.hmm.anchors import Anchors
from viatrace.road.matching.neural.evidence import Beliefs
from viatrace.road.matching.neural.timing.choice import choose_places
from viatrace.road.matching.neural.timing.course import Course
from viatrace.road.matching.neural.timing.smoother import smooth
from viatrace.road.matching.paths import Paths
from viatrace.road.traces.trips import Traces

# A fix goes by geometry if the network gives no link on the path this much probability.
LEAST_TO_PIN = 0.01
# A junction counts as on the link before it, so a fix on the next is held this far inside.
INSIDE_M = 0.01
# A stand that scatters less than this, beside the noise in motion, is read like any other fixes.
WANDERING_SIGMAS = 1.6


def at_rest(anchors: Anchors, noise: Records) -> Flags:
    """The anchors whose fixes wander about one place, or that are a whole parked trip."""
    trip = run_of(anchors.start)
    wanders = anchors.items["scatter_m2"] > (WANDERING_SIGMAS * noise["sigma_m"][trip]) ** 2
    return wanders | anchors.parked()[trip]


def pin_fixes(
    beliefs: Beliefs,
    trips: Traces,
    anchors: Anchors,
    resting: Flags,
    paths: Paths,
    course: Course | None,
) -> tuple[Anchors, Paths]:
    """Give each fix an anchor of its own, on its likeliest leg. Anchors at rest stay whole."""
    owner = run_of(starts_of(anchors.items["fixes"]))
    placed = Paths(paths.legs, paths.leg[owner], paths.offset_m[owner])
    pinned, resting = np.zeros(len(owner), np.bool_), resting[owner]
    if len(paths.legs):
        first, end = _legs_around(paths, owner)
        _pin(beliefs, first, np.where(resting, first, end), placed, pinned)
    if course is not None:
        choose_places(beliefs, course, smooth(course), placed)
        pinned[course.steps["fix"]] = True
    driven = paths.legs[placed.leg[pinned]]
    inside_m = np.maximum(placed.offset_m[pinned], driven["from_m"] + INSIDE_M)
    placed.offset_m[pinned] = np.minimum(inside_m, driven["to_m"])

    own, moving = anchors.items.take(owner), np.flatnonzero(~resting)
    own["first_fix"][moving], own["fixes"][moving], own["span_s"][moving] = moving, 1, 0
    # An anchor with no error holds its fix exactly where it is put.
    for name in ("x", "y"):
        own[name][pinned] = trips.fixes[name][pinned]
    own["white_m2"][pinned] = own["drift_m2"][pinned] = 0
    kept = np.flatnonzero(own["first_fix"] == np.arange(len(own)))
    return (
        Anchors(np.searchsorted(kept, trips.start), own.take(kept)),
        Paths(paths.legs, placed.leg[kept], placed.offset_m[kept]),
    )


def _legs_around(paths: Paths, owner: Ints) -> tuple[Ints, Ints]:
    """A fix may be anywhere from just before the anchor before its own, to just after the next."""
    matched, piece = paths.leg >= 0, np.cumsum(paths.legs["begins"])
    legs, rank = paths.leg[matched], (np.cumsum(matched) - 1)[owner]
    lowest, highest = (
        np.searchsorted(piece, piece[legs[rank]], side) for side in ("left", "right")
    )
    return (
        np.maximum(legs.take(rank - 1, mode="clip") - 1, lowest),
        np.minimum(legs.take(rank + 1, mode="clip") + 2, highest),
    )


@kernel
def _pin(beliefs: Beliefs, first: Ints, end: Ints, paths: Paths, pinned: Flags) -> None:
    for fix in range(len(first)):
        home, most = paths.leg[fix], LEAST_TO_PIN
        if home < 0:
            continue
        for at in range(beliefs.start[fix], beliefs.start[fix + 1]):
            entry = beliefs.entries[at]
            if beliefs.probability[at] <= most:
                continue
            leg = _nearest_leg(paths.legs, entry.link, home, first[fix], end[fix])
            if leg >= 0:
                most, pinned[fix] = beliefs.probability[at], True
                paths.leg[fix], paths.offset_m[fix] = leg, entry.offset_m


@hot
def _nearest_leg(legs: Records, link: int, home: int, first: int, end: int) -> int:
    nearest = -1
    for leg in range(first, end):
        if legs[leg].link == link and (nearest < 0 or abs(leg - home) < abs(nearest - home)):
            nearest = leg
    return nearest
