"""SSD's last layer: decoding, suppression in each class, and the best rows of all.

It gives [1, 1, batch * keep_top_k, 7]: rows of the picture's number, the class, the score and the corners, the best of
each picture first, and after those of all the pictures, rows of zeros.
"""

from typing import NamedTuple

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import as_float, exact_cast, move_axis, part, reshape, stack
from doctor_fixers.onnx.suppression import corners, suppress
from doctor_fixers.sources.caffe.network import builds, shaped, sizes
from doctor_fixers.sources.caffe.rows import COLUMNS


class Choice(NamedTuple):
    """Only a class's `top_k` best boxes take part, if that is positive. `pixel` is 1 where boxes include their edge."""

    top_k: int
    total: int
    overlap: float
    threshold: float
    pixel: int


@builds("DetectionOutput")
def detections(layer: Layer, offsets: Value, scores: Value, priors: Value, picture: Value | None = None) -> Value:
    classes, background = layer.get("num_classes"), layer.get("background_label_id")
    choice = Choice(
        layer.get("top_k", -1),
        layer.get("keep_top_k"),
        float(layer.get("nms_threshold")),
        float(layer.get("confidence_threshold", 0)),
        pixel=0 if layer.get("normalized_bbox", True) else 1,
    )
    if choice.total < 1:
        raise layer.fault("needs a `keep_top_k` of at least 1 in OpenCV")
    offsets = reshape(offsets, [0, -1, 1 if layer.get("share_location") else classes, 4])
    scores = reshape(scores, [0, -1, classes])
    if priors.is_static and scores.is_static and not offsets.dim(1) == scores.dim(1) == priors.dim(2) // 4:
        raise layer.fault(f"has {priors.dim(2) // 4} priors, {offsets.dim(1)} boxes and {scores.dim(1)} sets of scores")
    boxes = _boxes(layer, offsets, priors, choice.pixel)
    if layer.get("clip", False):
        boxes = op.Relu(op.Min(boxes, as_float(sizes(picture, 3, 2, 3, 2)) - 1 if picture and choice.pixel else 1))
    if not 0 <= background < classes:
        return best_rows(boxes, scores, choice, classes)

    def of_objects(value: Value) -> Value:
        pieces = [(start, stop) for start, stop in ((0, background), (background + 1, classes)) if start < stop]
        return op.Concat(*(part(value, 2, *piece) for piece in pieces), axis=2)

    return best_rows(of_objects(boxes) if boxes.dim(2) > 1 else boxes, of_objects(scores), choice, background)


def _boxes(layer: Layer, offsets: Value, priors: Value, pixel: int) -> Value:
    places, variances = (reshape(part(priors, 1, row, row + 1), [1, -1, 1, 4]) for row in (0, 1))
    if not layer.get("variance_encoded_in_target", False):
        offsets = offsets * variances
    return decoded(offsets, places, pixel) if layer.get("code_type") in ("CENTER_SIZE", 2) else offsets + places


def decoded(offsets: Value, priors: Value, pixel: int) -> Value:
    """Corners, from offsets of the centre and the size."""
    (low, high), (shift, growth) = corners(priors), corners(offsets)
    sides = high - low + pixel
    centre, half = shift * sides + (low + sides * 0.5), op.Exp(growth) * (sides * 0.5)
    return op.Concat(centre - half, centre + half, axis=-1)


def best_rows(boxes: Value, scores: Value, choice: Choice, skipped_label: int) -> Value:
    """From boxes [batch, boxes, 1 or classes, 4] and scores [batch, boxes, classes], with no background in them."""
    boxes, scores = _taking_part(boxes, scores, choice.top_k)
    # A box whose corners are the wrong way round overlaps nothing.
    low, high = corners(boxes)
    areas = op.Concat(low, op.Max(low, high + choice.pixel), axis=3)
    per_class = min(choice.total, choice.top_k) if choice.top_k > 0 else choice.total
    numbers, classes, best, real = suppress(
        areas, scores, None, per_class, choice.total, choice.overlap, choice.threshold
    )
    found = _picked(boxes, exact_cast(numbers, np.int32), exact_cast(classes, np.int32))
    labels = classes + op.Min(op.Relu(classes - (skipped_label - 1)), 1)
    pictures = reshape(op.Range(0, as_float(op.Gather(op.Shape(scores), 0)), 1), [-1, 1]) * real
    rows = op.Concat(reshape(stack([pictures, labels, best], 2), [-1, 3]), found, axis=1)
    real = reshape(real, [-1, 1])
    rows = op.Where(op.Greater(real, 0), rows, 0)
    if (scores.shape or (None,))[0] != 1:
        # Of equal values, TopK gives the earlier first.
        order = make("TopK", [reshape(real, [1, -1]), sizes(real, 0)], {"axis": 1}, 2)[1]
        rows = op.Gather(rows, exact_cast(reshape(order, [-1]), np.int64))
    return reshape(rows, [1, 1, -1, COLUMNS])


def _taking_part(boxes: Value, scores: Value, most: int) -> tuple[Value, Value]:
    count, classes = sizes(scores, 1), scores.dim(2)
    if most < 1 or (count.const is not None and count.ints[0] <= most):
        return boxes, scores
    best, numbers = make("TopK", [move_axis(scores, 2, 1), op.Min(count, [most])], {"axis": 2}, 2)
    chosen = _picked(boxes, exact_cast(move_axis(numbers, 1, 2), np.int32), constant(range(classes), np.int32))
    return shaped(chosen, sizes(scores, 0), -1, classes, 4), move_axis(best, 1, 2)


def _picked(boxes: Value, numbers: Value, classes: Value) -> Value:
    """[rows, 4], by the boxes' numbers in each picture. In integers, which quantisation leaves exact."""
    batch, count = (exact_cast(op.Gather(op.Shape(boxes), axis), np.int32) for axis in (0, 1))
    places = numbers + reshape(op.Range(0, batch, 1) * count, [-1, *[1] * (numbers.rank - 1)])
    places = places * boxes.dim(2) + (classes if boxes.dim(2) > 1 else classes * 0)
    return op.Gather(reshape(boxes, [-1, 4]), reshape(places, [-1]))
