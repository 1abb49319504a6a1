"""ONNX Runtime's fused operators, and the operators that ONNX withdrew, taken apart."""

import math

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import MICROSOFT, STANDARD
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.opsets import upgrade
from doctor_fixers.onnx.shaping import END, as_float, move_axis, part, require, reshape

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


@lowering(
    "Attention",
    "MultiHeadAttention",
    domain=MICROSOFT,
    ignores=["mask_filter_value", "past_present_share_buffer", "rotary_embedding_dim"],
)
def unfuse_attention(node: Node) -> Results:
    """ONNX Runtime's attention, without a cache, as products and Softmax."""
    require(len(node.outputs) == 1 and not node.attr("do_rotary") and not any(node.inputs[6:]))
    heads = node.attr("num_heads")
    if node.name == "Attention":
        require(not node.input(4))
        packed = node[0] @ node[1] + node[2] if node.input(2) else node[0] @ node[1]
        sizes = node.attr("qkv_hidden_sizes", [node[1].dim(1) // 3] * 3)
        projections, mask = make("Split", [packed, sizes], {"axis": 2}, 3), node.input(3)
    else:
        projections, mask = [node[0], node[1], node[2]], node.input(4)
        require(all(value.rank == 3 for value in projections))
        if node.input(3):
            biases = make("Split", [node[3], [value.dim(2) for value in projections]], {"axis": 0}, 3)
            projections = list(map(op.Add, projections, biases, strict=False))
    query, key, value = (move_axis(reshape(v, [*v.dims[:2], heads, -1]), 2, 1) for v in projections)
    scores = query @ move_axis(key, 3, 2) * (node.attr("scale") or 1 / math.sqrt(query.dims[3]))
    scores = scores + node[5] if node.input(5) else scores
    batch, _, queries, keys = scores.dims
    if mask:
        require(mask.rank in (2, 3) or mask.dims == [batch])
        # A mask of one axis holds each row's length.
        seen = op.Greater(reshape(mask, [batch, 1]), np.arange(keys)[None]) if mask.rank == 1 else mask
        scores = scores + (1 - as_float(reshape(seen, [batch, 1, -1, keys]))) * node.attr("mask_filter_value", -10000.0)
    if node.attr("unidirectional"):
        scores = scores + np.triu(np.full((queries, keys), -1e30), 1)
    return reshape(move_axis(op.Softmax(scores, axis=3) @ value, 1, 2), [batch, queries, -1])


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
