"""GridSample, its grid, DeformConv and RoiAlign: interpolation at computed positions, as Gather and weights."""

import functools
import itertools
import math

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.lowerings.gathers import strides_of
from doctor_fixers.onnx.shaping import (
    LARGEST_WHOLE,
    as_float,
    exact_cast,
    indicator,
    item,
    move_axis,
    part,
    per_channel,
    require,
    reshape,
)

_CUBIC = -0.75


def _reflected(position: Value, low: float, high: float) -> Value:
    if not (span := high - low):
        return position * 0
    offset = position - low
    return high - op.Abs(offset - op.Floor(offset / (2 * span)) * (2 * span) - span)


def _taps(position: Value, mode: str) -> list[tuple[Value, Value | float]]:
    if mode == "nearest":
        return [(op.Round(position), 1.0)]
    base = op.Floor(position)
    t = position - base
    if mode == "linear":
        return [(base, 1 - t), (base + 1, t)]
    near = [(d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    far = [((d - 5) * d + 8) * d * _CUBIC - 4 * _CUBIC for d in (t + 1, 2 - t)]
    return [(base - 1, far[0]), (base, near[0]), (base + 1, near[1]), (base + 2, far[1])]


def sample(source: Value, positions: list[Value], mode: str, padding: str, margin: float = 0.5) -> Value:
    """[N, C, ...] at positions of shape [N, P], one for each spatial axis, gives [N, P, C]."""
    batch, channels, *sizes = source.dims
    require(batch * math.prod(sizes) < LARGEST_WHOLE)
    table = reshape(move_axis(reshape(source, [batch, channels, -1]), 1, 2), [-1, channels])
    axes = []
    for position, size, stride in zip(positions, sizes, strides_of(sizes), strict=True):
        # ONNX rounds to the nearest pixel before it reflects, which decides where a tie goes.
        if padding == "reflection" and mode != "nearest":
            position = _reflected(position, -margin, size - 1 + margin)
        taps = []
        for index, weight in _taps(position, mode):
            index = _reflected(index, -margin, size - 1 + margin) if padding == "reflection" else index
            clamped = op.Clip(index, 0, size - 1)
            taps.append(
                (clamped * stride, indicator(op.Equal(clamped, index)) * weight if padding == "zeros" else weight)
            )
        axes.append(taps)
    terms = []
    for corner in itertools.product(*axes):
        rows = functools.reduce(op.Add, (index for index, _ in corner)) + np.arange(batch)[:, None] * math.prod(sizes)
        weight = math.prod(weight for _, weight in corner)
        terms.append(
            op.Gather(table, exact_cast(rows, np.int64))
            * (op.Unsqueeze(weight, [2]) if isinstance(weight, Value) else 1)
        )
    return functools.reduce(op.Add, terms)


@lowering("GridSample")
def grid_sample(node: Node) -> Results:
    """GridSample as Gather at the neighbouring pixels, and their weights."""
    require(node[0].dtype == np.float32)
    sizes, aligned = node[0].dims[2:], node.attr("align_corners")
    points = [size or -1 for size in (node[1].shape or ())[1:-1]]
    require(len(points) == len(sizes) and points.count(-1) < 2, "it needs a fixed shape")
    grid = reshape(node[1], [node[0].dims[0], -1, len(sizes)])
    units = [item(grid, 2, len(sizes) - 1 - axis) + 1 for axis in range(len(sizes))]
    positions = [
        unit * ((size - 1) / 2) if aligned else (unit * size - 1) * 0.5 for unit, size in zip(units, sizes, strict=True)
    ]
    samples = sample(node[0], positions, node.attr("mode"), node.attr("padding_mode"), 0 if aligned else 0.5)
    return reshape(move_axis(samples, 2, 1), [*node[0].dims[:2], *points])


@lowering("DeformConv", ignores=["kernel_shape"])
def deformable_convolution(node: Node) -> Results:
    """DeformConv as sampling at the offsets, and MatMul."""
    (batch, channels, *sizes), (filters, _, *kernel), out = node[0].dims, node[1].dims, node[2].dims[2:]
    count, taps, fields, groups = len(sizes), math.prod(kernel), node.attr("offset_group"), node.attr("group")
    strides, dilations = node.attr("strides", [1] * count), node.attr("dilations", [1] * count)
    pads, grid = node.attr("pads", [0] * count), np.indices([*kernel, *out]).reshape(2 * count, 1, -1)
    offsets = reshape(node[2], [batch * fields, taps, count, -1])
    positions = [
        reshape(item(offsets, 2, a), [batch * fields, -1])
        + (grid[a] * dilations[a] + grid[count + a] * strides[a] - pads[a])
        for a in range(count)
    ]
    samples = sample(reshape(node[0], [batch * fields, -1, *sizes]), positions, "linear", "zeros")
    samples = samples * reshape(node[4], [batch * fields, -1, 1]) if node.input(4) else samples
    columns = reshape(move_axis(samples, 2, 1), [batch, groups, channels // groups * taps, -1])
    result = reshape(reshape(node[1], [groups, filters // groups, -1]) @ columns, [batch, filters, *out])
    return result + per_channel(node[3], result.rank) if node.input(3) else result


def _bin_positions(node: Node, axis: int, bins: int, per_bin: int) -> tuple[Value, Value]:
    """Along the picture's axis 2 or 3: where each region is sampled, and 1 for the samples that count."""
    is_centred = node.attr("coordinate_transformation_mode") == "half_pixel"
    corners = node[1] * node.attr("spatial_scale") - 0.5 * is_centred
    column, length = 3 - axis, node[0].dim(axis)
    start, end = part(corners, 1, column, column + 1), part(corners, 1, column + 2, column + 3)
    extent = end - start if is_centred else op.Max(end - start, 1)
    positions = start + extent * ((np.arange(bins * per_bin)[None] + 0.5) / (bins * per_bin))
    # Up to one pixel outside the picture, a sample takes the value of the border. Further out it is zero.
    counts = 1 - indicator(op.Less(positions, -1)) - indicator(op.Greater(positions, length))
    return op.Clip(positions, 0, length - 1), counts


@lowering("RoiAlign")
def region_means(node: Node) -> Results:
    """RoiAlign as interpolation at a fixed number of places in each bin."""
    per_bin, rows, columns = map(node.attr, ("sampling_ratio", "output_height", "output_width"))
    require(node.attr("mode") == "avg" and node[0].dtype == np.float32)
    require(per_bin > 0, "its number of samples depends on the data")
    _, channels, height, width = node[0].dims
    ys, y_counts = _bin_positions(node, 2, rows, per_bin)
    xs, x_counts = _bin_positions(node, 3, columns, per_bin)
    # The pictures are stacked into one tall picture.
    tall = reshape(move_axis(node[0], 0, 1), [1, channels, -1, width])
    ys = ys + as_float(reshape(node[2], [-1, 1])) * height
    down, across = [-1, rows * per_bin, 1], [-1, 1, columns * per_bin]
    counts = reshape(y_counts, down) * reshape(x_counts, across)
    positions = [reshape(reshape(ys, down) * counts, [1, -1]), reshape(reshape(xs, across) * counts, [1, -1])]
    samples = sample(tall, positions, "linear", "border") * reshape(counts, [1, -1, 1])
    row_means = op.ReduceMean(reshape(samples, [-1, per_bin, channels]), [1])
    means = op.ReduceMean(reshape(row_means, [-1, per_bin, columns * channels]), [1])
    return move_axis(reshape(means, [-1, rows, columns, channels]), 3, 1)


@lowering("AffineGrid")
def affine_grid(node: Node) -> Results:
    """AffineGrid as one product with the untransformed grid."""
    batch, _, *sizes = node[1].ints
    axes = [np.linspace(-1, 1, size) * (1 if node.attr("align_corners") else 1 - 1 / size) for size in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)]).reshape(len(sizes) + 1, -1)
    moved = op.MatMul(reshape(node[0], [-1, len(sizes) + 1]), points.astype(node[0].dtype))
    return reshape(move_axis(reshape(moved, [batch, len(sizes), -1]), 1, 2), [batch, *sizes, len(sizes)])
