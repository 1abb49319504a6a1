"""What rounding one layer's result, and no other, does to the model's outputs. Its own error says little about that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doctor.runtimes.session import Session
from doctor_fixers.engine.probe import Known
from doctor_fixers.onnx.build import Results, op, remake
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.quantize.layers import LEVELS, Layer
from doctor_fixers.quantize.switches import Switchboard


def with_effects(
    layers: Sequence[Layer], graph: Graph, feeds: Sequence[Known], mode: str, session: Session
) -> list[Layer]:
    """`graph` is the float model, whose nodes come from those layers."""
    by_name = {layer.node: layer for layer in layers}
    owned = owners(graph, layers).items()
    last = {name: node for node, name in owned if node.op != "Transpose" and node.output.dtype == np.float32}
    names = {id(node.attrs): name for name, node in last.items()}

    def switched(node: Node, switch: Value) -> Results:
        layer, (exact, *others) = by_name[names[id(node.attrs)]], remake(node)
        step = (layer.high - layer.low) / LEVELS.get(mode, LEVELS["int8"]) or 1
        rounded = op.Round(op.Clip(exact, layer.low, layer.high) / step) * step
        return [op.Where(op.Greater(switch, 0), rounded, exact), *others]

    places = {node: place for place, node in enumerate(last.values())}
    effects = dict(zip(last, Switchboard(graph, places, switched, feeds, session).effects(), strict=True))
    return [replace(layer, effect=effects.get(layer.node, 0)) for layer in layers]


def owners(graph: Graph, layers: Sequence[Layer]) -> dict[Node, str]:
    """A node that a conversion added, such as a fused activation's, belongs to the layer before it."""
    names, found = {layer.node for layer in layers}, dict[Node, str]()
    for node in graph.nodes:
        inherited = (found[value.node] for value in node.variables if value.node in found)
        if owner := node.origin if node.origin in names else next(inherited, None):
            found[node] = owner
    return found
