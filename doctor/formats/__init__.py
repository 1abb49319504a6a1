"""Reads a model of any format, with the reader that claims it."""

import pkgutil
import zipfile
from collections.abc import Callable
from pathlib import Path

from doctor import registry
from doctor.errors import UnreadableModel, UsageError
from doctor.formats.reader import HEAD_BYTES, Reader, format_title
from doctor.formats.sniff import sniff
from doctor.formats.source import Source
from doctor.hints import Hints

ZIPPED_ONNX = "__MODEL_PROTO.onnx"


def read(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    """Archives are unpacked into `new_folder()`."""
    try:
        source = _read(path, hints, new_folder)
    except OSError as error:
        raise UnreadableModel(f"cannot read {error.filename or path}: {error.strerror or error}", "FILE010") from error
    except zipfile.BadZipFile as error:
        raise UnreadableModel(f"{path} is a damaged zip archive: {error}") from error
    if hints.config and source.format not in registry.readers()[source.family].configured:
        goes_with = "a binary frozen graph or a Caffe or Darknet model"
        raise UsageError(f"--config goes with {goes_with}, and {path} is a {format_title(source.format)}")
    return source


def reader_of(path: Path) -> Reader | None:
    head = b""
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    readers = sorted(registry.readers().values(), key=lambda reader: reader.is_asked_last)
    return next((reader for reader in readers if reader.claims(path, head)), None)


def _read(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    if reader := reader_of(path):
        source: Source = pkgutil.resolve_name(reader.read)(path, hints)
        return source
    # For anything but an archive, this raises the error that says what the file is.
    sniff(path)
    return _read_archive(path, hints, new_folder)


def _read_archive(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    from doctor.formats.archives import unpack

    unpack(path, folder := new_folder())
    for pattern in (ZIPPED_ONNX, "saved_model.pb", "*.pb", "*.meta", "*.onnx", "*.tflite", "*.caffemodel", "*.weights"):
        if found := sorted(folder.rglob(pattern), key=lambda file: (len(file.parts), file)):
            if sniff(found[0]) in ("zip", "tar"):
                break
            source = _read(found[0], hints, new_folder)
            source.files.append(path)
            source.archive = path
            return source
    raise UnreadableModel(f"{path} is an archive with no model in it", "FILE006")
