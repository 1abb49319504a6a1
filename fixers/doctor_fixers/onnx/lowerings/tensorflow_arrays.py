"""TensorFlow's operators on arrays that tf2onnx lacks, or gives a size that depends on the data."""

import functools

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.lowerings.reductions import running_log_sum_of
from doctor_fixers.onnx.shaping import as_float, cast, exact_cast, indicator, item, require, reshape

_REDUCTIONS = {
    "UnsortedSegmentMax": "max",
    "UnsortedSegmentMin": "min",
    "UnsortedSegmentProd": "mul",
    "UnsortedSegmentSum": "add",
}


def scattered(values: Value, ids: Value, count: Value, reduction: str) -> Value:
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
    return scattered(node[0], node[1], node[2], _REDUCTIONS[node.name])


@lowering("Bincount", "DenseBincount", domain=TENSORFLOW)
def count_by_scatter(node: Node) -> Results:
    """A count of each value as a scatter."""
    ids, size = cast(node[0], np.int64), reshape(cast(node[1], np.int64), [])
    weights = as_float(node[2]) if node[2].size else op.Expand(np.float32(1), op.Shape(ids))
    if node.name == "DenseBincount" and ids.rank == 2:
        rows = op.Gather(op.Shape(ids), 0)
        places = op.Where(op.Less(ids, size), ids + reshape(op.Range(0, rows, 1) * size, [-1, 1]), -1)
        counts = op.Reshape(scattered(weights, places, rows * size, "add"), op.Concat([-1], reshape(size, [1]), axis=0))
    else:
        counts = scattered(weights, ids, size, "add")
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


@lowering("ShapeN", "Rank", domain=TENSORFLOW, ignores=["N"])
def sizes_of(node: Node) -> Results:
    """ShapeN or Rank from Shape."""
    if node.name == "Rank":
        return cast(op.Size(op.Shape(node[0])), np.int32)
    return [cast(op.Shape(value), like.dtype) for value, like in zip(node.operands, node.outputs, strict=True)]


@lowering("BroadcastArgs", domain=TENSORFLOW)
def broadcast_shapes(node: Node) -> Results:
    """BroadcastArgs as a choice between two sizes."""
    rank = max(node[0].size, node[1].size)
    first, second = (op.Concat(np.ones(rank - shape.size), shape, axis=0) for shape in node.operands)
    return op.Where(op.Equal(first, 1), second, first)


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


@lowering("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", domain=TENSORFLOW)
def round_to_steps(node: Node) -> Results:
    """Simulated quantisation in arithmetic."""
    lowest = node.input(1) or constant(node.attr("min", -6), np.float32)
    highest = node.input(2) or constant(node.attr("max", 6), np.float32)
    least, most = int(bool(node.attr("narrow_range"))), 2 ** node.attr("num_bits", 8) - 1
    step = (highest - lowest) / (most - least)
    # TensorFlow moves the range so that zero is one of its steps.
    low = (least - op.Floor(op.Clip(least - lowest / step, least, most) + 0.5)) * step
    return op.Floor(op.Clip((node[0] - low) / step, 0, most - least) + 0.5) * step + low


@lowering("CumulativeLogsumexp", domain=TENSORFLOW)
def running_log_sum(node: Node) -> Results:
    """CumulativeLogsumexp by combining each element with the one 1, 2, 4 and so on before it."""
    require(not node.attr("exclusive"), "it is exclusive")
    return running_log_sum_of(node[0], node[1].ints[0], node.attr("reverse"))


@lowering("InTopK", "InTopKV2", domain=TENSORFLOW)
def in_top_k(node: Node) -> Results:
    """InTopK as a count of the higher scores."""
    scores, targets = node[0], op.Unsqueeze(as_float(node[1]), [1])
    is_target = op.Equal(targets, np.arange(scores.dim(1)))
    own = op.ReduceSum(op.Where(is_target, scores, 0), [1])
    higher = op.ReduceSum(indicator(op.Greater(scores, own)), [1], keepdims=0)
    is_class = op.Greater(op.ReduceSum(indicator(is_target), [1], keepdims=0), 0)
    return op.And(is_class, op.Less(higher, as_float(node.input(2) or constant(node.attr("k")))))


@lowering("NthElement", domain=TENSORFLOW)
def nth_element(node: Node) -> Results:
    """NthElement as the last of a TopK."""
    [place], sign = node[1].ints, 1 if node.attr("reverse") else -1
    best = make("TopK", [node[0] * sign, [place + 1]], {"axis": -1}, 2)[0]
    return item(best, node[0].rank - 1, place) * sign


@lowering(
    "HistogramFixedWidth", domain=TENSORFLOW, limit="a value within rounding of a bin's edge may go to the next bin"
)
def histogram(node: Node) -> Results:
    """A histogram as a scatter."""
    values, count = reshape(as_float(node[0]), [-1]), node[2].ints[0]
    low, high = (item(as_float(node[1]), 0, end) for end in (0, 1))
    bins = op.Clip(op.Floor((values - low) / ((high - low) / count)), 0, count - 1)
    ones = op.Expand(np.float32(1), op.Shape(values))
    return exact_cast(scattered(ones, bins, node[2], "add"), node.output.dtype)


@lowering("UnravelIndex", domain=TENSORFLOW)
def unravel_index(node: Node) -> Results:
    """UnravelIndex as quotients and remainders."""
    sizes = node[1].array.reshape(-1, *[1] * node[0].rank)
    return op.Mod(node[0] / (sizes.prod() // sizes.cumprod(0)), sizes)


@lowering("SparseTensorDenseMatMul", domain=TENSORFLOW)
def sparse_product(node: Node) -> Results:
    """A product with a sparse matrix as a gather and a scatter."""
    row, column = (1, 0) if node.attr("adjoint_a") else (0, 1)
    dense = op.Transpose(node[3], perm=[1, 0]) if node.attr("adjoint_b") else node[3]
    products = op.Gather(dense, item(node[0], 1, column)) * op.Unsqueeze(node[1], [1])
    return scattered(products, item(node[0], 1, row), item(node[2], 0, row), "add")
