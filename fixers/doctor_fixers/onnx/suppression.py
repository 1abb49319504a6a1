"""Suppression in each class and then the best boxes of all, as one node that each runtime gets in its own form.

`Suppress` takes boxes [batch, boxes, 1 or classes, 4], scores [batch, boxes, classes] and an optional window
[batch, 4]. A box outside the window suppresses others, but gets no row. It gives four floats of shape [batch, total]:
the box's number, its class, its score, and 1 where the row is real.
"""

from collections.abc import Sequence

import numpy as np

from doctor_fixers.onnx.build import Results, make, op, rebuild, simplifier
from doctor_fixers.onnx.graph import DETECTION_LAYER, SUPPRESS, Graph, Node, Value
from doctor_fixers.onnx.shaping import as_float, exact_cast, indicator, item, move_axis, part, require, reshape

# Below every threshold, and far enough from float32's end to be added to.
DEAD = -1e30
LOWEST_THRESHOLD = DEAD / 2
ONLY_OPENCV = "it uses OpenCV's DetectionOutput layer, so only OpenCV reads the file"


def suppress(
    boxes: Value, scores: Value, window: Value | None, per_class: int, total: int, overlap: float, threshold: float
) -> list[Value]:
    attrs = {"per_class": per_class, "total": total, "overlap": overlap, "threshold": max(threshold, LOWEST_THRESHOLD)}
    return make(SUPPRESS, [boxes, scores, *([window] if window else [])], attrs, [Value(np.float32, None)] * 4)


@simplifier(SUPPRESS)
def _give_shapes(node: Node) -> None:
    for value in node.outputs:
        value.shape = (node[1].shape or (None,))[0], node.attr("total")


def corners(boxes: Value) -> tuple[Value, Value]:
    return part(boxes, -1, 0, 2), part(boxes, -1, 2, 4)


def clipped(boxes: Value, window: Value) -> Value:
    low, high = (op.Concat(end, end, axis=-1) for end in corners(reshape(window, [-1, *[1] * (boxes.rank - 2), 4])))
    return op.Max(op.Min(boxes, high), low)


def has_area(boxes: Value) -> Value:
    low, high = corners(boxes)
    sides = high - low
    return op.Greater(item(sides, sides.rank - 1, 0) * item(sides, sides.rank - 1, 1), 0)


def shown(node: Node, scores: Value) -> Value:
    """Scores [batch, classes, boxes] as one row for each picture, with DEAD for the boxes outside the window."""
    if window := node.input(2):
        scores = op.Where(move_axis(has_area(clipped(node[0], window)), 2, 1), scores, DEAD)
    return op.Flatten(scores, axis=1)


def best_survivors(node: Node, scores: Value, places: Value | None = None) -> list[Value]:
    """The node's outputs, from rows of scores that are DEAD where a box is out.

    `places` says where each score is in the rows of `shown`, unless they are all there.
    """
    total = node.attr("total")
    if (scores.shape or (None, None))[1] is None or scores.dim(1) < total:
        scores, places = op.Pad(scores, [0, 0, 0, total], DEAD), places and op.Pad(places, [0, 0, 0, total])
    best, columns = make("TopK", [scores, [total]], {"axis": 1}, 2)
    chosen = op.GatherElements(places, columns, axis=1) if places else exact_cast(columns, np.int32)
    count, is_real = exact_cast(op.Gather(op.Shape(node[1]), 1), np.int32), op.Greater(best, LOWEST_THRESHOLD)
    classes, real = chosen / count, indicator(is_real)
    return [as_float(chosen - classes * count) * real, as_float(classes) * real, op.Where(is_real, best, 0), real]


def with_standard_operators(graph: Graph) -> Graph:
    """Our own operators as ONNX Runtime can run them."""
    own = {node for node in graph.nodes if node.op in (SUPPRESS, DETECTION_LAYER)}
    return rebuild(graph, in_standard_operators, only=own) if own else graph


def in_standard_operators(node: Node) -> Results:
    if node.op == DETECTION_LAYER:
        return _detection_layer_in_standard_operators(node)
    boxes, scores = move_axis(node[0], 2, 1), move_axis(node[1], 2, 1)
    if boxes.dim(1) == 1:
        boxes, grouped = op.Squeeze(boxes, [1]), scores
    else:
        grouped = op.Unsqueeze(op.Flatten(scores, axis=2), [1])
        boxes = op.Reshape(op.Flatten(boxes, axis=2), [0, -1, 4])
    kept = _survivors(boxes, grouped, *map(node.attr, ("per_class", "overlap", "threshold")))
    return best_survivors(node, shown(node, op.Reshape(kept, op.Shape(scores))))


def _survivors(boxes: Value, scores: Value, most: int, overlap: float, threshold: float) -> Value:
    rows = op.NonMaxSuppression(boxes, scores, [most], [overlap], [threshold])
    return op.ScatterND(op.Expand(np.float32(DEAD), op.Shape(scores)), rows, op.GatherND(scores, rows))


def detection_layer(boxes: Value, scores: Value, most: int, overlap: float, threshold: float) -> Value:
    """OpenCV's layer on boxes [groups, boxes, 4] and scores [groups, boxes], as if each group were a picture.

    Its rows are (group, 1, score, box), the best of each group first, and then rows of zeros.
    """
    groups, count = scores.dims
    require(overlap > 0)
    column = reshape(scores, [groups, count, 1])
    # An ignored class 0 makes the label of a real row 1.
    both = reshape(op.Concat(column, column, axis=2), [groups, 2 * count])
    attrs = {
        "num_classes": 2,
        "background_label_id": 0,
        "share_location": 1,
        "code_type": "CORNER",
        "variance_encoded_in_target": 1,
        # Otherwise the rows are sorted again, and equal scores lose their order.
        "group_by_classes": 1,
        "keep_top_k": most,
        "nms_threshold": float(overlap),
        "confidence_threshold": float(threshold),
    }
    inputs: Sequence[Value | np.ndarray] = [reshape(boxes, [groups, 4 * count]), both, np.zeros((1, 1, 4 * count))]
    return reshape(make(DETECTION_LAYER, inputs, attrs, [Value(np.float32, (1, 1, groups * most, 7))])[0], [-1, 7])


def sorted_by_layer(rows: Value, most: int, threshold: float) -> list[Value]:
    """The largest values of each row that are above the threshold: columns of their marks, values and places."""
    # With boxes that never overlap the layer only sorts, and a corner can carry the place. It takes no constant boxes.
    places = np.arange(rows.dims[1])[None, :, None] * np.ones(4)
    best = detection_layer(reshape(op.Sign(rows), [*rows.dims, 1]) * 0 + places, rows, most, 1, threshold)
    return [part(best, 1, column, column + 1) for column in (1, 2, 3)]


def _detection_layer_in_standard_operators(node: Node) -> Value:
    groups, size = node[0].dim(0), node.output.dim(2)
    boxes, scores = reshape(node[0], [groups, -1, 4]), reshape(part(node[1], 1, 1, node[1].dim(1), 2), [groups, 1, -1])
    settings = [[node.attr(key)] for key in ("keep_top_k", "nms_threshold", "confidence_threshold")]
    found = op.NonMaxSuppression(boxes, scores, *settings)
    group, score = as_float(part(found, 1, 0, 1)), op.Unsqueeze(op.GatherND(scores, found), [1])
    rows = op.Concat(group, group * 0 + 1, score, op.GatherND(boxes, op.Gather(found, [0, 2], axis=1)), axis=1)
    return reshape(part(op.Pad(rows, [0, 0, size, 0]), 0, 0, size), node.output.dims)


def pick(source: Value, numbers: Value) -> Value:
    """From [batch, boxes, ...] by float numbers [batch, total], the rows [batch * total, the rest]."""
    batch, count = (as_float(op.Gather(op.Shape(source), axis)) for axis in (0, 1))
    places = numbers + reshape(op.Range(0, batch, 1) * count, [-1, 1])
    return op.Gather(op.Flatten(source, axis=2), exact_cast(reshape(places, [-1]), np.int64))
