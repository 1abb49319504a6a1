"""Reads a prototxt and its caffemodel."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doctor.errors import UnreadableModel
from doctor.formats.layered import caffe_text, network, prototxt
from doctor.formats.layered.caffe_text import kind_of, name_of
from doctor.formats.layered.caffemodel import read_weights
from doctor.formats.layered.network import Blob, Ignored, Layer, LayeredSource
from doctor.formats.layered.pairs import decoded, find_pair
from doctor.formats.layered.prototxt import Message
from doctor.hints import Hints
from doctor.ports import Port

CONVOLUTIONS = ("Convolution", "ConvolutionDepthwise", "Deconvolution")
# The kinds that OpenCV 4.14 takes in a prototxt, but for those that only its ONNX importer has a use for.
KINDS = frozenset((
    *CONVOLUTIONS, "AbsVal", "Accum", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Axpy", "BNLL", "BatchNorm",
    "Ceil", "Celu", "ChannelsPReLU", "Concat", "Const", "Correlation", "Cos", "Cosh", "Crop", "CropAndResize",
    "DataAugmentation", "DetectionOutput", "Dropout", "ELU", "Eltwise", "Erf", "Exp", "Flatten", "Floor", "FlowWarp",
    "Gelu", "GeluApproximation", "HardSigmoid", "HardSwish", "Identity", "InnerProduct", "Interp", "LRN", "Log", "MVN",
    "MaxUnpool", "Mish", "Normalize", "NormalizeBBox", "PReLU", "PSROIPooling", "Permute", "Pooling", "Power",
    "PriorBox", "PriorBoxClustered", "Proposal", "ROIPooling", "ReLU", "ReLU6", "Reciprocal", "Reorg",
    "Resample", "Reshape", "Resize", "Round", "Scale", "Selu", "Shift", "Shrink", "ShuffleChannel", "Sigmoid", "Sign",
    "Silence", "Sin", "Sinh", "Slice", "SoftMax", "Softmax", "Softplus", "Softsign", "Split", "Sqrt", "Swish", "Tan",
    "TanH", "ThresholdedRelu",
))  # fmt: skip
_WEIGHTED = (*CONVOLUTIONS, "InnerProduct", "BatchNorm", "PReLU", "ChannelsPReLU", "Const")
# Settings that OpenCV 4.14 never reads, each with the value at which that does no harm.
_IGNORED: dict[str, dict[str, Any]] = {
    "Concat": {"concat_dim": 1},
    "DetectionOutput": {"eta": 1},
    "InnerProduct": {"transpose": False},
    "Interp": {"pad_beg": 0, "pad_end": 0, "shrink_factor": 1},
    "LRN": {"k": 1},
    "Log": {"base": -1, "scale": 1, "shift": 0},
    "PriorBox": {"img_size": 0, "img_h": 0, "img_w": 0},
    "Slice": {"slice_dim": 1},
}

Weights = dict[str, list[list[Blob]]]


@dataclass
class CaffeSource(LayeredSource):
    family = "caffe"


def read_caffe(path: Path, hints: Hints) -> CaffeSource:
    def fits(weights: Path, config: Path) -> bool:
        try:
            return bool(_read(path, weights, config, hints))
        except UnreadableModel as error:
            return error.rule == network.UNKNOWN_LAYER

    return _read(path, *find_pair("caffe", path, hints.config, fits), hints)


def _read(path: Path, weights: Path, config: Path, hints: Hints) -> CaffeSource:
    text = decoded(config.read_bytes())
    try:
        messages, shapes, edits = _for_opencv(prototxt.parse(text))
    except ValueError as error:
        raise UnreadableModel(f"{config} cannot be read as a prototxt: {error}") from None
    wiring = _Wiring(list(shapes), read_weights(weights))
    for message in messages:
        wiring.add(message)
    names = wiring.blobs | {name: name for layer in wiring.layers for name in layer.outputs}
    names |= {name: name for name in shapes}
    outputs = [network.resolve(name, names) for name in hints.outputs] or network.unread_layers(wiring.layers)
    cuts = {
        network.resolve(name, names): shape for name, shape in {**dict.fromkeys(hints.pins), **hints.inputs}.items()
    }
    layers = network.needed_layers(wiring.layers, outputs, cuts)
    if not layers:
        raise UnreadableModel(f"{config} has no layer that computes an output")
    for layer in layers:
        _check(layer, weights)
    inner = {name: list(shape) if shape else None for name, shape in cuts.items() if name not in shapes}
    read = {name for layer in layers for name in layer.inputs}
    inputs = {name: shape for name, shape in (shapes | inner).items() if name in read}
    if len(layers) < len(wiring.layers):
        edits.append("cut it at the given inputs and outputs")
    if edits:
        text = caffe_text.text_of(inputs, list(wiring.messages_of(layers)))
    ports = [_port(name, shape, config) for name, shape in inputs.items()]
    ignored = [each for layer in layers for each in _ignored(layer)]
    outputs = list(dict.fromkeys(outputs))
    return CaffeSource(path, "caffe", [weights, config], weights, config, ports, layers, outputs, text, edits, ignored)


def _for_opencv(net: Message) -> tuple[list[Message], dict[str, Any], list[str]]:
    """The layers, the inputs' shapes, and what had to change."""
    layers, edits = caffe_text.layers_of(net), []
    shapes = caffe_text.declared_inputs(net, layers)
    if caffe_text.is_for_training(layers):
        layers, loaded = caffe_text.for_inference(layers)
        shapes |= loaded
        edits.append("kept only the layers for inference")
        if loaded:
            edits.append("made the loader an input, so that its mean, scale and crop are left to the caller")
    completed = [caffe_text.in_opencv_terms(caffe_text.with_defaults(layer)) for layer in layers]
    if completed != layers:
        edits.append("put some settings in the only form that OpenCV reads")
    return [layer for layer in completed if kind_of(layer) != "Input"], shapes, edits


def _port(name: str, shape: list[Any] | None, config: Path) -> Port:
    if any(size is not None and not isinstance(size, int) for size in shape or ()):
        raise UnreadableModel(f"{config} gives the input `{name}` a size that is no whole number")
    return Port(name, "float32", tuple(size if size and size > 0 else None for size in shape) if shape else None)


class _Wiring:
    """Caffe's layers may write over a blob. Here each writes tensors of its own, named as OpenCV names the layer."""

    def __init__(self, inputs: list[str], weights: Weights) -> None:
        self.layers: list[Layer] = []
        self.blobs = {name: name for name in inputs}
        self._taken = set(inputs)
        self._weights = weights
        self._counts: Counter[str] = Counter()
        self._messages: dict[str, Message] = {}

    def add(self, message: Message) -> None:
        name, kind, bottoms, tops = name_of(message), kind_of(message), message.names("bottom"), message.names("top")
        stored = self._weights.get(name)
        blobs = stored.pop(0) if stored else []
        repeats = self._counts[name]
        self._counts[name] += 1
        if missing := [bottom for bottom in bottoms if bottom not in self.blobs]:
            raise UnreadableModel(f"the layer `{name}` reads `{missing[0]}`, which no input or earlier layer gives")
        if kind == "Convolution" and len(bottoms) == len(tops):
            # OpenCV makes one layer for each pair, and names it after the blob that it writes.
            for bottom, top in zip(bottoms, tops, strict=True):
                self._add(top, message, [bottom], [top], blobs)
        else:
            self._add(f"{name}_{repeats}" if repeats else name, message, bottoms, tops, blobs)

    def _add(self, name: str, message: Message, bottoms: list[str], tops: list[str], blobs: list[Blob]) -> None:
        first = name
        while not first or first in self._taken:
            first += "_"
        outputs = [first, *(f"{first}.{index}" for index in range(1, len(tops)))]
        inputs = [self.blobs[bottom] for bottom in bottoms]
        self.layers.append(Layer(first, kind_of(message), inputs, outputs, _settings(message), blobs))
        self.blobs.update(zip(tops, outputs, strict=False))
        self._taken.update(outputs)
        self._messages[first] = message

    def messages_of(self, layers: list[Layer]) -> Iterator[Message]:
        """These layers as text, with each blob named after its tensor so that any of them can be an input."""
        for layer in layers:
            message = self._messages[layer.name].replacing("bottom", *map(prototxt.quoted, layer.inputs))
            yield message.replacing("top", *map(prototxt.quoted, layer.outputs))


def _settings(message: Message, is_inner: bool = False) -> dict[str, list[Any]]:
    """As in OpenCV, it does not matter in which `_param` message a setting stands."""
    settings: dict[str, list[Any]] = {}
    for key, value in message.fields:
        if isinstance(value, str):
            if is_inner:
                settings.setdefault(key, []).append(prototxt.value_of(value))
        elif (is_inner or key.endswith("_param")) and key != "transform_param" and not key.endswith("filler"):
            settings |= _settings(value, is_inner=True)
    return settings


def _check(layer: Layer, weights: Path) -> None:
    """What can be told without the shapes of the tensors."""
    if layer.kind not in KINDS:
        unknown = f"is of a kind that OpenCV 4.14 does not read either; {network.CUT_ADVICE}"
        raise layer.fault(unknown, network.UNKNOWN_LAYER)
    needs_weights = layer.kind in _WEIGHTED or (layer.kind in ("Scale", "Shift") and len(layer.inputs) == 1)
    if needs_weights and not layer.blobs:
        advice = "either the files are of two models, or your code supplies them: then cut before it with --output"
        raise layer.fault(f"has no weights in {weights.name}; {advice}")
    if layer.kind in (*CONVOLUTIONS, "InnerProduct"):
        count, shape = layer.get("num_output"), layer.blobs[0].shape
        if not isinstance(count, int) or count < 1:
            raise layer.fault(f"has num_output {count}")
        if layer.kind == "InnerProduct":
            fits = shape[-2:-1] == (count,) or (layer.get("transpose", False) and shape[-1:] == (count,))
        elif layer.kind == "Deconvolution":
            fits = len(shape) > 2 and shape[1] > 0 and count % shape[1] == 0
        else:
            fits = len(shape) > 2 and shape[0] == count
        if not fits or any(math.prod(bias.shape) != count for bias in layer.blobs[1:]):
            raise layer.fault(f"has {count} outputs, and its weights in {weights.name} have the shape {list(shape)}")


def _ignored(layer: Layer) -> Iterator[Ignored]:
    if layer.kind == "Axpy":
        yield Ignored(layer.name, "the order of Axpy's second and third inputs")
    for key, harmless in _IGNORED.get(layer.kind, {}).items():
        if layer.get(key, harmless) != harmless:
            yield Ignored(layer.name, f"`{key}` of {layer.kind}")
