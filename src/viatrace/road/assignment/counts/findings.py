"""What a calibration has to say: how much traffic there is, and how far to trust it."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, Private, caveat, describe_tally, headline, note, tally_of
from viatrace.road.assignment.counts.balance import Balanced
from viatrace.road.assignment.counts.seed import GivenTrips
from viatrace.road.assignment.counts.sites import USED
from viatrace.road.assignment.counts.tables import CONTRADICTS, OTHER_PERIOD, SDS
from viatrace.road.assignment.scenarios.appraisal import LEVEL
from viatrace.road.network import Network

# The usual guideline: a GEH under 5 on 85% of counts.
GOOD_GEH, GOOD_SHARE = 5, 0.85
FEW_SITES = 10
MOST_NAMED = 5
_CONGESTION = {
    "settled": (note, "The fit allows for congestion: the flows are this demand's equilibrium."),
    "unsettled": (
        caveat,
        "Congestion and the fit did not settle, so the flows meet the counts less well than they "
        "could. Check the capacities of the counted links.",
    ),
    "unknown": (
        note,
        "The fit leaves out congestion, as no capacity is stated and the counts have no period. "
        "Give one with {period}.",
    ),
    "over_capacity": (
        caveat,
        "Many counts are far above their links' capacity, so congestion was left out, and "
        "assigning this demand would jam the network. Give the counts' hours with {period}, or "
        "the links' capacity.",
    ),
}


def calibration_findings(
    periods: Sequence[Balanced], sample: GivenTrips, tables: dict[str, pl.DataFrame]
) -> list[Finding]:
    counts = tables["counts"]
    found = [
        _total(periods, counts, sample.mdp.network),
        *_agreement(counts),
        *_contradictions(counts),
    ]
    if "screenlines" in tables:
        found += _screenlines(tables["screenlines"])
    if not sample.mdp.network.profile.active:
        for state in dict.fromkeys(period.congestion for period in periods):
            role, text = _CONGESTION[state]
            found.append(role(f"congestion_{state}", text, period=option("period")))
    return [*found, *_inputs(periods, sample, counts)]


def all_traffic(periods: Sequence[Balanced], network: Network) -> dict[str, float]:
    """Trips and kilometres, with intervals that are even on the log scale."""
    trips = np.sum([period.trips.sum(axis=1) for period in periods], axis=0)
    km = np.sum([period.flow @ network.graph.length_m for period in periods], axis=0) / 1000
    figures: dict[str, float] = {}
    for names, (total, *draws) in (("trips low high", trips), ("km km_low km_high", km)):
        reach = np.exp(SDS * np.log(draws).std(ddof=1))
        figures |= dict(zip(names.split(), (total, total / reach, total * reach), strict=True))
    return figures


def _total(periods: Sequence[Balanced], counts: pl.DataFrame, network: Network) -> Finding:
    first, used = periods[0].period, len(counts.filter(status=USED))
    when = "from {period}" if first.minutes is not None else "in the counted period"
    when = "over {periods} periods" if len(periods) > 1 else when
    text = (
        f"By {{counts:,}} count{'s' * (used != 1)}, all traffic {when} is {{km:,.0f}} "
        f"{network.profile.words.vehicle}-km ({LEVEL:.0%} interval {{km_low:,.0f}} to "
        "{km_high:,.0f}), in {trips:,.0f} trips like those given ({low:,.0f} to {high:,.0f})."
    )
    spans = {"periods": len(periods), "period": first.name if first.minutes is not None else None}
    return headline("calibrated", text, **all_traffic(periods, network), **spans, counts=used)


def _agreement(counts: pl.DataFrame) -> Iterator[Finding]:
    """Counts that contradict the rest are scored too: leaving them out would flatter the fit."""
    scored = counts.drop_nulls("held_out_geh")
    if len(scored):
        good = (pl.col("^.*geh$") < GOOD_GEH).mean()
        shares = scored.select(good).row(0, named=True)
        text = (
            f"Held out of the fit, {{held_out_geh:.0%}} of the {{counts:,}} counts are met with a "
            f"GEH under {GOOD_GEH}, against {{one_factor_geh:.0%}} for one factor on all trips. "
            "In the fit, {geh:.0%} are."
        )
        yield headline("held_out", text, **shares, counts=len(scored))
        if shares["held_out_geh"] < GOOD_SHARE:
            text = (
                f"Fewer than the usual {GOOD_SHARE:.0%} of counts are met when held out, so read "
                "an uncounted link's flow with its low and high. More counts would narrow them."
            )
            yield caveat("weak_held_out", text)
    sites = counts.filter(status=USED)["link_id"].n_unique()
    if sites < FEW_SITES:
        text = f"With {{sites}} counted site{'s' * (sites != 1)}, the pattern is mostly that of "
        yield caveat("few_counts", text + "the trips given, and is hardly tested.", sites=sites)


def _contradictions(counts: pl.DataFrame) -> Iterator[Finding]:
    wrong = counts.filter(status=CONTRADICTS).sort("geh", descending=True)
    if wrong.is_empty():
        return
    named, public = [], []
    for row in wrong.head(MOST_NAMED).iter_rows(named=True):
        figures = f"{row['count']:,.0f} against {row['flow']:,.0f}"
        street = f", {row['name']}" if row.get("name") else ""
        named.append(f"count {row['count_id']} (link {row['link_id']}{street}), {figures}")
        public.append(f"{row.get('name') or 'one link'}, {figures}")
    more = [f"and {len(wrong) - MOST_NAMED:,} more"] * (len(wrong) > MOST_NAMED)
    text = "{counts:,} counts contradict the rest and are"
    text = text if len(wrong) > 1 else "1 count contradicts the rest and is"
    text += " left out: {which}. Check the link, direction and period, and the map there."
    which = Private("; ".join(named + more), "; ".join(public + more))
    yield caveat("contradicting_counts", text, counts=len(wrong), which=which)


def _screenlines(lines: pl.DataFrame) -> Iterator[Finding]:
    errors = lines.drop_nulls("held_out_error").select(pl.col("error", "held_out_error").abs())
    if len(errors):
        several = "each of the {lines} screenline totals"
        text = f"Held out of the fit, {several if len(errors) > 1 else 'the screenline total'} is "
        text += "met within {held_out_error:.1%}. In the fit, it is within {error:.1%}."
        yield headline("screenlines", text, lines=len(errors), **errors.max().row(0, named=True))


def _inputs(
    periods: Sequence[Balanced], sample: GivenTrips, counts: pl.DataFrame
) -> Iterator[Finding]:
    if tally := tally_of(counts.filter(pl.col("flow").is_null())["status"]):
        role = note if set(tally) == {OTHER_PERIOD} else caveat
        yield role("counts_left_out", f"Counts left out: {describe_tally(tally)}.", **tally)
    if partial := sum(int((period.counts["cover"] < 1).sum()) for period in periods):
        text = "Counts that cover only part of their period, and are scaled up to it: {counts:,}."
        yield note("partial_counts", text, counts=partial)
    if repeats := sum(int((period.counts["repeat"] > 0).sum()) for period in periods):
        text = (
            "Counts that repeat a site and period: {counts:,}. Each is taken for all of its "
            "traffic, so add up any that are by lane or by class."
        )
        yield caveat("repeated_counts", text, counts=repeats)
    if sample.lost:
        text = "Trips left out, as they are off the map or have no route: {trips:,.0f}."
        yield caveat("unassigned", text, trips=sample.lost)
    if sample.sampled:
        text = "The {trips:,.0f} trips given are taken for a sample, and spread over like places."
        yield note("smoothed", text, trips=sample.trips.sum())
    if (thin := min((period.seed for period in periods), key=lambda seed: seed.inside)).borrowed:
        text = "{inside:,.0f} of the trips given leave within "
        text += "the period" if len(periods) == 1 else "the thinnest period"
        yield note("borrowed", text + ", and those of other times fill in.", inside=thin.inside)
