"""Boxes that are laid over a feature map: SSD's priors, and Faster R-CNN's proposals."""

import math
from collections.abc import Sequence

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import as_float, part, require, reshape
from doctor_fixers.sources.caffe.layers.detection_output import Choice, best_rows, decoded
from doctor_fixers.sources.caffe.network import builds, sizes
from doctor_fixers.sources.caffe.rows import COLUMNS

Pairs = Sequence[tuple[float, float]]
_SAME_RATIO = 1e-6


def extent(x: Value, axes: tuple[int, int] = (3, 2)) -> Value:
    """The width and the height, as floats."""
    return as_float(sizes(x, *axes))


def cells(x: Value, axes: tuple[int, int] = (3, 2)) -> Value:
    """[cells, 1, 2]: the column and the row of each cell of a feature map, row by row."""
    columns, rows = (op.Range(0, as_float(op.Gather(op.Shape(x), axis)), 1) for axis in axes)
    return reshape(reshape(columns, [1, -1, 1]) * [[[1, 0]]] + reshape(rows, [-1, 1, 1]) * [[[0, 1]]], [-1, 1, 2])


def _boxes(features: Value, shapes: Pairs, offsets: Pairs, step: Value | Sequence[float]) -> Value:
    """[boxes, 4]: corners in pixels, for each cell, each shape and each offset."""
    halves = np.repeat(np.array(shapes, np.float32) / 2, len(offsets), axis=0)[None]
    centres = (cells(features) + np.tile(offsets, (len(shapes), 1))[None]) * step
    return reshape(op.Concat(centres - halves, centres + halves, axis=2), [-1, 4])


def _prior_shapes(layer: Layer) -> Pairs:
    if layer.all("width"):
        return list(zip(layer.all("width"), layer.all("height"), strict=True))
    ratios: list[float] = []
    for ratio in layer.all("aspect_ratio"):
        if all(abs(ratio - known) >= _SAME_RATIO for known in (1, *ratios)):
            ratios += [ratio, 1 / ratio] if layer.get("flip", True) else [ratio]
    shapes = []
    for index, least in enumerate(layer.all("min_size") or [layer.get("min_size")]):
        sides = [least, *(math.sqrt(least * most) for most in layer.all("max_size")[index : index + 1])]
        shapes += [(side, side) for side in sides]
        shapes += [(least * math.sqrt(ratio), least / math.sqrt(ratio)) for ratio in ratios]
    return shapes


@builds("PriorBox", "PriorBoxClustered")
def prior_boxes(layer: Layer, features: Value, picture: Value) -> Value:
    step = [layer.get(f"step_{side}", layer.get("step", 0)) for side in "wh"]
    offsets = list(zip(layer.all("offset_w"), layer.all("offset_h"), strict=True)) or [(layer.get("offset", 0.5),) * 2]
    boxes = _boxes(features, _prior_shapes(layer), offsets, step if all(step) else extent(picture) / extent(features))
    boxes = boxes / as_float(sizes(picture, 3, 2, 3, 2))
    # Unlike Caffe, OpenCV clips unless it is told not to.
    boxes = op.Clip(boxes, 0, 1) if layer.get("clip", True) else boxes
    variances = boxes * 0 + np.broadcast_to(layer.all("variance"), (1, 4))
    return op.Concat(reshape(boxes, [1, 1, -1]), reshape(variances, [1, 1, -1]), axis=1)


@builds("Proposal")
def proposals(layer: Layer, scores: Value, offsets: Value, picture_size: Value) -> list[Value]:
    require(scores.dim(0) == 1)
    stride, base = layer.get("feat_stride", 16), layer.get("base_size", 16)
    shapes = []
    for ratio in layer.all("ratio") or [layer.get("ratio")]:
        width = math.floor(base / math.sqrt(ratio) + 0.5)
        shapes += [(scale * width, scale * math.floor(width * ratio + 0.5)) for scale in layer.all("scale")]
    # In pixels, a box's far corner is its last pixel, not the one after.
    priors = _boxes(scores, shapes, [(base / stride / 2,) * 2], [stride] * 2) - [[0, 0, 1, 1]]
    offsets = reshape(op.Transpose(offsets, perm=[0, 2, 3, 1]), [-1, 4])
    last_pixel = op.Floor(op.Gather(reshape(picture_size, [1, -1]), [1, 0, 1, 0], axis=1)) - 1
    boxes = op.Relu(op.Min(decoded(offsets, priors, pixel=1), last_pixel))
    objects = op.Transpose(part(scores, 1, len(shapes), 2 * len(shapes)), perm=[0, 2, 3, 1])
    counts = layer.get("pre_nms_topn", 6000), layer.get("post_nms_topn", 300)
    choice = Choice(*counts, float(layer.get("nms_thresh", 0.7)), threshold=0.0, pixel=1)
    rows = reshape(best_rows(reshape(boxes, [1, -1, 1, 4]), reshape(objects, [1, -1, 1]), choice, 1), [-1, COLUMNS])
    return [op.Gather(rows, [0, 3, 4, 5, 6], axis=1), part(rows, 1, 2, 3)]
