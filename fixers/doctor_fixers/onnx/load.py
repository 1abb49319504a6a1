"""Turns an ONNX file into a Graph, and repairs what is wrong with the file on the way."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx

from doctor import limits
from doctor.errors import Unrepairable, internal
from doctor.formats.onnx import label
from doctor.formats.onnx_operators import training_switch, uses_batch_statistics
from doctor.formats.onnx_view import standard
from doctor.proof.candidate import Step
from doctor_fixers.onnx.build import make, origin
from doctor_fixers.onnx.graph import NEWEST, Decline, Graph, Value, constant, schema_of
from doctor_fixers.onnx.header import header_of
from doctor_fixers.onnx.infer import fault_of
from doctor_fixers.onnx.opsets import batched_scan, upgrade
from doctor_fixers.onnx.protos import value_of
from doctor_fixers.onnx.types import agreeing_types

Scope = MutableMapping[str, Value]
TRAINING_FIXER = "inference-mode"
_REPAIRS = {
    "sort-nodes": "put the nodes in the order of execution",
    "repair-types": "cast operands to types that their operators take",
    TRAINING_FIXER: "switched dropout and batch normalisation to inference",
}
_CONSTANT_TYPES = {"value_int": np.int64, "value_ints": np.int64, "value_float": np.float32, "value_floats": np.float32}
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


class Loader:
    def __init__(
        self,
        opsets: Mapping[str, int],
        array: Callable[[onnx.TensorProto], np.ndarray] = onnx.numpy_helper.to_array,
        functions: Sequence[onnx.FunctionProto] = (),
    ) -> None:
        self._opsets = opsets
        self._array = array
        self._functions = {(standard(f.domain), f.name, f.overload): f for f in functions}
        self._repaired: dict[str, list[str]] = {}
        self._hints: dict[str, onnx.TypeProto] = {}
        self._depth = 0

    @property
    def steps(self) -> list[Step]:
        return [Step(fixer, _REPAIRS[fixer], tuple(nodes)) for fixer, nodes in self._repaired.items()]

    def graph(self, model: onnx.ModelProto) -> Graph:
        weights = {tensor.name for tensor in model.graph.initializer}
        inputs = [_input(value) for value in model.graph.input if value.name not in weights]
        outputs = self._run(model.graph, {value.name: value for value in inputs}, {})
        return Graph(inputs, outputs, [value.name for value in model.graph.output], self._opsets, header_of(model))

    def call(
        self, function: onnx.FunctionProto, inputs: Sequence[Value | None], attrs: Mapping[str, Any], count: int
    ) -> list[Value]:
        """The function's first `count` outputs."""
        scope = {name: value for name, value in zip(function.input, inputs, strict=False) if value}
        absent = set(function.input) - set(scope)
        defaults = {attribute.name: self._attribute(attribute) for attribute in function.attribute_proto}
        body = onnx.GraphProto(node=function.node, output=[{"name": name} for name in function.output[:count]])
        for node in body.node:
            node.input[:] = ["" if name in absent else name for name in node.input]
        outer, self._opsets = self._opsets, {standard(entry.domain): entry.version for entry in function.opset_import}
        try:
            return self._run(body, scope, defaults | dict(attrs))
        finally:
            self._opsets = outer

    def _run(self, graph: onnx.GraphProto, scope: Scope, references: Mapping[str, Any]) -> list[Value]:
        if self._depth > limits.MAX_NESTING:
            raise Unrepairable(f"functions and subgraphs nest deeper than the limit of {limits.MAX_NESTING}")
        self._depth += 1
        self._hints |= {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for tensor in graph.initializer:
            scope[tensor.name] = constant(self._array(tensor), name=tensor.name)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = constant(self._dense(sparse))
        used = {value.name for value in graph.output} | {name for node in graph.node for name in _reads(node)}
        for node in self._ordered(graph, scope):
            with origin(label(node)):
                try:
                    results = self._node(node, scope, references, used)
                except (Decline, LookupError, TypeError, ValueError) as error:
                    raise Unrepairable(self._blame(node, scope, error), label(node)) from error
            for name, value in zip(node.output, results, strict=False):
                scope[name] = value
                value.name = value.name or name
        self._depth -= 1
        if lost := [value.name for value in graph.output if value.name not in scope]:
            raise Unrepairable(f"nothing produces the output `{lost[0]}`", lost[0])
        return [scope[value.name] for value in graph.output]

    def _blame(self, node: onnx.NodeProto, scope: Scope, error: Exception) -> str:
        operands = {name: scope[name] for name in node.input if name}
        if fault := fault_of(node, operands, self._opsets):
            return f"this {node.op_type} node is malformed: {fault}"
        return f"this {node.op_type} node cannot be read: {error}" if isinstance(error, Decline) else internal(error)

    def _ordered(self, graph: onnx.GraphProto, scope: Scope) -> Iterator[onnx.NodeProto]:
        """The nodes that the outputs need, in file order as far as that works."""
        nodes = list(graph.node)
        needed = live_nodes(nodes, [value.name for value in graph.output])
        waiting: dict[str, list[onnx.NodeProto]] = {}
        for index in needed:
            ready = [nodes[index]]
            while ready:
                node = ready.pop()
                if missing := next((name for name in _reads(node) if name not in scope), None):
                    waiting.setdefault(missing, []).append(node)
                    self._repaired.setdefault("sort-nodes", [])
                    continue
                yield node
                ready += [user for name in node.output for user in waiting.pop(name, [])]
        produced = {name for node in nodes for name in node.output}
        for name, users in sorted(waiting.items(), key=lambda entry: entry[0] in produced):
            reason = "which is part of a cycle" if name in produced else "which nothing produces"
            raise Unrepairable(f"it reads `{name}`, {reason}", label(users[0]), "export the model again")

    def _node(self, node: onnx.NodeProto, scope: Scope, references: Mapping[str, Any], used: set[str]) -> list[Value]:
        domain = standard(node.domain)
        name = f"{domain}:{node.op_type}" if domain else node.op_type
        inputs = [scope[key] if key else None for key in node.input]
        graphs = {a.name: a.g for a in node.attribute if a.HasField("g")}
        attrs = {
            a.name: references.get(a.ref_attr_name) if a.ref_attr_name else self._attribute(a)
            for a in node.attribute
            if a.name not in graphs
        }
        attrs = {key: content for key, content in attrs.items() if content is not None}
        if function := self._functions.get((domain, node.op_type, node.overload)):
            return self.call(function, inputs, attrs, len(node.output))
        if name == "Constant":
            [(key, content)] = attrs.items()
            return [constant(content, _CONSTANT_TYPES.get(key, object if "string" in key else None))]
        outputs = [value_of(self._hints.get(key, onnx.TypeProto())) for key in node.output]
        if graphs:
            return self._control(node, inputs, attrs, outputs, scope, references)
        if (schema := schema_of(name)) and len(schema.outputs) >= len(outputs):
            while (
                len(outputs) > 1
                and node.output[len(outputs) - 1] not in used
                and schema.outputs[len(outputs) - 1].option == _OPTIONAL
            ):
                outputs.pop()
        if name == "Dropout":
            return self._dropout(node, scope, len(outputs))
        if uses_batch_statistics(node):
            self._repaired.setdefault(TRAINING_FIXER, []).append(label(node))
            outputs = outputs[:1]
        if name == "BatchNormalization":
            attrs.pop("training_mode", None)
        if (typed := agreeing_types(name, inputs)) != inputs:
            self._repaired.setdefault("repair-types", []).append(label(node))
        return upgrade(name, typed, attrs, outputs, self._opsets.get(domain, 1))

    def _dropout(self, node: onnx.NodeProto, scope: Scope, count: int) -> list[Value]:
        if switch := training_switch(node):
            setting = scope[switch].const
            if setting is None or setting.any():
                self._repaired.setdefault(TRAINING_FIXER, []).append(label(node))
        kept = scope[node.input[0]]
        if count == 1:
            return [kept]
        return [kept, *make("ConstantOfShape", make("Shape", [kept]), {"value": np.ones(1, bool)})]

    def _control(
        self,
        node: onnx.NodeProto,
        inputs: list[Value | None],
        attrs: dict[str, Any],
        outputs: list[Value],
        scope: Scope,
        references: Mapping[str, Any],
    ) -> list[Value]:
        graphs = {a.name: a.g for a in node.attribute if a.HasField("g")}
        if node.op_type == "If" and inputs[0] and inputs[0].const is not None:
            branch = graphs["then_branch" if inputs[0].const.all() else "else_branch"]
            return self._run(branch, ChainMap({}, scope), references)
        outer = [name for name in dict.fromkeys(_captures(node)) if scope[name].const is None]
        for key, graph in graphs.items():
            formals = [value_of(value.type, value.name) for value in graph.input]
            # Declared shapes may be stale. `make` works them out from the operands.
            formals = [Value(value.dtype, None, value.name, value.declared) for value in formals]
            inner = [Value(scope[name].dtype, scope[name].shape, name, scope[name].declared) for name in outer]
            local = {value.name: value for value in (*inner, *formals)}
            if node.op_type == "Loop" and value_of(graph.input[0].type).shape == (1,):
                # ONNX Runtime gives the body its round number in the shape that the body declares.
                local[formals[0].name] = make("Reshape", [formals[0], [1]])[0]
            attrs[key] = Graph(formals + inner, self._run(graph, ChainMap(local, scope), references))
        if node.op_type == "Scan" and self._opsets.get("", NEWEST) < 9:
            return batched_scan(inputs, attrs, [scope[name] for name in outer], outputs)
        inputs += [None] * (2 - len(inputs)) if node.op_type == "Loop" else []
        return make(node.op_type, [*inputs, *(scope[name] for name in outer)], attrs, outputs, captures=len(outer))

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        content = onnx.helper.get_attribute_value(attribute)
        if isinstance(content, onnx.TensorProto):
            return self._array(content)
        if isinstance(content, onnx.SparseTensorProto):
            return self._dense(content)
        if attribute.type == onnx.AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in content]
        return content.decode(errors="replace") if isinstance(content, bytes) else content

    def _dense(self, sparse: onnx.SparseTensorProto) -> np.ndarray:
        values, indices = self._array(sparse.values), self._array(sparse.indices)
        dense = np.zeros(sparse.dims, values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense


def _input(proto: onnx.ValueInfoProto) -> Value:
    value = value_of(proto.type, proto.name)
    value.declared = proto.type
    value.shape = value.shape and tuple(size or None for size in value.shape)
    return value


def _captures(node: onnx.NodeProto) -> Iterator[str]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            graph = attribute.g
            local = {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
            local |= {name for inner in graph.node for name in inner.output}
            read = [*(name for inner in graph.node for name in _reads(inner)), *(value.name for value in graph.output)]
            yield from (name for name in read if name not in local)


def _reads(node: onnx.NodeProto) -> list[str]:
    return [*filter(None, node.input), *_captures(node)]


def live_nodes(nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], given: Sequence[str] = ()) -> list[int]:
    """The positions of the nodes that compute `outputs` from `given`."""
    producers: dict[str, list[int]] = {}
    for index, node in enumerate(nodes):
        for name in node.output:
            producers.setdefault(name, []).append(index)
    live: set[int] = set()
    pending = list(outputs)
    while pending:
        name = pending.pop()
        for index in () if name in given else producers.pop(name, ()):
            if index not in live:
                live.add(index)
                pending += _reads(nodes[index])
    return sorted(live)


def load(
    model: onnx.ModelProto, array: Callable[[onnx.TensorProto], np.ndarray] = onnx.numpy_helper.to_array
) -> tuple[Graph, list[Step]]:
    opsets = {standard(entry.domain): entry.version for entry in model.opset_import}
    loader = Loader(opsets, array, model.functions)
    return loader.graph(model), loader.steps
