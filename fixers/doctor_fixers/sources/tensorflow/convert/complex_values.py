"""No target computes on complex tensors, so each becomes a pair of real ones."""

import math
from dataclasses import replace

import numpy as np

from doctor_fixers.onnx.build import make, op, origin, remake
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value, constant
from doctor_fixers.onnx.lowerings.fourier import real_from_spectrum, waves
from doctor_fixers.onnx.protos import dtype_of
from doctor_fixers.onnx.shaping import cast, indicator, move_axis

_TRANSFORMS = ("RFFT", "IRFFT", "FFT", "IFFT", "RFFT2D", "IRFFT2D", "FFT2D", "IFFT2D")
COMPLEX_OPS = (*_TRANSFORMS, "Complex", "ComplexAbs", "Angle", "Real", "Imag", "Conj")
_MOVES = (
    "Reshape",
    "Transpose",
    "Slice",
    "Squeeze",
    "Unsqueeze",
    "Gather",
    "Expand",
    "Tile",
    "Split",
    "Pad",
    "ReduceSum",
    "ReduceMean",
    "Neg",
)
Pair = tuple[Value, Value]


def split_complex(graph: Graph) -> Graph:
    if not any(node.name in COMPLEX_OPS for node in graph.nodes):
        return graph
    new: dict[Value, Value | Pair] = {}

    def current(value: Value | None) -> Value | Pair | None:
        if value and value.const is not None and value.dtype.kind == "c":
            return constant(value.const.real), constant(value.const.imag)
        return value and new.get(value, value)

    for node in graph.nodes:
        with origin(node.origin):
            new |= zip(node.outputs, _computed(node, list(map(current, node.inputs))), strict=False)
    outputs = list(map(current, graph.outputs))
    if not all(isinstance(value, Value) for value in outputs):
        raise Decline("an output is complex")
    return replace(graph, outputs=outputs)  # type: ignore[arg-type]


def _pair(value: Value | Pair) -> Pair:
    return value if isinstance(value, tuple) else (value, constant(0, value.dtype))


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _computed(node: Node, inputs: list) -> list:
    name, is_complex = node.name, any(isinstance(value, tuple) for value in inputs)
    if name == "Complex":
        return [(inputs[0], inputs[1])]
    if name in _TRANSFORMS:
        return [_transform(name, inputs[0], inputs[1].ints if len(inputs) > 1 else None)]
    if name == "Cast" and np.dtype(dtype_of(node.attr("to"))).kind == "c":
        return [inputs[0] if is_complex else (inputs[0], inputs[0] * 0)]
    if not is_complex and name not in COMPLEX_OPS:
        return remake(node, inputs)
    real, imaginary = _pair(inputs[0])
    if name in _MOVES:
        return list(
            zip(
                *(remake(node, [side, *inputs[1 : 2 if name == "Pad" else None]]) for side in (real, imaginary)),
                strict=True,
            )
        )
    if name in ("Add", "Sub", "Concat"):
        return [tuple(make(name, sides, node.attrs)[0] for sides in zip(*map(_pair, inputs), strict=True))]
    if name in ("Mul", "Div"):
        other = _pair(inputs[1])
        norm = other[0] * other[0] + other[1] * other[1]
        return [_times((real, imaginary), other if name == "Mul" else (other[0] / norm, -other[1] / norm))]
    results = {
        "Real": lambda: real,
        "Imag": lambda: imaginary,
        "Conj": lambda: (real, -imaginary),
        "Cast": lambda: cast(real, dtype_of(node.attr("to"))),
        "Shape": lambda: remake(node, [real])[0],
        "ComplexAbs": lambda: op.Sqrt(real * real + imaginary * imaginary),
        "Exp": lambda: (op.Exp(real) * op.Cos(imaginary), op.Exp(real) * op.Sin(imaginary)),
        "Angle": lambda: _angle(real, imaginary),
    }
    if name not in results:
        raise Decline(f"`{node.origin}` is a {name} on complex values")
    return [results[name]()]


def _angle(x: Value, y: Value) -> Value:
    """By the half angle on the right half-plane, which has no pole."""
    half = op.Atan(y / op.Max(op.Sqrt(x * x + y * y) + op.Abs(x), 1e-30)) * 2
    turn = (1 - indicator(op.Less(y, 0)) * 2) * math.pi
    return half + indicator(op.Less(x, 0)) * (turn - half * 2)


def _product(value: Value | Pair, table: np.ndarray) -> Pair:
    if isinstance(value, Value):
        return value @ table.real, value @ table.imag
    return value[0] @ table.real - value[1] @ table.imag, value[0] @ table.imag + value[1] @ table.real


def _transform(name: str, value: Value | Pair, lengths: list[int] | None) -> Value | Pair:
    inverse, shape = name.startswith("I"), _pair(value)[0]

    def down_columns(pair: Value | Pair) -> Value | Pair:
        if not name.endswith("2D"):
            return pair
        length = lengths[0] if lengths else shape.dim(-2)
        real, imaginary = (move_axis(side, -1, -2) for side in _pair(pair))
        real, imaginary = _product((real, imaginary), waves(shape.dim(-2), length, length, inverse))
        return move_axis(real, -1, -2), move_axis(imaginary, -1, -2)

    length = lengths[-1] if lengths else shape.dim(-1)
    if name.startswith("IRFFT"):
        return _product(down_columns(value), real_from_spectrum(shape.dim(-1), length))[0]
    return down_columns(_product(value, waves(shape.dim(-1), length // 2 + 1 if lengths else length, length, inverse)))
