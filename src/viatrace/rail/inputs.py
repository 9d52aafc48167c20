"""What rail's readers share: finding a table in a folder, and completing its columns."""

import os
import zipfile
from pathlib import Path

import polars as pl

from viatrace.io.tables import Schema, Source, open_archive

TIDES_MISSING = ["NA", "NaN"]
_TYPES = {"id": pl.String, "text": pl.String, "flag": pl.Boolean, "number": pl.Float64}


def member(source: Source, stem: str) -> Path | zipfile.Path | None:
    """The file of a standard name in a folder or zip, or in the one folder that it holds."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    zipped = path.suffix.lower() == ".zip" and path.is_file()
    if not (zipped or path.is_dir()):
        return None
    root = open_archive(path) if zipped else path
    inner = [c for c in root.iterdir() if c.is_dir() and not c.name.startswith((".", "_"))]
    return _named(root, stem) or (_named(inner[0], stem) if len(inner) == 1 else None)


def beside(source: Source, stem: str) -> Path | zipfile.Path | None:
    """The file of a standard name in the same folder as the source."""
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
    return _named(source.parent, stem) if isinstance(source, Path | zipfile.Path) else None  # type: ignore[arg-type]


def _named(folder: Path | zipfile.Path, stem: str) -> Path | zipfile.Path | None:
    names = sorted(file.name for file in folder.iterdir()) if folder.is_dir() else []
    named = (name for name in names if name.lower().split(".")[0] == stem)
    return next((folder / name for name in named if not name.endswith(".json")), None)


def completed(frame: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """The frame with blanks for the optional columns that it lacks, other than times."""
    absent = {c.name: _TYPES[c.kind] for c in schema.columns if c.kind in _TYPES}
    absent = {name: dtype for name, dtype in absent.items() if name not in frame}
    return pl.concat([frame, pl.DataFrame(schema=absent)], how="diagonal")
