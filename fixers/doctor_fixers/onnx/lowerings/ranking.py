"""ArgMax, TopK and suppression, from comparisons. Ties go to the lower index, as in ONNX."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import (
    LARGEST_WHOLE,
    affordable,
    as_float,
    cast,
    exact_cast,
    indicator,
    move_axis,
    part,
    require,
    reshape,
)
from doctor_fixers.onnx.suppression import ONLY_OPENCV, sorted_by_layer

_FEW_PICKS, _MOST_PICKS = 8, 1024
_MOST_COMPARED = 2**22
_SUPPRESSED = -3e38
_FINITE_SCORES = f"TopK is wrong for a row with an infinite value, or one below {_SUPPRESSED:.0e}"


def _first_largest(rows: Value, last: bool = False) -> Value:
    """The column of each row's maximum, as a float column."""
    length = rows.dims[1]
    is_largest = 1 - indicator(op.Less(rows, op.ReduceMax(rows, [1])))
    if last:
        return op.ReduceMax(is_largest * np.arange(length)[None], [1])
    return length - op.ReduceMax(is_largest * np.arange(length, 0, -1)[None], [1])


@lowering("ArgMax", "ArgMin", stage=Stage.GENERIC, ignores=["keepdims"])
def arg_max(node: Node) -> Results:
    """ArgMax from ReduceMax and a comparison."""
    require(node[0].rank == 2 and node.attr("axis") == 1 and node[0].is_float)
    found = _first_largest(node[0] if node.op == "ArgMax" else -node[0], node.attr("select_last_index"))
    return exact_cast(reshape(found, node.output.dims), np.int64)


@lowering("Hardmax")
def hardmax(node: Node) -> Results:
    """Hardmax as a comparison with ArgMax."""
    axis = node.attr("axis")
    positions = np.arange(node[0].dim(axis)).reshape(-1, *[1] * (node[0].rank - 1 - axis))
    return cast(op.Equal(as_float(op.ArgMax(node[0], axis=axis)), positions), node[0].dtype)


@lowering("TopK", stage=Stage.GENERIC, cost=ONLY_OPENCV, ignores=["sorted"], limit=_FINITE_SCORES)
def top_k_in_detection_layer(node: Node) -> Results:
    """TopK of a long row in OpenCV's DetectionOutput layer."""
    rows, count = node[0], node[1].ints[0]
    require(rows.rank == 2 and node.attr("axis") == 1 and rows.dtype == np.float32)
    require(count > _FEW_PICKS and rows.size * rows.dims[1] > _MOST_COMPARED and rows.dims[1] < LARGEST_WHOLE)
    sign = 1 if node.attr("largest") else -1
    _, values, places = sorted_by_layer(rows * sign, count, float(np.finfo(np.float32).min))
    return [reshape(values, node.output.dims) * sign, exact_cast(reshape(places, node.output.dims), np.int64)]


@lowering("TopK", stage=Stage.GENERIC, ignores=["sorted"], limit=_FINITE_SCORES)
def top_k_by_picking(node: Node) -> Results:
    """TopK by taking the maximum, k times."""
    rows, count = node[0], node[1].ints[0]
    require(rows.rank == 2 and node.attr("axis") == 1 and rows.is_float)
    require(count <= _FEW_PICKS or (count <= _MOST_PICKS and rows.size * rows.dims[1] > _MOST_COMPARED))
    sign = 1 if node.attr("largest") else -1
    rows, values, indices = rows * sign, [], []
    for _ in range(count):
        values.append(op.ReduceMax(rows, [1]))
        indices.append(_first_largest(rows))
        taken = op.Relu(1 - op.Abs(indices[-1] - np.arange(rows.dims[1])[None]))
        rows = rows * (1 - taken) + taken * _SUPPRESSED
    return [op.Concat(*values, axis=1) * sign, exact_cast(op.Concat(*indices, axis=1), np.int64)]


@lowering("TopK", stage=Stage.GENERIC, ignores=["sorted"], limit=_FINITE_SCORES)
def top_k_by_counting(node: Node) -> Results:
    """TopK by counting, for each value, those that come before it."""
    rows, count = node[0], node[1].ints[0]
    require(rows.rank == 2 and node.attr("axis") == 1 and rows.is_float)
    height, length = rows.dims
    affordable(height, length, length)
    own, others = reshape(rows, [height, length, 1]), reshape(rows, [height, 1, length])
    order = op.Sign(others - own if node.attr("largest") else own - others)
    ranks = op.ReduceSum(op.Relu(op.Sign(order + np.tri(length, k=-1)[None] * 0.5)), [2])
    chosen = op.Relu(1 - op.Abs(reshape(ranks, [height, 1, length]) - np.arange(count)[None, :, None]))
    values, indices = (reshape(op.ReduceSum(chosen * v, [2]), [height, count]) for v in (others, np.arange(length)))
    return [values, exact_cast(indices, np.int64)]


def padded_suppression(node: Node, alive: Value | None = None) -> tuple[Value, Value]:
    """NonMaxSuppression at its largest size: rows of (batch, class, box) as floats, and a column that marks the real.

    `alive` marks the boxes that take part.
    """
    batches, classes, count = node[1].dims
    picks = min(node[2].ints[0] if node.input(2) else 0, count)
    require(0 < picks <= _MOST_PICKS, "it may select too many boxes to unroll")
    groups = batches * classes
    boxes = reshape(
        op.Expand(reshape(node[0], [batches, 1, count, 4]), [batches, classes, count, 4]), [groups, count, 4]
    )
    first, second = (move_axis(part(boxes, 2, start, start + 2), 2, 1) for start in (0, 2))
    if node.attr("center_point_box"):
        first, second = first - second * 0.5, first + second * 0.5
    low, high = op.Min(first, second), op.Max(first, second)
    scores = reshape(node[1], [groups, count])
    live = indicator(op.Greater(scores, reshape(node[4], []))) if node.input(4) else scores * 0 + 1
    live = live if alive is None else live * reshape(alive, [1, count])
    threshold = reshape(node[3], []) if node.input(3) else 0

    def area(sides: Value) -> Value:
        return reshape(part(sides, 1, 0, 1) * part(sides, 1, 1, 2), [groups, -1])

    areas, indices, found = area(high - low), [], []
    for _ in range(picks):
        found.append(op.ReduceMax(live, [1]))
        indices.append(_first_largest(scores * live + (1 - live) * _SUPPRESSED))
        taken = op.Relu(1 - op.Abs(indices[-1] - np.arange(count)[None]))
        best_low, best_high = (op.ReduceSum(side * reshape(taken, [groups, 1, count]), [2]) for side in (low, high))
        shared = area(op.Relu(op.Min(high, best_high) - op.Max(low, best_low)))
        overlaps = indicator(op.Greater(shared, (areas + area(best_high - best_low) - shared) * threshold))
        live = live * (1 - overlaps) * (1 - taken)
    owners = np.repeat(np.indices((batches, classes)).reshape(2, -1).T, picks, axis=0)
    rows = op.Concat(owners, reshape(op.Concat(*indices, axis=1), [groups * picks, 1]), axis=1)
    return rows, reshape(op.Concat(*found, axis=1), [groups * picks, 1])


@lowering("NonMaxSuppression")
def unroll_suppression(node: Node) -> Results:
    """NonMaxSuppression as a fixed number of picks."""
    rows, real = padded_suppression(node)
    return exact_cast(op.Compress(rows, exact_cast(reshape(real, [real.size]), bool), axis=0), np.int64)


@lowering("Unique")
def unique_by_comparing(node: Node) -> Results:
    """Unique by comparing every pair of values."""
    require(node.attr("axis") is None)
    count = node[0].size
    affordable(count, count)
    flat = reshape(node[0], [count])
    column, row = reshape(flat, [count, 1]), reshape(flat, [1, count])
    same = indicator(op.Equal(column, row))
    is_first = 1 - op.ReduceMax(same * np.tri(count, k=-1), [1])
    earlier = (
        indicator(op.Less(row, column))
        if node.attr("sorted")
        else indicator(op.Less(np.arange(count)[None], _first_largest(same)))
    )
    places = earlier @ is_first
    slots = indicator(op.Equal(np.arange(count)[:, None], reshape(places, [1, count])))
    counts = op.ReduceSum(slots, [1], keepdims=0)
    filled = op.Greater(counts, 0)
    firsts = exact_cast(op.Compress(reshape(_first_largest(slots), [count]), filled, axis=0), np.int64)
    return [
        op.Gather(flat, firsts),
        firsts,
        exact_cast(reshape(places, [count]), np.int64),
        exact_cast(op.Compress(counts, filled, axis=0), np.int64),
    ]
