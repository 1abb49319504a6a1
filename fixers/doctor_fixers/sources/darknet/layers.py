"""Darknet's own layers, as OpenCV 4.14 computes them."""

import math

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import exact_cast, indicator, move_axis, part, reshape
from doctor_fixers.onnx.suppression import suppress
from doctor_fixers.sources.caffe.layers.priors import cells, extent
from doctor_fixers.sources.caffe.network import builds, weights
from doctor_fixers.sources.caffe.rows import FIRST_SCORE

_CHANNELS_LAST = (2, 1)


@builds("Channels")
def channels(layer: Layer, x: Value) -> Value:
    return part(x, 1, layer.get("start"), layer.get("start") + layer.get("count"))


@builds("Window")
def window(layer: Layer, x: Value) -> Value:
    return op.Slice(x, layer.all("begin"), np.add(layer.all("begin"), layer.all("size")), [2, 3])


@builds("Shortcut")
def shortcut(layer: Layer, x: Value, earlier: Value) -> Value:
    """The earlier tensor is cut or filled up to as many channels as this one has."""
    pads = np.zeros((2, x.rank), np.int64)
    pads[1, 1] = max(0, x.dim(1) - earlier.dim(1))
    return x * float(layer.get("alpha")) + op.Pad(part(earlier, 1, 0, x.dim(1)), pads.ravel())


@builds("Region")
def region(layer: Layer, x: Value, picture: Value | None = None) -> Value:
    """Decoded rows. Anchors are in pixels if the picture is given, and else in cells."""
    # One picture gives a matrix and several give three axes, so the batch cannot stay open.
    batch, classes, anchors = x.dim(0), layer.get("classes"), weights(layer, 0).reshape(1, 1, -1, 2)
    width, threshold = FIRST_SCORE + classes, float(layer.get("thresh", 0.2))
    raw = reshape(x, [batch, -1, anchors.shape[2], width])
    centre, size = part(raw, 3, 0, 2), part(raw, 3, 2, 4)
    objectness, scores = part(raw, 3, 4, FIRST_SCORE), part(raw, 3, FIRST_SCORE, width)
    if layer.get("new_coords", 0):
        size = size * size * 4
    else:
        centre, size, objectness = op.Sigmoid(centre), op.Exp(size), op.Sigmoid(objectness)
        scores = op.Softmax(scores, axis=3) if layer.get("softmax", False) else op.Sigmoid(scores)
    stretch, grid = float(layer.get("scale_x_y", 1)), extent(x, _CHANNELS_LAST)
    centre = (centre * stretch + (reshape(cells(x, _CHANNELS_LAST), [1, -1, 1, 2]) + (1 - stretch) / 2)) / grid
    size = size * (anchors / (extent(picture) if picture else grid))
    weight = objectness * (1 - indicator(op.Less(objectness, 0.5))) if layer.get("classfix", 0) == -1 else objectness
    scores = op.ThresholdedRelu(scores * weight, alpha=threshold)
    if overlap := float(layer.get("nms_threshold", 0.4)):
        boxes = reshape(op.Concat(centre - size * 0.5, centre + size * 0.5, axis=3), [batch, -1, 4])
        # Scores from a softmax add up to one at most, so only a few in a row can pass.
        most = min(classes, math.ceil(1 / threshold) - 1) if layer.get("softmax", False) and threshold > 0 else classes
        kept = _suppressed(boxes, reshape(scores, [batch, -1, classes]), overlap, threshold, max(most, 1))
        scores = reshape(kept, [batch, -1, anchors.shape[2], classes])
    rows = op.Concat(centre, size, objectness, scores, axis=3)
    return reshape(rows, [-1, width] if batch == 1 else [batch, -1, width])


def _suppressed(boxes: Value, scores: Value, overlap: float, threshold: float, most_in_row: int) -> Value:
    """The scores [batch, boxes, classes] in their places, with zero for those that a better box suppresses."""
    if not scores.is_static:
        by_class = move_axis(scores, 2, 1)
        found = op.NonMaxSuppression(boxes, by_class, [np.iinfo(np.int32).max], [overlap], [threshold])
        return move_axis(op.ScatterND(by_class * 0, found, op.GatherND(by_class, found)), 1, 2)
    batch, count, classes = scores.dims
    boxes = reshape(boxes, [batch, count, 1, 4])
    numbers, labels, best, _ = suppress(boxes, scores, None, count, count * most_in_row, overlap, threshold)
    places = numbers * classes + labels + np.arange(batch)[:, None] * (count * classes)
    # The rows that are not real all point at the first place, and add nothing to it.
    blank = reshape(scores * 0, [-1, 1])
    return op.ScatterND(blank, exact_cast(reshape(places, [-1, 1]), np.int64), reshape(best, [-1, 1]), reduction="add")
