"""Comparisons, boolean operators and Where, in float arithmetic on zeros and ones."""

from collections.abc import Callable

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import as_float, exact_cast, require

_LARGEST = float(np.finfo(np.float32).max)


@lowering("GreaterOrEqual", "LessOrEqual")
def inclusive_comparison(node: Node) -> Results:
    """An inclusive comparison from a strict one."""
    if node[0].is_float:
        # NaN is neither less nor greater, so the negation would be true of it.
        strict = op.Greater if node.op == "GreaterOrEqual" else op.Less
        return op.Or(strict(*node.inputs), op.Equal(*node.inputs))
    return op.Not(op.Less(*node.inputs) if node.op == "GreaterOrEqual" else op.Greater(*node.inputs))


@lowering(
    "Greater", "Less", "Equal", stage=Stage.GENERIC, limit="a comparison with NaN, or of two infinities, may be wrong"
)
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


def _lets_through(what: str) -> Callable[[Node], str | None]:
    """The limit of a Where in arithmetic, unless both of its operands are known numbers."""

    def limit(node: Node) -> str | None:
        is_known = all(value.const is not None and np.isfinite(value.const).all() for value in node.operands[1:])
        return None if is_known else f"Where is computed in arithmetic, so {what} that it does not choose may spoil it"

    return limit


@lowering("Where", stage=Stage.GENERIC, limit=_lets_through("a NaN or an infinity"))
def where_by_products(node: Node) -> Results:
    """Where as a sum of masked operands."""
    require(node[1].dtype == np.float32)
    mask = as_float(node[0])
    return mask * _finite(node[1]) + (1 - mask) * _finite(node[2])


def _finite(value: Value) -> Value:
    """Infinity times zero is NaN."""
    return value if value.const is None else constant(value.const.clip(-_LARGEST, _LARGEST))


def _by_clamps(node: Node, is_bound_first: bool) -> Value:
    require(node[1].dtype == np.float32)
    require(all(value.const is None or np.isfinite(value.const).all() for value in node.operands[1:]))

    def masked(value: Value, mask: Value) -> Value:
        if value.const is not None:
            return mask * value
        bound = mask * _LARGEST
        return op.Max(-bound, op.Min(bound, value)) if is_bound_first else op.Max(op.Min(value, bound), -bound)

    mask = as_float(node[0])
    return masked(node[1], mask) + masked(node[2], 1 - mask)


# ONNX passes a NaN on through Min. OpenCV 4 drops it on one side, which differs by release, so the search tries both.
@lowering("Where", stage=Stage.GENERIC, limit=_lets_through("in some runtimes a NaN"))
def where_by_clamps(node: Node) -> Results:
    """Where by clamping the unchosen operand to zero, which infinite values survive."""
    return _by_clamps(node, is_bound_first=True)


@lowering("Where", stage=Stage.GENERIC, limit=_lets_through("in some runtimes a NaN"))
def where_by_swapped_clamps(node: Node) -> Results:
    """Where by clamping the unchosen operand to zero, with each bound second."""
    return _by_clamps(node, is_bound_first=False)


@lowering("IsNaN")
def is_nan(node: Node) -> Results:
    """IsNaN as x != x."""
    return op.Not(op.Equal(node[0], node[0]))


@lowering("IsNaN")
def is_unordered(node: Node) -> Results:
    """IsNaN as being neither above -1 nor below 1."""
    return op.Not(op.Or(op.Greater(node[0], -1), op.Less(node[0], 1)))


@lowering("IsInf")
def is_infinite(node: Node) -> Results:
    """IsInf as a comparison with the largest finite value."""
    largest = np.finfo(node[0].dtype).max
    above, below = op.Greater(node[0], largest), op.Less(node[0], -largest)
    if node.attr("detect_positive") and node.attr("detect_negative"):
        return op.Or(above, below)
    return above if node.attr("detect_positive") else below if node.attr("detect_negative") else None
