"""Repairs that keep a TFLite file a TFLite file."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from doctor.formats.tflite import operator_name, text
from doctor.proof.candidate import Step


def lower_versions(model: schema.ModelT, refusal: str) -> Step | None:
    """Take one off the version that the runtime refused. Right only if what that version added is unused."""
    for code in model.operatorCodes:
        if code.version > 1 and f"opcode '{operator_name(code)}' version '{code.version}'" in refusal:
            code.version -= 1
            return Step("lower-operator-version", f"lowered the version of {operator_name(code)}")
    return None


def _add_tensor(model: schema.ModelT, graph: schema.SubGraphT, like: Any, **fields: Any) -> int:
    graph.tensors.append(tensor := copy.copy(like))
    if (data := fields.pop("data", None)) is not None:
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data, tensor.buffer = data.view(np.uint8), len(model.buffers) - 1
    vars(tensor).update(fields)
    return len(graph.tensors) - 1


def _add_shape(model: schema.ModelT, graph: schema.SubGraphT, sizes: list[int]) -> int:
    name, data = f"shape_{len(graph.tensors)}", np.array(sizes, np.int32)
    return _add_tensor(
        model, graph, schema.TensorT(), name=name, type=schema.TensorType.INT32, shape=[len(sizes)], data=data
    )


def _is(model: schema.ModelT, operator: Any, name: str) -> bool:
    return operator_name(model.operatorCodes[operator.opcodeIndex]) == name


def free_batch(model: schema.ModelT) -> Step:
    """Open the first axis of the inputs, and of every RESHAPE that has a 1 there."""
    graph, freed = model.subgraphs[0], []
    for index in graph.inputs:
        graph.tensors[index].shapeSignature = [-1, *graph.tensors[index].shape[1:]]
    for operator in graph.operators:
        if _is(model, operator, "RESHAPE") and list((result := graph.tensors[operator.outputs[0]]).shape[:1]) == [1]:
            operator.inputs = [operator.inputs[0], _add_shape(model, graph, [-1, *result.shape[1:]])]
            freed.append(text(result.name))
    return Step("free-batch", "let the inputs and RESHAPE take any batch size", tuple(freed))


def builtin_transposed_convolutions(model: schema.ModelT) -> Step | None:
    """MediaPipe's Convolution2DTransposeBias, from before TRANSPOSE_CONV had a bias."""
    changed = []
    for graph in model.subgraphs:
        for operator in [op for op in graph.operators or () if _is(model, op, "Convolution2DTransposeBias")]:
            options, result = schema.TransposeConvOptionsT(), graph.tensors[operator.outputs[0]]
            padding, options.strideW, options.strideH = np.frombuffer(bytes(operator.customOptions), "<i4", 3).tolist()
            options.padding = schema.Padding.SAME if padding == 1 else schema.Padding.VALID
            source, weights, bias = operator.inputs
            operator.inputs = [_add_shape(model, graph, list(result.shape)), weights, source, bias]
            operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.TransposeConvOptions, options
            operator.customOptions = None
            changed.append(text(result.name))
    for code in [code for code in model.operatorCodes if operator_name(code) == "Convolution2DTransposeBias"]:
        code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE_CONV
        code.customCode, code.version = None, 3
    return (
        Step("use-builtin", "replaced a custom transposed convolution with the builtin", tuple(changed))
        if changed
        else None
    )
