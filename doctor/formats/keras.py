"""Reads a Keras file's configuration, without Keras."""

import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from doctor import limits
from doctor.errors import UnreadableModel
from doctor.formats.source import Source
from doctor.hints import Hints
from doctor.ports import Port
from doctor.results import Summary


@dataclass
class KerasSource(Source):
    family: ClassVar[str] = "keras"
    config: dict[str, Any]
    keras_version: str

    @property
    def suffix(self) -> str:
        """Keras chooses its loader by the extension."""
        return ".keras" if zipfile.is_zipfile(self.path) else ".h5"

    def objects(self) -> Iterator[dict[str, Any]]:
        """Every layer, initialiser and other serialised object, at any depth."""
        pending: list[Any] = [self.config]
        while pending:
            entry = pending.pop()
            if isinstance(entry, dict):
                if "class_name" in entry:
                    yield entry
                pending += [value for key, value in entry.items() if key != "compile_config"]
            elif isinstance(entry, list):
                pending += entry

    def stored_code(self) -> list[str]:
        """The layers that hold Python bytecode, or load another model from a path."""
        kinds = ("Lambda", "TFSMLayer", "TorchModuleWrapper")
        return [
            str(entry["config"].get("name"))
            for entry in self.objects()
            if entry["class_name"] in kinds and isinstance(entry.get("config"), dict)
        ]

    def summary(self, hints: Hints) -> Summary:
        settings = self.config["config"]
        layers = settings if isinstance(settings, list) else settings.get("layers", [])
        inputs = []
        for position, layer in enumerate(layers):
            own = layer["config"]
            if (shape := own.get("batch_shape") or own.get("batch_input_shape")) and (
                layer["class_name"] == "InputLayer" or not position
            ):
                name = own["name"] if layer["class_name"] == "InputLayer" else f"{own['name']}_input"
                inputs.append(
                    Port(name, own.get("dtype") if isinstance(own.get("dtype"), str) else "float32", tuple(shape))
                )
        ends = _layer_names(settings.get("output_layers")) if isinstance(settings, dict) else []
        outputs = tuple(map(Port, ends or [layer["config"]["name"] for layer in layers[-1:]]))
        operators = dict(Counter(layer["class_name"] for layer in layers).most_common())
        return Summary(self.format, self.size, tuple(inputs), outputs, operators, {"Keras": self.keras_version})


def _layer_names(ends: Any) -> list[str]:
    if isinstance(ends, list) and ends and isinstance(ends[0], str):
        return [ends[0]]
    return [name for end in (ends.values() if isinstance(ends, dict) else ends or ()) for name in _layer_names(end)]


def read_keras(path: Path, hints: Hints) -> KerasSource:
    try:
        config, version = _from_archive(path) if zipfile.is_zipfile(path) else _from_hdf5(path)
        source = KerasSource(path, "keras", [path], json.loads(config), version)
        source.summary(Hints())
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise UnreadableModel(f"{path} is a damaged or truncated Keras file: {error}") from error
    return source


def _from_archive(path: Path) -> tuple[bytes, str]:
    with zipfile.ZipFile(path) as archive:
        if archive.getinfo("config.json").file_size > limits.MAX_TEXT_GRAPH_BYTES:
            raise ValueError("its configuration is too large")
        return archive.read("config.json"), json.loads(archive.read("metadata.json"))["keras_version"]


def _from_hdf5(path: Path) -> tuple[str, str]:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        if "model_config" not in file.attrs:
            raise UnreadableModel(
                f"{path} holds weights but no architecture; build the model in code, load them and save it whole",
                "FILE005",
            )
        version = file.attrs.get("keras_version", "unknown")
        return file.attrs["model_config"], version.decode() if isinstance(version, bytes) else str(version)
