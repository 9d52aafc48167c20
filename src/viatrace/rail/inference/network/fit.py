"""Fitting the network model: clocks, then EM on a sample in memory, then on every block."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from viatrace.arrays import Floats
from viatrace.io.scratch import whole
from viatrace.progress import track
from viatrace.rail.inference.assignment import FittedMethod
from viatrace.rail.inference.network import refusal, walks
from viatrace.rail.inference.network.clocks import set_clocks
from viatrace.rail.inference.network.delays import Delays, allow_delays, look_planned
from viatrace.rail.inference.network.describe import describe, egress_densities, mean_egress_s
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.likelihood import Sums
from viatrace.rail.inference.problem import Problem

# By then walks are sharp enough to show whether train times are planned ones.
CHECK_TIMES_AT = 5
# By then every exit has found its main peak, and may be given a second; and real crowding has
# shown itself, so that what only looks like it can be discounted.
SETTLED_AT, SETTLED_PASSES = 10, 2
MIN_ITERATIONS, MAX_ITERATIONS, MAX_PASSES = 16, 40, 14
# EM stops when an iteration adds less than this to the mean log-likelihood.
TOLERANCE = 1.5e-3


class Progress(NamedTuple):
    """All that an interrupted fit needs to go on."""

    parameters: Parameters
    history: Floats  # [iteration, (log-likelihood, mean egress, full pass)]
    first_egress: Floats


def fit_network(problem: Problem) -> FittedMethod:
    learner, saved = Learner.of(problem), problem.scratch.path / "network.npz"
    if saved.exists():
        progress = _load(saved)
    else:
        progress = fit_sample(learner.here(), set_clocks(learner.here(), learner.start()))
    if len(problem.journeys.sample.origin) < problem.journeys.count:
        progress = _fit_all(learner, progress, saved)
    return describe(learner, *progress)


def fit_sample(learner: Learner, start: Parameters, *, exact: bool = False) -> Progress:
    """EM on the sample. Unless times are known to be `exact`, planned ones are found out."""
    blocks = learner.problem.journeys.sample.pieces()
    parameters, history = start, []
    for iteration in track(range(MAX_ITERATIONS), "Learning walks and crowding"):
        wary = iteration >= SETTLED_AT
        parameters, log_likelihood, sums = learner.step(parameters, blocks, wary=wary)
        history.append((log_likelihood, mean_egress_s(learner, parameters), 0))
        if iteration == 0:
            first_egress = egress_densities(learner, parameters)
        if iteration == CHECK_TIMES_AT and not exact:
            parameters = _check_times(learner, parameters, sums)
        if iteration == SETTLED_AT:
            parameters = parameters._replace(
                walks=walks.split_peaks(learner.pooling, parameters.walks)
            )
        if iteration >= MIN_ITERATIONS and log_likelihood - history[-3][0] < 2 * TOLERANCE:
            break
    return Progress(parameters, np.array(history), first_egress)


def _fit_all(learner: Learner, progress: Progress, saved: Path) -> Progress:
    """Passes over every block, for what a thin sample cannot show: each train's crowd and delay."""
    parameters, history, first_egress = progress
    _save(progress, saved)
    for done in track(range(int(history[:, 2].sum()), MAX_PASSES), "Learning from all journeys"):
        if done > 2 * SETTLED_PASSES and abs(history[-1, 0] - history[-2, 0]) < 2 * TOLERANCE:
            break
        if done == 0:  # a chance that has sunk to nothing would take many passes to rise
            parameters = parameters._replace(refusal=np.maximum(parameters.refusal, refusal.START))
        blocks, wary = learner.problem.journeys.blocks, done >= SETTLED_PASSES
        parameters, log_likelihood, sums = learner.step(parameters, blocks, wary=wary)
        if done == 0:
            parameters = _check_times(learner, parameters, sums)
        history = np.vstack([history, (log_likelihood, mean_egress_s(learner, parameters), 1)])
        _save(Progress(parameters, history, first_egress), saved)
    return Progress(parameters, history, first_egress)


def _check_times(learner: Learner, parameters: Parameters, sums: Sums) -> Parameters:
    """Start inferring delays, if the trains' times prove to be planned ones."""
    calls = learner.problem.timetable.calls
    if parameters.delays.drift_s.any():
        return parameters
    vague = parameters.delays.noise_s > 0 or calls["exact"].sum() < calls.height / 2
    if vague or look_planned(sums, calls["run"].to_numpy()):
        return parameters._replace(delays=allow_delays(parameters.delays))
    return parameters


def _save(progress: Progress, path: Path) -> None:
    own = progress.parameters
    with whole(path) as draft, draft.open("wb") as file:
        np.savez(file, *own.walks, *own.delays, *own[2:], *progress[1:])


def _load(path: Path) -> Progress:
    with np.load(path) as archive:
        arrays = iter([array if array.ndim else float(array) for array in archive.values()])
    parts = [kind._make(next(arrays) for _ in kind._fields) for kind in (walks.WalkTimes, Delays)]
    rest = [next(arrays) for _ in Parameters._fields[2:]]
    return Progress(Parameters._make(parts + rest), *arrays)  # type: ignore[arg-type]
