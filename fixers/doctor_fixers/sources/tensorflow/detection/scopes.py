"""The parts of an Object Detection API export, which keep their scope names from one release to the next."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, data_inputs, node_of
from doctor.ports import Arrays
from doctor.runtimes.session import Worker
from doctor_fixers.sources.tensorflow.frozen.interface import Network


@dataclass(frozen=True)
class Scope:
    """Some nodes, with the tensors that enter and leave them."""

    name: str
    nodes: list[Any]
    inputs: list[str]
    outputs: list[str]

    @staticmethod
    def of(name: str, nodes: list[Any], graph: GraphIndex, fetched: Iterable[str]) -> Scope:
        inside = {node.name for node in nodes}
        read = (name for node in graph.nodes.values() if node.name not in inside for name in data_inputs(node))
        inputs = (name for node in nodes for name in data_inputs(node) if node_of(name) not in inside)
        outputs = (n for n in (*read, *fetched) if node_of(n) in inside and graph.nodes[node_of(n)].op != "Const")
        return Scope(name, nodes, list(dict.fromkeys(inputs)), list(dict.fromkeys(outputs)))


def scopes(network: Network, pattern: str) -> list[Scope]:
    """Those whose last part matches, each after those that it reads from."""
    graph, found = GraphIndex(network.proto), dict[str, list[Any]]()
    matcher = re.compile(rf"((?:.*/)?(?:{pattern})(?:_\d+)?)/")
    for node in graph.nodes.values():
        if match := matcher.match(node.name):
            found.setdefault(match[1], []).append(node)
    return in_order([Scope.of(name, nodes, graph, network.outputs.values()) for name, nodes in found.items()], graph)


def in_order(found: list[Scope], graph: GraphIndex) -> list[Scope]:
    return sorted(found, key=lambda scope: len(graph.upstream(scope.outputs)))


class Tracer:
    """Gives the values inside a graph for one input, and lets any of them be replaced."""

    def __init__(self, network: Network, feed: Arrays, worker: Worker) -> None:
        self._fed = {name: feed[key] for key, name in network.inputs.items()}
        self._worker = worker
        worker.call("open_graph", key="inner", graph=network.proto.SerializeToString(), variables={})

    def __call__(self, names: Iterable[str], replaced: Arrays | None = None) -> Arrays:
        names = list(names)
        [values] = self._worker.call("evaluate", key="inner", feeds=[self._fed | (replaced or {})], outputs=names)
        return {name: np.asarray(value) for name, value in zip(names, values, strict=True)}
