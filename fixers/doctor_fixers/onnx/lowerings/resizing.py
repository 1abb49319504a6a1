"""Resize, as a matrix of interpolation weights for each axis."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import affordable, along, require, reshape

_FOR_SOME_MODES = [
    "antialias",
    "cubic_coeff_a",
    "exclude_outside",
    "extrapolation_value",
    "keep_aspect_ratio_policy",
    "mode",
    "nearest_mode",
]


def _scales(node: Node) -> list[float]:
    before, after = node[0].dims, node.output.dims
    axes = [axis % len(before) for axis in node.attr("axes", range(len(before)))]
    scales = np.divide(after, before)
    if node.input(2):
        scales[axes] = node[2].array
    elif (policy := node.attr("keep_aspect_ratio_policy")) != "stretch":
        ratios = node[3].array / np.take(before, axes)
        scales[axes] = ratios.min() if policy == "not_larger" else ratios.max()
    return list(scales)


@lowering("Resize", stage=Stage.RESHAPE)
def resize_by_scales(node: Node) -> Results:
    """Resize with whole scales for every axis and no other operand."""
    scales = _scales(node)
    require((node.input(1) or node.input(3) or "axes" in node.attrs) and not any(scale % 1 for scale in scales))
    require(node.attr("coordinate_transformation_mode") != "tf_crop_and_resize")
    return op.Resize(
        node[0], None, np.array(scales, np.float32), **{**node.attrs, "axes": None, "keep_aspect_ratio_policy": None}
    )


@lowering("Resize", ignores=_FOR_SOME_MODES)
def resize_by_matrices(node: Node) -> Results:
    """Resize as one product with interpolation weights for each axis."""
    value, inside = node[0], np.ones([1] * node[0].rank)
    for axis, scale in enumerate(_scales(node)):
        before, after = value.dims[axis], node.output.dims[axis]
        positions = _positions(node, axis, before, after, scale)
        if before == after and np.array_equal(positions, np.arange(before)):
            continue
        if node.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
            inside = inside * ((positions >= 0) & (positions <= before - 1)).reshape(-1, *[1] * (value.rank - 1 - axis))
        if node.attr("mode") == "nearest":
            sources = _nearest(positions, node.attr("nearest_mode")).clip(0, before - 1).astype(np.int64)
            if after % before == 0 and np.array_equal(sources, np.arange(after) // (after // before)):
                copies = op.Concat(
                    *[reshape(value, [int(np.prod(value.dims[: axis + 1])), -1])] * (after // before), axis=1
                )
                value = reshape(copies, [*value.dims[:axis], after, *value.dims[axis + 1 :]])
            else:
                value = op.Gather(value, sources, axis=axis)
        else:
            affordable(before, after)
            weights = _weights(node, positions, before, scale).T
            value = along(value, axis, lambda rows, weights=weights: rows @ weights)  # type: ignore[misc]
    return value if inside.all() else value * inside + (1 - inside) * node.attr("extrapolation_value")


def _positions(node: Node, axis: int, before: int, after: int, scale: float) -> np.ndarray:
    mode, steps = node.attr("coordinate_transformation_mode"), np.arange(after, dtype=np.float32)
    # In float32, as the runtimes do: nearest mode turns a last-digit difference into another pixel.
    ratio = np.float32(scale)
    if mode == "tf_crop_and_resize":
        axes = [a % node[0].rank for a in node.attr("axes", range(node[0].rank))]
        start, end = node[1].array.reshape(2, -1)[:, axes.index(axis)] if axis in axes else (0, 1)
        return np.asarray(
            (np.linspace(start, end, after) if after > 1 else np.array([(start + end) / 2])) * (before - 1)
        )
    if mode == "align_corners":
        return np.asarray(steps * (before - 1) / max(after - 1, 1))
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and after == 1):
        return np.asarray(steps / ratio)
    shift = {"tf_half_pixel_for_nn": 0.5, "half_pixel_symmetric": before / 2 * (1 - after / (scale * before))}.get(
        mode, 0
    )
    return np.asarray((steps + 0.5) / ratio - 0.5 + float(shift))


def _nearest(positions: np.ndarray, mode: str) -> np.ndarray:
    rounding, shift = {
        "floor": (np.floor, 0),
        "ceil": (np.ceil, 0),
        "round_prefer_floor": (np.ceil, -0.5),
        "round_prefer_ceil": (np.floor, 0.5),
    }[mode]
    return np.asarray(rounding(positions + shift))


def cubic_weight(distance: np.ndarray, a: float) -> np.ndarray:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = ((distance - 5) * distance + 8) * distance * a - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _weights(node: Node, positions: np.ndarray, length: int, scale: float) -> np.ndarray:
    narrowing = min(scale, 1) if node.attr("antialias") else 1
    margin = int(2 / narrowing) + 2
    taps = np.arange(-margin, length + margin)
    distance = np.abs(positions[:, None] - taps) * narrowing
    weights = (
        cubic_weight(distance, node.attr("cubic_coeff_a"))
        if node.attr("mode") == "cubic"
        else np.maximum(1 - distance, 0)
    )
    if node.attr("exclude_outside"):
        weights *= (taps >= 0) & (taps < length)
    weights /= np.where(totals := weights.sum(axis=1, keepdims=True), totals, 1)
    matrix = np.zeros((len(positions), length))
    np.add.at(matrix.T, taps.clip(0, length - 1), weights.T)
    return matrix
