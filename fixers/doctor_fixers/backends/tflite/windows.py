"""Convolutions, pools and resizes as channels-last builtins between two transposes, most of which later cancel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.ports import TO_NCHW, TO_NHWC
from doctor_fixers.backends.tflite.builtins import builtin, int32
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowerings.convolutions import geometry
from doctor_fixers.onnx.shaping import move_axis, require

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID


def channels_last(node: Node) -> Value | None:
    if node.op == "Conv" and node[0].rank == 5:
        return _volume_convolution(node)
    if not (translate := _WINDOWS.get(node.op)):
        return None
    require(node[0].rank == node.output.rank == 4 and len(node.outputs) == 1, "TFLite's windows have two dimensions")
    require(node[0].dtype == np.float32, "TFLite's windows work on float32")
    like = op.Transpose(Value(np.float32, node.output.shape), perm=TO_NHWC)
    return op.Transpose(translate(node, op.Transpose(node[0], perm=TO_NHWC), like), perm=TO_NCHW)


def _same_pads(node: Node, lengths: tuple[int | None, ...]) -> list[int] | None:
    kernel, strides, dilations, _ = geometry(node)
    totals = []
    for length, size, stride, dilation in zip(lengths, kernel, strides, dilations, strict=True):
        if length is None and stride > 1:
            return None
        totals.append(max(0, (size - 1) * dilation + 1 - ((length or 1) % stride or stride)))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _padding(node: Node) -> int | None:
    pads = geometry(node)[3]
    return VALID if not any(pads) else SAME if pads == _same_pads(node, (node[0].shape or ())[2:]) else None


def _bias(node: Node, filters: int) -> Value:
    return constant(node[2].array if node.input(2) else np.zeros(filters, np.float32))


def _convolution(node: Node, x: Value, like: Value) -> Value:
    _, strides, dilations, pads = geometry(node)
    weights, groups = node[1].array, node.attr("group")
    if (padding := _padding(node)) is None:
        x, padding = op.Pad(x, [0, *pads[:2], 0, 0, *pads[2:], 0]), VALID
    options: dict[str, Any] = {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
    options |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
    bias = _bias(node, len(weights))
    if groups > 1 and weights.shape[1] == 1:
        inputs = [x, constant(weights.transpose(1, 2, 3, 0)), bias]
        return builtin(
            "DEPTHWISE_CONV_2D",
            inputs,
            like,
            table="DepthwiseConv2D",
            depthMultiplier=len(weights) // groups,
            **options,
        )
    return builtin("CONV_2D", [x, constant(weights.transpose(TO_NHWC)), bias], like, table="Conv2D", **options)


def _volume_convolution(node: Node) -> Value:
    _, strides, dilations, pads = geometry(node)
    require(node.attr("group") == 1 and node[0].dtype == np.float32, "CONV_3D takes float32, in one group")
    x = op.Pad(move_axis(node[0], 1, -1), [0, *pads[:3], 0, 0, *pads[3:], 0])
    options: dict[str, Any] = {f"stride{axis}": stride for axis, stride in zip("DHW", strides, strict=True)}
    options |= {f"dilation{axis}Factor": dilation for axis, dilation in zip("DHW", dilations, strict=True)}
    inputs = [x, constant(node[1].array.transpose(2, 3, 4, 1, 0)), _bias(node, node[1].dim(0))]
    like = move_axis(Value(np.float32, node.output.shape), 1, -1)
    return move_axis(builtin("CONV_3D", inputs, like, table="Conv3D", padding=VALID, **options), -1, 1)


def _transposed_convolution(node: Node, x: Value, like: Value) -> Value:
    kernel, strides, dilations, pads = geometry(node)
    require(node.attr("group") == 1 and set(dilations) == {1})
    # What output_padding adds past the last window comes from one more row of zeros.
    extra = [
        -(-max(0, added - pads[2 + a]) // strides[a]) for a, added in enumerate(node.attr("output_padding", [0, 0]))
    ]
    crops = [pads[2 + a] + extra[a] * strides[a] - added for a, added in enumerate(node.attr("output_padding", [0, 0]))]
    require(min(pads) >= 0)
    x, filters = op.Pad(x, [0, 0, 0, 0, 0, *extra, 0]), like.dim(3)
    whole = op.Shape(x) * [1, *strides, 0] + [0, *np.subtract(kernel, strides), filters]
    shape = (None, None, None, filters) if whole.const is None else tuple(whole.ints)
    inputs = [int32(whole), constant(node[1].array.transpose(1, 2, 3, 0)), x, _bias(node, filters)]
    result = builtin(
        "TRANSPOSE_CONV",
        inputs,
        like,
        shape,
        table="TransposeConv",
        padding=VALID,
        strideH=strides[0],
        strideW=strides[1],
    )
    return op.Slice(result, pads[:2], [-crop or 2**31 - 1 for crop in crops], [1, 2])


def _pool(node: Node, x: Value, like: Value) -> Value:
    kernel, strides, dilations, pads = geometry(node)
    padding = _padding(node)
    if node.attr("ceil_mode"):
        floors = [(x.dims[1 + a] + pads[a] + pads[2 + a] - kernel[a]) // strides[a] + 1 for a in (0, 1)]
        require(floors == like.dims[1:3], "TFLite's pools do not round up")
    if node.op == "AveragePool" and node.attr("count_include_pad") and any(pads):
        x, padding = op.Pad(x, [0, *pads[:2], 0, 0, *pads[2:], 0]), VALID
    require(padding is not None and set(dilations) == {1}, "TFLite's pools take no such padding or dilation")
    options: dict[str, Any] = {
        "strideH": strides[0],
        "strideW": strides[1],
        "filterHeight": kernel[0],
        "filterWidth": kernel[1],
    }
    return builtin(
        "MAX_POOL_2D" if node.op == "MaxPool" else "AVERAGE_POOL_2D",
        [x],
        like,
        table="Pool2D",
        padding=padding,
        **options,
    )


def _resize(node: Node, x: Value, like: Value) -> Value:
    before, after = ([value.dim(axis) for axis in (1, 2, 3)] for value in (x, like))
    scales = np.divide(after, before)
    exact_scales = not node.input(2) or np.array_equal(node[2].array[-2:], np.float32(scales[:2]))
    require(
        scales[2] == 1
        and x.shape
        and like.shape
        and x.shape[0] == like.shape[0]
        and exact_scales
        and not node.attr("antialias")
    )
    require(node.attr("keep_aspect_ratio_policy") == "stretch")
    mode, rounding = node.attr("coordinate_transformation_mode"), node.attr("nearest_mode")
    mode = "half_pixel" if mode == "pytorch_half_pixel" and min(after[:2]) > 1 else mode
    if node.attr("mode") == "linear":
        require(mode in ("asymmetric", "align_corners", "half_pixel"))
        name, table = "RESIZE_BILINEAR", "ResizeBilinear"
    else:
        alike = (("asymmetric", "floor"), ("align_corners", "round_prefer_ceil"), ("half_pixel", "round_prefer_ceil"))
        repeats = mode == "half_pixel" and rounding.startswith("round") and not (scales % 1).any()
        require(node.attr("mode") == "nearest" and ((mode, rounding) in alike or repeats))
        name, table = "RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"
    return builtin(
        name,
        [x, int32(after[:2])],
        like,
        table=table,
        alignCorners=mode == "align_corners",
        halfPixelCenters=mode == "half_pixel",
    )


def _shuffle(node: Node, x: Value, like: Value) -> Value:
    require(node.attr("mode", "DCR") == "DCR")
    name = "DEPTH_TO_SPACE" if node.op == "DepthToSpace" else "SPACE_TO_DEPTH"
    return builtin(name, [x], like, table=node.op, blockSize=node.attr("blocksize"))


def _local_response(node: Node, x: Value, like: Value) -> Value:
    size = node.attr("size")
    require(size % 2, "TFLite's window of channels has a centre")
    options = {
        "radius": size // 2,
        "alpha": node.attr("alpha") / size,
        "beta": node.attr("beta"),
        "bias": node.attr("bias"),
    }
    return builtin("LOCAL_RESPONSE_NORMALIZATION", [x], like, table="LocalResponseNormalization", **options)


_WINDOWS: dict[str, Callable[[Node, Value, Value], Value]] = {
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "MaxPool": _pool,
    "AveragePool": _pool,
    "Resize": _resize,
    "LRN": _local_response,
    "DepthToSpace": _shuffle,
    "SpaceToDepth": _shuffle,
}
