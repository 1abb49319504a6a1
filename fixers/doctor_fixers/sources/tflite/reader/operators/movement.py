"""Operators that move values, and compute none."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import listed
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import part, require, reshape, stack
from doctor_fixers.sources.tflite.reader.operation import Complex, Operation, reads
from doctor_fixers.sources.tflite.reader.sizes import Size, count_to, entries, quotient, reshaped, sizes_of, vector
from doctor_fixers.sources.tflite.reader.storage import dtype_of

# Past the end of any axis, in either direction.
FAR = 2**31 - 1


@reads("RESHAPE", is_linear=True)
def reshape_to(operation: Operation) -> Value:
    """The shape is an operand only if that is a vector of int32. In old files [0] stands for a scalar."""
    shape = operation.get(1)
    if (
        shape
        and shape.dtype == np.int32
        and len(operation.tensor(1).shape if shape.shape is None else shape.shape) == 1
    ):
        is_empty = shape.const is not None and 0 in shape.ints
        return op.Reshape(operation[0], operation.index(1), allowzero=1 if is_empty else None)
    sizes = listed(operation.option("newShape", None))
    return op.Reshape(operation[0], constant([] if sizes == [0] else sizes, np.int64))


@reads("SQUEEZE", is_linear=True)
def squeeze(operation: Operation) -> Value:
    x = operation[0]
    axes = {axis % x.rank for axis in listed(operation.option("squeezeDims", None))}
    axes = axes or {axis for axis, size in enumerate(x.dims) if size == 1}
    return op.Squeeze(x, sorted(axes)) if axes else x


@reads("EXPAND_DIMS", is_linear=True)
def expand_dims(operation: Operation) -> Value:
    return op.Unsqueeze(operation[0], [operation.axis(1)])


@reads("TRANSPOSE", is_linear=True)
def transpose(operation: Operation) -> Value:
    perm = operation[1].ints
    return op.Transpose(operation[0], perm=[axis % len(perm) for axis in perm])


@reads("CONCATENATION", is_linear=True)
def concatenate(operation: Operation) -> Value:
    return op.Concat(*operation.operands, axis=operation.option("axis"))


@reads("PACK", is_linear=True)
def pack(operation: Operation) -> Value:
    return stack(operation.operands, operation.option("axis"))


@reads("UNPACK", is_linear=True)
def unpack(operation: Operation) -> list[Value]:
    axis, count = operation.option("axis"), len(operation.results)
    return [op.Squeeze(piece, [axis]) for piece in _split(operation[0], axis, [1] * count)]


def _split(x: Value, axis: int, lengths: list[int]) -> list[Value]:
    if x.sizes or x.const is not None:
        # What is known of a shape is carried through a Slice.
        ends = np.cumsum([0, *lengths])
        return [part(x, axis, ends[n], ends[n + 1]) for n in range(len(lengths))]
    return make("Split", [x, lengths], {"axis": axis}, len(lengths))


@reads("SPLIT", is_linear=True)
def split_evenly(operation: Operation) -> list[Value]:
    x, axis, count = operation[1], operation.axis(0), len(operation.results)
    length = quotient(sizes_of(x)[axis], count)
    if isinstance(length, int):
        return _split(x, axis, [length] * count)
    return make("Split", [x, vector([length] * count)], {"axis": axis}, count)


@reads("SPLIT_V", is_linear=True)
def split_by_sizes(operation: Operation) -> list[Value]:
    """A size of -1 takes what the others leave."""
    x, axis, lengths = operation[0], operation.axis(2), operation.index(1)
    rest = vector([sizes_of(x)[axis]]) - op.ReduceSum(lengths, [0]) - 1
    if lengths.const is None or -1 in lengths.ints:
        lengths = op.Where(op.Less(lengths, 0), rest, lengths)
    if lengths.const is not None:
        return _split(x, axis, lengths.ints)
    return make("Split", [x, lengths], {"axis": axis}, len(operation.results))


def _sliced(x: Value, bounds: dict[int, tuple[Size, Size, int]]) -> Value:
    """`bounds` has a start, an end and a step for some axes."""
    bounds = {axis: taken for axis, taken in bounds.items() if taken != (0, FAR, 1)}
    if not bounds:
        return x
    starts, ends, steps = zip(*bounds.values(), strict=True)
    return op.Slice(x, vector(starts), vector(ends), list(bounds), steps)


@reads("SLICE", is_linear=True)
def slice_by_sizes(operation: Operation) -> Value:
    """A size of -1 takes the rest of the axis."""
    bounds: dict[int, tuple[Size, Size, int]] = {}
    for axis, (start, size) in enumerate(zip(entries(operation.index(1)), entries(operation.index(2)), strict=True)):
        if isinstance(size, Value):
            bounds[axis] = start, op.Where(op.Less(size, 0), FAR, size + start), 1
        else:
            bounds[axis] = start, FAR if size < 0 else start + size, 1
    return _sliced(operation[0], bounds)


@reads("STRIDED_SLICE", is_linear=True)
def strided_slice(operation: Operation) -> Value:
    x, steps = operation[0], operation[3].ints
    starts, ends = entries(operation.index(1)), entries(operation.index(2))

    def marked(mask: str) -> list[int]:
        return [place for place in range(len(steps)) if operation.option(mask) >> place & 1]

    ellipsis = marked("ellipsisMask")
    added = [place for place in marked("newAxisMask") if place not in ellipsis]
    skipped = x.rank + len(added) - len(steps) if ellipsis else 0
    # An axis for each place, with the ellipsis spread out.
    axes = [place + skipped if ellipsis and place > ellipsis[0] else place for place in range(len(steps))]
    x = op.Unsqueeze(x, [axes[place] for place in added]) if added else x
    bounds: dict[int, tuple[Size, Size, int]] = {}
    dropped = []
    for place, (axis, start, end, step) in enumerate(zip(axes, starts, ends, steps, strict=True)):
        if place in ellipsis or place in added:
            continue
        if place in marked("beginMask"):
            start = 0 if step > 0 else FAR
        if place in marked("shrinkAxisMask"):
            dropped.append(axis)
            if isinstance(start, Value):
                x = op.Gather(x, start, axis=axis)
            else:
                bounds[axis] = start, start + 1 or FAR, 1
        elif place in marked("endMask"):
            bounds[axis] = start, FAR if step > 0 else -FAR, step
        else:
            bounds[axis] = start, end + start if operation.option("offset") else end, step
    x = _sliced(x, bounds)
    return op.Squeeze(x, dropped) if dropped else x


@reads("REVERSE_V2")
def reverse(operation: Operation) -> Value:
    return _sliced(operation[0], dict.fromkeys(operation[1].ints, (-1, -FAR, -1)))


@reads("REVERSE_SEQUENCE")
def reverse_sequence(operation: Operation) -> Value:
    x, batch, time = operation[0], operation.option("batchDim"), operation.option("seqDim")
    sizes = sizes_of(x)
    lengths = op.Unsqueeze(operation.index(1), [axis for axis in range(x.rank) if axis != batch])
    turns = op.Unsqueeze(count_to(sizes[time]), [axis for axis in range(x.rank) if axis != time])
    taken = op.Where(op.Less(turns, lengths), lengths - 1 - turns, turns)
    return op.GatherElements(x, op.Expand(taken, vector(sizes)), axis=time)


def _pads(pairs: Value) -> Value:
    """From a row for each axis to ONNX's order: all the starts, then all the ends."""
    flat = entries(pairs)
    return vector(flat[0::2] + flat[1::2])


@reads("PAD", "PADV2", is_linear=True)
def pad(operation: Operation) -> Value:
    fill = reshape(operation[2], []) if operation.has(2) else None
    return op.Pad(operation[0], _pads(operation.index(1)), fill)


@reads("MIRROR_PAD")
def mirror_pad(operation: Operation) -> Value:
    x = operation[0]
    if operation.option("mode") == schema.MirrorPadMode.REFLECT:
        return op.Pad(x, _pads(operation.index(1)), mode="reflect")
    # ONNX has no mode that repeats the edge and then mirrors.
    for axis, (before, after) in enumerate(operation[1].array.reshape(-1, 2).tolist()):
        front = [part(x, axis, before - 1, -FAR, -1)] if before else []
        back = [part(x, axis, -1, -after - 1, -1)] if after else []
        x = op.Concat(*front, x, *back, axis=axis)
    return x


@reads("TILE")
def tile(operation: Operation) -> Value:
    return op.Tile(operation[0], operation.index(1))


@reads("BROADCAST_TO", is_linear=True)
def broadcast(operation: Operation) -> Value:
    return op.Expand(operation[0], operation.index(1))


@reads("BROADCAST_ARGS")
def broadcast_shape(operation: Operation) -> Value:
    rank = max(shape.size for shape in operation.operands)
    first, second = (vector([1] * (rank - operation[n].size) + entries(operation.index(n))) for n in (0, 1))
    return op.Where(op.Equal(first, 1), second, first)


@reads("FILL")
def fill(operation: Operation) -> Value:
    content = reshape(operation[1], [])
    if content.const is None or content.dtype == object:
        return op.Expand(content, operation.index(0))
    return op.ConstantOfShape(operation.index(0), value=content.array.reshape(1))


@reads("RANGE")
def count(operation: Operation) -> Value:
    return op.Range(*operation.operands)


@reads("SHAPE", "RANK")
def shape(operation: Operation) -> Value:
    content = operation.content(0)
    x = content.real if isinstance(content, Complex) else operation[0]
    return op.Shape(x) if operation.name == "SHAPE" else constant(x.rank, dtype_of(operation.results[0]))


@reads("SPACE_TO_BATCH_ND")
def space_to_batch(operation: Operation) -> Value:
    x, blocks, pairs = operation[0], operation[1].ints, entries(operation.index(2))
    rest = [0] * (x.rank - 1 - len(blocks))
    x = op.Pad(x, vector([0, *pairs[0::2], *rest, 0, *pairs[1::2], *rest]))
    batch, *sizes = sizes_of(x)
    coarse, channels = list(map(quotient, sizes, blocks, strict=False)), sizes[len(blocks) :]
    spread = reshaped(x, [batch, *(size for pair in zip(coarse, blocks, strict=True) for size in pair), *channels])
    end = 2 * len(blocks) + 1
    moved = op.Transpose(spread, perm=[*range(2, end, 2), 0, *range(1, end, 2), *range(end, spread.rank)])
    return reshaped(moved, [batch * math.prod(blocks), *coarse, *channels])


@reads("BATCH_TO_SPACE_ND")
def batch_to_space(operation: Operation) -> Value:
    x, blocks, crops = operation[0], operation[1].ints, entries(operation.index(2))
    stacked, *sizes = sizes_of(x)
    batch, count = quotient(stacked, math.prod(blocks)), len(blocks)
    spread = reshaped(x, [*blocks, batch, *sizes])
    pairs = [axis for n in range(count) for axis in (count + 1 + n, n)]
    moved = op.Transpose(spread, perm=[count, *pairs, *range(2 * count + 1, spread.rank)])
    fine = [size * block for size, block in zip(sizes, blocks, strict=False)]
    whole = reshaped(moved, [batch, *fine, *sizes[count:]])
    return _sliced(whole, {1 + n: (crops[2 * n], fine[n] - crops[2 * n + 1], 1) for n in range(count)})


@reads("MATRIX_DIAG", "MATRIX_SET_DIAG")
def diagonal(operation: Operation) -> Value:
    column = op.Unsqueeze(operation.operands[-1], [-1])
    if operation.name == "MATRIX_DIAG":
        return op.Where(np.eye(column.dim(-2), dtype=bool), column, 0)
    rows, columns = operation[0].dim(-2), operation[0].dim(-1)
    spread = column if rows <= columns else op.Unsqueeze(operation[1], [-2])
    return op.Where(np.eye(rows, columns, dtype=bool), spread, operation[0])


@reads("DILATE")
def dilate(operation: Operation) -> Value:
    x, fill = operation[0], reshape(operation[2], [])
    for axis, gap in enumerate(operation[1].ints):
        require(gap > 0, "a dilation is not positive")
        sizes, pads = sizes_of(x), np.zeros((2, x.rank + 1), np.int64)
        pads[1, axis + 1] = gap - 1
        sizes[axis] = sizes[axis] * gap
        spaced = reshaped(op.Pad(op.Unsqueeze(x, [axis + 1]), pads.ravel(), fill), sizes)
        x = part(spaced, axis, 0, 1 - gap or FAR)
    return x
