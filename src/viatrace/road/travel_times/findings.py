"""What a study of travel times has to say: the answers, and the reasons to doubt them."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from viatrace.io.results import Finding, Private, caveat, headline, note
from viatrace.io.results.privacy import FEW
from viatrace.io.results.wording import IN_MINUTES_S, Words, counted
from viatrace.road.link_times.clock import DAY_MINUTES
from viatrace.road.travel_times.change import (
    CHANGE_FIGURES,
    FALSE_ALARMS,
    LEAST_DAYS_A_SIDE,
    MEASURES,
)
from viatrace.road.travel_times.corridor_tables import BOTH_WAYS
from viatrace.road.travel_times.periods import Periods
from viatrace.road.travel_times.reliability import LEAST_DAYS, LEAST_MEASURED, LEAST_TRIPS

Row = Mapping[str, Any]
DIRECTIONS_TOLD = 6
TRIPS_TO_QUOTE = 10  # effective ones, for a period to be called the slowest
LEAST_DAY_SHARE = 0.05  # of the mean day's trips: the tail of one past midnight is no other day
_CHANGE = (
    "the mean time changed by {change:+.1%} (95% interval {change_low:+.1%} to {change_high:+.1%})"
)
_TYPICAL = (
    "the typical time, which long stops hardly move, changed by {typical_change:+.1%} "
    "({typical_change_low:+.1%} to {typical_change_high:+.1%})"
)


def _place(row: Row) -> Private:
    """A corridor's name is the user's text, so in public it goes by its street."""
    way = row["direction"].replace(BOTH_WAYS, f"({BOTH_WAYS} together)")
    return Private(*(f"{name} {way}" for name in (row["corridor"], row["label"])))


def _if_shared(finding: Finding, shared: bool, say: Words) -> Finding:
    hidden = f"A figure that rests on under {FEW} {say.vehicles} is left out."
    return finding if shared else Finding(finding.code, "note", finding.text, hidden)


def _timed(template: str, row: Row, *columns: str) -> tuple[str, dict[str, float]]:
    """A template and its figures in seconds, or in minutes if the first is long."""
    minutes = row[columns[0]] >= IN_MINUTES_S
    unit, spec, scale = ("min", ".1f", 60) if minutes else ("s", ".0f", 1)
    figures = {f"{name.removesuffix('_s')}_{unit}": row[name] / scale for name in columns}
    return template.replace("_s}", f"_{unit}:{spec}}}").replace("UNIT", unit), figures


def corridor_findings(
    tables: Mapping[str, pl.DataFrame], periods: Periods, say: Words
) -> Iterator[Finding]:
    totals = tables["corridor_totals"]
    told = totals.head(DIRECTIONS_TOLD)
    if periods.split:
        first = (
            tables["changes"]
            .sort("changed", descending=True, maintain_order=True)
            .head(DIRECTIONS_TOLD)
        )
        for row in first.filter(pl.col("trips") > 0).iter_rows(named=True):
            yield _if_shared(_change(row, periods), row["vehicles"] >= FEW, say)
    for row in told.iter_rows(named=True):
        cells = tables["corridors"].filter(corridor=row["corridor"], direction=row["direction"])
        yield _if_shared(_time(row, cells, periods), not 0 < row["vehicles"] < FEW, say)
    if len(totals) > len(told):
        text = "The corridor_totals table has all {directions:,} directions."
        yield note("more_corridors", text, directions=len(totals))
    pieced = told.filter(pl.col("p50_s").is_not_null(), pl.col("whole_trips") < LEAST_TRIPS)
    if len(pieced):
        names = zip(*map(_place, pieced.iter_rows(named=True)), strict=True)
        text = (
            "Where under {least} trips went end to end, the time is pieced together from parts, "
            "and its 85th and 95th percentiles are the least sure: {places}."
        )
        places = Private(*("; ".join(side) for side in names))
        yield caveat("pieced_together", text, least=LEAST_TRIPS, places=places)


def _time(row: Row, cells: pl.DataFrame, periods: Periods) -> Finding:
    known = {"place": _place(row), "km": row["length_m"] / 1000, "trips": row["trips"]}
    start = "{place} ({km:.1f} km)"
    if row["p50_s"] is None:
        why = "no trip was timed on it"
        if row["measured"] >= LEAST_MEASURED:
            why = f"it has only {counted(row['trips'], 'trip')}, {row['whole_trips']:,} end to end"
        elif row["trips"]:
            why = f"trips cover only {row['measured']:.0%} of it"
        return caveat("no_corridor_time", f"{start} has no percentiles: {why}.", **known)
    text, figures = _timed(
        " takes a median of {p50_s} UNIT (95% interval {p50_low_s} to {p50_high_s}). 85% of trips "
        "take under {p85_s} UNIT, and 95% under {p95_s} ({p95_low_s} to {p95_high_s}). That is ",
        row,
        *["p50_s", "p50_low_s", "p50_high_s", "p85_s", "p95_s", "p95_low_s", "p95_high_s"],
    )
    text += "before and after together, " * bool(periods.split)
    text += "from {trips:,} trips in all periods, {whole_trips:,} of them end to end."
    quoted = cells.filter(pl.col("effective_trips") >= TRIPS_TO_QUOTE, pl.col("vehicles") >= FEW)
    if len(quoted := quoted.drop_nulls("p50_s")) > 1:
        slow = quoted.sort("p50_s").row(-1, named=True)
        if slow["p50_low_s"] > row["p50_s"]:
            ends = {f"slowest{end}_s": slow[f"p50{end}_s"] for end in ("", "_low", "_high")}
            more, peak = _timed(
                "{slowest_s} UNIT ({slowest_low_s} to {slowest_high_s}).", ends, *ends
            )
            when = f"{slow['day_type']}s from {periods.span(slow['period'])}"
            text += f" It is slowest on {when}, with a median of {more}"
            figures |= peak
    return (note if periods.split else headline)(
        "corridor_time", start + text, whole_trips=row["whole_trips"], **known, **figures
    )


def _change(row: Row, periods: Periods, code: str = "corridor_change") -> Finding:
    known = {"place": row.get("place") or _place(row), "date": str(periods.split)}
    if row.get("change") is None:
        text = "{place}: too little was timed in the same hours before and after {date} to compare."
        return caveat("no_comparison", text, **known)
    days = {name: row[name] for name in ("days_before", "days_after")}
    basis = f"{counted(days['days_before'], 'day')} before and {days['days_after']:,} after"
    if row.get("change_low") is None:
        text = (
            "{place}: the mean time differs by {change:+.1%} from {date}, but with "
            f"{basis}, that cannot be told from chance. It takes {LEAST_DAYS_A_SIDE} on each side."
        )
        return caveat("too_few_days", text, change=row["change"], **known, **days)
    figures = {name: row[name] for name in CHANGE_FIGURES}
    clear = [name for name in MEASURES if row[f"{name}_low"] * row[f"{name}_high"] > 0]
    verdict = "shows no clear change"
    if row["changed"]:
        verdict = "is slower" if row[(clear or MEASURES)[0]] > 0 else "is quicker"
    mean = _CHANGE
    if row.get("direction", BOTH_WAYS) != BOTH_WAYS:
        means, times = _timed(", from {before_s} UNIT to {after_s}", row, "before_s", "after_s")
        mean, figures = mean + means, figures | times
    text = f"{{place}} {verdict} from {{date}}: {mean}; {_TYPICAL}."
    text += f" That compares the same hours on {basis}."
    if clear and not row["changed"]:
        text += " Among several intervals, one can miss zero by so little through chance."
    return headline(code, text, changed=row["changed"], **known, **days, **figures)


def change_elsewhere(
    change: Row, links: int, changes: pl.DataFrame | None, periods: Periods
) -> Finding:
    """The change on the busiest links: the answer with no corridor, and otherwise its control."""
    clear = change.get("p_value", 1) <= FALSE_ALARMS
    if changes is None:
        place = f"Travel on the {links:,} busiest links"
        return _change({**change, "place": place, "changed": clear}, periods, "network_change")
    text = "A change at that date may have another cause, such as the season or the weather."
    if "change_low" not in change:
        return (caveat if changes["changed"].any() else note)("other_causes", text)
    control = f"On the {{links:,}} busiest other links, {_CHANGE}."
    figures = {"links": links} | {name: change[name] for name in CHANGE_FIGURES}
    if changes["changed"].any():
        return caveat("other_causes", f"{text} {control}", **figures)
    return note("other_causes", control, **figures)


def bottleneck_findings(
    worst: pl.DataFrame, corridors: pl.DataFrame | None, periods: Periods, say: Words
) -> Iterator[Finding]:
    """The worst link of the corridors, if any is among the `worst`; or else of the whole map."""
    scope = "the whole map"
    if corridors is not None:
        own = worst.filter(pl.col("link_id").is_in(corridors["links"].explode().implode()))
        if own["shared"].any():
            worst, scope = own, "the corridor" + "s" * (corridors["corridor"].n_unique() > 1)
    shared = worst.filter("shared")
    for row in (shared if len(shared) else worst).head(1).iter_rows(named=True):
        street = f"a link of {row['name']}" if row["name"] else "a link with no name"
        unit, scale = ("hours", 1) if row["hours_lost"] >= 1 else ("minutes", 60)
        text = (
            f"The worst bottleneck on {scope} is {{place}}, where the {say.fleet} lost "
            f"{{{unit}:,.1f}} {unit} "
            "(95% interval {low:,.1f} to {high:,.1f}): {delay_s:,.0f} s on each of {trips:,} trips"
        )
        if row["worst_period"] is not None and periods.every_min < DAY_MINUTES:
            span = periods.span(row["worst_period"])
            text += f", and most on {row['worst_day_type']}s from {span}"
        figures = {name: row[name] * scale for name in ("low", "high")}
        figures |= {
            unit: row["hours_lost"] * scale,
            "delay_s": row["delay_s"],
            "trips": row["trips"],
        }
        place = Private(f"{street} ({row['link_id']})", street)
        yield _if_shared(
            headline("bottleneck", f"{text}.", place=place, **figures), row["shared"], say
        )


def selected_finding(trips: pl.DataFrame, say: Words) -> Finding:
    users = trips.filter("selected")
    text = "The selected links were used by {users:,} of the {trips:,} trips ({share:.1%})."
    found = headline(
        "selected", text, users=len(users), trips=len(trips), share=len(users) / len(trips)
    )
    return _if_shared(found, not 0 < users["vehicle"].n_unique() < FEW, say)


def matrix_finding(matrix: pl.DataFrame, trips: int, zones: int) -> Finding:
    text = (
        "The matrix has {used:,} of the {trips:,} trips, on {pairs:,} pairs of the {zones:,} zones."
    )
    pairs = matrix.n_unique(["origin_zone", "destination_zone"])
    return headline(
        "matrix", text, used=matrix["trips"].sum(), trips=trips, pairs=pairs, zones=zones
    )


def scope_findings(trips: pl.DataFrame, say: Words) -> Iterator[Finding]:
    """What the trips used can speak for."""
    daily = trips["date"].unique_counts().to_numpy()
    days = int((daily >= LEAST_DAY_SHARE * daily.mean()).sum())
    if days < LEAST_DAYS:
        text = (
            f"The trips span only {counted(days, 'day')}. The intervals allow for chance among "
            "them, and not for how other days may differ."
        )
        yield caveat("few_days", text, days=days)
    text = (
        f"Times are this {say.fleet}'s own, in the hours when it travelled and with any short "
        "stops. Counts and hours lost are of its {trips:,} trips, not of all traffic."
    )
    yield caveat("fleet_only", text, trips=len(trips))
