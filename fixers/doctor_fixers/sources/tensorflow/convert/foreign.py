"""Operators that TensorFlow lacks, declared from their nodes so that a converter can carry them over."""

from collections.abc import Container
from typing import Any

from doctor.formats.graphdef.graph import GraphIndex, attr, data_inputs, node_of, port_of
from doctor.formats.tensorflow_protos import DTYPES, registered_operators
from doctor.runtimes.session import Worker
from doctor_fixers.sources.tensorflow.frozen.interface import Network


def declare_foreign(network: Network, worker: Worker, only: Container[str] | None = None) -> None:
    """They get no kernel, so nothing can run them."""
    graph, known = GraphIndex(network.proto), registered_operators()
    foreign = {n.op: n for n in network.proto.node if n.op not in known and n.op not in graph.functions}
    for node in (node for node in foreign.values() if only is None or node.op in only):
        inputs = [_dtype(graph, name) for name in data_inputs(node)]
        read = [*network.outputs.values(), *(name for r in graph.readers.get(node.name, ()) for name in data_inputs(r))]
        count = 1 + max((port_of(name) for name in read if node_of(name) == node.name), default=0)
        outputs = [_dtype(graph, f"{node.name}:{port}") for port in range(max(count, len(_declared_types(node))))]
        worker.call("declare_operator", node=node.SerializeToString(), inputs=inputs, outputs=outputs)


def _declared_types(node: Any) -> Any:
    return attr(node, "_output_types").list.type


def _dtype(graph: GraphIndex, name: str) -> str:
    types = _declared_types(graph.nodes[node_of(name)])
    dtype = DTYPES.get(types[port_of(name)]) if port_of(name) < len(types) else graph.dtype(name)
    return "string" if dtype == "str" else dtype or "float32"
