"""Padding as concatenation."""

import numpy as np

from doctor_fixers.onnx.build import Results, op, remake
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import END, part, reshape


@lowering("Pad")
def crop_by_slice(node: Node) -> Results:
    """Negative padding as a Slice."""
    pads = node[1].array.reshape(2, -1)
    if pads.min() >= 0:
        return None

    def cropped(value: Value) -> Value:
        for axis, (before, after) in enumerate(np.minimum(pads, 0).T.tolist()):
            value = part(value, axis, -before, after or END)
        return value

    def padded(value: Value) -> Value:
        return remake(node, [value, np.maximum(pads, 0).ravel(), node.input(2)])[0]

    # A crop may reach into the constant on the other side; the other modes copy from what is left.
    return cropped(padded(node[0])) if node.attr("mode") == "constant" else padded(cropped(node[0]))


@lowering("Pad")
def pad_by_concat(node: Node) -> Results:
    """Pad by concatenating a constant, or the right rows of the tensor itself."""
    value, mode = node[0], node.attr("mode")
    fill = reshape(node[2], []) if node.input(2) else constant(0, value.dtype)
    for axis, (before, after) in enumerate(node[1].array.reshape(2, -1).T.tolist()):
        if before < 0 or after < 0:
            return None
        if not (before or after):
            continue
        if mode == "constant":
            left, right = (
                op.Expand(fill, [*value.dims[:axis], size, *value.dims[axis + 1 :]]) for size in (before, after)
            )
        else:
            sources = np.pad(np.arange(value.dim(axis)), (before, after), mode)
            left, right = (
                op.Gather(value, ends, axis=axis) for ends in (sources[:before], sources[len(sources) - after :])
            )
        value = op.Concat(*(side for side, size in ((left, before), (value, 1), (right, after)) if size), axis=axis)
    return value
