"""Shapes as lists whose entries are numbers where they are known, and computed where they are not."""

from collections.abc import Sequence

import numpy as np

from doctor_fixers.onnx.build import op
from doctor_fixers.onnx.graph import Value, constant
from doctor_fixers.onnx.shaping import part, reshape

Size = int | Value


def entries(vector: Value) -> list[Size]:
    if vector.const is not None:
        return [*vector.ints]
    flat = reshape(vector, [vector.size])
    pieces = [part(flat, 0, place, place + 1) for place in range(vector.size)]
    return [piece if piece.const is None else piece.ints[0] for piece in pieces]


def sizes_of(value: Value) -> list[Size]:
    return [*value.dims] if value.is_static else entries(op.Shape(value))


def vector(sizes: Sequence[Size]) -> Value:
    if not any(isinstance(size, Value) for size in sizes):
        return constant(sizes, np.int64)
    return op.Concat(*(size if isinstance(size, Value) else constant([size], np.int64) for size in sizes), axis=0)


def product(sizes: Sequence[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def quotient(size: Size, divisor: int) -> Size:
    return size / divisor if isinstance(size, Value) else size // divisor


def reshaped(value: Value, sizes: Sequence[Size]) -> Value:
    return op.Reshape(value, vector(sizes))


def count_to(size: Size) -> Value:
    """0, 1 and so on, as int64."""
    return op.Range(0, reshape(vector([size]), []), 1)
