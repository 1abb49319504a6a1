"""Operators on the bits of integers, in integer arithmetic."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import cast, require

# Each bit costs a dozen nodes.
_MOST_BITS = 32


def _width(value: Value) -> int:
    return int(np.iinfo(value.dtype).bits)


def _floor_divided(x: Value, divisor: np.ndarray) -> Value:
    """Div rounds towards zero, and a shift downwards."""
    return (x - op.Mod(x, divisor)) / divisor


@lowering("BitShift")
def shift_by_arithmetic(node: Node) -> Results:
    """A shift by a constant as a product or a quotient."""
    x, counts = node[0], node[1].array.astype(np.int64)
    width, is_signed = _width(x), x.dtype.kind == "i"
    # ONNX shifts every bit out for a count that is negative or past the width.
    counts = np.where((counts < 0) | (counts > width), width, counts)
    if node.attr("direction") == "LEFT":
        return x * np.left_shift(1, counts).astype(x.dtype)
    # The type does not hold every power of two that is needed, so the longest shifts take several steps.
    longest = width - 1 - is_signed
    while counts.any():
        step = np.minimum(counts, longest)
        x, counts = _floor_divided(x, np.left_shift(np.ones((), x.dtype), step.astype(x.dtype))), counts - step
    return op.Expand(x, node.output.dims) if x is node[0] else x


@lowering("BitwiseNot")
def invert_by_subtraction(node: Node) -> Results:
    """BitwiseNot as a subtraction from all ones."""
    return constant(~np.zeros((), node[0].dtype)) - node[0]


def _common_bits(a: Value, b: Value) -> Value:
    """a & b. Where a constant has no bit set, that bit is not computed."""
    width, dtype = _width(a), a.dtype
    masks = [value.const for value in (a, b) if value.const is not None and (value.const >= 0).all()]
    count = min([width, *(int(mask.max()).bit_length() for mask in masks)])
    require(0 < count <= _MOST_BITS, "it has too many bits")
    total = constant(0, dtype)
    for weight in np.left_shift(1, np.arange(count)).astype(dtype):
        low_a, low_b = op.Mod(a, 2), op.Mod(b, 2)
        total = total + low_a * low_b * weight
        a, b = (a - low_a) / 2, (b - low_b) / 2
    return total


@lowering("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def combine_bit_by_bit(node: Node) -> Results:
    """A bitwise operator from the remainders of repeated halving."""
    a, b = node[0], node[1]
    common = _common_bits(a, b)
    if node.op == "BitwiseAnd":
        return common
    either = a - common + b
    return either if node.op == "BitwiseOr" else either - common


@lowering("BitCast", ignores=["to"])
def relabel_integers(node: Node) -> Results:
    """BitCast between integers of one width as Cast, which wraps around."""
    require(node[0].dtype.kind in "biu" and node.output.dtype.kind in "iu")
    return cast(node[0], node.output.dtype)
