"""What rounding one layer, and no other, does to the model's outputs. A layer's own error says little about that."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from doctor.jobs.quantization import measure_loss
from doctor.ports import Arrays
from doctor.runtimes.session import Session
from doctor_fixers.onnx import save
from doctor_fixers.onnx.build import Results, op, rebuild, remake
from doctor_fixers.onnx.graph import Graph, Node, Value
from doctor_fixers.onnx.shaping import item
from doctor_fixers.quantize.layers import Layer

# Past this, neighbouring layers are measured together.
_SECONDS = 30.0
_LEVELS = {"int8": 255, "int16x8": 65535}


def with_effects(layers: Sequence[Layer], graph: Graph, feed: Arrays, mode: str, session: Session) -> list[Layer]:
    """The layers, largest effect first. `graph` is the float model, whose nodes come from those layers."""
    owners = _owners(graph, {layer.node for layer in layers})
    places = {name: place for place, name in enumerate(dict.fromkeys(owners.values()))}
    switches = Value(np.float32, (len(places),), "model_doctor_switches")
    switched = _with_switches(graph, owners, {layer.node: layer for layer in layers}, places, switches, mode)
    save.save(switched, path := session.folder() / "model.onnx", save.lowest_opset(switched, 21))

    def run(on: np.ndarray) -> tuple[Arrays, float]:
        feeds = [feed | {switches.name: on.astype(np.float32)}]
        reply = session.worker("ort").call("run", model=str(path), feeds=feeds, outputs=list(graph.names), keep=True)
        return reply["outputs"][0], reply["seconds"][0]

    exact, seconds = run(np.zeros(len(places)))
    groups = np.arange(len(places)) // math.ceil(len(places) * seconds / _SECONDS)
    effects = []
    for group in range(groups[-1] + 1):
        outputs = run(groups == group)[0]
        effects.append(max(max(measure_loss([outputs[name]], [exact[name]]).groups.values()) for name in exact))
    measured = [
        replace(layer, effect=effects[groups[places[layer.node]]]) if layer.node in places else layer
        for layer in layers
    ]
    return sorted(measured, key=lambda layer: -(layer.effect or 0))


def _owners(graph: Graph, names: set[str]) -> dict[Node, str]:
    """A node that a conversion added, such as a fused activation's, belongs to the layer before it."""
    owners: dict[Node, str] = {}
    for node in graph.nodes:
        inherited = (owners[value.node] for value in node.variables if value.node in owners)
        if owner := node.origin if node.origin in names else next(inherited, None):
            owners[node] = owner
    return owners


def _with_switches(
    graph: Graph, owners: dict[Node, str], layers: dict[str, Layer], places: dict[str, int], switches: Value, mode: str
) -> Graph:
    """One model for all the trials: an entry of `switches` turns one layer's rounding on."""
    last = {owner: node for node, owner in owners.items() if node.op != "Transpose"}
    by_attributes = {id(node.attrs): node for node in owners}

    def rewrite(node: Node) -> Results:
        original = by_attributes[id(node.attrs)]
        layer, inputs = layers[owners[original]], list(node.inputs)
        switch = item(switches, 0, places[layer.node])
        if node.op in ("Conv", "Gemm", "MatMul") and node[1].const is not None and node[1].dtype == np.float32:
            inputs[1] = switch * (_rounded_weights(node) - node[1].array) + node[1]
        results = remake(node, inputs)
        if mode in _LEVELS and last.get(layer.node) is original and results[0].dtype == np.float32:
            step = (layer.high - layer.low) / _LEVELS[mode] or 1
            results[0] = results[0] + (op.Round(results[0] / step) * step - results[0]) * switch
        return results

    return replace(rebuild(graph, rewrite, only=owners), inputs=[*graph.inputs, switches])


def _rounded_weights(node: Node) -> np.ndarray:
    weights = node[1].array
    channel = 0 if node.op == "Conv" or node.attr("transB") else weights.ndim - 1
    step = np.abs(weights).max(axis=tuple(set(range(weights.ndim)) - {channel}), keepdims=True) / 127 + 1e-30
    return np.asarray(np.round(weights / step) * step)
