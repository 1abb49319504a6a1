"""Integer inputs and outputs: the model's first and last conversions are left to the caller, at the caller's wish."""

import copy
from dataclasses import replace
from pathlib import Path

import onnx
from ai_edge_litert import schema_py_generated as schema

from doctor.errors import RuntimeFailure
from doctor.formats.tflite import TFLiteSource, operator_name, parse, quantization
from doctor.ports import Binding
from doctor.proof.candidate import Candidate
from doctor_fixers.backends.tflite.flatbuffer import save_model

_FLOAT_EDGE = "`{}` has to stay in float, so it cannot be an integer input or output"


def integer_onnx_edges(candidate: Candidate, path: Path) -> Candidate:
    model = onnx.load(path)
    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    notes = {value.name: value for value in (*graph.input, *graph.output)}

    def strip(port: Binding, op: str) -> Binding:
        if port.name is None or notes[port.name].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            return port
        nodes = [node for node in graph.node if port.name in (node.input if op == "QuantizeLinear" else node.output)]
        if len(nodes) != 1 or nodes[0].op_type != op:
            raise RuntimeFailure(_FLOAT_EDGE.format(port.source))
        scale, zero = (onnx.numpy_helper.to_array(stored[name]) for name in nodes[0].input[1:])
        nodes[0].CopyFrom(onnx.helper.make_node("Identity", nodes[0].input[:1], nodes[0].output, nodes[0].name))
        notes[port.name].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(zero.dtype)
        return replace(port, dtype=zero.dtype.name, quantization=(scale.item(), zero.item()))

    inputs = tuple(strip(port, "QuantizeLinear") for port in candidate.inputs)
    outputs = tuple(strip(port, "DequantizeLinear") for port in candidate.outputs)
    del graph.value_info[:]
    onnx.save(model, path)
    return replace(candidate, inputs=inputs, outputs=outputs)


def integer_tflite_edges(candidate: Candidate, path: Path, dtype: str) -> Candidate:
    """The conversion at each edge becomes a change of zero point, which costs next to nothing."""
    model = parse(path, path.read_bytes())
    graph = model.subgraphs[0]
    names = [operator_name(code) for code in model.operatorCodes]
    for index, is_input in [(index, True) for index in graph.inputs] + [(index, False) for index in graph.outputs]:
        edge = graph.tensors[index]
        operators = [op for op in graph.operators if index in (op.inputs if is_input else op.outputs)]
        if edge.type != schema.TensorType.FLOAT32:
            continue
        if (
            len(operators) != 1
            or names[operators[0].opcodeIndex] != ("QUANTIZE" if is_input else "DEQUANTIZE")
            or "QUANTIZE" not in names
        ):
            raise RuntimeFailure(_FLOAT_EDGE.format(edge.name.decode()))
        inner = graph.tensors[operators[0].outputs[0] if is_input else operators[0].inputs[0]]
        edge.type, edge.quantization = getattr(schema.TensorType, dtype.upper()), copy.copy(inner.quantization)
        edge.quantization.zeroPoint = inner.quantization.zeroPoint + (128 if dtype == "uint8" else 0)
        operators[0].opcodeIndex, operators[0].builtinOptionsType, operators[0].builtinOptions = (
            names.index("QUANTIZE"),
            0,
            None,
        )
    save_model(model, edited := path.with_suffix(".edited"))
    edited.replace(path)
    return with_quantised_bindings(candidate, TFLiteSource(path, "tflite", [], model), dtype)


def with_quantised_bindings(candidate: Candidate, source: TFLiteSource, dtype: str) -> Candidate:
    def bound(port: Binding, side: str) -> Binding:
        parameters = port.name and quantization(source.edges(side)[port.name])
        return replace(port, dtype=dtype, quantization=parameters) if parameters else port

    return replace(
        candidate,
        inputs=tuple(bound(p, "inputs") for p in candidate.inputs),
        outputs=tuple(bound(p, "outputs") for p in candidate.outputs),
    )
