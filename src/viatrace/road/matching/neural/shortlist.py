"""The candidate subgraph: for each fix, the few links that the whole trace makes plausible.

At 50 m of noise a fix has a hundred links in reach, too many for a neural network to weigh. A
pass forwards and a pass backwards, on geometry alone, find the cheapest path through each.
"""

import math
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Ints, Record, Records, record
from viatrace.jit import hot, kernel
from viatrace.road.matching.hmm.candidates import MAX_PER_ANCHOR, Candidates
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.neural.ways import Ways, forget, new_ways, ways_from

# What the passes need of a fix.
SIGHTING = record(
    x=np.float64,
    y=np.float64,
    sigma_m=np.float32,
    repeated=np.float32,  # the correlation of its error with that of the fix before
    weight=np.float32,  # of its distance from a link
    radius_m=np.float32,  # of whole links that may have been driven since the fix before
)
ENTRY = record(
    link=np.int32,
    offset_m=np.float32,
    ux=np.float32,
    uy=np.float32,
    left_m=np.float32,  # as for a candidate
    ahead_m=np.float32,
    cost=np.float32,  # of seeing the fix from there
    before=np.float32,  # the least cost of the trace up to and with it
    after=np.float32,
)
# From an entry of one fix to an entry of the next. Sources and targets count within their fix.
MOVE = record(
    source=np.int16,
    target=np.int16,
    cost=np.float32,
    metres=np.float32,  # between the two places; negative for a step back
    free_s=np.float32,
    between_m=np.float32,  # on neither link
    turn_cost=np.float32,
    turns=np.int32,
    sideways_m=np.float32,  # how much further left of its road the fix lies than the one before
    alike=np.float32,  # the cosine of the change in direction
)
MOST_LISTED = 16
MOST_LIVE = 40
# All in nats: how far behind the best an entry stays live and is listed, and the costs of
# leaving the roads, of a fix far from its link, and of a squared step back.
LIVE_BEAM, LISTED_BEAM = 13.0, 9.0
RESTART, FAR, BACK_STEP = 22.0, 7.0, 0.25


class Shortlist(NamedTuple):
    start: Ints  # (fixes + 1,)
    entries: Records  # each fix's best first; `before + after` is how far behind the best it is
    move_start: Ints  # (fixes + 1,) of the moves into each fix
    moves: Records


class _Work(NamedTuple):
    """The live entries of one stretch, and scratch."""

    links: Records
    turns: Records
    sightings: Records
    ways: Ways
    start: Ints  # (fixes + 1,)
    entries: Records
    slot: Ints  # (links,) a link's entry, among those of the fix in hand
    moves: Records  # from one source
    restart: float


def make_shortlist(
    roads: Roads, stretch_start: Ints, sightings: Records, found: Candidates, connected: bool
) -> Shortlist:
    """List links for each fix. Unless `connected`, they are simply the nearest."""
    fixes, longest = len(sightings), int(np.diff(stretch_start).max(initial=0))
    offers = MAX_PER_ANCHOR + MOST_LIVE
    work = _Work(
        roads.links,
        roads.turns,
        sightings,
        new_ways(len(roads.links), len(roads.turns)),
        start=np.zeros(fixes + 1, np.int64),
        entries=np.empty(longest * MOST_LIVE + offers + 1, ENTRY),
        slot=np.zeros(len(roads.links), np.int64),
        moves=np.empty(offers, MOVE),
        restart=RESTART if connected else 0.0,
    )
    # Memory that is never written to is never taken from the system.
    listed = Shortlist(
        np.zeros(fixes + 1, np.int64),
        np.empty(fixes * MOST_LISTED, ENTRY),
        np.zeros(fixes + 1, np.int64),
        np.empty(fixes * MOST_LISTED**2, MOVE),
    )
    _make_shortlist(work, stretch_start, found, listed)
    return listed._replace(
        entries=listed.entries[: listed.start[-1]], moves=listed.moves[: listed.move_start[-1]]
    )


@kernel
def _make_shortlist(work: _Work, stretch_start: Ints, found: Candidates, listed: Shortlist) -> None:
    for stretch in range(len(stretch_start) - 1):
        first, end = stretch_start[stretch], stretch_start[stretch + 1]
        forget(work.ways)
        work.start[first] = 0
        for fix in range(first, end):
            _step_forwards(work, found, fix, work.start[max(first, fix - 1)])
        for fix in range(end - 1, first, -1):
            _step_backwards(work, fix)
        for fix in range(first, end):
            _list_entries(work, fix, listed)
            listed.move_start[fix + 1] = listed.move_start[fix]
            if fix > first:
                _list_moves(work, fix, listed)


@hot
def _step_forwards(work: _Work, found: Candidates, fix: int, earlier: int) -> None:
    """Make the fix's live entries from those of the fix before, which begin at `earlier`."""
    entries, first = work.entries, work.start[fix]
    end = _offer(work, found, fix, earlier)
    for source in range(earlier, first):
        for index in range(_moves_from(work, entries[source], fix, entries, first, end)):
            move = work.moves[index]
            target = entries[first + move.target]
            target.before = min(target.before, entries[source].before + move.cost)
    least = np.inf
    for at in range(first, end):
        entries[at].before += entries[at].cost
        least = min(least, entries[at].before)
    beam = LIVE_BEAM
    while True:
        kept = first
        for at in range(first, end):
            if entries[at].before - least <= beam:
                entries[kept] = entries[at]
                kept += 1
        end, beam = kept, 0.85 * beam
        if end - first <= MOST_LIVE or beam < 0.01:
            break
    work.start[fix + 1] = min(end, first + MOST_LIVE)
    for at in range(first, work.start[fix + 1]):
        entries[at].before -= least


@hot
def _offer(work: _Work, found: Candidates, fix: int, earlier: int) -> int:
    """An entry for each candidate, and for each live link that this fix may have strayed from."""
    entries, first, seen = work.entries, work.start[fix], work.sightings[fix]
    end = first
    for index in range(found.start[fix], found.start[fix + 1]):
        candidate, new = found.items[index], entries[end]
        new.link, new.offset_m = candidate.link, candidate.offset_m
        new.ux, new.uy = candidate.ux, candidate.uy
        new.left_m, new.ahead_m = candidate.left_m, candidate.ahead_m
        work.slot[new.link] = end
        end += 1
    for source in range(earlier, first):
        old, new, then = entries[source], entries[end], work.sightings[fix - 1]
        if _entry_of(work, old.link, entries, first, end) < 0:
            east_m, north_m = seen.x - then.x, seen.y - then.y
            new.link, new.offset_m, new.ux, new.uy = old.link, old.offset_m, old.ux, old.uy
            new.left_m = old.left_m + north_m * old.ux - east_m * old.uy
            new.ahead_m = old.ahead_m + east_m * old.ux + north_m * old.uy
            work.slot[new.link] = end
            end += 1
    for at in range(first, end):
        new = entries[at]
        misfit = (new.left_m**2 + new.ahead_m**2) / (2 * seen.sigma_m**2)
        new.cost = seen.weight * min(misfit, FAR + math.log1p(misfit))
        new.before, new.after = work.restart, 0.0
    return end


@hot
def _entry_of(work: _Work, link: int, entries: Records, first: int, end: int) -> int:
    at = work.slot[link]
    return at if first <= at < end and entries[at].link == link else -1


@hot
def _moves_from(
    work: _Work, source: Record, fix: int, entries: Records, first: int, end: int
) -> int:
    """Write to `work.moves` those from a source to a fix's entries, and return their number."""
    road, seen, count = work.links[source.link], work.sightings[fix], 0
    if work.restart == 0:
        return 0
    target = _entry_of(work, source.link, entries, first, end)
    if target >= 0:
        move, count = work.moves[0], 1
        move.target, move.metres = target - first, entries[target].offset_m - source.offset_m
        move.free_s, move.between_m = move.metres / road.speed_ms, 0.0
        move.turn_cost, move.turns = 0.0, 0
        back = min(move.metres, 0.0) / seen.sigma_m
        move.cost = road.rate * move.metres + min(BACK_STEP * back**2, FAR)
        _add_drift_cost(seen, source, entries[target], move)
    rest_m = road.length_m - source.offset_m
    low, high = ways_from(work.links, work.turns, work.ways, source.link, seen.radius_m)
    for index in range(low, high):
        way = work.ways.items[index]
        target = _entry_of(work, way.link, entries, first, end)
        if target < 0 or way.metres > seen.radius_m or way.link == source.link:
            continue
        move, onto, on_m = work.moves[count], work.links[way.link], entries[target].offset_m
        move.target, move.metres = target - first, rest_m + way.metres + on_m
        move.free_s = rest_m / road.speed_ms + way.free_s + on_m / onto.speed_ms
        move.between_m, move.turn_cost, move.turns = way.metres, way.turn_cost, way.turns
        move.cost = road.rate * rest_m + way.cost + onto.rate * on_m
        _add_drift_cost(seen, source, entries[target], move)
        count += 1
    return count


@hot
def _add_drift_cost(seen: Record, source: Record, target: Record, move: Record) -> None:
    """An error that drifts changes slowly: this and the fixes' weights make up an AR(1) density."""
    move.sideways_m = target.left_m - source.left_m
    move.alike = source.ux * target.ux + source.uy * target.uy
    kept = seen.repeated * max(move.alike, 0.0)
    move.cost += min(kept / (1 - kept**2) * (move.sideways_m / seen.sigma_m) ** 2 / 2, FAR)


@hot
def _step_backwards(work: _Work, fix: int) -> None:
    """Give the entries of the fix before the least cost of the rest of the trace."""
    entries, first, end = work.entries, work.start[fix], work.start[fix + 1]
    least = np.inf if end > first else 0.0
    for at in range(first, end):
        work.slot[entries[at].link] = at
        least = min(least, entries[at].cost + entries[at].after)
    for at in range(work.start[fix - 1], first):
        source = entries[at]
        source.after = work.restart
        for index in range(_moves_from(work, source, fix, entries, first, end)):
            move = work.moves[index]
            target = entries[first + move.target]
            source.after = min(source.after, move.cost + target.cost + target.after - least)


@hot
def _list_entries(work: _Work, fix: int, listed: Shortlist) -> None:
    entries, end, least = work.entries, listed.start[fix], np.inf
    while end < listed.start[fix] + MOST_LISTED:
        best, total = -1, least + LISTED_BEAM
        for at in range(work.start[fix], work.start[fix + 1]):
            if entries[at].before + entries[at].after < total:
                best, total = at, entries[at].before + entries[at].after
        if best < 0:
            break
        least = min(least, total)
        listed.entries[end] = entries[best]
        listed.entries[end].after -= least
        entries[best].after = np.inf
        end += 1
    listed.start[fix + 1] = end


@hot
def _list_moves(work: _Work, fix: int, listed: Shortlist) -> None:
    entries, earlier = listed.entries, listed.start[fix - 1]
    first, end = listed.start[fix], listed.start[fix + 1]
    for at in range(first, end):
        work.slot[entries[at].link] = at
    for source in range(earlier, first):
        for index in range(_moves_from(work, entries[source], fix, entries, first, end)):
            work.moves[index].source = source - earlier
            listed.moves[listed.move_start[fix + 1]] = work.moves[index]
            listed.move_start[fix + 1] += 1
