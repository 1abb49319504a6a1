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

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 53, 101, 211)
# For the inputs of one traced batch.
_FEW_VALUES, _MOST_VALUES = 2**14, 2**21
_WITH_WEIGHTS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Gather")


def telling_batch(graph: Graph, sample_size: int) -> int | None:
    """For a graph with fixed shapes. Lowerings bring sizes of their own, which a large prime divides least often."""
    values = [*graph.inputs, *(value for node in graph.all_nodes() for value in (*node.operands, *node.outputs))]
    sizes = {size for value in values for size in value.shape or () if size}
    primes = [p for p in _PRIMES if p * sample_size <= _MOST_VALUES and all(size % p for size in sizes)]
    return max((prime for prime in primes if prime * sample_size <= _FEW_VALUES), default=min(primes, default=None))


def reopened(graph: Graph, batch: int, declares_fixed: bool) -> Graph:
    """Declines if a node does more with the batch size than to carry it along.

    `declares_fixed` is for an importer that mangles reshapes when it sees an open size, and takes any batch anyway.
    """
    new = {
        value: Value(value.dtype, tuple(None if size == batch else size for size in value.dims), value.name)
        for value in graph.inputs
    }
    for node in graph.nodes:
        require(not node.bodies, _baked(node))
        with origin(node.origin):
            results = _reopened(node, [value and new.get(value, value) for value in node.inputs], batch)
        new |= zip(node.outputs, results, strict=True)
    require(
        not any(value.const is not None and _batch_axes(value, batch) for value in graph.outputs),
        "an output is a constant",
    )
    for value in graph.inputs if declares_fixed else ():
        new[value].shape = tuple(size or 1 for size in new[value].shape or ())
    return replace(graph, inputs=[new[v] for v in graph.inputs], outputs=[new.get(v, v) for v in graph.outputs])


def _baked(node: Node) -> str:
    return f"the batch size is built into {node}"


def _batch_axes(value: Value, batch: int) -> list[int]:
    return [axis for axis, size in enumerate(value.dims) if size and size % batch == 0]


def _reopened(node: Node, inputs: list[Any], batch: int) -> list[Value]:
    axes = _batch_axes(node.output, batch)
    if node.op in ("Reshape", "Expand") and axes:
        require(len(axes) == 1 and (node.op == "Reshape" or _batch_axes(node[0], batch)), _baked(node))
        dims = node.output.dims
        dims[axes[0]] = -1 if node.op == "Reshape" else 1
        return remake(node, [inputs[0], dims])
    if node.op == "Slice":
        ends = dict(zip(node[3].ints, node[2].ints, strict=True))
        require(all(0 <= ends.get(a, 0) <= node[0].dims[a] // batch for a in _batch_axes(node[0], batch)), _baked(node))
    if node.op == "Resize" and node.input(3):
        return remake(node, [inputs[0], None, np.float32(np.divide(node.output.dims, node[0].dims))])
    for place, value in enumerate(inputs if node.op not in _WITH_WEIGHTS else ()):
        if value and value.const is not None and value.rank > 1 and _batch_axes(value, batch):
            inputs[place] = _for_any_batch(node, value.const, _batch_axes(value, batch)[0], inputs)
    return remake(node, inputs)


def _for_any_batch(node: Node, array: np.ndarray, axis: int, inputs: list[Any]) -> Value | None:
    """A constant with a row for each sample, such as a first state."""
    row = np.take(array, [0], axis)
    require((array == row).all(), _baked(node))
    if node.op in ("LSTM", "GRU", "RNN") and not row.any():
        return None
    if node.op == "Concat" and row.shape[:1] == (1,) and row.ndim == 2:
        column = part(next(value for value in inputs if value.const is None), 1, 0, 1)
        return op.Gemm(column, np.zeros_like(row.T), row[0], transB=1)
    require(node.op in BROADCASTING, _baked(node))
    return constant(row)
