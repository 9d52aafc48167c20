"""What the network model learned, as tables and sentences."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from viatrace.arrays import Floats
from viatrace.errors import option
from viatrace.io.results import Finding, caveat, note
from viatrace.rail.inference.assignment import FittedMethod, busiest_exits, egress_table
from viatrace.rail.inference.changes import describe_changes
from viatrace.rail.inference.network import walks
from viatrace.rail.inference.network.clocks import OFFSETS_S
from viatrace.rail.inference.network.em import Learner, Parameters
from viatrace.rail.inference.network.grid import KNOTS_S, MIDDLE_S, WIDTH_S, ZERO
from viatrace.rail.inference.network.progress import Progress
from viatrace.rail.inference.network.recovery import explained
from viatrace.rail.inference.network.trellis import REASONS
from viatrace.rail.inference.running import require_some_fit
from viatrace.rail.inference.tables import QUANTILES
from viatrace.rail.inference.wording import Wording
from viatrace.rail.times import HOUR_S, PERIOD_HOURS
from viatrace.rail.timetable.arrays import Timetable
from viatrace.rail.timetable.layout import WAY
from viatrace.rail.timetable.routes import ACCESS, EGRESS, WALK_KINDS

# Walks that fewer riders are expected to have made are left out of the table.
MIN_RIDERS = 0.5


def describe(learner: Learner, progress: Progress) -> FittedMethod:
    problem, parameters, history = learner.problem, progress.parameters, progress.history
    names = problem.timetable.stations["station"]
    gates = {names[int(k)]: parameters.gate_s[k] for k in np.flatnonzero(parameters.gate_s)}
    offset_s = float(np.quantile(parameters.offset_s, 0.5, method="nearest"))
    words = Wording.of(problem)
    densities = progress.first_egress, egress_densities(learner, parameters)
    tables = {
        "walks": _walk_table(learner, parameters),
        "convergence": pl.DataFrame(
            {"log_likelihood": history[:, 0], "mean_egress_s": history[:, 1]}
        ).with_row_index("iteration"),
        "egress": egress_table(problem, MIDDLE_S[ZERO:], *densities),
    }
    summary = {
        "iterations": len(history),
        "log_likelihood": history[-1, 0],
        "train_offset_s": offset_s,
        "line_offsets_s": _line_offsets(problem.timetable, parameters.offset_s - offset_s, words),
        "gate_offsets_s": gates,
        "planned_times": parameters.delays.planned,
        "delay_sd_s": parameters.delays.drift_s[0],
        "timing_noise_s": parameters.delays.noise_s,
        "orderly_share": parameters.queues.orderly if parameters.queues.lead_s.any() else None,
        "linger_share": dict(zip(WALK_KINDS, parameters.walks.linger, strict=True)),
        "let_go_share": dict(zip(REASONS, parameters.let_go.mean(axis=0), strict=True)),
    }
    delays, timetable = parameters.delays, learner.timetable
    changes = describe_changes(problem.timetable, learner.roster, delays.delay_s, delays.drift_s[0])
    cells = explained.judge(progress.evidence, timetable, changes)
    require_some_fit(problem, cells)
    return FittedMethod(
        learner.explainer(parameters),
        tables,
        timetable,
        changes,
        cells,
        trust=explained.trust(cells, timetable, changes, delays),
        shift_s=learner.shift_s(parameters),
        gate_s=parameters.gate_s,
        paces=parameters.pace,
        summary=summary,
        findings=list(_findings(summary, words)),
        learned={
            "coefficients": parameters.coefficients.tolist(),
            "offsets_s": parameters.offset_s.tolist(),
        },
    )


def as_assumed(learner: Learner, parameters: Parameters, *, tabled: bool = True) -> FittedMethod:
    """For parameters that no exits have tested."""
    timetable = learner.timetable
    return FittedMethod(
        learner.explainer(parameters),
        {"walks": _walk_table(learner, parameters)} if tabled else {},
        timetable,
        describe_changes(timetable, learner.roster, parameters.delays.delay_s, 0.0),
        shift_s=learner.shift_s(parameters),
        gate_s=parameters.gate_s,
    )


def _line_offsets(timetable: Timetable, offset_s: Floats, words: Wording) -> dict[str, float]:
    """The ways' offsets that are not 0: by line, or by its directions where those differ."""
    ends = timetable.platforms.group_by(WAY).agg(pl.col("towards").mode().min())
    ways = timetable.ways.with_columns(offset_s=offset_s).join(ends, WAY, maintain_order="left")
    ways = ways.with_columns(alike=pl.col("offset_s").n_unique().over("line") == 1)
    return {
        line if alike else f"{line} towards {words.station(towards)}": own_s
        for line, _, own_s, towards, alike in ways.iter_rows()
        if own_s
    }


def _findings(estimated: dict[str, Any], words: Wording) -> Iterator[Finding]:
    def named(offsets_s: dict[str, float], above: str, below: str) -> str:
        parts = (f"{k} ({abs(s):.0f} s {above if s > 0 else below})" for k, s in offsets_s.items())
        return "; ".join(parts)

    offset_s = estimated["train_offset_s"]
    if abs(offset_s) > max(OFFSETS_S) + HOUR_S / 30:
        text = (
            "The taps' clock is {hours:.2g} hour{s} {way} the trains', as with another time zone "
            "or summer time. The trains are moved to the taps' clock. Check which is right; "
            f"{option('timezone')} names the zone."
        )
        hours = abs(offset_s) / HOUR_S
        way = "ahead of" if offset_s > 0 else "behind"
        yield caveat("clock_hour", text, hours=hours, s="s" * (f"{hours:.2g}" != "1"), way=way)
    elif offset_s:
        text = (
            "By the gates' clock, trains ran about {seconds:.0f} s {way} than their times say; "
            "this is corrected."
        )
        way = "later" if offset_s > 0 else "earlier"
        yield note("train_offset", text, seconds=abs(offset_s), way=way)
    if lines := named(estimated["line_offsets_s"], "later", "earlier"):
        text = "Some lines' times are moved against the rest: {lines}."
        yield note("line_offsets", text, lines=lines)
    if estimated["planned_times"]:
        text = (
            "The train times look planned, not measured: trains stray from them by about "
            "{seconds:.0f} s. Each one's delay is estimated from its riders' exits."
        )
        yield caveat("planned_times", text, seconds=estimated["delay_sd_s"])
    gates_s = {words.station(k): s for k, s in estimated["gate_offsets_s"].items()}
    if gates := named(gates_s, "behind", "ahead"):
        text = "Gate clocks look wrong, and are corrected, at {stations}."
        yield note("gate_offsets", text, stations=gates)


def mean_egress_s(learner: Learner, parameters: Parameters) -> float:
    """Over all riders, lingerers aside."""
    own, group = parameters.walks, learner.pooling.group
    mean_s = (own.weight * np.exp(own.centre + own.spread**2 / 2)).sum(axis=0)[group] * np.exp(
        own.shift
    )
    riders = own.riders * (learner.pooling.kind[group] == EGRESS)
    return float(mean_s @ riders / max(riders.sum(), 1e-9))


def egress_densities(learner: Learner, parameters: Parameters) -> Floats:
    """[one of the busiest exits, bin from zero]."""
    rows = learner.problem.routes.walks[learner.pooling.walk]
    station = np.where(rows["kind"] == EGRESS, rows["end_station"], -1)
    riders = (station == busiest_exits(learner.problem)[:, None]) * (parameters.walks.riders + 1e-9)
    mixed = riders @ walks.chances(learner.pooling, parameters.walks).sum(axis=0)
    return mixed / np.maximum(riders.sum(axis=1, keepdims=True), 1e-9) / WIDTH_S[ZERO:]


def _walk_table(learner: Learner, parameters: Parameters) -> pl.DataFrame:
    timetable, pooling = learner.problem.timetable, learner.pooling
    below = np.cumsum(walks.chances(pooling, parameters.walks).sum(axis=0), axis=1)
    below = np.pad(below, [(0, 0), (1, 0)])
    quantiles, every = {}, np.arange(len(below))
    for name, share in QUANTILES.items():
        bin = np.minimum((below < share).sum(axis=1), below.shape[1] - 1) - 1
        low, high = below[every, bin], below[every, bin + 1]
        quantiles[name] = KNOTS_S[ZERO + bin] + WIDTH_S[ZERO + bin] * (share - low) / (high - low)

    clock = [
        f"{int(hour):02}:{round(hour % 1 * 60):02}" for hour in (*PERIOD_HOURS, PERIOD_HOURS[0])
    ]
    periods = np.array([f"{a}-{b}" for a, b in pairwise(clock)])
    alone = pooling.row >= len(pooling.row)
    period = np.concatenate(
        [np.where(alone.any(axis=1), "other", "all"), periods[np.nonzero(alone)[1]]]
    )
    tracks = timetable.tracks.drop("station")
    rows = learner.problem.routes.walks[pooling.walk]
    enters, leaves = pl.col("kind") == ACCESS, pl.col("kind") == EGRESS
    own = tracks[rows.select(pl.when(enters).then("end").otherwise("start")).to_series()]
    onward = tracks[rows.select(pl.when(leaves).then("start").otherwise("end")).to_series()]
    names = timetable.stations["station"]
    table = rows.select(
        pl.col("kind").replace_strict(dict(enumerate(WALK_KINDS))),
        names[rows["start_station"]],
        *own,
        names[rows["end_station"]].alias("to_station"),
        *(pl.when(~enters & ~leaves).then(column).alias(f"to_{column.name}") for column in onward),
        period=pl.Series(period),
        riders=pl.Series(parameters.walks.riders),
        **{name: pl.Series(values) for name, values in quantiles.items()},
    )
    return table.filter(pl.col("riders") >= MIN_RIDERS).sort(
        pl.exclude("riders", *QUANTILES), maintain_order=True
    )
