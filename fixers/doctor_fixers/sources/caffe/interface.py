"""Which sizes of a layered model's inputs are free. Its text gives one size, and most models take others too."""

import math
from collections.abc import Mapping

import numpy as np

from doctor.errors import UnreadableModel, UsageError
from doctor.formats.layered.network import LayeredSource
from doctor.hints import Hints
from doctor.ports import Dims, Port
from doctor_fixers.onnx.graph import Decline, Graph, Node
from doctor_fixers.sources.caffe.network import build

_BATCH, _SIDES = (0,), (2, 3)
# A multiple of every usual stride, so that branches still meet.
_GROWTH = 64
# For a model whose text does not give the size, the likeliest first.
_USUAL_SIDES = (224, 227, 28, 32, 256, 299, 300, 48, 24, 12, 64, 96, 112, 128, 20, 40, 60, 80, 100, 160, 192, 320, 512)


class Interface:
    """`shapes` are the sizes that the model was made for, or that the user chose."""

    def __init__(self, source: LayeredSource, hints: Hints, pins: Mapping[str, np.ndarray]) -> None:
        self._source, self._pins = source, pins
        asked = {name.removesuffix(":0"): shape for name, shape in hints.inputs.items() if shape}
        stated = {p.name: asked.get(p.name) or self._stated(p) for p in source.inputs if p.name not in pins}
        self.shapes, self._example = self._completed(stated)
        self.open_shapes: dict[str, Dims] = dict(self.shapes)
        self._open_graph = self._example
        for axes in (_SIDES, _BATCH):
            self._open(axes)

    @property
    def inputs(self) -> list[Port]:
        """Where the batch is free, the example is one picture: Caffe's own texts ask for ten."""
        return [
            Port(name, "float32", shape, example=(shape[0] or 1, *self.shapes[name][1:]))
            for name, shape in self.open_shapes.items()
        ]

    @property
    def outputs(self) -> list[Port]:
        graph = self._open_graph
        return [Port(name, "float32", value.shape) for name, value in zip(graph.names, graph.outputs, strict=True)]

    def build(self, shapes: Mapping[str, Dims]) -> Graph:
        return build(self._source, shapes, self._pins)

    def why_no_reference(self, shapes: Mapping[str, tuple[int, ...]]) -> str | None:
        """Where OpenCV 4.14 gives a result, and the result is not to be trusted."""
        is_smaller = any(np.less(shape[2:], self.shapes[name][2:]).any() for name, shape in shapes.items())
        try:
            graph = self.build(shapes) if is_smaller else self._example
        except (UnreadableModel, Decline) as reason:
            return str(reason)
        if node := next(filter(_is_misread, graph.nodes), None):
            return f"OpenCV 4.14 reads past the edge of a {node[0]!r} in the depthwise convolution `{node.origin}`"
        return None

    def _stated(self, port: Port) -> Dims:
        """What the text leaves out, as far as the first weights that the input meets can tell it."""
        shape, reached = port.shape, {port.name}
        if shape and None not in shape[1:]:
            return (shape[0] or 1, *shape[1:])
        for layer in self._source.layers:
            if reached.isdisjoint(layer.inputs):
                continue
            reached.update(layer.outputs)
            if layer.kind == "Convolution":
                kernels = layer.blobs[0].shape
                sides = shape[2:] if shape else [None] * (len(kernels) - 2)
                return (1, kernels[1] * layer.get("group", 1), *sides)
            if layer.kind == "InnerProduct":
                known = [size for size in (shape or ())[2:] if size]
                return (1, layer.blobs[0].shape[-1] // math.prod(known), *known)
        raise _needs_shape(port.name)

    def _completed(self, stated: Mapping[str, Dims]) -> tuple[dict[str, tuple[int, ...]], Graph]:
        unknown = [name for name, shape in stated.items() if None in shape]
        for side in _USUAL_SIDES:
            shapes = {name: tuple(size or side for size in shape) for name, shape in stated.items()}
            try:
                return shapes, self.build(shapes)
            except UnreadableModel:
                if not unknown:
                    raise
        raise _needs_shape(unknown[0])

    def _open(self, axes: tuple[int, ...]) -> None:
        """Frees these axes if the model takes another size there, and its graph can do without knowing it."""
        opened = _changed(self.open_shapes, axes, None)
        try:
            larger = self.build(_changed(self.shapes, axes, 1 if axes == _BATCH else _GROWTH))
            graph = self.build(opened)
        except UnreadableModel, Decline:
            return
        # A Reshape with a batch of 1 in it would run the pictures together. DetectionOutput numbers them.
        numbered = {layer.name for layer in self._source.layers if layer.kind == "DetectionOutput"}
        runs_together = any(
            after.dims[0] == before.dims[0] and name not in numbered
            for name, before, after in zip(larger.names, self._example.outputs, larger.outputs, strict=True)
        )
        if not (axes == _BATCH and runs_together):
            self.open_shapes, self._open_graph = opened, graph


def _is_misread(node: Node) -> bool:
    """Its kernel for a 3x3 depthwise convolution with a pad of 1 needs two rows, two columns and no dilation."""
    if node.op != "Conv" or node[1].dims != [node[0].dim(1), 1, 3, 3] or node.attr("group") == 1:
        return False
    return max(node.attr("pads")) == 1 and (1 in node[0].dims[2:] or max(node.attr("dilations")) > 1)


def _changed(shapes: Mapping[str, Dims], axes: tuple[int, ...], growth: int | None) -> dict[str, Dims]:
    """With these axes larger, or open if `growth` is None. Only pictures have sides."""
    changed = {name: list(shape) for name, shape in shapes.items()}
    for shape in changed.values():
        for axis in axes if len(shape) == 4 or axes == _BATCH else ():
            shape[axis] = growth and (shape[axis] or 0) + growth
    return {name: tuple(shape) for name, shape in changed.items()}


def _needs_shape(name: str) -> UsageError:
    return UsageError(f"the text file does not give the shape of `{name}`; give it, as in --input {name}=1x3x224x224")
