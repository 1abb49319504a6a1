"""ONNX operators that TFLite has a builtin for. Whatever is declined here, the search lowers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor_fixers.backends.tflite.builtins import PREFIX, builtin, int32, type_code
from doctor_fixers.backends.tflite.counterparts import BINARY, CLIPS, REDUCTIONS, UNARY
from doctor_fixers.onnx.build import Results, as_list, make, op, remake
from doctor_fixers.onnx.graph import SUPPRESS, Decline, Node, Value, constant
from doctor_fixers.onnx.shaping import item, move_axis, require, reshape, stack
from doctor_fixers.onnx.suppression import DEAD, best_survivors, shown

Translator = Callable[[Node], Results]
_translators: dict[str, Translator] = {}
# Past this rank several kernels abort the process.
_MOST_AXES = 5
# The kernels add up in float32 one value after another, which loses digits past this many.
_MOST_SUMMED = 2**15


def translates(*ops: str) -> Callable[[Translator], Translator]:
    def register(function: Translator) -> Translator:
        _translators.update(dict.fromkeys(ops, function))
        return function

    return register


def translate(node: Node) -> list[Value] | None:
    """One step towards builtins. None for a node that is one already."""
    for value in (*node.operands, *node.outputs):
        type_code(value.dtype)
    if node.op.startswith(PREFIX):
        return None
    if node.op not in _translators or (results := _translators[node.op](node)) is None:
        raise Decline(f"TFLite has no builtin for this {node.name}")
    return as_list(results)


@translates(*UNARY)
def _unary(node: Node) -> Results:
    return builtin(UNARY[node.op], [node[0]], node.output)


@translates(*BINARY)
def _binary(node: Node) -> Results:
    require(len(node.inputs) == 2 and not node.attr("fmod") and len(node.output.shape or ()) <= _MOST_AXES)
    if node.op == "Pow" and node[0].dtype == np.float32 and node[1].const is not None and node[1].array.tolist() == 2:
        return builtin("SQUARE", [node[0]], node.output)
    second = node[1] if node[1].dtype == node[0].dtype else op.Cast(node[1], to=1)
    table = node.op if node.op in ("Add", "Sub", "Mul", "Div") else None
    return builtin(BINARY[node.op], [node[0], second], node.output, table=table)


@translates("Where")
def _where(node: Node) -> Results:
    require(len(node.output.shape or ()) <= _MOST_AXES)
    return builtin("SELECT_V2", node.operands, node.output)


@translates("Reciprocal")
def _reciprocal(node: Node) -> Results:
    return builtin("RSQRT", [root[0]], node.output) if (root := node[0].made_by(f"{PREFIX}SQRT")) else 1 / node[0]


@translates("Atan")
def _arc_tangent(node: Node) -> Results:
    return builtin("ATAN2", [node[0], op.Expand(np.float32(1), op.Shape(node[0]))], node.output)


@translates("BitwiseXor")
def _exclusive_or(node: Node) -> Results:
    return builtin("BITWISE_XOR", node.operands, node.output)


@translates("Clip")
def _clip(node: Node) -> Results:
    low, high = (node[index].array.item() if node.input(index) else None for index in (1, 2))
    return builtin(CLIPS[low, high], [node[0]], node.output) if (low, high) in CLIPS and node[0].is_float else None  # type: ignore[index]


@translates("Elu")
def _elu(node: Node) -> Results:
    return builtin("ELU", [node[0]], node.output) if node.attr("alpha") == 1 else None


@translates("LeakyRelu")
def _leaky_relu(node: Node) -> Results:
    return builtin("LEAKY_RELU", [node[0]], node.output, table="LeakyRelu", alpha=node.attr("alpha"))


@translates("Gelu")
def _gelu(node: Node) -> Results:
    return builtin("GELU", [node[0]], node.output, table="Gelu", approximate=node.attr("approximate") == "tanh")


@translates("Softmax", "LogSoftmax")
def _softmax(node: Node) -> Results:
    if (axis := node.attr("axis") % node[0].rank) != node[0].rank - 1:
        return move_axis(make(node.op, [move_axis(node[0], axis, -1)], {"axis": -1})[0], -1, axis)
    if node.op == "LogSoftmax":
        return builtin("LOG_SOFTMAX", [node[0]], node.output)
    return builtin("SOFTMAX", [node[0]], node.output, table="Softmax", beta=1.0)


@translates("Cast", "BitCast")
def _cast(node: Node) -> Results:
    return builtin(node.op.upper(), [node[0]], node.output)


@translates("MatMul", "Gemm")
def _product(node: Node) -> Results:
    require(node[0].dtype == np.float32 and node[0].rank > 1 and node[1].rank > 1 and not node.attr("transA"))
    if node[1].const is None or node[1].rank > 2:
        require(node.op == "MatMul" and node.output.rank <= _MOST_AXES)
        return builtin("BATCH_MATMUL", node.operands, node.output, table="BatchMatMul")
    weights = node[1].array if node.attr("transB") else node[1].array.T
    require(node.attr("alpha", 1) == 1 and (not node.input(2) or node[2].dims[-1:] == [len(weights)] == [node[2].size]))
    bias = (
        node[2].array.ravel() * np.float32(node.attr("beta")) if node.input(2) else np.zeros(len(weights), np.float32)
    )
    inputs = [node[0], constant(weights), constant(bias)]
    return builtin("FULLY_CONNECTED", inputs, node.output, table="FullyConnected", keepNumDims=node[0].rank > 2)


@translates(*REDUCTIONS)
def _reduction(node: Node) -> Results:
    axes = (node[1].ints if node.input(1) else []) or ([] if node.attr("noop_with_empty_axes") else range(node[0].rank))
    require(axes)
    if node[0].dtype == np.bool_:
        name = "REDUCE_ANY" if node.op == "ReduceMax" else "REDUCE_ALL"
        return builtin(name, [node[0], int32(axes)], node.output, table="Reducer", keepDims=bool(node.attr("keepdims")))
    if (
        len(axes) > 1
        and node.output.is_static
        and node[0].is_static
        and node[0].size // node.output.size > _MOST_SUMMED
    ):
        partial = remake(node, [node[0], axes[:1]], keepdims=1)[0]
        return reshape(remake(node, [partial, axes[1:]], keepdims=1)[0], node.output.dims)
    return builtin(
        REDUCTIONS[node.op], [node[0], int32(axes)], node.output, table="Reducer", keepDims=bool(node.attr("keepdims"))
    )


@translates("ArgMax", "ArgMin")
def _arg_max(node: Node) -> Results:
    axis, shape = node.attr("axis"), node[0].shape or ()
    require(shape and not node.attr("select_last_index"))
    name, kept = f"ARG_{node.op[3:].upper()}", shape[:axis] + shape[axis + 1 :]
    found = builtin(
        name, [node[0], int32(axis)], node.output, kept, table=node.op, outputType=type_code(np.dtype(np.int64))
    )
    return op.Unsqueeze(found, [axis]) if node.attr("keepdims") else found


@translates("TopK")
def _top_k(node: Node) -> Results:
    require(node.attr("axis") in (-1, node[0].rank - 1))
    sign = 1 if node.attr("largest") else -1
    likes = [node.output, Value(np.int32, node.output.shape)]
    values, indices = make(f"{PREFIX}TOPK_V2", [node[0] * sign, int32(reshape(node[1], []))], {}, likes)
    return [values * sign, builtin("CAST", [indices], node.outputs[1])]


@translates("CumSum")
def _running_sum(node: Node) -> Results:
    options: dict[str, Any] = {key: bool(node.attr(key)) for key in ("exclusive", "reverse")}
    return builtin("CUMSUM", [node[0], int32(node[1].ints[0])], node.output, table="Cumsum", **options)


@translates("Reshape")
def _reshape(node: Node) -> Results:
    target, shape = node[1], node.output.shape
    if shape is not None and shape.count(None) < 2 and (target.const is not None or None not in shape):
        target = constant([-1 if size is None else size for size in shape], np.int64)
    elif target.const is not None and not node.attr("allowzero") and 0 in target.ints:
        copied = op.Gather(op.Shape(node[0]), np.minimum(np.arange(target.size), node[0].rank - 1))
        target = op.Where(target.array == 0, copied, target)
    return builtin("RESHAPE", [node[0], int32(target)], node.output)


@translates("Flatten")
def _flatten(node: Node) -> Results:
    require((node.output.shape or (None, None)).count(None) < 2)
    return op.Reshape(node[0], [size or -1 for size in node.output.shape or ()])


@translates("Squeeze")
def _squeeze(node: Node) -> Results:
    axes = [axis % node[0].rank for axis in node[1].ints] if node.input(1) else []
    return builtin("SQUEEZE", [node[0]], node.output, table="Squeeze", squeezeDims=axes)


@translates("Unsqueeze")
def _unsqueeze(node: Node) -> Results:
    value = node[0]
    for axis in sorted(axis % node.output.rank for axis in node[1].ints):
        shape = value.shape or ()
        value = builtin("EXPAND_DIMS", [value, int32(axis)], value, (*shape[:axis], 1, *shape[axis:]))
    return value


@translates("Transpose")
def _transpose(node: Node) -> Results:
    perm, shape = node.attr("perm"), node[0].shape
    require(perm and len(perm) <= _MOST_AXES + 1)
    return builtin("TRANSPOSE", [node[0], int32(perm)], node.output) if shape else None


@translates("Concat")
def _concat(node: Node) -> Results:
    return builtin("CONCATENATION", node.operands, node.output, table="Concatenation", axis=node.attr("axis"))


@translates("Slice")
def _slice(node: Node) -> Results:
    rank = node[0].rank
    require(rank <= _MOST_AXES)
    axes = [axis % rank for axis in (node[3].ints if node.input(3) else range(node[1].size))]
    places = [1 + axes.index(axis) if axis in axes else 0 for axis in range(rank)]

    def for_every_axis(given: Value | None, default: int) -> Value:
        if given is None:
            return int32([default] * rank)
        bounded = op.Max(op.Min(given, 2**31 - 1), -(2**31) + 1)
        return int32(op.Gather(op.Concat([default], bounded, axis=0), places))

    bounds = [for_every_axis(node[1], 0), for_every_axis(node[2], 2**31 - 1), for_every_axis(node.input(4), 1)]
    if node[0].is_static and all(bound.const is not None for bound in bounds) and set(bounds[2].ints) == {1}:
        return builtin("SLICE", [node[0], bounds[0], int32(node.output.dims)], node.output)
    return builtin("STRIDED_SLICE", [node[0], *bounds], node.output, table="StridedSlice")


@translates("Pad")
def _pad(node: Node) -> Results:
    require(not node.input(3) and node[0].rank <= _MOST_AXES and (node[1].const is None or min(node[1].ints) >= 0))
    pads = int32(op.Transpose(reshape(node[1], [2, -1])))
    if node.attr("mode") == "reflect":
        return builtin("MIRROR_PAD", [node[0], pads], node.output, table="MirrorPad", mode=schema.MirrorPadMode.REFLECT)
    require(node.attr("mode") == "constant")
    if not node.input(2) or (node[2].const is not None and not node[2].array.any()):
        return builtin("PAD", [node[0], pads], node.output)
    return builtin("PADV2", [node[0], pads, reshape(node[2], [])], node.output)


def _from_the_front(indices: Value, lengths: Value) -> Value:
    """TFLite refuses negative indices. Those from ArgMax, TopK and NonZero have none."""
    if indices.made_by(f"{PREFIX}ARG_MAX", f"{PREFIX}ARG_MIN", f"{PREFIX}WHERE"):
        return indices
    indices, lengths = int32(indices), int32(lengths)
    return op.Where(op.Less(indices, 0), indices + lengths, indices)


@translates("Gather")
def _gather(node: Node) -> Results:
    indices = _from_the_front(node[1], op.Gather(op.Shape(node[0]), node.attr("axis")))
    return builtin("GATHER", [node[0], indices], node.output, table="Gather", axis=node.attr("axis"))


@translates("GatherND")
def _gather_slices(node: Node) -> Results:
    require(not node.attr("batch_dims"))
    return builtin(
        "GATHER_ND", [node[0], _from_the_front(node[1], op.Shape(node[0], end=node[1].dim(-1)))], node.output
    )


@translates("GatherElements")
def _gather_elements(node: Node) -> Results:
    axis, last = node.attr("axis"), node[0].rank - 1
    require(
        all(
            a == b or None in (a, b)
            for n, (a, b) in enumerate(zip(node[0].shape or (), node[1].shape or (), strict=False))
            if n != axis
        )
    )
    source, indices = move_axis(node[0], axis, -1), move_axis(node[1], axis, -1)
    inputs = [source, _from_the_front(indices, op.Gather(op.Shape(source), last))]
    return move_axis(
        builtin("GATHER", inputs, indices, dtype=source.dtype, table="Gather", axis=last, batchDims=last), -1, axis
    )


@translates("ScatterND")
def _scatter(node: Node) -> Results:
    require(node[1].const is None and node.attr("reduction") in ("none", "add") and node[0].dtype == np.float32)
    indices, shape = _from_the_front(node[1], op.Shape(node[0], end=node[1].dim(-1))), int32(op.Shape(node[0]))
    scattered = builtin("SCATTER_ND", [int32(indices), node[2], shape], node.output)
    if node.attr("reduction") == "add":
        return node[0] + scattered
    times = builtin("SCATTER_ND", [int32(indices), op.Expand(np.float32(1), op.Shape(node[2])), shape], node.output)
    return op.Where(op.Greater(times, 0), scattered / op.Max(times, 1), node[0])


@translates("Expand")
def _expand(node: Node) -> Results:
    if node.output.is_static:
        return builtin("BROADCAST_TO", [node[0], int32(node.output.dims)], node.output)
    shapes = [int32(op.Shape(node[0])), int32(node[1])]
    whole = builtin("BROADCAST_ARGS", shapes, Value(np.int32, (max(node[0].rank, node[1].size),)))
    return builtin("BROADCAST_TO", [node[0], whole], node.output)


@translates("Tile")
def _tile(node: Node) -> Results:
    return builtin("TILE", [node[0], int32(node[1])], node.output)


@translates("Shape")
def _shape(node: Node) -> Results:
    whole = builtin(
        "SHAPE", [node[0]], node.output, (node[0].rank,), table="Shape", outType=type_code(np.dtype(np.int64))
    )
    return op.Slice(whole, [node.attr("start")], [node.attr("end", node[0].rank)])


@translates("Size")
def _size(node: Node) -> Results:
    return op.ReduceProd(op.Shape(node[0]), keepdims=0)


@translates("ConstantOfShape")
def _fill(node: Node) -> Results:
    return builtin(
        "FILL", [int32(node[0]), constant(node.attr("value", np.zeros(1, np.float32)).reshape(()))], node.output
    )


@translates("Range")
def _range(node: Node) -> Results:
    return builtin("RANGE", [reshape(value, []) for value in node.operands], node.output)


@translates("NonZero")
def _non_zero(node: Node) -> Results:
    return op.Transpose(builtin("WHERE", [node[0]], node.output, (None, node[0].rank)), perm=[1, 0])


@translates("NonMaxSuppression")
def _suppression(node: Node) -> Results:
    require(node[1].dim(0) == node[1].dim(1) == 1 and not node.attr("center_point_box"))
    most = int32(op.Min(reshape(node[2], []), op.Gather(op.Shape(node[0]), 1)))
    thresholds = (reshape(node[n], []) if node.input(n) else np.float32(default) for n, default in ((3, 0), (4, -3e38)))
    padded, count = _padded_suppression(op.Squeeze(node[0], [0]), op.Squeeze(node[1], [0, 1]), most, *thresholds)
    return op.Pad(op.Cast(op.Unsqueeze(op.Slice(padded, int32([0]), reshape(count, [1])), [1]), to=7), [0, 2, 0, 0])


def _padded_suppression(boxes: Value, scores: Value, most: Value, *thresholds: Any) -> list[Value]:
    likes = [Value(np.int32, (None if most.const is None else most.ints[0],)), Value(np.int32, ())]
    return make(f"{PREFIX}NON_MAX_SUPPRESSION_V4", [boxes, scores, most, *thresholds], {}, likes)


@translates(SUPPRESS)
def _suppression_in_each_class(node: Node) -> Results:
    """Every size stays fixed, so that the default delegate still takes the network."""
    batch, count, classes = node[1].dims
    boxes, scores = reshape(move_axis(node[0], 2, 1), [-1, count, 4]), reshape(move_axis(node[1], 2, 1), [-1, count])
    most, groups = min(node.attr("per_class"), count), batch * classes
    thresholds = [np.float32(node.attr(key)) for key in ("overlap", "threshold")]
    shared = [item(boxes, 0, index) for index in range(boxes.dims[0])]
    found = [
        _padded_suppression(shared[group * len(shared) // groups], item(scores, 0, group), int32(most), *thresholds)
        for group in range(groups)
    ]
    numbers, counts = (stack(column, 0) for column in zip(*found, strict=True))
    is_real = op.Less(np.arange(most)[None], reshape(counts, [groups, 1]))
    # The kernel gives equal scores in no set order, and TensorFlow gives the lower box first.
    numbers = make("TopK", [op.Where(is_real, numbers, count - 1), [most]], {"axis": 1, "largest": 0}, 2)[0]
    places, is_real = (
        reshape(v, [batch, -1]) for v in (numbers + np.arange(groups)[:, None] % classes * count, is_real)
    )
    survivors = op.GatherElements(shown(node, reshape(scores, [batch, classes, count])), places, axis=1)
    return best_survivors(node, op.Where(is_real, survivors, DEAD), places)


@translates("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(node: Node) -> Results:
    shape = int32(op.Shape(node[0]) if node.inputs else node.attr("shape"))
    if "Normal" in node.op:
        return builtin("RANDOM_STANDARD_NORMAL", [shape], node.output, table="Random") * node.attr("scale") + node.attr(
            "mean"
        )
    return builtin("RANDOM_UNIFORM", [shape], node.output, table="Random") * (
        node.attr("high") - node.attr("low")
    ) + node.attr("low")
