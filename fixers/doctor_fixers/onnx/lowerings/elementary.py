"""Elementary functions from the few that every runtime has."""

import functools
import math

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import cast, require

# Past this, x * x + 1 is x * x in float64 too, and the square is still finite in float32.
_HUGE = 1e18
# Abramowitz and Stegun's formula 7.1.26.
_ERF_SCALE = 0.3275911
_ERF_SERIES = [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592]


def log1p(x: Value) -> Value:
    """log(1 + x), plus what the sum rounded away. That only counts near zero, and is not finite at -1 or infinity."""
    near = op.Clip(x, -0.5, 1)
    return op.Log(x + 1) + (near - ((near + 1) - 1)) / (near + 1)


def _asinh(x: Value) -> Value:
    size = op.Abs(x)
    bounded = op.Min(size, _HUGE)
    return op.Sign(x) * log1p(size + size * (bounded / (op.Sqrt(bounded * bounded + 1) + 1)))


_FORMULAS = {
    "Neg": lambda x: x * -1,
    "Abs": lambda x: op.Relu(x) + op.Relu(-x),
    "Reciprocal": lambda x: op.Pow(x, np.asarray(-1, x.dtype)),
    "Sqrt": lambda x: op.Pow(x, np.asarray(0.5, x.dtype)),
    "Ceil": lambda x: -op.Floor(-x),
    "Tan": lambda x: op.Sin(x) / op.Cos(x),
    "Cosh": lambda x: (op.Exp(x) + op.Exp(-x)) * 0.5,
    # Through Tanh, these two lose no digits near zero.
    "Sinh": lambda x: op.Tanh(x) * (op.Exp(x) + op.Exp(-x)) * 0.5,
    "Expm1": lambda x: op.Tanh(x * 0.5) * (op.Exp(x) + 1),
    "Log1p": log1p,
    "Asinh": _asinh,
    "Acosh": lambda x: op.Log(x + op.Sqrt((x - 1) * (x + 1))),
    "Atanh": lambda x: (log1p(x) - log1p(-x)) * 0.5,
    "Asin": lambda x: op.Atan(x / (op.Sqrt((1 - x) * (x + 1)) + 1)) * 2,
    "Acos": lambda x: math.pi / 2 - op.Asin(x),
    "Sign": lambda x: cast(op.Greater(x, 0), x.dtype) - cast(op.Less(x, 0), x.dtype),
}


@lowering(*_FORMULAS)
def elementary_identity(node: Node) -> Results:
    """An elementary function from simpler ones."""
    return _FORMULAS[node.name](node[0])


def _polynomial(x: Value, coefficients: list[float]) -> Value:
    """Highest power first."""
    return functools.reduce(lambda total, c: total * x + c, coefficients[2:], x * coefficients[0] + coefficients[1])


def _series_limit(node: Node) -> str | None:
    return f"{node.op} keeps about 7 digits of float64" if node.output.dtype == np.float64 else None


@lowering("Erf", limit=_series_limit)
def erf(node: Node) -> Results:
    """Erf by Abramowitz and Stegun's formula 7.1.26, within float32 rounding."""
    x = node[0]
    t = 1 / (op.Abs(x) * _ERF_SCALE + 1)
    series = _polynomial(t, _ERF_SERIES) * t
    return op.Sign(x) * (1 - series * op.Exp(-(x * x)))


@lowering("Atan", limit=_series_limit)
def arctangent(node: Node) -> Results:
    """Atan by halving the angle twice, then its series."""
    x = op.Clip(node[0], -_HUGE, _HUGE)
    for _ in range(2):
        x = x / (op.Sqrt(x * x + 1) + 1)
    return x * _polynomial(x * x, [4 * (-1) ** n / (2 * n + 1) for n in range(8, -1, -1)])


@lowering("Round")
def round_half_to_even(node: Node) -> Results:
    """Round from Floor, with halves going to the even neighbour."""
    lower = op.Floor(x := node[0])
    is_odd = lower - op.Floor(lower * 0.5) * 2
    side = op.Sign(x - lower - 0.5)
    return lower + op.Relu(side) + (1 - op.Abs(side)) * is_odd


def truncated(x: Value) -> Value:
    return op.Floor(op.Relu(x)) - op.Floor(op.Relu(-x))


@lowering("Mod")
def remainder_from_truncated(node: Node) -> Results:
    """Mod from the remainder of a division that rounds towards zero."""
    dividend, divisor = node[0], node[1]
    if dividend.is_float:
        require(not node.attr("fmod"))
        rest = op.Mod(dividend, divisor, fmod=1)
    else:
        rest = dividend - dividend / divisor * divisor
    if node.attr("fmod") or dividend.dtype.kind == "u":
        return rest
    signs_differ = op.Less(op.Sign(rest) * op.Sign(divisor), 0)
    return op.Where(signs_differ, rest + divisor, rest)


@lowering(
    "Mod", limit="Mod rounds its quotient, so it can be wrong near a multiple of the divisor, or for an infinite one"
)
def remainder(node: Node) -> Results:
    """Mod as a - b * floor(a / b)."""
    require(node[0].is_float)
    quotient = node[0] / node[1]
    return node[0] - node[1] * (truncated(quotient) if node.attr("fmod") else op.Floor(quotient))


@lowering("Pow")
def power(node: Node) -> Results:
    """Pow as products, a root, or Exp and Log."""
    x, exponent = node[0], node[1]
    if exponent.const is not None and exponent.size == 1 and exponent.rank <= x.rank:
        if (number := exponent.array.item()) in (1, 2, 3, 4):
            return functools.reduce(op.Mul, [x] * int(number))
        if number in (0.5, -0.5, -1):
            root = x if number == -1 else op.Sqrt(x)
            return root if number > 0 else 1 / root
    require(x.is_float)
    exponent = cast(exponent, x.dtype)
    is_odd = exponent - op.Floor(exponent * 0.5) * 2
    # 0 ** 0 is computed as 1 ** 0, because 0 * log(0) is NaN.
    both_zero = 1 - op.Sign(op.Abs(x) + op.Abs(exponent))
    magnitude = op.Exp(exponent * op.Log(op.Abs(x) + both_zero))
    return magnitude * (1 - op.Relu(-op.Sign(x)) * is_odd * 2)


@lowering("Sum", "Mean", "Max", "Min", stage=Stage.RESHAPE)
def in_pairs(node: Node) -> Results:
    """An operator of many operands, two at a time."""
    require(node.op in ("Sum", "Mean") or len(node.inputs) > 2)
    name = node.op if node.op in ("Max", "Min") else "Add"
    total = functools.reduce(lambda a, b: make(name, [a, b])[0], node.operands)
    return total / len(node.inputs) if node.op == "Mean" else total
