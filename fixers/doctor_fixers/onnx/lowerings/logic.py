"""Comparisons, boolean operators and Where, in float arithmetic on zeros and ones."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, constant
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import as_float, exact_cast, require

_LARGEST = float(np.finfo(np.float32).max)


@lowering("GreaterOrEqual", "LessOrEqual")
def inclusive_comparison(node: Node) -> Results:
    """An inclusive comparison as the negation of a strict one."""
    return op.Not(op.Less(*node.inputs) if node.op == "GreaterOrEqual" else op.Greater(*node.inputs))


@lowering("Greater", "Less", "Equal", stage=Stage.GENERIC)
def comparison_by_sign(node: Node) -> Results:
    """A comparison from the sign of the difference."""
    require(node[0].dtype == np.float32)
    sign = op.Sign(node[1] - node[0] if node.op == "Less" else node[0] - node[1])
    return exact_cast(1 - op.Abs(sign) if node.op == "Equal" else op.Relu(sign), bool)


@lowering("Not", "And", "Or", "Xor")
def boolean_arithmetic(node: Node) -> Results:
    """A boolean operator in arithmetic."""
    a = as_float(node[0])
    if node.op == "Not":
        return exact_cast(1 - a, bool)
    b = as_float(node[1])
    return exact_cast(a * b if node.op == "And" else op.Sign(a + b) if node.op == "Or" else op.Abs(a - b), bool)


@lowering("Where", stage=Stage.GENERIC)
def where_with_infinity(node: Node) -> Results:
    """Where with an infinite constant, as in an attention mask, from the logarithm of zero."""
    mask, infinities = as_float(node[0]), []
    for taken, value in ((mask, node[1]), (1 - mask, node[2])):
        for sign in (1, -1) if value.const is not None and value.dtype == np.float32 else ():
            if (places := value.array == sign * np.inf).any():
                infinities.append(op.Log(1 - taken * places) * -sign)
    require(infinities)
    finite = (
        v if v.const is None else constant(np.nan_to_num(v.const, posinf=0, neginf=0)) for v in (node[1], node[2])
    )
    return sum(infinities, op.Where(node[0], *finite))


@lowering("Where", stage=Stage.GENERIC)
def where_by_products(node: Node) -> Results:
    """Where as a sum of masked operands."""
    require(node[1].dtype == np.float32)
    mask = as_float(node[0])
    # Infinity times zero is NaN.
    chosen, other = (v if v.const is None else constant(v.const.clip(-_LARGEST, _LARGEST)) for v in (node[1], node[2]))
    return mask * chosen + (1 - mask) * other


@lowering("Where", stage=Stage.GENERIC)
def where_by_clamps(node: Node) -> Results:
    """Where by clamping the unchosen operand to zero, which infinite values survive."""
    require(node[1].dtype == np.float32)
    mask = as_float(node[0])
    bounds = (mask * _LARGEST, (1 - mask) * _LARGEST)
    chosen, other = (
        op.Max(-bound, op.Min(bound, value)) for bound, value in zip(bounds, node.operands[1:], strict=True)
    )
    return chosen + other


@lowering("IsNaN")
def is_nan(node: Node) -> Results:
    """IsNaN as x != x."""
    return op.Not(op.Equal(node[0], node[0]))


@lowering("IsInf")
def is_infinite(node: Node) -> Results:
    """IsInf as a comparison with the largest finite value."""
    largest = np.finfo(node[0].dtype).max
    above, below = op.Greater(node[0], largest), op.Less(node[0], -largest)
    if node.attr("detect_positive") and node.attr("detect_negative"):
        return op.Or(above, below)
    return above if node.attr("detect_positive") else below if node.attr("detect_negative") else None
