"""Quantisation in the fewest passes of float arithmetic, for runtimes that hold every tensor as float32."""

import numpy as np

from doctor_fixers.onnx.build import Results, op, rebuild, remake
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.shaping import as_float, exact_cast, per_channel

# A tag, on conversions whose source lets a half round either way.
ANY_TIES = "any ties"


def in_float_arithmetic(node: Node) -> Results:
    """The scale and the shift fuse into the convolution before them. Floor is far faster than Round."""
    if any(ANY_TIES in inner.tags for body in node.bodies.values() for inner in body.all_nodes()):
        return remake(node, **{name: rebuild(body, in_float_arithmetic) for name, body in node.bodies.items()})
    if ANY_TIES not in node.tags or (node[1].size > 1 and node[0].const is None):
        return None
    step, zero = node[1], as_float(node[2])
    if step.size > 1:
        step, zero = (per_channel(value, node[0].rank, node.attr("axis")) for value in (step, zero))
    if node.op == "QuantizeLinear":
        limits = np.iinfo(node.output.dtype)
        steps = op.Clip(op.Floor(node[0] * (1 / step) + 0.5), limits.min - zero, limits.max - zero)
        return exact_cast(steps + zero, node.output.dtype)
    codes = as_float(node[0])
    shift = codes.made_by("Add")
    is_undone = shift and shift[1].const is not None and np.array_equal(shift[1].const, zero.array)
    return (shift[0] if shift and is_undone else codes - zero) * step
