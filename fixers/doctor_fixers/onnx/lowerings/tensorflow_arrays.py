"""TensorFlow's operators on arrays and matrices that tf2onnx lacks, or gives a size that depends on the data."""

import functools

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import as_float, cast, exact_cast, indicator, part, require, reshape

_LARGEST_MATRIX = 32


@lowering("UnsortedSegmentSum")
def segment_sum(node: Node) -> Results:
    """UnsortedSegmentSum as a scatter into zeros."""
    count, ids = reshape(cast(node[2], np.int64), [1]), cast(node[1], np.int64)
    shape = op.Concat(count + 1, op.Slice(op.Shape(node[0]), [ids.rank], [node[0].rank]), axis=0)
    # Negative ids are dropped: they go to an extra row.
    rows = op.Unsqueeze(op.Where(op.Less(ids, 0), reshape(count, []), ids), [ids.rank])
    sums = op.ScatterND(op.Expand(constant(0, node[0].dtype), shape), rows, node[0], reduction="add")
    return op.Slice(sums, [0], count, [0])


@lowering("Bucketize", "UpperBound", "LowerBound")
def count_bounds(node: Node) -> Results:
    """A search in sorted values as a count of those that come before."""
    if node.name == "Bucketize":
        values, bounds = node[0], constant(node.attr("boundaries"), np.float32)
    else:
        values, bounds = node[1], op.Unsqueeze(node[0], [1])
    column, row = op.Unsqueeze(as_float(values), [values.rank]), as_float(bounds)
    before = indicator(op.Less(row, column)) if node.name == "LowerBound" else 1 - indicator(op.Less(column, row))
    return exact_cast(op.ReduceSum(before, [values.rank], keepdims=0), node.output.dtype)


@lowering("Cross")
def cross_product(node: Node) -> Results:
    """Cross from rotated components."""
    (a, b), (c, d) = ([op.Gather(v, turn, axis=-1) for turn in ([1, 2, 0], [2, 0, 1])] for v in node.operands)
    return a * d - b * c


@lowering("MatrixInverse", "MatrixSolve")
def solve_by_elimination(node: Node) -> Results:
    """A small linear system by elimination, with the largest pivot in each column."""
    size, rank = node[0].dim(-1), node[0].rank
    require(size <= _LARGEST_MATRIX, f"it is past {_LARGEST_MATRIX} rows")
    left = op.Transpose(node[0], perm=[*range(rank - 2), rank - 1, rank - 2]) if node.attr("adjoint") else node[0]
    right = node.input(1) or op.Expand(constant(np.eye(size), left.dtype), op.Shape(left))
    rows, numbers = op.Concat(left, right, axis=-1), np.arange(size)[:, None]

    def row_at(marks: Value | np.ndarray) -> Value:
        return op.ReduceSum(rows * marks, [rank - 2])

    for step in range(size):
        here, weights = numbers == step, (op.Abs(part(rows, -1, step, step + 1)) + 1e-30) * (numbers >= step)
        best = cast(op.Equal(cast(op.ArgMax(weights, axis=rank - 2), left.dtype), numbers), left.dtype)
        pivot = row_at(best)
        rows = rows * (1 - best) + best * row_at(here)
        pivot = pivot / part(pivot, -1, step, step + 1)
        rows = (rows - part(rows, -1, step, step + 1) * pivot) * ~here + pivot * here
    return part(rows, -1, size, 2**31)


@lowering("ShapeN", "Rank")
def sizes_of(node: Node) -> Results:
    """ShapeN or Rank from Shape."""
    if node.name == "Rank":
        return cast(op.Size(op.Shape(node[0])), np.int32)
    return [cast(op.Shape(value), like.dtype) for value, like in zip(node.operands, node.outputs, strict=True)]


@lowering("LinSpace")
def evenly_spaced(node: Node) -> Results:
    """LinSpace from Range."""
    count = cast(node[2], node[0].dtype)
    return node[0] + op.Range(0, count, 1) * ((node[1] - node[0]) / op.Max(count - 1, 1))


@lowering("AccumulateNV2", "L2Loss", "EuclideanNorm")
def tensorflow_sums(node: Node) -> Results:
    """A TensorFlow sum in standard operators."""
    if node.name == "EuclideanNorm":
        return op.ReduceL2(node[0], node[1].ints, keepdims=int(bool(node.attr("keep_dims"))))
    if node.name == "L2Loss":
        return op.ReduceSum(node[0] * node[0], keepdims=0) / 2
    return functools.reduce(op.Add, node.operands)


@lowering("FakeQuantWithMinMaxVarsPerChannel")
def round_each_channel(node: Node) -> Results:
    """Simulated quantisation with a range for each channel, in arithmetic."""
    least, most = int(bool(node.attr("narrow_range"))), 2 ** node.attr("num_bits", 8) - 1
    step = (node[2] - node[1]) / (most - least)
    # TensorFlow moves the range so that zero is one of its steps.
    low = (least - op.Floor(op.Clip(least - node[1] / step, least, most) + 0.5)) * step
    return op.Floor(op.Clip((node[0] - low) / step, 0, most - least) + 0.5) * step + low
