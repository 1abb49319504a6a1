"""The sign bit of a float, as `keras.ops.signbit`, `argmax` and `argmin` read it: through Bitcast."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, attr, data_inputs, stored
from doctor.formats.tensorflow_protos import DTYPES
from doctor.proof.candidate import Step
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become, become_const
from doctor_fixers.sources.tensorflow.frozen.interface import Network

_SIGN = np.iinfo(np.int32).min


def read_signs_by_arithmetic(network: Network) -> Iterator[Step]:
    """The reciprocal tells the two zeros apart."""
    graph, done = GraphIndex(network.proto), []
    for node in list(network.proto.node):
        value = _float_under(graph, node.input[0]) if node.op == "Less" else None
        if value and _is(graph, node.input[1], 0):
            zero = become_const(add_node(network.proto, f"{node.name}/zero"), np.array(0, np.float32)).name
            one = become_const(add_node(network.proto, f"{node.name}/one"), np.array(1, np.float32)).name
            inverse = become(add_node(network.proto, f"{node.name}/inverse"), "RealDiv", [one, value], T="float32").name
            either = become(add_node(network.proto, f"{node.name}/either"), "AddV2", [value, inverse], T="float32").name
            become(node, "Less", [either, zero], T="float32")
            done.append(node.name)
    if done:
        yield Step("read-signs", "read the signs of floats by arithmetic, and not from their bits", tuple(done))


def _float_under(graph: GraphIndex, reference: str) -> str | None:
    node: Any = graph.producer(reference)
    if node.op == "BitwiseAnd" and _is(graph, node.input[1], _SIGN):
        node = graph.producer(node.input[0])
    types = [DTYPES.get(attr(node, key).type) for key in ("T", "type")]
    return data_inputs(node)[0] if node.op == "Bitcast" and types == ["float32", "int32"] else None


def _is(graph: GraphIndex, reference: str, number: int) -> bool:
    array = stored(graph, reference)
    return array is not None and array.shape == () and array.item() == number
