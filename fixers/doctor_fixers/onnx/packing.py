"""Finds the float32 weights that fewer bits hold exactly, so that a file can store them small.

The graph keeps such weights as plain floats, which every lowering can transpose and slice. Their small form is found
again from the values alone, as the file is written, and the runtime unpacks them as it loads it.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from doctor_fixers.onnx.build import Results, make, rebuild, remake
from doctor_fixers.onnx.graph import KEEP, Graph, Node, Value, constant
from doctor_fixers.onnx.shaping import move_axis, reshape

# Unpacking takes a few nodes, which a smaller tensor does not pay for.
_LEAST_VALUES = 256
# Packing takes one more trial, so it must save this many bytes, and this share of the weights.
_LEAST_SAVING, _LEAST_SHARE = 2**14, 0.2
_SAMPLE, _SHORT_ROW = 1024, 64
_MOST_STEPS = 255
# Each row needs a float32 step of its own.
_LEAST_ROW = 8
# A few roundings of float32, against a row's largest value.
_EXACT = 5e-7


@dataclass(frozen=True)
class Packed:
    """float16 `codes` are the values. int8 ones stand for `(codes - zero) * step`, by position along `axis`."""

    codes: np.ndarray
    step: np.ndarray | None = None
    zero: np.ndarray | None = None
    axis: int = 0


def as_codes(array: np.ndarray, axis: int | None) -> Packed | None:
    """With a step for each position along the axis, or with one for all. The zero is 0 wherever it can be."""
    first = array if axis is None else np.moveaxis(array, axis, 0)[0]
    if _whole_steps(first.flat[:_SAMPLE][None]) is None:
        return None
    moved = array[None] if axis is None else np.moveaxis(array, axis, 0)
    if (found := _whole_steps(moved.reshape(len(moved), -1))) is None:
        return None
    counts, step = found
    low, high = counts.min(axis=1), counts.max(axis=1)
    zero = np.where((low < -128) | (high > 127), -128 - low, 0)
    if (high + zero > 127).any() or (np.abs(zero + 0.5) > 128).any():
        return None
    codes = (counts + zero[:, None]).astype(np.int8).reshape(moved.shape)
    return Packed(codes[0] if axis is None else np.moveaxis(codes, 0, axis), step, zero.astype(np.int8), axis or 0)


def _whole_steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row as whole multiples of a step, and the steps."""
    largest = np.abs(rows).max(axis=1, keepdims=True)
    if not np.isfinite(largest).all():
        return None
    largest[largest == 0] = 1
    shares, counts = rows / largest, np.full(largest.shape, 127, np.float32)
    for guess in (_by_least_gap, _by_trying_all):
        if not (unfit := ~_fits(shares, counts)).any():
            break
        counts[unfit] = guess(shares[unfit])
    return (np.rint(shares * counts), (largest / counts).ravel()) if _fits(shares, counts).all() else None


def _fits(shares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Whether each row is whole when its largest value is `counts` steps. Quantisers nearly always make that 127."""
    return np.asarray((np.abs(np.rint(shares * counts) / counts - shares) <= _EXACT).all(axis=-1))


def _by_least_gap(shares: np.ndarray) -> np.ndarray:
    """In a long row, some two values are one step apart."""
    gaps = np.diff(np.sort(np.abs(shares), axis=1), axis=1, prepend=np.float32(0))
    return np.asarray(np.rint(1 / np.where(gaps > 0.5 / _MOST_STEPS, gaps, 1).min(axis=1, keepdims=True)))


def _by_trying_all(shares: np.ndarray) -> np.ndarray:
    counts = np.arange(1, _MOST_STEPS + 1, dtype=np.float32)[:, None]
    return np.array([counts[_fits(row[:_SHORT_ROW], counts).argmax()] for row in shares])


def packed_form(array: np.ndarray) -> Packed | None:
    if array.dtype != np.float32 or array.size < _LEAST_VALUES:
        return None
    axes = [axis for axis, size in enumerate(array.shape) if 1 < size <= array.size // _LEAST_ROW]
    for axis in (None, *axes):
        if (found := as_codes(array, axis)) and _keeps_whole_numbers(array, found):
            return found
    with np.errstate(over="ignore"):
        for part in (array.flat[:_SAMPLE], array):
            if not np.array_equal(halves := part.astype(np.float16), part):
                return None
    return Packed(halves)


def _keeps_whole_numbers(array: np.ndarray, form: Packed) -> bool:
    """They may be positions or classes, which the least rounding would spoil."""
    is_whole = all(np.array_equal(np.rint(part), part) for part in (array.flat[:_SAMPLE], array))
    if form.step is None or form.zero is None or not is_whole:
        return True
    shape = [-1 if axis == form.axis else 1 for axis in range(array.ndim)]
    return np.array_equal((np.float32(form.codes) - form.zero.reshape(shape)) * form.step.reshape(shape), array)


def weights_of(graph: Graph) -> list[Value]:
    return list({value: None for node in graph.all_nodes() for value in node.operands if value.const is not None})


def with_packed_weights(graph: Graph, unpack: Callable[[Packed], Value]) -> Graph | None:
    """None if that would save little. `unpack` makes the nodes that give a weight back."""
    weights = weights_of(graph)
    unpacked: dict[bytes, Value] = {}
    replacements: dict[Value, Value] = {}
    saving = 0
    for value in weights:
        if form := packed_form(value.array):
            # Lowering each step of an unrolled loop makes many copies of the same weights.
            digest = hashlib.sha256(np.ascontiguousarray(value.array).data).digest() + repr(value.shape).encode()
            if digest not in unpacked:
                unpacked[digest] = unpack(form)
                saving -= form.codes.nbytes if unpacked[digest].const is None else value.array.nbytes
            replacements[value] = unpacked[digest]
            saving += value.array.nbytes
    if saving < max(_LEAST_SAVING, _LEAST_SHARE * sum(value.array.nbytes for value in weights)):
        return None

    def rewrite(node: Node) -> Results:
        if not node.bodies and not any(value in replacements for value in node.operands):
            return None
        bodies = {name: rebuild(body, rewrite) for name, body in node.bodies.items()}
        return remake(node, [value and replacements.get(value, value) for value in node.inputs], **bodies)

    return rebuild(graph, rewrite)


def _kept(name: str, *operands: np.ndarray, **attrs: int) -> Value:
    """A node on constants that is left for the runtime to fold."""
    return make(name, list(map(constant, operands)), attrs, tags=frozenset({KEEP}))[0]


def unpacked_in_onnx(form: Packed) -> Value:
    """Runtimes fold a Cast as they load a model. ONNX Runtime would run a DequantizeLinear on every call."""
    weights = _kept("Cast", form.codes, to=onnx.TensorProto.FLOAT)
    if form.step is None or form.zero is None:
        return weights
    shape = [-1 if axis == form.axis else 1 for axis in range(form.codes.ndim)]
    return (weights - form.zero.reshape(shape)) * form.step.reshape(shape)


def unpacked_as_matrix(form: Packed) -> Value:
    """For OpenCV 4.6, which reads no float16, and folds constants only when they have the same shape."""
    if form.step is None or form.zero is None:
        return constant(form.codes, np.float32)
    moved = np.moveaxis(form.codes, form.axis, 0)
    rows = moved.reshape(len(form.step), -1)

    def spread(column: np.ndarray) -> Value:
        return _kept("Expand", column.astype(np.float32)[:, None], np.array(rows.shape))

    weights = _kept("Cast", rows, to=onnx.TensorProto.FLOAT)
    weights = weights - spread(form.zero) if form.zero.any() else weights
    return move_axis(reshape(weights * spread(form.step), moved.shape), 0, form.axis)
