"""Activations, in forms that stay accurate out to the tails."""

import math

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import OPENVINO
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import cast, require, reshape

_QUICK_GELU_ALPHA = 1.702
_GELU_CUBIC = 0.044715
# Exporters write a bound beyond this where they mean none.
_NO_BOUND = 1e30


def _negative_part(x: Value) -> Value:
    return -op.Relu(-x)


@lowering("Softplus")
def softplus(node: Node) -> Results:
    """Softplus as relu(x) + log(1 + exp(-|x|)), which cannot overflow."""
    return op.Relu(node[0]) + op.Log(op.Exp(-op.Abs(node[0])) + 1)


@lowering("Softsign")
def softsign(node: Node) -> Results:
    """Softsign as x / (1 + |x|)."""
    return node[0] / (op.Abs(node[0]) + 1)


@lowering("Elu", "Selu", "Celu")
def exponential_unit(node: Node) -> Results:
    """Elu, Selu or Celu from Relu and Exp."""
    x, alpha = node[0], node.attr("alpha")
    below = _negative_part(x) / alpha if node.op == "Celu" else _negative_part(x)
    return (op.Relu(x) + (op.Exp(below) - 1) * alpha) * node.attr("gamma", 1)


@lowering("LeakyRelu", "PRelu")
def leaky_relu(node: Node) -> Results:
    """A leaky activation from two Relus."""
    return op.Relu(node[0]) + _negative_part(node[0]) * (node.input(1) or node.attr("alpha"))


@lowering("ThresholdedRelu")
def thresholded_relu(node: Node) -> Results:
    """ThresholdedRelu as a comparison and a product."""
    x, threshold = node[0], node.attr("alpha")
    # Minus infinity times zero would be NaN.
    finite_below = op.Relu(x) if threshold >= 0 else op.Max(x, threshold)
    return finite_below * cast(op.Greater(x, threshold), x.dtype)


@lowering("HardSigmoid")
def hard_sigmoid(node: Node) -> Results:
    """HardSigmoid as a clipped line."""
    return op.Clip(node[0] * node.attr("alpha") + node.attr("beta"), 0, 1)


@lowering("HardSwish")
def hard_swish(node: Node) -> Results:
    """HardSwish as x * HardSigmoid(x)."""
    return node[0] * op.HardSigmoid(node[0], alpha=1 / 6, beta=0.5)


@lowering("Swish", "com.microsoft:QuickGelu")
def swish(node: Node) -> Results:
    """Swish as x * Sigmoid(alpha * x)."""
    return node[0] * op.Sigmoid(node[0] * node.attr("alpha", _QUICK_GELU_ALPHA))


@lowering("Swish", domain=OPENVINO)
def openvino_swish(node: Node) -> Results:
    """OpenVINO's Swish as x * Sigmoid(beta * x)."""
    beta = reshape(node[1], []) if node.input(1) else 1
    return node[0] * op.Sigmoid(node[0] * beta)


@lowering("Mish")
def mish(node: Node) -> Results:
    """Mish as x * Tanh(Softplus(x))."""
    return node[0] * op.Tanh(op.Softplus(node[0]))


@lowering("Gelu")
def gelu(node: Node) -> Results:
    """Gelu from Erf, or from Tanh where the model asks for that approximation."""
    x = node[0]
    if node.attr("approximate") == "tanh":
        return x * (op.Tanh((x + x * x * x * _GELU_CUBIC) * math.sqrt(2 / math.pi)) * 0.5 + 0.5)
    return x * (op.Erf(x * math.sqrt(0.5)) * 0.5 + 0.5)


@lowering("Clip")
def clip(node: Node) -> Results:
    """Clip as Max and Min."""
    low = op.Max(node[0], node[1]) if node.input(1) else node[0]
    return op.Min(low, node[2]) if node.input(2) else low


def _value_and_bound(node: Node) -> list[Value]:
    """The operands of Max or Min, with a constant last."""
    require(len(node.inputs) == 2 and node[0].is_float)
    return sorted(node.operands, key=lambda value: value.const is not None)


@lowering("Max", "Min")
def bound_away_from_zero(node: Node) -> Results:
    """Max or Min from Relu, for a bound that keeps values away from zero."""
    x, bound = _value_and_bound(node)
    # The result is at least as large as the bound, so adding the bound back rounds no digit away.
    require((bound.array >= 0).all() if node.op == "Max" else (bound.array <= 0).all())
    return op.Relu(x - bound) + bound if node.op == "Max" else bound - op.Relu(bound - x)


@lowering("Max", "Min", limit="Max or Min is inexact for a value far beyond its bound, and NaN for an infinite one")
def bound_by_relu(node: Node) -> Results:
    """Max or Min from Relu."""
    x, bound = _value_and_bound(node)
    if bound.const is not None and (bound.const * (1 if node.op == "Min" else -1) > _NO_BOUND).all():
        return op.Expand(x, node.output.dims)
    # Exact wherever x wins, which matters more than rounding at the bound.
    return x + op.Relu(bound - x) if node.op == "Max" else x - op.Relu(x - bound)


@lowering("Relu")
def relu_as_max(node: Node) -> Results:
    """Relu as Max(x, 0)."""
    return None if node[0].is_float else op.Max(node[0], 0)


@lowering("Softmax", "LogSoftmax")
def softmax(node: Node) -> Results:
    """Softmax from reductions."""
    axes = [node.attr("axis")]
    shifted = node[0] - op.ReduceMax(node[0], axes)
    total = op.ReduceSum(exponentials := op.Exp(shifted), axes)
    # With a Sub at the end, OpenCV 4.14 and 5.1 fuse all this back into their LogSoftmax, which underflows.
    return exponentials / total if node.op == "Softmax" else shifted + -op.Log(total)
