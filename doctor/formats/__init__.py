"""Reads a model of any format, with the reader that claims it."""

import logging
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

log = logging.getLogger("doctor")
ZIPPED_ONNX = "__MODEL_PROTO.onnx"
# The kinds of model in an archive, the preferred first. An export often holds one model in several of them.
_IN_ARCHIVES = (
    [ZIPPED_ONNX], ["saved_model.pb"], ["*.pb"], ["*.meta"], ["*.onnx"], ["*.keras", "*.h5", "*.hdf5"], ["*.tflite"],
    ["*.caffemodel"], ["*.weights"],
)  # fmt: skip


def read(path: Path, hints: Hints, new_folder: Callable[[], Path]) -> Source:
    """Archives are unpacked into `new_folder()`."""
    try:
        source = _read(path, hints, new_folder)
    except OSError as error:
        raise UnreadableModel(f"cannot read {error.filename or path}: {error.strerror or error}", "FILE010") from error
    except zipfile.BadZipFile as error:
        raise UnreadableModel(f"{path} is a damaged zip archive: {error}") from error
    if hints.config and source.format not in registry.readers()[source.family].configured:
        goes_with = "a binary frozen graph, or the weights of a Keras, Caffe or Darknet model"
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
    for patterns in _IN_ARCHIVES:
        found = [file for pattern in patterns for file in folder.rglob(pattern) if not file.name.startswith("._")]
        found.sort(key=lambda file: (len(file.parts), file))
        if not found:
            continue
        if not reader_of(found[0]) and sniff(found[0]) in ("zip", "tar"):
            break
        source = _read(found[0], hints, new_folder)
        if others := [file.relative_to(folder).as_posix() for file in found[1:] if file not in source.files]:
            taken, left = found[0].relative_to(folder).as_posix(), ", ".join(others[:4])
            log.warning("%s holds several models: taking %s, and not %s; unpack it to choose", path, taken, left)
        source.files.append(path)
        source.archive = path
        return source
    raise UnreadableModel(f"{path} is an archive with no model in it", "FILE006")
