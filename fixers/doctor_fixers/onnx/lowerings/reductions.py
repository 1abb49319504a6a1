"""Reductions: to the basic ones, to rows of a matrix, and at last to products and pairwise operators."""

import math

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import REDUCTIONS, affordable, along, part, per_channel, require, reshape

# The shape of the node's output already says what these do.
_IN_THE_SHAPE = ["keepdims", "noop_with_empty_axes"]


def _axes(node: Node) -> list[int]:
    given = node[1].ints if node.input(1) else []
    return sorted(
        axis % node[0].rank for axis in given or ([] if node.attr("noop_with_empty_axes") else range(node[0].rank))
    )


def _rows(node: Node) -> Value:
    source, axes = node[0], _axes(node)
    moved = (
        op.Transpose(source, perm=[axis for axis in range(source.rank) if axis not in axes] + axes)
        if source.rank
        else source
    )
    return reshape(moved, [node.output.size, math.prod(source.dims[axis] for axis in axes)])


@lowering("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
def reduce_by_sum(node: Node) -> Results:
    """A reduction from ReduceSum."""
    x = node[0]

    def total(value: Value) -> Value:
        return op.ReduceSum(value, node.input(1), **node.attrs)

    if node.op == "ReduceLogSumExp":
        require(x.dtype in (np.float16, np.float32, np.float64))
        # A row that is masked throughout has the peak -inf, and -inf - -inf is NaN.
        largest = np.finfo(x.dtype).max
        peak = op.Clip(op.ReduceMax(x, node.input(1), **{**node.attrs, "keepdims": 1}), -largest, largest)
        return op.Log(total(op.Exp(x - peak))) + total(peak)
    if node.op == "ReduceLogSum":
        return op.Log(total(x))
    summed = total(op.Abs(x) if node.op == "ReduceL1" else x * x)
    return op.Sqrt(summed) if node.op == "ReduceL2" else summed


@lowering(*REDUCTIONS, ignores=_IN_THE_SHAPE)
def reduce_rows(node: Node) -> Results:
    """A reduction over the rows of a matrix."""
    rows = _rows(node)
    if rows.dims[1] == 1 and node.op in ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum", "ReduceProd"):
        return reshape(node[0], node.output.dims)
    require((node[0].rank, _axes(node), node.attr("keepdims")) != (2, [1], 1))
    return reshape(make(node.op, [rows, [1]])[0], node.output.dims)


@lowering("ReduceSum", "ReduceMean", stage=Stage.GENERIC, ignores=_IN_THE_SHAPE)
def sum_by_product(node: Node) -> Results:
    """A sum as a product with a column of ones."""
    require(node[0].is_float)
    rows = _rows(node)
    weights = np.full((rows.dims[1], 1), 1 / rows.dims[1] if node.op == "ReduceMean" else 1)
    return reshape(rows @ weights, node.output.dims)


@lowering("ReduceMax", "ReduceMin", "ReduceProd", stage=Stage.GENERIC, ignores=_IN_THE_SHAPE)
def reduce_by_halving(node: Node) -> Results:
    """A reduction by combining halves."""
    name, rows = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul"}[node.op], _rows(node)
    while (length := rows.dims[1]) > 1:
        half = length // 2
        combined = make(name, [part(rows, 1, 0, half), part(rows, 1, half, 2 * half)])[0]
        rows = op.Concat(combined, part(rows, 1, 2 * half, length), axis=1)
    return reshape(rows, node.output.dims)


@lowering("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def global_pool(node: Node) -> Results:
    """A global pool as a reduction."""
    axes = list(range(2, node[0].rank))
    if node.op == "GlobalLpPool":
        return op.Pow(op.ReduceSum(op.Pow(op.Abs(node[0]), float(node.attr("p"))), axes), 1 / node.attr("p"))
    return op.ReduceMax(node[0], axes) if node.op == "GlobalMaxPool" else op.ReduceMean(node[0], axes)


@lowering("CumSum")
def running_sum_by_product(node: Node) -> Results:
    """CumSum as a product with a triangle of ones."""
    axis = node[1].ints[0]
    length = node[0].dim(axis)
    affordable(length, length)
    require(node[0].is_float)
    triangle = np.triu(np.ones((length, length), np.float32), node.attr("exclusive"))
    return along(node[0], axis, lambda rows: rows @ (triangle.T if node.attr("reverse") else triangle))


@lowering("CumSum", "CumProd")
def running_total_by_doubling(node: Node) -> Results:
    """A running sum or product in log2(n) shifted steps."""
    axis, neutral = node[1].ints[0] % node[0].rank, int(node.op == "CumProd")
    value, length = node[0], node[0].dim(axis)

    def shifted(value: Value, distance: int) -> Value:
        pads = np.zeros((2, value.rank), np.int64)
        pads[node.attr("reverse"), axis] = distance
        kept = part(value, axis, distance, length) if node.attr("reverse") else part(value, axis, 0, length - distance)
        return op.Pad(kept, pads.ravel(), neutral)

    value = shifted(value, 1) if node.attr("exclusive") else value
    for step in range((length - 1).bit_length()):
        value = value * shifted(value, 2**step) if neutral else value + shifted(value, 2**step)
    return value


def running_log_sum_of(value: Value, axis: int, is_reversed: bool) -> Value:
    size = value.dim(axis)
    places = np.arange(size)
    for distance in (2**power for power in range((size - 1).bit_length())):
        others = places + distance if is_reversed else places - distance
        other = op.Gather(value, others.clip(0, size - 1), axis=axis)
        # Two masked scores are both -inf, and their difference is NaN.
        gap = op.Where(op.Equal(value, other), 0, op.Abs(value - other))
        both = op.Max(value, other) + op.Softplus(-gap)
        exists = per_channel(constant((others >= 0) & (others < size)), value.rank, axis)
        value = op.Where(exists, both, value)
    return value


@lowering("LogCumSumExp")
def log_sum_by_doubling(node: Node) -> Results:
    """LogCumSumExp by combining each element with the one 1, 2, 4 and so on before it."""
    return running_log_sum_of(node[0], node.attr("axis") % node[0].rank, is_reversed=False)
