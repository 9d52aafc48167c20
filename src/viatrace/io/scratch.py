"""Partitions on disk, from which an interrupted job resumes."""

import hashlib
import json
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from viatrace.settings import Settings
from viatrace.version import __version__


class Scratch:
    """The folder of one job. Keep this object for as long as its files are needed.

    Under `settings.workdir`, the same job on the same files finds its earlier work. Otherwise the
    folder is temporary. Input from memory has no `files`, and never resumes.
    """

    def __init__(self, job: str, files: Sequence[Path], settings: Settings, *key: object) -> None:
        self._job, self._workdir, self._lasting = job, settings.workdir, None
        if settings.workdir is not None and files:
            name = f"{job}-{_fingerprint(files, settings, key)}"
            self._lasting = Path(settings.workdir, name).resolve()

    @cached_property
    def path(self) -> Path:
        """The folder, which is made when first asked for."""
        if self._workdir is not None:
            Path(self._workdir).mkdir(parents=True, exist_ok=True)
        if self._lasting is not None:
            self._lasting.mkdir(mode=0o700, exist_ok=True)
            return self._lasting
        path = Path(tempfile.mkdtemp(prefix=f"viatrace-{self._job}-", dir=self._workdir)).resolve()
        weakref.finalize(self, shutil.rmtree, path, ignore_errors=True)
        return path

    def was_left(self, name: str) -> bool:
        """Whether an earlier run of this job left a file of this name."""
        return self._lasting is not None and (self._lasting / name).exists()


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder, which appears at `path` only when complete."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        if not path.is_dir():  # else a worker that was given up for dead has finished it too
            draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft)
        draft.unlink(missing_ok=True)


def _fingerprint(files: Sequence[Path], settings: Settings, key: object) -> str:
    stamps = [(f.resolve(), f.stat().st_size, f.stat().st_mtime_ns) for f in map(Path, files)]
    text = json.dumps([__version__, stamps, settings.recorded(), key], default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
