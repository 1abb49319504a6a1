"""ONNX Runtime's fused operators, and the operators that ONNX withdrew, taken apart."""

from collections.abc import Callable

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import MICROSOFT, STANDARD
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.opsets import upgrade
from doctor_fixers.onnx.shaping import END, part, require, reshape

_ADOPTED_BY_OPSET = 16


@lowering("FusedConv", "FusedGemm", domain=MICROSOFT)
def unfuse_activation(node: Node) -> Results:
    """A fused layer as the layer and its activation."""
    plain = {key: content for key, content in node.attrs.items() if not key.startswith("activation")}
    value = make(node.name.removeprefix("Fused"), node.inputs[:3], plain)[0]
    value = value + node[3] if node.input(3) else value
    activation, parameters = node.attr("activation"), node.attr("activation_params", [])
    if activation == "Clip":
        return op.Clip(value, *parameters)
    attrs = dict(zip(("alpha", "beta"), parameters, strict=False)) or {
        key: node.attr(f"activation_{key}") for key in ("alpha", "beta")
    }
    return make(activation, [value], attrs) if activation else value


@lowering("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def standard_gelu(node: Node) -> Results:
    """A fused Gelu as the standard one."""
    x = node[0] + node[1] if node.input(1) else node[0]
    return op.Gelu(x, approximate="tanh" if node.name == "FastGelu" else None)


@lowering("EmbedLayerNormalization", domain=MICROSOFT, ignores=["mask_index_type"])
def unfuse_embedding(node: Node) -> Results:
    """A fused embedding as look-ups, a sum and LayerNormalization."""
    tables = [node[2], node[3], node.input(4)]
    return embedded(node, lambda table, rows: op.Gather(tables[table], rows), node[5], node[6], node.input(8))


def embedded(
    node: Node, look_up: Callable[[int, Value], Value], scale: Value, shift: Value, positions: Value | None
) -> list[Value]:
    """The normalised sum, each row's length, and the sum. The tables are those of words, positions and segments."""
    count = op.Gather(op.Shape(node[0]), 1)
    total = look_up(0, node[0]) + look_up(1, positions or op.Unsqueeze(op.Range(np.int64(0), count, np.int64(1)), [0]))
    total = total + look_up(2, node[1]) if node.input(1) else total
    lengths = op.ReduceSum(node.input(7) or node[0] * 0, [1], keepdims=0)
    return [op.LayerNormalization(total, scale, shift, epsilon=node.attr("epsilon", 1e-12)), lengths, total]


@lowering("CDist", domain=MICROSOFT)
def distances(node: Node) -> Results:
    """CDist from the rows' lengths and their products."""
    metric = node.attr("metric", "sqeuclidean")
    require(metric in ("sqeuclidean", "euclidean"))
    squares = squared_distances(node[0], node[1])
    return squares if metric == "sqeuclidean" else op.Sqrt(op.Relu(squares))


def squared_distances(rows: Value, others: Value) -> Value:
    """From each of the rows to each of the others. Both are centred first, or large values would cancel."""
    centre = op.ReduceMean(others, [0])
    rows, columns = rows - centre, op.Transpose(others - centre, perm=[1, 0])
    return op.ReduceSum(rows * rows, [1]) + rows @ (columns * -2) + op.ReduceSum(columns * columns, [0])


@lowering("com.microsoft:ExpandDims", "com.microsoft:Range", "DynamicSlice", domain=STANDARD)
def renamed_operator(node: Node) -> Results:
    """An operator under its standard name."""
    if node.name == "ExpandDims":
        return op.Unsqueeze(node[0], node[1].ints)
    if node.name == "Range":
        return op.Range(*(reshape(value, []) for value in node.operands), *[1][len(node.operands) - 2 :])
    return op.Slice(*node.inputs)


@lowering("GatherND", "GridSample", "Trilu", domain=MICROSOFT)
def adopted_operator(node: Node) -> Results:
    """An operator of ONNX Runtime's as the standard one that it became."""
    return upgrade(node.name, list(node.inputs), dict(node.attrs), node.outputs, _ADOPTED_BY_OPSET)


@lowering("ImageScaler", domain=STANDARD)
def image_scaler(node: Node) -> Results:
    """The withdrawn ImageScaler as a product and a sum."""
    return node[0] * node.attr("scale", 1) + np.reshape(node.attr("bias", [0]), (1, -1, 1, 1))


@lowering("Affine", "Scale", "ScaledTanh", "ParametricSoftplus", domain=STANDARD)
def withdrawn_activation(node: Node) -> Results:
    """A withdrawn activation in standard operators."""
    alpha = node.attr("alpha", node.attr("scale", 1))
    if node.name in ("Affine", "Scale"):
        return node[0] * alpha + node.attr("beta", 0)
    return (op.Tanh if node.name == "ScaledTanh" else op.Softplus)(node[0] * node.attr("beta", 1)) * alpha


@lowering("Crop", domain=STANDARD)
def crop(node: Node) -> Results:
    """The withdrawn Crop as Slice."""
    left, top, right, bottom = node.attr("border")
    height, width = node.attr("scale", [0, 0])
    rows = part(node[0], 2, top, top + height if height else -bottom or END)
    return part(rows, 3, left, left + width if width else -right or END)
