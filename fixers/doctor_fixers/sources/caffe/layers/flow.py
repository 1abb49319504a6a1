"""The layers of FlowNet's fork."""

import itertools

import numpy as np

from doctor.formats.layered.network import Layer
from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import indicator, move_axis, require
from doctor_fixers.sources.caffe.layers.resizing import ALIGNED, resized
from doctor_fixers.sources.caffe.network import builds


@builds("Accum")
def accumulate(layer: Layer, *inputs: Value) -> Value:
    sides = np.max([x.dims[2:] for x in inputs], axis=0).tolist()
    asked = [layer.get("top_height", 0), layer.get("top_width", 0)]
    if layer.get("have_reference", False):
        sides, inputs = inputs[-1].dims[2:], inputs[:-1]
    elif not layer.get("size_divisible_by", 0) and np.greater(asked, sides).all():
        sides = asked
    return op.Concat(*(resized(x, sides, ALIGNED) for x in inputs), axis=1)


@builds("FlowWarp")
def warp(layer: Layer, picture: Value, flow: Value) -> Value:
    height, width = picture.dims[2:]
    places = flow + np.indices((height, width))[None, ::-1]
    ends = np.reshape([width, height], (1, 2, 1, 1))
    inside = op.ReduceMin((1 - indicator(op.Less(places, 0))) * indicator(op.Less(places, ends)), [1])
    grid = move_axis(places * (2 / np.maximum(ends - 1, 1)) - 1, 1, -1)
    return op.GridSample(picture, grid, align_corners=1, padding_mode="border") * inside


@builds("Correlation")
def correlate(layer: Layer, first: Value, second: Value) -> Value:
    pad, reach, kernel = layer.get("pad", 0), layer.get("max_displacement"), layer.get("kernel_size")
    stride, step = layer.get("stride_1", 1), layer.get("stride_2", 1)
    first, second = (op.Pad(x, [0, 0, pad, pad] * 2) for x in (first, second))
    ends = np.array(first.dims[2:]) - reach

    def shifted(x: Value, offset: tuple[int, int]) -> Value:
        return op.Slice(x, np.add(offset, reach), ends + offset, [2, 3])

    shifts = range(-(reach // step) * step, reach + 1, step)
    centre = shifted(first, (0, 0))
    products = [op.ReduceMean(centre * shifted(second, offset), [1]) for offset in itertools.product(shifts, shifts)]
    return op.AveragePool(op.Concat(*products, axis=1), kernel_shape=[kernel] * 2, strides=[stride] * 2)


@builds("DataAugmentation")
def without_mean(layer: Layer, x: Value) -> Value:
    """OpenCV augments nothing, and takes the mean from the picture at hand."""
    require(x.dim(0) == 1)
    return x * 0 if layer.get("mean_per_pixel", False) else x - op.ReduceMean(x, [2, 3])
