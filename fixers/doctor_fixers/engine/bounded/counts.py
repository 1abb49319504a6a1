"""Arithmetic on lengths that are known only at run time. It sees that n + (10 - n) is 10, and that min(n, 10) <= 10."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from doctor_fixers.onnx.build import op, remake
from doctor_fixers.onnx.graph import EXACT, Value, constant
from doctor_fixers.onnx.shaping import as_float, exact_cast, item, reshape

_MOVES = ("Reshape", "Transpose", "Slice", "Gather", "Concat", "Split")


@dataclass(frozen=True, eq=False)
class Unknown:
    value: Value
    low: float
    high: float


@dataclass(frozen=True)
class Count:
    """`base` plus a sum of multiples of unknowns."""

    base: float
    terms: tuple[tuple[Unknown, float], ...] = ()

    @staticmethod
    def between(value: Value, low: float, high: float) -> Count:
        return Count(low) if low == high else Count(0, ((Unknown(as_float(reshape(value, [])), low, high), 1),))

    @property
    def low(self) -> float:
        return self.base + sum(times * (unknown.low if times > 0 else unknown.high) for unknown, times in self.terms)

    @property
    def high(self) -> float:
        return -(self * -1).low

    @property
    def value(self) -> Value:
        return sum((unknown.value * times for unknown, times in self.terms), constant(self.base, np.float32))

    def __add__(self, other: Count) -> Count:
        terms = dict(self.terms)
        for unknown, times in other.terms:
            terms[unknown] = terms.get(unknown, 0) + times
        return Count(self.base + other.base, tuple(term for term in terms.items() if term[1]))

    def __mul__(self, factor: float) -> Count:
        return Count(self.base * factor, tuple((unknown, times * factor) for unknown, times in self.terms if factor))

    def at_most(self, other: Count) -> Count:
        difference = self + other * -1
        if difference.high <= 0 or difference.low >= 0:
            return self if difference.high <= 0 else other
        return Count.between(op.Min(self.value, other.value), min(self.low, other.low), min(self.high, other.high))


class Counts:
    """Reads small tensors as lists of counts."""

    def __init__(self) -> None:
        self.known: dict[Value, list[Count]] = {}

    def of(self, value: Value) -> list[Count]:
        if value.const is not None:
            return [Count(float(number)) for number in value.const.ravel()]
        if value not in self.known:
            flat = reshape(value, [value.size])
            found = self._derived(value) or [(0, 1) if value.dtype == np.bool_ else (-math.inf, math.inf)] * value.size
            self.known[value] = [
                c if isinstance(c, Count) else Count.between(item(flat, 0, n), *c) for n, c in enumerate(found)
            ]
        return self.known[value]

    def as_tensor(self, counts: list[Count], dims: list[int]) -> Value:
        floats = reshape(op.Concat(*(reshape(count.value, [1]) for count in counts), axis=0), dims)
        self.known[floats] = counts
        return exact_cast(floats, np.int64)

    def _derived(self, value: Value) -> list[Any] | None:
        """Each element as a count, or as its bounds."""
        node = value.node
        if not node or any(not operand.is_static or operand.size > 16 for operand in node.variables):
            return None
        if node.op == "Cast":
            return (
                self.of(node[0])
                if value.is_float or EXACT in node.tags or (not node[0].is_float and value.dtype != np.bool_)
                else None
            )
        if node.op in _MOVES:
            data = node.operands if node.op == "Concat" else node.operands[:1]
            entries, starts = (
                [count for part in data for count in self.of(part)],
                np.cumsum([0, *(part.size for part in data)]),
            )
            places = [
                np.arange(start, start + part.size).reshape(part.dims)
                for start, part in zip(starts, data, strict=False)
            ]
            moved = remake(replace(node, tags=frozenset()), [*places, *node.inputs[len(data) :]])[
                node.outputs.index(value)
            ]
            return None if moved.const is None else [entries[place] for place in moved.ints]
        if node.op not in ("Add", "Sub", "Mul", "Min", "Max", "Equal") or len(node.inputs) != 2:
            return None
        sides = (np.broadcast_to(np.arange(v.size).reshape(v.dims), value.dims).ravel() for v in node.operands)
        return [_combined(node.op, self.of(node[0])[a], self.of(node[1])[b]) for a, b in zip(*sides, strict=True)]


def _combined(name: str, a: Count, b: Count) -> Count | tuple[float, float]:
    if name in ("Add", "Sub"):
        return a + (b if name == "Add" else b * -1)
    if name in ("Min", "Max"):
        return a.at_most(b) if name == "Min" else (a * -1).at_most(b * -1) * -1
    if name == "Equal":
        difference = a + b * -1
        return (0, 0) if difference.low > 0 or difference.high < 0 else (0 if difference.terms else 1, 1)
    if not (a.terms and b.terms):
        return a * b.base if a.terms else b * a.base
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return min(corners), max(corners)
