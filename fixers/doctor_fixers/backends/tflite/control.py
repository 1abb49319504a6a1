"""If and Loop as TFLite's IF and WHILE, for what cannot be unrolled."""

import numpy as np

from doctor_fixers.backends.tflite.builtins import PREFIX, int32
from doctor_fixers.backends.tflite.operators import translates
from doctor_fixers.engine.search import BODIES_REPAIRED
from doctor_fixers.onnx.build import Results, inline, make, op
from doctor_fixers.onnx.control import captured
from doctor_fixers.onnx.graph import Graph, Node, Value, constant
from doctor_fixers.onnx.shaping import require, reshape


def _formals(values: list[Value]) -> list[Value]:
    return [Value(value.dtype, value.shape, f"argument{index}") for index, value in enumerate(values)]


@translates("If")
def _if(node: Node) -> Results:
    require(BODIES_REPAIRED in node.tags, "control flow is written only where it cannot be unrolled")
    outer, branches = captured(node), {}
    for side in ("then", "else"):
        formals = _formals(outer)
        branches[f"{side}SubgraphIndex"] = Graph(formals, inline(node.attrs[f"{side}_branch"], formals))
    return _native("IF", [node[0], *outer], {"table": "If", **branches}, list(node.outputs))


@translates("Loop")
def _loop(node: Node) -> Results:
    require(BODIES_REPAIRED in node.tags, "control flow is written only where it cannot be unrolled")
    count = len(node.inputs) - node.captures - 2
    rows = node.outputs[count:]
    starts = [
        constant(0, np.int32),
        int32(reshape(node[0], [])) if node.input(0) else constant(2**31 - 1, np.int32),
        reshape(node[1], []) if node.input(1) else constant(True),
        *node.operands[len(node.operands) - node.captures - count :],
        # Each stack starts with one spare row, because an empty constant has no buffer.
        *(constant(np.zeros([1, *(row.dim(axis) for axis in range(1, row.rank))], row.dtype)) for row in rows),
    ]
    likes = [*starts[:3], *node.outputs[:count], *captured(node), *rows]
    turn, most, going, *_ = tested = _formals(likes)
    condition = Graph(tested, [op.And(op.Less(turn, most), going)])
    turn, most, going, *rest = formals = _formals(likes)
    arguments, stacks = rest[: count + node.captures], rest[count + node.captures :]
    again, *results = inline(node.attrs["body"], [op.Cast(turn, to=7), going, *arguments])
    grown = [
        op.Concat(stack, op.Unsqueeze(row, [0]), axis=0) for stack, row in zip(stacks, results[count:], strict=True)
    ]
    body = Graph(
        formals,
        [turn + 1, most, reshape(again, []) if node.input(1) else going, *results[:count], *arguments[count:], *grown],
    )
    outputs = _native(
        "WHILE", starts, {"table": "While", "condSubgraphIndex": condition, "bodySubgraphIndex": body}, likes
    )
    return outputs[3 : 3 + count] + [
        op.Slice(stack, [1], [2**31 - 1], [0]) for stack in outputs[len(outputs) - len(rows) :]
    ]


def _native(name: str, inputs: list[Value], attrs: dict[str, object], likes: list[Value]) -> list[Value]:
    return make(PREFIX + name, inputs, attrs, _formals(likes))
