"""TensorFlow's colour operators."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import indicator, part


def _channels(picture: Value) -> list[Value]:
    return [part(picture, -1, n, n + 1) for n in range(3)]


def _hsv(red: Value, green: Value, blue: Value) -> list[Value]:
    value = op.Max(op.Max(red, green), blue)
    spread = value - op.Min(op.Min(red, green), blue)
    sixths = 6 * op.Where(op.Greater(spread, 0), spread, 1)
    hue = op.Where(op.Equal(green, value), (blue - red) / sixths + 1 / 3, (red - green) / sixths + 2 / 3)
    hue = op.Where(op.Equal(red, value), (green - blue) / sixths, hue)
    is_lit = op.Greater(value, 0)
    return [hue + indicator(op.Less(hue, 0)), spread * indicator(is_lit) / op.Where(is_lit, value, 1), value]


def _pure(hue: Value) -> Value:
    """The fully saturated colour."""
    return op.Clip(op.Abs(hue * 6 - np.array([3, 2, 4])) * np.array([1, -1, -1]) + np.array([-1, 2, 2]), 0, 1)


@lowering("RGBToHSV", "HSVToRGB", "AdjustHue", "AdjustSaturation", domain=TENSORFLOW)
def colour_arithmetic(node: Node) -> Results:
    """A change of colours in arithmetic."""
    hue, saturation, value = _channels(node[0]) if node.name == "HSVToRGB" else _hsv(*_channels(node[0]))
    if node.name == "RGBToHSV":
        return op.Concat(hue, saturation, value, axis=-1)
    if node.name == "AdjustHue":
        # This one keeps the least and the largest channel, even below zero.
        turned, least = hue + node[1], op.ReduceMin(node[0], [-1])
        return least + (value - least) * _pure(turned - op.Floor(turned))
    if node.name == "AdjustSaturation":
        saturation = op.Clip(saturation * node[1], 0, 1)
    return (1 - saturation + saturation * _pure(hue)) * value
