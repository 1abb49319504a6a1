"""What lies between a detector's picture and each suppression stage, read from the graph and its values."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, data_inputs, node_of, stored, tensor
from doctor.formats.tensorflow_protos import NodeDef
from doctor_fixers.onnx.shaping import require
from doctor_fixers.sources.tensorflow.convert.suppression_site import SuppressionSite
from doctor_fixers.sources.tensorflow.detection.scopes import Scope, Tracer, scopes
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_MOVES = ("Identity", "Reshape", "Squeeze", "ExpandDims", "Slice", "StridedSlice", "Tile", "StopGradient")
SCALINGS = ("RealDiv", "Mul")
_SCORING = ("Sigmoid", "Softmax", *SCALINGS)


@dataclass(frozen=True)
class Predictor:
    """The layers that give a stage its boxes and scores, with their shapes.

    `anchors` are those before any clipping. `variances` scale the offsets, in OpenCV's order (x, y, width, height).
    """

    boxes: dict[str, tuple[int, ...]]
    logits: dict[str, tuple[int, ...]]
    scoring: list[Any]
    anchors: np.ndarray
    are_anchors_clipped: bool
    variances: np.ndarray


def predictor_of(site: SuppressionSite, network: Network, trace: Tracer) -> Predictor:
    graph = GraphIndex(network.proto)
    decoded = _layers(graph, site.inputs["boxes"].name, [])
    decoder = next((scope for scope in scopes(network, "Decode") if decoded[0] in scope.outputs), None)
    require(decoder and len(decoder.inputs) == 2, "its boxes are not decoded as the Object Detection API does it")
    assert decoder
    offsets, anchors = sorted(
        decoder.inputs, key=lambda name: graph.nodes[node_of(_layers(graph, name, [])[0])].op != "BiasAdd"
    )
    scoring: list[Any] = []
    boxes, logits = _layers(graph, offsets, []), _layers(graph, site.inputs["scores"].name, scoring)
    before = {node.name for node in graph.upstream([anchors])}
    uncut = [
        name
        for scope in scopes(network, "ClipToWindow")
        if scope.outputs and node_of(scope.outputs[0]) in before
        for name in scope.inputs
    ]
    values = trace([*boxes, *logits, anchors, *uncut])
    whole = next((name for name in uncut if values[name].shape == values[anchors].shape), anchors)
    unit = np.resize(np.array([0, 0, 1, 1], np.float32), values[anchors].shape)
    top, left, bottom, right = trace(decoded, {offsets: np.ones_like(unit), anchors: unit})[decoded[0]][0]
    variances = [(left + right - 1) / 2, (top + bottom - 1) / 2, np.log(right - left), np.log(bottom - top)]
    sized, scored = ({name: values[name].shape for name in names} for names in (boxes, logits))
    rounded = np.round(variances, 6).astype(np.float32)
    return Predictor(sized, scored, scoring[::-1], values[whole], whole != anchors, rounded)


def _layers(graph: GraphIndex, name: str, scoring: list[Any]) -> list[str]:
    """The tensors whose values this one strings together. The nodes that turn them into scores join `scoring`."""
    node = graph.nodes[node_of(name)]
    while node.op in (*_MOVES, *_SCORING):
        scoring += [node] * (node.op in _SCORING)
        node = graph.nodes[node_of(name := node.input[0])]
    if node.op == "ConcatV2":
        return [layer for part in data_inputs(node)[:-1] for layer in _layers(graph, part, scoring)]
    return [tensor(name)]


def prepared_picture(graph: GraphIndex) -> tuple[str, Any]:
    """The resized and scaled picture that the first convolution reads, and the node that resized it."""
    first = next((node for node in graph.nodes.values() if node.op in ("Conv2D", "DepthwiseConv2dNative")), None)
    require(first is not None, "it has no convolution")
    assert first is not None
    name = first.input[0]
    while graph.nodes[node_of(name)].op == "Pad":
        name = graph.nodes[node_of(name)].input[0]
    before = graph.upstream([name])
    inside = [node for function in graph.functions_of(before).values() for node in function.node_def]
    return tensor(name), next((node for node in (*before, *inside) if node.op == "ResizeBilinear"), NodeDef())


def picture_edges(scope: Scope, trace: Tracer) -> tuple[str, str, np.ndarray]:
    """The one picture that enters a scope, the one that leaves it, and the latter's value."""
    values = trace([*scope.inputs, *scope.outputs])
    edges = [[name for name in side if values[name].ndim == 4] for side in (scope.inputs, scope.outputs)]
    require(all(len(side) == 1 for side in edges), f"`{scope.name}` does not turn one picture into another")
    return edges[0][0], edges[1][0], values[edges[1][0]]


def after_reshapes(graph: GraphIndex, node: Any) -> str:
    """The tensor at the end of the reshapes that follow a node."""
    readers = [reader for reader in graph.readers.get(node.name, ()) if reader.op != "Shape"]
    is_move = len(readers) == 1 and readers[0].op in ("Reshape", "Identity")
    return after_reshapes(graph, readers[0]) if is_move else tensor(node.name)


def factor_of(node: Any, graph: GraphIndex) -> np.ndarray:
    value = stored(graph, node.input[1])
    require(value is not None and value.size == 1, "its scores are scaled by something that is not a constant")
    return np.asarray(value) ** (1 if node.op == "Mul" else -1)
