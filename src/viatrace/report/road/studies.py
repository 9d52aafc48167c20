"""Pages of predictions, equilibria and calibrations. Each opens with its answer and its doubt."""

from viatrace.io.results import Result
from viatrace.io.results.wording import listed
from viatrace.report.chapter import ANY_CAVEAT, Page
from viatrace.report.draw.page import Tile
from viatrace.report.road import counts, maps, scenarios, words

# The reasons to doubt an answer, gravest first.
_DOUBTS = "overloaded", "jammed", "background_closed", ANY_CAVEAT, "assumed_capacity", "no_interval"
# The headlines that a scenario's page opens with.
_ANSWERS = (
    "not_converged", "appraisal", "moved_ends", "edits", "unserved", "revenue", "over_capacity",
    "selected",
)  # fmt: skip
_ALONE = "The figures count those trips alone."
_MAP_AND_STREETS = maps.network_map, scenarios.changed_streets, scenarios.fullest_streets


def prediction(result: Result, identify: bool) -> Page:
    summary, trips = result.summary, result.summary["trips"]
    subtitle = f"Where the {summary['settings']['model']} model sends the trips given"
    period = words.period(summary.get("dates"))
    if "appraisal" in result.tables:
        return _scenario(result, f"{subtitle}, at today's speeds. {_ALONE}")._replace(period=period)
    assigned = trips.get("assigned", 0)
    tiles = [
        Tile(f"{assigned:,.0f}", "trips given a route"),
        Tile(f"{sum(trips.values()) - assigned:,.0f}", "trips without one"),
    ]
    if closed := summary["settings"].get("closed_links"):  # version 1 had no appraisal
        tiles.append(Tile(f"{closed:,}", "closed links"))
    return Page(
        "A scenario on the roads" if summary["scenario"] else "Predicted routes and flows",
        f"{subtitle}. {_ALONE}",
        period=period,
        doubts=_DOUBTS,
        tiles=tiles,
        opening=_MAP_AND_STREETS,
    )


def assignment(result: Result, identify: bool) -> Page:
    summary = result.summary
    period = f"Trips {summary['period']}." if summary.get("period") else ""
    subtitle = "Congestion responds to the flows, and "
    if summary["equilibrium"] == "wardrop":
        subtitle += "every trip takes its cheapest route (Wardrop's equilibrium)."
    else:
        subtitle += f"drivers choose as the {summary['settings']['model']} model learned."
    if "appraisal" in result.tables:
        return _scenario(result, subtitle)._replace(
            period=period, trust=[scenarios.equilibrium_gap]
        )
    figures = {f.code: f.figures for f in result.findings}
    totals, over = figures["assigned"], figures.get("over_capacity", {"links": 0})["links"]
    tiles = [Tile(f"{totals['assigned']:,.0f}", "trips assigned")]
    if "minutes" in totals:
        tiles.append(Tile(f"{totals['minutes']:,.1f} min", "for the average trip"))
        tiles.append(Tile(f"{totals['vehicle_hours']:,.0f}", "vehicle-hours in all"))
    return Page(
        "Traffic in equilibrium",
        subtitle,
        tiles=[*tiles, Tile(f"{over:,}", f"link{'s' * (over != 1)} over capacity")],
        period=period,
        doubts=_DOUBTS,
        opening=[maps.network_map, scenarios.fullest_streets],
        trust=[scenarios.equilibrium_gap],
    )


def _scenario(result: Result, subtitle: str) -> Page:
    subject = next(f.figures["subject"] for f in result.findings if f.code == "appraisal")
    return Page(
        "A scenario on the roads" if subject == "The scenario" else str(subject),
        subtitle,
        tiles=scenarios.tiles(result),
        codes=_ANSWERS,
        doubts=_DOUBTS,
        opening=[scenarios.appraisal, scenarios.scenario_edits, *_MAP_AND_STREETS],
    )


def calibration(result: Result, identify: bool) -> Page:
    summary = result.summary
    tiles = [
        Tile(
            f"{summary[total]:,.0f}",
            f"{unit} (90% interval {summary[low]:,.0f} to {summary[high]:,.0f})",
        )
        for total, low, high, unit in (
            ("km", "km_low", "km_high", "vehicle-km in all"),
            ("trips", "low", "high", "trips"),
        )
    ]
    spans = [span["name"] for span in summary["periods"] if span["clock"]]
    for finding in result.findings:
        if finding.code == "held_out":
            tiles += [
                Tile(f"{finding.figures[name]:.0%}", f"of counts met (GEH under 5) {how}")
                for name, how in (
                    ("held_out_geh", "when held out"),
                    ("one_factor_geh", "by one factor"),
                )
            ]
    return Page(
        "All traffic, from counts",
        f"The trips given, scaled until the {summary['settings']['model']} model's flows meet "
        "the counts.",
        period=f"Counts from {listed(spans)}." * bool(spans),
        tiles=tiles,
        doubts=("few_counts", "weak_held_out", ANY_CAVEAT, "congestion_unknown", "smoothed"),
        opening=[counts.count_fit, maps.network_map],
        trust=[counts.screenlines, counts.worst_counts],
    )
