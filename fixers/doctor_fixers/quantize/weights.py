"""Rounds the layers' weights to 8 bits, and spares those whose rounding costs most for the bytes that it saves."""

from collections.abc import Mapping, Sequence

import numpy as np

from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import Known
from doctor_fixers.onnx.build import Results, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.packing import as_codes
from doctor_fixers.quantize.equalising import by_filter, is_convolution
from doctor_fixers.quantize.switches import Switchboard


def has_weights(node: Node) -> bool:
    is_product = node.op in ("MatMul", "Gemm") and node[1].const is not None and node[1].rank == 2
    return (is_product or is_convolution(node)) and node[1].dtype == np.float32


def is_rounded(node: Node) -> bool:
    return bool(as_codes(node[1].array, _channel_axis(node)))


def in_steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The int8 codes of each row, and its step."""
    step = np.maximum(np.abs(rows).max(axis=1, keepdims=True) / 127, np.float32(1e-30))
    return np.rint(rows / step).astype(np.int8), step


def _channel_axis(node: Node) -> int:
    return 0 if node.op == "Conv" or node.attr("transB") else 1


def rounded_operands(node: Node, means: np.ndarray | None, per_channel: bool) -> list[np.ndarray]:
    """The weights. With the input's `means`, also a bias that takes back the shift which rounding causes."""
    weights = np.moveaxis(node[1].array, _channel_axis(node), 0)
    codes, step = in_steps(weights.reshape(len(weights) if per_channel else 1, -1))
    rounded = (codes * step).reshape(weights.shape)
    if means is None:
        return [np.moveaxis(rounded, 0, _channel_axis(node))]
    shift = ((weights - rounded).reshape(*weights.shape[:2], -1).sum(axis=2) * by_filter(node, means)).sum(axis=1)
    return [rounded, np.asarray(node[2].array + shift if node.input(2) else shift, np.float32)]


def with_rounded_weights(
    graph: Graph, operands: Mapping[Node, list[np.ndarray]], feeds: Sequence[Known], allowed: float, session: Session
) -> tuple[Graph, list[Node]]:
    """`operands` has each layer's rounded ones. Also gives the layers that are spared, to stay within `allowed`."""
    layers = list(operands)
    by_attributes = {id(node.attrs): node for node in layers}

    def rounding(node: Node) -> list[Value]:
        own = operands[by_attributes[id(node.attrs)]]
        return remake(node, [node[0], *own, *node.inputs[1 + len(own) :]])

    def switched(node: Node, switch: Value) -> Results:
        [exact], [rounded] = remake(node), rounding(node)
        return exact + (rounded - exact) * switch

    spared: list[Node] = []
    board = Switchboard(graph, dict(zip(layers, range(len(layers)), strict=True)), switched, feeds, session)
    if board.loss(is_on := np.ones(len(layers), bool)) > allowed:
        gains = np.square(board.effects()) / [node[1].size for node in layers]
        for place in np.argsort(-gains):
            is_on[place] = False
            spared.append(layers[place])
            if board.loss(is_on) <= allowed:
                break
    return rebuild(graph, rounding, only=set(layers) - set(spared)), spared
