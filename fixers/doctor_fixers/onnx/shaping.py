"""Small building blocks for lowerings."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import EXACT, INAPPLICABLE, Decline, Graph, Value, constant
from doctor_fixers.onnx.protos import code_of

UNARY = (
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cast", "Ceil", "Celu", "Cos", "Cosh", "Elu", "Erf",
    "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN", "LeakyRelu", "Log", "Mish", "Neg", "Not",
    "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt",
    "Swish", "Tan", "Tanh", "ThresholdedRelu", "Clip",
)  # fmt: skip
REDUCTIONS = tuple(
    f"Reduce{kind}" for kind in ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
)
_MOST_ELEMENTS = 2**26
# As the end of a slice: to the end of the axis, whatever its length.
END = 2**62
# float32 holds every whole number up to this one.
LARGEST_WHOLE = 2**24
# The limit of a lowering that picks values by multiplying the others by zero.
FINITE_ONLY = "values are picked by products, so an infinite or NaN value spoils its neighbours"


def require(condition: Any, reason: str = INAPPLICABLE) -> None:
    if not condition:
        raise Decline(reason)


def affordable(*sizes: float) -> None:
    require(math.prod(sizes) <= _MOST_ELEMENTS, "the tensors that it needs would be too large")


def cast(value: Value, dtype: Any) -> Value:
    return op.Cast(value, to=code_of(np.dtype(dtype)))


def exact_cast(value: Value, dtype: Any) -> Value:
    """A cast of values that `dtype` can hold, which a later cast back may cancel."""
    return make("Cast", [value], {"to": code_of(np.dtype(dtype))}, tags=frozenset({EXACT}))[0]


def as_float(value: Value) -> Value:
    return cast(value, np.float32)


def reshape(value: Value, dims: Sequence[int]) -> Value:
    return op.Reshape(value, list(dims))


def with_rank(value: Value, rank: int) -> Value:
    return value if value.rank >= rank else op.Unsqueeze(value, list(range(rank - value.rank)))


def move_axis(value: Value, source: int, destination: int) -> Value:
    perm = list(range(value.rank))
    perm.insert(destination % value.rank, perm.pop(source))
    return op.Transpose(value, perm=perm)


def inverse(perm: Sequence[int]) -> list[int]:
    return [list(perm).index(axis) for axis in range(len(perm))]


def part(value: Value, axis: int, start: int, stop: int, step: int = 1) -> Value:
    return op.Slice(value, [start], [stop], [axis], [step])


def item(value: Value, axis: int, index: int) -> Value:
    """One position of an axis, without that axis."""
    return op.Squeeze(part(value, axis, index, index + 1), [axis])


def stack(values: Sequence[Value], axis: int) -> Value:
    return op.Concat(*(op.Unsqueeze(value, [axis]) for value in values), axis=axis)


def full(dims: Sequence[int], fill: Any, dtype: Any) -> Value:
    affordable(*dims)
    return constant(np.full(dims, fill, dtype))


def per_channel(value: Value, rank: int, axis: int = 1) -> Value:
    """A vector, shaped to broadcast along `axis` of a tensor of that rank."""
    return reshape(value, [-1 if index == axis % rank else 1 for index in range(rank)])


def along(value: Value, axis: int, function: Callable[[Value], Value]) -> Value:
    """Apply a function of matrices to one axis: it gets that axis as columns, and may change their number."""
    moved = move_axis(value, axis, -1)
    result = function(reshape(moved, [moved.size // moved.dims[-1], moved.dims[-1]]))
    return move_axis(reshape(result, [*moved.dims[:-1], result.dims[-1]]), -1, axis)


def indicator(condition: Value) -> Value:
    """1.0 where a comparison holds, and 0.0 elsewhere."""
    return as_float(condition)


def one_hot(indices: Value, depth: int) -> Value:
    """A float matrix with a row for each index. Negative indices count from the end."""
    affordable(indices.size, depth)
    column = as_float(reshape(indices, [indices.size, 1]))
    column = column + indicator(op.Less(column, 0)) * depth
    return op.Relu(1 - op.Abs(column - np.arange(depth)[None]))


def as_computed(value: Value, graph: Graph) -> Value:
    """For a runtime that can return only what a layer computes from an input, and so no constant."""
    anchor = next((source for source in graph.inputs if source.is_static), None)
    if value.const is None or not anchor:
        return value
    return op.Sign(as_float(part(reshape(anchor, [1, anchor.size]), 1, 0, 1))) * 0 + as_float(value)


def unless_finite(*values: Value) -> str | None:
    """FINITE_ONLY, except for constants that are seen to be finite."""
    is_finite = all(value.const is not None and np.isfinite(value.const).all() for value in values)
    return None if is_finite else FINITE_ONLY
