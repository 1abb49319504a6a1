"""A Caffe or Darknet model as a list of layers, with the kinds, settings and names that OpenCV gives them."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from doctor.errors import UnreadableModel, unknown_name
from doctor.formats.source import Link, Source
from doctor.hints import Hints
from doctor.ports import Port
from doctor.results import Summary

UNKNOWN_LAYER, UNFIT_WEIGHTS = "FILE012", "FILE013"
CUT_ADVICE = "cut the model before it with --output, and do the rest in your own code"


class Blob(NamedTuple):
    """Weights that stay in the mapped file. `dtype` is in numpy's notation."""

    shape: tuple[int, ...]
    content: bytes | memoryview
    dtype: str = "<f4"


@dataclass
class Layer:
    """`inputs` and `outputs` name tensors, each written once. A setting may have several values."""

    name: str
    kind: str
    inputs: list[str]
    outputs: list[str]
    settings: dict[str, list[Any]] = field(default_factory=dict)
    blobs: list[Blob] = field(default_factory=list)

    def get(self, key: str, default: Any = None) -> Any:
        """A setting's value. Without a default, the setting is required."""
        if values := self.settings.get(key):
            return values[0]
        if default is None:
            raise self.fault(f"lacks the setting `{key}`")
        return default

    def all(self, key: str) -> list[Any]:
        return self.settings.get(key, [])

    def fault(self, what: str, rule: str = UNFIT_WEIGHTS) -> UnreadableModel:
        return UnreadableModel(f"the {self.kind} layer `{self.name}` {what}", rule)


class Ignored(NamedTuple):
    """Something that the model's own framework obeys, and OpenCV does not."""

    layer: str
    what: str


@dataclass
class LayeredSource(Source):
    """`path` is the file that the user named, and may be either of `weights` and `config`.

    `text` describes `layers` for OpenCV 4, and `edits` say how it differs from the user's text, if it does.
    The shapes of `inputs` are those that the text file declares.
    """

    weights: Path
    config: Path
    inputs: list[Port]
    layers: list[Layer]
    outputs: list[str]
    text: str
    edits: list[str] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)

    def summary(self, hints: Hints) -> Summary:
        outputs = tuple(Port(name, "float32") for name in self.outputs)
        kinds = Counter(layer.kind for layer in self.layers)
        return Summary(self.format, self.size, tuple(self.inputs), outputs, dict(kinds.most_common()))

    def links(self) -> list[Link]:
        makers = {tensor: layer.name for layer in self.layers for tensor in layer.outputs}
        return [
            Link(each.name, each.kind, [makers.get(name, name) for name in each.inputs], each.inputs)
            for each in self.layers
        ]


def unread_layers(layers: Sequence[Layer]) -> list[str]:
    """What OpenCV's getUnconnectedOutLayersNames gives: of each such layer, only the first tensor."""
    read = {name for layer in layers for name in layer.inputs}
    return [layer.outputs[0] for layer in layers if read.isdisjoint(layer.outputs)]


def needed_layers(layers: Sequence[Layer], outputs: Collection[str], cuts: Collection[str] = ()) -> list[Layer]:
    wanted, needed = set(outputs), []
    for layer in reversed(layers):
        if any(name in wanted and name not in cuts for name in layer.outputs):
            wanted.update(layer.inputs)
            needed.append(layer)
    return needed[::-1]


def resolve(name: str, tensors: Mapping[str, str]) -> str:
    """`tensors` maps each name that the user may give to the tensor that it stands for."""
    for spelling in (name, name.removesuffix(":0")):
        if spelling in tensors:
            return tensors[spelling]
    raise unknown_name("layer", name, tensors)
