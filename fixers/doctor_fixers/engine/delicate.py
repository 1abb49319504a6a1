"""The operators that runtimes tend to get wrong only on some values, and such values."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from doctor.hints import Shape

_OVERFLOWING = (
    "Celu Cosh Elu Erf Exp Gelu LogSoftmax Mish ReduceLogSumExp Selu Sigmoid Sinh Softmax Softplus Swish Tanh"
)
_SINGULAR = "Div Log LpNormalization Mod Pow Reciprocal Sign Sqrt"
_AT_A_THRESHOLD = "ArgMax ArgMin Ceil Equal Floor Greater GreaterOrEqual Less LessOrEqual Round ThresholdedRelu Where"
DELICATE = frozenset(f"{_OVERFLOWING} {_SINGULAR} {_AT_A_THRESHOLD}".split())
# A lowering keeps the others within their range, but the typical values may all lie on one side of these.
COMPARISONS = frozenset(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"))
# The whole model is allowed as much.
EDGE_TOLERANCE = 1e-3
# Halves show how it rounds. Past 89, exp overflows float32, and past a gap of 104 it underflows.
_FLOATS = (0, 0, 0.3, 0.5, 1, 1.5, 2.5, 7, 30, 120)
# No zero, since an integer division by it ends the process.
_INTEGERS = (1, 2, 3, 7, 30, 120)
_LEAST_VALUES = 60

Key = TypeVar("Key")


def edge_feeds[Key](operands: Mapping[Key, tuple[Shape, Any]], most: int = 20) -> list[dict[Key, np.ndarray]]:
    """For operands of these shapes and types. Small ones need several feeds to meet every value."""
    rng, size = np.random.default_rng(0), max(math.prod(shape) for shape, _ in operands.values())
    count = min(math.ceil(_LEAST_VALUES / max(size, 1)), most)
    # Drawn in one go, so that the feeds together hold every value.
    drawn = {key: _edge_values((count, *shape), dtype, rng) for key, (shape, dtype) in operands.items()}
    return [{key: values[turn, ...] for key, values in drawn.items()} for turn in range(count)]


def _edge_values(shape: Shape, dtype: Any, rng: np.random.Generator) -> np.ndarray:
    """Values of both signs from a short list, so that ties come up too."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    sizes = np.array(_FLOATS if kind == "f" else _INTEGERS)
    choices = sizes if kind == "u" else np.concatenate([sizes, 0 - sizes])
    return np.asarray(rng.permutation(np.resize(rng.permutation(choices), math.prod(shape))).reshape(shape), dtype)
