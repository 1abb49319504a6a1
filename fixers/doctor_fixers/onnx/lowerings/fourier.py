"""DFT and STFT as products and convolutions with a table of sines."""

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Node, Value
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import affordable, move_axis, require, reshape


def waves(samples: int, bins: int, length: int, inverse: bool = False) -> np.ndarray:
    """exp(-2 pi i n k / length) for each sample n and bin k. Samples past the length count for nothing."""
    affordable(samples, bins, 4)
    turns = np.outer(np.arange(samples), np.arange(bins)) % length / length
    table = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    return np.asarray(table * (np.arange(samples) < length)[:, None])


def real_from_spectrum(bins: int, length: int) -> np.ndarray:
    """The inverse transform of half a spectrum, whose real part is the signal."""
    mirrored = np.where((np.arange(bins) == 0) | (2 * np.arange(bins) == length), 1, 2) * (
        2 * np.arange(bins) <= length
    )
    return np.asarray(waves(bins, length, length, inverse=True) * mirrored[:, None])


def _as_real(table: np.ndarray, parts: int) -> np.ndarray:
    """A complex matrix as [samples, parts in, bins, parts out]."""
    return np.stack([np.stack([table.real, table.imag], -1), np.stack([-table.imag, table.real], -1)], 1)[:, :parts]


@lowering("DFT")
def dft_by_product(node: Node) -> Results:
    """DFT as a matrix product."""
    axis = (node[2].ints[0] if node.input(2) else -2) % node[0].rank
    signal: Value = move_axis(node[0], axis, -2)
    samples, parts = signal.dim(-2), signal.dim(-1)
    to_real = node.attr("inverse") and node.attr("onesided")
    whole_length = 2 * (samples - 1) if to_real else samples
    length = node[1].ints[0] if node.input(1) else whole_length
    if to_real:
        matrix = _as_real(real_from_spectrum(samples, length), parts)[..., :1]
    else:
        matrix = _as_real(
            waves(samples, length // 2 + 1 if node.attr("onesided") else length, length, node.attr("inverse")), parts
        )
    leading = [0] * (signal.rank - 2)
    product = op.Reshape(signal, [*leading, samples * parts]) @ matrix.reshape(samples * parts, -1)
    return move_axis(op.Reshape(product, [*leading, *matrix.shape[2:]]), -2, axis)


@lowering("STFT")
def stft_by_convolution(node: Node) -> Results:
    """STFT as a strided convolution."""
    require(node.input(2) or node.input(3))
    window = node[2].array if node.input(2) else np.ones(node[3].ints[0])
    length, signal = len(window), node[0]
    bins = length // 2 + 1 if node.attr("onesided") else length
    kernels = _as_real(waves(length, bins, length) * window[:, None], signal.dim(2)).transpose(2, 3, 1, 0)
    frames = op.Conv(move_axis(signal, 2, 1), kernels.reshape(2 * bins, -1, length), strides=node[1].ints)
    return reshape(move_axis(frames, 1, 2), [0, 0, bins, 2])
