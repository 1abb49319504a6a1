"""Applies --input, --output and --pin to the user's own proto, so that the reference needs nothing else of ours."""

import numpy as np
import onnx

from doctor.errors import UsageError, unknown_name
from doctor.formats.onnx_view import OnnxView
from doctor.hints import Hints
from doctor.proof.subject import pinned_array
from doctor_fixers.onnx.load import live_nodes
from doctor_fixers.onnx.protos import code_of


def cut(model: onnx.ModelProto, hints: Hints) -> onnx.ModelProto:
    """The same object when the hints ask for nothing but a choice among the model's own inputs and outputs."""
    graph = model.graph
    declared = {value.name: value for value in (*graph.input, *graph.output)}
    weights = {tensor.name for tensor in graph.initializer}
    names = [*declared, *(name for node in graph.node for name in node.output)]
    # Data for an input that has a default makes it a real input.
    defaults = [name for name in hints.data if name in weights and name in declared]
    inputs, outputs = (
        [resolve(name, names) for name in given] for given in ([*hints.inputs, *defaults], hints.outputs)
    )
    pins = {resolve(name, names): content for name, content in hints.pins.items()}
    own_inputs = [value.name for value in graph.input if value.name not in weights]
    if not pins and set(inputs) <= set(own_inputs) and set(outputs) <= {value.name for value in graph.output}:
        return model
    view = OnnxView(model, hints)

    def note(name: str) -> onnx.ValueInfoProto:
        port = view.port(name)
        if name in declared or not port.dtype:
            return declared.get(name, onnx.ValueInfoProto(name=name))
        return onnx.helper.make_tensor_value_info(name, code_of(np.dtype(port.dtype)), port.shape)

    outputs = outputs or [value.name for value in graph.output]
    nodes = [graph.node[index] for index in live_nodes(graph.node, outputs, [*inputs, *pins])]
    piece = onnx.GraphProto(
        name=graph.name, node=nodes, output=map(note, outputs), sparse_initializer=graph.sparse_initializer
    )
    for node in piece.node:
        node.output[:] = [f"{name}__cut" if name in inputs or name in pins else name for name in node.output]
    needed = live_nodes([*nodes, *(onnx.NodeProto(output=[name]) for name in own_inputs)], outputs, [*inputs, *pins])
    kept = [own_inputs[index - len(nodes)] for index in needed if index >= len(nodes)]
    piece.input.extend(note(name) for name in dict.fromkeys(inputs + kept) if name not in pins)
    if untyped := [value.name for value in piece.input if not value.HasField("type")]:
        raise UsageError(f"the model cannot be cut at `{untyped[0]}`, because that tensor's type cannot be inferred")
    piece.initializer.extend(tensor for tensor in graph.initializer if tensor.name not in (*inputs, *pins))
    for name, content in pins.items():
        piece.initializer.append(onnx.numpy_helper.from_array(pinned_array(name, content, view.port(name)), name))
    result = onnx.ModelProto()
    result.CopyFrom(model)
    result.graph.CopyFrom(piece)
    result.ir_version = max(model.ir_version, 4)
    return result


def resolve(name: str, names: list[str]) -> str:
    if found := next((option for option in (name, f"{name}:0") if option in names), None):
        return found
    raise unknown_name("tensor", name, names)
