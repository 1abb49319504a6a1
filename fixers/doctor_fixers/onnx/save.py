"""Writes a Graph as an ONNX file at any opset. Weights are streamed, never copied."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from doctor import limits
from doctor.formats import wire
from doctor.proof.goal import Goal
from doctor_fixers.onnx.control import captured
from doctor_fixers.onnx.graph import NEWEST, Decline, Graph, Node, Value
from doctor_fixers.onnx.header import restore_header
from doctor_fixers.onnx.opsets import downgrade
from doctor_fixers.onnx.protos import code_of, node_proto, type_proto

# Field numbers of onnx.proto.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_STREAMED_BYTES = 4096
_PAGE = 4096


def output_names(graph: Graph) -> list[str]:
    return list(graph.names) or [f"probe_{index}" for index in range(len(graph.outputs))]


class Names:
    """Unique names that stay as close to the user's as they can."""

    def __init__(self, taken: Any = ()) -> None:
        self._taken = set(taken)
        self._counter = itertools.count(1)

    def fresh(self, wish: str) -> str:
        name = wish
        while not name or name in self._taken:
            name = f"{wish}__{next(self._counter)}"
        self._taken.add(name)
        return name


class _Writer:
    def __init__(self, graph: Graph, opset: int) -> None:
        self.opset = opset
        self.tensors = Names([*(value.name for value in graph.inputs), *output_names(graph)])
        self.nodes = Names()
        self.constants: dict[Value, str] = {}
        self.domains: set[str] = set()

    def graph(self, graph: Graph, bound: Mapping[Value, str], formals: int, outputs: list[str]) -> onnx.GraphProto:
        names, copies = dict(bound), []
        proto = onnx.GraphProto(name=self.nodes.fresh("graph"))
        for value, name in zip(graph.outputs, outputs, strict=True):
            if value.node and value not in names:
                names[value] = name
            elif names.get(value) != name:
                copies.append((value, name))
        for node in graph.nodes:
            proto.node.append(self._node(node, names))
        for value, name in copies:
            proto.node.append(node_proto("Identity", [self._name(value, names)], [name], {}, self.nodes.fresh(name)))
        proto.input.extend(_note(value, names[value]) for value in graph.inputs[:formals])
        proto.output.extend(map(_note, graph.outputs, outputs, strict=False))
        return proto

    def _name(self, value: Value | None, names: dict[Value, str]) -> str:
        if value is None:
            return ""
        table = names if value.const is None else self.constants
        if value not in table:
            table[value] = self.tensors.fresh(value.name or (value.node.origin if value.node else "constant"))
        return table[value]

    def _node(self, node: Node, names: dict[Value, str]) -> onnx.NodeProto:
        op, inputs, attrs = downgrade(node, self.opset)
        self.domains.add(op.rpartition(":")[0])
        outer = [self._name(value, names) for value in captured(node)]
        for key, body in node.bodies.items():
            formals = len(body.inputs) - node.captures
            inner = [self.tensors.fresh("carried") for _ in range(formals)]
            results = [self.tensors.fresh("result") for _ in body.outputs]
            attrs[key] = self.graph(body, dict(zip(body.inputs, inner + outer, strict=True)), formals, results)
        operands, results = ([self._name(value, names) for value in values] for values in (inputs, node.outputs))
        return node_proto(op, operands, results, attrs, self.nodes.fresh(node.origin))


def _note(value: Value, name: str) -> onnx.ValueInfoProto:
    note = onnx.ValueInfoProto(name=name)
    if (kind := type_proto(value)).ByteSize():
        note.type.CopyFrom(kind)
    declared = value.declared.tensor_type.shape.dim if value.declared else ()
    for dim, original in zip(note.type.tensor_type.shape.dim, declared, strict=False):
        if not dim.HasField("dim_value") and original.dim_param:
            dim.dim_param = original.dim_param
    return note


def save(graph: Graph, path: Path, opset: int, goal: Goal | None = None) -> None:
    """Past protobuf's size limit, the weights go to a second file beside `path`."""
    goal = goal or Goal()
    writer = _Writer(graph, opset)
    body = writer.graph(graph, {value: value.name for value in graph.inputs}, len(graph.inputs), output_names(graph))
    imports = [onnx.helper.make_opsetid("", opset)]
    model = onnx.ModelProto(
        ir_version=max(4, onnx.helper.find_min_ir_version_for(imports)), producer_name="model-doctor"
    )
    model.opset_import.extend(imports)
    for domain in sorted(writer.domains - {""}):
        model.opset_import.add(domain=domain, version=graph.opsets.get(domain, 1))
    if graph.header:
        restore_header(graph.header, model, body)
    streamed = {}
    for value, name in writer.constants.items():
        if value.array.nbytes >= _STREAMED_BYTES and value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1:
            streamed[name] = value.array
        else:
            body.initializer.append(onnx.numpy_helper.from_array(value.array, name))
    if sum(array.nbytes for array in streamed.values()) > (0 if goal.zipped else limits.MAX_PROTOBUF_BYTES):
        body.initializer.extend(_write_external(streamed, path.with_name(goal.data_file)))
        streamed = {}
    parts: list[Any] = [body.SerializeToString()]
    for name, array in streamed.items():
        head = _tensor(name, array).SerializeToString() + wire.header(_RAW_DATA, array.nbytes)
        parts += [wire.header(_INITIALIZER, len(head) + array.nbytes) + head, array]
    length = sum(len(part) if isinstance(part, bytes) else part.nbytes for part in parts)
    with path.open("wb") as file:
        for part in (model.SerializeToString() + wire.header(_GRAPH, length), *parts):
            file.write(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)


def _tensor(name: str, array: np.ndarray) -> onnx.TensorProto:
    return onnx.TensorProto(name=name, dims=array.shape, data_type=code_of(array.dtype))


def _write_external(arrays: Mapping[str, np.ndarray], path: Path) -> list[onnx.TensorProto]:
    tensors = []
    with path.open("wb") as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % _PAGE))
            tensor = _tensor(name, array)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, content in {"location": path.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(content))
            file.write(np.ascontiguousarray(array).data)
            tensors.append(tensor)
    return tensors


def objection(node: Node, opset: int) -> str | None:
    """Why the node, or one in its bodies, cannot be written at this opset."""
    try:
        for inner in (node, *(inner for body in node.bodies.values() for inner in body.all_nodes())):
            downgrade(inner, opset)
    except Decline as reason:
        return str(reason)
    return None


def lowest_opset(graph: Graph, at_least: int) -> int:
    for node in {node.signature: node for node in graph.nodes}.values():
        at_least = next((opset for opset in range(at_least, NEWEST + 1) if not objection(node, opset)), at_least)
    return at_least
