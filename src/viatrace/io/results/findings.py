"""What a step has to say, as records that a report can choose and redact without reading them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

Role = Literal["headline", "caveat", "note"]


@dataclass(frozen=True)
class Finding:
    """One thing that a step found.

    Args:
        code: What it is about, such as "matched". Unlike the wording, it can be relied on.
        role: A headline answers the question, a caveat limits that answer, and a note is the rest.
        text: The sentences, in full.
        public: The same with nothing but figures and names from the map or timetable.
        figures: Those figures and names.
    """

    code: str
    role: Role
    text: str
    public: str
    figures: Mapping[str, object] = field(default_factory=dict)


class Private(NamedTuple):
    """Text from the user, such as an id or a path, and what stands for it in public."""

    text: str
    public: str = ""


def _finding(role: Role, code: str, template: str, /, **values: object) -> Finding:
    """Fill a `str.format` template. Any value that is no figure or public name is `Private`."""
    private = {name: value for name, value in values.items() if isinstance(value, Private)}
    figures = {name: value for name, value in values.items() if name not in private}
    text, public = (
        template.format(**figures, **{name: value[side] for name, value in private.items()})
        for side in (0, 1)
    )
    return Finding(code, role, text.strip(), public.strip(), figures)


headline = partial(_finding, "headline")
caveat = partial(_finding, "caveat")
note = partial(_finding, "note")
