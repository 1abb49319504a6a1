"""Shape sub-graphs: what is known of a shape is carried along, and becomes a constant as soon as it can."""

from typing import Any

import numpy as np

from doctor_fixers.onnx.build import Results, op, simplifier
from doctor_fixers.onnx.graph import Decline, Node, Value, constant
from doctor_fixers.onnx.simplify.movement import slice_ranges

_MOST_AXES = 16
_LARGEST_IDENTITY = 2**22


def _entries(value: Value) -> list[int | None]:
    if value.dtype is None or value.dtype.kind != "i" or value.rank > 1 or value.size > _MOST_AXES:
        raise Decline("not a shape vector")
    return [*value.ints] if value.const is not None else list(value.sizes or [None] * value.size)


def _known(node: Node, entries: Any) -> Results:
    if None in entries:
        node.output.sizes = tuple(entries)
        return None
    return constant(np.reshape(entries, node.output.dims), node.output.dtype)


@simplifier("Shape")
def shape(node: Node) -> Results:
    return None if node[0].shape is None else _known(node, node[0].shape[node.attr("start") : node.attr("end")])


@simplifier("Size")
def size(node: Node) -> Results:
    return constant(node[0].size, np.int64)


@simplifier("EyeLike")
def identity_matrix(node: Node) -> Results:
    rows, columns = node[0].dim(0), node[0].dim(1)
    if rows * columns > _LARGEST_IDENTITY:
        return None
    return constant(np.eye(rows, columns, node.attr("k")), node.output.dtype)


@simplifier("Cast", "Reshape", "Squeeze", "Unsqueeze")
def same_entries(node: Node) -> Results:
    return _known(node, _entries(node[0])) if node[0].sizes and _entries(node.output) else None


@simplifier("Gather")
def picked_entries(node: Node) -> Results:
    entries = _entries(node[0])
    in_range = node[0].sizes and all(-len(entries) <= index < len(entries) for index in node[1].ints)
    return _known(node, [entries[index] for index in node[1].ints]) if in_range else None


@simplifier("Slice")
def sliced_entries(node: Node) -> Results:
    if not node[0].sizes:
        return None
    entries = _entries(node[0])
    return _known(node, [entries[index] for index in slice_ranges(node).get(0, range(len(entries)))])


@simplifier("Concat")
def joined_entries(node: Node) -> Results:
    return _known(node, [entry for part in node.operands for entry in _entries(part)])


@simplifier("Reshape")
def one_open_dimension(node: Node) -> Results:
    if node[1].const is not None:
        return None
    entries = _entries(node[1])
    if entries.count(None) == 1 and all(entry is None or entry > 0 for entry in entries):
        return op.Reshape(node[0], [-1 if entry is None else entry for entry in entries])
    node.output.shape = tuple(entry if entry and entry > 0 else None for entry in entries)
    return None


@simplifier("ConstantOfShape")
def partly_known_fill(node: Node) -> Results:
    node.output.shape = tuple(_entries(node[0]))
    return None


@simplifier("Slice")
def rank_of_open_slice(node: Node) -> Results:
    """With bounds that are computed, ONNX forgets the axes that the slice leaves alone."""
    if (
        not node.output.is_static
        and node[0].shape is not None
        and any(value.const is None for value in node.operands[1:])
    ):
        axes = {axis % node[0].rank for axis in (node[3].ints if node.input(3) else range(node[1].size))}
        node.output.shape = tuple(None if axis in axes else size for axis, size in enumerate(node[0].shape))
    return None


@simplifier("Range")
def scalar_bounds(node: Node) -> Results:
    return (
        op.Range(*(op.Reshape(value, []) for value in node.operands))
        if any(value.rank for value in node.operands)
        else None
    )
