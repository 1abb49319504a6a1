"""Readers. Each format's module is imported only when a file of that format turns up."""

import zipfile
from collections.abc import Callable
from pathlib import Path

from doctor.errors import UnreadableModel, UsageError
from doctor.formats.sniff import foreign_archive, sniff
from doctor.formats.source import FORMAT_TITLES, Source
from doctor.hints import Hints

ZIPPED_ONNX = "__MODEL_PROTO.onnx"


def read(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    """Read a model of any format. Archives are unpacked into `new_folder()`."""
    try:
        source = _read(path, hints, new_folder)
    except OSError as error:
        raise UnreadableModel(f"cannot read {error.filename or path}: {error.strerror or error}", "FILE010") from error
    if hints.config and source.format != "graphdef":
        raise UsageError(f"--config goes with a binary frozen graph, and {path} is a {FORMAT_TITLES[source.format]}")
    return source


def _read(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    kind = "checkpoint-file" if path.is_dir() or _names_checkpoint(path) else sniff(path)
    if kind == "onnx":
        from doctor.formats.onnx import read_onnx

        return read_onnx(path)
    if kind == "tflite":
        from doctor.formats.tflite import read_tflite

        return read_tflite(path)
    if kind == "hdf5" or (kind == "zip" and "config.json" in _members(path)):
        from doctor.formats.keras import read_keras

        return read_keras(path)
    if kind in ("zip", "tar"):
        return _read_archive(path, hints, new_folder)
    from doctor.formats.tensorflow import read_tensorflow

    return read_tensorflow(path, kind, hints)


def _names_checkpoint(path: Path) -> bool:
    """A data shard is bare numbers, and a prefix is no file at all, so these two go by their neighbours."""
    prefix = str(path).rpartition(".data-")[0] if path.exists() else str(path)
    return bool(prefix) and Path(f"{prefix}.index").is_file()


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile as error:
        raise UnreadableModel(f"{path} is a damaged zip archive: {error}") from error


def _read_archive(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    from doctor.formats.archives import unpack

    if zipfile.is_zipfile(path) and any(name.endswith(".pkl") for name in _members(path)):
        raise foreign_archive(path, _members(path))
    unpack(path, folder := new_folder())
    for pattern in (ZIPPED_ONNX, "saved_model.pb", "*.pb", "*.meta", "*.onnx", "*.tflite"):
        if found := sorted(folder.rglob(pattern), key=lambda file: (len(file.parts), file)):
            if sniff(found[0]) in ("zip", "tar"):
                break
            source = _read(found[0], hints, new_folder)
            source.files.append(path)
            source.archive = path
            return source
    raise foreign_archive(path, [])
