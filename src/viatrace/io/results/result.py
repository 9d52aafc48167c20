"""What every step returns: a summary and named tables, in memory or on disk."""

import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, overload

import polars as pl

from viatrace.errors import require_choice
from viatrace.io.results.folders import (
    FORMAT_VERSION,
    check_file,
    checksums,
    read_summary,
    replacing,
    write_summary,
)
from viatrace.io.results.formats import FORMATS, scan_table, write_table
from viatrace.io.tables.parts import unreadable
from viatrace.version import __version__

REPORT = "report.html"
_DATA_FILES = (".json", ".npy", ".npz", ".safetensors")  # what a result is made of, besides tables


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A summary and tables. `result.routes` is a Polars frame; `scan` reads one lazily.

    The summary holds JSON values, with at least `kind`, `inputs` (name to list of files),
    `settings`, `tally` and `findings` (plain sentences). A part, such as a model, is a result in
    a subfolder of its own.
    """

    summary: Mapping[str, Any]
    tables: Mapping[str, pl.DataFrame | pl.LazyFrame]
    parts: Mapping[str, "Result"] = field(default_factory=dict)
    keep: Any = None
    """Whatever must live as long as the lazy tables do, such as their scratch folder."""
    page: Callable[["Result"], str] | None = None
    """Makes the report that is saved with the tables."""

    def scan(self, name: str) -> pl.LazyFrame:
        """A table, without reading it into memory."""
        return self.tables[name].lazy()

    def save(self, folder: str | Path, *, format: str = "parquet") -> Path:
        """Write a result folder. An earlier result there stays whole until this one is."""
        require_choice("--format", format, FORMATS)
        folder = Path(folder).expanduser()
        with replacing(folder, self.input_files()) as staging:
            self.write(staging, format)
        return folder

    def write(self, folder: Path, format: str) -> None:
        """Fill an empty folder. A subclass that has other files writes them, then calls this."""
        if isinstance(self.tables, _SavedTables):
            self.tables.copy_data_files(folder)
        for name, part in self.parts.items():
            (folder / name).mkdir()
            part.write(folder / name, format)
        tables = {name: write_table(self.scan(name), folder / name, format) for name in self.tables}
        if self.page:
            (folder / REPORT).write_bytes(self.page(self).encode())
        files = checksums(folder)
        summary = {
            "format_version": FORMAT_VERSION,
            "viatrace": __version__,
            **self.summary,
            "tables": tables,
            "parts": list(self.parts),
            "files": list(files),
            "checksums": files,
        }
        write_summary(folder, _plain(summary))

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open a result folder of any format. Its tables are read when they are used."""
        folder = Path(folder).expanduser()
        summary = read_summary(folder)
        for name in _data_files(summary):
            check_file(folder, name, summary)
        parts = {name: Result.load(folder / name) for name in summary["parts"]}
        return cls(summary, _SavedTables(folder, summary), parts)

    def input_files(self) -> list[Path]:
        """The files that this result was made from, which saving must not replace."""
        return [Path(file) for files in self.summary.get("inputs", {}).values() for file in files]

    def __repr__(self) -> str:
        findings = "".join(f"\n  {line}" for line in self.summary.get("findings", ()))
        return f"{type(self).__name__}({', '.join([*self.tables, *self.parts])}){findings}"


def _data_files(summary: Mapping[str, Any]) -> list[str]:
    return [name for name in summary["files"] if name.endswith(_DATA_FILES) and "/" not in name]


class _SavedTables(Mapping[str, pl.LazyFrame]):
    """The tables of a folder. Each is checked when first asked for, so one loss spares the rest."""

    def __init__(self, folder: Path, summary: dict[str, Any]) -> None:
        self._folder, self._summary = folder.resolve(), summary
        self._opened: dict[str, pl.LazyFrame] = {}

    def copy_data_files(self, folder: Path) -> None:
        """Carry over the files that are not tables, such as a network's weights."""
        for name in _data_files(self._summary):
            if not (folder / name).exists():
                shutil.copyfile(self._folder / name, folder / name)

    def __getitem__(self, name: str) -> pl.LazyFrame:
        if name not in self._opened:
            entry = self._summary["tables"][name]
            check_file(self._folder, entry["file"], self._summary)
            try:
                self._opened[name] = scan_table(self._folder, entry)
                self._opened[name].collect_schema()
            except (pl.exceptions.PolarsError, RuntimeError, KeyError, TypeError) as error:
                raise unreadable(str(self._folder / entry["file"]), error) from error
        return self._opened[name]

    def __contains__(self, name: object) -> bool:
        return name in self._summary["tables"]

    def __iter__(self) -> Iterator[str]:
        return iter(self._summary["tables"])

    def __len__(self) -> int:
        return len(self._summary["tables"])


class table:
    """Declares a table of a `Result` subclass, read into memory on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, result: None, owner: type) -> Self: ...
    @overload
    def __get__(self, result: Result, owner: type) -> pl.DataFrame: ...
    def __get__(self, result: Result | None, owner: type) -> Self | pl.DataFrame:
        if result is None:
            return self
        if self.name not in result.tables:
            raise AttributeError(f"This result has no {self.name} table.")
        found = result.tables[self.name]
        frame = vars(result)[self.name] = (
            found.collect() if isinstance(found, pl.LazyFrame) else found
        )
        return frame


def _plain(value: Any) -> Any:
    """JSON's own types. It has no NaN or infinity, so those become null."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if isinstance(value, float):
        return value if abs(value) < float("inf") else None
    return value if value is None or isinstance(value, str | int) else str(value)
