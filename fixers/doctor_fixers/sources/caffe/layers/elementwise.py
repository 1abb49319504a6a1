"""Activations, and arithmetic between tensors."""

import functools
import math

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import per_channel, reshape
from doctor_fixers.sources.caffe.network import builds, weights

_SAME_IN_ONNX = (
    "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Celu", "Cos", "Cosh", "Erf", "Floor", "Gelu",
    "HardSigmoid", "HardSwish", "Log", "Reciprocal", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh",
    "Softplus", "Softsign", "Sqrt", "Tan", "ThresholdedRelu",
)  # fmt: skip
_OPERATORS = {name: name for name in _SAME_IN_ONNX} | {
    "AbsVal": "Abs",
    "BNLL": "Softplus",
    "ELU": "Elu",
    "TanH": "Tanh",
}
_ATTRIBUTES = ("alpha", "beta", "gamma", "bias", "lambd")
_COMBINATIONS = {"PROD": "Mul", "SUM": "Add", "MAX": "Max", "0": "Mul", "1": "Add", "2": "Max"}


@builds(*_OPERATORS)
def activation(layer: Layer, x: Value) -> Value:
    attrs = {key: float(layer.get(key)) for key in _ATTRIBUTES if layer.all(key)}
    return make(_OPERATORS[layer.kind], [x], attrs)[0]


@builds("ReLU")
def relu(layer: Layer, x: Value) -> Value:
    slope = float(layer.get("negative_slope", 0))
    return op.LeakyRelu(x, alpha=slope) if slope else op.Relu(x)


@builds("ReLU6")
def relu6(layer: Layer, x: Value) -> Value:
    return op.Clip(x, float(layer.get("min_value", 0)), float(layer.get("max_value", 6)))


@builds("PReLU", "ChannelsPReLU")
def prelu(layer: Layer, x: Value) -> Value:
    slopes = weights(layer, 0).ravel()
    if len(slopes) == 1:
        return op.LeakyRelu(x, alpha=float(slopes[0]))
    return op.PRelu(x, for_channels(layer, x, slopes).array[0])


@builds("Swish")
def swish(layer: Layer, x: Value) -> Value:
    return x * op.Sigmoid(x)


@builds("Mish")
def mish(layer: Layer, x: Value) -> Value:
    """x * tanh(softplus(x)) with one sigmoid, which makes YOLOv4 several times faster in ONNX Runtime."""
    rest = op.Sigmoid(-x)
    square = rest * rest
    return x * ((1 - square) / (1 + square))


@builds("GeluApproximation")
def approximate_gelu(layer: Layer, x: Value) -> Value:
    return op.Gelu(x, approximate="tanh")


@builds("Power")
def power(layer: Layer, x: Value) -> Value:
    base, exponent = x * float(layer.get("scale", 1)) + float(layer.get("shift", 0)), float(layer.get("power", 1))
    return base if exponent == 1 else op.Pow(base, exponent)


@builds("Exp")
def exponential(layer: Layer, x: Value) -> Value:
    base = layer.get("base", -1)
    factor = 1.0 if base == -1 else math.log(base)
    return op.Exp(x * (layer.get("scale", 1) * factor) + layer.get("shift", 0) * factor)


@builds("Softmax", "SoftMax")
def softmax(layer: Layer, x: Value) -> Value:
    # OpenCV's importer supplies Caffe's default axis only for the usual spelling.
    return op.Softmax(x, axis=layer.get("axis", 1 if layer.kind == "Softmax" else -1))


@builds("Dropout", "Identity", "Silence", "Split")
def unchanged(layer: Layer, x: Value, *others: Value) -> list[Value]:
    # Faster R-CNN's fork scales in inference, and not in training.
    if not layer.get("scale_train", True):
        x = x * (1 - layer.get("dropout_ratio", 0.5))
    return [x] * len(layer.outputs)


@builds("Const")
def stored(layer: Layer) -> Value:
    return constant(weights(layer, 0))


@builds("Eltwise")
def eltwise(layer: Layer, *inputs: Value) -> Value:
    if (operation := str(layer.get("operation", "SUM"))) not in _COMBINATIONS:
        raise layer.fault(f"has the unknown operation {operation}")
    terms = [x * float(factor) for x, factor in zip(inputs, layer.all("coeff") or [1] * len(inputs), strict=True)]
    return functools.reduce(getattr(op, _COMBINATIONS[operation]), terms)


def for_channels(layer: Layer, x: Value, numbers: np.ndarray) -> Value:
    if numbers.size != x.dim(1):
        raise layer.fault(f"gets {x.dim(1)} channels, and has weights for {numbers.size}")
    return per_channel(constant(numbers), x.rank)


@builds("Scale", "Shift")
def scale(layer: Layer, x: Value, factor: Value | None = None) -> Value:
    axis = 0 if layer.kind == "Shift" else layer.get("axis", 1) % x.rank
    operands = [constant(weights(layer, index)) for index in range(len(layer.blobs))]
    first, *rest = (_laid_over(layer, x, operand, axis) for operand in ([factor] if factor else []) + operands)
    if rest:
        return x * first + rest[0]
    return x + first if layer.kind == "Shift" or layer.get("bias_term", False) else x * first


@builds("Axpy")
def axpy(layer: Layer, factor: Value, x: Value, y: Value) -> Value:
    """OpenCV scales the third input, where the layer's authors scale the second."""
    return y * _laid_over(layer, y, factor, 1) + x


def _laid_over(layer: Layer, x: Value, operand: Value, axis: int) -> Value:
    """Shaped to cover the axes of `x` from `axis` on, as far as its values go."""
    if axis == 0 and operand.const is None and operand.rank == 2 and operand.dim(1) == x.dim(1):
        # A factor for each picture and channel, as in a squeeze-and-excite block, needs no fixed batch.
        return op.Unsqueeze(operand, list(range(2, x.rank)))
    if operand.size == 1:
        return reshape(operand, [])
    for end in range(axis + 1, x.rank + 1):
        if math.prod(covered := [x.dim(index) for index in range(axis, end)]) == operand.size:
            return reshape(operand, [*[1] * axis, *covered, *[1] * (x.rank - end)])
    raise layer.fault(f"cannot spread {operand.size} factors over its input {x!r}")
