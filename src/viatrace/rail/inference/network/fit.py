"""Fitting the network model: clocks, EM on a sample, the trains that ran, then every block."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from viatrace.progress import track
from viatrace.rail.inference.assignment import FittedMethod
from viatrace.rail.inference.changes import describe_changes
from viatrace.rail.inference.network import capacity, refusal, walks
from viatrace.rail.inference.network.balance import hidden_offsets
from viatrace.rail.inference.network.clocks import set_clocks
from viatrace.rail.inference.network.delays import allow_delays, look_planned
from viatrace.rail.inference.network.describe import (
    as_assumed,
    describe,
    egress_densities,
    mean_egress_s,
)
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.progress import FULL, ROUND, Progress
from viatrace.rail.inference.network.recovery import explained
from viatrace.rail.inference.network.recovery.survey import survey
from viatrace.rail.inference.network.trellis import Sums
from viatrace.rail.inference.problem import MIN_FINISHED, Problem
from viatrace.rail.taps.blocks import Block

# By then walks are sharp enough to show whether train times are planned ones.
# Until then they move far at each step, and so many journeys show the way.
CHECK_TIMES_AT, EARLY_JOURNEYS = 5, 50_000
# By then every exit has found its main peak, and may be given a second; and real crowding has
# shown itself, so that what only looks like it can be discounted.
SETTLED_AT, SETTLED_PASSES = 10, 2
MIN_ITERATIONS, MAX_ITERATIONS, MAX_PASSES = 16, 40, 14
# EM stops when an iteration adds less than this to the mean log-likelihood. A sample that only
# gives a start for passes over every block needs less care.
TOLERANCE, START_TOLERANCE = 1.5e-3, 5e-3
# How often trains are recovered and the rest learned again. With this share of the trains changed
# at once, what was learned from the old ones is worthless.
MAX_ROUNDS, OVERHAUL, MAX_OVERHAULS = 5, 0.2, 2
# Trains that were replaced have no claim to their times, and move if each journey's
# log-likelihood falls by less than this.
AS_GOOD = 0.01
# With less than this share changed, little needs learning again.
SLIGHT = 0.002
# Who full trains leave behind is learned for so many steps; then only prices move.
FULL_STEPS, MAX_PRICE_STEPS = 5, 25
# A log that explains this share of the exits in every half hour needs no mending.
WELL_EXPLAINED = 0.9


def fit_network(problem: Problem) -> FittedMethod:
    # The matrices are small, and between products BLAS's threads would spin on the kernels' cores.
    with threadpool_limits(1, "blas"):
        return _fit(problem)


def _fit(problem: Problem) -> FittedMethod:
    learner, saved = Learner.of(problem), problem.scratch.path / "network.npz"
    if problem.open is not None and problem.journeys.count < MIN_FINISHED:
        return as_assumed(learner, assumed(learner))
    sample = problem.witnesses
    whole = problem.copied or len(sample.origin) == problem.journeys.count
    if saved.exists():
        progress = Progress.load(saved)
    else:
        start = learner.start()
        if problem.known is None:
            start = set_clocks(learner.here(), start)
        progress = fit_sample(learner.here(), start)
        # A thin sample leaves small delays unknown, and each would be taken for an incident.
        if whole or not progress.parameters.delays.planned:
            progress = _recover(learner.here(), progress, sample.pieces())
    blocks = sample.pieces() if whole else problem.journeys.blocks
    passes, learner = (None, learner.here()) if whole else (saved, learner)
    if not whole:
        progress.save(saved)
        progress = _settle(learner, progress, blocks, saved)
        if not len(progress.evidence) or progress.parameters.delays.planned:
            progress = _recover(learner, progress, blocks, saved)
    if balanced := _balance(learner.on(progress.roster).here(), progress):
        progress = balanced if whole else _settle(learner, balanced, blocks, passes)
        progress = _recover(learner, progress, blocks, passes)
    learner = learner.on(progress.roster)
    return describe(learner, _bind(learner, progress, blocks))


def assumed(learner: Learner) -> Parameters:
    """With no exits to learn from: the history's walks or plain ones, and room for everyone."""
    start = learner.start()
    if learner.problem.known is None:
        plain = walks.start_walks(learner.pooling, walks.PLAIN_MEDIAN_S, walks.MAX_USUAL_SPREAD)
        start = start._replace(walks=plain)
    return learner.without_calls(start)


def fit_sample(learner: Learner, start: Parameters, *, exact: bool = False) -> Progress:
    """EM on the sample. Unless times are known to be `exact`, planned ones are found out."""
    sample = learner.problem.witnesses
    passes_follow = len(learner.problem.journeys.sample.origin) < learner.problem.journeys.count
    least = MIN_ITERATIONS - passes_follow * 2 * SETTLED_PASSES
    tolerance = START_TOLERANCE if passes_follow else TOLERANCE
    parameters, history = start, []
    for iteration in track(range(MAX_ITERATIONS), "Learning walks and crowding"):
        wary = iteration >= SETTLED_AT
        blocks = (sample.thinned(EARLY_JOURNEYS) if iteration < CHECK_TIMES_AT else sample).pieces()
        parameters, log_likelihood, sums = learner.step(parameters, blocks, wary=wary)
        history.append((log_likelihood, mean_egress_s(learner, parameters), 0, 0))
        if iteration == 0:
            first_egress = egress_densities(learner, parameters)
        if iteration == CHECK_TIMES_AT and not exact:
            parameters = _check_times(learner, parameters, sums)
        if iteration == SETTLED_AT and learner.problem.known is None:
            parameters = parameters._replace(
                walks=walks.split_peaks(learner.pooling, parameters.walks)
            )
        if iteration >= least and log_likelihood - history[-3][0] < 2 * tolerance:
            break
    return Progress(parameters, learner.roster, np.array(history), first_egress, np.zeros(0), 0)


def _recover(
    learner: Learner, progress: Progress, blocks: Sequence[Block], saved: Path | None = None
) -> Progress:
    """Mend the trains and learn again, until the exits ask for no more."""
    if learner.problem.journeys.until_s is not None and not progress.parameters.delays.planned:
        # The last surges of taps that are cut short would drag a faultless log about.
        on = learner.on(progress.roster)
        evidence = survey(on, progress.parameters, mend=False).evidence
        changes = describe_changes(
            on.problem.timetable, on.roster, progress.parameters.delays.delay_s, 0.0
        )
        if (explained.judge(evidence, on.timetable, changes)["explained"] >= WELL_EXPLAINED).all():
            return progress._replace(evidence=evidence)
    while True:
        learner, parameters = learner.on(progress.roster), progress.parameters
        found = survey(learner, parameters, mend=progress.round < MAX_ROUNDS)
        if not found.moved:
            return progress._replace(evidence=found.evidence)
        mended, rounds = learner.on(found.roster), progress.round + 1
        if found.moved > OVERHAUL and rounds <= MAX_OVERHAULS:
            start = mended.start()._replace(offset_s=parameters.offset_s)
            fresh = fit_sample(mended.here(), set_clocks(mended.here(), start, offset=False))
            progress = fresh.after(progress)
        else:
            carried = mended.carried_over(learner, parameters)
            progress = progress._replace(
                parameters=carried, roster=found.roster, evidence=np.zeros(0), round=rounds
            )
        most = MAX_PASSES if found.moved > SLIGHT else SETTLED_PASSES + 1
        progress = _settle(learner, progress, blocks, saved, most)


def _balance(learner: Learner, progress: Progress) -> Progress | None:
    """Learned afresh, if walks seem to hide offsets of planned times and it then fits no worse."""
    old, replaced = progress.parameters, progress.roster.changed.mean() > OVERHAUL
    if not (old.delays.planned or replaced):
        return None
    if not (hidden_s := hidden_offsets(learner, old, replaced=replaced)).any():
        return None
    start = learner.start()._replace(
        offset_s=old.offset_s + hidden_s, gate_s=old.gate_s, delays=old.delays
    )
    fresh = fit_sample(learner, start)
    before, after = (
        learner.explainer(each).score(learner.problem.witnesses).mean()
        for each in (old, fresh.parameters)
    )
    return None if after <= before - replaced * AS_GOOD else fresh.after(progress)


def _settle(
    learner: Learner,
    progress: Progress,
    blocks: Sequence[Block],
    saved: Path | None,
    most: int = MAX_PASSES,
) -> Progress:
    """More EM: on new trains, or on every block for what a thin sample cannot show.

    Passes over every block are `saved`.
    """
    learner, full = learner.on(progress.roster), saved is not None
    parameters, history = progress.parameters, progress.history
    before = int(((history[:, FULL] == full) & (history[:, ROUND] == progress.round)).sum())
    for done in track(range(before, most), "Learning from all journeys" if full else None):
        if done >= 2 * SETTLED_PASSES and abs(history[-1, 0] - history[-2, 0]) < 2 * TOLERANCE:
            break
        if done == 0:  # a chance that has sunk to nothing would take many passes to rise
            parameters = parameters._replace(refusal=np.maximum(parameters.refusal, refusal.START))
        wary = done >= SETTLED_PASSES
        parameters, log_likelihood, sums = learner.step(parameters, blocks, wary=wary)
        if done == 0 and full:
            parameters = _check_times(learner, parameters, sums)
        row = log_likelihood, mean_egress_s(learner, parameters), full, progress.round
        history = np.vstack([history, row])
        progress = progress._replace(parameters=parameters, history=history)
        if saved:
            progress.save(saved)
    return progress


def _bind(learner: Learner, progress: Progress, blocks: Sequence[Block]) -> Progress:
    """Price room aboard until loads fit their capacities, and learn who is then left behind."""
    problem, timetable = learner.problem, learner.timetable
    if not timetable.has_capacity or problem.sampled or problem.copied:
        return progress
    room = timetable.capacity / problem.riders_each
    prices = capacity.Prices(np.zeros(len(room)), np.ones(len(room)), np.zeros(len(room)))
    parameters = progress.parameters._replace(price=prices.price)
    for step in track(range(MAX_PRICE_STEPS), "Fitting loads to capacity"):
        better, _, sums = learner.step(parameters, blocks)
        if step == 0:
            room = np.where(capacity.refuted(timetable, room, sums), np.inf, room)
        full = capacity.full(room, sums)
        learning = step < FULL_STEPS and full.any()
        if not (learning or capacity.overloaded(parameters.price, room, sums)):
            break
        prices = capacity.update_prices(timetable, prices, room, sums)
        parameters = parameters._replace(price=prices.price)
        if learning:
            chances = refusal.on_full_trains(better.refusal, sums, full)
            parameters = parameters._replace(refusal=chances, queues=better.queues)
    return progress._replace(parameters=parameters)


def _check_times(learner: Learner, parameters: Parameters, sums: Sums) -> Parameters:
    """Start inferring delays, if the trains' times prove to be planned ones."""
    calls = learner.timetable.calls
    if parameters.delays.planned or learner.problem.coarse:
        return parameters
    vague = parameters.delays.noise_s > 0 or calls["exact"].sum() < calls.height / 2
    if vague or look_planned(sums, learner.timetable.run):
        return parameters._replace(delays=allow_delays(parameters.delays))
    return parameters
