"""ONNX's fused quantised operators as a float operator between conversions, which is what integers.py looks for."""

import numpy as np

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.shaping import as_float, per_channel, require

_BINARY = ("QLinearAdd", "QLinearMul", "QLinearMatMul")
_UNARY = ("QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")


def unfused(node: Node) -> Value | None:
    if node.name not in (*_BINARY, *_UNARY, "QLinearConv", "QGemm"):
        return None
    require(not node.attr("channels_last") and (node.name != "QGemm" or node.attr("alpha", 1) == 1))
    attrs = {name: content for name, content in node.attrs.items() if name != "channels_last"}
    name, operands, result = node.name.removeprefix("QLinear"), [_real(node, 0)], 3
    if node.name in _BINARY:
        operands, result = [*operands, _real(node, 3, -1)], 6
    elif node.name == "QLinearConv":
        operands, result = [*operands, _real(node, 3, 0), *_bias(node, 8)], 6
    elif node.name == "QGemm":
        name, result = "Gemm", 7
        operands += [_real(node, 3, 0 if node.attr("transB") else 1), *_bias(node, 6)]
    elif node.name == "QLinearGlobalAveragePool":
        name, operands = "ReduceMean", [*operands, constant(range(2, node[0].rank), np.int64)]
    [real] = make(name, operands, attrs)
    return op.QuantizeLinear(real, node[result], node[result + 1]) if node.input(result) else real


def _real(node: Node, first: int, axis: int = 0) -> Value:
    """From the operands (codes, scale, zero point) that start at `first`. Weights come out as constants."""
    codes, scale, zero = node[first], node[first + 1], node[first + 2]
    if codes.const is None:
        return op.DequantizeLinear(codes, scale, zero)
    if scale.size > 1:
        scale, zero = per_channel(scale, codes.rank, axis), per_channel(zero, codes.rank, axis)
    return (as_float(codes) - as_float(zero)) * scale


def _bias(node: Node, position: int) -> list[Value]:
    return [as_float(node[position]) * (node[1] * node[4])] if node.input(position) else []
