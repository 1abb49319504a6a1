"""TensorArrays that are only a way to index a tensor, and are read where tf2onnx does not look for them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, attr, data_inputs, node_of
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_CARRIERS = ("Enter", "Switch", "Identity")


def index_directly(network: Network) -> Iterator[Step]:
    """For an array that is unstacked once and read inside a branch: its flow becomes the tensor itself."""
    graph, done = GraphIndex(network.proto), []
    for fill in [node for node in network.proto.node if node.op == "TensorArrayScatterV3"]:
        carriers, readers = _following(graph, fill)
        is_unstacked = graph.nodes[node_of(fill.input[1])].op == "Range"
        if not is_unstacked or {node.op for node in readers} != {"TensorArrayReadV3"}:
            continue
        if not any(node.op == "Switch" for node in carriers):
            continue
        dtype = attr(fill, "T")
        for node in carriers:
            node.attr["T"].CopyFrom(dtype)
        for node in readers:
            _, index, flow = data_inputs(node)
            axis = become_const(add_node(network.proto, f"{node.name}/axis"), np.array(0, np.int32))
            axis.input.append(
                f"^{become(add_node(network.proto, f'{node.name}/at'), 'Identity', [index], T='int32').name}"
            )
            become(node, "GatherV2", [flow, index, axis.name], Tparams=dtype, Tindices="int32", Taxis="int32")
        done.append(node_of(fill.input[0]))
        fill.op, fill.input[:] = "Identity", fill.input[2:3]
    if done:
        yield Step("index-directly", "read TensorArrays in branches from the tensors that filled them", tuple(done))


def _following(graph: GraphIndex, start: Any) -> tuple[list[Any], list[Any]]:
    """The nodes that pass a value on, and those that read it."""
    carriers, readers, pending = list[Any](), list[Any](), [start]
    while pending:
        for node in graph.readers.get(pending.pop().name, ()):
            (carriers if node.op in _CARRIERS else readers).append(node)
            pending += [node] * (node.op in _CARRIERS)
    return carriers, readers
