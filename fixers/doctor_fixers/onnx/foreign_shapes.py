"""The types and shapes of operators for which ONNX infers none. They are those of the operator's lowering."""

import contextlib
from dataclasses import replace
from functools import cache

from doctor_fixers.onnx.graph import SMALL_CONSTANT, Decline, Node, Value
from doctor_fixers.onnx.lowering import all_lowerings, lowerings_for

# Their lowerings unpack every weight, and their shapes are plain.
_PACKED_PRODUCTS = ("com.microsoft:MatMulNBits", "com.microsoft:MatMulBnb4")
_PACKED_TABLE = "com.microsoft:GatherBlockQuantized"


def give_shapes(node: Node) -> None:
    """Fills in what is not known of a new node's outputs."""
    if node.op not in _lowered_operators() or any(value.dtype is None for value in node.operands):
        return
    with contextlib.suppress(Decline):
        for output, like in zip(node.outputs, _results(node), strict=False):
            if node.name == "ZipMap" or like.dtype is None:
                continue
            output.dtype = like.dtype
            if like.shape is not None:
                stated = output.shape if output.shape and output.rank == like.rank else like.shape
                output.shape = tuple(old if new is None else new for new, old in zip(like.shape, stated, strict=True))


@cache
def _lowered_operators() -> frozenset[str]:
    """TensorFlow's own come with their shapes."""
    named = frozenset().union(*(entry.operators for entry in all_lowerings()))
    return frozenset(op for op in named if "tensorflow" not in op and not op.startswith("doctor:"))


def _results(node: Node) -> list[Value]:
    if node.op in _PACKED_PRODUCTS:
        return [Value(node[0].dtype, node[0].shape and (*node[0].shape[:-1], node.attr("N")))]
    if node.op == _PACKED_TABLE:
        dims, axis = node[0].dims, node.attr("gather_axis", 0) % node[0].rank
        dims[-1] *= 8 // node.attr("bits", 4) if node[0].dtype == "uint8" else 1
        shape = None if node[1].shape is None else (*dims[:axis], *node[1].shape, *dims[axis + 1 :])
        return [Value(node[2].dtype, shape)]
    # Without its weights, a lowering computes nothing.
    hollow = replace(node, inputs=tuple(value and _hollow(value) for value in node.inputs))
    for lowering in (entry for entry in lowerings_for(node) if node.op in entry.operators):
        with contextlib.suppress(Decline):
            return lowering.apply(hollow)
    return []


def _hollow(value: Value) -> Value:
    return Value(value.dtype, value.shape) if value.const is not None and value.size > SMALL_CONSTANT else value
