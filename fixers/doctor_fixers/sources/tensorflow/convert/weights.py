"""Keeps large weights away from tf2onnx, which holds about ten copies of what it is given."""

from dataclasses import replace
from typing import Any

from doctor.formats.graphdef.graph import GraphIndex, const_array, tensor
from doctor.formats.tensorflow_protos import GraphDef, NodeDef
from doctor.ports import Arrays, Port
from doctor_fixers.sources.tensorflow.frozen.edit import become_placeholder
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_LEAST_BYTES = 2**17
# tf2onnx converts these alike whether or not their weights are constants. Its recurrent layers, for one, it does not.
_READERS = ("BatchMatMul", "BatchMatMulV2", "Conv2D", "Einsum", "Gather", "GatherV2", "MatMul")


def without_weights(network: Network) -> tuple[Network, Arrays]:
    """The graph with a placeholder for each large matrix or kernel, and their values by tensor name."""
    graph, light, weights = (
        GraphIndex(network.proto),
        GraphDef(versions=network.proto.versions, library=network.proto.library),
        {},
    )

    def is_only_multiplied(node: Any) -> bool:
        return tensor(node.name) not in network.ends and all(
            is_only_multiplied(reader) if reader.op == "Identity" else reader.op in _READERS
            for reader in graph.readers.get(node.name, ())
        )

    for node in network.proto.node:
        array = const_array(node) if node.op == "Const" and is_only_multiplied(node) else None
        if array is not None and array.dtype.kind == "f" and array.nbytes >= _LEAST_BYTES:
            weights[tensor(node.name)] = array
            light.node.append(become_placeholder(NodeDef(name=node.name), Port("", array.dtype.name, array.shape)))
        else:
            light.node.append(node)
    return replace(network, proto=light), weights
