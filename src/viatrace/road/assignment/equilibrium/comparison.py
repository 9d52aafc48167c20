"""A scenario's equilibrium beside the base's, as an appraisal."""

import numpy as np
import polars as pl

from viatrace.arrays import Flags, Floats, Ints
from viatrace.io.results import Finding, caveat
from viatrace.parallel import map_locally
from viatrace.road.assignment.equilibrium.record import EquilibriumSolver, Solved, Study
from viatrace.road.assignment.equilibrium.wardrop.assigner import WardropAssigner
from viatrace.road.assignment.scenarios.appraisal import TripCosts, appraise, measure
from viatrace.road.assignment.scenarios.cases import Case, Editor


def compare_cases(
    solver: EquilibriumSolver, study: Study, editor: Editor, edited: Case, period: str
) -> tuple[Solved, pl.DataFrame, list[Finding]]:
    """The base, the appraisal, and its findings. `period` says when the trips are made."""
    links = len(solver.network)

    def both(selected: Flags, draw: int | None = None) -> tuple[Solved, Solved]:
        base = solver.solve(solver.network, np.zeros(links, np.bool_), selected[:links], draw)
        return base, solver.solve(edited.network, edited.closed, selected, draw)

    def using(chosen: Ints) -> Floats:
        """(2, rows) the share that uses any of these links, in each case."""
        selected = np.isin(np.arange(len(edited.network)), chosen)
        return np.nan_to_num([case.equilibrium.skims.selected for case in both(selected)])

    cases = both(edited.edited)
    shares = np.nan_to_num([case.equilibrium.skims.selected for case in cases])
    if len(turns := edited.turns):  # a trip that makes a turn uses both its links
        shares = np.maximum(shares, using(turns[:, 0]) + using(turns[:, 1]) - using(turns))
    affected = shares.max(axis=0).clip(0, 1)

    def totals(cases: tuple[Solved, Solved], draw: int | None) -> Floats:
        base, scenario = (TripCosts(*case.equilibrium.skims[:3]) for case in cases)
        return measure(study.trips_of(draw), base, scenario, affected)

    def drawn(draw: int) -> Floats:
        return totals(both(np.zeros_like(edited.closed), draw), draw)

    draws = list(map_locally(drawn, range(solver.draws), study.settings, "Measuring the doubt"))
    doubts = ["coefficients"] * (not isinstance(solver, WardropAssigner))
    doubts += ["sample", "counts"] * (study.demand.draws is not None)
    doubts *= bool(draws)
    table, findings = appraise(
        totals(cases, None), draws, doubts, editor, cases[1].moved, period=period
    )
    if stranded := float(cases[0].supply.background[edited.closed[:links]].max(initial=0)):
        text = (
            "The closed links carry up to {cars:,.0f} cars of background traffic, which has no "
            "origins or destinations and is not diverted. The cost is understated."
        )
        findings.append(caveat("background_closed", text, cars=stranded))
    return cases[0], table, findings
