"""The Viterbi search. A route's cost adds up along its links, so each step is one A* search
over turns, seeded with every live hypothesis and pruned by a beam. Nothing is precomputed.
"""

import math

import numpy as np

from viatrace.arrays import Ints
from viatrace.jit import hot, kernel
from viatrace.road.matching.hmm.anchors import Anchors
from viatrace.road.matching.hmm.backtrack import read_path
from viatrace.road.matching.hmm.candidates import Candidates
from viatrace.road.matching.hmm.costs import Costs
from viatrace.road.matching.hmm.lattice import MAX_LIVE, Lattice, new_lattice
from viatrace.road.matching.hmm.moves import SearchInput, adrift_cost, idle_cost
from viatrace.road.matching.hmm.roads import Roads
from viatrace.road.matching.hmm.spreading import begin_afresh, seed, spread
from viatrace.road.matching.paths import Paths, new_paths

# A wide search also waits longer for a hypothesis that is skipping a run of outliers.
WIDE_PATIENCE = 3.0
# A silence is spread over at least this distance: a receiver may fall silent at rest.
SILENT_M = 200.0


def decode(roads: Roads, anchors: Anchors, candidates: Candidates, costs: Costs) -> Paths:
    """The cheapest path of each trip, in as many pieces as it needs."""
    problem = SearchInput(roads.links, roads.turns, anchors.items, candidates.items, costs)
    anchors.items["choices"] = np.diff(candidates.start)
    room = 2**18 + 64 * int(np.diff(anchors.start).max(initial=0))
    while True:
        lattice = new_lattice(len(roads.links), len(roads.turns), room)
        paths = new_paths(len(anchors.items), room // 4 + 16 * len(anchors.items))
        legs = _decode(problem, anchors.start, candidates.start, roads.top_speed_ms, lattice, paths)
        if not lattice.state["full"][0]:
            return paths._replace(legs=paths.legs[:legs])
        room *= 4


@kernel
def _decode(
    problem: SearchInput,
    trip_start: Ints,
    candidate_start: Ints,
    top_speed_ms: float,
    lattice: Lattice,
    paths: Paths,
) -> int:
    state, legs = lattice.state[0], 0
    for trip in range(len(trip_start) - 1):
        first, end = trip_start[trip], trip_start[trip + 1]
        # A narrow beam nearly always does. Where it may have lost the road, try a wide one.
        state.least_beam = problem.costs.beam
        while True:
            idle = _search(problem, lattice, first, end, candidate_start, top_speed_ms)
            if state.full:
                return 0
            if state.least_beam >= problem.costs.wide_beam or not _strained(problem, lattice, idle):
                break
            state.least_beam = problem.costs.wide_beam
        legs = read_path(problem, lattice, idle, trip, paths, legs)
    return legs


@hot
def _search(
    problem: SearchInput,
    lattice: Lattice,
    first: int,
    end: int,
    candidate_start: Ints,
    top_speed_ms: float,
) -> int:
    """Search one trip's anchors, and return its best hypothesis."""
    state = lattice.state[0]
    _begin_trip(lattice, first)
    idle = 0  # the hypothesis after which it is cheapest to stop following the roads
    for anchor in range(first, end):
        state.anchor = anchor
        state.first_candidate = candidate_start[anchor]
        state.end_candidate = candidate_start[anchor + 1]
        if state.first_candidate < state.end_candidate and not state.full:
            _begin_step(problem, lattice, first, top_speed_ms)
            idle = _step(problem, lattice, idle)
    costs, hypotheses = problem.costs, lattice.hypotheses
    left = adrift_cost(problem, hypotheses[state.adrift], end - 1) - costs.skip + costs.off_fix
    left += costs.off_end - costs.off_road
    if state.adrift and left < idle_cost(problem, hypotheses[idle], end - 1):
        return state.adrift
    return idle


@hot
def _strained(problem: SearchInput, lattice: Lattice, best: int) -> bool:
    """Whether a path has a break, or a step that cost far more than its distance."""
    while best > 0:
        here = lattice.hypotheses[best]
        expected = idle_cost(problem, lattice.hypotheses[here.before], here.anchor)
        expected += problem.anchors[here.anchor].silence
        if here.cost + problem.anchors[here.anchor].skip - expected > problem.costs.strain:
            return True
        best = here.before
    return False


@hot
def _begin_trip(lattice: Lattice, first: int) -> None:
    """Hypothesis 0 has matched nothing yet, and may join any road without a break."""
    state, origin = lattice.state[0], lattice.hypotheses[0]
    state.nodes, state.hypotheses, state.live, state.adrift = 0, 1, 0, 0
    origin.cost, origin.anchor, origin.before, origin.node, origin.link = 0.0, first, -1, -1, -1
    origin.bias_x = origin.bias_y = origin.var_x = origin.var_y = origin.cov_xy = 0.0


@hot
def _begin_step(problem: SearchInput, lattice: Lattice, first: int, top_speed_ms: float) -> None:
    state, costs = lattice.state[0], problem.costs
    state.step, state.heap = state.step + 1, 0
    for candidate in range(state.first_candidate, state.end_candidate):
        lattice.labels[problem.candidates[candidate].link].candidate = candidate
        lattice.offers[candidate - state.first_candidate].cost = np.inf
    widening = costs.wide_s / (costs.wide_s + problem.anchors[state.anchor].step_s)
    state.beam = costs.beam + widening * (state.least_beam - costs.beam)
    state.speed_ms = state.silence = 0.0
    state.peak_ms = problem.anchors[state.anchor].peak_ms
    state.breach = costs.unseen_breach * problem.anchors[state.anchor].step_s
    if state.anchor > first:
        then, now = problem.anchors[state.anchor - 1], problem.anchors[state.anchor]
        elapsed_s = now.time_s - then.time_s
        sure_m = now.trace_m - then.trace_m - 2 * math.sqrt(now.white_m2 + then.white_m2)
        state.speed_ms = min(max(sure_m, 0.0) / elapsed_s, top_speed_ms)
        state.silence = now.silence / max(now.trace_m - then.trace_m, SILENT_M)
        # Where there are few roads to choose from, keeping unlikely ones costs little.
        choices = state.end_candidate - state.first_candidate
        state.beam += costs.dense_beam / (elapsed_s + choices / 4)


@hot
def _step(problem: SearchInput, lattice: Lattice, idle: int) -> int:
    """Extend the live hypotheses to this anchor's candidates. Return the new idle hypothesis."""
    state = lattice.state[0]
    source, restart = 0, idle_cost(problem, lattice.hypotheses[0], state.anchor)
    resumed = idle_cost(problem, lattice.hypotheses[idle], state.anchor) + problem.costs.restart
    resumed += problem.costs.restart_second * problem.anchors[state.anchor].step_s
    if resumed < restart:
        source, restart = idle, resumed
    adrift = lattice.hypotheses[state.adrift]
    rejoined = adrift_cost(problem, adrift, state.anchor)
    if rejoined < restart and state.anchor > adrift.anchor + 1:
        source, restart = state.adrift, rejoined
    restart += problem.anchors[state.anchor].silence
    state.best = restart + problem.anchors[state.anchor].skip
    for live in range(state.live):
        seed(problem, lattice, lattice.live[live])
    spread(problem, lattice)
    if restart < state.best + state.beam:
        begin_afresh(problem, lattice, source, restart)
    return _keep_survivors(problem, lattice, idle)


@hot
def _keep_survivors(problem: SearchInput, lattice: Lattice, idle: int) -> int:
    """Store the offers within the beam. Older hypotheses live on by skipping this anchor."""
    state, hypotheses = lattice.state[0], lattice.hypotheses
    skip, older = problem.anchors[state.anchor].skip, state.live
    least = idle_cost(problem, hypotheses[idle], state.anchor)
    farthest = adrift_cost(problem, hypotheses[state.adrift], state.anchor + 1)
    for offer in range(state.end_candidate - state.first_candidate):
        if lattice.offers[offer].cost < state.best + state.beam:
            if state.hypotheses + 2 > len(hypotheses):
                state.full = True
                return idle
            hypotheses[state.hypotheses] = lattice.offers[offer]
            hypotheses[state.hypotheses].cost -= skip
            if hypotheses[state.hypotheses].cost < least:
                idle, least = state.hypotheses, hypotheses[state.hypotheses].cost
            adrift = adrift_cost(problem, hypotheses[state.hypotheses], state.anchor + 1)
            if adrift < farthest:
                state.adrift, farthest = state.hypotheses, adrift
            lattice.live[state.live] = state.hypotheses
            state.live, state.hypotheses = state.live + 1, state.hypotheses + 1

    beam = state.beam
    wide = state.least_beam > problem.costs.beam
    patience = WIDE_PATIENCE * max(state.least_beam / beam, 1.0) if wide else 1.0
    while True:
        count = carried = 0
        for live in range(state.live):
            hypothesis = hypotheses[lattice.live[live]]
            if live < older:
                # It has yet to pay for the way here, unless this anchor is an outlier.
                owed = idle_cost(problem, hypothesis, state.anchor - 1)
                stays = owed < least + patience * beam
                carried += stays
            else:
                stays = hypothesis.cost + skip < state.best + beam
            if stays:
                lattice.live[count] = lattice.live[live]
                count += 1
        state.live, older, beam = count, carried, 0.8 * beam - 0.01
        if count <= MAX_LIVE:
            return idle
