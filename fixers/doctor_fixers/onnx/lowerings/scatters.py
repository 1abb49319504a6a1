"""The scatter family, as products with one-hot matrices."""

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.lowerings.gathers import element_positions, slice_positions
from doctor_fixers.onnx.shaping import affordable, full, one_hot, require, reshape, unless_finite

_LARGEST = float(np.finfo(np.float32).max)


@lowering("ScatterElements", "ScatterND", stage=Stage.GENERIC, limit=lambda node: unless_finite(node[0], node[2]))
def scatter_by_product(node: Node) -> Results:
    """A scatter as a product with a one-hot matrix."""
    require(node[0].dtype == np.float32)
    if node.op == "ScatterND":
        positions, count = slice_positions(node[0], node[1])
    else:
        positions, count = element_positions(node[0], node[1], node.attr("axis")), node[0].size
    base, updates = reshape(node[0], [count, -1]), reshape(node[2], [positions.size, -1])
    hits, reduction = op.Transpose(one_hot(positions, count)), node.attr("reduction")
    if reduction == "add":
        return reshape(base + hits @ updates, node[0].dims)
    if reduction == "mean":
        return reshape((base + hits @ updates) / (op.ReduceSum(hits, [1]) + 1), node[0].dims)
    if reduction == "none":
        # ONNX forbids repeated positions here; where a model has them all the same, their mean is taken.
        times = op.ReduceSum(hits, [1])
        return reshape(base * op.Relu(1 - times) + hits @ updates / op.Max(times, 1), node[0].dims)
    affordable(count, updates.size)
    name, neutral = {"mul": ("Mul", 1), "max": ("Max", -_LARGEST), "min": ("Min", _LARGEST)}[reduction]
    mask = reshape(hits, [*hits.dims, 1])
    spread = mask * reshape(updates, [1, *updates.dims]) + (1 - mask) * neutral
    reduced = make("ReduceProd" if name == "Mul" else f"Reduce{name}", [spread, [1]], {"keepdims": 0})[0]
    return reshape(make(name, [base, reduced])[0], node[0].dims)


@lowering("MaxUnpool", ignores=["kernel_shape", "pads", "strides"])
def unpool_by_scatter(node: Node) -> Results:
    """MaxUnpool as a scatter into zeros."""
    dims = [*node[0].dims[:2], *(node[2].ints[2:] if node.input(2) else node.output.dims[2:])]
    zeros = full([int(np.prod(dims))], 0, node[0].dtype)
    return reshape(op.ScatterElements(zeros, reshape(node[1], [-1]), reshape(node[0], [-1])), dims)
