"""TensorFlow operators that converters leave in an ONNX file, or cannot map."""

import functools
import itertools
import math

import numpy as np

from doctor_fixers.onnx.build import Results, make, op
from doctor_fixers.onnx.domains import TENSORFLOW
from doctor_fixers.onnx.graph import Node
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.lowerings.fourier import waves
from doctor_fixers.onnx.shaping import as_float, cast, exact_cast, indicator, move_axis, part, require, reshape

_FORMULAS = {
    "AddV2": op.Add,
    "DivNoNan": lambda a, b: op.Where(op.Equal(b, 0), 0, a / op.Where(op.Equal(b, 0), 1, b)),
    "Erfc": lambda x: 1 - op.Erf(x),
    "FloorDiv": lambda a, b: op.Floor(a / b) if a.is_float else (a - op.Mod(a, b)) / b,
    "Inv": op.Reciprocal,
    "Maximum": op.Max,
    "Minimum": op.Min,
    "MulNoNan": lambda a, b: op.Where(op.Equal(b, 0), 0, a * b),
    "RealDiv": op.Div,
    "Relu6": lambda x: op.Clip(x, 0, 6),
    "Rint": op.Round,
    "Rsqrt": lambda x: op.Reciprocal(op.Sqrt(x)),
    "Snapshot": op.Identity,
    "Square": lambda x: x * x,
    "SquaredDifference": lambda a, b: (a - b) * (a - b),
    "StopGradient": op.Identity,
    "Xdivy": lambda a, b: a / op.Where(op.Equal(a, 0), 1, b),
    "Xlog1py": lambda a, b: a * op.Log1p(op.Where(op.Equal(a, 0), 0, b)),
    "Xlogy": lambda a, b: a * op.Log(op.Where(op.Equal(a, 0), 1, b)),
}


@lowering(*_FORMULAS, domain=TENSORFLOW)
def tensorflow_formula(node: Node) -> Results:
    """A TensorFlow operator in standard ones."""
    return _FORMULAS[node.name](*node.inputs)  # type: ignore[operator]


@lowering("Select", "SelectV2", domain=TENSORFLOW)
def select(node: Node) -> Results:
    """Select as Where."""
    condition, chosen, other = node.operands
    if node.name == "Select" and condition.rank == 1:
        # The first Select takes a vector to choose whole rows.
        condition = op.Unsqueeze(condition, list(range(1, chosen.rank))) if chosen.rank > 1 else condition
    # tf2onnx may carry a mask into a loop as integers.
    return op.Where(cast(condition, bool), chosen, other)


@lowering("ApproximateEqual", domain=TENSORFLOW)
def approximately_equal(node: Node) -> Results:
    """ApproximateEqual as a comparison of the difference."""
    return op.LessOrEqual(op.Abs(node[0] - node[1]), node.attr("tolerance", 1e-5))


@lowering("ExtractImagePatches", domain=TENSORFLOW)
def image_patches(node: Node) -> Results:
    """ExtractImagePatches as a convolution with one-hot kernels."""
    kernel, channels = node.attr("ksizes")[1:3], node[0].dim(3)
    kernels = np.eye(math.prod(kernel) * channels).reshape(-1, *kernel, channels).transpose(0, 3, 1, 2)
    padding = "SAME_UPPER" if node.attr("padding") == "SAME" else "VALID"
    patches = op.Conv(
        move_axis(node[0], 3, 1),
        kernels,
        strides=node.attr("strides")[1:3],
        dilations=node.attr("rates")[1:3],
        auto_pad=padding,
    )
    return move_axis(patches, 1, 3)


@lowering("AudioSpectrogram", domain=TENSORFLOW)
def audio_spectrogram(node: Node) -> Results:
    """AudioSpectrogram as a convolution with windowed sines."""
    size = node.attr("window_size")
    length = 1 << (size - 1).bit_length()
    bins = length // 2 + 1
    table = waves(size, bins, length) * (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size))[:, None]
    kernels = np.concatenate([table.real.T, table.imag.T])[:, None]
    frames = op.Conv(op.Unsqueeze(op.Transpose(node[0], perm=[1, 0]), [1]), kernels, strides=[node.attr("stride")])
    squares = frames * frames
    power = move_axis(part(squares, 1, 0, bins) + part(squares, 1, bins, 2 * bins), 1, 2)
    return power if node.attr("magnitude_squared") else op.Sqrt(power)


@lowering("Mfcc", domain=TENSORFLOW)
def mel_cepstrum(node: Node) -> Results:
    """Mfcc as a filter bank, a logarithm and a cosine transform."""
    require(node[1].const is not None, "it needs a constant sample rate: use --pin")
    bins, channels = node[0].dim(2), node.attr("filterbank_channel_count", 40)
    lower, upper = node.attr("lower_frequency_limit", 20), node.attr("upper_frequency_limit", 4000)
    hertz_per_bin = 0.5 * node[1].ints[0] / (bins - 1)
    used = np.arange(int(1.5 + lower / hertz_per_bin), min(int(upper / hertz_per_bin) + 1, bins))
    edges = 1127 * np.linspace(np.log1p(lower / 700), np.log1p(upper / 700), channels + 2)
    mels = 1127 * np.log1p(used * hertz_per_bin / 700)
    bank = np.zeros((bins, channels))
    bank[used] = np.maximum(0, 1 - np.abs(mels[:, None] - edges[1:-1]) / (edges[1] - edges[0]))
    angles = np.outer(np.arange(channels) + 0.5, np.arange(node.attr("dct_coefficient_count", 13))) * np.pi / channels
    return op.Log(op.Max(op.Sqrt(node[0]) @ bank, 1e-12)) @ (np.cos(angles) * math.sqrt(2 / channels))


@lowering("BiasAdd", domain=TENSORFLOW)
def bias_add(node: Node) -> Results:
    """BiasAdd as Add."""
    is_first = node.attr("data_format") == "NCHW"
    return make("Add", [node[0], reshape(node[1], [-1, *[1] * (node[0].rank - 2)]) if is_first else node[1]])


@lowering("CropAndResize", domain=TENSORFLOW)
def crop_and_resize(node: Node) -> Results:
    """CropAndResize as interpolation at computed positions, for any number of boxes."""
    require(node[0].rank == 4)
    sizes, channels, is_nearest = node[3].ints, node[0].dim(3), node.attr("method") == "nearest"
    height, width = (as_float(op.Gather(op.Shape(node[0]), axis)) for axis in (1, 2))
    taps = []
    for axis, (size, last) in enumerate(zip(sizes, (height - 1, width - 1), strict=True)):
        start, end = (part(node[1], 1, column, column + 1) for column in (axis, axis + 2))
        steps = np.indices(sizes)[axis].reshape(1, -1)
        # In TensorFlow's order: at the picture's edge the last digit decides between a pixel and the fill.
        wanted = start * last + (end - start) * last / (size - 1) * steps if size > 1 else (start + end) * 0.5 * last
        inside = 1 - indicator(op.Less(wanted, 0)) - indicator(op.Greater(wanted, last))
        position = wanted * inside + steps * 0
        low = op.Floor(position + 0.5 if is_nearest else position)
        share = 0 if is_nearest else position - low
        taps.append([(low, inside * (1 - share)), (op.Min(low + 1, last), inside * share)][: 2 - is_nearest])
    table, first = reshape(as_float(node[0]), [-1, channels]), as_float(reshape(node[2], [-1, 1])) * height
    corners = [((first + y) * width + x, a * b) for (y, a), (x, b) in itertools.product(*taps)]
    crops = functools.reduce(
        op.Add,
        (op.Gather(table, exact_cast(reshape(at, [-1]), np.int64)) * reshape(share, [-1, 1]) for at, share in corners),
    )
    if fill := node.attr("extrapolation_value", 0):
        crops = crops + reshape(1 - functools.reduce(op.Add, (share for _, share in corners)), [-1, 1]) * fill
    return reshape(crops, [-1, *sizes, channels])
