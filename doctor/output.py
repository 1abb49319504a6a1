"""Writes a file in one step, and never over one of the user's."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from doctor.errors import UsageError

MANIFEST = "manifest.json"
STAGING_PREFIX = ".model-doctor-"


def check_file(path: Path, sources: Iterable[Path]) -> None:
    if any(path.exists() and path.samefile(source) for source in sources):
        raise UsageError(f"{path} is a file of the source or of its data, which is never changed; write somewhere else")


def write_file(path: Path, content: Path | str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=STAGING_PREFIX) as staging:
            stage(Path(staging, "file"), content).replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def stage(path: Path, content: Path | str) -> Path:
    """`content` is a scratch file, which is moved, or the text."""
    if isinstance(content, Path):
        shutil.move(content, path)
    else:
        path.write_text(content, encoding="utf-8")
    return path
