"""Gathers, scatters and look-ups."""

import numpy as np

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import cast, item, require, reshape, with_rank
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.sizes import Size, count_to, entries, product, reshaped, sizes_of, vector

_SEGMENTS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


def filled(sizes: list[Size], content: Value) -> Value:
    return op.Expand(content, vector(sizes))


@reads("GATHER", is_linear=True)
def gather(operation: Operation) -> Value:
    table, indices = operation[0], operation.index(1)
    axis, shared = operation.option("axis") % table.rank, operation.option("batchDims")
    if not shared:
        return op.Gather(table, indices, axis=axis)
    shared += indices.rank if shared < 0 else 0
    sizes, picked = sizes_of(table), sizes_of(indices)[shared:]
    batch, between, after = product(sizes[:shared]), product(sizes[shared:axis]), product(sizes[axis + 1 :])
    places = op.Expand(reshaped(indices, [batch, 1, product(picked), 1]), vector([1, between, 1, after]))
    found = op.GatherElements(reshaped(table, [batch, between, sizes[axis], after]), places, axis=2)
    return reshaped(found, [*sizes[:axis], *picked, *sizes[axis + 1 :]])


@reads("EMBEDDING_LOOKUP")
def embedding(operation: Operation) -> Value:
    return op.Gather(operation[1], operation.index(0), axis=0)


@reads("GATHER_ND")
def gather_slices(operation: Operation) -> Value:
    return op.GatherND(operation[0], operation.index(1))


@reads("SCATTER_ND")
def scatter(operation: Operation) -> Value:
    updates = operation[1]
    zeros = op.Expand(constant(0, updates.dtype), operation.index(2))
    return op.ScatterND(zeros, operation.index(0), updates, reduction="add")


@reads("SPARSE_TO_DENSE")
def sparse_to_dense(operation: Operation) -> Value:
    indices = operation.index(0)
    indices = indices if indices.rank == 2 else reshape(indices, [-1, 1])
    background = op.Expand(reshape(operation[3], []), operation.index(1))
    return op.ScatterND(background, indices, filled(sizes_of(indices)[:1], operation[2]))


@reads("ONE_HOT")
def one_hot(operation: Operation) -> Value:
    """An index that is negative or too large gives a row with nothing on."""
    indices = operation.index(0)
    axis = operation.option("axis") % (indices.rank + 1)
    classes = reshape(count_to(entries(operation.index(1))[0]), [-1] + [1] * (indices.rank - axis))
    is_on = op.Equal(op.Unsqueeze(indices, [axis]), classes)
    return op.Where(is_on, reshape(operation[2], []), reshape(operation[3], []))


@reads("WHERE")
def positions(operation: Operation) -> Value:
    return op.Transpose(op.NonZero(operation[0]), perm=[1, 0])


@reads("UNIQUE")
def unique(operation: Operation) -> list[Value]:
    values, _, places = make("Unique", [operation[0]], {"sorted": 0}, 3)
    return [values, places]


@reads("SEGMENT_SUM")
def sorted_segment_sum(operation: Operation) -> Value:
    count = entries(op.ReduceMax(operation.index(1), [0]) + 1)[0]
    return _by_segment(operation[0], operation.index(1), count, "add")


@reads(*(f"UNSORTED_SEGMENT_{kind}" for kind in _SEGMENTS))
def unsorted_segments(operation: Operation) -> Value:
    reduction = _SEGMENTS[operation.name.rpartition("_")[2]]
    return _by_segment(operation[0], operation.index(1), entries(operation.index(2))[0], reduction)


def _by_segment(x: Value, segments: Value, count: Size, reduction: str) -> Value:
    """Rows with a negative segment go to one more row, which is dropped."""
    limits = np.finfo(x.dtype) if x.is_float else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    start = filled([count + 1, *sizes_of(x)[segments.rank :]], constant(neutral, x.dtype))
    rows = op.Unsqueeze(op.Max(segments, -1) + 1, [-1])
    return op.Slice(op.ScatterND(start, rows, x, reduction=reduction), [1], [np.iinfo(np.int32).max], [0])


@reads("DYNAMIC_UPDATE_SLICE")
def update_slice(operation: Operation) -> Value:
    """The start is moved back as far as the update needs to fit."""
    x, update = operation[0], operation[1]
    sizes, lengths, starts = sizes_of(x), sizes_of(update), entries(operation.index(2))
    # The axes that the update fills have nowhere to start but at 0.
    depth = 1 + max((axis for axis in range(x.rank) if not _same(sizes[axis], lengths[axis])), default=0)
    columns = []
    for axis in range(depth):
        start = op.Min(op.Max(vector([starts[axis]]), 0), vector([sizes[axis] - lengths[axis]]))
        places = reshaped(count_to(lengths[axis]) + start, [lengths[axis]] + [1] * (depth - axis))
        columns.append(op.Expand(places, vector([*lengths[:depth], 1])))
    return op.ScatterND(x, op.Concat(*columns, axis=depth), update)


def _same(first: Size, second: Size) -> bool:
    return isinstance(first, int) and first == second


def look_up(keys: Value, values: Value, wanted: Value) -> tuple[Value, Value]:
    """The value of each wanted key, or some other value; and whether the key is there."""
    matches = cast(op.Equal(op.Unsqueeze(wanted, [-1]), keys), np.float32)
    found = op.Gather(values, op.ArgMax(matches, axis=-1, keepdims=0), axis=0)
    return found, op.Greater(op.ReduceMax(matches, [-1], keepdims=0), 0)


@reads("HASHTABLE_LOOKUP")
def table_rows(operation: Operation) -> list[Value]:
    require(operation[2].dtype != object, "its values are strings")
    rows, is_there = look_up(operation[1], operation[2], operation[0])
    return [op.Where(reshape(is_there, [-1] + [1] * (rows.rank - 1)), rows, 0), is_there]


@reads("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppression(operation: Operation) -> list[Value]:
    """The results are padded with zeros to the largest count."""
    boxes, scores, most, overlap, threshold = operation.operands[:5]
    is_scored = operation.name.endswith("V5")
    require(not is_scored or not operation[5].array.any(), "it is soft suppression, which lowers scores")
    limits = [reshape(value, [1]) for value in (cast(most, np.int64), overlap, threshold)]
    chosen = item(op.NonMaxSuppression(with_rank(boxes, 3), with_rank(scores, 3), *limits), 1, 2)

    def padded(column: Value) -> Value:
        longer = op.Pad(column, vector([0, *entries(limits[0])]))
        return op.Gather(longer, count_to(entries(limits[0])[0]), axis=0)

    kept_scores = [padded(op.Gather(scores, chosen, axis=0))] if is_scored else []
    return [padded(chosen), *kept_scores, reshape(op.Shape(chosen), [])]
