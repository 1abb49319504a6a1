"""Operators that work on each value alone."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from doctor.formats.tflite import listed, quantization
from doctor_fixers.backends.tflite import counterparts
from doctor_fixers.onnx.build import make, op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.protos import code_of
from doctor_fixers.onnx.shaping import as_float, cast, indicator, part, require, with_rank
from doctor_fixers.sources.tflite.reader.operation import Complex, Operation, reads
from doctor_fixers.sources.tflite.reader.storage import dtype_of

_PLAIN = {builtin: name for name, builtin in (counterparts.UNARY | counterparts.BINARY).items()}
_CLIPS = {builtin: bounds for bounds, builtin in counterparts.CLIPS.items() if builtin != "RELU"} | {
    "RELU_0_TO_1": (0, 1)
}
_FORMULAS: dict[str, Callable[..., Value]] = {
    "SQUARE": lambda x: x * x,
    "RSQRT": lambda x: 1 / op.Sqrt(x),
    "ELU": op.Elu,
    "LOG_SOFTMAX": lambda x: op.LogSoftmax(x, axis=-1),
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) * (a - b),
    "NOT_EQUAL": lambda a, b: op.Not(op.Equal(a, b)),
    "BITWISE_XOR": op.BitwiseXor,
    "SELECT_V2": op.Where,
    "ADD_N": lambda *terms: reduce(op.Add, terms),
    "ZEROS_LIKE": lambda x: op.Expand(constant(0, x.dtype), op.Shape(x)),
    "STABLEHLO_ADD": op.Add,
    "STABLEHLO_MULTIPLY": op.Mul,
    "STABLEHLO_MAXIMUM": op.Max,
    "STABLEHLO_MINIMUM": op.Min,
    # The walk changes the scale or the type.
    "DEQUANTIZE": lambda x: x,
    "DENSIFY": lambda x: x,
}
_OWN = ("MUL", "ADD", "SUB", "PRELU", "FLOOR_MOD")


@reads(*(_PLAIN.keys() - _FORMULAS.keys() - set(_OWN)))
@reads("ADD", "SUB", is_linear=True)
def plain(operation: Operation) -> Value:
    return operation.finished(make(_PLAIN[operation.name], operation.operands)[0])


@reads(*_FORMULAS)
def formula(operation: Operation) -> Value:
    return _FORMULAS[operation.name](*operation.operands)


@reads("MUL")
def multiply(operation: Operation) -> Value | Complex:
    a, b = operation.content(0), operation.content(1)
    if isinstance(a, Complex):
        return Complex(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real)
    return operation.finished(a * b)


@reads(*_CLIPS)
def clip(operation: Operation) -> Value:
    return op.Clip(operation[0], *_CLIPS[operation.name])


@reads("PRELU")
def parametric_relu(operation: Operation) -> Value:
    x, slope = operation.operands
    return op.PRelu(x, slope)


@reads("LEAKY_RELU")
def leaky_relu(operation: Operation) -> Value:
    return op.LeakyRelu(operation[0], alpha=float(operation.option("alpha")))


@reads("GELU")
def gelu(operation: Operation) -> Value:
    return op.Gelu(operation[0], approximate="tanh" if operation.option("approximate") else None)


@reads("SOFTMAX")
def softmax(operation: Operation) -> Value:
    return op.Softmax(operation[0] * operation.option("beta"), axis=-1)


@reads("QUANTIZE")
def requantise(operation: Operation) -> Value:
    """The walk changes the scale. This is the one operator whose int32 tensors are codes too."""
    x, before, after = operation[0], quantization(operation.tensor(0)), quantization(operation.results[0])
    if before and x.dtype == np.int32:
        x = (as_float(x) - before[1]) * before[0]
    return op.Round(x / after[0]) + after[1] if after and dtype_of(operation.results[0]) == np.int32 else x


@reads("CAST")
def convert(operation: Operation) -> Value | Complex:
    """CAST takes no notice of scales."""
    dtype, source = dtype_of(operation.results[0]), operation.content(0)
    if isinstance(source, Complex):
        return source if dtype.kind == "c" else source.real
    if dtype.kind == "c":
        return Complex(as_float(source), op.Expand(np.float32(0), op.Shape(source)))
    return cast(operation.stored(0), dtype)


@reads("BITCAST")
def same_bits(operation: Operation) -> Value:
    x, dtype = operation[0], dtype_of(operation.results[0])
    require(x.dtype.itemsize == dtype.itemsize, "it changes the width of the values")
    are_whole = x.dtype.kind in "iu" and dtype.kind in "iu"
    return cast(x, dtype) if are_whole else op.BitCast(x, to=code_of(dtype))


def _floor_remainder(a: Value, b: Value) -> Value:
    """It has the sign of the divisor. ONNX has that only for integers."""
    if not a.is_float:
        return op.Mod(a, b)
    remainder = op.Mod(a, b, fmod=1)
    return remainder + b * indicator(op.Less(op.Sign(remainder) * op.Sign(b), 0))


def _floor_quotient(a: Value, b: Value) -> Value:
    return op.Floor(a / b) if a.is_float else (a - op.Mod(a, b)) / b


@reads("FLOOR_MOD")
def floor_mod(operation: Operation) -> Value:
    return _floor_remainder(*operation.operands)


@reads("FLOOR_DIV")
def floor_div(operation: Operation) -> Value:
    return _floor_quotient(*operation.operands)


@reads("RIGHT_SHIFT")
def right_shift(operation: Operation) -> Value:
    """ONNX's BitShift has no signed types."""
    bits = operation[0].dtype.itemsize * 8
    require(bits <= 32, "it shifts 64-bit values")
    divisors = op.Gather(2 ** np.arange(bits, dtype=np.int64), op.Clip(operation.index(1), 0, bits - 1))
    return _floor_quotient(operation.index(0), divisors)


@reads("ATAN2")
def angle(operation: Operation) -> Value:
    """The smaller side over the larger has no pole."""
    y, x = operation.operands
    wide, tall = op.Abs(x), op.Abs(y)
    acute = op.Atan(op.Min(wide, tall) / op.Max(op.Max(wide, tall), np.finfo(np.float32).tiny))
    acute = op.Where(op.Greater(tall, wide), math.pi / 2 - acute, acute)
    upper = op.Where(op.Less(x, 0), math.pi - acute, acute)
    return op.Where(op.Less(y, 0), -upper, upper)


@reads("SELECT")
def select(operation: Operation) -> Value:
    """A vector of conditions chooses whole rows."""
    condition, chosen, other = operation.operands
    if condition.rank == 1 and chosen.rank > 1:
        condition = op.Unsqueeze(condition, list(range(1, chosen.rank)))
    return op.Where(condition, chosen, other)


@reads("FAKE_QUANT")
def fake_quantise(operation: Operation) -> Value:
    """The range is moved a little, so that zero is one of the steps."""
    low, high = np.float32(operation.option("min")), np.float32(operation.option("max"))
    steps = 2 ** operation.option("numBits") - 1
    step = (high - low) / np.float32(steps)
    zero = np.clip(np.floor(-low / step + np.float32(0.5)), 0, steps)
    lowest, highest = -zero * step, (steps - zero) * step
    return op.Floor((op.Clip(operation[0], lowest, highest) - lowest) * (1 / step) + 0.5) * step + lowest


@reads("BUCKETIZE")
def bucketize(operation: Operation) -> Value:
    boundaries = np.array(listed(operation.option("boundaries", None)), np.float32)
    passed = op.Not(op.Less(op.Unsqueeze(as_float(operation[0]), [-1]), boundaries))
    return op.ReduceSum(indicator(passed), [-1], keepdims=0)


@reads("REAL", "IMAG", "COMPLEX_ABS")
def complex_part(operation: Operation) -> Value:
    pair = operation.content(0)
    if operation.name == "COMPLEX_ABS":
        return op.Sqrt(pair.real * pair.real + pair.imaginary * pair.imaginary)
    return pair.real if operation.name == "REAL" else pair.imaginary


@reads("RFFT2D")
def real_fourier_transform(operation: Operation) -> Complex:
    x = operation[0]
    rows, columns = operation[1].ints
    last = x.rank - 1
    for axis, length in ((last - 1, rows), (last, columns)):
        pads = np.zeros((2, x.rank), np.int64)
        pads[1, axis] = max(0, length - x.dim(axis))
        x = part(op.Pad(x, pads.ravel()), axis, 0, length)
    spectrum = op.DFT(op.Unsqueeze(with_rank(x, 3), [-1]), None, np.int64(-2), onesided=1)
    if rows > 1:
        spectrum = op.DFT(spectrum, None, np.int64(-3))
    extra = [0] if x.rank < 3 else []
    return Complex(*(op.Squeeze(part(spectrum, -1, side, side + 1), [*extra, -1]) for side in (0, 1)))


@reads("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(operation: Operation) -> Value:
    name = "RandomUniformLike" if operation.name == "RANDOM_UNIFORM" else "RandomNormalLike"
    return make(name, [op.ConstantOfShape(operation.index(0))])[0]


@reads("MULTINOMIAL")
def sample(operation: Operation) -> Value:
    return op.Multinomial(operation[0], sample_size=operation[1].ints[0])
