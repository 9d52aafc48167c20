"""What a match found, as figures and as sentences for its summary."""

from typing import Any

import polars as pl

from viatrace.io.results import Finding, caveat, headline, note
from viatrace.road.matching.calibration.survey import Survey

SUSPECT_DUPLICATES = 0.3
REASONS = {
    "unreadable": "unreadable",
    "duplicate": "duplicates",
    "frozen": "frozen",
    "outlier": "outliers",
    "parked": "parked",
    "too_short": "alone in their trip",
    "off_network": "off the network",
    "empty_polyline": "empty polylines",
}


def describe(
    tables: dict[str, Any], tally: dict[str, int], survey: Survey, prefixed: bool
) -> tuple[dict[str, Any], list[Finding]]:
    """The summary's `rows`, `trips` and `estimated`; and the findings."""
    columns = "trip_id", "piece", "depart", "length_m", "confidence", "banned_turns", "wrong_way"
    routes = tables["routes"].lazy().select(columns).collect()
    vehicles = tables["vehicles"].lazy().select("trips", "noise_m").collect()
    km, noise_m = routes["length_m"].to_numpy().sum() / 1000, vehicles["noise_m"]
    stated = routes["confidence"].drop_nulls().to_numpy()  # Polars would sum it chunk by chunk
    trips = {
        "trips": vehicles["trips"].sum(),
        "with_route": (routes["piece"] == 0).sum(),
        "broken": (routes["piece"] == 1).sum(),
        "km": round(float(km), 1),
        "mean_confidence": float(stated.mean()) if len(stated) else None,
        "banned_turns": routes["banned_turns"].sum(),
        "wrong_way": routes.filter(pl.col("wrong_way") > 0)["trip_id"].n_unique(),
    }
    estimated: dict[str, Any] = {
        "noise_m": noise_m.median(),
        "noise_range_m": [noise_m.min(), noise_m.max()],
        "drift": survey.noise.drift,
        "drift_s": survey.noise.drift_s,
        "interval_s": survey.interval_s if "speeds" in tables else None,
        "speed_unit": survey.sensors.speed_unit,
        "heading_used": survey.sensors.heading,
        "accuracy_used": survey.sensors.usual_accuracy is not None,
    }
    rows, every_s = sum(tally.values()), survey.interval_s
    matched = tally["matched"] + tally.get("wrong_way", 0)
    text = (
        "Matched {matched:,} of {rows:,} fixes ({share:.1%}), giving routes for {with_route:,} of "
        "{trips:,} trips, " + ("{km:.1f}" if km < 10 else "{km:,.0f}") + " km in all."
    )
    findings = [
        headline("matched", text, matched=matched, rows=rows, share=matched / rows, **trips)
    ]
    if "speeds" in tables:
        text = "Fixes come every {every_s:g} s, with about {noise_m:.0f} m of noise."
        findings.append(note("sampling", text, every_s=every_s, noise_m=estimated["noise_m"]))
    firsts = routes.filter(piece=0)
    if untimed := firsts["depart"].null_count():
        text = "Trips with no times, which have a route but no link times or speeds: {trips:,}."
        findings.append(note("untimed", text, trips=untimed))
    if again := _renamed(firsts["trip_id"], tables["points"].lazy()):
        text = (
            "Trips whose id was used before, with an hour or more of silence between: {trips:,}. "
            "They are named ID#2, ID#3 and so on."
        )
        findings.append(note("reused_trip_ids", text, trips=again))
    if left := [f"{tally[name]:,} {words}" for name, words in REASONS.items() if name in tally]:
        findings.append(note("unmatched", f"Fixes left unmatched: {', '.join(left)}.", **tally))
    if tally.get("duplicate", 0) > SUSPECT_DUPLICATES * rows and every_s % 60 == 0:
        text = "The times seem to have lost their seconds, as a spreadsheet may save them."
        findings.append(caveat("lost_seconds", text))
    if trips["broken"]:
        text = "Trips in pieces, where the map has no way through: {broken:,}."
        findings.append(note("broken_trips", text, broken=trips["broken"]))
    if trips["wrong_way"]:
        text = "Trips that go the wrong way along a one-way street: {trips:,}."
        findings.append(note("wrong_way", text, trips=trips["wrong_way"]))
    if prefixed:
        text = "Vehicles share trip ids, so each trip is named VEHICLE/TRIP."
        findings.append(note("shared_trip_ids", text))
    return {"rows": rows, "trips": trips, "estimated": estimated}, findings


def _renamed(trip_ids: pl.Series, points: pl.LazyFrame) -> int:
    """How many are ID#2, ID#3 and so on of another trip. A user's own id may end like that too."""
    stems = trip_ids.str.extract(r"^(.*)#\d+$").drop_nulls()
    if stems.is_empty():
        return 0
    known = points.select("trip_id").filter(pl.col("trip_id").is_in(stems.implode())).unique()
    return int(stems.is_in(known.collect()["trip_id"].implode()).sum())
