"""Lists of boxes that grow in a loop, or are empty in one branch, which converters lack or take for always empty."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, attr, const_array, data_inputs, dims_of, node_of
from doctor.ports import Port
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const, become_placeholder, rewire
from doctor_fixers.sources.tensorflow.frozen.interface import Network


def _of_any_length(proto: Any, name: str, empty: np.ndarray) -> str:
    """An empty tensor whose length shape inference does not know."""
    default = become_const(add_node(proto, f"{name}/empty"), empty)
    opened = become_placeholder(
        add_node(proto, f"{name}/any_length"), Port("", empty.dtype.name, (None, *empty.shape[1:]))
    )
    opened.op = "PlaceholderWithDefault"
    opened.input.append(default.name)
    return str(opened.name)


def accumulate_in_loop(network: Network) -> Iterator[Step]:
    """For a TensorArray that is appended to and then concatenated: its flow becomes the rows written so far."""
    graph, done = GraphIndex(network.proto), []
    for concat in [node for node in network.proto.node if node.op == "TensorArrayConcatV3"]:
        array, row = graph.nodes[node_of(concat.input[0])], dims_of(attr(concat, "element_shape_except0").shape)
        entries = [reader for reader in graph.readers[array.name] if reader.op == "Enter"]
        users = [user for entry in entries for user in graph.readers.get(entry.name, ()) if "TensorArray" in user.op]
        is_appended = [user.op for user in users] == ["TensorArrayWriteV3"] and graph.dtype(concat.name) == "float32"
        if row is None or None in row or not is_appended:
            continue
        _, index, value, flow = data_inputs(users[0])
        axis = become_const(add_node(network.proto, f"{array.name}/axis"), np.array(0, np.int32))
        axis.input.append(f"^{node_of(index)}")
        become(users[0], "ConcatV2", [flow, value, axis.name], T="float32", Tidx="int32").attr["N"].i = 2
        become(concat, "Identity", concat.input[1:2], T="float32")
        start = _of_any_length(network.proto, array.name, np.zeros([0, *filter(None, row)], np.float32))
        rewire(network.proto, {f"{array.name}:1": start})
        done.append(array.name)
    if done:
        yield Step("accumulate-in-loop", "let loops concatenate their results as they go", tuple(done))


def open_empty_branches(network: Network) -> Iterator[Step]:
    """tf2onnx gives both sides of a Merge the shape of the side that it knows."""
    graph, done = GraphIndex(network.proto), []
    for source in [
        graph.nodes[node_of(name)] for node in network.proto.node if node.op == "Merge" for name in data_inputs(node)
    ]:
        if source.op == "Const" and (empty := const_array(source)) is not None and empty.shape[:1] == (0,):
            opened = _of_any_length(network.proto, source.name, empty)
            become(source, "Identity", [opened, *source.input], T=empty.dtype.name)
            done.append(source.name)
    if done:
        yield Step("open-empty-branches", "kept an empty branch from fixing the length of the other", tuple(done))
