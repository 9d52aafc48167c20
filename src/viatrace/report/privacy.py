"""What keeps a page fit to pass on, unless the analyst asks it to identify."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any
from weakref import WeakKeyDictionary

import polars as pl

from viatrace.io.results import Finding, Match, Result
from viatrace.io.results.privacy import FEW, shared_links
from viatrace.io.results.wording import listed

TRIM_M = 200.0
"""Nothing of a trace is drawn this near to where it starts or ends."""

_PASSED_ON = "This page is made to be passed on. It holds no id or file name from the input"
_OF_ROADS = (
    f", and no figure for a link, street or hour that under {FEW} vehicles or people used, "
    "counting a trip with no such id as one. Traces lack their ends and times"
)
_OF_METROS = ". Riders' timelines have no clock times"
# Settings that hold a date, or names from the input.
_PRIVATE_SETTINGS = {"columns", "date", "dates", "two_way"}
_SHARED: WeakKeyDictionary[Result, pl.Series] = WeakKeyDictionary()


def footer(identify: bool, *, roads: bool, metros: bool) -> str:
    if identify:
        held = ["ids", *["whole traces"] * roads, "times"]
        return f"This page is not for passing on. It holds personal data: {listed(held)}."
    return f"{_PASSED_ON}{_OF_ROADS * roads}{_OF_METROS * metros}."


def findings(result: Result, identify: bool) -> list[Finding]:
    """The findings, with the text that this page may show."""
    return [f if identify else replace(f, text=f.public) for f in result.findings]


def fewest_vehicles(identify: bool) -> int:
    """Those that a figure must rest on for this page to show it."""
    return 1 if identify else FEW


def is_shared(result: Result, links: pl.DataFrame) -> pl.Series:
    """Which links enough vehicles use for a page to show them, as far as vehicles are known."""
    if isinstance(result, Match):
        if result not in _SHARED:
            _SHARED[result] = shared_links(result.scan("routes"))["link_id"]
        return links["link_id"].is_in(_SHARED[result].implode())
    return links["shared"] if "shared" in links else pl.repeat(True, len(links), eager=True)


def settings(summary: Mapping[str, Any], identify: bool) -> dict[str, Any]:
    """The settings, and with `identify` the input files."""
    given = dict(summary.get("settings", {}))
    if identify:
        return given | {name: files for name, files in summary.get("inputs", {}).items() if files}
    if "matcher" in given:
        given["matcher"] = matcher_name(given["matcher"])
    if "matchers" in given:
        given["matchers"] = [matcher_name(name) for name in given["matchers"]]
    return {name: value for name, value in given.items() if name not in _PRIVATE_SETTINGS}


def matcher_name(matcher: str) -> str:
    """A trained matcher is known by its folder's name, without the path to it."""
    return PurePath(matcher).name
