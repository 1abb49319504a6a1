"""The gather family: every member becomes Gather, and Gather becomes slices or a one-hot product."""

import math
from dataclasses import replace

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.infer import fold
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import (
    LARGEST_WHOLE,
    affordable,
    as_float,
    cast,
    exact_cast,
    indicator,
    move_axis,
    one_hot,
    part,
    require,
    reshape,
    unless_finite,
)

_FEW_RUNS, _MOST_RUNS = 16, 2048
# A one-hot matrix with more entries than this is slower than many slices.
_LARGE_ONE_HOT = 2**18
_LONG_AXIS = 4096
# The operands whose values these operators only move around.
_MOVED_OPERANDS = {
    "Compress": (0,),
    "GatherElements": (0,),
    "GatherND": (0,),
    "ReverseSequence": (0,),
    "ScatterElements": (0, 2),
    "ScatterND": (0, 2),
    "TensorScatter": (0, 1),
}


def _by_slices(node: Node, most_runs: int) -> Value:
    axis = node.attr("axis")
    indices = node[1].array.ravel() % node[0].dim(axis)
    steps = np.unique(np.diff(indices))
    if len(steps) == 1 and steps[0] > 0:
        joined = part(node[0], axis, indices[0], indices[-1] + 1, steps[0])
    else:
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        require(len(runs) <= most_runs)
        joined = op.Concat(*(part(node[0], axis, run[0], run[-1] + 1) for run in runs), axis=axis)
    if node[1].rank == 0:
        return op.Squeeze(joined, [axis])
    return joined if node[1].rank == 1 else reshape(joined, node.output.dims)


@lowering("Gather", stage=Stage.RESHAPE)
def gather_by_slices(node: Node) -> Results:
    """Gather at constant positions as slices."""
    return _by_slices(node, _FEW_RUNS)


@lowering("Gather")
def gather_frames(node: Node) -> Results:
    """Gather of overlapping frames as one slice for each frame."""
    require(node[1].size * node[0].dim(node.attr("axis")) > _LARGE_ONE_HOT)
    return _by_slices(node, _MOST_RUNS)


def _spoils_neighbours(node: Node) -> str | None:
    return unless_finite(node[0])


@lowering("Gather", limit=_spoils_neighbours)
def gather_by_product(node: Node) -> Results:
    """Gather as a product with a one-hot matrix."""
    axis, source = node.attr("axis"), node[0]
    require(source.dtype == np.float32)
    outer, length, inner = math.prod(source.dims[:axis]), source.dims[axis], math.prod(source.dims[axis + 1 :])
    picks, cube = one_hot(node[1], length), reshape(source, [outer, length, inner])
    if picks.const is not None:
        rows = reshape(move_axis(cube, 1, 2), [outer * inner, length]) @ op.Transpose(picks)
        return reshape(move_axis(reshape(rows, [outer, inner, -1]), 2, 1), node.output.dims)
    rows = picks @ reshape(move_axis(cube, 1, 0), [length, outer * inner])
    return reshape(move_axis(reshape(rows, [-1, outer, inner]), 0, 1), node.output.dims)


@lowering("Gather", stage=Stage.GENERIC, limit=_spoils_neighbours)
def gather_in_two_levels(node: Node) -> Results:
    """Gather from a long axis as a pick of the block, then of the place in it."""
    axis, source = node.attr("axis"), node[0]
    length, count = source.dim(axis), node[1].size
    require(source.dtype == np.float32 and _LONG_AXIS < length < LARGEST_WHOLE)
    inner = source.size // length
    block = 2 ** max(1, round(math.log2(math.sqrt(length / inner))))
    affordable(count, block, inner)
    table = op.Pad(reshape(move_axis(source, axis, 0), [length, inner]), [0, 0, -length % block, 0])
    column = _from_the_front(reshape(node[1], [count, 1]), length)
    blocks = op.Floor(column * (1 / block))
    rows = reshape(one_hot(blocks, table.dims[0] // block) @ reshape(table, [-1, block * inner]), [count, block, inner])
    picked = op.ReduceSum(rows * reshape(one_hot(column - blocks * block, block), [count, block, 1]), [1])
    return reshape(move_axis(reshape(picked, [count, math.prod(source.dims[:axis]), -1]), 0, 1), node.output.dims)


@lowering(*_MOVED_OPERANDS)
def constant_shuffle(node: Node) -> Results:
    """An operator that only moves values, by constant positions, as one Gather."""
    require(node.attr("reduction", "none") == "none")
    inputs, rows, offset = list(node.inputs), [], 0
    for position in _MOVED_OPERANDS[node.op]:
        value = node[position]
        inputs[position] = constant(np.arange(offset, offset + value.size).reshape(value.dims))
        rows.append(reshape(value, [1, value.size]))
        offset += value.size
    # Run on its own element numbers, the operator tells where each result comes from.
    sources = fold(replace(node, inputs=tuple(inputs)), [Value(np.int64, node.output.shape)])
    if not sources:
        return None
    return reshape(op.Gather(op.Concat(*rows, axis=1), sources[0].array.ravel(), axis=1), sources[0].dims)


def _from_the_front(indices: Value, lengths: int | list[int]) -> Value:
    positions = as_float(indices)
    return positions + indicator(op.Less(positions, 0)) * np.asarray(lengths)


def strides_of(dims: list[int]) -> list[int]:
    return [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]


def element_positions(source: Value, indices: Value, axis: int) -> Value:
    """Where GatherElements' indices point in the flattened source, as floats."""
    require(source.size < LARGEST_WHOLE)
    strides = strides_of(source.dims)
    others = sum(grid * strides[a] for a, grid in enumerate(np.indices(indices.dims)) if a != axis)
    return _from_the_front(indices, source.dims[axis]) * strides[axis] + others


def slice_positions(source: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, int]:
    """Where GatherND's indices point among the source's slices, as a float column, and the number of slices."""
    depth = indices.dim(-1)
    indexed, batches = source.dims[batch_dims : batch_dims + depth], math.prod(source.dims[:batch_dims])
    require(batches * math.prod(indexed) < LARGEST_WHOLE)
    rows = _from_the_front(reshape(indices, [-1, depth]), indexed) @ np.asarray(strides_of(indexed))[:, None]
    if batches > 1:
        rows = rows + np.repeat(np.arange(batches), rows.size // batches)[:, None] * math.prod(indexed)
    return rows, batches * math.prod(indexed)


@lowering("GatherElements")
def gather_elements(node: Node) -> Results:
    """GatherElements as Gather on the flattened tensor."""
    positions = exact_cast(reshape(element_positions(node[0], node[1], node.attr("axis")), [1, -1]), np.int64)
    return reshape(op.Gather(reshape(node[0], [-1, 1]), positions), node.output.dims)


@lowering("GatherND")
def gather_slices(node: Node) -> Results:
    """GatherND as Gather on the flattened tensor."""
    positions, count = slice_positions(node[0], node[1], node.attr("batch_dims"))
    return reshape(op.Gather(reshape(node[0], [count, -1]), exact_cast(positions, np.int64)), node.output.dims)


@lowering("Compress")
def compress_by_gather(node: Node) -> Results:
    """Compress as Gather at the positions that NonZero finds."""
    axis = node.attr("axis")
    return op.Gather(
        reshape(node[0], [-1]) if axis is None else node[0], reshape(op.NonZero(node[1]), [-1]), axis=axis or 0
    )


@lowering("OneHot")
def one_hot_by_arithmetic(node: Node) -> Results:
    """OneHot from the distance to each position."""
    depth, (off, on) = node[1].ints[0], node[2].array
    rows = reshape(one_hot(cast(node[0], np.int64), depth), [*node[0].dims, depth])
    hot = move_axis(rows, -1, node.attr("axis"))
    if (off, on) == (0, 1):
        return exact_cast(hot, node[2].dtype)
    return op.Where(exact_cast(hot, bool), constant(on), constant(off))


@lowering("Trilu")
def triangle_by_mask(node: Node) -> Results:
    """Trilu as Where with a constant mask."""
    ones, diagonal = np.ones((node[0].dim(-2), node[0].dim(-1)), bool), node[1].ints[0] if node.input(1) else 0
    return op.Where(np.triu(ones, diagonal) if node.attr("upper") else np.tril(ones, diagonal), node[0], 0)
