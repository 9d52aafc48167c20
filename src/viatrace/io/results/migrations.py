"""Summaries of earlier format versions, brought up to today's as they are read."""

import re
from pathlib import PurePath
from typing import Any

from viatrace.io.results.findings import Finding

# Version 1 kept findings as sentences alone. Its wording is fixed for good, so they are known by
# it: these are all the ones that quote the user's text, each with its public form.
_QUOTING = {
    r'(.* routes (?:name|have) .*?), such as ".*(\. They are left out\.)': r"\1\2",
    r"(The largest gain is \S+ trips), on link .*": r"\1, on one link.",
    r'Station ".*': "Some taps name stations that are not in the timetable.",
    r"Station names were read .*": "Some station names were read as their plain variants.",
    r".*: rows about unknown stations .*": "Rows about unknown stations are ignored.",
    r'.*?: (".* are kept apart, .*)': r"\1",
    r'The lengths in ".*" (.*)': r"The lengths \1",
    r"(Used the \w+ matcher kept for this network) in .*": r"\1.",
    r"(Trained a \w+ matcher for this network), and kept it in .*": r"\1.",
}
_CODES = {"Matched ": "matched", "  Against the true routes": "true_routes"}
# The sentences that its pages opened with, where that was not all of them.
_HEADLINES = {
    "road match": "^Matched ",
    "road run": "^Matched ",
    "rail": "were assigned|have an itinerary|The fullest train|after being left behind"
    "|look like a sample|direct journeys only",
}
# The input that a flat tally counted.
_COUNTED = {"road match": "gps", "road run": "gps", "road prediction": "trips"}
_COUNTED["trained matcher"] = "simulated_trips"


def migrated(summary: dict[str, Any]) -> dict[str, Any]:
    """The summary as this version would have written it. The folder is not touched."""
    return _from_version_1(summary) if summary["format_version"] == 1 else summary


def _from_version_1(old: dict[str, Any]) -> dict[str, Any]:
    new, kind = old | {"format_version": 2}, old.get("kind", "")
    tally = old.get("tally", {})
    if kind == "road simulation":
        new, tally = new | tally, {}
    elif kind == "matcher comparison":
        new, tally = new | {"rows": tally["fixes"], "true_links": tally["true_links"]}, {}
    elif not all(isinstance(counts, dict) for counts in tally.values()):
        tally = {_COUNTED.get(kind, "routes"): tally}
    network = old.get("network", {})
    others = {"routes": new.pop("choice_tally", None), "network": network.pop("tally", None)}
    network.pop("findings", None)
    new["tally"] = tally | {k: v for k, v in others.items() if v} | new.pop("other_tallies", {})
    new["finding_records"] = [vars(_record(kind, text)) for text in old.get("findings", ())]
    if "recipe" in (settings := old.get("state", {}).get("settings", {})):
        settings["hyperparameters"] = settings.pop("recipe")
    return new


def _record(kind: str, text: str) -> Finding:
    public = text.strip()
    if kind == "matcher comparison":
        matcher, words, scores = public.rpartition(": mismatch")
        public = PurePath(matcher).name + words + scores
    for pattern, plain in _QUOTING.items():
        if found := re.fullmatch(pattern, public, re.DOTALL):
            public = found.expand(plain)
    code = next((code for start, code in _CODES.items() if text.startswith(start)), "version_1")
    leads = re.search(_HEADLINES.get(kind, ""), text)
    return Finding(code, "headline" if leads else "note", text, public)
