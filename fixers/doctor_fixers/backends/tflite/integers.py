"""Quantised ONNX as TFLite's integer kernels.

QuantizeLinear and DequantizeLinear become builtins. A layer that then lies between them is given their codes.
A node's attribute `scales` has a Scale, or None, for each of its inputs and then for each of its outputs.
"""

from dataclasses import dataclass, replace

import numpy as np

from doctor_fixers.backends.tflite.builtins import PREFIX, builtin
from doctor_fixers.backends.tflite.operators import translates
from doctor_fixers.onnx.build import Results, make, rebuild
from doctor_fixers.onnx.graph import Graph, Node, Value, constant
from doctor_fixers.onnx.packing import Packed, as_codes
from doctor_fixers.onnx.protos import dtype_of
from doctor_fixers.onnx.shaping import require

_QUANTIZE, _DEQUANTIZE = f"{PREFIX}QUANTIZE", f"{PREFIX}DEQUANTIZE"
# Their results have the scale of their first operand.
_MOVES = (
    "RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "SLICE", "STRIDED_SLICE", "PAD", "MAX_POOL_2D",
    "RESIZE_NEAREST_NEIGHBOR", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH",
)  # fmt: skip
# The weights' axis of output channels.
_LAYERS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
# These take any scales.
_RESCALING = ("ADD", "SUB", "MUL", "MEAN", "RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH")


@dataclass(frozen=True, eq=False)
class Scale:
    step: np.ndarray
    zero: np.ndarray
    axis: int = 0

    def is_like(self, other: Scale) -> bool:
        return np.array_equal(self.step, other.step) and np.array_equal(self.zero, other.zero)


def _signed_scale(node: Node, dtype: np.dtype) -> Scale:
    """TFLite's kernels are for int8, so uint8 codes are moved down by 128."""
    require(dtype in (np.int8, np.uint8) and node[1].dtype == np.float32 and node[1].array.size == 1)
    zero = node[2].ints[0] if node.input(2) else 0
    return Scale(node[1].array.ravel(), np.array([zero - 128 * (dtype == np.uint8)]))


def _converted(name: str, value: Value, dtype: type, before: Scale | None, after: Scale | None) -> Value:
    return builtin(name, [value], value, dtype=dtype, scales=(before, after))


@translates("QuantizeLinear")
def _quantize(node: Node) -> Results:
    dtype = node[2].dtype if node.input(2) else np.dtype(dtype_of(node.attr("output_dtype", 0)) or np.uint8)
    scale = _signed_scale(node, dtype)
    require(node[0].dtype == np.float32)
    codes = _converted("QUANTIZE", node[0], np.int8, None, scale)
    if dtype == np.int8:
        return codes
    return _converted("QUANTIZE", codes, np.uint8, scale, replace(scale, zero=scale.zero + 128))


@translates("DequantizeLinear")
def _dequantize(node: Node) -> Results:
    codes, scale = node[0], _signed_scale(node, node[0].dtype)
    require(codes.const is None)
    own = replace(scale, zero=scale.zero + 128 * (codes.dtype == np.uint8))
    maker = codes.made_by(_QUANTIZE)
    # A tensor has one scale, and the kernel that writes it would take notice of that.
    has_other_scale = maker and not maker.attrs["scales"][1].is_like(own)
    if has_other_scale or (not maker and codes.node and codes.node.name not in _MOVES):
        real = builtin("CAST", [codes], codes, dtype=np.float32)
        return (real - float(own.zero[0])) * own.step[0]
    if codes.dtype == np.uint8:
        codes = maker[0] if maker else _converted("QUANTIZE", codes, np.int8, own, scale)
    return _converted("DEQUANTIZE", codes, np.float32, scale, None)


def unpacked(form: Packed) -> Value:
    """The default delegate unpacks such weights once, as it loads the model."""
    scale = None if form.step is None or form.zero is None else Scale(form.step, form.zero, form.axis)
    return _converted("DEQUANTIZE", constant(form.codes), np.float32, scale, None)


def in_integers(graph: Graph) -> Graph:
    rounding = {node for node in graph.nodes if node.op == _QUANTIZE and node[0].is_float}

    def rewrite(node: Node) -> Results:
        return _codes(node[0], node.attrs["scales"][1])

    return rebuild(graph, rewrite, only=rounding) if rounding else graph


def _codes(value: Value, scale: Scale) -> Value | None:
    """The value at this scale, computed in integers all the way from codes. None if it cannot be."""
    if found := _source_codes(value):
        return found[0] if found[1].is_like(scale) else _converted("QUANTIZE", found[0], np.int8, found[1], scale)
    if not (node := value.node):
        return None
    if node.name in _MOVES:
        return _moved(node, codes, scale) if (codes := _codes(node[0], scale)) else None
    if node.name == "CONCATENATION":
        parts = [_codes(part, scale) for part in node.operands]
        return _with_codes(node, [(part, scale) for part in parts if part], scale) if all(parts) else None
    operands = [_source_codes(operand) if operand.is_float else (operand, None) for operand in node.operands]
    given = operands[0][1] if operands and operands[0] else None
    if node.name in _LAYERS and operands[0] and given and (weights := _integer_weights(node, given)):
        return _with_codes(node, [operands[0], *weights], scale)
    keeps_scale = node.name == "AVERAGE_POOL_2D" and given and given.is_like(scale)
    if (node.name in _RESCALING or keeps_scale) and all(operands):
        return _with_codes(node, [operand for operand in operands if operand], scale)
    return None


def _source_codes(value: Value) -> tuple[Value, Scale] | None:
    """The codes that a float value is, perhaps after being moved about."""
    node = value.node
    if node and node.op == _DEQUANTIZE:
        return node[0], node.attrs["scales"][0]
    if node and node.name in _MOVES and (found := _source_codes(node[0])):
        return _moved(node, *found), found[1]
    return None


def _moved(node: Node, codes: Value, scale: Scale) -> Value:
    return _with_codes(node, [(codes, scale), *((operand, None) for operand in node.operands[1:])], scale)


def _with_codes(node: Node, operands: list[tuple[Value, Scale | None]], scale: Scale) -> Value:
    values, scales = zip(*operands, strict=True)
    return make(node.op, values, {**node.attrs, "scales": (*scales, scale)}, [Value(np.int8, node.output.shape)])[0]


def _integer_weights(layer: Node, given: Scale) -> list[tuple[Value, Scale | None]] | None:
    """The weights and the bias, if the weights were signed codes with no zero point."""
    weights, axis = layer[1].array, _LAYERS[layer.name]
    form = as_codes(weights, None) or as_codes(weights, axis)
    if not form or form.step is None or form.zero is None or form.zero.any():
        return None
    # A convolution's kernel wants a step for each filter.
    steps = form.step if layer.name == "FULLY_CONNECTED" else np.resize(form.step, weights.shape[axis])
    zeros, bias = np.zeros(steps.shape, np.int64), np.rint(layer[2].array / (given.step * steps))
    if np.abs(bias).max() > np.iinfo(np.int32).max / 2:
        return None
    return [
        (constant(form.codes), Scale(steps, zeros, axis)),
        (constant(bias, np.int32), Scale(given.step * steps, zeros)),
    ]
