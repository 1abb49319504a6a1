"""Folds scales, shifts and activations into the layer before them, as TFLite's own converter does."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor_fixers.backends.tflite.builtins import PREFIX
from doctor_fixers.onnx.build import Results, op, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value, constant

# The weights' axis of output channels.
_LAYERS = {f"{PREFIX}CONV_2D": 0, f"{PREFIX}DEPTHWISE_CONV_2D": 3, f"{PREFIX}FULLY_CONNECTED": 0}
_ACTIVATED = (*_LAYERS, f"{PREFIX}ADD", f"{PREFIX}MUL", f"{PREFIX}SUB")
_ACTIVATIONS = {
    f"{PREFIX}{name}": getattr(schema.ActivationFunctionType, name) for name in ("RELU", "RELU6", "RELU_N1_TO_1")
}
_ARITHMETIC = tuple(f"{PREFIX}{name}" for name in ("ADD", "MUL", "SUB", "DIV"))
_FUSED = "fusedActivationFunction"


def fuse(graph: Graph) -> Graph:
    """Each round fuses into the layers that have one reader, so that no layer is computed twice."""
    for kinds in (_ARITHMETIC, tuple(_ACTIVATIONS)):
        while marked := {node for node in graph.nodes if node.op in kinds and _fusable_layer(node, graph)}:
            graph = rebuild(graph, _fused, only=marked)
    return graph


def _fusable_layer(node: Node, graph: Graph) -> Node | None:
    if len(node.variables) != 1 or len(graph.users[node.variables[0]]) != 1:
        return None
    layer = node.variables[0].made_by(*(_ACTIVATED if node.op in _ACTIVATIONS else _LAYERS))
    if layer is None or _FUSED in layer.attrs:
        return None
    if node.op in _ACTIVATIONS:
        return layer if layer.output.is_float else None
    is_reversed = node.name in ("SUB", "DIV") and node[0].const is not None
    if is_reversed or len(node.operands) < 2 or node[0] is node[1] or node.output.shape != layer.output.shape:
        return None
    operand = _constant_operand(node)
    return layer if operand.size in (1, *operand.shape[-1:]) and np.isfinite(operand).all() else None


def _constant_operand(node: Node) -> np.ndarray:
    return next(value.const for value in node.operands if value.const is not None)


def _fused(node: Node) -> list[Value]:
    layer = node.variables[0].node
    assert layer
    if node.op in _ACTIVATIONS:
        return remake(layer, **{_FUSED: _ACTIVATIONS[node.op]})
    operand, weights, bias = _constant_operand(node).ravel(), layer[1], layer[2].array
    if node.name in ("ADD", "SUB"):
        return remake(layer, [layer[0], weights, constant(bias + operand if node.name == "ADD" else bias - operand)])
    scale = operand if node.name == "MUL" else 1 / operand
    spread = scale.reshape(-1, *[1] * (weights.rank - 1 - _LAYERS[layer.op]))
    return remake(layer, [layer[0], constant(weights.array * spread), constant(bias * scale)])


def transpose_as_reshape(node: Node) -> Results:
    """One that moves only axes of length 1 moves no data, and can merge with the reshapes around it."""
    if node.op != "Transpose" or not node[0].is_static:
        return None
    moved = [axis for axis in node.attr("perm") if node[0].dims[axis] > 1]
    return op.Reshape(node[0], node.output.dims) if moved == sorted(moved) else None
