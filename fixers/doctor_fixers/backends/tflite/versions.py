"""The version of each builtin that a file must state, and the first release of the runtime that has that version.

An interpreter refuses a version that it lacks. Under too low a version it would run the operator, perhaps wrongly.
"""

from collections.abc import Callable

import numpy as np

from doctor_fixers.onnx.graph import Node

# For each builtin, the version that came with a type of its first operand.
_INT8_IS_2 = (
    "ADD", "ARG_MAX", "ARG_MIN", "AVERAGE_POOL_2D", "CONCATENATION", "DEPTH_TO_SPACE", "DEQUANTIZE", "EQUAL", "GATHER",
    "GELU", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "LOGISTIC", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM",
    "MIRROR_PAD", "MUL", "NOT_EQUAL", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN", "RELU", "RELU6", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SOFTMAX", "SPACE_TO_DEPTH", "STRIDED_SLICE", "SUB", "SUM", "TANH", "TOPK_V2",
    "TRANSPOSE", "ABS", "BATCH_MATMUL",
)  # fmt: skip
_BY_TYPE: dict[str, dict[str, int]] = {
    "int8": dict.fromkeys(_INT8_IS_2, 2)
    | {"BROADCAST_TO": 3, "CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4, "TILE": 3},
    "uint8": {"ABS": 2, "RELU": 2},
    "int16": {"ABS": 4, "ADD": 5, "CONCATENATION": 3, "GATHER": 4, "MUL": 7, "PAD": 3, "SLICE": 4, "TRANSPOSE": 5},
    "int32": {"ABS": 5, "SIGN": 2},
    "uint32": {"CONCATENATION": 4, "MUL": 7, "SLICE": 6, "STRIDED_SLICE": 7},
    "int64": {"ADD": 4, "MUL": 5, "RANGE": 2, "SUB": 4},
    "bool": {"ARG_MAX": 3, "ARG_MIN": 3, "GATHER": 3, "GATHER_ND": 5, "PAD": 5, "STRIDED_SLICE": 3, "TRANSPOSE": 3},
    "float16": {"DEQUANTIZE": 3},
}
# The version that came with five axes.
_BY_RANK = {"PAD": 4, "PADV2": 4, "SLICE": 5, "STRIDED_SLICE": 4, "TRANSPOSE": 4}
_BY_BROADCAST_RANK = {"DIV": 2, "MAXIMUM": 3, "MINIMUM": 3, "SUB": 3}


def _rank(node: Node) -> int:
    return len(node[0].shape or ())


def _has_type(node: Node, dtype: type) -> bool:
    return dtype in (node[0].dtype, node.output.dtype)


def _has_option(*names: str) -> Callable[[Node], bool]:
    return lambda node: any(node.attrs.get(name) for name in names)


_BY_FEATURE: list[tuple[str, int, Callable[[Node], bool]]] = [
    ("BROADCAST_TO", 2, lambda node: True),
    ("CAST", 2, lambda node: _has_type(node, np.uint32)),
    ("CAST", 3, lambda node: _has_type(node, np.int8)),
    ("CONV_2D", 6, lambda node: (node[0].shape or (None,))[-1] not in (None, node[1].dim(3))),
    ("DEPTHWISE_CONV_2D", 2, lambda node: any(node.attr(f"dilation{axis}Factor", 1) > 1 for axis in "HW")),
    ("DEQUANTIZE", 5, lambda node: (scale := node.attrs["scales"][0]) is not None and scale.step.size > 1),
    ("FILL", 2, lambda node: node.output.dtype == np.bool_),
    ("FILL", 3, lambda node: node.output.dtype in (np.int8, np.int16)),
    ("FULLY_CONNECTED", 5, _has_option("keepNumDims")),
    ("GATHER", 5, _has_option("batchDims")),
    ("RESIZE_BILINEAR", 3, _has_option("halfPixelCenters")),
    ("RESIZE_NEAREST_NEIGHBOR", 3, _has_option("halfPixelCenters", "alignCorners")),
    ("TRANSPOSE", 6, lambda node: _rank(node) > 5),
    ("TRANSPOSE_CONV", 3, lambda node: len(node.inputs) > 3),
    ("WHERE", 2, lambda node: node[0].dtype != np.bool_),
]

# What each release added, of the builtins that we write. The others are in the oldest that is stated.
_OLDEST = "1.14.0"
_RELEASES = {
    "1.15.0": "DEQUANTIZE 3, GATHER 3, HARD_SWISH 1, IF 1, SUM 2, TRANSPOSE 3, WHILE 1",
    "2.0.0": "FULLY_CONNECTED 5",
    "2.1.0": "DEPTH_TO_SPACE 1, NON_MAX_SUPPRESSION_V4 1, RELU 2, SCATTER_ND 1, STRIDED_SLICE 3",
    "2.2.0": "RESIZE_BILINEAR 3, SELECT_V2 1, STRIDED_SLICE 4",
    "2.3.0": "BATCH_MATMUL 1, BATCH_MATMUL 2, CONCATENATION 3, DIV 2, FILL 2, MAXIMUM 3, MINIMUM 3, MIRROR_PAD 2, "
    "RESIZE_NEAREST_NEIGHBOR 3, SUB 3, TRANSPOSE 4, TRANSPOSE_CONV 3",
    "2.4.0": "ABS 2, CUMSUM 1, GATHER 4, PAD 3, SLICE 4, SUB 4, TRANSPOSE 5",
    "2.5.0": "BROADCAST_TO 2, BROADCAST_TO 3, CONV_3D 1, DEPTH_TO_SPACE 2, FILL 3, GATHER 5, SLICE 5",
    "2.6.0": "ABS 4, ADD 4, BROADCAST_ARGS 1, MUL 5, PAD 4, PADV2 4, REDUCE_ALL 1",
    "2.7.0": "CAST 2, DEQUANTIZE 5",
    "2.8.0": "CAST 3, RANDOM_STANDARD_NORMAL 1, RANDOM_UNIFORM 1, TILE 3, WHERE 2",
    "2.9.0": "ARG_MAX 3, ARG_MIN 3, CONV_2D 6, GELU 1, GELU 2",
    "2.10.0": "ATAN2 1",
    "2.11.0": "SIGN 1",
    "2.12.0": "ABS 5, SIGN 2, TRANSPOSE 6",
    "2.13.0": "ADD 5, BITCAST 1, BITWISE_XOR 1, MUL 7",
    "2.14.0": "CONCATENATION 4, RANGE 2, SLICE 6, STRIDED_SLICE 7",
    "2.16.0": "GATHER_ND 5",
    "2.20.0": "PAD 5",
}


def version_of(node: Node) -> int:
    if not node.input(0):
        return 1
    versions = [_BY_TYPE.get(node[0].dtype.name, {}).get(node.name, 1)]
    versions += [version for name, version, applies in _BY_FEATURE if name == node.name and applies(node)]
    if _rank(node) > 4:
        versions.append(_BY_RANK.get(node.name, 1))
    if node.name in _BY_BROADCAST_RANK and node[0].shape != node[1].shape and len(node.output.shape or ()) > 4:
        versions.append(_BY_BROADCAST_RANK[node.name])
    return max(versions)


def least_release(versions: dict[str, int]) -> str:
    """The first release of TensorFlow Lite that has every one of these builtins at its version."""
    used = {f"{name} {version}" for name, version in versions.items()}
    return [_OLDEST, *(release for release, added in _RELEASES.items() if used.intersection(added.split(", ")))][-1]
