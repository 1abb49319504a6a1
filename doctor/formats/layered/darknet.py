"""Reads a Darknet cfg and its weights. Each section becomes the layers that OpenCV makes of it, under its names."""

import contextlib
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from doctor.errors import UnreadableModel
from doctor.formats.layered import darknet_cfg, network
from doctor.formats.layered.darknet_cfg import Section
from doctor.formats.layered.network import Blob, Ignored, Layer, LayeredSource
from doctor.formats.layered.pairs import decoded, find_pair
from doctor.formats.sniff import mapped
from doctor.hints import Hints
from doctor.ports import Port

INPUT = "data"
_ACTIVATIONS = {
    "relu": "ReLU", "leaky": "ReLU", "swish": "Swish", "silu": "Swish", "mish": "Mish", "logistic": "Sigmoid",
    "tanh": "TanH",
}  # fmt: skip
_FLOAT_BYTES = 4
_AXIS_STRIDES = ("stride_x", "stride_y")
# Settings that OpenCV 4.14 never reads, each with the value at which that does no harm.
_IGNORED = {
    "convolutional": {"dilation": 1, "antialiasing": 0, "binary": 0, "xnor": 0},
    "maxpool": {"maxpool_depth": 0, "antialiasing": 0},
    "scale_channels": {"scale_wh": 0},
    "softmax": {"temperature": 1},
    "upsample": {"scale": 1},
}


@dataclass
class DarknetSource(LayeredSource):
    family = "darknet"


class _Result(NamedTuple):
    """A section's tensor, and its size for an input of the size in the cfg."""

    name: str
    channels: int
    height: int
    width: int


def read_darknet(path: Path, hints: Hints) -> DarknetSource:
    def fits(weights: Path, config: Path) -> bool:
        with contextlib.suppress(UnreadableModel):
            return bool(_read(path, weights, config, Hints()))
        return False

    return _read(path, *find_pair("darknet", path, hints.config, fits), hints)


def _read(path: Path, weights: Path, config: Path, hints: Hints) -> DarknetSource:
    text = decoded(config.read_bytes())
    head, *sections = darknet_cfg.parse(text, config)
    if head.kind not in ("net", "network") or not sections:
        raise UnreadableModel(f"{config} must start with [net], and have a layer after it")
    size = [head.whole(key, default, least=1) for key, default in (("channels", 3), ("height", 416), ("width", 416))]
    reader = _Reader(_Result(INPUT, *size), weights)
    edits, lines, asked = [], text.split("\n"), {name.removesuffix(":0") for name in hints.outputs}
    for section in sections:
        try:
            reader.read(section)
        except UnreadableModel as error:
            if error.rule != network.UNKNOWN_LAYER or not asked or not asked <= reader.names().keys():
                raise
            edits.append("cut it at the given outputs")
            del lines[section.line - 1 :]
            break
    else:
        reader.expect_end()
    if head.kind != "net":
        edits.append("spelt [network] as [net], the only form that OpenCV reads")
        lines[head.line - 1] = "[net]"
    names = reader.names()
    outputs = [network.resolve(name, names) for name in hints.outputs] or network.unread_layers(reader.layers)
    cuts = {
        network.resolve(name, names): shape for name, shape in {**dict.fromkeys(hints.pins), **hints.inputs}.items()
    }
    layers = network.needed_layers(reader.layers, outputs, cuts)
    shapes = {result.name: (1, *result[1:]) for result in reader.results} | {INPUT: (1, *size)}
    read = {name for layer in layers for name in layer.inputs}
    inputs = [
        Port(name, "float32", cuts.get(name) or shapes.get(name)) for name in {INPUT: None} | cuts if name in read
    ]
    outputs, text = list(dict.fromkeys(outputs)), "\n".join(lines)
    return DarknetSource(
        path, "darknet", [weights, config], weights, config, inputs, layers, outputs, text, edits, reader.ignored
    )


class _Reader:
    """Has a method for each kind of section. Layers are numbered as in OpenCV, which is not quite by section."""

    def __init__(self, picture: _Result, weights: Path) -> None:
        self.layers: list[Layer] = []
        self.results: list[_Result] = []
        self.ignored: list[Ignored] = []
        self._last = picture
        self._number = 0
        self._file = weights
        self._content = memoryview(mapped(weights))
        # From version 0.2 on, the count of pictures seen takes eight bytes, not four.
        major, minor = struct.unpack_from("<2I", self._content)
        self._position = 20 if major * 10 + minor >= 2 else 16

    def names(self) -> dict[str, str]:
        return {name: name for name in (INPUT, *(layer.name for layer in self.layers))}

    def read(self, section: Section) -> None:
        activation = section.settings.get("activation", "linear")
        if not (method := getattr(self, f"_section_{section.kind}", None)):
            raise _unknown(section, "is of a kind")
        if activation not in (*_ACTIVATIONS, "linear"):
            raise _unknown(section, f"has the activation `{activation}`, one")
        method(section)
        self._number += 1
        for key, harmless in _IGNORED.get(section.kind, {}).items():
            if section.number(key, harmless) != harmless:
                self.ignored.append(Ignored(self._last.name, f"`{key}` of [{section.kind}]"))
        if any(section.settings.get(key) not in (None, section.settings.get("stride")) for key in _AXIS_STRIDES):
            self.ignored.append(Ignored(self._last.name, "`stride_x` and `stride_y`"))
        if activation != "linear":
            self._add(activation, _ACTIVATIONS[activation], negative_slope=0.1 if activation == "leaky" else 0)
        if min(self._last[1:]) < 1:
            raise section.fault("leaves nothing of a picture of the size in [net]")
        self.results.append(self._last)

    def expect_end(self) -> None:
        if left := (len(self._content) - self._position) // _FLOAT_BYTES:
            last = next((layer for layer in reversed(self.layers) if layer.kind != "Region" and layer.blobs), None)
            raise (last or self.layers[-1]).fault(
                f"is the last with weights, and {self._file.name} has {left:,} more; the two files are not of one model"
            )

    def _add(self, stem: str, kind: str, inputs: list[str] | None = None, **settings: Any) -> Layer:
        name = f"{stem}_{self._number}"
        listed = {key: value if isinstance(value, list) else [value] for key, value in settings.items()}
        self.layers.append(layer := Layer(name, kind, inputs or [self._last.name], [name], listed))
        self._last = self._last._replace(name=name)
        return layer

    def _take(self, layer: Layer, *shape: int) -> Blob:
        start, self._position = self._position, self._position + _FLOAT_BYTES * math.prod(shape)
        if self._position > len(self._content):
            raise layer.fault(f"needs more weights than {self._file.name} has: it is cut short, or of another model")
        return Blob(shape, self._content[start : self._position])

    def _load(self, section: Section, layer: Layer, *shape: int) -> None:
        count = shape[0]
        bias = self._take(layer, count)
        if section.whole("batch_normalize", 0) != 1:
            layer.blobs = [self._take(layer, *shape), bias]
            return
        scale, mean, variance = (self._take(layer, count) for _ in range(3))
        layer.blobs = [self._take(layer, *shape)]
        self._add("bn", "BatchNorm", scale_bias=True, eps=1e-6).blobs = [mean, variance, scale, bias]

    def _earlier(self, section: Section, key: str) -> list[_Result]:
        indices = [int(number) for number in section.numbers(key)]
        if not all(-len(self.results) <= index < len(self.results) for index in indices):
            raise section.fault(f"has a `{key}` that names no earlier layer")
        return [self.results[index] for index in indices]

    def _resize(self, size: Callable[[int], int], channels: int | None = None) -> None:
        last = self._last
        self._last = _Result(last.name, channels or last.channels, size(last.height), size(last.width))

    def _section_convolutional(self, section: Section) -> None:
        size, filters = section.whole("size", least=1), section.whole("filters", least=1)
        stride, groups = section.whole("stride", 1, least=1), section.whole("groups", 1, least=1)
        pad = size // 2 if section.whole("pad", 0) else section.whole("padding", 0)
        if section.whole("flipped", 0):
            raise _unknown(section, "has `flipped` weights, a form")
        if self._last.channels % groups or filters % groups:
            raise section.fault(f"has {groups} groups, which do not divide its channels")
        layer = self._add("conv", "Convolution", num_output=filters, kernel_size=size, stride=stride, pad=pad)
        self._load(section, layer, filters, self._last.channels // groups, size, size)
        self._resize(lambda side: (side + 2 * pad - size) // stride + 1, filters)

    def _section_connected(self, section: Section) -> None:
        count = section.whole("output", 1, least=1)
        layer = self._add("fullyConnected", "InnerProduct", num_output=count)
        if section.whole("batch_normalize", 0):
            self.ignored.append(Ignored(layer.name, "that Darknet stores a [connected] layer's normalisation last"))
        self._load(section, layer, count, math.prod(self._last[1:]))
        self._resize(lambda side: 1, count)

    def _section_maxpool(self, section: Section) -> None:
        size, stride = section.whole("size", 2, least=1), section.whole("stride", 2, least=1)
        pad = section.whole("padding", size - 1)
        pads = [pad // 2] * 2 + [pad - pad // 2] * 2
        self._add("pool", "Pooling", kernel_size=size, stride=stride, pad=pads, ceil_mode=False)
        self._resize(lambda side: (side + pad - size) // stride + 1)

    def _section_avgpool(self, section: Section) -> None:
        self._add("avgpool", "Pooling", pool="AVE", global_pooling=True)
        self._resize(lambda side: 1)

    def _section_crop(self, section: Section) -> None:
        height, width = section.whole("crop_height", least=1), section.whole("crop_width", least=1)
        begin = [(self._last.height - height) // 2, (self._last.width - width) // 2]
        self._add("crop", "Window", begin=begin, size=[height, width])
        self._last = self._last._replace(height=height, width=width)
        if not section.whole("noadjust", 0):
            self._number += 1
            self._add("adjust_crop", "Power", scale=2, shift=-1)

    def _section_softmax(self, section: Section) -> None:
        if section.whole("groups", 1) != 1:
            raise _unknown(section, "has `groups`, a form")
        self._add("softmax", "Softmax")

    def _section_route(self, section: Section) -> None:
        sources, groups = self._earlier(section, "layers"), section.whole("groups", 1, least=1)
        names = [source.name for source in sources]
        self._last = sources[0]._replace(channels=sum(source.channels for source in sources) // groups)
        if groups > 1:
            for index, source in enumerate(sources):
                share = source.channels // groups
                start = share * section.whole("group_id", 0)
                names[index] = self._add("slice", "Channels", [source.name], start=start, count=share).name
                self._number += len(sources) > 1
        if len(sources) > 1:
            self._add("concat", "Concat", names)
        elif groups == 1:
            self._add("identity", "Identity", names)

    def _section_dropout(self, section: Section) -> None:
        self._add("identity", "Identity")

    _section_cost = _section_dropout

    def _section_reorg(self, section: Section) -> None:
        stride = section.whole("stride", 2, least=1)
        self._add("reorg", "Reorg", reorg_stride=stride)
        self._resize(lambda side: side // stride, self._last.channels * stride**2)

    def _section_shortcut(self, section: Section) -> None:
        if section.number("beta", 0) or section.settings.get("weights_type", "none") != "none":
            raise _unknown(section, "has weights or a `beta`, a form")
        inputs = [self._last.name, self._earlier(section, "from")[0].name]
        self._add("shortcut", "Shortcut", inputs, alpha=section.number("alpha", 1))

    def _section_scale_channels(self, section: Section) -> None:
        scales, self._last = self._last, self._earlier(section, "from")[0]
        self._add("scale_channels", "Scale", [self._last.name, scales.name])

    def _section_sam(self, section: Section) -> None:
        self._add("sam", "Eltwise", [self._last.name, self._earlier(section, "from")[0].name], operation="PROD")

    def _section_upsample(self, section: Section) -> None:
        stride = section.whole("stride", 1, least=1)
        self._add("upsample", "Resize", zoom_factor=stride, interpolation="nearest")
        self._resize(lambda side: side * stride)

    def _section_region(self, section: Section) -> None:
        if "tree" in section.settings or section.whole("coords", 4) != 4 or section.whole("softmax", 0) != 1:
            raise _unknown(section, "has a `tree`, other `coords` than 4 or no `softmax`, a form")
        settings = {"thresh": section.number("thresh", 0.001), "classfix": section.whole("classfix", 0, least=-1)}
        layer = self._decode(section, self._anchors(section), [], softmax=True, **settings)
        repeats = sum(other.name.startswith("detection_out") for other in self.layers)
        layer.name = layer.outputs[0] = f"detection_out_{repeats}" if repeats else "detection_out"
        self._last = self._last._replace(name=layer.name)

    def _section_yolo(self, section: Section) -> None:
        anchors, mask = self._anchors(section), [int(index) for index in section.numbers("mask")]
        if not all(0 <= index < len(anchors) for index in mask):
            raise section.fault("has a `mask` that names no anchor")
        defaults = {"thresh": 0.2, "nms_threshold": 0, "scale_x_y": 1, "new_coords": 0}
        settings = {key: section.number(key, default) for key, default in defaults.items()}
        self._decode(section, [anchors[index] for index in mask], [INPUT], **settings)

    def _anchors(self, section: Section) -> list[bytes]:
        sides = section.numbers("anchors")
        if len(sides) != 2 * section.whole("num", least=1):
            raise section.fault("needs two `anchors` numbers for each of `num`")
        return [struct.pack("<2f", *sides[start : start + 2]) for start in range(0, len(sides), 2)]

    def _decode(self, section: Section, anchors: list[bytes], picture: list[str], **settings: Any) -> Layer:
        classes = section.whole("classes", least=1)
        if (needed := len(anchors) * (5 + classes)) != self._last.channels:
            problem = f"needs {needed} filters before it for its {classes} classes, not {self._last.channels}"
            raise section.fault(problem, network.UNFIT_WEIGHTS)
        inputs = [self._add("permute", "Permute", order=[0, 2, 3, 1]).name, *picture]
        layer = self._add("yolo", "Region", inputs, classes=classes, **settings)
        layer.blobs = [Blob((len(anchors), 2), b"".join(anchors))]
        return layer


def _unknown(section: Section, what: str) -> UnreadableModel:
    return section.fault(f"{what} that OpenCV 4.14 does not read either; {network.CUT_ADVICE}", network.UNKNOWN_LAYER)
