"""TensorFlow 1's eight-bit graphs, whose operators no other runtime has, computed in float."""

from collections.abc import Iterator

import numpy as np

from doctor.candidate import Step
from doctor.graphdef.graph import Graph, attr, const_array, data_inputs
from doctor_fixers.tensorflow.edit import become, become_const
from doctor_fixers.tensorflow.interface import Piece

# The float operator, its number of data operands, and the attributes that it keeps.
_FLOAT_TWINS = {
    "QuantizedConv2D": ("Conv2D", 2, ("strides", "padding", "dilations")),
    "QuantizedMatMul": ("MatMul", 2, ("transpose_a", "transpose_b")),
    "QuantizedMaxPool": ("MaxPool", 1, ("ksize", "strides", "padding")),
    "QuantizedAvgPool": ("AvgPool", 1, ("ksize", "strides", "padding")),
    "QuantizedResizeBilinear": ("ResizeBilinear", 2, ("align_corners", "half_pixel_centers")),
    "QuantizedReshape": ("Reshape", 2, ("Tshape",)),
    **{f"Quantized{name}": (name, 2, ()) for name in ("BiasAdd", "Add", "Mul")},
    **{f"Quantized{name}": (name, 1, ()) for name in ("Relu", "Relu6")},
    **dict.fromkeys(("QuantizeV2", "Requantize", "QuantizeDownAndShrinkRange", "Dequantize"), ("Identity", 1, ())),
}


def compute_in_float(piece: Piece) -> Iterator[Step]:
    graph = Graph(piece.proto)
    nodes = [node for node in piece.proto.node if node.op in (*_FLOAT_TWINS, "QuantizedConcat")]
    for node in nodes:
        inputs = data_inputs(node)
        if node.op == "QuantizedConcat":
            count = type(node.attr["N"])(i=node.attr["N"].i)
            become(node, "Concat", inputs[: 1 + count.i], T="float32", N=count)
            continue
        op, count, keys = _FLOAT_TWINS[node.op]
        tensors = 1 if op in ("Reshape", "ResizeBilinear") else count
        for position, name in enumerate(inputs[:tensors]):
            _dequantise(graph, name, inputs[count + 2 * position :][:2], attr(node, "mode").s or b"MIN_FIRST")
        kept = type(node)(attr={key: node.attr[key] for key in keys if key in node.attr}).attr
        become(node, op, inputs[:count], T="float32", **kept)
    if nodes:
        limit = "eight-bit activations are computed in float32, so results differ by the rounding that is gone"
        yield Step("compute-in-float", "replaced eight-bit operators with float ones", tuple(node.name for node in nodes), limit)


def _dequantise(graph: Graph, name: str, bounds: list[str], mode: bytes) -> None:
    node = graph.producer(name)
    if node is None or node.op != "Const" or not (graph.dtype(name) or "").startswith("q"):
        return
    codes, low, high = (const_array(graph.producer(other)) for other in (name, *bounds))
    if codes is not None and low is not None and high is not None:
        step = (high - low) / (2 ** (8 * codes.itemsize) - 1)
        start = np.round(low / step) * step if mode == b"MIN_FIRST" and step else low
        become_const(node, np.float32(start + (codes.astype(np.float64) - np.iinfo(codes.dtype).min) * step))
