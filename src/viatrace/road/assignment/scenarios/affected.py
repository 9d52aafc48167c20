"""Which trips a change to the process affects, and how their totals depend on the coefficients.

A route that touches nothing edited keeps its utility. So a trip is affected with the larger of its
chances of touching an edit, before and after.
"""

from typing import NamedTuple

import numpy as np

from viatrace.arrays import Flags, Floats, run_of, totals
from viatrace.parallel import map_partitions
from viatrace.road.assignment.loading import load_trips
from viatrace.road.choice.exact.solution import Solution
from viatrace.road.choice.mdp import Mdp
from viatrace.road.choice.models.logit import Logit
from viatrace.road.choice.models.mixture import can_avoid
from viatrace.road.choice.models.protocol import ChoiceModel
from viatrace.road.routing.routes import Trips
from viatrace.settings import Settings

SAME = 1e-6  # in a feature's own unit, or in seconds
# In utility on an average link, for the slope of a flow. It leaves about three digits.
FLOW_NUDGE = 1e-5


class Touched(NamedTuple):
    """A process, and what is edited in it or missing from the other."""

    mdp: Mdp
    turns: Flags
    links: Flags  # whose time differs, which matters even as a first link


def differences(base: Mdp, mdp: Mdp, hour: Floats) -> tuple[Touched, Touched]:
    """In the periods of one departure's `hour`, which is (1,). Multipliers are never edited."""
    before, after = int(base.period(hour)[0]), int(mdp.period(hour)[0])
    old = base.network.index_of(mdp.network.links["link_id"])
    slower = (old < 0) | (np.abs(mdp.time_s[after] - base.time_s[before, old]) > SAME)
    source, target = old[mdp.turns.source], old[mdp.turns.target]
    old_turn = np.where(target >= 0, base.turns.find(source, target), -1)
    edited = (old_turn < 0) | slower[mdp.turns.target]
    for column in range(len(mdp.features.columns)):
        was, now = (
            f.varying[column][period] if column in f.varying else f.fixed[:, column]
            for f, period in ((base.features, before), (mdp.features, after))
        )
        edited |= np.abs(now - was[old_turn]) > SAME
    base_turns, base_links = np.ones(len(base.turns.source), bool), np.ones(base.turns.links, bool)
    base_turns[old_turn[~edited]] = base_links[old[~slower]] = False
    return Touched(base, base_turns, base_links), Touched(mdp, edited, slower)


def touch_chance(choice: ChoiceModel, touched: Touched, trips: Trips, settings: Settings) -> Floats:
    """Each trip's chance of using something edited. All the trips can arrive."""
    chance = touched.links[trips.origin] * 1.0
    if not touched.turns.any() or not len(trips):
        return chance
    if not isinstance(choice, Logit):
        return np.maximum(chance, _by_loading(choice, touched, trips, settings))
    parts = choice.cut(touched.mdp, trips)
    found = map_partitions(
        _exact_chance, (choice, touched), [trips.take(p) for p in parts], settings, "Tracing edits"
    )
    for rows, of_part in zip(parts, found, strict=True):
        chance[rows] = of_part
    return chance


def slopes(
    choice: Logit, touched: Touched, trips: Trips, weights: Floats, toll: Floats, settings: Settings
) -> Floats:
    """(4, features) how the trips' total seconds, metres, toll and affected trips grow with each
    coefficient. `weights` is (2, trips): for the first three, and for the last.

    They are the average driver's. The doubt is in the mean coefficients, and a class that wanders
    would answer to that much change out of all proportion.
    """
    choice = choice.averaged()
    parts = [(trips.take(rows), weights[:, rows]) for rows in choice.cut(touched.mdp, trips)]
    found = map_partitions(_slopes, (choice, touched, toll), parts, settings, "Weighing the doubt")
    return sum(found, np.zeros((4, len(touched.mdp.features.columns))))


def _exact_chance(job: tuple[Logit, Touched], trips: Trips) -> Floats:
    choice, (mdp, turns, links) = job
    chance, avoids = np.ones(len(trips)), can_avoid(mdp, trips, turns, links)
    for rows, mixture in choice.solved(mdp, trips):
        able = np.flatnonzero(avoids[rows])
        for _, untouched in mixture.avoiding(turns, able):
            chance[rows[able]] -= untouched
    return chance.clip(0, 1)


def _slopes(job: tuple[Logit, Touched, Floats], partition: tuple[Trips, Floats]) -> Floats:
    """A total's slope by a coefficient is its covariance with that feature. That is also how the
    feature's total moves when the utility is nudged, so one more solution gives them all."""
    (choice, (mdp, turns, links), toll), (trips, weights) = job, partition
    found, avoids = np.zeros((4, len(mdp.features.columns))), can_avoid(mdp, trips, turns, links)
    for rows, mixture in choice.solved(mdp, trips):
        (every,), (utility,), context = mixture.solutions, mixture.utilities, mixture.context
        weight, of_affected = weights[:, rows]
        flows = every.turn_flows(weight)
        for k, cost in enumerate((mixture.link_s, mdp.network.graph.length_m, toll)):
            if cost.any():
                nudge = FLOW_NUDGE / cost[cost > 0].mean()
                nudged = Solution(every.batch, utility - nudge * cost[mdp.turns.target])
                found[k] += mdp.features.total(flows - nudged.turn_flows(weight), context) / nudge
        able = np.flatnonzero(avoids[rows])
        for untouched, chance in mixture.avoiding(turns, able):
            avoiding = totals(able, of_affected[able] * chance, len(rows))
            excess = every.turn_flows(avoiding) - untouched.turn_flows(avoiding[able])
            found[3] += mdp.features.total(excess, context)
    return found


def _by_loading(choice: ChoiceModel, touched: Touched, trips: Trips, settings: Settings) -> Floats:
    """A model can trace only whole links. For single turns, the likeliest route stands in."""
    mdp, turns = touched.mdp, touched.mdp.turns
    whole = np.zeros(turns.links, np.bool_)
    whole[turns.target[touched.turns]] = True
    whole[turns.target[~touched.turns]] = False
    single = touched.turns & ~whole[turns.source] & ~whole[turns.target]
    routed = np.full(len(trips), single.any())
    assigned, routes, _ = load_trips(
        choice, mdp, trips, np.ones(len(trips)), settings, selected=whole, routed=routed
    )
    chance = np.nan_to_num(assigned.selected)
    chance[run_of(routes.step_start)[single[routes.turns_made(turns)]]] = 1.0
    return chance
