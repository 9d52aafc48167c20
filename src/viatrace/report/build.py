"""From a result of any kind to its report.html."""

from pathlib import Path

from viatrace.io.results import Demo, Result
from viatrace.io.results.folders import add_file
from viatrace.io.results.result import REPORT
from viatrace.report import privacy
from viatrace.report.chapter import Page, chapter
from viatrace.report.draw.page import Chapter, Section, render_page
from viatrace.report.rail import pages as rail
from viatrace.report.road import pages as road
from viatrace.report.source import ResultSource, load, public

PAGES = road.PAGES | rail.PAGES
_DEMO_PARTS = "road", "rail", "demand", "closure"


@public
def html(source: ResultSource, *, identify: bool = False) -> str:
    """The report of a result or a result folder, as one self-contained page.

    It is fit to pass on, unless `identify` adds ids, dates, whole traces and riders' times.
    """
    result = load(source)
    chapters, metros = _chapters(result, identify), type(result) in rail.PAGES
    footer = privacy.footer(identify, roads=not metros, metros=metros or isinstance(result, Demo))
    return render_page(chapters[0].title, chapters, footer)


@public
def write(folder: str | Path, *, identify: bool = False) -> Path:
    """Add report.html to a result folder, or replace the one that viatrace wrote there.

    Args:
        folder: A folder that a command or `save` wrote.
    """
    folder = Path(folder).expanduser()
    add_file(folder, REPORT, html(folder, identify=identify).encode())
    return folder / REPORT


def _chapters(result: Result, identify: bool) -> list[Chapter]:
    if isinstance(result, Demo):
        parts = (result.parts[name] for name in _DEMO_PARTS if name in result.parts)
        return [_demo(result), *(found for part in parts for found in _chapters(part, identify))]
    return [chapter(PAGES.get(type(result), _plain)(result, identify), result, identify)]


def _plain(result: Result, identify: bool) -> Page:
    tables = f"The tables here: {', '.join(result.tables)}."
    return Page(result.summary["kind"].capitalize(), tables)


def _demo(result: Result) -> Chapter:
    """What the demo says beyond its two jobs."""
    sentences = [
        "First, a fleet's GPS becomes routes, speeds and a model of how its drivers choose.",
        "Then a metro's gate taps become riders' trains, loads and waits.",
        *["Last, counts scale the fleet to all traffic, and a bridge's closure is costed."]
        * ("closure" in result.parts),
        "The city and its travellers are generated, so the truth is known. "
        + " ".join(finding.public for finding in result.findings if finding.code == "true_routes"),
    ]
    subtitle = "Both main jobs, on a generated city."
    return Chapter("The viatrace demo", subtitle, [Section("What is here", sentences=sentences)])
