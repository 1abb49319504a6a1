"""Layers that move values about."""

import math

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import part, reshape
from doctor_fixers.sources.caffe.network import builds, shaped, sizes

_END = 2**31 - 1


@builds("Concat")
def concat(layer: Layer, *inputs: Value) -> Value:
    return op.Concat(*inputs, axis=layer.get("axis", 1))


@builds("Slice")
def slices(layer: Layer, x: Value) -> list[Value]:
    axis, count = layer.get("axis", 1) % x.rank, len(layer.outputs)
    if not (points := layer.all("slice_point")):
        if x.dim(axis) % count:
            raise layer.fault(f"cannot cut {x.dim(axis)} into {count} equal parts")
        points = [x.dim(axis) // count * index for index in range(1, count)]
    return [part(x, axis, start, stop) for start, stop in zip([0, *points], [*points, _END], strict=True)]


@builds("Crop")
def crop(layer: Layer, x: Value, like: Value) -> Value:
    axes = list(range(layer.get("axis", 2) % x.rank, x.rank))
    starts = np.broadcast_to(layer.all("offset") or [0], len(axes))
    cropped = op.Slice(x, starts, sizes(like, *axes) + starts, axes)
    if cropped.is_static and like.is_static and cropped.dims[axes[0] :] != like.dims[axes[0] :]:
        raise layer.fault(f"cannot take {like!r} out of {x!r}")
    return cropped


@builds("Permute")
def permute(layer: Layer, x: Value) -> Value:
    order = layer.all("order")
    return op.Transpose(x, perm=order + [axis for axis in range(x.rank) if axis not in order])


@builds("Flatten")
def flatten(layer: Layer, x: Value) -> Value:
    return _reshaped(x, layer.get("axis", 1) % x.rank, layer.get("end_axis", -1) % x.rank + 1, [-1])


@builds("Reshape")
def reshape_axes(layer: Layer, x: Value, like: Value | None = None) -> Value:
    if like:
        return op.Reshape(x, op.Shape(like))
    start, count, dims = layer.get("axis", 0), layer.get("num_axes", -1), layer.all("dim")
    start += x.rank if start < 0 else 0
    stop = x.rank if count == -1 else start + count
    if dims and min(dims) > 0:
        # OpenCV applies sizes that are all given to the last axes that they fit, and keeps the axes before those.
        fitting = [first for first in range(stop) if math.prod(x.dims[first:stop]) == math.prod(dims)]
        if not fitting:
            raise layer.fault(f"cannot make {dims} of {x!r}")
        inside = [first for first in fitting if first >= start]
        start = inside[0] if inside else fitting[-1]
    return _reshaped(x, start, stop, dims)


def _reshaped(x: Value, start: int, stop: int, dims: list[int]) -> Value:
    """The axes from `start` to `stop` get these sizes. As in ONNX, 0 keeps a size and -1 takes what is left."""
    head = [0] * start + dims
    if stop == x.rank:
        return reshape(x, head)
    return shaped(x, *head, sizes(x, *range(stop, x.rank)))


@builds("ShuffleChannel")
def shuffle_channels(layer: Layer, x: Value) -> Value:
    order = np.arange(x.dim(1)).reshape(layer.get("group", 1), -1).T
    return op.Gather(x, order.ravel(), axis=1)


@builds("Reorg")
def reorganise(layer: Layer, x: Value) -> Value:
    """Darknet's own order, which is not that of SpaceToDepth."""
    stride = layer.get("reorg_stride", 2)
    if any(side % stride for side in (x.shape or ())[2:] if side):
        raise layer.fault(f"cannot divide {x!r} by {stride}")
    blocks = shaped(x, sizes(x, 0), -1, stride, sizes(x, 3), stride)
    moved = op.Transpose(blocks, perm=[0, 2, 4, 1, 3])
    return shaped(moved, sizes(x, 0), x.dim(1) * stride**2, sizes(x, 2, 3) / stride)
