"""Integer inputs and outputs: the model's first and last conversions are left to the caller, at the caller's wish."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import TFLiteSource, listed, operator_name, parse, quantization, text
from doctor.ports import Binding
from doctor.proof.candidate import Candidate
from doctor_fixers.backends.tflite.flatbuffer import save_model

# The lowest and highest value of each tensor, by its name.
Ranges = dict[str, tuple[float, float]]


def _step_and_zero(low: float, high: float, dtype: str) -> tuple[float, int]:
    step = (high - low) / 255 or 1
    return step, round(-low / step) + np.iinfo(dtype).min


def integer_onnx_edges(candidate: Candidate, path: Path, dtype: str, ranges: Ranges) -> Candidate:
    """An edge's own conversion is removed. One that is in float gets the opposite conversion."""
    model = onnx.load(path)
    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    notes = {value.name: value for value in (*graph.input, *graph.output)}

    def convert(port: Binding, is_input: bool) -> Binding:
        if port.name is None or notes[port.name].type.tensor_type.elem_type != onnx.TensorProto.FLOAT:
            return port
        notes[port.name].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        nodes = [node for node in graph.node if port.name in (*node.input, *node.output)]
        if len(nodes) == 1 and nodes[0].op_type == ("QuantizeLinear" if is_input else "DequantizeLinear"):
            step, zero = (onnx.numpy_helper.to_array(stored[name]).item() for name in nodes[0].input[1:])
            nodes[0].CopyFrom(onnx.helper.make_node("Identity", nodes[0].input[:1], nodes[0].output, nodes[0].name))
        else:
            step, zero = _step_and_zero(*ranges[port.name], dtype)
            _add_onnx_conversion(graph, port.name, np.array(step, np.float32), np.array(zero, dtype), is_input)
        return replace(port, dtype=dtype, quantization=(step, zero))

    inputs = tuple(convert(port, is_input=True) for port in candidate.inputs)
    outputs = tuple(convert(port, is_input=False) for port in candidate.outputs)
    del graph.value_info[:]
    onnx.save(model, path)
    return replace(candidate, inputs=inputs, outputs=outputs)


def _add_onnx_conversion(graph: onnx.GraphProto, name: str, step: np.ndarray, zero: np.ndarray, is_input: bool) -> None:
    real, parameters = f"{name}/real", [f"{name}/step", f"{name}/zero"]
    graph.initializer.extend(map(onnx.numpy_helper.from_array, (step, zero), parameters, strict=True))
    for names in (side for node in graph.node for side in (node.input, node.output)):
        names[:] = [real if each == name else each for each in names]
    if is_input:
        graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", [name, *parameters], [real]))
    else:
        graph.node.append(onnx.helper.make_node("QuantizeLinear", [real, *parameters], [name]))


def integer_tflite_edges(candidate: Candidate, path: Path, dtype: str, ranges: Ranges) -> Candidate:
    """An edge's own conversion becomes a change of zero point, which costs next to nothing."""
    model = parse(path, path.read_bytes())
    graph = model.subgraphs[0]
    for index, is_input in [(index, True) for index in graph.inputs] + [(index, False) for index in graph.outputs]:
        edge = graph.tensors[index]
        if edge.type != schema.TensorType.FLOAT32:
            continue
        operators = [op for op in graph.operators if index in (*op.inputs, *op.outputs)]
        kinds = [operator_name(model.operatorCodes[op.opcodeIndex]) for op in operators]
        if kinds == ["QUANTIZE" if is_input else "DEQUANTIZE"]:
            own = graph.tensors[operators[0].outputs[0] if is_input else operators[0].inputs[0]].quantization
            step, zero = own.scale[0], own.zeroPoint[0] + (128 if dtype == "uint8" else 0)
            operators[0].opcodeIndex = _code_of(model, "QUANTIZE")
            operators[0].builtinOptionsType, operators[0].builtinOptions = 0, None
        else:
            # The quantiser adds to the name of a tensor that it has converted.
            name = max((name for name in ranges if text(edge.name).startswith(name)), key=len)
            step, zero = _step_and_zero(*ranges[name], dtype)
            _add_tflite_conversion(model, index, is_input)
        edge.type, edge.quantization = getattr(schema.TensorType, dtype.upper()), schema.QuantizationParametersT()
        edge.quantization.scale, edge.quantization.zeroPoint = [step], [zero]
    save_model(model, edited := path.with_suffix(".edited"))
    edited.replace(path)
    return with_quantised_bindings(candidate, TFLiteSource(path, "tflite", [], model), dtype)


def _add_tflite_conversion(model: Any, edge: int, is_input: bool) -> None:
    graph = model.subgraphs[0]
    real = len(graph.tensors)
    graph.tensors.append(copy.copy(graph.tensors[edge]))
    graph.tensors[real].name += b"/real"
    for operator in graph.operators:
        operator.inputs, operator.outputs = (
            [real if index == edge else index for index in listed(side)] for side in (operator.inputs, operator.outputs)
        )
    conversion = schema.OperatorT()
    conversion.opcodeIndex = _code_of(model, "DEQUANTIZE" if is_input else "QUANTIZE")
    conversion.inputs, conversion.outputs = ([edge], [real]) if is_input else ([real], [edge])
    graph.operators.insert(0 if is_input else len(graph.operators), conversion)


def _code_of(model: Any, name: str) -> int:
    names = list(map(operator_name, model.operatorCodes))
    if name not in names:
        code = schema.OperatorCodeT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        # The version that takes int8.
        code.version = 2
        model.operatorCodes.append(code)
    return [*names, name].index(name)


def with_quantised_bindings(candidate: Candidate, source: TFLiteSource, dtype: str) -> Candidate:
    def bound(port: Binding, side: str) -> Binding:
        parameters = port.name and quantization(source.edges(side)[port.name])
        return replace(port, dtype=dtype, quantization=parameters) if parameters else port

    return replace(
        candidate,
        inputs=tuple(bound(p, "inputs") for p in candidate.inputs),
        outputs=tuple(bound(p, "outputs") for p in candidate.outputs),
    )
