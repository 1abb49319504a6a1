"""Convolutions, pools and resizes. Each is between two transposes, most of which later cancel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import move_axis
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.scales import rounded_rows
from doctor_fixers.sources.tflite.reader.sizes import Size, entries, sizes_of, vector
from doctor_fixers.sources.tflite.reader.weights import bias_of, is_hybrid, weights_of

# The order that gives ONNX's axes: filters, channels, and then the window.
_WEIGHT_AXES = {"CONV_2D": (0, 3, 1, 2), "DEPTHWISE_CONV_2D": (3, 0, 1, 2), "CONV_3D": (4, 3, 0, 1, 2)}


def channels_first(x: Value) -> Value:
    return move_axis(x, -1, 1)


def channels_last(x: Value) -> Value:
    return move_axis(x, 1, -1)


def _each_axis(operation: Operation, name: str, default: int = 1) -> list[int]:
    """The options that are named so, with D, H or W in place of the braces."""
    letters = "DHW" if "3D" in operation.name else "HW"
    return [operation.option(name.format(letter), default) for letter in letters]


def _is_same(operation: Operation) -> bool:
    return bool(operation.option("padding") == schema.Padding.SAME)


def _window(operation: Operation) -> dict[str, Any]:
    return {"strides": _each_axis(operation, "stride{}"), "auto_pad": "SAME_UPPER" if _is_same(operation) else None}


@reads(*_WEIGHT_AXES)
def convolution(operation: Operation) -> Value:
    x, weights = channels_first(operation[0]), weights_of(operation, 0, 1, _WEIGHT_AXES[operation.name])
    channels = (x.shape and x.shape[1]) or int(operation.tensor(0).shape[-1])
    if is_hybrid(operation, 0, 1):
        # XNNPACK runs a pointwise convolution as a dense layer, whose rows are the pixels.
        is_dense = weights.dims[1:] == [channels, 1, 1] and _each_axis(operation, "stride{}") == [1, 1]
        x = rounded_rows(x, [1] if is_dense and operation.name == "CONV_2D" else list(range(1, x.rank)))
    dilations, groups = _each_axis(operation, "dilation{}Factor"), channels // weights.dim(1)
    result = op.Conv(x, weights, bias_of(operation, 0, 1, 2), group=groups, dilations=dilations, **_window(operation))
    return channels_last(operation.finished(result))


@reads("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(operation: Operation) -> Value:
    perm = (3, 0, 1, 2) if operation.name == "TRANSPOSE_CONV" else (4, 3, 0, 1, 2)
    x = channels_first(operation[2])
    if is_hybrid(operation, 2, 1):
        x = rounded_rows(x, list(range(1, x.rank)))
    result = spread_out(
        x,
        weights_of(operation, 2, 1, perm),
        bias_of(operation, 2, 1, 3),
        _each_axis(operation, "stride{}"),
        _is_same(operation),
        entries(operation.index(0))[1:-1],
        _each_axis(operation, "dilation{}Factor"),
    )
    return channels_last(operation.finished(result))


def spread_out(
    x: Value,
    weights: Value,
    bias: Value | None,
    strides: Sequence[int],
    is_same: bool,
    wanted: Sequence[Size | None],
    dilations: Sequence[int] = (1, 1),
) -> Value:
    """A transposed convolution with the padding of the convolution that would undo it.

    Where the size that is `wanted` is not known yet, it is the one that Keras asks for.
    """
    begins, ends, added = [], [], []
    for axis, (stride, dilation, size) in enumerate(zip(strides, dilations, wanted, strict=True), 2):
        reach, length = (weights.dim(axis) - 1) * dilation + 1, sizes_of(x)[axis]
        if isinstance(size, int) and isinstance(length, int):
            surplus = (length - 1) * stride + reach - size
        else:
            surplus = reach - stride if is_same else min(0, reach - stride)
        begins.append(max(0, surplus) // 2 if is_same else 0)
        ends.append(max(0, surplus - begins[-1]))
        added.append(max(0, -surplus))
    padding = {"pads": begins + ends, "output_padding": added if any(added) else None}
    return op.ConvTranspose(x, weights, bias, strides=list(strides), dilations=list(dilations), **padding)


@reads("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(operation: Operation) -> Value:
    x, window = channels_first(operation[0]), _window(operation)
    window["kernel_shape"] = [operation.option("filterHeight"), operation.option("filterWidth")]
    if operation.name == "L2_POOL_2D":
        result = op.Sqrt(op.AveragePool(x * x, **window))
    else:
        result = make("MaxPool" if operation.name == "MAX_POOL_2D" else "AveragePool", [x], window)[0]
    return channels_last(operation.finished(result))


@reads("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle(operation: Operation) -> Value:
    name = "DepthToSpace" if operation.name == "DEPTH_TO_SPACE" else "SpaceToDepth"
    return channels_last(make(name, [channels_first(operation[0])], {"blocksize": operation.option("blockSize")})[0])


@reads("RESIZE_BILINEAR")
def resize_bilinear(operation: Operation) -> Value:
    x, wanted = channels_first(operation[0]), entries(operation.index(1))
    return channels_last(_resized(x, wanted, mode="linear", coordinate_transformation_mode=_coordinates(operation)))


@reads("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(operation: Operation) -> Value:
    x, wanted = channels_first(operation[0]), entries(operation.index(1))
    coordinates, pairs = _coordinates(operation), list(zip(sizes_of(x)[2:], wanted, strict=True))
    known = [(length, size) for length, size in pairs if isinstance(length, int) and isinstance(size, int)]
    if len(known) == len(pairs):
        if coordinates == "align_corners" or any(size % length for length, size in known):
            # Runtimes break ties in their own ways, so the rows and columns are picked as LiteRT picks them.
            for axis, (length, size) in enumerate(known, 2):
                x = op.Gather(x, _nearest(operation, length, size), axis=axis)
            return channels_last(x)
        coordinates = "asymmetric"
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    return channels_last(_resized(x, wanted, coordinate_transformation_mode=coordinates, nearest_mode=rounding))


def _coordinates(operation: Operation) -> str:
    if operation.option("alignCorners"):
        return "align_corners"
    return "half_pixel" if operation.option("halfPixelCenters") else "asymmetric"


def _nearest(operation: Operation, length: int, size: int) -> np.ndarray:
    corners = int(operation.option("alignCorners") and size > 1)
    centres = np.arange(size, dtype=np.float32) + np.float32(0.5 * operation.option("halfPixelCenters"))
    places = centres * (np.float32(length - corners) / np.float32(size - corners))
    return np.minimum(np.floor(places + 0.5 * operation.option("alignCorners")), length - 1).astype(np.int64)


def _resized(x: Value, wanted: list[Size], **attrs: Any) -> Value:
    """Whole factors are given as scales, which leave the batch free and which old runtimes know."""
    batch, channels, *lengths = sizes_of(x)
    factors = [
        size // length
        for length, size in zip(lengths, wanted, strict=True)
        if isinstance(length, int) and isinstance(size, int) and not size % length
    ]
    if len(factors) == len(lengths):
        return op.Resize(x, None, np.array([1, 1, *factors], np.float32), **attrs)
    return op.Resize(x, None, None, vector([batch, channels, *wanted]), **attrs)
