"""What both `predict` and `assign` say of their trips and links."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from viatrace.io.results import Finding, Private, caveat, describe_tally, headline, note
from viatrace.road.assignment.outcomes import ASSIGNED, INTRAZONAL, OUTSIDE_PERIOD

LEAST_GAIN = 2  # trips
NEARLY = 0.98  # of the largest gain
LEAST_TOTAL_H = 10  # fewer vehicle-hours than this are not stated


def trips_by_status(rows: pl.DataFrame) -> dict[str, float]:
    """Added in order of size, so that the order of the rows cannot change the last digit."""
    return dict(sorted(rows.group_by("status").agg(pl.col("trips").sort().sum()).iter_rows()))


def assigned(rows: pl.DataFrame, over: str | None, *, scenario: bool) -> Finding:
    """From `trips`, `status`, `time_s` and `distance_m`. An equilibrium's are `over` some hours."""
    done = rows.filter(status=ASSIGNED)
    trips = float(done["trips"].sum())
    figures = {"assigned": trips, "trips": rows["trips"].sum()}
    text = "With the scenario, assigned" if scenario else "Assigned"
    text += " {assigned:,.0f} of {trips:,.0f} trips" + f" {over}" * bool(over)
    if trips:
        seconds, metres = done.select(pl.col("time_s", "distance_m").dot("trips")).row(0)
        figures |= {"km": metres / trips / 1000, "minutes": seconds / trips / 60}
        figures |= {"vehicle_hours": seconds / 3600, "vehicle_km": metres / 1000}
        text += ". They average {km:,.1f} km and {minutes:,.1f} min"
        if over and seconds >= 3600 * LEAST_TOTAL_H:
            text += ", and take {vehicle_hours:,.0f} vehicle-hours in all"
    text += "." if over else ". Flows count these trips, and no other traffic."
    return headline("assigned", text, **figures)


def unassigned(trips: Mapping[str, float]) -> list[Finding]:
    """From the trips by status. It is only a note if none of them was meant to be loaded."""
    if not (left_out := describe_tally(trips, besides=ASSIGNED)):
        return []
    lost = any(trips[status] for status in trips.keys() - {ASSIGNED, INTRAZONAL, OUTSIDE_PERIOD})
    return [(caveat if lost else note)("unassigned", f"Not assigned: {left_out}.", **trips)]


def use_selected(trips: float) -> Finding:
    text = "{trips:,.1f} trips are expected to use the selected links."
    return headline("selected", text, trips=trips)


def largest_gain(links: pl.DataFrame) -> list[Finding]:
    """Of links that gain about as much, one with a name is the one to quote."""
    least = pl.max_horizontal(LEAST_GAIN, NEARLY * pl.max("change"))
    gains = links.filter(pl.col("change") >= least)
    if gains.is_empty():
        return []
    gains = gains.sort("change", descending=True, maintain_order=True)
    named = gains.drop_nulls("name") if "name" in gains else gains
    top = (named if len(named) else gains).row(0, named=True)
    text = "The largest gain is {trips:,.0f} trips, on {place}."
    return [headline("largest_gain", text, trips=top["change"], place=link_place(top))]


def link_place(link: Mapping[str, Any]) -> Private:
    """From a row of `flows`. In public it goes by its street, if several vehicles use it."""
    street, own = link.get("name"), f"link {link['link_id']}"
    public = str(street) if street and link.get("shared", True) else "one link"
    return Private(f"{street} ({own})" if street else own, public)
