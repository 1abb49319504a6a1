"""Layers that resize a picture."""

from typing import Any

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.sources.caffe.network import builds, sizes

NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
ALIGNED = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
_MODES = {
    "nearest": NEAREST,
    "bilinear": {"mode": "linear", "coordinate_transformation_mode": "asymmetric"},
    "opencv_linear": {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
}


def resized(x: Value, sides: Value | list[int], attrs: dict[str, Any]) -> Value:
    sides = sides if isinstance(sides, Value) else constant(sides, np.int64)
    result = op.Resize(x, None, None, op.Concat(sizes(x, 0, 1), sides, axis=0), **attrs)
    # ONNX forgets every size once one of them is computed, and the next convolution needs the channels.
    result.shape = (*(x.shape or ())[:2], *(sides.ints if sides.const is not None else (None, None)))
    return result


def _zoom(layer: Layer) -> list[float] | None:
    both = layer.get("zoom_factor", layer.get("factor", 0))
    zoom = [layer.get(f"zoom_factor_{axis}", both) for axis in "yx"]
    return zoom if all(zoom) else None


@builds("Resize", "Resample")
def resize(layer: Layer, x: Value, like: Value | None = None) -> Value:
    method = str(layer.get("type" if layer.kind == "Resample" else "interpolation")).lower()
    method = "bilinear" if method == "linear" else method
    if method not in _MODES:
        raise layer.fault(f"interpolates by {method}, which OpenCV 4.14 does not run either")
    attrs = _MODES[method]
    if layer.get("align_corners", False) and method == "bilinear":
        attrs = ALIGNED
    if like:
        return resized(x, sizes(like, 2, 3), attrs)
    if not (zoom := _zoom(layer)):
        return resized(x, [layer.get("height"), layer.get("width")], attrs)
    if any(factor % 1 for factor in zoom):
        return resized(x, [int(x.dim(2 + axis) * factor) for axis, factor in enumerate(zoom)], attrs)
    return op.Resize(x, None, np.array([1, 1, *zoom], np.float32), **attrs)


@builds("Interp")
def interpolate(layer: Layer, x: Value) -> Value:
    if zoom := _zoom(layer):
        return resized(x, (sizes(x, 2, 3) - 1) * zoom + 1, ALIGNED)
    return resized(x, [layer.get("height"), layer.get("width")], ALIGNED)
