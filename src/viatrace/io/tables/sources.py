"""From what the user names (a file, folder, glob, archive or frame) to its parts."""

import glob
import os
import re
import zipfile
from pathlib import Path
from typing import Protocol, TypeAlias, TypeGuard

import polars as pl

from viatrace.errors import InputError
from viatrace.io.results.folders import SUMMARY, is_result, read_summary
from viatrace.io.tables import parts
from viatrace.io.tables.columns import Vocabulary
from viatrace.io.tables.parquet import parquet_part
from viatrace.io.tables.text import File, TextPart
from viatrace.settings import Settings


class DataFrameLike(Protocol):
    """A pandas or GeoPandas frame, which need not be installed."""

    def reset_index(self) -> object: ...


Source: TypeAlias = (
    str | os.PathLike[str] | zipfile.Path | pl.DataFrame | pl.LazyFrame | DataFrameLike
)

MAX_ARCHIVE_BYTES = 20 << 30  # unpacked; a country's whole GTFS feed is a few GB
COMPRESSED = (".gz", ".bz2", ".xz")
TEXT = (".csv", ".tsv", ".txt")
PARQUET = (".parquet", ".pq", ".geoparquet")
EXCEL = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
GIS = (".shp", ".gpkg", ".geojson", ".geojsonl", ".fgb", ".gdb", ".gml", ".kml", ".mif", ".sqlite")
TRACKS = (".gpx", ".tcx", ".plt")
OSM = (".pbf", ".osm", ".xml")
_ZIPPED = (*TEXT, *TRACKS)  # what is read straight from an archive
_LISTED = (*_ZIPPED, *PARQUET, *EXCEL, *GIS, ".kmz", ".zip", ".pbf", ".osm")
# Geolife's points follow six lines of preamble. Its user guide says that the times are GMT.
_PLT_HEADER = "lat,lon,-,-,-,date,time (UTC)"


def suffix(file: File) -> str:
    """A file's ending, ignoring case and compression."""
    name = Path(file.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED else name).suffix


def is_path(source: object) -> TypeGuard[str | os.PathLike[str] | zipfile.Path]:
    """Whether the source names files, rather than being a frame."""
    return isinstance(source, str | os.PathLike | zipfile.Path)


def open_archive(path: Path) -> zipfile.Path:
    """The root of a zip archive, whose members can be read as tables."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        raise parts.unreadable(path.name, error) from error
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_ARCHIVE_BYTES:
        raise InputError(
            f"{path.name}: unpacks to {size >> 30} GB, and the limit for an archive is "
            f"{MAX_ARCHIVE_BYTES >> 30} GB. Unpack it and give the folder."
        )
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path.name}: needs a password. Unpack it and give the folder.")
    return zipfile.Path(archive)


def list_files(source: str | os.PathLike[str] | zipfile.Path) -> list[File]:
    """The files of an input, in order of name."""
    if isinstance(source, zipfile.Path):
        if not source.exists():
            raise InputError(f"{source}: no such file in the archive.")
        return [source]
    if not str(source):
        raise InputError("An input's path is empty. Give a file, a folder or a pattern.")
    path = Path(source).expanduser()
    pattern = glob.escape(str(path)) if path.exists() else str(path)
    paths = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    if not paths:
        raise InputError(f"{source}: no such file or folder. Check the path.")
    files = list(dict.fromkeys(file for path in paths for file in _expand(path)))
    if any(suffix(file) == ".plt" for file in files):  # Geolife keeps modes of travel beside them
        files = [file for file in files if file.name != "labels.txt"]
    if not files:
        raise InputError(f"{source}: holds no CSV, Parquet, Excel, GPX or GIS file.")
    return files


def files_on_disk(source: object) -> tuple[str, ...]:
    """The files that hold an input: none for a frame, and the archive for its members."""
    files = list_files(source) if is_path(source) else []
    names = (file.root.filename if isinstance(file, zipfile.Path) else file for file in files)
    return tuple(dict.fromkeys(map(str, names)))


def result_table(source: Source, *names: str) -> Path | None:
    """The first of some tables that is there, if the source is a result folder."""
    folder = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if folder is None or not (folder / SUMMARY).is_file():
        return None
    tables = read_summary(folder)["tables"]
    return next((folder / tables[name]["file"] for name in names if name in tables), None)


def distinct_names(files: list[File]) -> list[str]:
    """Each file's name; where some share one, its path from the folder that holds them all."""
    geolife = suffix(files[0]) == ".plt"
    if len({file.name for file in files}) == len(files) and not geolife:
        return [file.name for file in files]
    paths = [Path(str(file)).absolute() for file in files]
    top = os.path.commonpath([path.parent.parent.parent for path in paths] if geolife else paths)
    return [path.relative_to(top).as_posix() for path in paths]


def stem_of(name: str) -> str:
    """A file's name without its endings. Geolife's files take that of their user's folder."""
    return re.sub(r"(?i)/Trajectory/[^/]+\.plt$|(\.\w+)?(\.gz|\.bz2|\.xz)?$", "", name, count=1)


def _expand(path: Path) -> list[File]:
    if path.is_dir() and suffix(path) != ".gdb":
        inside = sorted(c for c in path.iterdir() if _is_data(c) and not is_result(c))
        return [file for child in inside for file in _expand(child)]
    if suffix(path) == ".zip":
        root = open_archive(path)
        names = sorted(name for name in root.root.namelist() if "__MACOSX" not in name)
        if any(name.lower().endswith(GIS) or ".gdb/" in name for name in names):
            return [path]
        members = [root / name for name in names]
        return [file for file in members if _is_data(file) and suffix(file) in _ZIPPED]
    return [path]


def _is_data(file: File) -> bool:
    """Leaves out notes, hidden files, and the lock and marker files of other programs."""
    if file.name.lower().startswith((".", "_", "~$", "readme", "license", "licence")):
        return False
    return file.is_dir() or suffix(file) in _LISTED


def open_part(file: File, name: str, vocabulary: Vocabulary, settings: Settings) -> parts.Part:
    """The reader for one file, chosen by its ending. `name` tells it from the input's others."""
    ending = suffix(file)
    if ending in (".gpx", ".tcx", ".kml", ".kmz"):
        from viatrace.io.tables.tracks import tracks_part

        document = _kml_in(file) if ending == ".kmz" else file
        if tracks := tracks_part(document, name, stem_of(name)):
            return tracks
        if ending in TRACKS:
            raise parts.EmptyFileError(f"{name}: has no track or route. Waypoints are not read.")
    if ending == ".plt":
        return TextPart(file, vocabulary, settings.encoding, _PLT_HEADER, preamble=6)
    if not isinstance(file, zipfile.Path) and ending and ending not in TEXT:
        if ending in PARQUET:
            return parquet_part(file)
        if ending in EXCEL:
            from viatrace.io.tables.excel import excel_part

            return excel_part(file, vocabulary)
        from viatrace.io.tables import gis

        if ending in (*GIS, ".kmz", ".zip") or (ending not in OSM and gis.is_layer(file)):
            return gis.gis_part(file, vocabulary, settings.encoding)
    return TextPart(file, vocabulary, settings.encoding, settings.header)


def _kml_in(kmz: File) -> zipfile.Path:
    """A KMZ's main document, which is its first."""
    root = open_archive(Path(str(kmz)))
    return root / next((name for name in root.root.namelist() if name.endswith(".kml")), "doc.kml")
