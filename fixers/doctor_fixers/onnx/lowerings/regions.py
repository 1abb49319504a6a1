"""MaxRoiPool, which only ONNX Runtime has."""

import functools

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import affordable, exact_cast, indicator, part, require, reshape


def rounded(value: Value) -> Value:
    """Halves go away from zero, as in C."""
    return op.Sign(value) * op.Floor(op.Abs(value) + 0.5)


@lowering("MaxRoiPool")
def region_maxima_from_table(node: Node) -> Results:
    """MaxRoiPool as four look-ups in a table of the maxima of blocks whose sides are powers of two."""
    (batch, channels, height, width), (rows, columns) = node[0].dims, node.attr("pooled_shape")
    require(batch == 1)
    affordable(height.bit_length() * width.bit_length(), node[0].size)
    table = _blocks(_blocks(node[0], 2), 3)
    table = op.Transpose(reshape(table, [channels, -1]), perm=[1, 0])
    corners = rounded(part(node[1], 1, 1, 5) * node.attr("spatial_scale"))
    tops, has_rows = _covering(corners, 1, rows, height)
    lefts, has_columns = _covering(corners, 0, columns, width)
    places = [
        reshape(top, [-1, rows, 1]) * (width * width.bit_length()) + reshape(left, [-1, 1, columns])
        for top in tops
        for left in lefts
    ]
    largest = functools.reduce(op.Max, (op.Gather(table, exact_cast(reshape(p, [-1]), np.int64)) for p in places))
    filled = reshape(reshape(has_rows, [-1, rows, 1]) * reshape(has_columns, [-1, 1, columns]), [-1, 1])
    return op.Transpose(reshape(largest * filled, [-1, rows, columns, channels]), perm=[0, 3, 1, 2])


def _blocks(x: Value, axis: int) -> Value:
    """Along one axis, one after another: the maxima of the runs of 1, 2, 4 and so on that start at each place."""
    length, levels = x.dim(axis), [x]
    for level in range(length.bit_length() - 1):
        later = np.minimum(np.arange(length) + 2**level, length - 1)
        levels.append(op.Max(levels[-1], op.Gather(levels[-1], later, axis=axis)))
    return op.Concat(*levels, axis=axis)


def _covering(corners: Value, column: int, bins: int, length: int) -> tuple[list[Value], Value]:
    """For each region and bin: the places in `_blocks` of two runs that cover it, and whether it holds any cell."""
    start, end = part(corners, 1, column, column + 1), part(corners, 1, column + 2, column + 3)
    edges = op.Max(end - start + 1, 1) / bins * np.arange(bins + 1)[None]
    first = op.Clip(start + op.Floor(part(edges, 1, 0, bins)), 0, length)
    last = op.Clip(start + op.Ceil(part(edges, 1, 1, bins + 1)), 0, length)
    filled = indicator(op.Greater(last, first))
    level, run = filled * 0, filled * 0 + 1
    for power in range(1, length.bit_length()):
        is_longer = indicator(op.Greater(last - first, 2**power - 1))
        level, run = level + is_longer, run + run * is_longer
    return [(level * length + place) * filled for place in (first, last - run)], filled
