"""Convolutions, pools and products."""

import math
from typing import NamedTuple

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import as_float, exact_cast, reshape
from doctor_fixers.sources.caffe.layers.regions import region_pool
from doctor_fixers.sources.caffe.network import builds, shaped, sizes, weights

_LOWEST = float(np.finfo(np.float32).min)


class _Window(NamedTuple):
    kernel: list[int]
    strides: list[int]
    before: list[int]
    after: list[int]


def _for_each_axis(layer: Layer, stem: str, count: int, default: int | None, key: str | None = None) -> list[int]:
    if layer.all(f"{stem}_h") or layer.all(f"{stem}_w"):
        return [int(layer.get(f"{stem}_{side}", default)) for side in "hw"]
    values = layer.all(key or stem) or [layer.get(key or stem, default)]
    return [int(value) for value in values] * (count if len(values) == 1 else 1)


def _window(layer: Layer, x: Value) -> _Window:
    count = x.rank - 2
    pads = _for_each_axis(layer, "pad", count, 0)
    kernel, strides = (
        _for_each_axis(layer, "kernel", count, None, "kernel_size"),
        _for_each_axis(layer, "stride", count, 1),
    )
    if min(*kernel, *strides) < 1 or min(pads) < 0:
        raise layer.fault("has a kernel, stride or pad that is too small")
    return _Window(kernel, strides, pads[:count], pads[-count:])


def _bias(layer: Layer) -> np.ndarray | None:
    return weights(layer, 1).ravel() if len(layer.blobs) > 1 else None


def _kernels(layer: Layer, window: _Window) -> np.ndarray:
    kernels = weights(layer, 0)
    if list(kernels.shape[2:]) != window.kernel:
        raise layer.fault(f"has the kernel {window.kernel}, and its weights have the shape {list(kernels.shape)}")
    return kernels


@builds("Convolution", "ConvolutionDepthwise")
def convolution(layer: Layer, x: Value) -> Value:
    window = _window(layer, x)
    kernels = _kernels(layer, window)
    # OpenCV goes by the weights, not by `group`.
    groups, rest = divmod(x.dim(1), kernels.shape[1])
    if rest or len(kernels) % groups:
        raise layer.fault(f"gets {x.dim(1)} channels, and its weights have the shape {list(kernels.shape)}")
    dilations = _for_each_axis(layer, "dilation", x.rank - 2, 1)
    pads = window.before + window.after
    return op.Conv(x, kernels, _bias(layer), strides=window.strides, pads=pads, dilations=dilations, group=groups)


@builds("Deconvolution")
def deconvolution(layer: Layer, x: Value) -> Value:
    window = _window(layer, x)
    kernels = _kernels(layer, window)
    if len(kernels) != x.dim(1):
        raise layer.fault(f"gets {x.dim(1)} channels, and its weights have the shape {list(kernels.shape)}")
    groups, pads = layer.get("num_output") // kernels.shape[1], window.before + window.after
    return op.ConvTranspose(x, kernels, _bias(layer), strides=window.strides, pads=pads, group=groups)


@builds("InnerProduct")
def inner_product(layer: Layer, x: Value) -> Value:
    axis = layer.get("axis", 1) % x.rank
    matrix = weights(layer, 0).reshape(layer.get("num_output"), -1)
    inner = (x.shape or ())[axis:]
    if None not in inner and (given := math.prod(size or 0 for size in inner)) != matrix.shape[1]:
        raise layer.fault(f"gets {given:,} values, and its weights are for {matrix.shape[1]:,}")
    bias = _bias(layer) if layer.get("bias_term", True) else None
    product = op.Gemm(reshape(x, [-1, matrix.shape[1]]), matrix, bias, transB=1)
    return product if axis == 1 else shaped(product, sizes(x, *range(axis)), len(matrix))


@builds("Pooling", "ROIPooling", "PSROIPooling")
def pooling(layer: Layer, x: Value, regions: Value | None = None) -> Value | list[Value]:
    if regions:
        return region_pool(layer, x, regions)
    method = str(layer.get("pool", "MAX")).upper()
    if method not in ("MAX", "AVE"):
        raise layer.fault(f"pools by {method}, which OpenCV 4.14 does not run either")
    if layer.get("global_pooling", False):
        return op.GlobalMaxPool(x) if method == "MAX" else op.GlobalAveragePool(x)
    window = _window(layer, x)
    overhang = _overhang(window, x) if layer.get("ceil_mode", True) else [0] * len(window.kernel)
    if method == "AVE":
        return _average_pool(x, window, overhang)
    results = _max_pool(x, window, overhang, len(layer.outputs))
    if len(results) == 2:
        # ONNX counts positions through the whole tensor, and Caffe within each channel.
        results[1] = as_float(op.Mod(results[1], math.prod(x.dims[2:])))
    return results


def _overhang(window: _Window, x: Value) -> list[int]:
    """Caffe rounds the count of windows up. This much more padding does the same when it is rounded down."""
    overhang = []
    for length, kernel, stride, before, after in zip((x.shape or ())[2:], *window, strict=True):
        # Where there is padding, the last window must still start in the picture.
        most = max(0, min(stride - 1, kernel - 1 - after)) if after else stride - 1
        if length is None:
            overhang.append(most)
        else:
            needed = -(length + before + after - kernel) % stride
            overhang.append(needed if needed <= most else 0)
    return overhang


def _padded(x: Value, before: list[int], after: list[int], fill: float | None = None) -> Value:
    return op.Pad(x, [0, 0, *before, 0, 0, *after], fill)


def _max_pool(x: Value, window: _Window, overhang: list[int], outputs: int) -> list[Value]:
    before, after = window.before, np.add(window.after, overhang).tolist()
    if any(pad >= kernel for pad, kernel in zip(after, window.kernel, strict=True)):
        # A window that is wholly outside the picture gives zero.
        reached = np.minimum(after, np.subtract(window.kernel, 1)).tolist()
        none = [0] * len(after)
        x = _padded(_padded(x, before, reached, _LOWEST), none, np.subtract(after, reached).tolist())
        before = after = none
    return make(
        "MaxPool", [x], {"kernel_shape": window.kernel, "strides": window.strides, "pads": before + after}, outputs
    )


def _average_pool(x: Value, window: _Window, overhang: list[int]) -> Value:
    """The padding counts towards the average, and the overhang does not."""
    geometry = {"kernel_shape": window.kernel, "strides": window.strides}
    return op.AveragePool(_padded(x, window.before, window.after), pads=[0] * len(overhang) + overhang, **geometry)


@builds("MaxUnpool")
def max_unpool(layer: Layer, x: Value, positions: Value, like: Value | None = None) -> Value:
    batch, channels, *sides = x.dims
    sides = [
        (length - 1) * layer.get(f"pool_stride_{side}")
        + layer.get(f"pool_k_{side}")
        - 2 * layer.get(f"pool_pad_{side}")
        for length, side in zip(sides, "hw", strict=True)
    ]
    sides = like.dims[2:] if like else sides
    rows = [batch * channels, -1]
    blank = op.Expand(np.float32(0), [batch * channels, math.prod(sides)])
    spread = op.ScatterElements(blank, exact_cast(reshape(positions, rows), np.int64), reshape(x, rows), axis=1)
    return reshape(spread, [batch, channels, *sides])
