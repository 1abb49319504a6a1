"""Makes If, Loop and Scan nodes: their bodies are rebuilt for the shapes and constants that reach them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doctor_fixers.onnx.build import inline
from doctor_fixers.onnx.graph import Graph, Node, Value


def captured(node: Node) -> list[Value]:
    return node.operands[len(node.operands) - node.captures :]


def make_control(node: Node, hinted: list[Value]) -> list[Value]:
    if node.op == "If" and node[0].const is not None:
        return inline(node.attrs["then_branch" if node[0].array.all() else "else_branch"], captured(node))
    if node.op == "If":
        node.attrs = {name: _specialise(body, [], node) for name, body in node.bodies.items()}
        then, otherwise = node.attrs["then_branch"].outputs, node.attrs["else_branch"].outputs
        outputs = list(map(_merge, then, otherwise, strict=False))
    elif node.op == "Loop":
        outputs = _loop(node)
    elif node.op == "Scan":
        outputs = _scan(node)
    else:
        outputs = hinted
    return list(node.giving(outputs).outputs)


def _like(value: Value) -> Value:
    return Value(value.dtype, value.shape, "", value.declared if value.dtype is None else None)


def _merge(first: Value, second: Value) -> Value:
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Value(first.dtype, None, "", first.declared)
    return Value(first.dtype, tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)))


def _specialise(body: Graph, formals: Sequence[Value], node: Node) -> Graph:
    inputs = [*map(_like, formals), *map(_like, captured(node))]
    outer = [
        value if value.const is not None else inner
        for value, inner in zip(captured(node), inputs[len(formals) :], strict=True)
    ]
    return replace(body, inputs=inputs, outputs=inline(body, [*inputs[: len(formals)], *outer]))


def _loop(node: Node) -> list[Value]:
    """A carried value keeps only the dimensions that every iteration agrees on."""
    carried = [_like(node[index]) for index in range(2, len(node.inputs) - node.captures)]
    while True:
        body = _specialise(node.attrs["body"], [Value(np.int64, ()), Value(bool, ()), *carried], node)
        merged = list(map(_merge, carried, body.outputs[1:], strict=False))
        if [value.shape for value in merged] == [value.shape for value in carried]:
            break
        carried = merged
    node.attrs = {"body": body}
    stacked = body.outputs[1 + len(carried) :]
    return [*carried, *(Value(v.dtype, None if v.shape is None else (None, *v.shape)) for v in stacked)]


def _scan(node: Node) -> list[Value]:
    formals = node.operands[: len(node.operands) - node.captures]
    count = node.attr("num_scan_inputs")
    states, rows, length = formals[: len(formals) - count], [], None
    for value, axis in zip(formals[len(states) :], node.attr("scan_input_axes", [0] * count), strict=True):
        shape = None if value.shape is None else list(value.shape)
        length = shape.pop(axis) if shape else length
        rows.append(Value(value.dtype, None if shape is None else tuple(shape)))
    body = _specialise(node.attrs["body"], [*states, *rows], node)
    node.attrs = {**node.attrs, "body": body}
    outputs, stacked = list(map(_like, states)), body.outputs[len(states) :]
    for value, axis in zip(stacked, node.attr("scan_output_axes", [0] * len(stacked)), strict=True):
        place = 0 if value.shape is None else axis % (len(value.shape) + 1)
        outputs.append(
            Value(value.dtype, None if value.shape is None else (*value.shape[:place], length, *value.shape[place:]))
        )
    return outputs
