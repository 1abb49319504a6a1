"""Finds a Keras model's architecture and weights: in one file, in a folder, or in two files side by side."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doctor import limits
from doctor.errors import UnreadableModel, UsageError
from doctor.formats.keras.architecture import looks_like_architecture, parse_architecture, version_of
from doctor.formats.keras.source import KerasSource
from doctor.formats.reader import HEAD_BYTES
from doctor.hints import Hints

CONFIG, METADATA, WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError, zipfile.BadZipFile, zlib.error)
_TEXT_SUFFIXES = (".json", ".yaml", ".yml", ".txt")
_WEIGHT_SUFFIXES = (".h5", ".hdf5", ".hd5", ".hdf", ".weights", ".keras", ".model", "")
_HDF5_MAGIC = b"\x89HDF"


@dataclass
class _Part:
    """What one file holds. `layers` are the names of the layers that it describes, or has weights for."""

    path: Path
    config: dict[str, Any] | None = None
    has_weights: bool = False
    version: str | None = None
    backend: str | None = None
    layers: frozenset[str] = frozenset()


def read_keras(path: Path, hints: Hints) -> KerasSource:
    named = _read(path / CONFIG if path.is_dir() else path)
    if hints.config:
        architecture, weights = _read(Path(hints.config)), named
        if not architecture.config or not weights.has_weights:
            raise UsageError("for Keras, name the file of weights, and give the JSON or YAML architecture as --config")
    else:
        architecture = named if named.config else _partner(named)
        weights = named if named.has_weights else _partner(named)
    assert architecture.config
    with _blaming(architecture.path):
        version = version_of(architecture.config, architecture.version or weights.version)
        backend = weights.backend or architecture.config.get("backend")
        files = list(dict.fromkeys([architecture.path, weights.path]))
        source = KerasSource(path, "keras", files, architecture.config, weights.path, version, backend)
        source.summary(hints)
    return source


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise
    except _DAMAGE as error:
        raise UnreadableModel(f"{path} is a damaged or truncated Keras file: {error}") from error


def _read(path: Path) -> _Part:
    with _blaming(path):
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith(_HDF5_MAGIC):
            return _from_hdf5(path)
        if zipfile.is_zipfile(path):
            return _from_archive(path)
        if not looks_like_architecture(head):
            raise UnreadableModel(f"{path} is not a Keras architecture in JSON or YAML", "FILE005")
        if path.stat().st_size > limits.MAX_TEXT_GRAPH_BYTES:
            raise ValueError("it is too large")
        config, metadata = parse_architecture(path.read_bytes()), path.with_name(METADATA)
        is_unzipped = path.name == CONFIG and metadata.is_file()
        version = json.loads(metadata.read_bytes()).get("keras_version") if is_unzipped else None
        layers = frozenset(layer["config"].get("name") for layer in config["config"].get("layers", ()))
        return _Part(path, config, version=version, layers=layers)


def _from_archive(path: Path) -> _Part:
    with zipfile.ZipFile(path) as archive:
        if max(archive.getinfo(name).file_size for name in {CONFIG, METADATA} & {*archive.namelist()}) > (
            limits.MAX_TEXT_GRAPH_BYTES
        ):
            raise ValueError("its configuration is too large")
        if WEIGHTS not in archive.namelist():
            raise UnreadableModel(f"{path} holds an architecture but no weights: it lacks {WEIGHTS}", "FILE005")
        metadata = json.loads(archive.read(METADATA)) if METADATA in archive.namelist() else {}
        return _Part(path, parse_architecture(archive.read(CONFIG)), True, metadata.get("keras_version"))


def _from_hdf5(path: Path) -> _Part:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        # Membership is asked of the list of names, which follows no link.
        members, attributes = list(file), file.attrs
        layers = frozenset(map(_text, attributes.get("layer_names", ())))
        has_weights = bool(layers or {"model_weights", "layers", "vars"} & {*members})
        has_weights |= any(name.startswith("layer_names") for name in attributes)
        config = parse_architecture(_text(attributes["model_config"])) if "model_config" in attributes else None
        if not config and not has_weights:
            held = f"only {', '.join(members[:4])}" if members else "nothing"
            raise UnreadableModel(
                f"{path} is an HDF5 file with no Keras network in it ({held}); `model.save` writes one", "FILE005"
            )
        version, backend = (_text(attributes.get(key, "")) or None for key in ("keras_version", "backend"))
        return _Part(path, config, has_weights, version, backend, layers)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _partner(named: _Part) -> _Part:
    """The file beside this one that has what it lacks: by its name, then by its layers, or the only one."""
    found = list(_neighbours(named))
    namesakes = [part for part in found if _stem(part.path) == _stem(named.path)]
    # Weights are stored under the layers' names, of which an architecture may have more.
    alike = [part for part in namesakes or found if part.layers and named.layers and _agree(part, named)]
    choices = alike or namesakes or found
    if len(choices) == 1:
        return choices[0]
    path = named.path
    if choices:
        listed = ", ".join(part.path.name for part in choices[:6])
        example = f"{choices[0].path.name} --config {path.name}" if named.config else f"--config {choices[0].path.name}"
        raise UsageError(f"{path} may go with any of {listed}; say which, as in `{example}`")
    if named.config:
        raise UnreadableModel(
            f"{path} holds an architecture but no weights; put the file from `model.save_weights` beside it as "
            f"{path.stem}.h5, or name that file and give this one as --config",
            "FILE005",
        )
    raise UnreadableModel(
        f"{path} holds weights but no architecture; put the text from `model.to_json()` beside it as "
        f"{path.name.split('.')[0]}.json, or give it as --config",
        "FILE005",
    )


def _neighbours(named: _Part) -> Iterator[_Part]:
    suffixes = _WEIGHT_SUFFIXES if named.config else _TEXT_SUFFIXES
    for path in sorted(named.path.parent.iterdir()):
        if path.suffix.lower() in suffixes and path != named.path and path.is_file():
            with contextlib.suppress(UnreadableModel):
                part = _read(path)
                # A whole model has its own architecture, so it lends its weights only to its namesake.
                is_whole = part.config and part.has_weights and _stem(path) != _stem(named.path)
                if (part.has_weights if named.config else part.config) and not is_whole:
                    yield part


def _stem(path: Path) -> str:
    return path.stem.lower().removesuffix(".weights").removesuffix("_weights")


def _agree(one: _Part, other: _Part) -> bool:
    return one.layers <= other.layers or other.layers <= one.layers
