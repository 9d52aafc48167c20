"""What every step returns: a summary and named tables, in memory or on disk."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import polars as pl

from viatrace.errors import InputError, require_choice
from viatrace.io.results import folders
from viatrace.io.results.findings import Finding
from viatrace.io.results.formats import FORMATS, Format, write_table
from viatrace.version import __version__

REPORT = "report.html"


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A summary, tables and parts. Tables are Polars frames, and like parts are attributes.

    The summary holds JSON values: `kind`, `inputs`, `settings`, `tally`, `findings` and the step's
    own figures. A part, such as a model, is a result in a subfolder of its own.
    """

    kind: ClassVar[str] = "result"

    summary: Mapping[str, Any]
    tables: Mapping[str, pl.DataFrame | pl.LazyFrame]
    parts: Mapping[str, "Result"] = field(default_factory=dict)
    keep: object = None
    """Whatever must live as long as the lazy tables do, such as their scratch folder."""
    page: Callable[["Result"], str] | None = None
    """Makes the report that is saved with the tables."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """What is neither summary nor table, such as a network's weights."""
    folder: Path | None = None
    """Where it was loaded from."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", {"kind": self.kind, **self.summary})

    @property
    def findings(self) -> list[Finding]:
        """The sentences of the summary as records, each with its code, role and figures."""
        return [Finding(**record) for record in self.summary.get("finding_records", ())]

    def scan(self, name: str) -> pl.LazyFrame:
        """A table, without reading it into memory.

        Args:
            name: One of `tables`.
        """
        return self.tables[name].lazy()

    def save(self, folder: str | Path, *, format: Format = "parquet") -> Path:
        """Write a result folder. An earlier result there stays whole until this one is.

        Args:
            folder: It is made if need be, and may hold files of your own.
            format: Of the tables: parquet, csv or gpkg.
        """
        require_choice("format", format, FORMATS)
        folder, pages = Path(folder).expanduser(), dict(self._pages(Path()))
        inputs = [Path(file) for files in self.summary.get("inputs", {}).values() for file in files]
        with folders.locked(folder):
            later = {(place / REPORT).as_posix() for place in pages}
            with folders.replacing(folder, inputs, later) as staging:
                self.write(staging, format)
            # The tables are safe before a report is begun, whatever becomes of it.
            for place, page in pages.items():
                folders.add_file(folder / place, REPORT, page().encode())
        return folder

    def write(self, folder: Path, format: Format) -> None:
        """Fill an empty folder."""
        for name, content in self.files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        for name, part in self.parts.items():
            (folder / name).mkdir()
            part.write(folder / name, format)
        tables = {name: write_table(self.scan(name), folder / name, format) for name in self.tables}
        files = folders.checksums(folder)
        summary = {
            "format_version": folders.FORMAT_VERSION,
            "viatrace": __version__,
            **self.summary,
            "tables": tables,
            "parts": list(self.parts),
            "files": list(files),
            "checksums": files,
        }
        folders.write_summary(folder, _as_json(summary))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """As `viatrace.load`, but it refuses a folder of another kind than this class.

        Args:
            folder: A folder that a command or `save` wrote.
        """
        from viatrace.io.results.stored import load

        result = load(folder)
        if not isinstance(result, cls):
            raise InputError(f"{folder} holds a {result.summary['kind']}, not a {cls.kind}.")
        return result

    def _pages(self, place: Path) -> Iterator[tuple[Path, Callable[[], str]]]:
        for name, part in self.parts.items():
            yield from part._pages(place / name)
        if page := self.page:
            yield place, lambda: page(self)

    if not TYPE_CHECKING:  # each kind declares its own, and a misspelt one should not pass

        def __getattr__(self, name: str) -> "pl.DataFrame | Result":
            own = vars(self)
            if name in own.get("tables", ()):
                found = self.tables[name]
                own[name] = found.collect() if isinstance(found, pl.LazyFrame) else found
                return own[name]
            if name in own.get("parts", ()):
                return self.parts[name]
            held = ", ".join([*own.get("tables", ()), *own.get("parts", ())])
            raise AttributeError(f"This result has no {name}. It has: {held}.")

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds its tables, whose files may not outlive this process."""
        tables = {name: self.scan(name).collect() for name in self.tables}
        return type(self), (self.summary, tables, self.parts, None, self.page, self.files)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.tables, *self.parts]

    def __repr__(self) -> str:
        findings = "".join(f"\n  {line}" for line in self.summary.get("findings", ()))
        return f"{type(self).__name__}({', '.join([*self.tables, *self.parts])}){findings}"

    def _repr_html_(self) -> str:
        # MathJax would otherwise typeset a name with two dollar signs in it.
        html = f'<div class="tex2jax_ignore mathjax_ignore"><b>{type(self).__name__}</b><ul>'
        html += "".join(f"<li>{escape(line)}</li>" for line in self.summary.get("findings", ()))
        html += "</ul>"
        for title, names in (("Tables", self.tables), ("Parts", self.parts)):
            listed = " ".join(f"<code>.{escape(name)}</code>" for name in names)
            html += f"<p>{title}: {listed}</p>" * bool(names)
        return f"{html}</div>"


def _as_json(value: Any) -> Any:
    """JSON's own types. It has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if hasattr(value, "tolist"):
        return _as_json(value.tolist())
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    return value if value is None or isinstance(value, str | int) else str(value)
