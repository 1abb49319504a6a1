"""MediaPipe's custom operators. Their options are a C struct of int32, which starts with the padding."""

import numpy as np

from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value
from doctor_fixers.onnx.shaping import as_float, require, reshape
from doctor_fixers.sources.tflite.reader.operation import Operation, reads
from doctor_fixers.sources.tflite.reader.operators.windows import channels_first, channels_last, spread_out

# kTfLitePaddingSame; the schema numbers its paddings otherwise.
SAME = 1


def settings(options: bytes, count: int) -> list[int]:
    return list(np.frombuffer(bytes(options), "<i4", count).tolist())


@reads("Convolution2DTransposeBias")
def transposed_convolution(operation: Operation) -> Value:
    padding, across, down = settings(operation.raw.customOptions, 3)
    weights = op.Transpose(operation[1], perm=[3, 0, 1, 2])
    x = channels_first(operation[0])
    return channels_last(spread_out(x, weights, operation[2], [down, across], padding == SAME, [None, None]))


def _side(operation: Operation) -> int:
    sides = set(settings(operation.raw.customOptions, 5)[1:])
    require(len(sides) == 1, "its windows overlap, or are not square")
    return sides.pop()


@reads("MaxPoolingWithArgmax2D")
def pool_with_positions(operation: Operation) -> list[Value]:
    """A position counts within its window, row by row."""
    x, side = channels_first(operation[0]), _side(operation)
    require(not x.dim(2) % side and not x.dim(3) % side, "its windows do not tile the picture")
    largest = op.MaxPool(x, kernel_shape=[side, side], strides=[side, side])
    shape = [largest.dim(axis) for axis in (1, 2, 3)]
    windows = reshape(op.SpaceToDepth(x, blocksize=side), [-1, side * side, shape[0], shape[1] * shape[2]])
    positions = reshape(as_float(op.ArgMax(windows, axis=1)), [-1, *shape])
    return [channels_last(largest), channels_last(positions)]


@reads("MaxUnpooling2D")
def unpool(operation: Operation) -> Value:
    x, positions, side = channels_first(operation[0]), channels_first(operation[1]), _side(operation)
    # Positions are whole numbers, so this is 1 at the one place and 0 at the others.
    shares = [x * op.Relu(1 - op.Abs(as_float(positions) - place)) for place in range(side * side)]
    return channels_last(op.DepthToSpace(op.Concat(*shares, axis=1), blocksize=side))
