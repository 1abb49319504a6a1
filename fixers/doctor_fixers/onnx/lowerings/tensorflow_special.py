"""TensorFlow's special functions, as series that reach float32's precision."""

import math

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering

# From here on three terms of Stirling's series are enough. A smaller argument is first raised by this much.
_STIRLING_FROM = 4
_BESSEL_POINTS = 32
_BESSEL_ASYMPTOTIC_FROM = 50
_NEWTON_STEPS = 2
# The constant of Winitzki's approximation, which is within 0.002 of erfinv.
_WINITZKI = 0.147


def _raised(x: Value) -> tuple[Value, Value, list[Value]]:
    """Mirrors negative arguments. Gives where they were then small, the raised arguments, and the steps between."""
    mirrored = op.Where(op.Less(x, 0), 1 - x, x)
    is_small, small = op.Less(mirrored, _STIRLING_FROM), op.Min(mirrored, _STIRLING_FROM)
    return is_small, op.Where(is_small, mirrored + _STIRLING_FROM, mirrored), [small + n for n in range(_STIRLING_FROM)]


@lowering("Lgamma", domain=TENSORFLOW)
def log_gamma(node: Node) -> Results:
    """Lgamma from Stirling's series."""
    x = node[0]
    is_small, z, steps = _raised(x)
    inverse = 1 / z
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square / 1260))
    value = (z - 0.5) * (op.Log(z) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    value = value - op.Where(is_small, op.Log(math.prod(steps[1:], start=steps[0])), 0)
    reflected = math.log(math.pi) - op.Log(op.Abs(op.Sin((x - op.Round(x)) * math.pi))) - value
    return op.Where(op.Less(x, 0), reflected, value)


@lowering("Digamma", domain=TENSORFLOW)
def digamma(node: Node) -> Results:
    """Digamma from its asymptotic series."""
    x = node[0]
    is_small, z, steps = _raised(x)
    square = 1 / (z * z)
    value = op.Log(z) - 0.5 / z - square * (1 / 12 - square * (1 / 120 - square / 252))
    value = value - op.Where(is_small, sum((1 / step for step in steps[1:]), 1 / steps[0]), 0)
    angle = (x - op.Round(x)) * math.pi
    return op.Where(op.Less(x, 0), value - op.Cos(angle) / op.Sin(angle) * math.pi, value)


def _loses_the_tail(node: Node) -> str | None:
    return "Ndtri is less precise for probabilities below 1e-5" if node.name == "Ndtri" else None


@lowering("Erfinv", "Ndtri", limit=_loses_the_tail, domain=TENSORFLOW)
def inverse_error_function(node: Node) -> Results:
    """The inverse of Erf by Newton's method."""
    x = node[0] * 2 - 1 if node.name == "Ndtri" else node[0]
    logarithm = op.Log((1 - x) * (1 + x))
    middle = logarithm / 2 + 2 / (math.pi * _WINITZKI)
    y = op.Sign(x) * op.Sqrt(op.Relu(op.Sqrt(middle * middle - logarithm / _WINITZKI) - middle))
    for _ in range(_NEWTON_STEPS):
        y = y - (op.Erf(y) - x) * op.Exp(y * y) * (math.sqrt(math.pi) / 2)
    # Infinite at either end, and NaN beyond.
    y = op.Where(op.Less(op.Abs(x), 1), y, op.Sign(x) / op.Sqrt(1 - op.Abs(x)))
    return y * math.sqrt(2) if node.name == "Ndtri" else y


@lowering("BesselI0", "BesselI0e", "BesselI1", "BesselI1e", domain=TENSORFLOW)
def modified_bessel(node: Node) -> Results:
    """A modified Bessel function from its integral, and from its asymptotic series for large arguments."""
    x, order = node[0], int("1" in node.name)
    size = op.Abs(x)
    cosines = np.cos((np.arange(_BESSEL_POINTS) + 0.5) * np.pi / _BESSEL_POINTS)
    terms = op.Exp(op.Unsqueeze(size, [x.rank]) * (cosines - 1))
    # For order 1, this form of the integral has no terms that cancel.
    integral = op.ReduceMean(terms * (1 - cosines**2) ** order, [x.rank], keepdims=0) * (size if order else 1)
    far, mu = op.Max(size, _BESSEL_ASYMPTOTIC_FROM) * 8, 4 * order
    asymptotic = (1 - (mu - 1) / far * (1 - (mu - 9) / 2 / far)) / op.Sqrt(far * (math.pi / 4))
    scaled = op.Where(op.Less(size, _BESSEL_ASYMPTOTIC_FROM), integral, asymptotic) * (op.Sign(x) if order else 1)
    return scaled if node.name.endswith("e") else scaled * op.Exp(size)
