"""A Flex operator is one of TensorFlow's nodes, so it is converted as a TensorFlow graph of that node would be."""

from doctor.errors import RuntimeFailure, Unrepairable
from doctor.formats.tensorflow_protos import GraphDef, NodeDef
from doctor.ports import Port
from doctor.runtimes.session import Session
from doctor_fixers.onnx.build import inline, remake
from doctor_fixers.onnx.graph import Decline, Value
from doctor_fixers.sources.tensorflow.convert.to_onnx import convert_graph
from doctor_fixers.sources.tensorflow.frozen.edit import add_node, become_const, become_placeholder


def translate_node(session: Session, serialised: bytes, operands: list[Value], count: int) -> list[Value]:
    graph, node = GraphDef(), NodeDef.FromString(serialised)
    node.name = "node"
    node.input[:] = [f"operand_{position}" for position in range(len(operands))]
    fed = {}
    for name, value in zip(node.input, operands, strict=True):
        if value.dtype.kind == "O":
            raise Decline("it works on strings")
        if value.const is None:
            become_placeholder(add_node(graph, name), Port(name, value.dtype.name, value.shape))
            fed[f"{name}:0"] = value
        else:
            become_const(add_node(graph, name), value.const)
    graph.node.append(node)
    try:
        converted = convert_graph(session, graph, list(fed), [f"node:{port}" for port in range(count)])
    except (RuntimeFailure, Unrepairable) as failure:
        raise Decline(str(failure)) from failure
    # The nodes and their results take their names from the TFLite file.
    for inner in converted.nodes:
        inner.origin = ""
        for value in inner.outputs:
            value.name = ""
    return inline(converted, [fed[value.name] for value in converted.inputs], remake)
