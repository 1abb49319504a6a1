"""Patterns that exporters write, in forms that LiteRT runs faster."""

import contextlib

import numpy as np

from doctor_fixers.onnx.build import Results, op
from doctor_fixers.onnx.graph import Decline, Node, Value
from doctor_fixers.onnx.simplify.movement import slice_ranges


def shortcut(node: Node) -> Results:
    rewrite = {"Div": _hard_swish, "Slice": _shorter_slice}.get(node.op)
    with contextlib.suppress(Decline):
        return rewrite(node) if rewrite else None
    return None


def _hard_swish(node: Node) -> Results:
    """x * Clip(x + 3, 0, 6) / 6."""

    def is_number(value: Value | None, number: float) -> bool:
        return value is not None and value.const is not None and value.size == 1 and value.array.item() == number

    if not is_number(node[1], 6) or not (product := node[0].made_by("Mul")):
        return None
    for x, gate in (product.operands, product.operands[::-1]):
        clip = gate.made_by("Clip")
        shift = clip and is_number(clip.input(1), 0) and is_number(clip.input(2), 6) and clip[0].made_by("Add")
        if shift and shift[0] is x and is_number(shift[1], 3) and x.shape == node.output.shape:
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
