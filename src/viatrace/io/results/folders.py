"""Replacing a result folder without ever losing the earlier result or a file of the user's.

New files are written to a hidden subfolder. Renaming it is the moment of commitment: from then
on, whoever next opens the folder finishes moving them into place.
"""

import json
import os
import re
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from viatrace.errors import InputError

FORMAT_VERSION = 2
SUMMARY = "summary.json"
WORKDIR = ".viatrace-work"
_LOCK = ".viatrace-lock"
_STAGING = ".viatrace-staging"
_COMMITTED = ".viatrace-committed"
_BLOCK_BYTES = 8 << 20


def read_summary(folder: Path) -> dict[str, Any]:
    """The summary of a result folder."""
    if not folder.exists():
        raise InputError(f"{folder}: no such folder. Check the path.")
    _finish(folder)
    match _json(folder):
        case {"viatrace": _, "format_version": int(version)} if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} has format {version}, from a newer viatrace; this one reads up to "
                f"{FORMAT_VERSION}. Upgrade viatrace."
            )
    summary = _our_summary(folder)
    if summary is None:
        raise InputError(
            f"{folder} is not a viatrace result folder: {SUMMARY} is missing or damaged. "
            "Give the folder that a command wrote."
        )
    return summary


def is_result(folder: Path) -> bool:
    """Whether viatrace wrote a result in this folder."""
    return _our_summary(folder) is not None


def checksum(path: Path) -> str:
    """The file's CRC-32, by which damage and edits are noticed."""
    crc = 0
    with path.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def checksums(folder: Path) -> dict[str, str]:
    """The checksum of every file in a folder, by its name there."""
    return {path.relative_to(folder).as_posix(): checksum(path) for path in _files_under(folder)}


def check_file(folder: Path, name: str, summary: dict[str, Any]) -> None:
    """Refuse a file of a result that is missing, or not as it was written."""
    path = folder / name
    if not path.is_file():
        raise InputError(f"{path} is missing. Copy the whole folder, or run the command again.")
    if _is_changed(folder, name, summary):
        raise InputError(
            f"{path} is damaged or was edited after viatrace wrote it. Copy the folder again, or "
            "run the command again. To use an edited table, give a copy from outside the folder."
        )


def _is_changed(folder: Path, name: str, summary: dict[str, Any]) -> bool:
    written = summary.get("checksums", {}).get(name)
    # A GIS changes a GeoPackage just by opening it.
    return bool(written) and not name.endswith(".gpkg") and checksum(folder / name) != written


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the only writer of a folder, which is made for the purpose. The holder may lock again."""
    from filelock import FileLock, Timeout

    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Write to a folder.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest} is read-only. Choose a folder that you can write to.")
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.resolve() / _LOCK, blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another viatrace is writing to {folder}. Wait for it, or write to another folder."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                if not existed:
                    folder.rmdir()  # unless something was written
        lock.release()


def check_output(folder: Path) -> None:
    """Refuse, before any work, a folder whose result cannot be replaced."""
    _finish(folder)
    summary = _our_summary(folder)
    if summary is None:
        if os.path.lexists(folder / SUMMARY):
            raise _in_the_way(folder / SUMMARY, "was not written by viatrace, or is damaged")
        return
    # CSV files and reports are the ones that people open and add their own work to.
    for name in sorted(_files(folder)):
        if (
            name.endswith((".csv", ".html"))
            and (folder / name).is_file()
            and _is_changed(folder, name, summary)
        ):
            raise _in_the_way(folder / name, "has been edited")


def _in_the_way(path: Path, why: str) -> InputError:
    return InputError(f"{path} {why}, and would be replaced. Move it, or write to another folder.")


@contextmanager
def replacing(folder: Path, inputs: Sequence[Path], later: set[str]) -> Iterator[Path]:
    """Yield an empty folder, whose files then replace the result in `folder` all at once.

    The caller holds the lock, and will add the files named in `later`.
    """
    check_output(folder)
    with _committing(folder) as staging:
        with disk_errors():
            yield staging
        _check_nothing_is_lost(folder, _files(staging) | later, inputs)


def add_file(folder: Path, name: str, content: bytes) -> None:
    """Add a file to a result, or replace its own, and list it in every summary that covers it."""
    path = folder / name
    summary = read_summary(folder)
    ours = name in summary["files"] and path.is_file() and not path.is_symlink()
    if os.path.lexists(path) and (not ours or _is_changed(folder, name, summary)):
        raise InputError(f"{path} was not written by viatrace, or has been edited. Move it first.")
    owners = [folder.resolve()]  # the result, then each result that has it as a part
    while owners[-1].name in (_our_summary(owners[-1].parent) or {"parts": ()})["parts"]:
        owners.append(owners[-1].parent)
    if not all(os.access(owner, os.W_OK) for owner in owners):
        raise InputError(f"{folder} is read-only. Copy it to a place that you can write to.")
    with locked(owners[-1]), _committing(owners[-1]) as staging:
        places = [staging / owner.relative_to(owners[-1]) for owner in owners]
        places[0].mkdir(parents=True, exist_ok=True)
        (places[0] / name).write_bytes(content)
        for owner, place in zip(owners, places, strict=True):
            summary = read_summary(owner)
            new = checksums(place)
            summary["files"] = sorted({*summary["files"], *new})
            write_summary(place, summary | {"checksums": summary.get("checksums", {}) | new})


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    text = json.dumps(summary, indent=2, ensure_ascii=False, allow_nan=False)
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8")


def _files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


@contextmanager
def _committing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder. What it then holds, with its summary, moves into `folder`."""
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    staging = folder / _STAGING
    staging.mkdir()
    try:
        yield staging
        for path in _files_under(staging):  # on the disk before the old ones go, if power fails
            with path.open("rb+") as stream:
                os.fsync(stream.fileno())
        staging.rename(folder / _COMMITTED)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _finish(folder)


@contextmanager
def disk_errors() -> Iterator[None]:
    """Raise OSError for a full or failing disk, which Polars reports as an error of its own."""
    try:
        yield
    except Exception as error:
        code = re.search(r"IO error: .*\(os error (\d+)\)", str(error))
        if code is None:
            raise
        raise OSError(int(code[1]), os.strerror(int(code[1]))) from error


def _check_nothing_is_lost(folder: Path, new: set[str], inputs: Sequence[Path]) -> None:
    old = _files(folder)
    protected = {path.resolve() for path in inputs}
    protected |= {(path / name).resolve() for path in inputs for name in _files(path)}
    for name in sorted(new | old):
        path = folder / name
        if path.resolve() in protected:
            raise InputError(f"{path} is an input, and would be replaced. Write to another folder.")
        if path.is_dir() or (name not in old and os.path.lexists(path)):
            raise _in_the_way(path, "was not written by viatrace")
        for parent in (folder / parent for parent in Path(name).parents[:-1]):
            if parent.is_symlink() or parent.is_file():
                raise _in_the_way(parent, "was not written by viatrace")


def _finish(folder: Path) -> None:
    """Move committed files into place. Safe to repeat, and the summary goes last."""
    committed = folder / _COMMITTED
    if not committed.is_dir():
        return
    if new := _files(committed):
        for name in _files(folder) - new:
            (folder / name).unlink(missing_ok=True)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # it is not empty
                    (folder / parent).rmdir()
        for name in sorted(new, key=lambda name: name == SUMMARY):
            if (committed / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (committed / name).replace(folder / name)
    shutil.rmtree(committed)


def _files(folder: Path) -> set[str]:
    """The files in a folder that viatrace wrote."""
    summary = _our_summary(folder)
    if summary is None:
        return set()
    inside = folder.resolve()
    return {
        n
        for n in [SUMMARY, *summary["files"]]
        if (folder / n).parent.resolve().is_relative_to(inside)
    }


def _json(folder: Path) -> Any:
    try:
        return json.loads((folder / SUMMARY).read_bytes())
    except (OSError, ValueError):
        return None


def _our_summary(folder: Path) -> dict[str, Any] | None:
    match summary := _json(folder):
        case {
            "viatrace": str(),
            "format_version": int(),
            "files": list(files),
            "tables": dict(tables),
            "parts": list(parts),
        }:
            listed = [
                entry.get("file") if isinstance(entry, dict) else None for entry in tables.values()
            ]
            return summary if all(map(_is_inside, [*files, *parts, *listed])) else None
    return None


def _is_inside(name: object) -> bool:
    """Whether a name in a summary stays within its folder."""
    path = Path(name) if isinstance(name, str) else Path()
    return bool(path.parts) and not path.anchor and ".." not in path.parts
