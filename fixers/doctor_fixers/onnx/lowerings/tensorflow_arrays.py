"""TensorFlow's operators on arrays and matrices that tf2onnx lacks, or gives a size that depends on the data."""

import functools

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import as_float, cast, exact_cast, indicator, part, require, reshape

_LARGEST_MATRIX = 32
_REDUCTIONS = {
    "UnsortedSegmentMax": "max",
    "UnsortedSegmentMin": "min",
    "UnsortedSegmentProd": "mul",
    "UnsortedSegmentSum": "add",
}


def _scattered(values: Value, ids: Value, count: Value, reduction: str) -> Value:
    count, ids = reshape(cast(count, np.int64), [1]), cast(ids, np.int64)
    shape = op.Concat(count + 1, op.Slice(op.Shape(values), [ids.rank], [values.rank]), axis=0)
    # Ids out of range are dropped: they go to an extra row.
    extra = reshape(count, [])
    rows = op.Unsqueeze(op.Where(op.Less(ids, 0), extra, op.Min(ids, extra)), [ids.rank])
    bounds = np.finfo(values.dtype) if values.is_float else np.iinfo(values.dtype)
    empty = constant({"add": 0, "mul": 1, "max": bounds.min, "min": bounds.max}[reduction], values.dtype)
    return op.Slice(op.ScatterND(op.Expand(empty, shape), rows, values, reduction=reduction), [0], count, [0])


@lowering(*_REDUCTIONS, domain=TENSORFLOW)
def reduce_segments(node: Node) -> Results:
    """A reduction by segments as a scatter."""
    return _scattered(node[0], node[1], node[2], _REDUCTIONS[node.name])


@lowering("Bincount", "DenseBincount", domain=TENSORFLOW)
def count_by_scatter(node: Node) -> Results:
    """A count of each value as a scatter."""
    ids, size = cast(node[0], np.int64), reshape(cast(node[1], np.int64), [])
    weights = as_float(node[2]) if node[2].size else op.Expand(np.float32(1), op.Shape(ids))
    if node.name == "DenseBincount" and ids.rank == 2:
        rows = op.Gather(op.Shape(ids), 0)
        places = op.Where(op.Less(ids, size), ids + reshape(op.Range(0, rows, 1) * size, [-1, 1]), -1)
        counts = op.Reshape(
            _scattered(weights, places, rows * size, "add"), op.Concat([-1], reshape(size, [1]), axis=0)
        )
    else:
        counts = _scattered(weights, ids, size, "add")
    return cast(op.Min(counts, 1) if node.attr("binary_output") else counts, node.output.dtype)


@lowering("MatrixSetDiag", "MatrixSetDiagV3", domain=TENSORFLOW, ignores=["align"])
def set_diagonal(node: Node) -> Results:
    """A new main diagonal as Where with a constant mask."""
    size = node[0].dim(-1)
    require(
        size == node[0].dim(-2) and not (node.input(2) and node[2].array.any()),
        "it is not the main diagonal of a square",
    )
    return op.Where(np.eye(size, dtype=bool), op.Unsqueeze(node[1], [node[1].rank]), node[0])


@lowering("ReverseV2", domain=TENSORFLOW)
def reverse(node: Node) -> Results:
    """ReverseV2 as a Slice that goes backwards."""
    count = node[1].size
    return op.Slice(node[0], [-1] * count, [-(2**31)] * count, node[1].ints, [-1] * count)


@lowering("Bucketize", "UpperBound", "LowerBound", domain=TENSORFLOW)
def count_bounds(node: Node) -> Results:
    """A search in sorted values as a count of those that come before."""
    if node.name == "Bucketize":
        values, bounds = node[0], constant(node.attr("boundaries"), np.float32)
    else:
        values, bounds = node[1], op.Unsqueeze(node[0], [1])
    column, row = op.Unsqueeze(as_float(values), [values.rank]), as_float(bounds)
    before = indicator(op.Less(row, column)) if node.name == "LowerBound" else 1 - indicator(op.Less(column, row))
    return exact_cast(op.ReduceSum(before, [values.rank], keepdims=0), node.output.dtype)


@lowering("Cross", domain=TENSORFLOW)
def cross_product(node: Node) -> Results:
    """Cross from rotated components."""
    (a, b), (c, d) = ([op.Gather(v, turn, axis=-1) for turn in ([1, 2, 0], [2, 0, 1])] for v in node.operands)
    return a * d - b * c


@lowering("MatrixInverse", "MatrixSolve", domain=TENSORFLOW)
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


@lowering("ShapeN", "Rank", domain=TENSORFLOW, ignores=["N"])
def sizes_of(node: Node) -> Results:
    """ShapeN or Rank from Shape."""
    if node.name == "Rank":
        return cast(op.Size(op.Shape(node[0])), np.int32)
    return [cast(op.Shape(value), like.dtype) for value, like in zip(node.operands, node.outputs, strict=True)]


@lowering("LinSpace", domain=TENSORFLOW)
def evenly_spaced(node: Node) -> Results:
    """LinSpace from Range."""
    count = cast(node[2], node[0].dtype)
    return node[0] + op.Range(0, count, 1) * ((node[1] - node[0]) / op.Max(count - 1, 1))


@lowering("AccumulateNV2", "L2Loss", "EuclideanNorm", domain=TENSORFLOW, ignores=["N", "shape"])
def tensorflow_sums(node: Node) -> Results:
    """A TensorFlow sum in standard operators."""
    if node.name == "EuclideanNorm":
        return op.ReduceL2(node[0], node[1].ints, keepdims=int(bool(node.attr("keep_dims"))))
    if node.name == "L2Loss":
        return op.ReduceSum(node[0] * node[0], keepdims=0) / 2
    return functools.reduce(op.Add, node.operands)


@lowering("FakeQuantWithMinMaxVarsPerChannel", domain=TENSORFLOW)
def round_each_channel(node: Node) -> Results:
    """Simulated quantisation with a range for each channel, in arithmetic."""
    least, most = int(bool(node.attr("narrow_range"))), 2 ** node.attr("num_bits", 8) - 1
    step = (node[2] - node[1]) / (most - least)
    # TensorFlow moves the range so that zero is one of its steps.
    low = (least - op.Floor(op.Clip(least - node[1] / step, least, most) + 0.5)) * step
    return op.Floor(op.Clip((node[0] - low) / step, 0, most - least) + 0.5) * step + low
