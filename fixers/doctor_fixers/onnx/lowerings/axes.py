"""Operators that work along one axis, moved to the axis and the rank that a runtime supports."""

import math

import numpy as np

from doctor_fixers.onnx.build import Results, op, remake
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import move_axis, part, require, reshape
from doctor_fixers.onnx.simplify.movement import slice_ranges

_GROUP = 8


def _around(value: Value, axis: int) -> list[int]:
    """Everything before the axis, the axis, and everything after it; as a matrix where nothing comes after."""
    dims = [math.prod(value.dims[:axis]), value.dims[axis], math.prod(value.dims[axis + 1 :])]
    return dims[:2] if dims[2] == 1 else dims


@lowering("Softmax", "LogSoftmax", "Hardmax", "TopK", "ArgMax", "ArgMin", stage=Stage.RESHAPE)
def along_rows(node: Node) -> Results:
    """An operator on the rows of a matrix, between transposes."""
    axis, source = node.attr("axis"), node[0]
    require((source.rank, axis) != (2, 1) or node.attr("keepdims") == 0)
    moved = move_axis(source, axis, -1)
    rows = reshape(moved, [moved.size // moved.dims[-1], moved.dims[-1]])
    results = remake(node, [rows, *node.inputs[1:]], axis=1, **({"keepdims": 1} if node.op.startswith("Arg") else {}))
    restored = [move_axis(reshape(result, [*moved.dims[:-1], result.dims[1]]), -1, axis) for result in results]
    return [reshape(value, output.dims) for value, output in zip(restored, node.outputs, strict=True)]


@lowering("Concat", "Gather", stage=Stage.RESHAPE)
def around_the_axis(node: Node) -> Results:
    """An operator with the axes on each side of its own merged."""
    axis = node.attr("axis")
    if node.op == "Gather":
        require(node[0].const is None and (node[0].dims != _around(node[0], axis) or axis != 1 or node[1].rank != 1))
        inputs = [reshape(node[0], _around(node[0], axis)), reshape(node[1], [node[1].size])]
    else:
        require(node[0].dims != _around(node[0], axis) or axis != 1)
        inputs = [reshape(value, _around(value, axis)) for value in node.operands]
    return reshape(remake(node, inputs, axis=1)[0], node.output.dims)


@lowering("Concat", stage=Stage.GENERIC)
def concat_in_groups(node: Node) -> Results:
    """A long Concat in groups."""
    require(len(node.inputs) > _GROUP)
    groups = [remake(node, node.inputs[start : start + _GROUP])[0] for start in range(0, len(node.inputs), _GROUP)]
    return remake(node, groups)


@lowering("Concat", stage=Stage.GENERIC)
def concat_by_padding(node: Node) -> Results:
    """Concat with constants as zero padding and an addition."""
    axis, parts = node.attr("axis"), node.operands
    variable_at = [index for index, value in enumerate(parts) if value.const is None]
    require(len(variable_at) == 1 and node.output.is_float)
    [position] = variable_at
    pads = np.zeros((2, node.output.rank), np.int64)
    pads[:, axis] = [sum(value.dims[axis] for value in side) for side in (parts[:position], parts[position + 1 :])]
    filled = [np.zeros(value.dims, value.dtype) if value.const is None else value.const for value in parts]
    return op.Pad(parts[position], pads.ravel()) + np.concatenate(filled, axis)


@lowering("Split")
def split_as_slices(node: Node) -> Results:
    """Split as one Slice for each part."""
    ends = np.cumsum(node[1].ints).tolist()
    return [part(node[0], node.attr("axis"), end - size, end) for end, size in zip(ends, node[1].ints, strict=True)]


@lowering("Slice")
def slice_one_axis(node: Node) -> Results:
    """Slice one axis at a time, with the others merged."""
    ranges, value = slice_ranges(node), node[0]
    require(all(taken.step > 0 for taken in ranges.values()))
    require(len(ranges) > 1 or any(axis != 1 or value.dims != _around(value, axis) for axis in ranges))
    for axis, taken in ranges.items():
        sliced = part(reshape(value, _around(value, axis)), 1, taken.start, taken[-1] + 1, taken.step)
        value = reshape(sliced, [*value.dims[:axis], len(taken), *value.dims[axis + 1 :]])
    return value


@lowering("Slice")
def slice_without_steps(node: Node) -> Results:
    """A strided Slice as the first column of a reshape."""
    ranges = slice_ranges(node)
    require(len(ranges) == 1)
    [(axis, taken)] = ranges.items()
    require(taken.step > 1)
    value = reshape(node[0], [math.prod(node[0].dims[:axis]), node[0].dims[axis], -1])
    body = part(value, 1, taken.start, taken[-1])
    firsts = part(reshape(body, [value.dims[0], len(taken) - 1, -1]), 2, 0, value.dims[2])
    return reshape(op.Concat(firsts, part(value, 1, taken[-1], taken[-1] + 1), axis=1), node.output.dims)


@lowering("Slice")
def slice_as_gather(node: Node) -> Results:
    """A Slice that runs backwards as Gather."""
    ranges, value = slice_ranges(node), node[0]
    require(any(taken.step < 0 for taken in ranges.values()))
    for axis, taken in ranges.items():
        value = (
            op.Gather(value, list(taken), axis=axis)
            if taken.step < 0
            else part(value, axis, taken.start, taken.stop, taken.step)
        )
    return value


@lowering("Transpose")
def transpose_fewest_axes(node: Node) -> Results:
    """A Transpose with the axes that stay together merged."""
    dims = node[0].dims
    kept = [axis for axis in range(len(dims)) if dims[axis] > 1]
    runs: list[list[int]] = []
    for axis in filter(kept.__contains__, node.attr("perm")):
        if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    require(len(runs) < len(dims))
    if len(runs) < 2:
        return reshape(node[0], node.output.dims)
    merged = reshape(node[0], [math.prod(dims[axis] for axis in run) for run in sorted(runs)])
    return reshape(op.Transpose(merged, perm=[sorted(runs).index(run) for run in runs]), node.output.dims)


@lowering("Transpose")
def transpose_in_steps(node: Node) -> Results:
    """A Transpose of many axes as swaps of two neighbouring blocks."""
    require(node[0].rank > 4)
    value, order, dims = node[0], list(range(node[0].rank)), node[0].dims
    for position, axis in enumerate(node.attr("perm")):
        if (found := order.index(axis)) != position:
            blocks = (order[:position], order[position:found], [axis], order[found + 1 :])
            value = op.Transpose(
                reshape(value, [math.prod(dims[a] for a in block) for block in blocks]), perm=[0, 2, 1, 3]
            )
            order.insert(position, order.pop(found))
    return reshape(value, node.output.dims)


@lowering("DepthToSpace", "SpaceToDepth")
def shuffle_by_transpose(node: Node) -> Results:
    """DepthToSpace or SpaceToDepth as a Transpose."""
    batch, channels, height, width = node[0].dims
    block, by_channel = node.attr("blocksize"), node.attr("mode") == "CRD"
    if node.op == "SpaceToDepth":
        dims = [batch, channels, height // block, block, width // block, block]
        perm = [0, 1, 3, 5, 2, 4] if by_channel else [0, 3, 5, 1, 2, 4]
    elif by_channel:
        dims, perm = [batch, channels // block**2, block, block, height, width], [0, 1, 4, 2, 5, 3]
    else:
        dims, perm = [batch, block, block, channels // block**2, height, width], [0, 3, 4, 1, 5, 2]
    return reshape(op.Transpose(reshape(node[0], dims), perm=perm), node.output.dims)
