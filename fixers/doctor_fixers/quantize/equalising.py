"""Exact rewrites that give a tensor's channels like ranges, since one scale has to serve them all."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from doctor_fixers.onnx.build import origin, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value

# Scaling a channel of their operands scales that of their result alike.
_HOMOGENEOUS = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Add")
# Calibration sees few samples, so a channel that was quiet in them is not raised without bound.
_MOST_GAIN = 32
# How much of a channel's shortfall is made up. In a dense layer, the rest would otherwise land on the weights.
_BEFORE_DEPTHWISE, _BEFORE_DENSE = 0.8, 0.5
# The least gain, on average, that is worth one more multiplication in each call.
_WORTH_A_NODE = 2.0
# A channel this many times the usual one is an outlier.
_OUTLIER = 8
Peaks = Mapping[Value, np.ndarray]


def equalised(graph: Graph, peaks: Peaks) -> tuple[Graph, list[Node]]:
    """Convolutions raise their quiet channels, and those after them undo it. Also gives the ones that do the first.

    `peaks` has the largest size in each channel of each tensor.
    """
    gains: dict[Value, np.ndarray] = {}
    for group in _groups(graph):
        if (gain := _gain(graph, group, peaks)) is not None:
            gains |= dict.fromkeys(group, gain)
    new: dict[Value, Value] = {}
    for node in graph.nodes:
        with origin(node.origin):
            results = _with_gains(node, [value and new.get(value, value) for value in node.inputs], gains)
        new |= zip(node.outputs, results, strict=True)
    raising = [node for node in graph.nodes if is_convolution(node) and node.output in gains]
    return replace(graph, outputs=[new.get(value, value) for value in graph.outputs]), raising


def is_convolution(node: Node) -> bool:
    return node.op == "Conv" and all(value.const is not None for value in node.operands[1:])


def _carried(node: Node) -> list[Value]:
    """The operands whose channels' scales become the result's."""
    if node.op in _HOMOGENEOUS and all(
        v.const is None and _channels(v) == _channels(node.output) for v in node.operands
    ):
        return node.operands
    if node.op == "Mul":
        # x * Sigmoid(x), whose gate is given the true x.
        pairs = (node.operands, node.operands[::-1])
        return [x for x, other in pairs if (gate := other.made_by("Sigmoid")) and gate[0] is x]
    return []


def _channels(value: Value) -> tuple[int, int | None]:
    return (len(value.shape), value.shape[1]) if value.shape and len(value.shape) > 1 else (0, None)


def _groups(graph: Graph) -> list[set[Value]]:
    """Tensors that must share their scales, and that all come from convolutions."""
    groups: dict[Value, set[Value]] = {}
    for node in graph.nodes:
        carried = _carried(node)
        if is_convolution(node) or carried:
            group = {node.output}.union(*(groups.get(value, {value}) for value in carried))
            groups |= dict.fromkeys(group, group)
    distinct = {id(group): group for group in groups.values()}.values()
    return [g for g in distinct if all(v.node and (is_convolution(v.node) or _carried(v.node)) for v in g)]


def _gain(graph: Graph, group: set[Value], peaks: Peaks) -> np.ndarray | None:
    uses = [(value, user) for value in group for user in graph.users[value]]
    leaving = [(value, user) for value, user in uses if not user or value not in _carried(user)]
    gates = [user for _, user in leaving if user and user.op == "Sigmoid"]
    layers = [user for _, user in leaving if user and is_convolution(user)]
    if not layers or len(gates) + len(layers) < len(leaving):
        return None
    # What only a Relu reads is never rounded.
    rounded = [peaks[value] for value, user in uses if value in peaks and user and user.op != "Relu"]
    if not rounded or not (peak := np.max(rounded, axis=0)).any():
        return None
    share = _BEFORE_DEPTHWISE if all(layer[1].dim(1) == 1 for layer in layers) else _BEFORE_DENSE
    gain = (peak.max() / np.maximum(peak, peak.max() / _MOST_GAIN)) ** share
    return None if gates and np.median(gain) < _WORTH_A_NODE else gain.astype(np.float32)


def _with_gains(node: Node, inputs: list, gains: Mapping[Value, np.ndarray]) -> list[Value]:
    if node.op == "Sigmoid" and node[0] in gains:
        inputs[0] = inputs[0] * (1 / gains[node[0]]).reshape(-1, *[1] * (node[0].rank - 2))
    elif is_convolution(node) and (node[0] in gains or node.output in gains):
        weights, spatial = node[1].array, [1] * (node[1].rank - 2)
        if node[0] in gains:
            weights = weights / by_filter(node, gains[node[0]]).reshape(*weights.shape[:2], *spatial)
        if (gain := gains.get(node.output)) is not None:
            weights = weights * gain.reshape(-1, 1, *spatial)
            inputs[2:] = [node[2].array * gain] if node.input(2) else []
        inputs[1] = weights
    return remake(node, inputs)


def by_filter(node: Node, per_channel: np.ndarray) -> np.ndarray:
    """For each filter of a convolution, the entries of the channels that it reads."""
    groups = node.attr("group")
    return np.repeat(per_channel.reshape(groups, -1), node[1].dim(0) // groups, axis=0)


def without_outliers(graph: Graph, peaks: Mapping[Node, np.ndarray]) -> tuple[Graph, list[Node]]:
    """A product whose input has a few very large channels moves half of their excess into its weights."""
    excesses = {
        node: np.sqrt(np.maximum(peak / np.median(peak), 1)).astype(np.float32)
        for node, peak in peaks.items()
        if 0 < _OUTLIER * np.median(peak) < peak.max()
    }
    by_weights = {node[1]: excess for node, excess in excesses.items()}

    def rewrite(node: Node) -> list[Value]:
        return remake(node, [node[0] * (1 / by_weights[node[1]]), node[1].array * by_weights[node[1]][:, None]])

    return rebuild(graph, rewrite, only=excesses), list(excesses)
