"""A page of chapters, sections and figures, rendered as one self-contained HTML file."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from viatrace.report.draw.figure import FIRST_ROWS, MAX_ROWS, WHOLE_ROWS, Figure
from viatrace.report.draw.packing import pack
from viatrace.version import __version__

# A notebook's frame starts this much taller than its charts, for the title, legend and caption.
FRAME_MARGIN_PX, TABLE_PX = 260, 460
_CHART_SCRIPTS = "layers charts viewport reader gestures streets explorer legend picture figure"


class Tile(NamedTuple):
    """A headline figure."""

    value: str
    label: str


@dataclass(frozen=True)
class Section:
    title: str
    figures: Sequence[Figure | None] = ()
    """None stands for a figure that this result has nothing to draw in."""
    tiles: Sequence[Tile] = ()
    sentences: Sequence[str] = ()
    caveats: Sequence[str] = ()
    notes: Sequence[str] = ()
    """Small print, after the figures."""
    doubt: str = ""
    """The main reason to doubt the sentences."""

    def __bool__(self) -> bool:
        return any(
            [*self.figures, self.tiles, self.sentences, self.doubt, self.caveats, self.notes]
        )


@dataclass(frozen=True)
class Chapter:
    """All that is said of one result."""

    title: str
    subtitle: str
    sections: Sequence[Section]


def render_page(title: str, chapters: Sequence[Chapter], footer: str) -> str:
    """A lone chapter's title is the page's."""
    figures = [f for chapter in chapters for section in chapter.sections for f in section.figures]
    return _render("page.html", figures, title=title, chapters=chapters, footer=footer)


def render_figure(figure: Figure) -> str:
    return _render("alone.html", [figure], title=figure.title, figure=figure)


def render_frame(figure: Figure) -> str:
    """The figure in an inline frame, which keeps its styles and script apart from a notebook's."""
    panels = figure.views[0].panels if figure.views else []
    charts_px = math.ceil(len(panels) / figure.columns) * max((p.height for p in panels), default=0)
    height = FRAME_MARGIN_PX + charts_px + TABLE_PX * bool(figure.table)
    return (
        f'<iframe title="{escape(figure.title)}" srcdoc="{escape(render_figure(figure))}" '
        f'style="width: 100%; height: {height}px; border: 0"></iframe>'
    )


def _render(template: str, figures: Sequence[Figure | None], **values: object) -> str:
    scripts = _chart_scripts() if any(figure and figure.views for figure in figures) else []
    scripts = [_asset("common.js"), _asset("tables.js"), *scripts, _asset("page.js")]
    return _templates().get_template(template).render(scripts=scripts, **values)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__ or "", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters["with_code"] = _with_code
    environment.globals |= {
        "pack": pack,
        "style": _asset("style.css"),
        "version": __version__,
        "max_rows": MAX_ROWS,
        "first_rows": FIRST_ROWS,
        "whole_rows": WHOLE_ROWS,
    }
    return environment


def _with_code(text: str) -> Markup:
    """A finding, with any command or name that it has in backticks set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def _chart_scripts() -> list[Markup]:
    from bokeh.util.paths import bokehjs_path

    located = (bokehjs_path() / "js" / f"{name}.min.js" for name in ("bokeh", "bokeh-api"))
    own = (_asset(f"{name}.js") for name in _CHART_SCRIPTS.split())
    return [*(Markup(path.read_text(encoding="utf-8")) for path in located), *own]


def _asset(name: str) -> Markup:
    return Markup((files(__package__) / "assets" / name).read_text(encoding="utf-8"))
