"""What a match found, as figures and as sentences for its summary."""

from typing import Any

from viatrace.road.matching.calibration.survey import Survey

SUSPECT_DUPLICATES = 0.3
REASONS = {
    "unreadable": "unreadable",
    "duplicate": "duplicates",
    "frozen": "frozen",
    "outlier": "outliers",
    "parked": "parked between trips",
    "too_short": "alone in their trip",
    "off_network": "off the network",
    "wrong_way": "against a one-way street",
    "empty_polyline": "empty polylines",
}


def describe(
    tables: dict[str, Any], tally: dict[str, int], survey: Survey, prefixed: bool
) -> dict[str, Any]:
    """The `trips`, `estimated` and `findings` entries of the summary."""
    routes = (
        tables["routes"].lazy().select("piece", "length_m", "confidence", "banned_turns").collect()
    )
    vehicles = tables["vehicles"].lazy().select("trips", "noise_m").collect()
    km, noise_m = routes["length_m"].to_numpy().sum() / 1000, vehicles["noise_m"]
    trips = {
        "trips": vehicles["trips"].sum(),
        "with_route": (routes["piece"] == 0).sum(),
        "broken": (routes["piece"] == 1).sum(),
        "km": round(float(km), 1),
        "mean_confidence": routes["confidence"].mean(),
        "banned_turns": routes["banned_turns"].sum(),
    }
    estimated: dict[str, Any] = {
        "noise_m": noise_m.median(),
        "noise_range_m": [noise_m.min(), noise_m.max()],
        "drift": survey.noise.drift,
        "drift_s": survey.noise.drift_s,
        "interval_s": survey.interval_s,
        "speed_unit": survey.sensors.speed_unit,
        "heading_used": survey.sensors.heading,
        "accuracy_used": survey.sensors.usual_accuracy is not None,
    }
    rows = sum(tally.values())
    findings = [
        f"Matched {tally['matched']:,} of {rows:,} fixes ({tally['matched'] / rows:.1%}), giving "
        f"routes for {trips['with_route']:,} of {trips['trips']:,} trips, "
        f"{km:,.0f} km in all.",
        f"Fixes come every {survey.interval_s:g} s, "
        f"with about {estimated['noise_m']:.0f} m of noise.",
    ]
    if left := [f"{tally[name]:,} {words}" for name, words in REASONS.items() if name in tally]:
        findings.append(f"Fixes left unmatched: {', '.join(left)}.")
    if tally.get("duplicate", 0) > SUSPECT_DUPLICATES * rows and survey.interval_s % 60 == 0:
        findings.append(
            "The times seem to have lost their seconds, as a spreadsheet may save them."
        )
    if trips["broken"]:
        findings.append(f"Trips in pieces, where the map has no way through: {trips['broken']:,}.")
    if prefixed:
        findings.append("Vehicles share trip ids, so each trip is named VEHICLE/TRIP.")
    return {"trips": trips, "estimated": estimated, "findings": findings}
