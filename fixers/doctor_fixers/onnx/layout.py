"""Moves transposes towards the outputs, where most meet their inverse and cancel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from doctor.formats.onnx_operators import BROADCASTING
from doctor.ports import TO_NCHW, TO_NHWC, Binding
from doctor_fixers.onnx.build import Results, inline, op, rebuild, remake
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value
from doctor_fixers.onnx.shaping import REDUCTIONS, UNARY, inverse, require, reshape, with_rank

_LAYOUTS = {(0, 2, 1), TO_NCHW, TO_NHWC, (0, 4, 1, 2, 3), (0, 2, 3, 4, 1)}


def sink_transposes(graph: Graph) -> Graph:
    def attempt(node: Node) -> Results:
        try:
            return _sink(node)
        except Decline:
            return None

    sunk = rebuild(graph, attempt)
    return sunk if _cost(sunk) <= _cost(graph) else graph


def _cost(graph: Graph) -> int:
    return sum(node.op == "Transpose" for node in graph.nodes)


def _sink(node: Node) -> Results:
    carriers = node.operands if node.op in (*BROADCASTING, "Concat") else node.operands[:1]
    perms = [maker.attr("perm") for value in carriers if (maker := value.made_by("Transpose"))]
    require(perms and tuple(perms[0] or ()) in _LAYOUTS)
    perm = perms[0]
    if node.op in ("Squeeze", "Unsqueeze", "Reshape"):
        return _through_reshape(node, perm)
    require(all(value.rank <= len(perm) for value in carriers))
    inputs: list[Any] = [_before(value, perm) for value in carriers] + list(node.inputs[len(carriers) :])
    attrs = {}
    if node.op in ("Concat", "Split") or (node.op == "Softmax" and perm[node.attr("axis")] == len(perm) - 1):
        attrs["axis"] = perm[node.attr("axis")]
    elif node.op == "Slice":
        inputs[3:4] = [np.take(perm, node[3].ints)]
    elif node.op == "Pad" and not node.input(3):
        inputs[1] = node[1].array.reshape(2, -1)[:, inverse(perm)].ravel()
    elif node.op in REDUCTIONS:
        axes = sorted(perm[axis] for axis in node[1].ints)
        require(axes)
        reduced = remake(node, [inputs[0], axes])[0]
        kept = perm if node.attr("keepdims") else [axis for axis in perm if axis not in axes]
        return op.Transpose(reduced, perm=[sorted(kept).index(axis) for axis in kept]) if kept else reduced
    elif node.op in ("QuantizeLinear", "DequantizeLinear"):
        require(node[1].size == 1)
    elif node.op not in (*UNARY, *BROADCASTING):
        return None
    return [op.Transpose(value, perm=perm) for value in remake(node, inputs, **attrs)]


def _before(value: Value, perm: Sequence[int]) -> Value:
    """What gives `value` when it is transposed by `perm`."""
    if value.const is not None and value.const.size == 1:
        return reshape(value, [])
    return op.Transpose(with_rank(value, len(perm)), perm=inverse(perm))


def _through_reshape(node: Node, perm: Sequence[int]) -> Results:
    """One that keeps the batch and the channels, as around a one-dimensional convolution or in a detector's head."""
    source, before, after = node[0].node[0], node[0].dims, node.output.dims  # type: ignore[index]
    require(before[:2] == after[:2] and perm[1] == len(perm) - 1 and len(after) in (3, 4))
    return op.Transpose(
        reshape(source, [after[0], *after[2:], after[1]]), perm=TO_NCHW if len(after) == 4 else (0, 2, 1)
    )


def transposed_inputs(graph: Graph, names: Sequence[str], perm: Sequence[int]) -> Graph:
    """The graph for callers that transpose these inputs themselves."""
    inputs = [
        Value(value.dtype, tuple(value.shape[axis] for axis in perm), value.name)
        if value.name in names and value.shape
        else value
        for value in graph.inputs
    ]
    arguments = [
        new if new is old else op.Transpose(new, perm=inverse(perm))
        for new, old in zip(inputs, graph.inputs, strict=True)
    ]
    return sink_transposes(replace(graph, inputs=inputs, outputs=inline(graph, arguments)))


def transposed_outputs(graph: Graph, names: Sequence[str], perm: Sequence[int]) -> Graph:
    outputs = zip(graph.outputs, graph.names, strict=True)
    return replace(
        graph, outputs=[op.Transpose(value, perm=perm) if name in names else value for value, name in outputs]
    )


def picture_inputs(graph: Graph, channel_axis: int) -> list[str]:
    """Four-axis inputs with at most four channels on that axis, in a graph that convolves."""
    convolves = any(node.op == "Conv" for node in graph.nodes)
    return [
        value.name
        for value in graph.inputs
        if convolves
        and value.shape
        and value.rank == 4
        and (value.shape[channel_axis] or 5) <= 4 < (value.shape[2] or 5)
    ]


def with_transposes(bindings: Sequence[Binding], names: Sequence[str], perm: tuple[int, ...]) -> tuple[Binding, ...]:
    return tuple(replace(port, transpose=perm) if port.source in names and port.name else port for port in bindings)
