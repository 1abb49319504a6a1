"""Casts and arithmetic that do nothing. Constants must be exactly 0 or 1: an epsilon is not a zero."""

import numpy as np

from doctor_fixers.onnx.build import Results, make, op, simplifier
from doctor_fixers.onnx.graph import EXACT, Node
from doctor_fixers.onnx.protos import code_of

# Larger constants are weights, and looking through them would only cost time.
_MOST_SCANNED = 4096


@simplifier("Identity")
def identity(node: Node) -> Results:
    return node[0]


@simplifier("CastLike")
def cast_like(node: Node) -> Results:
    return None if node[1].dtype is None else op.Cast(node[0], to=code_of(node[1].dtype), **node.attrs)


@simplifier("Cast")
def cast(node: Node) -> Results:
    source = node[0]
    if source.dtype is not None and source.dtype == node.output.dtype:
        return source
    if (
        not (earlier := source.made_by("Cast"))
        or earlier[0].dtype is None
        or object in (source.dtype, node.output.dtype)
    ):
        return None
    if EXACT in earlier.tags or np.can_cast(earlier[0].dtype, source.dtype):
        whole = not source.is_float and node.output.dtype.kind == "i" and node.output.dtype.itemsize >= 4
        return make("Cast", [earlier[0]], node.attrs, tags=node.tags | ({EXACT} if whole else set()))
    return None


@simplifier("Add", "Sub", "Mul", "Div")
def neutral_operand(node: Node) -> Results:
    neutral = 0 if node.op in ("Add", "Sub") else 1
    for kept, other in ((node[0], node[1]), (node[1], node[0]))[: 2 if node.op in ("Add", "Mul") else 1]:
        if other.const is not None and other.const.size <= _MOST_SCANNED and (other.const == neutral).all():
            is_scalar = other.const.size == 1 and other.rank <= len(kept.shape or ())
            if is_scalar or (kept.is_static and kept.shape == node.output.shape):
                return kept
    return None


@simplifier("Where")
def decided_where(node: Node) -> Results:
    condition = node[0].array
    if condition.all() or not condition.any():
        return op.Expand(node[1] if condition.all() else node[2], node.output.dims)
    return None


@simplifier("Sum", "Max", "Min", "Mean")
def lone_operand(node: Node) -> Results:
    return node[0] if len(node.inputs) == 1 else None


@simplifier("Min")
def closed_interval(node: Node) -> Results:
    """Min(Max(x, n), n) is n, which is how TensorFlow asks for a count of a fixed length."""
    for bound, other in (node.operands, node.operands[::-1]) if len(node.inputs) == 2 else ():
        floor = other.made_by("Max") if bound.const is not None and bound.dtype.kind == "i" else None
        if floor and any(low.const is not None and (low.const >= bound.array.max()).all() for low in floor.operands):
            return op.Expand(bound, node.output.dims)
    return None
