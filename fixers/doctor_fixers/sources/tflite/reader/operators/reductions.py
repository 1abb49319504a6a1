"""Operators that work along an axis."""

import numpy as np

from doctor_fixers.backends.tflite import counterparts
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import as_float, reshape
from doctor_fixers.sources.tflite.reader.operation import Operation, reads

_REDUCTIONS = {builtin: name for name, builtin in counterparts.REDUCTIONS.items()}
_LOGICAL = {"REDUCE_ANY": "ReduceMax", "REDUCE_ALL": "ReduceMin"}
# What LiteRT's L2_NORMALIZATION divides by, at the least.
_LEAST_NORM = 1e-6


@reads(*_REDUCTIONS, *_LOGICAL)
def reduction(operation: Operation) -> Value:
    x = operation[0]
    if not x.rank or not (axes := sorted({axis % x.rank for axis in operation[1].ints})):
        return x
    attrs = {"keepdims": int(operation.option("keepDims"))}
    if operation.name in _LOGICAL:
        return op.Greater(make(_LOGICAL[operation.name], [as_float(x), axes], attrs)[0], 0)
    return make(_REDUCTIONS[operation.name], [x, axes], attrs)[0]


@reads("ARG_MAX", "ARG_MIN")
def position_of_extreme(operation: Operation) -> Value:
    x = as_float(operation[0]) if operation[0].dtype == np.bool_ else operation[0]
    name = "ArgMax" if operation.name == "ARG_MAX" else "ArgMin"
    return make(name, [x], {"axis": operation.axis(1), "keepdims": 0})[0]


@reads("TOPK_V2")
def largest(operation: Operation) -> list[Value]:
    return make("TopK", [operation[0], reshape(operation.index(1), [1])], {"axis": -1}, 2)


@reads("CUMSUM")
def running_sum(operation: Operation) -> Value:
    flags = {name: int(operation.option(name)) for name in ("exclusive", "reverse")}
    return op.CumSum(operation[0], np.int64(operation.axis(1)), **flags)


@reads("L2_NORMALIZATION")
def unit_length(operation: Operation) -> Value:
    x = operation[0]
    return x / op.Max(op.Sqrt(op.ReduceSum(x * x, [x.rank - 1])), _LEAST_NORM)


@reads("LOCAL_RESPONSE_NORMALIZATION")
def local_response(operation: Operation) -> Value:
    """ONNX divides alpha by the window's size, and TFLite does not."""
    size = 2 * operation.option("radius") + 1
    settings = {name: float(operation.option(name)) for name in ("bias", "beta")}
    first = op.Transpose(operation[0], perm=[0, 3, 1, 2])
    return op.Transpose(
        op.LRN(first, size=size, alpha=float(operation.option("alpha") * size), **settings), perm=[0, 2, 3, 1]
    )
