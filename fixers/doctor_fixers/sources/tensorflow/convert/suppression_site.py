"""A detector's suppression stage: what it computes, and how it is put back after the rest is converted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from doctor.ports import Port
from doctor_fixers.onnx.build import op, origin, rebuild
from doctor_fixers.onnx.graph import Graph, Value, constant
from doctor_fixers.onnx.shaping import exact_cast, reshape
from doctor_fixers.onnx.suppression import DEAD, clipped, corners, has_area, pick, suppress
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become_placeholder, drop_control_inputs, rewire
from doctor_fixers.sources.tensorflow.frozen.interface import Network

# Boxes outside the window are dropped "before" or "after" suppression, or they are "only" clipped.
Clipping = Literal["before", "after", "only", "never"]


@dataclass(frozen=True)
class SuppressionSite:
    """`inputs` and `outputs` map roles to tensors. A role that is not named below is a field that goes with each box.

    Inputs: boxes, scores, and optionally the window and the number of valid boxes.
    Outputs: boxes, scores, classes, count, and every score of each box.
    When `reframed`, the boxes are given as shares of the window.
    """

    name: str
    inputs: Mapping[str, Port]
    per_class: int
    total: int
    overlap: float
    threshold: float
    clipping: Clipping = "never"
    reframed: bool = False
    outputs: Sequence[tuple[str, Port]] = ()

    @property
    def classes(self) -> int:
        return (self.inputs["scores"].shape or ())[2] or 0

    def compute(self, given: Mapping[str, Value]) -> dict[str, Value]:
        boxes, scores = self._shaped(given, "boxes"), self._shaped(given, "scores")
        window = reshape(given.get("window") or constant([0, 0, 1, 1], np.float32), [-1, 4])
        if valid := given.get("valid"):
            numbers = op.Range(0, op.Gather(op.Shape(scores), 1), 1)
            is_valid = op.Less(reshape(exact_cast(numbers, valid.dtype), [1, -1, 1]), reshape(valid, [-1, 1, 1]))
            scores = op.Where(is_valid, scores, DEAD)
        if self.clipping == "before":
            boxes = clipped(boxes, window)
            scores = op.Where(has_area(boxes), scores, DEAD)
        settings = self.per_class, self.total, self.overlap, self.threshold
        numbers, classes, best, real = suppress(boxes, scores, window if self.clipping == "after" else None, *settings)
        kinds = boxes.dim(2)
        picked = pick(op.Reshape(boxes, [0, -1, 4]), numbers * kinds + classes if kinds > 1 else numbers)
        picked = reshape(picked, [-1, self.total, 4])
        if self.clipping in ("after", "only"):
            picked = clipped(picked, window)
        if self.reframed:
            low, high = (op.Concat(end, end, axis=2) for end in corners(reshape(window, [-1, 1, 4])))
            picked = (picked - low) / (high - low)
        rows = {}
        for role in sorted(given.keys() - {"boxes", "window", "valid"}):
            sizes = [size or 0 for size in (self.inputs[role].shape or ())[2:]]
            kept = pick(self._shaped(given, role), numbers) * reshape(real, [-1, 1])
            rows["every score" if role == "scores" else role] = reshape(kept, [-1, self.total, *sizes])
        rows["boxes"] = picked * op.Unsqueeze(real, [2])
        return rows | {"scores": best, "classes": classes, "count": op.ReduceSum(real, [1], keepdims=0)}

    def _shaped(self, given: Mapping[str, Value], role: str) -> Value:
        """The last sizes never change, though the converter may not know them."""
        last = (self.inputs[role].shape or ())[2:]
        return given[role] if (given[role].shape or ())[2:] == last else op.Reshape(given[role], [0, -1, *last])


def cut_out(network: Network, sites: Sequence[SuppressionSite]) -> Network:
    """The graph with each stage's inputs as outputs, and its outputs as inputs."""
    network = network.pruned()
    drop_control_inputs(network.proto)
    holes = {port.name: port for site in sites for _, port in site.outputs}
    fed = {name: f"{become_placeholder(add_node(network.proto, _hole(name)), holes[name]).name}:0" for name in holes}
    rewire(network.proto, fed)
    outputs = network.outputs | {_edge(port): port.name for site in sites for port in site.inputs.values()}
    inputs = network.inputs | {_edge(holes[name]): hole for name, hole in fed.items()}
    return Network(network.proto, inputs, {key: fed.get(name, name) for key, name in outputs.items()}).pruned()


def put_back(graph: Graph, sites: Sequence[SuppressionSite]) -> Graph:
    """Close the holes that `cut_out` left, in the converted graph."""
    for site in sites:
        results = dict(zip(graph.names, graph.outputs, strict=True))
        with origin(site.name):
            computed = site.compute({role: results[_edge(port)] for role, port in site.inputs.items()})
            filled = {_edge(port): exact_cast(computed[role], port.dtype) for role, port in site.outputs}
        inputs = [value for value in graph.inputs if value.name not in filled]
        graph = replace(rebuild(graph, inputs=[filled.get(value.name, value) for value in graph.inputs]), inputs=inputs)
    edges = {_edge(port) for site in sites for port in site.inputs.values()}
    kept = {name: value for name, value in zip(graph.names, graph.outputs, strict=True) if name not in edges}
    return replace(graph, outputs=list(kept.values()), names=list(kept))


def _hole(name: str) -> str:
    return f"{name.replace(':', '_')}_suppressed"


def _edge(port: Port) -> str:
    return f"suppression at {port.name}"
