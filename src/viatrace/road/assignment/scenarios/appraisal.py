"""The appraisal: what a scenario changes in all, give or take how much."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import ndtri, stdtrit

from viatrace.arrays import Floats
from viatrace.io.results import Finding, caveat, headline, note
from viatrace.io.results.wording import Words, decimals_for, listed
from viatrace.road.assignment.scenarios.cases import Editor
from viatrace.road.assignment.scenarios.ends import MovedTrips

MEASURES = "vehicle_hours", "vehicle_km", "affected_trips", "unserved_trips", "revenue"
LEVEL = 0.9
DECIMALS = 6  # below which a difference of large sums is rounding
LEAST_CHANGE = 1e-4  # that is worth a figure in a sentence
LEAST_AFFECTED = 0.01  # trips, for a mean among them to be more than rounding
NOTICED_WALK = 0.1  # of the change in hours, from which the walks are part of the answer
MOST_LISTED = 6  # edits in one sentence
DOUBTS = {
    "coefficients": "the model's coefficients",
    "sample": "the sample of trips",
    "counts": "the counts",
}


class TripCosts(NamedTuple):
    """What one trip of each row can expect."""

    time_s: Floats  # (rows,) NaN if it is not served
    length_m: Floats
    toll: Floats | float = 0.0


def per_trip(base: TripCosts, scenario: TripCosts, affected: Floats) -> Floats:
    """(2, MEASURES, rows) what a trip of each row adds, in the base and in the scenario.

    Hours and kilometres count the trips that both serve, so that a lost trip is never a saving.
    """
    lost = np.isnan([base.time_s, scenario.time_s])
    values = np.zeros((2, len(MEASURES), len(affected)))
    for side, costs in enumerate((base, scenario)):
        values[side, :2] = np.where(
            lost.any(axis=0), 0, [costs.time_s / 3600, costs.length_m / 1e3]
        )
        values[side, 3:] = lost[side], np.where(lost[side], 0.0, costs.toll)
    values[1, 2] = np.where(lost.any(axis=0), lost[0] != lost[1], affected)
    return values


def measure(trips: Floats, base: TripCosts, scenario: TripCosts, affected: Floats) -> Floats:
    """(2, MEASURES) the totals. `affected` is each row's chance of using something edited."""
    return (per_trip(base, scenario, affected) * trips).sum(axis=2)


def appraise(
    totals: Floats,
    draws: Sequence[Floats],
    doubts: Sequence[str],
    editor: Editor,
    moved: MovedTrips,
    *,
    variance: Floats | float = 0.0,
    others: Sequence[str] = (),
    for_each: bool = False,
    period: str = "",
) -> tuple[pl.DataFrame, list[Finding]]:
    """The `appraisal` table and its findings, the headline first.

    `draws` are other totals, each under one draw of what is in doubt, and `variance` is any that
    the change has besides. There may be few draws, so their spread is used, and not their order.
    `others` describes what changed besides the editor's edits. `for_each` says that the
    affected trips bear the whole change, as they do at given speeds. `period` says when the
    trips are made.
    """
    change = totals[1] - totals[0]
    squared = ndtri(0.5 + LEVEL / 2) ** 2 * variance
    if len(draws) > 1:
        spread = np.var([draw[1] - draw[0] for draw in draws], axis=0, ddof=1)
        squared += stdtrit(len(draws) - 1, 0.5 + LEVEL / 2) ** 2 * spread
    margin = np.sqrt(squared) if doubts else np.nan
    low = np.maximum(change - margin, -totals[0])  # no total falls below zero
    columns = {"base": totals[0], "scenario": totals[1], "change": change}
    columns |= {"low": low, "high": change + margin}
    rounded = {name: values.round(DECIMALS) + 0.0 for name, values in columns.items()}
    table = pl.DataFrame({"measure": MEASURES, **rounded}).fill_nan(None)
    edits = [*others, *editor.descriptions]
    return table, [
        _headline(table, edits, editor.base.profile.words, for_each, period),
        *_moved(moved, change[0]),
        *_findings(table, edits, doubts, editor),
    ]


def _headline(
    table: pl.DataFrame, edits: Sequence[str], words: Words, for_each: bool, period: str
) -> Finding:
    hours, km, affected, unserved, _ = table.iter_rows(named=True)
    subject = edits[0][0].upper() + edits[0][1:] if len(edits) == 1 else "The scenario"
    figures = dict(table["measure", "change"].iter_rows())
    figures |= {"low": hours["low"], "high": hours["high"], "subject": subject}
    if not _moves(table):
        return headline("appraisal", "{subject} changes nothing for these trips.", **figures)
    verb, km_verb = ("saves" if row["change"] < 0 else "adds" for row in (hours, km))
    time = _amount(hours, f"{words.vehicle}-hours", f"{LEVEL:.0%} interval ")
    distance = f"{km_verb} " * (km_verb != verb) + _amount(km, f"{words.vehicle}-km")
    text = f"{{subject}} {verb} {time} and {distance}"
    if _holds_zero(hours):  # neither verb would be true
        time = _change(hours, f"{words.vehicle}-hours", f"{LEVEL:.0%} interval ")
        text = f"{{subject}} changes {time}"
        text += f" and {_change(km, f'{words.vehicle}-km')}"
    text += f", {period}" * bool(period)
    text += f". It affects {_amount(affected, 'trips')}"
    served = affected["change"] - abs(unserved["change"])
    if not for_each:
        text += " directly"
    elif served >= LEAST_AFFECTED:
        text += "; those still made change" if unserved["change"] else ","
        text += " by {minutes:+,.1f} min and {km:+,.2f} km each"
        figures |= {"minutes": 60 * hours["change"] / served, "km": km["change"] / served}
    return headline("appraisal", f"{text}.", **figures)


def _moved(moved: MovedTrips, change_h: float) -> list[Finding]:
    """A trip that stops short of a closed street drives less, which must not pass for a gain."""
    if not moved.trips:
        return []
    text = "{trips:,.0f} trips start or end" if round(moved.trips) != 1 else "1 trip starts or ends"
    hours = moved.walk_h
    text += " on a closed street, and so at the next open one, {metres:,.0f} m away on average."
    text += " That is about " + ("{hours:.2g}" if hours < 10 else "{hours:,.0f}")
    text += " hours on foot, which the appraisal leaves out."
    role = headline if hours > NOTICED_WALK * change_h else note
    figures = {"trips": moved.trips, "metres": moved.total_m / moved.trips, "hours": hours}
    return [role("moved_ends", text, **figures)]


def _holds_zero(row: dict[str, float]) -> bool:
    return row["low"] is not None and row["low"] < 0 < row["high"]


def _moves(table: pl.DataFrame) -> bool:
    return bool((table["change"].abs() >= LEAST_CHANGE).any())


def _findings(
    table: pl.DataFrame, edits: Sequence[str], doubts: Sequence[str], editor: Editor
) -> list[Finding]:
    hours, _, _, unserved, revenue = table.iter_rows(named=True)
    findings = []
    if len(edits) > 1:
        more = [f"{len(edits) - MOST_LISTED:,} more edits"] * (len(edits) > MOST_LISTED)
        all_edits = "; ".join([*edits[:MOST_LISTED], *more])
        findings.append(headline("edits", "It consists of: {edits}.", edits=all_edits))
    if unserved["change"]:
        fate = "can no longer be made" if unserved["change"] > 0 else "can now be made"
        text = f"{_amount(unserved, 'trips')} {fate}, which the hours and kilometres leave out."
        findings.append(headline("unserved", text, trips=unserved["change"]))
    if revenue["change"]:
        text = (
            f"Toll revenue {'rises' if revenue['change'] > 0 else 'falls'} by {_amount(revenue)}."
        )
        findings.append(headline("revenue", text, revenue=revenue["change"]))
    findings += editor.findings
    if _moves(table) and _holds_zero(hours):
        text = "The interval includes zero, so it is not clear whether time is lost or saved."
        findings.append(caveat("unclear_sign", text))
    if editor.base.mode != "car" and _moves(table):
        text = (
            "Hours and kilometres leave out comfort. People go further to use a way that they "
            "like, so a better one can add to both."
        )
        barred = any(found.edit.action in ("close", "ban") for found in editor.edits)
        role = caveat if hours["change"] > 0 and not barred else note
        findings.append(role("comfort", text))
    if doubts and _moves(table):
        text = "The intervals hold the doubt in {doubts}, and no other."
        findings.append(note("doubts", text, doubts=listed([DOUBTS[name] for name in doubts])))
    elif _moves(table):
        text = "There is no interval: neither the route choice nor the trips state their doubt."
        findings.append(note("no_interval", text))
    return findings


def _amount(row: dict[str, float], unit: str = "", label: str = "") -> str:
    """The size of a change, with its interval in the same sense: "4.2 hours (3.0 to 5.4)"."""
    sign, size = -1 if row["change"] < 0 else 1, abs(row["change"])
    bounds = [] if row["low"] is None else sorted([sign * row["low"], sign * row["high"]])
    decimals = decimals_for(row)
    shown, *ends = (f"{round(n, decimals) + 0.0:,.{decimals}f}" for n in [size, *bounds])
    interval = f" ({label}{ends[0]} to {ends[1]})" if len(set(ends)) > 1 else ""
    return f"{shown} {unit.removesuffix('s') if shown == '1' else unit}".strip() + interval


def _change(row: dict[str, float], unit: str, label: str = "") -> str:
    """A change with its sign: "hours by -0.2 (-0.5 to +0.1)"."""
    spec = f"+z,.{decimals_for(row)}f"
    return f"{unit} by {row['change']:{spec}} ({label}{row['low']:{spec}} to {row['high']:{spec}})"
