"""Opens the function calls of a SavedModel, so that a tensor inside one can be named as `call/node`."""

from collections.abc import Iterable, Mapping
from typing import Any

from doctor import limits
from doctor.formats.graphdef.graph import GraphIndex, attr, data_inputs, node_of
from doctor.formats.tensorflow_protos import GraphDef

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def with_calls_opened(meta_graph: Any, names: Iterable[str], outputs: Iterable[str]) -> Any:
    """The graph as it is if it has these names. Otherwise a copy, with the calls that `outputs` need written out."""
    proto, outputs = meta_graph.graph_def, list(outputs)
    if GraphIndex(proto).nodes.keys() >= set(map(node_of, names)):
        return proto
    definitions = {definition.name: definition for definition in meta_graph.meta_info_def.stripped_op_list.op}
    opened = GraphDef()
    opened.CopyFrom(proto)
    for _ in range(limits.MAX_NESTING):
        graph = GraphIndex(opened)
        calls = [node for node in graph.upstream(outputs) if node.op in _CALLS]
        if not calls or len(opened.node) > limits.MAX_NODES:
            break
        for call in calls:
            _open(opened, call, graph.functions[attr(call, "f").func.name], definitions)
    return opened


def _open(proto: Any, call: Any, function: Any, definitions: Mapping[str, Any]) -> None:
    """The call becomes an IdentityN of the function's results."""
    arguments = dict(zip((formal.name for formal in function.signature.input_arg), data_inputs(call), strict=True))
    inner = {node.name: node for node in function.node_def}

    def outside(reference: str) -> str:
        name = node_of(reference)
        if reference.startswith("^"):
            return f"^{node_of(arguments[name])}" if name in arguments else f"^{call.name}/{name}"
        if name in arguments:
            return arguments[name].removesuffix(":0")
        _, result, index = reference.split(":")
        port = _first_port(inner[name], definitions.get(inner[name].op), result) + int(index)
        return f"{call.name}/{name}:{port}".removesuffix(":0")

    for node in function.node_def:
        copy = proto.node.add(name=f"{call.name}/{node.name}", op=node.op, attr=node.attr)
        copy.input.extend(map(outside, node.input))
    results = [outside(function.ret[formal.name]) for formal in function.signature.output_arg]
    call.input[:] = [*results, *(outside(f"^{name}") for name in function.control_ret.values())]
    call.op = "IdentityN"
    call.attr["T"].CopyFrom(call.attr["Tout"])
    for key in set(call.attr) - {"T"}:
        del call.attr[key]


def _first_port(node: Any, definition: Any, result: str) -> int:
    """Inside a function, a node's results go by name, and each may be a list."""
    port = 0
    for formal in definition.output_arg if definition else ():
        if formal.name == result:
            break
        if formal.number_attr:
            port += attr(node, formal.number_attr).i
        else:
            port += len(attr(node, formal.type_list_attr).list.type) if formal.type_list_attr else 1
    return port
