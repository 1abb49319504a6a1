"""If, Loop and Scan, for runtimes that have no control flow."""

import itertools

import numpy as np

from doctor import limits
from doctor_fixers.onnx.build import Results, inline, op
from doctor_fixers.onnx.control import captured
from doctor_fixers.onnx.graph import Node, constant
from doctor_fixers.onnx.lowering import lowering
from doctor_fixers.onnx.shaping import item, require, reshape, stack

# Also ends a loop whose body has no nodes.
_MOST_ROUNDS = 10_000
_TOO_LONG = f"unrolled, it would be past the limit of {limits.MAX_UNROLLED_NODES:,} nodes"


@lowering("If")
def compute_both_branches(node: Node) -> Results:
    """If as both of its branches and Where."""
    then, otherwise = (inline(node.attrs[name], captured(node)) for name in ("then_branch", "else_branch"))
    require(all(a.dims == b.dims for a, b in zip(then, otherwise, strict=True)), "its branches give different shapes")
    return [op.Where(reshape(node[0], []), a, b) for a, b in zip(then, otherwise, strict=True)]


@lowering("Loop")
def unroll_loop(node: Node) -> Results:
    """A Loop unrolled. Where the data may stop it early, the later rounds keep their values."""
    body, outer = node.attrs["body"], captured(node)
    carried = [node[index] for index in range(2, len(node.inputs) - node.captures)]
    most = node[0].ints[0] if node.input(0) else None
    going, rows = reshape(node[1], []) if node.input(1) else constant(True), []
    for turn in itertools.count() if most is None else range(most):
        if going.const is not None and not going.const:
            break
        has_end = going.const is not None or most is not None
        require(has_end and turn * len(body.nodes) <= limits.MAX_UNROLLED_NODES and turn < _MOST_ROUNDS, _TOO_LONG)
        again, *results = inline(body, [constant(turn, np.int64), constant(True), *carried, *outer])
        results, row = results[: len(carried)], results[len(carried) :]
        if going.const is None:
            require(
                not row and all(a.dims == b.dims for a, b in zip(results, carried, strict=True)),
                "its size depends on the data",
            )
            results = [op.Where(going, new, old) for new, old in zip(results, carried, strict=True)]
        carried = results
        rows.append(row)
        if node.input(1):
            going = reshape(again, []) if going.const is not None else op.And(going, reshape(again, []))
    return carried + [stack(column, 0) for column in zip(*rows, strict=True)]


@lowering("Scan")
def unroll_scan(node: Node) -> Results:
    """A Scan unrolled."""
    body, count = node.attrs["body"], node.attr("num_scan_inputs")
    formals = node.operands[: len(node.operands) - node.captures]
    states, scanned = formals[:-count], formals[-count:]
    axes, backwards = (node.attr(f"scan_input_{what}", [0] * count) for what in ("axes", "directions"))
    length, rows = scanned[0].dim(axes[0]), []
    require(length * len(body.nodes) <= limits.MAX_UNROLLED_NODES, _TOO_LONG)
    for turn in range(length):
        taken = [
            item(v, axis, length - 1 - turn if back else turn)
            for v, axis, back in zip(scanned, axes, backwards, strict=True)
        ]
        results = inline(body, [*states, *taken, *captured(node)])
        states = results[: len(states)]
        rows.append(results[len(states) :])
    columns = list(zip(*rows, strict=True))
    axes, backwards = (node.attr(f"scan_output_{what}", [0] * len(columns)) for what in ("axes", "directions"))
    return states + [
        stack(column[:: -1 if back else 1], axis) for column, axis, back in zip(columns, axes, backwards, strict=True)
    ]
