"""What the GPU accelerator and TFLite Micro have in common: every size is fixed, and no tensor is int64."""

from dataclasses import replace

import numpy as np

from doctor_fixers.backends.tflite.backend import TFLiteBackend
from doctor_fixers.backends.tflite.builtins import int32, type_code
from doctor_fixers.onnx.build import Results, make, rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value


class FixedBackend(TFLiteBackend):
    takes_open_sizes = False

    def fed_as(self, value: Value) -> Value:
        return _narrowed(super().fed_as(value))


def without_int64(graph: Graph) -> Graph:
    """For a graph of builtins."""
    graph = rebuild(graph, _on_int32, list(map(_narrowed, graph.inputs)))
    return replace(graph, outputs=list(map(_narrowed, graph.outputs)))


def _narrowed(value: Value) -> Value:
    if value.dtype != np.int64:
        return value
    return Value(np.int32, value.shape, value.name) if value.const is None else int32(value)


def _on_int32(node: Node) -> Results:
    if all(value.dtype != np.int64 for value in (*node.operands, *node.outputs)):
        return None
    types = {key: type_code(np.dtype(np.int32)) for key in ("outputType", "outType") if key in node.attrs}
    inputs = [value and _narrowed(value) for value in node.inputs]
    if node.name == "CAST" and node[0].dtype == _narrowed(node.output).dtype:
        return node[0]
    return make(node.op, inputs, {**node.attrs, **types}, list(map(_narrowed, node.outputs)))
