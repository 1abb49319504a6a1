"""The edits that TensorFlow fixers are made of. Each fixer works on a pruned copy of the user's graph."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from doctor.formats.graphdef.graph import GraphIndex, node_of, tensor
from doctor.formats.tensorflow_protos import DTYPE_CODES, GraphDef, NodeDef
from doctor.ports import Port


def pruned(proto: Any, outputs: Iterable[str], keep: Iterable[str] = ()) -> Any:
    """A sorted copy with only what the outputs need. The tensors in `keep` stay, and come first."""
    graph = GraphIndex(proto)
    nodes = graph.upstream([*keep, *outputs])
    copy = GraphDef(node=nodes, versions=proto.versions)
    copy.library.function.extend(graph.functions_of(nodes).values())
    return copy


def every_node(proto: Any) -> list[Any]:
    return [*proto.node, *(node for function in proto.library.function for node in function.node_def)]


def become(node: Any, op: str, inputs: Iterable[str] = (), **attrs: Any) -> Any:
    """Turn a node into another under its own name. A text among `attrs` that names a dtype is a type."""
    inputs = list(inputs)
    node.op = op
    node.input[:] = [name.removesuffix(":0") for name in inputs]
    node.ClearField("attr")
    for key, content in attrs.items():
        if isinstance(content, str):
            node.attr[key].type = DTYPE_CODES[content]
        else:
            node.attr[key].CopyFrom(content)
    return node


def dtype_name(array: np.ndarray) -> str:
    return "str" if array.dtype.kind in "OSU" else array.dtype.name


def become_const(node: Any, array: np.ndarray) -> Any:
    proto = become(node, "Const", dtype=dtype_name(array)).attr["value"].tensor
    proto.dtype = DTYPE_CODES[dtype_name(array)]
    if dtype_name(array) == "str":
        proto.string_val.extend(item.encode() if isinstance(item, str) else item for item in array.flat)
    else:
        proto.tensor_content = array.tobytes()
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    return node


def become_placeholder(node: Any, port: Port) -> Any:
    shape = become(node, "Placeholder", dtype=port.dtype or "float32").attr["shape"].shape
    shape.unknown_rank = port.shape is None
    for size in port.shape or ():
        shape.dim.add(size=-1 if size is None else size)
    return node


def add_node(proto: Any, name: str) -> Any:
    proto.node.append(NodeDef(name=name))
    return proto.node[-1]


def rewire(proto: Any, replacements: Mapping[str, str]) -> None:
    """Make every reader of a tensor read another. Chains of replacements are followed."""
    for node in proto.node:
        for position, name in enumerate(node.input):
            if name[:1] != "^" and tensor(name) in replacements:
                for _ in replacements:
                    if tensor(name) not in replacements:
                        break
                    name = replacements[tensor(name)]
                node.input[position] = name.removesuffix(":0")


def drop_control_inputs(proto: Any, sources: set[str] | None = None) -> None:
    """Those from these nodes, or all of them."""
    for node in proto.node:
        if any(name[:1] == "^" for name in node.input):
            node.input[:] = [
                name for name in node.input if name[:1] != "^" or (sources is not None and node_of(name) not in sources)
            ]
