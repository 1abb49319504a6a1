"""A target's folder. A result replaces only what an earlier run wrote from the same source, and nobody has edited."""

import itertools
import json
import os
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from doctor.errors import UsageError
from doctor.output import MANIFEST, STAGING_PREFIX, stage

_USUAL_FILES = (MANIFEST, "model.onnx", "model.pb", "model.tflite", "graph.pbtxt", "run.py", "run.cpp")
_HEADER = ("format_version", "model_doctor", "source", "source_path", "source_checksum", "target", "runtime")
_EARLIER_MANIFEST = "manifest.earlier.json"
_BLOCK_BYTES = 2**20


def _checksum(files: Iterable[Path]) -> str:
    """It guards against accidents and not attacks, so the quick kind will do."""
    total = 0
    for path in files:
        with path.open("rb") as file:
            for block in iter(partial(file.read, _BLOCK_BYTES), b""):
                total = zlib.crc32(block, total)
    return f"{total:08x}"


@dataclass(frozen=True)
class Origin:
    """Which source a result is of. `path` is None for a model that was in memory."""

    name: str
    path: Path | None
    files: Sequence[Path]

    @cached_property
    def checksum(self) -> str:
        return _checksum(self.files)

    def seen_from(self, folder: Path) -> str | None:
        """Relative, so that it holds when the project moves, and names no one's home folder."""
        if not self.path or self.path.resolve().anchor != folder.resolve().anchor:
            return None
        return Path(os.path.relpath(self.path.resolve(), folder.resolve())).as_posix()


def _earlier(folder: Path, name: str = MANIFEST) -> dict[str, Any]:
    """The manifest that we wrote there, with only those of its files that are inside the folder."""
    try:
        manifest = json.loads((folder / name).read_bytes())
        names = manifest["model_doctor"] and manifest["files"]
        inside = [file for file in names if (folder / file).resolve().is_relative_to(folder.resolve())]
        return dict(manifest, files=inside, checksums=dict(manifest.get("checksums", {})))
    except OSError, ValueError, KeyError, TypeError:
        return {}


def has_other_source(folder: Path, origin: Origin) -> bool:
    """Whether the model in the folder is of a source that is neither at this one's place nor has its content."""
    manifests = (_earlier(folder, name) for name in (MANIFEST, _EARLIER_MANIFEST))
    if not (earlier := next((manifest for manifest in manifests if "model" in manifest), None)):
        return False
    place = earlier.get("source_path")
    is_here = place == origin.seen_from(folder) if place else earlier.get("source") == origin.name
    return not is_here and earlier.get("source_checksum") != origin.checksum


def check_folder(folder: Path, protected: Iterable[Path], names: Iterable[str] = _USUAL_FILES) -> None:
    """Refuse a folder where writing would harm the user's files."""
    earlier = _earlier(folder)
    ours = {MANIFEST, *earlier["files"]} if earlier else set()
    written = {(folder / name).resolve() for name in (*ours, *names)}
    for source in map(Path.resolve, protected):
        if source in written or folder.resolve().is_relative_to(source):
            raise UsageError(f"writing to {folder} would change the source {source.name}; choose another --out-dir")
    for name in names:
        if name not in ours and (folder / name).exists():
            raise UsageError(f"{folder / name} was not written by model-doctor; move it, or choose another --out-dir")


def publish(
    folder: Path, files: Mapping[str, Path | str], manifest: dict[str, Any], origin: Origin, protected: Iterable[Path]
) -> None:
    """Put a result in the folder, and complete its manifest. `files` are scratch files or texts, by name."""
    check_folder(folder, protected, [*files, MANIFEST])
    earlier, files = _earlier(folder), dict(files)
    present = [name for name in earlier.get("files", ()) if (folder / name).is_file()]
    staying: list[str] = []
    if manifest["status"] == "failed" and ("model" in earlier or _EARLIER_MANIFEST in present):
        # A failure says nothing against a model that was verified, so that stays where apps look for it.
        if "model" in earlier:
            files[_EARLIER_MANIFEST] = (folder / MANIFEST).read_text(encoding="utf-8")
        staying = [name for name in present if name not in files]
    going = [name for name in present if name not in staying]
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=STAGING_PREFIX) as scratch:
            staged = {name: stage(Path(scratch, str(n)), content) for n, (name, content) in enumerate(files.items())}
            checksums = {name: _checksum([path]) for name, path in staged.items()}
            if not staying and has_other_source(folder, origin):
                kept = [_spare_name(folder, "earlier-{}")]
                spared = {name: f"{kept[0]}/{name}" for name in (MANIFEST, *going)}
            else:
                edited = [name for name in going if _is_edited(folder, name, earlier, checksums)]
                spared = {name: _spare_name(folder, _with_mark(name, "edited-{}")) for name in edited}
                kept = [*spared.values(), *([_EARLIER_MANIFEST] if staying else [])]
            checksums |= {name: earlier["checksums"][name] for name in staying if name in earlier["checksums"]}
            manifest |= {"source_path": origin.seen_from(folder), "source_checksum": origin.checksum}
            manifest |= {"files": sorted([*files, *staying]), "checksums": checksums, "kept": kept}
            _swap(folder, Path(scratch), staged, going, spared, manifest)
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from error


def _swap(
    folder: Path,
    scratch: Path,
    staged: Mapping[str, Path],
    going: Sequence[str],
    spared: Mapping[str, str],
    manifest: Mapping[str, Any],
) -> None:
    """While files change, the manifest claims nothing, so a kill cannot leave a success beside the wrong model."""
    interim = {key: manifest[key] for key in _HEADER}
    interim |= {"status": "failed", "failure": {"reason": "writing was interrupted"}}
    interim |= {"files": sorted({*manifest["files"], *going})}
    first, last = stage(scratch / "first", _json(interim)), stage(scratch / "last", _json(manifest))
    for name in (*staged, *spared.values(), MANIFEST):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name, spare in spared.items():
        (folder / name).replace(folder / spare)
    first.replace(folder / MANIFEST)
    for name in going:
        (folder / name).unlink(missing_ok=True)
    for name, path in staged.items():
        path.replace(folder / name)
    last.replace(folder / MANIFEST)


def _is_edited(folder: Path, name: str, earlier: Mapping[str, Any], fresh: Mapping[str, str]) -> bool:
    """The first release kept no checksums, but it wrote its manifest after its files."""
    if name not in earlier["checksums"]:
        return (folder / name).stat().st_mtime_ns > (folder / MANIFEST).stat().st_mtime_ns
    return _checksum([folder / name]) not in (earlier["checksums"][name], fresh.get(name))


def _with_mark(name: str, mark: str) -> str:
    return Path(name).with_stem(f"{Path(name).stem}.{mark}").as_posix()


def _spare_name(folder: Path, pattern: str) -> str:
    """With the lowest number for its `{}` that is not taken."""
    options = (pattern.replace("{}", str(number)) for number in itertools.count(1))
    return next(option for option in options if not (folder / option).exists())


def _json(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=2) + "\n"
