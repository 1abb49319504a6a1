"""TensorFlow's operators on pictures that tf2onnx lacks."""

import functools
from collections.abc import Callable

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.lowerings.resizing import cubic_weight
from doctor_fixers.onnx.lowerings.sampling import sample
from doctor_fixers.onnx.shaping import affordable, as_float, move_axis, part, require, reshape

_LOWEST = -3e38


def _lanczos(radius: int) -> Callable[[np.ndarray], np.ndarray]:
    return lambda d: np.sinc(d) * np.sinc(d / radius) * (d <= radius)


def _mitchell(d: np.ndarray) -> np.ndarray:
    near, far = (7 / 6 * d - 2) * d * d + 8 / 9, ((2 - 7 / 18 * d) * d - 10 / 3) * d + 16 / 9
    return np.where(d < 1, near, far * (d < 2))


_KERNELS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"lanczos{radius}": _lanczos(radius) for radius in (1, 3, 5)},
    "gaussian": lambda d: np.exp(-2 * d * d) * (d < 1.5),
    "box": lambda d: (np.sign(0.5 - d) + 1) / 2,
    "triangle": lambda d: np.maximum(1 - d, 0),
    "keyscubic": lambda d: cubic_weight(d, -0.5),
    "mitchellcubic": _mitchell,
}


def _resampled(picture: Value, sizes: list[int], weigh: Callable[[int, np.ndarray, np.ndarray], np.ndarray]) -> Value:
    """`weigh(axis, row of old positions, column of new ones)` gives weights, which are then scaled to add up to 1."""
    value = as_float(picture)
    for axis, size in enumerate(sizes):
        affordable(size, length := picture.dim(axis + 1))
        weights = weigh(axis, np.arange(length)[None], np.arange(size)[:, None])
        weights = weights / np.where(totals := weights.sum(axis=1, keepdims=True), totals, 1)
        value = move_axis(move_axis(value, axis + 1, 3) @ weights.T, 3, axis + 1)
    return value


@lowering("ScaleAndTranslate", domain=TENSORFLOW)
def scale_and_translate(node: Node) -> Results:
    """A resize with a smoothing kernel, as one product for each axis."""

    def weigh(axis: int, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        scale, shift = float(node[2].array[axis]), float(node[3].array[axis])
        centres, width = (new + 0.5 - shift) / scale, max(1 / scale, 1) if node.attr("antialias", True) else 1
        kernel = _KERNELS[node.attr("kernel_type", "lanczos3")]
        return np.asarray(kernel(np.abs(old + 0.5 - centres) / width) * ((centres >= 0) & (centres <= old.size)))

    return _resampled(node[0], node[1].ints, weigh)


@lowering("ResizeArea", domain=TENSORFLOW)
def resize_by_area(node: Node) -> Results:
    """ResizeArea as one product for each axis."""

    def weigh(axis: int, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        is_aligned = bool(node.attr("align_corners")) and new.size > 1
        step = (old.size - is_aligned) / (new.size - is_aligned)
        # The last pixel also stands for what lies beyond it.
        ends = np.where(old == old.size - 1, np.inf, old + 1)
        return np.asarray(np.maximum(np.minimum(ends, (new + 1) * step) - np.maximum(old, new * step), 0))

    return _resampled(node[0], node[1].ints, weigh)


@lowering("FusedPadConv2D", "FusedResizeAndPadConv2D", domain=TENSORFLOW)
def fused_convolution(node: Node) -> Results:
    """A convolution that `optimize_for_inference` fused, as its resize, padding and convolution."""
    *_, pads, kernel = node.operands
    value = move_axis(node[0], 3, 1)
    if node.name == "FusedResizeAndPadConv2D":
        mode = "align_corners" if node.attr("resize_align_corners") else "asymmetric"
        sizes = op.Concat(op.Slice(op.Shape(value), [0], [2]), node[1].ints, axis=0)
        value = op.Resize(value, None, None, sizes, mode="linear", coordinate_transformation_mode=mode)
    for axis in (axis for axis in (2, 3) if pads.array[axis - 1].any()):
        mode = "reflect" if node.attr("mode") == "REFLECT" else "symmetric"
        value = op.Gather(value, np.pad(np.arange(value.dim(axis)), pads.array[axis - 1], mode), axis=axis)  # type: ignore[call-overload]
    padding = "SAME_UPPER" if node.attr("padding") == "SAME" else "VALID"
    weights = op.Transpose(kernel, perm=[3, 2, 0, 1])
    return move_axis(op.Conv(value, weights, strides=node.attr("strides")[1:3], auto_pad=padding), 1, 3)


@lowering("BatchNormWithGlobalNormalization", domain=TENSORFLOW)
def global_normalisation(node: Node) -> Results:
    """The first batch normalisation, as a scale and a shift."""
    x, mean, variance, shift, gain = node.operands
    scale = (gain if node.attr("scale_after_normalization") else 1) / op.Sqrt(variance + node.attr("variance_epsilon"))
    return x * scale + (shift - mean * scale)


@lowering("Dilation2D", domain=TENSORFLOW)
def dilation(node: Node) -> Results:
    """Dilation2D as the maximum of shifted pictures."""
    kernel, strides, rates = np.array(node[1].dims[:2]), node.attr("strides")[1:3], node.attr("rates")[1:3]
    require(kernel.prod() <= 512)
    sizes, reach = np.array([node[0].dim(1), node[0].dim(2)]), (kernel - 1) * rates + 1
    counts = -(-(sizes if node.attr("padding") == "SAME" else sizes - reach + 1) // strides)
    extra = np.maximum((counts - 1) * strides + reach - sizes, 0)
    padded = op.Pad(node[0], [0, *extra // 2, 0, 0, *(extra - extra // 2), 0], _LOWEST)
    taps = (
        op.Slice(padded, first := np.multiply((y, x), rates), first + (counts - 1) * strides + 1, [1, 2], strides)
        + part(part(node[1], 0, y, y + 1), 1, x, x + 1)
        for y, x in np.ndindex(*kernel)
    )
    return functools.reduce(op.Max, taps)


@lowering("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", domain=TENSORFLOW)
def projective_transform(node: Node) -> Results:
    """A projective transform as interpolation at computed positions."""
    padding = {"CONSTANT": "zeros", "NEAREST": "border"}.get(node.attr("fill_mode", "CONSTANT"))
    require(padding, "only the constant and nearest fill modes have a lowering")
    rows, columns = np.indices(sizes := node[2].ints).reshape(2, 1, -1)
    a, b, c, d, e, f, g, h = (part(node[1], 1, n, n + 1) for n in range(8))
    depth, spread = g * columns + h * rows + 1, np.zeros((node[0].dim(0), 1))
    positions = [(d * columns + e * rows + f) / depth + spread, (a * columns + b * rows + c) / depth + spread]
    if node.attr("interpolation") == "NEAREST":
        positions = [op.Sign(position) * op.Floor(op.Abs(position) + 0.5) for position in positions]
    fill = reshape(node[3], []) if node.input(3) else 0
    picture = move_axis(as_float(node[0]) - fill, 3, 1)
    return reshape(sample(picture, positions, "linear", str(padding)) + fill, [-1, *sizes, node[0].dim(3)])
