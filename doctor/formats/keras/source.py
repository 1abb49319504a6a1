"""A Keras model as it was read: its architecture, and where its weights are."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from doctor.formats.keras.lambdas import formula_of, plain
from doctor.formats.keras.marshalled import NotUnderstood
from doctor.formats.source import Link, Source
from doctor.hints import Hints
from doctor.ports import Port
from doctor.results import Summary
from doctor.workers.keras_names import entries, refusal

Entry = dict[str, Any]


@dataclass
class KerasSource(Source):
    """`weights` is an HDF5 file, or a `.keras` archive. `backend` is what Keras ran on, if the file says."""

    family: ClassVar[str] = "keras"
    config: Entry
    weights: Path
    keras_version: str
    backend: str | None = None

    @property
    def generation(self) -> int:
        """Keras 0 is read as Keras 1."""
        return max(int(self.keras_version[0]), 1)

    def objects(self) -> Iterator[Entry]:
        """Every layer, initialiser and other serialised object, at any depth."""
        return entries(self.config)

    def stored_code(self) -> Iterator[tuple[str, str]]:
        """The layers that cannot be built from what the file says, and why."""
        for entry in self.objects():
            if reason := refusal(entry) or (entry["class_name"] == "Lambda" and _unread(entry["config"])):
                yield str(entry["config"].get("name")), reason

    def links(self) -> list[Link]:
        links: list[Link] = []
        layers = self.config["config"].get("layers", [])
        names = {layer["config"].get("name") for layer in layers}
        for layer in layers:
            # A Sequential's layers do not say what they read.
            sources = [link.name for link in links[-1:]]
            if "inbound_nodes" in layer:
                sources = [name for name in _layer_names(plain(layer["inbound_nodes"])) if name in names]
            links.append(Link(str(layer["config"].get("name")), layer["class_name"], sources))
        return links

    def summary(self, hints: Hints) -> Summary:
        settings = self.config["config"]
        layers = settings.get("layers", [])
        inputs = []
        for position, layer in enumerate(layers):
            own, is_input = layer["config"], layer["class_name"] == "InputLayer"
            if (shape := input_shape_of(layer)) and (is_input or not position):
                dtype = own.get("input_dtype") or own.get("dtype")
                name = own["name"] if is_input else f"{own['name']}_input"
                inputs.append(Port(name, dtype if isinstance(dtype, str) else "float32", tuple(shape)))
        ends = _layer_names(plain(settings.get("output_layers")))
        outputs = tuple(map(Port, ends or [layer["config"]["name"] for layer in layers[-1:]]))
        operators = dict(Counter(layer["class_name"] for layer in layers).most_common())
        return Summary(self.format, self.size, tuple(inputs), outputs, operators, {"Keras": self.keras_version})


def input_shape_of(layer: Entry) -> Any:
    return plain(layer["config"].get("batch_shape") or layer["config"].get("batch_input_shape"))


def _unread(settings: Entry) -> str | None:
    try:
        unknown = formula_of(settings).unknown
    except NotUnderstood as reason:
        return f"this Lambda holds Python code, which is never run, and {reason}"
    return f"this Lambda uses `{unknown[0]}`, which is not in the file" if unknown else None


def _layer_names(ends: Any) -> list[str]:
    if isinstance(ends, list | tuple) and ends and isinstance(ends[0], str):
        return [ends[0]]
    if isinstance(ends, dict):
        ends = [value for value in ends.values() if not isinstance(value, str)]
    return [name for end in ends for name in _layer_names(end)] if isinstance(ends, list | tuple) else []
