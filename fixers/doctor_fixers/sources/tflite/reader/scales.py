"""Quantised tensors: whole-number codes that stand for `(code - zero) * scale`.

Inside the graph every 8-bit code is unsigned. ONNX Runtime has integer kernels for that on every processor, and on x86
without VNNI its kernels for signed weights overflow.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doctor.formats.tflite import DTYPES, quantization
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.rounding import ANY_TIES
from doctor_fixers.onnx.shaping import as_float, exact_cast
from doctor_fixers.sources.tflite.reader.storage import dtype_of

_CODE_TYPES = ("int8", "uint8", "int16", "int4", "uint4", "int2")


def unsigned(codes: np.ndarray) -> np.ndarray:
    """Signed 8-bit codes moved up by 128, and any others as they are."""
    return codes.view(np.uint8) ^ np.uint8(128) if codes.dtype == np.int8 else codes


@dataclass(frozen=True)
class Scale:
    """`step` and `zero` are scalars, or vectors along `axis`. The type of `zero` is that of the codes."""

    step: np.ndarray
    zero: np.ndarray
    axis: int = 0

    @property
    def inside(self) -> Scale:
        return replace(self, zero=np.asarray(unsigned(self.zero)))

    def real_array(self, codes: np.ndarray) -> np.ndarray:
        step, zero = self._spread(codes.ndim)
        return np.asarray((codes.astype(np.float32) - zero) * step)

    def real(self, codes: Value) -> Value:
        if codes.dtype == np.int16:
            # Before opset 21, ONNX's quantisation has only 8 bits.
            step, zero = self._spread(codes.rank)
            return (as_float(codes) - zero) * step
        return self._converted("DequantizeLinear", codes)

    def codes(self, real: Value) -> Value:
        if self.zero.dtype == np.int16:
            step, zero = self._spread(real.rank)
            limits = np.iinfo(np.int16)
            return exact_cast(op.Clip(op.Round(real / step) + zero, limits.min, limits.max), np.int16)
        return self._converted("QuantizeLinear", real)

    def rounded(self, real: Value) -> Value:
        return self.inside.real(self.inside.codes(real))

    def covers(self, low: float, high: float) -> bool:
        """Whether every code stands for a value between these, give or take the rounding."""
        limits = np.iinfo(self.zero.dtype)
        least, most = self.real_array(np.array([limits.min, limits.max]))
        return bool(low - self.step / 2 <= least and most <= high + self.step / 2)

    def _converted(self, name: str, value: Value) -> Value:
        attrs = {"axis": self.axis if self.step.ndim else None}
        return make(name, [value, constant(self.step), constant(self.zero)], attrs, tags=frozenset({ANY_TIES}))[0]

    def _spread(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        # Old converters give a bias the axis of its weights.
        shape = [-1] + [1] * (rank - 1 - min(self.axis, rank - 1)) if self.step.ndim else []
        return self.step.reshape(shape), self.zero.astype(np.float32).reshape(shape)


def scale_of(tensor: Any) -> Scale | None:
    """None for a tensor that holds what it seems to. A bias takes its scale from its layer."""
    if DTYPES.get(tensor.type) not in _CODE_TYPES or not quantization(tensor):
        return None
    parameters = tensor.quantization
    step = np.asarray(parameters.scale, np.float32)
    zero = np.resize(parameters.zeroPoint, step.shape).astype(dtype_of(tensor))
    if step.size == 1:
        return Scale(step.reshape(()), zero.reshape(()))
    return Scale(step, zero, parameters.quantizedDimension)


def rounded_rows(x: Value, axes: list[int], symmetric: bool = False) -> Value:
    """What a layer with 8-bit weights and float edges makes of its input: 8 bits over each row's own range."""
    if symmetric:
        step = _never_zero(op.ReduceMax(op.Abs(x), axes) / 127)
        return op.Round(x / step) * step
    low, high = -op.Relu(-op.ReduceMin(x, axes)), op.Relu(op.ReduceMax(x, axes))
    step = _never_zero((high - low) / 255)
    zero = op.Round(-low / step)
    return (op.Clip(op.Round(x / step) + zero, 0, 255) - zero) * step


def _never_zero(step: Value) -> Value:
    return op.Max(step, np.finfo(np.float32).tiny)
