"""TensorFlow 1's eight-bit graphs, whose operators no other runtime has, computed in float."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, attr, const_array, data_inputs
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_ROUNDING = ("QuantizeV2", "Requantize", "QuantizeDownAndShrinkRange")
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
    **dict.fromkeys((*_ROUNDING, "Dequantize"), ("Identity", 1, ())),
}


def compute_in_float(network: Network) -> Iterator[Step]:
    graph = GraphIndex(network.proto)
    nodes = [node for node in network.proto.node if node.op in (*_FLOAT_TWINS, "QuantizedConcat")]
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
        if node.op in _ROUNDING:
            _round(network.proto, node, inputs, graph)
            continue
        kept = type(node)(attr={key: node.attr[key] for key in keys if key in node.attr}).attr
        become(node, op, inputs[:count], T="float32", **kept)
    if nodes:
        limit = "eight-bit weights are stored as float32, so the file is larger"
        yield Step(
            "compute-in-float",
            "computed eight-bit operators in float, rounded as before",
            tuple(n.name for n in nodes),
            limit,
        )


def _round(proto: Any, node: Any, inputs: list[str], graph: GraphIndex) -> None:
    """Keep the rounding to 256 levels: a model that was tuned with it is further off without."""
    numbers = itertools.count()

    def new(op: str, *operands: Any, **attrs: Any) -> str:
        names = [
            x
            if isinstance(x, str)
            else become_const(add_node(proto, f"{node.name}/c{next(numbers)}"), np.asarray(x)).name
            for x in operands
        ]
        return str(become(add_node(proto, f"{node.name}/{op}{next(numbers)}"), op, names, T="float32", **attrs).name)

    x, zero = inputs[0], np.float32(0)
    bounds = inputs[1:3] if node.op == "QuantizeV2" else inputs[3:5]
    if not bounds or getattr(graph.producer(bounds[0]), "op", "") == "RequantizationRange":
        flat = new("Reshape", x, np.array([-1], np.int32), Tshape="int32")
        bounds = [new(op, flat, np.zeros(1, np.int32), Tidx="int32") for op in ("Min", "Max")]
    low, high = new("Minimum", bounds[0], zero), new("Maximum", bounds[1], zero)
    step = new("Maximum", new("RealDiv", new("Sub", high, low), np.float32(255)), np.float32(1e-30))
    x, start = new("Minimum", new("Maximum", x, low), high), new("RealDiv", low, step)
    if node.op == "QuantizeV2" and attr(node, "mode").s == b"MIN_FIRST":
        levels = new("Round", new("RealDiv", x, step))
    else:
        levels = new("Add", new("Round", new("Sub", new("RealDiv", x, step), start)), new("Round", start))
    become(node, "Mul", [levels, step], T="float32")


def _dequantise(graph: GraphIndex, name: str, bounds: list[str], mode: bytes) -> None:
    node = graph.producer(name)
    if node is None or node.op != "Const" or not (graph.dtype(name) or "").startswith("q"):
        return
    codes, low, high = (const_array(graph.producer(other)) for other in (name, *bounds))
    if codes is not None and low is not None and high is not None:
        step = (high - low) / (2 ** (8 * codes.itemsize) - 1)
        start = np.round(low / step) * step if mode == b"MIN_FIRST" and step else low
        become_const(
            node, np.asarray(start + (codes.astype(np.float64) - np.iinfo(codes.dtype).min) * step, np.float32)
        )
