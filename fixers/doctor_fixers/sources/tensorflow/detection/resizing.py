"""Resizing in TensorFlow's arithmetic.

ONNX Runtime divides a position by the scale where TensorFlow multiplies by its inverse. Across a picture the last digit
differs by enough to make a detector's scores fifty times less exact, which reorders its boxes.
"""

import numpy as np

from doctor_fixers.onnx.build import Results, op, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node
from doctor_fixers.onnx.shaping import as_float, cast, per_channel

_SHIFTS = {"asymmetric": 0.0, "half_pixel": 0.5}


def with_exact_resizing(graph: Graph) -> Graph:
    return rebuild(graph, _resize_by_gathers)


def _resize_by_gathers(node: Node) -> Results:
    if any(inner.op == "Resize" for body in node.bodies.values() for inner in body.all_nodes()):
        return remake(node, **{key: with_exact_resizing(body) for key, body in node.bodies.items()})
    shift = _SHIFTS.get(node.attr("coordinate_transformation_mode"))
    if node.op != "Resize" or node.attr("mode") != "linear" or shift is None or not node.input(3):
        return None
    value = node[0]
    # tf2onnx resizes in NCHW.
    for axis in (3, 2):
        before, after = (as_float(op.Gather(sizes, axis)) for sizes in (op.Shape(value), node[3]))
        positions = op.Max((op.Range(0, after, 1) + shift) * (before / after) - shift, 0)
        low = op.Floor(positions)
        near, far = (op.Gather(value, cast(op.Min(at, before - 1), np.int64), axis=axis) for at in (low, low + 1))
        value = near + (far - near) * per_channel(positions - low, 4, axis)
    return value
