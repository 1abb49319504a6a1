"""Quantised operators, computed in float with the same rounding."""

from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import MICROSOFT
from doctor_fixers.onnx.graph import NEWEST, Node, Value, constant
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.lowerings.attention import self_attention
from doctor_fixers.onnx.lowerings.fused import embedded
from doctor_fixers.onnx.opsets import upgrade
from doctor_fixers.onnx.protos import dtype_of
from doctor_fixers.onnx.shaping import as_float, cast, exact_cast, move_axis, per_channel, require, reshape

GROWS = "quantised weights are stored as float32, so the file is larger"


def _spread(parameter: Value, like: Value, axis: int, block: int = 0) -> Value:
    """A scale or zero point, shaped to broadcast over the tensor."""
    parameter = as_float(parameter)
    if block:
        return op.Gather(parameter, np.arange(like.dim(axis)) // block, axis=axis)
    return reshape(parameter, []) if parameter.size == 1 else per_channel(parameter, like.rank, axis)


def _centred(value: Value, zero: Value | None, axis: int = 1, block: int = 0) -> Value:
    return as_float(value) - _spread(zero, value, axis, block) if zero else as_float(value)


def _real(node: Node, first: int, axis: int = 1) -> Value:
    """The value of the operands (tensor, scale, zero point) that start at `first`."""
    return _centred(node[first], node.input(first + 2), axis) * _spread(node[first + 1], node[first], axis)


def _rounded(steps: Value, zero: Value | None, dtype: Any) -> Value:
    import ml_dtypes

    require("int" in np.dtype(dtype).name)
    limits = ml_dtypes.iinfo(dtype)
    return exact_cast(op.Clip(op.Round(steps) + (zero or 0), float(limits.min), float(limits.max)), dtype)


def _scalar(parameter: Value) -> Value:
    return as_float(reshape(parameter, []))


def _requantised(real: Value, scale: Value, zero: Value | None, like: Value) -> Value:
    return _rounded(real / _scalar(scale), zero and _scalar(zero), (zero or like).dtype)


def _with_channels_first(node: Node) -> Value:
    inputs, like = [move_axis(node[0], -1, 1), *node.inputs[1:]], Value(node[0].dtype, None)
    name = "QLinearConv" if node.name == "QLinearConv" else node.op
    return move_axis(make(name, inputs, {**node.attrs, "channels_last": None}, [like])[0], 1, -1)


def _grows_if_weights(node: Node) -> str | None:
    return GROWS if node[0].const is not None and node[0].rank > 1 else None


@lowering("DequantizeLinear", "com.microsoft:DequantizeLinear", cost=_grows_if_weights)
def dequantize(node: Node) -> Results:
    """DequantizeLinear as a subtraction and a product."""
    axis, block = node.attr("axis", 1), node.attr("block_size", 0)
    real = _centred(node[0], node.input(2), axis, block) * _spread(node[1], node[0], axis, block)
    return cast(real, dtype_of(node.attr("output_dtype", 0)) or node[1].dtype)


@lowering("QuantizeLinear", "com.microsoft:QuantizeLinear", ignores=["output_dtype", "saturate"])
def quantize(node: Node) -> Results:
    """QuantizeLinear as a division, rounding and clipping."""
    axis, block, zero = node.attr("axis", 1), node.attr("block_size", 0), node.input(2)
    dtype = zero.dtype if zero else dtype_of(node.attr("output_dtype", 0)) or np.uint8
    return _rounded(
        as_float(node[0]) / _spread(node[1], node[0], axis, block), zero and _spread(zero, node[0], axis, block), dtype
    )


@lowering("DynamicQuantizeLinear")
def quantize_dynamically(node: Node) -> Results:
    """DynamicQuantizeLinear from the tensor's own range."""
    low, high = -op.Relu(op.ReduceMax(-node[0], keepdims=0)), op.Relu(op.ReduceMax(node[0], keepdims=0))
    scale = (high - low) / 255
    scale = scale + (1 - op.Sign(scale))
    zero = op.Round(op.Clip(-low / scale, 0, 255))
    return [_rounded(node[0] / scale, zero, np.uint8), scale, exact_cast(zero, np.uint8)]


@lowering("ConvInteger")
def unsigned_weights(node: Node) -> Results:
    """ConvInteger with its signed weights shifted to unsigned."""
    require(node[1].dtype == np.int8)
    zero = node[3].array if node.input(3) else np.int8(0)
    weights, zero = ((np.asarray(array).astype(np.int16) + 128).astype(np.uint8) for array in (node[1].array, zero))
    return op.ConvInteger(node[0], constant(weights), node.input(2), constant(zero), **node.attrs)


@lowering("MatMulInteger", "ConvInteger", stage=Stage.GENERIC, cost=GROWS)
def integer_product_in_float(node: Node) -> Results:
    """An integer product or convolution in float32."""
    if node.op == "ConvInteger":
        return exact_cast(
            op.Conv(_centred(node[0], node.input(2)), _centred(node[1], node.input(3), 0), **node.attrs), np.int32
        )
    return exact_cast(_centred(node[0], node.input(2), -2) @ _centred(node[1], node.input(3), -1), np.int32)


@lowering("QLinearConv", "QLinearMatMul", "com.microsoft:QLinearConv", "com.microsoft:QGemm", cost=GROWS)
def linear_layer_in_float(node: Node) -> Results:
    """A quantised layer in float32, rounded as before."""
    x = _centred(node[0], node.input(2))
    if node.name == "QLinearConv":
        if node.attr("channels_last"):
            return _with_channels_first(node)
        attrs = {**node.attrs, "channels_last": None}
        total = op.Conv(x, _centred(node[3], node[5], 0), node.input(8) and as_float(node[8]), **attrs)
    elif node.name == "QGemm":
        weights = _centred(node[3], node.input(5), 0 if node.attr("transB") else 1)
        total = op.Gemm(x, weights, node.input(6) and as_float(node[6]), **node.attrs, beta=node.attr("alpha", 1))
    else:
        total = x @ _centred(node[3], node[5], -1)
    step = _scalar(node[1]) * _spread(node[4], total, 1 if node.name == "QLinearConv" else -1)
    # QGemm has its bias before these two, and gives floats without them.
    scale, zero = (node.input(7), node.input(8)) if node.name == "QGemm" else (node.input(6), node.input(7))
    if not scale:
        return total * step
    return _rounded(total * (step / _scalar(scale)), zero and _scalar(zero), (zero or node[0]).dtype)


@lowering("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def quantised_arithmetic(node: Node) -> Results:
    """Quantised arithmetic in float32, rounded as before."""
    real = make(node.name.removeprefix("QLinear"), [_real(node, 0), _real(node, 3)])[0]
    return _requantised(real, node[6], node.input(7), node[0])


@lowering(
    "QLinearSigmoid",
    "QLinearLeakyRelu",
    "QLinearSoftmax",
    "QLinearGlobalAveragePool",
    "QLinearAveragePool",
    domain=MICROSOFT,
)
def quantised_function(node: Node) -> Results:
    """A quantised activation or pool in float32, rounded as before."""
    if node.attr("channels_last"):
        return _with_channels_first(node)
    attrs = {key: content for key, content in node.attrs.items() if key not in ("channels_last", "opset")}
    # QLinearSoftmax names the opset whose Softmax it means.
    [real] = upgrade(
        node.name.removeprefix("QLinear"), [_real(node, 0)], attrs, node.outputs, node.attr("opset", NEWEST)
    )
    return _requantised(real, node[3], node.input(4), node[0])


@lowering("QLinearWhere", domain=MICROSOFT)
def quantised_choice(node: Node) -> Results:
    """A quantised Where in float32, rounded as before."""
    return _requantised(op.Where(node[0], _real(node, 1), _real(node, 4)), node[7], node[8], node[1])


@lowering("NhwcMaxPool", domain=MICROSOFT)
def pool_channels_first(node: Node) -> Results:
    """NhwcMaxPool as MaxPool between two transposes."""
    return move_axis(op.MaxPool(move_axis(node[0], -1, 1), **node.attrs), 1, -1)


@lowering("QAttention", domain=MICROSOFT, cost=GROWS, ignores=["mask_filter_value"])
def quantised_attention(node: Node) -> Results:
    """QAttention as an integer product, and attention in float32."""
    require(not node.attr("do_rotary") and not node.attr("past_present_share_buffer"))
    product = as_float(op.MatMulInteger(node[0], node[1], node.input(6), node.input(7)))
    return self_attention(node, product * op.Mul(node[3], node[4]) + node[2], node.input(5), node.input(8), None)


@lowering("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embedding(node: Node) -> Results:
    """A fused quantised embedding as look-ups, a sum and LayerNormalization."""

    def real(place: int, codes: Value) -> Value:
        return (as_float(codes) - _scalar(node[13 + place])) * _scalar(node[8 + place])

    def look_up(table: int, rows: Value) -> Value:
        return real(table, op.Gather(node[2 + table], rows))

    return embedded(node, look_up, real(3, node[5]), real(4, node[6]), None)


@lowering("QLinearConcat", domain=MICROSOFT)
def quantised_concat(node: Node) -> Results:
    """A quantised Concat in float32, rounded as before."""
    parts = [_real(node, first) for first in range(2, len(node.inputs), 3)]
    return _requantised(op.Concat(*parts, axis=node.attr("axis")), node[0], node[1], node[2])


@lowering("DynamicQuantizeMatMul", "MatMulIntegerToFloat", cost=GROWS, domain=MICROSOFT)
def fused_integer_product(node: Node) -> Results:
    """A fused quantised product, taken apart."""
    if node.name == "DynamicQuantizeMatMul":
        x, scale, zero = make("DynamicQuantizeLinear", [node[0]], outputs=3)
        operands = [x, node[1], scale, node[2], zero, node.input(3), node.input(4)]
    else:
        operands = [node.input(index) for index in range(7)]
    a, b, a_scale, b_scale, a_zero, b_zero, bias = operands
    product = as_float(op.MatMulInteger(a, b, a_zero, b_zero)) * op.Mul(a_scale, b_scale)
    return product + bias if bias else product


@lowering("DynamicQuantizeLSTM", domain=MICROSOFT, limit="an LSTM no longer rounds its inputs to 8 bits", cost=GROWS)
def lstm_in_float(node: Node) -> Results:
    """A dynamically quantised LSTM with float weights."""

    def weights(codes: Value, scale: Value, zero: Value) -> Value:
        each = [codes.dims[0], 1, -1]
        return op.Transpose((as_float(codes) - reshape(as_float(zero), each)) * reshape(scale, each), perm=[0, 2, 1])

    inputs = [node[0], weights(node[1], node[8], node[9]), weights(node[2], node[10], node[11]), *node.inputs[3:8]]
    return make("LSTM", inputs, node.attrs, len(node.outputs))
