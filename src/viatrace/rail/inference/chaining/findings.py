"""What a run on entries alone rests on, and what it cannot show."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from viatrace.errors import option
from viatrace.io.results import Finding, caveat, headline, note
from viatrace.io.results.wording import counted
from viatrace.rail.inference.network.walks import PLAIN_MEDIAN_S
from viatrace.rail.inference.problem import Problem

# With more than this share of journeys tied to no other entry, destinations are mostly a guess.
MOSTLY_UNLINKED = 0.6
_LEFT_BEHIND = r"^(left_behind.*|refusals)$"
_SOURCES = {
    "assumed": "That is assumed: these entries cannot show it.",
    "days": "Several days show the share nearby; the share from elsewhere is assumed.",
    "returns": "That is judged from how often a card enters one station twice running.",
    "exits": "The journeys that do have exits show that.",
}


def as_entries_only(
    problem: Problem, tables: dict[str, Any], figures: dict[str, Any], said: list[Finding]
) -> list[Finding]:
    """Blank in the `tables` and `figures` what entries cannot show, and reword the findings."""
    assert problem.chained is not None
    sized = problem.timetable.has_capacity and not problem.sampled
    sure, weight = pl.col("destination_probability"), pl.col("weight")
    journeys = tables["journeys"].filter(status="assigned").drop_nulls("destination_probability")
    right = journeys.select((sure.dot(weight) / weight.sum()).fill_nan(None)).collect().item()
    figures["entries_only"] = problem.chained | {"destination_probability": right}
    own = list(_destinations(figures["entries_only"], some_exits=problem.journeys.count > 0))
    own += _unseen(problem, sized=sized)
    if sized:
        told = " That follows from the loads and the capacity: entries do not show it."
        said = [
            replace(f, text=f.text + told, public=f.public + told) if f.code == "left_behind" else f
            for f in said
        ]
    else:
        for name in ("journeys", "legs", "loads", "platforms", "types"):
            if name in tables:
                tables[name] = tables[name].with_columns(pl.when(False).then(pl.col(_LEFT_BEHIND)))
        figures |= {name: None for name in figures if name.startswith("left_behind")}
        said = [finding for finding in said if finding.code != "left_behind"]
    if not problem.journeys.count and "types" in tables:
        tables["types"] = tables["types"].drop("pace", "low", "high", strict=False)
        said = [finding for finding in said if finding.code != "types"]
    said = [finding for finding in said if finding.code != "paired"]
    after = 1 + max(k for k, f in enumerate(said) if f.code in ("assigned", "confidence"))
    return [*said[:after], *own, *said[after:]]


def _destinations(chained: dict[str, Any], *, some_exits: bool) -> Iterator[Finding]:
    unlinked, right = chained["unlinked_share"], chained["destination_probability"]
    text = "Most taps have no exit" if some_exits else "The taps have no exits"
    text += (
        ", so destinations are inferred: {linked:.0%} from the card's other entries, and "
        "{unlinked:.0%} from where the origin's other riders go."
    )
    text += " About {right:.0%} of the likeliest ones should be right." * (right is not None)
    yield headline("entries_only", text, linked=1 - unlinked, unlinked=unlinked, right=right)
    if unlinked > MOSTLY_UNLINKED:
        yield headline(
            "few_chains",
            "Few cards are seen twice, so destinations rest on the sizes of stations and the "
            "distances between them, and loads are rough. Give whole days of taps, with a "
            "`card_id` that stays the same.",
        )
    if unlinked < 1:
        text = (
            "{returning:.0%} of riders are taken to come back from where they got off, "
            "{nearby:.0%} from nearby and {elsewhere:.0%} from elsewhere. "
        )
        shares = {name: chained[name] for name in ("returning", "nearby", "elsewhere")}
        text += _SOURCES[chained["source"]] + " Destinations' probabilities rest on it."
        yield (note if chained["source"] == "exits" else caveat)("returning", text, **shares)


def _unseen(problem: Problem, *, sized: bool) -> Iterator[Finding]:
    assert problem.chained is not None
    text, stray_s = "Entries cannot show walks or delays. ", problem.chained["stray_s"]
    if count := problem.journeys.count:
        text += "All else about walks and trains rests on the {journeys} with an exit."
    else:
        text += "Waits and loads assume that trains ran as given, and "
        text += "the history's walks." if problem.known else "{walk_s:.0f} s to reach a platform."
    if stray_s:
        text += (
            " These times are a timetable, so the intervals allow for trains about {stray_s:.0f} s "
            "off them. Trust an hour's loads more than one train's."
        )
    journeys = counted(count, "journey")
    yield caveat("walks_unseen", text, walk_s=PLAIN_MEDIAN_S, stray_s=stray_s, journeys=journeys)
    if not sized:
        text = "Entries cannot show who was left behind, so that is left blank, and no load is "
        text += "capped." if problem.sampled else f"capped. Give {option('capacity')} to model it."
        yield caveat("left_behind_unseen", text)
