"""What a kind of result shows, and the chapter that is made of it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from viatrace.io.results import Finding, Result
from viatrace.report import privacy
from viatrace.report.account import settings, tally
from viatrace.report.draw import Figure
from viatrace.report.draw.page import Chapter, Section, Tile
from viatrace.report.source import Draw, attempt

ANY_CAVEAT = "any caveat"


class Page(NamedTuple):
    """What a kind of result shows. Figures are named by the functions that draw them."""

    title: str
    subtitle: str
    tiles: Sequence[Tile] = ()
    codes: Collection[str] | None = None
    """Of the headlines that it opens with, if not all. The others become notes."""
    lead: Sequence[str] = ()
    """Its own sentences, after those."""
    doubts: Sequence[str] = ()
    """Codes of findings, gravest first. The first that it has is its main reason for doubt."""
    opening: Sequence[Draw] = ()
    trust: Sequence[Draw] = ()
    sections: Mapping[str, Sequence[Draw]] = {}
    period: str = ""
    """The dates that it is about, as a sentence."""
    reword: Callable[[str], str] = str
    """Puts a finding's terms in the page's words."""


def chapter(page: Page, result: Result, identify: bool) -> Chapter:
    """The findings, then how far to trust them, then the rest."""

    def drawn(*figures: Draw) -> list[Figure | None]:
        return [attempt(draw, result, identify) for draw in figures]

    findings = [replace(f, text=page.reword(f.text)) for f in privacy.findings(result, identify)]
    doubt = _main_doubt(findings, page.doubts)
    findings = [f for f in findings if f is not doubt]
    headlines = (f for f in findings if f.role == "headline")
    told = [f for f in headlines if page.codes is None or f.code in page.codes]
    sentences = [*(f.text for f in told), *page.lead]
    caveats = [f.text for f in findings if f.role == "caveat"]
    notes = [f.text for f in findings if f.role != "caveat" and f not in told]
    sections = [
        Section(
            "Findings",
            drawn(*page.opening),
            page.tiles,
            sentences,
            caveats,
            doubt=doubt.text if doubt else "",
        ),
        Section("How far to trust them", drawn(tally, *page.trust), notes=notes),
        *(Section(title, drawn(*figures)) for title, figures in page.sections.items()),
        Section("How this was made", drawn(settings)),
    ]
    return Chapter(page.title, f"{page.period} {page.subtitle}".strip(), sections)


def _main_doubt(findings: Sequence[Finding], codes: Sequence[str]) -> Finding | None:
    ranked = (
        finding
        for code in codes
        for finding in findings
        if finding.code == code or (code == ANY_CAVEAT and finding.role == "caveat")
    )
    return next(ranked, None)


def dates_words(first: date, last: date) -> str:
    """Such as "Monday 1 July 2013", or "28 June to 5 July 2013"."""
    end = f"{last.day} {last:%B %Y}"
    if first == last:
        return f"{last:%A} {end}"
    start = f"{first.day} {first:%B}" + f" {first.year}" * (first.year != last.year)
    return f"{start} to {end}"
