"""Convolutions and pools, as plain two-dimensional ones or as slices."""

import functools
import itertools
import math
from collections.abc import Iterator

import numpy as np

from doctor_fixers.onnx.build import Results, make, op, remake
from doctor_fixers.onnx.graph import Node, Value, constant
from doctor_fixers.onnx.lowering import Stage, lowering
from doctor_fixers.onnx.shaping import (
    LARGEST_WHOLE,
    exact_cast,
    indicator,
    move_axis,
    part,
    per_channel,
    require,
    reshape,
    stack,
)

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_MOST_TAPS = 512
_LOWEST = -3e38
_MOST_GROUPS = 64


def geometry(node: Node) -> tuple[list[int], list[int], list[int], list[int]]:
    """Kernel, strides, dilations and pads."""
    require("auto_pad" not in node.attrs and "output_shape" not in node.attrs and node.attr("kernel_shape"))
    kernel = list(node.attr("kernel_shape"))
    ones = [1] * len(kernel)
    return (
        kernel,
        list(node.attr("strides", ones)),
        list(node.attr("dilations", ones)),
        list(node.attr("pads", [0, 0] * len(kernel))),
    )


def _padded(value: Value, pads: list[int], fill: float | None = None) -> Value:
    half = len(pads) // 2
    return op.Pad(value, [0, 0, *pads[:half], 0, 0, *pads[half:]], fill)


def _overhang(node: Node) -> list[int]:
    """How far the last window of ceil mode reaches past the padding, on each axis."""
    kernel, strides, dilations, pads = geometry(node)
    reach = [
        (n - 1) * s + (k - 1) * d + 1
        for n, s, k, d in zip(node.output.dims[2:], strides, kernel, dilations, strict=True)
    ]
    return [
        max(0, far - size - pads[a] - pads[a + len(kernel)])
        for a, (far, size) in enumerate(zip(reach, node[0].dims[2:], strict=True))
    ]


def _taps(node: Node, padded: Value) -> Iterator[Value]:
    """For each position in the kernel, what every window sees there."""
    kernel, strides, dilations, _ = geometry(node)
    require(math.prod(kernel) <= _MOST_TAPS)
    for offsets in itertools.product(*map(range, kernel)):
        starts = np.multiply(offsets, dilations)
        ends = starts + (np.array(node.output.dims[2:]) - 1) * strides + 1
        yield op.Slice(padded, starts, ends, list(range(2, padded.rank)), strides)


def _with_bias(value: Value, bias: Value | None) -> Value:
    return value + per_channel(bias, value.rank) if bias else value


@lowering("Conv", "ConvTranspose", *_POOLS, stage=Stage.RESHAPE)
def one_dimension_as_two(node: Node) -> Results:
    """A one-dimensional window as a two-dimensional one of height 1."""
    kernel, strides, dilations, pads = geometry(node)
    require(len(kernel) == 1 and len(node.outputs) == 1)
    inputs = [op.Unsqueeze(value, [2]) if value else None for value in node.inputs[:2]] + list(node.inputs[2:])
    attrs = {"kernel_shape": [1, *kernel], "strides": [1, *strides], "pads": [0, pads[0], 0, pads[1]]}
    attrs |= {"dilations": [1, *dilations]} if "dilations" in node.attrs else {}
    attrs |= {"output_padding": [0, *node.attr("output_padding")]} if "output_padding" in node.attrs else {}
    return op.Squeeze(remake(node, inputs, **attrs)[0], [2])


@lowering("Conv", "MaxPool")
def pad_first(node: Node) -> Results:
    """A window with its padding done beforehand."""
    kernel, _, _, pads = geometry(node)
    if node.attr("ceil_mode"):
        pads[len(kernel) :] = np.add(pads[len(kernel) :], _overhang(node)).tolist()
    require((any(pads) or node.attr("ceil_mode")) and len(node.outputs) == 1 and node[0].is_float)
    padded = _padded(node[0], pads, max(_LOWEST, float(np.finfo(node[0].dtype).min)) if node.op == "MaxPool" else None)
    return remake(node, [padded, *node.inputs[1:]], pads=None, ceil_mode=None)


@lowering("Conv")
def avoid_winograd(node: Node) -> Results:
    """A 3x3 convolution with a column of zeros added, which keeps it off the fast but less exact Winograd path."""
    kernel, strides, dilations, pads = geometry(node)
    require(kernel == [3, 3] and strides == dilations == [1, 1] and node.attr("group") == 1)
    weights = np.pad(node[1].array, ((0, 0), (0, 0), (0, 0), (0, 1)))
    return remake(node, [node[0], weights, node.input(2)], kernel_shape=[3, 4], pads=[*pads[:3], pads[3] + 1])


@lowering("Conv", "ConvTranspose")
def group_by_group(node: Node) -> Results:
    """A grouped convolution as one convolution for each group."""
    groups = node.attr("group")
    require(1 < groups <= _MOST_GROUPS)
    pieces = [
        make("Split", [value], {"axis": axis, "num_outputs": groups}, groups)
        for value, axis in ((node[0], 1), (node[1], 0))
    ]
    return _with_bias(
        op.Concat(*(remake(node, pair, group=None)[0] for pair in zip(*pieces, strict=True)), axis=1), node.input(2)
    )


@lowering("Conv", stage=Stage.GENERIC)
def convolution_by_product(node: Node) -> Results:
    """A convolution as shifted slices and MatMul, which takes any rank and computed weights."""
    (batch, channels, *_), groups = node[0].dims, node.attr("group")
    columns = stack(list(_taps(node, _padded(node[0], geometry(node)[3]))), 2)
    weights = reshape(node[1], [groups, node[1].dims[0] // groups, -1])
    product = weights @ reshape(columns, [batch, groups, channels // groups * columns.dims[2], -1])
    return _with_bias(reshape(product, node.output.dims), node.input(2))


@lowering("ConvTranspose")
def transposed_by_spreading(node: Node) -> Results:
    """A transposed convolution as a plain one, on an input with zeros between its values."""
    kernel, strides, dilations, pads = geometry(node)
    value, groups, count = node[0], node.attr("group"), len(kernel)
    for axis, stride in enumerate(strides, 2):
        dims = value.dims
        spread = op.Pad(reshape(value, [math.prod(dims[: axis + 1]), 1, -1]), [0, 0, 0, 0, stride - 1, 0])
        value = reshape(spread, [*dims[:axis], dims[axis] * stride, *dims[axis + 1 :]])
    reach = np.multiply(np.subtract(kernel, 1), dilations)
    after = reach - pads[count:] + node.attr("output_padding", [0] * count) - np.subtract(strides, 1)
    weights = move_axis(reshape(node[1], [groups, -1, node[1].dims[1], math.prod(kernel)]), 1, 2)
    weights = reshape(op.Gather(weights, np.arange(math.prod(kernel))[::-1], axis=3), [-1, weights.dims[2], *kernel])
    return op.Conv(
        _padded(value, [*(reach - pads[:count]), *after]), weights, node.input(2), group=groups, dilations=dilations
    )


@lowering(*_POOLS, stage=Stage.GENERIC, ignores=["ceil_mode", "storage_order"])
def pool_by_slices(node: Node) -> Results:
    """A pool as the maximum or the sum of shifted slices."""
    require(len(node.outputs) == 1 and node[0].is_float)
    kernel, _, _, pads = geometry(node)
    overhang = [0] * len(kernel) + _overhang(node)
    whole = np.add(pads, overhang).tolist()
    if node.op == "MaxPool":
        return functools.reduce(op.Max, _taps(node, _padded(node[0], whole, _LOWEST)))
    if node.op == "LpPool":
        powers = op.Pow(op.Abs(node[0]), float(node.attr("p")))
        return op.Pow(functools.reduce(op.Add, _taps(node, _padded(powers, whole))), 1 / node.attr("p"))
    return functools.reduce(op.Add, _taps(node, _padded(node[0], whole))) * (1 / _window_sizes(node))


@lowering("MaxPool")
def pool_with_positions(node: Node) -> Results:
    """MaxPool's positions, as the first in each window that holds its maximum."""
    require(len(node.outputs) == 2 and not node.attr("storage_order") and not node.attr("ceil_mode"))
    require(node[0].size < LARGEST_WHOLE and node[0].is_float)
    pads, size = geometry(node)[3], node[0].size
    [largest] = make("MaxPool", [node[0]], node.attrs)
    # Counted from the end, so that the first position is the largest number, and padding is 0.
    numbers = constant(np.arange(size, 0, -1).reshape(node[0].dims), np.float32)
    taps = zip(_taps(node, _padded(node[0], pads, _LOWEST)), _taps(node, _padded(numbers, pads)), strict=True)
    found = functools.reduce(op.Max, ((1 - indicator(op.Less(tap, largest))) * number for tap, number in taps))
    return [largest, exact_cast(size - found, np.int64)]


@lowering("AveragePool", ignores=["ceil_mode"])
def average_by_convolution(node: Node) -> Results:
    """AveragePool as a depthwise convolution."""
    kernel, strides, dilations, pads = geometry(node)
    require(len(kernel) == 2)
    channels, whole = node[0].dim(1), np.add(pads, [0, 0, *_overhang(node)]).tolist()
    total = op.Conv(
        node[0], np.ones((channels, 1, *kernel)), group=channels, strides=strides, dilations=dilations, pads=whole
    )
    return total * (1 / _window_sizes(node))


def _window_sizes(node: Node) -> np.ndarray:
    kernel, strides, dilations, pads = geometry(node)
    counts = []
    for axis, (length, windows) in enumerate(zip(node[0].dims[2:], node.output.dims[2:], strict=True)):
        seen = np.arange(windows)[:, None] * strides[axis] + np.arange(kernel[axis]) * dilations[axis] - pads[axis]
        low, high = (-pads[axis], length + pads[axis + len(kernel)]) if node.attr("count_include_pad") else (0, length)
        counts.append(np.maximum(((seen >= low) & (seen < high)).sum(axis=1), 1))
    return np.asarray(functools.reduce(np.multiply.outer, counts))[None, None]


@lowering("Col2Im")
def columns_to_image(node: Node) -> Results:
    """Col2Im as a transposed convolution with one-hot kernels."""
    image, block = np.array(node[1].ints), node[2].ints
    count, taps = len(block), math.prod(block)
    strides, dilations = node.attr("strides", [1] * count), node.attr("dilations", [1] * count)
    pads = np.array(node.attr("pads", [0] * 2 * count))
    room = image + pads[:count] + pads[count:] - np.multiply(np.subtract(block, 1), dilations) - 1
    grid = reshape(node[0], [-1, taps, *(room // strides + 1).tolist()])
    kernels = np.eye(taps).reshape(taps, 1, *block)
    whole = op.ConvTranspose(
        grid,
        kernels,
        strides=strides,
        dilations=dilations,
        pads=pads.tolist(),
        output_padding=(room % strides).tolist(),
    )
    return reshape(whole, [node[0].dims[0], -1, *image.tolist()])


@lowering("LRN")
def local_response_norm(node: Node) -> Results:
    """LRN from a sum of shifted channels."""
    size, channels = node.attr("size"), node[0].dim(1)
    pads = np.zeros((2, node[0].rank), np.int64)
    pads[:, 1] = (size - 1) // 2, size // 2
    squares = op.Pad(node[0] * node[0], pads.ravel())
    total = functools.reduce(op.Add, (part(squares, 1, start, start + channels) for start in range(size)))
    return node[0] * op.Pow(total * (node.attr("alpha") / size) + node.attr("bias"), -node.attr("beta"))
