"""A detector's suppression, in the runtime's own layers or in ONNX's."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.domains import OURS
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import affordable, as_float, exact_cast, move_axis, part, require, reshape
from doctor_fixers.onnx.suppression import (
    ONLY_OPENCV,
    clipped,
    corners,
    detection_layer,
    has_area,
    in_standard_operators,
    sorted_by_layer,
)


@lowering("Suppress", cost=ONLY_OPENCV, domain=OURS)
def suppress_in_detection_layers(node: Node) -> Results:
    """Suppression in OpenCV's DetectionOutput layer."""
    (batch, count, classes), total = node[1].dims, node.attr("total")
    require(batch == 1)
    affordable(max(total, classes), 5, count)
    given = move_axis(reshape(node[0], node[0].dims[1:]), 1, 0)
    low, high = corners(given)
    boxes = op.Concat(op.Min(low, high), op.Max(low, high), axis=2) + np.zeros((classes, 1, 1))
    scores, threshold = op.Transpose(reshape(node[1], [count, classes]), perm=[1, 0]), node.attr("threshold")
    # A huge value for the boxes that are out would hide every other error from the search.
    scores = op.Relu(scores) if threshold >= 0 else scores
    rows = detection_layer(boxes, scores, min(node.attr("per_class"), count), node.attr("overlap"), threshold)
    visible = part(rows, 1, 1, 2)
    if window := node.input(2):
        visible = visible * reshape(
            as_float(has_area(clipped(reshape(part(rows, 1, 3, 7), [1, -1, 4]), window))), [-1, 1]
        )
    ranking = reshape(part(rows, 1, 2, 3) * visible + (1 - visible) * threshold, [1, -1])
    real, _, places = sorted_by_layer(ranking, total, threshold)
    rows = op.Gather(rows, exact_cast(reshape(places, [total]), np.int64)) * real
    # The layer does not say which box a row was, so it is found by its score and corners.
    table = op.Concat(reshape(scores, [classes, 1, count]), move_axis(boxes, 2, 1), axis=1)
    own = op.Gather(table, exact_cast(reshape(part(rows, 1, 0, 1), [total]), np.int64))
    distances = op.ReduceSum(op.Abs(own - reshape(part(rows, 1, 2, 7), [total, 5, 1])), [1], keepdims=0)
    numbers = as_float(op.ArgMin(distances, axis=1)) * real
    return [reshape(column, [1, total]) for column in (numbers, part(rows, 1, 0, 1), part(rows, 1, 2, 3), real)]


@lowering("Suppress", domain=OURS)
def suppress_and_sort(node: Node) -> Results:
    """Suppression as one NonMaxSuppression and TopK."""
    return in_standard_operators(node)
