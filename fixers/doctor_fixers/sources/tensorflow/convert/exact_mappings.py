"""Operators that tf2onnx maps wrongly for some values. It is told to keep them, and they are mapped as they are read.

benchmarks/operators.py holds every mapping against TensorFlow on such values.
"""

import numpy as np

from doctor_fixers.onnx.build import Results, Rewrite, make, op, simplifier
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowerings.tensorflow_arrays import reduce_segments, scattered
from doctor_fixers.onnx.lowerings.tensorflow_ops import select
from doctor_fixers.onnx.shaping import cast, require, reshape

DOMAIN = "tensorflow"
_FARTHEST = 2**31 - 1
_SORTED_SEGMENTS = {"SegmentMax": "max", "SegmentMean": "add", "SegmentMin": "min"}


def _floor_mod(node: Node) -> Value:
    """tf2onnx rounds an integer quotient towards zero."""
    a, b = node.operands
    if not a.is_float:
        return op.Mod(a, b)
    remainder = op.Mod(a, b, fmod=1)
    return op.Where(op.Less(op.Sign(remainder) * op.Sign(b), 0), remainder + b, remainder)


def _floor_div(node: Node) -> Value:
    a, b = node.operands
    return op.Floor(a / b) if a.is_float else (a - op.Mod(a, b)) / b


def _truncated_mod(node: Node) -> Value:
    """ONNX has an operator of the same name, whose result has the other operand's sign."""
    a, b = node.operands
    return op.Mod(a, b, fmod=1) if a.is_float else a - a / b * b


def _one_hot(node: Node) -> Value:
    """A negative index gives no hot place in TensorFlow, and counts from the end in ONNX."""
    indices, depth, on, off = node.operands
    indices = indices if indices.dtype in (np.int32, np.int64) else cast(indices, np.int32)
    axis = node.attr("axis", -1)
    places = op.Range(0, cast(reshape(depth, []), indices.dtype), 1)
    if axis != -1:
        places = reshape(places, [-1, *[1] * (indices.rank - axis)])
    is_hot = op.Equal(op.Unsqueeze(indices, [axis]), places)
    if on.const == 1 and off.const == 0:
        return cast(is_hot, on.dtype)
    return op.Where(is_hot, on, off)


def _scatter_nd(node: Node) -> Value:
    """TensorFlow adds the updates that go to one place."""
    indices, updates, shape = node.operands
    zeros = op.Expand(constant(0, updates.dtype), cast(shape, np.int64))
    return op.ScatterND(zeros, cast(indices, np.int64), updates, reduction="add")


def _sorted_segments(node: Node) -> Value:
    """A segment with no member is zero."""
    values, ids = node.operands
    count = op.Gather(ids, -1) + 1
    ones = op.Expand(constant(1, values.dtype), op.Shape(ids))
    members = reshape(scattered(ones, ids, count, "add"), [-1, *[1] * (values.rank - 1)])
    reduced = scattered(values, ids, count, _SORTED_SEGMENTS[node.name])
    if node.name == "SegmentMean":
        return reduced / op.Max(members, 1)
    return op.Where(op.Greater(members, 0), reduced, 0)


def _band_part(node: Node) -> Value:
    """tf2onnx multiplies by a mask, which lets an infinity outside the band through as NaN."""
    matrix = node[0]
    rows, columns = (op.Range(0, op.Gather(op.Shape(matrix), axis), 1) for axis in (-2, -1))
    below = op.Unsqueeze(rows, [1]) - columns
    lower, upper = (cast(bound, np.int64) for bound in (node[1], node[2]))
    lower, upper = (op.Where(op.Less(bound, 0), _FARTHEST, bound) for bound in (lower, upper))
    return op.Where(op.Or(op.Greater(below, lower), op.Greater(-below, upper)), constant(0, matrix.dtype), matrix)


def _sparse_cross_entropy(node: Node) -> Results:
    """tf2onnx takes the logarithm of a softmax, which is infinite for a very wrong class."""
    logits, labels = node[0], op.Unsqueeze(cast(node[1], np.int64), [1])
    logarithms = op.LogSoftmax(logits, axis=1)
    is_label = op.Equal(labels, op.Range(0, op.Gather(op.Shape(logits), 1), 1))
    loss = -op.Squeeze(op.GatherElements(logarithms, labels, axis=1), [1])
    return [loss, op.Exp(logarithms) - cast(is_label, logits.dtype)]


def _inverse_permutation(node: Node) -> Value:
    """tf2onnx gives int64 for int32."""
    places = op.Range(0, op.Gather(op.Shape(node[0]), 0), 1)
    return op.ScatterElements(node[0], node[0], cast(places, node[0].dtype))


def _strided_slice(node: Node) -> Value:
    """Only for a slice with both a new axis and an ellipsis, whose axes tf2onnx miscounts."""
    value, starts, stops, steps = node[0], node[1].ints, node[2].ints, node[3].ints

    def marked(mask: str) -> list[int]:
        return [entry for entry in range(len(starts)) if node.attr(f"{mask}_mask", 0) >> entry & 1]

    added, ellipsis = marked("new_axis"), marked("ellipsis")
    require(len(ellipsis) == 1)
    skipped = value.rank - (len(starts) - len(added) - 1)
    axis = 0
    for entry, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        if entry in ellipsis:
            axis += skipped
        elif entry in added:
            value, axis = op.Unsqueeze(value, [axis]), axis + 1
        elif entry in marked("shrink_axis"):
            value = op.Gather(value, start, axis=axis)
        else:
            first, past_last = (0, _FARTHEST) if step > 0 else (-1, -_FARTHEST)
            start = first if entry in marked("begin") else start
            stop = past_last if entry in marked("end") else stop
            value, axis = op.Slice(value, [start], [stop], [axis], [step]), axis + 1
    return value


MAPPINGS: dict[str, Rewrite] = {
    "FloorDiv": _floor_div,
    "FloorMod": _floor_mod,
    "Invert": lambda node: make("BitwiseNot", node.inputs),
    "InvertPermutation": _inverse_permutation,
    "MatrixBandPart": _band_part,
    "Mod": _truncated_mod,
    "OneHot": _one_hot,
    "ScatterNd": _scatter_nd,
    "Select": select,
    "SelectV2": select,
    "SparseSoftmaxCrossEntropyWithLogits": _sparse_cross_entropy,
    "TruncateMod": _truncated_mod,
    **dict.fromkeys(_SORTED_SEGMENTS, _sorted_segments),
    # tf2onnx does not drop negative ids, and fills an empty segment with infinity.
    **{f"UnsortedSegment{kind}": reduce_segments for kind in ("Max", "Min", "Prod", "Sum")},
}


@simplifier(*(f"{DOMAIN}:{name}" for name in (*MAPPINGS, "StridedSlice")))
def map_exactly(node: Node) -> Results:
    # Inside a loop, types are known only once the loop as a whole is made, and then this is asked again.
    require(all(value.dtype is not None for value in node.operands))
    return MAPPINGS.get(node.name, _strided_slice)(node)
