"""Puts results on disk: never half of one, and never over a file that we did not write."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from doctor.errors import UsageError

MANIFEST = "manifest.json"
_USUAL_FILES = (MANIFEST, "model.onnx", "model.pb", "model.tflite", "graph.pbtxt", "run.py", "run.cpp")


def check_folder(folder: Path, sources: Iterable[Path], names: Iterable[str] = _USUAL_FILES) -> set[str]:
    """Refuse a folder where writing would harm the user's files. Returns the files of an earlier result."""
    ours = _earlier_files(folder)
    written = {(folder / name).resolve() for name in (*ours, *names)}
    for source in map(Path.resolve, sources):
        if source in written or folder.resolve().is_relative_to(source):
            raise UsageError(f"writing to {folder} would change the source {source.name}; choose another --out-dir")
    for name in names:
        if name not in ours and (folder / name).exists():
            raise UsageError(f"{folder / name} was not written by model-doctor; move it, or choose another --out-dir")
    return ours


def publish(folder: Path, files: Mapping[str, Path | str], manifest: dict[str, Any], sources: Iterable[Path]) -> None:
    """Replace the result in `folder`. `files` maps a name to a scratch file, which is moved, or to its text."""
    earlier = check_folder(folder, sources, [*files, MANIFEST])
    manifest["files"] = sorted(files)
    # While files change, the manifest claims nothing, so a kill cannot leave a success beside the wrong model.
    interim = {key: manifest[key] for key in ("format_version", "model_doctor", "source", "target", "runtime")} | {
        "status": "failed",
        "failure": {"reason": "writing was interrupted"},
        "files": sorted((earlier | set(files)) - {MANIFEST}),
    }
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".model-doctor-") as staging:
            contents = [(MANIFEST, _json(interim)), *files.items(), (MANIFEST, _json(manifest))]
            staged = [(name, _stage(Path(staging, str(n)), content)) for n, (name, content) in enumerate(contents)]
            for name, path in staged[:-1]:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                path.replace(folder / name)
            for name in earlier - {*files, MANIFEST}:
                (folder / name).unlink(missing_ok=True)
            staged[-1][1].replace(folder / MANIFEST)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from error


def check_file(path: Path, sources: Iterable[Path]) -> None:
    if any(path.exists() and path.samefile(source) for source in sources):
        raise UsageError(f"{path} is a file of the source, which is never changed; write somewhere else")


def write_file(path: Path, content: Path | str) -> None:
    """Write one file in one step."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".model-doctor-") as staging:
            _stage(Path(staging, "file"), content).replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def _stage(path: Path, content: Path | str) -> Path:
    if isinstance(content, Path):
        shutil.move(content, path)
    else:
        path.write_text(content, encoding="utf-8")
    return path


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"


def _earlier_files(folder: Path) -> set[str]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        names = manifest["model_doctor"] and manifest["files"]
        return {MANIFEST, *(name for name in names if (folder / name).resolve().is_relative_to(folder.resolve()))}
    except (OSError, ValueError, KeyError, TypeError):
        return set()
