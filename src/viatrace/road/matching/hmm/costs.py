"""The HMM's costs, in nats: minus the log of how likely each thing is.

They are the same for every city and fleet. docs/methods/matching.md says how they were set.
"""

from typing import NamedTuple

from viatrace.road.network.profiles.profile import Profile


class Costs(NamedTuple):
    # The route.
    reference_ms: float = 40 / 3.6  # the speed of an ordinary link,
    stroke_m: float = 1000.0  # and the length of its stroke,
    metre: float = 0.018  # on which a metre costs this
    slowness: float = 0.55  # a metre's cost grows with this power of the time it takes,
    stroke: float = 0.05  # and falls with this power of its stroke's length
    leaving: float = 0.4  # for turning off a stroke, where the map gives no classes to go by
    access_m: float = 300.0  # this near the ends of a trip,
    access: float = 0.5  # turns cost less by this share: it must get to its door
    junction: float = 0.12
    right_angle: float = 0.55
    angle_power: float = 1.3
    bend: float = 0.3  # share of the junction's and angle's that is paid with no other way on
    turn_back: float = 6.0
    dead_end: float = 5.0  # for turning back where there is no other way on
    banned_turn: float = 7.0
    wrong_way: float = 8.0  # for setting off against a one-way street,
    wrong_metre: float = 0.02  # and extra for each metre of it
    unseen_breach: float = 0.1  # for either breach, per second in which no fix shows it

    # Time.
    pace: float = 1.3  # multiple of a road's speed that is still unremarkable
    unknown_pace: float = 2.0  # times that again, where the map gives neither speed nor class
    speeding: float = 0.02  # per metre, and per multiple of that speed beyond it
    surge: float = 0.006  # per metre by which a step outruns those around it
    overrun: float = 0.07  # per metre of a detour that the time does not allow
    bypassing: float = 0.05  # per metre of a detour round fixes that went straight on
    crawl: float = 0.03  # per metre, at most, of creeping steadily along a fast road
    fast_fix: float = 2.0  # at most, for a stated speed too high for the road

    # The fixes.
    map_error_m: float = 4.0  # between a lane and the line that stands for it
    tail: float = 18.0  # squared sigmas at which a distance's cost turns from square to linear
    along: float = 0.6  # weight of the distance past a link's end
    back_step: float = 0.5  # weight of a step backwards along a link
    heading: float = 3.0  # for a stated heading at odds with the road
    tunnel: float = 2.0  # for having a fix in a tunnel at all
    silence: float = 2.0  # for each fix that is missed in the open,
    most_silence: float = 10.0  # up to this in one gap
    merge_sigmas: float = 1.3  # fixes this near an anchor join it,
    merge_m: float = 15.0  # as do those within this distance
    merged_floor: float = 0.3  # least share of a fix's variance left after averaging
    reach_sigmas: float = 3.0  # candidates lie within this many sigmas,
    reach_m: float = 20.0  # plus this distance
    drift_reach_m: float = 12.0  # and up to this again where the noise drifts, with its long tails
    trim_share: float = 0.5  # an end link is kept if this share of it was driven, however short
    break_trim_m: float = 45.0  # at a break, fixes stray this far up a road that was not taken

    # Stands.
    stand_m: float = 100.0  # fixes at rest scatter by up to this, as a root mean square,
    stand_s: float = 40.0  # for at least this long
    stand_cosine: float = 0.45  # a turn that is sharper than this counts towards a stand,
    stand_evidence: float = 3.5  # which takes this much in all
    progress: float = 0.3  # steady progress explains more than this share of a scatter in motion
    stand_edge: float = 1.5  # at either end, fixes beyond this multiple of the scatter are moving
    stand_error: float = 0.6  # share of the scatter's variance that is left in its mean

    # Leaving the network.
    skip: float = 9.0  # for an unmatched anchor,
    skip_second: float = 0.06  # for each second of the steps around it,
    skip_square: float = 0.0015  # and for their square: long steps leave time for errands
    untimed_skip: float = 14.0  # for all three, in a trace with no times
    off_road: float = 14.0  # for going where the map has no road,
    off_end: float = 8.0  # or for beginning or ending there;
    off_fix: float = 4.0  # an anchor there then costs this, in place of `skip`
    idle_metre: float = 0.034  # off the roads; dearer than any street, or sparse trips would stop
    unseen_metre: float = 0.03  # extra, on roads driven while the fixes were elsewhere
    restart: float = 21.0  # for any other break,
    restart_second: float = 0.3  # and for each second in which a way round might have been taken

    # The search.
    beam: float = 5.5
    dense_beam: float = 10.0  # widens the beam by this over the seconds of a step
    strain: float = 9.0  # a step this much dearer than its distance has the trip searched again,
    wide_beam: float = 16.0  # with this beam,
    wide_s: float = 20.0  # of which half the widening is left in a step this long
    ahead: float = 0.022  # A*'s estimate per metre to go: that of a side street, for speed


COSTS = Costs()
EVERY_FIX = COSTS._replace(merge_m=0.0, merge_sigmas=0.0)  # gives each an anchor of its own

# What travellers seek in a route, as the costs that differ. Most keep to main roads with few turns,
# and sometimes go out of their way; others take the shortest way.
USUAL_PRIOR, SHORTEST = "main_roads", "shortest"
PRIORS: dict[str, dict[str, float]] = {
    USUAL_PRIOR: {},
    SHORTEST: {"slowness": 0.0, "stroke": 0.0, "leaving": 0.0, "right_angle": 0.15, "access": 1.0}
    | {"metre": 0.016, "turn_back": 8.0, "dead_end": 8.0, "skip_square": 0.0},
}


def costs_for(profile: Profile, prior: str = USUAL_PRIOR) -> Costs:
    """The costs above are a car's."""
    motion = profile.motion
    return COSTS._replace(reference_ms=motion.reference_ms, **{**motion.costs, **PRIORS[prior]})
