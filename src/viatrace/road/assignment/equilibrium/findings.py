"""What `assign` says of its equilibrium."""

from collections.abc import Iterator, Mapping

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, caveat, headline, note
from viatrace.road.assignment.demand import Demand
from viatrace.road.assignment.equilibrium.record import Solved, Stopping
from viatrace.road.assignment.findings import largest_gain, link_place

# When this share of all driving is on links this far over capacity, the inputs are suspect.
JAMMED_SHARE, JAMMED = 0.2, 1.5
_CASES = {"base": "without the scenario", "scenario": "with the scenario"}


def convergence(cases: Mapping[str, Solved], stopping: Stopping, measure: str) -> Finding:
    """A headline if any case has not converged, and else a note. `measure` names the gap."""
    gaps = {name: case.equilibrium.gaps for name, case in cases.items()}
    worst = max(gaps, key=lambda name: gaps[name][-1])
    gap, count = gaps[worst][-1], len(gaps[worst])
    figures = {"gap": float(gap), "iterations": count, "wanted": stopping.gap}
    after = "after {iterations:,} iteration" + "s" * (count != 1)
    if gap <= stopping.gap:
        which = "Both cases converged, the slower" if len(cases) > 1 else "Converged"
        return note("converged", f"{which} to a {measure} of {{gap:.2g}}, {after}.", **figures)
    which = f" {_CASES[worst]}" * (len(cases) > 1)
    text = (
        f"Not converged, so do not rely on these figures: {after}{which}, the {measure} is "
        f"{{gap:.2g}}, not {{wanted:g}}. Allow more with {option('iterations')}."
    )
    return headline("not_converged", text, **figures)


def fleet_only(demand: Demand) -> list[Finding]:
    if demand.route_tally is None:
        return []
    text = (
        "These are a fleet's own trips, not all traffic, so congestion and costs are understated. "
        "`road calibrate` scales them to counts."
    )
    return [caveat("fleet_only", text)]


def loads(flows: pl.DataFrame, *, hours_known: bool) -> Iterator[Finding]:
    over = flows.filter(pl.col("saturation") > 1)
    if over.is_empty():
        yield note("no_overload", "No link is over capacity.")
    else:
        top = over.sort("saturation", descending=True, maintain_order=True).row(0, named=True)
        several = "{links:,} links are over capacity. The fullest is "
        text = several if len(over) > 1 else "1 link is over capacity: "
        text += "{place}, at {saturation:,.0%}."
        figures = {"links": len(over), "saturation": top["saturation"], "place": link_place(top)}
        yield headline("over_capacity", text, **figures)
    driven = pl.col("flow") * pl.col("length_m")
    share = flows.select(driven.filter(pl.col("saturation") > JAMMED).sum() / driven.sum()).item()
    if share > JAMMED_SHARE:
        text = (
            "{share:.0%} of the distance is driven on links at over {jammed:.0%} of capacity, "
            "where real traffic would queue, and the curves' times are a guess. Check the "
        )
        text += "capacities." if hours_known else f"capacities and {option('period')}."
        yield caveat("jammed", text, share=share, jammed=JAMMED)
    if "change" in flows:
        yield from largest_gain(flows)
