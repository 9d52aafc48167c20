"""Opening a result folder of any kind, format and version."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from viatrace.io.results.folders import check_file, read_summary
from viatrace.io.results.formats import scan_table
from viatrace.io.results.kinds import KINDS
from viatrace.io.results.migrations import migrated
from viatrace.io.results.result import Result
from viatrace.io.tables.parts import unreadable

_DATA_FILES = (".json", ".npy", ".npz", ".safetensors")  # what a result is made of, besides tables


def load(folder: str | Path) -> Result:
    """Open a result folder as its own kind of result, with its parts. No code in it is ever run.

    Tables are read when they are used: `load("city").model.coefficients`.

    Args:
        folder: A folder that a command or `save` wrote, with this or an earlier viatrace.
    """
    folder = Path(folder).expanduser()
    summary = migrated(read_summary(folder))
    names = [name for name in summary["files"] if name.endswith(_DATA_FILES) and "/" not in name]
    for name in names:
        check_file(folder, name, summary)
    return KINDS.get(summary.get("kind", ""), Result)(
        summary,
        _SavedTables(folder, summary),
        {name: load(folder / name) for name in summary["parts"]},
        files={name: (folder / name).read_bytes() for name in names},
        folder=folder,
    )


class _SavedTables(Mapping[str, pl.LazyFrame]):
    """The tables of a folder. Each is checked when first asked for, so one loss spares the rest."""

    def __init__(self, folder: Path, summary: dict[str, Any]) -> None:
        self._folder, self._summary = folder.resolve(), summary
        self._opened: dict[object, pl.LazyFrame] = {}

    def __getitem__(self, name: str) -> pl.LazyFrame:
        entry = self._summary["tables"][name]
        path = self._folder / entry["file"]
        # Another result may have been saved over this one since.
        if (key := (name, path.is_file() and path.stat().st_mtime_ns)) not in self._opened:
            check_file(self._folder, entry["file"], self._summary)
            try:
                (table := scan_table(self._folder, entry)).collect_schema()
            except (pl.exceptions.PolarsError, RuntimeError, KeyError, TypeError) as error:
                raise unreadable(str(path), error) from error
            self._opened[key] = table
        return self._opened[key]

    def __contains__(self, name: object) -> bool:
        return name in self._summary["tables"]

    def __iter__(self) -> Iterator[str]:
        return iter(self._summary["tables"])

    def __len__(self) -> int:
        return len(self._summary["tables"])
