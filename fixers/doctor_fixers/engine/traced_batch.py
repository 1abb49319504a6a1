"""Keeps the batch free in a runtime that cannot compute sizes.

Lowerings need fixed shapes. So the search runs at a batch size that is a factor of no other size in the model, and
afterwards each multiple of it is known to be the batch's doing, and is opened again.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from doctor.formats.onnx_operators import BROADCASTING
from doctor_fixers.onnx.build import op, origin, remake
from doctor_fixers.onnx.graph import Graph, Node, Value, constant
from doctor_fixers.onnx.shaping import part, require

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23)
_BAKED = "the batch size is built into it"


def telling_batch(graph: Graph) -> int | None:
    """For a graph with fixed shapes."""
    values = [*graph.inputs, *(value for node in graph.all_nodes() for value in (*node.operands, *node.outputs))]
    sizes = {size for value in values for size in value.shape or () if size}
    return next((prime for prime in _PRIMES if all(size % prime for size in sizes)), None)


def reopened(graph: Graph, batch: int) -> Graph:
    """Declines if a node does more with the batch size than to carry it along."""
    new = {
        value: Value(value.dtype, tuple(None if size == batch else size for size in value.dims), value.name)
        for value in graph.inputs
    }
    for node in graph.nodes:
        require(not node.bodies, _BAKED)
        with origin(node.origin):
            results = _reopened(node, [value and new.get(value, value) for value in node.inputs], batch)
        new |= zip(node.outputs, results, strict=True)
    require(not any(value.const is not None and _batch_axes(value, batch) for value in graph.outputs), _BAKED)
    return replace(graph, inputs=[new[v] for v in graph.inputs], outputs=[new.get(v, v) for v in graph.outputs])


def _batch_axes(value: Value, batch: int) -> list[int]:
    return [axis for axis, size in enumerate(value.dims) if size and size % batch == 0]


def _reopened(node: Node, inputs: list[Any], batch: int) -> list[Value]:
    axes = _batch_axes(node.output, batch)
    if node.op in ("Reshape", "Expand") and axes:
        require(len(axes) == 1 and (node.op == "Reshape" or _batch_axes(node[0], batch)), _BAKED)
        dims = node.output.dims
        dims[axes[0]] = -1 if node.op == "Reshape" else 1
        return remake(node, [inputs[0], dims])
    if node.op == "Slice":
        require(not set(node[3].ints) & set(_batch_axes(node[0], batch)), _BAKED)
    if node.op == "Resize" and node.input(3):
        return remake(node, [inputs[0], None, np.float32(np.divide(node.output.dims, node[0].dims))])
    for place, value in enumerate(inputs):
        if value and value.const is not None and value.rank > 1 and _batch_axes(value, batch):
            inputs[place] = _for_any_batch(node, value.const, _batch_axes(value, batch)[0], inputs)
    return remake(node, inputs)


def _for_any_batch(node: Node, array: np.ndarray, axis: int, inputs: list[Any]) -> Value | None:
    """A constant with a row for each sample, such as a first state."""
    row = np.take(array, [0], axis)
    require((array == row).all(), _BAKED)
    if node.op in ("LSTM", "GRU", "RNN") and not row.any():
        return None
    if node.op == "Concat" and row.shape[:1] == (1,) and row.ndim == 2:
        column = part(next(value for value in inputs if value.const is None), 1, 0, 1)
        return op.Gemm(column, np.zeros_like(row.T), row[0], transB=1)
    require(node.op in BROADCASTING, _BAKED)
    return constant(row)
