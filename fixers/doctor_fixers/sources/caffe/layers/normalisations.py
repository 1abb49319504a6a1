"""Normalisations."""

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import require
from doctor_fixers.sources.caffe.layers.elementwise import for_channels
from doctor_fixers.sources.caffe.network import builds, weights


def _standardised(x: Value, first_axis: int, epsilon: float, is_scaled: bool = True) -> Value:
    axes = list(range(first_axis, x.rank))
    centred = x - op.ReduceMean(x, axes)
    return centred / op.Sqrt(op.ReduceMean(centred * centred, axes) + epsilon) if is_scaled else centred


@builds("BatchNorm")
def batch_norm(layer: Layer, x: Value) -> Value:
    epsilon, count = float(layer.get("eps", 1e-5)), len(layer.blobs)
    mean, variance = weights(layer, 0).ravel(), weights(layer, 1).ravel()
    gain, offset = np.ones_like(mean), np.zeros_like(mean)
    if layer.get("scale_bias", False):
        gain, offset = weights(layer, count - 2).ravel(), weights(layer, count - 1).ravel()
    elif count > 2:
        # Caffe stores running sums, and the count to divide them by.
        seen = weights(layer, 2).ravel()[0]
        mean, variance = (total * (1 / seen if seen else np.float32(0)) for total in (mean, variance))
    if not layer.get("use_global_stats", True):
        require(x.dim(0) == 1)
        x, mean, variance = _standardised(x, 2, epsilon), np.zeros_like(mean), np.ones_like(mean)
    with np.errstate(all="ignore"):
        gain = gain / np.sqrt(variance + epsilon)
        return x * for_channels(layer, x, gain) + for_channels(layer, x, offset - gain * mean)


@builds("MVN")
def mean_and_variance(layer: Layer, x: Value) -> Value:
    first_axis = 1 if layer.get("across_channels", False) else 2
    return _standardised(x, first_axis, float(layer.get("eps", 1e-9)), layer.get("normalize_variance", True))


@builds("LRN")
def local_response(layer: Layer, x: Value) -> Value:
    size, alpha, beta = layer.get("local_size", 5), float(layer.get("alpha", 1e-4)), float(layer.get("beta", 0.75))
    if layer.get("norm_region", 0) in ("ACROSS_CHANNELS", 0):
        return op.LRN(x, size=size, alpha=alpha, beta=beta)
    squares = op.Pad(x * x, [0, 0, size // 2, size // 2] * 2)
    return x * op.Pow(op.AveragePool(squares, kernel_shape=[size, size]) * alpha + 1, -beta)


@builds("Normalize", "NormalizeBBox")
def unit_length(layer: Layer, x: Value) -> Value:
    axes = list(range(1, x.rank)) if layer.get("across_spatial", True) else [1]
    unit = x / op.Sqrt(op.ReduceSum(x * x, axes) + float(layer.get("eps", 1e-10)))
    if not layer.blobs:
        return unit
    gains = weights(layer, 0).ravel()
    return unit * (gains[0] if len(gains) == 1 else for_channels(layer, x, gains))
