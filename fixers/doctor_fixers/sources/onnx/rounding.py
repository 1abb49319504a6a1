"""Twins of a quantised or float16 graph, which round in other ways and are just as right."""

from dataclasses import replace

import numpy as np

from doctor_fixers.onnx.build import Results, inline, op, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.shaping import as_float
from doctor_fixers.onnx.types import in_float32

# The operators that round their first operand to eight bits.
_ROUNDING = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM")
# A quarter of a step for the largest value, which tips a few roundings in each layer. Any frequency scrambles.
_DITHER, _FREQUENCY = 0.001, 7919


def twin_of(graph: Graph) -> Graph | None:
    """With float16 computed in float32, and each value shifted by less than a step before it is rounded."""
    twin = rebuild(graph, _dithered)
    if any(value.dtype == np.float16 for node in graph.nodes for value in node.outputs):
        arguments = [as_float(value) if value.is_float else value for value in twin.inputs]
        twin = replace(twin, outputs=inline(twin, arguments, in_float32))
    return None if twin.nodes == graph.nodes else twin


def _dithered(node: Node) -> Results:
    if node.name not in _ROUNDING or node[0].const is not None or node[0].dtype != np.float32:
        return None
    return remake(node, [node[0] * (op.Sin(node[0] * _FREQUENCY) * _DITHER + 1), *node.inputs[1:]])


def rounded_values(graph: Graph) -> list[Value]:
    kinds = (np.int8, np.uint8, np.int16, np.uint16)
    return [value for node in graph.nodes for value in node.outputs if value.dtype in kinds and value.name]
