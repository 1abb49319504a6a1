"""Moves transposes towards the outputs, where most meet their inverse and cancel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from doctor.formats.onnx_operators import BROADCASTING
from doctor.ports import TO_NCHW, TO_NHWC, Arrays, Binding, Dims
from doctor_fixers.onnx.build import Results, as_list, inline, op, rebuild, remake
from doctor_fixers.onnx.graph import Decline, Graph, Node, Value
from doctor_fixers.onnx.shaping import REDUCTIONS, UNARY, inverse, require, reshape, with_rank

# Red, green, blue and alpha.
_MOST_CHANNELS = 4
# The transposes between channels-first and channels-last, for one, two and three spatial axes.
_LAYOUTS = {(0, 2, 1), TO_NCHW, TO_NHWC, (0, 4, 1, 2, 3), (0, 2, 3, 4, 1)}


def sink_transposes(graph: Graph, keeps_names: bool = False) -> Graph:
    """With `keeps_names`, a value that is now computed in another layout is named as `turned_views` names it."""

    def attempt(node: Node) -> Results:
        try:
            results = _sink(node)
        except Decline:
            return None
        for old, new in zip(node.outputs, as_list(results), strict=True) if results and keeps_names else ():
            name_before_transpose(new, old.name)
        return results

    sunk = rebuild(graph, attempt)
    return sunk if _cost(sunk) <= _cost(graph) else graph


def name_before_transpose(value: Value, name: str) -> None:
    """The transpose may cancel, and take the name with it."""
    if name and (turn := value.made_by("Transpose")) and turn[0].node and not turn[0].name:
        turn[0].name = _turned_name(name, turn.attr("perm"))


def _turned_name(name: str, perm: Sequence[int]) -> str:
    return f"{name}/before_transpose_{''.join(map(str, perm))}"


def turned_views(arrays: Arrays) -> Arrays:
    """The arrays, and each of them in every other layout that it may be computed in."""
    views = dict(arrays)
    for name, array in arrays.items():
        for perm in (perm for perm in _LAYOUTS if len(perm) == array.ndim):
            views[_turned_name(name, perm)] = array.transpose(inverse(perm))
    return views


def _cost(graph: Graph) -> int:
    return sum(node.op == "Transpose" for node in graph.nodes)


def _sink(node: Node) -> Results:
    """`node(Transpose(x))` as `Transpose(node(x))`. Axis `a` of the node is axis `perm[a]` of x."""
    tensors = node.operands if node.op in (*BROADCASTING, "Concat") else node.operands[:1]
    perms = [maker.attr("perm") for value in tensors if (maker := value.made_by("Transpose"))]
    require(perms and tuple(perms[0] or ()) in _LAYOUTS)
    perm = perms[0]
    if node.op in ("Squeeze", "Unsqueeze", "Reshape"):
        return _through_reshape(node, perm)
    require(all(value.rank <= len(perm) for value in tensors))
    inputs: list[Any] = [_before(value, perm) for value in tensors] + list(node.inputs[len(tensors) :])
    if node.op in REDUCTIONS:
        return _through_reduction(node, inputs[0], perm)
    return [op.Transpose(value, perm=perm) for value in _on_moved_axes(node, inputs, perm)]


def _on_moved_axes(node: Node, inputs: list[Any], perm: Sequence[int]) -> list[Value]:
    """The node on inputs that are not yet transposed, with the axes that it names changed to match."""
    if node.op in ("Concat", "Split", "Softmax"):
        axis = perm[node.attr("axis")]
        # Old opsets and TFLite have Softmax only on the last axis.
        require(node.op != "Softmax" or axis == len(perm) - 1)
        return remake(node, inputs, axis=axis)
    if node.op == "Slice":
        inputs[3] = np.take(perm, node[3].ints)
    elif node.op == "Pad":
        require(not node.input(3))
        inputs[1] = node[1].array.reshape(2, -1)[:, inverse(perm)].ravel()
    elif node.op in ("QuantizeLinear", "DequantizeLinear"):
        require(node[1].size == 1)
    else:
        require(node.op in (*UNARY, *BROADCASTING))
    return remake(node, inputs)


def _through_reduction(node: Node, source: Value, perm: Sequence[int]) -> Value:
    axes = sorted(perm[axis] for axis in node[1].ints)
    require(axes)
    reduced = remake(node, [source, axes])[0]
    kept = perm if node.attr("keepdims") else [axis for axis in perm if axis not in axes]
    # The axes that remain are numbered again from 0.
    return op.Transpose(reduced, perm=[sorted(kept).index(axis) for axis in kept]) if kept else reduced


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
    inputs, arguments = [], []
    for value in graph.inputs:
        if value.name in names and value.shape:
            inputs.append(Value(value.dtype, tuple(value.shape[axis] for axis in perm), value.name))
            arguments.append(op.Transpose(inputs[-1], perm=inverse(perm)))
        else:
            inputs.append(value)
            arguments.append(value)
    return sink_transposes(replace(graph, inputs=inputs, outputs=inline(graph, arguments)))


def transposed_outputs(graph: Graph, names: Sequence[str], perm: Sequence[int]) -> Graph:
    outputs = zip(graph.outputs, graph.names, strict=True)
    return replace(
        graph, outputs=[op.Transpose(value, perm=perm) if name in names else value for value, name in outputs]
    )


def picture_inputs(graph: Graph, channel_axis: int) -> list[str]:
    """The inputs that look like pictures with their channels on that axis, in a graph that convolves."""
    if not any(node.op == "Conv" for node in graph.nodes):
        return []
    return [value.name for value in graph.inputs if _is_picture(value.shape, channel_axis)]


def _is_picture(shape: Dims | None, channel_axis: int) -> bool:
    if shape is None or len(shape) != 4:
        return False
    # Axis 2 is a side of the picture in either layout.
    channels, side = shape[channel_axis], shape[2]
    return channels is not None and channels <= _MOST_CHANNELS and (side is None or side > _MOST_CHANNELS)


def with_transposes(bindings: Sequence[Binding], names: Sequence[str], perm: tuple[int, ...]) -> tuple[Binding, ...]:
    return tuple(replace(port, transpose=perm) if port.source in names and port.name else port for port in bindings)
