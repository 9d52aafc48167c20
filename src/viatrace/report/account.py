"""The two tables that every page has: the fate of each input row, and the settings."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from viatrace.io.results import Result
from viatrace.report import privacy
from viatrace.report.draw import DataTable, Figure
from viatrace.report.source import ResultSource, load, public, require

MEANINGS = {
    "used": "Read and used",
    "assigned": "Given a route or trains",
    "scored": "Compared with the truth",
    "paired": "Half of a journey",
    "matched": "Placed on a road",
    "unreadable": "The time or place is blank or impossible",
    "duplicate": "The same as another row",
    "frozen": "The receiver repeated a stale position",
    "outlier": "A stray point, far from those before and after",
    "parked": "Standing between trips",
    "too_short": "The only fix of its trip",
    "off_network": "No road of the map fits",
    "wrong_way": "On a road, but against its one-way direction",
    "empty_polyline": "A trip with no points",
    "not_drivable": "Not a road for cars",
    "not_for_bicycles": "Closed to bicycles, even pushed",
    "not_for_walkers": "Closed to walkers",
    "outside_the_extract": "Its nodes are not in the map file",
    "held_out": "Kept back to test the model on",
    "learned": "Used to fit the model, so not to test it",
    "other_days": "Began on a day that was not chosen",
    "untimed": "Its fixes have no times",
    "outside_the_zones": "Begins or ends in no zone",
    "broken": "A piece of a trip whose route has a break",
    "empty_cruising": "Made with no passenger",
    "no_weight": "Given a weight of zero",
    "not_chosen": "Left out by the specification",
    "no_choice": "One link long, or ends where it began",
    "unknown_link": "Names a link that the network lacks",
    "not_connected": "Has links that do not join",
    "unreachable": "No lawful route joins its ends",
    "origin_closed": "Starts on a closed link, with no open street near",
    "destination_closed": "Ends on a closed link, with no open street near",
    "intrazonal": "Stays within one zone",
    "outside_period": "Leaves outside the period studied",
    "contradicts": "Far from what the other counts imply, so left out",
    "no_count": "The count is blank",
    "other_period": "Counted in another period",
    "off_map": "Too far from any road",
    "missing_station": "The station is blank",
    "missing_time": "The time is blank or unreadable",
    "missing_card": "The card is blank",
    "bad_weight": "The weight is unreadable or negative",
    "unknown_station": "The station is not in the timetable",
    "same_station": "In and out at one station",
    "exit_before_entry": "The exit is timed before the entry",
    "too_long": "Over four hours between the taps",
    "no_route": "No chain of trains joins the stations",
    "no_feasible_train": "No trains fit between the taps",
    "unexplained": "Trains fit only with unbelievable walks or waits",
    "needs_transfer": "This method explains direct journeys only",
    "entry_only": "An entry with no exit",
    "travelling": "Had not left when the taps end",
    "missing_exit": "So overdue that its exit was probably never recorded",
    "no_exit": "An entry, where gates record no exit",
    "after_now": "Later than the time asked for",
    "exit_only": "An exit with no entry",
    "repeated": "Repeats an earlier row",
    "not_a_gate": "Another action, such as a bus",
    "replayed": "Made by the same route before and after",
    "rerouted": "Made by another route after the change",
    "unserved": "Cannot be made after the change",
    "newly_served": "Can be made only after the change",
    "never_served": "No train takes it, before or after",
    "arrived": "Reached the destination",
    "gave_up": "No train came in an hour",
}
_INPUTS = {"gps": "GPS fixes", "network": "Map", "trains": "Train times", "pois": "Places"}


@public
def tally(source: ResultSource) -> Figure:
    """What became of every row of each input."""
    rows = [
        (name, outcome.replace("_", " ").capitalize(), count, count / total, MEANINGS.get(outcome))
        for name, counts in _tallies(load(source))
        if (total := sum(counts.values()))
        for outcome, count in sorted(counts.items(), key=lambda item: -item[1])
        if count
    ]
    require(rows, "tally")
    frame = pl.DataFrame(rows, ["Input", "Outcome", "Rows", "Share", "Meaning"], orient="row")
    return Figure(
        "What was used, and what was dropped",
        "Every row of each input is counted once.",
        table=DataTable(frame, {"Share": ".1%"}, "Share"),
    )


def _tallies(result: Result) -> Iterator[tuple[str, Mapping[str, int]]]:
    own = result.summary.get("tally", {})
    for name, counts in own.items():
        if name != "taps" or counts != own.get("journeys"):  # with a row per journey they are one
            yield _INPUTS.get(name, name.replace("_", " ").capitalize()), counts


@public
def settings(source: ResultSource, *, identify: bool = False) -> Figure:
    """How the result was made."""
    given = privacy.settings(load(source).summary, identify)
    rows = [(name, _in_words(value)) for name, value in given.items() if value is not None]
    require(rows, "settings")
    frame = pl.DataFrame(rows, ["Setting", "Value"], orient="row")
    return Figure(
        "Settings", "summary.json has these and all that was estimated.", table=DataTable(frame)
    )


def _in_words(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name} {_in_words(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_in_words, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:g}" if isinstance(value, float) else str(value)
