"""Patterns that exporters write, in forms that LiteRT runs faster."""

import contextlib
import itertools
import math

import numpy as np

from doctor_fixers.onnx.build import Results, Rewrite, op
from doctor_fixers.onnx.graph import Decline, Node, Value
from doctor_fixers.onnx.simplify.movement import slice_ranges

# Exporters write the square root of 2 in float32, or to seven digits.
_WRITTEN_DIGITS = 1e-6


def shortcut(node: Node) -> Results:
    return _attempted({"Div": _hard_swish, "Slice": _shorter_slice}.get(node.op), node)


def whole_builtin(node: Node) -> Results:
    """Patterns with a part that has no builtin of its own."""
    return _attempted({"Mul": _gelu}.get(node.op), node)


def _attempted(rewrite: Rewrite | None, node: Node) -> Results:
    with contextlib.suppress(Decline):
        return rewrite(node) if rewrite else None
    return None


def _is_number(value: Value | None, number: float) -> bool:
    if value is None or value.const is None or value.size != 1:
        return False
    return math.isclose(value.array.item(), number, rel_tol=_WRITTEN_DIGITS)


def _gelu(node: Node) -> Results:
    """x * (Erf(x / sqrt(2)) + 1) * 0.5, with the factors in any order."""
    for near, far in (node.operands, node.operands[::-1]):
        product = far.made_by("Mul")
        for x, gate, half in itertools.permutations([near, *product.operands]) if product else ():
            shift = gate.made_by("Add") if _is_number(half, 0.5) and x.shape == node.output.shape else None
            for curve, one in (shift.operands, shift.operands[::-1]) if shift else ():
                erf = curve.made_by("Erf") if _is_number(one, 1) else None
                scaling = erf[0].made_by("Div", "Mul") if erf else None
                if scaling and scaling[0] is x and _is_number(scaling[1], 2 ** (0.5 if scaling.op == "Div" else -0.5)):
                    return op.Gelu(x)
    return None


def _hard_swish(node: Node) -> Results:
    """x * Clip(x + 3, 0, 6) / 6."""
    if not _is_number(node[1], 6) or not (product := node[0].made_by("Mul")):
        return None
    for x, gate in (product.operands, product.operands[::-1]):
        clip = gate.made_by("Clip")
        shift = clip and _is_number(clip.input(1), 0) and _is_number(clip.input(2), 6) and clip[0].made_by("Add")
        if shift and shift[0] is x and _is_number(shift[1], 3) and x.shape == node.output.shape:
            return op.HardSwish(x)
    return None


def _shorter_slice(node: Node) -> Results:
    """One part of a Concat is that part, and slices of different axes are one slice."""
    ranges = slice_ranges(node)
    if joined := node[0].made_by("Concat"):
        ends = np.cumsum([0, *(part.dim(joined.attr("axis")) for part in joined.operands)])
        parts = zip(joined.operands, ends, ends[1:], strict=False)
        return next((part for part, start, end in parts if ranges == {joined.attr("axis"): range(start, end)}), None)
    if (earlier := node[0].made_by("Slice")) and not ranges.keys() & (first := slice_ranges(earlier)).keys():
        both = first | ranges
        if all(taken and taken.step > 0 for taken in both.values()):
            starts, stops, steps = zip(*((taken.start, taken.stop, taken.step) for taken in both.values()), strict=True)
            return op.Slice(earlier[0], starts, stops, list(both), steps)
    return None
