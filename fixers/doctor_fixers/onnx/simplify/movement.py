"""Chains of reshapes and transposes become one, and moves that move nothing go."""

import numpy as np

from doctor_fixers.onnx.build import Results, op, remake, simplifier
from doctor_fixers.onnx.graph import Decline, Node

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
# Exporters write the largest int32 or int64 for "to the end".
_TO_THE_END = 2**31 - 1


@simplifier("Squeeze", "Unsqueeze", "Flatten")
def as_reshape(node: Node) -> Results:
    return op.Reshape(node[0], node.output.dims) if node[0].is_static else None


@simplifier("Reshape")
def reshape(node: Node) -> Results:
    source, dims = node[0], node.output.dims
    if source.size != node.output.size:
        return None
    if source.dims == dims:
        return source
    if (earlier := source.made_by(*_RESHAPES)) and earlier[0].is_static:
        return op.Reshape(earlier[0], dims)
    return op.Reshape(source, dims) if node[1].ints != dims or node.attrs else None


@simplifier("Transpose")
def transpose(node: Node) -> Results:
    source = node[0]
    if (perm := node.attr("perm")) is None:
        return op.Transpose(source, perm=list(range(source.rank))[::-1])
    if list(perm) == sorted(perm):
        return source
    if (earlier := source.made_by("Transpose")) and earlier.attr("perm"):
        return op.Transpose(earlier[0], perm=[earlier.attr("perm")[axis] for axis in perm])
    return None


@simplifier("Expand", "Tile")
def same_size(node: Node) -> Results:
    return op.Reshape(node[0], node.output.dims) if node[0].size == node.output.size else None


@simplifier("Concat")
def concat(node: Node) -> Results:
    parts = [part for part in node.operands if not (part.is_static and not part.size)] or node.operands[:1]
    if len(parts) == 1:
        return parts[0]
    return remake(node, parts) if len(parts) < len(node.inputs) else None


@simplifier(
    "Concat", "Split", "Gather", "GatherElements", "ScatterElements", "Softmax", "LogSoftmax", "Hardmax", "ArgMax",
    "ArgMin", "TopK", "Flatten", "LpNormalization", "Compress",
)  # fmt: skip
def axis_from_the_front(node: Node) -> Results:
    axis = node.attr("axis")
    if axis is None or (axis >= 0 and "axis" in node.attrs):
        return None
    if axis < -node[0].rank:
        return None
    return remake(node, axis=axis + node[0].rank if axis < 0 else axis)


@simplifier("GatherElements")
def whole_rows(node: Node) -> Results:
    """PyTorch picks rows by repeating each index along them."""
    axis, repeated = node.attr("axis") % node[0].rank, node[1].made_by("Expand", "Tile")
    if (
        not repeated
        or repeated[0].rank != node[0].rank
        or not repeated[0].size == repeated[0].dim(axis) == node[1].dim(axis)
    ):
        return None
    picked = op.Gather(node[0], op.Reshape(repeated[0], [-1]), axis=axis)
    return picked if picked.dims == node[1].dims else None


@simplifier("Split")
def split_sizes(node: Node) -> Results:
    if len(node.outputs) == 1:
        return node[0]
    if node.input(1):
        return None
    length, count = node[0].dim(node.attr("axis")), len(node.outputs)
    part = -(-length // count)
    return remake(node, [node[0], [part] * (count - 1) + [length - part * (count - 1)]], num_outputs=None)


def slice_ranges(node: Node) -> dict[int, range]:
    """The positions that a Slice takes, for each axis that it changes."""
    starts, ends = node[1].ints, node[2].ints
    axes = node[3].ints if node.input(3) else range(len(starts))
    steps = node[4].ints if node.input(4) else [1] * len(starts)
    if not (len(starts) == len(ends) == len(axes) == len(steps) and all(steps)) or node.output.shape is None:
        raise Decline("its bounds make no sense")
    ranges = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if (start, step) == (0, 1) and end >= _TO_THE_END:
            continue
        length = node[0].dim(axis)
        # Going backwards, ONNX clamps a start before the first element to that element; Python gives nothing.
        taken = range(length)[max(start, -length) : end : step]
        if taken != range(length):
            ranges[axis % node[0].rank] = range(taken[0], taken[0] + 1) if len(taken) == 1 else taken
    return dict(sorted(ranges.items()))


def _end_of(taken: range, length: int) -> int:
    """Just past the last position. Going backwards past the first cannot be -1, which is the last."""
    if taken.step > 0:
        return taken[-1] + 1
    return taken[-1] - 1 if taken[-1] else -length - 1


@simplifier("Slice")
def plain_bounds(node: Node) -> Results:
    if not (ranges := slice_ranges(node)):
        return node[0]
    if not all(ranges.values()):
        return None
    ends = [_end_of(taken, node[0].dim(axis)) for axis, taken in ranges.items()]
    bounds = [[r.start for r in ranges.values()], ends, list(ranges), [r.step for r in ranges.values()]]
    bounds = bounds[:3] if set(bounds[3]) == {1} else bounds
    given = [value and value.dtype == np.int64 and value.ints for value in node.inputs[1:]]
    return None if given == bounds else op.Slice(node[0], *bounds)


@simplifier("Pad")
def pads_for_every_axis(node: Node) -> Results:
    pads = node[1].ints
    if not any(pads):
        return node[0]
    if not node.input(3):
        return None
    full = np.zeros((2, node[0].rank), np.int64)
    full[:, node[3].ints] = np.reshape(pads, (2, -1))
    return remake(node, [node[0], full.ravel(), node.input(2)])
