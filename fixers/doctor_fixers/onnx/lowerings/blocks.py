"""Weights of a few bits, with a scale for each block of them, as language models store theirs."""

from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import MICROSOFT
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.lowerings.quantised import GROWS
from doctor_fixers.onnx.shaping import cast, require

# What each code of bitsandbytes stands for, by `quant_type`: a float of four bits, or a quantile of the normal curve.
_FOUR_BIT_FLOATS = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_CODE_BOOKS = (
    np.concatenate([_FOUR_BIT_FLOATS, -_FOUR_BIT_FLOATS]),
    np.array([
        -1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
        0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1,
    ]),
)  # fmt: skip


def _fields(packed: np.ndarray, bits: int) -> np.ndarray:
    """The codes in the bytes of the last axis, the lowest bits first."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1).astype(np.float32)


@lowering("MatMulNBits", cost=GROWS, domain=MICROSOFT, ignores=["accuracy_level"])
def unpack_weights(node: Node) -> Results:
    """MatMulNBits as MatMul with its weights unpacked."""
    rows, depth, bits, block = (node.attr(key, 4) for key in ("N", "K", "bits", "block_size"))
    require(bits in (2, 4, 8) and not node.input(4) and not node.attr("weight_prepacked"))
    scales = node[2].array.reshape(rows, -1, 1)
    zeros: Any = 2 ** (bits - 1)
    if node.input(3):
        zeros = node[3].array.reshape(rows, -1)
        zeros = (_fields(zeros, bits) if zeros.dtype == np.uint8 else zeros)[:, : scales.shape[1], None]
    weights = ((_fields(node[1].array, bits).reshape(rows, -1, block) - zeros) * scales).reshape(rows, -1)[:, :depth]
    return node[0] @ weights.T + node[5] if node.input(5) else node[0] @ weights.T


@lowering("MatMulBnb4", cost=GROWS, domain=MICROSOFT, ignores=["training_mode"])
def unpack_code_book(node: Node) -> Results:
    """MatMulBnb4 as MatMul with its weights unpacked."""
    rows, depth = node.attr("N"), node.attr("K")
    require(node.attr("transB", 1))
    # The highest bits come first.
    codes = _fields(node[1].array.reshape(-1, 1), 4)[:, ::-1].ravel()[: rows * depth].astype(np.uint8)
    scales = np.repeat(node[2].array, node.attr("block_size"))[: rows * depth]
    return node[0] @ (_CODE_BOOKS[node.attr("quant_type")].astype(np.float32)[codes] * scales).reshape(rows, depth).T


@lowering("GatherBlockQuantized", cost=GROWS, domain=MICROSOFT)
def unpack_table(node: Node) -> Results:
    """GatherBlockQuantized as Gather from its table unpacked."""
    bits, axis, block = node.attr("bits", 4), node.attr("quantize_axis", 1), node.attr("block_size", 128)
    is_packed = node[0].dtype == np.uint8

    def codes(stored: np.ndarray) -> np.ndarray:
        return _fields(stored, bits) if is_packed else stored.astype(np.float32)

    table = codes(node[0].array)
    blocks = np.arange(table.shape[axis]) // block
    zeros = codes(node[3].array).take(blocks, axis) if node.input(3) else is_packed * 2 ** (bits - 1)
    real = ((table - zeros) * node[2].array.take(blocks, axis)).astype(np.float32)
    return cast(op.Gather(real, node[1], axis=node.attr("gather_axis", 0)), node[2].dtype)
