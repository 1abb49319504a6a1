"""A TensorArray that a loop appends to and that is then concatenated, which no converter maps."""

from collections.abc import Iterator

import numpy as np

from doctor.candidate import Step
from doctor.graphdef.graph import Graph, attr, data_inputs, dims_of, node_of
from doctor.ports import Port
from doctor_fixers.tensorflow.edit import add_node, become, become_const, become_placeholder, rewire
from doctor_fixers.tensorflow.interface import Piece


def accumulate_in_loop(piece: Piece) -> Iterator[Step]:
    """The array's flow, a float that only orders the writes, becomes the rows written so far."""
    graph, done = Graph(piece.proto), []
    for concat in [node for node in piece.proto.node if node.op == "TensorArrayConcatV3"]:
        array, row = graph.nodes[node_of(concat.input[0])], dims_of(attr(concat, "element_shape_except0").shape)
        readers = [
            user
            for reader in graph.readers[array.name]
            for user in graph.readers.get(reader.name, ())
            if reader.op == "Enter"
        ]
        users = [user for user in readers if user.op.startswith("TensorArray")]
        if (
            row is None
            or None in row
            or graph.dtype(concat.name) != "float32"
            or [user.op for user in users] != ["TensorArrayWriteV3"]
        ):
            continue
        _, index, value, flow = data_inputs(users[0])
        empty = become_const(
            add_node(piece.proto, f"{array.name}/empty"), np.zeros([0, *filter(None, row)], np.float32)
        )
        axis = become_const(add_node(piece.proto, f"{array.name}/axis"), np.array(0, np.int32))
        axis.input.append(f"^{node_of(index)}")
        become(users[0], "ConcatV2", [flow, value, axis.name], T="float32", Tidx="int32").attr["N"].i = 2
        become(concat, "Identity", concat.input[1:2], T="float32")
        # TensorFlow gives a loop variable the shape of its first value, so that shape must leave the length open.
        start = become_placeholder(add_node(piece.proto, f"{array.name}/start"), Port("", "float32", (None, *row)))
        start.op = "PlaceholderWithDefault"
        start.input.append(empty.name)
        rewire(piece.proto, {f"{array.name}:1": start.name})
        done.append(array.name)
    if done:
        yield Step("accumulate-in-loop", "let loops concatenate their results as they go", tuple(done))
