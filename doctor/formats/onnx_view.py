"""What rules see of an ONNX model: every node, with inferred types and which values are constant."""

from collections.abc import Iterator
from functools import cached_property

import onnx
import onnx.inliner

from doctor.formats.onnx import all_graphs, port_of
from doctor.hints import Hints
from doctor.ports import Port


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class OnnxView:
    def __init__(self, model: onnx.ModelProto, hints: Hints) -> None:
        self.original = model
        self.hints = hints
        self.opsets = {standard(entry.domain): entry.version for entry in model.opset_import}

    @cached_property
    def model(self) -> onnx.ModelProto:
        """Functions inlined and types inferred, as far as the file allows."""
        model = self.original
        try:
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
            return onnx.shape_inference.infer_shapes(model, data_prop=True)
        except onnx.shape_inference.InferenceError, onnx.checker.ValidationError, RuntimeError, ValueError:
            return model

    @cached_property
    def graphs(self) -> list[onnx.GraphProto]:
        return list(all_graphs(self.model.graph))

    @cached_property
    def nodes(self) -> list[onnx.NodeProto]:
        return [node for graph in self.graphs for node in graph.node]

    @cached_property
    def inputs(self) -> list[Port]:
        return [port_of(value) for value in self.model.graph.input if value.name not in self.tensors]

    @cached_property
    def tensors(self) -> dict[str, onnx.TensorProto]:
        return {name: tensor for graph in self.graphs for name, tensor in self.stored_tensors(graph).items()}

    @staticmethod
    def stored_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
        """Initializers, and the tensors of Constant nodes."""
        tensors = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and node.output and node.attribute and node.attribute[0].name == "value":
                tensors[node.output[0]] = node.attribute[0].t
        return tensors

    @cached_property
    def constants(self) -> set[str]:
        """Values that depend on no input."""
        return self._derived_from(("Constant",))

    @cached_property
    def constants_and_sizes(self) -> set[str]:
        """Values that depend on no input's content."""
        return self._derived_from(("Constant", "Shape", "Size"))

    def _derived_from(self, sources: tuple[str, ...]) -> set[str]:
        derived = {"", *self.tensors}
        for node in self.nodes:
            if node.op_type in sources or (
                node.input and derived.issuperset(node.input) and node.op_type not in ("If", "Loop", "Scan")
            ):
                derived.update(node.output)
        return derived

    @cached_property
    def _notes(self) -> dict[str, onnx.ValueInfoProto]:
        return {note.name: note for g in self.graphs for notes in (g.input, g.output, g.value_info) for note in notes}

    @cached_property
    def _ports(self) -> dict[str, Port]:
        return {}

    def port(self, name: str) -> Port:
        if name not in self._ports:
            if (tensor := self.tensors.get(name)) is not None:
                note = onnx.helper.make_tensor_value_info("", tensor.data_type, tensor.dims)
            else:
                note = self._notes.get(name, onnx.ValueInfoProto())
            self._ports[name] = port_of(note)
        return self._ports[name]

    def values(self, name: str) -> list[float] | None:
        """The values of a small constant."""
        tensor = self.tensors.get(name)
        if tensor is None or tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        try:
            return list(onnx.numpy_helper.to_array(tensor).ravel().tolist())
        except ValueError, TypeError, KeyError:
            return None

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema | None:
        """The node's definition at the model's opset."""
        key = node.op_type, node.domain
        if key not in self._schemas:
            domain = standard(node.domain)
            try:
                self._schemas[key] = onnx.defs.get_schema(node.op_type, self.opsets.get(domain, 1), domain)
            except onnx.defs.SchemaError, TypeError:
                self._schemas[key] = None
        return self._schemas[key]

    @cached_property
    def _schemas(self) -> dict[tuple[str, str], onnx.defs.OpSchema | None]:
        return {}

    @staticmethod
    def is_standard(node: onnx.NodeProto) -> bool:
        """Whether ONNX defines the operator at any opset."""
        return onnx.defs.has(node.op_type, standard(node.domain))

    def typed_operands(self, node: onnx.NodeProto) -> Iterator[tuple[onnx.defs.OpSchema.FormalParameter, str]]:
        """Each input of known type, as its formal parameter and ONNX's name for the type: `tensor(float)`."""
        formals = schema.inputs if (schema := self.schema(node)) else []
        for index, name in enumerate(node.input if formals else ()):
            formal = formals[min(index, len(formals) - 1)]
            if name and formal.is_homogeneous and (dtype := self.port(name).dtype):
                yield formal, type_string(dtype)


def type_string(dtype: str) -> str:
    renamed = {"float32": "float", "float64": "double", "str": "string"}
    return f"tensor({renamed.get(dtype, dtype).replace('_', '')})"
