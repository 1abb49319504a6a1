"""TFLite_Detection_PostProcess, which ends the Object Detection API's SSD models and EfficientDet."""

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import as_float, part, require, reshape
from doctor_fixers.onnx.suppression import corners, pick, suppress
from doctor_fixers.sources.tflite.reader.operation import Operation, reads

_DETECTIONS_PER_CLASS = 100


@reads("TFLite_Detection_PostProcess")
def detections(operation: Operation) -> list[Value]:
    """The boxes, classes, scores and count of the best detections. The rows past the count are zeros."""
    settings = flexbuffers.Loads(bytes(operation.raw.customOptions))
    require(settings["max_classes_per_detection"] == 1, "it gives several classes for each box")
    boxes, total = _decoded(operation, settings), settings["max_detections"]
    count, columns = operation[1].dim(1), operation[1].dim(2)
    scores = part(reshape(operation[1], [1, count, columns]), 2, columns - settings["num_classes"], columns)
    # A score that equals the threshold passes here, and not in ONNX.
    threshold = np.nextafter(np.float32(settings["nms_score_threshold"]), np.float32(-np.inf))
    limits = total, float(settings["nms_iou_threshold"]), float(min(threshold, threshold - np.finfo(np.float32).tiny))
    shared = reshape(boxes, [1, count, 1, 4])
    if settings.get("use_regular_nms"):
        per_class = min(settings.get("detections_per_class", _DETECTIONS_PER_CLASS), total)
        numbers, classes, best, is_real = suppress(shared, scores, None, per_class, *limits)
    else:
        # The fast kind gives each box its best class, and lets it suppress boxes of any class.
        numbers, _, best, is_real = suppress(shared, op.ReduceMax(scores, [2]), None, total, *limits)
        classes = reshape(as_float(op.ArgMax(pick(scores, numbers), axis=1)), [1, total]) * is_real
    kept = reshape(pick(boxes, numbers) * reshape(is_real, [total, 1]), [1, total, 4])
    return [kept, classes, best, op.ReduceSum(is_real, [1], keepdims=0)]


def _decoded(operation: Operation, settings: dict[str, Any]) -> Value:
    """Corners, from each box's offset and size relative to its anchor."""
    count = operation[0].dim(1)
    offsets, growths = corners(reshape(operation[0], [1, count, -1]))
    centres, sides = corners(reshape(operation[2], [1, count, 4]))
    centres = offsets * (sides / [settings["y_scale"], settings["x_scale"]]) + centres
    halves = op.Exp(growths / [settings["h_scale"], settings["w_scale"]]) * (sides * 0.5)
    return op.Concat(centres - halves, centres + halves, axis=2)
